"""A path on working sets, for any loss: a few lams are solved on some blocks, then checked against all at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.solvers.lasso.frame import Frame
from metareg.solvers.lasso.path import LassoPath, largest_scores, with_waypoints

# Beside the support, a working set has this many blocks, or this share of the support if that is more.
_LEAST_SPARE = 32
_SPARE = 0.4
# A batch ends once this share of the spare blocks has entered, since later lams would fail the check.
_USED_UP = 0.6
_LONGEST_BATCH = 16
# A block is not worth its columns unless its gradient is heading for this share of lam within the batch.
_REACH = 0.8


@dataclass(frozen=True, eq=False)
class Point:
    """A solution on the coordinates ``index``. ``gap`` is relative, and holds if no other block is drawn in."""

    index: Ints
    theta: Floats
    objective: float
    gap: float

    def on(self, index: Ints) -> Floats:
        """θ on other sorted coordinates; those that it has no value for are zero."""
        theta = np.zeros(len(index))
        _, here, there = np.intersect1d(self.index, index, assume_unique=True, return_indices=True)
        theta[there] = self.theta[here]
        return theta


Solved = TypeVar("Solved", bound=Point)


class Screened(Protocol[Solved]):
    """What a loss supplies to have its path followed."""

    frame: Frame

    def solve(self, index: Ints, lams: Floats, start: Solved) -> Iterator[Solved]:
        """The solution at each lam in turn, with the coordinates outside ``index`` held at zero."""

    def gradients(self, points: Sequence[Solved]) -> Floats:
        """The loss's gradient (len(points), m) at the dual points of the latest ``solve``."""


def follow(problem: Screened[Solved], lams: Floats, null: Solved, gradient: Floats) -> Iterator[Solved]:
    """The solution at each of the decreasing ``lams``, from the ``null`` model and the ``gradient`` there."""
    frame = problem.frame
    sizes = np.diff(frame.bounds)
    block_of = np.repeat(np.arange(len(sizes)), sizes)

    def support(point: Point) -> Ints:
        return np.unique(block_of[point.index[point.theta != 0]])

    score = frame.norms(gradient)
    steps, wanted = with_waypoints(lams, score.max(initial=0.0))
    start, done, near = null, 0, score >= _REACH * steps[:_LONGEST_BATCH][-1]
    working: Bools = np.zeros(len(sizes), dtype=bool)
    while done < len(steps):
        working[support(start)] = True
        spare = max(_LEAST_SPARE, int(_SPARE * working.sum()))
        if (~working).sum() <= 2 * spare:
            working[:] = True
        else:
            working[largest_scores(score, near & ~working, spare)] = True
        index = np.flatnonzero(working[block_of])
        if working.all():
            points = problem.solve(index, steps[done:], start)
            yield from (point for point, asked in zip(points, wanted[done:], strict=True) if asked)
            return

        batch, was_zero = [], np.ones(len(sizes), dtype=bool)
        was_zero[support(start)] = False
        for point in problem.solve(index, steps[done : done + _LONGEST_BATCH], start):
            batch.append(point)
            if was_zero[support(point)].sum() >= _USED_UP * spare:
                break
        solved, gradients = steps[done : done + len(batch)], frame.norms(problem.gradients(batch))
        pulls = gradients / solved[:, None]
        failed = (pulls * ~working).max(axis=1) > 1
        good = int(failed.argmax()) if failed.any() else len(batch)
        yield from (batch[i] for i in range(good) if wanted[done + i])
        done += good
        resume = min(good, len(batch) - 1)
        start, score = batch[resume], pulls[resume:].max(axis=0)
        ahead = steps[: done + _LONGEST_BATCH][-1]
        near = (score >= _REACH) | (_extrapolated(gradients, solved, ahead) >= _REACH * ahead)
        if good:  # otherwise the working set only grows, so that every lam is solved in the end
            working[:] = False


def _extrapolated(gradients: Floats, lams: Floats, lam: float) -> Floats:
    """The gradients' sizes at a smaller ``lam``. A Lasso's are linear in lam while its support stays."""
    if len(lams) < 2 or lams[-2] == lams[-1]:
        return gradients[-1]
    return gradients[-1] + (gradients[-1] - gradients[-2]) * (lams[-1] - lam) / (lams[-2] - lams[-1])


def as_path(frame: Frame, lams: Floats, points: Sequence[Point], tol: float) -> LassoPath:
    """The ``points`` as coefficients of the caller's columns."""
    labels = np.unique(np.concatenate([frame.label[point.index[point.theta != 0]] for point in points]))
    index = np.flatnonzero(np.isin(frame.label, labels))
    columns, part = frame.part(index)
    coef = part.coefficients(np.array([point.on(index) for point in points]))
    used = coef.any(axis=0)
    gap = np.array([point.gap for point in points])
    objective = np.array([point.objective for point in points])
    return LassoPath(lams[: len(points)], columns[used], coef[:, used], objective, gap, gap <= tol)
