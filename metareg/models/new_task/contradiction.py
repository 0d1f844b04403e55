"""Which new tasks' own rows contradict the models that shrinking gave them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from metareg.design.arrays import NovelRows
from metareg.inference.similar.contradiction import patterned
from metareg.models.new_task.adapted import NovelModel

# A task is far off if most of this many rows or more miss by this many times their 95% limits, about five SDs.
_LEAST_ROWS, _FAR = 3, 2.5

Checked = TypeVar("Checked", bound=NovelModel)


def checked(model: Checked, novel: NovelRows) -> Checked:
    """With ``sample.contradicted``: the tasks whose residuals follow their predictors, or are far too large."""
    tasks = np.zeros(len(novel.y), dtype=int) if novel.tasks is None else novel.tasks
    residuals = model.family.pearson(novel.y, model.link(novel, novel.tasks)) * np.sqrt(novel.weights)
    # What an exact fit leaves is rounding, whatever its pattern.
    residuals[np.abs(residuals) < 1e-6 * np.ptp(novel.y) * model.family.linear] = 0.0
    found, sizes = patterned(novel.X, residuals, tasks, model.index), np.bincount(tasks)
    if model.family.linear and sizes.max() >= _LEAST_ROWS:
        first = np.unique(tasks, return_index=True)[1]
        limits = model.interval(novel.cases_at(first), None if novel.tasks is None else tasks[first], 0.95, True)
        if limits is not None:
            usual = pd.Series(np.abs(residuals)).groupby(tasks).median().to_numpy()
            found |= (sizes >= _LEAST_ROWS) & (
                usual > _FAR * (limits[1] - limits[0]) / 2 + 1e-9 * np.abs(novel.y[first])
            )
    return replace(model, sample=replace(model.sample, contradicted=tuple(np.flatnonzero(found).tolist())))
