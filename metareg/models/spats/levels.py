"""The variance of a random intercept, which the mixed-model engines estimate from what the slopes leave."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats
from metareg.errors import DataError
from metareg.families import Binomial, Gaussian
from metareg.groupings import Pattern
from metareg.solvers.laplace.fit import solve_laplace
from metareg.solvers.mixed.gaussian import solve_gaussian
from metareg.solvers.spats.rows import Rows


@dataclass(frozen=True)
class LevelVariance:
    """Of the tasks' levels at the predictors' means. ``sigma`` is the residual SD, and None outside square loss."""

    variance: float
    sigma: float | None

    @property
    def icc(self) -> float:
        family = Binomial() if self.sigma is None else Gaussian()
        return family.share_between(self.variance, self.sigma or 0.0)

    def stiffen(self, rows: Rows) -> Rows:
        """The rows with this prior on their levels. A squared error is twice a log loss, in units of σ²."""
        noise = 0.5 if self.sigma is None else self.sigma**2
        return replace(rows, stiffness=noise / self.variance / rows.mean_weight if self.variance else np.inf)


def level_variance(rows: Rows, scores: Floats | float = 0.0) -> LevelVariance:
    """By REML or Laplace's approximation, given the slopes' ``scores``."""
    if rows.n_tasks == 1:
        raise DataError('A random intercept needs two tasks or more, and there is one. Use intercept="common".')
    ones, counts = np.ones((len(rows.y), 1)), rows.weights * rows.mean_weight
    if len(rows.y) == rows.n_tasks and (rows.family.linear or counts.max() <= 1):
        raise DataError(
            'Every task has one row, so a random intercept cannot be told from the noise. Use intercept="common".'
        )
    if rows.family.linear:
        if np.ptp(rows.y - scores) <= 1e-12 * np.ptp(rows.y):
            return LevelVariance(0.0, 0.0)
        found = solve_gaussian(ones, ones, rows.y - scores, rows.tasks, rows.n_tasks, Pattern((1,)), weights=counts)
        return LevelVariance(float(found.covariance[0, 0]), found.sigma)
    offset = scores + (np.zeros(len(ones)) if rows.offset is None else rows.offset)
    laplace = solve_laplace(
        ones, ones, rows.y, rows.tasks, rows.n_tasks, Pattern((1,)), rows.family, weights=counts, offset=offset
    )
    return LevelVariance(float(laplace.covariance[0, 0]), None)
