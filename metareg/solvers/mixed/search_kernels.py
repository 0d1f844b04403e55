"""The compiled parts of the search for a covariance: ``criterion`` and ``newton`` say what they compute.

A small model spends its time between NumPy's calls and not in them, so ``search_small`` is the whole search for one.
Kernels that call each other share a file, since Numba's cache notices a change only in the caller's.
"""

from typing import Any, NamedTuple

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints

# This share of y's square is added to the residuals', so that an exact fit has a finite criterion.
RESIDUAL_FLOOR = 1e-14
HALVINGS = 30
ROUNDING = 1e-13  # of the criterion, as a share of its terms
# A component that takes fewer degrees of freedom than this from all tasks together is zero.
_NEGLIGIBLE = 1e-5
_FLAT = 1e-10  # curvature under this, where 1 is a parameter's own, is rounding: the data do not fix that direction
_LEAST_START = 0.01  # a first guess stays off the boundary, where the gradient in Λ vanishes


class Space(NamedTuple):
    """Covariances of a pattern, with the shared columns standing as one."""

    rows: Ints  # of each free entry
    columns: Ints
    edges: Ints  # of the blocks
    copies: Ints  # for each column of Z, the one that stands for it


@kernel
def _times(A: Floats, B: Floats) -> Floats:
    product = np.zeros((A.shape[0], B.shape[1]))
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            for c in range(B.shape[1]):
                product[i, c] += A[i, j] * B[j, c]
    return product


@kernel
def _cross(A: Floats, B: Floats) -> Floats:
    """AᵀB."""
    product = np.zeros((A.shape[1], B.shape[1]))
    for i in range(A.shape[0]):
        for j in range(A.shape[1]):
            for c in range(B.shape[1]):
                product[j, c] += A[i, j] * B[i, c]
    return product


@kernel
def _eigen(A: Floats, edges: Ints) -> tuple[Floats, Floats]:
    """Of a block diagonal matrix, which is overwritten, with each block's largest value first (Jacobi's method)."""
    values, V = np.empty(len(A)), np.zeros(A.shape)
    for block in range(len(edges) - 1):
        low, high = edges[block], edges[block + 1]
        for i in range(low, high):
            V[i, i] = 1.0
        for _ in range(50):
            turned = False
            for a in range(low, high):
                for b in range(a + 1, high):
                    if abs(A[a, b]) > 1e-16 * np.sqrt(abs(A[a, a] * A[b, b])) + 1e-150:
                        turned, half = True, (A[b, b] - A[a, a]) / 2
                        t = A[a, b] / (half + np.copysign(np.sqrt(half**2 + A[a, b] ** 2), half))
                        c = 1 / np.sqrt(1 + t * t)
                        first, second, s = A[a, a] - t * A[a, b], A[b, b] + t * A[a, b], t * c
                        for i in range(low, high):
                            A[a, i], A[b, i] = c * A[a, i] - s * A[b, i], s * A[a, i] + c * A[b, i]
                            V[i, a], V[i, b] = c * V[i, a] - s * V[i, b], s * V[i, a] + c * V[i, b]
                        for i in range(low, high):
                            A[i, a], A[i, b] = A[a, i], A[b, i]
                        A[a, a], A[b, b], A[a, b], A[b, a] = first, second, 0.0, 0.0
            if not turned:
                break
        for a in range(low, high):
            for b in range(a + 1, high):
                if A[b, b] > A[a, a]:
                    A[a, a], A[b, b] = A[b, b], A[a, a]
                    for i in range(low, high):
                        V[i, a], V[i, b] = V[i, b], V[i, a]
            values[a] = A[a, a]
    return values, V


@kernel
def _symmetric(space: Space, entries: Floats, beside: float) -> Floats:
    """The matrix with these free entries, times ``beside`` off the diagonal: a half for a gradient."""
    matrix = np.zeros((space.edges[-1], space.edges[-1]))
    for e in range(len(entries)):
        a, b = space.rows[e], space.columns[e]
        matrix[a, b] = matrix[b, a] = entries[e] * (1.0 if a == b else beside)
    return matrix


@kernel
def split(space: Space, entries: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of the nearest covariance to the matrix with these free entries."""
    values, vectors = _eigen(_symmetric(space, entries, 1.0), space.edges)
    for block in range(len(space.edges) - 1):
        for i in range(space.edges[block], space.edges[block + 1]):
            if values[i] < max(1e-15 * values[space.edges[block]], 0.0):
                values[i] = 0.0
    return values, vectors


@kernel
def root_of(space: Space, values: Floats, vectors: Floats) -> Floats:
    """A root of the covariance of all the columns."""
    size, factor = len(values), np.zeros((len(space.copies), len(space.copies)))
    for a in range(len(factor)):
        for b in range(size if a < size else 0):
            factor[a, b] = vectors[a, b] * np.sqrt(values[b])
        factor[a, a] = factor[space.copies[a], space.copies[a]]
    return factor


@kernel
def plain_start(space: Space) -> Floats:
    """The free entries of a covariance under which each effect varies half as much as the noise."""
    entries = np.zeros(len(space.rows))
    for e in range(len(entries)):
        entries[e] = 0.5 * (space.rows[e] == space.columns[e])
    entries[-1] /= len(space.copies) - space.edges[-1] + 1
    return entries


@kernel
def scored(space: Space, slopes: Any, df: float) -> tuple[Floats, Floats]:
    """From ``plain_start``, a step of Fisher's scoring in all the variances (Rao's MINQUE): exact on balanced data."""
    gradient, _, _, products, _, left, information = slopes
    m, matrix = len(left), information.copy()
    for e in range(m):
        for f in range(m):
            matrix[e, f] -= left[e] * left[f] / df
        matrix[e, e] += 1e-8 * (products[e, e] + 1)
    sizes, directions = _eigen(matrix, np.array([0, m]))
    change, residual, entries = np.zeros(m), 1.0, plain_start(space)
    for d in range(m):
        along = 0.0
        for e in range(m):
            along += directions[e, d] * gradient[e]
        for e in range(m):
            change[e] -= directions[e, d] * along / sizes[d]
    for e in range(m):
        residual -= left[e] * change[e] / df
    least = _LEAST_START * entries[-1]
    for e in range(m):
        entries[e] += change[e] / max(residual, _LEAST_START)
    values, vectors = split(space, entries)
    for i in range(len(values)):
        values[i] = max(values[i], least if i == len(values) - 1 else _LEAST_START / 2)
    return values, vectors


@kernel
def _squared(space: Space, values: Floats, vectors: Floats, step: Floats, share: float) -> Floats:
    """The free entries of ΛΛᵀ, for Λ = vectors (√values + share · step)."""
    inner, entries = np.zeros(vectors.shape), np.zeros(len(step))
    for e in range(len(step)):
        a, b = space.rows[e], space.columns[e]
        inner[a, b] = share * step[e] + (np.sqrt(values[a]) if a == b else 0.0)
    root = _times(vectors, inner)
    for e in range(len(step)):
        for c in range(len(root)):
            entries[e] += root[space.rows[e], c] * root[space.columns[e], c]
    return entries


@kernel
def stepped(
    space: Space, slopes: Any, values: Floats, vectors: Floats, step: Floats, share: float
) -> tuple[Floats, Floats]:
    """The covariance after this share of a step."""
    values, vectors = split(space, _squared(space, values, vectors, step, share))
    taken = _cross(vectors, _times(_symmetric(space, slopes[2], 0.5), vectors))
    for i in range(len(values)):
        if values[i] * taken[i, i] < _NEGLIGIBLE:
            values[i] = 0.0
    return values, vectors


@kernel
def newton_step(space: Space, slopes: Any, values: Floats, vectors: Floats) -> tuple[Floats, float, Floats]:
    """The step in Λ's entries, what it should gain, and S (m, m), where SᵀS is the sampling covariance of Ψ's."""
    gradient, by_entries, traces, products = slopes[0], slopes[1], slopes[2], slopes[3]
    rows, columns, m, V = space.rows, space.columns, len(gradient), vectors
    jacobian, scale, pull = np.empty((m, m)), np.empty(m), np.zeros(m)
    for a in range(m):
        for e in range(m):  # entry (i, j) of Λ moves Ψ along √value_j (v_i v_jᵀ + v_j v_iᵀ)
            i, j = rows[e], columns[e]
            jacobian[a, e] = np.sqrt(values[j]) * (V[rows[a], i] * V[columns[a], j] + V[rows[a], j] * V[columns[a], i])
            pull[e] += gradient[a] * jacobian[a, e]
    hessian, bending = _cross(jacobian, _times(by_entries, jacobian)), _times(_symmetric(space, gradient, 0.5), V)
    sizes, reach, bending = _times(products, jacobian), _times(_symmetric(space, traces, 0.5), V), _cross(V, bending)
    for e in range(m):  # each entry is measured by the size of the terms of its curvature, which may cancel in the sum
        size = 0.0
        for a in range(m):
            size += jacobian[a, e] * sizes[a, e]
        size = abs(size) + 1e-100
        for a in range(len(V)):
            size += 2 * abs(V[a, rows[e]] * reach[a, rows[e]])
        scale[e] = 1 / np.sqrt(size)
        for f in range(e + 1):
            bent = hessian[e, f] + 2 * bending[rows[e], rows[f]] * (columns[e] == columns[f])
            hessian[e, f] = hessian[f, e] = bent * scale[e] * scale[f]
    curvatures, directions = _eigen(hessian, np.array([0, m]))
    step, spread, gap, way = np.zeros(m), np.zeros((m, m)), 0.0, np.empty(m)
    for d in range(m):
        along = 0.0
        for e in range(m):
            way[e] = directions[e, d] * scale[e]
            along += pull[e] * way[e]
        length = -along / max(abs(curvatures[d]), _FLAT)
        gap -= along * length / 2
        if d == m - 1 and curvatures[d] < -_FLAT:  # downhill both ways: go as far as the fourth-order term says
            square, fourth = _squared(space, np.zeros(len(V)), V, way, 1.0), 0.0
            for e in range(m):
                for f in range(m):
                    fourth += 2 * square[e] * products[e, f] * square[f]
            length = np.copysign(np.sqrt(-curvatures[d] / (abs(fourth) + 1e-100)), length)
            gap -= curvatures[d] * length**2 / 4
        for e in range(m):
            step[e] += way[e] * length
            for a in range(m if curvatures[d] > _FLAT else 0):
                spread[d, a] += jacobian[a, e] * way[e] * np.sqrt(2 / curvatures[d])
    return step, gap, spread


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
def _inverse_root(first: Floats, second: Floats, df: float, reml: bool) -> tuple[float, Floats]:
    """Of the cross-products ``first + second``: their part of the criterion, and the upper triangular basis."""
    k, value = len(first), 0.0
    root, basis = np.zeros((k, k)), np.zeros((k, k))
    for j in range(k):
        for i in range(j + 1):
            rest = first[i, j] + second[i, j]
            for c in range(i):
                rest -= root[c, i] * root[c, j]
            root[i, j] = rest * basis[i, i] if i < j else np.sqrt(rest)
        if not 0 < root[j, j] < np.inf:
            return np.inf, basis
        value += 2 * np.log(root[j, j]) * (df if j == k - 1 else 1.0 * reml)
        basis[j, j] = 1 / root[j, j]
        for i in range(j):
            for c in range(i, j):
                basis[i, j] -= basis[i, c] * root[c, j] * basis[j, j]
    return value, basis


@kernel
def _point(data: Any, factor: Floats) -> tuple[float, Floats, Floats, Floats]:
    """``Criterion.at``: the criterion less its constant, the basis, and the whitened Z and heads."""
    Z, heads, within, starts, counts, _, df, reml = data
    white_Z, white = np.empty(Z.shape), np.empty(heads.shape)
    log_determinant = whiten_heads(Z, _times(Z, factor), heads, starts, counts, white_Z, white)
    value, basis = _inverse_root(within, _cross(white, white), df, reml)
    return value + log_determinant, basis, white_Z, white


@kernel
def _slopes(data: Any, point: Any, m: int) -> Any:
    """``Criterion.slopes``."""
    _, _, _, starts, counts, entries, df, reml = data
    H, y = _times(point[3], point[1]), len(point[1]) - 1
    moved, traces, products = np.zeros((m, len(H), y + 1)), np.zeros(m), np.zeros((m, m))
    apply_derivatives(point[2], H, starts, counts, entries[0], entries[1], entries[2], moved, traces, products)
    forms, gradient, left = np.zeros((m, y + 1, y + 1)), np.empty(m), traces.copy()
    hessian, information = np.empty((m, m)), np.empty((m, m))
    for e in range(m):
        form = _cross(H, moved[e])
        for a in range(y + 1):
            for b in range(y + 1):
                forms[e, a, b] = form[a, b]
            left[e] -= form[a, a] * (reml and a < y)
        gradient[e] = left[e] - df * form[y, y]
        for f in range(e + 1):
            own, fixed = 0.0, 0.0
            for i in range(len(H)):
                own += moved[e, i, y] * moved[f, i, y]
                for a in range(y):
                    fixed -= 2 * moved[e, i, a] * moved[f, i, a]
            for a in range(y):
                own -= form[a, y] * forms[f, a, y]
                for b in range(y):
                    fixed += form[a, b] * forms[f, a, b]
            products[f, e] = products[e, f]
            information[e, f] = information[f, e] = products[e, f] + fixed * reml
            hessian[e, f] = hessian[f, e] = df * (2 * own - form[y, y] * forms[f, y, y]) - information[e, f]
    return gradient, hessian, traces, products, forms, left, information


@kernel
def search_small(
    space: Space, entries: Any, Z: Floats, starts: Ints, heads: Floats, within: Floats, df: float, reml: bool,
    start: Floats, tol: float, most_steps: int,
) -> Any:  # fmt: skip
    """``newton.minimise``, for each of several responses' ``heads`` and ``within``. An empty ``start`` is none."""
    (n, _, k), m, q, counts = heads.shape, len(space.rows), Z.shape[1], np.ones(len(starts) - 1)
    factors, bases, all_forms = np.empty((n, q, q)), np.empty((n, k, k)), np.zeros((n, m, k, k))
    deviances, gaps, ranks, steps = np.empty(n), np.empty(n), np.zeros(n, np.int64), np.zeros(n, np.int64)
    for r in range(n):
        gram, rest = _cross(heads[r], heads[r]), within[r].copy()
        floor = RESIDUAL_FLOOR * (gram[-1, -1] + rest[-1, -1]) or 1e-100
        while True:
            rest[-1, -1] = within[r, -1, -1] + floor
            constant, inner = _inverse_root(gram, rest, df, reml)
            floor *= 10
            if constant < np.inf or not floor < np.inf:
                break
        data = Z, _times(heads[r], inner), _cross(inner, _times(rest, inner)), starts, counts, entries, df, reml
        values, vectors = split(space, start if len(start) else plain_start(space))
        point = _point(data, root_of(space, values, vectors))
        if len(start) and not point[0] < np.inf:
            values, vectors = split(space, plain_start(space))
            point = _point(data, root_of(space, values, vectors))
        guess, moving = not len(start), True
        while moving:
            slopes, moving = _slopes(data, point, m), guess
            step, gaps[r], spread = newton_step(space, slopes, values, vectors)
            for halving in range(1 if guess else HALVINGS * (gaps[r] > tol and steps[r] < most_steps)):
                new = (
                    scored(space, slopes, df) if guess else stepped(space, slopes, values, vectors, step, 0.5**halving)
                )
                trial = _point(data, root_of(space, new[0], new[1]))
                if trial[0] < point[0] + ROUNDING * (abs(point[0] + constant) + df) * (halving == 0):
                    (values, vectors), point, moving = new, trial, True
                    steps[r] += not guess
                    break
            guess = False
        deviances[r], factor, basis = constant + point[0], root_of(space, values, vectors), _times(inner, point[1])
        for a in range(q):
            ranks[r] += values[space.copies[a]] > 0
            for b in range(q):
                factors[r, a, b] = factor[a, b]
        for a in range(k):
            for b in range(k):
                bases[r, a, b] = basis[a, b]
                for d in range(m):
                    for e in range(m):
                        all_forms[r, d, a, b] += spread[d, e] * slopes[4][e, a, b]
    return deviances, bases, factors, all_forms, ranks, gaps, steps
