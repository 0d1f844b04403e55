"""The rules that choose the pooled Lasso's λ, and with it the common support."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import Runner
from metareg._types import Bools, Floats, Ints
from metareg.solvers.free_terms import Kept, inverse_root
from metareg.solvers.lasso.path import LassoPath, solve_lasso
from metareg.solvers.lasso.pooled import Pool, squared_errors
from metareg.solvers.lasso.stepwise import eliminate
from metareg.tuning.folds import choose
from metareg.tuning.search import cross_validate

EBIC_GAMMA = 1.5
_STEPS_A_DECADE = 25
# The share of the response's sum of squares below which sums cannot tell one fit from another.
_EXACT = 1e-12


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Problem:
    kept: Kept
    candidates: Bools
    """The penalised predictors that are not constant."""
    n_free: int
    tol: float

    @property
    def largest(self) -> float:
        """The least λ that selects nothing; 0 if the unpenalised terms leave nothing to explain."""
        if self.kept.loss.yty <= _EXACT * self.kept.full.yty:
            return 0.0
        return float(np.abs(self.kept.loss.xty[self.candidates]).max(initial=0))

    def path(self, lams: Floats, max_active: int | None = None) -> LassoPath:
        exclude = ~self.candidates | (self.largest == 0)
        return solve_lasso(self.kept.loss, lams, self.tol, max_active=max_active, exclude=exclude)

    def grid(self, decades: float) -> Floats:
        steps = math.ceil(decades * _STEPS_A_DECADE)
        return (self.largest or 1.0) * 10 ** (-np.arange(steps + 1) / _STEPS_A_DECADE)


def _lasso_at(path: LassoPath, chosen: int) -> tuple[Ints, Floats]:
    active = path.coef[chosen] != 0
    return path.index[active], path.coef[chosen, active]


def at_lam(problem: Problem, lam: float) -> Selection:
    lams = problem.grid(6)
    lams = np.append(lams[(lams > lam * 1.001) & (problem.largest > 0)], lam)
    path = problem.path(lams)
    return Selection(path, len(lams) - 1, *_lasso_at(path, -1), converged=bool(path.converged[-1]))


def by_ebic(problem: Problem, size: Floats) -> Selection:
    """The best extended BIC among the path's supports and their subsets by backward elimination.

    ``size`` is each predictor's root mean square. The path is taken further while the best set is near its end.
    """
    loss, n = problem.kept.loss, max(problem.n_free, 1)
    most = min(n // 2, int(problem.candidates.sum()))
    decades, limit = 3, 48
    while True:
        path = problem.path(problem.grid(decades), min(limit, most))
        curve, chosen, members, left = _best_subsets(problem, path, most)
        ended_early = len(path.lams) <= decades * _STEPS_A_DECADE
        if ended_early and limit < most and len(members) > limit // 3:
            limit *= 3
            continue
        # Below this λ even the smallest predictor enters by chance alone.
        chance = np.sqrt(left * loss.yty / n) * size[problem.candidates].min(initial=np.inf) if left else 0
        if ended_early or decades >= 18 or left <= _EXACT or path.lams[-1] <= chance:
            break
        decades += 3
    root = inverse_root(loss.block(members))
    coef = root @ (root.T @ loss.xty[members])
    return Selection(path, chosen, members, coef, curve, converged=bool(path.converged[: chosen + 1].all()))


def _best_subsets(problem: Problem, path: LassoPath, most: int) -> tuple[Floats, int, Ints, float]:
    """The criterion at each λ (0 for the empty model), the best λ, its best set, and the share it leaves."""
    loss, n, p = problem.kept.loss, max(problem.n_free, 1), int(problem.candidates.sum())
    if not len(path.index):
        return np.zeros(len(path.lams)), 0, path.index, 0.0
    supports = path.coef != 0
    fresh = np.append(True, (supports[1:] != supports[:-1]).any(axis=1))
    left, places = eliminate(loss.block(path.index), loss.xty[path.index], loss.yty, supports[fresh])
    left = np.maximum(left[:, : most + 1], _EXACT)
    k = np.arange(1, left.shape[1])
    # log C(p, k), held level past p/2 so that a larger model is never the cheaper one.
    ways = np.log(np.maximum((p - k + 1) / k, 1))
    criterion = n * np.log(left) + np.append(0, np.cumsum(np.log(n) + 2 * EBIC_GAMMA * ways))
    best = criterion.min(axis=1)
    first = int(np.argmax(best <= best.min() + 1e-9 * n))
    size = int(criterion[first].argmin())
    members = path.index[(places[first] > 0) & (places[first] <= size)]
    # The first λ whose support holds them all, which rounding in the criterion cannot move.
    chosen = int(supports[:, np.isin(path.index, members)].all(axis=1).argmax())
    return best[np.cumsum(fresh) - 1], chosen, members, float(left[first, size])


def by_cross_validation(problem: Problem, pool: Pool, n_folds: int, one_se: bool, runner: Runner) -> Selection:
    """The path is taken further while the least error is at its end."""
    decades, limit = 4 if problem.n_free > problem.candidates.sum() else 2, 200
    while True:
        path = problem.path(problem.grid(decades), limit)

        def score(fold: int, paths: list[int], steps: slice, lams: Floats = path.lams) -> tuple[Floats, bool]:
            training, held = pool.split(fold)
            kept = Kept(training, problem.kept.keep)
            part = replace(problem, kept=kept).path(lams)
            return squared_errors(held, *kept.complete(part.index, part.coef))[None], bool(part.converged.all())

        curves = cross_validate(score, pool.fold_weights()[:n_folds], 1, [len(path.lams)], runner)
        curve, error = curves.mean[0], curves.error[0]
        falling = curve.argmin() >= len(curve) - 5 and curve[-1] < 0.999 * curve[max(0, len(curve) - 10)]
        if not falling or decades >= 8:
            break
        if len(path.lams) <= decades * _STEPS_A_DECADE:
            limit *= 3
        else:
            decades += 2
    chosen = choose(curve, error, one_se)
    solved = curves.converged and bool(path.converged[chosen])
    return Selection(path, chosen, *_lasso_at(path, chosen), curve, error, solved)
