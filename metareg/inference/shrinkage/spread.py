"""How far a least-squares fit's tasks spread about it: rough, pooled variances for drawing them together.

This is no likelihood's maximum, and so no setting of the mixed engine, whose posterior it uses. It holds the refit's
coefficients, draws the slopes' variances toward their average, and takes any number of slopes on two rows a task.

The model is y = (b + u) + (x - centre)·(w + δ) + noise, where each task draws u and each δ_j independently
from normal distributions around zero, and its noise variance from a log-normal one.
Covariances here are over (u, δ), in that order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metareg._moments import in_use
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.refit import Refit, t_quantile
from metareg.inference.shrinkage.spread_tests import Inverted, level_p_value, slope_p_values, within_evidence
from metareg.inference.task_rows import Batch, TaskRows
from metareg.intercepts import Intercept
from metareg.mixed.posterior import gaussian_posterior
from metareg.solvers.mixed.sums import TaskSums

# This many tasks fix the variances to a few percent, so no more are used for them.
MOST_TASKS = 5_000
# Each slope's variance is drawn towards the slopes' average, as if by this many more tasks.
_POOLING = 2.0
# Noise below this share of the response's variance would leave the solves without accuracy.
_LEAST_NOISE = 1e-10
# Past this many slopes, each pass for their own variances costs as much as the refit, and few rows inform each.
_MOST_SLOPES = 100
# What varies within tasks by less than this share of its standard deviation is constant there, but for rounding.
_ROUNDING = 1e-10
# The chance of saying that levels vary when they do not, and the same for any of the slopes.
_FALSE_ALARM = 0.05

Data = list[tuple[Ints, Floats, Floats]]
"""Stacks of tasks: their rows' number, their columns Z and their residuals."""
Spectra = list[tuple[Floats, Floats]]
"""The eigenvalues and eigenvectors of each ZZ'."""


@dataclass(frozen=True, eq=False)
class Variation:
    centre: Floats
    noise: float
    """The variance of a row of mean weight."""
    noise_spread: float
    """The standard deviation of the logarithm of the tasks' own noise variances."""
    variances: Floats
    unsure: Floats
    """The covariance of the error in the common intercept and slopes."""
    task_df: int
    row_df: int
    p_values: Floats | None = None
    """That the level and each slope do not vary; NaN for what cannot. None in a fit that the first release saved."""

    @property
    def from_first_release(self) -> bool:
        """Such a fit goes on giving the intervals that it gave."""
        return self.p_values is None

    @property
    def has_slope(self) -> Bools:
        """The predictors with a slope for each task: not those that are constant within tasks, or held fixed."""
        return np.ones(len(self.centre), dtype=bool) if self.p_values is None else ~np.isnan(self.p_values[1:])

    @property
    def task_sd(self) -> Floats:
        return np.where(self.has_slope, np.sqrt(self.variances[1:]), np.nan)

    @property
    def shown(self) -> Bools | None:
        """Whether the data show that the level, and each slope, varies. None where that was not tested."""
        if self.p_values is None:
            return None
        return self.p_values * np.append(1, np.full(len(self.centre), self.has_slope.sum())) < _FALSE_ALARM

    @property
    def new_task(self) -> Floats:
        """The covariance of a new task's departure from the estimated common model."""
        return np.diag(self.variances) + self.unsure

    def half_width(self, variance: Floats, confidence: float, noise: Floats | float = 0.0) -> Floats:
        """Of a t interval for a mean with this ``variance``, or for a row with ``noise`` (Satterthwaite's df)."""
        if self.row_df < 1:
            return np.full_like(variance, np.nan)
        total = np.maximum(variance + noise, np.finfo(float).tiny)
        df = 1 / ((variance / total) ** 2 / max(self.task_df, 1) + (noise / total) ** 2 / self.row_df + 1e-9)
        return np.sqrt(total) * t_quantile((1 + confidence) / 2, df)


def residuals(batches: Iterable[Batch], coef: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Each batch's tasks, predictors, and what ``coef`` leaves of its response."""
    for tasks, rows in batches:
        checkpoint()
        yield tasks, rows[:, :, :-1], rows[:, :, -1] - rows[:, :, :-1] @ coef


def estimate_variation(rows: TaskRows, refit: Refit, intercept: Intercept, sd: Floats, fixed: Bools) -> Variation:
    """Maximum likelihood around the refit. ``sd`` is each predictor's scale, and the ``fixed`` slopes do not vary."""
    n_tasks, n, constant = len(rows.sizes), int(rows.sizes.sum()), intercept.present
    centre, squares = rows.centre * constant, rows.within
    offsets = (rows.means - centre) @ np.append(-refit.estimate, 1)
    total = (squares[-1] + rows.weight @ (rows.means[:, -1] - centre[-1]) ** 2) / n or 1.0
    between = np.sqrt(squares[:-1] / n) <= _ROUNDING * sd
    varying = np.append(True, ~between & ~fixed)
    chosen = np.arange(n_tasks)
    if n_tasks > MOST_TASKS:  # evenly through the tasks' offsets, which does not depend on their labels
        chosen = np.argsort(offsets)[((np.arange(MOST_TASKS) + 0.5) * n_tasks / MOST_TASKS).astype(int)]
    share, slopes = len(chosen) / n_tasks, varying[1:]

    # From here on the response is the residual, over the root of ``total``, and the predictors are standardised.
    sample, scale = rows.of(chosen) if share < 1 else rows, np.append(sd[slopes], np.sqrt(total))
    batches = tuple((tasks, _scaled(Z, slopes, e, scale)) for tasks, Z, e in residuals(sample.batches, refit.estimate))
    means = np.column_stack([(rows.means - centre)[:, :-1][:, slopes], offsets - offsets.mean() * constant]) / scale
    slopes_unsure = (np.diag(refit.inverse) * sd**2)[slopes]
    found = _estimate(TaskRows(batches, means, rows.weight, rows.sizes), refit.rank * share, constant, slopes_unsure)

    noise, variances, p_values = found.noise * total, np.zeros(len(varying)), np.full(len(varying), np.nan)
    variances[varying], p_values[varying] = found.variances * total / np.append(1, sd[slopes]) ** 2, found.p_values
    if n_tasks == 1:  # nothing is known of other tasks' intercepts, so a new one's own rows must decide
        variances = np.append(1e3 * constant * total, np.zeros(len(sd)))
    unsure = np.diag(variances / n_tasks)
    unsure[0, 0] += constant * noise / n
    # The tasks' levels, as well as the noise, blur the effect of a predictor that is constant within them.
    blur = np.sqrt(noise + between * variances[0] * (rows.weight @ rows.weight) / rows.weight.sum())
    unsure[1:, 1:] += refit.inverse * np.outer(blur, blur)
    row_df = round(n - found.spent / share)
    return Variation(centre[:-1], noise, found.noise_spread, variances, unsure, n_tasks - 1, row_df, p_values)


def _scaled(Z: Floats, wanted: Bools, e: Floats, scale: Floats) -> Floats:
    rows = np.empty((*e.shape, len(scale)))
    np.multiply(Z if wanted.all() else Z[:, :, wanted], 1 / scale[:-1], out=rows[:, :, :-1])
    rows[:, :, -1] = e / scale[-1]
    return rows


class _Estimate(NamedTuple):
    noise: float
    noise_spread: float
    variances: Floats
    p_values: Floats
    spent: float
    """Degrees of freedom."""


def _estimate(rows: TaskRows, rank: float, constant: bool, slopes_unsure: Floats) -> _Estimate:
    """Of residuals, from the tasks that have batches. ``slopes_unsure`` is in units of the noise."""
    order, k = np.concatenate([tasks for tasks, _ in rows.batches]), rows.means.shape[1] - 1
    n_tasks, n, offsets = len(order), int(rows.sizes[order].sum()), rows.means[order, -1]
    within = [(rows.sizes[tasks] - 1, batch[:, :, :-1], batch[:, :, -1]) for tasks, batch in rows.batches]
    wide = k > _MOST_SLOPES and n - n_tasks > 2 * rank
    if wide:
        spectra = _spectra(within)
        noise, shared, spent = _shared_variance(within, spectra, n - n_tasks, n_tasks, rank)
        variances, spent = np.append(0, np.full(k, shared)), spent + n_tasks
        inverted: Inverted = [
            (*part, (vectors / (noise + shared * values[:, None])) @ vectors.transpose(0, 2, 1))
            for part, (values, vectors) in zip(within, spectra, strict=True)
        ]
        noise_spread = _noise_spread(inverted, noise)
    else:
        whole = rows.with_means(np.zeros(k + 1), True)
        data = [(rows.sizes[tasks], batch[:, :, :-1], batch[:, :, -1]) for tasks, batch in whole]
        noise, variances, spent = _fixed_point(data, n, n_tasks, rank, constant)
        noise_spread = _noise_spread(_inverted(data, noise, variances), noise)
        inverted = _inverted(within, noise, variances[1:])
    evidence = within_evidence(inverted, variances[1:])
    # A task's slopes move its mean as far as its predictors lie from the centre.
    precision = 1 / (noise / rows.weight[order] + rows.means[order, :-1] ** 2 @ (variances[1:] + noise * slopes_unsure))
    slopes = slope_p_values(evidence)
    if wide:  # the level, and slopes that clearly stand out from the others, get their own variance after all
        own = np.flatnonzero(slopes * k < _FALSE_ALARM)
        if len(own):
            score, information = evidence.score[:, own], evidence.information[:, own]
            theirs = _own_variances(score, information)
            shrunk = theirs / (1 + theirs * information)
            learnt, rest = float((shrunk * information).sum()), _less(within, own, shrunk * score)
            noise, variances[1:], spent = _shared_variance(rest, spectra, n - n_tasks, n_tasks, rank + learnt)
            variances[1 + own], spent = theirs, spent + n_tasks
        variances[0] = constant * _own_variances((offsets * precision)[:, None], precision[:, None])[0]
    level = level_p_value(offsets, precision, variances[0], evidence) if constant else np.nan
    return _Estimate(noise, noise_spread, variances, np.append(level, slopes), spent)


def _less(data: Data, columns: Ints, slopes: Floats) -> Data:
    """With what the tasks' ``slopes`` on some ``columns`` explain taken from the residuals."""
    parts = np.split(slopes, np.cumsum([len(Z) for _, Z, _ in data])[:-1])
    return [
        (sizes, Z, e - np.einsum("mrk,mk->mr", Z[:, :, columns], part))
        for (sizes, Z, e), part in zip(data, parts, strict=True)
    ]


def _precision(Z: Floats, noise: float, variances: Floats) -> Floats:
    return np.linalg.inv((Z * variances) @ Z.transpose(0, 2, 1) + noise * np.eye(Z.shape[1]))


def _inverted(data: Data, noise: float, variances: Floats) -> Inverted:
    return [(sizes, Z, e, _precision(Z, noise, variances)) for sizes, Z, e in data]


def _noise_spread(data: Inverted, noise: float) -> float:
    """By moments: how much more the tasks' residual sums of squares vary than one noise level explains."""
    excess = size = 0.0
    for sizes, Z, e, inverse in data:
        left = noise * inverse
        folded = sizes - Z.shape[1]  # rows that compression folded into the others
        df = np.einsum("mrr->m", left) + folded
        squares = ((left @ e[:, :, None]) ** 2).sum(axis=(1, 2)) / noise
        chance = 2 * ((left**2).sum(axis=(1, 2)) + folded)
        excess += float(((squares - df) ** 2 - chance).sum())
        size += float((df**2 + chance).sum())
    return float(np.sqrt(np.log1p(max(excess, 0) / size))) if size > 0 else 0.0


def _spectra(data: Data) -> Spectra:
    spectra = []
    for _, Z, _ in data:
        checkpoint()
        used = in_use(Z)[1]
        values, vectors = np.linalg.eigh(used @ used.transpose(0, 2, 1))
        spectra.append((np.maximum(values, 0), vectors))
    return spectra


def _shared_variance(data: Data, spectra: Spectra, n: int, n_tasks: int, rank: float) -> tuple[float, float, float]:
    """As ``_fixed_point``, with one variance for all slopes. Each task's eigenvectors then serve every step."""
    values = np.concatenate([own.ravel() for own, _ in spectra])
    turned = [e[:, None] @ vectors for (_, _, e), (_, vectors) in zip(data, spectra, strict=True)]
    squares = np.concatenate([part.ravel() for part in turned]) ** 2
    noise = max(squares.sum() / (2 * n), _LEAST_NOISE)
    variance, before = noise / data[0][1].shape[2], np.inf
    for _ in range(200):
        totals = noise + variance * values
        learnt = variance * (values / totals).sum() * (1 - 1 / max(n_tasks, 2))
        variance = variance**2 * (values * squares / totals**2).sum() / max(learnt, 1e-300)
        noise = max(noise**2 * (squares / totals**2).sum() / max(n - learnt - rank, 1), _LEAST_NOISE)
        if abs(learnt - before) < 1e-4 * n_tasks:
            break
        before = learnt
    return noise, min(variance, noise / _LEAST_NOISE), learnt + rank


def _own_variances(scores: Floats, information: Floats) -> Floats:
    """MacKay's fixed point for each column alone, where task t estimates its departure by score / information."""
    variances = (scores**2).sum(axis=0) / np.maximum((information**2).sum(axis=0), 1e-300)
    for _ in range(50):
        shrink = 1 / (1 + variances * information)
        learnt = (information * shrink).sum(axis=0) * (1 - 1 / max(len(scores), 2))
        variances = variances * ((scores * shrink) ** 2).sum(axis=0) / np.maximum(learnt, 1e-300)
    return variances


def own_noise(Z: Floats, residual: Floats, sizes: Ints, prior: Floats, variation: Variation) -> Floats:
    """The posterior mean of each task's noise variance, from stacks (m, r, q) of rows that stand for ``sizes``."""
    spread, normal = variation.noise_spread, np.linspace(-6, 6, 241)
    if spread == 0:
        return np.full(len(Z), variation.noise)
    levels = variation.noise * np.exp(spread * normal - spread**2 / 2)
    values, vectors = np.linalg.eigh(Z @ prior @ Z.transpose(0, 2, 1))
    squares = np.einsum("mr,mrs->ms", residual, vectors) ** 2
    deviance = np.outer(sizes - Z.shape[1], np.log(levels)) + normal**2
    for value, square in zip(np.maximum(values, 0).T, squares.T, strict=True):
        totals = value[:, None] + levels
        deviance += np.log(totals) + square[:, None] / totals
    chances = np.exp((deviance.min(axis=1, keepdims=True) - deviance) / 2)
    return chances @ levels / chances.sum(axis=1)


def _fixed_point(data: Data, n: int, n_tasks: float, rank: float, constant: bool) -> tuple[float, Floats, float]:
    """The noise, the variances and the degrees of freedom spent, all for a response of variance 1."""
    width = data[0][1].shape[2]
    noise = max(sum(float((e**2).sum()) for _, _, e in data) / (2 * n), _LEAST_NOISE)
    variances = np.append(noise * constant, np.full(width - 1, noise / width))
    # Deviations from an estimated mean have one degree of freedom fewer than there are tasks.
    kept = 1 - 1 / n_tasks if n_tasks > 1 else 1.0
    before = np.full(width, np.inf)
    for _ in range(200):
        checkpoint()
        squares, learnt, residual = np.zeros(width), np.zeros(width), 0.0
        for _, Z, e in data:
            inverse = _precision(Z, noise, variances)
            pull = inverse @ e[:, :, None]
            squares += (((pull * Z).sum(axis=1) * variances) ** 2).sum(axis=0)
            learnt += ((inverse @ Z) * Z).sum(axis=(0, 1)) * variances * kept
            residual += noise**2 * float((pull**2).sum())
        spent = learnt.sum() + rank + constant
        noise = max(residual / max(n - spent, 1), _LEAST_NOISE)
        pooling = np.append(0, np.full(width - 1, _POOLING))
        average = squares[1:].sum() / max(learnt[1:].sum(), 1e-300)
        variances = (squares + pooling * average) / np.maximum(learnt + pooling, 1e-300)
        variances = np.minimum(variances, noise / _LEAST_NOISE)
        if np.abs(learnt - before).max() < 1e-4 * n_tasks:
            break
        before = learnt
    return noise, variances, float(spent)


def marginal_covariance(spread: Floats, Z: Floats, noise: Floats | float) -> Floats:
    """Of stacks of tasks' residuals, where ``spread`` is Z times the departures' covariance."""
    marginal = spread @ Z.transpose(0, 2, 1)
    diagonal = np.einsum("mrr->mr", marginal)
    diagonal += np.reshape(noise, (-1, 1)) + 1e-13 * diagonal  # rounding must not make it indefinite
    return marginal


def departures(Z: Floats, residual: Floats, prior: Floats, noise: Floats | float) -> tuple[Floats, Floats]:
    """For stacks of tasks (m, r, q): the mean departures (m, q), and B (m, r, q) with covariance prior - B'B."""
    (m, r, q), root = Z.shape, np.reshape(noise, (-1, 1, 1)) ** -0.5
    rows, left = (Z * root).reshape(m * r, q), (residual[:, :, None] * root).reshape(m * r, 1)
    found = gaussian_posterior(
        TaskSums(rows, left, np.arange(m + 1) * r, np.zeros((1, 1)), np.zeros(1), m * r, 0.0), np.empty(0), prior
    )
    return found.effects, found.gain.reshape(m, r, q)
