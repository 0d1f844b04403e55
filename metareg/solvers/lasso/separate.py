"""A Lasso for each task alone, for all tasks in one call.

Task t minimises Σ weights · loss(y, b_t + x·w_t + offset) + lam_t ‖w_t‖₁ over its own rows. Tasks are small and many,
so a call for each would spend its time on overhead.
"""

from dataclasses import dataclass

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families import Family
from metareg.solvers.glm.irls import Irls, IrlsSolution, Outcome, Step, finite_levels

_TOLERANCE = 1e-6  # of the duality gap, as a share of the loss without slopes
_MOST_ROUNDS = 500
_SWEEPS = 8  # over the non-zero slopes, between two passes over all columns
_CELLS = 2**18  # of the design in one kernel call, so that Ctrl-C is seen


@kernel
def _descend(
    X: Floats, starts: Ints, weights: Floats, response: Floats, lams: Floats, coef: Floats, eta: Floats
) -> float:
    """Coordinate descent on each task's weighted squares, from ``coef`` (T, 1 + p), whose first column is the level.

    It fills ``eta`` for all of the tasks' rows, those of weight 0 too, and returns the summed duality gap.
    """
    p, whole_gap = X.shape[1], 0.0
    for t in range(len(starts) - 1):
        rows = slice(starts[t], starts[t + 1])
        own, w, lam, slopes = X[rows], weights[rows], lams[t], coef[t, 1:]
        n, total = len(w), w.sum()
        if total == 0:
            coef[t], eta[rows] = 0.0, 0.0
            continue
        root, level = np.sqrt(w), (w * response[rows]).sum() / total
        residual = root * (response[rows] - level)
        goal = _TOLERANCE * (residual**2).sum() / 20  # a tenth of what IRLS asks
        columns, means, squares, anchor = np.empty((p, n)), np.zeros(p), np.zeros(p), np.argmax(w)
        for j in range(p):
            for i in range(n):
                means[j] += w[i] * (own[i, j] - own[anchor, j])  # so that a constant's mean is exact
            means[j] = own[anchor, j] + means[j] / total
            for i in range(n):
                columns[j, i] = root[i] * (own[i, j] - means[j])
                squares[j] += columns[j, i] ** 2
                residual[i] -= slopes[j] * columns[j, i]
        gap, pull = 0.0, np.zeros(p)
        for _ in range(_MOST_ROUNDS):
            steepest, along, size = 0.0, 0.0, 0.0
            for j in range(p):
                product = 0.0
                for i in range(n):
                    product += columns[j, i] * residual[i]
                pull[j], steepest = product, max(steepest, abs(product))
                along += slopes[j] * product
                size += abs(slopes[j])
            shrink = lam / steepest if steepest > lam else 1.0
            gap = (1 - shrink) ** 2 * (residual**2).sum() / 2 + lam * size - shrink * along
            if gap <= goal:
                break
            active = np.flatnonzero((slopes != 0) | (np.abs(pull) > lam))
            for _ in range(_SWEEPS):
                for at in active:
                    j = int(at)
                    product = slopes[j] * squares[j]
                    for i in range(n):
                        product += columns[j, i] * residual[i]
                    new = (product - np.sign(product) * lam) / squares[j] if abs(product) > lam else 0.0
                    for i in range(n):
                        residual[i] -= (new - slopes[j]) * columns[j, i]
                    slopes[j] = new
        whole_gap += gap
        coef[t, 0] = level - (means * slopes).sum()
        for i in range(n):
            fitted = coef[t, 0]
            for j in range(p):
                fitted += own[i, j] * slopes[j]
            eta[starts[t] + i] = fitted
    return whole_gap


@dataclass(frozen=True, eq=False)
class SeparateFit:
    """``coef`` is (T, 1 + p), with the intercepts first, and ``eta`` includes the offset."""

    coef: Floats
    eta: Floats


class SeparateLassos:
    """Rows are sorted by task, and X is C-ordered. A row of weight 0 is predicted and not fitted, as in a fold.

    A task whose intercept would be infinite gets no slopes, and an intercept half a count from the end of the range.
    """

    def __init__(self, X: Floats, y: Floats, tasks: Ints, family: Family, weights: Floats, offset: Floats) -> None:
        self.X, self.tasks, self.offset = X, tasks, offset
        self.starts = np.concatenate([[0], np.bincount(tasks).cumsum()])
        n_tasks = len(self.starts) - 1
        firsts = np.searchsorted(self.starts, np.arange(0, len(y), max(1, _CELLS // (1 + X.shape[1]))))
        self.runs = sorted({*firsts.tolist(), n_tasks})
        unbounded = Outcome(family, y, weights).unbounded(tasks, n_tasks)
        self.outcome = Outcome(family, y, weights * ~unbounded[tasks])
        self.coef, self.eta = np.zeros((n_tasks, 1 + X.shape[1])), offset
        self.held_levels: Floats = np.zeros(n_tasks)
        if not family.linear:
            levels = finite_levels(family, y, weights, tasks, offset, n_tasks)
            self.coef[:, 0], self.held_levels = levels * ~unbounded, levels * unbounded
            self.eta = offset + self.coef[tasks, 0]
            # Tasks of one row leave no loss, and the second term keeps the goal above rounding.
            self.goal = _TOLERANCE * (self.outcome.loss(self.eta) + 1e-3 * weights.sum())

    def solve(self, lams: Floats) -> SeparateFit:
        """At a finite lam for each task, starting from the last solution."""
        outcome, shape = self.outcome, self.coef.shape

        def least_squares(weights: Floats, response: Floats, start: Floats) -> Step:
            coef, eta, gap = start.reshape(shape).copy(), np.empty(len(response)), 0.0
            target = response - self.offset
            for first, last in zip(self.runs, self.runs[1:], strict=False):
                checkpoint()
                run = slice(first, last)
                gap += _descend(self.X, self.starts[first : last + 1], weights, target, lams[run], coef[run], eta)
            return Step(coef.ravel(), eta + self.offset, slack=gap)

        def penalty(coef: Floats) -> float:
            return float(lams @ np.abs(coef.reshape(shape)[:, 1:]).sum(axis=1))

        found: Step | IrlsSolution
        if outcome.family.linear:
            found = least_squares(outcome.weights, outcome.y, self.coef)
        else:
            found = Irls(outcome).solve(least_squares, penalty, self.coef.ravel(), self.eta, self.goal)
        self.coef, self.eta = found.coef.reshape(shape), found.eta
        coef = self.coef.copy()
        coef[:, 0] += self.held_levels
        return SeparateFit(coef, self.eta + self.held_levels[self.tasks])
