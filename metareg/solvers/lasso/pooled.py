"""The pooled least-squares loss with its intercepts removed, from sums or from rows, whole or by fold.

Both forms divide each predictor by its scale, through a ``factor`` that is 0 for a constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metareg._moments import centred, group_moments, scatter, totals
from metareg._types import Floats, Ints
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic, RowLoss


@dataclass(frozen=True)
class Sums:
    """Sums over the columns [X, y]. A cell is the rows of one task in one fold."""

    task: Ints
    fold: Ints
    weight: Floats
    means: Floats
    """(cells, p + 1)."""
    within: Floats
    """(folds, p + 1, p + 1): sums of squares and products about the cells' means."""
    reach: Floats

    def of(self, at: Ints) -> "Sums":
        """Over some of the columns; the last of them is then the response."""
        return Sums(
            self.task, self.fold, self.weight, self.means.T[at].T, self.within[:, at[:, None], at], self.reach[at]
        )

    def about(self, intercept: str, cells: Ints, reference: Floats) -> Floats:
        """What ``cells`` add to ``within`` about intercepts fitted with the cells' weights ``reference``."""
        if intercept == "task" and np.bincount(self.task).max() == 1:
            return np.zeros(self.within.shape[1:])
        groups = _groups(self.task, intercept)
        means = _centres(self.means, groups, _or_own(reference, self.weight, groups), intercept)
        return scatter([self.means], cells, groups, self.weight, [means])


def sum_cells(parts: Sequence[Floats], tasks: Ints, folds: Ints, weights: Floats, n_folds: int) -> Sums:
    """``folds`` runs from 0 to ``n_folds`` - 1."""
    occupied = np.bincount(tasks * n_folds + folds) > 0
    cells = np.flatnonzero(occupied)
    cell = (np.cumsum(occupied) - 1)[tasks * n_folds + folds]
    means, _, reach = zip(*(group_moments(part, cell, weights, len(cells)) for part in parts), strict=True)
    within = np.array([scatter(parts, np.flatnonzero(folds == f), cell, weights, means) for f in range(n_folds)])
    joined = np.concatenate([mean.T for mean in means]).T
    return Sums(cells // n_folds, cells % n_folds, totals(cell, weights), joined, within, np.concatenate(reach))


def merge_sums(pieces: Sequence[Sums]) -> Sums:
    """The sums of all the pieces' rows: their cells are pooled as rows would be."""
    task, fold, weight, means = (
        np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("task", "fold", "weight", "means")
    )
    between = sum_cells([np.asfortranarray(means)], task, fold, weight, len(pieces[0].within))
    within = between.within + sum(piece.within for piece in pieces)
    reach = np.max([piece.reach for piece in pieces], axis=0)
    return Sums(between.task, between.fold, between.weight, between.means, within, reach)


def _groups(tasks: Ints, intercept: str) -> Ints:
    return tasks if intercept == "task" else np.zeros_like(tasks)


def _or_own(reference: Floats, weights: Floats, groups: Ints) -> Floats:
    """A group that is held out whole has no fitted intercept, and is measured from its own mean."""
    return np.where(np.bincount(groups, reference)[groups] > 0, reference, weights)


def _centres(X: Floats, groups: Ints, weights: Floats, intercept: str) -> Floats:
    if intercept == "none":
        return np.zeros((1, X.shape[1]))
    return group_moments(X, groups, weights, int(groups.max()) + 1)[0]


def gram_loss(total: Floats, factor: Floats) -> GramLoss:
    """From the mean squares and products of [X, y]."""
    gram = total[:-1, :-1] * factor
    gram *= factor[:, None]
    return GramLoss(gram, total[:-1, -1] * factor, total[-1, -1])


@dataclass(frozen=True)
class SumsPool:
    sums: Sums
    intercept: str
    factor: Floats
    total: Floats
    """The mean squares and products about the intercepts, over all folds."""

    def _loss(self, folds: Ints, training: Floats) -> GramLoss:
        cells = np.flatnonzero(np.isin(self.sums.fold, folds))
        total = self.sums.within[folds].sum(axis=0) + self.sums.about(self.intercept, cells, training)
        return gram_loss(total / self.sums.weight[cells].sum(), self.factor)

    def loss(self) -> Quadratic:
        return gram_loss(self.total, self.factor)

    def split(self, fold: int) -> tuple[Quadratic, Quadratic, float]:
        """The training loss, the held-out loss, and the held-out weight."""
        held = self.sums.fold == fold
        training = self.sums.weight * ~held
        rest = np.delete(np.arange(len(self.sums.within)), fold)
        return (self._loss(rest, training), self._loss(np.array([fold]), training), self.sums.weight[held].sum())


class CentredRows(RowLoss):
    """Rows with ``weights``, about intercepts fitted with the weights ``reference``. X is never copied.

    ``correlate`` takes no means from X: it is only given combinations of centred columns, to which the
    means are orthogonal. So where the two weights differ, only ``take`` and ``block`` hold.
    """

    def __init__(self, pool: "RowsPool", weights: Floats, reference: Floats) -> None:
        self.intercept, self.factor = pool.intercept, pool.factor
        self.groups = _groups(pool.tasks, pool.intercept)
        self.weights = weights / weights.mean()
        self.reference = _or_own(reference, pool.weights, self.groups)
        super().__init__(pool.X, self._centred(pool.y[:, None])[:, 0])

    def _centred(self, columns: Floats) -> Floats:
        means = _centres(columns, self.groups, self.reference, self.intercept)
        return centred([columns], np.arange(len(columns)), self.groups, self.weights, [means])

    def take(self, index: Ints) -> Floats:
        return self._centred(self.X.T[index].T) * self.factor[index]

    def correlate(self, R: Floats) -> Floats:
        product = super().correlate(R * np.sqrt(self.weights)[:, None])
        product *= self.factor[:, None]
        return product


@dataclass(frozen=True)
class RowsPool:
    X: Floats
    y: Floats
    tasks: Ints
    folds: Ints
    weights: Floats
    intercept: str
    factor: Floats

    def loss(self) -> Quadratic:
        return CentredRows(self, self.weights, self.weights)

    def split(self, fold: int) -> tuple[Quadratic, Quadratic, float]:
        held = self.weights * (self.folds == fold)
        training = self.weights * (self.folds != fold)
        return CentredRows(self, training, training), CentredRows(self, held, training), held.sum()


Pool = SumsPool | RowsPool


def recentre(X: Floats, tasks: Ints, weights: Floats, intercept: str) -> Floats:
    """A copy of X less its intercepts' means: the same loss, without the cancellation in ``correlate``."""
    groups = _groups(tasks, intercept)
    return centred([X], np.arange(len(X)), groups, np.ones(len(X)), [_centres(X, groups, weights, intercept)])


def squared_errors(loss: Quadratic, index: Ints, coef: Floats) -> Floats:
    """The mean squared error of each row of ``coef`` (L, len(index))."""
    if isinstance(loss, RowLoss):
        return ((loss.y[:, None] - loss.take(index) @ coef.T) ** 2).mean(axis=0)
    return loss.yty - 2 * coef @ loss.xty[index] + ((coef @ loss.block(index)) * coef).sum(axis=1)


class _ProjectedRows(RowLoss):
    def __init__(self, base: RowLoss, basis: Floats) -> None:
        self.base, self.basis = base, basis
        super().__init__(base.X, self._project(base.y))

    def _project(self, values: Floats) -> Floats:
        return values - self.basis @ (self.basis.T @ values)

    def take(self, index: Ints) -> Floats:
        return self._project(self.base.take(index))

    def correlate(self, R: Floats) -> Floats:
        return self.base.correlate(R)


def inverse_root(block: Floats) -> Floats:
    """W with W W' the pseudo-inverse of ``block``, whatever the units of its columns."""
    length = np.sqrt(np.maximum(np.diag(block), 0))
    length[length == 0] = 1
    values, vectors = np.linalg.eigh(block / np.outer(length, length))
    spanned = values > 1e-12
    return vectors[:, spanned] / np.sqrt(values[spanned]) / length[:, None]


class Kept:
    """A loss with its unpenalised columns ``keep`` minimised out, and the way back to their coefficients."""

    def __init__(self, full: Quadratic, keep: Ints) -> None:
        self.full, self.keep, self.loss = full, keep, full
        if not len(keep):
            return
        self.root = inverse_root(full.block(keep))
        if isinstance(full, RowLoss):
            self.loss = _ProjectedRows(full, full.take(keep) @ self.root / np.sqrt(full.n))
        else:
            cross, own = full.columns(keep) @ self.root, full.xty[keep] @ self.root
            self.loss = GramLoss(
                full.gram - cross @ cross.T, full.xty - cross @ own, max(full.yty - float(own @ own), 0.0)
            )

    def complete(self, index: Ints, coef: Floats) -> tuple[Ints, Floats]:
        """Penalised coefficients (L, m) with the kept ones that go with them, in the columns' order."""
        if not len(self.keep):
            return index, coef
        both = np.concatenate([index, self.keep])
        cross = self.full.block(both)[: len(index), len(index) :]
        kept = (self.full.xty[self.keep] - coef @ cross) @ self.root @ self.root.T
        order = np.argsort(both)
        return both[order], np.hstack([coef, kept])[:, order]
