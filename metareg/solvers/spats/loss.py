"""The smooth part of SPATS as a function of the tasks' departures V alone:

    L(V) = min over w and the free terms of  Σ_t (weighted MSE of task t at w + v_t) + (ridge / 2) ‖w‖².

An infinite ridge means no common part. ``FeatureLoss`` holds coefficients as they are, p by T. ``KernelLoss``
holds V = XᵀC as the 2n by T stack of C and KC, and serves kernels and wide or sparse X. The solver only forms
linear combinations of columns and inner products ``V.T @ loss.lower(V)``, so it need not know which it has.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs, dtrtri

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.solvers.free_terms import TaskTerms
from metareg.solvers.spats.rows import Rows, inner_products

MAX_KERNEL_ROWS = 10_000
_AXES = 200


@dataclass(frozen=True)
class Common:
    """What all tasks share: w, in the loss's coordinates, and the common intercept."""

    coef: Floats
    intercept: float


class TaskLoss(ABC):
    dimension: int  # the length of a column of V
    task_curvature: float  # a typical non-zero eigenvalue of one task's Hessian
    interpolates: bool  # whether the common part alone could fit every training row
    spread: float  # tr(Σ²) / tr Σ for the tasks' mean covariance Σ: the variance of x in a typical direction

    def __init__(self, rows: Rows, train: Bools) -> None:
        self.rows = rows
        self.free = TaskTerms(rows.keep, rows.starts, np.where(train, rows.weights, 0.0), rows.intercept)
        self.target = self.free.remove(rows.y)
        ones = self.free.remove(np.ones(len(rows.y)))
        self.has_intercept = rows.intercept.common and ones @ ones > 1e-20
        self.ones = ones * self.has_intercept
        # Taking the mean out first keeps a large offset in y from costing digits later.
        self.offset = float(ones @ self.target / (ones @ ones)) if self.has_intercept else 0.0
        self.target = self.target - self.offset * self.ones
        if self.target @ self.target <= 1e-28 * (self.free.share @ rows.y**2):
            self.target = np.zeros_like(self.target)
        self.null = float(self.target @ self.target)
        self._factored: tuple[tuple[float, float], Any] | None = None

    def zeros(self) -> Floats:
        return np.zeros((self.dimension, self.rows.n_tasks))

    def curvature(self, ridge: float) -> float:
        """L's typical curvature. A common part that can absorb any change in V leaves only that of its ridge."""
        return 1 / (1 / self.task_curvature + self.interpolates / ridge)

    def factor(self, give: float, ridge: float) -> Any:
        if self._factored is None or self._factored[0] != (give, ridge):
            self.release()
            self._factored = ((give, ridge), self._factor(give, ridge))
        return self._factored[1]

    def release(self) -> None:
        """Free the factorisation, which for a kernel is as large as the kernel matrix."""
        self._factored = None

    def predict(self, V: Floats, common: Common) -> tuple[Floats, Floats, Floats]:
        """Intercepts, kept coefficients and fitted values on every row, held out or not."""
        level = self.offset + common.intercept
        scores = self.scores(V + common.coef[:, None]) + level
        intercepts, kept, fitted = self.free.fit(self.rows.y - scores)
        return intercepts + level, kept, fitted + scores

    @abstractmethod
    def _factor(self, give: float, ridge: float) -> Any: ...

    @abstractmethod
    def pull(self, Z: Floats, give: float, ridge: float) -> tuple[Floats, Common]:
        """−∇L and the common part at V = Z + give · pull, the minimiser of L(V) + ‖V − Z‖² / (2 give)."""

    @abstractmethod
    def squared_error(self, V: Floats, common: Common) -> float: ...

    @abstractmethod
    def scores(self, W: Floats) -> Floats:
        """x·w_t on every row."""

    @abstractmethod
    def lower(self, V: Floats) -> Floats:
        """The array whose plain dot product with another gives the coefficients' inner product."""

    @abstractmethod
    def principal(self, V: Floats) -> Floats:
        """V's coordinates along the leading principal axes of the predictors."""

    def value(self, V: Floats, common: Common, ridge: float) -> float:
        penalty = ridge / 2 * (common.coef @ self.lower(common.coef)) if np.isfinite(ridge) else 0.0
        return self.squared_error(V, common) + float(penalty)


@kernel
def _forward(B: Floats, tasks: Ints, W: Floats) -> Floats:
    """Each row of B times its task's row of W."""
    out = np.empty(len(B))
    for i in range(len(B)):
        row, w = B[i], W[tasks[i]]
        total = 0.0
        for j in range(len(row)):
            total += row[j] * w[j]
        out[i] = total
    return out


@kernel
def _backward(B: Floats, tasks: Ints, r: Floats, n_tasks: int) -> Floats:
    """Row t is B_tᵀ r_t."""
    out = np.zeros((n_tasks, B.shape[1]))
    for i in range(len(B)):
        row, w, factor = B[i], out[tasks[i]], r[i]
        for j in range(len(row)):
            w[j] += factor * row[j]
    return out


def cholesky(A: Floats, width: int = 384) -> Floats:
    """Overwrite A's lower triangle with its Cholesky factor, in panels so that Ctrl-C gets through."""
    for start in range(0, len(A), width):
        checkpoint()
        stop = min(start + width, len(A))
        panel = A[start:, start:stop] - A[start:, :start] @ A[start:stop, :start].T
        corner = np.linalg.cholesky(panel[: stop - start])
        A[start:stop, start:stop] = corner
        if stop < len(A):
            A[stop:, start:stop] = panel[stop - start :] @ dtrtri(corner, lower=1)[0].T
    return A


def _solve(factor: Floats, b: Floats) -> Floats:
    return dpotrs(factor.T, b, lower=0)[0]


def _leading_axes(multiply: Any, size: int) -> tuple[Floats, Floats]:
    """Leading eigenvalues and eigenvectors of a PSD operator; exact when it is small."""
    basis = np.eye(size)
    if size > 2 * _AXES:
        basis = np.random.default_rng(0).normal(size=(size, _AXES))
        for _ in range(3):
            checkpoint()
            basis = np.linalg.qr(multiply(basis))[0]
    values, vectors = np.linalg.eigh(basis.T @ multiply(basis))
    real = values > 1e-10 * abs(values[-1])
    return values[real], basis @ vectors[:, real]


def _axes_of_dense(X: Floats, root: Floats, free: Floats, targets: Floats) -> tuple[Floats, Floats]:
    X = root[:, None] * X
    left, values, right = np.linalg.svd(X - free @ (free.T @ X), full_matrices=False)
    real = values > 1e-13 * np.linalg.norm(X)
    return values[real, None] * right[real], left[:, real].T @ targets


def _axes_of_sparse(X: Any, root: Floats, free: Floats, targets: Floats) -> tuple[Floats, Floats]:
    X = X.multiply(root[:, None]).tocsr()
    means, noise = (X.T @ free).T, 1e-13 * float(X.data @ X.data)
    if X.shape[0] >= X.shape[1]:
        squares, right = np.linalg.eigh((X.T @ X).toarray() - means.T @ means)
        values, right = np.sqrt(squares[squares > noise, None]), right[:, squares > noise].T
        return values * right, right @ (X.T @ targets) / values
    rest = np.eye(len(root)) - free @ free.T
    squares, left = np.linalg.eigh(rest @ inner_products(X, X) @ rest)
    left = rest @ left[:, squares > noise]
    return (X.T @ left).T, left.T @ targets


class FeatureLoss(TaskLoss):
    """Each task's rows are replaced by at most p orthogonal ones, which makes its ridge solve diagonal."""

    def __init__(self, rows: Rows, train: Bools) -> None:
        super().__init__(rows, train)
        targets = np.column_stack([self.target, self.ones])
        axes = _axes_of_sparse if rows.is_sparse else _axes_of_dense
        blocks = []
        for task in rows.slices:
            checkpoint()
            used = task.start + np.flatnonzero(train[task])
            blocks.append(axes(rows.X[used], self.free.root[used], self.free.basis[used], targets[used]))
        self.B = np.ascontiguousarray(np.vstack([block for block, _ in blocks]))
        self.tasks = np.repeat(np.arange(rows.n_tasks), [len(block) for block, _ in blocks])
        rotated = np.vstack([part for _, part in blocks])
        self.z, self.u = np.ascontiguousarray(rotated.T)
        self.rest = targets.T @ targets - rotated.T @ rotated  # of y and the ones, outside the span of x
        self.squares = np.einsum("ij,ij->i", self.B, self.B)
        self.dimension = self.B.shape[1]
        self.interpolates = self.dimension >= len(self.B)
        self.task_curvature = 2 * float(np.mean(self.squares)) if len(self.B) else 1.0

    @cached_property
    def spread(self) -> float:  # type: ignore[override]
        pooled = self.B.T @ self.B / self.rows.n_tasks
        return float(np.sum(pooled**2) / np.trace(pooled)) if len(self.B) else 1.0

    def _factor(self, give: float, ridge: float) -> Any:
        damping = 1 / (1 + 2 * give * self.squares)
        width = self.dimension if np.isfinite(ridge) else 0
        normal = np.zeros((width + 1, width + 1))
        for start in range(0, len(self.B), 4096):
            checkpoint()
            part = slice(start, start + 4096)
            strip = np.column_stack([self.B[part, :width], self.u[part]]) * np.sqrt(damping[part, None])
            normal += strip.T @ strip
        normal[width, width] += max(self.rest[1, 1], 0.0) if self.has_intercept else 1.0
        index = np.arange(width)
        normal[index, index] += ridge / 2
        normal[np.diag_indices(width + 1)] *= 1 + 1e-13  # so that a vanishing ridge still factors
        return damping, width, cholesky(normal)

    def pull(self, Z: Floats, give: float, ridge: float) -> tuple[Floats, Common]:
        damping, width, factor = self.factor(give, ridge)
        residual = damping * (self.z - _forward(self.B, self.tasks, np.ascontiguousarray(Z.T)))
        common = Common(np.zeros(self.dimension), 0.0)
        if width or self.has_intercept:
            B = self.B[:, :width]
            shared = _solve(factor, np.append(residual @ B, residual @ self.u + self.rest[0, 1]))
            residual -= damping * (B @ shared[:width] + shared[width] * self.u)
            common = Common(shared[:width] if width else common.coef, float(shared[width]))
        return _backward(self.B, self.tasks, 2 * residual, self.rows.n_tasks).T, common

    def squared_error(self, V: Floats, common: Common) -> float:
        W = np.ascontiguousarray(V.T + common.coef)
        residual = self.z - _forward(self.B, self.tasks, W) - common.intercept * self.u
        outside = np.array([1.0, -common.intercept])
        return float(residual @ residual + max(outside @ self.rest @ outside, 0.0))

    def scores(self, W: Floats) -> Floats:
        return np.concatenate([self.rows.X[task] @ w for task, w in zip(self.rows.slices, W.T, strict=True)])

    def lower(self, V: Floats) -> Floats:
        return V

    def principal(self, V: Floats) -> Floats:
        return _leading_axes(lambda basis: self.B.T @ (self.B @ basis), self.dimension)[1].T @ V


class KernelLoss(TaskLoss):
    """Folds share one kernel matrix: a held-out row has weight 0, and its row of KC is its prediction."""

    def __init__(self, rows: Rows, train: Bools) -> None:
        super().__init__(rows, train)
        self.K = rows.kernel
        self.n = len(self.K)
        self.dimension = 2 * self.n
        self.used = np.flatnonzero(train)
        ends = np.searchsorted(self.used, rows.starts)
        self.blocks = [slice(ends[t], ends[t + 1]) for t in range(rows.n_tasks)]
        trace = float(self.free.share @ np.diag(self.K))
        raw = trace
        for task in rows.slices:
            basis = self.free.root[task, None] * self.free.basis[task]
            trace -= float(np.sum(basis * (self.K[task, task] @ basis)))
        self.trace = trace if trace > 1e-13 * raw else 0.0
        self.interpolates = rows.is_kernel or rows.X.shape[1] >= len(self.used) - rows.n_tasks
        self.task_curvature = 2 * self.trace / len(self.used) or 1.0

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
        return factor, _solve(factor, self.ones[self.used])

    def pull(self, Z: Floats, give: float, ridge: float) -> tuple[Floats, Common]:
        factor, along_ones = self.factor(give, ridge)
        solved = _solve(factor, (self.target - self.free.remove(self.scores(Z)))[self.used])
        ones = self.ones[self.used]
        intercept = float(ones @ solved / (ones @ along_ones)) if self.has_intercept else 0.0
        weights = np.zeros(self.n)
        weights[self.used] = 2 * self.free.root[self.used] * (solved - intercept * along_ones)
        pull = self.zeros()
        pull[np.arange(self.n), self.rows.tasks] = weights
        for t, task in enumerate(self.rows.slices):
            pull[self.n :, t] = weights[task] @ self.K[task]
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
        values, vectors = _leading_axes(self._centred(0.0, 1.0).__matmul__, len(self.used))
        scores = np.column_stack([self.free.remove(column) for column in V[self.n :].T])
        return (vectors / np.sqrt(values)).T @ scores[self.used]


def prefers_kernel(counts: Ints, n_features: int, sparse: bool) -> bool:
    """Whether linear predictors are better handled through their n by n inner products."""
    n, compressed = int(counts.sum()), int(np.minimum(counts, n_features).sum())
    return n <= MAX_KERNEL_ROWS and (n_features > max(n / 2, 100) or (sparse and compressed > n / 2))


def make_loss(rows: Rows, train: Bools | None = None) -> TaskLoss:
    """The loss on the rows marked ``train``, or on all. Every fold of the same rows has the same kind."""
    wide = rows.is_kernel or prefers_kernel(np.diff(rows.starts), rows.X.shape[1], rows.is_sparse)
    return (KernelLoss if wide else FeatureLoss)(rows, np.ones(len(rows.y), bool) if train is None else train)
