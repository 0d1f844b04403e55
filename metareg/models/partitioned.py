"""Passes over a Dask DataFrame, for the models that can be fitted from sums."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from metareg._types import Floats, Ints
from metareg.design.arrays import Design, make_design
from metareg.design.partitions import join_scans, refuse_learnt_transforms, scan
from metareg.design.prepare import Request
from metareg.design.schema import Schema, usable_rows
from metareg.design.table.columns import Table
from metareg.errors import OptionError
from metareg.inference.task_rows import TaskRows, merge_task_rows, task_rows

# How many pieces are merged at once: at first, when each holds few tasks; later on a worker; and at last.
_FIRST, _LATER, _LAST = 4, 2, 8


class Partitioned:
    """The columns of a Dask DataFrame that a request uses."""

    def __init__(self, request: Request, data: Any) -> None:
        if request.is_tied or request.roles.task_parts:
            raise OptionError(
                "A Dask DataFrame is reduced one task at a time, so it takes one grouping column, and no noise formula "
                "or serial. Call .compute() on the columns that the model uses."
            )
        refuse_learnt_transforms(request)
        label = {str(name): name for name in data.columns}
        self.request, self.header = request, data._meta
        self.parts = data[[label[str(name)] for name in request.columns]].to_delayed()
        self.by_task: Floats | None = None

    def weighted(self, schema: Schema, by_task: Floats) -> tuple["Partitioned", Schema]:
        """With each task's weights multiplied, and the schema that then goes with them."""
        mass = schema.sizes if schema.roles.weights is None else self.task_rows(schema, schema.keep[:0]).weight
        parts = copy(self)
        parts.by_task = by_task
        return parts, replace(schema, mean_weight=schema.mean_weight * float(mass @ by_task) / schema.n)

    def task_rows(self, schema: Schema, index: Ints) -> TaskRows:
        return self.reduce(schema, _rows_part, merge_task_rows, index)[1]

    def _map(self, job: Callable[..., Any], *arguments: Any) -> list[Any]:
        shared = [dask.delayed(argument, traverse=False) for argument in arguments]
        return [dask.delayed(job)(part, *shared) for part in self.parts]

    def scan(self) -> tuple[Schema, Table]:
        """The first pass: the schema, and rows that show every level."""
        return join_scans(dask.compute(*self._map(scan, self.request)), self.request, concat, self.header)

    def reduce(
        self, schema: Schema, job: Callable[..., Any], merge: Callable[[list[Any]], Any], *arguments: Any
    ) -> Any:
        """Merge ``job(design, table, *arguments)`` over the partitions that have usable rows.

        The last merge holds a record of every task, so it happens here and not on a worker.
        """
        pieces = self._map(_on_design, self.request, schema, self.by_task, job, *arguments)
        step = _FIRST
        while len(pieces) > _LAST:
            pieces = [dask.delayed(_merge)(merge, *pieces[at : at + step]) for at in range(0, len(pieces), step)]
            step = _LATER
        return _merge(merge, *dask.compute(*pieces))


def _rows_part(design: Design, table: Table, index: Ints) -> tuple[Ints, TaskRows]:
    own, tasks = np.unique(design.tasks, return_inverse=True)
    return own, task_rows(design.X[:, index], design.net.y, tasks, design.weights, len(own))


def _on_design(
    part: pd.DataFrame,
    request: Request,
    schema: Schema,
    by_task: Floats | None,
    job: Callable[..., Any],
    *arguments: Any,
) -> Any:
    table = request.copy(part)
    used, _ = usable_rows(table, schema.roles)
    if not len(used):
        return None
    usable = table.only(used)
    # pandas builds an Index's hash table on first use, and threads that share one race to do so.
    design = make_design(replace(schema, task_labels=schema.task_labels.copy(deep=True)), usable)
    if by_task is not None:
        design = replace(design, weights=design.weights * by_task[design.tasks])
    return job(design, usable, *arguments)


def _merge(merge: Callable[[list[Any]], Any], *pieces: Any) -> Any:
    present = [piece for piece in pieces if piece is not None]
    return merge(present) if present else None
