"""The reference grid: every combination of the factors' levels, with each number at its mean or where it is put."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import clip, listing, suggestion
from metareg.design.formula.evaluate import columns_in
from metareg.design.formula.recipe import Recipe
from metareg.design.schema import Schema, usable_rows
from metareg.design.syntax import parse_expression
from metareg.design.table.columns import Table
from metareg.design.table.matching import match
from metareg.design.table.values import as_numbers, key
from metareg.errors import DataError, FormulaError, LimitError, OptionError
from metareg.models.fitted import Fitted

MAX_CELLS = 10_000
_MAX_ENTRIES = 5 * 10**7  # of the grid's design matrix: 400 MB


@dataclass(frozen=True, eq=False)
class Axis:
    """The values that one column of the data takes in the grid."""

    values: pd.Index
    is_number: bool
    """Whether it could take others between them."""
    is_mean: bool = False


@dataclass(frozen=True, eq=False)
class Variables:
    """The columns of the data behind a fit's fixed part, and the rows that it used."""

    schema: Schema
    table: Table

    @classmethod
    def of(cls, fit: Fitted) -> Self:
        if fit.table is None:
            raise OptionError(
                "Marginal means need the training rows for their grid, and the fit holds none: it was saved with "
                "data=False, or fitted to a Dask DataFrame. Refit with update(data=...) on a table in memory."
            )
        return cls(fit.schema, fit.table.only(usable_rows(fit.table, fit.schema.roles)[0]))

    @lazy
    def sources(self) -> list[tuple[str, ...]]:
        """For each of the design's columns, those of the data that it is made from."""
        every = _sources_by_column(self.schema.recipe)
        return every if self.schema.subset is None else [every[at] for at in self.schema.subset]

    def behind(self, index: Sequence[int] | Ints) -> list[str]:
        return list(dict.fromkeys(name for at in index for name in self.sources[at]))

    @lazy
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.behind(range(len(self.sources))), *self.schema.recipe.offset_sources]))

    def named(self, option: str, given: Any) -> list[str]:
        """The columns that an argument names: by themselves, or as the formula has them, as in "C(a):b"."""
        if given is None:
            return []
        spelt = {v.text: columns_in(parse_expression(v.text)) for v in self.schema.recipe.variables}
        found: list[str] = []
        for entry in map(str, given if isinstance(given, list | tuple | pd.Index) else [given]):
            whole = entry in self.names or entry in spelt
            for part in [entry] if whole else map(str.strip, re.split(r"[:*]", entry)):
                if part not in self.names and len(spelt.get(part, ())) != 1:
                    raise OptionError(
                        f"{option} names {clip(part)!r}, which is not among the fit's fixed predictors."
                        + suggestion(part, self.names)
                    )
                found.append(part if part in self.names else spelt[part][0])
        return list(dict.fromkeys(found))

    def numbers(self, name: str) -> Floats:
        return as_numbers(self.table.column(name), name, self.table.index)

    def is_number(self, name: str) -> bool:
        """Not so for numbers that the formula reads as a level each."""
        recipe = self.schema.recipe
        if not recipe.numeric.get(name, name in self.table.names):
            return False
        factors = [v for v in recipe.variables if v.levels and name in columns_in(parse_expression(v.text))]
        return not any(len(v.levels or ()) == len(np.unique(self.numbers(name))) for v in factors)

    def axis(self, name: str, given: Any = None) -> Axis:
        """As in emmeans, a number with just two values takes both, like a factor."""
        wanted = None if given is None else list(given) if pd.api.types.is_list_like(given) else [given]
        if wanted == []:
            raise OptionError(f"at gives {clip(name)} no value.")
        if not self.is_number(name):
            levels = self.table.labels(name).levels
            return Axis(levels if wanted is None else levels[pd.unique(places(name, wanted, levels))], False)
        if wanted is not None:
            if not all(isinstance(v, int | float | np.number | np.bool_) and np.isfinite(v) for v in wanted):
                raise OptionError(f"at must give finite numbers for {clip(name)}, not {listing(map(repr, wanted), 4)}.")
            return Axis(pd.Index(np.array(wanted, dtype=float)).unique(), True)
        x = self.numbers(name)
        ends = np.unique([x.min(), x.max()])
        if not np.isin(x, ends).all():
            return Axis(pd.Index([x.mean()]), True, True)
        return Axis(pd.Index(ends.astype(bool) if self.table.column(name).dtype == bool else ends), True)

    def rows_with(self, rows: Ints, values: Mapping[str, Any]) -> Table:
        """Some rows of the data, with other ``values`` in some columns."""
        table = self.table.take(rows)
        block = table.block if isinstance(table.block, np.ndarray) else np.asfortranarray(table.block.toarray())
        for at, name in enumerate(table.names):
            if name in values:
                block[:, at] = values[name]
        others = {name: pd.Index(values[name]) if name in values else own for name, own in table.others.items()}
        return replace(table, index=pd.RangeIndex(len(rows)), block=block, others=others)


def places(name: str, wanted: Sequence[Any], levels: pd.Index) -> Ints:
    """Where each of ``wanted`` is among a factor's ``levels``."""
    keys = [key(level) for level in levels]
    found = match(wanted, keys)
    for at in np.flatnonzero(found < 0).tolist():
        raise OptionError(f"{clip(name)} has no level {clip(wanted[at])!r}; it has {listing(keys, 8)}.")
    return found


def _sources_by_column(recipe: Recipe) -> list[tuple[str, ...]]:
    sources: list[tuple[str, ...]] = [()] * len(recipe.names)
    read = [columns_in(parse_expression(variable.text)) for variable in recipe.variables]
    starts = {p.start: tuple(dict.fromkeys(name for at in p.variables for name in read[at])) for p in recipe.products}
    starts |= {int(at): (name,) for at, name in zip(recipe.plain_at, recipe.plain, strict=True)}
    for at in range(len(sources) - recipe.n_features):
        sources[at] = starts.get(at, sources[at - 1])
    return sources


@dataclass(frozen=True, eq=False)
class Grid:
    """A cell for each combination of the ``shown`` axes, the first varying fastest. The others are averaged over."""

    variables: Variables
    axes: dict[str, Axis]
    shown: tuple[str, ...]
    columns: Ints
    """The design's columns that matter: the support, the unpenalised ones, and those that a named variable makes."""

    @classmethod
    def of(cls, fit: Fitted, variables: Variables, shown: Sequence[str], at: Mapping[str, Any], also: str = "") -> Self:
        named = {*shown, *at, also}
        reading = [j for j, sources in enumerate(variables.sources) if named.intersection(sources)]
        columns = np.unique(np.concatenate([fit.common[0], fit.unpenalised_columns, reading]).astype(int))
        names = dict.fromkeys([*shown, *variables.behind(columns), *fit.schema.recipe.offset_sources])
        grid = cls(variables, {name: variables.axis(name, at.get(name)) for name in names}, tuple(shown), columns)
        if (size := grid.size(shown)) > MAX_CELLS:
            raise LimitError(f"That makes {size:,} means, past the limit of {MAX_CELLS:,}. Choose levels with at=.")
        return grid

    def size(self, names: Sequence[str]) -> int:
        return math.prod(len(self.axes[name].values) for name in names)

    def _codes(self, names: Sequence[str]) -> dict[str, Ints]:
        shape = [len(self.axes[name].values) for name in names]
        codes = np.unravel_index(np.arange(self.size(names)), shape, order="F") if names else ()
        return dict(zip(names, codes, strict=True))

    @property
    def cells(self) -> pd.DataFrame:
        values = {name: self.axes[name].values[codes] for name, codes in self._codes(self.shown).items()}
        return pd.DataFrame(values, pd.RangeIndex(self.size(self.shown)))

    def averaged(self, sources: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in sources if name not in self.shown and len(self.axes[name].values) > 1)

    def weights(self, slope_of: str | None = None) -> tuple[Floats, Floats]:
        """For each cell, its weights on the intercept and on ``columns``, and its offset; or their slopes.

        A column is averaged over only the axes that it reads, so many factors cost their sum and not their product.
        """
        recipe, cells = self.variables.schema.recipe, self.size(self.shown)
        by_column = [self.averaged(self.variables.sources[j]) for j in self.columns]
        by_offset = self.averaged(recipe.offset_sources)
        sets = list(dict.fromkeys([by_offset, *by_column]))
        sizes = [cells * self.size(names) for names in sets]
        if sum(sizes) * len(recipe.names) > _MAX_ENTRIES:
            raise LimitError(f"The grid has {sum(sizes):,} rows, too many for this design. Choose levels with at=.")
        parts = [self._codes([*self.shown, *names]) for names in sets]
        values = {
            name: axis.values[
                np.concatenate([p.get(name, np.zeros(n, int)) for p, n in zip(parts, sizes, strict=True)])
            ]
            for name, axis in self.axes.items()
        }
        rows = self._evaluate(values, sum(sizes)) if slope_of is None else self._slopes(values, sum(sizes), slope_of)
        means = [part.reshape(-1, cells, rows.shape[1]).mean(axis=0) for part in np.split(rows, np.cumsum(sizes)[:-1])]
        slopes = [means[sets.index(names)][:, at] for at, names in enumerate(by_column)]
        return np.column_stack([np.full(cells, float(slope_of is None)), *slopes]), means[0][:, -1]

    def _evaluate(self, values: Mapping[str, Any], n: int) -> Floats:
        """``columns`` and then the offset."""
        schema, table = self.variables.schema, self.variables.rows_with(np.zeros(n, dtype=int), values)
        try:
            X, offset = schema.recipe.X(table), schema.recipe.offset(table)
        except (DataError, FormulaError) as error:
            fault = re.sub(r" in row \d+.*", ".", str(error))
            raise OptionError(f"The formula has no value on this grid. {fault} Choose other values with at=.") from None
        own = self.columns if schema.subset is None else schema.subset[self.columns]
        return np.column_stack([X[:, own], np.zeros(n) if offset is None else offset])

    def _slopes(self, values: Mapping[str, Any], n: int, name: str) -> Floats:
        """By differences, which stay within the data's range if the point does: a spline ends there."""
        data, x = self.variables.numbers(name), values[name].to_numpy()
        step = np.full(n, 1e-5 * (np.ptp(data) or 1.0))
        if data.min() > 0:  # it may be under a logarithm
            step = np.where(x > 0, np.minimum(step, 1e-3 * x), step)
        low = np.where(x >= data.min(), np.maximum(x - step, data.min()), x - step)
        high = np.where(x <= data.max(), np.minimum(x + step, data.max()), x + step)
        high = np.where(high > low, high, low + step)
        return (self._evaluate({**values, name: high}, n) - self._evaluate({**values, name: low}, n)) / (high - low)[
            :, None
        ]
