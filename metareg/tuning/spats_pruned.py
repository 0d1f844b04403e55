"""A search of SPATS's grid that visits only what can change the choice, for when each fit is costly.

The whole curve of the diagonal covariance is cheap, and has its best λ near every other candidate's. From there the
last candidate, which is least like it, descends to its own best. Each one between is tried at the λ that lies between
those two, and goes on to its neighbours only if it is chosen, or if a better λ could get it chosen.
"""

from collections.abc import Callable

import numpy as np

from metareg._types import Floats
from metareg.tuning.folds import fold_curve

_MISS = 0.3  # steps of the grid: the most by which the interpolation missed a candidate's best λ in trials


def _vertex(curve: Floats) -> tuple[float, float]:
    """The lowest point of the parabola through a curve's best point and its neighbours, and its curvature."""
    best = int(np.nanargmin(curve))
    before, at, after = np.pad(curve, 1, constant_values=np.nan)[best : best + 3]
    bend = (before + after) / 2 - at
    return (best + (before - after) / (4 * bend), float(bend)) if bend > 0 else (float(best), 0.0)


class PrunedSearch:
    """Fills in ``errors`` (folds, candidates, steps), which is NaN where it did not go.

    ``visit(candidate, step)`` gives the folds' errors, and whether every fold has left the common model. A change in
    the error under the share ``negligible`` is none.
    """

    def __init__(
        self, errors: Floats, weights: Floats, visit: Callable[[int, int], tuple[Floats, bool]], negligible: float
    ) -> None:
        self.errors, self.weights, self.visit, self.negligible = errors, weights, visit, negligible
        self.still: set[tuple[int, int]] = set()

    def curve(self, candidate: int) -> Floats:
        return np.average(self.errors[:, candidate], axis=0, weights=self.weights)

    def at(self, candidate: int, step: int) -> float:
        if not 0 <= step < self.errors.shape[2]:
            return np.inf
        if np.isnan(self.errors[0, candidate, step]):
            self.errors[:, candidate, step], moved = self.visit(candidate, step)
            if not moved:
                self.still.add((candidate, step))
        return float(self.curve(candidate)[step])

    def descend(self, candidate: int, step: int, one_se: bool = False) -> None:
        """To a λ that is better than both its neighbours; with ``one_se``, on to the last that is nearly as good."""
        first = step
        while self.at(candidate, step) > self.at(candidate, step - 1):
            step -= 1
        while step >= first and step + 1 < self.errors.shape[2]:
            gains = self.at(candidate, step + 1) < (1 - self.negligible) * self.at(candidate, step)
            if not gains and (candidate, step + 1) not in self.still:
                break
            step += 1
        if one_se:
            step = int(np.nanargmin(self.curve(candidate)))
            limit = sum(fold_curve(self.errors[:, candidate, step], self.weights))
            while self.at(candidate, step) <= limit:
                step -= 1

    def run(self, guide: Floats, places: dict[int, float], choose: Callable[[], int], one_se: bool) -> None:
        """``guide`` is the diagonal's curve. ``places`` puts each costly candidate between that (0) and the last (1).

        ``choose`` gives the candidate that the errors so far would choose.
        """
        *others, last = places
        near, bend = _vertex(guide)
        self.descend(last, max(round(near) - 1, 0))
        far, room = _vertex(self.curve(last))[0], {}
        for candidate in reversed(others):
            guess = near + places[candidate] * (far - near)
            self.at(candidate, round(guess))
            room[candidate] = bend * max(2 * (abs(guess - round(guess)) + _MISS) - 1, 0.0)
        done = set()
        while True:
            chosen = choose()
            open_ = [each for each in others if each not in done and self._contends(each, room[each], chosen)]
            if chosen in places and chosen not in done:
                open_.insert(0, chosen)
            if not open_:
                break
            self.descend(open_[0], int(np.nanargmin(self.curve(open_[0]))))
            done.add(open_[0])
        if one_se and chosen in places:
            self.descend(chosen, int(np.nanargmin(self.curve(chosen))), one_se)

    def _contends(self, candidate: int, room: float, chosen: int) -> bool:
        """Whether an error lower by ``room`` would make it the best, or put it before the ``chosen`` one."""
        means = np.average(self.errors, axis=0, weights=self.weights)
        best = self.errors.reshape(len(self.weights), -1)[:, np.nanargmin(means)]
        excess, noise = fold_curve(self.errors[:, candidate, np.nanargmin(means[candidate])] - best, self.weights)
        return bool(room and excess - room <= (noise + self.negligible * best.mean()) * (candidate < chosen))
