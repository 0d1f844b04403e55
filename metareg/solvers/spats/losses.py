"""Which form of the square loss suits some rows."""

import numpy as np

from metareg._types import Floats, Ints
from metareg.solvers.spats.kernel_loss import KernelLoss
from metareg.solvers.spats.loss import FeatureLoss, TaskLoss
from metareg.solvers.spats.rows import Rows
from metareg.solvers.spats.subspace import SubspaceLoss

MAX_KERNEL_ROWS = 10_000
# A subspace pays from about this many rows, and needs some 140 vectors for each task.
_LEAST_FOR_SUBSPACE, _MOST_TASKS_FOR_SUBSPACE = 2_500, 10


def prefers_kernel(counts: Ints, n_features: int, sparse: bool) -> bool:
    """Whether linear predictors are better handled through their n by n inner products."""
    n, compressed = int(counts.sum()), int(np.minimum(counts, n_features).sum())
    return n <= MAX_KERNEL_ROWS and (n_features > max(n / 2, 100) or (sparse and compressed > n / 2))


def make_loss(rows: Rows, weights: Floats, curvature: Floats | None, accuracy: float) -> TaskLoss:
    """A row of weight 0 is held out. Every fold of the same rows has the same kind of loss.

    Its ridge solves may leave residuals of ``accuracy`` times the response.
    """
    wide = rows.is_kernel or prefers_kernel(np.diff(rows.starts), rows.X.shape[1], rows.is_sparse)
    if wide and len(rows.y) >= _LEAST_FOR_SUBSPACE and rows.n_tasks <= _MOST_TASKS_FOR_SUBSPACE:
        return SubspaceLoss(rows, weights, curvature, accuracy)
    return (KernelLoss if wide else FeatureLoss)(rows, weights, curvature)
