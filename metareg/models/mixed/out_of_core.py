"""The Gaussian fit_mixed on a Dask DataFrame: one pass finds the tasks and levels, and one takes each task's sums."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.dataframe.utils import make_meta

from metareg._types import Ints
from metareg.design.arrays import Design
from metareg.design.table.columns import Table
from metareg.errors import OptionError
from metareg.mixed.variation import task_variation
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.solve import MixedSpec, check_sizes, fit_data, mixed_noise, mixed_rows
from metareg.models.partitioned import Partitioned
from metareg.models.pooling import pool_sums
from metareg.solvers.lasso import pooled
from metareg.solvers.mixed.sums import TaskSums, merge_sums


@dataclass(frozen=True, eq=False)
class _Piece:
    tasks: Ints  # the overall numbers of its own
    sums: TaskSums
    moments: pooled.Sums  # for the columns' spreads


def fit_out_of_core(spec: MixedSpec, formula: str, data: Any, task: Any) -> MixedFitted:
    request = spec.request(formula, make_meta(data), task)
    if not spec.distribution.linear:
        raise OptionError(
            f'family="{spec.family}" goes over the rows at every step, so on a Dask DataFrame only "gaussian" is '
            "offered. Call .compute() on the columns that the formula uses, or on a sample of the tasks."
        )
    if spec.errors == "task":
        raise OptionError(
            'errors="task" needs each task\'s rows together, which a Dask DataFrame does not give. Use errors="model", '
            "or call .compute() on the columns that the formula uses."
        )
    parts = Partitioned(request, data)
    schema, _ = parts.scan()
    check_sizes(schema)
    noise = mixed_noise(schema, partial(parts.task_rows, schema)) if spec.noise == "task" else None
    if noise is not None:
        parts, schema = parts.weighted(schema, noise.weights)
    whole = parts.reduce(schema, _sum_part, _merge)
    pool, spread = pool_sums(schema, whole.moments, False)
    estimate = fit_data(whole.sums, schema, spec)
    known: dict[str, Any] = {
        "spread": spread,
        "task_variation": task_variation(estimate.model, whole.sums),
        "task_errors": None,
    }
    known["confounded"] = np.empty(0, dtype=int)
    fit = MixedFitted(schema, spec, estimate, None, known).with_products(pool.total[:-1, :-1])
    return fit if noise is None else fit.with_noise(noise)


def _sum_part(design: Design, table: Table) -> _Piece:
    own, tasks = np.unique(design.tasks, return_inverse=True)
    sums = replace(mixed_rows(design), tasks=tasks, n_tasks=len(own)).sums(centre=design.schema.intercept.present)
    columns = [design.X, design.net.y[:, None]]
    return _Piece(own, sums, pooled.sum_cells(columns, design.tasks, np.zeros_like(tasks), design.weights, 1))


def _merge(pieces: list[_Piece]) -> _Piece:
    tasks = np.unique(np.concatenate([piece.tasks for piece in pieces]))
    codes = [np.searchsorted(tasks, piece.tasks) for piece in pieces]
    sums = merge_sums([piece.sums for piece in pieces], codes, len(tasks))
    return _Piece(tasks, sums, pooled.merge_sums([piece.moments for piece in pieces]))
