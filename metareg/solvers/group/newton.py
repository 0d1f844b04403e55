"""Newton's method on the rows' levels, for many tasks of a few rows, where sweeps crawl.

Given the level of each row of W the tasks come apart. Their least objective is then a convex function of the levels,
with one unknown for each predictor however many tasks there are. A ``Profile`` is that function for one penalty.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from metareg._types import Floats
from metareg.solvers.group.kernels import Data, Penalty

# A step costs about as much as (a task's rows + the rows of W) / 20 sweeps, and sweeps need hundreds.
_MOST_ROWS = 150
_TALLEST = 16
# With fewer tasks than this, sweeps are done before this method has been loaded.
_LEAST_TASKS = 200
_MOST_STEPS = 30
_MOST_HALVINGS = 20
# At a small lam the objective itself is under a search's tolerance, and any start would pass for a solution.
_ROUGHEST = 2e-4

Trail = tuple[tuple[float, Floats], ...]
"""log lam and the levels at a path's last few solutions."""


def suits(data: Data) -> bool:
    heights = np.diff(data[1]).astype(float)
    few_rows = 0 < len(data[0]) <= _MOST_ROWS
    return few_rows and len(heights) >= _LEAST_TASKS and heights @ heights <= _TALLEST * heights.sum()


@dataclass(frozen=True, eq=False)
class Point:
    levels: Floats
    value: float  # the profile's, up to a factor
    slope: Floats  # of ``value``, as each level moves away from zero
    entering: bool  # whether a level that is zero ought not to be
    objective: float
    gap: float
    scores: Floats  # each row's dual norm


Visited = TypeVar("Visited", bound=Point)


class Profile(ABC, Generic[Visited]):
    """The function along a path. What a subclass holds of the tasks belongs to the point last visited."""

    remembered: int  # solutions, from which the next is foretold
    brisk: float  # within a lam, the Hessian is kept while each step leaves less than this share of the gap
    penalty: Penalty
    holds_from = np.inf  # with no sparse part, the least lam_sparse at which the point and its gap are the same

    def __init__(self, trail: Trail) -> None:
        self.trail = trail

    @abstractmethod
    def start(self, W: Floats) -> Floats:
        """The levels to visit first."""

    @abstractmethod
    def at(self, levels: Floats) -> Visited:
        """Solve every task at these levels."""

    @abstractmethod
    def weigh(self, point: Visited) -> None:
        """Prepare the Hessian at the point last visited."""

    @abstractmethod
    def weighed(self, point: Visited) -> bool:
        """Whether there is a Hessian for the levels that this point uses."""

    @abstractmethod
    def newton(self, point: Visited) -> Floats:
        """The levels at which the quadratic model is least."""

    @abstractmethod
    def write(self, W: Floats) -> None:
        """Set W to the coefficients of the point last visited."""

    def solve(self, penalty: Penalty, W: Floats, target: float) -> Point | None:
        """Move W until the gap is at most ``target``. None if it stalls."""
        self.penalty = penalty
        point, brisk = self.at(self.start(W)), True
        for _ in range(_MOST_STEPS):
            # A row that ought to enter gets its turn even when the gap is already small.
            if point.gap <= min(target, _ROUGHEST * point.objective) and not point.entering:
                self.trail = (*self.trail[1 - self.remembered :], (np.log(penalty[1]), point.levels))
                self.write(W)
                return point
            if not (brisk and self.weighed(point)):
                self.weigh(point)
            goal = self.newton(point)
            trials = (self.at(goal + (1 - 0.5**k) * (point.levels - goal)) for k in range(_MOST_HALVINGS))
            better = next((trial for trial in trials if trial.value <= point.value * (1 + 1e-13)), None)
            if better is None:
                break
            point, brisk = better, abs(better.gap) < self.brisk * point.gap
        return None

    def carried_on(self) -> Floats | None:
        """The polynomial in log lam through the last solutions, if they are near. No level falls by more than half."""
        known, steps = self.trail[-1:], [place for place, _ in self.trail] + [np.log(self.penalty[1])]
        for i in range(len(self.trail) - 2, -1, -1):
            if not 0 < steps[-2] - steps[-1] < 2 * (steps[i] - steps[i + 1]):
                break
            known = self.trail[i:]
        if len(known) < 2:
            return None
        weights = np.linalg.inv(np.vander([place - steps[-1] for place, _ in known]))[-1]
        ahead, last = weights @ np.array([levels for _, levels in known]), known[-1][1]
        return np.sign(last) * np.maximum(np.sign(last) * ahead, np.abs(last) / 2)


class Quadratic:
    """A Hessian, factorised."""

    def __init__(self, hessian: Floats) -> None:
        # Equal predictors make it singular, and one that says nothing gives a row of zeros.
        self.size = np.sqrt(np.maximum(hessian.diagonal(), 1e-30 * hessian.diagonal().max(initial=1e-200)))
        self.root = np.linalg.cholesky(hessian / np.outer(self.size, self.size) + 1e-9 * np.eye(len(hessian)))

    def least(self, start: Floats, slope: Floats) -> Floats:
        """The least point ≥ 0 of the quadratic that has this ``slope`` at ``start``."""
        from scipy.optimize import nnls

        root, size = self.root, self.size
        target = root.T @ (size * start) - np.linalg.solve(root, slope / size)
        return nnls(root.T, target, maxiter=30 * len(size))[0] / size
