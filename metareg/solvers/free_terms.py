"""Minimising the unpenalised terms out of a least-squares loss, and the way back to their coefficients.

Terms that each task has for itself go by ``centre`` and ``span``; those that all tasks share, by ``Kept``.
"""

from itertools import pairwise

import numpy as np

from metareg._types import Floats, Ints
from metareg.intercepts import Intercept
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic, RowLoss

# A column counts as wiped out in a task when this share of its norm is left. What round-off leaves must not
# stay: under an ℓ∞ norm the faintest column takes a full-sized coefficient for free.
LEFT_BY_CENTRING = 1e-14
_LEFT_BY_PROJECTION = 1e-10


def squares(stack: Floats) -> Floats:
    """Each column's sum of squares, for a stack (tasks, rows, columns)."""
    return np.einsum("tij,tij->tj", stack, stack)


def centre(stack: Floats, weights: Floats | None) -> Floats:
    """Take each task's means out of a stack in place, and return them."""
    before, first = squares(stack), stack[:, :1].copy()
    stack -= first
    if weights is None:
        mean = stack.mean(axis=1, keepdims=True)
    else:
        mean = (weights / weights.sum(axis=1, keepdims=True))[:, None] @ stack
    stack -= mean
    stack *= (squares(stack) > LEFT_BY_CENTRING**2 * before)[:, None]
    return (first + mean)[:, 0]


def span(stack: Floats, norms: Floats) -> tuple[Floats, Floats]:
    """For each task, an orthonormal basis of its columns, padded with zeros, and their pseudo-inverse.

    Where many coefficients fit, the pseudo-inverse gives the shortest for the columns over ``norms``.
    """
    inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    left, values, right = np.linalg.svd(stack * inverse_norms[:, None], full_matrices=False)
    real = values > _LEFT_BY_PROJECTION * values[:, :1]
    basis = left * real[:, None]
    inverse = (basis / np.where(real, values, 1)[:, None]) @ right * inverse_norms[:, None]
    return basis, inverse.transpose(0, 2, 1)


def remove_by_task(stack: Floats, q: int, root: Floats | None, intercept: Intercept) -> tuple[Floats, Floats]:
    """Regress a stack's other columns on each task's intercept and the last ``q``, with weights ``root``².

    Gives the residuals times ``root``, and the coefficients (tasks, 1 + q, others). The stack is overwritten.
    """
    width = stack.shape[2] - q
    means = np.zeros((len(stack), width + q))
    if intercept.by_task:
        means = centre(stack, None if root is None else root**2)
    if root is not None:
        stack *= root[..., None]
    if not q:
        return stack, means[:, None]
    others, free = stack[..., :width], stack[..., width:]
    basis, inverse = span(free, np.sqrt(squares(free)))
    rest = others - basis @ (basis.transpose(0, 2, 1) @ others)
    rest *= (squares(rest) > _LEFT_BY_PROJECTION**2 * squares(others))[:, None]
    slopes = inverse @ others
    return rest, np.concatenate([means[:, None, :width] - means[:, None, width:] @ slopes, slopes], axis=1)


class TaskTerms:
    """Each task's intercept and ``keep`` columns, to be removed from many vectors in turn.

    Task t has the rows from ``starts[t]``. ``share`` is a row's share of its task's weight and ``root`` its square
    root, so that ‖root · residual‖² is the sum of the tasks' mean squared errors. A held-out row has weight 0.
    """

    def __init__(self, keep: Floats, starts: Ints, weights: Floats, intercept: Intercept) -> None:
        self.keep, self.starts, self.by_task = keep, starts[:-1], intercept.by_task
        self.tasks = np.repeat(np.arange(len(self.starts)), np.diff(starts))
        totals = self._sums(weights)
        self.share = weights / np.where(totals > 0, totals, 1.0)[self.tasks]
        self.root = np.sqrt(self.share)
        self.centres = np.zeros((len(totals), keep.shape[1]))
        kept, basis, self.inverse = np.zeros((3, *keep.shape))
        fitted = [start + np.flatnonzero(weights[start:stop]) for start, stop in pairwise(starts) if keep.size]
        for task, rows in enumerate(fitted):
            stack = keep[None, rows]
            if self.by_task and len(rows):
                self.centres[task] = centre(stack, weights[None, rows])[0]
            kept[rows] = stack[0] * self.root[rows, None]
        norms = np.linalg.norm(kept, axis=0)
        for rows in filter(len, fitted):
            (own,), (inverse,) = span(kept[None, rows], norms[None])
            basis[rows, : own.shape[1]], self.inverse[rows] = own, inverse.T
        self.basis = np.column_stack([self.root, basis]) if self.by_task else basis

    def _sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts, axis=0)

    def remove(self, values: Floats) -> Floats:
        """root · (what the terms leave of a vector)."""
        values = self.root * values
        parts = self._sums(self.basis * values[:, None])
        return values - np.sum(self.basis * parts[self.tasks], axis=1)

    def fit(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Intercepts (T), kept coefficients (T by q), and the fitted values on every row."""
        means = self._sums(self.share * values) * self.by_task
        slopes = self._sums(self.inverse * (self.root * (values - means[self.tasks]))[:, None])
        intercepts = means - np.sum(slopes * self.centres, axis=1)
        return intercepts, slopes, intercepts[self.tasks] + np.sum(self.keep * slopes[self.tasks], axis=1)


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
