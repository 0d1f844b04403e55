"""The solvers for users who bring arrays: no formula, no intercept, no scaling."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import fraction
from metareg._runtime import serial_blas
from metareg._types import Bools, Floats, Ints
from metareg.design.spread import check_reach
from metareg.errors import ConvergenceWarning, DataError, OptionError
from metareg.models.group.spec import check_penalty
from metareg.solvers.group.descent import TWO_PARTS, solve_path
from metareg.solvers.group.problem import group_problem
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.pilot import piloted_loss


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
    """Minimise (1/2n) ‖y - Xw‖² + λ‖w‖₁, with no intercept or scaling.

    Parameters
    ----------
    X : array (n, p)
    y : array (n,)
    lams : list of float
        In any order.
    tol : float
        The largest duality gap, as a share of the objective at w = 0.

    Returns
    -------
    array (len(lams), p)

    Examples
    --------
    >>> import metareg as mr
    >>> mr.lasso_path([[1, 0], [0, 1]], [3, 1], [1.0]).round(6).tolist()
    [[1.0, 0.0]]
    """
    X, y = check_arrays(X, y)
    lams, at = check_lams(lams)
    loss = piloted_loss(X, y, lams[-1])
    # X'y shows a bad value without another pass over X, unless BLAS skipped its row for a zero in y.
    if not (np.isfinite(loss.xty).all() and np.isfinite(loss.yty) and np.isfinite(X[y == 0]).all()):
        require_finite(X, y)
        raise DataError("X or y holds values too large to square. Change their units.")
    path = solve_lasso(loss, lams, fraction("tol", tol))
    warn_of_gaps(lams, path.gap, path.converged)
    return path.dense(X.shape[1])[at]


def group_path(
    X: Any, y: Any, tasks: Any, lams: Any, *, penalty: str = "l12", tol: float = 1e-6, lam_sparse: Any = None
) -> Floats:
    """Minimise (1/2n) Σ (y - x·w_task)² plus a penalty of ``fit_group``, with no intercept or scaling.

    Parameters
    ----------
    X, y, lams, tol
        As for ``lasso_path``.
    tasks : array (n,)
        Each row's label.
    penalty : {"l12", "l1inf", "dirty", "shared"}
    lam_sparse : float or list of float, optional
        For ``"dirty"`` and ``"shared"``: one number, or one for each of ``lams``. By default lam / √T.

    Returns
    -------
    array (len(lams), p, T)
        With the tasks in sorted order, or a categorical's own. For two parts, their sum.

    Examples
    --------
    >>> import metareg as mr
    >>> mr.group_path([[1], [1]], [3, 4], ["a", "b"], [0.5]).round(3).tolist()
    [[[2.4, 3.2]]]
    """
    check_penalty(penalty, lam_sparse)
    tol = fraction("tol", tol)
    X, y = check_arrays(X, y)
    distinct, at = check_lams(lams)
    lams, codes = distinct[at], _task_codes(tasks, len(y))
    n_tasks = int(codes.max()) + 1
    sparse = _sparse_lams(lam_sparse, lams, n_tasks) if penalty in TWO_PARTS else np.full(len(lams), np.inf)
    reach = np.abs([[X.min(), X.max()], [y.min(), y.max()]]).max(axis=1)
    if not np.isfinite(reach).all():
        require_finite(X, y)
    check_reach(reach, ["X", "y"])

    path, gaps = np.zeros((len(lams), X.shape[1], n_tasks)), np.empty(len(lams))
    order = np.lexsort((-sparse, -lams))
    with serial_blas:
        points = zip(lams[order], sparse[order], strict=True)
        for step, solution in zip(order, solve_path(group_problem(X, y, codes), penalty, points, tol), strict=True):
            path[step], gaps[step] = solution.coef, solution.gap
    warn_of_gaps(lams, gaps, gaps <= tol)
    return path


def _task_codes(tasks: Any, n: int) -> Ints:
    try:
        labels = pd.Series(tasks if np.ndim(tasks) == 1 else ())
        codes = pd.factorize(labels, sort=True)[0]
    except (TypeError, ValueError):
        raise DataError("tasks must hold labels of one kind, such as numbers or text.") from None
    if len(codes) != n:
        raise DataError(f"tasks must have shape ({n},), a label for each row of X; it has {np.shape(tasks)}.")
    if codes.min() < 0:
        raise DataError(f"tasks[{codes.argmin()}] is missing. Drop that row, or give it a label.")
    return codes


def _sparse_lams(lam_sparse: Any, lams: Floats, n_tasks: int) -> Floats:
    if lam_sparse is None:
        return lams / np.sqrt(n_tasks)
    try:
        distinct, at = check_lams(lam_sparse)
        return np.broadcast_to(distinct[at], lams.shape)
    except ValueError:
        raise OptionError("lam_sparse must be a positive number, or one for each of lams.") from None
