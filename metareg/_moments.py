"""Weighted means and sums of squares by group, without a centred copy of the data."""

from collections.abc import Sequence

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints

CHUNK_CELLS = 2**20
_WIDE = 200  # columns, from which it pays to look for empty ones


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
    # Unsigned indices spare the inner loop a test for negative ones.
    roots, at, group = np.empty(len(rows)), np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    for r in range(len(rows)):
        roots[r], at[r], group[r] = np.sqrt(weights[rows[r]]), rows[r], groups[rows[r]]
    for j in range(len(columns)):
        x, mean, target = columns[j], means[j], out[j]
        for r in range(len(rows)):
            target[r] = roots[r] * (x[at[r]] - mean[group[r]])


@kernel
def _add_at(total: Floats, index: Ints, block: Floats) -> None:
    for a in range(len(index)):
        for b in range(len(index)):
            total[index[a], index[b]] += block[a, b]


def _by_column(X: Floats) -> Floats:
    return np.require(X.T, np.float64, ["C", "W"])


def _codes(index: Ints) -> Ints:
    return np.require(index, np.int64, ["C", "W"])


def totals(groups: Ints, values: Floats, n_groups: int = 0) -> Floats:
    """The sum of ``values`` in each group."""
    return np.bincount(groups, values, n_groups).astype(np.float64, copy=False)


def weighted_totals(groups: Ints, weights: Floats, columns: Floats, n_groups: int) -> Floats:
    """The sum of ``weights`` times each of ``columns`` (n, k) in each group."""
    from scipy.sparse import csc_array

    return csc_array((weights, groups, np.arange(len(groups) + 1)), (n_groups, len(groups))) @ columns


def triangle(rows: Floats) -> Floats:
    """At most as many rows as columns, with the same sums of squares and products. Stacks work too."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def in_use(rows: Floats) -> tuple[Ints | slice, Floats]:
    """The places and values of the columns of a matrix or stack that are not all zero, where those are few; else all.

    A factor with many levels gives such rows, since a task holds only some of its levels.
    """
    width = rows.shape[-1]
    if width < _WIDE or not rows.size or np.count_nonzero(rows[(0,) * (rows.ndim - 1)]) > width / 2:
        return slice(None), rows
    used = np.flatnonzero(rows.any(axis=tuple(range(rows.ndim - 1))))
    return (used, rows[..., used]) if len(used) < 0.7 * width else (slice(None), rows)


def add_products(total: Floats, rows: Floats) -> None:
    """Add the ``rows``' sums of squares and products to ``total``."""
    used, part = in_use(rows)
    if isinstance(used, slice):
        total += part.T @ part
    else:
        _add_at(total, used, part.T @ part)


def definite_inverse(matrix: Floats) -> Floats:
    """Raises LinAlgError for a singular matrix. A large one takes half the time by Cholesky's factor."""
    if len(matrix) < _WIDE:
        return np.linalg.inv(matrix)
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=1)
    if failed:
        return np.linalg.inv(matrix)
    half = lapack.dpotri(factor, lower=1, overwrite_c=1)[0].T
    inverse = half + half.T
    np.fill_diagonal(inverse, half.diagonal())
    return inverse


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
    # Each chunk also pays for the square so far; but a short one holds few groups, and so may lack most columns.
    step = max(512, CHUNK_CELLS // (8 * max(width, 1)), min(2 * width, 2048) if len(means[0]) == 1 else 0)
    for start in range(0, len(rows), step):
        checkpoint()
        chunk = centred(parts, rows[start : start + step], groups, weights, means)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller refuses such sizes by name
            add_products(total, chunk)
    return total
