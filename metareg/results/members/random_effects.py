"""The members of any fit with a random part. In a fit without one, all but ``intercept`` and ``vcov`` are None."""

from typing import Any

import numpy as np
import pandas as pd

from metareg.design.formula.recipe import INTERCEPT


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
        """The covariance of the random effects, in the data's units, with "(Intercept)" first."""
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
    def icc(self) -> float | None:
        """The share of the unexplained variance that lies between tasks, on the link's scale."""
        return self._figure("icc")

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
        return {
            "family": family.name,
            "reml": part.model.reml,
            **{name: getattr(self, name) for name in ("loglik", "aic", "bic", "sigma", "icc")},
            "theta": None,
            **vars(family),
            "dispersion": part.model.dispersion,
            "singular": part.model.rank < len(part.names),
        }
