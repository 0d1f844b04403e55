"""Newton's method over positive semidefinite covariances.

Each step is taken in a lower triangular factor Λ, in the eigenvectors of the present Ψ with the largest first. The
criterion is smooth in Λ without bounds, so a variance of zero is reached as fast as any other, and a zero that should
not be one shows as negative curvature. The check of convergence is therefore a check of the boundary too.
"""

from typing import Any, NamedTuple

import numpy as np

from metareg._types import Floats
from metareg.groupings import Pattern
from metareg.solvers.mixed import search_kernels as kernels
from metareg.solvers.mixed.criterion import Criterion, Point, Slopes, space_of
from metareg.solvers.mixed.search_kernels import Space, newton_step, root_of, split
from metareg.solvers.mixed.sums import TaskSums

MAX_STEPS = 200
# A search on rough curvature goes on until this little is left to gain, or for this many steps.
_NEAR, _ROUGH_STEPS = 1e-6, 15


class Optimum(NamedTuple):
    """Where the search ended. For several responses, each member has one more axis in front."""

    deviance: Any
    basis: Floats  # the shifted columns times it are orthonormal once whitened
    factor: Floats  # a root of Ψ, in the units of Z
    forms: Floats  # ``Slopes.forms`` along independent directions of Ψ, one standard error long
    rank: Any
    gap: Any
    steps: Any
    factored: Any = None


def _inner(pattern: Pattern, scaling: Floats, start: Floats) -> Floats:
    inverse = np.linalg.inv(scaling)
    return pattern.parameters(inverse @ start @ inverse.T)


def minimise(criterion: Criterion, start: Floats | None, tol: float) -> Optimum:
    """Search from a relative covariance in the units of Z, until a step would gain less than ``tol``."""
    if not criterion.pattern.n_columns:
        point = criterion.at(np.zeros((0, 0)))
        basis = criterion.basis @ point.basis
        return Optimum(point.deviance, basis, point.factor, np.zeros((0, *basis.shape)), 0, 0.0, 0)
    space = space_of(criterion.pattern)
    if start is not None:
        values, vectors = split(space, _inner(criterion.pattern, criterion.scaling, start))
        point = criterion.at(root_of(space, values, vectors))
    if start is None or not np.isfinite(point.deviance):
        values, vectors, point = _first_guess(criterion, space)
    steps, exact = 0, criterion.curvature_is_exact
    while True:
        slopes = criterion.slopes(point, exact)
        step, gap, spread = newton_step(space, tuple(slopes), values, vectors)
        moved = None
        if gap > (tol if exact else _NEAR) and steps < (MAX_STEPS if exact else _ROUGH_STEPS):
            moved = _line_search(criterion, space, point, slopes, values, vectors, step)
        if moved is None and not exact:
            exact = True
            continue
        if moved is None:
            basis, factor = criterion.basis @ point.basis, criterion.scaling @ point.factor
            forms, rank = np.tensordot(spread, slopes.forms, 1), np.count_nonzero(values[space.copies])
            return Optimum(point.deviance, basis, factor, forms, rank, gap, steps, criterion.factored(point))
        values, vectors, point = moved
        steps += 1


def minimise_small(
    sums: TaskSums, heads: Floats, within: Floats, pattern: Pattern, reml: bool, start: Floats | None, tol: float
) -> Optimum:
    """The same for a stack of responses, each with its ``heads`` and ``within`` in place of those of ``sums``."""
    scaling, df = pattern.scaling(sums.mean_squares), float(sums.n_rows - (heads.shape[2] - 1) * reml)
    first = np.empty(0) if start is None else _inner(pattern, scaling, start)
    data = sums.Z @ scaling, sums.starts, np.ascontiguousarray(heads), np.ascontiguousarray(within)
    found = kernels.search_small(space_of(pattern), pattern.entries, *data, df, reml, first, tol, MAX_STEPS)
    deviance, basis, factor, *rest = found
    return Optimum(deviance + df * (1 + np.log(2 * np.pi / df)) - sums.log_weights, basis, scaling @ factor, *rest)


def near_minimum(criterion: Criterion) -> Floats:
    """A root of Ψ in inner units, after the first step that is within about a standard error. It is not checked."""
    space = space_of(criterion.pattern)
    values, vectors, point = _first_guess(criterion, space)
    for _ in range(MAX_STEPS):
        slopes = criterion.slopes(point, exact=False)
        step, gap, _ = newton_step(space, tuple(slopes), values, vectors)
        if (moved := _line_search(criterion, space, point, slopes, values, vectors, step)) is None:
            break
        values, vectors, point = moved
        if gap < 1:
            break
    return point.factor


def _first_guess(criterion: Criterion, space: Space) -> tuple[Floats, Floats, Point]:
    values, vectors = split(space, kernels.plain_start(space))
    point = criterion.at(root_of(space, values, vectors))
    guess, directions = kernels.scored(space, tuple(criterion.slopes(point, exact=False)), float(criterion.df))
    better = criterion.at(root_of(space, guess, directions))
    return (guess, directions, better) if better.deviance < point.deviance else (values, vectors, point)


def _line_search(
    criterion: Criterion, space: Space, point: Point, slopes: Slopes, values: Floats, vectors: Floats, step: Floats
) -> tuple[Floats, Floats, Point] | None:
    rounding = kernels.ROUNDING * (abs(point.deviance) + criterion.df)
    for halving in range(kernels.HALVINGS):
        new_values, new_vectors = kernels.stepped(space, tuple(slopes), values, vectors, step, 0.5**halving)
        trial = criterion.at(root_of(space, new_values, new_vectors))
        # Only a full step may pass on rounding: there the gradient still sees what the criterion cannot.
        if trial.deviance < point.deviance + (rounding if halving == 0 else 0.0):
            return new_values, new_vectors, trial
    return None
