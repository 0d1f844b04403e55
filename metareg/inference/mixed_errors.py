"""A fitted mixed model as least squares on whitened rows, for what should hold even if its variances are wrong."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import group_moments
from metareg._types import Floats, Ints
from metareg.inference.refit import refit
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.intercepts import Intercept
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows

_LEVEL = 0.05
_FAR = 1e3  # standard deviations from zero, past which a column would pass for a copy of the ones


@dataclass(frozen=True, eq=False)
class Jackknife:
    """The fixed effects' errors from the spread between tasks. NaN if aliased, or if one task decides."""

    vcov: Floats
    df: Floats


def whitened_rows(rows: MixedRows, model: MixedModel, more: Floats | None = None) -> TaskRows:
    """X, any ``more`` columns, and the working response, with the weights used up."""
    weights, response = model.family.working(rows.y, rows.link(model.coef, *model.all_effects))
    if rows.weights is not None:
        weights = weights * rows.weights
    if rows.offset is not None:
        response = response - rows.offset
    columns = np.column_stack([rows.X, response] if more is None else [rows.X, more, response])
    white = rows.covariance(model.pattern, model.variances, weights).whiten(columns)
    units, n_units = (rows.tasks, rows.n_tasks) if rows.units is None else (rows.units, int(rows.units.max()) + 1)
    return task_rows(white[:, :-1], white[:, -1], units, np.ones(len(white)), n_units)


def confounded_columns(rows: MixedRows, model: MixedModel) -> Ints:
    """The columns of X whose task means predict the tasks' levels, which biases their slopes (Mundlak's test).

    One is named if its mean is significant among all that were tried, and allowing for it moves the slope by more
    than a standard error.
    """
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    means, within, _ = group_moments(rows.X, rows.tasks, weights, rows.n_tasks)
    between = means.var(axis=0) * weights.sum()
    both = np.flatnonzero((within > 1e-12 * between) & (between > 1e-12 * within) & ~model.aliased)
    if not len(both) or rows.n_tasks <= len(both) + 2:
        return both[:0]
    found, p = refit(whitened_rows(rows, model, means[:, both][rows.tasks]), Intercept.NONE), rows.X.shape[1]
    significant = np.abs(found.estimate[p:]) > found.half_width(1 - _LEVEL, len(both))[p:]
    return both[significant & (np.abs(found.estimate[both] - model.coef[both]) > model.errors[both])]


def jackknife(rows: MixedRows, model: MixedModel) -> Jackknife:
    """Leave out one task at a time, at the fitted variances and, outside the Gaussian family, the final weights."""
    p, kept = len(model.coef), np.flatnonzero(~model.aliased)
    vcov, df = np.full((p, p), np.nan), np.full(p, np.nan)
    if not len(kept):
        return Jackknife(vcov, df)
    X = rows.X[:, kept]
    means = X.mean(axis=0)
    shift = np.where(np.abs(means) > _FAR * X.std(axis=0), means, 0.0) * (X[:, 0] == 1).all()
    shift[0] = 0.0
    X -= shift
    # With the fixed part as an offset, the response is the residual, whose errors are the same.
    residual, zeros = replace(rows, X=X, offset=rows.link(model.coef)), np.zeros(len(kept))
    found = refit(whitened_rows(residual, replace(model, coef=zeros)), Intercept.NONE, full=True)
    assert found.covariance is not None
    unshift = np.eye(len(kept))
    unshift[0] -= shift
    known = np.where((unshift != 0) @ np.isnan(found.error), np.nan, 1.0)
    vcov[np.ix_(kept, kept)] = unshift @ np.nan_to_num(found.covariance) @ unshift.T * np.outer(known, known)
    df[kept] = found.term_df * known
    return Jackknife(vcov, df)
