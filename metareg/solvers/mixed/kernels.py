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
def rotate_rows(
    Z: Floats, X: Floats, y: Floats, weights: Floats, shift: Floats, tasks: Ints, starts: Ints, cursors: Ints,
    head_Z: Floats, heads: Floats, tails: Floats,
) -> None:  # fmt: skip
    """Rotate weighted rows, in any order, into their tasks' heads until their Z is zero (Givens's QR).

    The columns are X less ``shift``, then y unless that is empty. What is left of each row goes to ``tails``. A task
    that has a head for each row keeps them as they are: its cursor is its next head, and any other's is -1.
    """
    q, p, k = Z.shape[1], X.shape[1], tails.shape[1]
    z = np.empty(q)
    for i in range(len(tails)):
        t, root = np.uint64(tasks[i]), np.sqrt(weights[i]) if len(weights) else 1.0
        for a in range(q):
            z[a] = root * Z[i, a]
        for c in range(p):
            tails[i, c] = root * (X[i, c] - shift[c])
        if k > p:
            tails[i, p] = root * (y[i] - shift[p])
        if cursors[t] >= 0:
            for a in range(q):
                head_Z[cursors[t], a] = z[a]
            for c in range(k):
                heads[cursors[t], c], tails[i, c] = tails[i, c], 0.0
            cursors[t] += 1
            continue
        for j in range(q):
            head = np.uint64(starts[t] + j)
            length = np.sqrt(head_Z[head, j] ** 2 + z[j] ** 2)
            if length == 0.0:
                continue
            cos, sin = head_Z[head, j] / length, z[j] / length
            head_Z[head, j] = length
            for a in range(j + 1, q):
                head_Z[head, a], z[a] = cos * head_Z[head, a] + sin * z[a], cos * z[a] - sin * head_Z[head, a]
            for c in range(k):
                old, new = heads[head, c], tails[i, c]
                heads[head, c], tails[i, c] = cos * old + sin * new, cos * new - sin * old


@kernel
def rotate_tasks(
    Z: Floats, X: Floats, weights: Floats, order: Ints, starts: Ints, tails: Floats, head_Z: Floats, heads: Floats
) -> None:
    """Rotate each task's weighted rows so that Z is zero below its first q (Householder's QR).

    Those first rows go to ``head_Z`` and ``heads``. ``tails`` has a row for each row of these tasks. Unlike that of
    ``rotate_rows`` it has its zeros in place of the first, so the heads can be put back.
    """
    q, k = Z.shape[1], X.shape[1]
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
            for c in range(k):
                tails[first + i, c] = root * X[row, c]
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
