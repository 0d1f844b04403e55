"""The prior for a new task: a mixture with a part for each known task, and a few wide ones for a stranger.

A task is its departure from the common model, in a level and standardised slopes. Where its kind has mean μ and
covariance Σ, task t with posterior N(m, V) gives the part N(a m + (1 - a) μ, (1 - a²) Σ + a² V). V is the kind's
average, so that its parts differ only in their means: one decomposition then serves them all, and a saved prior says
nothing of a task's rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.inference.similar.clusters import one_cloud
from metareg.inference.similar.evidence import log_total
from metareg.inference.similar.kinds import Kinds, best_kinds, given
from metareg.inference.similar.profiles import tilt
from metareg.inference.similar.rows import Fitting, Rows, fit_cloud, rest_variances, with_centres

# The chance, before its rows are seen, that a task is like none of the known ones. A stranger's rows soon outweigh
# it, while a larger one blurs what a few rows of an ordinary task say.
STRANGER = 1e-3
# The values of a that are tried. At 0 the parts would be the same, and no task more like the new one than another.
_CLOSENESS = (0.5, 0.7, 0.85, 0.95)
_TRUSTS = (0.0, 0.25, 0.5, 1.0)
_CLUSTERED = 0.1  # the p-value at which kinds are worth looking for
_MOST_LEFT_OUT = 100
_CHUNK = 1_000  # tasks that are placed at once
# A kind's covariance is itself uncertain, and its tails may be heavy: multiples of it, and their chances.
_SCALES, _SCALE_CHANCES = np.array([0.5, 1.0, 2.0, 6.0]), np.array([0.25, 0.5, 0.22, 0.03])
# A stranger's slopes make these multiples of the linear predictor's variance within known tasks.
_WIDTHS = 4.0 ** np.arange(-3, 3.5, 0.5)
_STRANGERS_NOISE = 1.5**2  # the variance of its logarithm


@dataclass(frozen=True, eq=False)
class Parts:
    """Normal parts with one covariance: ``covariance`` within the basis, and ``rest`` in every other direction."""

    tasks: Ints
    """The known task of each part. Empty for a stranger, which has one part."""
    weight: float
    """Of all the parts, which share it equally."""
    centre: Floats
    offsets: Floats
    """A part's mean is ``centre`` plus the basis times its row of these."""
    covariance: Floats
    rest: float
    scales: Floats
    chances: Floats
    """Of the ``scales``, which multiply the covariance."""
    log_noise: Floats
    noise_spread: float
    """Each part's noise variance is log-normal, with a mean and this variance for its logarithm."""


@dataclass(frozen=True, eq=False)
class Places:
    """Where the known tasks lie, in the basis."""

    in_cloud: Floats
    """(T, q): each task's posterior mean, if all come from one cloud."""
    p_value: float
    """That one cloud would split as cleanly as those do."""
    in_kinds: Floats
    """The same under the better of that model and the one with several kinds."""
    kind: Ints
    centres: Floats
    """(K, 1 + P): a task's departure is its kind's row, plus the basis times ``in_kinds``."""


@dataclass(frozen=True, eq=False)
class Prior:
    basis: Floats
    """(1 + P, q), orthonormal."""
    parts: tuple[Parts, ...]
    places: Places
    trust: float
    """The power of a new task's nearness to the known ones in its predictors, by which their parts are weighted."""
    size: float | None
    """Of a family that has a parameter."""
    dispersion: float
    """By which the weights of overdispersed counts or proportions are divided."""


def learn_prior(rows_of: Callable[[Ints], Rows], sample: Ints, n_tasks: int, common: Floats, nearness: Floats) -> Prior:
    """The kinds are learnt from the rows of a ``sample`` of the tasks, and then every task is placed among them.

    ``nearness`` has a row for a few rows of each task in the sample, and a column for each task in it.
    """
    cloud = fit_cloud(rows_of(sample), common)
    trust = _trust(cloud, nearness) if nearness.any() else 0.0
    p_value = one_cloud(cloud.placed.coef[:, 1:], cloud.placed.reliability)
    found = best_kinds(cloud.sums, cloud.placed, p_value <= _CLUSTERED)
    # Either model may be wrong, so each keeps at least the share of one more task.
    least = 1 / (len(sample) + 2)
    share = 0.0 if found is None or found[1] < -6 else float(np.clip((1 + np.tanh(found[1] / 4)) / 2, least, 1 - least))
    models: list[tuple[Fitting, Kinds | None, float]] = [(cloud, None, 1 - share)]
    if found is not None and share > 0:
        models.append((replace(cloud, placed=found[0]), cloud.placed.kinds, share))
    parts: list[Parts] = []
    everyone, sizes = [], []
    for fitting, overall, weight in models:
        searched = overall is None and fitting.rows.held_out is not None
        fitting, errors = (fitting, np.zeros(1)) if searched else with_centres(fitting, overall)
        everyone.append(_place_all(fitting, rows_of, n_tasks))
        sizes.append((fitting.rows.family.size, fitting.rows.dispersion))
        parts += _known_parts(fitting, everyone[-1], errors, weight * (1 - STRANGER), nearness, trust)
        if searched:
            parts[0] = _about_common(parts[0], fitting)
    first, best = everyone[0], everyone[int(share > 0.5)]
    places = Places(first.coef, p_value, best.coef, best.labels, best.centres)
    return Prior(cloud.basis, (*parts, *_strangers(cloud, parts[0], common)), places, trust, *sizes[int(share > 0.5)])


@dataclass(frozen=True, eq=False)
class _Everyone:
    centres: Floats
    coef: Floats
    labels: Ints
    log_noise: Floats
    noise_error: Floats
    left: Floats
    """(K, q, q): the posterior covariances, summed over each kind's tasks."""


def _place_all(fitting: Fitting, rows_of: Callable[[Ints], Rows], n_tasks: int) -> _Everyone:
    from scipy.special import digamma, polygamma

    kinds, pieces = fitting.placed.kinds, []
    left = np.zeros_like(kinds.covariances)
    for tasks in np.array_split(np.arange(n_tasks), -(-n_tasks // _CHUNK)):
        placed = fitting.placed
        if n_tasks > len(placed.labels):
            rows = replace(rows_of(tasks), family=fitting.rows.family, dispersion=fitting.rows.dispersion)
            placed = Fitting.of(rows, fitting.basis, fitting.centres, kinds).settled(learn=False).placed
        for c, one in enumerate(placed.given):
            left[c] += one.root @ one.left[placed.labels == c].sum(axis=0) @ one.root.T
        half = np.clip(placed.noise.df / 2, 0.5, 1e9)
        log_noise = np.log(placed.noise.variances * half) - digamma(half)
        pieces.append((placed.coef, placed.labels, log_noise, polygamma(1, half)))
    coef, labels, log_noise, noise_error = map(np.concatenate, zip(*pieces, strict=True))
    centres = np.broadcast_to(fitting.centres, (len(left), len(fitting.basis))).copy()
    return _Everyone(centres, coef, labels, log_noise, noise_error, left)


def _known_parts(
    fitting: Fitting, everyone: _Everyone, errors: Floats, weight: float, nearness: Floats, trust: float
) -> list[Parts]:
    kinds, (rest, shares), parts = fitting.placed.kinds, rest_variances(fitting), []
    for c in np.unique(everyone.labels):
        tasks = np.flatnonzero(everyone.labels == c)
        left, logs = everyone.left[c] / len(tasks), everyone.log_noise[tasks]
        a = _CLOSENESS[int(_left_out(fitting, c, left, nearness, [trust]).argmax())]
        offsets = a * everyone.coef[tasks] + (1 - a) * kinds.means[c]
        covariance = (1 - a**2) * kinds.covariances[c] + a**2 * left + kinds.unsure[c]
        log_noise = a * logs + (1 - a) * logs.mean() + np.log1p(-shares[c])
        spread = float((1 - a**2) * logs.var() + everyone.noise_error[tasks].mean())
        own = weight * len(tasks) / len(everyone.labels)
        figures = covariance, float(rest[c] + errors[c]), _SCALES, _SCALE_CHANCES, log_noise, spread
        parts.append(Parts(tasks, own, everyone.centres[c], offsets, *figures))
    return parts


def _about_common(parts: Parts, cloud: Fitting) -> Parts:
    """The cloud about the common model's own slopes, with as much more noise as held-out tasks show.

    After a search among very many predictors, refitting the chosen ones fits the noise that got them chosen.
    """
    rows, kinds = cloud.rows, cloud.placed.kinds
    assert rows.held_out is not None
    refit = np.append(0, kinds.means[0, 1:])
    parts = replace(parts, offsets=parts.offsets - refit)
    if not rows.family.linear:
        return parts
    tasks, weights = rows.tasks, rows.weights

    def within(link: Floats) -> float:
        e = rows.y - link
        e -= (np.bincount(tasks, weights * e) / np.bincount(tasks, weights))[tasks]
        return float(weights @ e**2) / max(len(e) - len(rows.sizes), 1)

    more = max(within(rows.held_out) - within(rows.known + rows.F @ (cloud.basis @ refit)), 0.0)
    # That has the error in the common slopes in it already.
    covariance = parts.covariance - kinds.unsure[0]
    covariance[0, 0] += kinds.unsure[0, 0, 0]
    return replace(parts, covariance=covariance, log_noise=np.log(np.exp(parts.log_noise) + more))


def _left_out(fitting: Fitting, kind: int, left: Floats, nearness: Floats, trusts: Sequence[float]) -> Floats:
    """How well the other tasks of a kind predict each one's rows: for each a, and each of the ``trusts``."""
    placed, scores = fitting.placed, np.zeros((len(_CLOSENESS), len(trusts)))
    own = np.flatnonzero(placed.labels == kind)
    if len(own) < 3:
        return scores
    mean, whole = placed.kinds.means[kind], placed.kinds.covariances[kind]
    out = np.arange(len(own))[:: -(-len(own) // _MOST_LEFT_OUT)]
    at, others = own[out], out[:, None] != np.arange(len(own))
    near = nearness[np.ix_(at, own)][others].reshape(len(out), -1)
    for row, a in zip(scores, _CLOSENESS, strict=True):
        one = given(fitting.sums, placed.noise.variances, kind, mean, (1 - a**2) * whole + a**2 * left)
        moves = np.linalg.solve(one.root, a * (placed.coef[own] - mean).T).T
        lost = (moves**2).sum(axis=1) - (moves @ one.left[at] * moves).sum(axis=2)
        logs = (one.loglik[at, None] + one.shifts[at] @ moves.T - lost / 2)[others].reshape(near.shape)
        row[:] = [log_total(logs + tilt(near, trust)).sum() for trust in trusts]
    return scores


def _trust(cloud: Fitting, nearness: Floats) -> float:
    """The power of the ``nearness`` of tasks' predictors at which they best predict each other."""
    one = cloud.placed.given[0]
    scores = _left_out(cloud, 0, one.root @ one.left.mean(axis=0) @ one.root.T, nearness, _TRUSTS).max(axis=0)
    return _TRUSTS[int(scores.argmax())] if scores.max() > scores[0] + 1 else 0.0


def _strangers(cloud: Fitting, known: Parts, common: Floats) -> list[Parts]:
    """The cloud at another level, and a ridge over every predictor: about the common model, and about zero."""
    (width, q), total, mean = cloud.basis.shape, cloud.rows.total, known.offsets.mean(axis=0)
    level, one = np.diag(np.arange(q) == 0) * 16 * total, np.ones(1)
    noise = known.log_noise.mean(keepdims=True), known.noise_spread + known.log_noise.var() + _STRANGERS_NOISE
    shifted = cloud.placed.kinds.covariances[0] + cloud.placed.kinds.unsure[0] + level
    first = Parts(np.empty(0, int), STRANGER / 3, known.centre, mean[None], shifted, known.rest, one, one, *noise)
    strangers, slope = [first], cloud.rows.within / max(width - 1, 1)
    # Linearised rows hold only near one posterior, so there each width is weighed apart.
    widths = [_WIDTHS] if cloud.rows.family.linear else list(_WIDTHS[:-2:2, None])
    zero = np.append(0, -common[1:]), np.append(mean[0], np.zeros(q - 1))
    for centre, offset in ((known.centre, mean), zero):
        for scales in widths:
            covariance = np.eye(q) * slope + level / (16 * scales[0] if len(scales) == 1 else 1)
            wide = replace(first, weight=first.weight / len(widths), covariance=covariance, rest=slope, scales=scales)
            strangers.append(
                replace(wide, centre=centre, offsets=offset[None], chances=np.full(len(scales), 1 / len(scales)))
            )
    return strangers
