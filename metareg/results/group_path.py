"""The group solver for users who bring arrays: no formula, no intercept, no scaling."""

from typing import Any

import numpy as np
import pandas as pd

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.spread import check_reach
from metareg.errors import DataError, OptionError
from metareg.models.options import fraction, one_of
from metareg.results.paths import check_arrays, check_lams, require_finite, warn_of_gaps
from metareg.solvers.group.descent import PENALTIES, TWO_PARTS, solve_path
from metareg.solvers.group.problem import group_problem


def group_path(
    X: Any, y: Any, tasks: Any, lams: Any, *, penalty: str = "l12", tol: float = 1e-6, lam_sparse: Any = None
) -> Floats:
    """Minimise (1/2n) Σ (y - x·w_task)² plus a penalty of ``fit_group``, for each of ``lams``, in any order.

    ``tasks`` holds each row's label. Returns shape (len(lams), p, T), with the tasks in sorted order (a
    categorical's own order). For ``"dirty"`` and ``"shared"`` that is the sum of the two parts, and
    ``lam_sparse`` is one number or one for each of ``lams``; by default it is lam / √T. ``tol`` is the
    largest duality gap, as a share of the objective at zero.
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


def check_penalty(penalty: Any, lam_sparse: Any) -> None:
    if one_of("penalty", penalty, list(PENALTIES)) not in TWO_PARTS and lam_sparse is not None:
        raise OptionError(f'penalty="{penalty}" has no sparse part. Pass lam_sparse=None, or use "dirty" or "shared".')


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
