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
from metareg.solvers.irls import Irls, Outcome, Step

_RAISES = 4.0 ** np.arange(12)
_PAIRS = ((0, 0), (0, 1), (1, 1))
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


def new_task_weights(
    values: Floats, vectors: Floats, residuals: Floats, root: Floats, prior: TaskPrior
) -> tuple[float, Floats]:
    """The shift in level, and weights a such that the rest of the posterior mean is Σ a_i cov(x, x_i).

    ``values`` and ``vectors`` are the non-zero eigenpairs of the rows' prior covariance, without level and
    noise, after multiplying rows and columns by ``root``, the square root of the row weights.
    """
    sides = np.column_stack([root * residuals, root])
    inside = vectors.T @ sides
    outside = sides - vectors @ inside
    rest = outside.T @ outside
    # Every choice of raises at once: the axes are for the slopes' variance, the noise and the level.
    raises = np.ix_(_RAISES, _RAISES[::2], _RAISES[::3])
    noise, level = raises[1] * prior.noise, raises[2] * prior.level
    variances = noise[..., None] + raises[0][..., None] * values
    yy, yu, uu = ((1 / variances) @ (inside[:, i] * inside[:, j]) + rest[i, j] / noise for i, j in _PAIRS)
    shifts = level * yu / (1 + level * uu)
    log_det = np.log(variances).sum(axis=-1) + (len(root) - len(values)) * np.log(noise) + np.log1p(level * uu)
    cost = sum(_EVIDENCE * (1 + np.log2(each) / 8) * (each > 1) for each in raises)
    best = np.unravel_index(np.argmin((yy - shifts * yu + log_det) / 2 + cost), shifts.shape)
    shift, variance = float(shifts[best]), variances[best[0], best[1], 0]
    return shift, _RAISES[best[0]] * root * (vectors @ (inside @ [1.0, -shift] / variance))


def new_task_weights_logistic(
    values: Floats, vectors: Floats, outcome: Outcome, mean: Floats, prior: TaskPrior
) -> tuple[float, Floats]:
    """The same for a binomial response, about the mean task's log odds. The eigenpairs are of unweighted rows."""
    root = np.column_stack([vectors * np.sqrt(values), np.full(len(mean), np.sqrt(prior.level))])
    identity = np.eye(root.shape[1])

    def ridge(weights: Floats, response: Floats, _: Floats) -> Step:
        coef = np.linalg.solve((root.T * weights) @ root + identity, root.T @ (weights * (response - mean)))
        return Step(coef, mean + root @ coef)

    goal = _GOAL * outcome.weights.sum()
    mode = Irls(outcome).solve(ridge, lambda coef: float(coef @ coef) / 2, np.zeros(len(identity)), mean, goal)
    return float(np.sqrt(prior.level) * mode.coef[-1]), vectors @ (mode.coef[:-1] / np.sqrt(values))
