"""Newton's method for the "l12" penalty on many tasks of a few rows, where sweeps crawl.

With η_j the norm of row j of W, and K_t = lam I + X_t diag(η) X_tᵀ, the least objective for a given η is

    f(η) = lam (Σ_t y_tᵀ K_t⁻¹ y_t + Σ_j η_j) / 2,   at   W[j, t] = η_j x_jtᵀ K_t⁻¹ y_t.

f is convex, and has one unknown for each predictor however many tasks there are. Notation is that of the kernels.
"""

from dataclasses import dataclass

import numpy as np

from metareg._jit import kernel
from metareg._moments import totals
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.solvers.group.kernels import Data

# A step costs about as much as (a task's rows + the rows of W) / 20 sweeps, and sweeps need hundreds.
_MOST_ROWS = 150
_TALLEST = 16
# With fewer tasks than this, sweeps are done before this method has been loaded.
_LEAST_TASKS = 200
_MOST_STEPS = 30
_MOST_HALVINGS = 20


def suits(data: Data) -> bool:
    heights = np.diff(data[1]).astype(float)
    few_rows = 0 < len(data[0]) <= _MOST_ROWS
    return few_rows and len(heights) >= _LEAST_TASKS and heights @ heights <= _TALLEST * heights.sum()


@kernel
def _whiten(X: Floats, starts: Ints, eta: Floats, lam: float, out: Floats) -> None:
    """``out`` = L⁻¹X in each task, with LLᵀ = K. X is (n, m + 2), and ``eta`` is 0 for its last columns, y and u."""
    tallest = int((starts[1:] - starts[:-1]).max())
    L, scaled = np.empty((tallest, tallest)), np.empty(len(eta))
    for t in range(len(starts) - 1):
        first = int(starts[t])
        for a in range(int(starts[t + 1]) - first):
            x, row = X[first + a], out[first + a]
            for j in range(len(eta)):
                scaled[j] = eta[j] * x[j]
                row[j] = x[j]
            for b in range(a + 1):
                other, total = X[first + b], 0.0
                for j in range(len(eta)):
                    total += scaled[j] * other[j]
                for c in range(b):
                    total -= L[a, c] * L[b, c]
                if b == a:
                    L[a, a] = np.sqrt(max(total, 0.0) + lam)
                    continue
                L[a, b] = step = total / L[b, b]
                other = out[first + b]
                for j in range(len(eta)):
                    row[j] -= step * other[j]
            step = 1.0 / L[a, a]
            for j in range(len(eta)):
                row[j] *= step


@kernel
def _pull(white: Floats, starts: Ints, e: Floats, pulls: Floats) -> None:
    """``pulls`` (T, columns) = each task's whiteᵀe, by which its rows of ``white`` are then multiplied."""
    for t in range(len(pulls)):
        g = pulls[t]
        for i in range(starts[t], starts[t + 1]):
            row, step = white[i], e[i]
            for j in range(len(g)):
                g[j] += step * row[j]
        for i in range(starts[t], starts[t + 1]):
            row = white[i]
            for j in range(len(g)):
                row[j] *= g[j]


@dataclass(frozen=True)
class _Point:
    eta: Floats
    value: float  # 2 f / lam
    squares: Floats  # each block's squared dual norm; the gradient of ``value`` is 1 less this
    objective: float
    gap: float
    pulls: Floats
    unit: Floats  # u, whitened and of length 1


class Profile:
    """f along a path, for rows of W in these blocks. ``white`` belongs to the point last visited."""

    def __init__(self, data: Data, block: Ints) -> None:
        self.starts, self.block, self.lam = data[1], block, np.inf
        self.X = np.empty((len(data[2]), len(block) + 2))
        self.X[:, :-2], self.X[:, -2], self.X[:, -1] = data[0].T, data[2], data[3]
        self.white = np.empty_like(self.X)
        self.past: list[tuple[float, Floats]] = []

    def solve(self, lam: float, W: Floats, target: float) -> tuple[float, float, Floats] | None:
        """Move W until the gap is at most ``target``: its objective, gap and rows' dual norms. None if it stalls."""
        self.lam = lam
        point = self.at(self._start(W))
        for _ in range(_MOST_STEPS):
            # A row that ought to enter gets its turn even when the gap is already small.
            if point.gap <= target and not (point.squares[point.eta == 0] > 1 + 1e-11).any():
                self.past = [*self.past[-1:], (np.log(lam), point.eta)]
                eta = point.eta[self.block]
                np.multiply(point.pulls.T, eta[:, None], out=W[:, :-1])
                W[:, -1] = eta
                return point.objective, point.gap, np.sqrt(point.squares)[self.block]
            goal = self.newton(point)
            trials = (self.at(goal + (1 - 0.5**k) * (point.eta - goal)) for k in range(_MOST_HALVINGS))
            better = next((trial for trial in trials if trial.value <= point.value * (1 + 1e-13)), None)
            if better is None:
                break
            point = better
        return None

    def _start(self, W: Floats) -> Floats:
        """η carried on from the last two solutions, or else W's own."""
        if len(self.past) == 2:
            (far, older), (near, last) = self.past
            if 0 < near - np.log(self.lam) < 2 * (far - near):
                return np.maximum(last + (last - older) * (near - np.log(self.lam)) / (far - near), last / 2)
        return np.sqrt(totals(self.block, np.einsum("jt,jt->j", W[:, :-1], W[:, :-1])))

    def at(self, eta: Floats) -> _Point:
        checkpoint()
        lam, white = self.lam, self.white
        _whiten(self.X, self.starts, np.append(eta[self.block], [0.0, 0.0]), lam, white)
        e, unit = white[:, -2].copy(), white[:, -1].copy()
        unit /= np.linalg.norm(unit) or 1.0
        e -= (unit @ e) * unit
        pulls = np.zeros((len(self.starts) - 1, white.shape[1]))
        _pull(white, self.starts, e, pulls)
        squares = totals(self.block, np.einsum("tj,tj->j", pulls, pulls)[:-2])
        worst, earned = np.sqrt(squares.max(initial=1.0)), eta @ squares
        loss, paid = lam * (e @ e - earned) / 2, lam * (eta @ np.sqrt(squares))
        gap = loss * (1 - 1 / worst) ** 2 + paid - lam * earned / worst
        return _Point(eta, e @ e + eta.sum(), squares, float(loss + paid), gap, pulls[:, :-2], unit)

    def newton(self, point: _Point) -> Floats:
        """The least of the quadratic model at the point last visited, over η ≥ 0."""
        from scipy.optimize import nnls

        along = point.unit @ self.white if point.unit.any() else np.zeros(self.white.shape[1])
        by_row = 2 * (self.white.T @ self.white - np.outer(along, along))[:-2, :-2]
        firsts = np.flatnonzero(np.diff(self.block, prepend=-1))
        hessian = np.add.reduceat(np.add.reduceat(by_row, firsts, axis=0), firsts, axis=1)
        # Equal predictors make it singular, and one that says nothing gives a row of zeros.
        size = np.sqrt(np.maximum(hessian.diagonal(), 1e-30 * hessian.diagonal().max(initial=1e-200)))
        root = np.linalg.cholesky(hessian / np.outer(size, size) + 1e-9 * np.eye(len(size)))
        target = root.T @ (size * point.eta) + np.linalg.solve(root, (point.squares - 1) / size)
        return nnls(root.T, target, maxiter=30 * len(size))[0] / size
