"""Paths of a group model in the units of its columns: for square loss directly, and for the logistic by IRLS.

With N the sum of the weights, the logistic objective is (Σ weights · loss + Σ_t u_t² / (2 variance)) / N + penalty,
where u_t is a task's random intercept, if it has one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.families import Family, Gaussian
from metareg.intercepts import Intercept
from metareg.solvers.glm.irls import Irls, Outcome, Step, finite_levels
from metareg.solvers.group import kernels
from metareg.solvers.group.descent import PENALTIES, GroupSolution, solve_path
from metareg.solvers.group.problem import GroupProblem, group_problem

# The null model sets the largest useful lam, so it is solved far past any ``tol``.
_NULL_GAP = 1e-11

Points = Iterable[tuple[float, float]]


@dataclass(frozen=True, eq=False)
class GroupData:
    """The arguments of ``group_problem``, with a family and an offset. Any subset of the rows can be fitted."""

    X: Floats
    y: Floats
    tasks: Ints
    intercept: Intercept = Intercept.TASK
    weights: Floats | None = None
    kept: Bools | None = None
    scale: Floats | None = None
    widths: Ints | None = None
    variance: float = 0.0
    family: Family = field(default_factory=Gaussian)
    offset: Floats | float = 0.0

    def problem(self, rows: Ints | None = None) -> GroupProblem:
        """Least squares on the response less its offset, whatever the family."""
        return group_problem(
            self.X, self.y - self.offset, self.tasks, intercept=self.intercept, weights=self.weights,
            kept=self.kept, scale=self.scale, widths=self.widths, variance=self.variance, rows=rows,
        )  # fmt: skip

    def paths(self, rows: Ints | None = None) -> "Paths":
        return SquarePaths(self, rows) if self.family.linear else IrlsPaths(self, rows)


@dataclass(frozen=True, eq=False)
class GroupPoint:
    """``solution`` holds the penalised columns on the solver's scale; ``coef`` (p, T) holds all in their own units."""

    solution: GroupSolution
    coef: Floats
    intercepts: Floats

    def scores(self, X: Floats, tasks: Ints) -> Floats:
        return _scores(X, tasks, self.coef, self.intercepts)


def _scores(X: Floats, tasks: Ints, coef: Floats, intercepts: Floats) -> Floats:
    used = np.flatnonzero(coef.any(axis=1))
    if 2 * len(used) < len(coef):
        X, coef = X[:, used], coef[used]
    return intercepts[tasks] + np.einsum("ij,ji->i", X, coef.take(tasks, axis=1))


class SquarePaths:
    def __init__(self, data: GroupData, rows: Ints | None) -> None:
        self.problem = data.problem(rows)

    def follow(self, penalty: str, points: Points, tol: float, start: GroupPoint | None = None) -> Iterator[GroupPoint]:
        for solution in solve_path(self.problem, penalty, points, tol, None if start is None else start.solution):
            yield GroupPoint(solution, *self.problem.in_data_units(solution.coef))


class IrlsPaths:
    """``problem`` is the weighted one at the null model, which has the same largest useful lam.

    IRLS's unknowns are one array: the solver's W, then ``coef``, then the intercepts, with a last column of levels.
    """

    def __init__(self, data: GroupData, rows: Ints | None) -> None:
        n, p = data.X.shape
        self.counts = np.ones(n) if data.weights is None else data.weights
        if rows is not None:
            self.counts = self.counts * (np.bincount(rows, minlength=n) > 0)
        self.data, self.total, self.n_tasks = data, self.counts.sum(), int(data.tasks.max()) + 1
        self.groups = data.intercept.groups(data.tasks)
        outcome = Outcome(data.family, data.y, self.counts / self.total)
        self.unbounded = outcome.unbounded(self.groups, int(self.groups.max()) + 1) & data.intercept.present
        self.outcome = replace(outcome, weights=outcome.weights * ~self.unbounded[self.groups])
        self.rows = np.flatnonzero(self.outcome.weights)
        self.kept = np.zeros(p, bool) if data.kept is None else data.kept
        self.k = int((~self.kept).sum())

        unknowns, eta = np.zeros((self.k + p + 1, self.n_tasks + 1)), np.zeros(n) + data.offset
        crude = self.outcome.loss(eta) or 1.0
        self.null = Irls(self.outcome).solve(self._null_step, self._ridge, unknowns, eta, _NULL_GAP * crude)
        # Kept terms that separate the response leave no loss to measure a gap against.
        self.size = max(self.null.objective, 1e-3 * crude)

    @property
    def problem(self) -> GroupProblem:
        weights, response = self.data.family.working(self.data.y, self.null.eta)
        return self._weighted(self.data, weights * self.outcome.weights, response)

    def follow(self, penalty: str, points: Points, tol: float, start: GroupPoint | None = None) -> Iterator[GroupPoint]:
        irls, goal = Irls(self.outcome), tol * self.size
        unknowns, eta = self.null.coef, self.null.eta
        if start is not None:
            intercepts = np.where(self.unbounded, 0.0, start.intercepts)
            if self.data.intercept.random and not self.data.variance:  # the start may have had another variance
                intercepts[:] = intercepts.mean()
            unknowns, eta = self._packed(start.solution, start.coef, intercepts)
        for lam, lam_sparse in points:
            sizes = (PENALTIES[penalty], float(lam), float(lam_sparse))
            empty = GroupSolution(
                penalty, *sizes[1:], self.k, np.empty(0, int), unknowns[:0], 0.0, 0.0, True, widths=self.data.widths
            )
            fit = irls.solve(partial(self._step, empty, goal), partial(self._penalty, sizes), unknowns, eta, goal)
            unknowns, eta, gap = fit.coef, fit.eta, min(fit.gap, fit.objective) / self.size
            solution = replace(
                self._with_state(empty, unknowns), objective=fit.objective, gap=gap, converged=gap <= tol
            )
            yield GroupPoint(solution, unknowns[self.k : -1, :-1], unknowns[-1, :-1] + self._missing_levels(eta))

    def _missing_levels(self, eta: Floats) -> Floats | float:
        """Finite intercepts for the tasks that were left out because theirs would be infinite."""
        if not self.unbounded.any():
            return 0.0
        rows = np.flatnonzero(self.unbounded[self.groups])
        data, n_groups = self.data, len(self.unbounded)
        levels = finite_levels(data.family, data.y[rows], self.counts[rows], self.groups[rows], eta[rows], n_groups)
        return levels * self.unbounded

    def _weighted(self, data: GroupData, weights: Floats, response: Floats) -> GroupProblem:
        problem = replace(data, y=response, weights=weights, variance=data.variance * self.total).problem(self.rows)
        return replace(problem, n_rows=len(self.rows) / weights.sum() if len(self.rows) else 1.0)

    def _packed(self, solution: GroupSolution | None, coef: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        unknowns = np.zeros((self.k + len(coef) + 1, self.n_tasks + 1))
        if solution is not None:
            unknowns[solution.active] = solution.state
        unknowns[self.k : -1, :-1], unknowns[-1, :-1] = coef, intercepts
        return unknowns, _scores(self.data.X, self.data.tasks, coef, intercepts) + self.data.offset

    def _with_state(self, solution: GroupSolution, unknowns: Floats) -> GroupSolution:
        used, widths = unknowns[: self.k].any(axis=1), self.data.widths
        if widths is not None:
            block = np.cumsum(widths > 0)
            used = np.isin(block, block[used])
        return replace(solution, active=np.flatnonzero(used), state=unknowns[: self.k][used])

    def _null_step(self, weights: Floats, response: Floats, unknowns: Floats) -> Step:
        data, kept = self.data, self.kept
        scale = None if data.scale is None else data.scale[kept]
        problem = self._weighted(
            replace(data, X=data.X[:, kept], kept=kept[kept], scale=scale, widths=None), weights, response
        )
        coef = np.zeros((len(kept), self.n_tasks))
        coef[kept], intercepts = problem.in_data_units(coef[:0])
        return Step(*self._packed(None, coef, intercepts))

    def _step(self, empty: GroupSolution, goal: float, weights: Floats, response: Floats, unknowns: Floats) -> Step:
        problem = self._weighted(self.data, weights, response)
        null, point = problem.null_objective, (empty.lam, empty.lam_sparse)
        tol = goal / 2 / (null or 1.0)
        solution = next(solve_path(problem, empty.penalty, [point], tol, self._with_state(empty, unknowns)))
        packed = self._packed(solution, *problem.in_data_units(solution.coef))
        return Step(*packed, solution.shrink, solution.gap * null)

    def _ridge(self, unknowns: Floats) -> float:
        """The random intercepts' part. They sum to zero at any solution, so the common one is the tasks' mean."""
        if not self.data.variance:
            return 0.0
        return float(unknowns[-1, :-1].var()) * self.n_tasks / (2 * self.data.variance * self.total)

    def _penalty(self, sizes: kernels.Penalty, unknowns: Floats) -> float:
        return kernels.value(sizes, self.data.widths, unknowns[: self.k]) + self._ridge(unknowns)


Paths = SquarePaths | IrlsPaths
