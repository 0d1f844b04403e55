"""Each predictor's mean and scale, and which predictors carry no information of their own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._moments import CHUNK_CELLS, centred, group_moments, totals
from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.design.schema import Schema
from metareg.errors import DataError
from metareg.intercepts import Intercept

# Variation below this share of a column's size is rounding.
_ROUNDING = 1e-15
LARGEST = 1e100


class NoVariation(DataError):
    """A response leaves nothing to explain."""


@dataclass(frozen=True, eq=False)
class Spread:
    mean: Floats
    sd: Floats
    """Over all rows, with divisor n. For a constant, its size (or 1), so that it can always divide."""
    free: Floats
    """The root mean square that the intercepts leave; exactly 0 for a ``constant``."""
    flat: Bools
    """The same in every row."""
    twins: tuple[Ints, ...] = ()
    """Sets of predictors that are multiples of each other, once the intercepts are removed."""

    @property
    def constant(self) -> Bools:
        """Predictors that the intercepts explain wholly, whose coefficients are therefore 0."""
        return self.free == 0

    def candidates(self, keep: Ints) -> Bools:
        """The predictors that a penalty chooses among."""
        candidates = ~self.constant
        candidates[keep] = False
        return candidates

    def of(self, at: Ints) -> "Spread":
        """Some columns' spread, without twins."""
        return Spread(self.mean[at], self.sd[at], self.free[at], self.flat[at])

    def scale(self, standardize: bool) -> Floats:
        """What each predictor is divided by before it is penalised."""
        return self.sd if standardize else np.ones_like(self.sd)


def check_reach(reach: Floats, names: Any) -> None:
    bad = np.flatnonzero((reach > LARGEST) | ((reach > 0) & (reach < 1 / LARGEST)))
    if len(bad):
        raise DataError(
            f"{clip(names[bad[0]])} has values of size {reach[bad[0]]:.0e}, too extreme to square. "
            "Change its units, or make a code for a missing value missing."
        )


def summarise(
    means: Floats, weight: Floats, within: Floats, intercept: Intercept
) -> tuple[Floats, Floats, Floats, Bools]:
    """Spread's four arrays, from the tasks' ``means`` and ``weight`` and the sums of squares ``within`` them."""
    (mean,), between, _ = group_moments(means, np.zeros(len(means), dtype=int), weight, 1)
    return _from_variances(mean, (within + between) / weight.sum(), within / weight.sum(), intercept)


def _from_variances(
    mean: Floats, total: Floats, within: Floats, intercept: Intercept
) -> tuple[Floats, Floats, Floats, Bools]:
    size = np.sqrt(total + mean**2)
    sd = np.sqrt(total)
    flat = sd <= _ROUNDING * size
    free = np.sqrt(intercept.leaves(within, total, mean))
    sd = np.where(flat, np.where(size > 0, size, 1.0), sd)
    return mean, sd, np.where(free <= _ROUNDING * size, 0.0, free), flat


def probes(n: int) -> Floats:
    """Fixed random directions. Columns with the same three projections are the same column."""
    return np.random.default_rng(0).normal(size=(n, 3))


def find_twins(projections: Floats, usable: Bools) -> tuple[Ints, ...]:
    """Group the columns whose ``projections`` (p, 3), taken at unit length, agree up to sign."""
    at = np.flatnonzero(usable)
    marks = projections[at] * np.sign(projections[at, :1])
    order = np.argsort(marks[:, 0])
    same = np.abs(np.diff(marks[order], axis=0)).max(axis=1, initial=0) < 1e-7
    edges = np.flatnonzero(np.diff(np.r_[False, same, False]))
    sets = [np.sort(at[order[start : stop + 1]]) for start, stop in edges.reshape(-1, 2)]
    return tuple(sorted(sets, key=lambda members: members[0]))


def measure(X: Any, tasks: Ints, weights: Floats, intercept: Intercept, names: pd.Index) -> Spread:
    """The spread of a design that is in memory."""
    weight = totals(tasks, weights)
    if not isinstance(X, np.ndarray):
        return _measure_sparse(X, tasks, weights, weight, intercept, names)
    n, p = X.shape
    rows, directions = np.arange(n), probes(n) / np.sqrt(weight.sum())
    pieces, projections = [], []
    step = max(1, CHUNK_CELLS // n)
    for start in range(0, max(p, 1), step):
        part = X[:, start : start + step]
        means, within, reach = group_moments(part, tasks, weights, len(weight))
        check_reach(reach, names[start : start + step])
        pieces.append(summarise(means, weight, within, intercept))
        if not intercept.by_task:
            means = np.broadcast_to(pieces[-1][0] * intercept.present, means.shape)
        projections.append(centred([part], rows, tasks, weights, [means]).T @ directions)
    mean, sd, free, flat = map(np.concatenate, zip(*pieces, strict=True))
    twins = find_twins(np.concatenate(projections) / np.where(free > 0, free, 1)[:, None], free > 0)
    return Spread(mean, sd, free, flat, twins)


def _measure_sparse(
    X: Any, tasks: Ints, weights: Floats, weight: Floats, intercept: Intercept, names: pd.Index
) -> Spread:
    entries, p = X.tocoo(), X.shape[1]
    check_reach(abs(X).max(axis=0).toarray().ravel(), names)
    w = weights[entries.row]

    def variance(groups: Ints, sizes: Ints, masses: Floats) -> Floats:
        """About each group's mean, from the stored entries and the weight of the zeros."""
        cells, first, cell = np.unique(
            groups * p + entries.col.astype(np.int64), return_index=True, return_inverse=True
        )
        group, anchor, held = cells // p, entries.data[first], np.bincount(cell, w)
        zeros = np.where(np.bincount(cell) == sizes[group], 0, np.maximum(masses[group] - held, 0))
        mean = anchor + (np.bincount(cell, w * (entries.data - anchor[cell])) - zeros * anchor) / masses[group]
        squares = np.bincount(cell, w * (entries.data - mean[cell]) ** 2) + zeros * mean**2
        return np.bincount(cells % p, squares, p) / weight.sum()

    total = variance(np.zeros(len(w), dtype=np.int64), np.array([len(tasks)]), weight.sum(keepdims=True))
    within = variance(tasks[entries.row].astype(np.int64), np.bincount(tasks), weight)
    return Spread(*_from_variances(X.T @ weights / weight.sum(), total, within, intercept))


def require_variation(schema: Schema, response: Spread, name: str) -> None:
    """Refuse a response that the intercepts leave nothing of. ``response`` ends with its spread."""
    name = clip(name)
    if not schema.intercept.informative(schema.sizes).any():
        raise DataError(
            f"Every task in column {clip(schema.roles.task)!r} has one row, which its own intercept fits "
            'exactly. Check the task column, or use intercept="common".'
        )
    family = schema.distribution
    if schema.recipe.offsets and not family.linear and family.lower < response.mean[-1] < family.upper:
        return  # the same count over different exposures is different rates
    if response.flat[-1]:
        raise NoVariation(f"The response {name} is constant ({response.mean[-1]:g}), so there is nothing to explain.")
    if response.constant[-1]:
        raise NoVariation(
            f"The response {name} is constant within each task, so the tasks' intercepts fit it exactly. "
            'Use intercept="common".'
        )
