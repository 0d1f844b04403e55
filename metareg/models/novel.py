"""The model of one new task, which ``adapt`` makes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, NovelRows
from metareg.design.schema import Census, Schema
from metareg.inference.novel import TaskModel
from metareg.models.fitted import Model, linear


@dataclass(frozen=True)
class Sample:
    """The rows that a new task was seen through. Without ``rows`` they were left out on saving."""

    label: str | None
    n: int
    census: Census
    rows: pd.DataFrame | None
    """``fitted`` and ``residual``."""


@dataclass(frozen=True, eq=False)
class Adapted(Model):
    """The task's ``own`` model and the ``common`` coefficients are on the design's columns ``index``."""

    method: str
    index: Ints
    common: Floats
    own: TaskModel
    sample: Sample

    @classmethod
    def of(
        cls, schema: Schema, novel: NovelRows, method: str, index: Ints, common: Floats, own: TaskModel, *more: Any
    ) -> Self:
        sample = Sample(novel.label, len(novel.y), novel.census, None)
        model = cls(schema, method, index, common, own, sample, *more)
        fitted = model.scores(novel, None)
        rows = pd.DataFrame({"fitted": fitted, "residual": novel.y - fitted}, novel.index)
        return replace(model, sample=replace(sample, rows=rows))

    @property
    def support(self) -> Ints:
        return self.index[self.own.coef != 0]

    @property
    def has_coef(self) -> bool:
        return True

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        used = self.own.coef != 0
        return self.own.intercept + linear(cases.X, self.index[used], self.own.coef[used])

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        own = self.own
        if own.variation is None:
            return None
        Z = np.column_stack([np.ones(len(cases.X)), cases.X[:, self.index] - own.centre])
        variance = np.maximum(((Z @ own.covariance) * Z).sum(axis=1), 0)
        return own.variation.half_width(variance, confidence, own.variation.noise * new_row)

    def tidy(self, level: float) -> pd.DataFrame:
        own = self.own
        error = half = np.full(len(self.index), np.nan)
        if own.variation is not None and own.covariance is not None:
            variance = np.where(own.coef != 0, np.maximum(np.diag(own.covariance)[1:], 0), np.nan)
            error, half = np.sqrt(variance), own.variation.half_width(variance, level)
        columns = {"estimate": own.coef, "std_error": error, "lower": own.coef - half, "upper": own.coef + half}
        return pd.DataFrame({"term": self.schema.names[self.index], **columns, "common": self.common})

    def to_save(self, rows: bool) -> Self:
        return self if rows else replace(self, sample=replace(self.sample, rows=None))
