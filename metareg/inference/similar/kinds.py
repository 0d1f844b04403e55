"""Kinds of task: a mixture of normal clouds for the tasks' level and q - 1 slopes, fitted by EM.

Every kind has its own mean and variances, and all share one correlation matrix. Variances and correlations are drawn
towards each other and towards zero, as far as their own scatter allows.
"""

from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.inference.similar.evidence import Moderated, log_total, moderated, normalised

MOST_KINDS = 10
# Fewer tasks than this give a kind no spread of its own.
LEAST_TASKS = 3
# Variances stay above this share of the response's, which keeps the solves accurate.
_LEAST = 1e-10
_STEPS = 25
# The variances, as shares of that within tasks, that are weighed for the errors in the common model's slopes.
_REACHES = 4.0 ** np.arange(-9, 1)
# Tasks are a fringe if their slopes' variance is this many times the others'.
_FRINGE = 9.0


@dataclass(frozen=True, eq=False)
class Sums:
    """Each task's weighted products of its q columns Z and its residuals e. The kinds may have an e each."""

    gram: Floats
    """(T, q, q)"""
    cross: Floats
    """(1 or K, T, q)"""
    squares: Floats
    """(1 or K, T)"""
    sizes: Ints
    total: float
    """The variance of the linear predictor, the noise included."""
    within: float
    """The part of that within tasks."""
    known_noise: bool
    """Whether the weights are the rows' precisions, as outside the Gaussian family."""
    units: Floats
    """(q - 1,): the slopes' variances are drawn towards a multiple of these."""


@dataclass(frozen=True, eq=False)
class Kinds:
    shares: Floats
    means: Floats
    """(K, q)"""
    covariances: Floats
    unsure: Floats
    """The covariances of the errors in the ``means``."""
    spent: float = 0.0
    """The log-likelihood that the parameters are expected to gain by chance."""


@dataclass(frozen=True, eq=False)
class Given:
    """The tasks' coefficients under one normal prior with covariance LL', in the units that make it the identity."""

    root: Floats
    loglik: Floats
    shifts: Floats
    """(T, q): the posterior means less the prior's, which are also the log-likelihoods' gradients in that."""
    left: Floats
    """(T, q, q): the posterior covariances. The identity less one of them is the task's information."""

    def information(self, weights: Floats) -> Floats:
        return weights.sum() * np.eye(len(self.root)) - np.tensordot(weights, self.left, 1)


@dataclass(frozen=True, eq=False)
class Placed:
    """What some kinds make of some tasks."""

    kinds: Kinds
    given: list[Given]
    membership: Floats
    """(T, K)"""
    noise: Moderated
    loglik: float

    @property
    def score(self) -> float:
        return self.loglik - self.kinds.spent

    @property
    def labels(self) -> Ints:
        return self.membership.argmax(axis=1)

    @property
    def coef(self) -> Floats:
        """(T, q): each task's posterior mean in its likeliest kind."""
        each = np.array(
            [mean + one.shifts @ one.root.T for mean, one in zip(self.kinds.means, self.given, strict=True)]
        )
        return each[self.labels, np.arange(each.shape[1])]

    @property
    def learnt(self) -> Floats:
        """The degrees of freedom that each task's coefficients take from its rows."""
        left = np.array([np.einsum("tii->t", one.left) for one in self.given])
        return self.kinds.means.shape[1] - left[self.labels, np.arange(left.shape[1])]

    @property
    def reliability(self) -> Floats:
        """In one cloud, the share of the slopes' variance between tasks that each one's rows have caught."""
        slopes = self.given[0].root[1:].T @ self.given[0].root[1:]
        return 1 - np.tensordot(self.given[0].left, slopes, 2) / (np.trace(slopes) or 1.0)


def given(sums: Sums, noise: Floats, kind: int, mean: Floats, covariance: Floats) -> Given:
    root, at = np.linalg.cholesky(covariance), kind % len(sums.cross)
    pull = sums.cross[at] - sums.gram @ mean
    squares = sums.squares[at] - (sums.cross[at] + pull) @ mean
    precision = root.T @ sums.gram @ root / noise[:, None, None] + np.eye(len(root))
    left, score = np.linalg.inv(precision), pull @ root / noise[:, None]
    shifts = np.einsum("tij,tj->ti", left, score)
    deviance = squares / noise - (score * shifts).sum(axis=1) + np.linalg.slogdet(precision)[1]
    return Given(root, -(deviance + sums.sizes * np.log(noise)) / 2, shifts, left)


def place(sums: Sums, kinds: Kinds, noise: Moderated) -> Placed:
    checkpoint()
    each = [given(sums, noise.variances, c, kinds.means[c], kinds.covariances[c]) for c in range(len(kinds.shares))]
    logs = np.array([one.loglik for one in each]).T + np.log(kinds.shares)
    return Placed(kinds, each, normalised(logs), noise, float(log_total(logs).sum()))


def first_noise(sums: Sums) -> Moderated:
    n_tasks = len(sums.sizes)
    if sums.known_noise:
        return Moderated(np.ones(n_tasks), np.full(n_tasks, np.inf))
    within = sums.squares[0] - sums.cross[0, :, 0] ** 2 / np.maximum(sums.gram[:, 0, 0], 1e-300)
    level = within.sum() / max(sums.sizes.sum() - n_tasks, 1) / 2
    return Moderated(np.full(n_tasks, level if level > _LEAST * sums.total else sums.total / 2), np.ones(n_tasks))


def next_noise(sums: Sums, placed: Placed) -> Moderated:
    if sums.known_noise:
        return placed.noise
    coef, labels, each = placed.coef, placed.labels, np.arange(len(sums.sizes))
    cross, squares = (part[labels % len(part), each] for part in (sums.cross, sums.squares))
    squares = squares - (coef * (2 * cross - np.einsum("tij,tj->ti", sums.gram, coef))).sum(axis=1)
    df = np.maximum(sums.sizes - placed.learnt, 1e-3)
    found = moderated(np.maximum(squares, _LEAST * sums.total * df), df)
    return replace(found, df=np.minimum(found.df, df.sum()))


def first_cloud(sums: Sums) -> Kinds:
    q = sums.gram.shape[1]
    slope = 1.0 if sums.known_noise else float(first_noise(sums).variances[0])
    covariance = np.diag(np.append(sums.total, np.full(q - 1, slope / q)))[None]
    return Kinds(np.ones(1), np.zeros((1, q)), covariance, covariance)


def fit(sums: Sums, placed: Placed, cloud: Kinds | None = None, steps: int = _STEPS, noise: bool = True) -> Placed:
    """EM from ``placed``. The means of several kinds are drawn from the one ``cloud`` of all tasks."""
    for _ in range(steps):
        before = placed
        placed = place(sums, _step(sums, placed, cloud), next_noise(sums, placed) if noise else placed.noise)
        if abs(placed.loglik - before.loglik) < 1e-3 * len(sums.sizes):
            break
    return placed


def _step(sums: Sums, placed: Placed, cloud: Kinds | None) -> Kinds:
    kinds, (n_kinds, q) = placed.kinds, placed.kinds.means.shape
    centre, reach = np.zeros(q), np.diag(_reach(sums, 1.0))
    if cloud is not None:
        centre, reach = cloud.means[0], cloud.covariances[0] + cloud.unsure[0]
    precision, counts = np.linalg.inv(reach), placed.membership.sum(axis=0) + 1e-9
    means, unsure, spent = np.empty((n_kinds, q)), np.empty((n_kinds, q, q)), n_kinds - 1.0
    scatter, explained = np.empty((2, n_kinds, q, q))
    for c, (one, weights) in enumerate(zip(placed.given, placed.membership.T, strict=True)):
        root, information = one.root, one.information(weights)
        error = np.linalg.inv(information + root.T @ precision @ root)
        move = error @ (weights @ one.shifts + root.T @ precision @ (centre - kinds.means[c]))
        if cloud is None and q > 1:
            move = _near_common(sums, one, kinds.means[0], information)
        means[c], unsure[c] = kinds.means[c] + root @ move, root @ error @ root.T
        departures = (one.shifts - move + one.left @ move) @ root.T
        scatter[c] = (departures.T * weights) @ departures
        explained[c] = root @ information @ root.T * max(1 - 1 / counts[c], 0.5)
        if cloud is not None:  # the divergence of the mean's posterior from its prior, and the likelihood's loss to it
            away, logs = means[c] - centre, np.linalg.slogdet(np.array([reach, unsure[c]]))[1]
            spent += (away @ precision @ away + logs[0] - logs[1]) / 2
    variances, free = _variances(kinds.covariances, scatter, explained, sums)
    if counts.sum() < 1.5:  # one task shows nothing of how tasks differ
        variances = np.diagonal(kinds.covariances, axis1=1, axis2=2)
    correlation, more = _correlation(placed, scatter, explained)
    sd = np.sqrt(variances)
    shares = (counts + 0.5) / (counts + 0.5).sum()
    return Kinds(shares, means, correlation * sd[:, None] * sd[..., None], unsure, spent + free + more)


def _reach(sums: Sums, share: float) -> Floats:
    """Prior variances for the cloud's mean: its level is free, and each slope may make a ``share`` of the variance."""
    return np.append(1e6 * sums.total, np.full(sums.gram.shape[1] - 1, share * sums.within))


def _near_common(sums: Sums, one: Given, mean: Floats, information: Floats) -> Floats:
    """The step to the cloud's mean, whose slopes leave the common model's only as far as the evidence takes them."""
    reach = np.array([_reach(sums, share) for share in _REACHES])
    now = np.linalg.solve(one.root, mean)
    score, precision = (
        one.shifts.sum(axis=0) + information @ now,
        information + (one.root.T / reach[:, None]) @ one.root,
    )
    means = np.linalg.solve(precision, np.broadcast_to(score[:, None], (len(reach), len(score), 1)))[..., 0]
    return normalised((means @ score - np.linalg.slogdet(precision)[1] - np.log(reach).sum(axis=1)) / 2) @ means - now


def _variances(covariances: Floats, scatter: Floats, explained: Floats, sums: Sums) -> tuple[Floats, float]:
    """MacKay's update, with a kind's slopes moderated among themselves. Also the number of free parameters."""
    before, squares, df = (np.diagonal(part, axis1=1, axis2=2) for part in (covariances, scatter, explained))
    df = np.maximum(df / before, 0)
    # A kind of few tasks leans on the others, as if it had one more task.
    lean = np.exp((df * np.log(before)).sum(axis=0) / np.maximum(df.sum(axis=0), 1e-300)) if len(df) > 1 else before
    pull = 0.5 if len(df) > 1 else 1e-3
    squares, df = squares + pull * lean, df + pull
    variances, free = squares / df, float(len(df))
    if before.shape[1] > 1:
        for c in range(len(df)):
            found = moderated(squares[c, 1:] / sums.units, df[c, 1:])
            variances[c, 1:] = found.variances * sums.units
            free += 1 + (1 - 1 / len(found.df)) * (df[c, 1:] / found.df).sum()
    return np.clip(variances, _LEAST * sums.total, sums.total / _LEAST), free


def _correlation(placed: Placed, scatter: Floats, explained: Floats) -> tuple[Floats, float]:
    """EM's update, with as many uncorrelated pseudo-tasks as make the correlations' size that of the evidence."""
    covariances, counts = placed.kinds.covariances, placed.membership.sum(axis=0)
    q, sd = scatter.shape[1], np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    if q == 1:
        return np.ones((1, 1)), 0.0
    units = sd[:, None] * sd[..., None]
    seen, expected = (scatter / units).sum(axis=0), (explained / units).sum(axis=0)
    now, off = covariances[0] / units[0], ~np.eye(q, dtype=bool)
    # Were they uncorrelated, and each task as well known as the average one, this would be their likelihood.
    size = np.sqrt(np.maximum(np.diag(seen), 1e-300))
    reliable = np.maximum(np.diag(expected), 1e-9) / counts.sum()
    evidence = (counts.sum() - len(counts)) * np.outer(reliable, reliable)
    whole = seen + counts.sum() * now - expected
    whole /= np.sqrt(np.outer(np.diag(whole), np.diag(whole)))
    chance = np.maximum(counts.sum() - len(counts), 1) * (seen / np.outer(size, size)) ** 2
    excess = (evidence * (chance - 1))[off].sum() / max((evidence**2)[off].sum(), 1e-300)
    pseudo = 1 / min(max(excess, 1e-4), 1.0)
    kept = counts.sum() / (counts.sum() + pseudo)
    return kept * whole + (1 - kept) * np.eye(q), float((evidence / (evidence + pseudo))[off].sum() / 2)


def best_kinds(sums: Sums, cloud: Placed, clustered: bool) -> tuple[Placed, float] | None:
    """The best mixture of two or more kinds, and its score above the ``cloud``'s.

    Real tasks are never quite normal, so with many rows some mixture always fits them better, yet it predicts a new
    one worse. One is sought only if the tasks are ``clustered``, or are a tight core with a fringe of unrelated ones.
    """
    from scipy.cluster.hierarchy import fcluster, ward

    slopes = cloud.coef[:, 1:]
    if len(slopes) < 2 * LEAST_TASKS or not slopes.shape[1]:
        return None
    found = [_core_and_fringe(sums, cloud)] if len(slopes) >= 4 * LEAST_TASKS else []
    if not clustered and not any(found):
        return None
    tree, tried, best, misses = ward(slopes), [np.zeros(len(slopes), int)], -np.inf, 0
    for count in range(2, 3 * MOST_KINDS):
        labels = _without_small(fcluster(tree, count, "maxclust"))
        if labels.max() >= MOST_KINDS or misses == 2:
            break
        if not any(np.array_equal(labels, other) for other in tried):
            tried.append(labels)
            found.append(_from_labels(sums, cloud, labels))
            score = -np.inf if found[-1] is None else found[-1].score
            best, misses = max(best, score), 0 if score > best else misses + 1
    winner = max(filter(None, found), key=lambda each: each.score, default=None)
    if winner is None:
        return None
    # The cloud pays for its one mean as the kinds do for their several.
    return winner, winner.score - fit(sums, cloud, cloud.kinds, steps=1, noise=False).score


def _core_and_fringe(sums: Sums, cloud: Placed) -> Placed | None:
    slopes = cloud.coef[:, 1:]
    far = np.linalg.norm(slopes - np.median(slopes, axis=0), axis=1)
    found = _from_labels(sums, cloud, 1 * (far > np.quantile(far, 0.75)))
    if found is None:
        return None
    core, fringe = np.log(np.diagonal(found.kinds.covariances, axis1=1, axis2=2)[:, 1:]).mean(axis=1)
    return found if fringe - core > np.log(_FRINGE) and found.score > cloud.score else None


def _without_small(labels: Ints) -> Ints:
    """The tasks of all small clusters make one, since what they share is to be unlike the rest."""
    small = np.bincount(labels)[labels] < LEAST_TASKS
    _, first, codes = np.unique(np.where(small, 0, labels), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def _from_labels(sums: Sums, cloud: Placed, labels: Ints) -> Placed | None:
    """None if a kind is left with too few tasks."""
    n_kinds, one = int(labels.max()) + 1, cloud.kinds
    same = np.zeros(n_kinds, dtype=int)
    kinds = Kinds(np.ones(n_kinds), one.means[same], one.covariances[same], one.unsure[same])
    placed, membership = replace(cloud, kinds=kinds, given=cloud.given * n_kinds), np.eye(n_kinds)[labels]
    for _ in range(2):  # each kind first learns from its own tasks
        placed = fit(sums, replace(placed, membership=membership), one, steps=1, noise=False)
    placed = fit(sums, placed, one, noise=False)
    return placed if n_kinds > 1 and np.bincount(placed.labels, minlength=n_kinds).min() >= LEAST_TASKS - 1 else None
