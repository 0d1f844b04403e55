"""The inner loops of double selection. A matrix holds its columns as rows, and each task's entries are adjacent."""

import numpy as np

from metareg._jit import kernel
from metareg._types import Bools, Floats, Ints

# As refit's. A cached kernel keeps the constants that it was compiled with, so they stand in its own file.
LOST = 1e-8
# The controls need only be about right, so the Lasso stops at this share of its penalty.
_TOLERANCE = 1e-2
# A column that others nearly reproduce would otherwise send its penalty to 0.
_LEAST_SIGMA = 0.05
_MOST_ROUNDS = 200
# A unit-length column with less than this square left is spanned by the others.
_SPANNED = 1e-12


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def scaled_lasso(X: Floats, gram: Floats, j: int, allowed: Bools, rate: float, most: int) -> Ints:
    """The support of a Lasso of unit column j on the ``allowed`` others, at λ = ``rate`` times its residual's length.

    It stops at ``most`` columns. With an empty ``gram``, the rows of it that are needed are computed from X.
    """
    p, whole = len(X), len(gram) > 0
    rows = gram if whole else np.empty((most + 1, p))
    members, places, coef = np.empty(most, np.int64), np.empty(most, np.int64), np.zeros(most)
    if not whole:
        for k in range(p):
            rows[most, k] = _dot(X[j], X[k])
    start = rows[j if whole else most]
    gradient, waiting = np.empty(p), np.empty(p, np.bool_)
    for k in range(p):
        gradient[k], waiting[k] = start[k], allowed[k] and k != j
    size, lam = 0, rate
    for _ in range(_MOST_ROUNDS):
        largest = 0.0
        for k in range(p):
            if waiting[k]:
                largest = max(largest, abs(gradient[k]))
        if largest <= lam * (1 + _TOLERANCE) or size == most:
            break
        # The strongest first, and few at a time: most of the others only echo those.
        for _ in range(min(1 + size // 2, most - size)):
            best, largest = -1, lam
            for k in range(p):
                if waiting[k] and abs(gradient[k]) > largest:
                    best, largest = k, abs(gradient[k])
            if best < 0:
                break
            members[size], places[size], waiting[best] = best, best if whole else size, False
            if not whole:
                for k in range(p):
                    rows[size, k] = _dot(X[best], X[k])
            size += 1
        lam = _descend(rows, places[:size], members[:size], start, gradient, coef[:size], rate)
    return members if size == most else members[:size][coef[:size] != 0]


@kernel
def _descend(
    rows: Floats, places: Ints, members: Ints, start: Floats, gradient: Floats, coef: Floats, rate: float
) -> float:
    """Solve on the ``members``, bring the whole ``gradient`` up to date, and give λ."""
    size = len(members)
    block, own, before = np.empty((size, size)), np.empty(size), coef.copy()
    for a in range(size):
        own[a] = gradient[members[a]]
        for b in range(size):
            block[a, b] = rows[places[a], members[b]]
    lam = rate
    for _ in range(_MOST_ROUNDS):
        left = 1.0
        for a in range(size):
            left -= coef[a] * (start[members[a]] + own[a])
        lam, moved = rate * np.sqrt(max(left, _LEAST_SIGMA**2)), 0.0
        for a in range(size):
            free = coef[a] + own[a]
            step = np.sign(free) * max(abs(free) - lam, 0.0) - coef[a]
            if step != 0:
                coef[a] += step
                _add(own, -step, block[a])
                moved = max(moved, abs(step))
        if moved < _TOLERANCE * lam:
            break
    for a in range(size):
        _add(gradient, before[a] - coef[a], rows[places[a]])
    return lam


@kernel
def orthonormalise(gram: Floats, loads: Floats) -> tuple[Floats, bool]:
    """Gram and Schmidt's combinations (rank, m) of columns with this ``gram``, skipping those that others span.

    ``loads`` (q, m) are the columns' coefficients on the tested ones. Also gives whether a combination that vanishes
    has any, in which case those are not identified.
    """
    m, rank, collinear = len(gram), 0, False
    combinations = np.zeros((m, m))
    for a in range(m):
        own, square = combinations[rank], gram[a, a]
        own[:] = 0.0
        own[a] = 1.0
        for b in range(rank):
            overlap = _dot(combinations[b], gram[a])
            _add(own, -overlap, combinations[b])
            square -= overlap * overlap
        if square < _SPANNED * _dot(own, own):
            for load in loads:
                collinear = collinear or _dot(load, own) ** 2 > LOST * _dot(own, own)
        else:
            for c in range(m):
                own[c] /= np.sqrt(square)
            rank += 1
    return combinations[:rank], collinear


@kernel
def task_moves(stack: Floats, q: int, starts: Ints, axes: Floats, stretch: Floats, moves: Floats) -> bool:
    """How leaving out each task moves the tested coefficients, into ``moves`` (T, q). True if one loses them.

    ``stack`` is overwritten. It holds ``own`` (q, n), which turns a response into those coefficients, the residual,
    and a basis A of this test's own columns. In each task, 1 + ``stretch`` (T, w) along ``axes`` (w, n) is
    (I - H)^(-1/2) for the controls that all tests share, or 0 where H is 1.
    """
    m, alone = len(stack) - q - 1, False
    least = np.empty(q)
    for c in range(q):
        least[c] = LOST * _dot(stack[c], stack[c])
    square, sides = np.empty((m, m)), np.empty((q + 1, m))
    for t in range(len(starts) - 1):
        low, high = starts[t], starts[t + 1]
        for w in range(min(len(axes), high - low)):
            axis = axes[w, low:high]
            for c in range(len(stack)):
                part = stack[c, low:high]
                along = _dot(axis, part)
                alone = alone or (c < q and stretch[t, w] == -1 and along * along > least[c])
                _add(part, stretch[t, w] * along, axis)
        # own'(I - A'A)⁻¹e, by Woodbury's identity if the task has more rows than the basis has columns.
        by_rows = high - low < m
        size = high - low if by_rows else m
        for a in range(size):
            for b in range(a + 1):
                total = 0.0
                if by_rows:
                    for c in range(q + 1, len(stack)):
                        total += stack[c, low + a] * stack[c, low + b]
                else:
                    total = _dot(stack[q + 1 + a, low:high], stack[q + 1 + b, low:high])
                square[a, b] = (a == b) - total
            for c in range(q + 1):
                sides[c, a] = stack[c, low + a] if by_rows else _dot(stack[c, low:high], stack[q + 1 + a, low:high])
        alone = _solve_half(square, sides, size, least) or alone
        for c in range(q):
            direct = 0.0 if by_rows else _dot(stack[c, low:high], stack[q, low:high])
            moves[t, c] = direct + _dot(sides[c, :size], sides[q, :size])
    return alone


@kernel
def _solve_half(square: Floats, sides: Floats, size: int, least: Floats) -> bool:
    """Turn ``sides`` into L⁻¹ times them, for ``square`` = LL'. True if one of the first lies outside its range."""
    outside = False
    for a in range(size):
        for b in range(a):
            square[a, b] = (square[a, b] - _dot(square[a, :b], square[b, :b])) * square[b, b]
        pivot = square[a, a] - _dot(square[a, :a], square[a, :a])
        square[a, a] = 1 / np.sqrt(pivot) if pivot > LOST else 0.0  # the diagonal is kept inverted
        for c in range(len(sides)):
            left = sides[c, a] - _dot(square[a, :a], sides[c, :a])
            outside = outside or (pivot <= LOST and c < len(least) and left * left > least[c])
            sides[c, a] = left * square[a, a]
    return outside
