"""Whether the tasks' slopes differ, by how much at most, and whether only in the strength of one pattern.

None of this uses the penalised fit. Each task keeps its own level and kept terms, and the slopes are fitted to all
tasks by least squares. If tasks differ, the residuals of two rows of a task agree as far as their predictors do, so
the statistic is Σ_t ‖Z_tᵀ r_t‖² for orthonormal predictors Z: the score for a variance of the slopes (Lin 1997). Its
mean and variance under no difference come from each row's own squared residual, so the noise may differ in size from
task to task and have heavy tails. Its law is taken as the scaled chi-square with those two moments, made noncentral
by a difference.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.relations.linearised import linearised
from metareg.intercepts import Intercept
from metareg.solvers.free_terms import inverse_root
from metareg.solvers.spats.levels import FreeTerms
from metareg.solvers.spats.rows import Rows

LEVEL = 0.05  # the conventional level, of every test and bound on how tasks relate
# Differences are negligible under this share. It lies below the 3.8% of the first paper's tasks, which do differ.
NEGLIGIBLE = 0.03
# Of LEVEL, for showing a difference by a relation alone. Related departures mostly show in the other test too.
_RELATIONS_PART = 0.2
_MOST_PREDICTORS, _MOST_CELLS = 500, 50_000_000  # keep the cost, rows times predictors squared, under the fit's
_PRIOR_ROWS = 4  # a task's noise is drawn towards the median task's by this many rows
_PATTERN_ROUNDS = 30
_REVERSED = 3.9  # standard errors below zero: LEVEL, shared among the 1,000 tasks that a fit may have
_ROUNDING = 1e-20  # of a sum of squares, as a share of the one that it was left of


@dataclass(frozen=True, eq=False)
class Strengths:
    """Tasks that differ in the strength of one pattern of slopes, and in no other way that the data show.

    ``multiples`` are of the median task's slopes, and NaN where a task's rows cannot say. ``p_value`` and ``upper``
    are for all other differences. The strengths are ``alone`` if that limit is under half of the differences found.
    """

    multiples: Floats
    reversed: Bools
    p_value: float
    upper: float
    alone: bool

    @property
    def two_camps(self) -> bool:
        """Whether several tasks have the pattern clearly reversed, which makes groups in earnest."""
        return int(self.reversed.sum()) > 1


@dataclass(frozen=True)
class Differences:
    """``upper`` is a 95% upper limit on the differences' share of all that the slopes explain."""

    p_value: float
    upper: float
    strengths: Strengths | None = None


@dataclass(frozen=True, eq=False)
class _Excess:
    """Sums of squares: what the tasks' own slopes add, with its upper limit, and what the common ones explain."""

    p_value: float
    estimate: float
    upper: float
    common: float
    residuals: Floats


@dataclass(frozen=True, eq=False)
class _Within:
    """Weighted rows, with each task's free terms taken out. Those have the ``leverage`` given."""

    Z: Floats
    y: Floats
    leverage: Floats
    starts: Ints

    def by_task(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def by_row(self, values: Floats) -> Floats:
        return np.repeat(values, np.diff(self.starts), axis=0)

    def weighted(self, weights: Floats) -> "_Within":
        root = self.by_row(np.sqrt(weights))
        return replace(self, Z=self.Z * root[:, None], y=self.y * root)

    def without(self, column: Floats) -> "_Within":
        """With one more free term in each task."""
        lengths = np.sqrt(self.by_task(column**2))
        unit = column / self.by_row(np.where(lengths > 1e-10 * lengths.max(), lengths, np.inf))
        Z = self.Z - unit[:, None] * self.by_row(self.by_task(unit[:, None] * self.Z))
        return _Within(
            Z, self.y - unit * self.by_row(self.by_task(unit * self.y)), self.leverage + unit**2, self.starts
        )

    def excess(self, loads: Floats) -> _Excess:
        """Test the model in which task t's slopes are ``loads[t]`` times the common ones."""
        load = self.by_row(loads)[:, None]
        shared = load * self.Z
        squares, axes = np.linalg.eigh(shared.T @ shared)
        real = squares > 1e-12 * abs(squares[-1])
        Z = self.Z @ (axes[:, real] / np.sqrt(squares[real]))
        shared = load * Z
        coef = shared.T @ self.y
        residuals, hat = self.y - shared @ coef, _dots(shared, shared)
        if residuals @ residuals <= _ROUNDING * (self.y @ self.y):
            return _Excess(1.0, 0.0, 0.0, float(coef @ coef), residuals)
        left = 1 - self.leverage - hat
        left = np.where(left > 1e-8, left, np.inf)
        noise = residuals**2 / left
        common = max(float(coef @ coef - noise @ hat), 0.0)

        diagonal, size, noisy_size = _form(Z, load, noise, self.starts)
        statistic, mean = float(np.sum(self.by_task(Z * residuals[:, None]) ** 2)), float(noise @ diagonal)
        # What the statistic gains over that mean, for each unit of the differences' sum of squares.
        moving = size - float(np.sum(diagonal**2 / left))
        if moving <= 1e-8 * size or mean <= 0:
            return _Excess(1.0, 0.0, np.inf, common, residuals)
        gain = moving / float(diagonal.sum())
        # The mean cancels A's diagonal, and in a task of few rows a part of the rest too.
        variance = 2 * (noisy_size - float(np.sum((noise * diagonal) ** 2))) * moving / (size - diagonal @ diagonal)
        if variance <= 0:
            return _Excess(1.0, 0.0, np.inf, common, residuals)
        p_value, upper = _chi_square(statistic, mean, float(variance))
        return _Excess(p_value, max(statistic - mean, 0.0) / gain, upper / gain, common, residuals)


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)


def _form(Z: Floats, load: Floats, noise: Floats, starts: Ints) -> tuple[Floats, float, float]:
    """Of the statistic's matrix A as a form in y: its diagonal, tr A², and tr (A diag(noise))².

    A = R K R, where K has the blocks Z_t Z_tᵀ and R takes out the orthonormal columns ``load`` · Z.
    """
    noisy, shared = noise[:, None] * Z, load * Z
    ZG, ZS = np.empty((2, *Z.shape))  # each row times its task's G = Z_tᵀZ_t, and S = Z_tᵀ diag(noise) Z_t
    for start, stop in pairwise(starts):
        checkpoint()
        own, task = Z[start:stop], slice(start, stop)
        if len(own) < Z.shape[1]:
            products = own @ own.T
            ZG[task], ZS[task] = products @ own, products @ noisy[task]
        else:
            ZG[task], ZS[task] = own @ (own.T @ own), own @ (own.T @ noisy[task])
    G_rows, S_rows = load * ZG, load * ZS
    GG, SG, SS, S = shared.T @ G_rows, S_rows.T @ shared, (load * noisy).T @ S_rows, shared.T @ (load * noisy)
    diagonal = _dots(Z, Z) - 2 * _dots(shared, G_rows) + _dots(shared @ GG, shared)
    size = np.vdot(Z, ZG) - 2 * np.vdot(G_rows, G_rows) + np.vdot(GG, GG)
    within = np.vdot(noisy, ZS) - 4 * np.vdot(S_rows, S_rows) + 2 * noise @ _dots(G_rows @ S, G_rows)
    GS = GG @ S
    between = 2 * np.vdot(SG, SG.T) + 2 * np.vdot(SS, GG) - 4 * np.vdot(SG, GS) + np.vdot(GS, GS.T)
    return diagonal, float(size), float(within + between)


def _chi_square(statistic: float, mean: float, variance: float) -> tuple[float, float]:
    """The p-value, and the upper limit of the amount by which the statistic's own mean exceeds ``mean``."""
    from scipy.special import chdtrc, chndtrinc, ndtri

    scale = variance / (2 * mean)
    df = mean / scale
    # A statistic that fell short of its mean by luck must not make the limit tighter.
    value = max(statistic, mean) / scale
    shift = value - df - ndtri(LEVEL) * np.sqrt(4 * value - 2 * df)
    if value < 1e4:  # past this the law is normal, and SciPy's search slow
        shift = chndtrinc(value, df, LEVEL)
    return float(chdtrc(df, statistic / scale)), float(scale * shift)


def comparable(rows: Rows) -> bool:
    """Whether there are slopes to compare, and few enough of them."""
    n, p = rows.X.shape
    return rows.n_tasks > 1 and not rows.is_kernel and p <= _MOST_PREDICTORS and n * p <= _MOST_CELLS


def _within(rows: Rows) -> _Within | None:
    """The weighted rows, with orthonormal predictors."""
    free = FreeTerms(replace(rows, intercept=Intercept.TASK), rows.weights, rows.totals(rows.weights)[rows.tasks])
    Z = (rows.X.toarray() if rows.is_sparse else rows.X) * free.root[:, None]
    before, Z = rows.by_task(Z**2), free.project(Z)
    Z *= (rows.by_task(Z**2) > _ROUNDING * before)[rows.tasks]
    Z, leverage = Z @ inverse_root(Z.T @ Z), np.where(rows.weights > 0, _dots(free.basis, free.basis), 1.0)
    if not Z.shape[1] or 2 * Z.shape[1] > np.sum(1 - leverage):
        return None
    return _Within(Z, free.remove(rows.y), leverage, rows.starts)


def _precisions(rows: _Within, residuals: Floats) -> Floats:
    """The tasks' weights for a test, which gains power by trusting a noisy task less."""
    squares, df = rows.by_task(residuals**2), rows.by_task(1 - rows.leverage)
    typical = np.median(squares[df > 0.5] / df[df > 0.5]) or squares.sum() / df.sum() or 1.0
    return typical * (df + _PRIOR_ROWS) / (squares + _PRIOR_ROWS * typical)


def _pattern(rows: _Within) -> tuple[Floats, Floats]:
    """The best slopes of rank one, by alternating least squares: the tasks' multiples, and the pattern on each row."""
    pulls = rows.by_task(rows.Z * rows.y[:, None])
    slopes, explained = np.linalg.eigh(pulls.T @ pulls)[1][:, -1], 0.0
    for _ in range(_PATTERN_ROUNDS):
        checkpoint()
        column = rows.Z @ slopes
        squares = rows.by_task(column**2)
        loads = pulls @ slopes / np.where(squares > _ROUNDING * squares.max(), squares, np.inf)
        before, explained = explained, float(loads**2 @ squares)
        if explained <= before * (1 + 1e-4):
            break
        shared = rows.Z * rows.by_row(loads)[:, None]
        root = inverse_root(shared.T @ shared)
        slopes = root @ (root.T @ (loads @ pulls))
    sign = np.sign(np.median(loads)) or 1.0
    return sign * loads, sign * column


def _shrunk(estimates: Floats, variances: Floats) -> Floats:
    """Posterior means, with DerSimonian and Laird's variance: the raw extremes would be the noisiest tasks'."""
    weights = 1 / variances
    mean = np.average(estimates, weights=weights)
    excess = weights @ (estimates - mean) ** 2 - (len(estimates) - 1)
    spread = max(excess, 0.0) / (weights.sum() - weights @ weights / weights.sum())
    return mean + (estimates - mean) * spread / (spread + variances)


def _strengths(rows: _Within, equal: Floats, whole: _Excess) -> Strengths | None:
    """``rows`` are weighted for a test, and then by ``equal`` for a limit."""
    loads, column = _pattern(rows)
    if replace(rows, Z=column[:, None]).excess(np.ones(len(loads))).p_value > LEVEL:
        return None
    rest = rows.without(column)
    test = rest.excess(loads)
    if test.p_value <= LEVEL:
        return None
    df = rows.by_task(1 - rest.leverage)
    known = (loads != 0) & (df > 0.5)
    if known.sum() < 2:
        return None
    # A task of few rows may fit well by luck, so none is taken to be quieter than the average.
    squares = rows.by_task(test.residuals**2)[known]
    noise = np.maximum(squares / df[known], max(squares.sum() / df[known].sum(), _ROUNDING * float(rows.y @ rows.y)))
    variances = noise / rows.by_task(column**2)[known]
    backwards, multiples = np.zeros(len(loads), bool), np.full(len(loads), np.nan)
    backwards[known] = loads[known] < -_REVERSED * np.sqrt(variances)
    shrunk = _shrunk(loads[known], variances)
    multiples[known] = shrunk / (np.median(np.abs(shrunk)) or 1.0)
    beyond = rest.weighted(equal).excess(loads).upper
    return Strengths(multiples, backwards, test.p_value, _share(beyond, whole.common), beyond < whole.estimate / 2)


def _share(differences: float, common: float) -> float:
    return differences / (differences + common) if 0 < differences + common < np.inf else 1.0


def compare_slopes(rows: Rows, related: float | None) -> Differences | None:
    """``related`` is the least p-value of a relation, where that would also show the tasks to differ.

    The two tests then share one level, and the p-value is that of both together.

    None where the rows are too few for least squares to fit the common slopes.
    """
    gaussian = rows.family.linear
    within = _within(rows if gaussian else linearised(rows))
    if within is None:
        return None
    # For the limit every task counts the same, since one that is small or noisy could differ by a great deal.
    sizes, alike = within.by_task(_dots(within.Z, within.Z)), np.ones(rows.n_tasks)
    equal = 1 / np.where(sizes > 0, sizes, 1.0)
    whole = within.weighted(equal).excess(alike)
    # Where the mean sets the noise, a task that looks quiet is one whose slopes look steep.
    precisions = _precisions(within, whole.residuals / within.by_row(np.sqrt(equal))) if gaussian else alike
    within = within.weighted(precisions)
    p_value = within.excess(alike).p_value
    if related is not None:
        p_value = min(p_value / (1 - _RELATIONS_PART), related / _RELATIONS_PART, 1.0)
    found = Differences(p_value, _share(whole.upper, whole.common))
    if within.Z.shape[1] > 1 and found.p_value <= LEVEL:
        return replace(found, strengths=_strengths(within, equal / precisions, whole))
    return found
