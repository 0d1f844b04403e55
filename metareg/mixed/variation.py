"""Whether tasks differ, and by how much: likelihood-ratio tests and profile limits for the task SDs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.mixed.agreement import agreement_p_value
from metareg.mixed.model import MixedData, MixedModel, MixedRows, reduced, solve_mixed
from metareg.solvers.laplace.fit import profile_laplace, solve_laplace
from metareg.solvers.mixed.gaussian import deviance_surface
from metareg.solvers.mixed.records import MixedSolution, Pattern, covariance_root
from metareg.solvers.mixed.sums import TaskSums, merge_sums

Surface = Callable[[Floats, float], tuple[float, Floats, float]]

_SIZE = 0.05
_WIDENINGS = 12  # an upper limit that has not been passed by then is infinite
_ROOT_TOLERANCE = 2e-3  # in standard errors


@dataclass(frozen=True, eq=False)
class TaskVariation:
    """A figure for each variance of the pattern (``Pattern.groups``), and one test of them all."""

    sd: Floats
    statistics: Floats  # the rise in deviance without that random effect
    p_values: Floats  # of that likelihood ratio
    agreement: Floats  # p-values that allow for uneven noise; NaN without rows, or where the ratio has no case
    p_value: float  # against no random effect at all: the larger of the two tests'
    lower: Floats  # profile limits; NaN where they were not asked for
    upper: Floats
    level: float

    @property
    def cautious_p_values(self) -> Floats:
        """The larger of the two tests'."""
        return np.fmax(self.p_values, self.agreement)

    @property
    def disputed(self) -> list[bool]:
        """Which variances the likelihood ratio shows, and the other test does not."""
        return ((self.p_values < _SIZE / max(len(self.sd), 1)) & ~np.array(self.shown, dtype=bool)).tolist()

    @property
    def any_shown(self) -> bool:
        """Whether the data show that tasks differ at all, even if not in what."""
        return any(self.shown) or self.p_value < _SIZE

    @property
    def shown(self) -> list[bool]:
        """Which variances the data show to be above zero, at 0.05 for all of them together, by both tests."""
        return (self.cautious_p_values < _SIZE / max(len(self.sd), 1)).tolist()


def task_variation(model: MixedModel, data: MixedData, level: float = 0.95, *, limits: bool = True) -> TaskVariation:
    """Test each variance, and all together, against zero. ``data`` are those of the fit.

    A variance of zero is on the boundary. So dropping one effect from a block of b has the even mixture of χ² on
    b − 1 and b degrees of freedom (Stram and Lee, 1994), and for all at once that mixture is a conservative bound.
    """
    rows = data if isinstance(data, MixedRows) else None
    data, pattern = reduced(data, model.family), model.pattern
    groups = pattern.groups
    rises, p_values = np.zeros(len(groups)), np.ones(len(groups))
    agreement = np.full(len(groups), np.nan)
    for i, group in enumerate(groups):
        smaller = pattern.without(group[0])
        others = [j for j in range(pattern.n_columns) if j not in group]
        rises[i], null = _rise(model, data, smaller, others)
        p_values[i] = boundary_p_value(rises[i], pattern.n_parameters - smaller.n_parameters)
        if rows is not None and null is not None and p_values[i] < _SIZE:
            relative, family = model.relative_covariance[group[0], group[0]], model.family.with_size(null.size)
            agreement[i] = agreement_p_value(
                replace(rows, Z=rows.Z[:, others]), family, null, rows.Z[:, group], relative
            )
    overall = float(np.fmax(p_values, agreement).min(initial=1.0))
    if len(groups) > 1:
        overall = _overall_p_value(model, data, rows)
    sd = np.sqrt(model.covariance.diagonal()[[group[0] for group in groups]])
    bounds = np.full((len(groups), 2), np.nan)
    if limits and groups:
        surface = _surface(model, data)
        scaling = pattern.scaling(data.Z.T @ data.Z / model.n_rows)
        for i, group in enumerate(groups):
            bounds[i] = _Profile(model, surface, scaling, group[0]).limits(level, rises[i])
    return TaskVariation(sd, rises, p_values, agreement, overall, bounds[:, 0], bounds[:, 1], level)


def _overall_p_value(model: MixedModel, data: MixedData, rows: MixedRows | None) -> float:
    rise, null = _rise(model, data, Pattern(), [])
    p_value = boundary_p_value(rise, model.pattern.n_parameters)
    if rows is None or null is None or p_value >= _SIZE:
        return p_value
    # On orthonormal columns, so that no origin of a slope's predictor matters.
    scaling = model.pattern.scaling(data.Z.T @ data.Z / model.n_rows)
    relative = float((data.Z.T @ data.Z * model.relative_covariance).sum()) / model.n_rows / len(scaling)
    family = model.family.with_size(null.size)
    return max(p_value, agreement_p_value(replace(rows, Z=rows.Z[:, :0]), family, null, rows.Z @ scaling, relative))


def boundary_p_value(rise: float, df: int) -> float:
    """For a likelihood ratio with a variance on its boundary: the even mixture of χ² on df − 1 and df."""
    from scipy.special import chdtrc

    if rise < 1e-6:
        return 1.0
    return float(chdtrc(df, rise) + (chdtrc(df - 1, rise) if df > 1 else 0.0)) / 2


def _rise(
    model: MixedModel, data: MixedData, pattern: Pattern, columns: list[int]
) -> tuple[float, MixedSolution | None]:
    """How much worse the fit is with only these random columns, and that fit unless it is the same."""
    if np.count_nonzero(model.covariance) == np.count_nonzero(model.covariance[np.ix_(columns, columns)]):
        return 0.0, None
    data = replace(data, Z=data.Z[:, columns])
    if isinstance(data, TaskSums):
        n_tasks = len(data.starts) - 1
        data = merge_sums([data], [np.arange(n_tasks)], n_tasks)  # fewer random columns need fewer heads
    null = solve_mixed(data, model.family, pattern, reml=model.reml)
    return max(null.deviance - model.deviance, 0.0), null


def _surface(model: MixedModel, data: MixedData) -> Surface:
    if isinstance(data, TaskSums):
        return deviance_surface(data, model.pattern, model.reml)
    arguments = data.X, data.Z, data.y, data.tasks, data.n_tasks, model.pattern, model.family
    solution = solve_laplace(*arguments, weights=data.weights, offset=data.offset, start=model.covariance)
    profiled = profile_laplace(*arguments, solution, weights=data.weights, offset=data.offset)
    return lambda root, log_sigma: (*profiled(root), 0.0)


class _Profile:
    """The deviance, at its least over all else, as a function of one column's SD.

    The covariance's root is BΛ, with B the scaling turned so that this SD is a multiple of one entry of Λ.
    """

    def __init__(self, model: MixedModel, surface: Surface, scaling: Floats, column: int) -> None:
        self.model, self.surface, pattern = model, surface, model.pattern
        self.basis, first = scaling * model.sigma, column
        for block in pattern.slices:
            if block.start <= column < block.stop:
                turn = np.linalg.qr(scaling[column, block, None], mode="complete")[0]
                self.basis[:, block], first = self.basis[:, block] @ turn, block.start
        self.unit = abs(self.basis[column, first])
        rows, columns, owners = pattern.entries
        self.held = int(owners[(rows == first) & (columns == first)][0])
        inverse = np.linalg.inv(self.basis)
        self.best = pattern.parameters(covariance_root(inverse @ model.covariance @ inverse.T))
        # Rough standard errors of Λ's entries and of log σ, which put the search on one scale.
        floor = model.n_tasks / model.n_rows * (1 if model.family.linear else 4)
        sizes = (inverse @ model.covariance @ inverse.T).diagonal() + floor
        self.scales = np.append(np.zeros(pattern.n_parameters), 1 / np.sqrt(2 * model.n_rows))
        self.scales[owners] = np.sqrt(sizes[rows] / (2 * model.n_tasks))
        self.free = np.arange(len(self.scales)) != self.held
        self.free[-1] = model.family.linear
        self.last = np.append(self.best, np.log(model.sigma))

    def distance(self, value: float) -> float:
        """The root of the rise in deviance with the held entry at this value."""
        from scipy.optimize import minimize

        pattern, origin = self.model.pattern, self.last.copy()
        origin[self.held] = value
        scales = self.scales[self.free]

        def rise(steps: Floats) -> tuple[float, Floats]:
            checkpoint()
            point = origin.copy()
            point[self.free] += steps * scales
            deviance, by_root, by_sigma = self.surface(self.basis @ pattern.factor(point[:-1]), point[-1])
            gradient = np.append(pattern.gradient(self.basis.T @ by_root), by_sigma)
            return deviance - self.model.deviance, gradient[self.free] * scales

        if not self.free.any():
            return float(np.sqrt(max(rise(np.empty(0))[0], 0)))
        # An entry at zero has no gradient, whether or not it should stay there.
        nudge = np.where(np.abs(origin[self.free]) < 0.2 * scales, 0.3, 0.0)
        found = minimize(rise, nudge, jac=True, method="BFGS", options={"gtol": 0.02})
        self.last[self.free] += found.x * scales
        return float(np.sqrt(max(found.fun, 0)))

    def limits(self, level: float, rise_at_zero: float) -> tuple[float, float]:
        from scipy.special import ndtri

        target, start = float(ndtri((1 + level) / 2)), self.last.copy()
        lower = 0.0 if rise_at_zero <= target**2 else self._limit(-1, target, np.sqrt(rise_at_zero))
        self.last = start
        return lower * self.unit, self._limit(1, target, np.sqrt(rise_at_zero)) * self.unit

    def _limit(self, side: int, target: float, at_zero: float) -> float:
        from scipy.optimize import brentq

        best = float(self.best[self.held])
        seen = {0.0: at_zero - target, best: -target}

        def excess(value: float) -> float:
            if value not in seen:
                seen[value] = self.distance(value) - target
            return 0.0 if abs(seen[value]) < _ROOT_TOLERANCE else seen[value]

        inner, reach = best, target * self.scales[self.held]
        for _ in range(_WIDENINGS):
            outer = max(best + side * reach, 0.0)
            if excess(outer) >= 0:
                return float(brentq(excess, inner, outer, xtol=1e-4 * reach))
            inner, reach = outer, reach * min(1.1 * target / max(excess(outer) + target, 1e-9) + 0.1, 4.0)
        return np.inf if side > 0 else 0.0
