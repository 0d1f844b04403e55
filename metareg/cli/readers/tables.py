"""Reading a table for the command line. The header is found by the column names that the command expects."""

import csv
import gzip
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from metareg._words import clip, listing
from metareg.cli.readers.cells import interpret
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

Rows = dict[int, list[str]]
"""The header's cells and then each row's, by the line on which they start."""


def read_table(source: Source) -> Contents:
    path = source.path
    try:
        path.stat()  # an absent file is then reported alike for every format
        if path.suffix.lower() == ".h5ad":
            return read_anndata(source)
        if path.suffix.lower() in READERS:
            return read_typed(source)
        rows, decimal = _read_sheet(source) if path.suffix.lower() in SPREADSHEETS else _read_text(source)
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
    return _contents(rows, decimal, source)


def _name(cell: str) -> str:
    """A heading on one line, and without the non-breaking spaces that look like spaces."""
    return (re.sub(r"\s*\n\s*", " ", cell) if "\n" in cell else cell).replace("\xa0", " ").strip()


def _header_score(row: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """How many expected names a row holds; a title that merely mentions one loses to a row of more cells."""
    names = set(map(_name, row)) - {""}
    found = len(names.intersection(expected))
    return found, sum(any(map(str.isalnum, name)) for name in names) if found else min(len(names), 2)


def _read_sheet(source: Source) -> tuple[Rows, str]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    with source.path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if source.sheet not in (None, *names):
        raise FileError(f"{source.path} has no sheet {source.sheet!r}, only {listing(names)}.")
    sheets = {name: book.get_sheet_by_name(name) for name in names if source.sheet in (None, name)}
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
        for row, column, error in _spreadsheet_errors(source, name):
            grid[row : row + 1, column : column + 1] = error
    for (top, left), (bottom, right) in sheets[name].merged_cell_ranges or ():
        if at < top < len(grid) and left < grid.shape[1]:
            grid[top : bottom + 1, left : right + 1] = grid[top, left]
    cells = ([key(c).replace(".", decimal) if isinstance(c, float) else key(c) for c in row] for row in grid[at:])
    return dict(enumerate(cells, at + 1)), decimal


def _spreadsheet_errors(source: Source, sheet: str) -> list[tuple[int, int, str]]:
    """Calamine, which is far quicker, gives #DIV/0! as a blank."""
    import openpyxl

    with source.path.open("rb") as file:
        cells = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet]
        cells.reset_dimensions()  # some programs record the wrong size
        return [(c.row - 1, c.column - 1, c.value) for row in cells.iter_rows() for c in row if c.data_type == "e"]


def _read_text(source: Source) -> tuple[Rows, str]:
    opener = gzip.open if source.path.suffix.lower() == ".gz" else open
    with opener(source.path, "rt", encoding=source.encoding) as file:
        lines = file.readlines()
    if not any(map(str.strip, lines)):
        raise FileError(f"{source.path} is empty.")
    if any("\0" in line for line in lines):
        raise UnicodeError
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))

    def score(at: int, separator: str) -> tuple[int, int]:
        rows = csv.reader(lines[at : at + _LOOK_AHEAD], delimiter=separator, skipinitialspace=True)
        return _header_score(next(rows), source.expected)

    candidates = [(at, separator) for separator in _SEPARATORS for at in range(min(len(lines), _LOOK_AHEAD))]
    at, separator = max(candidates, key=lambda candidate: score(*candidate))
    rows = dict(_records(lines, at, separator, source))
    sample = {n: row for n, row in itertools.islice(rows.items(), 1, 201) if any(map(str.strip, row))}
    # R's write.table leaves the row names' heading out. Unquoted among commas, a further cell is a stray comma.
    one_more = all(len(row) == len(rows[at + 1]) + 1 for row in sample.values())
    if one_more and any(row[-1].strip() for row in sample.values()):
        rows[at + 1][:0] = [""] if separator != "," or lines[min(sample) - 1].lstrip().startswith('"') else []
    cells = [cell.strip() for row in sample.values() for cell in row]
    return rows, source.decimal or _decimal_mark(cells, separator, source)


def _records(lines: list[str], at: int, separator: str, source: Source) -> Iterator[tuple[int, list[str]]]:
    padded = separator == " " or any(f'{separator} "' in line for line in lines)
    reader = csv.reader(lines[at:], delimiter=separator, skipinitialspace=padded)
    header = next(reader)
    yield at + 1, header
    start = at + reader.line_num
    for row in reader:
        end = at + reader.line_num
        # A quoted cell may hold line breaks, but not lines that look like whole rows.
        if end > start + 1:
            whole = [line.count(separator) >= len(header) - 1 for line in lines[start:end] if line.strip()]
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


def _contents(rows: Rows, decimal: str, source: Source) -> Contents:
    first = min(rows)
    header = ["" if name == "Unnamed: 0" else name for name in map(_name, rows.pop(first))]
    rows = {line: row for line, row in rows.items() if any(map(str.strip, row))}
    if not rows:
        raise FileError(f"{source.path} has no rows below its header, which seems to be on line {first}.")
    lines = pd.Index(list(rows))
    columns: list[tuple[str, list[str]]] = []
    for at, (name, *cells) in enumerate(itertools.zip_longest(header, *rows.values(), fillvalue="")):
        filled = next((place for place, cell in enumerate(cells) if cell.strip()), None)
        if not name and filled is not None and columns:  # only the first column may be row names
            raise FileError(
                f"Column {at + 1} of {source.path} has no name, but holds {clip(cells[filled].strip())!r} on line "
                f"{lines[filled]}. Name it, delete it, or quote values that contain the separator."
            )
        if name or filled is not None:
            columns.append((name, cells))
    named = [(name, cells) for name, cells in columns if name]
    values = {at: interpret(cells, lines, name, decimal, source) for at, (name, cells) in enumerate(named)}
    data = pd.DataFrame(values, lines).set_axis([name for name, _ in named], axis=1)
    typed = np.array([cells for _, cells in columns], dtype=object).T
    return Contents(data, pd.DataFrame(typed, lines, [name for name, _ in columns], dtype=object))
