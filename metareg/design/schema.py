"""What a fit knows of its data apart from the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.formula.evaluate import check_finite
from metareg.design.formula.recipe import RandomTerms, Recipe
from metareg.design.formula.response import successes_and_trials
from metareg.design.remarks.findings import Remark
from metareg.design.table.columns import Table, column_names, copy_table, labels_in, require_columns
from metareg.design.table.frames import LAYER, as_pandas
from metareg.design.table.matching import match
from metareg.design.table.values import Labels, as_numbers, key
from metareg.errors import DataError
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
    remarks: tuple[Remark, ...] = ()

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
        """New rows' predictors, and the columns ``also``."""
        self._require_offsets(data)
        others = [*self.recipe.sources, *also]
        return copy_table(data, self.recipe.plain, others, sparse=self.sparse, features=features, layer=self.layer)

    def _require_offsets(self, data: Any) -> None:
        if self.recipe.offsets:
            require_columns(data, column_names(data), self.recipe.offset_sources, "the offset needs it")

    def as_pandas(self, data: Any, *, whole: bool = False) -> pd.DataFrame:
        """New rows of any kind as a frame, for whoever reads them twice: a lazy table may give another order."""
        if not isinstance(data, pd.DataFrame):
            self._require_offsets(data)
            require_columns(data, column_names(data), [*self.recipe.plain, *self.recipe.sources], "the formula uses it")
        return as_pandas(data, [str(label) for label in self.columns], self.layer, whole=whole)

    def frame(self, table: Table) -> pd.DataFrame:
        """The fit's own copy of its rows, laid out as the caller's were."""
        frame = table.frame()[[str(label) for label in self.columns]].set_axis(self.columns.tolist(), axis=1)
        if self.layer is not None:
            frame.attrs[LAYER] = self.layer
        return frame

    def task_codes(self, labels: Labels) -> Ints:
        """The fit's number for each row's task; -1 where it is missing or unknown."""
        known = self.task_labels
        found = known.get_indexer(labels.levels) if known.dtype == labels.levels.dtype else None
        if found is None or (found < 0).any():
            found = match(labels.levels, [key(label) for label in known])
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
