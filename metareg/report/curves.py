"""Charts of fitted means along a variable, a series for each group. Each takes the Axes last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Floats
from metareg._words import clip
from metareg.report import charts
from metareg.report.charts import PALETTE

_MARKERS = "os^Dv<>p"  # so that series can be told apart in grey
_MOST_BARS = 12


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    x: Floats
    middle: Floats
    lower: Floats
    upper: Floats


def band(series: Series, colour: str, axes: Any) -> Any:
    axes.fill_between(series.x, series.lower, series.upper, color=colour, alpha=0.2, linewidth=0, zorder=3)
    return axes.plot(series.x, series.middle, color=colour, linewidth=2, zorder=4)[0]


def legend(drawn: Sequence[Any], names: Sequence[str], title: str, axes: Any) -> None:
    place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    axes.legend(drawn, charts.labels(names, 16), title=clip(title, 16), handlelength=1.2, fontsize=8, **place)


def profiles(
    every: Sequence[Series], levels: Sequence[str] | None, x_label: str, y_label: str, title: str, axes: Any
) -> None:
    """Points with limits, or a band along many values. With ``levels``, x counts them from 0."""
    x, drawn = np.unique(every[0].x), []
    gap = np.diff(x).min() if len(x) > 1 else 1.0
    for at, (series, colour) in enumerate(zip(every, PALETTE, strict=False)):
        if levels is None and len(x) > _MOST_BARS:
            drawn.append(band(series, colour, axes))
            continue
        beside = series.x + gap * min(0.08, 0.5 / len(every)) * (at - (len(every) - 1) / 2)
        joined = "-" if levels is None or len(every) > 1 else ""
        axes.vlines(beside, series.lower, series.upper, colors=colour, linewidth=1.5)
        style = {"marker": _MARKERS[at], "markersize": 5, "linestyle": joined, "linewidth": 1, "color": colour}
        drawn += axes.plot(beside, series.middle, **style)
    if levels is not None:
        charts.name_columns(levels, x_label, axes)
        axes.set_xlim(-0.5, len(levels) - 0.5)
    elif len(x) <= _MOST_BARS:
        axes.set_xticks(x, [f"{value:.4g}" for value in x])
    axes.set(xlabel=clip(x_label, 44), ylabel=clip(y_label, 40))
    if len(every) > 1:
        legend(drawn, [series.name for series in every], title, axes)


def forest(
    names: Sequence[str], middle: Floats, lower: Floats, upper: Floats, mark: float | None, label: str, axes: Any
) -> None:
    """A row for each estimate; hollow where its limits allow the ``mark``, which is 1 for ratios."""
    if mark is None:
        axes.hlines(range(len(names)), lower, upper, colors=charts.BLUE, linewidth=1.6)
        axes.plot(middle, range(len(names)), linestyle="", marker="o", markersize=5, color=charts.BLUE)
        charts.name_rows(names, axes)
    elif mark == 1:
        with np.errstate(divide="ignore"):
            middle, lower, upper = np.log([middle, lower, upper])
        charts.ratio_intervals(names, middle, lower, upper, ~((lower > 0) | (upper < 0)), label, axes)
    else:
        charts.intervals(names, middle, lower, upper, ~((lower > 0) | (upper < 0)), label, axes)
    axes.set_yticks(range(len(names)), charts.labels(names, 36))
    axes.set_xlabel(clip(label, 40))
