"""Contrasts among marginal means or trends, within each of their ``by`` groups."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import one_of
from metareg._types import Floats
from metareg._words import clip, count, listing, number
from metareg.design.table.values import key
from metareg.errors import LimitError, OptionError
from metareg.inference.means.adjust import ADJUSTMENTS
from metareg.inference.means.weights import DEFAULT_ADJUSTMENT, KINDS, pairs
from metareg.models.means.grid import places
from metareg.models.means.marginal import Comparison, Marginal

CONTRAST = "contrast"
MAX_CONTRASTS = 5_000  # all pairs of 100 means
_SPELLINGS = {"tukey": "pairwise", "dunnett": "control", "trt.vs.ctrl": "control", "consec": "consecutive"}


def spell(value: Any) -> str:
    """A level, or a number such as a mean to a readable length."""
    return key(value) if len(key(value)) < 9 or not isinstance(value, float) else number(value, 5).replace(",", "")


def cell_names(cells: pd.DataFrame, bare: bool = False) -> list[str]:
    """A number or a truth value says little without its column's name, which only ``bare`` leaves out."""
    columns = [
        [spell(value) if bare or isinstance(value, str) else f"{name} {spell(value)}" for value in values]
        for name, values in cells.items()
    ]
    return [", ".join(column[at] for column in columns) for at in range(len(cells))]


def compare(found: Marginal, kind: Any, adjust: Any, control: Any, level: float, across: bool) -> Marginal:
    cells = found.cells.iloc[found.groups[0]][list(found.terms)]
    names, subject = cell_names(cells, bare=True), listing(found.terms)
    if len(names) < 2 and isinstance(kind, str):
        advice = 'Give a number several values, as in at={"age": [8, 14]}.' if found.terms else "Name a factor in by."
        raise OptionError(f"There is only one estimate in a group, and so nothing to compare. {advice}")
    if isinstance(kind, str):
        kind = one_of("kind", _SPELLINGS.get(kind, kind), KINDS)
        size = len(found.groups) * (len(names) * (len(names) - 1) // 2 if kind == "pairwise" else len(names) - 1)
        if size > MAX_CONTRASTS:
            raise LimitError(
                f'That makes {size:,} contrasts, past the limit of {MAX_CONTRASTS:,}. Use kind="control", or at=.'
            )
        labels, matrix = _usual(found, kind, cell_names(cells), _control(subject, control, names))
    else:
        kind, (labels, matrix) = "custom", _own(kind, subject, names)
    if control is not None and kind != "control":
        raise OptionError('control has no effect without kind="control".')
    across = across and len(found.groups) > 1
    usual = "mvt" if across else DEFAULT_ADJUSTMENT[kind]
    method = usual if adjust is None else one_of("adjust", adjust, ADJUSTMENTS)
    if method == "tukey" and (across or kind != "pairwise"):
        raise OptionError(
            'Tukey\'s method is for all pairs of one group. adjust="mvt" does the same for any contrasts.'
        )
    balanced = bool((np.abs(matrix.sum(axis=1)) <= 1e-9 * np.abs(matrix).sum(axis=1)).all())
    balanced = balanced and (found.comparison is None or found.comparison.balanced)
    cells = found.cells.iloc[np.repeat([at[0] for at in found.groups], len(labels))][list(found.by)]
    cells = cells.rename(columns={CONTRAST: _earlier(found)}).reset_index(drop=True)
    by = tuple(cells.columns)
    cells.insert(0, CONTRAST, labels * len(found.groups))
    return replace(
        found,
        cells=cells,
        terms=(CONTRAST,),
        by=by,
        weights=np.concatenate([_sums(matrix, found.weights[at]) for at in found.groups]),
        offset=np.concatenate([matrix @ found.offset[at] for at in found.groups]),
        level=level,
        comparison=Comparison(found, kind, method, balanced, across),
    )


def _earlier(found: Marginal) -> str:
    """The new name of a column that is already called as the contrasts are."""
    return f"{CONTRAST}_" if found.comparison is None else f"{'_'.join(found.comparison.of.terms)}_{CONTRAST}"


def _sums(matrix: Floats, weights: Floats) -> Floats:
    """What cancels is exactly 0, whatever the rounding."""
    sums = matrix @ weights
    return np.where(np.abs(sums) > 1e-13 * (np.abs(matrix) @ np.abs(weights)), sums, 0.0)


def _control(subject: str, control: Any, names: list[str]) -> int:
    return 0 if control is None else int(places(subject, [control], pd.Index(names))[0])


def _usual(found: Marginal, kind: str, names: list[str], control: int) -> tuple[list[str], Floats]:
    chosen, unit, sign = pairs(kind, len(names), control), np.eye(len(names)), " / " if found.is_transformed else " - "
    names = [f"({name})" if any(mark in name for mark in "-/,") else name for name in names]
    return [names[a] + sign + names[b] for a, b in chosen], np.array([unit[a] - unit[b] for a, b in chosen])


def _own(given: Any, subject: str, names: list[str]) -> tuple[list[str], Floats]:
    """From weights for one contrast, a list of those, or a mapping from a name to them."""
    if not isinstance(given, Mapping | list | tuple | np.ndarray | pd.Series) or not len(given):
        raise OptionError(
            f"kind must be {listing(map(repr, KINDS), last='or')}, or weights, as in {{'a vs b': [1, -1]}}."
        )
    given = given.to_dict() if isinstance(given, pd.Series) else given
    entries = list(given.values() if isinstance(given, Mapping) else given)
    if not any(map(pd.api.types.is_list_like, entries)):
        given = [given]
    named = given if isinstance(given, Mapping) else {f"contrast {at}": row for at, row in enumerate(given, 1)}
    return list(map(str, named)), np.array([_row(label, row, subject, names) for label, row in named.items()])


def _row(label: Any, given: Any, subject: str, names: list[str]) -> Floats:
    """Weights in the estimates' order, or by their names."""
    row, given = np.zeros(len(names)), given.to_dict() if isinstance(given, pd.Series) else given
    at = places(subject, list(given), pd.Index(names)) if isinstance(given, Mapping) else np.arange(len(names))
    values = np.asarray(list(given.values()) if isinstance(given, Mapping) else given, dtype=object)
    is_number = all(isinstance(value, int | float | np.number) and np.isfinite(value) for value in values.flat)
    if values.shape != at.shape or not is_number or not values.any():
        raise OptionError(
            f"{clip(label)!r} needs {count(len(names), 'weight')}, finite and not all 0: for {listing(names, 8)}."
        )
    row[at] = values
    return row
