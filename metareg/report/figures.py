"""A Chart as a matplotlib figure or as inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from metareg._words import listing
from metareg.errors import MetaregWarning
from metareg.report import fonts
from metareg.report.summary import Chart

# Narrow enough that the lettering can be read on a phone.
WIDTH = 4.6
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#667085",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "metareg",
}
# matplotlib's settings are global.
_lock = threading.RLock()


@contextmanager
def _drawn(chart: Chart, new_figure: Callable[..., Any]) -> Iterator[Any]:
    import matplotlib.style

    with _lock, matplotlib.style.context(["default", _STYLE]):
        figure = new_figure(figsize=(WIDTH, chart.height), layout="constrained")
        chart.draw(figure.add_subplot())
        # Tick labels are made on demand, and must be made while dollar signs are still plain text.
        for axes in figure.axes:
            axes.get_xticklabels()
            axes.get_yticklabels()
        yield figure


def to_figure(chart: Chart) -> Any:
    from matplotlib import pyplot

    # A backend changes settings as it loads, a notebook's among them, and leaving our style would undo that.
    pyplot.draw_if_interactive()
    with _drawn(chart, pyplot.figure) as figure:
        if lacking := fonts.use_installed_fonts(figure):
            fonts.box_letters(figure, lacking)
            warnings.warn(
                f"No installed font has {listing(sorted(lacking), 5, 'or')}, so the figure shows boxes. Install one "
                "that does, such as Noto Sans CJK, and delete matplotlib's font cache. The report needs neither.",
                MetaregWarning,
                stacklevel=3,
            )
        return figure


def to_svg(chart: Chart) -> str:
    from matplotlib.figure import Figure

    buffer = io.StringIO()
    with _drawn(chart, Figure) as figure:
        letters = fonts.box_letters(figure)
        figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    svg = fonts.restore_letters(buffer.getvalue(), letters)
    # HTML needs no namespaces, and a figure's ids and style must not reach the rest of the page.
    svg = re.sub(r"<style.*?</style>|<!--.*?-->", "", svg[svg.index("<svg") :], flags=re.DOTALL)

    def scoped(tag: re.Match[str]) -> str:
        text = re.sub(r' xmlns(:xlink)?="[^"]*"', "", tag.group())
        return re.sub(r'( id="|url\(#|href="#)', rf"\g<1>{chart.kind}-", text)

    return re.sub(r"<[^>]*>", scoped, svg)
