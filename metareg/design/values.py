"""What one column holds, whatever its dtype: numbers, or labels."""

import datetime
import decimal
import numbers
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.design.syntax import quote
from metareg.errors import DataError

_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+−$€£]{0,2} ?[0-9][0-9.,'\s]*[%€]?")
_CODE = re.compile(r"0[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T].*)?|[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{2,4}( .*)?")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)


@dataclass(frozen=True)
class Labels:
    """A categorical variable: ``codes`` index ``levels``, and are -1 where a value is missing."""

    codes: Ints
    levels: pd.Index
    contrast: str = "Treatment"
    reference: str | None = None

    @property
    def keys(self) -> list[str]:
        return [key(level) for level in self.levels]


def key(label: object) -> str:
    """A label's spelling. Labels match by it, so that 4, 4.0 and "4" are one level in any file."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    if isinstance(label, datetime.datetime) and label.tzinfo is None and label.time() == datetime.time():
        return str(label.date())
    return str(label)


def holds_plain_numbers(dtype: object) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiub"
    if isinstance(dtype, pd.CategoricalDtype) or types.is_complex_dtype(dtype):
        return False
    return types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype)


def as_labels(values: pd.Index, name: str) -> Labels:
    """The levels that occur, sorted or in a categorical's own order. Blank text is missing."""
    try:
        codes, levels = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {clip(name)!r} holds lists or other containers. Give each row one value, "
            f"or leave it out with . - {clip(quote(name))}."
        ) from None
    try:
        order = levels.argsort()
    except TypeError:
        order = np.argsort([key(level) for level in levels])
    if not holds_plain_numbers(levels.dtype):
        blank = np.array([isinstance(v, str) and not v.strip() for v in levels.tolist()], dtype=bool)
        order = order[~blank[order]]
    rank = np.full(len(levels) + 1, -1)
    rank[order] = np.arange(len(order))
    return Labels(rank[codes], levels[order])


def is_missing(values: pd.Index, name: str) -> Bools:
    if holds_plain_numbers(values.dtype):
        return np.isnan(values.to_numpy(dtype=float, na_value=np.nan))
    return as_labels(values, name).codes < 0


def as_numbers(values: pd.Index, name: str, rows: pd.Index) -> Floats:
    if holds_plain_numbers(values.dtype):
        return values.to_numpy(dtype=float, na_value=np.nan)
    labels = as_labels(values, name)
    parsed = np.array([*map(_parse, labels.levels), np.nan])[labels.codes]
    bad = np.flatnonzero(np.isnan(parsed) & (labels.codes >= 0))
    if len(bad):
        raise DataError(
            f"Column {clip(name)!r} should hold numbers, but row {clip(rows[bad[0]])} has "
            f"{clip(values[bad[0]])!r}. Correct it or make it missing; if the column holds categories, "
            f"write C({clip(quote(name))})."
        )
    return parsed


def _parse(value: object) -> float:
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else np.nan
    return float(value) if isinstance(value, numbers.Real | decimal.Decimal | np.bool_) else np.nan


def means_numbers(values: pd.Index, name: str) -> bool:
    """Whether a column is meant as numbers, though some entries may be spoilt, and not as categories."""
    if holds_plain_numbers(values.dtype):
        return True
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    labels = as_labels(values, name)
    levels = labels.levels.tolist()
    if any(isinstance(v, _TIMES) for v in levels) or all(_DATE.fullmatch(str(v)) for v in levels):
        raise DataError(
            f"Column {clip(name)!r} holds dates or times. Leave it out with . - {clip(quote(name))}, turn "
            f"it into a number such as days, or write C({clip(quote(name))}) for a level a date."
        )
    texts = [level.strip() for level in levels if isinstance(level, str)]
    if all(text.isdigit() for text in texts) and any(_CODE.fullmatch(text) for text in texts):
        return False  # 007 is a code
    numeric = np.array(
        [isinstance(v, complex) or not np.isnan(_parse(v)) or bool(_DRESSED_NUMBER.fullmatch(str(v))) for v in levels]
    )
    rows = numeric[labels.codes[labels.codes >= 0]]
    return bool(rows.mean() > 0.5 or numeric.sum() >= 3 * max(1, (~numeric).sum()))
