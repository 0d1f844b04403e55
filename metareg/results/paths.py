"""The solvers for users who bring arrays: no formula, no intercept, no scaling."""

import warnings
from typing import Any

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.errors import ConvergenceWarning, DataError, OptionError
from metareg.models.options import fraction
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss


def _floats(values: Any, name: str) -> Floats:
    try:
        if np.iscomplexobj(values):
            raise TypeError
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{name} must be a dense array of real numbers.") from None


def check_arrays(X: Any, y: Any) -> tuple[Floats, Floats]:
    """Shapes and types. ``require_finite`` checks the values."""
    X, y = _floats(X, "X"), _floats(y, "y")
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise DataError(f"X must have shape (n, p) and y shape (n,), neither empty; they have {X.shape} and {y.shape}.")
    return X if X.flags.forc else np.ascontiguousarray(X), y


def require_finite(X: Floats, y: Floats) -> None:
    for name, values in (("X", X), ("y", y)):
        if not np.isfinite(values).all():
            at = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
            raise DataError(f"{name}{list(at)} is {values[at]}. Drop or fill such values first.")


def check_lams(lams: Any) -> tuple[Floats, Ints]:
    """The distinct values in decreasing order, and where each given one is among them."""
    lams = np.atleast_1d(_floats(lams, "lams"))
    if lams.ndim != 1 or not len(lams) or not ((lams > 0) & (lams < np.inf)).all():
        raise OptionError("lams must be one or more positive numbers.")
    if (lams[1:] < lams[:-1]).all():
        return lams, np.arange(len(lams))
    distinct, at = np.unique(-lams, return_inverse=True)
    return -distinct, at


def warn_of_gaps(lams: Floats, gap: Floats, converged: Bools) -> None:
    if not converged.all():
        worst = int(np.argmax(gap))
        warnings.warn(
            f"The solver did not converge at {(~converged).sum()} of {len(lams)} values of lam; the largest duality "
            f"gap is {gap[worst]:.1e}, at {lams[worst]:.3g}. Use larger lams or tol, or scale the columns.",
            ConvergenceWarning,
            stacklevel=3,
        )


def lasso_path(X: Any, y: Any, lams: Any, *, tol: float = 1e-6) -> Floats:
    """Minimise (1/2n) ‖y - Xw‖² + λ‖w‖₁ for each of ``lams``, in any order. Returns shape (len(lams), p).

    ``tol`` is the largest duality gap, as a share of the objective at w = 0.
    """
    X, y = check_arrays(X, y)
    lams, at = check_lams(lams)
    loss = RowLoss(X, y)
    # X'y shows a bad value without another pass over X, unless BLAS skipped its row for a zero in y.
    if not (np.isfinite(loss.xty).all() and np.isfinite(loss.yty) and np.isfinite(X[y == 0]).all()):
        require_finite(X, y)
        raise DataError("X or y holds values too large to square. Change their units.")
    path = solve_lasso(loss, lams, fraction("tol", tol))
    warn_of_gaps(lams, path.gap, path.converged)
    return path.dense(X.shape[1])[at]
