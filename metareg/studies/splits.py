"""Which rows ``compare`` holds out, and which it scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._checks import whole
from metareg._types import Bools, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.errors import DataError, LimitError, OptionError
from metareg.tuning.folds import NEVER_HELD_OUT, random_places, row_folds, stretch_folds, task_folds, within_tasks

# Fewer tasks than this cannot serve as the units of a standard error.
_LEAST_UNITS = 3
_MOST_FOLDS = 1_000


@dataclass(frozen=True, eq=False)
class Splits:
    """Split s trains on the rows outside ``fold`` s, and scores those inside it that are ``tested``."""

    holdout: str
    every_shots: tuple[int, ...]
    """Rising. A new task is seen through its rows whose ``places`` are below each in turn."""
    seed: int
    fold: Ints
    tested: Bools
    places: Ints | None = None

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def shots(self) -> int:
        return self.every_shots[-1]


def read_shots(shots: Any, holdout: str) -> tuple[int, ...]:
    if isinstance(shots, str) or not isinstance(shots, Iterable):
        return (whole("shots", shots, 0),)
    found = tuple(sorted({whole("Each of shots", each, 0) for each in shots}))
    if not found or holdout != "tasks":
        raise OptionError(
            'A list of shots gives a learning curve for new tasks. It needs a number, and holdout="tasks".'
        )
    return found


def split(design: Design, holdout: str, shots: tuple[int, ...], count: int, seed: int) -> Splits:
    """By the design's own folds, if it has any."""
    tasks, sizes = design.tasks, design.schema.sizes
    if holdout == "rows":
        if design.folds is not None:
            fold = _rows_by_column(design)
        elif design.noise is not None and design.noise.times is not None:
            fold = _numbered(stretch_folds(tasks, design.noise.times, count), design)
        else:
            fold = row_folds(tasks, min(count, len(tasks)), seed)
        return Splits(holdout, shots, seed, fold, fold != NEVER_HELD_OUT)
    enough = np.flatnonzero(sizes > shots[-1])
    if len(enough) < _LEAST_UNITS:
        raise DataError(
            f'holdout="tasks" needs {_LEAST_UNITS} or more tasks with more than shots={shots[-1]} rows, and there are '
            f'{len(enough)}. Use fewer shots, or holdout="rows".'
        )
    fold = np.full(len(sizes), NEVER_HELD_OUT)
    units = independent_units(design, enough)
    dealt = task_folds(int(units.max()) + 1, count, seed)[units]
    fold[enough] = dealt if design.folds is None else _tasks_by_column(design, enough)
    places = random_places(tasks, np.random.default_rng(seed))
    return Splits(holdout, shots, seed, fold[tasks], places >= shots[-1], places)


def independent_units(design: Design, tasks: Ints) -> Ints:
    """For each of these tasks, its outermost group, numbered from 0; or itself, where those groups are too few."""
    outer = np.empty(len(design.schema.sizes), dtype=int)
    outer[design.tasks] = design.units
    units = np.unique(outer[tasks], return_inverse=True)[1]
    return units if units.max() + 1 >= _LEAST_UNITS and not design.schema.is_crossed else np.arange(len(tasks))


def _numbered(fold: Ints, design: Design) -> Ints:
    names, fold = np.unique(np.append(fold, NEVER_HELD_OUT), return_inverse=True)
    if len(names) - 1 > _MOST_FOLDS:
        name = clip(design.schema.roles.folds)
        raise LimitError(f"The folds column {name!r} has {len(names) - 1:,} values, and compare takes {_MOST_FOLDS:,}.")
    return fold[:-1] - 1


def _rows_by_column(design: Design) -> Ints:
    assert design.folds is not None
    fold = _numbered(within_tasks(design.folds, design.tasks), design)
    if fold.max() < 1:
        raise DataError(
            f'For holdout="rows" the folds column {clip(design.schema.roles.folds)!r} must split rows within tasks, '
            'and it does not. For folds of whole tasks, use holdout="tasks".'
        )
    return fold


def _tasks_by_column(design: Design, tasks: Ints) -> Ints:
    assert design.folds is not None
    fold = np.empty(len(design.schema.sizes), dtype=int)
    fold[design.tasks] = design.folds
    if (fold[design.tasks] != design.folds).any() or len(np.unique(fold[tasks])) < 2:
        raise DataError(
            f'For holdout="tasks" the folds column {clip(design.schema.roles.folds)!r} must deal whole tasks into two '
            'or more folds, and it does not. For folds within tasks, use holdout="rows".'
        )
    return _numbered(fold[tasks], design)
