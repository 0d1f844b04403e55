"""Multi-task least squares under a group penalty.

With W (p, T) holding a column for each task, minimise (1/2n) Σ (y − x·w_task)² plus one of

    "l12"     lam Σ_j ‖W[j]‖₂
    "l1inf"   lam Σ_j ‖W[j]‖∞
    "dirty"   lam Σ_j ‖B[j]‖∞ + lam_sparse ‖E‖₁,   W = B + E
    "shared"  lam ‖w‖₁ + lam_sparse ‖E‖₁,          W = w 1ᵀ + E

For a block of predictors, a task's Euclidean norm over the block stands for the size of its coefficient.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.solvers.group import kernels, newton
from metareg.solvers.group.levels import LevelProfile
from metareg.solvers.group.problem import GroupProblem
from metareg.solvers.group.short_tasks import NormProfile

PENALTIES = {"l12": kernels.L12, "l1inf": kernels.L1INF, "dirty": kernels.DIRTY, "shared": kernels.SHARED}
TWO_PARTS = ("dirty", "shared")

MAX_ROUNDS = 4000  # of a few sweeps each, at one lam
_WORK_PER_CALL = 2e7  # entries of X in one sweep, times rounds: about 0.2 s
_LONGEST_STEP = 8.0  # a larger fall in lam is taken in stages, which keeps the working sets small


@dataclass(frozen=True, eq=False)
class GroupSolution:
    penalty: str
    lam: float
    lam_sparse: float  # infinite where the penalty has no sparse part
    n_predictors: int
    active: Ints  # the rows of W that are not zero
    state: Floats  # (len(active), T + 1): those rows, each followed by its level
    objective: float
    gap: float  # relative to the objective at W = 0
    converged: bool
    shrink: float = 1.0  # the residual times this is the dual point
    widths: Ints | None = None
    trail: newton.Trail = ()
    holds_from: float = np.inf  # it is known to solve, at its lam, every lam_sparse from this up

    @property
    def coef(self) -> Floats:
        """W, (p, T)."""
        return self.state[:, :-1] if len(self.active) == self.n_predictors else self._spread(self.state[:, :-1])

    @property
    def shared(self) -> Floats:
        """(p, T): the part of W that ``lam`` penalises. The rest is the sparse part."""
        rows, level = self.state[:, :-1], self.state[:, -1:]
        if self.penalty == "shared":
            return self._spread(level)
        if self.penalty != "dirty":
            return self._spread(rows)
        if self.widths is None:
            return self._spread(np.clip(rows, -level, level))
        first = self.widths[self.active] > 0
        norms = np.sqrt(np.add.reduceat(rows**2, np.flatnonzero(first)))[np.cumsum(first) - 1]
        # A norm that was capped is the level again only to rounding.
        return self._spread(rows * np.divide(level, norms, out=np.ones_like(rows), where=norms > level * (1 + 1e-12)))

    def _spread(self, rows: Floats) -> Floats:
        full = np.zeros((self.n_predictors, self.state.shape[1] - 1))
        full[self.active] = rows
        return full


def entry_scores(problem: GroupProblem, penalty: str, ratio: float = np.inf) -> Floats:
    """The lam below which each row would leave zero if it were alone, when lam_sparse is ``ratio`` times lam."""
    descent = _Descent(problem, penalty, None)
    descent.survey(1.0, ratio)
    return descent.scores


def largest_lam(problem: GroupProblem, penalty: str, ratio: float = np.inf) -> float:
    """The least lam at which W = 0 is optimal."""
    return float(entry_scores(problem, penalty, ratio).max(initial=0.0))


def solve_path(
    problem: GroupProblem,
    penalty: str,
    points: Iterable[tuple[float, float]],
    tol: float,
    start: GroupSolution | None = None,
) -> Iterator[GroupSolution]:
    """Solve at each positive (lam, lam_sparse) in turn, each from the solution before it."""
    descent = _Descent(problem, penalty, start)
    for lam, lam_sparse in points:
        yield descent.solve(float(lam), float(lam_sparse), tol)


class _Descent:
    """Coefficients on their way along a path. The kernels' objective is n times the stated one."""

    def __init__(self, problem: GroupProblem, penalty: str, start: GroupSolution | None) -> None:
        p, n_tasks = problem.curvature.shape
        self.problem, self.penalty = problem, penalty
        self.block = np.arange(p) if problem.widths is None else np.cumsum(problem.widths > 0) - 1
        # A block's norm is not piecewise linear, as the other penalties' profile needs.
        self.by_newton = (penalty == "l12" or self.block.max(initial=0) == p - 1) and newton.suits(problem.data)
        self.profile: NormProfile | LevelProfile | None = None
        self.trail = () if start is None else start.trail
        self.null = problem.null_objective * problem.n_rows
        self.W, self.active = np.zeros((p, n_tasks + 1)), np.zeros(p, bool)
        self.r = np.empty_like(problem.data[2])
        self.scores: Floats = np.zeros(p)
        if start is not None:
            self.W[start.active], self.active[start.active] = start.state, True

    def by_levels(self, lam: float, lam_sparse: float, tol: float) -> tuple[float, float] | None:
        """The objective and gap from Newton's method. Once that has stalled, the sweeps take over."""
        self.profile = self.profile or (
            NormProfile(self.problem.tiles, self.block, self.trail)
            if self.penalty == "l12"
            else LevelProfile(self.problem, PENALTIES[self.penalty], self.W, self.trail)
        )
        found = self.profile.solve(self.sizes(lam, lam_sparse), self.W, tol * self.null)
        if found is None:
            self.by_newton = False
            return None
        self.active, self.scores, self.trail = self.W[:, -1] != 0, found.scores, self.profile.trail
        if self.penalty in TWO_PARTS:
            self.active |= self.W.any(axis=1)
        return found.objective, found.gap

    def by_sweeps(self, lam: float, lam_sparse: float, tol: float) -> tuple[float, float]:
        objective, gap = self.survey(lam, lam_sparse)
        excess = self.scores.max(initial=0.0)
        if _LONGEST_STEP < excess < np.inf and gap > tol * self.null:
            for factor in np.geomspace(excess, 1, int(np.log2(excess)) + 1)[1:-1]:
                point = (factor * lam, factor * lam_sparse)
                self.improve(*point, *self.survey(*point), tol, MAX_ROUNDS // 20)
            objective, gap = self.survey(lam, lam_sparse)
        return self.improve(lam, lam_sparse, objective, gap, tol, MAX_ROUNDS)

    def solve(self, lam: float, lam_sparse: float, tol: float) -> GroupSolution:
        found = self.by_levels(lam, lam_sparse, tol) if self.by_newton else None
        objective, gap = found or self.by_sweeps(lam, lam_sparse, tol)
        gap = max(gap, 0.0) / self.null if self.null else 0.0
        active = np.flatnonzero(self.active)
        objective /= self.problem.n_rows
        shrink = 1 / self.scores.max(initial=1.0)
        holds_from = self.profile.holds_from / self.problem.n_rows if found and self.profile else np.inf
        return GroupSolution(
            self.penalty, lam, lam_sparse, len(self.W), active, self.W[active], objective, gap, gap <= tol,
            shrink, self.problem.widths, self.trail, holds_from,
        )  # fmt: skip

    def sizes(self, lam: float, lam_sparse: float) -> kernels.Penalty:
        n = self.problem.n_rows
        return PENALTIES[self.penalty], float(n * lam), float(n * lam_sparse)

    def survey(self, lam: float, lam_sparse: float) -> tuple[float, float]:
        """The whole problem's objective and gap. Brings the residual and every row's score up to date."""
        checkpoint()
        data, everything = self.problem.data, np.arange(len(self.W))
        kernels.residual(data, self.W, everything[self.active], self.r)
        return kernels.survey(
            data, self.sizes(lam, lam_sparse), self.problem.widths, self.W, everything, self.r, self.scores
        )

    def improve(
        self, lam: float, lam_sparse: float, objective: float, gap: float, tol: float, limit: int
    ) -> tuple[float, float]:
        """Descend on working sets: the active rows, and the zero rows that are furthest from optimal."""
        data, sizes, goal = self.problem.data, self.sizes(lam, lam_sparse), tol * self.null
        rounds, widths = 0, self.problem.widths
        while rounds < limit and np.isfinite(gap):
            count, wanted = self.active.sum(), (self.scores[~self.active] > 1 + 1e-12).sum()
            # A row that ought to enter gets its turn even when the gap is already small.
            if gap <= goal and (rounds or not wanted):
                break
            entering = min(wanted, max(count, 10))
            rows = np.argsort(np.where(self.active, -np.inf, -self.scores), kind="stable")[: count + entering]
            rows = np.flatnonzero(self.whole_blocks(rows))
            target = 0.9 * goal if entering == wanted else max(0.9 * goal, 0.1 * gap)
            work = max(len(rows), 1) * (len(self.r) + 10 * self.W.shape[1])
            allowed = int(min(max(_WORK_PER_CALL // work, 1), 50))
            rounds += kernels.descend(data, sizes, widths, self.W, rows, self.r, self.scores, target, allowed)
            self.active = self.whole_blocks(rows[self.W[rows].any(axis=1)])
            objective, gap = self.survey(lam, lam_sparse)
        return objective, gap

    def whole_blocks(self, rows: Ints) -> Bools:
        touched = np.zeros(len(self.block), bool)
        touched[self.block[rows]] = True
        return touched[self.block]
