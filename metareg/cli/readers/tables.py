"""Reading a table for the command line. The header is found by the column names that the command expects."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from metareg._types import Bools
from metareg._words import clip, count, listing
from metareg.cli.readers.cells import compute, interpret, warn
from metareg.cli.readers.source import Contents, Source
from metareg.cli.readers.typed_tables import READERS, read_anndata, read_typed
from metareg.design.table.values import key
from metareg.errors import FileError, MetaregError

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",;\t| "
_LOOK_AHEAD = 60
_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_POINT = re.compile(r"[-+]?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SAMPLE = 200


@dataclass(frozen=True, eq=False)
class _Cells:
    """A table as it was typed."""

    header: list[str]
    header_line: int
    lines: pd.Index
    """On which each row starts."""
    columns: list[Any]
    """Arrow arrays of text."""

    @classmethod
    def of(cls, header: list[str], header_line: int, rows: Iterable[tuple[int, list[str]]]) -> "_Cells":
        by_line = dict(rows)
        columns = [pa.chunked_array([c], pa.string()) for c in itertools.zip_longest(*by_line.values(), fillvalue="")]
        return cls(header, header_line, pd.Index(list(by_line)), columns)


def read_table(source: Source) -> Contents:
    path = source.path
    try:
        path.stat()  # an absent file is then reported alike for every format
        if path.suffix.lower() == ".h5ad":
            return read_anndata(source)
        if path.suffix.lower() in READERS:
            return read_typed(source)
        cells, decimal = _read_sheet(source) if path.suffix.lower() in SPREADSHEETS else _read_text(source)
    except (MetaregError, MemoryError):
        raise
    except UnicodeError:
        raise FileError(
            f"{path} is not text in the encoding {source.encoding.removesuffix('-sig')}. Name its encoding: "
            "--encoding cp1252 for Excel's CSV on Windows, or --encoding utf-16 for its Unicode Text."
        ) from None
    except Exception as error:  # each reader has its own errors
        reason = getattr(error, "strerror", None) or str(error) or "it is damaged, or of another format"
        raise FileError(f"Cannot read {path}: {clip(reason.strip().rstrip('.'), 200)}.") from None
    return _contents(cells, decimal, source)


def _name(cell: str) -> str:
    """A heading on one line, and without the non-breaking spaces that look like spaces."""
    return (re.sub(r"\s*\n\s*", " ", cell) if "\n" in cell else cell).replace("\xa0", " ").strip()


def _header_score(row: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """How many expected names a row holds; a title that merely mentions one loses to a row of more cells."""
    names = set(map(_name, row)) - {""}
    found = len(names.intersection(expected))
    return found, sum(any(map(str.isalnum, name)) for name in names) if found else min(len(names), 2)


def _read_sheet(source: Source) -> tuple[_Cells, str]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with source.path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        # A very hidden sheet is an add-in's store, which Excel's user can neither see nor unhide.
        if sheet.typ == SheetTypeEnum.WorkSheet
        and (sheet.visible != SheetVisibleEnum.VeryHidden or sheet.name == source.sheet)
    ]
    if source.sheet not in (None, *names):
        raise FileError(f"{source.path} has no sheet {source.sheet!r}, only {listing(names)}.")
    wanted = [name for name in names if source.sheet in (None, name)]
    merged = source.path.suffix.lower() != ".ods"  # calamine cannot read that format's merged cells
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merged) for name in wanted}
    scores = {
        name: [_header_score(list(map(key, row)), source.expected) for row in sheet.to_python(False, _LOOK_AHEAD)]
        for name, sheet in sheets.items()
        if sheet.height
    }
    if not scores:
        raise FileError(f"{source.path} is empty.")
    most = max(max(rows)[0] for rows in scores.values())
    name, *others = [name for name, rows in scores.items() if max(rows)[0] == most]
    if others:
        choices = listing([name, *others])
        raise FileError(f"{source.path} has several sheets that could be meant: {choices}. Choose with --sheet.")
    at, decimal = scores[name].index(max(scores[name])), source.decimal or "."
    grid = np.array(sheets[name].to_python(False), dtype=object)
    if source.path.suffix.lower() in (".xlsx", ".xlsm") and (grid[at + 1 :] == "").any():
        _explain_blanks(grid, at, source, name)
    for (top, left), (bottom, right) in sheets[name].merged_cell_ranges if merged else ():
        if at < top < len(grid) and left < grid.shape[1]:
            grid[top : bottom + 1, left : right + 1] = grid[top, left]
    cells = ([key(c).replace(".", decimal) if isinstance(c, float) else key(c) for c in row] for row in grid[at:])
    return _Cells.of(next(cells), at + 1, enumerate(cells, at + 2)), decimal


def _explain_blanks(grid: Any, header: int, source: Source, sheet: str) -> None:
    """Calamine, which is far quicker, gives a blank for #DIV/0! and for a formula that was never calculated."""
    empty = set()
    for cell in _stored_cells(source, sheet, formulas=False):
        if cell.data_type == "e":
            grid[cell.row - 1 : cell.row, cell.column - 1 : cell.column] = cell.value
        elif cell.value is None and cell.data_type == "n" and cell.row > header + 1 and cell.column <= grid.shape[1]:
            empty.add((cell.row, cell.column))
    lines: dict[int, list[int]] = {}
    for cell in _stored_cells(source, sheet, formulas=True) if empty else ():
        if cell.data_type == "f" and (cell.row, cell.column) in empty:
            lines.setdefault(cell.column - 1, []).append(cell.row)
    for column, own in lines.items():
        warn(
            f"Column {clip(grid[header, column])!r} has {count(len(own), 'formula')} with no stored value, first on "
            f"line {own[0]}, read as missing. Open the file in a spreadsheet and save it, which calculates them."
        )


def _stored_cells(source: Source, sheet: str, formulas: bool) -> Iterator[Any]:
    import openpyxl

    with source.path.open("rb") as file:
        cells = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)[sheet]
        cells.reset_dimensions()  # some programs record the wrong size
        yield from (cell for row in cells.iter_rows() for cell in row if hasattr(cell, "row"))


def _read_text(source: Source) -> tuple[_Cells, str]:
    opener = gzip.open if source.path.suffix.lower() == ".gz" else open
    with opener(source.path, "rt", encoding=source.encoding) as file:
        top = list(itertools.islice(file, 2 * _LOOK_AHEAD))
        content = b"".join(part.encode() for part in itertools.chain(top, iter(lambda: file.read(2**18), "")))
    if not content or content.isspace():
        raise FileError(f"{source.path} is empty.")
    if b"\0" in content:
        raise UnicodeError
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))

    def score(at: int, separator: str) -> tuple[int, int]:
        rows = csv.reader(top[at : at + _LOOK_AHEAD], delimiter=separator, skipinitialspace=True)
        return _header_score(next(rows), source.expected)

    candidates = [(at, separator) for separator in _SEPARATORS for at in range(min(len(top), _LOOK_AHEAD))]
    at, separator = max(candidates, key=lambda candidate: score(*candidate))
    padded = separator == " " or (b'"' in content and f'{separator} "'.encode() in content)
    records = _records(content, at, separator, padded, source)
    _, header = next(records)
    first = list(itertools.islice(records, _SAMPLE))
    sample = {n: row for n, row in first if any(map(str.strip, row))}
    # R's write.table leaves the row names' heading out. Unquoted among commas, a further cell is a stray comma.
    one_more = all(len(row) == len(header) + 1 for row in sample.values())
    if one_more and any(row[-1].strip() for row in sample.values()):
        line = _from_line(content, min(sample)).readline()
        header[:0] = [""] if separator != "," or line.lstrip().startswith(b'"') else []
    columns = _rectangle(content, first[0][0], len(header), separator) if first and not padded else None
    if columns is None:
        cells = _Cells.of(header, at + 1, itertools.chain(first, records))
    else:
        cells = _Cells(header, at + 1, pd.RangeIndex(len(columns[0])) + first[0][0], columns)
    typed = [cell.strip() for row in sample.values() for cell in row]
    return cells, source.decimal or _decimal_mark(typed, separator, source)


def _from_line(content: bytes, line: int) -> io.BytesIO:
    stream = io.BytesIO(content)
    for _ in range(line - 1):
        stream.readline()
    return stream


def _rectangle(content: bytes, line: int, width: int, separator: str) -> list[Any] | None:
    """The columns from ``line`` on, by Arrow's quicker parser. None unless every line is one whole row."""
    start, names = _from_line(content, line).tell(), list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=max(2**20, 2**12 * width)),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, newlines_in_values=b'"' in content),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in content and len(table) != content.count(b"\n", start, -1) + 1:
        return None
    return table.columns


def _records(content: bytes, at: int, separator: str, padded: bool, source: Source) -> Iterator[tuple[int, list[str]]]:
    """The header, which follows ``at`` lines, and then each row, with the line on which it starts."""
    lines, again = itertools.tee(map(bytes.decode, _from_line(content, at + 1)))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
    header = next(reader)
    yield at + 1, list(header)
    start = at + len(list(itertools.islice(again, reader.line_num)))
    for row in reader:
        end = at + reader.line_num
        own = list(itertools.islice(again, end - start))
        # A quoted cell may hold line breaks, but not lines that look like whole rows.
        if end > start + 1:
            whole = [line.count(separator) >= len(header) - 1 for line in own if line.strip()]
            if sum(whole) > max(1, len(whole) / 2):
                raise FileError(
                    f'A quotation mark (") on line {start + 1} of {source.path} makes one row of lines {start + 1} '
                    f'to {end}. Remove it, or write it twice inside a quoted value, as in "5"" nail".'
                )
        yield start + 1, row
        start = end


def _decimal_mark(cells: list[str], separator: str, source: Source) -> str:
    """1,234 and 1.234 may be either a thousand or one, so only other numbers can tell."""
    commas, points = (list(filter(pattern.fullmatch, cells)) for pattern in (_COMMA, _POINT))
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


def _filled(cells: Any) -> Bools:
    return np.asarray(compute.not_equal(compute.utf8_trim_whitespace(cells), ""))


def _without_empty_rows(cells: _Cells) -> _Cells:
    empty = np.ones(len(cells.lines), dtype=bool)
    for column in cells.columns:
        if not empty.any():
            return cells
        empty[empty] = ~_filled(column if empty.all() else column.filter(empty))
    return replace(cells, lines=cells.lines[~empty], columns=[column.filter(~empty) for column in cells.columns])


def _contents(cells: _Cells, decimal: str, source: Source) -> Contents:
    header = ["" if name == "Unnamed: 0" else name for name in map(_name, cells.header)]
    cells = _without_empty_rows(cells)
    lines = cells.lines
    if not len(lines):
        raise FileError(f"{source.path} has no rows below its header, which seems to be on line {cells.header_line}.")
    columns: list[tuple[str, Any]] = []
    for at, (name, column) in enumerate(itertools.zip_longest(header, cells.columns)):
        column = pa.chunked_array([pa.repeat("", len(lines))]) if column is None else column
        filled = np.flatnonzero(False if name else _filled(column))
        if len(filled) and columns:  # only the first column may be row names
            raise FileError(
                f"Column {at + 1} of {source.path} has no name, but holds {clip(str(column[filled[0]]).strip())!r} on "
                f"line {lines[filled[0]]}. Name it, delete it, or quote values that contain the separator."
            )
        if name or len(filled):
            columns.append((name or "", column))
    values = [(name, interpret(column, lines, name, decimal, source)) for name, column in columns if name]
    typed = [(name, pd.arrays.ArrowStringArray(column)) for name, column in columns]
    return Contents(_frame(values, lines), _frame(typed, lines))


def _frame(columns: list[tuple[str, Any]], lines: pd.Index) -> pd.DataFrame:
    """Two columns may have one name."""
    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)), lines, copy=False)
    frame.columns = pd.Index([name for name, _ in columns])
    return frame
