"""The rows of a SPATS problem, and the terms that each task fits without penalty."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """n rows sorted by task; every task from 0 to T − 1 has one at least.

    ``X`` is n by p, dense or SciPy CSR; with ``is_kernel`` it is the n by n kernel matrix. ``keep`` is n by q.
    ``intercept`` is "task", "common" or "none".
    """

    X: Any
    y: Floats
    tasks: Ints
    weights: Floats
    keep: Floats
    intercept: str = "task"
    is_kernel: bool = False

    @cached_property
    def starts(self) -> Ints:
        return np.concatenate([[0], np.cumsum(np.bincount(self.tasks))])

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.starts)]

    @property
    def n_tasks(self) -> int:
        return len(self.starts) - 1

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    @cached_property
    def kernel(self) -> Floats:
        return self.X if self.is_kernel else inner_products(self.X, self.X)

    def by_task(self, values: Floats) -> Floats:
        """Sums over each task's rows."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)


def inner_products(left: Any, right: Any) -> Floats:
    """left @ right.T as a dense matrix, in strips: a sparse product takes more memory than its dense form."""
    dense = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    other = right.T if dense else right.T.tocsr()
    out = np.empty((left.shape[0], right.shape[0]))
    for start in range(0, len(out), 256):
        checkpoint()
        strip = left[start : start + 256] @ other
        out[start : start + 256] = strip if dense else strip.toarray()
    return out


class FreeTerms:
    """Each task's intercept and kept columns, fitted by least squares on the training rows.

    ``root`` is the square root of a row's share of its task's training weight, and 0 for a held-out row, so
    that ‖root · residual‖² is the sum of the tasks' mean squared errors.
    """

    def __init__(self, rows: Rows, train: Bools) -> None:
        self.rows = rows
        weights = np.where(train, rows.weights, 0.0)
        totals = rows.by_task(weights)
        self.share = weights / np.where(totals > 0, totals, 1.0)[rows.tasks]
        self.root = np.sqrt(self.share)
        self.has_intercept = rows.intercept == "task"
        self.centres = rows.by_task(self.share[:, None] * rows.keep) * self.has_intercept
        kept = (rows.keep - self.centres[rows.tasks]) * self.root[:, None]
        basis, self.inverse = np.zeros_like(kept), np.zeros_like(kept)
        if kept.shape[1]:
            # What centring leaves of a column that is constant in a task is rounding, not data.
            raw = rows.by_task(self.share[:, None] * rows.keep**2)
            kept *= (rows.by_task(kept**2) > 1e-26 * raw)[rows.tasks]
            size = np.linalg.norm(kept, axis=0)
            size[size == 0] = 1.0
            for task in rows.slices:
                left, values, right = np.linalg.svd(kept[task] / size, full_matrices=False)
                rank = int(np.sum(values > 1e-10 * values[0]))
                basis[task, :rank] = left[:, :rank]
                self.inverse[task] = (left[:, :rank] / values[:rank]) @ right[:rank] / size
        self.basis = np.column_stack([self.root, basis]) if self.has_intercept else basis

    def remove(self, values: Floats) -> Floats:
        """root · (what the free terms leave of a vector)."""
        values = self.root * values
        parts = self.rows.by_task(self.basis * values[:, None])
        return values - np.sum(self.basis * parts[self.rows.tasks], axis=1)

    def fit(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Intercepts (T), kept coefficients (T by q), and the fitted values on every row."""
        rows = self.rows
        means = rows.by_task(self.share * values) * self.has_intercept
        slopes = rows.by_task(self.inverse * (self.root * (values - means[rows.tasks]))[:, None])
        intercepts = means - np.sum(slopes * self.centres, axis=1)
        return intercepts, slopes, intercepts[rows.tasks] + np.sum(rows.keep * slopes[rows.tasks], axis=1)
