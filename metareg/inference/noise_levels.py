"""A noise variance for each task, drawn toward a common one, and the weights that follow from them.

Task t's variance is s₀² d₀ / χ²(d₀), as in limma (Smyth 2004). Its own estimate comes from what a regression within
tasks leaves, in which the slopes are common but for normal departures of one variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import totals
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats
from metareg.inference.task_rows import TaskRows
from metareg.solvers.free_terms import inverse_root

# A task with fewer degrees of freedom says nothing of how the variances spread: its logarithm is all chance.
_LEAST_DF = 0.5
# Nor does one further than this below the median, or a task at a detection floor would set the spread alone.
_QUIETEST = 100
# The spread must be this many standard errors above chance, so that equal noise mostly gets equal weights.
_BEYOND_CHANCE = 1.645
# No weight exceeds these multiples of the median, and of the largest outside the quietest fifth of the tasks.
_OVER_MEDIAN, _OVER_QUIET = 20, 3
# A sum of squares under this share of the one that it was left of is rounding.
_ROUNDING = 1e-20
_MOST_STEPS, _SETTLED = 30, 0.02


@dataclass(frozen=True, eq=False)
class NoiseLevels:
    """Variances are those of a row of the caller's mean weight."""

    squares: Floats
    df: Floats
    prior: float
    prior_df: float
    """Infinite where the tasks' noise is not shown to differ."""

    @property
    def variances(self) -> Floats:
        return self._moderated(np.full(len(self.df), self.prior_df))

    def _moderated(self, prior_df: Floats) -> Floats:
        return self.prior + (self.squares - self.df * self.prior) / (prior_df + self.df)

    @property
    def bounded(self) -> Floats:
        """The variances to weight by. A task whose response barely moves must not decide every slope."""
        ordered = np.sort(self.variances)
        quiet = ordered[min(max(len(ordered) // 5, 1), len(ordered) - 1)]
        return np.maximum(self.variances, max(quiet / _OVER_QUIET, ordered[len(ordered) // 2] / _OVER_MEDIAN))

    @property
    def lost(self) -> Floats:
        """The share of each task's weighted information that is lost because its weight is an estimate.

        Weights follow the residuals, and so favour the tasks that agree with the slopes. The estimate is then that of
        a multivariate t, whose information is (d₀ + d) / (d₀ + d + 2) of what fixed weights would give.
        """
        return 2 / (self.prior_df + self.df + 2) * (self.bounded == self.variances) * (self.df > 0)

    def unseen(self, count: int = 1) -> "NoiseLevels":
        """Of tasks that have shown no row."""
        return replace(self, squares=np.zeros(count), df=np.zeros(count))

    def half_widths(self, confidence: float) -> Floats:
        """Of each task's limits for the noise in a new row.

        The prior counts for less than in ``variances``, the less the more a task's own rows say. At full strength
        the limits hold on average over tasks, but are too wide in the quiet ones and too narrow in the noisy ones.
        """
        from scipy.special import stdtrit

        prior_df = self.prior_df / (1 + self.df / self.prior_df) ** 2
        return np.sqrt(self._moderated(prior_df)) * stdtrit(prior_df + self.df, (1 + confidence) / 2)


def moderate(squares: Floats, df: Floats) -> NoiseLevels:
    """The prior by moments of the logarithms, less the parts that their sampling gives."""
    from scipy.special import digamma, zeta

    pooled = float(squares.sum() / df.sum()) if df.sum() > 0 else 0.0
    equal, told = NoiseLevels(squares, df, pooled or 1.0, np.inf), df >= _LEAST_DF
    own, half = squares[told] / df[told], df[told] / 2
    if len(own) < 2 or not (typical := np.median(own)) > 0:
        return equal
    logs = np.log(np.maximum(own, typical / _QUIETEST)) - digamma(half) + np.log(half)
    chance = zeta(2, half)
    wobble = 6 * zeta(4, half) + 2 * chance**2  # the variance of a squared departure, if the noise is equal

    def moments(spread: float) -> tuple[float, float]:
        weights = 1 / (chance + spread)
        mean, left = np.average(logs, weights=weights), 1 - weights / weights.sum()
        say = 1 / (wobble + 4 * chance * spread + 2 * spread**2)
        return float(mean), float(say @ ((logs - mean) ** 2 - left * chance) / (say @ left))

    spread = moments(0.0)[1]
    if spread <= _BEYOND_CHANCE / np.sqrt(np.sum(1 / wobble)):
        return equal
    mean, spread = moments(spread)
    if spread <= 0:
        return equal
    shape = 0.5 + 1 / spread
    for _ in range(8):  # Smyth's Newton steps, for the shape whose trigamma is the spread
        shape -= zeta(2, shape) * (1 - zeta(2, shape) / spread) / (2 * zeta(3, shape))
    return NoiseLevels(squares, df, float(np.exp(mean + digamma(shape)) / shape), float(2 * shape))


@dataclass(frozen=True, eq=False)
class Measured:
    """The levels, and the regression within tasks that they are left of."""

    levels: NoiseLevels
    coef: Floats
    departures: Floats
    """The SD between tasks of each column's slope."""
    lost: Floats
    """Of the information on each column, as ``NoiseLevels.lost``. Where slopes depart, the weights matter less."""


class _Turned:
    """The tasks' centred rows, turned so that they stay independent when the slopes depart by ``sizes``.

    A row's variance is then its task's noise, plus its ``reach`` times the departures' variance.
    """

    def __init__(self, rows: TaskRows, sizes: Floats) -> None:
        parts, reach, varying = [], [], np.flatnonzero(sizes)
        for _, batch in rows.batches:
            checkpoint()
            values = np.zeros(batch.shape[:2])
            if len(varying):
                Z = batch[:, :, varying] * sizes[varying]
                values, vectors = np.linalg.eigh(Z @ Z.transpose(0, 2, 1))
                batch = vectors.transpose(0, 2, 1) @ batch
            parts.append(batch.reshape(-1, batch.shape[2]))
            reach.append(np.maximum(values, 0).ravel())
        both, self.reach = np.concatenate(parts), np.concatenate(reach)
        self.X, self.y, self.n_tasks = both[:, :-1], both[:, -1], len(rows.sizes)
        self.tasks = np.concatenate([np.repeat(tasks, batch.shape[1]) for tasks, batch in rows.batches])
        self.folded = rows.sizes - 1 - self.by_task(np.ones(len(both)))  # rows that compression took into others
        # A response that never moves, as at a detection floor, says nothing of the noise.
        self.told: Bools = self.by_task(self.y**2) > _ROUNDING * rows.weight * rows.means[:, -1] ** 2

    def by_task(self, values: Floats) -> Floats:
        return totals(self.tasks, values, self.n_tasks)

    def noise(self, residuals: Floats, share: Floats, left: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Sums of squares and degrees of freedom, where the noise has this ``share`` of each row's variance."""
        df = np.maximum(self.by_task(share * left) + self.folded, 0)
        return self.by_task((share * residuals) ** 2) * self.told, df * self.told


def measure(rows: TaskRows, sizes: Floats) -> Measured:
    """Weighted least squares and the variances in turn, by MacKay's fixed point.

    The slopes depart in proportion to ``sizes``; where those are all 0, the noise is whatever common slopes leave.
    """
    within = rows.within
    moving = (within > _ROUNDING * (rows.weight @ rows.means**2))[:-1]
    turned, coef = _Turned(rows, sizes * moving), np.zeros(len(moving))
    X, y, reach = turned.X[:, moving], turned.y, turned.reach
    levels = moderate(*turned.noise(y, np.ones(len(y))))
    slopes = levels.prior / reach.mean() / 10 if reach.any() else 0.0
    least, bounded = _ROUNDING * (within[-1] or 1.0) / rows.sizes.sum(), levels.bounded
    lost = np.zeros(len(moving))
    for _ in range(_MOST_STEPS if X.shape[1] else 0):
        checkpoint()
        variance = bounded[turned.tasks] + slopes * reach
        white = X / np.sqrt(variance)[:, None]
        root = inverse_root(white.T @ white)
        basis = white @ root
        coef[moving] = root @ (y / np.sqrt(variance) @ basis)
        residuals, left = y - X @ coef[moving], 1 - np.einsum("ij,ij->i", basis, basis)
        share = 1 - slopes * reach / variance
        levels = moderate(*turned.noise(residuals, share, left))
        if levels.prior <= least:  # the fit is exact
            return Measured(replace(levels, prior=least, prior_df=np.inf), coef, 0 * sizes, 0 * lost)
        white **= 2
        lost[moving] = (levels.lost[turned.tasks] * share) @ white / white.sum(axis=0)
        if (learnt := float((reach / variance) @ left)) > 1e-8 * (reach / variance).sum():
            slopes *= float(reach @ (residuals / variance) ** 2) / learnt
        before, bounded = bounded, levels.bounded
        if np.abs(np.log(bounded / before)).mean() < _SETTLED:
            break
    return Measured(levels, coef, np.sqrt(slopes) * sizes * moving, lost)


def measure_new(rows: TaskRows, known: Measured) -> NoiseLevels:
    """New tasks' levels, under the training tasks' prior. The response is what the common model leaves."""
    turned, levels = _Turned(rows, known.departures), known.levels.unseen(len(rows.sizes))
    for _ in range(_MOST_STEPS):  # all of them, so that a task's answer does not depend on the others
        noise = levels.variances[turned.tasks]
        squares, df = turned.noise(turned.y, noise / (noise + turned.reach))
        levels = replace(levels, squares=squares, df=df)
    return levels
