"""The kinds of intercept, and what each takes out of the data."""

from enum import Enum

import numpy as np

from metareg._moments import group_moments
from metareg._types import Bools, Floats, Ints


class Intercept(Enum):
    """The value is the option's name."""

    TASK = "task"
    COMMON = "common"
    NONE = "none"
    RANDOM = "random"
    """A free common level, and around it a normal one for each task. Those are taken out by whitening, not here."""

    @property
    def by_task(self) -> bool:
        """Whether each task has a free level, which takes its means away."""
        return self is Intercept.TASK

    @property
    def random(self) -> bool:
        return self is Intercept.RANDOM

    @property
    def present(self) -> bool:
        return self is not Intercept.NONE

    @property
    def common(self) -> bool:
        """Whether one free level serves all tasks."""
        return self.present and not self.by_task

    def count(self, n_tasks: int) -> int:
        """The degrees of freedom that the levels spend."""
        return n_tasks if self.by_task else int(self.present)

    def informative(self, sizes: Ints) -> Bools:
        """The tasks that have a row left for the slopes."""
        return sizes > int(self.by_task)

    def groups(self, tasks: Ints) -> Ints:
        """The level that each row takes."""
        return tasks if self.by_task else np.zeros_like(tasks)

    def centres(self, columns: Floats, tasks: Ints, weights: Floats) -> Floats:
        """The levels that fit each of the ``columns`` best: a row for each of ``groups``."""
        if not self.present:
            return np.zeros((1, columns.shape[1]))
        groups = self.groups(tasks)
        return group_moments(columns, groups, weights, int(groups.max()) + 1)[0]

    def leaves(self, within: Floats, total: Floats, mean: Floats) -> Floats:
        """The mean square that is left of columns with this variance ``within`` tasks, in ``total``, and ``mean``."""
        if self.by_task:
            return within
        return total if self.present else total + mean**2
