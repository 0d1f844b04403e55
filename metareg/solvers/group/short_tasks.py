"""The profile of the "l12" penalty.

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
from metareg.solvers.group.newton import Point, Profile, Quadratic, Trail

_TILE = 64
_CACHED_TILES = 4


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
class _Point(Point):
    """The levels are η, and the value is 2 f / lam."""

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


class NormProfile(Profile[_Point]):
    """f along a path, for rows of W in these blocks."""

    remembered, brisk = 2, 0.0

    def __init__(self, tiles: Tiles, block: Ints, trail: Trail) -> None:
        super().__init__(trail)
        self.tiles, self.block = tiles, block
        self.used = np.empty(0, dtype=bool)  # the blocks that were not zero at the last Hessian
        self.factors = np.empty((len(tiles.X), tiles.starts[1], _TILE))
        self.pulls = np.empty((len(tiles.starts) - 1, len(block), _TILE))

    def start(self, W: Floats) -> Floats:
        ahead = self.carried_on()
        return np.sqrt(totals(self.block, np.einsum("jt,jt->j", W[:, :-1], W[:, :-1]))) if ahead is None else ahead

    def _runs(self, count: int) -> Iterator[tuple[Ints, Floats]]:
        """The starts and the pulls of so many tiles at a time."""
        for first in range(0, len(self.pulls), count):
            yield self.tiles.starts[first : first + count + 1], self.pulls[first : first + count]

    def at(self, levels: Floats) -> _Point:
        checkpoint()
        self.eta = eta = levels
        lam, tiles, by_row = self.penalty[1], self.tiles, np.zeros(len(self.block))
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
        entering, scores = bool((squares[eta == 0] > 1 + 1e-11).any()), np.sqrt(squares)[self.block]
        return _Point(eta, misfit + eta.sum(), 1 - squares, entering, float(loss + paid), gap, scores, unit)

    def weigh(self, point: _Point) -> None:
        products = np.zeros((len(self.block) + 1,) * 2)
        for starts, pulls in self._runs(_CACHED_TILES):
            columns = np.empty((len(products), starts[-1] - starts[0], _TILE))
            _pulled(self.tiles.X, starts, self.factors, pulls, point.unit, columns)
            columns = columns.reshape(len(products), -1)
            products += columns @ columns.T
        by_row = 2 * (products - np.outer(products[-1], products[-1]))[:-1, :-1]
        firsts = np.flatnonzero(np.diff(self.block, prepend=-1))
        self.model = Quadratic(np.add.reduceat(np.add.reduceat(by_row, firsts, axis=0), firsts, axis=1))
        self.used = point.levels > 0

    def weighed(self, point: _Point) -> bool:
        return np.array_equal(self.used, point.levels > 0)

    def newton(self, point: _Point) -> Floats:
        return self.model.least(point.levels, point.slope)

    def write(self, W: Floats) -> None:
        _coefficients(self.pulls, self.tiles.tile, self.tiles.lane, self.eta[self.block], W)
