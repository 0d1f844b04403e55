"""The members of any fit with a random part. In a fit without one, all but ``intercept`` and ``vcov`` are None."""

from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import flag, fraction, whole
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.limits import check_size
from metareg.mixed.variation import dropped_parameters
from metareg.models.mixed.components import effects_table, noise_table, rho_figures
from metareg.models.mixed.simulated import simulated


class RandomMembers:
    """For a result whose model has ``common_intercept``, and ``random``: a ``RandomPart`` or None."""

    _model: Any

    def _figure(self, name: str) -> Any:
        part = self._model.random
        return None if part is None else getattr(part.model, name)

    @property
    def intercept(self) -> float:
        """The common intercept."""
        return float(self._model.common_intercept)

    @property
    def task_coef(self) -> pd.DataFrame:
        """Predictors by tasks: the common coefficient plus the task's own. Slopes that are only random come last."""
        table, part = super().task_coef, self._model.random  # type: ignore[misc]
        for j in [] if part is None else np.flatnonzero(part.is_slope & (part.positions < 0)):
            # A predictor's label may be a number, where the random column's name is text.
            label = next((name for name in table.index if str(name) == part.names[j]), part.names[j])
            table.loc[label] = part.effects[:, j]
        return table

    @property
    def varcorr(self) -> pd.DataFrame | None:
        """The covariance of the task's random effects, in the data's units, with "(Intercept)" first."""
        if (part := self._model.random) is None:
            return None
        order = np.argsort(part.is_slope, kind="stable")
        names = [part.names[j] for j in order]
        return pd.DataFrame(part.covariance[np.ix_(order, order)], names, names)

    @property
    def sigma(self) -> float | None:
        """The residual SD of a row of weight 1. None outside the Gaussian family, where the mean sets the noise."""
        return self._figure("sigma") if self._model.family.linear else None

    @property
    def icc(self) -> float | pd.Series | None:
        """The share of the unexplained variance between tasks, on the link's scale; with several groupings, each's."""
        if not self._model.schema.others:
            return self._figure("icc")
        shares = [each.icc for each in self._figure("components")]
        return pd.Series(shares, [each.name for each in self._model.schema.groupings], name="icc")

    @property
    def rho(self) -> float | None:
        """Under ``serial``, the correlation of a task's errors at a gap of 1, which for dates is a day."""
        schema = self._model.schema
        return None if schema.roles.serial is None else float(rho_figures(schema, self._model.mixed.noise[-1], 0, 0)[0])

    @property
    def noise_coef(self) -> pd.Series | None:
        """A noise formula's coefficients, for the log of the residual SD."""
        table = None if self._model.random is None else noise_table(self._model.schema, self._model.mixed)
        return None if table is None else table["estimate"].rename("noise_coef")

    def variances(self, level: float = 0.95) -> pd.DataFrame | None:
        """Every SD and correlation of the random part, and those of the noise.

        Parameters
        ----------
        level : float
            The confidence of the limits, which are from the likelihood's profile.

        Returns
        -------
        DataFrame
            ``group``, ``term``, ``estimate``, ``lower`` and ``upper``. A correlation's term is ``cor(a, b)``. The
            group ``"Residual"`` has ``sd``, and under ``serial`` also ``rho``.
        """
        return None if self._model.random is None else self._model.variances(fraction("level", level))

    def ranova(self) -> pd.DataFrame | None:
        """The likelihood-ratio test of each random effect against a variance of zero, as lmerTest has it.

        Returns
        -------
        DataFrame
            ``group``, ``term``, the χ² ``statistic``, its ``df`` and its ``p_value``.
        """
        if (part := self._model.random) is None:
            return None
        schema, variation, rows = self._model.schema, self._model.task_variation, []
        for k, own in enumerate((variation, *variation.others)):
            grouping = part.about(k, schema)
            tests = grouping.variance_names, own.statistics, dropped_parameters(grouping.model.pattern), own.p_values
            rows += [(schema.groupings[k].name, *row) for row in zip(*tests, strict=True)]
        return pd.DataFrame(rows, columns=["group", "term", "statistic", "df", "p_value"])

    def ranef(self, group: str | None = None, level: float = 0.95) -> pd.DataFrame | None:
        """Each level's predicted departure from the common model.

        Parameters
        ----------
        group : str, optional
            One grouping, in place of all.
        level : float
            The confidence of the limits. As in lme4, they take the fixed effects and the variances as known.

        Returns
        -------
        DataFrame
            ``group``, ``level``, ``term``, ``estimate``, ``std_error``, ``lower`` and ``upper``.
        """
        if (part := self._model.random) is None:
            return None
        schema = self._model.schema
        places = range(len(schema.groupings)) if group is None else [schema.place_of("group", group)]
        tables = [effects_table(part, schema, k, fraction("level", level)) for k in places]
        return pd.concat(tables, ignore_index=True)

    def simulate(self, draws: int = 1, seed: int = 0, *, new_effects: bool = True) -> pd.DataFrame:
        """New responses for the fit's own rows, with its estimates taken as the truth.

        Parameters
        ----------
        draws : int
            How many for each row.
        seed : int
            The same one gives the same draws.
        new_effects : bool
            Draw the random effects afresh, as lme4 does. False keeps the predicted ones. A fit without a random
            part always keeps its tasks' coefficients.

        Returns
        -------
        DataFrame
            ``sim_1``, ``sim_2`` and so on, on the rows' index. They are on the scale of ``fitted``, but of a
            ``cbind()`` response they count the successes.
        """
        draws, index = whole("draws", draws, 1), self._model.design.index
        check_size(len(index), draws)
        values = simulated(self._model, draws, whole("seed", seed, 0), flag("new_effects", new_effects))
        return pd.DataFrame(values, index.copy(), [f"sim_{draw + 1}" for draw in range(draws)])

    @property
    def loglik(self) -> float | None:
        """The log-likelihood; for a REML fit the restricted one, as in R."""
        return self._figure("loglik")

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, from ``loglik``."""
        return self._figure("aic")

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, from ``loglik`` and the number of rows."""
        return self._figure("bic")

    def vcov(self) -> pd.DataFrame | None:
        """The covariance of the fixed effects' estimates.

        Returns
        -------
        DataFrame
            Terms by terms, with "(Intercept)" first. A column that is a sum of others is left out. After a
            selection it is the refit's. Where each task has a free intercept, the common one is their mean.
        """
        if (part := self._model.random) is None:
            return self._refit_vcov()
        kept = np.flatnonzero(~part.model.aliased)
        names = [part.fixed_names[j] for j in kept]
        return pd.DataFrame(self._vcov()[np.ix_(kept, kept)], names, names)

    def _refit_vcov(self) -> pd.DataFrame | None:
        if (vcov := self._model.refit_vcov) is None:
            return None
        kept = np.flatnonzero(vcov.diagonal() != 0)
        names = pd.Index([INTERCEPT, *self._model.schema.names[self._model.common[0]]])[kept]
        return pd.DataFrame(vcov[np.ix_(kept, kept)], names, names.copy())

    def _vcov(self) -> Any:
        """Of all the mixed model's fixed effects. A fit that takes its errors elsewhere overrides this."""
        return self._figure("vcov")

    def _random_figures(self) -> dict[str, Any]:
        """For ``glance``."""
        if (part := self._model.random) is None:
            return {}
        family = part.model.family
        explained = dict(zip(("r2_marginal", "r2_conditional"), getattr(self._model, "r_squared", ()), strict=False))
        return (
            {
                "family": family.name,
                "reml": part.model.reml,
                **{name: getattr(self, name) for name in ("loglik", "aic", "bic", "sigma")},
                "icc": part.model.icc,
                "theta": None,
                **vars(family),
                "dispersion": part.model.dispersion,
                "singular": any(each.rank < len(each.covariance) for each in part.model.components),
            }
            | ({} if self.rho is None else {"rho": self.rho})
            | explained
        )
