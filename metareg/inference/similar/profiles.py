"""Tasks whose predictors lie in the same range, as animals on one diet or cells at one stage, may be alike.

A new task's mean predictors are compared with each known task's. Whether that says anything about the coefficients is
for the known tasks to show: see ``Prior.trust``.
"""

from dataclasses import dataclass

import numpy as np

from metareg._moments import group_moments
from metareg._types import Floats, Ints
from metareg.inference.similar.evidence import normalised

_MOST_COLUMNS = 50
_LEAST_RATIO = 0.1  # of a predictor's variance between tasks to that within them
_LEAST_ROWS = 3  # a smaller task's means would give its rows away, so it is put at the centre
_TAILS = 4.0  # the kernel is a t's with these degrees of freedom: far from every task, none is much nearer
_EVEN = 0.1  # the share of the prior that stays spread evenly


@dataclass(frozen=True, eq=False)
class Profiles:
    """Of the design's ``columns`` whose means clearly differ by task."""

    columns: Ints
    means: Floats
    """(T, m), drawn towards their average."""
    between: Floats
    within: Floats

    def nearness(self, rows: Floats, tasks: Ints | slice = slice(None)) -> Floats:
        """The log kernel between the mean of one task's ``rows`` (n, m) and each known task's."""
        seen = ~np.isnan(rows).any(axis=0)
        # Half of the variance between tasks is taken to be left between neighbours.
        squares = (rows.mean(axis=0) - self.means[tasks]) ** 2 / (self.between / 2 + self.within / len(rows))
        return -(_TAILS + seen.sum()) / 2 * np.log1p(squares[:, seen].sum(axis=1) / _TAILS)


def tilt(nearness: Floats, trust: float) -> Floats:
    """The logarithm of each task's prior weight over an equal one."""
    return np.log(_EVEN + (1 - _EVEN) * nearness.shape[-1] * normalised(trust * nearness))


def learn_profiles(X: Floats, tasks: Ints) -> Profiles:
    from scipy.special import fdtrc

    sizes, (n, p) = np.bincount(tasks), X.shape
    means, squares, _ = group_moments(np.asfortranarray(X), tasks, np.ones(n), len(sizes))
    centre, df = sizes @ means / n, (len(sizes) - 1, max(n - len(sizes), 1))
    within, across = squares / df[1], sizes @ (means - centre) ** 2 / df[0]
    between = (across - within) * df[0] / (n - sizes @ sizes / n)
    least = np.maximum(within, 1e-20 * (centre**2 + across) + 1e-300)
    clear = np.flatnonzero((between > _LEAST_RATIO * least) & (fdtrc(*df, across / least) * p < 0.01))
    at = np.sort(clear[np.argsort(-between[clear] / least[clear], kind="stable")[:_MOST_COLUMNS]])
    kept = (sizes >= _LEAST_ROWS)[:, None] * between[at] / (between[at] + within[at] / sizes[:, None])
    return Profiles(at, centre[at] + kept * (means[:, at] - centre[at]), between[at], within[at])
