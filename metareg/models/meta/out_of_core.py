"""fit_meta on a Dask DataFrame: passes over it reduce it to the same sums that a table in memory gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Design, make_design
from metareg.design.evaluate import recode
from metareg.design.partitions import join_scans, refuse_learnt_transforms, scan
from metareg.design.prepare import Request
from metareg.design.schema import Schema, usable_rows
from metareg.design.spread import Spread
from metareg.design.table import Table
from metareg.errors import LimitError, OptionError
from metareg.inference.task_rows import TaskRows, merge_task_rows, task_rows
from metareg.models.meta.effects import Effects, is_mixed
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.models.meta.pooled import (
    LEAST_TASKS,
    Folds,
    column_folds,
    fold_of_rows,
    plan_folds,
    select,
)
from metareg.models.meta.spec import MetaSpec
from metareg.models.meta.support import equivalent_rows
from metareg.models.meta.whitened import gram_pool, part_sums, restandardised, select_whitened
from metareg.models.pooling import inverse_scale, pool_sums
from metareg.models.spec import CV_RULES
from metareg.solvers.lasso.pooled import GramPool, Sums, merge_sums, sum_cells
from metareg.solvers.mixed.sums import TaskSums
from metareg.solvers.mixed.sums import merge_sums as merge_task_sums

MAX_PREDICTORS = 2_000
MAX_FOLDS = 100
_FAN_IN = 4


def fit_out_of_core(spec: MetaSpec, request: Request, data: Any) -> MetaFitted:
    if spec.family != "gaussian":
        raise OptionError(f'family="{spec.family}" revisits every row many times, so it needs a table in memory.')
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
    if is_mixed(schema):
        fit: MetaFitted = _fit_mixed(_OutOfCore(on_parts, request, schema, spread, folds, sums), spec)
    else:
        estimate, loss = select(schema, spec, pool, spread, folds)
        _, rows = _reduce(on_parts(_compress_part, request, schema, estimate.index, None), merge_task_rows)
        fit = MetaFitted(schema, spec, estimate, None, {"spread": spread, "loss": loss, "task_rows": rows})
    # All that is stored is computed now, since a pickle drops the sums that it comes from.
    return replace(fit, known=fit.to_save(rows=True).known)


@dataclass(frozen=True)
class _OutOfCore:
    """A ``Source`` for the alternation, each of whose answers takes a pass."""

    on_parts: Callable[..., list[Any]]
    request: Request
    schema: Schema
    spread: Spread
    folds: Folds | None
    cells: Sums

    def within(self, index: Ints) -> Floats:
        return np.einsum("fjj->j", self.cells.within)[index]

    def sums(self, index: Ints, effects: Effects, tasks: Bools, counts: bool = False) -> TaskSums:
        return self._by_fold(index, effects, np.where(tasks, 0, -1), counts)[0][1]

    def pool(self, effects: Effects, relative_covariance: Floats, factor: Floats) -> GramPool:
        folds = fold_of_rows(self.folds, np.arange(len(self.schema.sizes)))
        found = self._by_fold(np.arange(len(factor)), effects, folds, False)
        return gram_pool([(fold, sums) for fold, (_, sums) in found.items()], self, relative_covariance, factor)

    def _by_fold(self, index: Ints, effects: Effects, folds: Ints, counts: bool) -> dict[int, tuple[Ints, TaskSums]]:
        pieces = self.on_parts(_task_sums_part, self.request, self.schema, index, effects, folds, counts)
        return _reduce(pieces, _merge_folds)


def _fit_mixed(source: _OutOfCore, spec: MetaSpec) -> LikelihoodFitted:
    schema, estimate = source.schema, select_whitened(source, spec)
    index, effects = estimate.index, estimate.effects
    assert effects is not None
    _, rows = _reduce(source.on_parts(_compress_part, source.request, schema, index, effects), merge_task_rows)
    known: dict[str, Any] = {
        "spread": source.spread,
        "support_rows": equivalent_rows(rows, effects.pattern.n_columns, schema.intercept.present, schema.mean_weight),
        "support_data": source.sums(index, effects, np.ones(len(schema.sizes), dtype=bool), counts=True),
    }
    fit = LikelihoodFitted(schema, spec, estimate, None, known)
    relative_covariance = fit.unpenalised.relative_covariance * schema.mean_weight
    pool = source.pool(effects, relative_covariance, inverse_scale(source.spread, spec.standardize))
    known["pool"] = restandardised(pool, source.spread)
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
    if folds is not None and folds.kind == "column" and is_mixed(schema):
        raise OptionError("Out of core, random effects need folds of whole tasks. Give folds a number.")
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
    return make_design(schema, usable).net, usable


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


def _compress_part(
    part: pd.DataFrame, request: Request, schema: Schema, index: Ints, effects: Effects | None
) -> tuple[Ints, TaskRows] | None:
    """Of any random effects' columns, and then the columns ``index``."""
    if (made := _design(part, request, schema)) is None:
        return None
    design = made[0]
    X = design.X[:, index] if effects is None else np.column_stack([effects.columns(design), design.X[:, index]])
    own, tasks = np.unique(design.tasks, return_inverse=True)
    return own, task_rows(X, design.y, tasks, design.weights, len(own))


def _task_sums_part(
    part: pd.DataFrame, request: Request, schema: Schema, index: Ints, effects: Effects, folds: Ints, counts: bool
) -> dict[int, tuple[Ints, TaskSums]] | None:
    """By each task's fold; one in fold -1 is left out. With ``counts`` the weights are in the caller's units."""
    if (made := _design(part, request, schema)) is None:
        return None
    design = replace(made[0], weights=made[0].counts) if counts else made[0]
    by_row = folds[design.tasks]
    return {
        int(fold): part_sums(design, np.flatnonzero(by_row == fold), index, effects)
        for fold in np.unique(by_row[by_row >= 0])
    }


def _merge_folds(pieces: list[dict[int, tuple[Ints, TaskSums]]]) -> dict[int, tuple[Ints, TaskSums]]:
    merged = {}
    for fold in sorted(set().union(*pieces)):
        tasks, sums = zip(*(piece[fold] for piece in pieces if fold in piece), strict=True)
        own = np.unique(np.concatenate(tasks))
        merged[fold] = own, merge_task_sums(sums, [np.searchsorted(own, each) for each in tasks], len(own))
    return merged
