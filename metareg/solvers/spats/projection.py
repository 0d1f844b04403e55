"""The nearest positive semidefinite matrix, no more exactly than a step of the solver needs it."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats

_SINGLE = 3e-6  # the relative error that single precision can be trusted to keep
_MOST_FOR_PRODUCTS = 160  # rows; from about here an eigendecomposition is the quicker
_LEAST_IMAGE = 0.05  # no step of the sign iteration folds a large eigenvalue nearer to zero, where rounding would tell


def positive_part(block: Floats, error: float) -> Floats:
    """``block`` is symmetric. The result may be off by a few times ``error``, in the Frobenius norm."""
    size = float(np.sqrt(np.vdot(block, block)))
    if not error > _SINGLE * size or not size:
        values, vectors = np.linalg.eigh(block)  # NumPy's eigh lets other threads run, and SciPy's does not
        return _from_eigenpairs(values, vectors)
    if len(block) <= _MOST_FOR_PRODUCTS:
        return _by_products(block, size, error)
    return _from_eigenpairs(*_eigh_single((block / size).astype(np.float32))) * np.float64(size)


def _from_eigenpairs(values: Floats, vectors: Floats) -> Floats:
    first = np.searchsorted(values, 0.0)
    half = vectors[:, first:] * np.sqrt(values[first:])
    return half @ half.T


@kernel
def _by_products(block: Floats, size: float, error: float) -> Floats:
    """Half of the block and its absolute value, which is the block times its sign."""
    n = len(block)
    unit, part = np.empty((n, n), np.float32), np.empty((n, n))
    for i in range(n):
        for j in range(n):
            unit[i, j] = block[i, j] / size
    absolute, squares = unit @ _sign(unit, min(error / size, 1e-2)), 0.0
    for i in range(n):
        for j in range(n):
            part[i, j] = block[i, j] / 2 + (absolute[i, j] + absolute[j, i]) * size / 4
            squares += part[i, j] ** 2
    # Exact zeros are how the tuning knows that no task has left the common model.
    return part if squares > 4 * error**2 else np.zeros((n, n))


@kernel
def _sign(unit: Floats, error: float) -> Floats:
    """The matrix sign, by the Newton-Schulz iteration, each step scaled for the eigenvalues from ``least`` to 1.

    A smaller eigenvalue gets too small a sign, which costs the positive part less than a quarter of ``least``.
    """
    square, bound = unit @ unit, 0.0
    for value in square.ravel():
        bound += value * value
    bound **= 0.25  # on the largest eigenvalue
    sign, least, scale = unit, min(4 * error / bound, 0.5), 1 / bound
    while True:
        low = max(least, _LEAST_IMAGE)
        stretch = (3 / (1 + low + low**2)) ** 0.5
        scale, least = scale * stretch, least * stretch
        entries, factor = square.ravel(), np.float32(-(scale**3) / 2)
        for i in range(len(entries)):
            entries[i] *= factor
        for i in range(len(square)):
            square[i, i] += 1.5 * scale
        sign, least, scale = sign @ square, least * (3 - least**2) / 2, 1.0
        if 1 - least <= error:
            return sign
        square = sign @ sign


@cache
def _ssyevd() -> Any:
    """LAPACK's routine through ctypes, which lets other threads run. NumPy would work in double precision."""
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_lapack", "ssyevd")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(address)


def _eigh_single(matrix: Floats) -> tuple[Floats, Floats]:
    """Of a symmetric, contiguous matrix in single precision, which is overwritten."""
    n = len(matrix)
    values, work = np.empty(n, np.float32), np.empty(2 * n * n + 70 * n + 1, np.float32)
    integers = np.empty(5 * n + 3, np.intc)
    order, n_work, n_integers, failed = (np.array([size], np.intc) for size in (n, len(work), len(integers), 0))
    arrays = (order, matrix, order, values, work, n_work, integers, n_integers, failed)
    _ssyevd()(b"V", b"L", *(array.ctypes.data for array in arrays))
    if failed[0]:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return values, matrix.T
