"""SPATS under each loss: square loss directly, and the logistic loss by IRLS around it.

The logistic objective has each task's mean log loss where the other has its mean squared error. With a random
intercept, a task's sum of losses also has ``rows.stiffness`` times the square of its level's departure.
"""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Bools, Floats
from metareg.solvers.glm.irls import Irls, Outcome, Step, finite_levels
from metareg.solvers.spats.loss import TaskLoss
from metareg.solvers.spats.losses import make_loss
from metareg.solvers.spats.precision import solve_any
from metareg.solvers.spats.rows import Rows
from metareg.solvers.spats.splitting import Iterate, SpatsSolution, common_only
from metareg.solvers.spats.structures import Structure

_SPARE = 30  # ridge solves are this much more exact than the answers that they serve
_LEAST_TOL = 1e-12  # rounding would keep a gap from closing much further


@dataclass(frozen=True, eq=False)
class Answer:
    """A solution with the square ``loss`` that it minimises, its free terms, and the linear predictor of every row.

    ``misfit`` is the objective less the penalties on slopes. It is None after a rough solve.
    """

    solution: SpatsSolution
    loss: TaskLoss
    intercepts: Floats
    kept: Floats
    link: Floats
    misfit: float | None


class SpatsProblem:
    """Square loss on the rows marked ``train``, for answers no finer than ``tol``.

    ``null`` is the objective with no penalised slope.
    """

    def __init__(self, rows: Rows, train: Bools, tol: float) -> None:
        self.rows, self.train, self.tol = rows, train, tol
        self._common: tuple[float, Answer] | None = None
        self.loss, self.null = self._at_null()

    def _at_null(self) -> tuple[TaskLoss, float]:
        loss = make_loss(self.rows, self.rows.weights * self.train, None, self.tol / _SPARE)
        return loss, loss.null

    def common(self, ridge: float) -> Answer:
        """With every task at the common model."""
        if self._common is None or self._common[0] != ridge:
            self._common = ridge, self._solve_common(ridge)
        return self._common[1]

    def _solve_common(self, ridge: float) -> Answer:
        return _answer(self.loss, common_only(self.loss, ridge))

    def solve(
        self, structure: Structure, lam: float, ridge: float, tol: float, start: Answer | None = None, *,
        rough: bool = False,
    ) -> Answer:  # fmt: skip
        """``start`` answers a nearby problem on the same rows."""
        iterate = None if start is None else start.solution.iterate
        base = None if iterate is not None and iterate.omega.any() else self.common(ridge).solution
        solution = solve_any(self.loss, structure, lam, ridge, tol=tol, start=iterate, base=base, rough=rough)
        return _answer(self.loss, solution)


def _answer(loss: TaskLoss, solution: SpatsSolution) -> Answer:
    misfit = None if solution.objective is None else loss.squared_error(solution.V, solution.common)
    return Answer(solution, loss, *loss.predict(solution.V, solution.common), misfit)


class LogisticProblem(SpatsProblem):
    """``loss`` is the square loss that agrees with the logistic one where there is no slope."""

    def __init__(self, rows: Rows, train: Bools, tol: float) -> None:
        self.offset = np.zeros(len(rows.y)) if rows.offset is None else rows.offset
        weights = rows.weights * train
        # A free level fits a task of one outcome ever better, so that task leaves the objective.
        self.unbounded = Outcome(rows.family, rows.y, weights).unbounded(rows.tasks, rows.n_tasks)
        self.unbounded &= rows.intercept.by_task
        self.weights = weights * ~self.unbounded[rows.tasks]
        totals = rows.by_task(self.weights)
        self.outcome = Outcome(rows.family, rows.y, self.weights / np.where(totals > 0, totals, 1.0)[rows.tasks])
        super().__init__(rows, train, tol)

    def _at_null(self) -> tuple[TaskLoss, float]:
        self.null = self.outcome.loss(self.offset)  # sets the scale of the first solve's tolerance
        answer = self.common(np.inf)
        return answer.loss, answer.misfit or 0.0

    def _solve_common(self, ridge: float) -> Answer:
        # Its gradient decides when a task leaves the common model, and is only as exact as the root of the gap.
        tol = max(self.tol**2 / _SPARE, _LEAST_TOL)
        return self._iterate(None, 0.0, ridge, tol, self._common and self._common[1], False)

    def solve(
        self, structure: Structure, lam: float, ridge: float, tol: float, start: Answer | None = None, *,
        rough: bool = False,
    ) -> Answer:  # fmt: skip
        if start is None or not start.solution.omega.any():
            start = self.common(ridge)
        return self._iterate(structure, lam, ridge, tol, start, rough)

    def _iterate(
        self, structure: Structure | None, lam: float, ridge: float, tol: float, start: Answer | None, rough: bool
    ) -> Answer:
        """Each IRLS step solves a SPATS problem of square loss. With no ``structure`` that is the common model's."""
        irls, answers = Irls(self.outcome), []
        goal = (tol**2 if rough else tol / 2) * self.null
        iterate: Iterate | None = None if start is None else start.solution.iterate

        def least_squares(weights: Floats, response: Floats, _: Floats) -> Step:
            nonlocal iterate
            working = replace(self.rows, y=response - self.offset)
            loss = make_loss(working, self.weights, irls.curvature / 2, self.tol / _SPARE)
            if structure is None:
                solution = common_only(loss, ridge)
            else:
                inner = tol if rough else goal / 2 / (loss.null or 1.0)
                solution = solve_any(loss, structure, lam, ridge, tol=inner, start=iterate, rough=rough)
            loss.release()
            iterate = solution.iterate
            answers.append(_answer(loss, solution))
            eta = answers[-1].link + self.offset
            penalty = solution.penalty + loss.value(solution.V, solution.common, ridge)
            penalty -= float(weights @ (response - eta) ** 2) / 2
            # The penalty is convex, so the mean of its values bounds it wherever a step is halved.
            return Step(np.array([penalty, len(answers) - 1]), eta, slack=(solution.gap or 0.0) * loss.null)

        # The start's penalty was for other weights. Leaving it unknown would bar halving, so zero slopes stand in.
        guess = None if start is None else start.link
        found = irls.solve(least_squares, lambda coef: coef[0], np.zeros(2), self.offset, goal, guess=guess)
        answer = answers[round(found.coef[1])]
        answer = self._with_levels(replace(answer, link=answer.link + self.offset))
        return answer if rough else self._certify(answer, tol)

    def _with_levels(self, answer: Answer) -> Answer:
        """A finite level for each task that left the objective."""
        if not self.unbounded.any():
            return answer
        rows = self.rows
        counts = rows.weights * self.train * rows.mean_weight
        levels = self.unbounded * finite_levels(rows.family, rows.y, counts, rows.tasks, answer.link, rows.n_tasks)
        return replace(answer, intercepts=answer.intercepts + levels, link=answer.link + levels[rows.tasks])

    def _certify(self, answer: Answer, tol: float) -> Answer:
        """The square problem's dual point serves the logistic one: only the loss's part of the gap changes."""
        solution, loss, outcome = answer.solution, answer.loss, self.outcome
        assert solution.objective is not None and solution.gap is not None and answer.misfit is not None
        share = loss.free.share
        residual = loss.rows.y + self.offset - answer.link
        dual = solution.shrink * (loss.rows.y - loss.predict(solution.dual_V, solution.common)[2])
        slope = 2 * share * dual / np.where(outcome.weights > 0, outcome.weights, np.inf)
        log_loss = outcome.loss(answer.link)
        gap = solution.gap * loss.null - float(share @ (residual - dual) ** 2)
        gap = max(gap + log_loss + outcome.conjugate(answer.link, slope), 0.0) / (self.null or 1.0)
        change = log_loss - float(share @ residual**2)
        solution = replace(solution, objective=solution.objective + change, gap=gap, converged=gap <= tol)
        return replace(answer, solution=solution, misfit=answer.misfit + change)


def make_problem(rows: Rows, tol: float, train: Bools | None = None) -> SpatsProblem:
    kind = SpatsProblem if rows.family.linear else LogisticProblem
    return kind(rows, np.ones(len(rows.y), bool) if train is None else train, tol)
