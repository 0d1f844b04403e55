"""What a column of typed-in cells holds: numbers, truth values or text, and which cells are missing."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from metareg._types import Bools
from metareg._words import clip, count, listing
from metareg.cli.readers.source import Source
from metareg.errors import FileError, MetaregWarning

compute: Any = pyarrow.compute  # its functions are made at run time
NUMBER = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")
_ERRORS = r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)"


def _match(text: Any, pattern: str) -> Bools:
    return np.asarray(compute.match_substring_regex(text, f"^({pattern})$"))


def _among(text: Any, values: Any) -> Bools:
    return np.asarray(compute.is_in(text, pa.array(values, pa.string())))


def _warn(message: str) -> None:
    warnings.warn(message, MetaregWarning, stacklevel=1)


def interpret(cells: Any, lines: pd.Index, name: str, decimal: str, source: Source) -> Any:
    """An array of one column's values. ``cells`` are its texts, on the file's ``lines``."""
    typed = pa.array(cells, pa.string())
    if decimal == "." and name not in source.labels and (measured := _measurements(typed, source)) is not None:
        return measured
    text = compute.utf8_trim_whitespace(compute.replace_substring(typed, "\xa0", " "))
    spelt = compute.replace_substring(compute.replace_substring(text, "−", "-"), decimal, ".")
    is_number = _match(spelt, NUMBER)
    numbers = np.array(compute.cast(compute.if_else(is_number, spelt, "nan"), pa.float64()))

    absent = _among(text, ["", *(source.missing or ())])
    if source.missing:
        absent |= np.isin(numbers, source.missing_numbers())
    if (errors := _match(text, _ERRORS) & ~absent).any():
        kinds = listing(compute.filter(text, errors).unique().to_pylist())
        _warn(
            f"Column {clip(name)!r} has {count(errors.sum(), 'spreadsheet error')} ({kinds}), first on line "
            f"{lines[errors][0]}, read as missing."
        )
        absent |= errors
    present = ~absent & ~_among(text, _MISSING if source.missing is None else [])
    numbers[~present] = np.nan

    dotted = r"[-+]?[0-9]*(\.[0-9]+)+(,[0-9]+)?"
    if decimal == "," and name not in source.labels and (wrong := _match(text, dotted) & present).any():
        raise FileError(
            f"{source.path} has decimal commas, but column {clip(name)!r} has {compute.filter(text, wrong)[0]} on line "
            f"{lines[wrong][0]}. Save the file with one decimal mark and no thousands separators."
        )
    if is_number[present].all() and not _are_codes(compute.filter(text, present), numbers[present], name, source):
        return numbers.astype(int) if present.all() and _match(spelt, "[-+]?[0-9]{1,15}").all() else numbers
    if name not in source.texts and _match(text, "(?i)true|false")[present].all():
        truth = _match(text, "(?i)true")
        return truth if present.all() else np.where(present, truth.astype(object), np.nan)
    if is_number[present].sum() > present.sum() / 2:
        # Among numbers, the design's error should point at the spoilt cell, and not at a decimal comma.
        shown = text if name in source.labels else compute.if_else(is_number, spelt, text)
        return np.where(present, np.asarray(shown), np.nan)
    if source.missing is None and (blanked := _among(text, ["NA"])).any():
        rows = count(blanked.sum(), "row")
        _warn(f'NA in column {clip(name)!r} was read as missing in {rows}. If it is a category, give --na "".')
        absent |= blanked
    return np.where(absent, np.nan, np.asarray(text))


def _measurements(typed: Any, source: Source) -> Any:
    """The common case, several times quicker: clean numbers with fractions, which can be neither codes nor marks."""
    try:
        numbers = np.array(typed.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    clean = not source.missing and np.isfinite(numbers).all()
    return numbers if clean and (numbers % 1).any() else None


def _are_codes(text: Any, numbers: Any, name: str, source: Source) -> bool:
    """Whether numerals are names: 007 is a code, and labels stay text where numbers would merge or respell them."""
    if name in source.texts:
        return True
    if name in source.labels:
        return len(text.unique()) > len(np.unique(numbers)) or bool(_match(text, "(0[0-9]|[0-9]{16}).*").any())
    return bool(_match(text, "0[0-9]+").any() and _match(text, "[0-9]+").all())
