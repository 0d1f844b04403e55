"""Newton's method over positive semidefinite covariances.

Each step is taken in a lower triangular factor Λ, in the eigenvectors of the present Ψ with the largest first. The
criterion is smooth in Λ without bounds, so a variance of zero is reached as fast as any other, and a zero that should
not be one shows as negative curvature. The check of convergence is therefore a check of the boundary too.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats, Ints
from metareg.groupings import Pattern
from metareg.solvers.mixed.criterion import Criterion, Point, Slopes

MAX_STEPS = 200
_HALVINGS = 30
# A search on rough curvature goes on until this little is left to gain, or for this many steps.
_NEAR, _ROUGH_STEPS = 1e-6, 15
# A component that takes fewer degrees of freedom than this from all tasks together is zero.
_NEGLIGIBLE = 1e-5
_FLAT = 1e-10  # curvature under this, where 1 is a parameter's own, is rounding: the data do not fix that direction
_LEAST_START = 0.01  # a first guess stays off the boundary, where the gradient in Λ vanishes


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where the search ended."""

    factor: Floats  # a root of Ψ, in inner units
    rank: int
    point: Point
    slopes: Slopes
    spread: Floats  # (directions, m): SᵀS is the sampling covariance of Ψ's free entries
    gap: float
    steps: int


class _Space:
    """Covariances of a pattern, with the shared columns standing as one."""

    def __init__(self, pattern: Pattern) -> None:
        compact = Pattern(pattern.blocks + (1,) * min(pattern.shared, 1))
        self.pattern, self.size = pattern, compact.n_columns
        self.rows, self.columns, _ = compact.entries
        self.wide = [block for block in compact.slices if block.stop - block.start > 1]
        self.halves = np.where(self.rows == self.columns, 1.0, 0.5)
        self.same_column = self.columns[:, None] == self.columns
        self.copies: Ints = np.minimum(np.arange(pattern.n_columns), self.size - 1)

    def matrix(self, entries: Floats) -> Floats:
        """The symmetric matrix with these free entries."""
        matrix = np.zeros((self.size, self.size))
        matrix[self.rows, self.columns] = matrix[self.columns, self.rows] = entries
        return matrix

    def split(self, covariance: Floats) -> tuple[Floats, Floats]:
        """Eigenvalues and eigenvectors, each block's largest first."""
        values, vectors = covariance.diagonal().copy(), np.eye(self.size)
        for block in self.wide:
            own, directions, _ = scipy.linalg.lapack.dsyev(covariance[block, block])
            values[block], vectors[block, block] = own[::-1], directions[:, ::-1]
            values[block][values[block] < 1e-15 * own[-1]] = 0.0
        return np.maximum(values, 0.0), vectors

    def factor(self, values: Floats, vectors: Floats) -> Floats:
        """A root of the covariance of all the columns."""
        root = vectors * np.sqrt(values)
        if self.pattern.shared <= 1:
            return root
        factor = np.diag(root.diagonal()[self.copies])
        factor[: self.size, : self.size] = root
        return factor


_space = cache(_Space)


def minimise(criterion: Criterion, start: Floats | None, tol: float) -> Optimum:
    """Search from a relative covariance in inner units, until a step would gain less than ``tol``."""
    space = _space(criterion.pattern)
    if start is not None:
        values, vectors = space.split(space.matrix(criterion.pattern.parameters(start)))
        point = criterion.at(space.factor(values, vectors))
    if start is None or not np.isfinite(point.deviance):
        values, vectors, point = _first_guess(criterion, space)
    steps, exact = 0, criterion.curvature_is_exact
    while True:
        slopes = criterion.slopes(point, exact)
        step, gap, spread = _newton_step(space, slopes, values, vectors)
        moved = None
        if gap > (tol if exact else _NEAR) and steps < (MAX_STEPS if exact else _ROUGH_STEPS):
            moved = _line_search(criterion, space, point, slopes, values, vectors, step)
        if moved is None and not exact:
            exact = True
            continue
        if moved is None:
            rank = int(np.count_nonzero(values[space.copies]))
            return Optimum(space.factor(values, vectors), rank, point, slopes, spread, gap, steps)
        values, vectors, point = moved
        steps += 1


def near_minimum(criterion: Criterion) -> Floats:
    """A root of Ψ in inner units, after the first step that is within about a standard error. It is not checked."""
    space = _space(criterion.pattern)
    values, vectors, point = _first_guess(criterion, space)
    for _ in range(MAX_STEPS):
        slopes = criterion.slopes(point, exact=False)
        step, gap, _ = _newton_step(space, slopes, values, vectors)
        if (moved := _line_search(criterion, space, point, slopes, values, vectors, step)) is None:
            break
        values, vectors, point = moved
        if gap < 1:
            break
    return point.factor


def _first_guess(criterion: Criterion, space: _Space) -> tuple[Floats, Floats, Point]:
    """One step of Fisher's scoring in all the variances (Rao's MINQUE), which is exact on balanced data."""
    values, vectors = np.full(space.size, 0.5), np.eye(space.size)
    values[-1] /= max(criterion.pattern.shared, 1)
    point = criterion.at(space.factor(values, vectors))
    slopes = criterion.slopes(point, exact=False)
    information = slopes.information - slopes.left[:, None] * slopes.left / criterion.df
    ridge = 1e-8 * np.diag(slopes.products.diagonal() + 1)
    change = np.linalg.solve(information + ridge, -slopes.gradient)
    residual = max(1 - float(slopes.left @ change) / criterion.df, _LEAST_START)
    guess, directions = space.split(np.diag(values) + space.matrix(change / residual))
    guess = np.maximum(guess, _LEAST_START * values)
    better = criterion.at(space.factor(guess, directions))
    return (guess, directions, better) if better.deviance < point.deviance else (values, vectors, point)


def _newton_step(space: _Space, slopes: Slopes, values: Floats, vectors: Floats) -> tuple[Floats, float, Floats]:
    """The step in Λ's entries, what it should gain, and the sampling spread of Ψ."""
    rows, columns = space.rows, space.columns
    # Entry (i, j) of Λ moves Ψ along √value_j (v_i v_jᵀ + v_j v_iᵀ).
    first, second = vectors[:, rows], vectors[:, columns] * np.sqrt(values[columns])
    jacobian = first[rows] * second[columns] + second[rows] * first[columns]
    by_covariance = space.matrix(slopes.gradient * space.halves)
    bending = 2 * (first.T @ by_covariance @ first) * space.same_column
    hessian = jacobian.T @ slopes.hessian @ jacobian + bending
    # Each entry is measured by the size of the terms of its curvature, which may cancel in the sum.
    reach = 2 * np.abs(first * (space.matrix(slopes.traces * space.halves) @ first)).sum(axis=0)
    scale = 1 / np.sqrt(np.abs((jacobian * (slopes.products @ jacobian)).sum(axis=0)) + reach + 1e-100)
    curvatures, directions, _ = scipy.linalg.lapack.dsyev(hessian * scale * scale[:, None])
    directions = directions * scale[:, None]
    along = slopes.gradient @ jacobian @ directions
    lengths = -along / np.maximum(np.abs(curvatures), _FLAT)
    gap = float(-along @ lengths / 2)
    if curvatures[0] < -_FLAT:
        # Downhill on both sides: go as far as the next term, of the fourth order, says.
        change = np.zeros((space.size, space.size))
        change[rows, columns] = directions[:, 0]
        change = vectors @ change
        square = (change @ change.T)[rows, columns]
        length = np.sqrt(-curvatures[0] / (2 * abs(square @ slopes.products @ square) + 1e-100))
        lengths[0] = np.copysign(length, lengths[0])
        gap += float(-curvatures[0] * length**2 / 4)
    fixed = curvatures > _FLAT
    spread = (jacobian @ directions[:, fixed] * np.sqrt(2 / curvatures[fixed])).T
    return directions @ lengths, gap, spread


def _line_search(
    criterion: Criterion, space: _Space, point: Point, slopes: Slopes, values: Floats, vectors: Floats, step: Floats
) -> tuple[Floats, Floats, Point] | None:
    rounding = 1e-13 * (abs(point.deviance) + criterion.df)
    traces = space.matrix(slopes.traces * space.halves)
    change = np.zeros((space.size, space.size))
    change[space.rows, space.columns] = step
    for halving in range(_HALVINGS):
        root = vectors @ (np.diag(np.sqrt(values)) + change / 2**halving)
        new_values, new_vectors = space.split(root @ root.T)
        taken = new_values * (new_vectors * (traces @ new_vectors)).sum(axis=0)
        new_values[taken < _NEGLIGIBLE] = 0.0
        trial = criterion.at(space.factor(new_values, new_vectors))
        # Only a full step may pass on rounding: there the gradient still sees what the criterion cannot.
        if trial.deviance < point.deviance + (rounding if halving == 0 else 0.0):
            return new_values, new_vectors, trial
    return None
