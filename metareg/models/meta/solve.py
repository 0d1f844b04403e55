"""Meta sparse regression: one Lasso on all tasks' rows finds the predictors that they share."""

from dataclasses import dataclass

import numpy as np

from metareg._checks import positive
from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.errors import DataError
from metareg.models.fitted import Solved
from metareg.models.pooling import pool_design
from metareg.models.spec import CV_RULES, PenalisedSpec, option
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.pooled import Pool, squared_errors
from metareg.solvers.lasso.quadratic import Quadratic
from metareg.tuning.folds import NEVER_HELD_OUT, row_folds, task_folds
from metareg.tuning.lasso import Problem, Selection, at_lam, by_cross_validation, by_ebic

DEFAULT_FOLDS = 10
# With fewer tasks than this, holding out whole ones gives too few folds to judge by.
LEAST_TASKS = 5
_PLOTTED = 80


@dataclass(frozen=True, kw_only=True)
class MetaSpec(PenalisedSpec):
    lam: float | str = option("auto", positive, rules=("auto", *CV_RULES, "theory"))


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


@dataclass(frozen=True)
class MetaTuning:
    """The path, for the chart: ``coef`` (L, m) on the fitted scale, for the design's columns ``index``."""

    lams: Floats
    index: Ints
    coef: Floats
    curve: Floats | None
    curve_error: Floats | None
    fold_kind: str | None
    n_folds: int


@dataclass(frozen=True)
class MetaEstimate:
    solved: Solved
    index: Ints
    coef: Floats
    explained: float
    """The share of the variance that the intercepts leave which the common coefficients explain."""
    tuning: MetaTuning


def column_folds(schema: Schema, count: int, assigned: Ints | None) -> Folds:
    if count < 2:
        raise DataError(f"The folds column {clip(schema.roles.folds)!r} has one value. It needs two or more.")
    return Folds("column", count, assigned)


def plan_folds(spec: MetaSpec, schema: Schema, given: Ints | None, tasks: Ints | None) -> Folds | None:
    """None if the rule needs no folds. ``given`` is the user's column, and ``tasks`` each row's task."""
    if spec.lam not in CV_RULES:
        return None
    if given is not None:
        return column_folds(schema, int(given.max()) + 1, given)
    wanted = spec.n_folds(DEFAULT_FOLDS)
    informative = np.flatnonzero(schema.intercept.informative(schema.sizes))
    if len(informative) >= min(LEAST_TASKS, wanted):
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


def solve(design: Design, spec: MetaSpec) -> MetaEstimate:
    """Minimise (1/2n) Σ (y - b_t - x·w)² + λ‖w‖₁."""
    return select(design.schema, spec, *pool_folds(design, spec))[0]


def pool_folds(design: Design, spec: MetaSpec) -> tuple[Pool, Spread, Folds | None]:
    """The first stage: the rows as a pooled loss."""
    folds = plan_folds(spec, design.schema, design.folds, design.tasks)
    return *pool_design(design, spec.standardize, fold_of_rows(folds, design.tasks)), folds


def select(
    schema: Schema, spec: MetaSpec, pool: Pool, spread: Spread, folds: Folds | None
) -> tuple[MetaEstimate, Quadratic]:
    """The second stage, wherever the pool came from. Also gives the loss that was penalised, for the diagnostics."""
    full, candidates = pool.loss(), spread.candidates(schema.keep)
    problem = Problem(Kept(full, schema.keep[~spread.constant[schema.keep]]), candidates, schema.n_free, spec.tol)
    if folds is not None:
        found = by_cross_validation(problem, pool, folds.count, spec.lam == "cv1se", spec.runner)
    elif spec.lam == "auto":
        found = by_ebic(problem, spread.free * pool.factor)
    elif spec.lam == "theory":
        found = at_lam(problem, float(np.sqrt(np.log(max(len(candidates), 2)) / schema.n)))
    else:
        found = at_lam(problem, float(spec.lam))
    index, coef = problem.kept.complete(found.index, found.coef[None])
    explained = float(np.clip(1 - squared_errors(full, index, coef)[0] / full.yty, 0, 1))
    path, at = found.path, found.chosen
    solved = Solved(float(path.lams[at]), float(path.objective[at]), float(path.gap[at]), found.converged)
    estimate = MetaEstimate(solved, index, coef[0] * pool.factor[index], explained, _tuning(found, folds))
    return estimate, problem.kept.loss


def _tuning(found: Selection, folds: Folds | None) -> MetaTuning:
    path = found.path
    shown = np.arange(len(path.index))
    if len(shown) > _PLOTTED:
        size = np.abs(path.coef).max(axis=0)
        shown = np.sort(np.lexsort((size, np.isin(path.index, found.index)))[-_PLOTTED:])
    kind, count = (None, 0) if folds is None else (folds.kind, folds.count)
    return MetaTuning(path.lams, path.index[shown], path.coef[:, shown], found.curve, found.curve_error, kind, count)
