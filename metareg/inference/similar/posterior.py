"""What a new task's rows make of the prior: the parts' new weights, and the mixture's mean and covariance."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats
from metareg.families import Family
from metareg.inference.similar.evidence import log_total, normalised
from metareg.inference.similar.prior import Parts, Prior
from metareg.inference.similar.profiles import tilt

# Parts below this chance are left out of the estimate. A stranger would otherwise give every predictor a slope.
_NEGLIGIBLE, _NO_STRANGER = 1e-6, 5e-3
# A part's noise is mostly as the known tasks say, but with this chance its logarithm has this much more variance. So
# a task that is only noisier than the others is not taken for a stranger.
_ODD_NOISE, _ODD_SPREAD = 0.03, 1.0
_LEAST_SPREAD = 0.01
_MOST_NOISES = 40


@dataclass(frozen=True, eq=False)
class NewTask:
    """Of its departure from the common model. The covariance is ``outside`` I + ``axes``' diag(``extra``) ``axes``."""

    mean: Floats
    axes: Floats
    extra: Floats
    outside: float
    noise: float
    noise_df: float
    similar: Floats
    unlike: float
    converged: bool


@dataclass(frozen=True, eq=False)
class _Seen:
    """A task's rows, on m orthonormal directions that begin with the prior's basis."""

    Z: Floats
    y: Floats
    weights: Floats
    known: Floats
    family: Family


@dataclass(frozen=True, eq=False)
class _Weighed:
    """Some parts after the rows. The grid is of scales by noises, and r is the rank of the rows."""

    logs: Floats
    """(parts, grid): the prior times the likelihood."""
    means: Floats
    """(parts, m): the prior's."""
    root: Floats
    turn: Floats
    """(m, r): the root times the rows' right singular vectors."""
    parts: Floats
    """(parts, r): the residuals along the left ones."""
    values: Floats
    scales: Floats
    noises: Floats
    converged: bool

    def moments(self, chances: Floats) -> tuple[Floats, Floats, float]:
        """The mean, the covariance and the mean scale, under ``chances`` that sum to 1."""
        gains = self.scales[:, None] * self.values / (self.scales[:, None] * self.values**2 + self.noises[:, None])
        by_part, by_grid = chances.sum(axis=1), chances.sum(axis=0)
        own = self.means + (chances @ gains / np.maximum(by_part, 1e-300)[:, None] * self.parts) @ self.turn.T
        mean, scale = by_part @ own, float(by_grid @ self.scales)
        across = (gains - by_grid @ gains) * (by_part @ self.parts) @ self.turn.T
        learnt = by_grid @ (self.scales[:, None] * gains * self.values)
        within = scale * self.root @ self.root.T - self.turn * learnt @ self.turn.T
        return mean, within + ((own - mean).T * by_part) @ (own - mean) + (across.T * by_grid) @ across, scale


def new_task(
    prior: Prior, F: Floats, y: Floats, weights: Floats, known: Floats, family: Family, nearness: Floats | None = None
) -> NewTask:
    """``F`` is the level's column and the standardised predictors, and ``known`` the common model's link."""
    span = _span(prior, F)
    seen = _Seen(F @ span, y, weights, known, family)
    weighed = [_weigh(parts, parts.centre @ span, seen) for parts in prior.parts]
    if nearness is not None and prior.trust:
        tilts = tilt(nearness, prior.trust)
        for parts, each in zip(prior.parts, weighed, strict=True):
            each.logs[: len(parts.tasks)] += tilts[parts.tasks, None]
    chances = normalised(np.array([log_total(each.logs.ravel()) for each in weighed]))
    strange = np.array([not len(parts.tasks) for parts in prior.parts])
    unlike, similar = float(chances[strange].sum()), np.zeros(len(prior.places.kind))
    used = chances * (chances > _NEGLIGIBLE) * ~(strange & (unlike < _NO_STRANGER))
    used /= used.sum()
    means, covariance = np.zeros((len(used), span.shape[1])), np.zeros((span.shape[1],) * 2)
    outside, noise = 0.0, np.zeros(3)
    for at, (parts, each) in enumerate(zip(prior.parts, weighed, strict=True)):
        inner = normalised(each.logs.ravel()).reshape(each.logs.shape)
        if not strange[at]:
            similar[parts.tasks] += chances[at] * inner.sum(axis=1)
        if used[at] > 0:
            means[at], own, scale = each.moments(inner)
            covariance += used[at] * own
            outside += used[at] * scale * parts.rest
            logs = np.log(each.noises)
            noise += used[at] * (np.array([1 / each.noises, logs, logs**2]) @ inner.sum(axis=0))
    mean = used @ means
    values, vectors = np.linalg.eigh(covariance + ((means - mean).T * used) @ (means - mean))
    mean = span @ mean
    untouched = ~np.any([(parts.centre != 0) | (parts.rest > 0) for parts in np.array(prior.parts)[used > 0]], axis=0)
    mean[untouched & ~prior.basis.any(axis=1)] = 0.0  # and not rounding
    # A noise variance is taken to be inverse gamma, with this mean precision and this variance of its logarithm.
    df = 1.5 + 2 / max(noise[2] - noise[1] ** 2, 1e-9)
    converged = all(each.converged for each, share in zip(weighed, used, strict=True) if share > 0)
    extra = np.maximum(values, 0) - outside
    return NewTask(mean, (span @ vectors).T, extra, outside, 1 / noise[0], df, similar, unlike, converged)


def _span(prior: Prior, F: Floats) -> Floats:
    """The basis, and as many more directions as hold the rows and the parts' centres."""
    basis, centres = prior.basis, np.unique([parts.centre for parts in prior.parts], axis=0)
    more = np.eye(len(basis)) if len(F) >= len(basis) else np.vstack([F, centres]).T
    span = np.linalg.qr(np.column_stack([basis, more]))[0]
    span[:, : basis.shape[1]] = basis
    return span


def _weigh(parts: Parts, centre: Floats, seen: _Seen) -> _Weighed:
    (n, m), q = seen.Z.shape, len(parts.covariance)
    root = np.eye(m) * np.sqrt(parts.rest)
    root[:q, :q] = np.linalg.cholesky(parts.covariance)
    means = np.tile(centre, (len(parts.offsets), 1))
    means[:, :q] += parts.offsets
    middle = means.mean(axis=0)
    start, weights, response, constant, converged = seen.known + seen.Z @ middle, seen.weights, seen.y, 0.0, True
    if not seen.family.linear:
        spread = (parts.chances @ parts.scales) * root @ root.T
        spread += (means - middle).T @ (means - middle) / len(means)
        link, converged = _mode(seen, start, spread)
        weights, response = seen.family.working(seen.y, link, newton=True)
        weights = weights * seen.weights
        constant = float(weights @ (response - link) ** 2) / 2 - _loss(seen, link)
    scaled, e = seen.Z * np.sqrt(weights)[:, None], (response - start) * np.sqrt(weights)
    left, values, right = np.linalg.svd(scaled @ root, full_matrices=False)
    inside = left.T @ e
    beyond = float(((e - left @ inside) ** 2).sum())
    along = inside - (means - middle)[:, :q] @ (scaled[:, :q].T @ left)
    noises: Floats = np.ones(1)
    noise_logs: Floats = np.zeros((1, 1))
    if seen.family.linear:
        noises, noise_logs = _noises(parts, beyond, n - len(values), float(e @ e) / n)
    scales, each = np.repeat(parts.scales, len(noises)), np.tile(noises, len(parts.scales))
    totals = scales[:, None] * values**2 + each[:, None]
    shared = np.log(totals).sum(axis=1) + beyond / each + (n - len(values)) * np.log(each)
    logs = (np.log(parts.chances)[:, None] + noise_logs[:, None]).reshape(len(noise_logs), -1)
    logs = logs + np.log(parts.weight / len(means)) + constant - (along**2 @ (1 / totals).T + shared) / 2
    return _Weighed(logs, means, root, root @ right.T, along, values, scales, each, converged)


def _noises(parts: Parts, beyond: float, df: int, most: float) -> tuple[Floats, Floats]:
    """A grid of noise variances, and the logarithm of each part's prior chance of each.

    ``beyond`` is the sum of squares on ``df`` that no coefficients could explain, and ``most`` the whole mean square.
    """
    spread = max(parts.noise_spread, _LEAST_SPREAD)
    reach = 3 * np.sqrt(spread + _ODD_SPREAD)
    low, high = parts.log_noise.min() - reach, max(parts.log_noise.max() + reach, np.log(max(most, 1e-300)))
    if df >= 20:  # the rows say where it is
        own = np.log(max(beyond / df, np.exp(low - 10)))
        low, high = own - 5 * np.sqrt(2 / df), own + 6 * np.sqrt(2 / df)
    step = 1.3 * np.sqrt(min(spread, 2 / max(df, 1)))
    # Evenly near the parts' own noise, and more sparsely in the tails.
    middle = float(np.clip(parts.log_noise.mean(), low, high))
    near = np.sqrt(spread + parts.log_noise.var())
    ends = np.arcsinh((np.array([low, high]) - middle) / near)
    at = np.linspace(ends[0], ends[1], int(np.clip(np.ptp(ends) * near / step * 1.5, 9, _MOST_NOISES)))
    grid, widths = middle + near * np.sinh(at), near * np.cosh(at) * (at[1] - at[0])
    squares, odd = (grid - parts.log_noise[:, None]) ** 2 / 2, spread + _ODD_SPREAD
    usual = np.log((1 - _ODD_NOISE) / np.sqrt(spread)) - squares / spread
    return np.exp(grid), np.logaddexp(usual, np.log(_ODD_NOISE / np.sqrt(odd)) - squares / odd) + np.log(widths)


def _loss(seen: _Seen, link: Floats) -> float:
    return float(seen.weights @ seen.family.deviance(seen.y, link)) / 2


def _mode(seen: _Seen, start: Floats, covariance: Floats) -> tuple[Floats, bool]:
    """The link at the posterior's mode, under a normal prior about ``start``: Newton's steps, halved if too long."""
    values, vectors = np.linalg.eigh(covariance)
    A = seen.Z @ (vectors * np.sqrt(np.maximum(values, 0)))
    coef, link, value = np.zeros(A.shape[1]), start, _loss(seen, start)
    for _ in range(200):
        slope = A.T @ (seen.weights * seen.family.score(seen.y, link)) - coef
        curvature = seen.weights * seen.family.curvature(seen.y, link)
        step = np.linalg.solve((A.T * curvature) @ A + np.eye(len(coef)), slope)
        if step @ slope < 1e-6 * (1 + 1e-6 * value):
            return link, True
        for length in 0.5 ** np.arange(60):
            tried = coef + length * step
            link = start + A @ tried
            if (new := _loss(seen, link) + tried @ tried / 2) < value:
                break
        coef, value = tried, new
    return link, False
