"""Least squares on the support, with errors from leaving out one task at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import add_products, definite_inverse, in_use, triangle
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.noise_levels import moderate
from metareg.inference.task_rows import Batch, TaskRows
from metareg.intercepts import Intercept

ERRORS = ("task", "model")
# Directions in which unit-length columns are shorter than this count as exactly collinear.
_RANK = 1e-6
# With variance inflation factors that sum to less than this, the normal equations keep about ten digits.
_WELL_CONDITIONED = 1e5
# With less than this share of a direction left, the task that was left out alone informed it.
LOST = 1e-8
# A term rests on one task when that task holds more than twice as much of it as all the others together.
ONE_TASK_SHARE = 2 / 3
# The chance of calling any effect clear when every slope merely varies around zero.
_FALSE_ALARM = 0.05
# The p-values past which terms are dropped in turn: a few refits stand in for dropping them one at a time.
_WEAKER = (5e-2, 1e-2, 1e-3, 1e-4)
# A term whose loss would raise the residual sum of squares by more than this share is no accident of the noise.
_SLIGHT = 0.25
# In a larger support the refits would take longer than the fit, and the tasks' levels are the risk that matters.
_MOST_RETESTED = 100
# The first release allowed for at most this many unselected predictors, and its saved fits keep their flags.
_FAMILY_IN_1 = 10


@dataclass(frozen=True, eq=False)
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
    unaided: Floats | None = None
    """Each term's largest p-value as weaker terms are dropped, where ``with_unaided`` has found that."""
    covariance: Floats | None = None
    """Of the estimates, where it was asked for. It is not saved."""
    missed: Floats | None = None
    """Each task's sum of squared residuals from the fit that left it out. It is not saved."""

    @property
    def term_df(self) -> Floats:
        return np.full(len(self.estimate), float(self.df)) if self.own_df is None else self.own_df

    @property
    def p_values(self) -> Floats:
        """These take no account of the selection."""
        return t_tail(self.estimate, self.error, self.term_df)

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
        p_values = self.p_values if self.unaided is None else self.unaided
        return ~(p_values * family < _FALSE_ALARM)

    def widened(self, factors: Floats) -> "Refit":
        """With each term's error multiplied."""
        unaided = self.unaided
        if unaided is not None and (factors != 1).any():
            unaided = t_tail(t_quantile(unaided / 2, self.term_df), factors, self.term_df)
        covariance = None if self.covariance is None else self.covariance * np.outer(factors, factors)
        return replace(self, error=self.error * factors, unaided=unaided, covariance=covariance)

    def without_first(self) -> "Refit":
        """The slopes alone, where the first column was an intercept's."""
        by_term = ("estimate", "error", "own_df", "leader", "leader_share", "unaided")
        rest = {name: values[1:] for name in by_term if (values := getattr(self, name)) is not None}
        covariance = None if self.covariance is None else self.covariance[1:, 1:]
        return replace(self, inverse=self.inverse[1:, 1:], rank=max(self.rank - 1, 0), covariance=covariance, **rest)


def t_quantile(probability: Floats | float, df: Floats | float) -> Floats:
    from scipy.special import stdtrit

    return stdtrit(np.where(np.greater(df, 0), df, np.nan), probability)


def t_tail(estimate: Floats, error: Floats, df: Floats) -> Floats:
    """The two-sided p-value."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        return 2 * stdtr(np.where(df > 0, df, np.nan), -np.abs(estimate) / error)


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
    solution = _by_products(rows.as_fitted(intercept), k) or _by_rotation(rows.as_fitted(intercept), k)
    estimate, inverse, rank, collinear = solution.estimate, solution.inverse, solution.rank, solution.collinear
    found = _Jackknife(solution, full, len(rows.sizes))
    for tasks, batch in rows.as_fitted(intercept):
        checkpoint()
        found.add(tasks, batch)
    if errors == "model":
        left = int(rows.sizes.sum()) - rank - len(rows.sizes) * intercept.by_task
        df = np.full(k, float(left) if dispersion is None else np.inf)
        if dispersion is None:
            dispersion = found.residual / left if left > 0 else np.nan
        error, covariance = np.sqrt(dispersion * np.diag(inverse)), dispersion * inverse
    else:
        df, kept = share_df(found.concentration), 1 - 1 / max(informative, 1)
        error, covariance = np.sqrt(found.squares * kept), found.products * kept
        error[found.alone | (informative < 2)] = np.nan
    error[collinear] = np.nan
    fit = Refit(estimate, error, informative - 1, inverse, rank, df, found.leader, found.leader_share * ~collinear)
    fit = replace(fit, missed=found.missed)
    if full:
        fit = replace(fit, covariance=covariance + 0 * np.add.outer(error, error))  # NaN where an error is
    return fit.without_first() if intercept.common else fit


def with_unaided(fit: Refit, rows: TaskRows, intercept: Intercept, kept: Bools) -> Refit:
    """Test the selected terms again without the weaker ones, which may be there only because they fit the noise.

    With such terms the tasks agree too well, and every term looks clearer than it is. That is worst for terms that
    vary mostly between tasks which have no levels of their own, since a selection takes many to fit those levels.
    """
    coef, apart = np.append(-fit.estimate, 1), (rows.means - rows.centre * intercept.present) * (not intercept.by_task)
    residual = sum(float(((batch @ coef) ** 2).sum()) for _, batch in rows.batches) + rows.weight @ (apart @ coef) ** 2
    slight = (fit.estimate**2 < _SLIGHT * residual * np.diag(fit.inverse)) & (len(kept) <= _MOST_RETESTED)
    picked = ~kept & (slight | (rows.weight @ apart**2 > rows.within)[:-1])
    p_values, left = _with_noise_shares(fit, rows, intercept), np.ones(len(kept), dtype=bool)
    for level in _WEAKER:
        weak = left & picked & ~(p_values < level)
        left &= ~weak
        if weak.any() and (left & picked).any():
            fewer = rows.columns(left)
            again = _with_noise_shares(refit(fewer, intercept), fewer, intercept)
            p_values[left & picked] = np.maximum(p_values[left], again)[picked[left]]
    return replace(fit, unaided=p_values)


def _with_noise_shares(fit: Refit, rows: TaskRows, intercept: Intercept) -> Floats:
    """P-values whose degrees of freedom also allow for the tasks' noise, where that is shown to differ.

    A task's share of an estimate's variance is its share of the column times its noise. Where the tasks with the
    widest predictors are the noisiest, a few decide the error, and the far tail that a search reaches is much heavier.
    """
    assert fit.missed is not None
    levels = moderate(fit.missed, (rows.sizes - intercept.by_task).astype(float))
    if np.isinf(levels.prior_df):
        return fit.p_values
    noise, (total, squares) = levels.variances / levels.prior, np.zeros((2, len(fit.estimate)))
    batches = rows.batches if intercept.by_task else rows.with_means(rows.centre * intercept.common, False)
    for tasks, batch in batches:
        checkpoint()
        used, X = in_use(batch[:, :, :-1])
        shares = ((X @ fit.inverse[used]) ** 2).sum(axis=1) * noise[tasks, None]
        total, squares = total + shares.sum(axis=0), squares + (shares**2).sum(axis=0)
    df = share_df(np.divide(squares, total**2, out=np.ones_like(total), where=total**2 > 0))
    return t_tail(fit.estimate, fit.error, np.minimum(df, fit.term_df))


@dataclass(frozen=True, eq=False)
class Solution:
    estimate: Floats
    inverse: Floats
    rank: int
    collinear: Bools
    length: Floats
    whiten: Floats | None = None
    """W with WW' the ``inverse``, where multiplying by that itself would lose too many digits."""


def _by_products(batches: Iterable[Batch], k: int) -> Solution | None:
    """From the normal equations, which is several times as fast. None unless they are well conditioned."""
    products = np.zeros((k + 1, k + 1))
    for pile in _piles(batches, k // 8):
        checkpoint()
        add_products(products, np.concatenate(pile) if len(pile) > 1 else pile[0])
    return from_products(products)


def from_products(products: Floats) -> Solution | None:
    """From the sums of squares and products of the columns and then the response, if they are well conditioned."""
    length, k = np.sqrt(np.diag(products)[:-1]), len(products) - 1
    if not length.all():
        return None
    try:
        inverse = definite_inverse(products[:-1, :-1] / np.outer(length, length))
    except np.linalg.LinAlgError:
        return None
    if not ((np.diag(inverse) > 0).all() and np.trace(inverse) < _WELL_CONDITIONED):
        return None
    inverse /= np.outer(length, length)
    return Solution(inverse @ products[:-1, -1], inverse, k, np.zeros(k, dtype=bool), length)


def _by_rotation(batches: Iterable[Batch], k: int) -> Solution:
    pooled = _pool(batches, k + 1)
    length = np.linalg.norm(pooled[:, :-1], axis=0)
    length[length == 0] = 1
    _, singular, axes = np.linalg.svd(pooled[:-1, :-1] / length)
    spanned = singular > _RANK
    whiten = axes[spanned].T / singular[spanned] / length[:, None]
    estimate = whiten @ (pooled[:, -1] @ (pooled[:, :-1] @ whiten))
    collinear = (axes[~spanned] ** 2).sum(axis=0) > 1e-8
    return Solution(estimate, whiten @ whiten.T, int(spanned.sum()), collinear, length, whiten)


def _pool(batches: Iterable[Batch], width: int) -> Floats:
    """A square triangle with the sums of squares and products of all rows."""
    pooled: Floats = np.zeros((0, width))
    for rows in _piles(batches, 4 * width):
        checkpoint()
        pooled = triangle(np.concatenate([pooled, *rows]))
    return np.concatenate([pooled, np.zeros((width - len(pooled), width))])


def _piles(batches: Iterable[Batch], least: int) -> Iterator[list[Floats]]:
    """At ``least`` so many rows at a time, since each step also pays for the square so far."""
    pile: list[Floats] = []
    for _, batch in batches:
        pile.append(batch.reshape(-1, batch.shape[2]))
        if sum(map(len, pile)) >= least:
            yield pile
            pile = []
    if pile:
        yield pile


def _is_definite(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


class _Jackknife:
    """Sums over tasks. Leaving out one with whitened rows A and residuals e moves the estimate by A'(I - AA')⁻¹e.

    The moves are measured from the full estimate: their own mean would follow a dominant task, and hide it.
    """

    def __init__(self, solution: Solution, full: bool, n_tasks: int) -> None:
        self.solution, self.residual, k = solution, 0.0, len(solution.estimate)
        self.total = np.maximum(np.diag(solution.inverse), np.finfo(float).tiny)
        self.squares, self.concentration, self.leader_share = np.zeros((3, k))
        self.leader = np.zeros(k, dtype=np.int64)
        self.products = np.zeros((k * full, k * full))
        self.alone, self.missed = np.zeros(k, dtype=bool), np.zeros(n_tasks)

    def add(self, tasks: Ints, batch: Floats) -> None:
        m, r, k = len(batch), batch.shape[1], batch.shape[2] - 1
        flat = batch.reshape(m * r, k + 1)
        # ``own`` is each column less its fit on the others, times a constant.
        if (whiten := self.solution.whiten) is None:
            used, X = in_use(batch[:, :, :-1])
            own = (X.reshape(m * r, X.shape[2]) @ self.solution.inverse[used]).reshape(m, r, k)
            rest = np.eye(r) - own[:, :, used] @ X.transpose(0, 2, 1)
        else:
            A = batch[:, :, :-1] @ whiten
            own, rest = A @ whiten.T, np.eye(r) - A @ A.transpose(0, 2, 1)
        residual = (flat @ np.append(-self.solution.estimate, 1)).reshape(m, r, 1)
        self.residual += float((residual**2).sum())
        # The leverages' root sum of squares bounds the largest, which must be 1 for ``rest`` to be singular.
        for t in np.flatnonzero(((np.eye(r) - rest) ** 2).sum(axis=(1, 2)) > 0.99):
            if _is_definite(rest[t] - LOST * np.eye(r)):
                continue
            values, vectors = np.linalg.eigh(rest[t])
            lost = vectors[:, values < LOST]
            directions = self.solution.length[:, None] * (own[t].T @ lost)
            self.alone |= (np.abs(directions) > 1e-4 * np.linalg.norm(directions, axis=0)).any(axis=1)
            rest[t] += lost @ lost.T
        missed = np.linalg.solve(rest, residual)[:, :, 0]
        self.missed[tasks] = (missed**2).sum(axis=1)
        moves = np.einsum("mr,mrk->mk", missed, own)
        self.squares += (moves**2).sum(axis=0)
        if len(self.products):
            self.products += moves.T @ moves
        shares = np.einsum("mrk,mrk->mk", own, own) / self.total
        self.concentration += (shares**2).sum(axis=0)
        larger = shares.max(axis=0) > self.leader_share
        self.leader[larger] = tasks[shares.argmax(axis=0)[larger]]
        self.leader_share[larger] = shares.max(axis=0)[larger]
