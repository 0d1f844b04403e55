"""The nearest positive semidefinite matrix, no more exactly than a step of the solver needs it."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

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
    unit = (block / size).astype(np.float32)
    if len(block) <= _MOST_FOR_PRODUCTS:
        absolute = unit @ _sign(unit, min(error / size, 1e-2))
        part = block / 2 + (absolute + absolute.T) * np.float64(size / 4)
        # Exact zeros are how the tuning knows that no task has left the common model.
        return part if np.vdot(part, part) > 4 * error**2 else np.zeros_like(part)
    return _from_eigenpairs(*_eigh_single(unit)) * np.float64(size)


def _from_eigenpairs(values: Floats, vectors: Floats) -> Floats:
    first = np.searchsorted(values, 0.0)
    half = vectors[:, first:] * np.sqrt(values[first:])
    return half @ half.T


def _sign(unit: Floats, error: float) -> Floats:
    """The matrix sign, by the Newton-Schulz iteration, each step scaled for the eigenvalues from ``least`` to 1.

    A smaller eigenvalue gets too small a sign, which costs the positive part less than a quarter of ``least``.
    """
    square = unit @ unit
    bound = float(np.vdot(square, square)) ** 0.25  # on the largest eigenvalue
    sign, least, scale = unit, min(4 * error / bound, 0.5), 1 / bound
    while True:
        low = max(least, _LEAST_IMAGE)
        stretch = (3 / (1 + low + low**2)) ** 0.5
        scale, least = scale * stretch, least * stretch
        square *= -(scale**3) / 2
        square.ravel()[:: len(unit) + 1] += 1.5 * scale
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
