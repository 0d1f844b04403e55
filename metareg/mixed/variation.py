"""Whether tasks differ, and by how much: likelihood-ratio tests and profile limits for the task SDs."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.groupings import Pattern
from metareg.mixed.agreement import agreement_p_value
from metareg.mixed.fitting import reduced, solve_mixed
from metareg.mixed.model import MixedModel
from metareg.mixed.posterior import JointPosterior
from metareg.mixed.profiles import Likelihood
from metareg.mixed.rows import MixedData, MixedRows
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.records import MixedSolution
from metareg.solvers.mixed.sums import TaskSums, merge_sums

_SIZE = 0.05
_MOST_FOR_LIMITS = 200_000  # rows and entries of the sparse factor
_ALONE_PART = 0.2  # of that size, for showing that tasks differ by one variance where the test of them all does not


@dataclass(frozen=True, eq=False)
class TaskVariation:
    """A figure for each variance of the pattern (``Pattern.groups``), and one test of them all."""

    sd: Floats
    statistics: Floats  # the rise in deviance without that random effect
    p_values: Floats  # of that likelihood ratio
    agreement: Floats  # p-values that allow for uneven noise; NaN without rows, or where the ratio has no case
    p_value: float  # against no random effect at all: the larger of the two tests', allowing for the single ones
    lower: Floats  # profile limits; NaN where they were not asked for
    upper: Floats
    level: float
    others: tuple["TaskVariation", ...] = ()  # the same for each grouping beside the task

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
        return self.p_value < _SIZE

    @property
    def shown(self) -> list[bool]:
        """Which variances the data show to be above zero, at 0.05 for all of them together, by both tests."""
        return ((self.cautious_p_values < _SIZE / max(len(self.sd), 1)) & self.any_shown).tolist()


def dropped_parameters(pattern: Pattern) -> Ints:
    """For each variance, how many parameters go with it: itself and its correlations."""
    return np.array([pattern.n_parameters - pattern.without(group[0]).n_parameters for group in pattern.groups], int)


def task_variation(
    model: MixedModel, data: MixedData, level: float = 0.95, *, limits: bool | None = None
) -> TaskVariation:
    """Test each variance, and all of a grouping's together, against zero. ``data`` are those of the fit.

    By default there are ``limits`` unless several groupings are so large that those would take many times the fit.
    """
    if limits is None:
        factor = model.posterior.factor if isinstance(model.posterior, JointPosterior) else None
        limits = factor is None or len(factor.values) + model.n_rows < _MOST_FOR_LIMITS
    found = _variation(model, data, level, limits)
    if not isinstance(data, MixedRows):
        return found
    others = range(1, len(model.components))
    return replace(
        found, others=tuple(_variation(model.about(k), data.about(k, model.pattern), level, limits) for k in others)
    )


def _variation(model: MixedModel, data: MixedData, level: float, limits: bool) -> TaskVariation:
    """Of the first grouping. As in lmerTest's ``ranova``, the ratio is χ² on the parameters that are dropped.

    A variance of zero is on the boundary, so that errs on the safe side; and the limits then agree with the test.
    """
    from scipy.special import chdtrc

    rows = data if isinstance(data, MixedRows) and not data.is_tied and model.n_rows > model.n_tasks else None
    data, pattern = reduced(data, model.family), model.pattern
    groups = pattern.groups
    rises, p_values = np.zeros(len(groups)), np.ones(len(groups))
    agreement = np.full(len(groups), np.nan)
    for i, group in enumerate(groups):
        smaller = pattern.without(group[0])
        others = [j for j in range(pattern.n_columns) if j not in group]
        rises[i], null = _rise(model, data, smaller, others)
        p_values[i] = chdtrc(pattern.n_parameters - smaller.n_parameters, rises[i])
        if rows is not None and null is not None and p_values[i] < _SIZE:
            relative, family = model.relative_covariance[group[0], group[0]], model.family.with_size(null.size)
            agreement[i] = agreement_p_value(
                replace(rows, Z=rows.Z[:, others]), family, null, rows.Z[:, group], relative
            )
    overall = float(np.fmax(p_values, agreement).min(initial=1.0))
    if len(groups) > 1:
        alone = overall * len(groups) / _ALONE_PART
        overall = min(_overall_p_value(model, data, rows) / (1 - _ALONE_PART), alone, 1.0)
    sd = np.sqrt(model.covariance.diagonal()[[group[0] for group in groups]])
    bounds = np.full((len(groups), 2), np.nan)
    if limits and groups:
        likelihood, above_zero = Likelihood(model, data), p_values < 1 - level
        for i, group in enumerate(groups):
            bounds[i] = likelihood.sd_limits(group[0], level, rises[i] if above_zero[i] else None)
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
    start = None
    if model.others or len(model.noise):
        start = Variances(
            (model.relative_covariance[np.ix_(columns, columns)], *model.variances.groupings[1:]), model.noise
        )
    null = solve_mixed(data, model.family, pattern, reml=model.reml, start=start)
    return max(null.deviance - model.deviance, 0.0), null
