"""``fit_meta``'s penalty, and its path under square loss.

With f the multipliers and α the ``l1_ratio``, the penalty is lam times

    Σ_column f (α |w| + (1 − α) w²/2)  +  Σ_block f (α √rank ‖θ‖ + (1 − α) ‖θ‖²/2),

where ‖θ‖ is the root mean square of the block's fitted values. For columns that is glmnet's penalty, with two
differences. glmnet rescales f to a mean of 1, so its lambda is lam times the mean of f. And under square loss
it divides the ridge part by s, the SD of y: there its lambda is lam (α + s (1 − α)), and its alpha is
α / (α + s (1 − α)).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.solvers.lasso.frame import Frame, Mix
from metareg.solvers.lasso.gram_solver import GramSolver
from metareg.solvers.lasso.path import LassoPath, solve_lasso
from metareg.solvers.lasso.quadratic import Quadratic
from metareg.solvers.lasso.screening import Point, as_path, follow

# A direction with less than this share of its columns' squares is rounding, which sums keep near 1e-15.
_SPANNED = 1e-11


@dataclass(frozen=True, eq=False)
class Block:
    """The ``columns`` of one term, which enter together.

    ``margins`` are the columns of the lower terms that an interaction contains. Only what it adds to them is
    penalised, which no choice of contrasts changes; so they get coefficients whenever it enters.
    """

    columns: Ints
    margins: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))


@dataclass(frozen=True)
class Penalty:
    """The default is the Lasso.

    ``factor`` (p,) is positive on every column that is not excluded, and the same throughout a block; a column
    with no penalty is a free term, and is taken out of the loss. ``l1_ratio`` is in (0, 1].
    """

    factor: Floats | None = None
    l1_ratio: float = 1.0
    blocks: tuple[Block, ...] = ()

    @property
    def is_lasso(self) -> bool:
        return self.l1_ratio == 1 and not self.blocks and (self.factor is None or bool((self.factor == 1).all()))

    def frame(self, gram: Callable[[Ints], Floats], exclude: Bools) -> Frame:
        """The penalty's coordinates, value and dual norm. ``gram(index)`` sets what orthonormal means."""
        p, ratio = len(exclude), self.l1_ratio
        factor = np.ones(p) if self.factor is None else self.factor
        allowed = ~exclude & np.isfinite(factor)
        if not 0 < ratio <= 1 or (factor[allowed] <= 0).any():
            raise ValueError("A penalty needs positive multipliers and an l1_ratio in (0, 1].")
        plain = allowed.copy()
        for block in self.blocks:
            plain[block.columns] = False
        source: list[Ints] = [np.flatnonzero(plain)]
        first = len(source[0])
        weight, label, mixes = [ratio * factor[plain]], [np.arange(first)], []
        for block in self.blocks:
            columns, margins = block.columns[allowed[block.columns]], block.margins[allowed[block.margins]]
            both = np.concatenate([columns, margins])
            matrix = orthonormal(gram(both), len(columns)) if len(columns) else np.empty((0, 0))
            rank = matrix.shape[1]
            if rank:
                size = ratio * factor[columns[0]] * np.sqrt(rank)
                mixes.append(Mix(first, both, matrix / size))
                source.append(columns[:rank])
                weight.append(np.full(rank, size))
                label.append(np.full(rank, first))
                first += rank
        sources, weights = np.concatenate(source), np.concatenate(weight)
        scale = np.where(plain[sources], 1 / weights, 0.0)
        ridge = (1 - ratio) * factor[sources] / weights**2
        return Frame(p, sources, scale, np.concatenate(label), ridge, tuple(mixes))


def orthonormal(gram: Floats, count: int) -> Floats:
    """Combinations (len(gram), rank) of the columns: an orthonormal basis of what the first ``count`` add."""
    square = gram.diagonal()
    real = square > _SPANNED**2 * square.max()
    inverse_length = np.where(real, 1 / np.sqrt(np.where(real, square, 1.0)), 0.0)
    cosines = gram * np.outer(inverse_length, inverse_length)
    explained = np.linalg.pinv(cosines[count:, count:], _SPANNED, hermitian=True) @ cosines[count:, :count]
    values, vectors = np.linalg.eigh(cosines[:count, :count] - cosines[:count, count:] @ explained)
    basis = vectors[:, values > _SPANNED] / np.sqrt(values[values > _SPANNED])
    return np.vstack([basis, -explained @ basis]) * inverse_length[:, None]


def _frame(loss: Quadratic, penalty: Penalty, exclude: Bools | None) -> Frame:
    return penalty.frame(loss.block, np.zeros(len(loss.xty), dtype=bool) if exclude is None else exclude)


def largest_lam(loss: Quadratic, penalty: Penalty, exclude: Bools | None = None) -> float:
    """The least lam that selects nothing."""
    frame = _frame(loss, penalty, exclude)
    return frame.dual_norm(frame.transform(loss.xty))


def solve_penalised(
    loss: Quadratic,
    penalty: Penalty,
    lams: Floats,
    tol: float,
    *,
    max_active: int | None = None,
    exclude: Bools | None = None,
) -> LassoPath:
    """Minimise ``loss`` + lam ``penalty`` for each of the decreasing ``lams`` > 0, each from the solution before.

    The options and the result are those of ``solve_lasso``. Blocks are made orthonormal under ``loss``, and the
    coefficients come back in its columns.
    """
    if penalty.is_lasso:
        return solve_lasso(loss, lams, tol, max_active=max_active, exclude=exclude)
    lams = np.array(lams, dtype=np.float64)
    frame = _frame(loss, penalty, exclude)
    null = Point(np.empty(0, dtype=np.intp), np.empty(0), loss.yty / 2, 0.0)
    points = []
    for point in follow(_SquareLoss(loss, frame, tol), lams, null, frame.transform(loss.xty)):
        points.append(point)
        if max_active is not None and np.count_nonzero(point.theta) > max_active:
            break
    return as_path(frame, lams, points, tol)


class _SquareLoss:
    """A ``Quadratic`` as ``follow`` needs it."""

    def __init__(self, loss: Quadratic, frame: Frame, tol: float) -> None:
        self.loss, self.frame, self.tol = loss, frame, tol

    def solve(self, index: Ints, lams: Floats, start: Point) -> Iterator[Point]:
        columns, self.part = self.frame.part(index)
        self.subset = self.loss.subset()
        gram = self.part.transform(self.part.transform(self.subset.extend(columns)).T)
        xty, yty = self.part.transform(self.loss.xty[columns]), max(self.loss.yty, 0.0)
        solver, null = GramSolver(gram, self.part, start.on(index)), yty / 2 or 1.0
        for lam in lams:
            objective, certificate = solver.solve(xty, yty, lam, self.tol * null / 10)
            gap = certificate.gap(objective - lam * self.part.value(solver.theta))
            yield Point(index, solver.theta.copy(), objective, gap / null)

    def gradients(self, points: Sequence[Point]) -> Floats:
        coef = self.part.coefficients(np.array([point.theta for point in points]))
        return self.frame.transform(self.loss.xty - self.subset.times(coef))
