"""The grouping that a fit most clearly leaves out, if there is one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metareg._moments import group_moments, totals
from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.design.schema import usable_rows
from metareg.design.table.columns import Table
from metareg.groupings import combined, parents
from metareg.inference.omitted import LEAST_LEVELS, level_share, shared_by_individuals

# What is looked at of a large table: the rows of its first levels or tasks, and columns evenly through it.
_MOST_ROWS, _MOST_COLUMNS = 20_000, 200


@dataclass(frozen=True)
class Omitted:
    share: float
    """Of the residual variance, between its levels; for one that holds whole tasks, of that between tasks."""
    n_levels: int
    column: str | None
    """The unused column that labels it, if there is one."""
    traits: tuple[str, ...]
    """The predictors that repeat with it, where they gave it away."""
    holds_tasks: bool = False


@dataclass(frozen=True, eq=False)
class _Candidate:
    cells: Ints
    column: str | None = None
    traits: tuple[str, ...] = ()
    values: Floats | None = None  # of a column of numbers, by cell


def omitted_grouping(design: Design, table: Table, residuals: Floats, common: Floats, support: Ints) -> Omitted | None:
    """``residuals`` are Pearson's given every effect in the model, and ``common`` those without the task's."""
    rows = np.sort(np.argsort(design.tasks, kind="stable")[:_MOST_ROWS])
    labelled = list(_labelled(design, rows))
    candidates = [*_individuals(design, table, rows, labelled), *labelled]
    tasks, found = np.unique(design.tasks[rows], return_inverse=True)[1], []
    for each in candidates:
        outer = parents(tasks, each.cells)
        if outer is not None and (design.schema.intercept.by_task or design.schema.unit):
            continue  # free levels take up whatever holds whole tasks, and errors already leave out an outer grouping
        allowed = _allowed(design, rows, each, support)
        if outer is None:
            share = level_share(residuals[rows], each.cells, allowed, len(candidates))
        else:
            share = level_share(totals(tasks, common[rows]) / np.bincount(tasks), outer, allowed, len(candidates))
        if share:
            found.append(Omitted(share, int(each.cells.max()) + 1, each.column, each.traits, outer is not None))
    return max(found, key=lambda each: (bool(each.traits), each.share), default=None)


def _labelled(design: Design, rows: Ints) -> Iterator[_Candidate]:
    for name, column in design.unused.items():
        try:
            codes, labels = pd.factorize(pd.Series(column[rows], copy=False))
        except TypeError:  # lists or the like, which label nothing
            continue
        if (codes >= 0).all() and LEAST_LEVELS <= len(labels) <= len(rows) / 2:
            yield _Candidate(codes, name, values=np.asarray(labels, float) if labels.dtype.kind in "iu" else None)


def _individuals(design: Design, table: Table, rows: Ints, labelled: list[_Candidate]) -> Iterator[_Candidate]:
    schema = design.schema
    names = list(dict.fromkeys([*schema.recipe.plain, *schema.recipe.fixed_sources]))
    at, repeating = usable_rows(table, schema.roles)[0][rows], {}
    for name in names[:: len(names) // _MOST_COLUMNS + 1]:
        values = table.others[name][at] if name in table.others else table.numbers(name)[at]
        if name not in table.others and 2 * len(np.unique(values)) > len(rows) + 1:  # sorting is the quicker count
            continue
        codes = pd.factorize(values)[0]
        # One that is constant within a grouping of the model is that grouping's.
        if 2 * codes.max() < len(rows) and all(parents(each[rows], codes) is None for each in design.codes):
            repeating[name] = codes
    if len(repeating) > 1 and len(traits := shared_by_individuals(codes := np.array(list(repeating.values())))):
        cells, names = combined(codes[traits]), list(repeating)
        alike = [each for each in labelled if parents(each.cells, cells) is not None]
        column = min(alike, key=lambda each: each.cells.max()).column if alike else None
        yield _Candidate(cells, column, tuple(names[j] for j in traits))


def _allowed(design: Design, rows: Ints, candidate: _Candidate, support: Ints) -> Floats:
    """The cells' means of what may explain them without any grouping: all their own predictors, if those are few."""
    n_cells, X = int(candidate.cells.max()) + 1, design.X
    index = support if X.shape[1] > 5 * _MOST_COLUMNS else np.arange(X.shape[1])
    part = X[:, index][rows]
    means, within, _ = group_moments(part, candidate.cells, np.ones(len(rows)), n_cells)
    own = within <= 1e-12 * len(rows) * part.var(axis=0)
    if own.sum() > 0.75 * n_cells:
        own &= np.isin(index, support)
    # A column of whole numbers may be a quantity, and then a curve in it explains what it does.
    trend = [] if candidate.values is None else [(candidate.values - candidate.values.mean()) ** k for k in (1, 2, 3)]
    return np.column_stack([means[:, own], *trend])
