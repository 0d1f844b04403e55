"""Laplace's approximation with its exact first and second derivatives, a task at a time.

Rows are sorted by task, and task t has rows ``starts[t]`` to ``starts[t + 1]``. With a_i = Λᵀz_i and the linear
predictor η_i = fixed_i + a_i·u, a task adds to the criterion

    Σ w_i loss(y_i, η_i) + |u|²/2 + log det(M)/2,    M = I + Σ ω_i a_i a_iᵀ,

at the u that minimises the first two terms, whose Hessian is H = I + Σ h_i a_i a_iᵀ. Here ω is the loss's expected
second derivative times w, as in glmer, and h the observed one; they differ only for the negative binomial. The adjoint
v = H⁻¹ ∂(log det(M)/2)/∂u carries the mode's movement into the derivatives. The loss leaves out terms free of η.

``alpha`` gives the family: LOGISTIC, 0 for Poisson, or 1/θ for the negative binomial. ``width`` has length q. If
it is a tuple, Numba compiles that q apart and unrolls the loops over it. ``starts`` is unsigned, which spares each
access a test for a negative index.
"""

from collections.abc import Sized

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints
from metareg.families import MAX_ETA

LOGISTIC = -1.0
# A mode is found when Newton would move no η or u by more than this. The value and gradient allow for that last step.
MODE_TOLERANCE = 1e-6
# Far above its mode a count's η falls by about 1 a step, so this reaches down from MAX_ETA.
MAX_MODE_STEPS = 1000


@kernel
def _mean(eta: float, alpha: float) -> float:
    if alpha == LOGISTIC:
        return 1 / (1 + np.exp(min(-eta, MAX_ETA)))
    return np.exp(min(eta, MAX_ETA))


@kernel
def _loss(y: float, eta: float, mean: float, alpha: float) -> float:
    if alpha == LOGISTIC:
        return max(eta, 0.0) - np.log(max(mean, 1 - mean)) - y * eta
    if alpha == 0:
        return mean - y * eta
    return (y + 1 / alpha) * np.log1p(alpha * mean) - y * eta


@kernel
def _slopes(y: float, w: float, mean: float, alpha: float) -> tuple[float, float, float, float, float, float]:
    """The score r, h, ω, and the derivatives h′, ω′ and ω″ in η."""
    if alpha == LOGISTIC:
        variance = mean * (1 - mean)
        omega = w * variance
        skew = omega * (1 - 2 * mean)
        return w * (y - mean), omega, omega, skew, skew, omega * (1 - 6 * variance)
    shrink = 1 / (1 + alpha * mean) if alpha > 0 else 1.0
    omega = w * mean * shrink
    h, turn = omega * shrink * (1 + alpha * y), 2 * shrink - 1
    return w * (y - mean) * shrink, h, omega, h * turn, omega * shrink, omega * shrink * turn


@kernel
def _whitener(matrix: Floats, width: Sized) -> None:
    """Replace the lower triangle of A by R, the inverse of its Cholesky factor, so that A⁻¹ = RᵀR."""
    q = len(width)
    for i in range(q):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = rest * matrix[j, j] if j < i else 1 / np.sqrt(rest)
    for i in range(q):
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += matrix[i, k] * matrix[k, j]
            matrix[i, j] = -total * matrix[i, i]


@kernel
def _solve(whitener: Floats, vector: Floats, width: Sized) -> None:
    """Replace b by A⁻¹b."""
    q = len(width)
    for j in range(q - 1, -1, -1):
        total = 0.0
        for k in range(j + 1):
            total += whitener[j, k] * vector[k]
        vector[j] = total
    for j in range(q):
        total = 0.0
        for k in range(j, q):
            total += whitener[k, j] * vector[k]
        vector[j] = total


@kernel
def find_modes(
    A: Floats,
    y: Floats,
    w: Floats,
    starts: Ints,
    alpha: float,
    width: Sized,
    eta: Floats,
    modes: Floats,
    mean: Floats,
    steps: Floats,
    by_h: Floats,
) -> bool:
    """Newton's method on each task's u, from ``modes``; says whether all arrived.

    ``eta`` comes as the fixed part and leaves whole. It fills ``mean`` (n), the Newton ``steps`` (T, q) that were too
    small to take, and H's whiteners ``by_h`` (T, q, q).
    """
    q = len(width)
    H, step = np.zeros((q, q)), np.zeros(q)
    for t in range(len(starts) - 1):
        rows = range(starts[t], starts[t + 1])
        for j in range(q):
            step[j] = modes[t, j]
        arrived = False
        for _ in range(MAX_MODE_STEPS):
            for i in rows:
                for j in range(q):
                    eta[i] += A[i, j] * step[j]
                mean[i] = _mean(eta[i], alpha)
            for j in range(q):
                step[j] = -modes[t, j]
                for k in range(j + 1):
                    H[j, k] = j == k
            for i in rows:
                r, h = _slopes(y[i], w[i], mean[i], alpha)[:2]
                for j in range(q):
                    step[j] += r * A[i, j]
                    for k in range(j + 1):
                        H[j, k] += h * A[i, j] * A[i, k]
            _whitener(H, width)
            _solve(H, step, width)
            largest = 0.0
            for j in range(q):
                largest = max(largest, abs(step[j]))
            for i in rows:
                move = 0.0
                for j in range(q):
                    move += A[i, j] * step[j]
                largest = max(largest, abs(move))
            if not largest > MODE_TOLERANCE:
                arrived = True
                break
            # Each loss has |third derivative| <= second derivative, so a step damped in this way always descends.
            damping = (1 + np.log(largest)) / largest if largest > 1 else 1.0
            for j in range(q):
                step[j] *= damping
                modes[t, j] += step[j]
        if not arrived:
            return False
        for j in range(q):
            steps[t, j] = step[j]
            for k in range(j + 1):
                by_h[t, j, k] = H[j, k]
    return True


@kernel
def value_and_gradient(
    A: Floats,
    Z: Floats,
    y: Floats,
    w: Floats,
    starts: Ints,
    alpha: float,
    width: Sized,
    eta: Floats,
    modes: Floats,
    mean: Floats,
    steps: Floats,
    by_h: Floats,
    by_m: Floats,
    adjoints: Floats,
    by_eta: Floats,
    by_factor: Floats,
) -> tuple[float, float]:
    """The criterion and its derivative in ``alpha``, from what ``find_modes`` left.

    It fills M's whiteners ``by_m`` (T, q, q), the ``adjoints`` (T, q), and the gradients in the fixed part of η,
    ``by_eta`` (n), and in Λ, ``by_factor`` (q, q).
    """
    q = len(width)
    M, H, v, solved = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    value, by_alpha = 0.0, 0.0
    for t in range(len(starts) - 1):
        rows = range(starts[t], starts[t + 1])
        for j in range(q):
            v[j] = 0.0
            for k in range(j + 1):
                M[j, k], H[j, k] = j == k, by_h[t, j, k]
        own = 0.0
        for i in rows:
            own += w[i] * _loss(y[i], eta[i], mean[i], alpha)
            omega = _slopes(y[i], w[i], mean[i], alpha)[2]
            for j in range(q):
                for k in range(j + 1):
                    M[j, k] += omega * A[i, j] * A[i, k]
        _whitener(M, width)
        for i in rows:
            leverage = 0.0
            for j in range(q):
                white = 0.0
                for k in range(j + 1):
                    white += M[j, k] * A[i, k]
                leverage += white * white
            r, _, omega, _, omega_1, _ = _slopes(y[i], w[i], mean[i], alpha)
            pull = omega_1 * leverage / 2
            by_eta[i] = pull - r
            for j in range(q):
                v[j] += pull * A[i, j]
                own += (pull - r / 2) * A[i, j] * steps[t, j]
            if alpha > 0:
                per_weight = mean[i] / (1 + alpha * mean[i])
                by_alpha += (y[i] + 1 / alpha) * omega - w[i] * np.log1p(alpha * mean[i]) / alpha**2
                by_alpha -= omega * per_weight * leverage / 2
        _solve(H, v, width)
        for j in range(q):
            own += modes[t, j] * (modes[t, j] + steps[t, j]) / 2 - np.log(M[j, j])
            v[j] -= steps[t, j]
            adjoints[t, j] = v[j]
            for k in range(j + 1):
                by_m[t, j, k] = M[j, k]
        value += own
        for i in rows:
            r, h, omega = _slopes(y[i], w[i], mean[i], alpha)[:3]
            along = 0.0
            for j in range(q):
                along += A[i, j] * v[j]
                solved[j] = A[i, j]
            _solve(M, solved, width)
            by_eta[i] -= h * along
            for k in range(q):
                slope = by_eta[i] * modes[t, k] + r * v[k] + omega * solved[k]
                for j in range(q):
                    by_factor[j, k] += Z[i, j] * slope
            if alpha > 0:
                by_alpha -= along * r * mean[i] / (1 + alpha * mean[i])
    return value, by_alpha


@kernel
def _share(j: int, k: int) -> float:
    """tr(K²)/2 counts the square of an entry below the diagonal once, and half of one on it."""
    return np.sqrt(0.5) if j == k else 1.0


@kernel
def hessian_terms(
    X: Floats,
    A: Floats,
    Z: Floats,
    y: Floats,
    w: Floats,
    starts: Ints,
    alpha: float,
    width: Sized,
    cell_rows: Ints,
    cell_columns: Ints,
    mean: Floats,
    by_eta: Floats,
    modes: Floats,
    adjoints: Floats,
    by_h: Floats,
    by_m: Floats,
    d_modes: Floats,
    d_eta: Floats,
    weighted: Floats,
    d_m: Floats,
    rest: Floats,
) -> None:
    """The parts of the Hessian in β and the given cells of Λ, P directions in all, for a run of T tasks.

    X is (p, n), and the arrays by task begin with the run. The Hessian is the symmetric part of

        d_eta weightedᵀ + d_modesᵀ d_modes − d_mᵀ d_m + rest,

    where ``d_eta`` (P, the run's rows) and ``d_modes`` (T, q, P) are total derivatives, and ``d_m`` (T, q(q+1)/2, P)
    is that of M, whitened. ``rest`` (P, P) is added to.
    """
    q = len(width)
    p, n_cells, (P, n), first = len(X), len(cell_rows), d_eta.shape, starts[0]
    M, H, white, solved = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    z_white, z_z, z_slope, z_score = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    # What a change in a row's η does to the mode's equation, to M, to the gradient in η, and to that in a.
    on_mode, on_m = np.empty((q, n)), np.empty((q * (q + 1) // 2, n))
    on_eta, on_a = np.empty(n), np.empty((q, n))
    for c in range(p):
        column = X[c, first:]
        for i in range(n):
            d_eta[c, i] = column[i]
    for t in range(len(starts) - 1):
        rows = range(starts[t] - first, starts[t + 1] - first)
        for j in range(q):
            z_slope[j], z_score[j] = 0.0, 0.0
            for k in range(q):
                M[j, k], H[j, k], z_white[j, k], z_z[j, k] = by_m[t, j, k], by_h[t, j, k], 0.0, 0.0
        for own in rows:
            i = first + own
            r, h, omega, h_1, omega_1, omega_2 = _slopes(y[i], w[i], mean[i], alpha)
            leverage, along = 0.0, 0.0
            for j in range(q):
                white[j], solved[j] = 0.0, A[i, j]
                for k in range(j + 1):
                    white[j] += M[j, k] * A[i, k]
                leverage += white[j] ** 2
                along += A[i, j] * adjoints[t, j]
            _solve(M, solved, width)
            on_eta[own] = h + omega_2 * leverage / 2 - h_1 * along
            for j in range(q):
                on_mode[j, own] = -h * A[i, j]
                on_a[j, own] = omega_1 * solved[j] - h * adjoints[t, j]
                z_slope[j] += by_eta[i] * Z[i, j]
                z_score[j] += r * Z[i, j]
                for k in range(q):
                    z_white[j, k] += omega * Z[i, j] * white[k]
                    z_z[j, k] += omega * Z[i, j] * Z[i, k]
                for k in range(j + 1):
                    on_m[j * (j + 1) // 2 + k, own] = omega_1 * white[j] * white[k] * _share(j, k)
            for c in range(n_cells):
                d_eta[p + c, own] = Z[i, cell_rows[c]] * modes[t, cell_columns[c]]

        # So far d_eta is at a fixed mode. That moves the mode, which moves η and M.
        for c in range(P):
            for j in range(q):
                total = z_score[cell_rows[c - p]] if c >= p and cell_columns[c - p] == j else 0.0
                for own in rows:
                    total += on_mode[j, own] * d_eta[c, own]
                solved[j] = total
            _solve(H, solved, width)
            for j in range(q):
                d_modes[t, j, c] = move = solved[j]
                for own in rows:
                    d_eta[c, own] += A[first + own, j] * move
            for j in range(q * (q + 1) // 2):
                total = 0.0
                for own in rows:
                    total += on_m[j, own] * d_eta[c, own]
                d_m[t, j, c] = total

        # What Λ does directly.
        for c in range(n_cells):
            row, place = cell_rows[c], cell_columns[c]
            for j in range(q):
                for k in range(j + 1):
                    direct = M[j, place] * z_white[row, k] + M[k, place] * z_white[row, j]
                    d_m[t, j * (j + 1) // 2 + k, p + c] += direct * _share(j, k)
            for other in range(P):
                rest[p + c, other] += 2 * z_slope[row] * d_modes[t, place, other]
            for other in range(n_cells):
                for j in range(q):
                    rest[p + c, p + other] += z_z[row, cell_rows[other]] * M[j, place] * M[j, cell_columns[other]]
    for c in range(P):
        for own in range(n):
            weighted[c, own] = on_eta[own] * d_eta[c, own]
    for c in range(n_cells):
        for own in range(n):
            weighted[p + c, own] += 2 * Z[np.int64(first) + own, cell_rows[c]] * on_a[cell_columns[c], own]
