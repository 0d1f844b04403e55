"""All that the Gaussian likelihood needs of the rows, taken in one pass.

A task's rows are rotated so that Z is zero below the first min(n_t, q). Those few rows, the heads, are a square root
of Z_tᵀZ_t and Z_tᵀ[X_t y_t]. The others are free of the random effects, so one matrix of cross-products holds them
for all tasks. Unlike a difference of cross-products, this loses no digits when tasks differ far more than rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.solvers.mixed.kernels import readable, rotate_rows, sort_rows
from metareg.solvers.mixed.search_kernels import whiten_heads
from metareg.solvers.mixed.sparse import Layout

_CHUNK_CELLS = 2**16  # half a megabyte, which stays in the processor's cache
_CHUNK_ROWS = 512  # enough for BLAS to reach its speed on wide rows
_NOTHING = readable(np.empty(0))


@dataclass(frozen=True, eq=False)
class TaskSums:
    """The columns [X y] less ``shift``, weighted and rotated. ``shift`` is 0 unless X starts with a column of ones."""

    Z: Floats  # (N, q), N = Σ min(n_t, q)
    heads: Floats  # (N, k)
    starts: Ints  # (T + 1,)
    within: Floats  # (k, k)
    shift: Floats  # (k,)
    n_rows: int  # of positive weight
    log_weights: float
    # With several groupings the tasks here are the cells of all their levels, and Z's columns are the layout's runs.
    layout: Layout | None = None

    @property
    def mean_squares(self) -> Floats:
        """ZᵀWZ / n, over the columns of the pattern."""
        squares = self.Z.T @ self.Z / self.n_rows
        return squares if self.layout is None else self.layout.folded(squares)

    @property
    def tasks(self) -> Ints:
        """The task of each head."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def gram(self) -> Floats:
        """The shifted columns' weighted cross-products over all rows."""
        return self.within + self.heads.T @ self.heads

    def select(self, columns: Ints) -> "TaskSums":
        """The sums of these columns of [X y]. Keep the column of ones first, and y last."""
        heads = np.ascontiguousarray(self.heads[:, columns])
        return replace(self, heads=heads, within=self.within[np.ix_(columns, columns)], shift=self.shift[columns])

    def shifted(self, shift: Floats) -> "TaskSums":
        """The same sums about another origin."""
        move = self.shift - shift
        within = self.within + np.outer(move, self.within[0])
        within += np.outer(within[:, 0], move)
        return replace(self, heads=self.heads + np.outer(self.heads[:, 0], move), within=within, shift=shift)

    def whitened(self, relative_covariance_root: Floats) -> tuple[Floats, Floats]:
        """Z and the heads, each task's multiplied by V_t^(-1/2)."""
        white_Z, white = np.empty(self.Z.shape), np.empty(self.heads.shape)
        counts = np.zeros(len(self.starts) - 1)
        loaded = self.Z @ relative_covariance_root
        for low, high in task_chunks(self.starts, self.Z.shape[1]):
            whiten_heads(self.Z, loaded, self.heads, self.starts[low : high + 1], counts, white_Z, white)
        return white_Z, white


def task_chunks(starts: Ints, width: int) -> Iterator[tuple[int, int]]:
    """Runs of whole tasks that bound a kernel's memory and let Ctrl-C through between them."""
    rows, low, n_tasks = max(_CHUNK_CELLS // max(width, 1), _CHUNK_ROWS), 0, len(starts) - 1
    while low < n_tasks:
        checkpoint()
        high = n_tasks
        if starts[-1] - starts[low] > rows:
            high = max(low + 1, int(np.searchsorted(starts, starts[low] + rows, side="right")) - 1)
        yield low, high
        low = high


def starts_of(sizes: Ints) -> Ints:
    """Where each of these consecutive runs starts, and where the last ends."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def rows_by_task(tasks: Ints, n_tasks: int) -> tuple[Ints, Ints]:
    """The rows in order of task, and where each task starts in that order."""
    starts = starts_of(np.bincount(tasks, minlength=n_tasks))
    order = np.empty(len(tasks), dtype=np.int64)
    sort_rows(readable(tasks, np.int64), starts[:-1].copy(), order)
    return order, starts


def origin_of(X: Floats, y: Floats | None, centre: bool) -> Floats:
    """What to take from the columns [X y]: a point among the data if X starts with its ones, and otherwise 0."""
    (n, p), shift = X.shape, np.zeros(X.shape[1] + (y is not None))
    if centre and n and p and (X[:, 0] == 1).all():
        step = max(1, n // 256)
        shift[1:p], shift[p:] = X[::step, 1:].sum(axis=0), 0.0 if y is None else y[::step].sum()
        shift /= len(X[::step])
    return shift


def task_sums(
    X: Floats, Z: Floats, y: Floats | None, tasks: Ints, n_tasks: int, weights: Floats | None = None, *,
    centre: bool = True,
) -> TaskSums:  # fmt: skip
    """Reduce the rows. ``tasks`` are codes under ``n_tasks`` in any order, and a task may have no row."""
    X, Z = readable(X), readable(Z)
    (n, p), q = X.shape, Z.shape[1]
    k = p + (y is not None)
    response = _NOTHING if y is None else readable(y)
    shift = origin_of(X, y, centre)
    tasks, sizes = readable(tasks, np.int64), np.bincount(tasks, minlength=n_tasks)
    starts = starts_of(np.minimum(sizes, q))
    cursors, step = np.where(sizes <= q, starts[:-1], -1), max(_CHUNK_CELLS // max(k * q, 1), _CHUNK_ROWS)
    head_Z, heads, within = np.zeros((starts[-1], q)), np.zeros((starts[-1], k)), np.zeros((k, k))
    row_weights, room = _NOTHING if weights is None else readable(weights), np.empty((min(step, n), k))
    for low in range(0, n, step):
        checkpoint()
        part, tails = slice(low, low + step), room[: n - low]
        rows = Z[part], X[part], response[part], row_weights[part]
        rotate_rows(*rows, shift, tasks[part], starts, cursors, head_Z, heads, tails)
        if n > len(heads):
            within += tails.T @ tails
    if weights is None:
        return TaskSums(head_Z, heads, starts, within, shift, n, 0.0)
    positive = row_weights[row_weights > 0]
    return TaskSums(head_Z, heads, starts, within, shift, len(positive), float(np.log(positive).sum()))


def merge_sums(parts: Sequence[TaskSums], codes: Sequence[Ints], n_tasks: int) -> TaskSums:
    """The sums of all parts' rows together. Task t of part i is task ``codes[i][t]`` of the whole."""
    shift = max(parts, key=lambda part: part.n_rows).shift
    tasks = np.concatenate([own[part.tasks] for part, own in zip(parts, codes, strict=True)])
    heads, within, start = np.empty((len(tasks), len(shift))), np.zeros((len(shift),) * 2), 0
    for part in parts:
        moved = part.shifted(shift)
        heads[start : start + len(moved.heads)] = moved.heads
        within, start = within + moved.within, start + len(moved.heads)
    # Heads are rows like any others, and reduce in the same way.
    Z = np.vstack([part.Z for part in parts])
    merged = task_sums(heads, Z, None, tasks, n_tasks, centre=False)
    return replace(
        merged,
        within=merged.within + within,
        shift=shift,
        n_rows=sum(part.n_rows for part in parts),
        log_weights=sum(part.log_weights for part in parts),
    )
