"""``means`` and ``trends``, and the contrasts among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from metareg._checks import flag, fraction, one_of
from metareg._words import clip, listing
from metareg.describe.means.summary import describe_marginal
from metareg.describe.means.table import marginal_table
from metareg.describe.means.words import methods
from metareg.errors import OptionError
from metareg.models.means.contrasts import CONTRAST, compare
from metareg.models.means.marginal import Marginal, marginal_means, marginal_trends, regrouped
from metareg.models.spec import spell_option
from metareg.report.summary import Chart, Summary, Text
from metareg.results.members.paper import FitTable, number_style
from metareg.results.members.result import Result, summary_of


def _spelt(name: str, *given: Any, **options: Any) -> str:
    """A method's call, without the options that are None."""

    def spell(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{spell(key)}: {spell(item)}' for key, item in value.items())}}}"
        if pd.api.types.is_list_like(value):
            return spell_option(tuple(pd.Series(list(value), dtype=object).map(_plain)))
        return spell_option(_plain(value))

    named = [f"{option}={spell(value)}" for option, value in options.items() if value is not None]
    return f".{name}({', '.join([*map(spell, given), *named])})"


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and not pd.api.types.is_list_like(value) else value


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Result):
    """The result of ``means``, ``trends`` and ``contrasts``."""

    _fit: Any
    _steps: str
    _found: Marginal

    def tidy(self) -> pd.DataFrame:
        """The figures.

        Returns
        -------
        DataFrame
            The factors' own columns, or ``contrast`` and those of ``by``; then ``estimate``, ``std_error``, ``df``,
            ``lower`` and ``upper``. Contrasts add ``statistic`` and ``p_value``. If any figure is NaN, a last column
            gives the ``reason``.
        """
        return self._found.tidy()

    def contrasts(
        self,
        kind: Any = "pairwise",
        adjust: str | None = None,
        *,
        control: Any = None,
        by: str | Sequence[str] | None = None,
        across: bool = False,
        level: float | None = None,
    ) -> "Estimates":
        """Compare the estimates, within each ``by`` group. On the response's scale they are odds or rate ratios.

        Contrasts of contrasts compare each one across the groups, as for a difference in differences.

        Parameters
        ----------
        kind : {"pairwise", "control", "consecutive"} or weights
            Weights are a list in the estimates' order, a dict by level, or a dict from a name to either.
        adjust : {"tukey", "dunnett", "mvt", "holm", "bonferroni", "sidak", "fdr", "none"}, optional
            For the number of contrasts in a group. By default "tukey", "dunnett" and "mvt" for the three kinds, and
            "none" for weights.
        control : level, optional
            For ``kind="control"``. By default the first.
        by : str or list of str, optional
            Other groups than those that the estimates have; ``[]`` for none.
        across : bool
            Adjust the contrasts of all groups as one family, by default with "mvt".
        level : float, optional
            The confidence of the limits. By default that of the estimates.

        Returns
        -------
        estimates
        """
        found = self._found
        if by is not None:
            found = regrouped(found, _among(found, by))
        elif found.comparison is not None and found.by:
            found = regrouped(found, [CONTRAST])
        confidence = found.level if level is None else fraction("level", level)
        compared = compare(found, kind, adjust, control, confidence, flag("across", across))
        step = _spelt("contrasts", kind, adjust=adjust, control=control, by=by, across=across or None, level=level)
        return Estimates(self._fit, self._steps + step, compared)

    def table(self, *, digits: int = 3, decimals: int | None = None) -> FitTable:
        """The figures as a table for a paper.

        Parameters
        ----------
        digits, decimals : int
            As for ``metareg.table``.

        Returns
        -------
        FitTable
            It has ``to_text``, ``to_markdown``, ``to_html``, ``to_latex`` and ``to_frame``.
        """
        return FitTable(marginal_table(self._found, number_style(digits, decimals)))

    def _describe(self, report: bool) -> Summary:
        return describe_marginal(self._found, f"{self._fit._call}{self._steps}", summary_of(self._fit))


def _among(found: Marginal, by: Any) -> list[str]:
    names = list(map(str, by if isinstance(by, list | tuple) else [by]))
    for name in set(names).difference(found.cells):
        raise OptionError(f"by names {clip(name)!r}, and these estimates have {listing(found.cells) or 'no factor'}.")
    return list(dict.fromkeys(names))


class HasMeans:
    """Gives ``means`` and ``trends`` to a fit."""

    _model: Any

    def means(
        self,
        term: str | Sequence[str] | None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        type: str = "score",
        level: float = 0.95,
    ) -> Estimates:
        """The mean at each level of a factor, averaged with equal weights over the other factors' levels.

        Numbers are held at their means, and random effects at 0. After a selection the means are the refit's.

        Parameters
        ----------
        term : str or list of str
            A predictor, or several for their combinations; None for the overall mean.
        by : str or list of str, optional
            More predictors, within whose levels ``contrasts`` compares.
        at : dict, optional
            From a predictor to its value or values in the grid, as in ``{"age": [8, 14]}``.
        type : {"score", "link"}
            The response's scale, such as probabilities, or that of the linear predictor.
        level : float
            The confidence of the limits.

        Returns
        -------
        estimates
            With ``tidy()``, ``contrasts()``, ``table()``, ``summary()``, ``to_html()`` and ``plot()``.
        """
        on_link = one_of("type", "score" if type == "response" else type, ("score", "link")) == "link"
        found = marginal_means(self._model, term, by, at, fraction("level", level), on_link)
        options = {"by": by, "at": at, "type": "link" if on_link else None, "level": None if level == 0.95 else level}
        return Estimates(self, _spelt("means", term, **options), found)

    def trends(
        self,
        variable: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
    ) -> Estimates:
        """The slope of the linear predictor along a number, on the same grid as ``means``.

        Parameters
        ----------
        variable : str
            A column of numbers, in its own units however the formula transforms it.
        by : str or list of str, optional
            A slope for each of their levels, which ``contrasts`` compares. It may name ``variable`` itself.
        at : dict, optional
            From a predictor to its value or values in the grid.
        level : float
            The confidence of the limits.

        Returns
        -------
        estimates
            As from ``means``.
        """
        found = marginal_trends(self._model, variable, by, at, fraction("level", level))
        return Estimates(self, _spelt("trends", variable, by=by, at=at, level=None if level == 0.95 else level), found)

    def _with_means(self, summary: Summary, means: Any) -> Summary:
        """The report with a section for each of ``means``, straight after its first."""
        every: list[Estimates] = []
        for each in [] if means is None else means if isinstance(means, list | tuple) else [means]:
            if isinstance(each, str):
                own = self.means(each)
                every += [own, own.contrasts()] if len(own._found.cells) > 1 else [own]
            elif isinstance(each, Estimates) and each._found.fit is self._model:
                every.append(each)
            else:
                raise OptionError("means takes names of factors, and results of this fit's means, trends or contrasts.")
        sections, notes, sentences = [], list(summary.notes), []
        for place, each in enumerate(every):
            own_summary = each._describe(False)
            blocks = [
                replace(block, kind=f"{block.kind}{place}") if isinstance(block, Chart) else block
                for block in own_summary.sections[0].blocks
            ]
            sections.append(
                replace(own_summary.sections[0], title=own_summary.title, blocks=[Text(own_summary.finding), *blocks])
            )
            notes += own_summary.notes
            # Contrasts repeat how their means were found.
            if not any(other._steps.startswith(each._steps + ".") for other in every):
                sentences.append(methods(each._found))
        return replace(
            summary,
            sections=[*summary.sections[:1], *sections, *summary.sections[1:]],
            notes=list(dict.fromkeys(notes)),
            methods=" ".join([summary.methods, *sentences]) if sentences else summary.methods,
        )
