"""The profiled REML or ML criterion in the relative covariance Ψ = ΛΛᵀ, with its exact gradient and Hessian.

With V_t = I + Z_t Ψ Z_tᵀ on weighted rows, r² the generalised residual sum of squares and ν = n − p or n, it is

    Σ log det V_t + [log det XᵀV⁻¹X, under REML] + ν (1 + log(2π r² / ν)) − Σ log w.

Inside, X is orthonormal, y is its least-squares residual and Z is scaled, so the data's units never matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its submodules on first use

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.groupings import Pattern
from metareg.solvers.mixed.kernels import add_pulls
from metareg.solvers.mixed.search_kernels import RESIDUAL_FLOOR, Space, apply_derivatives, whiten_heads
from metareg.solvers.mixed.sums import TaskSums, starts_of, task_chunks

_KEPT_CHUNKS = 32
_POOL_FROM = 300  # tasks; with fewer, finding those of one size costs more than it saves


@dataclass(frozen=True, eq=False)
class Point:
    """The criterion at one Ψ."""

    deviance: float
    residual: float  # r², in inner units
    basis: Floats  # upper triangular; the whitened columns times it are orthonormal
    factor: Floats
    whitened: Any  # what the derivatives need: each chunk's Z and heads, where they are few enough to keep


class Slopes(NamedTuple):
    """Derivatives in the free entries of Ψ. D_m is the derivative of the whitened V."""

    gradient: Floats
    hessian: Floats
    traces: Floats  # tr D_m
    products: Floats  # tr D_m D_l
    forms: Floats  # (m, k, k): HᵀD_m H, for the orthonormal whitened columns H
    left: Floats  # tr P D_m, where P projects X out under REML
    information: Floats  # tr P D_m P D_l


@cache
def space_of(pattern: Pattern) -> Space:
    compact = Pattern(pattern.blocks + (1,) * min(pattern.shared, 1))
    copies = np.minimum(np.arange(pattern.n_columns, dtype=np.int64), compact.n_columns - 1)
    return Space(*compact.entries[:2], starts_of(np.array(compact.blocks)), copies)


class Criterion:
    """The criterion of sums whose X has full rank."""

    curvature_is_exact = True  # whether or not ``slopes`` is asked for that

    def __init__(self, sums: TaskSums, gram: Floats, pattern: Pattern, reml: bool) -> None:
        self.pattern, self.reml = pattern, reml
        self.df = sums.n_rows - (len(gram) - 1) * reml
        root, within = _floored_root(gram, sums.within)
        self.basis = scipy.linalg.lapack.dtrtri(root)[0]  # from the shifted columns to the inner ones
        self.within = self.basis.T @ within @ self.basis
        self.heads: Floats = sums.heads @ self.basis
        self._arrange(sums)
        self.unit = float(root[-1, -1])  # of y
        logs = 2 * np.log(root.diagonal())
        self.constant = self.df * (1 + np.log(2 * np.pi / self.df) + logs[-1]) - sums.log_weights
        self.constant += logs[:-1].sum() * reml

    def _arrange(self, sums: TaskSums) -> None:
        self.scaling = self.pattern.scaling(sums.mean_squares)
        self.Z: Floats = sums.Z @ self.scaling
        self.starts = sums.starts
        self.counts: Floats = np.ones(len(self.starts) - 1)
        if self.pattern.n_columns == 1 and len(self.Z) >= _POOL_FROM:
            self.Z, self.heads, self.starts, self.counts = _pool_equal_tasks(self.Z, self.heads)
        self.chunks = list(task_chunks(self.starts, len(self.basis) * max(self.pattern.n_parameters, 1)))

    def at(self, factor: Floats) -> Point:
        """Evaluate at Ψ = ΛΛᵀ, for any square Λ in inner units."""
        deviance, gram, kept = 0.0, self.within.copy(), []
        for low, high in self.chunks:
            log_determinant, Z, heads = self._whitened(factor, low, high)
            deviance += log_determinant
            gram += heads.T @ heads
            if len(self.chunks) <= _KEPT_CHUNKS:
                kept.append((Z, heads))
        return self._point(deviance, gram, factor, kept)

    def _point(self, log_determinant: float, gram: Floats, factor: Floats, kept: Any) -> Point:
        deviance, (root, failed) = self.constant + log_determinant, scipy.linalg.lapack.dpotrf(gram)
        if failed or not np.isfinite(deviance):
            return Point(np.inf, 0.0, root, factor, kept)
        logs = 2 * np.log(root.diagonal())
        deviance += self.df * logs[-1] + logs[:-1].sum() * self.reml
        return Point(float(deviance), float(root[-1, -1] ** 2), scipy.linalg.lapack.dtrtri(root)[0], factor, kept)

    def factored(self, point: Point) -> tuple[Floats, Any] | None:
        """With several groupings, ``MixedSolution.factored``."""
        return None

    def _whitened(self, factor: Floats, low: int, high: int) -> tuple[float, Floats, Floats]:
        """Σ log det V_t, Z and the heads of a run of tasks."""
        checkpoint()
        rows, starts = slice(self.starts[low], self.starts[high]), self.starts[low : high + 1] - self.starts[low]
        Z, heads = self.Z[rows], self.heads[rows]
        white_Z, white = np.empty(Z.shape), np.empty(heads.shape)
        return whiten_heads(Z, Z @ factor, heads, starts, self.counts[low:high], white_Z, white), white_Z, white

    def _chunks_at(self, point: Point) -> Iterator[tuple[Floats, Floats, Ints, Floats]]:
        """Each run of tasks' whitened Z, orthonormal columns H, starts and counts."""
        for at, (low, high) in enumerate(self.chunks):
            Z, heads = point.whitened[at] if point.whitened else self._whitened(point.factor, low, high)[1:]
            yield Z, heads @ point.basis, self.starts[low : high + 1], self.counts[low:high]

    def pulls(self, point: Point) -> tuple[Floats, Floats]:
        """The gradients in Ψ, as symmetric matrices, of the log determinants and of minus log r²."""
        lower = np.zeros((3, *point.factor.shape))
        for chunk in self._chunks_at(point):
            add_pulls(*chunk, lower)
        whole, fixed, own = lower + np.tril(lower, -1).transpose(0, 2, 1)
        return whole - fixed * self.reml, own

    def slopes(self, point: Point, exact: bool = True) -> Slopes:
        """The first and second derivatives at a point."""
        m, k = self.pattern.n_parameters, len(self.basis)
        traces, products, forms = np.zeros(m), np.zeros((m, m)), np.zeros((m, k, k))
        moved_all, moved_y = np.zeros((m, m)), np.zeros((m, m))
        for Z, H, starts, counts in self._chunks_at(point):
            moved = np.zeros((m, *H.shape))
            apply_derivatives(Z, H, starts, counts, *self.pattern.entries, moved, traces, products)
            forms += H.T @ moved
            moved_all += _products(moved.reshape(m, -1))
            moved_y += _products(moved[:, :, -1].copy())
        products = products + products.T - np.diag(products.diagonal())
        mixed, own = forms[:, :-1, -1], forms[:, -1, -1]
        left, information = traces, products
        if self.reml:
            fixed = forms[:, :-1, :-1].reshape(m, -1)
            left = traces - fixed[:, ::k].sum(axis=1)
            information = products - 2 * (moved_all - moved_y) + fixed @ fixed.T
        hessian = self.df * (2 * (moved_y - mixed @ mixed.T) - own[:, None] * own) - information
        return Slopes(left - self.df * own, hessian, traces, products, forms, left, information)


def _products(rows: Floats) -> Floats:
    """BLAS is several times slower on a few long rows at once than on each in turn."""
    return rows @ rows.T if len(rows) > 6 else np.array([rows @ row for row in rows])


def _floored_root(gram: Floats, within: Floats) -> tuple[Floats, Floats]:
    """The upper Cholesky factor of ``gram``, and ``within``, both with the floor added to y's square."""
    floor = RESIDUAL_FLOOR * gram[-1, -1] or 1e-100  # a response of zeros has no scale of its own
    while True:
        added = np.zeros_like(gram)
        added[-1, -1] = floor
        root, failed = scipy.linalg.lapack.dpotrf(gram + added)
        if failed != len(gram):
            return root, within + added
        floor *= 10  # an exact fit on nearly collinear columns, whose rounding is larger


def _pool_equal_tasks(Z: Floats, heads: Floats) -> tuple[Floats, Floats, Ints, Floats]:
    """With one random column, tasks of one size count only by their heads' cross-products: k rows stand for all."""
    k = heads.shape[1]
    order = np.argsort(np.abs(Z[:, 0]))
    sizes, heads = np.abs(Z[order, 0]), heads.take(order, axis=0)
    edges = np.flatnonzero(np.diff(sizes, prepend=-1.0, append=np.inf))
    alone = np.ones(len(sizes), dtype=bool)
    parts = []
    for group in np.flatnonzero(np.diff(edges) > max(4 * k, 50)):
        low, high = edges[group : group + 2]
        alone[low:high] = False
        members = heads[low:high]
        values, vectors, _ = scipy.linalg.lapack.dsyev(members.T @ members)
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        parts.append((np.full(k, sizes[low]), root, np.full(k, (high - low) / k)))
    parts.append((sizes[alone], heads[alone], np.ones(alone.sum())))
    z, pooled, counts = (np.concatenate(part) for part in zip(*parts, strict=True))
    return z[:, None].copy(), np.ascontiguousarray(pooled), starts_of(np.ones(len(z), dtype=np.int64)), counts
