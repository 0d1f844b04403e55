"""The rules that choose the pooled Lasso's λ, and with it the common support."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from metareg._lazy import lazy
from metareg._runtime import Runner
from metareg._types import Bools, Floats, Ints
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.path import LassoPath
from metareg.solvers.lasso.pooled import Pool, squared_errors
from metareg.solvers.penalty import Penalty, largest_lam, solve_penalised
from metareg.tuning.folds import choose
from metareg.tuning.search import cross_validate

EBIC_GAMMA = 1.5
STEPS_A_DECADE = 25
# The share of the response's sum of squares below which sums cannot tell one fit from another.
EXACT = 1e-12


@dataclass(frozen=True, eq=False)
class Selection:
    """A path on the fitted scale, the point ``chosen`` on it, and the model that was taken from that point."""

    path: LassoPath
    chosen: int
    index: Ints
    coef: Floats
    curve: Floats | None = None
    """The criterion along the path."""
    curve_error: Floats | None = None
    converged: bool = True
    """Of every path that the choice rests on."""


@dataclass(frozen=True, eq=False)
class LassoProblem:
    kept: Kept
    candidates: Bools
    """The penalised predictors that are not constant."""
    n_free: int
    tol: float
    penalty: Penalty = field(default_factory=Penalty)

    @lazy
    def largest(self) -> float:
        """The least λ that selects nothing; 0 if the unpenalised terms leave nothing to explain."""
        if self.kept.loss.yty <= EXACT * self.kept.full.yty:
            return 0.0
        if not self.penalty.is_lasso:
            return largest_lam(self.kept.loss, self.penalty, ~self.candidates)
        return float(np.abs(self.kept.loss.xty[self.candidates]).max(initial=0))

    def path(self, lams: Floats, max_active: int | None = None) -> LassoPath:
        exclude = ~self.candidates | (self.largest == 0)
        return solve_penalised(self.kept.loss, self.penalty, lams, self.tol, max_active=max_active, exclude=exclude)


def grid(largest: float, decades: float) -> Floats:
    """Values of λ that fall from the least that selects nothing."""
    steps = math.ceil(decades * STEPS_A_DECADE)
    return (largest or 1.0) * 10 ** (-np.arange(steps + 1) / STEPS_A_DECADE)


def grid_to(largest: float, lam: float) -> Floats:
    """The same, ending at ``lam``."""
    lams = grid(largest, 6)
    return np.append(lams[(lams > lam * 1.001) & (largest > 0)], lam)


def model_at(path: LassoPath, chosen: int) -> tuple[Ints, Floats]:
    active = path.coef[chosen] != 0
    return path.index[active], path.coef[chosen, active]


def at_lam(problem: LassoProblem, lam: float) -> Selection:
    lams = grid_to(problem.largest, lam)
    path = problem.path(lams)
    return Selection(path, len(lams) - 1, *model_at(path, -1), converged=bool(path.converged[-1]))


def by_cross_validation(
    problem: LassoProblem, pool: Pool, n_folds: int, one_se: bool, runner: Runner, most: int | None = None
) -> Selection:
    """The path is taken further while the least error is at its end, and its support is not over ``most``."""
    decades, limit = 4 if problem.n_free > problem.candidates.sum() else 2, 200
    while True:
        path = problem.path(grid(problem.largest, decades), limit)
        over = np.count_nonzero(path.coef, axis=1) > (np.inf if most is None else most)
        if over.any():
            path = problem.path(path.lams[: over.argmax()])

        def score(fold: int, paths: list[int], steps: slice, lams: Floats = path.lams) -> tuple[Floats, bool]:
            training, held = pool.split(fold)
            kept = Kept(training, problem.kept.keep)
            part = replace(problem, kept=kept).path(lams)
            return squared_errors(held, *kept.complete(part.index, part.coef))[None], bool(part.converged.all())

        curves = cross_validate(score, pool.fold_weights()[:n_folds], 1, [len(path.lams)], runner)
        curve, error = curves.mean[0], curves.error[0]
        falling = curve.argmin() >= len(curve) - 5 and curve[-1] < 0.999 * curve[max(0, len(curve) - 10)]
        if not falling or over.any() or decades >= 8:
            break
        if len(path.lams) <= decades * STEPS_A_DECADE:
            limit *= 3
        else:
            decades += 2
    chosen = choose(curve, error, one_se)
    solved = curves.converged and bool(path.converged[chosen])
    return Selection(path, chosen, *model_at(path, chosen), curve, error, solved)
