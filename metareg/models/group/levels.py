"""The variance of a group model's random intercepts."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Ints
from metareg.groupings import Pattern
from metareg.intercepts import Intercept
from metareg.mixed.fitting import fit_mixed_model
from metareg.mixed.rows import MixedRows
from metareg.solvers.group.descent import entry_scores
from metareg.solvers.group.paths import GroupData

# A mixed model costs the cube of its random slopes for each task, and the weaker ones change little.
MOST_RANDOM_SLOPES = 12
_ROWS_A_SLOPE = 20


@dataclass(frozen=True)
class Levels:
    variance: float
    """Between tasks, at the predictors' means."""
    sigma: float
    """Of a row of weight 1; 1 for a yes-or-no response."""
    icc: float
    converged: bool

    @property
    def relative_variance(self) -> float:
        return self.variance / self.sigma**2 if self.variance else 0.0


def estimate_levels(data: GroupData) -> Levels:
    """From a mixed model in which the kept and the strongest columns' slopes vary by task, with one variance.

    The group model's own residuals would not do: a task's slopes can fit its few rows exactly. This way the
    variance does not depend on lam, and the penalised problem is convex.
    """
    assert data.kept is not None
    strongest = _strongest(data)
    X = np.column_stack([np.ones(len(data.y)), data.X[:, strongest], data.X[:, data.kept]])
    # Under whole terms the kept columns are as they were coded, so only their span may count.
    n_slopes = len(strongest) if data.widths is not None else min(X.shape[1] - 1, 2 * MOST_RANDOM_SLOPES)
    Z = X[:, : 1 + n_slopes].copy()
    size = np.sqrt((Z[:, 1:] ** 2).mean(axis=0))
    if data.widths is not None:
        block = np.cumsum(data.widths > 0)[strongest]
        size = np.sqrt(np.bincount(block, size**2)[block] / np.bincount(block)[block])
    Z[:, 1:] /= np.where(size > 0, size, 1.0)
    offset = np.zeros(len(X)) + data.offset
    rows = MixedRows(X, Z, data.y, data.tasks, int(data.tasks.max()) + 1, data.weights, offset)
    model = fit_mixed_model(rows, data.family, Pattern((1,), n_slopes))
    variance = float(model.covariance[0, 0])
    return Levels(variance, model.sigma, data.family.share_between(variance, model.sigma), model.converged)


def _strongest(data: GroupData) -> Ints:
    """The penalised columns that would enter first under free intercepts, in whole blocks."""
    assert data.kept is not None
    offset = data.offset if data.family.linear else 0.0
    scores = entry_scores(replace(data, intercept=Intercept.TASK, offset=offset).problem(), "l12")
    block = np.arange(len(scores)) if data.widths is None else np.cumsum(data.widths > 0) - 1
    order = np.argsort(-scores, kind="stable")
    room = min(MOST_RANDOM_SLOPES, max(len(data.y) // _ROWS_A_SLOPE, 1))
    order = order[(scores[order] > 0) & (np.bincount(block)[block[order]] <= 2 * MOST_RANDOM_SLOPES)]
    return np.flatnonzero(~data.kept)[np.isin(block, block[order[:room]])]
