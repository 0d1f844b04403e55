"""The kinds of chart that several results draw. Each takes the Axes last, for ``functools.partial``."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg._words import clip

BLUE, ORANGE, GREY, INK = "#1f5fa8", "#c2570c", "#98a2b3", "#1d2939"
PALETTE = (BLUE, ORANGE, "#13795b", "#9c2f86", "#8a6d00", "#0e8ca3", "#c0304b", "#5548c8")
MOST_ROWS = 25
_WIDEST_RATIO = np.log(1e6)


def height(rows: int) -> float:
    """Of a chart with a labelled line for each of ``rows``."""
    return 0.9 + 0.21 * max(rows, 3)


def labels(names: Iterable[object], width: int = 22) -> list[str]:
    return [clip(name, width) for name in names]


def name_rows(names: Sequence[object], axes: Any) -> None:
    axes.set_yticks(range(len(names)), labels(names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def intervals(
    names: Sequence[object], estimate: Floats, low: Floats, high: Floats, doubtful: Bools, label: str, axes: Any
) -> None:
    """A dot and a line a row; hollow and orange where ``doubtful``."""
    axes.axvline(0, color=GREY, linewidth=0.8)
    _dots_and_lines(names, estimate, low, high, doubtful, axes)
    axes.set_xlabel(label)


def ratio_intervals(
    names: Sequence[object], estimate: Floats, low: Floats, high: Floats, doubtful: Bools, label: str, axes: Any
) -> None:
    """The same for logarithms, which are shown as ratios."""
    middle, lower, upper = np.exp(np.clip([estimate, low, high], -_WIDEST_RATIO, _WIDEST_RATIO))
    axes.axvline(1, color=GREY, linewidth=0.8)
    _dots_and_lines(names, middle, lower, upper, doubtful, axes)
    if np.nanmax([1, *middle, *upper]) > 5 * np.nanmin([1, *middle, *lower]):
        log_axis(label, axes)
    axes.set_xlabel(label)


def _dots_and_lines(
    names: Sequence[object], estimate: Floats, low: Floats, high: Floats, doubtful: Bools, axes: Any
) -> None:
    rows, colours = np.arange(len(names)), np.where(doubtful, ORANGE, BLUE)
    axes.hlines(rows, low, high, colors=colours, linewidth=1.6)
    axes.scatter(estimate, rows, s=26, c=np.where(doubtful, "white", BLUE), edgecolors=colours, zorder=3)
    name_rows(names, axes)


def bars(
    names: Sequence[object], values: Floats, limit: float, label: str, axes: Any, high_is_bad: bool = True
) -> None:
    """A bar a row; orange on the bad side of the dashed ``limit``."""
    axes.barh(range(len(names)), values, height=0.6, color=np.where((values >= limit) == high_is_bad, ORANGE, BLUE))
    axes.axvline(limit, color=INK, linewidth=0.9, linestyle="--")
    name_rows(names, axes)
    axes.set_xlabel(label)


def log_axis(label: str, axes: Any) -> None:
    """A logarithmic x axis in plain figures, since mathematical text is off."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    axes.set_xscale("log")
    low, high = sorted(axes.get_xlim())
    if high < 300 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(label)


def _lam_axis(chosen: float, axes: Any) -> None:
    axes.axvline(chosen, color=INK, linewidth=0.9, linestyle="--")
    log_axis("λ", axes)
    axes.invert_xaxis()


def path(
    lams: Floats, coef: Floats, names: Sequence[object], named: Ints, chosen: float, label: str, axes: Any
) -> None:
    """``coef`` (L, m) against λ. The first few of the columns ``named`` get a colour and a legend."""
    named = named[: len(PALETTE)]
    rest = np.setdiff1d(np.argsort(-np.abs(coef).max(axis=0))[:60], named)
    if len(rest):
        axes.plot(lams, coef[:, rest], color=GREY, linewidth=0.6, alpha=0.7)
    lines = [axes.plot(lams, coef[:, j], color=c, linewidth=1.5)[0] for j, c in zip(named, PALETTE, strict=False)]
    if lines:
        texts = labels([names[j] for j in named], 14)
        axes.legend(lines, texts, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8)
    _lam_axis(chosen, axes)
    axes.set_ylabel(label)


def curve(lams: Floats, values: Floats, error: Floats | None, chosen: float, label: str, axes: Any) -> None:
    """A tuning criterion against λ, with a band of one standard error."""
    if error is not None:
        axes.fill_between(lams, values - error, values + error, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(lams, values, color=BLUE, linewidth=1.5)
    _lam_axis(chosen, axes)
    axes.set_ylabel(label)


def points(x: Any, y: Any, x_label: str, y_label: str, level: float | None, axes: Any) -> None:
    """Joined points over whole numbers, with a dashed line at ``level``."""
    axes.plot(x, y, color=BLUE, linewidth=1.2, marker="o", markersize=3.5)
    if level is not None:
        axes.axhline(level, color=INK, linewidth=0.9, linestyle="--")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))


def name_columns(names: Sequence[object], label: str, axes: Any) -> None:
    """As many of the columns' names as fit."""
    at = range(0, len(names), -(-len(names) // 20))
    texts = labels([names[j] for j in at], 14)
    axes.set_xticks(at, texts, rotation=90 if (max(map(len, texts)) + 1) * len(texts) > 40 else 0)
    axes.set_xlabel(clip(label, 40))


def heatmap(
    values: Floats, rows: Sequence[object], columns: Sequence[object], x_label: str, label: str, axes: Any
) -> None:
    """Red above zero and blue below."""
    reach = float(np.abs(values).max()) or 1.0
    image = axes.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    name_rows(rows, axes)
    name_columns(columns, x_label, axes)
    axes.figure.colorbar(image, ax=axes, label=label, fraction=0.06).outline.set_visible(False)


def boxes(names: Sequence[object], quantiles: Floats, label: str, axes: Any) -> None:
    """A row for each set of five ``quantiles``: a thin line, a thick one, and a mark at the middle."""
    rows = np.arange(len(names))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(rows, quantiles[:, 0], quantiles[:, 4], colors=BLUE, linewidth=1)
    axes.hlines(rows, quantiles[:, 1], quantiles[:, 3], colors=BLUE, linewidth=6, alpha=0.55)
    axes.scatter(quantiles[:, 2], rows, marker="|", s=70, color=INK, zorder=3)
    name_rows(names, axes)
    axes.set_xlabel(clip(label, 50))
