"""What every result can do: print itself, write a report, draw a figure."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from metareg._atomic import PathLike
from metareg._habits import member_hint
from metareg._words import listing
from metareg.errors import OptionError
from metareg.report.figures import to_figure
from metareg.report.page import to_fragment, write_page
from metareg.report.summary import Summary
from metareg.report.text import to_text


class SummaryText(str):
    """The summary as text, which a prompt shows without quotes and a notebook as HTML."""

    _summary: Summary

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def _repr_html_(self) -> str:
        return to_fragment(self._summary)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    def _describe(self, report: bool) -> Summary:
        """The Summary; with ``report``, also the parts that are too costly for printing."""
        raise NotImplementedError

    def summary(self) -> str:
        """The printed summary.

        Returns
        -------
        str
            At most 80 columns wide. A notebook shows it as HTML.
        """
        summary = self._describe(False)
        text = SummaryText(to_text(summary))
        text._summary = summary
        return text

    if not TYPE_CHECKING:  # or a type checker would pass any misspelt member

        def __getattr__(self, name: str) -> Any:
            if hint := member_hint(type(self), name):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}. {hint}")
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return to_fragment(self._describe(False))

    def to_html(self, path: PathLike | None = None) -> str:
        """The report, as one self-contained page.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.

        Returns
        -------
        str
            The page.
        """
        return write_page(self._describe(True), path)

    def plot(self, kind: str | None = None) -> Any:
        """One of the report's charts.

        Parameters
        ----------
        kind : str, optional
            Which one; by default the first. The error for an unknown kind lists those that there are.

        Returns
        -------
        matplotlib.figure.Figure
        """
        for report in (False, True):
            charts = self._describe(report).charts
            for name, chart in charts.items():
                if kind in (None, name):
                    return to_figure(chart)
        kinds = listing(map(repr, charts), 20) or "none"
        raise OptionError(f"This result has no {kind!r} chart. Its kinds are: {kinds}.")


def summary_of(result: Result, report: bool = False) -> Summary:
    """For the parts of the package that show a result in their own way."""
    return result._describe(report)
