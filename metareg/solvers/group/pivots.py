"""Every short task's exact solution at given levels, under the penalties that are piecewise linear.

A task's coefficients are ``centre + e``, and e minimises ½‖y − X (centre + e)‖² + lam_sparse Σ_j (|e_j| − cap_j)₊.
For "l1inf" and "dirty" the levels are the caps, and for "shared" the centre.

    X       (n, p)      a row is contiguous; task t has rows starts[t] to starts[t + 1]
    E       (T, p)      each task's e
    sides   (T, p)      the sign of each column's product with the task's residual; 0 where that is rounding
    bases   (T, h + 1)  the columns whose e is free to move between two kinks, then -1. They are independent
    exact   (T,)        whether the residual is only rounding, so that every side is 0

The method is an active set's, from the last solution. A basis is kept as QU, with orthogonal columns in Q (held as
rows, with ``inverse`` squares) and ones on U's diagonal.
"""

import numpy as np

from metareg._jit import kernel
from metareg._types import Bools, Floats, Ints

# Bound on the rounding error of a column's product with a residual, as a share of the sizes that went into it.
_ROUNDING = 2.0**-46
# A column with less than this share of its square outside the basis counts as dependent.
_DEPENDENT = 1e-18


@kernel
def _append(X: Floats, first: int, h: int, j: int, k: int, Q: Floats, U: Floats, inverse: Floats) -> bool:
    """Make column j the basis's k-th, and say whether it is independent.

    If not, the next step runs along the null direction until a coefficient meets a kink, which swaps the two.
    """
    whole = left = 0.0
    for a in range(h):
        Q[k, a] = X[first + a, j]
        whole += Q[k, a] * Q[k, a]
    for i in range(k):
        along = 0.0
        for a in range(h):
            along += Q[i, a] * Q[k, a]
        U[i, k] = along = along * inverse[i]
        for a in range(h):
            Q[k, a] -= along * Q[i, a]
    for a in range(h):
        left += Q[k, a] * Q[k, a]
    inverse[k] = 1.0 / max(left, _DEPENDENT * whole)
    return k < h and left > _DEPENDENT * whole


@kernel
def solve_tasks(
    X: Floats, starts: Ints, y: Floats, norms: Floats, centre: Floats, old: Floats, cap: Floats, lam_sparse: float,
    E: Floats, sides: Ints, bases: Ints, exact: Bools, r: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Move E from its solution at the ``old`` caps, and write the residual r. ``norms`` bound a task's columns.

    With g a task's Xᵀr, ``sums`` (5, p) gets over the tasks: Σ g, Σ |g|, max |g|, Σ g · (centre + e), Σ (|e| − cap)₊.
    """
    p, room = X.shape[1], bases.shape[1]
    Q, U = np.empty((room, room)), np.empty((room, room))
    inverse, target, low, high = np.empty(room), np.empty(room), np.empty(room), np.empty(room)
    step, z, basis = np.empty(room), np.empty(room), np.empty(room, np.uint64)
    e, w, g, excess, scales = np.empty(p), np.empty(p), np.empty(p), np.empty(p), 1.0 / norms
    for t in range(len(E)):
        first, h = starts[t], np.int64(starts[t + 1] - starts[t])
        if exact[t]:  # it stays so while the caps leave it room
            squeezed = 0
            for j in range(p):
                squeezed += abs(E[t, j]) > cap[j]
            if not squeezed:
                continue
        # A coefficient that presses on its cap, or is past it, moves with it.
        size = 0.0
        for j in range(p):
            before = E[t, j]
            past = abs(before) - old[j]
            moved = np.copysign(cap[j] + past, before) if past > 0.0 else min(max(before, -cap[j]), cap[j])
            e[j] = sides[t, j] * cap[j] if (past == 0.0) & (sides[t, j] != 0) else moved
            w[j] = centre[j] + e[j]
            size += norms[j] * abs(w[j])
        for a in range(h):
            i, total = first + np.uint64(a), 0.0
            for j in range(p):
                total += X[i, j] * w[j]
            r[i] = y[i] - total
            size += abs(y[i])
        noise = _ROUNDING * size

        k = 0
        for place in range(room):
            if bases[t, place] < 0:
                break
            held = np.uint64(bases[t, place])
            if abs(e[held]) != cap[held] and _append(X, first, h, held, k, Q, U, inverse):
                basis[k] = held
                target[k], low[k], high[k] = _piece(e[held], cap[held], lam_sparse, True)
                k += 1

        for pivots in range(10 * p + 1):
            # Newton steps within the pieces; each stops where a coefficient meets a kink, and drops it.
            while k:
                for i in range(k):
                    wanted, along = target[i], 0.0
                    for b in range(i):
                        wanted -= U[b, i] * z[b]
                    z[i] = wanted
                    for a in range(h):
                        along += Q[i, a] * r[first + np.uint64(a)]
                    step[i] = (along - wanted) * inverse[i]
                length, blocker = 1.0, -1
                for i in range(k - 1, -1, -1):
                    move = step[i]
                    for b in range(i + 1, k):
                        move -= U[i, b] * z[b]
                    z[i] = move
                    free = high[i] - e[basis[i]] if move > 0.0 else e[basis[i]] - low[i]
                    if free < length * abs(move):
                        length, blocker = free / abs(move), i
                for i in range(k):
                    e[basis[i]] = min(max(e[basis[i]] + length * z[i], low[i]), high[i])
                    for a in range(h):
                        r[first + np.uint64(a)] -= length * step[i] * Q[i, a]
                if blocker < 0:
                    break
                e[basis[blocker]] = high[blocker] if z[blocker] > 0.0 else low[blocker]
                k -= 1
                for i in range(blocker, k):
                    basis[i], target[i], low[i], high[i] = basis[i + 1], target[i + 1], low[i + 1], high[i + 1]
                    _append(X, first, h, basis[i], i, Q, U, inverse)

            for j in range(p):
                g[j] = 0.0
            for a in range(h):
                i = first + np.uint64(a)
                residual = r[i]
                for j in range(p):
                    g[j] += X[i, j] * residual
            for j in range(p):
                up = lam_sparse if e[j] >= cap[j] else (0.0 if e[j] >= -cap[j] else -lam_sparse)
                down = -lam_sparse if e[j] <= -cap[j] else (0.0 if e[j] <= cap[j] else lam_sparse)
                excess[j] = max(g[j] - up, down - g[j]) * scales[j]
            for i in range(k):
                excess[basis[i]] = 0.0
            breaking = 0
            for j in range(p):
                breaking += excess[j] > noise
            if breaking == 0 or k > h or pivots == 10 * p:
                break
            worst, most = 0, 0.0
            for j in range(p):
                if excess[j] > most:
                    worst, most = j, excess[j]
            basis[k] = worst
            rising = g[worst] > _piece(e[worst], cap[worst], lam_sparse, True)[0]
            target[k], low[k], high[k] = _piece(e[worst], cap[worst], lam_sparse, rising)
            _append(X, first, h, basis[k], k, Q, U, inverse)
            k += 1

        for place in range(room):
            bases[t, place] = np.int64(basis[place]) if place < k else -1
        for j in range(p):
            E[t, j] = e[j]
            sides[t, j] = np.int8(g[j] > noise * norms[j]) - np.int8(g[j] < -noise * norms[j])
        pressing = 0
        for j in range(p):
            pressing += sides[t, j] != 0
        exact[t] = pressing == 0
        for j in range(p):
            sums[0, j] += g[j]
            sums[1, j] += abs(g[j])
            sums[2, j] = max(sums[2, j], abs(g[j]))
        for j in range(p):
            sums[3, j] += g[j] * (centre[j] + e[j])
            sums[4, j] += max(abs(e[j]) - cap[j], 0.0)


@kernel
def _piece(e: float, cap: float, lam_sparse: float, rising: bool) -> tuple[float, float, float]:
    """The penalty's slope just above or below e, and the ends of the piece that has it."""
    if e > cap or (rising and e == cap):
        return lam_sparse, cap, np.inf
    if e < -cap or (not rising and e == -cap):
        return -lam_sparse, -np.inf, -cap
    return 0.0, -cap, cap


@kernel
def unexplained(
    X: Floats, starts: Ints, u: Floats, sides: Ints, bases: Ints, exact: Bools, signed: bool,
    columns: Ints, out: Floats,
) -> int:  # fmt: skip
    """Write into ``out`` how the residual falls as each level in ``columns`` rises, and last the intercept.

    That is what a task's basis leaves of each column, ``signed`` for a cap. Returns the number of rows written.
    """
    room, m, written = bases.shape[1], len(columns), 0
    Q, U, inverse = np.empty((room, room)), np.empty((room, room)), np.empty(room)
    along, signs = np.empty(m + 1), np.ones(m)
    for t in range(len(bases)):
        first, h = starts[t], np.int64(starts[t + 1] - starts[t])
        if signed:
            if exact[t]:
                continue
            for j in range(m):
                signs[j] = sides[t, columns[j]]
        for a in range(h):
            i = first + np.uint64(a)
            for j in range(m):
                out[written + a, j] = X[i, columns[j]] * signs[j]
            out[written + a, m] = u[i]
        for k in range(h):
            if bases[t, k] < 0:
                break
            _append(X, first, h, np.uint64(bases[t, k]), k, Q, U, inverse)
            for j in range(m + 1):
                along[j] = 0.0
            for a in range(h):
                share = Q[k, a] * inverse[k]
                for j in range(m + 1):
                    along[j] += share * out[written + a, j]
            for a in range(h):
                share = Q[k, a]
                for j in range(m + 1):
                    out[written + a, j] -= share * along[j]
        written += int(h)
    return written
