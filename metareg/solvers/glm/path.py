"""``fit_meta``'s path for any family: IRLS around the Lasso, on working sets.

With N the sum of the weights and eta = offset + intercept + (X / scale) w + Z u_task, it minimises

    (Σ weights · loss(y, eta) + Σ_task uᵀ covariance⁻¹ u / 2) / N + lam penalty(w).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.families import Family
from metareg.intercepts import Intercept
from metareg.solvers.free_terms import inverse_root
from metareg.solvers.glm.effects import Effects, FreeLevels, JointEffects, RandomEffects
from metareg.solvers.glm.irls import Irls, IrlsSolution, Outcome, Step, finite_levels
from metareg.solvers.lasso.frame import Frame
from metareg.solvers.lasso.gram_solver import GramSolver
from metareg.solvers.lasso.path import LassoPath
from metareg.solvers.lasso.screening import Point, as_path, follow
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sparse import Layout
from metareg.solvers.penalty import Penalty

# A path ends once this share of the null model's loss is left, as glmnet's does.
_SATURATED = 1e-3
# Coefficients are right to about the root of the gap, so the fits that are reported go on to this one.
_POLISHED = 1e-14
# A null model that leaves this share of a crude fit's loss is exact, or separates the response.
_NOTHING_LEFT = 1e-9
# A product of matrices does about this many multiplications in the time that a pass over one does one.
_MATRIX_SPEED = 25
_CACHED_CELLS = 2**16  # columns are gathered by this many numbers, which stay in the cache


@dataclass(frozen=True, eq=False)
class GivenEffects:
    """Each task's coefficients of ``Z`` (n, q) are drawn from N(0, ``covariance``), which may be singular."""

    Z: Floats
    covariance: Floats
    layout: Layout | None = None
    """For several groupings. Z then holds its runs, and the path's effects are (L, all of them, 1)."""


@dataclass(frozen=True, eq=False)
class GlmPath(LassoPath):
    """``index`` and ``coef`` include the unpenalised columns, and ``gap`` is a share of the null model's objective.

    ``effects`` (L, T, q) holds the random effects, or with q = 1 the tasks' free intercepts; else q is 0.
    ``loss`` is the objective's first sum, the deviance over 2N.
    """

    intercept: Floats
    effects: Floats
    loss: Floats

    def eta(self, X: Floats, tasks: Ints, Z: Floats | None = None, scale: Floats | None = None) -> Floats:
        """The linear predictor (L, n) of any rows, less their offset."""
        coef = self.coef if scale is None else self.coef / scale[self.index]
        eta = coef @ X[:, self.index].T + self.intercept[:, None]
        for k in range(self.effects.shape[2]):
            eta += self.effects[:, tasks, k] * (1.0 if Z is None else Z[:, k])
        return eta


@dataclass(frozen=True)
class _Point(Point):
    lam: float
    fit: IrlsSolution
    trend: Floats | None
    """The linear predictor's change for a unit fall in log lam."""

    @property
    def rest(self) -> Floats:
        """The unpenalised coefficients, then the effects."""
        return self.fit.coef[len(self.index) :]

    def without_rows(self) -> "_Point":
        """For keeping: a whole path's rows would take more memory than most designs."""
        return replace(self, fit=replace(self.fit, eta=np.empty(0), residual=np.empty(0)), trend=None)


class GlmProblem:
    """A penalised generalised linear model, with its null model fitted.

    ``random`` holds every random effect, and does not go with task intercepts. ``keep`` lists the unpenalised
    columns, and the mask ``exclude`` those that stay at zero. A row of weight 0 is left out, which serves for folds.
    A free intercept that would be infinite takes its rows out of the objective, and is given a finite value.
    """

    def __init__(
        self,
        X: Floats,
        y: Floats,
        tasks: Ints,
        family: Family,
        penalty: Penalty,
        *,
        intercept: Intercept = Intercept.COMMON,
        random: GivenEffects | None = None,
        weights: Floats | None = None,
        offset: Floats | None = None,
        scale: Floats | None = None,
        keep: Sequence[int] | Ints = (),
        exclude: Bools | None = None,
    ) -> None:
        n, p = X.shape
        self.X, self.n_tasks, self.by_task = X, int(tasks.max()) + 1, intercept.by_task
        self.counts = np.ones(n) if weights is None else weights
        self.offset = np.zeros(n) if offset is None else offset
        self.factor = np.ones(p) if scale is None else 1 / scale
        self.keep = np.array(keep, dtype=np.intp)
        n_levels = intercept.count(self.n_tasks)
        self.levels = FreeLevels(intercept.groups(tasks), n_levels)

        self.outcome = Outcome(family, y, self.counts / self.counts.sum())
        self.unbounded = self.outcome.unbounded(self.levels.groups, max(n_levels, 1)) & (n_levels > 0)
        self.outcome = replace(self.outcome, weights=self.outcome.weights * ~self.unbounded[self.levels.groups])
        # Any centre gives the same fit, and one near the data spares the products their cancellation.
        self.centre = self.counts @ X / self.counts.sum() if n_levels else np.zeros(p)

        self.effects: Effects = self.levels
        self.free = self._take(self.keep)
        self.root: Floats = np.empty((0, 0))
        if random is not None:
            self.root = covariance_root(random.covariance)
            if random.layout is None:
                self.effects = RandomEffects(tasks, self.n_tasks, random.Z @ self.root, 1 / self.counts.sum())
            else:
                loadings = random.Z @ random.layout.by_run(self.root)
                self.effects = JointEffects(random.layout, loadings, 1 / self.counts.sum())
            self.free = np.column_stack([self.free, np.ones((n, n_levels))])
        unpenalised = np.isin(np.arange(p), self.keep) | (self.factor == 0)
        self.frame = penalty.frame(self._prior_gram, unpenalised if exclude is None else unpenalised | exclude)

        self.null, self.null_objective = self._fit_null()
        self.null_gradient = self.gradients([self.null])[0]
        explained = self.null.objective <= _NOTHING_LEFT * self.null_objective
        self.largest = 0.0 if explained else self.frame.dual_norm(self.null_gradient)
        self.goal, self.last_lam = 0.0, 0.0

    def path(self, lams: Floats, tol: float, *, max_active: int | None = None, stop_early: bool = True) -> GlmPath:
        """Solutions at the decreasing ``lams`` > 0, each to a gap of ``tol``, and the last of them to rounding.

        The path ends after a support larger than ``max_active``, and with ``stop_early`` once the fit is saturated,
        as it is under separation.
        """
        lams = np.array(lams, dtype=np.float64)
        self.goal, self.last_lam = tol * self.null_objective, lams[-1]
        points, missing = [], []
        for point in follow(self, lams, self.null, self.null_gradient):
            missing.append(self._finite_levels(point.fit.eta) if self.unbounded.any() else np.zeros(1))
            points.append(point.without_rows())
            too_many = max_active is not None and np.count_nonzero(point.theta) > max_active
            if too_many or (stop_early and point.fit.loss < _SATURATED * self.null.fit.loss):
                break
        return self._in_columns(as_path(self.frame, lams, points, tol), points, np.array(missing))

    def solve(self, index: Ints, lams: Floats, start: _Point) -> Iterator[_Point]:
        """For ``follow``."""
        columns, part = self.frame.part(index)
        weighted = _Weighted(self, self._with_free(columns, part), part)
        irls = Irls(self.outcome, patience=len(index) / _MATRIX_SPEED)
        coef = np.concatenate([start.on(index), start.rest])
        for lam in lams:
            if lam >= self.largest or not self.largest:
                yield self.null
                continue
            fall = np.log(start.lam / lam) if start is not self.null else np.log(self.largest / lam)
            guess = None if start.trend is None else start.fit.eta + fall * start.trend
            goal = min(self.goal, _POLISHED * self.null_objective) if lam == self.last_lam else self.goal
            step, penalty = partial(weighted.solve, lam, goal), partial(weighted.penalty, lam)
            fit = irls.solve(step, penalty, coef, start.fit.eta, goal, loss=start.fit.loss, guess=guess)
            trend = (fit.eta - start.fit.eta) / fall if fall > 1e-3 else start.trend
            coef, gap = fit.coef, fit.gap / self.null_objective
            start = _Point(index, coef[: len(index)], fit.objective, gap, lam, fit, trend)
            yield start

    def gradients(self, points: Sequence[_Point]) -> Floats:
        """For ``follow``."""
        duals = np.array([point.fit.residual for point in points]) * self.outcome.weights
        return self.frame.transform((duals @ self.X - np.outer(duals.sum(axis=1), self.centre)) * self.factor)

    def _with_free(self, columns: Ints, frame: Frame) -> Floats:
        """The penalised columns in the ``frame``'s coordinates, and then the free ones."""
        m = int(frame.bounds[-1])
        both = np.empty((len(self.X), m + self.free.shape[1]), order="F")
        both[:, m:] = self.free
        for rows, part in self._parts(columns):
            both[rows, :m] = frame.transform(part)
        return both

    def _take(self, columns: Ints) -> Floats:
        return np.concatenate([part for _, part in self._parts(columns)])

    def _parts(self, columns: Ints) -> Iterator[tuple[slice, Floats]]:
        """Centred and scaled, a few rows at a time."""
        step = max(_CACHED_CELLS // max(len(columns), 1), 256)
        for start in range(0, len(self.X), step):
            rows = slice(start, start + step)
            part = self.X[rows].take(columns, axis=1) if self.X.flags.c_contiguous else self.X.T[columns, rows].T
            part -= self.centre[columns]
            part *= self.factor[columns]
            yield rows, part

    def _prior_gram(self, columns: Ints) -> Floats:
        """Blocks are orthonormal under the prior weights, so that the penalty does not move with the fit."""
        gram = self.levels.gram(self._take(np.concatenate([columns, self.keep])), self.counts / self.counts.sum())
        m = len(columns)
        cross = gram[:m, m:] @ inverse_root(gram[m:, m:])
        return gram[:m, :m] - cross @ cross.T

    def _fit_null(self) -> tuple[_Point, float]:
        """The fit with no penalised column, and the size that gaps are measured against."""
        outcome, index = self.outcome, np.empty(0, dtype=np.intp)
        weighted = _Weighted(self, self.free, self.frame.part(index)[1])
        step, penalty = partial(weighted.solve, 1.0, 0.0), partial(weighted.penalty, 1.0)
        near = outcome.family.start(outcome.y, self.counts)
        coef = np.zeros(self.free.shape[1] + int(np.prod(self.effects.shape)))
        first = step(outcome.weights * outcome.family.information(near), near, coef)
        # The unpenalised terms may leave no loss at all, and then a crude fit's loss is the size.
        crude = outcome.loss(np.full(len(near), np.average(near, weights=self.counts)))
        crude = min(crude, outcome.loss(self.offset)) or 1.0
        fit = Irls(outcome).solve(step, penalty, first.coef, first.eta, _POLISHED * crude)
        size = fit.objective if fit.objective > _NOTHING_LEFT * crude else crude
        fit = replace(fit, gap=min(fit.gap, fit.objective))
        return _Point(index, np.empty(0), fit.objective, fit.gap / size, np.inf, fit, None), size

    def _in_columns(self, path: LassoPath, points: Sequence[_Point], missing: Floats) -> GlmPath:
        """``missing`` holds, for each point, finite values for the levels that would be infinite."""
        kept, n_free = len(self.keep), self.free.shape[1]
        rest = np.array([point.rest for point in points])
        index, coef = np.concatenate([path.index, self.keep]), np.hstack([path.coef, rest[:, :kept]])
        effects = rest[:, n_free:].reshape(len(points), *self.effects.shape)
        if isinstance(self.effects, RandomEffects):
            levels, effects = rest[:, kept:n_free], effects @ self.root.T
        elif isinstance(self.effects, JointEffects):
            levels = rest[:, kept:n_free]
            effects = self.effects.layout.times(self.root, effects[:, :, 0].T).T[:, :, None]
        else:
            levels, effects = effects[..., 0], np.empty((len(points), self.n_tasks, 0))
        if self.unbounded.any():
            levels = levels + self.unbounded * missing
        levels = levels - (coef @ (self.centre * self.factor)[index])[:, None]
        intercept = np.zeros(len(points)) if self.by_task else levels.sum(axis=1)
        order, loss = np.argsort(index), np.array([point.fit.loss for point in points])
        return GlmPath(
            path.lams, index[order], coef[:, order], path.objective, path.gap, path.converged,
            intercept, levels[..., None] if self.by_task else effects, loss,
        )  # fmt: skip

    def _finite_levels(self, eta: Floats) -> Floats:
        groups, outcome = self.levels.groups, self.outcome
        rows = np.flatnonzero(self.unbounded[groups])
        return finite_levels(
            outcome.family, outcome.y[rows], self.counts[rows], groups[rows], eta[rows], len(self.unbounded)
        )


class _Weighted:
    """The weighted least-squares problem on one working set. Its unknowns are θ, the free terms, and the effects."""

    def __init__(self, problem: GlmProblem, columns: Floats, frame: Frame) -> None:
        self.effects, self.offset, self.frame, self.columns = problem.effects, problem.offset, frame, columns
        self.m, self.width = columns.shape[1] - problem.free.shape[1], columns.shape[1]
        self.weights: Floats | None = None

    def penalty(self, lam: float, coef: Floats) -> float:
        return lam * self.frame.value(coef[: self.m]) + self.effects.penalty(coef[self.width :])

    def _weigh(self, weights: Floats, theta: Floats) -> None:
        m, gram = self.m, self.effects.gram(self.columns, weights)
        self.weights, self.fit_effects = weights, self.effects.fitter(weights)
        self.root = inverse_root(gram[m:, m:])
        self.cross = gram[:m, m:] @ self.root
        reduced = gram[:m, :m] - self.cross @ self.cross.T if self.width > m else gram
        self.solver = GramSolver(reduced, self.frame, theta)

    def solve(self, lam: float, goal: float, weights: Floats, response: Floats, start: Floats) -> Step:
        m, effects = self.m, self.effects
        if weights is not self.weights:
            self._weigh(weights, start[:m])
        target = response - self.offset
        left = weights * (target - effects.by_row(self.fit_effects(target)))
        products = left @ self.columns
        own = products[m:] @ self.root
        xty = products[:m] - self.cross @ own
        _, certificate = self.solver.solve(xty, max(float(left @ target), 0.0), lam, goal / 10)
        theta = self.solver.theta
        slopes = np.concatenate([theta, self.root @ (own - theta @ self.cross)])
        fixed = self.columns @ slopes
        fitted = self.fit_effects(target - fixed)
        slack = certificate.slack + effects.penalty(fitted) * (1 - certificate.shrink) ** 2
        eta = fixed + effects.by_row(fitted) + self.offset
        return Step(np.concatenate([slopes, fitted.ravel()]), eta, certificate.shrink, slack)
