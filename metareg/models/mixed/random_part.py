"""The random part of a fit, under the names and in the units of the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.design.formula.recipe import INTERCEPT
from metareg.mixed.model import MixedModel


@dataclass(frozen=True)
class RandomPart:
    """A mixed model whose X is the column of ones, if it has one, and then columns of the design as they are.

    Its Z may be scaled or centred: ``to_data`` times a task's effects gives those of the columns ``names``.
    """

    model: MixedModel
    fixed_names: tuple[str, ...]
    names: tuple[str, ...]
    to_data: Floats | None = None  # (q, q)

    @property
    def covariance(self) -> Floats:
        """Of the random effects, (q, q)."""
        covariance = self.model.covariance
        return covariance if self.to_data is None else self.to_data @ covariance @ self.to_data.T

    @property
    def effects(self) -> Floats:
        """Each task's departure from the common model, (T, q)."""
        return self.model.effects if self.to_data is None else self.model.effects @ self.to_data.T

    @property
    def is_slope(self) -> Bools:
        """For each random column, whether it is other than the intercept."""
        return np.array([name != INTERCEPT for name in self.names], dtype=bool)

    @property
    def positions(self) -> Ints:
        """Where each random column is among the fixed ones; -1 if it is not."""
        at = {name: j for j, name in enumerate(self.fixed_names)}
        return np.array([at.get(name, -1) for name in self.names], dtype=int)

    @property
    def has_task_sums(self) -> bool:
        """Whether it still knows how sure each training task's effects are."""
        return len(self.model.posterior.gain) > 0

    def without_rows(self) -> Self:
        """For a file that holds no rows: the sums of a task with very few rows would give those away."""
        known = self.model.posterior
        empty = replace(known, gain=known.gain[:0], pull=known.pull[:0], starts=np.zeros_like(known.starts))
        return replace(self, model=replace(self.model, posterior=empty))
