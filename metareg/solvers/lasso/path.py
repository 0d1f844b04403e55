"""The Lasso path: exact solutions on a growing working set, checked against all columns in batches."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.solvers.lasso.kernels import ROUNDING, descend
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic, RowLoss

# The working set grows by this many columns at a time, or by this share of the support if that is more.
_LEAST_GROWTH = 32
_GROWTH = 0.6
# A batch of lams ends once this share of that many columns has joined the support: later ones would fail.
_USED_UP = 0.8
# A column is not worth its Gram entries while its |gradient| is under this share of the last lam.
_REACH = 0.9
# With this share of the columns in and this share of the others within reach, one product for all is the quickest.
_DENSE_IN, _DENSE_NEAR = 0.1, 0.9
# Gradients held at once, unless that would be fewer than eight lams'.
_BATCH_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class LassoPath:
    """Solutions at L values of lam. ``coef`` (L, m) holds the columns ``index`` that are ever non-zero.

    ``gap`` is the duality gap as a share of yty/2, the objective at zero.
    """

    lams: Floats
    index: Ints
    coef: Floats
    objective: Floats
    gap: Floats
    converged: Bools

    def dense(self, p: int) -> Floats:
        """The coefficients of all p columns, shape (L, p)."""
        coef = np.zeros((len(self.lams), p))
        coef[:, self.index] = self.coef
        return coef


def solve_lasso(
    loss: Quadratic, lams: Floats, tol: float, *, max_active: int | None = None, exclude: Bools | None = None
) -> LassoPath:
    """Minimise yty/2 - xty·w + w'Gw/2 + lam |w|₁ for each of the decreasing ``lams`` > 0.

    Each solution is exact to rounding where that can be reached, so it does not depend on the other lams
    or on the kind of loss; it has converged if its gap is at most ``tol``. With ``max_active`` the path ends
    after the first lam whose support is larger than that. Columns in the mask ``exclude`` stay at zero.
    """
    lams = np.array(lams, dtype=np.float64)
    p = len(loss.xty)
    if type(loss) is RowLoss and p <= 2 * _LEAST_GROWTH:  # a working set would copy most of X
        loss = GramLoss(loss.X.T @ loss.X / loss.n, loss.xty, loss.yty)
    outside = np.ones(p, dtype=bool) if exclude is None else ~np.asarray(exclude, dtype=bool)
    score = np.abs(loss.xty) * outside
    steps, wanted = with_waypoints(lams, score.max(initial=0.0))
    working = _WorkingSet(loss)
    growth = p if _is_small(loss) else _LEAST_GROWTH
    guess = loss.guess[outside[loss.guess]] if isinstance(loss, RowLoss) else ()
    new = np.asarray(guess) if len(guess) else largest_scores(score, outside, growth)

    pieces: list[tuple[Floats, Floats, Floats]] = []
    done, stalls, last_objective = 0, 0, np.inf
    while done < len(steps):
        working.extend(new)
        outside[new] = False
        complete = not outside.any()
        batch = steps[done : done + max(8, _BATCH_CELLS // max(p, 1))]
        room = (p if max_active is None else max_active) - int(np.count_nonzero(working.w))
        coef, grad = working.solve(batch, int(max(room, 4) + 1 if complete else _USED_UP * growth))
        batch = batch[: len(coef)]

        if complete:
            pull: Floats = np.zeros((len(batch), 1))
        else:
            pull = working.subset.times(coef)
            pull -= loss.xty
            np.abs(pull, out=pull)
            pull[:, ~outside] = 0.0
        strongest = pull.max(axis=1)
        objective, gap = working.certify(batch, coef, grad, strongest)

        # An outside column can seem to break optimality by rounding alone, which must not draw every column
        # into the working set. Its norm is unknown, so a lam repeated with no progress is also a sign.
        noise = ROUNDING * np.sqrt(working.yty) * working.norm.max(initial=0.0)
        failed = strongest > batch + noise * (gap <= tol)
        stalls = stalls + 1 if objective[0] >= last_objective else 0
        if stalls >= (1 if gap[0] <= tol else 4):
            failed[0] = False
        good = int(failed.argmax()) if failed.any() else len(batch)
        if good:
            stalls = 0
        last_objective = objective[good] if good < len(batch) else np.inf

        rows = np.flatnonzero(wanted[done : done + good])
        if max_active is not None:
            over = np.flatnonzero(np.count_nonzero(coef[rows], axis=1) > max_active)
            if len(over):
                rows, done = rows[: over[0] + 1], len(steps)
        pieces.append((coef[rows], objective[rows], gap[rows]))
        done += good

        new = new[:0]
        if done < len(steps) and not complete:
            resume = min(good, len(batch) - 1)
            working.w = coef[resume].copy()
            growth = max(_LEAST_GROWTH, int(_GROWTH * np.count_nonzero(working.w)))
            score = (pull[resume:] / batch[resume:, None]).max(axis=0)
            near = outside & (score * batch[resume] >= _REACH * steps[-1])
            dense = np.count_nonzero(working.w) >= _DENSE_IN * p and near.sum() >= _DENSE_NEAR * outside.sum()
            if dense and max_active is None and isinstance(loss, RowLoss) and p <= loss.n:
                near, growth = outside, p
            new = largest_scores(score, near, growth)
            new = np.union1d(new, largest_scores(pull[resume], pull[resume] > batch[resume], growth))
    return _assemble(lams, working.subset.index, pieces, tol)


class _WorkingSet:
    """The columns that may be non-zero: their Gram matrix, the current point, and its Cholesky factor."""

    def __init__(self, loss: Quadratic) -> None:
        self.loss = loss
        self.yty = max(loss.yty, 0.0)
        self.subset = loss.subset()
        self.gram: Floats = np.empty((0, 0))
        self.factor: Floats = np.empty((0, 0))
        self.order: Ints = np.empty(0, dtype=np.intp)
        self.active = 0
        self.w: Floats = np.empty(0)
        self.xty: Floats = np.empty(0)
        self.norm: Floats = np.empty(0)

    def extend(self, new: Ints) -> None:
        if not len(new):
            return
        old, size = len(self.w), len(self.w) + len(new)
        if size > len(self.gram):
            room = min(2 * size, len(self.loss.xty))
            self.gram = _enlarged(self.gram, old, room)
            self.factor = _enlarged(self.factor, self.active, room)
            self.order = np.concatenate([self.order, np.zeros(room - len(self.order), dtype=np.intp)])
        rows = self.subset.extend(new)
        self.gram[old:size, :size] = rows
        self.gram[:old, old:size] = rows[:, :old].T
        self.w = np.concatenate([self.w, np.zeros(len(new))])
        self.xty = self.loss.xty[self.subset.index].astype(np.float64, copy=False)
        # Sums made by subtraction can leave a diagonal entry just under zero.
        self.norm = np.sqrt(np.maximum(self.gram.diagonal()[:size], 0.0))

    def solve(self, lams: Floats, most_new: int) -> tuple[Floats, Floats]:
        """Coefficients and negative gradients at the first few of ``lams``: at least one."""
        coef, grad = np.empty((2, len(lams), len(self.w)))
        problem = (self.gram, self.xty, self.norm, self.subset.index, self.yty, lams)
        size, best = len(self.w), np.inf
        while True:
            checkpoint()
            solved, self.active = descend(*problem, self.w, self.factor, self.order, self.active, most_new, coef, grad)
            if solved:
                return coef[:solved], grad[:solved]
            # The kernel paused within the first lam. Go on for as long as the objective falls.
            coef[0], grad[0] = self.w, self.xty - self.gram[:size, :size] @ self.w
            value = lams[0] * np.abs(self.w).sum() - self.w @ (self.xty + grad[0]) / 2
            if not value < best:
                return coef[:1], grad[:1]
            best = value

    def certify(self, lams: Floats, coef: Floats, grad: Floats, outside: Floats) -> tuple[Floats, Floats]:
        """Objectives and relative duality gaps, given the largest |gradient| ``outside`` the working set.

        The dual point is the residual, shrunk until it is feasible. A gradient that exceeds lam by less than
        its own rounding error counts as lam, and the effect of that on the objective is added to the gap.
        Otherwise no solution could be certified where one column is 1e12 times as large as another.
        """
        yty = self.yty
        size = np.abs(coef)
        penalty = lams * size.sum(axis=1)
        slope = (grad * coef).sum(axis=1)
        square = np.maximum(yty - coef @ self.xty - slope, 0.0)
        noise = np.outer(ROUNDING * (np.sqrt(yty) + size @ self.norm), self.norm)
        pull = np.abs(grad)
        forgiven = np.minimum(np.maximum(pull - lams[:, None], 0.0), noise)
        strongest = np.maximum((pull - forgiven).max(axis=1, initial=0.0), outside)
        shrink = lams / np.maximum(strongest, lams)
        gap = square / 2 * (1 - shrink) ** 2 + penalty - shrink * slope + 2 * (forgiven * size).sum(axis=1)
        return square / 2 + penalty, np.maximum(gap, 0.0) / (yty / 2 or 1.0)


def _is_small(loss: Quadratic) -> bool:
    """Whether the whole Gram matrix costs less than choosing a part of it."""
    p = len(loss.xty)
    return p <= 256 if isinstance(loss, GramLoss) else p <= 256 and loss.n * p * p <= 2e7


def with_waypoints(lams: Floats, lam_max: float) -> tuple[Floats, Bools]:
    """``lams`` with halvings put into its long steps, and a mask of the original ones.

    From far away nearly every column breaks optimality, and the gradient no longer tells which will stay.
    """
    above = np.minimum(np.concatenate([[lam_max], lams[:-1]]), lam_max)
    long = np.flatnonzero(lams < 0.4 * above)
    steps, wanted = lams, np.ones(len(lams), dtype=bool)
    for i in long[::-1]:
        between = above[i] * 0.5 ** np.arange(1, 50)
        between = between[between > max(1.2 * lams[i], ROUNDING * lam_max)]
        steps, wanted = np.insert(steps, i, between), np.insert(wanted, i, np.zeros(len(between), dtype=bool))
    return steps, wanted


def largest_scores(score: Floats, allowed: Bools, count: int) -> Ints:
    """About ``count`` allowed columns of highest score, sorted. Of equal columns the first is among them."""
    index = np.flatnonzero(allowed)
    if len(index) <= count:
        return index
    score = np.nan_to_num(score[index])
    cutoff = np.partition(score, -count)[-count]
    tied = np.abs(score - cutoff) <= 1e-9 * cutoff
    return np.union1d(index[(score > cutoff) & ~tied], index[tied][:count])


def _enlarged(matrix: Floats, used: int, room: int) -> Floats:
    larger = np.empty((room, room))
    larger[:used, :used] = matrix[:used, :used]
    return larger


def _assemble(lams: Floats, index: Ints, pieces: list[tuple[Floats, Floats, Floats]], tol: float) -> LassoPath:
    length = sum(len(piece[0]) for piece in pieces)
    coef, objective, gap = np.zeros((length, len(index))), np.empty(length), np.empty(length)
    start = 0
    for part, part_objective, part_gap in pieces:
        rows = slice(start, start + len(part))
        coef[rows, : part.shape[1]], objective[rows], gap[rows] = part, part_objective, part_gap
        start = rows.stop
    used = np.flatnonzero(coef.any(axis=0))
    used = used[np.argsort(index[used])]
    return LassoPath(lams[:length], index[used], coef[:, used], objective, gap, gap <= tol)
