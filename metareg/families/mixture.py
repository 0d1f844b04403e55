"""Quantiles of a response whose mean is one of several equally likely values."""

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families.base import Family

_PRECISION = 1e-5  # of a limit for a measurement, relative
_LARGEST_MEAN = 1e7  # of which SciPy is asked for a quantile
_LONGEST_SUM = 20_000  # adding up this many probabilities takes about as long as a bisection
_NEGLIGIBLE = 1e-280  # smaller probabilities would soon be subnormal, and slow
_TOO_CLOSE = 1e-10  # rounding in a sum stays under this


def mixture_quantiles(family: Family, means: Floats, trials: Floats, shares: Floats) -> Floats:
    """The least values (shares, rows) whose distribution function reaches each of the rising ``shares``.

    That function is averaged over a row's rising ``means`` (rows, nodes). For a binomial the values are successes.
    """
    checkpoint()
    quantiles = np.full((len(shares), len(means)), np.nan)
    if family.discrete:
        chances, a, b = (np.ascontiguousarray(part) for part in family.recursion(means, trials[:, None]))
        short = (means[:, -1] * trials < _LONGEST_SUM) & (chances.min(axis=1) > _NEGLIGIBLE)
        _add_up(chances, a, b, np.flatnonzero(short), shares, quantiles)
    for found, share in zip(quantiles, shares, strict=True):
        if (left := np.isnan(found)).any():
            found[left] = _bisect(family, means[left], trials[left], share)
    return quantiles


@kernel
def _add_up(chances: Floats, a: Floats, b: Floats, rows: Ints, shares: Floats, quantiles: Floats) -> None:
    """Sum the ``chances`` of 0, 1, 2 and so on. A quantile that is too far or too close to call is left as it is."""
    nodes = chances.shape[1]
    for row in rows:
        chance, constant, falling = chances[row], a[row], b[row]
        side, before, below = 0, 0.0, chance.sum() / nodes
        for count in range(_LONGEST_SUM):
            while side < len(shares) and below >= shares[side]:
                if min(below - shares[side], shares[side] - before) > _TOO_CLOSE:
                    quantiles[side, row] = count
                side += 1
            if side == len(shares):
                break
            total, inverse = 0.0, 1.0 / (count + 1)
            for node in range(nodes):
                following = chance[node] * (constant[node] + falling[node] * inverse)
                following = following if following > _NEGLIGIBLE else 0.0
                chance[node] = following
                total += following
            before, below = below, below + total / nodes


def _bisect(family: Family, means: Floats, trials: Floats, share: float) -> Floats:
    # Far out, a quantile is the mean times a factor that changes by less than this margin.
    beyond = np.maximum(means[:, [0, -1]] / _LARGEST_MEAN, 1.0)
    ends = family.quantile(share, means[:, [0, -1]] / beyond, trials=trials[:, None])
    ends = (ends * np.where(beyond > 1, beyond * [0.99, 1.01], 1.0)).T * trials
    low, high = np.rint(ends) if family.discrete else ends
    while len(rows := np.flatnonzero(low * (1 + (1e-12 if family.discrete else _PRECISION)) < high)):
        middle = (low[rows] + high[rows]) // 2 if family.discrete else (low[rows] + high[rows]) / 2
        reached = family.below(middle[:, None], means[rows], trials[rows, None]).mean(axis=1) >= share
        high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached] + family.discrete
    return low
