"""fit_meta on a Dask DataFrame: passes over it reduce it to the same sums that a table in memory gives."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.dataframe.utils import make_meta

from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Design
from metareg.design.formula.evaluate import recode
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.design.table.columns import Table
from metareg.errors import LimitError, OptionError
from metareg.inference.in_sample import InSample
from metareg.inference.task_rows import TaskRows, merge_task_rows, task_rows
from metareg.mixed.rows import MixedRows
from metareg.models.meta.effects import Effects, check_effects, is_mixed
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.in_sample import is_worth_asking, sums_of
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.models.meta.pooled import (
    LEAST_TASKS,
    Folds,
    column_folds,
    fold_of_rows,
    pilot_schema,
    plan_folds,
    select,
    select_for_noise,
)
from metareg.models.meta.spec import MetaSpec
from metareg.models.meta.whitened import gram_pool, level_sums, part_sums, restandardised, select_whitened, task_chunks
from metareg.models.partitioned import Partitioned
from metareg.models.pooling import inverse_scale, pool_sums
from metareg.models.spec import CV_RULES
from metareg.models.task_noise import TaskNoise, settle
from metareg.solvers.lasso.pooled import GramPool, Sums, merge_sums, sum_cells
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.sums import TaskSums
from metareg.solvers.mixed.sums import merge_sums as merge_task_sums

MAX_PREDICTORS = 2_000
MAX_FOLDS = 100


def fit_out_of_core(spec: MetaSpec, formula: str, data: Any, task: Any) -> MetaFitted:
    request = spec.request(formula, make_meta(data), task)
    if not spec.distribution.linear:
        raise OptionError(f'family="{spec.family}" revisits every row many times, so it needs a table in memory.')
    _check_width(len(request.plain))
    parts = Partitioned(request, data)
    schema, sample = parts.scan()
    _check_width(len(schema.names))
    check_effects(schema)
    folds, fold_names = _plan(spec, schema, sample)
    noise = _find_noise(parts, schema, spec) if spec.noise == "task" else None
    as_given = parts
    if noise is not None:
        parts, schema = parts.weighted(schema, noise.weights)
    sums = parts.reduce(schema, _sum_part, merge_sums, folds, fold_names)
    pool, spread = pool_sums(schema, sums, spec.standardize)
    if is_mixed(schema):
        fit: MetaFitted = _fit_mixed(_OutOfCore(parts, schema, spread, folds, sums), spec)
    else:
        estimate, loss = select(schema, spec, pool, spread, folds)
        rows = parts.task_rows(schema, estimate.index)
        fit = MetaFitted(schema, spec, estimate, None, {"spread": spread, "loss": loss, "task_rows": rows})
    fit = fit if noise is None else fit.with_noise(noise)
    if is_worth_asking(fit):
        index = fit.common[0]
        solved = InSample(as_given.task_rows(fit.as_given, index), spread.sd[index])
        summed = as_given.reduce(fit.as_given, _in_sample_part, sum, index, solved)
        fit.known["in_sample"] = solved.refit(summed, len(fit.selected) > 0)
    # All that is stored is computed now, since a pickle drops the sums that it comes from.
    return replace(fit, known=fit.to_save(rows=True).known)


def _find_noise(parts: Partitioned, schema: Schema, spec: MetaSpec) -> TaskNoise:
    def select_with(by_task: Floats) -> Ints:
        own_parts, own = parts.weighted(pilot_schema(schema), by_task)
        sums = own_parts.reduce(own, _sum_part, merge_sums, None, [])
        return select_for_noise(own, spec, *pool_sums(own, sums, spec.standardize))

    return settle(select_with, partial(parts.task_rows, schema), schema, not is_mixed(schema))


@dataclass(frozen=True)
class _OutOfCore:
    """A ``Source`` for the alternation, each of whose answers takes a pass."""

    parts: Partitioned
    schema: Schema
    spread: Spread
    folds: Folds | None
    cells: Sums

    def within(self, index: Ints) -> Floats:
        return np.einsum("fjj->j", self.cells.within)[index]

    def sums(self, index: Ints, effects: Effects, tasks: Bools, counts: bool = False) -> TaskSums:
        return self._by_fold(index, effects, np.where(tasks, 0, -1), counts)[0][1]

    def pool(self, effects: Effects, variances: Variances, factor: Floats) -> GramPool:
        (relative_covariance,) = variances.groupings
        if effects.is_level and self.schema.intercept.present:
            return gram_pool(level_sums(self.cells, self.schema.sizes), self, relative_covariance, factor)
        folds = fold_of_rows(self.folds, np.arange(len(self.schema.sizes)))
        found = self._by_fold(np.arange(len(factor)), effects, folds, False)
        return gram_pool([(fold, sums) for fold, (_, sums) in found.items()], self, relative_covariance, factor)

    def _by_fold(self, index: Ints, effects: Effects, folds: Ints, counts: bool) -> dict[int, tuple[Ints, TaskSums]]:
        return self.parts.reduce(self.schema, _task_sums_part, _merge_folds, index, effects, folds, counts)


def _fit_mixed(source: _OutOfCore, spec: MetaSpec) -> LikelihoodFitted:
    schema, estimate = source.schema, select_whitened(source, spec)
    index, effects = estimate.index, estimate.effects
    assert effects is not None
    _, rows = source.parts.reduce(schema, _compress_part, merge_task_rows, index, effects)
    known: dict[str, Any] = {
        "spread": source.spread,
        "support_rows": _equivalent_rows(rows, effects.pattern.n_columns, schema.intercept.present, schema.mean_weight),
        "support_data": source.sums(index, effects, np.ones(len(schema.sizes), dtype=bool), counts=True),
    }
    fit = LikelihoodFitted(schema, spec, estimate, None, known)
    variances = fit.unpenalised.variances.times(schema.mean_weight)
    pool = source.pool(effects, variances, inverse_scale(source.spread, spec.standardize))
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


def _sum_part(design: Design, table: Table, folds: Folds | None, names: list[str]) -> Sums:
    column = design.schema.roles.folds
    if folds is None or column is None:
        assigned, count = fold_of_rows(folds, design.tasks), 1 if folds is None else folds.count + 1
    else:
        assigned, count = recode(table.labels(column), names, column), folds.count
    return sum_cells([design.X, design.net.y[:, None]], design.tasks, assigned, design.weights, count)


def _in_sample_part(design: Design, table: Table, index: Ints, solved: InSample) -> Floats:
    return sums_of(design, index, solved)


def _compress_part(design: Design, table: Table, index: Ints, effects: Effects) -> tuple[Ints, TaskRows]:
    """Of the random effects' columns, and then the columns ``index``."""
    X = np.column_stack([effects.columns(design), design.X[:, index]])
    own, tasks = np.unique(design.tasks, return_inverse=True)
    return own, task_rows(X, design.net.y, tasks, design.weights, len(own))


def _task_sums_part(
    design: Design, table: Table, index: Ints, effects: Effects, folds: Ints, counts: bool
) -> dict[int, tuple[Ints, TaskSums]]:
    """By each task's fold; one in fold -1 is left out. With ``counts`` the weights are in the caller's units."""
    design = replace(design.net, weights=design.counts) if counts else design.net
    chunks = task_chunks(design, folds[design.tasks])
    return _merge_folds([{fold: part_sums(design, rows, index, effects)} for fold, rows in chunks if fold >= 0])


def _merge_folds(pieces: list[dict[int, tuple[Ints, TaskSums]]]) -> dict[int, tuple[Ints, TaskSums]]:
    merged = {}
    for fold in sorted(set().union(*pieces)):
        tasks, sums = zip(*(piece[fold] for piece in pieces if fold in piece), strict=True)
        own = np.unique(np.concatenate(tasks))
        merged[fold] = own, merge_task_sums(sums, [np.searchsorted(own, each) for each in tasks], len(own))
    return merged


def _equivalent_rows(rows: TaskRows, q: int, intercept: bool, mean_weight: float) -> MixedRows:
    """Rows with the same weighted sums in each task as those that ``rows`` of [Z X y] stand for.

    Each centred row becomes two, on either side of its task's mean. Only the number of rows is lost.
    """
    values, tasks, weights = [], [], []
    for own, batch in rows.batches:
        height, weight = batch.shape[1], rows.weight[own]
        step = batch * np.sqrt(height / weight)[:, None, None]
        values.append((rows.means[own, None] + np.concatenate([step, -step], axis=1)).reshape(-1, batch.shape[2]))
        tasks.append(np.repeat(own, 2 * height))
        weights.append(np.repeat(weight * mean_weight / (2 * height), 2 * height))
    both = np.concatenate(values)
    X = np.column_stack([np.ones((len(both), int(intercept))), both[:, q:-1]])
    return MixedRows(X, both[:, :q], both[:, -1], np.concatenate(tasks), len(rows.sizes), np.concatenate(weights))
