"""A new task under SPATS: the posterior mean, given that it departs from the mean task as the training tasks do.

The new task's residuals from the mean task's predictions are modelled as

    level + D c + an isotropic part + noise,

where D's columns are the training tasks' departures at the new rows. So a new task that resembles some training
tasks is drawn towards those. The variances come from the training tasks, and one is raised only if the new
rows contradict it. A binomial response has the same prior on its log odds, and takes the posterior's mode.
"""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats
from metareg.solvers.glm.irls import Irls, Outcome, Step

_RAISES = 4.0 ** np.arange(12)
_EVIDENCE = 2.0  # the log-likelihood that a raise must gain; each further factor of 4 costs a quarter of it
_GOAL = 1e-14  # the duality gap, for each trial, at which a mode counts as found


@dataclass(frozen=True)
class TaskPrior:
    """Variances of the noise, of a task's level, and of the isotropic part for each unit of kernel."""

    noise: float
    level: float
    isotropic: float


def task_prior(noise: float, levels: Floats | None, sizes: Floats, departure: float, kernel: float) -> TaskPrior:
    """``levels`` are the tasks' mean predictions, where they have intercepts. ``departure`` is the mean square
    of D and ``kernel`` the mean of k(x, x), over the training rows."""
    level = 0.0
    if levels is not None:
        seen = float(np.var(levels, ddof=1)) if len(levels) > 1 else 100 * noise
        level = max(seen - noise * float(np.mean(1 / sizes)), 0.1 * seen, 0.01 * noise)
    return TaskPrior(noise, level, max(departure / 2, 0.01 * noise) / kernel if kernel > 0 else 0.0)


def _times(stack: Floats, vectors: Floats) -> Floats:
    return np.einsum("mij,mj->mi", stack, vectors)


def new_task_weights(
    values: Floats, vectors: Floats, residuals: Floats, root: Floats, prior: TaskPrior
) -> tuple[Floats, Floats]:
    """For m tasks of n rows: the shifts in level, and weights a (m, n) that make the rest Σ a_i cov(x, x_i).

    ``values`` (m, r) and ``vectors`` (m, n, r) are eigenpairs of the rows' prior covariance, without level and
    noise, after multiplying rows and columns by ``root``, the square root of the row weights.
    """
    (m, n, r), each = vectors.shape, np.arange(len(values))
    sides = np.stack([root * residuals, root], axis=2)
    inside = vectors.transpose(0, 2, 1) @ sides
    outside = sides - vectors @ inside
    # Every choice of raises at once. The axes are for the task, the slopes' variance, the noise and the level.
    raises = np.ix_(_RAISES, _RAISES[::2], _RAISES[::3])
    noise, level = raises[1] * prior.noise, raises[2] * prior.level
    variances = noise + raises[0] * values[:, None, None]
    products, rest = (side[..., [0, 0, 1]] * side[..., [0, 1, 1]] for side in (inside, outside))
    forms = (1 / variances) @ products[:, None] + rest.sum(axis=1)[:, None, None] / noise
    yy, yu, uu = np.split(forms, 3, axis=3)
    shifts = level * yu / (1 + level * uu)
    log_det = np.log(variances).sum(axis=3, keepdims=True) + (n - r) * np.log(noise) + np.log1p(level * uu)
    cost = sum(_EVIDENCE * (1 + np.log2(factor) / 8) * (factor > 1) for factor in raises)
    scores = (yy - shifts * yu + log_det) / 2 + cost
    i, j, k = np.unravel_index(scores.reshape(m, -1).argmin(axis=1), scores.shape[1:])
    shift = shifts[each, i, j, k]
    parts = (values > 0) * (inside[..., 0] - shift[:, None] * inside[..., 1]) / variances[each, i, j]
    return shift, _RAISES[i, None] * root * _times(vectors, parts)


def new_task_weights_logistic(
    values: Floats, vectors: Floats, outcome: Outcome, mean: Floats, prior: TaskPrior
) -> tuple[Floats, Floats]:
    """The same for a binomial response, about the mean task's log odds. The eigenpairs are of unweighted rows."""
    levels = np.full((*mean.shape, 1), np.sqrt(prior.level))
    root = np.concatenate([vectors * np.sqrt(values[:, None]), levels], axis=2)
    identity = np.eye(root.shape[2])

    def ridge(weights: Floats, response: Floats, _: Floats) -> Step:
        weighted = root.transpose(0, 2, 1) * weights.reshape(len(root), 1, -1)
        pull = _times(weighted, response.reshape(mean.shape) - mean)
        coef = np.linalg.solve(weighted @ root + identity, pull[..., None])[..., 0]
        return Step(coef, (mean + _times(root, coef)).ravel())

    start, goal = np.zeros((len(root), len(identity))), _GOAL * outcome.weights.sum()
    mode = Irls(outcome).solve(ridge, lambda coef: float(np.sum(coef**2)) / 2, start, mean.ravel(), goal).coef
    parts = mode[:, :-1] / np.sqrt(np.where(values > 0, values, np.inf))
    return np.sqrt(prior.level) * mode[:, -1], _times(vectors, parts)
