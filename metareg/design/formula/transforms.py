"""The helpers that learn from the training rows. ``memory`` is empty on the first call, and kept."""

import numpy as np

from metareg._types import Floats
from metareg.design.limits import check_size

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


def scale(memory: Memory, x: Floats) -> Floats:
    """As R's: the divisor of the variance is n - 1."""
    if not memory:
        if np.ptp(x) == 0:
            raise ValueError("the values are all the same")
        memory.update(mean=np.array([x.mean()]), sd=np.array([x.std(ddof=1)]))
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


def bs(
    memory: Memory,
    x: Floats,
    df: float | None = None,
    knots: list[float] | None = None,
    degree: float = 3.0,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Floats:
    """patsy's B-splines, with the knots fixed by the training rows."""
    import patsy

    order = _whole(degree, "degree", 1, MAX_DEGREE)
    if not memory:
        if knots is None:
            inner = 0 if df is None else _whole(df, "df", order, MAX_KNOTS) - order
            memory["knots"] = np.quantile(x, np.linspace(0, 1, inner + 2)[1:-1])
        elif df is not None or np.size(knots) > MAX_KNOTS:
            raise ValueError(f"give either df or a list of at most {MAX_KNOTS} knots")
        else:
            memory["knots"] = np.array(knots, dtype=float, ndmin=1)
        bounds = [x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound]
        memory["bounds"] = np.array(bounds, dtype=float)
        memory["knots"] = _inside(memory["knots"], *memory["bounds"])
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


TRANSFORMS = {"center": center, "scale": scale, "standardize": scale, "poly": poly, "bs": bs}
