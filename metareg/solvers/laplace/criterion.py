"""Minus the Laplace log-likelihood as a function of one vector, with its gradient and Hessian.

The vector holds β, then the pattern's parameters of Λ, then for a family with a parameter of its own s, with
1/size = s² + 1/size_max. Like Λ's diagonal, s needs no bound, and the negative binomial's Poisson limit is an ordinary
minimum at 0.
"""

from collections.abc import Sized
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from metareg._moments import totals
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families.base import Family
from metareg.groupings import Pattern
from metareg.solvers.laplace.kernels import hessian_terms, step_modes, value_and_gradient

# Far above its mode a count's η falls by about 1 a step, so this reaches down from the largest η.
MAX_MODE_STEPS = 1000
_RUN_ROWS = 2048  # the Hessian's work arrays for this many rows stay in cache, and are enough for BLAS


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows sorted by task, as the kernels take them. Task t has rows ``starts[t]`` to ``starts[t + 1]``."""

    y: Floats
    weights: Floats
    offset: Floats
    starts: Ints
    order: Ints | None  # None if the rows came sorted

    @classmethod
    def of(cls, y: Floats, tasks: Ints, n_tasks: int, weights: Floats | None, offset: Floats | None) -> "Rows":
        order = np.argsort(tasks, kind="stable") if (tasks[1:] < tasks[:-1]).any() else None
        starts = np.concatenate([[0], np.bincount(tasks, minlength=n_tasks).cumsum()]).astype(np.uint64)
        weights = np.ones(len(y)) if weights is None else weights
        offset = np.zeros(len(y)) if offset is None else offset
        return cls(_arranged(y, order), _arranged(weights, order), _arranged(offset, order), starts, order)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts).astype(np.intp)

    def sort(self, values: Floats) -> Floats:
        """A fresh C-ordered copy of an array by row, in the order of these rows."""
        return _arranged(values, self.order)

    def sums(self, values: Floats) -> Floats:
        """Each task's sum of sorted ``values`` (n, m), as (T, m)."""
        filled = self.sizes > 0
        sums = np.zeros((len(filled), values.shape[1]))
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled].astype(np.intp))
        return sums

    def sort_columns(self, X: Floats) -> Floats:
        """As ``sort``, in Fortran's order."""
        if self.order is None:
            return np.array(X, dtype=float, order="F")
        return np.ascontiguousarray(X.T.take(self.order, axis=1), dtype=float).T


def _arranged(values: Floats, order: Ints | None) -> Floats:
    if order is None:
        return np.array(values, dtype=float, order="C")
    return np.ascontiguousarray(values[order], dtype=float)


def width_of(Z: Floats) -> Sized:
    """How the kernels are told q. Only the usual widths repay a compilation of their own."""
    q = Z.shape[1]
    return (0,) * q if q in (1, 2) else np.empty(q)


class Slopes(NamedTuple):
    """A family's derivatives at each row, times its weight. The kernels name them."""

    r: Floats
    h: Floats
    omega: Floats
    h_1: Floats
    omega_1: Floats
    omega_2: Floats


@dataclass(frozen=True, eq=False)
class Modes:
    """The effects' modes at one β and Λ, and what they give the criterion. The arrays are named in the kernels."""

    modes: Floats
    eta: Floats
    mean: Floats
    slopes: Slopes
    value: float  # the criterion less the rows' losses
    leverage: Floats
    along: Floats
    by_eta: Floats
    by_factor: Floats
    state: tuple  # whatever else the Hessian needs


@dataclass(frozen=True, eq=False)
class Point:
    """The criterion at one vector."""

    vector: Floats
    value: float
    gradient: Floats
    found: Modes

    @property
    def modes(self) -> Floats:
        return self.found.modes


class Criterion:
    """The criterion of sorted rows. Λ is ``fixed_factor`` if the pattern is empty."""

    def __init__(self, X: Floats, Z: Floats, rows: Rows, pattern: Pattern, family: Family) -> None:
        self.X, self.Z, self.rows, self.family = np.asfortranarray(X), Z, rows, family
        self.fixed_factor = np.zeros((Z.shape[1], Z.shape[1]))
        self.has_size = family.parameter is not None
        self.largest_size = family.largest_size(rows.y)
        self.of_coef = slice(X.shape[1])
        self.free(pattern)
        self.precision = np.zeros(X.shape[1])  # of a normal prior on each β
        self.prior_map = np.eye(X.shape[1])  # from the vector's β to the β that the prior is on
        self.values, self.frequencies = rows.y, rows.weights
        if self.has_size:  # the terms that are free of η then change with every step
            self.values, which = np.unique(rows.y, return_inverse=True)
            self.frequencies = totals(which, rows.weights)
        # The value sums terms of about this size, each rounded.
        counts = rows.y if family.discrete else np.ones(len(rows.y))
        self.rounding = 1e-14 * float(rows.weights @ (1 + counts)) * (1 + np.log1p(counts.max()))

    def free(self, pattern: Pattern) -> None:
        """Say which entries of Λ the vector holds."""
        self.pattern, self.of_factor = pattern, slice(self.X.shape[1], self.X.shape[1] + pattern.n_parameters)
        self.size = self.of_factor.stop + self.has_size

    def family_at(self, vector: Floats) -> Family:
        return self.family.with_size(1 / (vector[-1] ** 2 + 1 / self.largest_size)) if self.has_size else self.family

    def prior(self, coef: Floats) -> float:
        """The prior's part of the value."""
        return float(self.precision @ (self.prior_map @ coef) ** 2) / 2

    def constant(self) -> float:
        """What the value lacks of minus the log-likelihood."""
        return 0.0 if self.has_size else self.family.constant(self.values, self.frequencies)[0]

    def at(self, vector: Floats, modes: Floats) -> Point | None:
        """The point, searching from these modes; None where the numbers overflow."""
        checkpoint()
        (y, weights), coef, family = (self.rows.y, self.rows.weights), vector[self.of_coef], self.family_at(vector)
        factor = self.pattern.factor(vector[self.of_factor]) if self.pattern.n_columns else self.fixed_factor
        with np.errstate(all="ignore"):
            found = self.find(family, self.X @ coef + self.rows.offset, factor, modes.copy())
            value = np.inf if found is None else found.value + weights @ family.loss(y, found.eta, found.mean)
        if found is None or not np.isfinite(value):
            return None
        gradient = np.empty(self.size)
        gradient[self.of_coef] = found.by_eta @ self.X
        gradient[self.of_factor] = self.pattern.gradient(found.by_factor)
        if self.has_size:
            constant, slope = family.constant(self.values, self.frequencies)
            by_loss, by_log = family.by_dispersion(y, found.eta, found.mean)
            moved = found.slopes.omega * found.leverage / 2 + found.slopes.r * found.along
            value += constant
            gradient[-1] = 2 * vector[-1] * (slope + weights @ by_loss + (moved * by_log).sum())
        if self.precision.any():
            value += self.prior(coef)
            gradient[self.of_coef] += (self.precision * (self.prior_map @ coef)) @ self.prior_map
        return Point(vector, float(value), gradient, found)

    def newton_terms(self, family: Family, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's mean, r and h."""
        y, weights, mean = self.rows.y, self.rows.weights, family.inverse(eta)
        return mean, weights * family.score_at(y, mean), weights * family.curvature_at(y, mean)

    def no_modes(self) -> Floats:
        return np.zeros((len(self.rows.starts) - 1, self.Z.shape[1]))

    def effects(self, modes: Floats, root: Floats) -> Floats:
        return modes @ root.T

    def find(self, family: Family, eta: Floats, factor: Floats, modes: Floats) -> Modes | None:
        """From the fixed part ``eta`` and a guess at the ``modes``, both of which it overwrites."""
        (n, q), n_tasks, starts = self.Z.shape, len(modes), self.rows.starts
        A = self.Z * factor[0, 0] if q == 1 else self.Z @ factor
        eta += np.einsum("ij,ij->i", A, modes.repeat(self.rows.sizes, axis=0))
        arrived, steps, by_h = np.zeros(n_tasks, dtype=bool), np.empty((n_tasks, q)), np.zeros((n_tasks, q, q))
        for _ in range(MAX_MODE_STEPS):
            mean, r, h = self.newton_terms(family, eta)
            step_modes(A, r, h, starts, width_of(A), arrived, eta, modes, steps, by_h)
            if arrived.all():
                break
        else:
            return None
        slopes = Slopes(r, h, *family.bends(self.rows.y, mean, h))
        by_m, adjoints, by_factor = np.zeros_like(by_h), np.empty_like(steps), np.zeros((q, q))
        leverage, along, by_eta = np.empty((3, n))
        given = (A, self.Z, r, h, slopes.omega, slopes.omega_1, starts, width_of(A), modes, steps, by_h)
        value = value_and_gradient(*given, by_m, adjoints, leverage, along, by_eta, by_factor)
        state = (A, steps, adjoints, by_h, by_m)
        return Modes(modes, eta, mean, slopes, value, leverage, along, by_eta, by_factor, state)

    def hessian(self, point: Point) -> tuple[Floats, Floats]:
        """The Hessian, and the derivative of the modes in the vector, (T × q, size)."""
        (cell_rows, cell_columns, owners), found, starts = self.pattern.entries, point.found, self.rows.starts
        (n_tasks, q), p, (A, _, *state), slopes = point.modes.shape, self.X.shape[1], found.state, found.slopes
        P = p + len(owners)
        total, d_modes = np.zeros((P, P)), np.zeros((n_tasks, q, P))
        fixed = (width_of(A), cell_rows, cell_columns, *slopes[:3], slopes.omega_1, found.by_eta)
        on_eta = slopes.h + slopes.omega_2 * found.leverage / 2 - slopes.h_1 * found.along
        firsts = np.searchsorted(starts, np.arange(0, len(A), _RUN_ROWS, dtype=np.uint64))
        for first, last in pairwise(sorted({*firsts.tolist(), n_tasks})):
            checkpoint()
            run, n = slice(starts[first], starts[last]), int(starts[last] - starts[first])
            d_eta, on_a, d_m = np.empty((P, n)), np.empty((q, n)), np.empty((last - first, q * (q + 1) // 2, P))
            by_task = [each[first:last] for each in (point.modes, *state, d_modes)]
            hessian_terms(self.X.T, A, self.Z, starts[first : last + 1], *fixed, *by_task, d_eta, on_a, d_m, total)
            weighted, d_m = d_eta * on_eta[run], d_m.reshape(len(d_m) * d_m.shape[1], P)
            weighted[p:] += 2 * self.Z[run].T[cell_rows] * on_a[cell_columns]
            total += d_eta @ weighted.T - d_m.T @ d_m
        d_modes = d_modes.reshape(n_tasks * q, P)
        total = (total + total.T) / 2 + d_modes.T @ d_modes
        if self.precision.any():
            total[:p, :p] += self.prior_information()
        if self.pattern.shared or self.has_size:
            spread = np.eye(self.size)[np.concatenate([np.arange(p), p + owners])]
            total, d_modes = spread.T @ total @ spread, d_modes @ spread
        if self.has_size:
            total[-1] = total[:, -1] = self.difference(point, -1, 1e-4 * max(abs(point.vector[-1]), 1e-2))[0]
        return total, d_modes

    def final_hessian(self, point: Point, searched: Floats, d_modes: Floats) -> Floats:
        """For the errors, given what ``hessian`` gave the search."""
        return searched

    def difference(self, point: Point, entry: int, step: float, d_modes: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The derivatives of the gradient and of the modes in one entry, from a difference of exact gradients."""
        moved = point.vector.copy()
        moved[entry] += step
        near = self.at(moved, point.modes + step * d_modes) or point
        return (near.gradient - point.gradient) / step, (near.modes - point.modes).ravel() / step

    def information(self, point: Point) -> Floats:
        """The information on β at a fixed Λ and size, (p, p)."""
        A, *_, by_m = point.found.state
        weighted = self.X * point.found.slopes.omega[:, None]
        information = weighted.T @ self.X + self.prior_information()
        if A.any():
            crossed = np.stack([self.rows.sums(weighted * a[:, None]) for a in A.T], axis=1)
            white = (by_m @ crossed).reshape(point.modes.size, len(information))
            information -= white.T @ white
        return information

    def prior_information(self) -> Floats:
        return (self.prior_map.T * self.precision) @ self.prior_map
