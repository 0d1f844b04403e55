"""Figures among other code: its settings, its warning filters, and names in any script."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, pyplot

import metareg as mr
from metareg.report import charts
from metareg.report.figures import to_figure, to_svg
from metareg.report.summary import Chart

NAMES = ["年齢□<", "plain", "収入"]
CHART = Chart("bars", "", partial(charts.bars, NAMES, np.array([1.0, 2, 3]), 2.0, "年収"))

# As a notebook's backend does, it turns on interactive mode as it loads.
BACKEND = """
import matplotlib
from matplotlib.backends.backend_agg import FigureCanvas
matplotlib.interactive(True)
"""
NOTEBOOK = """
import sys
import matplotlib
sys.path.append(sys.argv[1])
matplotlib.rcParams["backend"] = "module://inline"
from metareg.report.figures import to_figure
from metareg.report.summary import Chart
to_figure(Chart("empty", "", lambda axes: None))
assert matplotlib.is_interactive()
"""


def test_a_notebooks_first_figure_leaves_later_ones_showing(tmp_path):
    (tmp_path / "inline.py").write_text(BACKEND)
    subprocess.run([sys.executable, "-c", NOTEBOOK, tmp_path], check=True)


def test_a_report_keeps_any_script_without_touching_the_warning_filters():
    to_svg(CHART)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        before = list(warnings.filters)
        with ThreadPoolExecutor(2) as pool:
            (svg,) = set(pool.map(to_svg, [CHART] * 4))
        assert warnings.filters == before
    assert all(f">{name}</text>" in svg for name in ["年齢□&lt;", "plain", "収入", "年収"])


@pytest.fixture
def no_installed_fonts(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    yield
    pyplot.close("all")


def test_without_a_font_one_warning_says_why(no_installed_fonts, tmp_path):
    with pytest.warns() as caught:
        to_figure(CHART).savefig(tmp_path / "figure.png")
    assert [(each.category, "No installed font" in str(each.message)) for each in caught] == [(mr.MetaregWarning, True)]


def test_an_installed_font_is_used(no_installed_fonts, tmp_path):
    builder, glyphs = FontBuilder(1000), [".notdef", "letter"]
    builder.setupGlyphOrder(glyphs)
    builder.setupCharacterMap(dict.fromkeys(map(ord, "年齢収入"), "letter"))
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Four Kanji", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "kanji.ttf")
    font_manager.fontManager.addfont(tmp_path / "kanji.ttf")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of every letter that it cannot draw
        figure = to_figure(CHART)
        figure.savefig(tmp_path / "figure.png")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == NAMES
