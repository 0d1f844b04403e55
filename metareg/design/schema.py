"""What a fit knows of its data apart from the rows, and the arrays that it makes of any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.evaluate import check_finite
from metareg.design.recipe import Recipe
from metareg.design.spread import Spread, check_reach, measure
from metareg.design.table import Table, column_names, copy_table, labels_in, require_columns
from metareg.design.values import Labels, as_numbers, key
from metareg.errors import DataError


@dataclass(frozen=True)
class Roles:
    """The columns that are neither response nor predictor."""

    task: str
    weights: str | None = None
    folds: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.task, self.weights, self.folds) if name is not None]


@dataclass(frozen=True)
class Census:
    """The rows that were given, and why some were not used."""

    given: int
    missing: dict[str, int]
    """For each column with missing values, how many."""
    zero_weight: int
    lost_tasks: tuple[str, ...]


@dataclass(frozen=True)
class Schema:
    recipe: Recipe
    roles: Roles
    intercept: str
    """"task", "common" or "none"."""
    keep: Ints
    """The design's unpenalised columns."""
    task_labels: pd.Index
    sizes: Ints
    """Rows used, by task."""
    mean_weight: float
    census: Census
    columns: pd.Index
    """The labels of the columns that were used, in the data's order."""
    removed: tuple[str, ...]
    """Columns that the formula names only to leave them out."""
    sparse: bool

    @property
    def names(self) -> pd.Index:
        return self.recipe.names

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @property
    def n_free(self) -> int:
        """Rows, less the intercepts and the unpenalised terms."""
        return self.n - {"task": len(self.sizes), "common": 1, "none": 0}[self.intercept] - len(self.keep)

    def read(self, data: Any, also: list[str], features: Any = None) -> Table:
        """New rows' predictors, and the columns ``also``."""
        others = [*self.recipe.sources, *also]
        return copy_table(data, self.recipe.plain, others, sparse=self.sparse, features=features)

    def frame(self, table: Table) -> pd.DataFrame:
        """The fit's own copy of its rows, laid out as the caller's were."""
        return table.frame()[[str(label) for label in self.columns]].set_axis(self.columns.tolist(), axis=1)

    def task_codes(self, labels: Labels) -> Ints:
        """The fit's number for each row's task; -1 where it is missing or unknown."""
        known = self.task_labels
        found = known.get_indexer(labels.levels) if known.dtype == labels.levels.dtype else None
        if found is None or (found < 0).any():
            position = {key(label): at for at, label in enumerate(known)}
            found = np.array([position.get(level, -1) for level in labels.keys], dtype=int)
        return np.append(found, -1)[labels.codes]

    def known_tasks(self, data: Any) -> Ints:
        """Each new row's task; -1 where it is missing."""
        name = self.roles.task
        require_columns(data, column_names(data), [name], 'the task; level="common" predicts without it')
        labels = labels_in(data, name)
        codes = self.task_codes(labels)
        unseen = labels.levels[np.unique(labels.codes[(codes < 0) & (labels.codes >= 0)])]
        if len(unseen):
            raise DataError(
                f"The fit has not seen {listing(unseen, 3, 'or')} in the task column {clip(name)!r}. Give a few of "
                'its rows to fit.adapt(rows) and predict from that, or predict with level="common".'
            )
        return codes

    def novel_rows(self, data: Any, needed: Ints, features: Any = None) -> "NovelRows":
        """The rows of one new task that have a response and the design's columns ``needed``."""
        known = column_names(data)
        require_columns(data, known, self.recipe.response_sources, "adapt needs the response")
        task, weights = (name if name in known else None for name in (self.roles.task, self.roles.weights))
        table = self.read(data, [*self.recipe.response_sources, *filter(None, [task, weights])], features)
        labels = [] if task is None else table.labels(task).keys
        if len(labels) > 1:
            raise DataError(
                f"adapt takes the rows of one task, but column {clip(task)!r} has {len(labels):,}: "
                f"{listing(labels, 4)}. Adapt to each in turn."
            )
        X, y = self.recipe.X(table, allow_missing=True), self.recipe.y(table, allow_missing=True)
        w = row_weights(table, weights) / (self.mean_weight if weights else 1)
        complete = ~np.isnan(y + w + X[:, needed] @ np.ones(len(needed)))
        used = np.flatnonzero(complete & (w > 0))
        missing = {name: n for name, n in table.missing()[1].items() if name != task and not complete.all()}
        census = Census(len(y), missing, int(complete.sum()) - len(used), ())
        require_rows(census, len(used))
        return NovelRows(X[used], y[used], w[used], table.index[used], labels[0] if labels else None, census)


@dataclass(frozen=True)
class NovelRows:
    X: Any
    y: Floats
    weights: Floats
    """On the scale on which the training rows' mean is 1."""
    index: pd.Index
    label: str | None
    census: Census


@dataclass(frozen=True)
class Design:
    """The rows that a model is fitted to, in the caller's order and units. Never write to its arrays."""

    schema: Schema
    X: Any
    """(n, p): a Fortran-ordered array, or a CSR matrix if the model allowed sparse columns and got some."""
    y: Floats
    tasks: Ints
    weights: Floats
    """Positive, with mean 1."""
    folds: Ints | None
    """From the user's column, numbered from 0."""
    index: pd.Index

    @lazy
    def spread(self) -> Spread:
        return measure(self.X, self.tasks, self.weights, self.schema.intercept, self.schema.names)


def make_design(schema: Schema, table: Table, tasks: Ints | None = None) -> Design:
    """The arrays for a table of usable rows."""
    roles = schema.roles
    if tasks is None:
        tasks = schema.task_codes(table.labels(roles.task))
    folds = None if roles.folds is None else table.labels(roles.folds).codes
    y = schema.recipe.y(table)
    check_reach(np.abs(y).max(initial=0, keepdims=True), [schema.recipe.response_name])
    weights = row_weights(table, roles.weights) / schema.mean_weight
    return Design(schema, schema.recipe.X(table), y, tasks, weights, folds, table.index)


def row_weights(table: Table, name: str | None) -> Floats:
    if name is None:
        return np.ones(len(table.index))
    weights = as_numbers(table.column(name), name, table.index)
    check_finite(weights, f"The weight {name}", table.index, allow_missing=True)
    negative = np.flatnonzero(weights < 0)
    if len(negative):
        raise DataError(
            f"The weight {clip(name)} is {weights[negative[0]]:g} in row {clip(table.index[negative[0]])}. "
            "Weights must not be negative."
        )
    return weights


def usable_rows(table: Table, roles: Roles) -> tuple[Ints, Census]:
    """The positions of the rows with no missing value and a positive weight."""
    lacking, missing = table.missing()
    weightless: Bools = ~lacking & (row_weights(table, roles.weights) == 0)
    return np.flatnonzero(~lacking & ~weightless), Census(len(lacking), missing, int(weightless.sum()), ())


def require_rows(census: Census, used: int) -> None:
    if used:
        return
    if not census.given:
        raise DataError("The data have no rows.")
    if census.zero_weight:
        raise DataError("No rows are left: every complete row has a weight of 0.")
    worst = sorted(census.missing, key=lambda name: -census.missing[name])
    raise DataError(
        f"No rows are left: each of the {count(census.given, 'row')} lacks a value, in "
        f"{listing([f'{clip(name, 30)} ({census.missing[name]:,})' for name in worst], 4)}. "
        "Fill them in, or leave such a column out with . - name."
    )
