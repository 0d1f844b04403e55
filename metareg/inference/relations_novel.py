"""A new task under SPATS: the posterior mean, given that it departs from the mean task as the training tasks do.

The new task's residuals from the mean task's predictions are modelled as

    level + D c + an isotropic part + noise,

where D's columns are the training tasks' departures at the new rows. So a new task that resembles some training
tasks is drawn towards those. The variances come from the training tasks, and one is raised only if the new
rows contradict it.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from metareg._types import Floats

_RAISES = 4.0 ** np.arange(12)
_EVIDENCE = 2.0  # the log-likelihood that a raise must gain; each further factor of 4 costs a quarter of it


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
    best, chosen = np.inf, (1.0, prior.noise, 0.0)
    for raises in product(_RAISES, _RAISES[::2], _RAISES[::3]):
        factor, noise, level = raises[0], raises[1] * prior.noise, raises[2] * prior.level
        variances = noise + factor * values
        (yy, yu), (_, uu) = inside.T @ (inside / variances[:, None]) + rest / noise
        shift = level * yu / (1 + level * uu)
        log_det = np.log(variances).sum() + (len(root) - len(values)) * np.log(noise) + np.log1p(level * uu)
        cost = sum(_EVIDENCE * (1 + np.log2(each) / 8) for each in raises if each > 1)
        if (score := (yy - shift * yu + log_det) / 2 + cost) < best:
            best, chosen = score, (factor, noise, shift)
    factor, noise, shift = chosen
    return float(shift), factor * root * (vectors @ (inside @ [1.0, -shift] / (noise + factor * values)))
