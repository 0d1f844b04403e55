"""``table``: fits side by side, for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from metareg._atomic import PathLike, replacing
from metareg._checks import flag
from metareg._words import clip, count, suggestion
from metareg.describe.table import describe_table, read_column
from metareg.errors import OptionError
from metareg.report import paper

_MOST_DIGITS = 15  # all that a float holds


@dataclass(frozen=True, eq=False, repr=False)
class FitTable:
    """Fits side by side. It prints as text, and shows as HTML in a notebook."""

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

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, each estimate with its limits. The fits' ``tidy`` and ``glance`` have the numbers.

        Returns
        -------
        pandas.DataFrame
            A row a term or statistic, and a column a fit.
        """
        rows = [row for part in self._table.parts for row in part]
        cells = [[str(cell) for cell in row.cells] for row in rows]
        return pd.DataFrame(cells, pd.Index([row.label for row in rows], name="term"), list(self._table.header))


def _written(text: str, path: PathLike | None) -> str:
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode())
    return text


def table(
    *fits: Any,
    names: Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    level: float = 0.95,
    digits: int = 3,
    exponentiate: bool = False,
) -> FitTable:
    """Set fits side by side: estimates with limits, then the random effects and the fit statistics.

    Parameters
    ----------
    *fits
        Fits of any model; or one list of them; or one dict from a column's heading to its fit.
    names : sequence of str, optional
        The columns' headings. By default "(1)", "(2)" and so on.
    labels : mapping, optional
        From a term to the words that stand for it.
    level : float, default 0.95
        Of the limits.
    digits : int, default 3
        Significant digits of the estimates.
    exponentiate : bool, default False
        Show odds ratios for binomial fits, and rate ratios for counts. Gaussian fits stay as they are.

    Returns
    -------
    FitTable
        It has ``to_text``, ``to_markdown``, ``to_html``, ``to_latex`` and ``to_frame``.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(p=10, k=2).data
    >>> fits = [mr.fit_meta(formula, data, "task") for formula in ("y ~ x1", "y ~ .")]
    >>> both = mr.table(*fits, names=["Small", "Full"])
    >>> both.to_frame().loc["Rows"].to_dict()
    {'Small': '150', 'Full': '150'}
    >>> print(both.to_latex().splitlines()[0])
    \\begin{tabular}{lcc}
    """
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 1 <= digits <= _MOST_DIGITS:
        raise OptionError(f"digits must be a whole number from 1 to {_MOST_DIGITS}, not {clip(repr(digits))}.")
    if not isinstance(labels, Mapping | None):
        raise OptionError('labels must map terms to words, as in labels={"x1": "Age"}.')
    flag("exponentiate", exponentiate)
    columns = {name: read_column(fit, level, exponentiate) for name, fit in _by_name(fits, names).items()}
    known = {term for column in columns.values() for term in (*column.terms.index, *column.candidates)}
    for term in labels or ():
        if term not in known:
            hint = suggestion(str(term), sorted(map(str, known)))
            raise OptionError(f"labels has {clip(term)!r}, which is a term of none of these fits.{hint}")
    return FitTable(describe_table(columns, level, digits, labels or {}))


def _by_name(fits: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    if len(fits) == 1 and isinstance(fits[0], dict):
        names, fits = list(fits[0]) if names is None else names, list(fits[0].values())
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = fits[0]
    if not fits:
        raise OptionError("table needs at least one fit.")
    for place, fit in enumerate(fits, 1):
        is_fit = all(hasattr(fit, member) for member in ("tidy", "glance", "coef"))
        if not is_fit or len(fit.glance()) != 1:
            raise OptionError(
                f"table takes fits of one model each, but number {place} is of type {type(fit).__name__}. "
                "Choose one response, as in result[name], or adapt to one task."
            )
    if names is None:
        return {f"({place})": fit for place, fit in enumerate(fits, 1)}
    headings = [names] if isinstance(names, str) else list(map(str, names))
    if not len(fits) == len(headings) == len(set(headings)):
        raise OptionError(f"names must hold {count(len(fits), 'different name')}, one for each fit.")
    return dict(zip(headings, fits, strict=True))
