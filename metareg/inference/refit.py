"""Least squares on the support, with errors from leaving out one task at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import triangle
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.task_rows import Batch, TaskRows
from metareg.intercepts import Intercept

ERRORS = ("task", "model")
# Directions in which unit-length columns are shorter than this count as exactly collinear.
_RANK = 1e-6
# A term rests on one task when that task holds more than twice as much of it as all the others together.
ONE_TASK_SHARE = 2 / 3
# The chance of calling any effect clear when every slope merely varies around zero.
_FALSE_ALARM = 0.05
# The first release allowed for at most this many unselected predictors, and its saved fits keep their flags.
_FAMILY_IN_1 = 10


@dataclass(frozen=True)
class Refit:
    estimate: Floats
    error: Floats
    """NaN for a term that is collinear with others, or that only one task informs."""
    df: int
    """The tasks that inform the slopes, less one."""
    inverse: Floats
    """The pseudo-inverse of the predictors' sums of squares and products."""
    rank: int
    own_df: Floats | None = None
    """Each term's degrees of freedom. This and the next two are None in a fit that the first release saved."""
    leader: Ints | None = None
    """For each term, the task that holds most of what is known about it."""
    leader_share: Floats | None = None
    covariance: Floats | None = None
    """Of the estimates, where it was asked for. It is not saved."""

    @property
    def term_df(self) -> Floats:
        return np.full(len(self.estimate), float(self.df)) if self.own_df is None else self.own_df

    @property
    def one_task(self) -> Bools:
        """The terms that rest on their ``leader``."""
        if self.leader_share is None:
            return np.zeros(len(self.estimate), dtype=bool)
        return self.leader_share > ONE_TASK_SHARE

    def half_width(self, level: float, family: Ints | int = 1) -> Floats:
        """Of intervals that hold jointly over ``family`` terms, by Bonferroni's rule."""
        return self.error * t_quantile(1 - (1 - level) / (2 * np.maximum(1, family)), self.term_df)

    def unclear(self, p: int, kept: Bools | None = None) -> Bools:
        """The terms that chance could explain, as the best of ``p``. The ``kept`` ones were not picked from those."""
        family: Ints | int = p if kept is None else np.where(kept, kept.sum(), p - kept.sum())
        if self.own_df is None:
            family = max(len(self.estimate), min(p, _FAMILY_IN_1))
        return ~(np.abs(self.estimate) > self.half_width(1 - _FALSE_ALARM, family))

    def without_first(self) -> "Refit":
        """The slopes alone, where the first column was an intercept's."""
        by_term = ("estimate", "error", "own_df", "leader", "leader_share")
        rest = {name: getattr(self, name)[1:] for name in by_term}
        covariance = None if self.covariance is None else self.covariance[1:, 1:]
        return replace(self, inverse=self.inverse[1:, 1:], rank=max(self.rank - 1, 0), covariance=covariance, **rest)


def t_quantile(probability: Floats | float, df: Floats | float) -> Floats:
    from scipy.special import stdtrit

    return stdtrit(np.where(np.greater(df, 0), df, np.nan), probability)


def share_df(concentration: Floats) -> Floats:
    """A term's degrees of freedom, from the sum of the squares of its tasks' shares: its effective tasks, less one.

    Setting the largest task against all the others is always worth one.
    """
    return np.maximum(1 / np.maximum(concentration, np.finfo(float).eps) - 1, 1)


def refit(
    rows: TaskRows, intercept: Intercept, errors: str = "task", dispersion: float | None = None, full: bool = False
) -> Refit:
    """With ``errors="model"`` the rows are taken as independent, with variance ``dispersion`` if that is known.

    A ``full`` refit has the covariance too.
    """
    k = rows.means.shape[1] - 1 + intercept.common
    informative = int(intercept.informative(rows.sizes).sum())
    pooled = _pool(rows.as_fitted(intercept), k + 1)
    length = np.linalg.norm(pooled[:, :-1], axis=0)
    length[length == 0] = 1
    whiten, collinear = _whitening(pooled[:-1, :-1] / length)
    whiten /= length[:, None]
    estimate = whiten @ (pooled[:, -1] @ (pooled[:, :-1] @ whiten))
    inverse, rank = whiten @ whiten.T, whiten.shape[1]
    found = _Jackknife(whiten, estimate, length, full)
    for tasks, batch in rows.as_fitted(intercept):
        checkpoint()
        found.add(tasks, batch)
    if errors == "model":
        left = int(rows.sizes.sum()) - rank - len(rows.sizes) * intercept.by_task
        df = np.full(k, float(left) if dispersion is None else np.inf)
        if dispersion is None:
            dispersion = float(((pooled @ np.append(-estimate, 1)) ** 2).sum()) / left if left > 0 else np.nan
        error, covariance = np.sqrt(dispersion * np.diag(inverse)), dispersion * inverse
    else:
        df, kept = share_df(found.concentration), 1 - 1 / max(informative, 1)
        error, covariance = np.sqrt(found.squares * kept), found.products * kept
        error[found.alone | (informative < 2)] = np.nan
    error[collinear] = np.nan
    fit = Refit(estimate, error, informative - 1, inverse, rank, df, found.leader, found.leader_share * ~collinear)
    if full:
        fit = replace(fit, covariance=covariance + 0 * np.add.outer(error, error))  # NaN where an error is
    return fit.without_first() if intercept.common else fit


def _pool(batches: Iterable[Batch], width: int) -> Floats:
    """A square triangle with the sums of squares and products of all rows."""
    pooled: Floats = np.zeros((0, width))
    for rows in _piles(batches, 4 * width):
        checkpoint()
        pooled = triangle(np.concatenate([pooled, *rows]))
    return np.concatenate([pooled, np.zeros((width - len(pooled), width))])


def _piles(batches: Iterable[Batch], least: int) -> Iterator[list[Floats]]:
    """At ``least`` so many rows at a time, since each factorisation also pays for the triangle so far."""
    pile: list[Floats] = []
    for _, batch in batches:
        pile.append(batch.reshape(-1, batch.shape[2]))
        if sum(map(len, pile)) >= least:
            yield pile
            pile = []
    if pile:
        yield pile


def _whitening(root: Floats) -> tuple[Floats, Bools]:
    """W such that ``root`` @ W is orthonormal and spans the same, and the columns that others can stand in for."""
    if (np.abs(np.diag(root)) > _RANK).all():
        inverse = np.linalg.inv(root)
        if np.linalg.norm(inverse) < 1 / _RANK:  # which bounds the least singular value
            return inverse, np.zeros(len(root), dtype=bool)
    _, singular, axes = np.linalg.svd(root)
    spanned = singular > _RANK
    return axes[spanned].T / singular[spanned], (axes[~spanned] ** 2).sum(axis=0) > 1e-8


class _Jackknife:
    """Sums over tasks. Leaving out one with whitened rows A and residuals e moves the estimate by A'(I - AA')⁻¹e.

    The moves are measured from the full estimate: their own mean would follow a dominant task, and hide it.
    """

    def __init__(self, whiten: Floats, estimate: Floats, length: Floats, full: bool) -> None:
        self.whiten, self.estimate, self.length = whiten, estimate, length
        self.total = np.maximum((whiten**2).sum(axis=1), np.finfo(float).tiny)
        self.squares, self.concentration, self.leader_share = np.zeros((3, len(estimate)))
        self.leader = np.zeros(len(estimate), dtype=np.int64)
        self.products = np.zeros((len(estimate) * full, len(estimate) * full))
        self.alone = np.zeros(len(estimate), dtype=bool)

    def add(self, tasks: Ints, batch: Floats) -> None:
        m, r, k = len(batch), batch.shape[1], len(self.estimate)
        flat = batch.reshape(m * r, k + 1)
        A = flat[:, :-1] @ self.whiten
        # Each column less its fit on the others, times a constant.
        own = (A @ self.whiten.T).reshape(m, r, k)
        A = A.reshape(m, r, A.shape[1])
        residual = (flat @ np.append(-self.estimate, 1)).reshape(m, r, 1)
        rest = np.eye(r) - A @ A.transpose(0, 2, 1)
        for t in np.flatnonzero(np.einsum("mrr->m", rest) < r - 0.99):  # less leverage cannot make it singular
            values, vectors = np.linalg.eigh(rest[t])
            lost = vectors[:, values < 1e-8]
            directions = self.length[:, None] * (own[t].T @ lost)
            self.alone |= (np.abs(directions) > 1e-4 * np.linalg.norm(directions, axis=0)).any(axis=1)
            rest[t] += lost @ lost.T
        moves = np.einsum("mr,mrk->mk", np.linalg.solve(rest, residual)[:, :, 0], own)
        self.squares += (moves**2).sum(axis=0)
        if len(self.products):
            self.products += moves.T @ moves
        shares = np.einsum("mrk,mrk->mk", own, own) / self.total
        self.concentration += (shares**2).sum(axis=0)
        larger = shares.max(axis=0) > self.leader_share
        self.leader[larger] = tasks[shares.argmax(axis=0)[larger]]
        self.leader_share[larger] = shares.max(axis=0)[larger]
