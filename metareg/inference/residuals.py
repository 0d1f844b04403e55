"""Signs of trouble in a fit's residuals.

Each test speaks only of a pattern that is both beyond chance and large enough to matter: with many rows every model
is a little wrong, and with few any pattern may be luck. ``benchmarks/checks.py`` measures how often they speak.
"""

import numpy as np

from metareg._moments import totals
from metareg._types import Floats, Ints
from metareg.inference.noise_levels import NoiseLevels, moderate

# A report makes about six checks, and all should be silent on a right model 99 times in 100.
_BEYOND_CHANCE = 3.5
# From here on, a series has under two thirds of the information of independent rows: (1 - r) / (1 + r).
_LEAST_SERIAL = 0.2
_LEAST_BEND = 0.01  # of the residual variance: Cohen's small effect
_LEAST_SPREAD = 1.5  # a ratio of SDs, at which limits that assume one SD cover 89% where it is larger
_UNEVEN_LEVEL = 1e-3
_MOST_PRIOR_DF = 13  # the logarithms of the tasks' SDs then spread by 0.2, and one in twenty is off by half
NORMAL_BEYOND_3 = 0.0027
_MAD = 0.6745  # a standard normal's median absolute value


def serial_correlation(residuals: Floats, tasks: Ints, *, common_scale: bool = False) -> float:
    """The correlation of neighbouring rows within tasks, or 0.0 if it is slight or chance explains it.

    Chance is a shuffle of each task's own residuals, whose mean and variance are exact (Wald and Wolfowitz), so
    neither heavy tails nor tasks of unequal noise can pass for correlation.

    Each task is put on its own scale, unless they have a ``common_scale``. Binary and count residuals do: in a task
    whose responses are all alike they are tiny and follow the predictors, and must not be magnified.
    """
    order = np.argsort(tasks, kind="stable")
    tasks, n = tasks[order], np.bincount(tasks).astype(float)
    e = residuals[order] - (totals(tasks, residuals[order]) / n)[tasks]
    squares = totals(tasks, e**2)
    usable = (n > 3) & (squares > 1e-20 * squares.max())
    if not usable.any():
        return 0.0
    e = e / np.sqrt(np.where(usable, squares, 1))[tasks]
    products = totals(tasks[1:], e[1:] * e[:-1] * (tasks[1:] == tasks[:-1]), len(n))[usable]
    fourth, n = totals(tasks, e**4)[usable], n[usable]
    # Two of the n - 1 neighbouring pairs are the same pair, share one row, or share none.
    second = ((1 - fourth) + 2 * (2 * fourth - 1) / (n - 1) + (3 - 6 * fourth) / (n - 1)) / n
    say = squares[usable] if common_scale else n
    excess, variance = say @ (products + 1 / n), say**2 @ (second - 1 / n**2)
    # Centring and the ends of a short series shrink its correlation by about (n - 3) / n.
    correlation = excess / (say @ ((n - 3) / n))
    if excess < _BEYOND_CHANCE * np.sqrt(variance) or correlation < _LEAST_SERIAL:
        return 0.0
    return float(min(correlation, 0.99))


def uneven_noise(residuals: Floats, tasks: Ints) -> NoiseLevels | None:
    """The tasks' moderated variances, or None if they differ little or chance explains it.

    The test is Brown and Forsythe's, on the distances from each task's median, so heavy tails do not pass for it.
    """
    from scipy.special import fdtrc

    n = np.bincount(tasks)
    usable, e = n >= 3, residuals - (totals(tasks, residuals) / n)[tasks]
    if usable.sum() < 2:
        return None
    levels = moderate(totals(tasks, e**2), n - 1.0)
    if levels.prior_df > _MOST_PRIOR_DF:
        return None
    order, starts = np.lexsort((e, tasks)), np.cumsum(n) - n
    e, tasks, middle = e[order], tasks[order], starts + n // 2
    distances = np.abs(e - ((e[starts + (n - 1) // 2] + e[middle]) / 2)[tasks])
    # A middle row's distance is 0, or the same as its neighbour's, so it is left out.
    distances, tasks = np.delete(distances, middle), np.delete(tasks, middle)
    sums = totals(tasks, distances, len(n))
    within = totals(tasks, (distances - (sums / np.maximum(n - 1, 1))[tasks]) ** 2, len(n))[usable].sum()
    n = n[usable]
    means = sums[usable] / (n - 0.6)  # a median lies nearer to few rows than the centre does, by about this
    between, df = (n - 1) @ (means - np.average(means, weights=n - 1)) ** 2, (len(n) - 1, n.sum() - 2 * len(n))
    return levels if within > 0 and fdtrc(*df, between / within * df[1] / df[0]) < _UNEVEN_LEVEL else None


def bend(residuals: Floats, along: Floats, weights: Floats) -> int:
    """1 if the residuals curve upwards at both ends of ``along``, -1 if downwards, and 0 if neither is shown.

    ``residuals`` are Pearson's. This is a score test for the square of ``along``, with a sandwich variance.
    """
    roots, x = np.sqrt(weights), (along - along.mean()) / (along.std() or 1.0)
    line, square = np.column_stack([roots, roots * x]), roots * x**2
    both = np.column_stack([square, residuals])
    curve, e = (both - line @ np.linalg.lstsq(line, both, rcond=None)[0]).T
    if curve @ curve < 1e-10 * (square @ square):  # two values cannot show a curve
        return 0
    score = curve @ e
    beyond = score**2 > _BEYOND_CHANCE**2 * (curve**2 @ e**2)
    return int(np.sign(score)) if beyond and score**2 > _LEAST_BEND * (curve @ curve) * (e @ e) else 0


def spread_ratio(residuals: Floats, along: Floats) -> float | None:
    """The residuals' mean size in the top third of ``along`` over that in the bottom third, if they differ."""
    low, high = (np.abs(residuals[part]) for part in _outer_thirds(along))
    if min(len(low), len(high)) < 10 or not low.mean() or not high.mean():
        return None
    ratio = high.mean() / low.mean()
    error = np.sqrt(sum(part.var(ddof=1) / part.mean() ** 2 / len(part) for part in (low, high)))
    return float(ratio) if abs(np.log(ratio)) > max(_BEYOND_CHANCE * error, np.log(_LEAST_SPREAD)) else None


def _outer_thirds(values: Floats) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.quantile(values, [1 / 3, 2 / 3])
    return (values <= low) & (values < high), (values >= high) & (values > low)


def robust_scores(values: Floats) -> Floats:
    """In SDs from the median, by an SD that the outer quarter of the values cannot move much."""
    centred = values - np.median(values)
    return centred / (np.median(np.abs(centred)) / _MAD or centred.std() or 1.0)


def far_out(residuals: Floats) -> tuple[int, int] | None:
    """How many lie over three SDs below and above the rest, if that is far more than a normal noise gives."""
    n, scores = len(residuals), robust_scores(residuals)
    if n < 30:
        return None
    # The scale is itself estimated, with a relative error of 1.17 / √n: count against the most that it may be.
    surely = int((np.abs(scores) > 3 * (1 + 2 * 1.17 / np.sqrt(n))).sum())
    expected = NORMAL_BEYOND_3 * n
    if surely < max(3 * expected, expected + _BEYOND_CHANCE * np.sqrt(expected), 2):
        return None
    return int((scores < -3).sum()), int((scores > 3).sum())


def task_levels(values: Floats, weights: Floats, tasks: Ints, dispersion: float | None) -> tuple[Floats, Floats, float]:
    """Each task's weighted mean, its standard error, and the degrees of freedom of that.

    Without a ``dispersion``, the rows' variance is estimated within tasks; NaN if every task has one row.
    """
    mass = totals(tasks, weights)
    means, spare = totals(tasks, weights * values) / mass, len(values) - len(mass)
    if dispersion is not None:
        return means, np.sqrt(dispersion / mass), np.inf
    variance = weights @ (values - means[tasks]) ** 2 / spare if spare else np.nan
    return means, np.sqrt(variance / mass), float(spare)


def outlying_levels(levels: Floats, errors: Floats) -> Ints:
    """The tasks that lie far from the rest for the spread between tasks and their own error, farthest first."""
    if len(levels) < 8:
        return np.empty(0, dtype=int)
    departures = levels - np.median(levels)
    scale = np.median(np.abs(departures)) / _MAD * (1 + 2 * 1.17 / np.sqrt(len(levels)))
    size = np.abs(departures) / np.maximum(np.hypot(scale, errors), np.finfo(float).tiny)
    order = np.argsort(-size, kind="stable")
    return order[size[order] > _BEYOND_CHANCE + 0.5]


def is_excess(observed: float, expected: float, variance: float) -> bool:
    """Whether a count is a fifth above what was expected, and beyond chance."""
    return observed > max(1.2 * expected, expected + _BEYOND_CHANCE * np.sqrt(variance), expected + 3)
