"""The smooth part of SPATS as a function of the tasks' departures V alone:

    L(V) = min over w and the free terms of  Σ_t (weighted MSE of task t at w + v_t) + (ridge / 2) ‖w‖².

An infinite ridge means no common part. ``FeatureLoss`` holds coefficients as they are, p by T. ``KernelLoss``
holds V = XᵀC as the 2n by T stack of C and KC, and serves kernels and wide or sparse X. The solver only forms
linear combinations of columns and inner products ``V.T @ loss.lower(V)``, so it need not know which it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.solvers.spats.levels import FreeTerms
from metareg.solvers.spats.rows import Rows, inner_products

_AXES = 200  # as many principal axes as a test of relations can use to any gain
_WELL_CONDITIONED = 1e-3  # a least eigenvalue, over the largest, with which cross-products keep thirteen digits


@dataclass(frozen=True, eq=False)
class Common:
    """What all tasks share: w, in the loss's coordinates, and the common intercept."""

    coef: Floats
    intercept: float


class TaskLoss(ABC):
    dimension: int  # the length of a column of V
    task_curvature: float  # a typical non-zero eigenvalue of one task's Hessian
    interpolates: bool  # whether the common part alone could fit every training row
    spread: float  # tr(Σ²) / tr Σ for the tasks' mean covariance Σ: the variance of x in a typical direction

    def __init__(self, rows: Rows, weights: Floats, curvature: Floats | None = None) -> None:
        self.rows, self.free = rows, FreeTerms(rows, weights, curvature)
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


@cache
def lapack() -> Any:
    """SciPy's, loaded on first use."""
    from scipy.linalg import lapack

    return lapack


def cholesky(A: Floats, width: int = 384) -> Floats:
    """Overwrite A's lower triangle with its Cholesky factor, in panels so that Ctrl-C gets through."""
    for start in range(0, len(A), width):
        checkpoint()
        stop = min(start + width, len(A))
        panel = A[start:, start:stop] - A[start:, :start] @ A[start:stop, :start].T
        corner = np.linalg.cholesky(panel[: stop - start])
        A[start:stop, start:stop] = corner
        if stop < len(A):
            A[stop:, start:stop] = panel[stop - start :] @ lapack().dtrtri(corner, lower=1)[0].T
    return A


def solve_factored(factor: Floats, b: Floats) -> Floats:
    return lapack().dpotrs(factor.T, b, lower=0)[0]


def leading_axes(multiply: Any, size: int) -> tuple[Floats, Floats]:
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


def _axes_of_dense(rows: Rows, free: FreeTerms, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
    """For each task, orthogonal rows with its predictors' cross-products, and the ``targets`` that go with them."""
    X = free.root[:, None] * rows.X
    noise = 1e-13 * np.sqrt(rows.by_task(np.einsum("ij,ij->i", X, X)))
    X = free.project(X)
    for task, least in zip(rows.slices, noise, strict=True):
        checkpoint()
        own = X[task]
        if len(own) >= 2 * own.shape[1] > 0:
            squares, right = np.linalg.eigh(own.T @ own)
            if squares[0] > max(_WELL_CONDITIONED * squares[-1], least**2):
                roots = np.sqrt(squares[:, None])
                yield roots * right.T, right.T @ (own.T @ targets[task]) / roots
                continue
        left, values, right = np.linalg.svd(own, full_matrices=False)
        rank = np.count_nonzero(values > least)
        yield values[:rank, None] * right[:rank], left[:, :rank].T @ targets[task]


def _axes_of_sparse(rows: Rows, free: FreeTerms, targets: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The same, with each task's predictors held as a sparse X less the product U M of low rank."""
    ones = free.project(free.root)
    for task in rows.slices:
        checkpoint()
        used = task.start + np.flatnonzero(free.root[task])
        X, U, own = rows.X[used].multiply(free.root[used, None]).tocsr(), free.basis[used], targets[used]
        M, noise = (X.T @ U).T, 1e-13 * float(X.data @ X.data)
        if rows.centre is not None:
            U, M = np.column_stack([U, ones[used]]), np.vstack([M, rows.centre])
        if X.shape[0] >= X.shape[1]:
            cross = (X.T @ U - M.T @ (U.T @ U) / 2) @ M
            squares, right = np.linalg.eigh((X.T @ X).toarray() - cross - cross.T)
            values, right = np.sqrt(squares[squares > noise, None]), right[:, squares > noise].T
            yield values * right, right @ (X.T @ own - M.T @ (U.T @ own)) / values
        else:
            cross = (X @ M.T - U @ (M @ M.T) / 2) @ U.T
            squares, left = np.linalg.eigh(inner_products(X, X) - cross - cross.T)
            left = left[:, squares > noise]
            yield (X.T @ left).T - (left.T @ U) @ M, left.T @ own


class FeatureLoss(TaskLoss):
    """Each task's rows are replaced by at most p orthogonal ones, which makes its ridge solve diagonal."""

    def __init__(self, rows: Rows, weights: Floats, curvature: Floats | None = None) -> None:
        super().__init__(rows, weights, curvature)
        targets = np.column_stack([self.target, self.ones])
        blocks = list((_axes_of_sparse if rows.is_sparse else _axes_of_dense)(rows, self.free, targets))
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
            shared = solve_factored(factor, np.append(residual @ B, residual @ self.u + self.rest[0, 1]))
            residual -= damping * (B @ shared[:width] + shared[width] * self.u)
            common = Common(shared[:width] if width else common.coef, float(shared[width]))
        return _backward(self.B, self.tasks, 2 * residual, self.rows.n_tasks).T, common

    def squared_error(self, V: Floats, common: Common) -> float:
        W = np.ascontiguousarray(V.T + common.coef)
        residual = self.z - _forward(self.B, self.tasks, W) - common.intercept * self.u
        outside = np.array([1.0, -common.intercept])
        return float(residual @ residual + max(outside @ self.rest @ outside, 0.0))

    def scores(self, W: Floats) -> Floats:
        rows = self.rows
        if not rows.is_sparse:
            return _forward(np.ascontiguousarray(rows.X), rows.tasks, np.ascontiguousarray(W.T))
        scores = np.concatenate([rows.X[task] @ w for task, w in zip(rows.slices, W.T, strict=True)])
        return scores if rows.centre is None else scores - (rows.centre @ W)[rows.tasks]

    def lower(self, V: Floats) -> Floats:
        return V

    def principal(self, V: Floats) -> Floats:
        return leading_axes(lambda basis: self.B.T @ (self.B @ basis), self.dimension)[1].T @ V
