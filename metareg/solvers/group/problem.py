"""The least-squares part of a group model, with everything that is not penalised taken out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metareg._lazy import lazy
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.intercepts import Intercept
from metareg.solvers.free_terms import LEFT_BY_CENTRING, remove_by_task, squares
from metareg.solvers.group.kernels import Data
from metareg.solvers.group.short_tasks import Tiles

_BATCH = 2**16  # numbers handled at once: small enough to stay in the cache


@dataclass(frozen=True, eq=False)
class GroupProblem:
    """Rows sorted by task, weighted, scaled, and made orthogonal to each task's free columns.

    Its sum of squares at any penalised coefficients is the original's with the free ones at their best.
    """

    data: Data
    n_rows: float  # what the sum of squares is divided by, beside 2
    kept: Bools  # (p,) over all the columns
    scale: Floats  # (p,)
    loadings: Floats  # (T, 1 + kept, penalised + 2): each column, y and the constant regressed on the free terms
    common: tuple[float, float]  # the common intercept at zero coefficients, and 1 / the constant's norm
    widths: Ints | None = None  # as in the kernels

    @property
    def curvature(self) -> Floats:
        """(penalised, T). It is exactly zero where a task says nothing about a predictor."""
        return self.data[4]

    @property
    def null_objective(self) -> float:
        return float(self.data[2] @ self.data[2]) / (2 * self.n_rows)

    @lazy
    def tiles(self) -> Tiles:
        return Tiles(self.data)

    @lazy
    def by_rows(self) -> Floats:
        return np.ascontiguousarray(self.data[0].T)

    def in_data_units(self, penalised: Floats) -> tuple[Floats, Floats]:
        """All coefficients (p, T) and the intercepts (T,) that go with the solver's (penalised, T)."""
        n_tasks = penalised.shape[1]
        intercept = self.common[0]
        if self.common[1]:
            intercept -= self.common[1] * float(np.vdot(self.data[5], penalised))
        free = self.loadings[..., -2] - intercept * self.loadings[..., -1]
        free -= np.einsum("tqk,kt->tq", self.loadings[..., :-2], penalised)
        coef = penalised
        if self.kept.any():
            coef = np.empty((len(self.kept), n_tasks))
            coef[~self.kept], coef[self.kept] = penalised, free[:, 1:].T
        return coef / self.scale[:, None], intercept + free[:, 0]


def group_problem(
    X: Floats,
    y: Floats,
    tasks: Ints,
    *,
    intercept: Intercept = Intercept.NONE,
    weights: Floats | None = None,
    kept: Bools | None = None,
    scale: Floats | None = None,
    widths: Ints | None = None,
    variance: float = 0.0,
    rows: Ints | None = None,
) -> GroupProblem:
    """Prepare (1/2n) Σ weight · (y − b − x·w_task)², for X (n, p) and tasks numbered from 0.

    The ``kept`` columns are free in each task. The solver sees the others divided by ``scale``, in blocks of these
    ``widths``. Only ``rows`` are used, and their weights are normalised to mean 1; a task may have none of them.
    Random intercepts have ``variance`` times that of a row of weight 1, and their ridge is part of the sum.
    """
    kept = np.zeros(X.shape[1], bool) if kept is None else kept
    scale = np.ones(X.shape[1]) if scale is None else scale
    rows = np.arange(len(y)) if rows is None else rows
    rows = rows[np.argsort(tasks[rows], kind="stable")]
    sizes = np.bincount(tasks[rows], minlength=tasks.max() + 1)
    mean_weight = 1.0 if weights is None or not len(rows) else weights[rows].mean()
    root = None if weights is None else np.sqrt(weights / mean_weight)
    k, q = int((~kept).sum()), int(kept.sum())
    # A long task is replaced by the triangle of its QR factorisation, which has the same sums of squares.
    heights = np.where(sizes > 1.25 * (k + 2), k + 2, sizes)
    starts = np.concatenate([[0], np.cumsum(heights)])
    columns = np.empty((k + 2, starts[-1]))
    loadings = np.zeros((len(sizes), 1 + q, k + 2), order="F")  # the tasks adjacent, as in W
    curvature = np.zeros((k, len(sizes)))
    terms = [] if widths is None else [slice(j, j + width) for j, width in enumerate(widths) if width > 1]

    for batch, positions in _batches(sizes, X.shape[1]):
        checkpoint()
        index = rows[positions]
        block: Floats = np.empty((*index.shape, k + 2 + q))
        if q:
            block[..., :k], block[..., k + 2 :] = X[index][..., ~kept], X[index][..., kept]
        else:
            block[..., :k] = X[index]
        block[..., k], block[..., k + 1] = y[index], intercept.common
        block /= np.concatenate([scale[~kept], [1, 1], scale[kept]])
        own_root = None if root is None else root[index]
        levels = _whiten(block, own_root, variance * mean_weight) if intercept.random else None
        block, loadings[batch] = remove_by_task(block, q, own_root, intercept)
        if levels is not None:
            loadings[batch, :1] = levels[..., : k + 2] - levels[..., k + 2 :] @ loadings[batch, 1:]
        if heights[batch[0]] < index.shape[1]:
            block = np.asarray(np.linalg.qr(block, mode="r"))
        curvature[:, batch] = squares(block)[:, :k].T
        for term in terms:
            curvature[term.start, batch] = np.linalg.norm(block[..., term], 2, axis=(1, 2)) ** 2
        columns[:, (starts[batch, None] + np.arange(block.shape[1])).ravel()] = block.reshape(-1, k + 2).T

    response, u = columns[k], columns[k + 1]
    overlap, common = np.zeros_like(curvature), (0.0, 0.0)
    if u.any():
        norm, size = np.linalg.norm(u), np.linalg.norm(response)
        u /= norm
        common = (float(u @ response / norm), float(1 / norm))
        response -= (u @ response) * u
        if np.linalg.norm(response) <= LEFT_BY_CENTRING * size:
            response[:] = 0
        for j in range(k):
            overlap[j, heights > 0] = np.add.reduceat(columns[j] * u, starts[:-1][heights > 0])
    # Unsigned bounds spare the kernels a test for negative indices, which would stop them vectorising.
    data = (columns[:k], starts.astype(np.uint64), response, u, curvature, overlap)
    return GroupProblem(data, len(rows), kept, scale, loadings, common, widths)


def _whiten(stack: Floats, root: Floats | None, variance: float) -> Floats:
    """Take from each task's rows, in place, the share of their means that leaves them independent.

    Returns the random intercept (tasks, 1, columns) that each column would get as a response.
    """
    weights = np.ones(stack.shape[:2]) if root is None else root**2
    size = weights.sum(axis=1)[:, None, None]
    means = weights[:, None] @ stack / size
    stack -= (1 - 1 / np.sqrt(1 + size * variance)) * means
    return means * size * variance / (1 + size * variance)


def _batches(sizes: Ints, width: int) -> Iterator[tuple[Ints, Ints]]:
    """Tasks of one size, a few at a time, with the positions (tasks, size) of their sorted rows."""
    firsts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        step = max(1, _BATCH // (size * (width + 2)))
        for start in range(0, len(alike), step):
            batch = alike[start : start + step]
            yield batch, firsts[batch, None] + np.arange(size)
