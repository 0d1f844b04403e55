"""Tests of whether tasks differ in level or in a slope, which hold when the tasks' noise differs in size.

Each task gives the squared cosine between its whitened residuals and the direction that the departure would move
them in. With no departure that is Beta(1/2, (d - 1)/2) in d dimensions, whatever the task's noise variance.
"""

from dataclasses import dataclass

import numpy as np

from metareg._moments import in_use
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints

Inverted = list[tuple[Ints, Floats, Floats, Floats]]
"""Stacks of tasks: their dimensions (m,), columns (m, r, k), residuals (m, r) and precisions (m, r, r)."""
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Evidence:
    """A row for each task, and a column for each slope. Each slope's figures take its own variance to be 0."""

    dimensions: Ints
    squares: Floats
    """(T,): the whitened residuals' sum of squares, with every variance in."""
    score: Floats
    information: Floats
    variances: Floats
    plain: Floats
    """The squared cosines with no whitening."""


def within_evidence(data: Inverted, variances: Floats) -> Evidence:
    """From rows that are centred within their tasks."""
    parts = []
    for dimensions, Z, e, inverse in data:
        checkpoint()
        pull = np.einsum("mrs,ms->mr", inverse, e)
        (used, own), information = in_use(Z), np.zeros((len(Z), Z.shape[2]))
        information[:, used] = np.einsum("mrk,mrk->mk", inverse @ own, own)
        left = np.maximum(1 - variances * information, 1e-12)  # Sherman and Morrison, to take one variance out
        score = np.einsum("mr,mrk->mk", pull, Z) / left
        plain = np.einsum("mr,mrk->mk", e, Z), np.einsum("mrk,mrk->mk", Z, Z), (e**2).sum(axis=1, keepdims=True)
        parts.append((dimensions, (pull * e).sum(axis=1), score, information / left, *plain))
    dimensions, squares, score, information, *sums = map(np.concatenate, zip(*parts, strict=True))
    return Evidence(dimensions, squares, score, information, variances, _cosines(sums[0], sums[1], sums[2], dimensions))


def _cosines(score: Floats, information: Floats, squares: Floats, dimensions: Ints) -> Floats:
    """Squared, about the slope that the quiet tasks agree on. To them, the pooled slope's error is a departure."""
    typical = np.maximum(squares.sum(axis=0) / max(dimensions.sum(), 1), _TINY)
    weights = (dimensions[:, None] + 1) / (squares / typical + 1)
    shift = (weights * score).sum(axis=0) / np.maximum((weights * information).sum(axis=0), _TINY)
    squares = squares - 2 * shift * score + shift**2 * information
    return (score - shift * information) ** 2 / np.maximum(information * squares, _TINY)


def slope_p_values(evidence: Evidence) -> Floats:
    """A slope must pass with the others' variances, which may be spurious, and without them, which may be real."""
    score, information = evidence.score, evidence.information
    shrink = 1 / (1 + evidence.variances * information)
    squares = evidence.squares[:, None] + evidence.variances * score**2 * shrink
    both = _cosines(score, information, squares, evidence.dimensions), evidence.plain
    return np.max([_p_values(cosines, evidence.dimensions, information * shrink) for cosines in both], axis=0)


def level_p_value(offsets: Floats, precision: Floats, variance: float, evidence: Evidence) -> float:
    """``offsets`` are the tasks' mean residuals, and ``variance`` the levels' estimated one."""
    own = (offsets - np.average(offsets, weights=precision)) ** 2 * precision
    cosines = own / np.maximum(own + evidence.squares, _TINY)
    weights = precision / (1 + variance * precision)
    return float(_p_values(cosines[:, None], evidence.dimensions + 1, weights[:, None])[0])


def _p_values(cosines: Floats, dimensions: Ints, weights: Floats) -> Floats:
    """Of the weighted sum of each column, by the chi-square that has its first three moments."""
    from scipy.special import chdtrc

    d = np.maximum(dimensions, 1).astype(float)
    weights = weights * (d > 1)[:, None]
    weights = weights / np.maximum(weights.max(axis=0), _TINY)
    excess = (weights * (d[:, None] * cosines - 1)).sum(axis=0)
    second = (2 * (d - 1) / (d + 2)) @ weights**2
    third = (8 * (d - 1) * (d - 2) / ((d + 2) * (d + 4))) @ weights**3
    tested = (weights > 0).sum(axis=0) > 1
    second = np.where(tested, second, 1)
    df = 8 * second**3 / np.maximum(third**2, 8e-6 * second**3)  # a million, at most, is as good as normal
    return np.where(tested, chdtrc(df, np.maximum(df + excess * np.sqrt(2 * df / second), 0)), 1.0)
