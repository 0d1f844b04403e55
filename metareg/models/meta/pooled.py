"""Selecting under square loss: the folds, the pooled loss, and one penalised path on it."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.errors import DataError
from metareg.intercepts import Intercept
from metareg.models.meta.estimate import MetaEstimate, summarise_path
from metareg.models.meta.spec import MetaSpec, penalty_of
from metareg.models.pooling import pool_design
from metareg.models.spec import CV_RULES
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.pooled import Pool, squared_errors
from metareg.solvers.lasso.quadratic import Quadratic
from metareg.tuning.ebic import by_ebic
from metareg.tuning.folds import NEVER_HELD_OUT, row_folds, task_folds
from metareg.tuning.lasso import LassoProblem, at_lam, by_cross_validation

DEFAULT_FOLDS = 10
# With fewer tasks than this, holding out whole ones gives too few folds to judge by.
LEAST_TASKS = 5
# Weights that were measured without a predictor count against it, so the selection that they rest on is less strict
# than the fit's own. This is Chen and Chen's value.
_PILOT_GAMMA = 1.0


@dataclass(frozen=True)
class Folds:
    """Folds 0 to ``count`` - 1 are held out in turn; fold ``count`` holds what never is."""

    kind: str
    """"tasks", "rows" or "column"."""
    count: int
    assigned: Ints | None
    """A fold for each task, or for each row."""


def fold_of_rows(folds: Folds | None, tasks: Ints) -> Ints:
    """Without folds, every row is in fold 0."""
    if folds is None or folds.assigned is None:
        return np.zeros_like(tasks)
    return folds.assigned[tasks] if folds.kind == "tasks" else folds.assigned


def column_folds(schema: Schema, count: int, assigned: Ints | None) -> Folds:
    if count < 2:
        raise DataError(f"The folds column {clip(schema.roles.folds)!r} has one value. It needs two or more.")
    return Folds("column", count, assigned)


def plan_folds(
    spec: MetaSpec,
    schema: Schema,
    given: Ints | None,
    tasks: Ints | None,
    whole_tasks: bool = True,
    units: Ints | None = None,
) -> Folds | None:
    """None if the rule needs no folds. ``given`` is the user's column, and ``tasks`` each row's task.

    ``units`` hold whole tasks, and are kept whole in their turn if there are enough.
    """
    if spec.lam not in CV_RULES:
        return None
    if given is not None:
        return column_folds(schema, int(given.max()) + 1, given)
    wanted = spec.n_folds(DEFAULT_FOLDS)
    if schema.unit and units is not None and tasks is not None and units.max() + 1 >= min(LEAST_TASKS, wanted):
        count, by_task = min(wanted, int(units.max()) + 1), np.empty(len(schema.sizes), dtype=int)
        by_task[tasks] = task_folds(int(units.max()) + 1, count, spec.seed)[units]
        return Folds("tasks", count, by_task)
    informative = np.flatnonzero(schema.intercept.informative(schema.sizes))
    if whole_tasks and len(informative) >= min(LEAST_TASKS, wanted):
        count = min(wanted, len(informative))
        assigned = np.full(len(schema.sizes), count)
        assigned[informative] = task_folds(len(informative), count, spec.seed)
        return Folds("tasks", count, assigned)
    if not len(informative):  # refused with its cause, once the sums are known
        return None
    if tasks is None:
        return Folds("rows", wanted, None)
    assigned = row_folds(tasks, min(wanted, len(tasks)), spec.seed)
    count = int(assigned.max()) + 1
    if count < 2:
        raise DataError("There are too few rows to cross-validate. Give lam a number.")
    return Folds("rows", count, np.where(assigned == NEVER_HELD_OUT, count, assigned))


def pool_folds(design: Design, spec: MetaSpec) -> tuple[Pool, Spread, Folds | None]:
    """The first stage: the rows as a pooled loss."""
    folds = plan_folds(spec, design.schema, design.folds, design.tasks, units=design.units)
    return *pool_design(design, spec.standardize, fold_of_rows(folds, design.tasks)), folds


def lasso_problem(schema: Schema, spec: MetaSpec, full: Quadratic, spread: Spread) -> LassoProblem:
    kept = Kept(full, schema.keep[~spread.constant[schema.keep]])
    return LassoProblem(kept, spread.candidates(schema.keep), schema.n_free, spec.tol, penalty_of(schema, spec))


def select(
    schema: Schema, spec: MetaSpec, pool: Pool, spread: Spread, folds: Folds | None, most: int | None = None
) -> tuple[MetaEstimate, Quadratic]:
    """The second stage, wherever the pool came from. Also gives the loss that was penalised, for the diagnostics.

    Cross-validation tries no support larger than ``most``.
    """
    full = pool.loss()
    problem = lasso_problem(schema, spec, full, spread)
    if folds is not None:
        found = by_cross_validation(problem, pool, folds.count, spec.lam == "cv1se", spec.runner, most)
    elif spec.lam == "auto":
        found = by_ebic(problem, spread.free * pool.factor)
    else:
        found = at_lam(problem, spec.fixed_lam(schema))
    index, coef = problem.kept.complete(found.index, found.coef[None])
    explained = float(np.clip(1 - squared_errors(full, index, coef)[0] / full.yty, 0, 1))
    solved, tuning = summarise_path(found, pool.factor, *((folds.kind, folds.count) if folds else (None, 0)))
    estimate = MetaEstimate(solved, index, coef[0] * pool.factor[index], explained, tuning)
    return estimate, problem.kept.loss


def pilot_schema(schema: Schema) -> Schema:
    """Noise is measured within tasks, so the predictors to measure it about are selected there."""
    return replace(schema, intercept=Intercept.TASK)


def pilot_support(design: Design, spec: MetaSpec) -> Ints:
    design = replace(design, schema=pilot_schema(design.schema))
    return select_for_noise(design.schema, spec, *pool_design(design, spec.standardize))


def select_for_noise(schema: Schema, spec: MetaSpec, pool: Pool, spread: Spread) -> Ints:
    """By the default rule: other rules take predictors that merely fit the noise."""
    problem = lasso_problem(schema, spec, pool.loss(), spread)
    found = by_ebic(problem, spread.free * pool.factor, _PILOT_GAMMA)
    return problem.kept.complete(found.index, found.coef[None])[0]
