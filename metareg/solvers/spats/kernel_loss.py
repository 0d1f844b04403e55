"""SPATS's square loss through the rows' inner products, for kernels and for wide or sparse predictors."""

from functools import cached_property
from typing import Any

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.spats.loss import Common, TaskLoss, cholesky, leading_axes, solve_factored
from metareg.solvers.spats.rows import Rows


class KernelLoss(TaskLoss):
    """Folds share one kernel matrix: a held-out row has weight 0, and its row of KC is its prediction."""

    def __init__(self, rows: Rows, weights: Floats, curvature: Floats | None = None) -> None:
        super().__init__(rows, weights, curvature)
        self.K = rows.kernel
        self.n = len(self.K)
        self.dimension = 2 * self.n
        self.used = np.flatnonzero(weights)
        ends = np.searchsorted(self.used, rows.starts)
        self.blocks = [slice(ends[t], ends[t + 1]) for t in range(rows.n_tasks)]
        trace = float(self.free.share @ np.diag(self.K))
        raw = trace
        for task in rows.slices:
            basis = self.free.root[task, None] * self.free.basis[task]
            lengths = np.sum(self.free.basis[task] ** 2, axis=0)
            trace -= float(np.sum(basis * (self.K[task, task] @ basis) * (2 - lengths)))
        self.trace = trace if trace > 1e-13 * raw else 0.0
        self.interpolates = rows.is_kernel or rows.X.shape[1] >= len(self.used) - rows.n_tasks
        self.task_curvature = 2 * self.trace / max(len(self.used), 1) or 1.0

    def _centred(self, within: float, between: float) -> Floats:
        """The training rows' weighted kernel, times ``between`` plus ``within`` inside a task, free terms out."""
        root, basis = self.free.root[self.used], self.free.basis[self.used]
        matrix = np.empty((len(root), len(root)))
        for block in self.blocks:
            for start in range(block.start, block.stop, 256):
                checkpoint()
                part = slice(start, min(start + 256, block.stop))
                strip = self.K[self.used[part]].take(self.used, axis=1)
                scale = between * root
                scale[block] += within * root[block]
                np.multiply(strip, np.outer(root[part], scale), out=matrix[part])
        for side in (matrix, matrix.T) if basis.shape[1] else ():
            for block in self.blocks:
                parts = basis[block].T @ side[block]
                for start in range(block.start, block.stop, 256):
                    part = slice(start, min(start + 256, block.stop))
                    side[part] -= basis[part] @ parts if side is matrix else (parts.T @ basis[part].T).T
        return matrix

    @cached_property
    def spread(self) -> float:  # type: ignore[override]
        if not self.trace:
            return 1.0
        pooled = self._centred(0.0, 1.0)
        return float(np.vdot(pooled, pooled)) / self.trace / self.rows.n_tasks

    def _factor(self, give: float, ridge: float) -> Any:
        matrix = self._centred(2 * give, 2 / ridge)
        # The second term is below rounding unless the penalties vanish, where it keeps the matrix definite.
        matrix[np.diag_indices(len(matrix))] += 1 + 1e-14 * (give + 1 / ridge) * np.trace(self.K)
        factor = cholesky(matrix)
        return factor, solve_factored(factor, self.ones[self.used])

    def pull(self, Z: Floats, give: float, ridge: float) -> tuple[Floats, Common]:
        factor, along_ones = self.factor(give, ridge)
        solved = solve_factored(factor, (self.target - self.free.remove(self.scores(Z)))[self.used])
        ones = self.ones[self.used]
        intercept = float(ones @ solved / (ones @ along_ones)) if self.has_intercept else 0.0
        weights = np.zeros(self.n)
        weights[self.used] = solved - intercept * along_ones
        weights = 2 * self.free.root * self.free.project(weights)
        pull = self.zeros()
        pull[np.arange(self.n), self.rows.tasks] = weights
        pull[self.n :] = self.rows.kernel_times(weights).T
        return pull, Common(pull.sum(axis=1) / ridge, intercept)

    def squared_error(self, V: Floats, common: Common) -> float:
        scores = self.scores(V) + common.coef[self.n :]
        residual = self.target - self.free.remove(scores) - common.intercept * self.ones
        return float(residual @ residual)

    def scores(self, W: Floats) -> Floats:
        return W[self.n + np.arange(self.n), self.rows.tasks]

    def lower(self, V: Floats) -> Floats:
        return np.concatenate([V[self.n :], V[: self.n]]) / 2

    def principal(self, V: Floats) -> Floats:
        self.release()
        values, vectors = leading_axes(self._centred(0.0, 1.0).__matmul__, len(self.used))
        scores = np.column_stack([self.free.remove(column) for column in V[self.n :].T])
        return (vectors / np.sqrt(values)).T @ scores[self.used]
