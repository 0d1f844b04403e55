"""Predictions from a mixed model, and their limits."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats, Ints
from metareg.families import Family
from metareg.mixed.model import MixedModel
from metareg.mixed.posterior import Posterior

_QUANTILE_NODES = 200  # equally likely values of the linear predictor, over which a count's distribution is mixed
_PRECISION = 1e-5  # of a limit for a measurement, relative


@dataclass(frozen=True, eq=False)
class Uncertain:
    """Linear predictors without offset, the variance of their errors, and that variance's degrees of freedom."""

    link: Floats
    variance: Floats
    df: Floats


def typical_task(model: MixedModel, X: Floats) -> Uncertain:
    """For a task whose random effects are zero: only the fixed effects are uncertain."""
    return Uncertain(X @ model.coef, ((X @ model.vcov_root) ** 2).sum(axis=1), model.contrast_df(X))


def unseen_task(model: MixedModel, X: Floats, Z: Floats) -> Uncertain:
    """For a new task, of which no row is known."""
    variance = ((X @ model.vcov_root) ** 2).sum(axis=1) + between_variance(model, Z)
    return Uncertain(X @ model.coef, variance, np.full(len(X), _task_df(model)))


def known_task(model: MixedModel, X: Floats, Z: Floats, tasks: Ints, posterior: Posterior | None = None) -> Uncertain:
    """For training tasks, or for the new tasks of ``posterior``. The error in β counts, and its pull on the effects."""
    posterior = model.posterior if posterior is None else posterior
    moved, own = posterior.given(X, Z, tasks, model.relative_covariance)
    link = X @ model.coef + np.einsum("ij,ij->i", Z, posterior.effects[tasks])
    variance = model.sigma**2 * own + ((moved @ model.vcov_root) ** 2).sum(axis=1)
    return Uncertain(link, variance, np.full(len(X), _task_df(model)))


def between_variance(model: MixedModel, Z: Floats) -> Floats:
    """The variance of each row's linear predictor from task to task."""
    return np.einsum("ij,ij->i", Z @ model.covariance, Z)


def link_limits(uncertain: Uncertain, confidence: float) -> tuple[Floats, Floats]:
    """Limits for the linear predictor. The inverse link turns them into limits for the mean."""
    from scipy.special import stdtrit

    half = stdtrit(uncertain.df, (1 + confidence) / 2) * np.sqrt(uncertain.variance)
    return uncertain.link - half, uncertain.link + half


def with_noise(model: MixedModel, uncertain: Uncertain, weights: Floats | float = 1.0) -> Uncertain:
    """For a new Gaussian row of this weight, where ``uncertain`` is for its mean."""
    noise = model.sigma**2 / weights
    noise_df = max(model.n_rows - len(model.coef) - model.posterior.degrees_of_freedom, 1.0)
    total = uncertain.variance + noise
    return Uncertain(uncertain.link, total, total**2 / (uncertain.variance**2 / uncertain.df + noise**2 / noise_df))


def response_limits(
    model: MixedModel, uncertain: Uncertain, confidence: float, weights: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """Limits for a new response, with any offset already in ``uncertain.link``. Binomial weights count trials."""
    if model.family.linear:
        return link_limits(with_noise(model, uncertain, weights), confidence)
    from scipy.special import stdtrit

    known = np.isfinite(uncertain.link) & np.isfinite(uncertain.variance)
    trials = np.broadcast_to(weights if model.family.has_trials else 1.0, known.shape)
    nodes = stdtrit(_task_df(model), (np.arange(_QUANTILE_NODES) + 0.5) / _QUANTILE_NODES)
    limits = np.full((2, len(known)), np.nan)
    for rows in np.array_split(np.flatnonzero(known), len(known) // 2000 + 1):
        means = model.family.inverse(uncertain.link[rows, None] + np.sqrt(uncertain.variance[rows, None]) * nodes)
        for side, share in enumerate(((1 - confidence) / 2, (1 + confidence) / 2)):
            limits[side, rows] = _mixture_quantile(model.family, means, trials[rows], share) / trials[rows]
    return limits[0], limits[1]


def _mixture_quantile(family: Family, means: Floats, trials: Floats, share: float) -> Floats:
    """The least value whose distribution function, averaged over a row's rising ``means``, reaches ``share``."""
    ends = family.quantile(share, np.minimum(means[:, [0, -1]], 1e12), trials=trials[:, None]).T * trials
    low, high = np.rint(ends) if family.discrete else ends
    while len(rows := np.flatnonzero(low * (1 + _PRECISION * (not family.discrete)) < high)):
        middle = (low[rows] + high[rows]) // 2 if family.discrete else (low[rows] + high[rows]) / 2
        reached = family.below(middle[:, None], means[rows], trials[rows, None]).mean(axis=1) >= share
        high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached] + family.discrete
    return low


def _task_df(model: MixedModel) -> float:
    """The variances between tasks rest on this many degrees of freedom at most."""
    if not model.pattern.n_columns:
        return float(model.n_rows - len(model.coef)) if model.family.linear else np.inf
    return max(model.n_tasks - 1.0, 1.0)
