"""fit_meta on a Dask DataFrame: three passes reduce it to the same sums that a table in memory gives."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from metareg._types import Ints
from metareg.design.arrays import Design, make_design
from metareg.design.evaluate import recode
from metareg.design.partitions import join_scans, refuse_learnt_transforms, scan
from metareg.design.prepare import Request
from metareg.design.schema import Schema, usable_rows
from metareg.design.table import Table
from metareg.errors import LimitError, OptionError
from metareg.inference.task_rows import TaskRows, merge_task_rows, task_rows
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.solve import (
    LEAST_TASKS,
    Folds,
    MetaSpec,
    column_folds,
    fold_of_rows,
    plan_folds,
    select,
)
from metareg.models.pooling import pool_sums
from metareg.models.spec import CV_RULES
from metareg.solvers.lasso.pooled import Sums, merge_sums, sum_cells

MAX_PREDICTORS = 2_000
MAX_FOLDS = 100
_FAN_IN = 4


def fit_out_of_core(spec: MetaSpec, request: Request, data: Any) -> MetaFitted:
    refuse_learnt_transforms(request)
    _check_width(len(request.plain))
    label = {str(name): name for name in data.columns}
    parts = data[[label[str(name)] for name in request.columns]].to_delayed()

    def on_parts(job: Callable[..., Any], *arguments: Any) -> list[Any]:
        shared = [dask.delayed(argument, traverse=False) for argument in arguments]
        return [dask.delayed(job)(part, *shared) for part in parts]

    schema, sample = join_scans(dask.compute(*on_parts(scan, request)), request, concat)
    _check_width(len(schema.names))
    folds, fold_names = _plan(spec, schema, sample)
    sums = _reduce(on_parts(_sum_part, request, schema, folds, fold_names), merge_sums)
    pool, spread = pool_sums(schema, sums, spec.standardize)
    estimate, loss = select(schema, spec, pool, spread, folds)
    _, rows = _reduce(on_parts(_compress_part, request, schema, estimate.index), merge_task_rows)
    known = {"spread": spread, "loss": loss, "task_rows": rows}
    fit = MetaFitted(schema, spec, estimate, None, known)
    known.update(fit.to_save(rows=False).known)  # now, as a pickle drops the sums that they come from
    return fit


def _check_width(p: int) -> None:
    if p > MAX_PREDICTORS:
        raise LimitError(
            f"Out of core, fit_meta keeps a p by p matrix, and takes at most {MAX_PREDICTORS:,} predictors; "
            f"these data have {p:,}. Use fewer, or fit a sample of the tasks in memory."
        )


def _plan(spec: MetaSpec, schema: Schema, sample: Table) -> tuple[Folds | None, list[str]]:
    """The folds, and the values of their column if the user gave one."""
    name, names = schema.roles.folds, []
    if name is not None and spec.lam in CV_RULES:
        names = sample.labels(name).keys
        folds: Folds | None = column_folds(schema, len(names), None)
    else:
        folds = plan_folds(spec, schema, None, None)
    if folds is not None and folds.kind == "rows":
        raise OptionError(
            f"With under {LEAST_TASKS} tasks, cross-validation deals rows into folds, which a Dask DataFrame "
            'cannot do. Add a column of folds and pass folds="its name".'
        )
    if folds is not None and folds.count > MAX_FOLDS:
        raise LimitError(f"Out of core, cross-validation takes at most {MAX_FOLDS} folds. Use fewer.")
    return folds, names


def _reduce(pieces: list[Any], merge: Callable[[list[Any]], Any]) -> Any:
    """The last merge holds a record of every task, so it happens here and not on a worker."""
    while len(pieces) > 2 * _FAN_IN:
        pieces = [dask.delayed(_merge)(merge, *pieces[at : at + _FAN_IN]) for at in range(0, len(pieces), _FAN_IN)]
    return _merge(merge, *dask.compute(*pieces))


def _merge(merge: Callable[[list[Any]], Any], *pieces: Any) -> Any:
    present = [piece for piece in pieces if piece is not None]
    return merge(present) if present else None


def _design(part: pd.DataFrame, request: Request, schema: Schema) -> tuple[Design, Table] | None:
    table = request.copy(part)
    used, _ = usable_rows(table, schema.roles)
    if not len(used):
        return None
    usable = table.only(used)
    return make_design(schema, usable), usable


def _sum_part(
    part: pd.DataFrame, request: Request, schema: Schema, folds: Folds | None, names: list[str]
) -> Sums | None:
    if (made := _design(part, request, schema)) is None:
        return None
    design, table = made
    if folds is None or schema.roles.folds is None:
        assigned, count = fold_of_rows(folds, design.tasks), 1 if folds is None else folds.count + 1
    else:
        column = schema.roles.folds
        assigned, count = recode(table.labels(column), names, column), folds.count
    return sum_cells([design.X, design.y[:, None]], design.tasks, assigned, design.weights, count)


def _compress_part(part: pd.DataFrame, request: Request, schema: Schema, index: Ints) -> tuple[Ints, TaskRows] | None:
    if (made := _design(part, request, schema)) is None:
        return None
    design = made[0]
    own, tasks = np.unique(design.tasks, return_inverse=True)
    return own, task_rows(design.X[:, index], design.y, tasks, design.weights, len(own))
