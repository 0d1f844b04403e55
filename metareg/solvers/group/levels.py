"""The profile of the penalties that are piecewise linear: "l1inf", "dirty" and "shared".

It is piecewise quadratic with a continuous slope, and with many tasks the pieces are small enough for it to pass as
smooth. A common intercept is one more level, the last, which is not penalised. Notation is that of the kernels.
"""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.group import kernels, pivots
from metareg.solvers.group.newton import Point, Profile, Quadratic, Trail
from metareg.solvers.group.problem import GroupProblem

_CACHED_TASKS = 256
# A level that is zero joins the Hessian once its pull is this share of lam.
_REACH = 0.8
# Where the tasks' own coefficients take up every change, the profile is flat. This share of the curvature that it
# would have without them keeps a step finite.
_DAMPING = 1e-6


@dataclass(frozen=True, eq=False)
class _Point(Point):
    signs: Floats  # the side of zero on which each level lies, or would enter
    pull: Floats  # how fast the rest of the objective falls as each level rises


class LevelProfile(Profile[_Point]):
    remembered, brisk = 3, 0.15

    def __init__(self, problem: GroupProblem, kind: int, W: Floats, trail: Trail) -> None:
        super().__init__(trail)
        self.data, self.X, self.shared = problem.data, problem.by_rows, kind == kernels.SHARED
        _, self.starts, self.y, self.u, squares, _ = problem.data
        self.tied, self.norms = bool(self.u.any()), np.sqrt(np.maximum(squares.max(axis=1), 1e-300))
        self.stiffness = np.append(squares.sum(axis=1), 1.0)
        self.levels = np.append(W[:, -1], -np.vdot(problem.data[5], W[:, :-1]) if self.tied else 0.0)
        self.E = np.ascontiguousarray((W[:, :-1] - W[:, -1:] if self.shared else W[:, :-1]).T)
        self.sides = (np.sign(self.E) * (np.abs(self.E) == W[:, -1])).astype(np.int8)
        self.bases = np.full((len(self.E), int(np.diff(self.starts).max()) + 1), -1, np.int16)
        self.exact = np.zeros(len(self.E), bool)
        self.r, self.moving = np.empty(len(self.y)), np.empty(0, np.intp)  # the levels in the Hessian
        self.last: tuple[kernels.Penalty, _Point] | None = None  # where the latest step began

    def start(self, W: Floats) -> Floats:
        ahead = self.carried_on()
        return self.levels if ahead is None else ahead

    def at(self, levels: Floats) -> _Point:
        checkpoint()
        _, lam, lam_sparse = self.penalty
        m, zeros, sums = levels[:-1], np.zeros(len(self.norms)), np.zeros((5, len(self.norms)))
        centre, old, cap = (m, zeros, zeros) if self.shared else (zeros, self.levels[:-1], m)
        if self.shared or self.tied:  # their levels move every residual
            self.exact[:] = False
        pivots.solve_tasks(
            self.X, self.starts, self.y - levels[-1] * self.u if self.tied else self.y, self.norms,
            centre, old, cap, lam_sparse, self.E, self.sides, self.bases, self.exact, self.r, sums,
        )  # fmt: skip
        self.levels = levels
        pull = np.append(sums[0] if self.shared else sums[1], self.u @ self.r)
        signs = np.where(np.where(levels != 0, levels, pull) < 0, -1.0, 1.0)
        slope = np.append(np.full(len(m), lam), 0.0) - signs * pull
        scores = np.maximum(np.abs(pull[:-1]) / lam, sums[2] / lam_sparse)
        loss, worst, beyond = self.r @ self.r / 2, scores.max(initial=1.0), sums[4].sum()
        paid = lam * np.abs(m).sum() + (lam_sparse * beyond if beyond else 0.0)
        objective, gap = loss + paid, loss * (1 - 1 / worst) ** 2 + paid - sums[3].sum() / worst
        if self.tied:  # the dual point must be orthogonal to u, as r is only in the limit
            objective, gap = self._survey(scores)
        self.holds_from = np.inf if beyond or self.tied else float(sums[2].max() / worst)
        entering = bool((slope[:-1][m == 0] < -1e-11 * lam).any())
        value, objective, gap = float(loss + paid), float(objective), float(gap)
        return _Point(levels, value, slope, entering, objective, gap, scores, signs, pull)

    def _survey(self, scores: Floats) -> tuple[float, float]:
        W, r, rows = np.empty((len(scores), len(self.E) + 1)), np.empty(len(self.y)), np.arange(len(scores))
        self.write(W)
        kernels.residual(self.data, W, rows, r)
        return kernels.survey(self.data, self.penalty, None, W, rows, r, scores)

    def weigh(self, point: _Point) -> None:
        near = (point.levels != 0) | (point.slope < (1 - _REACH) * self.penalty[1])
        columns = np.flatnonzero(near[:-1])
        self.moving, self.last = np.append(columns, len(near) - 1), None
        self.hessian = np.diag(_DAMPING * self.stiffness[self.moving])
        out = np.empty((_CACHED_TASKS * self.bases.shape[1], len(self.moving)))
        for first in range(0, len(self.E), _CACHED_TASKS):
            run = slice(first, first + _CACHED_TASKS)
            tasks = (self.X, self.starts[first:], self.u, self.sides[run], self.bases[run], self.exact[run])
            rows = out[: pivots.unexplained(*tasks, not self.shared, columns.astype(np.uint64), out)]
            self.hessian += rows.T @ rows

    def weighed(self, point: _Point) -> bool:
        needed = (point.levels != 0) | (point.slope < 0)
        return bool(len(self.moving) and needed[self.moving].sum() == needed.sum())

    def _learn(self, before: _Point, point: _Point) -> None:
        """The BFGS update, which lets one Hessian serve for many values of lam."""
        step, change = (point.levels - before.levels)[self.moving], (before.pull - point.pull)[self.moving]
        expected = self.hessian @ step
        if step @ change > 0.1 * (step @ expected) > 0:
            self.hessian += np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (
                step @ expected
            )

    def newton(self, point: _Point) -> Floats:
        """Each level keeps to its side of zero. The intercept, which has none, follows them."""
        if self.last is not None and self.last[0] == self.penalty:
            self._learn(self.last[1], point)
        self.last = self.penalty, point
        index, hessian = self.moving[:-1], self.hessian
        signs, follows = point.signs[index], hessian[-1, :-1] / hessian[-1, -1]
        alone = -point.signs[-1] * point.slope[-1] / hessian[-1, -1]
        goal = point.levels.copy()
        if len(index):
            model = Quadratic((hessian[:-1, :-1] - np.outer(follows, hessian[-1, :-1])) * np.outer(signs, signs))
            slope = point.slope[index] + signs * hessian[-1, :-1] * alone
            goal[index] = signs * model.least(np.abs(goal[index]), slope)
        goal[-1] += alone - follows @ (goal - point.levels)[index]
        return goal

    def write(self, W: Floats) -> None:
        W[:, :-1], W[:, -1] = self.E.T, self.levels[:-1]
        if self.shared:
            W[:, :-1] += self.levels[:-1, None]
