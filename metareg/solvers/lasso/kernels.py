"""An exact active-set method for the Lasso on a Gram matrix G that is held in memory.

The k active columns are ``order[:k]``, and ``R[:k, :k]`` is the upper Cholesky factor of their block of G.
Inner loops run over slices from zero, since that is the form that Numba vectorises.
"""

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints

# Bound on the rounding error of gradient j, as a share of norm[j] * (sqrt(yty) + Σ norm * |w|).
ROUNDING = 2.0**-46
# A column with less than this share of its square outside the active columns' span counts as dependent.
_DEPENDENT = 1e-9
_LEAST_PIVOT = 2.0**-51
_MOST_ENTERING = 64
_MOST_IDLE_ROUNDS = 30
# Multiplications in one call, after which it returns so that Ctrl-C is seen.
_WORK = 5e8


@kernel
def _forward(R: Floats, k: int, x: Floats) -> None:
    """Overwrite x with the solution of R'z = x."""
    i = 0
    while i + 4 <= k:
        a = x[i] / R[i, i]
        b = (x[i + 1] - a * R[i, i + 1]) / R[i + 1, i + 1]
        c = (x[i + 2] - a * R[i, i + 2] - b * R[i + 1, i + 2]) / R[i + 2, i + 2]
        d = (x[i + 3] - a * R[i, i + 3] - b * R[i + 1, i + 3] - c * R[i + 2, i + 3]) / R[i + 3, i + 3]
        x[i], x[i + 1], x[i + 2], x[i + 3] = a, b, c, d
        i += 4
        rest, ra, rb, rc, rd = x[i:k], R[i - 4, i:k], R[i - 3, i:k], R[i - 2, i:k], R[i - 1, i:k]
        for j in range(k - i):
            rest[j] -= a * ra[j] + b * rb[j] + c * rc[j] + d * rd[j]
    for row in range(i, k):
        x[row] /= R[row, row]
        for j in range(row + 1, k):
            x[j] -= x[row] * R[row, j]


@kernel
def _backward(R: Floats, k: int, x: Floats) -> None:
    """Overwrite x with the solution of Rz = x."""
    for i in range(k - 1, -1, -1):
        row, rest = R[i, i + 1 : k], x[i + 1 : k]
        total = 0.0
        for j in range(k - i - 1):
            total += row[j] * rest[j]
        x[i] = (x[i] - total) / R[i, i]


@kernel
def _append(G: Floats, R: Floats, order: Ints, k: int, j: int, x: Floats) -> float:
    """Write column j at place k of the factor; return the share of its square that the others leave.

    A dependent column gets a pivot at the level of rounding. The next Newton step then runs along the null
    direction until a coefficient reaches zero, which swaps that column for this one.
    """
    for i in range(k):
        x[i] = G[j, order[i]]
    _forward(R, k, x)
    pivot = G[j, j]
    for i in range(k):
        R[i, k] = x[i]
        pivot -= x[i] * x[i]
    R[k, k] = np.sqrt(max(abs(pivot), _LEAST_PIVOT * G[j, j]))
    order[k] = j
    return pivot / G[j, j]


@kernel
def _remove(R: Floats, order: Ints, k: int, place: int) -> None:
    """Delete one of the factor's k columns, and make it triangular again by Givens rotations."""
    for i in range(k):
        row = R[i, max(place, i - 1) : k]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, k - 1):
        order[i] = order[i + 1]
        upper, lower = R[i, i : k - 1], R[i + 1, i : k - 1]
        length = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        c, s = upper[0] / length, lower[0] / length
        for j in range(k - 1 - i):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]


@kernel
def _gradient(G: Floats, xty: Floats, w: Floats, order: Ints, k: int, g: Floats) -> None:
    """g = xty - Gw, the loss's gradient with its sign turned."""
    for j in range(len(g)):
        g[j] = xty[j]
    for i in range(0, k - 3, 4):
        a, b, c, d = order[i], order[i + 1], order[i + 2], order[i + 3]
        wa, wb, wc, wd = w[a], w[b], w[c], w[d]
        for j in range(len(g)):
            g[j] -= wa * G[a, j] + wb * G[b, j] + wc * G[c, j] + wd * G[d, j]
    for i in range(k - k % 4, k):
        a = order[i]
        wa = w[a]
        for j in range(len(g)):
            g[j] -= wa * G[a, j]


@kernel
def _first_twin(G: Floats, norm: Floats, label: Ints, j: int) -> int:
    """Of the columns that equal ± column j to rounding, the one with the lowest label."""
    first = j
    slack = 4 * ROUNDING * G[j, j]
    for i in range(len(label)):
        if abs(abs(G[j, i]) - G[j, j]) <= slack and abs(norm[i] ** 2 - G[j, j]) <= slack:  # noqa: SIM102
            if label[i] < label[first]:
                first = i
    return first


@kernel
def descend(
    G: Floats,
    xty: Floats,
    norm: Floats,
    label: Ints,
    yty: float,
    lams: Floats,
    w: Floats,
    R: Floats,
    order: Ints,
    k: int,
    most_new: int,
    coef: Floats,
    grad: Floats,
) -> tuple[int, int]:
    """Minimise -xty·w + w'Gw/2 + lam |w|₁ for each lam in turn, from ``w``, into rows of ``coef``, ``grad``.

    There are m = len(w) columns, with ``norm`` the root of G's diagonal; G and R may be larger than (m, m).
    The factor may come from any earlier call. Returns the number of lams solved and the new k. It returns
    early once ``most_new`` columns have joined the support, or when its share of work is spent; ``w`` then
    holds the progress made, even if no lam was finished.
    """
    m = len(w)
    sign, x, target, excess = np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m)
    fresh = np.zeros(m)
    for i in range(k - 1, -1, -1):
        if w[order[i]] == 0:
            _remove(R, order, k, i)
            k -= 1
        else:
            sign[order[i]] = 1.0
    for j in range(m):
        if w[j] == 0:
            fresh[j] = 1.0
            continue
        if sign[j] == 0:
            _append(G, R, order, k, j, x)
            k += 1
        sign[j] = 1.0 if w[j] > 0 else -1.0

    work = 0.0
    g = np.zeros(m)
    _gradient(G, xty, w, order, k, g)
    for step in range(len(lams)):
        lam = lams[step]
        best, idle, refined = np.inf, 0, 0
        settled = False  # whether w is the end of a full Newton step at this lam
        while True:
            value, scale, error = 0.0, np.sqrt(yty), 0.0
            for i in range(k):
                j = order[i]
                value += lam * abs(w[j]) - 0.5 * w[j] * (xty[j] + g[j])
                scale += norm[j] * abs(w[j])
                target[j] = g[j] - lam * sign[j]
                error = max(error, abs(target[j]) / norm[j])
            if work > _WORK and value < best < np.inf:
                return step, k
            idle = 0 if value < best else idle + 1
            best = min(best, value)
            if idle > _MOST_IDLE_ROUNDS:
                break
            noise = ROUNDING * scale
            stationary = error <= noise / 8

            # Let in the columns that break the optimality conditions, worst first.
            before = k
            if settled or stationary:
                for j in range(m):
                    free = sign[j] == 0 and norm[j] > 0
                    excess[j] = (abs(g[j]) - lam) / norm[j] if free else 0.0
                for _ in range(min(4 + k // 2, _MOST_ENTERING)):
                    j, worst = -1, noise
                    for i in range(m):
                        if excess[i] > worst:
                            j, worst = i, excess[i]
                    if j < 0:
                        break
                    excess[j] = 0.0
                    j = _first_twin(G, norm, label, j)
                    if sign[j] != 0:
                        continue
                    dependent = _append(G, R, order, k, j, x) < _DEPENDENT
                    work += 0.5 * k * k + m
                    if dependent and k > before:
                        break
                    sign[j] = 1.0 if g[j] > 0 else -1.0
                    target[j] = g[j] - lam * sign[j]
                    k += 1
                    if dependent:
                        break
                refined = refined + 1 if k == before else 0
                if k == before and (stationary or refined > 3):
                    break

            # Newton steps with the signs held; each stops where a coefficient reaches zero, and drops it.
            settled = False
            while not settled:
                for i in range(k):
                    x[i] = target[order[i]]
                _forward(R, k, x)
                _backward(R, k, x)
                work += k * k
                length, blocker = 1.0, -1
                for i in range(k):
                    j = order[i]
                    if x[i] * sign[j] < 0 and abs(w[j]) <= length * abs(x[i]):
                        length, blocker = abs(w[j] / x[i]), i
                settled = blocker < 0
                for i in range(k - 1, -1, -1):
                    j = order[i]
                    w[j] += length * x[i]
                    target[j] *= 1 - length
                    if i == blocker or (w[j] * sign[j] <= 0 and x[i] * sign[j] <= 0):
                        w[j] = sign[j] = 0.0
                        _remove(R, order, k, i)
                        work += k * (k - i)
                        k -= 1
                if work > _WORK and length > 0 and idle == 0:
                    break
            _gradient(G, xty, w, order, k, g)
            work += k * m

        new = 0.0
        for j in range(m):
            coef[step, j] = w[j]
            grad[step, j] = g[j]
            new += fresh[j] * abs(sign[j])
        if new >= most_new or work > _WORK:
            return step + 1, k
    return len(lams), k
