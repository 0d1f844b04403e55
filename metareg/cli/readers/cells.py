"""What a column of typed-in cells holds: numbers, truth values or text, and which cells are missing."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from metareg._types import Bools, Ints
from metareg._words import clip, count, listing
from metareg.cli.readers.source import Source
from metareg.errors import FileError, MetaregWarning

compute: Any = pyarrow.compute  # its functions are made at run time
NUMBER = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")
_ERRORS = r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)"
_TRIED = 200
_LEAST_OF_LENGTH = np.array([0, 0, *10.0 ** np.arange(1, 15), np.inf])


def _match(text: Any, pattern: str) -> Bools:
    return np.asarray(compute.match_substring_regex(text, f"^({pattern})$"))


def _among(text: Any, values: Any) -> Bools:
    return np.asarray(compute.is_in(text, pa.array(values, pa.string())))


def warn(message: str) -> None:
    warnings.warn(message, MetaregWarning, stacklevel=1)


def interpret(cells: Any, lines: pd.Index, name: str, decimal: str, source: Source) -> Any:
    """An array of one column's values. ``cells`` is an Arrow array of its texts, on the file's ``lines``."""
    if name not in source.labels and name not in source.texts:
        numbers = _clean_numbers(cells, decimal, source)
        if numbers is not None:
            return numbers
    coded = cells.dictionary_encode().combine_chunks()
    codes = np.asarray(coded.indices)
    return _interpret_distinct(coded.dictionary, codes, lines, name, decimal, source)[codes]


def _interpret_distinct(typed: Any, codes: Ints, lines: pd.Index, name: str, decimal: str, source: Source) -> Any:
    """The values of the different texts ``typed``, which are in order of first sight. ``codes`` gives each row's."""
    times = np.bincount(codes)
    text = compute.utf8_trim_whitespace(compute.replace_substring(typed, "\xa0", " "))
    spelt = compute.replace_substring(compute.replace_substring(text, "−", "-"), decimal, ".")
    is_number = _match(spelt, NUMBER)
    numbers = np.array(compute.cast(compute.if_else(is_number, spelt, "nan"), pa.float64()))

    absent = _among(text, ["", *(source.missing or ())])
    if source.missing:
        absent |= np.isin(numbers, source.missing_numbers())
    if (errors := _match(text, _ERRORS) & ~absent).any():
        kinds = listing(compute.filter(text, errors).unique().to_pylist())
        warn(
            f"Column {clip(name)!r} has {count(times[errors].sum(), 'spreadsheet error')} ({kinds}), first on line "
            f"{lines[errors[codes]][0]}, read as missing."
        )
        absent |= errors
    present = ~absent & ~_among(text, _MISSING if source.missing is None else [])
    numbers[~present] = np.nan

    dotted = r"[-+]?[0-9]*(\.[0-9]+)+(,[0-9]+)?"
    if decimal == "," and name not in source.labels and (wrong := _match(text, dotted) & present).any():
        raise FileError(
            f"{source.path} has decimal commas, but column {clip(name)!r} has {compute.filter(text, wrong)[0]} on line "
            f"{lines[wrong[codes]][0]}. Save the file with one decimal mark and no thousands separators."
        )
    if is_number[present].all() and not _are_codes(compute.filter(text, present), numbers[present], name, source):
        return numbers.astype(int) if present.all() and _match(spelt, "[-+]?[0-9]{1,15}").all() else numbers
    if name not in source.texts and _match(text, "(?i)true|false")[present].all():
        truth = _match(text, "(?i)true")
        return truth if present.all() else np.where(present, truth.astype(object), np.nan)
    if times[is_number & present].sum() > times[present].sum() / 2:
        # Among numbers, the design's error should point at the spoilt cell, and not at a decimal comma.
        shown = text if name in source.labels else compute.if_else(is_number, spelt, text)
        return np.where(present, np.asarray(shown), np.nan)
    if source.missing is None and (blanked := _among(text, ["NA"])).any():
        rows = count(times[blanked].sum(), "row")
        warn(f'NA in column {clip(name)!r} was read as missing in {rows}. If it is a category, give --na "".')
        absent |= blanked
    return np.where(absent, np.nan, np.asarray(text))


def _clean_numbers(cells: Any, decimal: str, source: Source) -> Any:
    """The common case, many times quicker: plain numbers and gaps, with nothing that could be a code. Else None."""
    marks = ["", *(_MISSING if source.missing is None else source.missing)]
    # A cast that fails is slow, so a few cells are tried first.
    first = cells[:_TRIED].combine_chunks()
    gaps = _among(first, marks)
    if not (gaps | _match(compute.replace_substring(first, decimal, "."), NUMBER)).all():
        return None
    numbers = None if gaps.any() else _finite_numbers(cells, decimal)
    if numbers is None:
        numbers = _finite_numbers(compute.if_else(compute.is_in(cells, pa.array(marks)), None, cells), decimal)
    if numbers is None:
        return None
    if source.missing:
        numbers = np.where(np.isin(numbers, source.missing_numbers()), np.nan, numbers)
    if (np.floor(numbers) < numbers).any():
        return numbers
    # Whole numbers are spelt plainly if none has more characters than it needs, as 007 and 7.0 have.
    lengths = np.asarray(compute.binary_length(cells)) - (numbers < 0)
    if (np.abs(numbers) < _LEAST_OF_LENGTH.take(lengths, mode="clip")).any():
        return None
    return numbers.astype(int) if np.abs(numbers).max() < 1e15 else numbers


def _finite_numbers(cells: Any, decimal: str) -> Any:
    """With NaN for a null. None if any other cell is not a finite number."""
    chunks = cells.chunks if decimal == "." else map(_with_marks_exchanged, cells.chunks)
    try:
        numbers = np.concatenate([chunk.cast(pa.float64()).to_numpy(zero_copy_only=False) for chunk in chunks])
    except pa.ArrowInvalid:
        return None
    return numbers if np.count_nonzero(np.isfinite(numbers)) + cells.null_count == len(numbers) else None


def _with_marks_exchanged(cells: Any) -> Any:
    """Points for commas and commas for points, in one pass over the text."""
    valid, ends, text = cells.buffers()
    exchanged = pa.py_buffer(text.to_pybytes().translate(bytes.maketrans(b",.", b".,")))
    return pa.Array.from_buffers(cells.type, len(cells), [valid, ends, exchanged], offset=cells.offset)


def _are_codes(text: Any, numbers: Any, name: str, source: Source) -> bool:
    """Whether numerals are names: 007 is a code, and labels stay text where numbers would merge or respell them."""
    if name in source.texts:
        return True
    if name in source.labels:
        return len(text.unique()) > len(np.unique(numbers)) or bool(_match(text, "(0[0-9]|[0-9]{16}).*").any())
    return bool(_match(text, "0[0-9]+").any() and _match(text, "[0-9]+").all())
