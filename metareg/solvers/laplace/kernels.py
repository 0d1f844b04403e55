"""Laplace's approximation with its exact first and second derivatives, a task at a time.

Rows are sorted by task, and task t has rows ``starts[t]`` to ``starts[t + 1]``. With a_i = Λᵀz_i and the linear
predictor η_i = fixed_i + a_i·u, a task adds to the criterion

    Σ w_i loss(y_i, η_i) + |u|²/2 + log det(M)/2,    M = I + Σ ω_i a_i a_iᵀ,

at the u that minimises the first two terms, whose Hessian is H = I + Σ h_i a_i a_iᵀ. The family gives each row's
score r, curvature h and weight ω, and their derivatives in η, all times w. The adjoint v = H⁻¹ ∂(log det(M)/2)/∂u
carries the mode's movement into the derivatives.

``width`` has length q. If it is a tuple, Numba compiles that q apart and unrolls the loops over it. ``starts`` is
unsigned, which spares each access a test for a negative index.
"""

from collections.abc import Sized

import numpy as np

from metareg._jit import kernel
from metareg._types import Bools, Floats, Ints

# A mode is found when Newton would move no η or u by more than this. The value and gradient allow for that last step.
MODE_TOLERANCE = 1e-6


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
def step_modes(
    A: Floats, r: Floats, h: Floats, starts: Ints, width: Sized, arrived: Bools,
    eta: Floats, modes: Floats, steps: Floats, by_h: Floats,
) -> None:  # fmt: skip
    """One step of Newton's method on the u of each task that has not ``arrived``, which moves ``eta`` too.

    A task arrives when its step is too small to take. That goes to ``steps`` (T, q), and H's whitener to ``by_h``.
    """
    q = len(width)
    H, step = np.zeros((q, q)), np.zeros(q)
    for t in range(len(starts) - 1):
        if arrived[t]:
            continue
        rows = range(starts[t], starts[t + 1])
        for j in range(q):
            step[j] = -modes[t, j]
            for k in range(j + 1):
                H[j, k] = j == k
        for i in rows:
            for j in range(q):
                step[j] += r[i] * A[i, j]
                for k in range(j + 1):
                    H[j, k] += h[i] * A[i, j] * A[i, k]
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
            arrived[t] = True
            for j in range(q):
                steps[t, j] = step[j]
                for k in range(j + 1):
                    by_h[t, j, k] = H[j, k]
            continue
        # Each loss has |third derivative| <= second derivative, so a step damped in this way always descends.
        damping = (1 + np.log(largest)) / largest if largest > 1 else 1.0
        for j in range(q):
            modes[t, j] += damping * step[j]
            for i in rows:
                eta[i] += A[i, j] * damping * step[j]


@kernel
def value_and_gradient(
    A: Floats, Z: Floats, r: Floats, h: Floats, omega: Floats, omega_1: Floats, starts: Ints, width: Sized,
    modes: Floats, steps: Floats, by_h: Floats,
    by_m: Floats, adjoints: Floats, leverage: Floats, along: Floats, by_eta: Floats, by_factor: Floats,
) -> float:  # fmt: skip
    """The criterion less the rows' losses, from what ``step_modes`` left.

    It fills M's whiteners ``by_m`` (T, q, q), the ``adjoints`` (T, q), each row's ``leverage`` aᵀM⁻¹a and its a·v,
    ``along``, and the gradients in the fixed part of η, ``by_eta`` (n), and in Λ, ``by_factor`` (q, q).
    """
    q = len(width)
    M, H, v, solved = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    value = 0.0
    for t in range(len(starts) - 1):
        rows = range(starts[t], starts[t + 1])
        for j in range(q):
            v[j] = 0.0
            for k in range(j + 1):
                M[j, k], H[j, k] = j == k, by_h[t, j, k]
        for i in rows:
            for j in range(q):
                for k in range(j + 1):
                    M[j, k] += omega[i] * A[i, j] * A[i, k]
        _whitener(M, width)
        own = 0.0
        for i in rows:
            square = 0.0
            for j in range(q):
                white = 0.0
                for k in range(j + 1):
                    white += M[j, k] * A[i, k]
                square += white * white
            pull = omega_1[i] * square / 2
            leverage[i], by_eta[i] = square, pull - r[i]
            for j in range(q):
                v[j] += pull * A[i, j]
                own += (pull - r[i] / 2) * A[i, j] * steps[t, j]
        _solve(H, v, width)
        for j in range(q):
            own += modes[t, j] * (modes[t, j] + steps[t, j]) / 2 - np.log(M[j, j])
            v[j] -= steps[t, j]
            adjoints[t, j] = v[j]
            for k in range(j + 1):
                by_m[t, j, k] = M[j, k]
        value += own
        for i in rows:
            along[i] = 0.0
            for j in range(q):
                along[i] += A[i, j] * v[j]
                solved[j] = A[i, j]
            _solve(M, solved, width)
            by_eta[i] -= h[i] * along[i]
            for k in range(q):
                slope = by_eta[i] * modes[t, k] + r[i] * v[k] + omega[i] * solved[k]
                for j in range(q):
                    by_factor[j, k] += Z[i, j] * slope
    return value


@kernel
def _share(j: int, k: int) -> float:
    """tr(K²)/2 counts the square of an entry below the diagonal once, and half of one on it."""
    return np.sqrt(0.5) if j == k else 1.0


@kernel
def hessian_terms(
    X: Floats, A: Floats, Z: Floats, starts: Ints, width: Sized, cell_rows: Ints, cell_columns: Ints,
    r: Floats, h: Floats, omega: Floats, omega_1: Floats, by_eta: Floats,
    modes: Floats, adjoints: Floats, by_h: Floats, by_m: Floats,
    d_modes: Floats, d_eta: Floats, on_a: Floats, d_m: Floats, rest: Floats,
) -> None:  # fmt: skip
    """The parts of the Hessian in β and the given cells of Λ, P directions in all, for a run of T tasks.

    X is (p, n), and the arrays by task begin with the run. The Hessian is the symmetric part of

        d_eta (on_eta d_eta + 2 z on_a)ᵀ + d_modesᵀ d_modes − d_mᵀ d_m + rest,

    where ``d_eta`` (P, the run's rows) and ``d_modes`` (T, q, P) are total derivatives, and ``d_m`` (T, q(q+1)/2, P)
    is that of M, whitened. A change in a row's η moves the gradient in η by on_eta, and that in a by ``on_a``.
    ``rest`` (P, P) is added to.
    """
    q = len(width)
    p, n_cells, (P, n), first = len(X), len(cell_rows), d_eta.shape, starts[0]
    M, H, white, solved = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    z_white, z_z, z_slope, z_score = np.zeros((q, q)), np.zeros((q, q)), np.zeros(q), np.zeros(q)
    # What a change in a row's η does to the mode's equation, and to M.
    on_mode, on_m = np.empty((q, n)), np.empty((q * (q + 1) // 2, n))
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
            for j in range(q):
                white[j], solved[j] = 0.0, A[i, j]
                for k in range(j + 1):
                    white[j] += M[j, k] * A[i, k]
            _solve(M, solved, width)
            for j in range(q):
                on_mode[j, own] = -h[i] * A[i, j]
                on_a[j, own] = omega_1[i] * solved[j] - h[i] * adjoints[t, j]
                z_slope[j] += by_eta[i] * Z[i, j]
                z_score[j] += r[i] * Z[i, j]
                for k in range(q):
                    z_white[j, k] += omega[i] * Z[i, j] * white[k]
                    z_z[j, k] += omega[i] * Z[i, j] * Z[i, k]
                for k in range(j + 1):
                    on_m[j * (j + 1) // 2 + k, own] = omega_1[i] * white[j] * white[k] * _share(j, k)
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
