"""Iteratively reweighted least squares around any penalised least-squares solver.

It minimises Σ weights · loss(y, eta) + penalty(coef), where eta is linear in coef but for an offset.

The residual of each weighted problem is a feasible dual point of the whole one, whatever its weights were. That
gives a duality gap at every step, and lets a solver keep old weights, with all that it has factorised for them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metareg._moments import totals
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.families import Family

_MOST_STEPS = 60
_MOST_HALVINGS = 30
# Old weights are given up when a step leaves more than this share of the gap.
_SLOW = 0.25
# A relative change in the objective below this is rounding.
_ROUNDING = 1e-13
# Keeps a working response finite. A separated fit stalls at a loss of about a hundred times this.
_LEAST_CURVATURE = 1e-13


@dataclass(frozen=True, eq=False)
class Outcome:
    """The response with its family. ``weights`` (n,) multiply the rows' losses as they are, and may be zero."""

    family: Family
    y: Floats
    weights: Floats

    def loss(self, eta: Floats) -> float:
        return float(self.weights @ self.family.deviance(self.y, eta)) / 2

    def conjugate(self, eta: Floats, residual: Floats) -> float:
        """What the dual point ``residual`` adds to the loss at ``eta`` to make the loss's part of the gap.

        A fitted mean that rounding or a floor on the weights puts outside its range is moved back, and the most
        that this can hide is added.
        """
        family, y = self.family, self.y
        slope = np.clip(-residual, *family.slope_range(y))
        rows = family.conjugate(y, slope) - slope * eta + np.abs(slope + residual) * (1 + np.abs(eta))
        return float(self.weights @ np.where(self.weights > 0, rows, 0.0))

    def chi_square(self, eta: Floats, residual: Floats) -> float:
        """A bound on the loss's part of the gap that takes no logarithm. It is about twice that part, or infinite.

        The part is a Kullback-Leibler divergence between two fitted means, and so at most their χ² distance.
        """
        family, mean = self.family, self.y - residual
        if mean.min() < family.lower or mean.max() > family.upper or not family.canonical:
            return np.inf
        fitted = family.inverse(eta)
        variance = family.variance(fitted)
        return float(self.weights @ ((mean - fitted) ** 2 / variance)) if variance.min() > _LEAST_CURVATURE else np.inf

    def unbounded(self, groups: Ints, n_groups: int) -> Bools:
        """The groups whose rows all lie at one end of the response's range: a free intercept would be infinite."""
        off_lower = totals(groups, self.weights * (self.y > self.family.lower), n_groups)
        off_upper = totals(groups, self.weights * (self.y < self.family.upper), n_groups)
        return (off_lower > 0) != (off_upper > 0)


@dataclass(frozen=True, eq=False)
class Step:
    """A solution of one weighted problem. ``coef`` holds all its unknowns in one array, and ``eta`` has the offset.

    If its residual times ``shrink`` is dual feasible, ``slack`` is what the penalty adds to the duality gap. A
    solver that only knows its whole gap passes that as ``slack``.
    """

    coef: Floats
    eta: Floats
    shrink: float = 1.0
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class IrlsSolution:
    """``residual`` (n,), times the outcome's weights, is the dual point. ``gap`` is in the objective's units."""

    coef: Floats
    eta: Floats
    loss: float
    objective: float
    gap: float
    residual: Floats


LeastSquares = Callable[[Floats, Floats, Floats], Step]
"""(weights, response, coef to start from): minimises Σ weights (response − eta)²/2 + penalty(coef)."""


class Irls:
    """The loop, with the weights that it last used.

    ``patience`` is how many steps cost as much as taking up new weights. While the old ones serve, the solver is
    handed the very same array; with 0, every step has new weights.
    """

    def __init__(self, outcome: Outcome, patience: float = 0.0) -> None:
        self.outcome, self.patience = outcome, patience
        self.curvature: Floats = np.empty(0)
        self.weights: Floats = np.empty(0)
        self.wasted = np.inf

    def solve(
        self,
        least_squares: LeastSquares,
        penalty: Callable[[Floats], float],
        coef: Floats,
        eta: Floats,
        goal: float,
        *,
        loss: float | None = None,
        guess: Floats | None = None,
    ) -> IrlsSolution:
        """Step from ``coef``, whose linear predictor is ``eta``, until the gap is at most ``goal`` or stops falling.

        ``loss`` is the loss at ``eta``, if known. ``guess`` is a linear predictor thought to be nearer the solution.
        """
        outcome = self.outcome
        loss = outcome.loss(eta) if loss is None else loss
        now = IrlsSolution(coef, eta, loss, loss + penalty(coef), np.inf, np.zeros(len(eta)))
        best = now
        for _ in range(_MOST_STEPS):
            checkpoint()
            around = now.eta if guess is None else guess
            fresh = self.wasted >= self.patience
            if fresh:
                self.curvature = np.maximum(outcome.family.curvature(outcome.y, around), _LEAST_CURVATURE)
                self.weights, self.wasted = outcome.weights * self.curvature, 0
            response = around + outcome.family.score(outcome.y, around) / self.curvature
            trial = self._judge(least_squares(self.weights, response, now.coef), response, penalty, goal)
            if trial.gap <= goal:
                return trial
            best = trial if trial.gap < best.gap else best

            newton, guess = fresh and guess is None, None
            gain, noise = now.objective - trial.objective, _ROUNDING * abs(now.objective)
            slow = not trial.gap < _SLOW * now.gap and now.gap < np.inf
            self.wasted = np.inf if slow or not gain >= -noise else self.wasted + 1
            if newton and slow and abs(gain) <= noise:
                break
            if gain >= -noise:
                now = trial
            elif newton:
                shorter = self._halve(now, trial, penalty)
                if shorter is now:
                    break
                now = shorter
        return best if best.gap < np.inf else now

    def _judge(self, step: Step, response: Floats, penalty: Callable[[Floats], float], goal: float) -> IrlsSolution:
        loss = self.outcome.loss(step.eta)
        residual = self.curvature * (response - step.eta)
        dual = step.shrink * residual
        gap = self.outcome.chi_square(step.eta, dual) + step.slack
        if not gap <= goal:
            gap = loss + self.outcome.conjugate(step.eta, dual) + step.slack
        objective = loss + penalty(step.coef)
        return IrlsSolution(step.coef, step.eta, loss, objective, max(gap, 0.0), residual)

    def _halve(self, now: IrlsSolution, far: IrlsSolution, penalty: Callable[[Floats], float]) -> IrlsSolution:
        """The first point back from ``far`` that is better than ``now``, or else ``now``."""
        coef, eta = far.coef, far.eta
        for _ in range(_MOST_HALVINGS):
            coef, eta = (now.coef + coef) / 2, (now.eta + eta) / 2
            loss = self.outcome.loss(eta)
            objective = loss + penalty(coef)
            if objective < now.objective:
                return IrlsSolution(coef, eta, loss, objective, np.inf, far.residual)
        return now


def finite_levels(family: Family, y: Floats, weights: Floats, groups: Ints, eta: Floats, n_groups: int) -> Floats:
    """An intercept for each group to add to ``eta``, with its total moved half a count from the end of the range.

    That is the usual continuity correction, for the groups that ``Outcome.unbounded`` finds. ``weights`` count rows.
    """
    size = totals(groups, weights, n_groups)
    mean = totals(groups, weights * y, n_groups) / np.where(size > 0, size, 1.0)
    wanted = (size * mean + 0.5) / (size + 1)
    link = family.link(np.where(size > 0, wanted, 0.5))
    # The level lies between those that would give every row too little and too much.
    reach = np.abs(eta).max(initial=0.0)
    low, high = link - reach, link + reach
    for _ in range(60):
        middle = (low + high) / 2
        over = totals(groups, weights * family.inverse(eta + middle[groups]), n_groups) > size * wanted
        low, high = np.where(over, low, middle), np.where(over, middle, high)
    return (low + high) / 2
