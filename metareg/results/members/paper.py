"""A table for a paper, as users hold it."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from metareg._atomic import PathLike, replacing
from metareg._words import clip
from metareg.errors import OptionError
from metareg.report import paper

_MOST_DIGITS = 15  # all that a float holds


@dataclass(frozen=True, eq=False, repr=False)
class FitTable:
    """Fits side by side, or marginal means. It prints as text, and shows as HTML in a notebook."""

    _table: paper.PaperTable

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_text(self, path: PathLike | None = None) -> str:
        """The table in aligned columns.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
        """
        return _written(paper.to_text(self._table), path)

    def to_markdown(self, path: PathLike | None = None) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it, and then the notes.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
        """
        return _written(paper.to_markdown(self._table), path)

    def to_html(self, path: PathLike | None = None) -> str:
        """A ``<table>`` element that needs no style sheet.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
        """
        return _written(paper.to_html(self._table), path)

    def to_latex(self, path: PathLike | None = None) -> str:
        """A ``tabular`` and then the notes, to go inside a ``table``. It needs the package booktabs.

        Parameters
        ----------
        path : str or path, optional
            A file to write it to as well.

        Returns
        -------
        str
        """
        return _written(paper.to_latex(self._table), path)

    def to_frame(self, *, readable: bool = False) -> pd.DataFrame:
        """The cells as text, each estimate with its limits. The fits' ``tidy`` and ``glance`` have the numbers.

        Parameters
        ----------
        readable : bool
            Name the rows as the other formats do. By default terms are as in ``tidy()``, and the task is "Tasks".

        Returns
        -------
        pandas.DataFrame
            A row a term or statistic, and a column a fit.
        """
        names: list[str] = []
        cells: list[list[str]] = []
        for row in (row for part in self._table.parts for row in part):
            name, texts = row.label if readable or row.key is None else row.key, list(map(str, row.cells))
            at = names.index(name) if name in names else None
            if at is not None and not any(old and new for old, new in zip(cells[at], texts, strict=True)):
                cells[at] = [old or new for old, new in zip(cells[at], texts, strict=True)]  # each fit's own task
            else:
                names.append(name)
                cells.append(texts)
        return pd.DataFrame(cells, pd.Index(names, name="term"), list(self._table.header))


def number_style(digits: Any, decimals: Any) -> paper.NumberStyle:
    for name, value, least in (("digits", digits, 1), ("decimals", 0 if decimals is None else decimals, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= _MOST_DIGITS:
            raise OptionError(f"{name} must be a whole number from {least} to {_MOST_DIGITS}, not {clip(repr(value))}.")
    return paper.NumberStyle(int(digits), None if decimals is None else int(decimals))


def _written(text: str, path: PathLike | None) -> str:
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode())
    return text
