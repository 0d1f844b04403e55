"""Block descent for the group penalties.

The kernels minimise ½‖r‖² + Σ_j penalty(W[j]), where r is y − Σ_j X[j] · W[j, task] less its part along u.

    X       (p, n)      a predictor's rows are contiguous; task t has rows starts[t] to starts[t + 1]
    u       (n,)        the unit direction of a common intercept, or zeros; y is orthogonal to it
    D, A    (p, T)      each predictor's squared norm, and its product with u, within each task
    W       (p, T + 1)  the tasks' coefficients, then the row's level m

The level is the row's norm for L12 and L1INF, the cap on the shared part for DIRTY, and the shared
coefficient for SHARED. A penalty supplies three things: ``_value``, ``_dual_norm`` and ``_minimise``.

Where predictors enter in blocks, ``widths`` (p,) holds a block's size at its first row and 0 at the others, and D
there the largest eigenvalue of the block in each task. The penalty takes a task's norm over the block in place of a
coefficient's size. With None for ``widths``, none of that is compiled.
"""

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints

L12, L1INF, DIRTY, SHARED = range(4)

Penalty = tuple[int, float, float]  # which one, lam, lam_sparse (infinite where there is no sparse part)
Data = tuple[Floats, Ints, Floats, Floats, Floats, Floats]  # X, starts, y, u, D, A

_MEMORY = 5  # sweeps between two extrapolations
_REWEIGHTINGS = 6  # in one visit to a block; later sweeps go on from there


@kernel
def _value(penalty: Penalty, w: Floats) -> float:
    kind, lam, lam_sparse = penalty
    T = len(w) - 1
    m, total = w[T], 0.0
    if kind == L12:
        for t in range(T):
            total += w[t] * w[t]
        return lam * np.sqrt(total)
    if kind == L1INF:
        for t in range(T):
            total = max(total, abs(w[t]))
        return lam * total
    if kind == DIRTY:
        for t in range(T):
            total += max(abs(w[t]) - abs(m), 0.0)
    else:
        for t in range(T):
            total += abs(w[t] - m)
    return lam * abs(m) + lam_sparse * total


@kernel
def _dual_norm(penalty: Penalty, g: Floats) -> float:
    """At most 1 exactly when a row of zeros with correlations g is optimal."""
    kind, lam, lam_sparse = penalty
    total = largest = 0.0
    if kind == L12:
        for t in range(len(g)):
            total += g[t] * g[t]
        return np.sqrt(total) / lam
    for t in range(len(g)):
        total += g[t] if kind == SHARED else abs(g[t])
        largest = max(largest, abs(g[t]))
    return max(abs(total) / lam, largest / lam_sparse)


@kernel
def _radius(c: Floats, d: Floats, lam: float, m: float) -> float:
    """The root of Σ (c / (d m + lam))² = 1, by Newton's method on its concave inverse square root."""
    for _ in range(100):
        total = slope = 0.0
        for t in range(len(c)):
            inverse = 1.0 / (d[t] * m + lam)
            term = (c[t] * inverse) ** 2
            total += term
            slope += term * d[t] * inverse
        m = max(m + total * (np.sqrt(total) - 1.0) / slope, 0.0)
        if abs(total - 1.0) < 1e-8:  # the step just taken squares this error
            break
    return m


@kernel
def _level(c: Floats, d: Floats, low: float, high: float, lam: float, m: float) -> float:
    """The least m ≥ 0 with Σ clip(c − d m, low, high) ≤ lam, by Newton's method kept inside a bracket."""
    below, above = -1.0, np.inf
    for _ in range(200):
        excess, size, slope = -lam, lam, 0.0
        for t in range(len(c)):
            g = c[t] - d[t] * m
            excess += min(max(g, low), high)
            inside = (g > low) & (g < high)
            slope += d[t] if inside else 0.0
            size += abs(c[t]) if inside else 0.0
        if abs(excess) <= 1e-14 * size or (m == 0.0 and excess < 0.0):
            break
        if excess > 0.0:
            below = m
        else:
            above = m
        step = max(m + excess / slope, 0.0)
        if not below < step < above:
            if above == np.inf:
                above = 0.0
                for t in range(len(c)):
                    if d[t] > 0.0:
                        above = max(above, c[t] / d[t])
            step = 0.5 * (max(below, 0.0) + above)
        if step == m:
            break
        m = step
    return m


@kernel
def _minimise(penalty: Penalty, c: Floats, d: Floats, w: Floats, work: Floats) -> None:
    """Set w to the exact minimiser of Σ (½ d w² − c w) + penalty(w). Its old level starts the search."""
    kind, lam, lam_sparse = penalty
    T = len(c)
    if _dual_norm(penalty, c) <= 1.0:
        for t in range(T + 1):
            w[t] = 0.0
    elif kind == L12:
        m = w[T] = _radius(c, d, lam, abs(w[T]))
        for t in range(T):
            w[t] = c[t] * m / (d[t] * m + lam)
    elif kind == SHARED:
        pull = 0.0
        for t in range(T):
            pull += min(max(c[t], -lam_sparse), lam_sparse)
        sign = np.copysign(1.0, pull)
        for t in range(T):
            work[t] = sign * c[t]
        m = w[T] = sign * _level(work, d, -lam_sparse, lam_sparse, lam, abs(w[T]))
        for t in range(T):
            g = c[t] - d[t] * m
            w[t] = (c[t] - np.copysign(lam_sparse, g)) / d[t] if abs(g) > lam_sparse else m
    else:
        for t in range(T):
            work[t] = abs(c[t])
        m = w[T] = _level(work, d, 0.0, lam_sparse, lam, abs(w[T]))
        for t in range(T):
            size = max(min(work[t] / d[t], m), (work[t] - lam_sparse) / d[t])
            w[t] = np.copysign(size, c[t]) if d[t] > 0.0 else 0.0


@kernel
def _task_norms(block: Floats, norms: Floats) -> None:
    for t in range(block.shape[1]):
        total = 0.0
        for i in range(len(block)):
            total += block[i, t] * block[i, t]
        norms[t] = np.sqrt(total)


@kernel
def _block_value(penalty: Penalty, block: Floats) -> float:
    kind, lam, lam_sparse = penalty
    T = block.shape[1] - 1
    norms = np.empty(T + 1)
    if kind != SHARED:
        _task_norms(block, norms)
        norms[T] = block[0, T]
        return _value(penalty, norms)
    own = block.copy()
    for i in range(len(block)):
        for t in range(T):
            own[i, t] -= block[i, T]
    _task_norms(own, norms)
    return lam * norms[T] + lam_sparse * norms[:T].sum()


@kernel
def _block_dual_norm(penalty: Penalty, G: Floats) -> float:
    kind, lam, lam_sparse = penalty
    norms = np.empty(G.shape[1])
    _task_norms(G, norms)
    if kind != SHARED:
        return _dual_norm(penalty, norms)
    total = 0.0
    for i in range(len(G)):
        total += G[i].sum() ** 2
    return max(np.sqrt(total) / lam, norms.max() / lam_sparse)


@kernel
def _own_shares(C: Floats, d: Floats, m: Floats, lam_sparse: float, shares: Floats) -> None:
    """For each task, the share of its pull away from the shared coefficients ``m`` that its own part takes up."""
    for t in range(len(d)):
        total = 0.0
        for i in range(len(m)):
            total += (C[i, t] - d[t] * m[i]) ** 2
        shares[t] = 1.0 - lam_sparse / np.sqrt(total) if total > lam_sparse**2 else 0.0


@kernel
def _block_minimise(penalty: Penalty, C: Floats, d: Floats, block: Floats, work: Floats) -> None:
    """As ``_minimise``. For SHARED, the shared coefficients only come closer, by reweighted means."""
    kind, lam, lam_sparse = penalty
    k, T = C.shape
    if kind != SHARED:
        norms, sizes = np.empty(T), np.empty(T + 1)
        _task_norms(C, norms)
        sizes[T] = block[0, T]
        _minimise(penalty, norms, d, sizes, work)
        for i in range(k):
            block[i, T] = sizes[T]
            for t in range(T):
                block[i, t] = C[i, t] * sizes[t] / norms[t] if norms[t] > 0.0 else 0.0
        return
    m = np.zeros(k)
    for step in range(_REWEIGHTINGS):
        _own_shares(C, d, m, lam_sparse, work)
        for i in range(k):
            m[i] = C[i].sum() - _dot(C[i], work)
        pull = np.sqrt(_dot(m, m))
        shrink = (1.0 - lam / pull) / (d.sum() - _dot(d, work)) if pull > lam else 0.0
        for i in range(k):  # the first step only tests whether zero is best
            m[i] = block[i, T] if step == 0 and shrink > 0.0 else shrink * m[i]
        if step == 0 and shrink == 0.0:
            break
    _own_shares(C, d, m, lam_sparse, work)
    for i in range(k):
        block[i, T] = m[i]
        for t in range(T):
            block[i, t] = m[i] + work[t] * (C[i, t] / d[t] - m[i]) if work[t] > 0.0 else m[i]


@kernel
def _paid(penalty: Penalty, widths: Ints | None, W: Floats, j: int, at: int) -> float:
    """The penalty of predictor j, or of the block that it starts, whose coefficients are in W from row ``at``."""
    if widths is not None and widths[j] != 1:
        return _block_value(penalty, W[at : at + widths[j]]) if widths[j] else 0.0
    return _value(penalty, W[at])


@kernel
def value(penalty: Penalty, widths: Ints | None, W: Floats) -> float:
    total = 0.0
    for j in range(len(W)):
        total += _paid(penalty, widths, W, j, j)
    return total


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _add(r: Floats, step: float, x: Floats) -> None:
    for i in range(len(r)):
        r[i] += step * x[i]


@kernel
def _correlate(x: Floats, starts: Ints, r: Floats, g: Floats) -> None:
    for t in range(len(g)):
        total = 0.0
        for i in range(starts[t], starts[t + 1]):
            total += x[i] * r[i]
        g[t] = total


@kernel
def _subtract(x: Floats, starts: Ints, w: Floats, r: Floats) -> None:
    for t in range(len(starts) - 1):
        step = w[t]
        if step != 0.0:
            for i in range(starts[t], starts[t + 1]):
                r[i] -= step * x[i]


@kernel
def residual(data: Data, W: Floats, rows: Ints, r: Floats) -> None:
    """Compute r afresh, so that no rounding from updates reaches a certificate."""
    X, starts, y, u, _, _ = data
    for i in range(len(r)):
        r[i] = y[i]
    for j in rows:
        _subtract(X[j], starts, W[j], r)
    _add(r, -_dot(u, r), u)


@kernel
def survey(
    data: Data, penalty: Penalty, widths: Ints | None, W: Floats, rows: Ints, r: Floats, scores: Floats
) -> tuple[float, float]:
    """The objective and duality gap of the problem on ``rows``, and each row's dual norm in ``scores``.

    The dual point is r, shrunk until it is feasible. It is orthogonal to u, as a free intercept demands.
    """
    X, starts = data[0], data[1]
    g = np.empty(len(starts) - 1)
    worst, paid, earned = 1.0, 0.0, 0.0
    for j in rows:
        paid += _paid(penalty, widths, W, j, j)
        if widths is not None and widths[j] != 1:
            if widths[j]:
                G = np.empty((widths[j], len(g)))
                for i in range(len(G)):
                    _correlate(X[j + i], starts, r, G[i])
                    earned += _dot(G[i], W[j + i])
                scores[j : j + len(G)] = _block_dual_norm(penalty, G)
        else:
            _correlate(X[j], starts, r, g)
            scores[j] = _dual_norm(penalty, g)
            earned += _dot(g, W[j])
        worst = max(worst, scores[j])
    loss = 0.5 * _dot(r, r)
    return loss + paid, loss * (1.0 - 1.0 / worst) ** 2 + paid - earned / worst


@kernel
def _visit_block(data: Data, penalty: Penalty, W: Floats, first: int, k: int, r: Floats, along: float) -> float:
    """One step of ``_sweep`` for a block. Returns the new ``along``."""
    X, starts, _, _, D, A = data
    block, d = W[first : first + k], D[first]
    C, change = np.empty((k, len(d))), block.copy()
    for i in range(k):
        _correlate(X[first + i], starts, r, C[i])
        for t in range(len(d)):
            C[i, t] += d[t] * block[i, t] - along * A[first + i, t]
    _block_minimise(penalty, C, d, block, np.empty(len(d)))
    for i in range(k):
        for t in range(len(d)):
            change[i, t] = block[i, t] - change[i, t]
        _subtract(X[first + i], starts, change[i], r)
        along -= _dot(A[first + i], change[i])
    return along


@kernel
def _sweep(data: Data, penalty: Penalty, widths: Ints | None, W: Floats, rows: Ints, r: Floats, space: Floats) -> None:
    X, starts, _, u, D, A = data
    c, change, work = space[0], space[1], space[2]
    along = 0.0  # the intercept follows each block; its move is taken out of r once, at the end
    for j in rows:
        if widths is not None and widths[j] != 1:
            if widths[j]:
                along = _visit_block(data, penalty, W, j, widths[j], r, along)
            continue
        w, d, a = W[j], D[j], A[j]
        _correlate(X[j], starts, r, c)
        for t in range(len(c)):
            c[t] += d[t] * w[t] - along * a[t]
            change[t] = w[t]
        _minimise(penalty, c, d, w, work)
        for t in range(len(c)):
            change[t] = w[t] - change[t]
        _subtract(X[j], starts, change, r)
        along -= _dot(a, change)
    _add(r, -along, u)


@kernel
def _mixture(past: Floats, weights: Floats) -> None:
    """Anderson's weights: they sum to 1 and make the mixture of the steps between ``past``'s rows least."""
    K = len(weights)
    G = np.empty((K, K))
    for a in range(K):
        for b in range(a + 1):
            total = 0.0
            for i in range(past.shape[1]):
                total += (past[a + 1, i] - past[a, i]) * (past[b + 1, i] - past[b, i])
            G[a, b] = G[b, a] = total
        G[a, a] *= 1.0 + 1e-12
        weights[a] = 1.0
    for a in range(K):
        for b in range(K):
            if b != a:
                factor = -G[b, a] / G[a, a]
                _add(G[b], factor, G[a])
                weights[b] += factor * weights[a]
    total = 0.0
    for a in range(K):
        weights[a] /= G[a, a]
        total += weights[a]
    for a in range(K):
        weights[a] /= total


@kernel
def descend(
    data: Data,
    penalty: Penalty,
    widths: Ints | None,
    W: Floats,
    rows: Ints,
    r: Floats,
    scores: Floats,
    target: float,
    rounds: int,
) -> int:
    """Sweep ``rows`` until their gap is at most ``target``. Returns the rounds used.

    It always ends on a sweep, so zeros and ties in W are exact.
    """
    width = W.shape[1]
    space = np.empty((3, width - 1))
    past = np.empty((_MEMORY + 1, len(rows), width))
    past_r = np.empty((_MEMORY + 1, len(r)))
    weights = np.empty(_MEMORY)
    for done in range(1, rounds + 1):
        for k in range(_MEMORY + 1):
            if k > 0:
                _sweep(data, penalty, widths, W, rows, r, space)
            for i in range(len(r)):
                past_r[k, i] = r[i]
            for a in range(len(rows)):
                for t in range(width):
                    past[k, a, t] = W[rows[a], t]
        objective, gap = survey(data, penalty, widths, W, rows, r, scores)
        if gap <= target or done == rounds:
            break
        _mixture(past_r, weights)
        paid = 0.0
        for a in range(len(rows)):
            w = past[0, a]
            for t in range(width):
                w[t] = 0.0
            for k in range(_MEMORY):
                _add(w, weights[k], past[k + 1, a])
        for a in range(len(rows)):
            paid += _paid(penalty, widths, past[0], rows[a], a)
        mixed = past_r[0]
        for i in range(len(r)):
            mixed[i] = 0.0
        for k in range(_MEMORY):
            _add(mixed, weights[k], past_r[k + 1])
        if 0.5 * _dot(mixed, mixed) + paid < objective:
            for a in range(len(rows)):
                for t in range(width):
                    W[rows[a], t] = past[0, a, t]
            for i in range(len(r)):
                r[i] = mixed[i]
    return done
