"""The least-squares part of a group model, with everything that is not penalised taken out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.solvers.group.kernels import Data

_BATCH = 2**16  # numbers handled at once: small enough to stay in the cache

# A column counts as wiped out in a task when this share of its norm is left. What round-off leaves must not
# stay: under an ℓ∞ norm the faintest column takes a full-sized coefficient for free.
_LEFT_BY_CENTRING = 1e-14
_LEFT_BY_PROJECTION = 1e-10


@dataclass(frozen=True)
class GroupProblem:
    """Rows sorted by task, weighted, scaled, and made orthogonal to each task's free columns.

    Its sum of squares at any penalised coefficients is the original's with the free ones at their best.
    """

    data: Data
    n_rows: int
    kept: Bools  # (p,) over all the columns
    scale: Floats  # (p,)
    means: Floats | None  # (T, penalised + 2 + kept), under task intercepts
    loadings: Floats  # (T, kept, penalised + 2): each column, y and the constant regressed on the kept ones
    common: tuple[float, float]  # the common intercept at zero coefficients, and 1 / the constant's norm

    @property
    def curvature(self) -> Floats:
        """(penalised, T). It is exactly zero where a task says nothing about a predictor."""
        return self.data[4]

    @property
    def null_objective(self) -> float:
        return float(self.data[2] @ self.data[2]) / (2 * self.n_rows)

    def in_data_units(self, penalised: Floats) -> tuple[Floats, Floats]:
        """All coefficients (p, T) and the intercepts (T,) that go with the solver's (penalised, T)."""
        k, n_tasks = penalised.shape
        intercept = self.common[0] - self.common[1] * float(np.vdot(self.data[5], penalised))
        mix = np.column_stack([-penalised.T, np.ones(n_tasks), np.full(n_tasks, -intercept)])
        free = np.einsum("tqk,tk->tq", self.loadings, mix)
        coef = np.empty((len(self.kept), n_tasks))
        coef[~self.kept], coef[self.kept] = penalised, free.T
        intercepts = np.full(n_tasks, intercept)
        if self.means is not None:
            intercepts = (self.means[:, : k + 2] * mix).sum(1) - (self.means[:, k + 2 :] * free).sum(1)
        return coef / self.scale[:, None], intercepts


def group_problem(
    X: Floats,
    y: Floats,
    tasks: Ints,
    *,
    intercept: str = "none",
    weights: Floats | None = None,
    kept: Bools | None = None,
    scale: Floats | None = None,
    rows: Ints | None = None,
) -> GroupProblem:
    """Prepare (1/2n) Σ weight · (y − b − x·w_task)², for X (n, p) and tasks numbered from 0.

    ``intercept`` is "task", "common" or "none". The ``kept`` columns are free in each task. The solver sees
    the others divided by ``scale``. Only ``rows`` are used, and their weights are normalised to mean 1; a
    task may have none of them.
    """
    kept = np.zeros(X.shape[1], bool) if kept is None else kept
    scale = np.ones(X.shape[1]) if scale is None else scale
    rows = np.arange(len(y)) if rows is None else rows
    rows = rows[np.argsort(tasks[rows], kind="stable")]
    sizes = np.bincount(tasks[rows], minlength=tasks.max() + 1)
    root = None if weights is None else np.sqrt(weights / weights[rows].mean())
    k, q = int((~kept).sum()), int(kept.sum())
    # A long task is replaced by the triangle of its QR factorisation, which has the same sums of squares.
    heights = np.where(sizes > 1.25 * (k + 2), k + 2, sizes)
    starts = np.concatenate([[0], np.cumsum(heights)])
    columns = np.empty((k + 2, starts[-1]))
    means = np.zeros((len(sizes), k + 2 + q)) if intercept == "task" else None
    loadings = np.zeros((len(sizes), q, k + 2))
    curvature = np.zeros((k, len(sizes)))

    for batch, positions in _batches(sizes, X.shape[1]):
        checkpoint()
        index = rows[positions]
        block: Floats = np.empty((*index.shape, k + 2 + q))
        if q:
            block[..., :k], block[..., k + 2 :] = X[index][..., ~kept], X[index][..., kept]
        else:
            block[..., :k] = X[index]
        block[..., k], block[..., k + 1] = y[index], intercept == "common"
        block /= np.concatenate([scale[~kept], [1, 1], scale[kept]])
        if means is not None:
            means[batch] = _centre(block, None if root is None else root[index] ** 2)
        if root is not None:
            block *= root[index][..., None]
        if q:
            block, loadings[batch] = _project(block[..., : k + 2], block[..., k + 2 :])
        if heights[batch[0]] < index.shape[1]:
            block = np.asarray(np.linalg.qr(block, mode="r"))
        curvature[:, batch] = _squares(block)[:, :k].T
        for task, part in zip(batch, block, strict=True):
            columns[:, starts[task] : starts[task + 1]] = part.T

    response, u = columns[k], columns[k + 1]
    overlap, common = np.zeros_like(curvature), (0.0, 0.0)
    if u.any():
        norm, size = np.linalg.norm(u), np.linalg.norm(response)
        u /= norm
        common = (float(u @ response / norm), float(1 / norm))
        response -= (u @ response) * u
        if np.linalg.norm(response) <= _LEFT_BY_CENTRING * size:
            response[:] = 0
        for j in range(k):
            overlap[j, heights > 0] = np.add.reduceat(columns[j] * u, starts[:-1][heights > 0])
    # Unsigned bounds spare the kernels a test for negative indices, which would stop them vectorising.
    data = (columns[:k], starts.astype(np.uint64), response, u, curvature, overlap)
    return GroupProblem(data, len(rows), kept, scale, means, loadings, common)


def _batches(sizes: Ints, width: int) -> Iterator[tuple[Ints, Ints]]:
    """Tasks of one size, a few at a time, with the positions (tasks, size) of their sorted rows."""
    firsts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        step = max(1, _BATCH // (size * (width + 2)))
        for start in range(0, len(alike), step):
            batch = alike[start : start + step]
            yield batch, firsts[batch, None] + np.arange(size)


def _squares(block: Floats) -> Floats:
    return np.einsum("tij,tij->tj", block, block)


def _centre(block: Floats, weights: Floats | None) -> Floats:
    """Take each task's means out of ``block`` (tasks, rows, columns), and return them."""
    before, first = _squares(block), block[:, :1].copy()
    block -= first
    if weights is None:
        mean = block.mean(axis=1, keepdims=True)
    else:
        mean = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ block
    block -= mean
    block *= (_squares(block) > _LEFT_BY_CENTRING**2 * before)[:, None]
    return (first + mean)[:, 0]


def _project(block: Floats, free: Floats) -> tuple[Floats, Floats]:
    """Residuals and coefficients of ``block`` on ``free`` in each task: the shortest, if many fit."""
    norms = np.sqrt(_squares(free))
    inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    left, values, right = np.linalg.svd(free * inverse_norms[:, None], full_matrices=False)
    real = values > _LEFT_BY_PROJECTION
    along = (left * real[:, None]).transpose(0, 2, 1) @ block
    rest = block - left @ along
    rest *= (_squares(rest) > _LEFT_BY_PROJECTION**2 * _squares(block))[:, None]
    coefficients = right.transpose(0, 2, 1) @ (along / np.where(real, values, 1)[..., None])
    return rest, coefficients * inverse_norms[..., None]
