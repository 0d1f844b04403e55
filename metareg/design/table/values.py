"""What one column holds, whatever its dtype: numbers, or labels."""

import datetime
import decimal
import numbers
import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from metareg._types import Bools, Floats, Ints
from metareg._words import clip, listing
from metareg.design.syntax import quote
from metareg.errors import DataError

_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
# With separators, a currency, a percent sign, or an accountant's brackets or trailing minus.
_DRESSED_NUMBER = re.compile(r"\(?[-+−$€£¥]{0,2} ?\d[\d.,．'’\s]*[%€)-]?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'’\s])(\d{2,3}\1)*\d{3}([.,]\d+)?")
_BRACKET = re.compile(r"([<>≤≥]=? ?[0-9]+|[0-9]+ ?(\+|[-–] ?[0-9]+|to [0-9]+|(or|and) [a-z]+))", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*|n\W*[ad]\W*|nan|null|missing|#.*|.*[0-9].*", re.IGNORECASE)
# A rating scale has up to 11 points, and the months are 12.
_FEW_LEVELS = 12
_LEAST_SCALE = 8
_CODE = re.compile(r"0[0-9]+")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T].*)?|[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{2,4}( .*)?")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)


@dataclass(frozen=True, eq=False)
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


def is_arrow_dictionary(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")


def holds_plain_numbers(dtype: object) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiub"
    if isinstance(dtype, pd.CategoricalDtype) or is_arrow_dictionary(dtype) or types.is_complex_dtype(dtype):
        return False
    return types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype)


def may_hold_text(dtype: object) -> bool:
    return not holds_plain_numbers(dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype)


def as_labels(values: pd.Index, name: str) -> Labels:
    """The levels that occur, sorted or in a categorical's own order. Blank text is missing.

    Texts that differ only in how Unicode composes their accents are one level.
    """
    if isinstance(values, pd.CategoricalIndex) and _are_clean(values.categories):
        codes = values.codes.astype(int)
        member = np.full(len(values.categories) + 1, -1)
        member[codes] = np.arange(len(codes))
        occurs = member[:-1] >= 0
        return Labels(np.append(np.cumsum(occurs) - 1, -1)[codes], values[member[:-1][occurs]])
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
    variants: dict[int, int] = {}
    if not _are_clean(levels):
        texts = {at: level for at, level in enumerate(levels.tolist()) if isinstance(level, str)}
        variants = _variants(texts)
        order = order[~np.isin(order, [at for at, text in texts.items() if at in variants or not text.strip()])]
    rank = np.full(len(levels) + 1, -1)
    rank[order] = np.arange(len(order))
    rank[list(variants)] = rank[list(variants.values())]
    return Labels(rank[codes], levels[order])


def _are_clean(labels: pd.Index) -> bool:
    """Whether none is blank, or could be another one composed differently."""
    texts = [label for label in labels.tolist() if isinstance(label, str)] if may_hold_text(labels.dtype) else []
    return all(map(str.strip, texts)) and "".join(texts).isascii()


def _variants(texts: dict[int, str]) -> dict[int, int]:
    """For each text that is another's composed differently, that other: the composed one, if it occurs."""
    odd = [at for at, text in texts.items() if not text.isascii() and not unicodedata.is_normalized("NFC", text)]
    chosen = {text: at for at, text in texts.items()} if odd else {}
    found = {
        at: chosen.setdefault(unicodedata.normalize("NFC", texts[at]), at) for at in sorted(odd, key=texts.__getitem__)
    }
    return {at: other for at, other in found.items() if other != at}


def _floats(values: pd.Index) -> Floats:
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy(dtype=float)
    return values.to_numpy(dtype=float, na_value=np.nan)


def is_missing(values: pd.Index, name: str) -> Bools:
    if holds_plain_numbers(values.dtype):
        return np.isnan(_floats(values))
    return as_labels(values, name).codes < 0


def as_numbers(values: pd.Index, name: str, rows: pd.Index) -> Floats:
    if holds_plain_numbers(values.dtype):
        return _floats(values)
    labels = as_labels(values, name)
    parsed = np.array([*map(_parse, labels.levels), np.nan])[labels.codes]
    bad = np.flatnonzero(np.isnan(parsed) & (labels.codes >= 0))
    if len(bad):
        raise DataError(
            f"Column {clip(name)!r} should hold numbers, but row {clip(rows[bad[0]])} has "
            f"{clip(values[bad[0]])!r}. {_cure(str(values[bad[0]]).strip(), name)}"
        )
    return parsed


def _cure(text: str, name: str) -> str:
    """For a ``text`` that is no number."""
    if found := _GROUPED.fullmatch(text):
        other = ' If it is a decimal comma, use decimal=",".' if re.fullmatch(r"[-+]?\d+,\d+", text) else ""
        return f'Remove the thousands separator, as pd.read_csv(path, thousands="{found[1]}") does.{other}'
    if re.fullmatch(r"[-+]?\d*,\d+", text):
        return 'Write its decimal comma as a point, as pd.read_csv(path, decimal=",") does.'
    if _DRESSED_NUMBER.fullmatch(text):
        return "Write it in plain digits, with no currency, percent sign, brackets or thousands separator."
    return f"Correct it or make it missing; if the column holds categories, write C({clip(quote(name))})."


def _parse(value: object) -> float:
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else np.nan
    return float(value) if isinstance(value, numbers.Real | decimal.Decimal | np.bool_) else np.nan


def spells_number(text: str) -> bool:
    return not np.isnan(_parse(text))


def means_numbers(values: pd.Index, name: str, times: Ints | None = None) -> bool:
    """Whether a column is meant as numbers, though some entries may be spoilt, and not as categories.

    ``times`` is how many rows each value stands for, if not one.
    """
    if holds_plain_numbers(values.dtype):
        return True
    labels = as_labels(values, name)
    levels = labels.levels.tolist()
    if isinstance(values.dtype, pd.CategoricalDtype):
        _refuse_labelled_numbers(levels, name)
        return False
    if any(isinstance(v, _TIMES) for v in levels) or all(_DATE.fullmatch(str(v)) for v in levels):
        raise DataError(
            f"Column {clip(name)!r} holds dates or times. Leave it out with . - {clip(quote(name))}, turn "
            f"it into a number such as days, or write C({clip(quote(name))}) for a level a date."
        )
    texts = [level.strip() for level in levels if isinstance(level, str)]
    if all(text.isdigit() for text in texts) and any(_CODE.fullmatch(text) for text in texts):
        return False  # 007 is a code
    rows = np.bincount(labels.codes + 1, times, len(levels) + 1)[1:]
    if _is_short_scale(levels, rows):
        return False
    numeric = np.array(
        [isinstance(v, complex) or not np.isnan(_parse(v)) or bool(_DRESSED_NUMBER.fullmatch(str(v))) for v in levels]
    )
    return bool(rows[numeric].sum() > rows.sum() / 2 or numeric.sum() >= 3 * max(1, (~numeric).sum()))


def _is_short_scale(levels: list[object], rows: np.ndarray) -> bool:
    """A few whole numbers, with brackets such as 3+, or with words that are too common to be slips."""
    if len(levels) > _FEW_LEVELS:
        return False
    numbers = np.array([_parse(level) for level in levels])
    words = {str(level).strip(): n for level, n, x in zip(levels, rows, numbers, strict=True) if np.isnan(x)}
    common = max(3, rows.sum() / 20)
    named = [_BRACKET.fullmatch(word) or (n >= common and not _NO_VALUE.fullmatch(word)) for word, n in words.items()]
    return bool(named) and all(named) and all(x.is_integer() for x in numbers[~np.isnan(numbers)])


def _refuse_labelled_numbers(levels: list[object], name: str) -> None:
    """As Stata and SPSS files give them: a quantity, of which only the codes for no answer have labels."""
    words = [str(level) for level in levels if np.isnan(_parse(level))]
    if len(levels) - len(words) < max(_LEAST_SCALE, 3 * len(words)):
        return
    if all(len(word) == 1 or word in ("MT", "XY") for word in words):  # chromosomes, or grade K
        return
    raise DataError(
        f"Column {clip(name)!r} is a categorical of {len(levels) - len(words):,} numbers and the "
        f"{'label' if len(words) == 1 else 'labels'} {listing(map(repr, words), 4)}. For one slope, make "
        f'those missing: pd.to_numeric(data[{clip(name)!r}].astype(object), errors="coerce"). '
        f"For an effect of each value, write C({clip(quote(name))})."
    )
