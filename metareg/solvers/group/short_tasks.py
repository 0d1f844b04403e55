"""Newton's method for the "l12" penalty on many tasks of a few rows, where sweeps crawl.

With η_j the norm of row j of W, and K_t = lam I + X_t diag(η) X_tᵀ, the least objective for a given η is

    f(η) = lam (Σ_t y_tᵀ K_t⁻¹ y_t + Σ_j η_j) / 2,   at   W[j, t] = η_j x_jtᵀ K_t⁻¹ y_t.

f is convex, and has one unknown for each predictor however many tasks there are. Notation is that of the kernels.

A task is too small to fill a vector register, so tasks of about one height lie side by side in a tile, along an
array's last axis. Tile i has the rows from ``starts[i]``, and a task that is shorter than its tile ends in zeros.
"""

from collections.abc import Iterator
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
# At a small lam the objective itself is under a search's tolerance, and any start would pass for a solution.
_ROUGHEST = 2e-4
_TILE = 64
_CACHED_TILES = 4

Trail = tuple[tuple[float, Floats], ...]
"""log lam and η at a path's last two solutions."""


def suits(data: Data) -> bool:
    heights = np.diff(data[1]).astype(float)
    few_rows = 0 < len(data[0]) <= _MOST_ROWS
    return few_rows and len(heights) >= _LEAST_TASKS and heights @ heights <= _TALLEST * heights.sum()


@kernel
def _forward(L: Floats, rows: Floats) -> None:
    """Overwrite a tile's ``rows`` (height, tasks) with L⁻¹ times them. L's diagonal is kept inverted."""
    for a in range(len(rows)):
        for b in range(a):
            for t in range(_TILE):
                rows[a, t] -= L[a, b, t] * rows[b, t]
        for t in range(_TILE):
            rows[a, t] *= L[a, a, t]


@kernel
def _factor(X: Floats, starts: Ints, eta: Floats, lam: float, factors: Floats, targets: Floats) -> None:
    """Write each task's L, with LLᵀ = K, into ``factors``, and overwrite the ``targets`` with L⁻¹ times them."""
    for tile in range(len(starts) - 1):
        x, L = X[starts[tile] : starts[tile + 1]], factors[starts[tile] : starts[tile + 1]]
        for a in range(len(x)):
            for b in range(a + 1):
                for t in range(_TILE):
                    L[a, b, t] = 0.0
        for j in range(len(eta)):
            for a in range(len(x) if eta[j] else 0):
                for b in range(a + 1):
                    entry, first, second, size = L[a, b], x[a, j], x[b, j], eta[j]
                    for t in range(_TILE):
                        entry[t] += size * first[t] * second[t]
        for a in range(len(x)):
            for b in range(a + 1):
                entry = L[a, b]
                for c in range(b):
                    first, second = L[a, c], L[b, c]
                    for t in range(_TILE):
                        entry[t] -= first[t] * second[t]
                for t in range(_TILE):
                    entry[t] = entry[t] * L[b, b, t] if b < a else 1 / np.sqrt(max(entry[t], 0.0) + lam)
        for k in range(len(targets)):
            _forward(L, targets[k, starts[tile] : starts[tile + 1]])


@kernel
def _pull(X: Floats, starts: Ints, factors: Floats, e: Floats, pulls: Floats, squares: Floats) -> float:
    """``pulls`` (tiles, columns, tasks) = XᵀL⁻ᵀe, and add up each column's ``squares``. Gives eᵀe, and overwrites e."""
    misfit = 0.0
    for tile in range(len(pulls)):
        low, high = starts[tile], starts[tile + 1]
        for a in range(high - 1, low - 1, -1):
            for t in range(_TILE):
                misfit += e[a, t] ** 2
            for b in range(a + 1, high):
                for t in range(_TILE):
                    e[a, t] -= factors[b, a - low, t] * e[b, t]
            for t in range(_TILE):
                e[a, t] *= factors[a, a - low, t]
        for j in range(len(squares)):
            g, total = pulls[tile, j], 0.0
            for t in range(_TILE):
                g[t] = 0.0
            for a in range(low, high):
                x, residual = X[a, j], e[a]
                for t in range(_TILE):
                    g[t] += x[t] * residual[t]
            for t in range(_TILE):
                total += g[t] * g[t]
            squares[j] += total
    return misfit


@kernel
def _pulled(X: Floats, starts: Ints, factors: Floats, pulls: Floats, unit: Floats, out: Floats) -> None:
    """``out`` (columns + 1, rows, tasks) = L⁻¹X with each column times its task's pull, and then ``unit``."""
    for tile in range(len(pulls)):
        low, high = starts[tile], starts[tile + 1]
        for j in range(X.shape[1]):
            rows, g = out[j, low - starts[0] : high - starts[0]], pulls[tile, j]
            for a in range(high - low):
                for t in range(_TILE):
                    rows[a, t] = X[low + a, j, t] * g[t]
            _forward(factors[low:high], rows)
    for a in range(out.shape[1]):
        for t in range(_TILE):
            out[-1, a, t] = unit[starts[0] + a, t]


@kernel
def _coefficients(pulls: Floats, tile: Ints, lane: Ints, eta: Floats, W: Floats) -> None:
    for j in range(len(eta)):
        for t in range(len(tile)):
            W[j, t] = eta[j] * pulls[tile[t], j, lane[t]]
        W[j, -1] = eta[j]


@dataclass(frozen=True, eq=False)
class _Point:
    eta: Floats
    value: float  # 2 f / lam
    squares: Floats  # each block's squared dual norm; the gradient of ``value`` is 1 less this
    objective: float
    gap: float
    unit: Floats  # u, whitened and of length 1


class Tiles:
    """``X`` (rows, columns, tasks), and y and u as ``targets`` (2, rows, tasks). Each task has a tile and a lane."""

    def __init__(self, data: Data) -> None:
        firsts, heights = data[1][:-1].astype(np.intp), np.diff(data[1]).astype(np.intp)
        order = np.argsort(-heights, kind="stable")
        self.starts = np.append(0, np.cumsum(heights[order[::_TILE]]))
        self.tile, self.lane = np.divmod(np.argsort(order), _TILE)
        owner = np.repeat(np.arange(len(heights)), heights)
        row, lane = self.starts[self.tile[owner]] + np.arange(len(owner)) - firsts[owner], self.lane[owner]
        self.X, self.targets = np.zeros((self.starts[-1], len(data[0]), _TILE)), np.zeros((2, self.starts[-1], _TILE))
        self.tied = bool(data[3].any())
        self.X[row, :, lane], self.targets[:, row, lane] = data[0].T, (data[2], data[3])


class Profile:
    """f along a path, for rows of W in these blocks. ``factors`` and ``pulls`` belong to the point last visited."""

    def __init__(self, tiles: Tiles, block: Ints, trail: Trail) -> None:
        self.tiles, self.block, self.trail, self.lam = tiles, block, trail, np.inf
        self.used = np.empty(0, dtype=bool)  # the blocks that were not zero at the last Hessian
        self.factors = np.empty((len(tiles.X), tiles.starts[1], _TILE))
        self.pulls = np.empty((len(tiles.starts) - 1, len(block), _TILE))

    def solve(self, lam: float, W: Floats, target: float) -> tuple[float, float, Floats] | None:
        """Move W until the gap is at most ``target``: its objective, gap and rows' dual norms. None if it stalls."""
        self.lam = lam
        point = self.at(self._start(W))
        for step in range(_MOST_STEPS):
            # A row that ought to enter gets its turn even when the gap is already small.
            near = point.gap <= min(target, _ROUGHEST * point.objective)
            if near and not (point.squares[point.eta == 0] > 1 + 1e-11).any():
                self.trail = (*self.trail[-1:], (np.log(lam), point.eta))
                _coefficients(self.pulls, self.tiles.tile, self.tiles.lane, point.eta[self.block], W)
                return point.objective, point.gap, np.sqrt(point.squares)[self.block]
            # A Hessian costs more than two visits, so each lam first tries the last one.
            if step or not np.array_equal(self.used, point.eta > 0):
                self._weigh(point)
            goal = self.newton(point)
            trials = (self.at(goal + (1 - 0.5**k) * (point.eta - goal)) for k in range(_MOST_HALVINGS))
            better = next((trial for trial in trials if trial.value <= point.value * (1 + 1e-13)), None)
            if better is None:
                break
            point = better
        return None

    def _start(self, W: Floats) -> Floats:
        """η carried on from the last two solutions, or else W's own."""
        if len(self.trail) == 2:
            (far, older), (near, last) = self.trail
            if 0 < near - np.log(self.lam) < 2 * (far - near):
                return np.maximum(last + (last - older) * (near - np.log(self.lam)) / (far - near), last / 2)
        return np.sqrt(totals(self.block, np.einsum("jt,jt->j", W[:, :-1], W[:, :-1])))

    def _runs(self, count: int) -> Iterator[tuple[Ints, Floats]]:
        """The starts and the pulls of so many tiles at a time."""
        for first in range(0, len(self.pulls), count):
            yield self.tiles.starts[first : first + count + 1], self.pulls[first : first + count]

    def at(self, eta: Floats) -> _Point:
        checkpoint()
        lam, tiles, by_row = self.lam, self.tiles, np.zeros(len(self.block))
        e, unit = white = tiles.targets.copy()
        misfit = 0.0
        # A common intercept ties the tasks together. Without one, a few tiles are done while they are in the cache.
        for starts, pulls in self._runs(len(self.pulls) if tiles.tied else _CACHED_TILES):
            _factor(tiles.X, starts, eta[self.block], lam, self.factors, white)
            if tiles.tied:
                unit /= np.linalg.norm(unit)
                e -= np.vdot(unit, e) * unit
            misfit += _pull(tiles.X, starts, self.factors, e, pulls, by_row)
        squares = totals(self.block, by_row)
        worst, earned = np.sqrt(squares.max(initial=1.0)), eta @ squares
        loss, paid = lam * (misfit - earned) / 2, lam * (eta @ np.sqrt(squares))
        gap = loss * (1 - 1 / worst) ** 2 + paid - lam * earned / worst
        return _Point(eta, misfit + eta.sum(), squares, float(loss + paid), gap, unit)

    def _weigh(self, point: _Point) -> None:
        """Factorise the Hessian at the point last visited."""
        products = np.zeros((len(self.block) + 1,) * 2)
        for starts, pulls in self._runs(_CACHED_TILES):
            columns = np.empty((len(products), starts[-1] - starts[0], _TILE))
            _pulled(self.tiles.X, starts, self.factors, pulls, point.unit, columns)
            columns = columns.reshape(len(products), -1)
            products += columns @ columns.T
        by_row = 2 * (products - np.outer(products[-1], products[-1]))[:-1, :-1]
        firsts = np.flatnonzero(np.diff(self.block, prepend=-1))
        hessian = np.add.reduceat(np.add.reduceat(by_row, firsts, axis=0), firsts, axis=1)
        # Equal predictors make it singular, and one that says nothing gives a row of zeros.
        self.size = np.sqrt(np.maximum(hessian.diagonal(), 1e-30 * hessian.diagonal().max(initial=1e-200)))
        self.root = np.linalg.cholesky(hessian / np.outer(self.size, self.size) + 1e-9 * np.eye(len(hessian)))
        self.used = point.eta > 0

    def newton(self, point: _Point) -> Floats:
        """The least of the quadratic model, over η ≥ 0."""
        from scipy.optimize import nnls

        root, size = self.root, self.size
        target = root.T @ (size * point.eta) + np.linalg.solve(root, (point.squares - 1) / size)
        return nnls(root.T, target, maxiter=30 * len(size))[0] / size
