"""Rows as arrays: the Design that a model is fitted to, rows to predict, and a new task's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._moments import group_moments
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, listing
from metareg.design.formula.recipe import Recipe, Variable
from metareg.design.formula.response import check_range, stated_trials, successes_and_trials
from metareg.design.levels import Levels, labels_of
from metareg.design.noise_coding import checked_gaps, read_times
from metareg.design.schema import Census, Roles, Schema, prior_weights, require_rows, row_weights
from metareg.design.spread import Spread, check_reach, measure, require_variation
from metareg.design.table.columns import Table, column_names, require_columns
from metareg.design.table.values import key
from metareg.errors import DataError
from metareg.families import get_family
from metareg.groupings import Grouping, Pattern
from metareg.intercepts import Intercept
from metareg.noise import Noise

# A predictor counts as a grouping's own when it varies within its levels by less than this share of what chance gives.
_BETWEEN = 0.1


@dataclass(frozen=True, eq=False)
class Cases:
    """What a prediction needs of some rows, in the caller's order and units. Never write to its arrays."""

    X: Any
    """(n, p): an array, or a CSR matrix if the model allowed sparse columns and got some."""
    index: pd.Index
    offset: Floats | None = field(default=None, kw_only=True)
    """A part of the linear predictor that is known, and not fitted."""
    Z: Floats | None = field(default=None, kw_only=True)
    """(n, q): the columns of the formula's bar terms."""
    trials: Floats | None = field(default=None, kw_only=True)
    """How many trials a proportion is of, where the rows say so."""
    others: tuple[Grouping, ...] = field(default=(), kw_only=True)
    """The groupings beside the task."""
    noise: Noise | None = field(default=None, kw_only=True)

    def cases_at(self, rows: Ints) -> "Cases":
        X = self.X.T.take(rows, axis=1).T if isinstance(self.X, np.ndarray) else self.X[rows]
        extras = {"offset": self.offset, "Z": self.Z, "trials": self.trials}
        taken: dict[str, Any] = {name: None if values is None else values[rows] for name, values in extras.items()}
        others, noise = tuple(each.at(rows) for each in self.others), self.noise and self.noise.at(rows)
        return Cases(X, self.index[rows], others=others, noise=noise, **taken)

    def knowing(self, used: Sequence[bool]) -> Self:
        """With the levels of the other groupings unknown, but for those that are ``used``."""
        unknown = np.full(len(self.index), -1)
        pairs = zip(self.others, used, strict=True)
        return replace(self, others=tuple(each if use else replace(each, codes=unknown) for each, use in pairs))


@dataclass(frozen=True, eq=False)
class NovelRows(Cases):
    y: Floats
    weights: Floats
    """On the scale on which the training rows' mean is 1."""
    label: str | None
    census: Census
    tasks: Ints | None = None
    """For the rows of many tasks, each row's place in ``task_labels``. Every task has a row."""
    task_labels: pd.Index | None = None
    levels: tuple[Levels, ...] | None = None
    """The other groupings' levels, with those that only these rows have."""

    @property
    def net(self) -> "NovelRows":
        """With the offset taken from the response, which for a Gaussian model is the same problem."""
        return self if self.offset is None else replace(self, y=self.y - self.offset, offset=None)

    def each_task(self) -> list["NovelRows"]:
        """The rows of each of many tasks, in the order of ``task_labels``."""
        if self.tasks is None or self.task_labels is None:
            return [self]
        groups = np.split(np.argsort(self.tasks, kind="stable"), np.cumsum(np.bincount(self.tasks))[:-1])
        return [
            NovelRows(y=self.y[at], weights=self.weights[at], label=key(label), census=Census(len(at), {}, 0, ()),
                      levels=self.levels, **vars(self.cases_at(at)))
            for label, at in zip(self.task_labels, groups, strict=True)
        ]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Design(Cases):
    """The rows that a model is fitted to. A dense X is Fortran-ordered."""

    schema: Schema
    y: Floats
    tasks: Ints
    weights: Floats
    """Positive, with mean 1."""
    folds: Ints | None
    """From the user's column, numbered from 0."""
    unused: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """Some of the caller's other columns, which may label a grouping that was left out. They are never saved."""

    @lazy
    def homes(self) -> Ints:
        """For each column, the place of the coarsest grouping within whose levels it hardly varies; or -1.

        Such a column has only as many observations as that grouping has levels.
        """
        schema, homes = self.schema, np.full(self.X.shape[1], -1)
        for k in sorted(range(len(schema.groupings)), key=lambda k: -schema.groupings[k].count):
            levels = schema.groupings[k]
            within = group_moments(self.X, self.codes[k], self.weights, len(levels.sizes))[1]
            homes[within < _BETWEEN * (schema.n - levels.count) * self.spread.sd**2] = k
        return homes

    @lazy
    def spread(self) -> Spread:
        return measure(self.X, self.tasks, self.weights, self.schema.intercept, self.schema.names)

    @property
    def net(self) -> "Design":
        """With the offset taken from the response, which for a Gaussian model is the same problem."""
        return self if self.offset is None else self._net

    @lazy
    def _net(self) -> "Design":
        assert self.offset is not None
        return replace(self, y=self.y - self.offset, offset=None)

    @property
    def counts(self) -> Floats:
        """The prior weights in their own units: for a binomial response, the trials."""
        return self.weights * self.schema.mean_weight

    @property
    def repeats(self) -> Floats | None:
        """How many rows each stands for, outside the Gaussian family. None where each is one."""
        if self.schema.roles.weights is None or self.schema.distribution.linear:
            return None
        return self.counts if self.trials is None else self.counts / self.trials

    @property
    def codes(self) -> list[Ints]:
        """Each row's level in each grouping, the task first."""
        return [self.tasks, *(each.codes for each in self.others)]

    @property
    def units(self) -> Ints:
        """Each row's level of ``Schema.unit``, numbered from 0 without a gap."""
        return np.unique(self.codes[self.schema.unit], return_inverse=True)[1] if self.schema.unit else self.tasks

    def check_response(self) -> None:
        names = pd.Index([self.schema.recipe.response_name])
        y = self.net.y if self.schema.distribution.linear else self.y
        spread = measure(y[:, None], self.tasks, self.weights, self.schema.intercept, names)
        require_variation(self.schema, spread, names[0])

    def rows(self, chosen: Bools) -> "Design":
        """Some of the rows. Tasks and folds that are left are numbered afresh; all else keeps its coding."""
        at = np.flatnonzero(chosen)
        present, tasks = np.unique(self.tasks[at], return_inverse=True)
        mean_weight = float(self.weights[at].mean())
        schema = replace(
            self.schema,
            task_labels=self.schema.task_labels[present],
            sizes=np.bincount(tasks),
            mean_weight=self.schema.mean_weight * mean_weight,
            census=Census(len(at), {}, 0, ()),
            others=tuple(
                replace(levels, sizes=np.bincount(each.codes[at], minlength=each.n_levels))
                for levels, each in zip(self.schema.others, self.others, strict=True)
            ),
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
        tasks = schema.task_codes(labels_of(table, roles.groups[0]))
    folds = None if roles.folds is None else table.labels(roles.folds).codes
    y = _response(schema, table, roles)
    check_reach(np.abs(y).max(initial=0, keepdims=True), [schema.recipe.response_name])
    weights = prior_weights(table, roles) / schema.mean_weight
    cases = _cases(schema, table, False)
    if cases.offset is not None:
        check_reach(np.abs(cases.offset).max(initial=1, keepdims=True), ["The offset"])
    if cases.Z is not None and schema.random is not None:
        check_reach(np.abs(cases.Z.T, order="C").max(axis=1, initial=0), schema.random.names)
    cases = replace(cases, noise=cases.noise and replace(cases.noise, series=tasks))
    return Design(schema=schema, y=y, tasks=tasks, weights=weights, folds=folds, **vars(cases))


def _response(schema: Schema, table: Table, roles: Roles, allow_missing: bool = False) -> Floats:
    y = schema.recipe.y(table, allow_missing)
    has_trials = roles.weights is not None or roles.trials is not None
    check_range(schema.distribution, y, schema.recipe.response_name, table.index, has_trials)
    return y


def _trial_columns(schema: Schema) -> list[str]:
    if schema.roles.trials is not None:
        return schema.recipe.response_sources
    return [schema.roles.weights] if schema.has_trials and schema.roles.weights is not None else []


def _cases(schema: Schema, table: Table, allow_missing: bool) -> Cases:
    recipe, roles, trials = schema.recipe, schema.roles, None
    if roles.trials is not None and allow_missing:
        trials = stated_trials(roles.trials, table)
    if trials is None and (columns := _trial_columns(schema)) and all(name in table.others for name in columns):
        trials = successes_and_trials(roles.trials, table)[1] if roles.trials else row_weights(table, roles.weights)
    X, Z, offset = (part(table, allow_missing) for part in (recipe.X, recipe.Z, recipe.offset))
    others = tuple(
        Grouping(
            levels.codes(labels_of(table, levels.columns)),
            len(levels.labels),
            recipe.columns_of(terms, table, allow_missing),
            Pattern(terms.blocks),
        )
        for levels, terms in zip(schema.others, recipe.others, strict=True)
    )
    noise = None
    if schema.noise is not None:
        times = None if roles.serial is None else read_times(table, roles.serial)[0]
        noise = schema.noise.noise(noise_columns(recipe, table, allow_missing), times)
    return Cases(X, table.index, offset=offset, Z=Z, trials=trials, others=others, noise=noise)


def noise_columns(recipe: Recipe, table: Table, allow_missing: bool = False) -> Floats:
    """A noise formula's, after its intercept."""
    if recipe.noise is None:
        return np.empty((len(table.index), 0))
    return recipe.columns_of(recipe.noise, table, allow_missing)[:, 1:]


def plain_design(
    X: Floats, y: Floats, tasks: Ints, names: list[str], intercept: Intercept = Intercept.TASK, family: str = "gaussian"
) -> Design:
    """Of arrays that need no coding, such as simulated ones. A binomial ``y`` is 0 or 1."""
    classes = pd.Index([0, 1]) if get_family(family).has_trials else None
    n, labels, sizes = len(y), pd.Index(names), np.bincount(tasks)
    recipe = Recipe(Variable("y"), "y", classes, labels, tuple(names), np.arange(len(names)), (), (), 0, {}, {})
    schema = Schema(
        recipe, Roles("task"), intercept, np.empty(0, dtype=int), pd.RangeIndex(len(sizes)), sizes, 1.0,
        Census(n, {}, 0, ()), labels, (), False, family=family,
    )  # fmt: skip
    return Design(np.asfortranarray(X), pd.RangeIndex(n), schema, y, tasks, np.ones(n), None)


def new_cases(schema: Schema, data: Any, features: Any = None) -> Cases:
    """Rows to predict. A missing value stays NaN."""
    known = column_names(data)
    return _cases(schema, schema.read(data, [name for name in _trial_columns(schema) if name in known], features), True)


def novel_rows(schema: Schema, data: Any, needed: Ints, features: Any = None, *, many: bool = False) -> NovelRows:
    """The rows of one new task, or of ``many``, that have a response and the design's columns ``needed``."""
    known = column_names(data)
    require_columns(data, known, schema.recipe.response_sources, "adapt needs the response")
    require_columns(data, known, schema.further_columns, "the model's random part or noise reads it")
    labels = schema.task_labels_in(data, "it says which new task a row belongs to" if many else None)
    task, weights = schema.roles.groups[0], schema.roles.weights if schema.roles.weights in known else None
    also = [*schema.recipe.response_sources, *(task if labels else ()), *filter(None, [weights])]
    table = schema.read(data, also, features)
    schema = replace(schema, others=tuple(each.with_unseen(labels_of(table, each.columns)) for each in schema.others))
    names = [] if labels is None else labels.keys
    if len(names) > 1 and not many:
        raise DataError(
            f"adapt takes the rows of one task, but column {clip(schema.roles.task)!r} has {len(names):,}: "
            f"{listing(names, 4)}. Adapt to each in turn."
        )
    roles = replace(schema.roles, weights=weights)
    cases, y = _cases(schema, table, True), _response(schema, table, roles, True)
    # Without their column, Gaussian weights are the average one, and other families' rows count once.
    average = weights is None and schema.distribution.linear
    w = prior_weights(table, roles) / (1 if average else schema.mean_weight)
    extras = [part for part in (cases.offset, cases.Z) if part is not None]
    extras += [np.where(each.codes < 0, np.nan, each.Z.sum(axis=1)) for each in cases.others]
    if cases.noise is not None:
        extras += [part for part in (cases.noise.columns, cases.noise.times) if part is not None]
    parts = [np.where(w == 0, 0, y), w, cases.X[:, needed] @ np.ones(len(needed)), *extras]
    complete = ~np.isnan(np.column_stack(parts)).any(axis=1)
    if many and labels is not None:
        complete &= labels.codes >= 0
    used = np.flatnonzero(complete & (w > 0))
    missing = {name: n for name, n in table.missing()[1].items() if (many or name not in task) and not complete.all()}
    census = Census(len(y), missing, int(complete.sum()) - len(used), ())
    require_rows(census, len(used))
    label = names[0] if len(names) == 1 else None
    cases = cases.cases_at(used)
    if cases.noise is not None and roles.serial is not None:
        series = labels.codes[used] if many and labels else np.zeros(len(used), dtype=int)
        checked_gaps(replace(cases.noise, series=series), table.take(used), roles.serial, labels and labels.levels)
    rows = NovelRows(y=y[used], weights=w[used], label=label, census=census, levels=schema.others, **vars(cases))
    if not many or labels is None:
        return rows
    present, tasks = np.unique(labels.codes[used], return_inverse=True)
    census = replace(census, lost_tasks=tuple(map(key, labels.levels.delete(present))))
    return replace(rows, census=census, tasks=tasks, task_labels=labels.levels[present].rename(schema.task_labels.name))
