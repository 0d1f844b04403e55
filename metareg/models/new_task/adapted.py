"""The models of one new task and of many, which ``adapt`` makes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg._words import clip, listing
from metareg.design.arrays import Cases, NovelRows
from metareg.design.schema import Census, Schema
from metareg.errors import DataError
from metareg.inference.shrinkage.new_tasks import TaskModel, TaskModels
from metareg.models.fitted import Model, linear


@dataclass(frozen=True)
class Sample:
    """The rows that the new task or tasks were seen through. Without ``rows`` they were left out on saving."""

    label: str | None
    n: int
    census: Census
    rows: pd.DataFrame | None
    """``fitted`` and ``residual``."""
    contradicted: tuple[int, ...] = ()
    """The new tasks whose rows clearly contradict what the default method made of them."""


@dataclass(frozen=True, eq=False)
class NovelModel(Model):
    """The new tasks' ``own`` models and the ``common`` coefficients are on the design's columns ``index``."""

    method: str
    index: Ints
    common: Floats
    own: Any
    sample: Sample

    @property
    def support(self) -> Ints:
        """The columns that some new task uses."""
        return self.index[np.atleast_2d(self.own.coef).any(axis=0)]

    @property
    def has_coef(self) -> bool:
        return True

    def tidy(self, level: float) -> pd.DataFrame:
        raise NotImplementedError

    def seen_through(self, novel: NovelRows) -> Self:
        fitted = self.family.inverse(self.link(novel, novel.tasks))
        rows = pd.DataFrame({"fitted": fitted, "residual": novel.y - fitted}, novel.index)
        return replace(self, sample=replace(self.sample, rows=rows))

    def to_save(self, rows: bool) -> Self:
        return self if rows else replace(self, sample=replace(self.sample, rows=None))


@dataclass(frozen=True, eq=False)
class Adapted(NovelModel):
    """One new task."""

    own: TaskModel

    @classmethod
    def of(
        cls, schema: Schema, novel: NovelRows, method: str, index: Ints, common: Floats, own: TaskModel, *more: Any
    ) -> Self:
        sample = Sample(novel.label, len(novel.y), novel.census, None)
        return cls(schema, method, index, common, own, sample, *more).seen_through(novel)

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

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        """The standard errors, lower limits and upper limits of ``own.coef``; NaN where the model gives none."""
        own = self.own
        error = half = np.full(len(self.index), np.nan)
        if own.variation is not None and own.covariance is not None:
            variance = np.where(own.coef != 0, np.maximum(np.diag(own.covariance)[1:], 0), np.nan)
            error, half = np.sqrt(variance), own.variation.half_width(variance, level)
        return error, own.coef - half, own.coef + half

    def tidy(self, level: float) -> pd.DataFrame:
        figures = zip(("estimate", "std_error", "lower", "upper"), (self.own.coef, *self.limits(level)), strict=True)
        columns = {name: values.ravel() for name, values in figures}
        return pd.DataFrame({"term": self.schema.names[self.index], **columns, "common": self.common})


@dataclass(frozen=True, eq=False)
class AdaptedTasks(NovelModel):
    """Many new tasks, which ``tasks`` numbers wherever it is an argument."""

    own: TaskModels
    labels: pd.Index
    sizes: Ints

    @classmethod
    def of(
        cls, schema: Schema, novel: NovelRows, method: str, index: Ints, common: Floats, own: TaskModels, *more: Any
    ) -> Self:
        assert novel.tasks is not None and novel.task_labels is not None
        sample, sizes = Sample(None, len(novel.y), novel.census, None), np.bincount(novel.tasks)
        return cls(schema, method, index, common, own, sample, novel.task_labels, sizes, *more).seen_through(novel)

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        if not isinstance(cases.X, np.ndarray):
            return self.own.intercept[tasks] + linear(cases.X, self.index, self.own.coef.T, tasks)
        # A value may be missing in a column that the row's own task does not use.
        slopes = self.own.coef[tasks]
        return self.own.intercept[tasks] + np.where(slopes != 0, cases.X[:, self.index] * slopes, 0).sum(axis=1)

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        errors = self.own.errors
        if errors is None or tasks is None:
            return None
        variance = errors.variance(cases.X[:, self.index], tasks)
        return errors.variation.half_width(variance, confidence, errors.noise[tasks] * new_row)

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        """The standard errors, lower limits and upper limits of ``own.coef``; NaN where the model gives none."""
        coef, errors = self.own.coef, self.own.errors
        variance = half = np.full(coef.shape, np.nan)
        if errors is not None:
            variance = np.where(coef != 0, errors.slope_variances, np.nan)
            half = errors.variation.half_width(variance, level)
        return np.sqrt(variance), coef - half, coef + half

    def tidy(self, level: float) -> pd.DataFrame:
        m, k = self.own.coef.shape
        names = {"task": self.labels.repeat(k), "term": self.schema.names[np.tile(self.index, m)]}
        figures = zip(("estimate", "std_error", "lower", "upper"), (self.own.coef, *self.limits(level)), strict=True)
        columns = {name: values.ravel() for name, values in figures}
        return pd.DataFrame({**names, **columns, "common": np.tile(self.common, m)})

    def task_codes(self, data: Any) -> Ints:
        """Each row's task; -1 where it is missing."""
        name = self.schema.roles.task
        labels = self.schema.task_labels_in(data, "it says which new task a row belongs to")
        assert labels is not None
        codes = replace(self.schema, task_labels=self.labels).task_codes(labels)
        unseen = labels.levels[np.unique(labels.codes[(codes < 0) & (labels.codes >= 0)])]
        if len(unseen):
            raise DataError(
                f"adapt had no usable rows of {listing(unseen, 3, 'or')} in the task column {clip(name)!r}. Give it "
                'some, or predict from the first fit: with level="common" if that has not seen the task either.'
            )
        return codes
