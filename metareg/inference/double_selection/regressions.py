"""Many regressions of one response that share most of their controls, each with errors between tasks."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.inference.double_selection.kernels import LOST, orthonormalise, task_moves
from metareg.solvers.free_terms import inverse_root


@dataclass(frozen=True, eq=False)
class Regression:
    """What one regression says of its q tested columns."""

    estimate: Floats
    inverse: Floats
    """Their block of the inverse of the sums of squares and products."""
    moves: Floats
    """(T, q): how leaving out each task changes the estimate."""
    shares: Floats
    """(T,): each task's share of what is known about them."""
    concentration: float
    """For one column, the sum of the squared shares. For more, what takes its place in a Wishart's variance."""
    residual: float
    """The sum of squares."""
    rank: int
    alone: bool
    """Whether a single task informs one of them."""


class Controlled:
    """``X`` (p + 1, n) holds unit columns and then the response, all free of ``level``; it is overwritten.

    Task t has the entries from ``starts[t]``. The ``shared`` columns are taken out once, so that a regression pays
    only for the columns that it adds.
    """

    def __init__(self, X: Floats, level: Floats | None, starts: Ints, shared: Ints) -> None:
        self.starts, self.response = starts, X[-1].copy()
        self.place = np.full(len(X), -1)
        self.place[shared] = np.arange(len(shared))
        columns = X[shared]
        gram = columns @ columns.T
        self.root = inverse_root(gram)
        self.basis = self.root.T @ columns
        del columns
        self.collinear = ((gram @ self.root) * self.root).sum(axis=1) < 1 - 1e-6
        self.loads = np.zeros((len(X), len(shared)))
        others = np.flatnonzero(self.place < 0)
        for at in np.array_split(others, len(others) // 256 + 1):
            checkpoint()
            along = X[at] @ self.basis.T
            X[at] -= along @ self.basis
            self.loads[at] = along @ self.root.T
        self.X = X
        spanned = self.basis if level is None else np.vstack([self.basis, level / np.linalg.norm(level)])
        self.rank = len(spanned)
        self.axes, self.stretch = _leverage(spanned, starts)

    def regress(self, tested: Ints, controls: Ints) -> Regression | None:
        """On the shared columns, the ``controls`` and the ``tested`` ones. None if the rest span those."""
        if (stack := self.stack(tested, controls)) is None:
            return None
        q = len(tested)
        own, residual, basis = stack[:q], stack[q], stack[q + 1 :]
        estimate, inverse, squares = own @ self.response, own @ own.T, float(residual @ residual)
        shares, concentration = self._shares(own, inverse)
        moves = np.empty((len(shares), q))
        alone = task_moves(stack, q, self.starts, self.axes, self.stretch, moves)
        return Regression(estimate, inverse, moves, shares, concentration, squares, self.rank + len(basis), alone)

    def stack(self, tested: Ints, controls: Ints) -> Floats | None:
        """Rows that turn a response into the tested coefficients, then the residual, then a basis of what was added."""
        q, place = len(tested), self.place[tested]
        inside = place >= 0
        if self.collinear[place[inside]].any():
            return None
        added = np.concatenate([controls[self.place[controls] < 0], tested[~inside]])
        columns, loads = self.X[added], np.empty((q, len(added)))
        loads[inside], loads[~inside] = self.loads[added][:, place[inside]].T, -1.0 * (tested[~inside, None] == added)
        combinations, collinear = orthonormalise(columns @ columns.T, loads)
        if collinear:
            return None
        stack = np.empty((q + 1 + len(combinations), len(self.response)))
        own, residual, basis = stack[:q], stack[q], np.matmul(combinations, columns, out=stack[q + 1 :])
        own[:], residual[:] = -loads @ combinations.T @ basis, self.X[-1] - basis @ self.X[-1] @ basis
        if inside.any():
            own[inside] += self.root[place[inside]] @ self.basis
        return stack

    def _shares(self, own: Floats, inverse: Floats) -> tuple[Floats, float]:
        q, starts = len(own), self.starts[:-1]
        if q == 1:
            shares = np.add.reduceat(own[0] ** 2, starts) / inverse[0, 0]
            return shares, float(shares @ shares)
        unit = inverse_root(inverse).T @ own
        traces = np.add.reduceat((unit**2).sum(axis=0), starts)
        squares = sum(float((np.add.reduceat(unit * one, starts, axis=1) ** 2).sum()) for one in unit)
        return traces / q, (squares + traces @ traces) / (q * (q + 1))


def _leverage(basis: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """The eigenvectors of each task's block of the hat matrix, and (1 - eigenvalue)^(-1/2) less 1 for each."""
    sizes = np.diff(starts)
    width = min(len(basis), int(sizes.max()))
    axes, stretch = np.zeros((width, basis.shape[1])), np.zeros((len(sizes), width))
    for size in np.unique(sizes) if width else ():
        checkpoint()
        tasks = np.flatnonzero(sizes == size)
        rows = starts[tasks, None] + np.arange(size)
        vectors, values, _ = np.linalg.svd(basis.T[rows], full_matrices=False)
        left = 1 - values**2
        axes[: left.shape[1], rows] = vectors.transpose(2, 0, 1)
        stretch[tasks, : left.shape[1]] = np.where(left > LOST, np.maximum(left, LOST) ** -0.5, 0) - 1
    return axes, stretch
