"""A table's file, with what the command line knows of it, and what reading it gives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Source:
    path: Path
    expected: Collection[str]
    """Names that the header should hold."""
    labels: Collection[str] = ()
    """Columns of labels, in which 1.10 is not 1.1 if both occur."""
    texts: Collection[str] = ()
    """Columns that a saved fit knows as text, whatever they look like in this file."""
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def missing_numbers(self) -> list[float]:
        """The marks that are numbers, which match in any spelling: -999 is -999.0 too."""
        marks = pd.Series([mark.replace(",", ".") for mark in self.missing or ()], dtype=object)
        return pd.to_numeric(marks, errors="coerce").dropna().tolist()


@dataclass(frozen=True, eq=False)
class Contents:
    data: Any
    """The values: a DataFrame, or an AnnData. For text and spreadsheets, the index holds the file's line numbers."""
    cells: pd.DataFrame
    """The same rows as they were typed. Row names, if there are any, come first, in a column named ``""``.

    Of an AnnData, only ``obs``.
    """
