"""Searches of some rows for what can be fitted, but is probably not what the table's owner meant.

Each screens all columns by something cheap, and looks closely at the few that are left. A Survey is small, and those
of a table's parts can be read together.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg.design.table.columns import Table

# As surveys and instruments write "missing": runs of nines, their neighbours, and the well logs' -999.25.
_RUNS = [10**digits - less for digits in range(2, 10) for less in (1, 2, 3)] + [888, 8888, 777, 7777]
_CODES = np.sort([-9, -999.25, -32768, *(sign * code for sign in (1, -1) for code in (*_RUNS, 99.9, 999.9, 9999.9))])
_ROW_NAMES = re.compile(r"unnamed: [0-9]+|index|level_0|row[ _.]?(names?|num|number|nr|id)?|\.{3}1|", re.IGNORECASE)
# With fewer rows, chance could give these patterns.
_FEWEST_ROWS = 8
# With this many different values, noise of even a few per cent breaks a shared order somewhere.
_FEWEST_RANKS = 20
_SCREENED = 32


@dataclass(frozen=True)
class Numbers:
    """The columns of complete rows that are read as numbers: the table's block, and then the ``others``."""

    table: Table
    others: dict[str, Floats]

    @lazy
    def names(self) -> list[str]:
        return [*self.table.names, *self.others]

    def column(self, name: str) -> Floats:
        return self.others[name] if name in self.others else self.table.numbers(name)

    def ranges(self) -> Floats:
        """(2, columns): their least and greatest values."""
        block = self.table.block
        ends = [
            end if isinstance(end, np.ndarray) else end.toarray()[0] for end in (block.min(axis=0), block.max(axis=0))
        ]
        return np.column_stack([np.array(ends), *([values.min(), values.max()] for values in self.others.values())])


class Tally(NamedTuple):
    """Of a response."""

    total: float
    low: float
    high: float
    whole: bool


@dataclass(frozen=True, eq=False)
class Survey:
    n: int
    names: list[str]
    ranges: Floats
    """Of the columns ``names``, leaving out the ``codes``."""
    codes: dict[str, Counter[float]]
    """The usual codes for a missing value that lie outside a column's other values, and how often."""
    counters: dict[str, tuple[float, float]]
    """The ranges of the columns that seem to count these rows."""
    copies: list[Any] | None
    """The terms that keep step with the response. None if it does not vary here."""
    response: Tally


def survey(numbers: Numbers, X: Any, terms: Sequence[Any] | pd.Index, y: Floats) -> Survey:
    """``terms`` names each of the predictors ``X``."""
    ranges = numbers.ranges()
    counters, codes = _counters(numbers, *ranges), {}
    for at in np.flatnonzero(_is_code(ranges).any(axis=0)):
        values = numbers.column(numbers.names[at])
        rest = values[~_is_code(values)]
        ranges[:, at] = low, high = rest.min(initial=np.inf), rest.max(initial=-np.inf)
        codes[numbers.names[at]] = Counter(np.round(values[(values < low) | (values > high)], 2).tolist())
    copies = [terms[at] for at in _copies(X, y)] if np.ptp(y) else None
    tally = Tally(y.sum(), y.min(), y.max(), bool((y == np.rint(y)).all()))
    return Survey(len(y), numbers.names, ranges, codes, counters, copies, tally)


def _is_code(values: Floats) -> Bools:
    values = np.round(values.clip(-1e10, 1e10), 2)  # rounded, since 99.9 may have been a float32
    return _CODES.take(np.searchsorted(_CODES, values), mode="clip") == values


def missing_codes(parts: Sequence[Survey]) -> dict[float, dict[str, int]]:
    """For each code that stands apart from a column's other values, those columns and its number of rows in each."""
    found: dict[float, dict[str, int]] = {}
    suspects = list(dict.fromkeys(name for part in parts for name in part.codes))
    ranges = np.array([_ranges_of(suspects, part) for part in parts])
    for name, low, high in zip(suspects, ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0), strict=True):
        for code, times in sum((part.codes.get(name, Counter()) for part in parts), Counter[float]()).items():
            # A lone value must lie much further out, since a long tail may end on such a number.
            far = max(low - code, code - high) > (high - low) * (1 if times > 1 else 10)
            if low <= high and (far or code < 0 <= low):
                found.setdefault(code, {})[name] = times
    return found


def _ranges_of(names: list[str], part: Survey) -> Floats:
    position = {name: at for at, name in enumerate(part.names)} if names else {}
    return np.column_stack([part.ranges, [np.inf, -np.inf]])[:, [position.get(name, -1) for name in names]]


def _may_count(name: str, low: float, high: float, n: int) -> bool:
    """With many rows dropped there are many gaps, and then the name must tell."""
    return high - low < 1.25 * n or bool(_ROW_NAMES.fullmatch(name))


def _counters(numbers: Numbers, low: Floats, high: Floats) -> dict[str, tuple[float, float]]:
    n, found = len(numbers.table.index), {}
    for at in np.flatnonzero((low == np.rint(low)) & (high >= low + n - 1)).tolist():
        if _may_count(name := numbers.names[at], low[at], high[at], n):
            values = numbers.column(name)
            if (values == np.rint(values)).all() and len(pd.unique(values)) == n:
                found[name] = (low[at], high[at])
    return found


def row_counters(parts: Sequence[Survey]) -> list[str]:
    n, found = sum(part.n for part in parts), []
    for name in parts[0].counters if n >= _FEWEST_ROWS else ():
        if all(name in part.counters for part in parts):
            low, high = np.array(sorted(part.counters[name] for part in parts)).T
            if (low[1:] > high[:-1]).all() and _may_count(name, low[0], high[-1], n):
                found.append(name)
    return found


def copies(parts: Sequence[Survey]) -> list[Any]:
    """The terms that keep step with the response in every part that is large enough to show it."""
    enough = min(2 * _FEWEST_RANKS, max(part.n for part in parts))
    lists = [part.copies for part in parts if part.copies is not None and part.n >= enough]
    return [term for term in dict.fromkeys(lists[0]) if all(term in other for other in lists)] if lists else []


def _copies(X: Any, y: Floats) -> list[int]:
    if len(y) < _FEWEST_ROWS:
        return []
    rows = _spanning_rows(y)
    at = np.arange(X.shape[1]) if isinstance(X, np.ndarray) else np.unique(X[rows[[0, -1]]].indices)
    few_values = len(np.unique(y[rows])) <= _FEWEST_RANKS / 2  # and so most columns are in their order
    found = []
    with np.errstate(all="ignore"):
        for some in (np.append(rows[:-1:6], rows[-1]), rows):  # a first look at fewer rows is cheaper
            sample = X[np.ix_(some, at)] if isinstance(X, np.ndarray) else X[some][:, at].toarray()
            at = at[_unexplained(sample, y[some]) < 1e-3 if few_values else _monotone(sample, y[some])]
        for column in at[:_SCREENED]:
            x = X[:, column] if isinstance(X, np.ndarray) else X[:, column].toarray().ravel()
            if _unexplained(x[:, None], y)[0] < 1e-6 or _in_one_order(x, y):
                found.append(int(column))
    return found


def _spanning_rows(y: Floats) -> Ints:
    """A few rows, in order from the least ``y`` to the greatest."""
    some = np.union1d(np.arange(0, len(y), 1 + len(y) // _SCREENED**2), [y.argmin(), y.argmax()])
    order = some[np.argsort(y[some])]
    return order[np.unique(np.linspace(0, len(order) - 1, _SCREENED).astype(int))]


def _monotone(columns: Floats, y: Floats) -> Bools:
    """The columns that only rise, or only fall, wherever the sorted ``y`` rises."""
    steps = np.diff(columns, axis=0)[np.diff(y) > 0]
    return (steps >= 0).all(axis=0) != (steps <= 0).all(axis=0)


def _unexplained(columns: Floats, y: Floats) -> Floats:
    """One less each column's squared correlation with ``y``."""
    columns, y = columns - columns.mean(axis=0), y - y.mean()
    return 1 - (y @ columns) ** 2 / ((columns**2).sum(axis=0) * (y @ y))


def _in_one_order(x: Floats, y: Floats) -> bool:
    """Whether one is a rising or falling function of the other, such as its logarithm or its rounded value."""
    if min(len(pd.unique(x)), len(pd.unique(y))) < _FEWEST_RANKS:
        return False
    return any((np.diff(signed[np.lexsort((signed, y))]) >= 0).all() for signed in (x, -x))


def total_rows(numbers: Numbers, response: str, groups: Ints) -> Ints:
    """If every group has a row that sums its others, in the response and in most columns, those rows."""
    none = np.empty(0, dtype=int)
    if len(groups) < _FEWEST_ROWS or response not in numbers.names:
        return none
    y = numbers.column(response)
    first = y[groups == groups[0]]
    if not np.isclose(first, first.sum() / 2, rtol=1e-3, atol=0).any():  # a first look at one group is cheaper
        return none
    rows = _summing_rows(y, groups)
    if len(rows) <= groups.max():
        return none
    columns = dict.fromkeys([response, *numbers.names[:_SCREENED]])
    agreeing = sum(np.isin(rows, _summing_rows(numbers.column(name), groups)).all() for name in columns)
    return rows if agreeing >= max(2, len(columns) / 2) else none


def _summing_rows(values: Floats, groups: Ints) -> Ints:
    """The rows that equal the sum of two or more others in their group, to the digits of a printed table."""
    rows = np.flatnonzero(np.abs(np.bincount(groups, values)[groups] / 2 - values) < 5e-4 * np.abs(values))
    return rows[np.bincount(groups, values != 0)[groups[rows]] > 2] if len(rows) else rows
