"""Meta sparse regression: one Lasso on all tasks' rows finds the predictors that they share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Never

import pandas as pd

from metareg._atomic import PathLike
from metareg._checks import flag
from metareg._habits import refuse_unknown
from metareg.describe.meta.summary import describe_meta
from metareg.describe.sections.family import separation_note
from metareg.describe.sections.terms import term_names
from metareg.errors import MetaregWarning
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import LikelihoodFitted, fit_design
from metareg.models.meta.spec import MetaSpec
from metareg.report.page import write_page
from metareg.report.summary import Summary
from metareg.results.infer import Inference, Infers, with_inference
from metareg.results.members.fit import finished, fit_with
from metareg.results.members.random_effects import RandomMembers
from metareg.results.selecting import SparseFit


def fit_meta(
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    lam: float | str = "auto",
    intercept: str | None = None,
    family: str = "gaussian",
    select: str = "columns",
    l1_ratio: float = 1.0,
    penalty_factor: Mapping[str, float] | None = None,
    errors: str = "task",
    standardize: bool = True,
    weights: str | None = None,
    noise: str = "common",
    serial: str | None = None,
    slopes: str = "shared",
    folds: int | str | None = None,
    keep: str | Sequence[str] = (),
    layer: str | None = None,
    tol: float = 1e-6,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
    **unknown: Never,
) -> "MetaFit":
    """Find the predictors that matter across many small tasks.

    Minimises (1/2n) Σ (y - b_t - x·w)² + λ‖w‖₁ over the common coefficients w. With random effects the rows are
    first whitened, and in another family the loss is half the deviance.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ ."`` or ``"log(y) ~ a * group - b + (1 | school)"``.
    data : table
        One row an observation: pandas, Polars, Arrow or AnnData. A Dask DataFrame is reduced without being loaded.
    task : str, optional
        The column that says which task a row belongs to; by default the first bar term's grouping.
    lam : {"auto", "cv", "cv1se", "theory"} or float
        The extended BIC, for saying which predictors matter; cross-validation, for predicting; √(log p / n).
    intercept : {"task", "random", "common", "none"}, optional
        A free one for each task; one for each, drawn around a common one; one in all; none, as with ``- 1``.
        By default ``"task"``, but ``"random"`` with a bar term or outside the Gaussian family.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}
    select : {"columns", "terms"}
        With ``"terms"`` a factor, spline or interaction enters or leaves whole.
    l1_ratio : float
        Under 1, the elastic net: the penalty is λ (l1_ratio |w| + (1 - l1_ratio) w² / 2).
    penalty_factor : dict, optional
        From a term to a multiplier on its penalty. 0 keeps it, and infinity leaves it out.
    errors : {"task", "model"}
        Standard errors from the spread between tasks, or from the model's likelihood, which suits a few tasks.
    standardize : bool
        Penalise predictors at unit standard deviation. Results are in the data's units either way.
    weights : str, optional
        A column of row weights.
    noise : {"common", "task"} or formula
        One noise level for all rows; one for each task, drawn toward a common one; or a linear model for the log of
        the residual SD, as in ``"~ sex + log(dose)"``. For the Gaussian family.
    serial : str, optional
        A column of times, numbers or dates. A task's errors then correlate as ρ to the power of their gap.
    slopes : {"shared", "each", "correlated"}
        With random intercepts, how the selected slopes vary by task: with one variance, each with its own, or with
        correlations too. Outside the Gaussian family ``"shared"`` keeps them the same in every task.
    folds : int or str, optional
        The number of folds, or a column that assigns them.
    keep : str or list of str
        Terms that are never penalised.
    layer : str, optional
        For an AnnData, the layer that holds the genes, in place of ``X``.
    tol : float
        The largest duality gap, as a share of the objective with all penalised coefficients at zero.
    seed : int
        For the folds.
    n_jobs : int
        Threads for the folds; -1 for one a core. The result does not depend on it.
    progress : bool, optional
        Force the progress bar on or off.
    **unknown
        Refused with a TypeError, which gives metareg's spelling of an option from R.

    Returns
    -------
    fit
        It prints as its summary.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=40, p=20, k=2).data
    >>> mr.fit_meta("y ~ .", data, task="task").support
    ['x1', 'x2']
    """
    refuse_unknown(fit_meta, unknown)
    spec = MetaSpec(
        lam=lam,
        family=family,
        select=select,
        l1_ratio=l1_ratio,
        penalty_factor=penalty_factor,
        errors=errors,
        intercept=intercept,
        standardize=standardize,
        weights=weights,
        noise=noise,
        serial=serial,
        slopes=slopes,
        folds=folds,
        keep=keep,
        layer=layer,
        tol=tol,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
    if not type(data).__module__.startswith("dask"):
        fit = fit_with(MetaFit, formula, data, task, spec)
        model = fit._model
        # Under any other rule the penalty holds every estimate finite, and only the summary speaks of the refit.
        if spec.lam == "auto" and not spec.distribution.linear and model.separated.any():
            names = term_names(model.schema, model.common[0][model.separated])
            warnings.warn(separation_note(names), MetaregWarning, stacklevel=2)
        return fit
    from metareg.models.meta.out_of_core import fit_out_of_core

    return finished(MetaFit, formula, fit_out_of_core(spec, formula, data, task), 4)


@dataclass(frozen=True, eq=False, repr=False)
class MetaFit(Infers, RandomMembers, SparseFit):
    """The result of ``fit_meta``."""

    _model: MetaFitted

    _function = staticmethod(fit_meta)
    _solve = staticmethod(fit_design)

    @property
    def witness(self) -> float | None:
        """The largest |gradient| / λ off the support, for the Lasso restricted to it. The theory needs under 1."""
        return self._model.witness

    @property
    def C(self) -> float | None:
        """Wang and Honorio's rescaled sample size, n / (k log(p - k)). Recovery becomes likely near 6."""
        return self._model.C

    @property
    def sigma(self) -> float | None:
        """The residual SD. None outside the Gaussian family, where the mean sets the noise."""
        if self._model.random is None and self._model.schema.distribution.linear:
            return self._model.sigma
        return super().sigma

    def to_html(
        self,
        path: PathLike | None = None,
        *,
        stability: bool | pd.Series = False,
        infer: bool | Inference = False,
        means: Any = None,
    ) -> str:
        """The report, as one self-contained page.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.
        stability, infer : bool, or that method's result
            Add a section from ``stability()``, or from ``infer()``. True runs it.
        means : str, estimates, or a list of them
            Adds each result of ``means``, ``trends`` or ``contrasts``; for a factor's name, its means and all pairs.

        Returns
        -------
        str
            The page.
        """
        if not isinstance(infer, Inference) and flag("infer", infer):
            infer = self.infer()
        summary = self._with_means(self._report(stability), means)
        return write_page(with_inference(summary, infer) if isinstance(infer, Inference) else summary, path)

    def _vcov(self) -> Any:
        assert isinstance(self._model, LikelihoodFitted)
        return self._model.vcov

    def _glance_extras(self) -> dict[str, Any]:
        return {
            "linf_bound_applies": self._model.bound_fails is None,
            "witness": self.witness,
            "C": self.C,
            "r_squared": self._model.estimate.explained,
            "sigma": self.sigma,
        } | self._random_figures()

    def _describe(self, report: bool) -> Summary:
        return describe_meta(self._model, self._call, report)
