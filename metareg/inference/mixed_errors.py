"""A fitted mixed model as least squares on whitened rows, for what should hold even if its variances are wrong."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import group_moments, totals, weighted_totals
from metareg._types import Floats, Ints
from metareg.inference.refit import Solution, from_products, refit
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.intercepts import Intercept
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sums import task_sums

_LEVEL = 0.05
_MOST_LEVERAGE = 0.5
_FAR = 1e3  # standard deviations from zero, past which a column would pass for a copy of the ones


@dataclass(frozen=True, eq=False)
class Jackknife:
    """The fixed effects' errors from the spread between tasks. NaN if aliased, or if one task decides."""

    vcov: Floats
    df: Floats


def _working(rows: MixedRows, model: MixedModel) -> tuple[Floats, Floats]:
    """The weights, and the response less its offset, of the linear model at the fit."""
    weights, response = model.family.working(rows.y, rows.link(model.coef, *model.all_effects))
    weights = weights if rows.weights is None else weights * rows.weights
    return weights, response if rows.offset is None else response - rows.offset


def _whitened(rows: MixedRows, model: MixedModel, *more: Floats) -> Floats:
    weights, response = _working(rows, model)
    return rows.covariance(model.pattern, model.variances, weights).whiten(np.column_stack([rows.X, *more, response]))


def _units(rows: MixedRows) -> tuple[Ints, int]:
    return (rows.tasks, rows.n_tasks) if rows.units is None else (rows.units, int(rows.units.max()) + 1)


def whitened_rows(rows: MixedRows, model: MixedModel, *more: Floats) -> TaskRows:
    """X, any ``more`` columns, and the working response, with the weights used up."""
    white, (units, n_units) = _whitened(rows, model, *more), _units(rows)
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
    quick = _beside_means(rows, model, means[:, both])
    if quick is not None and (np.abs(quick.estimate[both] - model.coef[both]) <= model.errors[both]).all():
        return both[:0]
    found, p = refit(whitened_rows(rows, model, means[:, both][rows.tasks]), Intercept.NONE), rows.X.shape[1]
    significant = np.abs(found.estimate[p:]) > found.half_width(1 - _LEVEL, len(both))[p:]
    return both[significant & (np.abs(found.estimate[both] - model.coef[both]) > model.errors[both])]


def _beside_means(rows: MixedRows, model: MixedModel, means: Floats) -> Solution | None:
    """The slopes with the tasks' ``means`` as further columns, where the tasks' sums will do.

    Such a column is in each task a multiple of the random intercept's, and so lies in the heads alone.
    """
    if rows.is_tied or not rows.Z.shape[1] or (rows.Z[:, 0] != 1).any():
        return None
    (weights, response), p = _working(rows, model), rows.X.shape[1]
    sums = task_sums(rows.X, rows.Z, response, rows.tasks, rows.n_tasks, weights)
    Z, white = sums.whitened(covariance_root(model.relative_covariance))
    heads = np.column_stack([white[:, :p], means[sums.tasks] * Z[:, :1], white[:, p]])
    products, own = heads.T @ heads, np.r_[:p, -1]
    products[np.ix_(own, own)] += sums.within
    return from_products(products)


def jackknife_bound(rows: MixedRows, model: MixedModel) -> Floats:
    """At least each of the ``jackknife``'s variances, and close to it where tasks are many, in a fifth of the time.

    A task of leverage h whose pull is g moves the whitened estimate by g, and by at most |g| h / (1 − h) more.
    """
    white, (units, n_units) = _whitened(rows, model), _units(rows)
    if (solution := from_products(white.T @ white)) is None:
        return np.full(len(model.coef), np.inf)
    root = np.linalg.cholesky(solution.inverse)
    A = white[:, :-1] @ root
    leverage = totals(units, np.einsum("ij,ij->i", A, A), n_units)
    if leverage.max() > _MOST_LEVERAGE:
        return np.full(len(model.coef), np.inf)
    pulls = weighted_totals(units, white @ np.append(-solution.estimate, 1), A, n_units)
    more = np.linalg.norm(pulls * (leverage / (1 - leverage))[:, None])
    return (np.linalg.norm(pulls @ root.T, axis=0) + more * np.linalg.norm(root, axis=1)) ** 2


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
