"""Reports whose charts are drawn but not rendered, which takes a sixth of the time."""

import hashlib
import pickle
from functools import cache

import numpy as np

from metareg.report import page

_environment = page._environment.__wrapped__
_drawn = {}


def _marks(axes):
    """The numbers behind everything on the axes."""
    yield from (axes.get_xlim(), axes.get_ylim())
    yield from (line.get_xydata() for line in axes.lines)
    yield from (patch.get_verts() for patch in axes.patches)
    yield from (text.get_position() for text in axes.texts)
    yield from (each.get_array() for each in [*axes.images, *axes.collections] if each.get_array() is not None)
    for collection in axes.collections:
        yield collection.get_offsets()
        yield from (path.vertices for path in collection.get_paths())


def _words(axes):
    ticks = [axis.get_major_formatter().format_ticks(axis.get_majorticklocs()) for axis in (axes.xaxis, axes.yaxis)]
    return [axes.get_xlabel(), axes.get_ylabel(), ticks, [text.get_text() for text in axes.texts]]


def sketch(chart):
    """In place of the chart's SVG, a digest of its marks and words: two pages are equal only if their charts are.

    A chart that is the same function of the same values as an earlier one is not drawn again.
    """
    try:
        key = hashlib.sha256(pickle.dumps((chart.kind, chart.height, chart.draw))).digest()
    except (AttributeError, pickle.PicklingError):  # a local function
        return _digest(chart)
    if key not in _drawn:
        _drawn[key] = _digest(chart)
    return _drawn[key]


def _digest(chart):
    from matplotlib.figure import Figure

    axes = Figure().add_subplot()
    chart.draw(axes)
    digest = hashlib.sha256(repr([chart.kind, chart.height, _words(axes)]).encode())
    for values in _marks(axes):
        digest.update((np.asarray(values, float).round(6) + 0.0).tobytes())
    return f"<svg>{digest.hexdigest()}</svg>"


@cache
def sketching_environment():
    environment = _environment()
    environment.filters["svg"] = sketch
    return environment
