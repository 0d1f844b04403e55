"""Predictions from a mixed model, and their limits."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats
from metareg.families import Family
from metareg.families.mixture import mixture_quantiles
from metareg.groupings import Grouping
from metareg.mixed.model import MixedModel
from metareg.mixed.posterior import AnyPosterior, Ends, JointPosterior
from metareg.noise import Noise

_QUANTILE_NODES = 200  # equally likely values of the linear predictor, over which a count's distribution is mixed
_BATCH = 200  # rows whose nodes fit the cache


@dataclass(frozen=True, eq=False)
class Uncertain:
    """Linear predictors without offset, the variance of their errors, and that variance's degrees of freedom."""

    link: Floats
    variance: Floats
    df: Floats
    fresh: Floats | float = 1.0
    """The share of a new row's noise that the rows before it do not foretell."""


@dataclass(frozen=True, eq=False)
class Targets:
    """Rows to predict, which are taken to have this ``weight``."""

    X: Floats
    groupings: tuple[Grouping, ...]  # the task first; a level that the model has not seen is -1
    noise: Noise | None = None
    weight: float = 1.0

    def weights(self, model: MixedModel) -> Floats | float:
        return self.weight * (1.0 if self.noise is None else self.noise.precisions(model.noise))


def typical_task(model: MixedModel, X: Floats) -> Uncertain:
    """For a task whose random effects are zero: only the fixed effects are uncertain."""
    return Uncertain(X @ model.coef, ((X @ model.vcov_root) ** 2).sum(axis=1), model.contrast_df(X))


def _carried(model: MixedModel, rows: Targets, ends: Ends | None) -> tuple[Floats, Floats]:
    """Each row's correlation with the last one of its task, if it comes later; and that times its own SD."""
    tasks = rows.groupings[0].codes
    if ends is None or rows.noise is None or rows.noise.times is None:
        return np.zeros(len(tasks)), np.zeros(len(tasks))
    gaps = rows.noise.times - ends.times[tasks]
    later = (tasks >= 0) & (gaps > 0)
    correlations = rows.noise.correlations(model.noise, np.where(later, gaps, np.inf))
    return correlations, np.where(later, correlations / np.sqrt(rows.weights(model)), 0.0)


def scores(model: MixedModel, rows: Targets, posterior: AnyPosterior | None = None) -> Floats:
    """For the training levels, or for those of ``posterior``. An unknown level's effects count as zero."""
    posterior = model.posterior if posterior is None else posterior
    link = rows.X @ model.coef
    for grouping, effects in zip(rows.groupings, posterior.all_effects, strict=True):
        if (known := grouping.codes >= 0).any():
            link += np.where(known, grouping.by_row(effects), 0.0)
    if posterior.ends is not None:
        link += _carried(model, rows, posterior.ends)[1] * posterior.ends.residuals[rows.groupings[0].codes]
    return link


def uncertain(model: MixedModel, rows: Targets, posterior: AnyPosterior | None = None) -> Uncertain:
    """``scores`` with their errors: those of β and its pull on the known effects, of those, and of unknown levels."""
    posterior = model.posterior if posterior is None else posterior
    link, X, (task, *others) = scores(model, rows, posterior), rows.X, rows.groupings
    correlations, carried = _carried(model, rows, posterior.ends)
    if posterior.ends is not None:
        X = X - carried[:, None] * posterior.ends.X[task.codes]
        task = replace(task, Z=task.Z - carried[:, None] * posterior.ends.Z[task.codes])
    own: Floats = np.zeros(len(X))
    if isinstance(posterior, JointPosterior):
        X, own = posterior.given_levels(X, [task, *others])
    elif (task.codes >= 0).any():
        X, own = posterior.given(X, task.Z, task.codes, model.relative_covariance)
    variance = model.sigma**2 * own + ((X @ model.vcov_root) ** 2).sum(axis=1)
    parts = [
        np.where(rows.codes < 0, rows.variances(each.covariance), 0.0)
        for rows, each in zip(rows.groupings, model.components, strict=True)
    ]
    parts[0] = parts[0] + variance
    variance, df = sum(parts[1:], parts[0]), np.full(len(X), _task_df(model))
    if model.others:  # Satterthwaite's, as each grouping's variance rests on its own levels
        noise = sum(part**2 / max(each.n_tasks - 1, 1) for part, each in zip(parts, model.components, strict=True))
        df = np.divide(variance**2, noise, out=df, where=variance > 0)
    return Uncertain(link, variance, df, 1 - correlations**2)


def link_limits(uncertain: Uncertain, confidence: float) -> tuple[Floats, Floats]:
    """Limits for the linear predictor. The inverse link turns them into limits for the mean."""
    from scipy.special import stdtrit

    half = stdtrit(uncertain.df, (1 + confidence) / 2) * np.sqrt(uncertain.variance)
    return uncertain.link - half, uncertain.link + half


def with_noise(model: MixedModel, uncertain: Uncertain, weights: Floats | float = 1.0) -> Uncertain:
    """For a new Gaussian row of this weight, where ``uncertain`` is for its mean."""
    noise = model.sigma**2 / weights * uncertain.fresh
    noise_df = max(model.n_rows - len(model.coef) - model.posterior.degrees_of_freedom, 1.0)
    total = uncertain.variance + noise
    return Uncertain(uncertain.link, total, total**2 / (uncertain.variance**2 / uncertain.df + noise**2 / noise_df))


def response_limits(
    model: MixedModel, uncertain: Uncertain, confidence: float, weights: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """Limits for a new response, with any offset already in ``uncertain.link``. Binomial weights count trials."""
    if model.family.linear:
        return link_limits(with_noise(model, uncertain, weights), confidence)
    return limits_over_link(model.family, uncertain, confidence, weights)


def limits_over_link(
    family: Family, uncertain: Uncertain, confidence: float, weights: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """The same outside the Gaussian family: quantiles of the response, mixed over its linear predictor."""
    from scipy.special import stdtrit

    known = np.isfinite(uncertain.link) & np.isfinite(uncertain.variance)
    trials = np.broadcast_to(weights if family.has_trials else 1.0, known.shape)
    nodes = stdtrit(uncertain.df.min(initial=np.inf), (np.arange(_QUANTILE_NODES) + 0.5) / _QUANTILE_NODES)
    limits, shares = np.full((2, len(known)), np.nan), np.array([1 - confidence, 1 + confidence]) / 2
    for rows in np.array_split(np.flatnonzero(known), len(known) // _BATCH + 1):
        means = family.inverse(uncertain.link[rows, None] + np.sqrt(uncertain.variance[rows, None]) * nodes)
        limits[:, rows] = mixture_quantiles(family, means, trials[rows], shares) / trials[rows]
    return limits[0], limits[1]


def _task_df(model: MixedModel) -> float:
    """The variances between tasks rest on this many degrees of freedom at most."""
    if not model.pattern.n_columns:
        return float(model.n_rows - len(model.coef)) if model.family.linear else np.inf
    return max(model.n_tasks - 1.0, 1.0)
