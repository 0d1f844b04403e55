"""Cholesky's factor of I + UᵀU, for rows U that each touch a few runs of the effects.

The first ``len(starts) - 1`` columns are sparse: column j has the rising ``rows`` from ``starts[j]``, its diagonal
first. The others, the tail, are dense and left to LAPACK. All entries lie in one array, where column j's diagonal is
at ``diagonal[j]``. Run s of a row starts at column ``firsts[i, s]``, and is U's columns from ``edges[s]``.

The innermost loops index with unsigned numbers, which spares them Numba's test for a negative one.
"""

import numpy as np

from metareg._jit import kernel
from metareg._types import Bools, Floats, Ints

# A column with this share of the entries that it could have is quicker by LAPACK, and so are all after it.
_DENSE_SHARE = 0.15
_NARROW = 8  # so few right-hand sides are quicker one by one
_MOST_SPARSE_WORK = 2e9  # multiplications a factor, some seconds


@kernel
def fill_in(starts: Ints, rows: Ints, may_end: Bools) -> tuple[Ints, Ints]:
    """The factor's sparse columns, unsorted, from the matrix's lower triangle. The tail starts where it ``may_end``."""
    n = len(starts) - 1
    out_starts, out = np.zeros(n + 1, np.int64), np.zeros(len(rows) + n, np.int64)
    child, sibling, seen = np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n, np.int64)  # each is 1 more
    work, counting = 0.0, False
    for j in range(n):
        end = out_starts[j]
        if end + n - j > len(out):
            longer = np.zeros(2 * len(out), np.int64)
            for at in range(end):
                longer[at] = out[at]
            out = longer
        source, low, high, below, parent = rows, starts[j], starts[j + 1], child[j], n
        while True:
            for at in range(low, high):
                i = source[at]
                if seen[i] != j + 1:
                    seen[i], out[end] = j + 1, i
                    end += 1
                    if j < i < parent:
                        parent = i
            if not below:
                break
            source, low, high, below = out, out_starts[below - 1] + 1, out_starts[below], sibling[below - 1]
        size, counting = end - out_starts[j], counting or may_end[j]
        work += counting * float(size) ** 2
        if may_end[j] and (size > _DENSE_SHARE * (n - j) or work > _MOST_SPARSE_WORK):
            return out_starts[: j + 1], out[: out_starts[j]]
        out_starts[j + 1] = end
        if parent < n:
            sibling[j], child[parent] = child[parent], j + 1
    return out_starts, out[: out_starts[n]]


@kernel
def locate(firsts: Ints, starts: Ints, rows: Ints, places: Ints) -> None:
    """For each row and pair of its runs, how far down the earlier run's first column the later run starts."""
    for i in range(len(firsts)):
        pair = 0
        for s in range(firsts.shape[1]):
            for t in range(s):
                j, wanted = min(firsts[i, s], firsts[i, t]), max(firsts[i, s], firsts[i, t])
                places[i, pair] = wanted - j
                if j < len(starts) - 1:
                    low, high = starts[j], starts[j + 1] - 1
                    while low < high:
                        middle = (low + high) // 2
                        low, high = (middle + 1, high) if rows[middle] < wanted else (low, middle)
                    places[i, pair] = low - starts[j]
                pair += 1


@kernel
def cross(U: Floats, firsts: Ints, edges: Ints, places: Ints, diagonal: Ints, values: Floats, out: Floats) -> None:
    """Add UᵀU to ``values``; or, if there is an ``out``, add U times the symmetric ``values`` to that, on U's runs.

    Where two runs of a row coincide, the later must be zero.
    """
    adding, single = len(out) == 0, U.shape[1] == firsts.shape[1]
    for s in range(firsts.shape[1] if single else 0):  # runs of one effect are quicker with the rows innermost
        for i in range(len(firsts)):
            own = np.uint64(diagonal[np.uint64(firsts[i, s])])
            if adding:
                values[own] += U[i, s] * U[i, s]
            else:
                out[i, s] += values[own] * U[i, s]
        for t in range(s):
            pair = s * (s - 1) // 2 + t
            for i in range(len(firsts)):
                own = np.uint64(diagonal[np.uint64(min(firsts[i, s], firsts[i, t]))] + places[i, pair])
                if adding:
                    values[own] += U[i, s] * U[i, t]
                elif places[i, pair]:
                    out[i, s] += values[own] * U[i, t]
                    out[i, t] += values[own] * U[i, s]
    for i in range(0 if single else len(firsts)):
        pair = 0
        for s in range(firsts.shape[1]):
            for t in range(s + 1):
                early, late = (s, t) if firsts[i, s] < firsts[i, t] else (t, s)
                place = 0 if s == t else places[i, pair]
                pair += s != t
                if s != t and place == 0:
                    continue
                for a in range(edges[early], edges[early + 1]):
                    shift, column = a - edges[early], np.uint64(a)
                    at = diagonal[firsts[i, early] + shift] + place - shift - edges[late]
                    value, total, low = U[i, column], 0.0, a if s == t else edges[late]
                    if adding:
                        for b in range(low, edges[late + 1]):
                            values[np.uint64(at + b)] += value * U[i, np.uint64(b)]
                        continue
                    for b in range(low + (s == t), edges[late + 1]):
                        total += values[np.uint64(at + b)] * U[i, np.uint64(b)]
                        out[i, np.uint64(b)] += values[np.uint64(at + b)] * value
                    out[i, column] += total + (values[at + a] * value if s == t else 0.0)


@kernel
def eliminate(starts: Ints, rows: Ints, diagonal: Ints, values: Floats, with_tail: bool) -> None:
    """Factor the sparse columns in place. ``with_tail``, that leaves the tail its Schur complement."""
    n_sparse = len(starts) - 1
    for j in range(n_sparse):
        pivot, end = np.sqrt(max(values[starts[j]], 1.0)), starts[j + 1]  # at least 1, but for rounding
        values[starts[j]] = pivot
        for a in range(starts[j] + 1, end):
            values[np.uint64(a)] /= pivot
        for a in range(starts[j] + 1, end):
            i, entry = rows[a], values[a]
            at = diagonal[i]
            if i < n_sparse:
                for b in range(a, end):
                    while rows[np.uint64(at)] < rows[np.uint64(b)]:
                        at += 1
                    values[np.uint64(at)] -= entry * values[np.uint64(b)]
                    at += 1
            elif with_tail:
                for b in range(a, end):
                    values[np.uint64(at + rows[np.uint64(b)] - i)] -= entry * values[np.uint64(b)]
            else:
                break


@kernel
def invert(starts: Ints, rows: Ints, diagonal: Ints, factor: Floats, with_tail: bool, inverse: Floats) -> None:
    """The inverse on the factor's sparse entries (Takahashi), given it on the tail.

    ``with_tail`` they come as zeros. Otherwise those in the tail's rows hold the tail's inverse times the factor's.
    """
    n_sparse = len(starts) - 1
    for j in range(n_sparse - 1, -1, -1):
        pivot, own, end = factor[starts[j]], 1.0, starts[j + 1]
        for a in range(starts[j] + 1, end):
            i, entry, total = rows[a], factor[a], inverse[a]
            if i < n_sparse or with_tail:
                at = diagonal[i]
                total += inverse[at] * entry
                for b in range(a + 1, end):
                    later = np.uint64(b)
                    at = at + 1 if i < n_sparse else diagonal[i] + rows[later] - i
                    while i < n_sparse and rows[np.uint64(at)] < rows[later]:
                        at += 1
                    total += inverse[np.uint64(at)] * factor[later]
                    inverse[later] += inverse[np.uint64(at)] * entry
            own += total * entry
            inverse[a] = -total / pivot
        inverse[starts[j]] = own / pivot**2


@kernel
def substitute(starts: Ints, rows: Ints, values: Floats, shift: float, forward: bool, B: Floats) -> None:
    """The sparse columns' part of solving with L + shift·I, or with its transpose, in place."""
    n_sparse, k = len(starts) - 1, B.shape[1]
    for step in range(n_sparse):
        j = step if forward else n_sparse - 1 - step
        scale = 1 / (values[starts[j]] + shift)
        if k > _NARROW:
            for a in range(starts[j] + 1, starts[j + 1]):
                source, target, entry = (j, rows[a], values[a] * scale) if forward else (rows[a], j, values[a])
                for c in range(k):
                    B[target, c] -= entry * B[source, c]
            for c in range(k):
                B[j, c] *= scale
            continue
        for c in range(k):
            value = B[j, c] * scale if forward else B[j, c]
            if forward:
                for a in range(starts[j] + 1, starts[j + 1]):
                    B[np.uint64(rows[np.uint64(a)]), c] -= values[np.uint64(a)] * value
            else:
                for a in range(starts[j] + 1, starts[j + 1]):
                    value -= values[np.uint64(a)] * B[np.uint64(rows[np.uint64(a)]), c]
            B[j, c] = value if forward else value * scale


@kernel
def quadratic_forms(
    U: Floats, columns: Ints, starts: Ints, rows: Ints, values: Floats, tail_inverse: Floats, out: Floats
) -> None:
    """uᵀ(LLᵀ)⁻¹u for rows that need not lie on the factor's pattern. ``tail_inverse`` is whole, not a triangle."""
    n_sparse = len(starts) - 1
    n = n_sparse + len(tail_inverse)
    work, seen, held = np.zeros(n), np.zeros(n, np.int64), np.zeros(n, np.int64)
    for i in range(len(U)):
        size, total = 0, 0.0
        source, weights, low, high, scale = columns[i], U[i], 0, U.shape[1], 1.0
        while True:
            for at in range(low, high):
                if seen[source[at]] != i + 1:
                    seen[source[at]], work[source[at]], held[size] = i + 1, 0.0, source[at]
                    size += 1
                work[source[at]] += scale * weights[at]
            first = 0
            for at in range(size):
                if held[at] < held[first]:
                    first = at
            if size == 0 or held[first] >= n_sparse:
                break
            j, held[first] = held[first], held[size - 1]
            size -= 1
            source, weights, low, high, scale = rows, values, starts[j] + 1, starts[j + 1], -work[j] / values[starts[j]]
            total += scale**2
        for a in range(size):
            for b in range(size):
                total += work[held[a]] * tail_inverse[held[a] - n_sparse, held[b] - n_sparse] * work[held[b]]
        out[i] = total
