"""The pooled least-squares loss with its intercepts removed, from sums or from rows, whole or by fold.

Both forms divide each predictor by its scale, through a ``factor`` that is 0 for a constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metareg._moments import centred, group_moments, scatter, totals
from metareg._types import Floats, Ints
from metareg.intercepts import Intercept
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic, RowLoss


@dataclass(frozen=True, eq=False)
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

    def about(self, intercept: Intercept, cells: Ints, reference: Floats) -> Floats:
        """What ``cells`` add to ``within`` about intercepts fitted with the cells' weights ``reference``."""
        if intercept.by_task and np.bincount(self.task).max() == 1:
            return np.zeros(self.within.shape[1:])
        groups = intercept.groups(self.task)
        means = intercept.centres(self.means, groups, _or_own(reference, self.weight, groups))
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


def _or_own(reference: Floats, weights: Floats, groups: Ints) -> Floats:
    """A group that is held out whole has no fitted intercept, and is measured from its own mean."""
    return np.where(np.bincount(groups, reference)[groups] > 0, reference, weights)


def gram_loss(total: Floats, factor: Floats) -> GramLoss:
    """From the mean squares and products of [X, y]."""
    gram = total[:-1, :-1] * factor
    gram *= factor[:, None]
    return GramLoss(gram, total[:-1, -1] * factor, total[-1, -1])


@dataclass(frozen=True, eq=False)
class SumsPool:
    sums: Sums
    intercept: Intercept
    factor: Floats
    total: Floats
    """The mean squares and products about the intercepts, over all folds."""

    def _loss(self, folds: Ints, training: Floats) -> GramLoss:
        cells = np.flatnonzero(np.isin(self.sums.fold, folds))
        total = self.sums.within[folds].sum(axis=0) + self.sums.about(self.intercept, cells, training)
        return gram_loss(total / self.sums.weight[cells].sum(), self.factor)

    def loss(self) -> Quadratic:
        return gram_loss(self.total, self.factor)

    def split(self, fold: int) -> tuple[Quadratic, Quadratic]:
        """The training loss and the held-out loss."""
        training = self.sums.weight * (self.sums.fold != fold)
        rest = np.delete(np.arange(len(self.sums.within)), fold)
        return self._loss(rest, training), self._loss(np.array([fold]), training)

    def fold_weights(self) -> Floats:
        return totals(self.sums.fold, self.sums.weight)


class CentredRows(RowLoss):
    """Rows with ``weights``, about intercepts fitted with the weights ``reference``. X is never copied.

    ``correlate`` takes no means from X: it is only given combinations of centred columns, to which the
    means are orthogonal. So where the two weights differ, only ``take`` and ``block`` hold.
    """

    def __init__(self, pool: "RowsPool", weights: Floats, reference: Floats) -> None:
        self.intercept, self.factor = pool.intercept, pool.factor
        self.groups = pool.intercept.groups(pool.tasks)
        self.weights = weights / weights.mean()
        self.reference = _or_own(reference, pool.weights, self.groups)
        self.whole: GramLoss | None = None
        super().__init__(pool.X, self._centred(pool.y[:, None])[:, 0])

    def _centred(self, columns: Floats) -> Floats:
        means = self.intercept.centres(columns, self.groups, self.reference)
        return centred([columns], np.arange(len(columns)), self.groups, self.weights, [means])

    def take(self, index: Ints) -> Floats:
        return self._centred(self.X.T[index].T) * self.factor[index]

    def combine(self, index: Ints, coef: Floats) -> Floats:
        """``take(index) @ coef.T``."""
        every = np.zeros((len(coef), self.X.shape[1]))
        every[:, index] = coef * self.factor[index]
        return self._centred((every @ self.X.T).T)

    def block(self, index: Ints) -> Floats:
        """Once a support holds a good share of a tall design, all of G costs less than its parts would."""
        n, p = self.X.shape
        if self.whole is None and p <= n and len(index) > max(p / 8, 100):
            means = self.intercept.centres(self.X, self.groups, self.reference)
            by_group = np.argsort(self.groups, kind="stable")
            gram = scatter([self.X], by_group, self.groups, self.weights, [means]) / n
            self.whole = GramLoss(gram * np.outer(self.factor, self.factor), self.xty, self.yty)
        return super().block(index) if self.whole is None else self.whole.block(index)

    def columns(self, index: Ints) -> Floats:
        return super().columns(index) if self.whole is None else self.whole.columns(index)

    def subset(self) -> Any:
        return super().subset() if self.whole is None else self.whole.subset()

    def correlate(self, R: Floats) -> Floats:
        product = super().correlate(R * np.sqrt(self.weights)[:, None])
        product *= self.factor[:, None]
        return product


@dataclass(frozen=True, eq=False)
class RowsPool:
    X: Floats
    y: Floats
    tasks: Ints
    folds: Ints
    weights: Floats
    intercept: Intercept
    factor: Floats

    def loss(self) -> Quadratic:
        return CentredRows(self, self.weights, self.weights)

    def split(self, fold: int) -> tuple[Quadratic, Quadratic]:
        held = self.weights * (self.folds == fold)
        training = self.weights * (self.folds != fold)
        return CentredRows(self, training, training), CentredRows(self, held, training)

    def fold_weights(self) -> Floats:
        return totals(self.folds, self.weights)

    def stretched(self, rows: float, columns: Floats) -> "RowsPool":
        """As ``GramPool``'s. It overwrites X, which is too large to copy."""
        return replace(self, X=np.multiply(self.X, rows, out=self.X), y=self.y * rows, factor=self.factor * columns)

    def column_sizes(self) -> Floats:
        """As ``GramPool``'s, for rows with nothing more to take out."""
        return np.sqrt(np.einsum("ij,ij->j", self.X, self.X) / len(self.y)) * self.factor


@dataclass(frozen=True, eq=False)
class GramPool:
    """Each fold's sums of squares and products of [X, y], with nothing more to take out, and its number of rows."""

    grams: Floats
    sizes: Floats
    factor: Floats

    def loss(self) -> Quadratic:
        return gram_loss(self.grams.sum(axis=0) / self.sizes.sum(), self.factor)

    def split(self, fold: int) -> tuple[Quadratic, Quadratic]:
        training = GramPool(np.delete(self.grams, fold, axis=0), np.delete(self.sizes, fold), self.factor)
        return training.loss(), gram_loss(self.grams[fold] / self.sizes[fold], self.factor)

    def fold_weights(self) -> Floats:
        return self.sizes

    def stretched(self, rows: float, columns: Floats) -> "GramPool":
        """With every row times ``rows``, and the predictors' factor times ``columns``."""
        return GramPool(self.grams * rows**2, self.sizes, self.factor * columns)

    def column_sizes(self) -> Floats:
        """Each predictor's root mean square, on the fitted scale."""
        return np.sqrt(np.einsum("fjj->j", self.grams)[:-1].clip(0) / self.sizes.sum()) * self.factor


Pool = SumsPool | RowsPool | GramPool


def recentre(X: Floats, tasks: Ints, weights: Floats, intercept: Intercept) -> Floats:
    """A copy of X less its intercepts' means: the same loss, without the cancellation in ``correlate``."""
    centres = intercept.centres(X, tasks, weights)
    return centred([X], np.arange(len(X)), intercept.groups(tasks), np.ones(len(X)), [centres])


def squared_errors(loss: Quadratic, index: Ints, coef: Floats) -> Floats:
    """The mean squared error of each row of ``coef`` (L, len(index))."""
    if isinstance(loss, CentredRows) and loss.whole is not None:  # most of X would be copied
        return ((loss.y[:, None] - loss.combine(index, coef)) ** 2).mean(axis=0)
    if isinstance(loss, RowLoss):
        return ((loss.y[:, None] - loss.take(index) @ coef.T) ** 2).mean(axis=0)
    return loss.yty - 2 * coef @ loss.xty[index] + ((coef @ loss.block(index)) * coef).sum(axis=1)
