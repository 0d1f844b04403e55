"""What a fit knows of its data apart from the rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.formula.evaluate import check_finite
from metareg.design.formula.recipe import RandomTerms, Recipe
from metareg.design.formula.response import successes_and_trials
from metareg.design.levels import Group, Levels, labels_of
from metareg.design.noise_coding import NoiseCoding
from metareg.design.remarks.findings import Remark
from metareg.design.table.columns import Table, column_names, copy_table, require_columns
from metareg.design.table.frames import LAYER, as_pandas
from metareg.design.table.matching import match
from metareg.design.table.values import Labels, as_numbers
from metareg.errors import DataError, MetaregWarning, OptionError
from metareg.families import Family, get_family
from metareg.intercepts import Intercept


@dataclass(frozen=True)
class Roles:
    """The columns that are neither response nor predictor."""

    task: str
    weights: str | None = None
    folds: str | None = None
    trials: str | None = None
    """The response, if it is a ``cbind()``, whose trials multiply the weights."""
    task_parts: Group = ()
    """Where the task is a combination of columns, those; ``task`` then joins their names."""
    others: tuple[Group, ...] = ()
    """The groupings beside the task."""
    serial: str | None = None

    @property
    def groups(self) -> tuple[Group, ...]:
        return (self.task_parts or (self.task,), *self.others)

    @property
    def columns(self) -> list[str]:
        names = [*(name for group in self.groups for name in group), self.weights, self.folds]
        return list(dict.fromkeys(name for name in names if name is not None))


@dataclass(frozen=True)
class Census:
    """The rows that were given, and why some were not used."""

    given: int
    missing: dict[str, int]
    """For each column with missing values, how many."""
    zero_weight: int
    lost_tasks: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Schema:
    recipe: Recipe
    roles: Roles
    intercept: Intercept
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
    subset: Ints | None = None
    """The recipe's columns that the design holds, if not all."""
    family: str = "gaussian"
    layer: str | None = None
    """The matrix that an AnnData's genes are read from, if not its X."""
    remarks: Sequence[Remark] = ()
    others: tuple[Levels, ...] = ()
    """Of the groupings beside the task."""
    nesting: tuple[tuple[int, int], ...] = ()
    """The places in ``groupings`` of each inner one and an outer one that holds it. Other pairs are crossed."""
    noise: NoiseCoding | None = None

    @lazy
    def groupings(self) -> tuple[Levels, ...]:
        """The task first."""
        return (Levels(self.roles.groups[0], self.task_labels, self.sizes), *self.others)

    def place_of(self, option: str, name: object) -> int:
        """Among ``groupings``. In ``a/b`` the inner one answers to b, and to a:b as well as b:a."""
        groups = self.roles.groups
        for matches in (
            lambda group: set(str(name).split(":")) == set(group) or (name,) == group,
            lambda group: group[0] == name,
        ):
            if len(found := [k for k, group in enumerate(groups) if matches(group)]) == 1:
                return found[0]
        known = listing([repr(each.name) for each in self.groupings], 10)
        raise OptionError(f"{option} names {clip(name)!r}, which is no grouping. This fit has {known}.")

    def seeing(self, levels: tuple[Levels, ...] | None) -> "Schema":
        """For a model of new rows, which may have brought the other groupings further ``levels``."""
        return self if levels is None else replace(self, others=levels)

    @property
    def is_tied(self) -> bool:
        """Whether rows depend on each other, or differ in noise, by more than the task's effects."""
        return bool(self.others) or self.noise is not None

    @property
    def unit(self) -> int:
        """The place of what is independent, and so is left out for an error and kept whole in a fold.

        That is the outermost grouping that holds the task.
        """
        return min([0, *(outer for inner, outer in self.nesting if inner == 0)], key=lambda k: self.groupings[k].count)

    @property
    def outermost(self) -> list[int]:
        """The places of the groupings that are nested in no other."""
        return sorted(set(range(len(self.others) + 1)).difference(inner for inner, _ in self.nesting))

    @property
    def is_crossed(self) -> bool:
        """Whether some grouping ties the units together."""
        return len(self.outermost) > 1

    @property
    def random(self) -> RandomTerms | None:
        """What the formula's bar terms ask for."""
        random = self.recipe.random
        return random if random is None or self.subset is None else random.among(self.subset)

    @property
    def distribution(self) -> Family:
        """The family, before any parameter of its own is fitted."""
        return get_family(self.family)

    @property
    def has_trials(self) -> bool:
        """Whether the response is a share of several trials in a row, which the prior weights then count."""
        return self.distribution.has_trials and self.recipe.classes is None

    @property
    def may_be_overdispersed(self) -> bool:
        """Whether rows can vary more than their family allows. A single trial cannot."""
        return self.distribution.mean_sets_noise and (self.has_trials or not self.distribution.has_trials)

    @property
    def names(self) -> pd.Index:
        """Of the design's columns."""
        return self.recipe.names if self.subset is None else self.recipe.names[self.subset]

    @property
    def terms(self) -> pd.Index:
        """For each of the design's columns, the name of its term."""
        return self.recipe.terms if self.subset is None else self.recipe.terms[self.subset]

    def with_columns(self, at: Ints) -> "Schema":
        keep = np.flatnonzero(np.isin(at, self.keep)) if len(self.keep) else self.keep
        return replace(self, keep=keep, subset=at if self.subset is None else self.subset[at])

    @property
    def n(self) -> int:
        return int(self.sizes.sum())

    @property
    def n_free(self) -> int:
        """Rows, less the intercepts and the unpenalised terms."""
        return self.n - self.intercept.count(len(self.sizes)) - len(self.keep)

    def read(self, data: Any, also: list[str], features: Any = None) -> Table:
        """New rows' predictors, and the columns ``also``.

        One that only the random part or the noise reads may be absent, and is then missing throughout.
        """
        self._require_offsets(data)
        needed, known = [*self.recipe.fixed_sources, *also], set(column_names(data))
        further = [name for name in self.further_columns if name not in needed and name not in self.recipe.plain]
        others = [*needed, *(name for name in self.further_columns if name in known)]
        table = copy_table(
            data,
            self.recipe.plain,
            list(dict.fromkeys(others)),
            sparse=self.sparse,
            features=features,
            layer=self.layer,
        )
        blank = {name: pd.Index(np.full(len(table.index), np.nan)) for name in further if name not in known}
        return replace(table, others=table.others | blank)

    @property
    def further_columns(self) -> list[str]:
        """What the random slopes, the other groupings and the noise read."""
        slopes = [name for name in self.recipe.sources if name not in self.recipe.fixed_sources]
        labels = [name for group in self.roles.others for name in group]
        return list(dict.fromkeys([*slopes, *labels, *filter(None, [self.roles.serial])]))

    def require_further(self, data: Any, used: Sequence[bool], interval: bool, new_row: bool) -> None:
        """Check for those of ``further_columns`` that a prediction from the ``used`` groupings needs."""
        recipe, known, serial = self.recipe, column_names(data), self.roles.serial
        for group, use in zip(self.roles.others, used[1:], strict=True):
            require_columns(data, known, group * use, "a grouping; level= takes a list of those to use")
        for terms, use in zip((recipe.random, *recipe.others), used, strict=True):
            require_columns(data, known, terms.sources if terms and (use or interval) else [], "a random slope")
        forecast = serial is not None and used[0]
        require_columns(data, known, [serial] if serial and forecast else [], "the time; a forecast needs it")
        if recipe.noise is not None and (forecast or (interval and new_row)):
            require_columns(data, known, recipe.noise.sources, "the noise formula uses it")

    def _require_offsets(self, data: Any) -> None:
        if self.recipe.offsets:
            require_columns(data, column_names(data), self.recipe.offset_sources, "the offset needs it")

    def as_pandas(self, data: Any, *, whole: bool = False) -> pd.DataFrame:
        """New rows of any kind as a frame, for whoever reads them twice: a lazy table may give another order."""
        if not isinstance(data, pd.DataFrame):
            self._require_offsets(data)
            require_columns(
                data, column_names(data), [*self.recipe.plain, *self.recipe.fixed_sources], "the formula uses it"
            )
        return as_pandas(data, [str(label) for label in self.columns], self.layer, whole=whole)

    def frame(self, table: Table) -> pd.DataFrame:
        """The fit's own copy of its rows, laid out as the caller's were."""
        frame = table.frame()[[str(label) for label in self.columns]].set_axis(self.columns.tolist(), axis=1)
        if self.layer is not None:
            frame.attrs[LAYER] = self.layer
        return frame

    def task_codes(self, labels: Labels) -> Ints:
        """The fit's number for each row's task; -1 where it is missing or unknown."""
        return self.groupings[0].codes(labels)

    def task_labels_in(self, data: Any, role: str | None = None) -> Labels | None:
        """Each row's task. None where the data do not say, unless it has a ``role``, which makes that an error."""
        group, known = self.roles.groups[0], column_names(data)
        if role is None and not set(group) <= set(known):
            return None
        require_columns(data, known, group, role or "")
        return labels_of(copy_table(data, [], list(group)), group)

    def known_tasks(self, data: Any) -> Ints:
        """Each new row's task; -1 where it is missing."""
        name, labels = self.roles.task, self.task_labels_in(data, 'the task; level="common" predicts without it')
        assert labels is not None
        codes = self.task_codes(labels)
        unseen = self.groupings[0].unseen(labels) if (codes < 0).any() else []
        if len(unseen) and (match(unseen, self.census.lost_tasks) >= 0).all():
            if ((codes < 0) & (labels.codes >= 0) & ~self.read(data, []).missing()[0]).any():
                text = f"No usable row was left of {listing(unseen, 3, 'or')} in {clip(name)!r}, so predictions there"
                warnings.warn(f'{text} are NaN. level="common" gives some.', MetaregWarning, stacklevel=3)
            return codes
        if len(unseen):
            raise DataError(
                f"The fit has not seen {listing(unseen, 3, 'or')} in the task column {clip(name)!r}. Give a few of "
                'its rows to fit.adapt(rows) and predict from that, or predict with level="common".'
            )
        return codes


def prior_weights(table: Table, roles: Roles) -> Floats:
    """The caller's weights, times a ``cbind()``'s trials."""
    weights = row_weights(table, roles.weights)
    return weights if roles.trials is None else weights * successes_and_trials(roles.trials, table)[1]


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
    weightless: Bools = ~lacking & (prior_weights(table, roles) == 0)
    return np.flatnonzero(~lacking & ~weightless), Census(len(lacking), missing, int(weightless.sum()), ())


def require_rows(census: Census, used: int) -> None:
    if used:
        return
    if not census.given:
        raise DataError("The data have no rows.")
    if census.zero_weight:
        raise DataError("No rows are left: every complete row has a weight of 0, or no trials.")
    worst = sorted(census.missing, key=lambda name: -census.missing[name])
    raise DataError(
        f"No rows are left: each of the {count(census.given, 'row')} lacks a value, in "
        f"{listing([f'{clip(name, 30)} ({census.missing[name]:,})' for name in worst], 4)}. "
        "Fill them in, or leave such a column out with . - name."
    )
