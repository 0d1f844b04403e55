"""How SPATS sees the design's columns: scaled, and perhaps through a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg.errors import OptionError
from metareg.solvers.spats.loss import cholesky
from metareg.solvers.spats.rows import inner_products

_STRIP = 512


@dataclass(frozen=True, eq=False)
class Features:
    """The design's ``columns``, each divided by its ``scale``.

    ``centre`` is their mean and ``spread`` the sum of their variances, both after scaling.
    """

    columns: Ints
    scale: Floats
    centre: Floats
    spread: float

    def scaled(self, X: Any) -> Any:
        if isinstance(X, np.ndarray):
            return np.ascontiguousarray(X[:, self.columns]) / self.scale
        X = X[:, self.columns]
        X.data = X.data / self.scale[X.indices]
        return X

    def centred_products(self, left: Any, right: Any) -> Floats:
        """Inner products of scaled rows about the centre. Sparse rows stay sparse."""
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            return inner_products(left - self.centre, right - self.centre)
        products = inner_products(left, right)
        products -= (left @ self.centre)[:, None]
        products -= right @ self.centre - self.centre @ self.centre
        return products

    def centred_squares(self, rows: Any) -> Floats:
        if isinstance(rows, np.ndarray):
            return np.sum((rows - self.centre) ** 2, axis=1)
        return np.ravel(rows.multiply(rows).sum(axis=1)) - 2 * (rows @ self.centre) + self.centre @ self.centre

    def kernel(self, kernel: Any, left: Any, right: Any) -> Floats:
        """The kernel between two sets of scaled rows."""
        if callable(kernel):
            return _call(kernel, left, right)
        matrix = self.centred_products(left, right)
        if kernel == "poly":
            matrix /= self.spread
            matrix += 1
            return np.power(matrix, 3, out=matrix)
        matrix *= 2
        matrix -= self.centred_squares(left)[:, None]
        matrix -= self.centred_squares(right)
        matrix /= self.spread
        return np.exp(matrix, out=matrix)


@dataclass(frozen=True, eq=False)
class Expansion:
    """Functions x ↦ Σ_i coef[i, :] k(x, rows[i]), on scaled rows."""

    rows: Any
    coef: Floats

    def at(self, features: Features, kernel: Any, X: Any) -> Floats:
        """A column a function; NaN for a row of the design ``X`` with a missing value."""
        scaled = features.scaled(X)
        values = np.full((X.shape[0], self.coef.shape[1]), np.nan)
        complete = np.flatnonzero(~np.isnan(scaled @ np.ones(scaled.shape[1])))
        for start in range(0, len(complete), _STRIP):
            part = complete[start : start + _STRIP]
            values[part] = features.kernel(kernel, scaled[part], self.rows) @ self.coef
        return values


def _call(kernel: Any, left: Any, right: Any) -> Floats:
    wanted = (left.shape[0], right.shape[0])
    contract = "kernel(A, B) must take two matrices of rows and return the len(A) by len(B) matrix of its values"
    try:
        matrix = kernel(left.copy(), right.copy())
        matrix = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise OptionError(f"{contract}, but it failed: {error}") from error
    if matrix.shape != wanted:
        raise OptionError(f"{contract}: here {wanted}, not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise OptionError("The kernel returned a value that is missing or infinite.")
    return matrix


def check_kernel_matrix(matrix: Floats) -> None:
    size = float(np.abs(matrix).max())
    if np.abs(matrix - matrix.T).max() > 1e-6 * size:
        raise OptionError("The kernel is not symmetric: kernel(A, B) must be the transpose of kernel(B, A).")
    shifted = matrix.copy()
    shifted[np.diag_indices(len(matrix))] += 1e-10 * len(matrix) * size
    try:
        cholesky(shifted)
    except np.linalg.LinAlgError:
        raise OptionError(
            "The kernel is zero or not positive semidefinite on these rows, so the fit has no minimum. "
            'It must measure similarity, not distance; "rbf" and "poly" always qualify.'
        ) from None
