"""``noise="task"``: a weight for each task, which multiplies its rows' own. A model then sees only weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design, NovelRows
from metareg.design.schema import Schema
from metareg.errors import DataError
from metareg.inference.noise_levels import Measured, measure, measure_new
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.models.alternation import alternate

# Selections made for the weights' sake. The fit itself is a third, and more did not find the support more often.
_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class TaskNoise:
    """Each task's noise about its own slopes on the design's columns ``index``, and the weights that a model had."""

    index: Ints
    own: Measured
    weighting: Measured
    """What the weights come from. Where a model's loss has common slopes, it is the noise about those."""
    mean_weight: float
    """Of the caller's weights."""

    @property
    def weights(self) -> Floats:
        """1 for a task of the mean variance, which is then what a model's residual SD stands for."""
        return self.variance / self.weighting.levels.bounded

    @property
    def variance(self) -> float:
        return float(self.weighting.levels.bounded.mean())

    def at_sigma(self, sigma: float) -> "TaskNoise":
        """With the same weights, under which a row of weight 1 has this SD."""
        levels, factor = self.own.levels, sigma**2 / self.mean_weight / self.variance
        own = replace(self.own, levels=replace(levels, squares=levels.squares * factor, prior=levels.prior * factor))
        return replace(self, own=replace(own, departures=own.departures * factor**0.5), weighting=own)

    def steadiness(self, columns: Ints) -> Floats:
        """For each of the design's ``columns``, the share of the weighted information that counts."""
        levels = self.weighting.levels
        lost = np.full(len(columns), np.average(levels.lost, weights=levels.df / levels.bounded))
        at = pd.Index(self.index).get_indexer(columns)
        lost[at >= 0] = self.weighting.lost[at[at >= 0]]
        return 1 - lost

    def widening(self, columns: Ints, errors: str) -> Floats:
        """What standard errors that take the weights as known must be multiplied by.

        Those from leaving out tasks need it twice over, since the tasks that would move a slope most count least.
        """
        return self.steadiness(columns) ** (-0.5 if errors == "model" else -1.0)

    def of_new_tasks(self, novel: NovelRows, left: Floats, schema: Schema) -> tuple[NovelRows, "TaskNoise"]:
        """Their rows as a model of ``schema`` would weight them, and their noise, from what it has ``left``."""
        tasks = np.zeros(len(novel.y), dtype=int) if novel.tasks is None else novel.tasks
        varying = self.own.departures > 0
        X = np.zeros((len(tasks), len(self.index)))
        X[:, varying] = np.nan_to_num(dense_columns(novel.X, self.index[varying]))  # the fit may not need them all
        own = replace(self.own, levels=measure_new(task_rows(X, left, tasks, novel.weights, tasks.max() + 1), self.own))
        by_task = self.variance / own.levels.variances * self.mean_weight / schema.mean_weight
        return replace(novel, weights=novel.weights * by_task[tasks]), replace(self, own=own, weighting=own)


def dense_columns(X: Floats, index: Ints) -> Floats:
    part = X[:, index]
    return part if isinstance(part, np.ndarray) else part.toarray()


def weighted(design: Design, by_task: Floats) -> Design:
    """With each task's weights multiplied."""
    counts = design.counts * by_task[design.tasks]
    mean = float(counts.mean())
    return replace(design, weights=counts / mean, schema=replace(design.schema, mean_weight=mean))


def rows_by_task(design: Design, index: Ints) -> TaskRows:
    X = dense_columns(design.X, index)
    return task_rows(X, design.net.y, design.tasks, design.weights, len(design.schema.sizes))


def unit_departures(rows: TaskRows) -> Floats:
    """Sizes for ``measure``, at which every column's departures move the rows alike."""
    spread = np.sqrt(rows.within[:-1])
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _measure(rows: TaskRows, sizes: Floats, schema: Schema) -> Measured:
    found = measure(rows, sizes)
    if found.levels.df.sum() < 0.5:
        raise DataError(
            f'noise="task" measures the noise within each task of {clip(schema.roles.task)!r}, and no task has rows '
            'that vary beyond its level and slopes. Check the task column, or use noise="common".'
        )
    return found


def noise_on(rows: TaskRows, index: Ints, schema: Schema, varying: Floats | float = 1.0) -> TaskNoise:
    """For a model that has its own slopes in each task, whose standardised departures go by ``varying``."""
    found = _measure(rows, unit_departures(rows) * varying, schema)
    return TaskNoise(index, found, found, schema.mean_weight)


def settle(
    select: Callable[[Floats], Ints], rows_of: Callable[[Ints], TaskRows], schema: Schema, common_slopes: bool
) -> TaskNoise:
    """Weight and select in turn, from the kept terms. ``select`` takes the tasks' weights, and ``rows_of`` has none."""

    @cache
    def about(support: tuple[int, ...]) -> tuple[TaskRows, Measured]:
        rows = rows_of(np.array(support, dtype=int))
        return rows, _measure(rows, np.zeros(len(support)), schema)

    def weights(support: Ints) -> Floats:
        return 1 / about(tuple(support))[1].levels.bounded

    last = alternate(
        schema.keep, weights(schema.keep), lambda w: (select(w), None), lambda r: weights(r.support), _ROUNDS
    )
    rows, about_common = about(tuple(last.support))
    noise = noise_on(rows, last.support, schema)
    return replace(noise, weighting=about_common) if common_slopes else noise
