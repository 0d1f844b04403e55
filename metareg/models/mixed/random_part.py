"""The random part of a fit, under the names and in the units of the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.schema import Schema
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

    def errors(self, tasks: Ints) -> Floats:
        """The conditional SDs of these tasks' ``effects``; NaN where the rows were left out on saving."""
        model, to_data = self.model, np.eye(len(self.names)) if self.to_data is None else self.to_data
        covariances = model.posterior.covariances(model.relative_covariance, model.sigma, tasks)
        variances = np.einsum("ij,tjk,ik->ti", to_data, covariances, to_data, optimize=True)
        return np.sqrt(np.maximum(variances, 0)) * (1.0 if self.has_task_sums else np.nan)

    @property
    def variance_names(self) -> list[str]:
        """A name for each variance of the pattern."""
        return [self.names[g[0]] if len(g) == 1 else f"{len(g)} slopes, per SD" for g in self.model.pattern.groups]

    @property
    def units(self) -> list[float]:
        """What turns each variance's SD into the data's units. Shared slopes stay per standard deviation."""
        groups = self.model.pattern.groups
        return [1.0 if self.to_data is None or len(g) > 1 else abs(self.to_data[g[0], g[0]]) for g in groups]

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
        return self.model.posterior.has_rows

    def without_rows(self) -> Self:
        return replace(self, model=replace(self.model, posterior=self.model.posterior.without_rows()))

    def about(self, k: int, schema: Schema) -> Self:
        """With grouping ``k`` in the place of the task."""
        if not k:
            return self
        names = tuple(map(str, schema.recipe.others[k - 1].names))
        return replace(self, model=self.model.about(k), names=names, to_data=None)
