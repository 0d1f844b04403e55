"""Reading a table for the command line. The header is found by the column names that the command expects."""

import csv
import gzip
import io
import itertools
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing
from metareg.errors import FileError, MetaregError, MetaregWarning

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",;\t| "
_LOOK_AHEAD = 60
_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_POINT = re.compile(r"[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True)
class Source:
    path: Path
    expected: Collection[str]
    """Names that the header should hold."""
    labels: Collection[str] = ()
    """Columns of labels, in which 007 is not 7."""
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None


def read_table(source: Source) -> tuple[pd.DataFrame, pd.Series | None]:
    """The table, with the file's line numbers as its index, and its unnamed column of row names if it has one."""
    path = source.path
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            named = [name for name in frame.index.names if name in source.expected and name not in frame]
            return frame.reset_index(named) if named else frame, None
        header, cells, decimal = _read_sheet(source) if path.suffix.lower() in _SPREADSHEETS else _read_text(source)
    except MetaregError:
        raise
    except UnicodeError:
        raise FileError(
            f"{path} is not text in the encoding {source.encoding.removesuffix('-sig')}. Name its encoding: "
            "--encoding cp1252 for Excel's CSV on Windows, or --encoding utf-16 for its Unicode Text."
        ) from None
    except Exception as error:  # each reader has its own errors
        reason = getattr(error, "strerror", None) or str(error).removeprefix("Error tokenizing data. C error: ")
        raise FileError(f"Cannot read {path}: {clip(reason.strip().rstrip('.'), 200)}.") from None
    return _tidy(header, cells, decimal, source)


def _spaced(text: str) -> str:
    """A pasted non-breaking space looks like a space, and must not make a second label."""
    return text.replace("\xa0", " ").strip()


def _name(cell: Any) -> str:
    return "" if pd.isna(cell) else _spaced(str(cell))


def _header_score(row: Sequence[Any], expected: Collection[str]) -> tuple[int, int]:
    """How many expected names a row holds; a title that merely mentions one loses to a row of more cells."""
    names = {_name(cell) for cell in row} - {""}
    found = len(names.intersection(expected))
    return found, sum(any(map(str.isalnum, name)) for name in names) if found else min(len(names), 2)


def _read_sheet(source: Source) -> tuple[list[str], pd.DataFrame, str]:
    sheets = pd.read_excel(
        source.path, sheet_name=source.sheet and [source.sheet], header=None, dtype=object, engine="calamine",
        keep_default_na=False, na_values=[""],
    )  # fmt: skip
    scores = {
        name: [_header_score(row, source.expected) for row in sheet.head(_LOOK_AHEAD).to_numpy()]
        for name, sheet in sheets.items()
        if len(sheet)
    }
    if not scores:
        raise FileError(f"{source.path} is empty.")
    most = max(max(rows)[0] for rows in scores.values())
    best = [name for name, rows in scores.items() if max(rows)[0] == most]
    if len(best) > 1:
        raise FileError(f"{source.path} has several sheets that could be meant: {listing(best)}. Choose with --sheet.")
    sheet, at = sheets[best[0]], scores[best[0]].index(max(scores[best[0]]))
    cells = sheet.iloc[at + 1 :].infer_objects()
    return [_name(cell) for cell in sheet.iloc[at]], cells.set_axis(cells.index + 1), source.decimal or "."


def _open(source: Source) -> TextIO:
    if source.path.suffix.lower() == ".gz":
        return gzip.open(source.path, "rt", encoding=source.encoding)
    return source.path.open(encoding=source.encoding)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_text(source: Source) -> tuple[list[str], pd.DataFrame, str]:
    with _open(source) as file:
        text = file.read()
    lines = [line.rstrip("\n") for line in itertools.islice(io.StringIO(text), _LOOK_AHEAD)]
    if not text.strip():
        raise FileError(f"{source.path} is empty.")
    if "\0" in text:
        raise UnicodeError
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines)) + 1)
    candidates = [(at, separator) for separator in _SEPARATORS for at in range(len(lines))]
    at, separator = max(candidates, key=lambda c: _header_score(_split(lines[c[0]], c[1]), source.expected))
    rest = text.split("\n", at)[-1]
    rows = csv.reader(io.StringIO(rest), delimiter=separator, skipinitialspace=True)
    header = [_spaced(name) for name in next(rows)]
    skipped = at + rows.line_num
    sample = [row for row in itertools.islice(rows, 200) if any(map(str.strip, row))]
    if not sample:
        raise FileError(f"{source.path} has no rows below its header, which seems to be on line {at + 1}.")
    decimal = source.decimal or _decimal_mark([cell.strip() for row in sample for cell in row], separator, source)
    width = max(len(header), len(sample[0]))
    body = text.split("\n", skipped)[-1]
    # R's write.table leaves the row names' heading out. Unquoted among commas, a further cell is a stray comma.
    one_more = width == len(header) + 1 and all(len(row) == width for row in sample)
    if one_more and any(row[-1].strip() for row in sample) and (separator != "," or body.lstrip().startswith('"')):
        header = ["", *header]
    cells = pd.read_csv(
        io.StringIO("\n" * skipped + body), sep=separator, skiprows=skipped, header=None, names=range(width),
        index_col=False, decimal=decimal, dtype={j: str for j, name in enumerate(header) if name in source.labels},
        keep_default_na=False, na_values=[""], skip_blank_lines=False, skipinitialspace=True, low_memory=False,
    )  # fmt: skip
    return header + [""] * (width - len(header)), cells.set_axis(cells.index + skipped + 1), decimal


def _decimal_mark(cells: list[str], separator: str, source: Source) -> str:
    """1,234 and 1.234 may be either a thousand or one, so only other numbers can tell."""
    commas, points = ([cell for cell in cells if pattern.fullmatch(cell)] for pattern in (_COMMA, _POINT))
    if not all(map(_THOUSANDS.fullmatch, commas)):
        return ","
    if not all(map(_THOUSANDS.fullmatch, points)) or not (commas or (points and separator == ";")):
        return "."
    if separator == ";" and not points:
        return ","
    raise FileError(
        f"In {source.path}, {(commas or points)[0]} could have a decimal mark or a thousands separator. "
        'Give --decimal "," or --decimal "." or save the file without thousands separators.'
    )


def _tidy(
    header: list[str], cells: pd.DataFrame, decimal: str, source: Source
) -> tuple[pd.DataFrame, pd.Series | None]:
    texts = {j: cells[j].map(_strip) for j, dtype in cells.dtypes.items() if dtype.kind == "O"}
    cells = _replace(cells, texts)
    filled = cells.notna()
    cells = cells[filled.any(axis=1)]
    unnamed = [j for j, name in enumerate(header) if name in ("", "Unnamed: 0")]
    held = filled.any().to_numpy() | [bool(name) for name in header]
    row_names = None
    for j in unnamed:
        if held[j] and held[:j].any():
            line = filled[j].idxmax()
            raise FileError(
                f"Column {j + 1} of {source.path} has no name, but holds {clip(cells[j][line])!r} on line {line}. "
                "Name it, delete it, or quote values that contain the separator."
            )
        if held[j]:
            row_names = cells[j]
    typed = {j: _typed(cells[j], header[j], decimal, source) for j in texts if j not in unnamed}
    frame = _replace(cells, typed).drop(columns=unnamed)
    return frame.set_axis([header[j] for j in frame.columns], axis=1), row_names


def _replace(frame: pd.DataFrame, columns: dict[int, pd.Series]) -> pd.DataFrame:
    return pd.concat([frame.drop(columns=list(columns)), pd.DataFrame(columns, frame.index)], axis=1)[frame.columns]


def _strip(cell: Any) -> Any:
    return _spaced(cell) or np.nan if isinstance(cell, str) else cell


def _typed(column: pd.Series, name: str, decimal: str, source: Source) -> pd.Series:
    """A column that the reader left as text: numbers with marks for missing ones, or really text."""
    column = column.astype(object)
    present = column.mask(column.isin(_MISSING if source.missing is None else source.missing))
    text = present.dropna().astype(str)
    if len(text) and text.str.upper().isin(["TRUE", "FALSE"]).all():
        return (text.str.upper() == "TRUE").reindex(column.index)
    if decimal == "," and name not in source.labels:
        dotted = text[text.str.fullmatch(r"[-+]?[0-9]*(\.[0-9]+)+(,[0-9]+)?") & present.map(type).eq(str)[text.index]]
        if len(dotted):
            raise FileError(
                f"{source.path} has decimal commas, but column {clip(name)!r} has {dotted.iloc[0]} on line "
                f"{dotted.index[0]}. Save the file with one decimal mark and no thousands separators."
            )
    spelt = text.str.replace("−", "-").str.replace(decimal, ".")
    numbers = pd.to_numeric(spelt, errors="coerce")
    if numbers.notna().all():
        if numbers.dtype.kind == "f":
            numbers = spelt.astype(float)  # to_numeric is not exact in the last digit
        # Labels stay text where numbers would merge them or spell them otherwise.
        distinct = numbers.nunique() == text.nunique()
        if name not in source.labels or (distinct and not text.str.match("0[0-9]|[0-9]{16}").any()):
            return numbers.reindex(column.index)
    if source.missing is not None or numbers.notna().mean() > 0.5:
        return present
    if (blanked := int((column == "NA").sum())) > 0:
        warnings.warn(
            f"NA in column {clip(name)!r} was read as missing in {count(blanked, 'row')}. If it is a category, "
            'give --na "".',
            MetaregWarning,
            stacklevel=1,
        )
    return column.mask(column == "NA")


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which a spreadsheet finds no formula: text that could start one gets an apostrophe."""

    def inert(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {
        j: frame.iloc[:, j].astype(object).map(inert) for j, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"
    }
    safe = _replace(frame.set_axis(range(frame.shape[1]), axis=1), texts)
    return safe.to_csv(index=False, header=[inert(str(name)) for name in frame.columns], lineterminator="\n")
