"""Which of SPATS's links are more than chance, and the groups of tasks that they make.

Ω links any two tasks whose coefficients happen to point the same way, and with few predictors many do. The
check starts from each task's own ridge estimate, which owes nothing to Ω. If tasks are independent, the sign
of each coordinate of each estimate could as well have been the opposite. Flipping them at random gives the
largest |cosine| that chance makes among all pairs, and a link must beat it. Flips suit independent coordinates,
so the link must do so both among the predictors and along their principal axes.
"""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.relations.differences import LEVEL
from metareg.solvers.spats.kernel_loss import KernelLoss
from metareg.solvers.spats.loss import TaskLoss
from metareg.solvers.spats.splitting import SpatsSolution
from metareg.solvers.spats.structures import off_diagonal

_DRAWS = 199  # LEVEL · (draws + 1) is then a whole number, which makes the test exact
_BATCH = 50_000  # numbers at a time, so that they stay in the cache
_MOST_COORDINATES = 1000  # bounds the cost of a draw; the largest coordinates carry most of each cosine
_MEDIAN_STEPS = 3  # of Weiszfeld's iteration: the centre need only be robust, not exact
# Outliers are a description and no test. These are round numbers, not estimates: a link is weak under half the
# median task's; a linked task is far at three times the median departure, and an unlinked one from half of it;
# and a departure under a fifth of the largest is too small to name.
_WEAK, _FAR, _FAR_IF_UNLINKED, _NOTABLE = 0.5, 3.0, 0.5, 0.2


@dataclass(frozen=True, eq=False)
class Relations:
    """All T by T, except ``sizes``: the root mean square by which each task's departure moves its predictions.

    ``p_values`` allow for the number of pairs, and are 1 where there is no link. ``common_share`` is the common
    (or mean) coefficients' share of the sum of squares that all coefficients add to the predictions.
    """

    omega: Floats
    precision: Floats | None
    cosines: Floats
    p_values: Floats
    sizes: Floats
    common_share: float

    @property
    def links(self) -> Bools:
        return off_diagonal(self.omega if self.precision is None else self.precision) != 0

    @property
    def confirmed(self) -> Bools:
        return self.p_values <= LEVEL

    @property
    def correlations(self) -> Floats:
        return normalised(self.omega)

    def pairs(self, every: bool = False) -> tuple[Ints, Ints]:
        """The confirmed pairs, or ``every`` link; the largest correlation first, and positive before negative."""
        first, second = np.nonzero(np.triu(self.links if every else self.confirmed))
        strength = self.correlations[first, second]
        order = np.lexsort((-np.abs(strength), strength < 0))
        return first[order], second[order]

    def groups(self) -> list[Ints]:
        """Tasks joined by chains of confirmed positive relations, the largest group first."""
        joined = self.confirmed & (self.omega > 0)
        if not joined.any():  # the import takes a twentieth of a short script's time
            return []
        from scipy.sparse.csgraph import connected_components

        _, labels = connected_components(joined, directed=False)
        sizes = np.bincount(labels)
        return [np.flatnonzero(labels == g) for g in np.argsort(-sizes, kind="stable") if sizes[g] > 1]

    def outliers(self, common: bool) -> Ints:
        """Tasks that are unlike the rest, the largest departure first.

        Such a task has no link where most have some, or far weaker ones where most have confirmed ones. With a
        common part, a task that stays near it is typical, linked or not, and one far from it is an outlier.
        """
        strongest, typical = np.abs(off_diagonal(self.correlations)).max(axis=0), np.median(self.sizes)
        related = self.confirmed.any(axis=0)
        weak = strongest < (_WEAK if related.mean() >= 0.5 else 1e-12) * np.median(strongest)
        apart = weak & ~related & (np.diag(self.omega) > 0)
        if common:
            far = self.sizes > np.where(apart, _FAR_IF_UNLINKED, _FAR) * typical
            apart = far & (self.sizes > _NOTABLE * self.sizes.max())
        found = np.flatnonzero(apart)
        return found[np.argsort(-self.sizes[found], kind="stable")]


def normalised(gram: Floats) -> Floats:
    """Cosines or correlations; 0 in the row and column of a zero diagonal."""
    roots = np.sqrt(np.maximum(np.diag(gram), 0.0))
    roots = np.where(roots > 0, roots, np.inf)
    return np.clip((gram + gram.T) / 2 / roots / roots[:, None], -1.0, 1.0)


def _lengths(stack: Floats) -> Floats:
    return np.sqrt(np.einsum("dij,dij->dj", stack, stack))


def _cosines(stack: Floats, centre: bool) -> Floats:
    """The cosines between the columns of each matrix of a stack."""
    if centre:
        # Near the spatial median: about the mean, one wild task would make all the others look alike.
        middle = stack.mean(axis=2, keepdims=True)
        for _ in range(_MEDIAN_STEPS):
            distances = _lengths(stack - middle)
            quartile = np.sort(distances)[:, [distances.shape[1] // 4]]
            weights = 1 / np.maximum(distances, np.where(quartile > 0, quartile, 1.0))
            middle = stack @ (weights / weights.sum(axis=1, keepdims=True))[:, :, None]
        stack = stack - middle
    lengths = _lengths(stack)
    units = stack / np.where(lengths > 0, lengths, np.inf)[:, None]
    return units.transpose(0, 2, 1) @ units


def chance(estimates: Floats, signs: Floats, centre: bool, seed: int) -> Floats:
    """For each pair of columns, how often flips give a cosine as large, in the given direction, to it or to any
    weaker pair. Leaving the stronger pairs out is Westfall and Young's step-down rule."""
    random, pairs = np.random.default_rng(seed), np.triu_indices(len(signs), 1)
    observed = (signs * _cosines(estimates[None], centre)[0])[pairs]
    order = np.argsort(observed)
    pairs, observed = (pairs[0][order], pairs[1][order]), observed[order]
    reached = np.ones(len(order))
    batch, cells = max(1, _BATCH // (estimates.size + signs.size)), np.ravel_multi_index(pairs, signs.shape)
    for done in range(0, _DRAWS, batch):
        checkpoint()
        draws = min(batch, _DRAWS - done)
        flipped = estimates * np.copysign(1.0, 0.5 - random.random((draws, *estimates.shape)))
        cosines = np.abs(_cosines(flipped, centre).reshape(draws, -1).take(cells, axis=1))
        reached += np.sum(np.maximum.accumulate(cosines, axis=1) >= observed - 1e-9, axis=0)
    p_values = np.ones_like(signs)
    p_values[pairs] = np.maximum.accumulate(reached[::-1])[::-1] / (1 + _DRAWS)
    return np.minimum(p_values, p_values.T)


def _views(loss: TaskLoss, estimates: Floats) -> list[Floats]:
    views = [loss.principal(estimates)]
    if not loss.rows.is_kernel:
        views.append(loss.rows.combine(estimates[: loss.n]) if isinstance(loss, KernelLoss) else estimates)
    # Sorting by size also makes the flips independent of the predictors' order.
    return [view[np.argsort(-np.sum(view**2, axis=1))[:_MOST_COORDINATES]] for view in views]


def _effect_squares(loss: TaskLoss, W: Floats) -> Floats:
    effect = loss.free.remove(loss.scores(W))
    if loss.has_intercept:
        effect -= loss.ones * (loss.ones @ effect) / (loss.ones @ loss.ones)
    return loss.rows.by_task(effect**2)


def find_links(loss: TaskLoss, solution: SpatsSolution, common: bool) -> Relations:
    """The relations before any is tested."""
    V, omega = solution.V, solution.omega
    shared = solution.common.coef if common else V.mean(axis=1)
    own = _effect_squares(loss, V if common else V - shared[:, None])
    together = _effect_squares(loss, np.repeat(shared[:, None], len(omega), axis=1)).sum()
    return Relations(
        omega,
        solution.precision,
        normalised(V.T @ loss.lower(V)),
        np.ones_like(omega),
        np.sqrt(own if common else _effect_squares(loss, V)),
        float(together / (together + own.sum())) if own.any() else 1.0,
    )


def link_p_values(found: Relations, loss: TaskLoss, lam: float, ridge: float, seed: int) -> Floats:
    omega = found.omega
    if not (found.links.any() and found.cosines.any()):
        return np.ones_like(omega)
    estimates = loss.pull(loss.zeros(), float(np.trace(omega)) / len(omega) / lam, ridge)[0]
    tests = [chance(view, np.sign(omega), bool(np.isfinite(ridge)), seed) for view in _views(loss, estimates)]
    return np.where(found.links, np.max(tests, axis=0), 1.0)
