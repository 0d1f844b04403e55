"""What in a table can be fitted, but is probably not what its owner meant.

Each search screens all columns by something cheap, and looks closely at the few that are left.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.formula import Formula, factor_columns, spell_factor
from metareg.design.recipe import Recipe
from metareg.design.syntax import Node, quote
from metareg.design.table import Table
from metareg.design.values import Labels, as_numbers, holds_plain_numbers, key, spells_number

# As surveys and instruments write "missing": runs of nines, their neighbours, and the well logs' -999.25.
_RUNS = [10**digits - less for digits in range(2, 10) for less in (1, 2, 3)] + [888, 8888, 777, 7777]
_CODES = np.sort([-9, -999.25, -32768, *(sign * code for sign in (1, -1) for code in (*_RUNS, 99.9, 999.9, 9999.9))])
_ROW_NAMES = re.compile(r"unnamed: [0-9]+|index|level_0|row[ _.]?(names?|num|number|nr|id)?|\.{3}1|", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|summe|gesamt|合計|合计", re.IGNORECASE)
_AVERAGE = re.compile(r"(all|overall|mean|average):?", re.IGNORECASE)
# With fewer rows, chance could give these patterns.
_FEWEST_ROWS = 8
# With this many different values, noise of even a few per cent breaks a shared order somewhere.
_FEWEST_RANKS = 20
_SCREENED_ROWS = 32
_MOST_NAMED = 3


@dataclass(frozen=True)
class Remark:
    """``finding`` is for any reader; ``advice`` says what to type."""

    kind: str
    finding: str
    advice: str


@dataclass(frozen=True)
class _Numbers:
    """The columns that are read as numbers: the table's block, and then the ``others``."""

    table: Table
    others: dict[str, Floats]

    @lazy
    def names(self) -> list[str]:
        return [*self.table.names, *self.others]

    def column(self, name: str) -> Floats:
        return self.others[name] if name in self.others else self.table.numbers(name)

    def reduced(self, how: np.ufunc) -> Floats:
        """Each column's least or greatest value."""
        block, rest = self.table.block, [how.reduce(values) for values in self.others.values()]
        if isinstance(block, np.ndarray):
            return np.append(how.reduce(block, axis=0), rest)
        return np.append((block.min(axis=0) if how is np.minimum else block.max(axis=0)).toarray(), rest)


def find_remarks(
    formula: Formula, recipe: Recipe, table: Table, tasks: Labels, X: Any, y: Floats, family: str
) -> tuple[Remark, ...]:
    """``table`` holds the usable rows, of which ``X`` and ``y`` are made."""
    read = [name for name, numeric in recipe.numeric.items() if numeric and name in table.others]
    others = {name: as_numbers(table.column(name), name, table.index) for name in read if name not in table.names}
    numbers = _Numbers(table, others)
    low, high = numbers.reduced(np.minimum), numbers.reduced(np.maximum)
    among_terms = (formula.response,) in formula.terms  # then it stands in for many responses
    return (
        *(() if among_terms else _leaks(recipe, X, y)),
        *_totals(numbers, tasks, recipe.response_sources),
        *_missing_codes(numbers, low, high),
        *_row_counters(numbers, low, high, formula),
        *formula_remarks(formula, recipe),
        *(count_remarks(recipe, [tally(y)]) if family == "gaussian" and not among_terms else ()),
    )


def formula_remarks(formula: Formula, recipe: Recipe) -> Iterator[Remark]:
    """Those that need no rows."""
    response, columns = formula.response, factor_columns(formula.response)
    if isinstance(response, Node) and response.kind == "chain" and set(response.value) == {"+"} and len(columns) > 1:
        names = ", ".join(f'"{clip(name, 30)}"' for name in columns[:_MOST_NAMED])
        yield Remark(
            "summed response",
            f"The response is the sum {clip(spell_factor(response))}, fitted as one number.",
            f"To fit each of them, use fit_each([{names}], ...). If the sum is meant, put it in I().",
        )
    factors = [name for name, numeric in recipe.numeric.items() if not numeric]
    levels = {variable.text: variable.levels or () for variable in recipe.variables}
    coded = [name for name in factors if _mostly_numbers(levels.get(quote(name), ()))]
    if coded:
        shown = [f"{clip(name, 30)} ({listing(levels[quote(name)], 4)})" for name in coded[:_MOST_NAMED]]
        more = f"; and {len(coded) - _MOST_NAMED:,} more" if len(coded) > _MOST_NAMED else ""
        yield Remark(
            "numbers as categories",
            f"Read as categories, with an effect for each level and no slope: {'; '.join(shown)}{more}.",
            f"For a slope, convert the column to numbers. If categories are meant, write C({clip(quote(coded[0]))}).",
        )


class Tally(NamedTuple):
    """Of some rows of a response."""

    n: int
    total: float
    low: float
    high: float
    whole: bool


def tally(y: Floats) -> Tally:
    return Tally(len(y), y.sum(), y.min(), y.max(), bool((y == np.rint(y)).all()))


def count_remarks(recipe: Recipe, parts: list[Tally]) -> Iterator[Remark]:
    """Counts start at 0 or 1 and have a long tail, which marks and ages lack."""
    n, total, low, high, whole = zip(*parts, strict=True)
    if recipe.classes is None and all(whole) and min(low) in (0, 1) and sum(total) / sum(n) < max(high) / 4:
        yield Remark(
            "count response",
            f"The response {clip(recipe.response_name, 40)} looks like counts, whose spread usually grows with their "
            "mean, and was fitted by least squares.",
            'fit_meta and fit_mixed take family="poisson" and family="negative_binomial".',
        )


def _mostly_numbers(levels: tuple[str, ...]) -> bool:
    return len(levels) > 2 and sum(map(spells_number, levels)) >= len(levels) / 2


def _without(names: list[Any]) -> str:
    return ". - " + " - ".join(clip(quote(str(name))) for name in names[:_MOST_NAMED])


def _is_code(values: Floats) -> Any:
    values = np.round(values, 2)  # since 99.9 may have been a float32
    return _CODES.take(np.searchsorted(_CODES, values), mode="clip") == values


def _missing_codes(numbers: _Numbers, low: Floats, high: Floats) -> Iterator[Remark]:
    found: dict[float, list[str]] = {}
    names = numbers.names
    with np.errstate(over="ignore"):
        for at in np.flatnonzero(_is_code(low) | _is_code(high)):
            values = numbers.column(names[at])
            rest = values[~_is_code(values)]
            for code in {low[at], high[at]} if len(rest) else ():
                times = int((values == code).sum())
                if _stands_apart(code, times, rest):
                    found.setdefault(round(code, 2), []).append(f"{clip(names[at], 30)} ({count(times, 'row')})")
    for code, columns in list(found.items())[:_MOST_NAMED]:
        yield Remark(
            "missing code",
            f"The value {key(code)} lies far from all others in {listing(columns, _MOST_NAMED)}. It looks like a code "
            "for a missing value, and was fitted as a number.",
            f"If it is one, make it missing: data.replace({key(code)}, np.nan), or --na {key(code)} in the shell.",
        )


def _stands_apart(code: float, times: int, rest: Floats) -> bool:
    """By more than the others' range; a lone value by far more, since a long tail may end on such a number."""
    gap, span = max(rest.min() - code, code - rest.max()), np.ptp(rest)
    return bool(code < 0 <= rest.min() or gap > span * (1 if times > 1 else 10))


def _row_counters(numbers: _Numbers, low: Floats, high: Floats, formula: Formula) -> Iterator[Remark]:
    """Of the columns that only the dot brought in. With rows dropped there are gaps, and the name must tell."""
    n, names, found = len(numbers.table.index), numbers.names, []
    for at in np.flatnonzero((low == np.rint(low)) & (high - low >= n - 1)) if n >= _FEWEST_ROWS else ():
        name = names[at]
        if name in formula.named or (high[at] - low[at] >= 1.25 * n and not _ROW_NAMES.fullmatch(name)):
            continue
        values = numbers.column(name)
        if (values == np.rint(values)).all() and len(np.unique(values)) == n:
            found.append(name)
    if found:
        yield Remark(
            "row counter",
            f"{listing(found, _MOST_NAMED)} {'counts' if len(found) == 1 else 'count'} the rows, like a row number or "
            "an identifier. If the rows were ever sorted, such a predictor can seem to explain the response.",
            f"Leave it out with {_without(found)}, or name it in the formula if it is meant.",
        )


def _totals(numbers: _Numbers, tasks: Labels, response: list[str]) -> Iterator[Remark]:
    index, sizes = numbers.table.index, np.bincount(tasks.codes)
    for code, label in enumerate(() if holds_plain_numbers(tasks.levels.dtype) else tasks.keys):
        if _TOTAL.fullmatch(label.strip()) or (sizes[code] == 1 and _AVERAGE.fullmatch(label.strip())):
            rows = index[tasks.codes == code]
            where = f"Row {clip(rows[0])} is" if len(rows) == 1 else f"Rows {listing(rows, _MOST_NAMED)} are"
            finding = f"{where} labelled {clip(label)!r}, like a summary of the others, and became a task."
            yield Remark("total row", finding, "Drop such rows and fit again.")
            return
    if len(index) < _FEWEST_ROWS or not response or response[0] not in numbers.names:
        return
    columns = list(dict.fromkeys([response[0], *numbers.names[:_SCREENED_ROWS]]))
    whole = np.zeros(len(index), dtype=int)
    for groups, of in ((whole, "all the others"), (tasks.codes, "its task's other rows")):
        sums = _summing_rows(numbers.column(response[0]), groups)
        if len(sums) < groups.max() + 1:
            continue
        agreeing = sum(np.isin(sums, _summing_rows(numbers.column(name), groups)).all() for name in columns)
        if agreeing >= max(2, len(columns) / 2):
            where = f"Row {clip(index[sums[0]])}" if len(sums) == 1 else f"Each of rows {listing(index[sums], 3)}"
            finding = f"{where} is the sum of {of}, like a table's total, and was fitted as an observation."
            yield Remark("total row", finding, "Drop such rows and fit again.")
            return


def _summing_rows(values: Floats, groups: Ints) -> Ints:
    """The rows that equal the sum of two or more others in their group, to the digits of a printed table."""
    rows = np.flatnonzero(np.abs(np.bincount(groups, values)[groups] - 2 * values) < 1e-3 * np.abs(values))
    return rows[np.bincount(groups, values != 0)[groups[rows]] > 2] if len(rows) else rows


def _leaks(recipe: Recipe, X: Any, y: Floats) -> Iterator[Remark]:
    if len(y) < _FEWEST_ROWS or not X.shape[1] or not np.ptp(y):
        return
    rows = _spanning_rows(y)
    at = np.arange(X.shape[1]) if isinstance(X, np.ndarray) else np.unique(X[rows[[0, -1]]].indices)
    sample = X[rows] if isinstance(X, np.ndarray) else X[rows][:, at].toarray()
    found = []
    with np.errstate(all="ignore"):
        steps = np.diff(sample, axis=0)[np.diff(y[rows]) > 0]
        suspect = (steps >= 0).all(axis=0) != (steps <= 0).all(axis=0)
        if len(steps) < _FEWEST_RANKS / 2:  # so few values put most columns in order
            suspect[suspect] = _unexplained(sample[:, suspect], y[rows]) < 1e-3
        for column in at[suspect][:_SCREENED_ROWS]:
            x = X[:, column] if isinstance(X, np.ndarray) else X[:, column].toarray().ravel()
            if _unexplained(x[:, None], y)[0] < 1e-6 or _in_one_order(x, y):
                found.append(recipe.terms[column])
    if found:
        found = list(dict.fromkeys(found))
        plain = all(str(name) in recipe.plain or name in recipe.sources for name in found)
        yield Remark(
            "copy of the response",
            f"{listing(found, _MOST_NAMED)} {'keeps' if len(found) == 1 else 'keep'} exact step with the response "
            f"{clip(recipe.response_name, 40)}, as a copy or a recoding of it would. A leak of that kind gives a fit "
            "that looks excellent and says nothing.",
            f"If it was computed from the response, leave it out{f' with {_without(found)}' if plain else ''}.",
        )


def _spanning_rows(y: Floats) -> Ints:
    """A few rows, in order from the least ``y`` to the greatest."""
    some = np.union1d(np.arange(0, len(y), 1 + len(y) // _SCREENED_ROWS**2), [y.argmin(), y.argmax()])
    order = some[np.argsort(y[some])]
    return order[np.unique(np.linspace(0, len(order) - 1, _SCREENED_ROWS).astype(int))]


def _unexplained(columns: Floats, y: Floats) -> Floats:
    """One less each column's squared correlation with ``y``."""
    columns, y = columns - columns.mean(axis=0), y - y.mean()
    return 1 - (y @ columns) ** 2 / ((columns**2).sum(axis=0) * (y @ y))


def _in_one_order(x: Floats, y: Floats) -> bool:
    """Whether one is a rising or falling function of the other, such as its logarithm or its rounded value."""
    if min(len(pd.unique(x)), len(pd.unique(y))) < _FEWEST_RANKS:
        return False
    return any((np.diff(signed[np.lexsort((signed, y))]) >= 0).all() for signed in (x, -x))
