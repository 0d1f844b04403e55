"""The training tasks' own slopes, and how far their predicted means may be from the true ones."""

from collections.abc import Iterator

import numpy as np

from metareg._moments import CHUNK_CELLS, in_use
from metareg._types import Floats, Ints
from metareg.inference.refit import Refit
from metareg.inference.shrinkage.spread import Variation, departures, marginal_covariance, own_noise, residuals
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.intercepts import Intercept
from metareg.solvers.free_terms import inverse_root

# What the other predictors hide is sought in a sample of tasks with about this many values.
_MOST_CELLS = 8 * CHUNK_CELLS


def _known_tasks(rows: TaskRows, refit: Refit, intercept: Intercept) -> Iterator[tuple[Ints, Floats, Floats]]:
    """The rows that inform the training tasks' slopes: a task's own intercept takes its mean away."""
    if intercept.by_task:
        return residuals(rows.batches, refit.estimate)
    offset = rows.centre @ np.append(-refit.estimate, 1) * intercept.common
    return residuals(rows.with_means(np.append(np.zeros(len(refit.estimate)), offset), False), refit.estimate)


def task_deviations(rows: TaskRows, refit: Refit, variation: Variation, intercept: Intercept) -> Floats:
    """Each training task's posterior mean δ, shape (k, T)."""
    deviations = np.zeros((len(refit.estimate), len(rows.sizes)))
    for tasks, whole, e in _known_tasks(rows, refit, intercept):
        used, Z = in_use(whole)
        spread = Z * variation.variances[1:][used]
        pull = np.linalg.solve(marginal_covariance(spread, Z, variation.noise), e[:, :, None])
        deviations[np.arange(len(deviations))[used, None], tasks] = np.einsum("mr,mrk->km", pull[:, :, 0], spread)
    return deviations


def known_task_variance(
    X: Floats, tasks: Ints, rows: TaskRows, refit: Refit, variation: Variation, intercept: Intercept
) -> tuple[Floats, Floats]:
    """The variance of the predicted mean at rows ``X`` of the training ``tasks``, and their tasks' noise."""
    prior = variation.new_task[1:, 1:]
    if intercept.by_task:
        X = X - rows.means[tasks, :-1]
        variance = variation.noise / rows.weight[tasks]
    else:
        variance = np.full(len(X), variation.unsure[0, 0])
    variance += ((X @ prior) * X).sum(axis=1)
    noise = np.empty(len(X))
    order = np.argsort(tasks, kind="stable")
    starts = np.searchsorted(tasks[order], np.arange(len(rows.sizes) + 1))
    for ids, Z, e in _known_tasks(rows.of(np.unique(tasks)), refit, intercept):
        levels = own_noise(Z, e, rows.sizes[ids] - intercept.by_task, prior, variation)
        for t, B, level in zip(ids, departures(Z, e, prior, variation.noise)[1], levels, strict=True):
            own = order[starts[t] : starts[t + 1]]
            variance[own] -= ((X[own] @ B.T) ** 2).sum(axis=1)
            noise[own] = level
    return np.maximum(variance, 0), noise


def with_own_levels(
    X: Floats, tasks: Ints, rows: TaskRows, refit: Refit, variation: Variation
) -> tuple[Floats, Floats]:
    """Each row's mean if its task had a level of its own, and that level's variance."""
    centre = rows.centre
    coef = np.append(((rows.means - centre) @ np.append(-refit.estimate, 1)).mean(), refit.estimate)
    own = np.tile(coef, (len(rows.sizes), 1))
    for ids, Z, e in residuals(rows.of(np.unique(tasks)).with_means(centre, True), coef):
        own[ids] += departures(Z, e, variation.new_task, variation.noise)[0]
    means = centre[-1] + own[tasks, 0] + np.einsum("ij,ij->i", X - centre[:-1], own[tasks, 1:])
    level = variation.variances[0]
    return means, level * variation.noise / (variation.noise + level * rows.weight[tasks])


def hidden_variance(X: Floats, y: Floats, tasks: Ints, weights: Floats, support: Ints, scale: Floats) -> float:
    """How much of what the ``support`` leaves of a row's variance may be the work of X's other columns.

    Effects too weak to be selected, and slopes that vary around zero, pass for noise, yet are part of a row's mean.
    They show as residuals that are alike where those columns are: over all rows, or within tasks.
    """
    others = np.setdiff1d(np.arange(X.shape[1]), support)
    if not len(others):
        return 0.0
    at = np.flatnonzero(tasks % -(-X.size // _MOST_CELLS) == 0)
    present, codes = np.unique(tasks[at], return_inverse=True)
    rows = task_rows(X[at] / scale, y[at], codes, weights[at], len(present))
    pooled = np.concatenate([batch.reshape(-1, batch.shape[2]) for _, batch in rows.batches])
    basis = pooled[:, support] @ inverse_root(pooled[:, support].T @ pooled[:, support])
    rest = pooled[:, np.append(others, -1)]
    rest -= basis @ (basis.T @ rest)
    free = rows.sizes - 1
    if free.sum() <= basis.shape[1]:
        return 0.0
    ends = np.cumsum([batch.shape[0] * batch.shape[1] for _, batch in rows.batches])
    by_task = [
        (free[ids], part.reshape(len(ids), -1, rest.shape[1]))
        for (ids, _), part in zip(rows.batches, np.split(rest, ends[:-1]), strict=True)
    ]
    size = float((rest[:, :-1] ** 2).sum() / free.sum())
    return size * max(_slope_variance(by_task), _slope_variance([(free.sum()[None] - basis.shape[1], rest[None])]))


def _slope_variance(groups: list[tuple[Ints, Floats]]) -> float:
    """By moments, for slopes drawn afresh in each group: stacks of rows [X e], with their degrees of freedom.

    An estimate that is too low costs more coverage than one as much too high gains. So it is raised by its standard
    error, though never more than doubled, which leaves data with no sign of such slopes alone.
    """
    excess = size = chance = 0.0
    for free, rows in groups:
        X, e, df = rows[:, :, :-1], rows[:, :, -1], np.maximum(free, 1)
        gram = X @ X.transpose(0, 2, 1) if X.shape[1] < X.shape[2] else X.transpose(0, 2, 1) @ X
        trace, noise = np.einsum("mrr->m", gram), (e**2).sum(axis=1) / df
        uneven = np.where(df > 1, np.maximum((gram**2).sum(axis=(1, 2)) - trace**2 / df, 0), 0)
        excess += float((np.einsum("mr,mrk->mk", e, X) ** 2).sum() - trace @ noise)
        size += float(uneven.sum())
        chance += float(2 * uneven @ (noise**2 * df / (df + 2)))
    if excess <= 0 or size <= 0:
        return 0.0
    return (excess + min(excess, chance**0.5)) / size
