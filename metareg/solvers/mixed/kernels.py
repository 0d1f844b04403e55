"""The loops over tasks. Task t holds rows ``starts[t]`` to ``starts[t + 1]``, and all arrays are C-ordered."""

from typing import Any

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints


def readable(array: Any, dtype: type = np.float64) -> Any:
    """A read-only C-ordered view, so that a kernel is compiled for one kind of input."""
    view: Any = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


@kernel
def sort_rows(tasks: Ints, cursor: Ints, order: Ints) -> None:
    """A counting sort. ``cursor`` comes in as each task's first position."""
    for i in range(len(tasks)):
        order[cursor[tasks[i]]] = i
        cursor[tasks[i]] += 1


@kernel
def rotate_tasks(
    Z: Floats, X: Floats, y: Floats, weights: Floats, shift: Floats, order: Ints, starts: Ints,
    tails: Floats, head_Z: Floats, heads: Floats,
) -> None:  # fmt: skip
    """Rotate each task's weighted rows so that Z is zero below its first q (Householder's QR).

    The columns are X less ``shift``, then y unless that is empty. Those first rows go to ``head_Z`` and ``heads``.
    ``tails`` has a row for each row of these tasks: it keeps the others, and zeros in place of the first.
    """
    q, p, k = Z.shape[1], X.shape[1], tails.shape[1]
    longest = 0
    for t in range(len(starts) - 1):
        longest = max(longest, starts[t + 1] - starts[t])
    block = np.empty((q, longest))
    sums = np.empty(k)
    out = 0
    for t in range(len(starts) - 1):
        first, n = starts[t] - starts[0], starts[t + 1] - starts[t]
        for i in range(n):
            row = order[starts[t] + i]
            root = np.sqrt(weights[row]) if len(weights) else 1.0
            for a in range(q):
                block[a, i] = root * Z[row, a]
            for c in range(p):
                tails[first + i, c] = root * (X[row, c] - shift[c])
            if k > p:
                tails[first + i, p] = root * (y[row] - shift[p])
        for j in range(q if n > q else 0):
            square = 0.0
            for i in range(j, n):
                square += block[j, i] * block[j, i]
            if square == 0.0:
                continue
            pivot = -np.sqrt(square) if block[j, j] > 0 else np.sqrt(square)
            scale = 1.0 / (square - pivot * block[j, j])
            block[j, j] -= pivot
            for a in range(j + 1, q):
                dot = 0.0
                for i in range(j, n):
                    dot += block[j, i] * block[a, i]
                for i in range(j, n):
                    block[a, i] -= scale * dot * block[j, i]
            for c in range(k):
                sums[c] = 0.0
            for i in range(j, n):
                v = block[j, i]
                for c in range(k):
                    sums[c] += v * tails[first + i, c]
            for i in range(j, n):
                v = scale * block[j, i]
                for c in range(k):
                    tails[first + i, c] -= v * sums[c]
                block[j, i] = 0.0
            block[j, j] = pivot
        for i in range(min(n, q)):
            for a in range(q):
                head_Z[out, a] = block[a, i]
            for c in range(k):
                heads[out, c] = tails[first + i, c]
                tails[first + i, c] = 0.0
            out += 1


@kernel
def whiten_heads(
    Z: Floats, loaded: Floats, columns: Floats, starts: Ints, counts: Floats, white_Z: Floats, white: Floats
) -> float:
    """Multiply each task's rows by L⁻¹, where LLᵀ = I + AAᵀ and A = ZΛ is ``loaded``. Gives Σ count·log det LLᵀ."""
    q, k = Z.shape[1], columns.shape[1]
    longest = 0
    for t in range(len(starts) - 1):
        longest = max(longest, starts[t + 1] - starts[t])
    L, inverse = np.empty((longest, longest)), np.empty(longest)
    log_determinant = 0.0
    for t in range(len(starts) - 1):
        first = starts[t]
        for i in range(starts[t + 1] - first):
            row = first + i
            for a in range(q):
                white_Z[row, a] = Z[row, a]
            for c in range(k):
                white[row, c] = columns[row, c]
            pivot = 0.0
            for a in range(q):
                pivot += loaded[row, a] * loaded[row, a]
            for j in range(i):
                entry = 0.0
                for a in range(q):
                    entry += loaded[row, a] * loaded[first + j, a]
                for a in range(j):
                    entry -= L[i, a] * L[j, a]
                entry *= inverse[j]
                L[i, j] = entry
                pivot -= entry * entry
                for a in range(q):
                    white_Z[row, a] -= entry * white_Z[first + j, a]
                for c in range(k):
                    white[row, c] -= entry * white[first + j, c]
            pivot = 1.0 + max(pivot, 0.0)  # at least 1, but for rounding
            log_determinant += counts[t] * np.log(pivot)
            scale = 1.0 / np.sqrt(pivot)
            inverse[i] = scale
            for a in range(q):
                white_Z[row, a] *= scale
            for c in range(k):
                white[row, c] *= scale
    return log_determinant


@kernel
def apply_derivatives(
    Z: Floats, H: Floats, starts: Ints, counts: Floats, rows: Ints, columns: Ints, owners: Ints,
    moved: Floats, traces: Floats, products: Floats,
) -> None:  # fmt: skip
    """With D_m = Z E_m Zᵀ, the derivative of a task's whitened variance in the covariance's parameter m:

    add D_m H to ``moved[m]``, tr D_m to ``traces`` and tr D_m D_l to the lower triangle of ``products``.
    """
    q, k, size = Z.shape[1], H.shape[1], len(traces)
    D = np.empty((size, q * q))
    for t in range(len(starts) - 1):
        first, n = starts[t] - starts[0], starts[t + 1] - starts[t]
        for i in range(n):
            for j in range(i + 1):
                for m in range(size):
                    D[m, i * n + j] = 0.0
                for e in range(len(owners)):
                    a, b = rows[e], columns[e]
                    entry = Z[first + i, a] * Z[first + j, b]
                    if a != b:
                        entry += Z[first + i, b] * Z[first + j, a]
                    D[owners[e], i * n + j] += entry
                for m in range(size):
                    D[m, j * n + i] = D[m, i * n + j]
        for m in range(size):
            for i in range(n):
                traces[m] += counts[t] * D[m, i * n + i]
                for j in range(n):
                    entry = D[m, i * n + j]
                    if entry != 0.0:
                        for c in range(k):
                            moved[m, first + i, c] += entry * H[first + j, c]
            for other in range(m + 1):
                total = 0.0
                for i in range(n * n):
                    total += D[m, i] * D[other, i]
                products[m, other] += counts[t] * total


@kernel
def add_pulls(Z: Floats, H: Floats, starts: Ints, counts: Floats, sums: Floats) -> None:
    """With G = ZᵀH in a task, add to three lower triangles: ZᵀZ, GGᵀ of X's columns, and GGᵀ of the last one."""
    q, k = Z.shape[1], H.shape[1]
    G = np.empty((q, k))
    for t in range(len(starts) - 1):
        low, high = starts[t] - starts[0], starts[t + 1] - starts[0]
        for a in range(q):
            for c in range(k):
                G[a, c] = 0.0
            for i in range(low, high):
                for c in range(k):
                    G[a, c] += Z[i, a] * H[i, c]
            for b in range(a + 1):
                overlap, fixed = 0.0, 0.0
                for i in range(low, high):
                    overlap += Z[i, a] * Z[i, b]
                for c in range(k - 1):
                    fixed += G[a, c] * G[b, c]
                sums[0, a, b] += counts[t] * overlap
                sums[1, a, b] += fixed
                sums[2, a, b] += G[a, k - 1] * G[b, k - 1]


@kernel
def shrink_rows(columns: Floats, z: Floats, roots: Floats, tasks: Ints, shares: Floats, out: Floats) -> None:
    """For one random column: out = √w·x − z·share_t·Σ z√w·x, where z is weighted already."""
    k = columns.shape[1]
    sums = np.zeros((len(shares), k))
    for i in range(len(tasks)):
        t, v = tasks[i], z[i] * roots[i]
        for c in range(k):
            sums[t, c] += v * columns[i, c]
    for i in range(len(tasks)):
        t, v, root = tasks[i], z[i] * shares[tasks[i]], roots[i]
        for c in range(k):
            out[i, c] = root * columns[i, c] - v * sums[t, c]
