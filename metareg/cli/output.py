"""Where the commands' results go: standard output, and files that must not replace anything else."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from metareg._words import listing
from metareg.cli.readers.cells import NUMBER
from metareg.cli.readers.source import Contents
from metareg.cli.readers.tables import SPREADSHEETS
from metareg.cli.readers.typed_tables import READERS
from metareg.design.table.values import key
from metareg.errors import FileError
from metareg.results.members.result import summary_of

# For each flag: what it writes, the suffixes that promise that, and how such a file begins.
FORMATS = {
    "report": ("HTML", (".html", ".htm"), b"<!doctype html"),
    "save": ("metareg's own format", (".metareg",), b"pk"),
    "output": ("CSV or JSON", (".csv", ".json", ".txt"), None),
    "table": ("a table", (".tex", ".md", ".html", ".htm", ".txt"), None),
    "figure": ("a figure", (".png", ".pdf", ".svg"), None),
}
_BY_SUFFIX = ("table", "figure")  # which chooses the format
_KNOWN_SUFFIXES = {
    *(*SPREADSHEETS, *READERS, ".csv", ".tsv", ".gz", ".h5ad"),
    *(".html", ".htm", ".metareg", ".pdf", ".docx", ".png"),
}


def check_outputs(outputs: Mapping[str, Path], inputs: Iterable[Path]) -> None:
    """Before any long work, so that none is lost and no file of another kind is overwritten."""
    taken = {path.resolve() for path in inputs}
    for flag, path in outputs.items():
        kind, suffixes, _ = FORMATS[flag]
        if path.resolve() in taken:
            raise FileError(f"--{flag} would overwrite {path}, which this command also uses. Choose another name.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            reason = "it is a folder" if path.is_dir() else "there is no such folder"
            raise FileError(f"Cannot write {path}: {reason}.")
        if flag in _BY_SUFFIX and path.suffix.lower() not in suffixes:
            raise FileError(
                f"--{flag} takes its format from the name, which must end in {listing(suffixes, last='or')}."
            )
        if path.suffix.lower() in _KNOWN_SUFFIXES.difference(suffixes):
            raise FileError(f"--{flag} writes {kind}, not {path.suffix}. Choose another name.")
        if path.suffix.lower() not in suffixes and _holds_something_else(path, flag):
            raise FileError(f"--{flag} would overwrite {path}, which is not {kind}. Delete it or choose another name.")
        taken.add(path.resolve())


def _holds_something_else(path: Path, flag: str) -> bool:

    if not path.is_file() or not os.access(path, os.R_OK) or path.stat().st_size == 0:
        return False
    with path.open("rb") as file:
        start = file.read(20).lower()
    own = FORMATS[flag][2]
    if own is None:  # CSV has no mark of its own
        return any(start.startswith(mark) for _, _, mark in FORMATS.values() if mark)
    return not start.startswith(own)


def emit(text: str, encoding: str | None = None) -> None:
    """Write all of the text to standard output, or raise. ``print`` may lose part of it when Python is unbuffered."""
    if sys.stdout is None:
        raise FileError("Cannot write to standard output: it is closed.")
    if not hasattr(sys.stdout, "buffer"):  # a notebook, or a caller that redirects it
        sys.stdout.write(text)
        return
    rest = memoryview(text.encode(encoding or sys.stdout.encoding, "backslashreplace"))
    try:
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on exit
        if isinstance(error, BrokenPipeError):
            raise
        raise FileError(f"Cannot write to standard output: {error.strerror}.") from None


def in_words(result: Any) -> dict[str, Any]:
    summary = summary_of(result)
    return {"call": summary.call, "finding": summary.finding, "notes": list(summary.notes)}


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Not ``to_json``, which rounds."""
    usable = frame.notna() & ~frame.isin([float("inf"), float("-inf")])
    return frame.astype(object).where(usable, None).to_dict("records")


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, default=str, allow_nan=False) + "\n"


def json_cells(contents: Contents, measured: Collection[str]) -> pd.DataFrame:
    """The input's columns as values, but as typed where a number would respell a cell, as 1.1 does 1.10.

    The ``measured`` columns are numbers to the model, and so always numbers here.
    """
    table = contents.cells.copy()
    data = contents.data if isinstance(contents.data, pd.DataFrame) else contents.data.obs
    offset = table.shape[1] - data.shape[1]  # the row names
    for at, (name, values) in enumerate(data.items(), offset):
        typed, present = table.iloc[:, at], values.notna()
        exact = values.dtype.kind not in "fi" or name in measured
        if exact or all(
            key(cell).strip() in (key(n), str(n)) for cell, n in zip(typed[present], values[present], strict=True)
        ):
            table.isetitem(at, values)
        else:
            table.isetitem(at, typed.where(present))
    return table


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which a spreadsheet finds no formula: text that could start one gets an apostrophe."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + cell if risky and not re.fullmatch(NUMBER, cell.strip().replace(",", ".")) else cell

    columns = [c.astype(object).map(inert) if c.dtype.kind in "OU" else c for _, c in frame.items()]
    header = [inert(str(name)) for name in frame.columns]
    return pd.concat(columns, axis=1).to_csv(index=False, header=header, lineterminator="\n")
