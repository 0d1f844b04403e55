"""Each task's data on a few predictors, in at most as many rows as there are columns.

A task's centred rows are replaced by their triangular factor, which has the same sums of squares and
products. Every task-level statistic is computed from these, whether the data fitted in memory or not.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from metareg._moments import CHUNK_CELLS, centred, group_moments, totals, triangle
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.intercepts import Intercept

Batch = tuple[Ints, Floats]


@dataclass(frozen=True, eq=False)
class TaskRows:
    """The columns are k predictors and then the response; rows are multiplied by the root of their weight."""

    batches: tuple[Batch, ...]
    """Tasks with as many rows as each other: their numbers (m,) and their centred rows (m, r, k + 1)."""
    means: Floats
    weight: Floats
    sizes: Ints

    def with_means(self, centre: Floats, constant: bool) -> Iterator[Batch]:
        """The batches about ``centre`` instead: a last row for each task's mean, and if asked a first column of 1."""
        for tasks, rows in self.batches:
            last = np.column_stack([np.ones(len(tasks)), self.means[tasks] - centre])
            full = np.zeros((len(tasks), rows.shape[1] + 1, rows.shape[2] + 1))
            full[:, :-1, 1:] = rows
            full[:, -1] = last * np.sqrt(self.weight[tasks])[:, None]
            yield tasks, full if constant else full[:, :, 1:]

    def as_fitted(self, intercept: Intercept) -> Iterator[Batch]:
        """The rows of the pooled regression. With a common intercept, its column comes first."""
        if intercept.by_task:
            return iter(self.batches)
        return self.with_means(self.centre * intercept.common, intercept.common)

    @property
    def centre(self) -> Floats:
        return self.means[0] + self.weight @ (self.means - self.means[0]) / self.weight.sum()

    @property
    def within(self) -> Floats:
        """Each column's sum of squares about its tasks' means."""
        return sum((np.einsum("mrk,mrk->k", rows, rows) for _, rows in self.batches), np.zeros(self.means.shape[1]))

    def columns(self, wanted: Bools) -> "TaskRows":
        """Some of the predictors, and the response."""
        at = np.append(wanted, True)
        batches = tuple((tasks, rows[:, :, at]) for tasks, rows in self.batches)
        return TaskRows(batches, self.means[:, at], self.weight, self.sizes)

    def of(self, tasks: Ints) -> "TaskRows":
        """The same, with batches for these tasks only."""
        wanted = np.zeros(len(self.sizes), dtype=bool)
        wanted[tasks] = True
        batches = tuple((ids[wanted[ids]], rows[wanted[ids]]) for ids, rows in self.batches if wanted[ids].any())
        return TaskRows(batches, self.means, self.weight, self.sizes)


def compress(tasks: Ints, width: int, fetch: Callable[[Ints], Floats]) -> tuple[Batch, ...]:
    """``fetch`` gives the centred rows at some positions, and ``tasks`` the task at each position."""
    order = np.argsort(tasks, kind="stable")
    counts = np.bincount(tasks)
    starts = np.cumsum(counts) - counts
    by_height: dict[int, list[Batch]] = defaultdict(list)
    for size in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == size)
        step = max(1, CHUNK_CELLS // (size * width))
        for at in range(0, len(alike), step):
            checkpoint()
            ids = alike[at : at + step]
            rows: Floats = fetch(order[(starts[ids, None] + np.arange(size)).ravel()]).reshape(len(ids), size, width)
            rows = triangle(rows) if size > width else np.ascontiguousarray(rows)
            pieces = by_height[rows.shape[1]]
            if pieces and pieces[-1][1].size + rows.size <= CHUNK_CELLS // 8:
                earlier_ids, earlier = pieces.pop()
                ids, rows = np.concatenate([earlier_ids, ids]), np.concatenate([earlier, rows])
            pieces.append((ids, rows))
    return tuple(batch for pieces in by_height.values() for batch in pieces)


def task_rows(X: Floats, y: Floats, tasks: Ints, weights: Floats, n_tasks: int) -> TaskRows:
    parts = [np.asfortranarray(X), y[:, None]]
    means = [group_moments(part, tasks, weights, n_tasks)[0] for part in parts]
    batches = compress(tasks, X.shape[1] + 1, lambda rows: centred(parts, rows, tasks, weights, means))
    sizes = np.bincount(tasks, minlength=n_tasks)
    return TaskRows(batches, np.hstack(means), totals(tasks, weights, n_tasks), sizes)


def merge_task_rows(pieces: Sequence[tuple[Ints, TaskRows]]) -> tuple[Ints, TaskRows]:
    """Join pieces of the data. Each comes with the overall numbers of its own tasks, as does the result."""
    ids, tasks = np.unique(np.concatenate([own for own, _ in pieces]), return_inverse=True)
    piece_means = np.concatenate([piece.means for _, piece in pieces])
    weight = np.concatenate([piece.weight for _, piece in pieces])
    means = group_moments(piece_means, tasks, weight, len(ids))[0]
    # A task in several pieces also varies between them.
    split = np.flatnonzero(np.bincount(tasks)[tasks] > 1)
    rows, owners = [centred([piece_means], split, tasks, weight, [means])], [tasks[split]]
    for own, piece in pieces:
        for local, batch in piece.batches:
            rows.append(batch.reshape(-1, batch.shape[2]))
            owners.append(np.repeat(np.searchsorted(ids, own[local]), batch.shape[1]))
    stacked = np.concatenate(rows)
    batches = compress(np.concatenate(owners), stacked.shape[1], lambda at: stacked[at])
    sizes = np.bincount(tasks, np.concatenate([piece.sizes for _, piece in pieces])).astype(int)
    return ids, TaskRows(batches, means, totals(tasks, weight), sizes)
