"""The helpers that learn from the training rows. ``memory`` is empty on the first call, and kept."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats
from metareg.design.limits import check_size
from metareg.design.table.values import Labels, key

Memory = dict[str, Floats]
MAX_DEGREE = 20
MAX_KNOTS = 200


def _whole(value: object, name: str, low: int, high: int) -> int:
    if not isinstance(value, float) or not value.is_integer() or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def center(memory: Memory, x: Floats) -> Floats:
    if not memory:
        memory["mean"] = np.array([x.mean()])
    return x - memory["mean"]


def scale(memory: Memory, x: Floats, center: float = True, scale: float = True) -> Floats:
    """As R's: each setting is TRUE, FALSE or the number to use, and the divisor of the mean square is n - 1."""
    if not memory:
        mean = x.mean() if center is True else float(center)
        if scale is True:
            if np.ptp(x) == 0 and (center is True or x[0] == mean):
                raise ValueError("the values are all the same")
            scale = x.std(ddof=1) if center is True else np.sqrt(np.sum((x - mean) ** 2) / (len(x) - 1))
        memory.update(mean=np.array([mean]), sd=np.array([1.0 if scale is False else float(scale)]))
    return (x - memory["mean"]) / memory["sd"]


def poly(memory: Memory, x: Floats, degree: float = 1.0, raw: float = 0.0) -> Floats:
    """R's orthonormal polynomials, by their three-term recurrence."""
    order = _whole(degree, "degree", 1, MAX_DEGREE)
    check_size(len(x), order)
    if raw:
        return x[:, None] ** np.arange(1, order + 1)
    learning = not memory
    if learning:
        if len(np.unique(x)) <= order:
            raise ValueError("the degree must be below the number of distinct values")
        memory.update(mean=np.array([x.mean()]), shift=np.zeros(order), norm=np.full(order + 1, len(x) ** 0.5))
    x = x - memory["mean"]
    shift, norm = memory["shift"], memory["norm"]
    basis = [np.zeros_like(x), np.full_like(x, 1 / norm[0])]
    for d in range(order):
        if learning:
            shift[d] = x @ basis[-1] ** 2
        column = (x - shift[d]) * basis[-1] - norm[d] * basis[-2]
        if learning:
            norm[d + 1] = np.linalg.norm(column)
        basis.append(column / norm[d + 1])
    return np.column_stack(basis[2:])


def _inside(knots: Floats, low: float, high: float) -> Floats:
    """Move a knot that is on a bound an eighth of the way to its neighbour, as R does.

    Left there, it would make the basis 0 at the upper bound, which is how the lower one is coded.
    """
    if not low < high:
        raise ValueError("the spline's range is empty")
    knots = np.where(knots == low, low + (knots[knots > low].min(initial=high) - low) / 8, knots)
    return np.where(knots == high, high - (high - knots[knots < high].max(initial=low)) / 8, knots)


def _learn_knots(memory: Memory, x: Floats, df: Any, knots: Any, least: int, bounds: list[Any]) -> None:
    """``df`` is ``least`` with no inner knot."""
    if knots is None:
        inner = 0 if df is None else _whole(df, "df", least, MAX_KNOTS) - least
        knots = np.quantile(x[(x >= bounds[0]) & (x <= bounds[1])], np.linspace(0, 1, inner + 2)[1:-1])
    elif df is not None or np.size(knots) > MAX_KNOTS:
        raise ValueError(f"give either df or a list of at most {MAX_KNOTS} knots")
    memory["bounds"] = np.array(bounds, dtype=float)
    memory["knots"] = _inside(np.array(knots, dtype=float, ndmin=1), *memory["bounds"])


def _bounds(x: Floats, given: list[float] | None) -> list[float]:
    if given is None:
        return [x.min(), x.max()]
    if np.shape(given) != (2,) or not np.isfinite(given).all() or not ((x >= min(given)) & (x <= max(given))).any():
        raise ValueError("Boundary.knots must be two numbers, with values between them")
    return sorted(given)


def bs(
    memory: Memory,
    x: Floats,
    df: float | None = None,
    knots: list[float] | None = None,
    degree: float = 3.0,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    boundary_knots: list[float] | None = None,
) -> Floats:
    """patsy's B-splines, with the knots fixed by the training rows."""
    import patsy

    order = _whole(degree, "degree", 1, MAX_DEGREE)
    if not memory:
        low, high = _bounds(x, boundary_knots)
        bounds = [low if lower_bound is None else lower_bound, high if upper_bound is None else upper_bound]
        _learn_knots(memory, np.clip(x, bounds[0], bounds[1]), df, knots, order, bounds)
    low, high = memory["bounds"]
    known = ~np.isnan(x)
    outside = x[(x < low) | (x > high)]
    if len(outside):
        raise ValueError(
            f"{outside[0]:g} is outside the spline's range, {low:g} to {high:g}. "
            "Fit with a wider lower_bound and upper_bound"
        )
    check_size(len(x), len(memory["knots"]) + order)
    basis = np.full((len(x), len(memory["knots"]) + order), np.nan)
    if known.any():
        basis[known] = patsy.bs(x[known], knots=memory["knots"], degree=order, lower_bound=low, upper_bound=high)
    return basis


def ns(
    memory: Memory,
    x: Floats,
    df: float | None = None,
    knots: list[float] | None = None,
    boundary_knots: list[float] | None = None,
) -> Floats:
    """R's natural cubic splines: the B-splines' combinations that do not bend at the bounds, and go on straight."""
    from scipy.interpolate import BSpline

    if not memory:
        _learn_knots(memory, x, df, knots, 1, _bounds(x, boundary_knots))
    bounds, inner = memory["bounds"], np.sort(memory["knots"])
    if ((inner < bounds[0]) | (inner > bounds[1])).any():
        raise ValueError(f"the knots must lie between {bounds[0]:g} and {bounds[1]:g}")
    check_size(len(x), len(inner) + 1)
    knots_of_all = np.concatenate([bounds[:1].repeat(4), inner, bounds[1:].repeat(4)])
    splines = np.eye(len(inner) + 4)[:, 1:]  # without the first, which the intercept stands for
    straight = np.linalg.qr(BSpline(knots_of_all, splines, 3)(bounds, 2).T, "complete")[0][:, 2:]
    curve, nearest = BSpline(knots_of_all, splines @ straight, 3), np.clip(x, *bounds)
    return curve(nearest) + (x - nearest)[:, None] * curve(nearest, 1)


def cut(
    memory: Memory,
    x: Floats,
    breaks: float | list[float],
    labels: list[Any] | bool | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: float = 3.0,
    ordered_result: bool = False,
) -> Labels | Floats:
    """R's: a factor of intervals. A value in none of them is missing in new rows, and an error in the training rows."""
    learning = not memory
    if learning:
        memory["breaks"] = _breaks(x, breaks)
    edges = memory["breaks"]
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes >= len(edges) - 1] = -1
    if learning and (codes < 0).any():
        raise ValueError(
            f"{x[codes < 0][0]:g} is in none of the intervals. Widen the breaks, as with -Inf and Inf, or add "
            "include.lowest=TRUE"
        )
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    if labels is None:
        labels = _intervals(edges, right, include_lowest, _whole(dig_lab, "dig.lab", 1, 17))
    if not isinstance(labels, list) or len(set(labels)) != len(labels) or len(labels) != len(edges) - 1:
        raise ValueError(f"labels must be {len(edges) - 1} different names, one an interval")
    return Labels(codes, pd.Index(map(key, labels)), "Poly" if ordered_result else "Treatment")


def _breaks(x: Floats, breaks: float | list[float]) -> Floats:
    if isinstance(breaks, list):
        edges = np.unique(np.array(breaks, dtype=float))
        if not 2 <= len(edges) == len(breaks):
            raise ValueError("the breaks must be two or more different numbers")
        return edges
    if np.ptp(x) == 0:
        raise ValueError("the values are all the same")
    edges = np.linspace(x.min(), x.max(), _whole(breaks, "the number of intervals", 2, MAX_KNOTS) + 1)
    edges[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    return edges


def _intervals(edges: Floats, right: bool, closed: bool, digits: int) -> list[str]:
    """ "(0,1]" and so on, with as many digits as tell the edges apart."""
    spellings = ([f"{edge + 0:.{n}g}".replace("inf", "Inf") for edge in edges] for n in range(digits, 18))
    texts = next(texts for texts in spellings if len(set(texts)) == len(texts))
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in itertools.pairwise(texts)]
    if closed:
        at = 0 if right else -1
        names[at] = f"[{names[at][1:-1]}]"
    return names


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "center": center,
    "scale": scale,
    "standardize": scale,
    "poly": poly,
    "bs": bs,
    "ns": ns,
    "cut": cut,
}
