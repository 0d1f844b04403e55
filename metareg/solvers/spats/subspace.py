"""The kernel form of the loss for a few tasks of many rows, with no factorisation of the kernel matrix.

Every ridge solve of a fit, at any penalty and step, has its answer near one small subspace of each task's rows. So
each is solved in the subspace found so far, and its residual, split by task, is added until it is small. That is at
least as good as conjugate gradients, and most solves need no product with the kernel at all.
"""

from typing import Any

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.spats.kernel_loss import KernelLoss
from metareg.solvers.spats.loss import Common, cholesky, solve_factored
from metareg.solvers.spats.rows import Rows

# Past this many vectors, solving in the subspace costs more than it saves, and the kernel is factorised after all.
MOST_VECTORS = 1_400
_NEW = 1e-8  # the share of a residual that must lie outside the subspace for it to be more than rounding


class SubspaceLoss(KernelLoss):
    """A row of ``basis`` holds a unit vector, or zeros, for each task. ``accuracy`` is relative to the response."""

    def __init__(self, rows: Rows, weights: Floats, curvature: Floats | None, accuracy: float) -> None:
        super().__init__(rows, weights, curvature)
        self.allowed = accuracy**2 * self.null
        T, most = rows.n_tasks, MOST_VECTORS // rows.n_tasks
        self.size = 0
        self.basis, self.weighted = np.empty((2, most, self.n))
        self.images = np.empty((T, most, self.n))  # the kernel times each task's part of ``weighted``
        self.gram = np.empty((most, T, most, T))
        self.small: tuple[tuple[float, float, int], Any] | None = None
        self.exhausted = False
        self._extend(self.ones if self.has_intercept else self.target)

    def _extend(self, vector: Floats) -> None:
        m, rows = self.size, self.rows
        new = self.basis[m]
        for task in rows.slices:
            own, part = self.basis[:m, task], vector[task]
            for _ in range(2):  # once is not enough to stay orthogonal
                part = part - own @ part @ own
            length = np.linalg.norm(part)
            new[task] = part / length if length > _NEW * np.linalg.norm(vector[task]) else 0.0
        self.weighted[m] = self.free.root * self.free.project(new)
        self.images[:, m] = rows.kernel_times(self.weighted[m])
        for t, task in enumerate(rows.slices):
            self.gram[: m + 1, t, m] = self.weighted[: m + 1, task] @ self.images[:, m, task].T
        self.gram[m, :, :m] = self.gram[:m, :, m].transpose(2, 0, 1)
        self.size += 1

    def _coordinates(self, vector: Floats) -> Floats:
        return np.column_stack([self.basis[: self.size, task] @ vector[task] for task in self.rows.slices]).ravel()

    def _small_factor(self, give: float, ridge: float) -> Floats:
        m, T = self.size, self.rows.n_tasks
        if self.small is None or self.small[0] != (give, ridge, m):
            matrix = (self.gram[:m, :, :m] * (2 / ridge + 2 * give * np.eye(T))[:, None]).reshape(m * T, -1)
            matrix[np.diag_indices(m * T)] += 1 + 1e-14 * np.trace(matrix)
            self.small = (give, ridge, m), cholesky(matrix)
        return self.small[1]

    def pull(self, Z: Floats, give: float, ridge: float) -> tuple[Floats, Common]:
        rows, every = self.rows, np.arange(self.n)
        wanted = self.target - self.free.remove(self.scores(Z))
        while not self.exhausted:
            checkpoint()
            m, factor, intercept = self.size, self._small_factor(give, ridge), 0.0
            coef = solve_factored(factor, self._coordinates(wanted))
            if self.has_intercept:
                ones = self._coordinates(self.ones)
                along_ones = solve_factored(factor, ones)
                intercept = float(ones @ coef / (ones @ along_ones))
                coef -= intercept * along_ones
            by_task = np.ascontiguousarray(coef.reshape(m, -1).T)
            solved = np.concatenate(
                [own @ self.basis[:m, task] for own, task in zip(by_task, rows.slices, strict=True)]
            )
            images = 2 * (by_task[:, None] @ self.images[:, :m])[:, 0]
            fitted = self.free.remove(give * images[rows.tasks, every] + images.sum(axis=0) / ridge)
            residual = wanted - intercept * self.ones - solved - fitted
            if residual @ residual <= self.allowed:
                pull = self.zeros()
                pull[every, rows.tasks], pull[self.n :] = 2 * self.free.root * self.free.project(solved), images.T
                return pull, Common(pull.sum(axis=1) / ridge, intercept)
            self._extend(residual)
            self.exhausted = self.size == len(self.basis) or not self.basis[m].any()
        return super().pull(Z, give, ridge)
