"""The rows of a mixed model."""

from dataclasses import dataclass, field, replace

import numpy as np

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg.groupings import Grouping, Pattern, to_front
from metareg.noise import Noise
from metareg.solvers.mixed.covariance import Covariance, Dependence, Variances
from metareg.solvers.mixed.sums import TaskSums, task_sums

_EVEN = np.empty(0)


@dataclass(frozen=True, eq=False)
class MixedRows:
    """X starts with its column of ones, if it has one."""

    X: Floats  # (n, p)
    Z: Floats  # (n, q), the task's, in the order of its pattern
    y: Floats
    tasks: Ints  # codes under n_tasks, in any order; a task may have no row
    n_tasks: int
    weights: Floats | None = None
    offset: Floats | None = None
    others: tuple[Grouping, ...] = ()
    noise: Noise | None = None
    units: Ints | None = None  # what is independent, where that is not the task
    repeats: Floats | None = None  # the factor in each weight that repeats its row; the rest counts trials
    _known: dict[Pattern, Dependence] = field(default_factory=dict, init=False)

    @property
    def is_tied(self) -> bool:
        """Whether more than the task's effects is to be estimated, so that the tasks' sums will not do."""
        return bool(self.others) or self.noise is not None

    def dependence(self, pattern: Pattern) -> Dependence:
        """With this ``pattern`` for the task's effects."""
        groupings = (Grouping(self.tasks, self.n_tasks, self.Z, pattern), *self.others)
        return self._known.setdefault(pattern, Dependence(groupings, self.noise))

    def covariance(self, pattern: Pattern, variances: Variances, weights: Floats | None) -> Covariance:
        return Covariance(self.dependence(pattern), variances, weights)

    @lazy
    def net(self) -> Floats:
        return self.y if self.offset is None else self.y - self.offset

    def sums(self, centre: bool = True, pattern: Pattern | None = None, noise: Floats = _EVEN) -> TaskSums:
        """All that the Gaussian likelihood needs. Do not ``centre`` a part whose first column is ones by chance."""
        dependence = self.dependence(pattern or Pattern((self.Z.shape[1],)))
        return dependence.sums(self.X, self.net, self.weights, noise, centre)

    def sums_of(self, responses: Floats) -> TaskSums:
        """Of X and then each of several ``responses`` (n, m) in place of y, where the rows are not tied."""
        net = responses if self.offset is None else responses - self.offset[:, None]
        return task_sums(np.hstack([self.X, net]), self.Z, None, self.tasks, self.n_tasks, self.weights)

    def link(self, coef: Floats, effects: Floats | None = None, *others: Floats) -> Floats:
        """The linear predictor, with the effects of every grouping if they are given."""
        link = self.X @ coef if self.offset is None else self.X @ coef + self.offset
        if effects is None:
            return link
        link = link + np.einsum("ij,ij->i", self.Z, effects.take(self.tasks, axis=0))
        return sum((each.by_row(own) for each, own in zip(self.others, others, strict=True)), link)

    def about(self, k: int, pattern: Pattern) -> "MixedRows":
        """With grouping ``k`` in the place of the task, which has this ``pattern``."""
        if not k:
            return self
        first, *others = to_front(self.dependence(pattern).groupings, k)
        return replace(self, Z=first.Z, tasks=first.codes, n_tasks=first.n_levels, others=tuple(others))


MixedData = MixedRows | TaskSums  # sums serve the Gaussian family only, with one grouping and even noise
