"""Rows as arrays: the Design that a model is fitted to, rows to predict, and a new task's rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, listing
from metareg.design.recipe import Recipe, Variable
from metareg.design.schema import Census, Roles, Schema, require_rows, row_weights
from metareg.design.spread import Spread, check_reach, measure, require_variation
from metareg.design.table import Table, column_names, require_columns
from metareg.errors import DataError
from metareg.intercepts import Intercept


@dataclass(frozen=True)
class Cases:
    """What a prediction needs of some rows, in the caller's order and units. Never write to its arrays."""

    X: Any
    """(n, p): an array, or a CSR matrix if the model allowed sparse columns and got some."""
    index: pd.Index
    offset: Floats | None = field(default=None, kw_only=True)
    """A part of the linear predictor that is known, and not fitted."""

    def cases_at(self, rows: Ints) -> "Cases":
        X = self.X.T.take(rows, axis=1).T if isinstance(self.X, np.ndarray) else self.X[rows]
        return Cases(X, self.index[rows], offset=None if self.offset is None else self.offset[rows])


@dataclass(frozen=True)
class NovelRows(Cases):
    y: Floats
    weights: Floats
    """On the scale on which the training rows' mean is 1."""
    label: str | None
    census: Census


@dataclass(frozen=True)
class Design(Cases):
    """The rows that a model is fitted to. A dense X is Fortran-ordered."""

    schema: Schema
    y: Floats
    tasks: Ints
    weights: Floats
    """Positive, with mean 1."""
    folds: Ints | None
    """From the user's column, numbered from 0."""

    @lazy
    def spread(self) -> Spread:
        return measure(self.X, self.tasks, self.weights, self.schema.intercept, self.schema.names)

    def check_response(self) -> None:
        names = pd.Index([self.schema.recipe.response_name])
        spread = measure(self.y[:, None], self.tasks, self.weights, self.schema.intercept, names)
        require_variation(self.schema, spread, names[0])

    def rows(self, chosen: Bools) -> "Design":
        """Some of the rows. Tasks and folds that are left are numbered afresh; the columns keep their coding."""
        at = np.flatnonzero(chosen)
        present, tasks = np.unique(self.tasks[at], return_inverse=True)
        mean_weight = float(self.weights[at].mean())
        schema = replace(
            self.schema,
            task_labels=self.schema.task_labels[present],
            sizes=np.bincount(tasks),
            mean_weight=self.schema.mean_weight * mean_weight,
            census=Census(len(at), {}, 0, ()),
        )
        folds = None if self.folds is None else np.unique(self.folds[at], return_inverse=True)[1]
        weights = self.weights[at] / mean_weight
        return Design(schema=schema, y=self.y[at], tasks=tasks, weights=weights, folds=folds, **vars(self.cases_at(at)))

    def columns(self, at: Ints) -> "Design":
        return replace(self, schema=self.schema.with_columns(at), X=self.X[:, at])

    def as_novel(self, rows: Ints, training: Schema) -> NovelRows:
        """Some rows, as a new task for a model of the ``training`` rows."""
        weights = self.weights[rows] * (self.schema.mean_weight / training.mean_weight)
        census = Census(len(rows), {}, 0, ())
        return NovelRows(y=self.y[rows], weights=weights, label=None, census=census, **vars(self.cases_at(rows)))


def make_design(schema: Schema, table: Table, tasks: Ints | None = None) -> Design:
    """The arrays for a table of usable rows."""
    roles = schema.roles
    if tasks is None:
        tasks = schema.task_codes(table.labels(roles.task))
    folds = None if roles.folds is None else table.labels(roles.folds).codes
    y = schema.recipe.y(table)
    check_reach(np.abs(y).max(initial=0, keepdims=True), [schema.recipe.response_name])
    weights = row_weights(table, roles.weights) / schema.mean_weight
    return Design(schema.recipe.X(table), table.index, schema, y, tasks, weights, folds)


def plain_design(X: Floats, y: Floats, tasks: Ints, names: list[str]) -> Design:
    """Of arrays that need no coding, such as simulated ones, with an intercept for each task."""
    n, labels, sizes = len(y), pd.Index(names), np.bincount(tasks)
    recipe = Recipe(Variable("y"), "y", None, labels, tuple(names), np.arange(len(names)), (), (), 0, {}, {})
    schema = Schema(
        recipe, Roles("task"), Intercept.TASK, np.empty(0, dtype=int), pd.RangeIndex(len(sizes)), sizes, 1.0,
        Census(n, {}, 0, ()), labels, (), False,
    )  # fmt: skip
    return Design(np.asfortranarray(X), pd.RangeIndex(n), schema, y, tasks, np.ones(n), None)


def new_cases(schema: Schema, data: Any, features: Any = None) -> Cases:
    """Rows to predict. A missing value stays NaN."""
    table = schema.read(data, [], features)
    return Cases(schema.recipe.X(table, allow_missing=True), table.index)


def novel_rows(schema: Schema, data: Any, needed: Ints, features: Any = None) -> NovelRows:
    """The rows of one new task that have a response and the design's columns ``needed``."""
    known = column_names(data)
    require_columns(data, known, schema.recipe.response_sources, "adapt needs the response")
    task, weights = (name if name in known else None for name in (schema.roles.task, schema.roles.weights))
    table = schema.read(data, [*schema.recipe.response_sources, *filter(None, [task, weights])], features)
    labels = [] if task is None else table.labels(task).keys
    if len(labels) > 1:
        raise DataError(
            f"adapt takes the rows of one task, but column {clip(task)!r} has {len(labels):,}: "
            f"{listing(labels, 4)}. Adapt to each in turn."
        )
    X, y = schema.recipe.X(table, allow_missing=True), schema.recipe.y(table, allow_missing=True)
    w = row_weights(table, weights) / (schema.mean_weight if weights else 1)
    complete = ~np.isnan(y + w + X[:, needed] @ np.ones(len(needed)))
    used = np.flatnonzero(complete & (w > 0))
    missing = {name: n for name, n in table.missing()[1].items() if name != task and not complete.all()}
    census = Census(len(y), missing, int(complete.sum()) - len(used), ())
    require_rows(census, len(used))
    return NovelRows(X[used], table.index[used], y[used], w[used], labels[0] if labels else None, census)
