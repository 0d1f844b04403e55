"""Which of a selected model's coefficients vary by task."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from metareg._types import Floats, Ints
from metareg.design.arrays import Cases
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.groupings import Pattern
from metareg.models.mixed.random_part import INTERCEPT
from metareg.models.with_random import check_random_sizes

_MOST_SLOPES = 40  # the strongest; weaker ones tell a variance little, and each costs every task
_MOST_CORRELATED = 12  # with the intercept, 91 parameters


@dataclass(frozen=True, eq=False)
class Effects:
    """The columns of Z: the bar terms' where the formula has ``named`` slopes.

    Otherwise they are any random intercept, and then the design's columns ``slopes``, standardised so that they can
    share one variance.
    """

    pattern: Pattern
    named: bool = False
    slopes: Ints = field(default_factory=lambda: np.empty(0, dtype=int))
    centre: Floats = field(default_factory=lambda: np.empty(0))
    scale: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """Those that do not depend on the support."""
        if schema.random is not None and tuple(schema.random.names) != (INTERCEPT,):
            return cls(Pattern(schema.random.blocks), named=True)
        return cls(Pattern((1,)) if is_mixed(schema) else Pattern())

    @property
    def is_level(self) -> bool:
        """Whether there is a random intercept, and nothing else."""
        return not self.named and self.pattern.n_columns == 1

    def with_slopes(self, ranked: Ints, spread: Spread, kind: str, schema: Schema) -> "Effects":
        """For the columns whose slopes can vary, the strongest first. Those that cannot have their own share one."""
        if kind == "correlated":  # a covariance needs more tasks than columns, and more rows than effects
            own = max(
                min(_MOST_CORRELATED, len(schema.sizes) - 2, (schema.n - 1) // len(schema.sizes) - 1, len(ranked)), 0
            )
            blocks: tuple[int, ...] = (1 + own,)
        else:
            own = min(len(ranked), _MOST_SLOPES) * (kind == "each")
            blocks = (1,) * (1 + own)
        slopes = np.append(np.sort(ranked[:own]), np.sort(ranked[own:_MOST_SLOPES]))
        return Effects(Pattern(blocks, len(slopes) - own), False, slopes, spread.mean[slopes], spread.sd[slopes])

    def columns(self, cases: Cases) -> Floats:
        if self.named:
            assert cases.Z is not None
            return cases.Z
        Z = np.ones((len(cases.index), self.pattern.n_columns))
        Z[:, 1:] = (cases.X[:, self.slopes] - self.centre) / self.scale
        return Z

    def names(self, schema: Schema) -> tuple[str, ...]:
        if self.named and schema.random is not None:
            return tuple(map(str, schema.random.names))
        return (INTERCEPT, *map(str, schema.names[self.slopes]))[: self.pattern.n_columns]

    @property
    def to_data(self) -> Floats | None:
        """Times a task's effects, this gives those of the columns in the data's units."""
        if not len(self.slopes):
            return None
        matrix = np.diag(np.append(1.0, 1 / self.scale))
        matrix[0, 1:] = -self.centre / self.scale
        return matrix


def is_mixed(schema: Schema) -> bool:
    return schema.intercept.random or schema.random is not None or schema.is_tied


def check_effects(schema: Schema) -> None:
    if is_mixed(schema):
        check_random_sizes(schema, Effects.of(schema).pattern, 'use intercept="common" and no bar term')
