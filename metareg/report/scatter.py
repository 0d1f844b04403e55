"""The charts that check a model against its rows. Each takes the Axes last, for ``functools.partial``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.report import charts, curves
from metareg.report.charts import BLUE, GREY, INK, ORANGE, PALETTE

MOST_POINTS = 1_200  # about 130 kB of a report
_EXTREMES = 25


def thinning(n: int) -> str:
    """A caption's last sentence, with a space before it, if not all of ``n`` points are drawn."""
    return (
        f" About {MOST_POINTS:,} of the {n:,} rows are drawn, the most extreme among them." if n > MOST_POINTS else ""
    )


def _thinned(x: Floats, y: Floats) -> Ints:
    if len(x) <= MOST_POINTS:
        return np.arange(len(x))
    ends = [np.argsort(values)[np.r_[:_EXTREMES, -_EXTREMES:0]] for values in (x, y)]
    some = np.random.default_rng(0).choice(len(x), MOST_POINTS - 4 * _EXTREMES, replace=False)
    return np.unique(np.concatenate([*ends, some]))


def _dots(x: Floats, y: Floats, colour: str, n: int, axes: Any) -> None:
    """Smaller and fainter when the chart holds ``n`` in all."""
    size, alpha = (4, 0.7) if n < 300 else (2.6, 0.4)
    axes.plot(x, y, linestyle="", marker="o", markersize=size, markeredgewidth=0, color=colour, alpha=alpha)


def band(x: Floats, y: Floats, x_label: str, y_label: str, axes: Any) -> None:
    """Points about zero, and the means of equal slices along ``x``."""
    at = _thinned(x, y)
    axes.axhline(0, color=GREY, linewidth=0.8)
    _dots(x[at], y[at], BLUE, len(at), axes)
    slices = np.array_split(np.argsort(x, kind="stable"), min(12, max(len(x) // 15, 1)))
    axes.plot([x[part].mean() for part in slices], [y[part].mean() for part in slices], color=ORANGE, linewidth=1.6)
    axes.set(xlabel=x_label, ylabel=y_label)


def quantiles(values: Floats, axes: Any) -> None:
    """A normal quantile plot, with a line through the quartiles."""
    from scipy.special import ndtri

    n, ordered = len(values), np.sort(values)
    middle = np.linspace(0, n - 1, 300).round().astype(int)
    at = np.unique(np.clip(np.r_[middle, :100, n - 100 : n], 0, n - 1))
    normal, (low, high) = ndtri((at + 0.5) / n), np.quantile(values, [0.25, 0.75])
    ends = normal[[0, -1]]
    axes.plot(ends, (low + high) / 2 + ends * (high - low) / (2 * ndtri(0.75)), color=GREY, linewidth=1)
    _dots(normal, ordered[at], BLUE, len(at), axes)
    axes.set(xlabel="Normal quantile", ylabel="Residual")


def ranked(names: Sequence[str], values: Floats, half: Floats, label: str, unit: str, axes: Any) -> None:
    """Values with limits, from the highest down. They are named if there is room."""
    rows, named = np.arange(len(names)), len(names) <= charts.MOST_ROWS
    axes.axvline(np.median(values), color=GREY, linewidth=0.8)
    axes.hlines(rows, values - half, values + half, colors=BLUE, linewidth=1.6 if named else 0.7, alpha=0.6)
    axes.plot(values, rows, linestyle="", marker="o", markersize=4.5 if named else 1.8, color=BLUE)
    at = rows if named else np.linspace(0, len(names) - 1, 9).round().astype(int)
    axes.set_yticks(at, charts.labels([names[row] for row in at.tolist()]))
    margin = 0.5 if named else len(names) / 40
    axes.set(xlabel=label, ylabel=clip(unit, 20), ylim=(len(names) - 1 + margin, -margin))


@dataclass(frozen=True, eq=False)
class Growth:
    """Points and tasks' ``lines``, each with the number of its colour, and the ``means`` of the colours or of all."""

    x: Floats
    y: Floats
    colours: Ints
    lines: Sequence[tuple[int, Floats, Floats]]
    means: Mapping[int | None, curves.Series]
    levels: Sequence[str] | None
    """The names of x's values, if it counts a factor's levels."""
    legend: tuple[str, Sequence[str]] | None
    """Its title, and each colour's name."""


def growth(picture: Growth, x_label: str, y_label: str, axes: Any) -> None:
    at, random = _thinned(picture.x, picture.y), np.random.default_rng(0)
    x, y = picture.x[at], _jittered(picture.y[at], random)
    if picture.levels is not None:
        x = x + 0.08 * random.uniform(-1, 1, len(x))
        charts.name_columns(picture.levels, x_label, axes)
    for code in np.unique(picture.colours[at]):
        own = picture.colours[at] == code
        _dots(x[own], y[own], PALETTE[code] if picture.legend else GREY, len(at), axes)
    faint = len(picture.lines) > len(PALETTE) or any(group is not None for group in picture.means)
    for code, *line in picture.lines:
        axes.plot(*line, color=PALETTE[code], linewidth=0.7 if faint else 1.4, alpha=0.35 if faint else 1)
    for group, series in picture.means.items():
        curves.band(series, INK if group is None else PALETTE[group], axes)
    if picture.legend is not None:
        title, names = picture.legend
        keys = [axes.plot([], [], color=colour, linewidth=2)[0] for colour in PALETTE[: len(names)]]
        curves.legend(keys, names, title, axes)
    axes.set(xlabel=x_label, ylabel=y_label)


def _jittered(values: Floats, random: np.random.Generator) -> Floats:
    """Two values would hide all the points behind each other."""
    if len(np.unique(values)) != 2:
        return values
    return values + 0.04 * np.ptp(values) * random.uniform(-1, 1, len(values))


def calibration(fitted: Floats, observed: Floats, low: Floats, high: Floats, axes: Any) -> None:
    ends = [min(fitted.min(), low.min()), max(fitted.max(), high.max())]
    axes.plot(ends, ends, color=GREY, linewidth=1)
    axes.vlines(fitted, low, high, colors=BLUE, linewidth=1.4)
    axes.plot(fitted, observed, linestyle="", marker="o", markersize=5, color=BLUE)
    axes.set(xlabel="Fitted chance", ylabel="Observed share")


def frequencies(names: Sequence[str], observed: Floats, expected: Floats, label: str, axes: Any) -> None:
    places = np.arange(len(names))
    axes.bar(places, observed, color=BLUE, alpha=0.45, label="Observed")
    axes.plot(places, expected, color=INK, linewidth=1, marker="o", markersize=4, label="Expected")
    charts.name_columns(names, label, axes)
    axes.set_ylabel("Rows")
    axes.legend()
