"""Weighted means and sums of squares by group, without a centred copy of the data."""

from collections.abc import Sequence

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints

CHUNK_CELLS = 2**20


@kernel
def _moments(columns: Floats, groups: Ints, weights: Floats, means: Floats, within: Floats, reach: Floats) -> None:
    n_groups = means.shape[1]
    total = np.zeros(n_groups)
    anchor = np.full(n_groups, -1)
    for i in range(len(groups)):
        g = groups[i]
        total[g] += weights[i]
        if anchor[g] < 0 and weights[i] > 0:
            anchor[g] = i
    # Summing differences from one of the group's own values makes a constant's mean exact.
    first = np.zeros(n_groups)
    for j in range(len(columns)):
        x, mean = columns[j], means[j]
        for g in range(n_groups):
            first[g] = x[anchor[g]] if anchor[g] >= 0 else 0.0
        for i in range(len(groups)):
            mean[groups[i]] += weights[i] * (x[i] - first[groups[i]])
        for g in range(n_groups):
            mean[g] = first[g] + (mean[g] / total[g] if total[g] > 0 else 0.0)
        squares, largest = 0.0, 0.0
        for i in range(len(groups)):
            d = x[i] - mean[groups[i]]
            squares += weights[i] * d * d
            largest = max(largest, abs(x[i]))
        within[j], reach[j] = squares, largest


@kernel
def _centre(columns: Floats, rows: Ints, groups: Ints, weights: Floats, means: Floats, out: Floats) -> None:
    roots = np.empty(len(rows))
    for r in range(len(rows)):
        roots[r] = np.sqrt(weights[rows[r]])
    for j in range(len(columns)):
        for r in range(len(rows)):
            i = rows[r]
            out[j, r] = roots[r] * (columns[j, i] - means[j, groups[i]])


def _by_column(X: Floats) -> Floats:
    return np.require(X.T, np.float64, ["C", "W"])


def _codes(index: Ints) -> Ints:
    return np.require(index, np.int64, ["C", "W"])


def totals(groups: Ints, values: Floats, n_groups: int = 0) -> Floats:
    """The sum of ``values`` in each group."""
    return np.bincount(groups, values, n_groups).astype(np.float64, copy=False)


def triangle(rows: Floats) -> Floats:
    """At most as many rows as columns, with the same sums of squares and products. Stacks work too."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def group_moments(X: Floats, groups: Ints, weights: Floats, n_groups: int) -> tuple[Floats, Floats, Floats]:
    """Each group's means (n_groups, p), each column's sum of squares about them, and its largest size."""
    columns, p = _by_column(X), X.shape[1]
    means, within, reach = np.zeros((p, n_groups)), np.empty(p), np.empty(p)
    groups, weights = _codes(groups), _by_column(weights)
    step = max(1, 32 * CHUNK_CELLS // max(1, len(X)))
    for start in range(0, p, step):
        checkpoint()
        part = slice(start, start + step)
        _moments(columns[part], groups, weights, means[part], within[part], reach[part])
    return means.T, within, reach


def centred(parts: Sequence[Floats], rows: Ints, groups: Ints, weights: Floats, means: Sequence[Floats]) -> Floats:
    """√weight times (value - its group's mean) for ``rows`` of the matrices ``parts``, side by side."""
    out = np.empty((sum(part.shape[1] for part in parts), len(rows)))
    start = 0
    for part, mean in zip(parts, means, strict=True):
        stop = start + part.shape[1]
        _centre(_by_column(part), _codes(rows), _codes(groups), _by_column(weights), _by_column(mean), out[start:stop])
        start = stop
    return out.T


def scatter(parts: Sequence[Floats], rows: Ints, groups: Ints, weights: Floats, means: Sequence[Floats]) -> Floats:
    """Z'Z for Z = ``centred(...)``, a chunk of rows at a time."""
    width = sum(part.shape[1] for part in parts)
    total = np.zeros((width, width))
    step = max(512, CHUNK_CELLS // (8 * max(width, 1)))
    for start in range(0, len(rows), step):
        checkpoint()
        chunk = centred(parts, rows[start : start + step], groups, weights, means)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller refuses such sizes by name
            total += chunk.T @ chunk
    return total
