"""Limits for SDs and correlations, from the profile of the likelihood."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy  # loads its submodules on first use

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.groupings import joined
from metareg.mixed.fitting import laplace_arguments
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedData, MixedRows
from metareg.solvers.laplace.fit import profile_laplace, solve_laplace
from metareg.solvers.mixed.gaussian import deviance_surface
from metareg.solvers.mixed.records import covariance_root

_WIDENINGS = 12  # a limit that has not been passed by then is at the end of its range
_ROOT_TOLERANCE = 2e-3  # in standard errors
_NOISE_STEP = 1e-2  # in standard errors
_MOST_Z = 8.0  # Fisher's, for a correlation that prints as 1


class Likelihood:
    """The deviance as a function of a root of all the groupings' covariance, and the rest: log σ, then the noise's."""

    def __init__(self, model: MixedModel, data: MixedData) -> None:
        self.model, components = model, model.components
        self.pattern, self.columns = joined([each.pattern for each in components])
        self.covariance, squares = np.zeros((2, self.pattern.n_columns, self.pattern.n_columns))
        self.levels = np.zeros(self.pattern.n_columns)
        columns = [data.Z, *(each.Z for each in (data.others if isinstance(data, MixedRows) else ()))]
        for own, each, Z in zip(self.columns, components, columns, strict=True):
            self.covariance[np.ix_(own, own)], squares[np.ix_(own, own)] = each.covariance, Z.T @ Z / model.n_rows
            self.levels[own] = each.n_tasks
        self.scaling = self.pattern.scaling(squares)
        self.rest = np.append(np.log(model.sigma), model.noise)[: len(model.noise) + model.family.linear]
        self.rest_scales = np.append((2 * model.n_rows) ** -0.5, np.linalg.norm(model.noise_root, axis=1))[
            : len(self.rest)
        ]
        self.at = self._surface(data)

    def _surface(self, data: MixedData) -> Callable[[Floats, Floats], tuple[float, Floats, Floats]]:
        model = self.model
        if isinstance(data, MixedRows) and not model.family.linear:
            arguments, options = laplace_arguments(data, model.pattern, model.family)
            profiled = profile_laplace(
                *arguments, solve_laplace(*arguments, **options, start=self.covariance), **options
            )
            return lambda root, rest: (*profiled(root), rest)

        def surface_at(noise: Floats) -> Callable[[Floats, float], tuple[float, Floats, float]]:
            sums = data.sums(True, model.pattern, noise) if isinstance(data, MixedRows) else data
            return deviance_surface(sums, self.pattern, model.reml)

        even = None if len(model.noise) else surface_at(model.noise)

        def surface(root: Floats, rest: Floats) -> tuple[float, Floats, Floats]:
            deviance, by_root, by_sigma = (even or surface_at(rest[1:]))(root, rest[0])
            steps = _NOISE_STEP * np.diag(self.rest_scales[1:])
            rises = [surface_at(rest[1:] + step)(root, rest[0])[0] - deviance for step in steps]
            # Less the square term of a forward difference, which for a step in standard errors is about its square.
            return deviance, by_root, np.append(by_sigma, (np.array(rises) - _NOISE_STEP**2) / steps.diagonal())

        return surface

    def sd_limits(self, column: int, level: float, rise_at_zero: float | None) -> tuple[float, float]:
        """For a column of the first grouping. Without a ``rise_at_zero`` the lower limit is 0."""
        column = int(self.columns[0][column])
        basis, first = self.scaling * self.model.sigma, column
        for block in self.pattern.slices:
            if block.start <= column < block.stop:  # turn the basis, so that this SD is a multiple of one entry of Λ
                turn = np.linalg.qr(self.scaling[column, block, None], mode="complete")[0]
                basis[:, block], first = basis[:, block] @ turn, block.start
        profile, unit = _Profile(self, basis, self._entry(first, first)), abs(basis[column, first])
        seen = {} if rise_at_zero is None else {0.0: np.sqrt(rise_at_zero)}
        lower = 0.0 if rise_at_zero is None else profile.limit(level, -1, 0.0, seen)
        return lower * unit, profile.limit(level, 1, np.inf, seen) * unit

    def correlation_limits(self, first: int, second: int, level: float) -> tuple[float, float]:
        """For two columns in one block of the first grouping."""
        a, b = self.columns[0][[first, second]]
        block = next(each for each in self.pattern.slices if each.start <= a < each.stop)
        order = [a, b, *(j for j in range(block.start, block.stop) if j not in (a, b))]
        basis, start = self.scaling * self.model.sigma, block.start
        basis[block, block] = (np.eye(len(basis)) * np.linalg.norm(basis, axis=1)[:, None])[block][:, order]
        profile = _Profile(self, basis, self._entry(start + 1, start), self._entry(start + 1, start + 1))
        lower, upper = np.tanh([profile.limit(level, side, side * _MOST_Z) for side in (-1, 1)]).round(6)
        return lower, upper

    def rest_limits(self, entry: int, level: float) -> tuple[float, float]:
        """For log σ, which is entry 0, or one of the noise's parameters."""
        profile = _Profile(self, self.scaling * self.model.sigma, self.pattern.n_parameters + entry)
        reach = _MOST_Z if entry else np.inf
        return profile.limit(level, -1, -reach), profile.limit(level, 1, reach)

    def _entry(self, row: int, column: int) -> int:
        rows, columns, owners = self.pattern.entries
        return int(owners[(rows == row) & (columns == column)][0])


class _Profile:
    """The deviance, at its least over all else, as a function of one ``held`` entry of a point.

    A point is the parameters of Λ, where the covariance's root is ``basis`` times Λ, and then the rest. With a
    ``partner``, the two entries are Λ's second row, and the point holds its correlation's Fisher z and its length.
    """

    def __init__(self, likelihood: Likelihood, basis: Floats, held: int, partner: int | None = None) -> None:
        self.likelihood, self.basis, self.held, self.partner = likelihood, basis, held, partner
        model, pattern, inverse = likelihood.model, likelihood.pattern, np.linalg.inv(basis)
        covariance, (rows, _, owners) = inverse @ likelihood.covariance @ inverse.T, pattern.entries
        self.best = np.append(pattern.parameters(covariance_root(covariance)), likelihood.rest)
        # Rough standard errors, which put the search on one scale.
        sizes = covariance.diagonal() + likelihood.levels / model.n_rows * (4 if model.family.discrete else 1)
        self.scales = np.append(np.zeros(pattern.n_parameters), likelihood.rest_scales)
        self.scales[owners] = np.sqrt(sizes / (2 * likelihood.levels))[rows]
        if partner is not None:
            length, most = np.hypot(self.best[held], self.best[partner]), np.tanh(_MOST_Z)
            self.best[[held, partner]] = np.arctanh(np.clip(self.best[held] / length, -most, most)), length
            self.scales[held] = max(likelihood.levels[rows[owners == held][0]] ** -0.5, abs(self.best[held]) / 4)
        self.free = np.arange(len(self.best)) != held

    def _rise(self, origin: Floats, steps: Floats) -> tuple[float, Floats]:
        checkpoint()
        pattern, point = self.likelihood.pattern, origin.copy()
        point[self.free] += steps * self.scales[self.free]
        if self.partner is not None:
            # The first row's entry, just before the held one, and the length may each have gone below 0.
            pair, z, length = [self.held, self.partner], point[self.held], point[self.partner]
            direction = np.array([np.tanh(z) * np.copysign(1, point[self.held - 1] * length), 1 / np.cosh(z)])
            point[pair] = direction * length
        root, rest = self.basis @ pattern.factor(point[: pattern.n_parameters]), point[pattern.n_parameters :]
        deviance, by_root, by_rest = self.likelihood.at(root, rest)
        gradient = np.append(pattern.gradient(self.basis.T @ by_root), by_rest)
        if self.partner is not None:
            gradient[self.partner] = gradient[pair] @ direction
        return deviance - self.likelihood.model.deviance, (gradient * self.scales)[self.free]

    def _distance(self, last: Floats, value: float) -> float:
        """The root of the rise in deviance with the held entry at this value. The search moves ``last``."""
        last[self.held], scales = value, self.scales[self.free]
        if not self.free.any():
            return float(np.sqrt(max(self._rise(last, np.empty(0))[0], 0)))
        # An entry at zero has no gradient, whether or not it should stay there.
        nudge = np.where(np.abs(last[self.free]) < 0.2 * scales, 0.3, 0.0)
        found = scipy.optimize.minimize(
            partial(self._rise, last), nudge, jac=True, method="BFGS", options={"gtol": 0.02}
        )
        last[self.free] += found.x * scales
        return float(np.sqrt(max(found.fun, 0)))

    def limit(self, level: float, side: int, end: float, seen: dict[float, float] | None = None) -> float:
        """On one ``side``, and at most at the ``end`` of the range. ``seen`` holds distances that are known."""
        target, best, last = float(scipy.special.ndtri((1 + level) / 2)), float(self.best[self.held]), self.best.copy()
        distances = {**(seen or {}), best: 0.0}

        def excess(value: float) -> float:
            if value not in distances:
                distances[value] = self._distance(last, value)
            return 0.0 if abs(distances[value] - target) < _ROOT_TOLERANCE else distances[value] - target

        inner, reach = best, target * self.scales[self.held]
        for _ in range(_WIDENINGS):
            outer = side * min(side * best + reach, side * end)
            if excess(outer) >= 0:
                return float(scipy.optimize.brentq(excess, inner, outer, xtol=1e-4 * reach))
            inner, reach = outer, reach * min(1.1 * target / max(excess(outer) + target, 1e-9) + 0.1, 4.0)
        return end
