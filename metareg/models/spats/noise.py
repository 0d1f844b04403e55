"""Each task's noise, for SPATS's weights. The fit's own residuals would not do: its slopes can fit a task's rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from metareg._types import Ints
from metareg.design.arrays import Design
from metareg.models.fitted import Fitted
from metareg.models.spats.spec import SpatsSpec
from metareg.models.task_noise import TaskNoise, noise_on, rows_by_task
from metareg.tuning.folds import random_places

# Past this many predictors, least squares within tasks would cost more than the fit.
_MOST_PREDICTORS = 500


def spats_noise(design: Design, spec: SpatsSpec, fit: Callable[[Design, SpatsSpec], Fitted]) -> TaskNoise:
    """By least squares where that leaves half of the rows; else from fits to half of each task's rows."""
    schema, p = design.schema, len(design.schema.names)
    index: Ints = np.arange(p)
    if spec.kernel is not None or p > min(_MOST_PREDICTORS, (schema.n - len(schema.sizes)) / 2):
        first, left = random_places(design.tasks, np.random.default_rng(spec.seed)) % 2 == 0, np.zeros(schema.n)
        alone = schema.sizes[design.tasks] == 1  # such a row is in both halves, so that its task keeps its number
        for half in (first, ~first):
            other = np.flatnonzero(~half)
            model = fit(replace(design.rows(half | alone), folds=None), replace(spec, folds=None))
            left[other] = design.y[other] - model.link(design.cases_at(other), design.tasks[other])
            if schema.intercept.present:
                left[other] += model.linear.intercepts[design.tasks[other]]  # a level from half the rows is rough
        design, index = replace(design, y=left, offset=None), index[:0]
    return noise_on(rows_by_task(design, index), index, schema)
