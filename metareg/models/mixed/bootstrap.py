"""The parametric bootstrap of ``fit_mixed``: percentile limits, and the likelihood ratio's own distribution."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from metareg._runtime import Runner
from metareg._types import Floats
from metareg.design.schema import Schema
from metareg.errors import ConvergenceWarning, DataError, OptionError
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.mixed.simulation import Simulator, bootstrap
from metareg.models.mixed.components import RESIDUAL, rho_figures
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.nested import by_likelihood
from metareg.models.mixed.random_part import RandomPart
from metareg.models.mixed.simulated import check_weights
from metareg.models.mixed.solve import mixed_rows
from metareg.solvers.mixed.records import MixedSolution

_TIED = 1e-6  # deviances this close are equal to a solver, as both are when a variance is fitted at 0
_FEW_LOST = 0.01


@dataclass(frozen=True)
class Bootstrap:
    draws: int
    seed: int
    runner: Runner

    def coefficient_limits(self, fit: MixedFitted, level: float) -> Floats:
        """(2, p)."""
        return self._limits(fit, lambda found: found.coef, level)

    def variance_table(self, fit: MixedFitted, level: float) -> pd.DataFrame:
        """A draw in which a correlation is not defined, as an SD is 0, does not count for that correlation."""
        model, part, schema = fit.mixed, fit.part, fit.schema

        def measure(found: MixedSolution) -> Floats:
            covariances = [found.covariance, *(covariance for covariance, _ in found.others)]
            return np.array([row[2] for row in _spreads(part, schema, covariances, found.sigma, found.noise)])

        rows = _spreads(part, schema, [each.covariance for each in model.components], model.sigma, model.noise)
        lower, upper = self._limits(fit, measure, level)
        return pd.DataFrame(rows, columns=["group", "term", "estimate"]).assign(lower=lower, upper=upper)

    def p_value(self, small: MixedFitted, large: MixedFitted) -> float:
        """The share of the draws from ``small``, and the data among them, that favour ``large`` as much."""
        fits = [(by_likelihood(fit), mixed_rows(fit.design)) for fit in (small, large)]
        rises = self._run(small, fits, lambda null, other: null.deviance - other.deviance)
        return (1 + int((rises >= fits[0][0].deviance - fits[1][0].deviance - _TIED).sum())) / (1 + len(rises))

    def _limits(self, fit: MixedFitted, read: Callable[[MixedSolution], Floats], level: float) -> Floats:
        if (self.draws + 1) * (1 - level) < 2 - 1e-9:
            raise OptionError(f"{level:.4g} limits need at least {np.ceil(2 / (1 - level) - 1.000001):,.0f} draws.")
        columns = self._run(fit, [(fit.mixed, mixed_rows(fit.design))], read).T
        shares = [(1 - level) / 2, (1 + level) / 2]  # the (B + 1) p-th of B values, as R's boot package takes it
        known = [values[~np.isnan(values)] for values in columns]
        return (
            np.array([np.quantile(v, shares, method="weibull") if len(v) else [np.nan] * 2 for v in known])
            .reshape(-1, 2)
            .T
        )

    def _run(self, fit: MixedFitted, fits: list[tuple[MixedModel, MixedRows]], measure: Callable[..., Any]) -> Floats:
        """The responses are drawn from the first of the ``fits``, which is a model of ``fit``."""
        if fit.task_noise is not None:
            raise OptionError(
                'The bootstrap would take the weights of noise="task" as known. A noise formula, as noise="~ site", '
                "is refitted in every draw."
            )
        check_weights(fit.design)
        found = bootstrap(Simulator(*fits[0]), fits, measure, self.draws, self.seed, self.runner)
        if not found:
            raise DataError("None of the bootstrap's refits converged. Try fewer random effects.")
        if (lost := self.draws - len(found)) > _FEW_LOST * self.draws:
            message = f"{lost:,} of the bootstrap's {self.draws:,} refits did not converge, and were left out."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return np.array(found)


def _spreads(
    part: RandomPart, schema: Schema, covariances: list[Floats], sigma: float, noise: Floats
) -> Iterator[tuple[str, str, float]]:
    """The rows of ``variances()``, at these values."""
    for k, (levels, covariance) in enumerate(zip(schema.groupings, covariances, strict=True)):
        names = part.names if not k else schema.recipe.others[k - 1].names
        sd = np.sqrt(covariance.diagonal())
        yield from ((levels.name, str(name), value) for name, value in zip(names, sd, strict=True))
        for block in part.model.components[k].pattern.slices:
            for a, b in combinations(range(block.start, block.stop), 2):
                value = np.clip(covariance[a, b] / (sd[a] * sd[b]), -1, 1) if sd[a] * sd[b] else np.nan
                yield levels.name, f"cor({names[a]}, {names[b]})", value
    if part.model.family.linear:
        yield RESIDUAL, "sd", sigma
    if schema.roles.serial is not None:
        yield RESIDUAL, "rho", rho_figures(schema, noise[-1], 0, 0)[0]
