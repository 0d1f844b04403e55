"""The mixed model on a selected support, as least squares on whitened rows."""

import numpy as np

from metareg._moments import group_moments
from metareg._types import Floats, Ints
from metareg.inference.mixed.model import MixedModel, MixedRows
from metareg.inference.refit import refit
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.intercepts import Intercept
from metareg.solvers.mixed.whiten import whiten

_LEVEL = 0.05


def whitened_rows(rows: MixedRows, model: MixedModel, more: Floats | None = None) -> TaskRows:
    """X, any ``more`` columns, and the working response, with the weights used up."""
    weights, response = model.family.working(rows.y, rows.link(model.coef, model.effects))
    if rows.weights is not None:
        weights = weights * rows.weights
    if rows.offset is not None:
        response = response - rows.offset
    columns = np.column_stack([rows.X, response] if more is None else [rows.X, more, response])
    white = whiten(columns, rows.Z, rows.tasks, weights, model.relative_covariance)
    return task_rows(white[:, :-1], white[:, -1], rows.tasks, np.ones(len(white)), rows.n_tasks)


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


def equivalent_rows(rows: TaskRows, q: int, intercept: bool, mean_weight: float) -> MixedRows:
    """Rows with the same weighted sums in each task as those that ``rows`` of [Z X y] stand for.

    Each centred row becomes two, on either side of its task's mean. Only the number of rows is lost.
    """
    values, tasks, weights = [], [], []
    for own, batch in rows.batches:
        height, weight = batch.shape[1], rows.weight[own]
        step = batch * np.sqrt(height / weight)[:, None, None]
        values.append((rows.means[own, None] + np.concatenate([step, -step], axis=1)).reshape(-1, batch.shape[2]))
        tasks.append(np.repeat(own, 2 * height))
        weights.append(np.repeat(weight * mean_weight / (2 * height), 2 * height))
    both = np.concatenate(values)
    X = np.column_stack([np.ones((len(both), int(intercept))), both[:, q:-1]])
    return MixedRows(X, both[:, :q], both[:, -1], np.concatenate(tasks), len(rows.sizes), np.concatenate(weights))
