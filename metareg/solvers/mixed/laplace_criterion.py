"""Minus the Laplace log-likelihood as a function of one vector, with its gradient and Hessian.

The vector holds β, then the pattern's parameters of Λ, then for the negative binomial s, with 1/θ = s² + 1/θ_max.
Like Λ's diagonal, s needs no bound, and the Poisson limit is an ordinary minimum at 0.
"""

from collections.abc import Sized
from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families import THETA_RANGE, Binomial, Family, NegativeBinomial
from metareg.solvers.mixed.laplace_kernels import LOGISTIC, find_modes, hessian_terms, value_and_gradient
from metareg.solvers.mixed.records import Pattern

MIN_ALPHA = 1 / THETA_RANGE[1]
_RUN_ROWS = 2048  # the Hessian's work arrays for this many rows stay in cache, and are enough for BLAS
_STIRLING_THETA = 300.0  # from here two terms of Stirling's series are exact to 1e-10, and log-gammas begin to cancel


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

    def sort(self, values: Floats) -> Floats:
        """A fresh C-ordered copy of an array by row, in the order of these rows."""
        return _arranged(values, self.order)

    def sums(self, values: Floats) -> Floats:
        """Each task's sum of sorted ``values`` (n, m), as (T, m)."""
        filled = np.diff(self.starts) > 0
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


def alpha_of(family: Family) -> float:
    """The number by which the kernels know a family."""
    if isinstance(family, NegativeBinomial):
        return 1 / family.theta
    return LOGISTIC if isinstance(family, Binomial) else 0.0


def width_of(Z: Floats) -> Sized:
    """How the kernels are told q. Only the usual widths repay a compilation of their own."""
    q = Z.shape[1]
    return (0,) * q if q in (1, 2) else np.empty(q)


@dataclass(frozen=True, eq=False)
class Point:
    """The criterion at one vector, and what its Hessian needs. The arrays are named in the kernels."""

    vector: Floats
    value: float
    gradient: Floats
    factor: Floats
    by_factor: Floats
    alpha: float
    A: Floats
    state: tuple[Floats, ...]  # mean, by_eta, modes, adjoints, by_h, by_m

    @property
    def mean(self) -> Floats:
        return self.state[0]

    @property
    def modes(self) -> Floats:
        return self.state[2]


class Criterion:
    """The criterion of sorted rows. Λ is ``fixed_factor`` if the pattern is empty."""

    def __init__(self, X: Floats, Z: Floats, rows: Rows, pattern: Pattern, family: Family) -> None:
        self.X, self.Z, self.rows, self.pattern, self.family = np.asfortranarray(X), Z, rows, pattern, family
        self.fixed_factor = np.zeros((Z.shape[1], Z.shape[1]))
        self.has_theta = isinstance(family, NegativeBinomial)
        self.of_coef = slice(X.shape[1])
        self.of_factor = slice(X.shape[1], X.shape[1] + pattern.n_parameters)
        self.size = self.of_factor.stop + self.has_theta
        self.precision = np.zeros(X.shape[1])  # of a normal prior on each β
        self.prior_map = np.eye(X.shape[1])  # from the vector's β to the β that the prior is on
        # The value sums terms of about this size, each rounded.
        self.rounding = 1e-14 * float(rows.weights @ (1 + rows.y)) * (1 + np.log1p(rows.y.max()))
        if self.has_theta:
            self.counts, which = np.unique(rows.y, return_inverse=True)
            self.frequencies = np.bincount(which, rows.weights)
        firsts = np.searchsorted(rows.starts, np.arange(0, len(rows.y), _RUN_ROWS, dtype=np.uint64))
        self.runs = sorted({*firsts.tolist(), len(rows.starts) - 1})

    def prior(self, coef: Floats) -> float:
        """The prior's part of the value."""
        return float(self.precision @ (self.prior_map @ coef) ** 2) / 2

    def constant(self) -> float:
        """What the value lacks of minus the log-likelihood."""
        y, weights = self.rows.y, self.rows.weights
        if isinstance(self.family, Binomial):
            shares = (y > 0) & (y < 1)
            if not shares.any():
                return 0.0
            y, weights = y[shares], weights[shares]
            return -self.family.loglik(y, np.zeros(len(y)), weights) - float(weights.sum() * np.log(2))
        from scipy.special import gammaln

        return float(weights @ gammaln(y + 1))

    def at(self, vector: Floats, modes: Floats) -> Point | None:
        """The point, searching from these modes; None where the numbers overflow."""
        checkpoint()
        rows, coef = self.rows, vector[self.of_coef]
        (n, q), n_tasks = self.Z.shape, len(modes)
        factor = self.pattern.factor(vector[self.of_factor]) if self.pattern.n_columns else self.fixed_factor
        alpha = vector[-1] ** 2 + MIN_ALPHA if self.has_theta else alpha_of(self.family)
        A = self.Z * factor[0, 0] if q == 1 else self.Z @ factor
        eta, modes = self.X @ coef + rows.offset, modes.copy()
        mean, steps, by_h = np.empty(n), np.empty((n_tasks, q)), np.zeros((n_tasks, q, q))
        shared = (rows.y, rows.weights, rows.starts, alpha, width_of(A), eta, modes, mean, steps, by_h)
        if not find_modes(A, *shared):
            return None
        by_m, adjoints, by_eta, by_factor = np.zeros_like(by_h), np.empty_like(steps), np.empty(n), np.zeros((q, q))
        value, by_alpha = value_and_gradient(A, self.Z, *shared, by_m, adjoints, by_eta, by_factor)
        if not np.isfinite(value):
            return None
        gradient = np.empty(self.size)
        gradient[self.of_coef] = by_eta @ self.X
        gradient[self.of_factor] = self.pattern.gradient(by_factor)
        if self.has_theta:
            rising, by_rising = _log_rising(self.counts, 1 / alpha)
            value -= self.frequencies @ rising
            gradient[-1] = 2 * vector[-1] * (by_alpha + self.frequencies @ by_rising / alpha**2)
        if self.precision.any():
            value += self.prior(coef)
            gradient[self.of_coef] += (self.precision * (self.prior_map @ coef)) @ self.prior_map
        state = (mean, by_eta, modes, adjoints, by_h, by_m)
        return Point(vector, float(value), gradient, factor, by_factor, alpha, A, state)

    def hessian(self, point: Point) -> tuple[Floats, Floats]:
        """The Hessian, and the derivative of the modes in the vector, (T × q, size)."""
        cell_rows, cell_columns, owners = self.pattern.entries
        (n_tasks, q), p, rows = point.modes.shape, self.X.shape[1], self.rows
        P = p + len(owners)
        total, d_modes = np.zeros((P, P)), np.zeros((n_tasks, q, P))
        whole = (self.X.T, point.A, self.Z, rows.y, rows.weights)
        fixed = (point.alpha, width_of(self.Z), cell_rows, cell_columns, *point.state[:2])
        work = np.empty(2 * P * int(np.diff(rows.starts[self.runs]).max()))
        for first, last in zip(self.runs, self.runs[1:], strict=False):
            checkpoint()
            n = int(rows.starts[last] - rows.starts[first])
            d_eta, weighted = work[: 2 * P * n].reshape(2, P, n)
            d_m = np.empty((last - first, q * (q + 1) // 2, P))
            by_task = [each[first:last] for each in (*point.state[2:], d_modes)]
            hessian_terms(*whole, rows.starts[first : last + 1], *fixed, *by_task, d_eta, weighted, d_m, total)
            d_m = d_m.reshape(len(d_m) * d_m.shape[1], P)
            total += d_eta @ weighted.T - d_m.T @ d_m
        d_modes = d_modes.reshape(n_tasks * q, P)
        total = (total + total.T) / 2 + d_modes.T @ d_modes
        if self.precision.any():
            total[:p, :p] += self._prior_information()
        if self.pattern.shared or self.has_theta:
            spread = np.eye(self.size)[np.concatenate([np.arange(p), p + owners])]
            total, d_modes = spread.T @ total @ spread, d_modes @ spread
        if self.has_theta:  # one difference of exact gradients gives s's row
            moved = point.vector.copy()
            moved[-1] += 1e-4 * max(abs(moved[-1]), 1e-2)
            if near := self.at(moved, point.modes):
                total[-1] = total[:, -1] = (near.gradient - point.gradient) / (moved[-1] - point.vector[-1])
        return total, d_modes

    def information(self, point: Point) -> Floats:
        """The expected information on β at a fixed Λ and θ, (p, p)."""
        mean, by_m = point.mean, point.state[-1]
        variance = mean * (1 - mean) if point.alpha == LOGISTIC else mean / (1 + point.alpha * mean)
        weighted = self.X * (self.rows.weights * variance)[:, None]
        information = weighted.T @ self.X + self._prior_information()
        if point.A.any():
            crossed = np.stack([self.rows.sums(weighted * a[:, None]) for a in point.A.T], axis=1)
            white = (by_m @ crossed).reshape(point.modes.size, len(information))
            information -= white.T @ white
        return information

    def _prior_information(self) -> Floats:
        return (self.prior_map.T * self.precision) @ self.prior_map


def _log_rising(y: Floats, theta: float) -> tuple[Floats, Floats]:
    """log Γ(y + θ) − log Γ(θ) − y log θ, and its derivative in θ."""
    from scipy.special import digamma, gammaln

    top = y + theta
    if theta < _STIRLING_THETA:
        return gammaln(top) - gammaln(theta) - y * np.log(theta), digamma(top) - digamma(theta) - y / theta
    growth = np.log1p(y / theta)
    value = (top - 0.5) * growth - y - y / (12 * theta * top)
    return value, growth - y / theta + y / (2 * theta * top) + (1 / theta**2 - 1 / top**2) / 12
