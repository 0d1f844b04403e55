"""The mixed model without a penalty, as lme4 fits it."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Never

import numpy as np
import pandas as pd

from metareg._checks import fraction, one_of, runner, whole
from metareg._habits import refuse_unknown
from metareg._words import clip, listing
from metareg.describe.mixed.summary import describe_mixed, not_converged, urgent_notes
from metareg.design.prepare import prepare
from metareg.errors import ConvergenceWarning, MetaregWarning, OptionError
from metareg.models.mixed.bootstrap import Bootstrap
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.nested import in_order, likelihood_ratios
from metareg.models.mixed.solve import MixedSpec
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.members.fit import Fit, warn_unless_converged
from metareg.results.members.random_effects import RandomMembers
from metareg.results.new_task import Adapts


def fit_mixed(
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    family: str = "gaussian",
    reml: bool = True,
    weights: str | None = None,
    noise: str = "common",
    serial: str | None = None,
    errors: str = "model",
    layer: str | None = None,
    **unknown: Never,
) -> "MixedFit":
    """Fit a mixed model with no penalty.

    The linear predictor is x·β, and for each grouping z·u, where a level's u is normal with a learned covariance.

    Parameters
    ----------
    formula : str
        As in lme4, such as ``"y ~ x + (x | school/class) + (1 | rater)"``. A task without a bar term gets a
        random intercept.
    data : DataFrame
        One row an observation. A Dask DataFrame is reduced without being loaded, for the Gaussian family.
    task : str, optional
        The column that says which task a row belongs to; by default the first bar term's grouping.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}
        With the identity, logit or log link.
    reml : bool
        Restricted maximum likelihood, for the Gaussian family. The others always use maximum likelihood.
    weights : str, optional
        A column of weights, as in lme4: a Gaussian row's precision, or a proportion's number of trials.
    noise : {"common", "task"} or formula
        One noise level for all rows; one for each task, drawn toward a common one; or a linear model for the log of
        the residual SD, as in ``"~ sex + log(dose)"``. For the Gaussian family.
    serial : str, optional
        A column of times, numbers or dates. A task's errors then correlate as ρ to the power of their gap.
    errors : {"model", "task"}
        Standard errors from the likelihood, or from leaving out one task at a time.
    layer : str, optional
        For an AnnData, the layer that holds the genes' values.
    **unknown
        Refused with a TypeError, which gives metareg's spelling of an option from R.

    Returns
    -------
    fit
        It prints as its summary.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=40, p=2, k=1, intercept_sd=1).data
    >>> fit = mr.fit_mixed("y ~ x1 + x2 + (x1 | task)", data)
    >>> fit.tidy()["term"].tolist(), fit.varcorr.shape
    (['(Intercept)', 'x1', 'x2'], (2, 2))
    """
    refuse_unknown(fit_mixed, unknown)
    spec = MixedSpec(family=family, reml=reml, weights=weights, noise=noise, serial=serial, errors=errors, layer=layer)
    if type(data).__module__.startswith("dask"):
        from metareg.models.mixed.out_of_core import fit_out_of_core

        model = fit_out_of_core(spec, formula, data, task)
    else:
        table, design = prepare(spec.request(formula, data, task), data)
        model = MixedFitted.of(design, spec, table)
    if not model.mixed.converged:
        warnings.warn(not_converged(model.mixed), ConvergenceWarning, stacklevel=2)
    for note in [] if model.family.linear else urgent_notes(model):
        warnings.warn(note, MetaregWarning, stacklevel=2)
    return MixedFit(Call.of(fit_mixed, formula, model.schema.roles.task, vars(spec)), model)


def _bootstrap(method: Any, usual: str, draws: Any, seed: Any, n_jobs: Any, progress: Any) -> Bootstrap | None:
    """None for the ``usual`` method. lme4's spellings serve too."""
    plan = Bootstrap(whole("draws", draws, 1), whole("seed", seed, 0), runner(n_jobs, progress))
    if one_of("method", {"boot": "bootstrap", "Wald": "wald"}.get(str(method), method), (usual, "bootstrap")) != usual:
        return plan
    if (plan.draws, plan.seed) != (1000, 0):
        raise OptionError('draws and seed have no effect without method="bootstrap".')
    return None


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(Adapts, RandomMembers, Fit):
    """The result of ``fit_mixed``."""

    _model: MixedFitted

    _function = staticmethod(fit_mixed)
    _fitted_type = MixedFitted

    @property
    def support(self) -> list[Any]:
        """The predictors' names, without any that is a sum of earlier ones."""
        return self._model.schema.names[self._model.used].tolist()

    @property
    def task_cov(self) -> pd.DataFrame | None:
        """Tasks by tasks: SPATS's covariance on the predictors, computed on first use. None without predictors."""
        if not self.support:
            return None
        findings = self._model.relations
        warn_unless_converged(findings.solved, 1e-6, stacklevel=3)
        return self._tasks_by_tasks(findings.relations.omega)

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str = "wald",
        draws: int = 1000,
        seed: int = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Limits for the fixed effects.

        Parameters
        ----------
        level : float
            The confidence of the limits.
        method : {"wald", "bootstrap"}
            Those of ``tidy``; or percentiles of refits to responses from ``simulate``.
        draws, seed : int
            The bootstrap's number of refits, and their seed.
        n_jobs, progress
            As for ``fit_meta``. The result does not depend on them.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper``, by term, with "(Intercept)" first.
        """
        table = self.tidy(level).set_index("term").rename_axis(None)[["lower", "upper"]]
        if (plan := _bootstrap(method, "wald", draws, seed, n_jobs, progress)) is None:
            return table
        lower, upper = plan.coefficient_limits(self._model, level)[:, ~self._model.mixed.aliased]
        return table.assign(lower=lower, upper=upper)

    def variances(
        self,
        level: float = 0.95,
        *,
        method: str = "profile",
        draws: int = 1000,
        seed: int = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> pd.DataFrame | None:
        """Every SD and correlation of the random part, and those of the noise.

        Parameters
        ----------
        level : float
            The confidence of the limits.
        method : {"profile", "bootstrap"}
            From the likelihood's profile; or percentiles of refits to responses from ``simulate``.
        draws, seed, n_jobs, progress
            As for ``confint``.

        Returns
        -------
        DataFrame
            ``group``, ``term``, ``estimate``, ``lower`` and ``upper``. A correlation's term is ``cor(a, b)``. The
            group ``"Residual"`` has ``sd``, and under ``serial`` also ``rho``.
        """
        if (plan := _bootstrap(method, "profile", draws, seed, n_jobs, progress)) is None:
            return super().variances(level)
        return plan.variance_table(self._model, fraction("level", level))

    def task_sd(self, level: float = 0.95) -> pd.DataFrame:
        """How much each random effect varies between tasks.

        Parameters
        ----------
        level : float
            The confidence of the limits, which are from the likelihood's profile.

        Returns
        -------
        DataFrame
            By the task's random effect: ``sd``, ``lower``, ``upper``, and the likelihood ratio's ``p_value`` for an
            SD of zero. ``p_cautious`` is no smaller, and holds however the noise differs from row to row.
        """
        found = self._model.task_variation_at(fraction("level", level))
        columns = {"sd": found.sd, "lower": found.lower, "upper": found.upper, "p_value": found.p_values}
        return pd.DataFrame(columns | {"p_cautious": found.cautious_p_values}, list(self._model.part.names))

    def anova(
        self,
        other: "MixedFit | None" = None,
        *more: "MixedFit",
        type: int = 2,
        method: str = "asymptotic",
        draws: int = 1000,
        seed: int = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Test each term as a whole, or nested fits against each other.

        Parameters
        ----------
        other, *more : fit, optional
            From ``fit_mixed`` on the same rows, in any order, larger or smaller. REML fits are refitted by ML.
        type : {2, 3}
            For the terms. 2 tests each without the interactions that hold it, as car's ``Anova`` does. 3 tests it
            averaged over the factors that it is crossed with, and with such numbers at 0, as lmerTest does.
        method : {"asymptotic", "bootstrap"}
            For fits: the likelihood ratio's p-value from χ², or from refits to responses drawn from the smaller fit.
        draws, seed, n_jobs, progress
            As for ``confint``.

        Returns
        -------
        DataFrame
            Alone, a row a term: the F ``statistic`` on ``num_df`` and ``df``, and its ``p_value``. With others, a row
            a fit, the smallest first; each later one has the χ² ``statistic``, ``df`` and ``p_value`` for its step.
        """
        if str(type) not in ("2", "3", "II", "III"):
            raise OptionError(
                f"type must be 2 or 3, not {clip(repr(type))}. For sequential tests, compare nested fits."
            )
        averaged = str(type) in ("3", "III")
        plan = _bootstrap(method, "asymptotic", draws, seed, n_jobs, progress)
        if other is None and not more:
            if plan is not None:
                raise OptionError(
                    'The bootstrap compares fits, as in fit.anova(fit.update(". ~ . - x"), method="bootstrap").'
                )
            return self._term_tests(averaged)
        if averaged:
            raise OptionError("type is for the tests of one fit's terms, and has no effect on a comparison of fits.")
        fits: list[Any] = [self, other, *more]
        if not all(isinstance(fit, MixedFit) for fit in fits):
            raise OptionError("anova compares results of fit_mixed. To compare other models, use compare().")
        order, models = in_order([fit._model for fit in fits])
        table = likelihood_ratios(models)
        if not table.pop("converged").all():
            warnings.warn("One of the fits did not converge, so the test may be off.", ConvergenceWarning, stacklevel=2)
        if plan is not None:
            table["p_value"] = [np.nan, *(plan.p_value(small, large) for small, large in pairwise(models))]
        table.insert(0, "formula", [fits[at]._call.formula for at in order])
        return table

    def _term_tests(self, averaged: bool) -> pd.DataFrame:
        tests, plain = self._model.averaged_tests if averaged else self._model.term_tests, self._model.term_tests
        if lost := [term for term, test in tests.items() if np.isnan(test.statistic) and plain[term].statistic >= 0]:
            message = f"There is no type III test of {listing(lost)}: its average takes in a cell that has no row."
            warnings.warn(f"{message} type=2 has one.", MetaregWarning, stacklevel=3)
        rows = [(term, test.statistic, test.n_tested, test.df, test.p_value) for term, test in tests.items()]
        return pd.DataFrame(rows, columns=["term", "statistic", "num_df", "df", "p_value"])

    @property
    def _has_scaled_residuals(self) -> bool:
        return True

    def _vcov(self) -> Any:
        return self._model.vcov

    def _glance_extras(self) -> dict[str, Any]:
        return self._random_figures()

    def _describe(self, report: bool) -> Summary:
        return describe_mixed(self._model, self._call, report)
