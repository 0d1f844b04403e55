"""What the rows say about the random effects: of each task alone, or of several groupings together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from metareg._types import Floats, Ints
from metareg.groupings import Grouping
from metareg.mixed.rows import MixedRows
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sparse import Factor, Layout
from metareg.solvers.mixed.sums import TaskSums


@dataclass(frozen=True, eq=False)
class Ends:
    """The last row of each task's series, which says something of the rows that follow. Rows are over their SD."""

    times: Floats  # (T,), infinite for a task without rows
    residuals: Floats
    X: Floats
    Z: Floats


def ends_of(rows: MixedRows, residuals: Floats, parameters: Floats) -> Ends:
    assert rows.noise is not None and rows.noise.times is not None
    order, last = np.argsort(rows.noise.times), np.full(rows.n_tasks, -1)
    last[rows.tasks[order]] = order
    root = np.sqrt(rows.noise.precisions(parameters) * (1.0 if rows.weights is None else rows.weights))[last]
    times = np.where(last < 0, np.inf, rows.noise.times[last])
    return Ends(times, residuals[last] * root, rows.X[last] * root[:, None], rows.Z[last] * root[:, None])


def _blank(ends: Ends | None) -> Ends | None:
    return ends and replace(ends, X=0 * ends.X, Z=0 * ends.Z)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Task t has min(n_t, q) rows of ``gain`` (G_t) and ``pull`` (P_t), from ``starts[t]`` on.

    Given β, u_t has covariance σ²(Ψ − G_tᵀG_t), and its mean falls by G_tᵀP_t for a unit rise in β. Kept in this
    form, many small tasks with many random effects need no q × q matrix each.
    """

    effects: Floats  # (T, q)
    gain: Floats  # (N, q)
    pull: Floats  # (N, p)
    starts: Ints  # (T + 1,)
    degrees_of_freedom: float  # that all the effects take from the rows
    ends: Ends | None = None

    @property
    def all_effects(self) -> tuple[Floats, ...]:
        return (self.effects,)

    @property
    def has_rows(self) -> bool:
        """Whether it still knows how sure each task's effects are."""
        return len(self.gain) > 0

    def without_rows(self) -> Self:
        """For a file that holds no rows: the sums of a task with very few rows would give those away."""
        return replace(self, gain=self.gain[:0], pull=self.pull[:0], starts=0 * self.starts, ends=_blank(self.ends))

    def without_tasks(self) -> Self:
        return replace(self.without_rows(), effects=self.effects[:0], starts=self.starts[:1] * 0, ends=None)

    def covariances(self, relative_covariance: Floats, sigma: float, tasks: Ints) -> Floats:
        """These tasks' conditional covariances given β, (len(tasks), q, q), as lme4's ``condVar``."""
        covariances = np.tile(relative_covariance, (len(tasks), 1, 1))
        for present, heads in self.layers(tasks):
            covariances[present] -= self.gain[heads, :, None] * self.gain[heads, None, :]
        return sigma**2 * covariances

    def given(self, X: Floats, Z: Floats, tasks: Ints, relative_covariance: Floats) -> tuple[Floats, Floats]:
        """For rows of these tasks: X less the part that the effects take up, and the variance of Zu over σ²."""
        left, variance = np.array(X, dtype=float), np.einsum("ij,ij->i", Z @ relative_covariance, Z)
        for rows, heads in self.layers(tasks):
            at = slice(None) if len(rows) == len(tasks) else rows
            gain = np.einsum("ij,ij->i", Z[at], self.gain.take(heads, axis=0))
            variance[at] -= gain**2
            left[at] -= gain[:, None] * self.pull.take(heads, axis=0)
        return left, np.maximum(variance, 0)

    def layers(self, tasks: Ints) -> list[tuple[Ints, Ints]]:
        """For i = 0, 1, ...: which of ``tasks`` have an i-th row, and where it is."""
        first = self.starts[tasks]
        sizes = self.starts[tasks + 1] - first
        present = [np.flatnonzero(sizes > i) for i in range(sizes.max(initial=0))]
        return [(rows, first[rows] + i) for i, rows in enumerate(present)]


@dataclass(frozen=True, eq=False)
class LevelEffects:
    """One grouping's effects are ``effects`` − ``pull`` (β − β̂) + σ ``roots`` v, for standardised effects v."""

    effects: Floats  # (T, q)
    pull: Floats  # (T, q, p)
    roots: Floats  # (T, q, q), or (1, q, q) for all levels
    origin: int = 0  # where its v start among all groupings'

    @classmethod
    def unknown(cls, n_levels: int, root: Floats, p: int) -> Self:
        """With this ``root`` of the relative covariance."""
        return cls(np.zeros((n_levels, len(root))), np.zeros((n_levels, len(root), p)), root[None])

    def roots_at(self, codes: Ints) -> Floats:
        return (
            self.roots[codes]
            if len(self.roots) > 1
            else np.broadcast_to(self.roots, (len(codes), *self.roots.shape[1:]))
        )

    def followed_by(self, unknown: "LevelEffects") -> "LevelEffects":
        """These levels, and then the further ones that ``unknown`` has."""
        own, new = np.arange(len(self.effects)), np.arange(len(self.effects), len(unknown.effects))
        effects, pull = (
            np.concatenate([self.effects, unknown.effects[new]]),
            np.concatenate([self.pull, unknown.pull[new]]),
        )
        return LevelEffects(effects, pull, np.concatenate([self.roots_at(own), unknown.roots_at(new)]))

    def loadings(self, rows: Grouping) -> Floats:
        """Of each row on its level's v. This and the next are 0 for an unknown level."""
        Z = rows.Z if rows.codes.min(initial=0) >= 0 else rows.Z * (rows.codes >= 0)[:, None]
        return np.dot(Z, self.roots[0]) if len(self.roots) == 1 else np.einsum("ij,ijk->ik", Z, self.roots[rows.codes])

    def pulled(self, rows: Grouping) -> Floats:
        known = rows.Z * (rows.codes >= 0)[:, None]
        return sum((z[:, None] * self.pull[rows.codes, j] for j, z in enumerate(known.T)), np.zeros(1))


@dataclass(frozen=True, eq=False)
class JointPosterior:
    """Given β, the standardised effects of all the groupings have precision LLᵀ, or without a ``factor`` I."""

    levels: tuple[LevelEffects, ...]  # the task's first
    factor: Factor | None
    degrees_of_freedom: float
    ends: Ends | None = None

    @property
    def effects(self) -> Floats:
        return self.levels[0].effects

    @property
    def all_effects(self) -> tuple[Floats, ...]:
        return tuple(each.effects for each in self.levels)

    @property
    def has_rows(self) -> bool:
        return self.factor is not None

    def _covariances(self, levels: LevelEffects, codes: Ints) -> Floats:
        roots, q = levels.roots_at(codes), levels.effects.shape[1]
        inner = np.eye(q) if self.factor is None else self.factor.blocks(levels.origin + q * codes, q)
        return roots @ inner @ roots.transpose(0, 2, 1)

    def covariances(self, relative_covariance: Floats, sigma: float, tasks: Ints) -> Floats:
        """As ``Posterior.covariances``."""
        return sigma**2 * self._covariances(self.levels[0], tasks)

    def as_priors(self) -> tuple[LevelEffects, ...]:
        """Each level's own part, without what ties it to other levels."""
        priors = [self.levels[0]]  # a new task learns nothing from the known ones' effects
        for each in self.levels[1:]:
            values, vectors = np.linalg.eigh(self._covariances(each, np.arange(len(each.effects))))
            priors.append(replace(each, roots=vectors * np.sqrt(np.maximum(values, 0))[:, None]))
        return tuple(priors)

    def without_rows(self) -> Self:
        levels = tuple(replace(each, pull=0 * each.pull) for each in self.as_priors())
        return replace(self, levels=levels, factor=None, ends=_blank(self.ends))

    def without_tasks(self) -> Self:
        """For a model of new tasks, whose own posterior holds all the levels."""
        levels = tuple(
            replace(each, effects=each.effects[:0], pull=each.pull[:0], roots=each.roots[:0]) for each in self.levels
        )
        return replace(self, levels=levels, factor=None, ends=None)

    def given_levels(self, X: Floats, groupings: Sequence[Grouping]) -> tuple[Floats, Floats]:
        """X less the part that the rows' known levels take up, and the variance of their effects over σ²."""
        pairs = list(zip(self.levels, groupings, strict=True))
        U = np.hstack([levels.loadings(rows) for levels, rows in pairs])
        left = X - sum(levels.pulled(rows) for levels, rows in pairs)
        if self.factor is None:
            return left, (U**2).sum(axis=1)
        columns = [
            levels.origin + np.maximum(rows.codes, 0)[:, None] * rows.Z.shape[1] + np.arange(rows.Z.shape[1])
            for levels, rows in pairs
        ]
        return left, self.factor.quadratic_forms(U, np.hstack(columns))


AnyPosterior = Posterior | JointPosterior


def joint_posterior(
    layout: Layout, priors: Sequence[LevelEffects], columns: Floats, U: Floats, weights: Floats | None,
    factor: Factor | None,
) -> JointPosterior:  # fmt: skip
    """``columns`` are what the ``priors`` have left of X and of the response, and U the rows' loadings."""
    if weights is not None:
        columns, U = columns * np.sqrt(weights)[:, None], U * np.sqrt(weights)[:, None]
    factor = factor or layout.factor(U)
    moves = layout.by_level(factor.solve(layout.matrix(U, True) @ columns))
    levels = [
        LevelEffects(prior.effects + move[..., -1], prior.pull + move[..., :-1], prior.roots, int(origin))
        for prior, origin, standardised in zip(priors, layout.origins, moves, strict=True)
        for move in [prior.roots @ standardised]
    ]
    return JointPosterior(tuple(levels), factor, float(layout.size - factor.inverse[factor.diagonal].sum()))


def gaussian_posterior(sums: TaskSums, coef: Floats, relative_covariance: Floats) -> Posterior:
    """The exact posterior, from the sums of [X y]."""
    Z, white = sums.whitened(covariance_root(relative_covariance))
    for j in np.flatnonzero(sums.shift):
        white[:, j] += sums.shift[j] * white[:, 0]
    gain = Z @ relative_covariance
    effects = np.zeros((len(sums.starts) - 1, Z.shape[1]))
    present = np.flatnonzero(np.diff(sums.starts))
    if len(present):
        effects[present] = np.add.reduceat(gain * (white @ np.append(-coef, 1))[:, None], sums.starts[present])
    return Posterior(effects, gain, white[:, :-1], sums.starts, float(np.vdot(gain, Z)))


def linearised_posterior(sums: TaskSums, effects: Floats, covariance: Floats) -> Posterior:
    """The normal approximation about the modes, from the sums of X under the information there as weights."""
    Z, white = sums.whitened(covariance_root(covariance))
    gain = Z @ covariance
    return Posterior(effects, gain, white, sums.starts, float(np.vdot(gain, Z)))
