"""From a Design to a group model: choose the penalties, solve, and return to the data's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._checks import one_of, positive
from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.errors import DataError, OptionError
from metareg.models.fitted import Linear, Solved, linear
from metareg.models.sparse import SparseFitted
from metareg.models.spec import CV_RULES, PenalisedSpec, option
from metareg.solvers.group.descent import PENALTIES, TWO_PARTS, GroupSolution, solve_path
from metareg.solvers.group.problem import GroupProblem
from metareg.tuning.folds import NEVER_HELD_OUT, row_folds, within_tasks
from metareg.tuning.group import GroupCurve, GroupData, candidates, rough, tune

DEFAULT_FOLDS = 5
_PLOTTED = 80


def check_penalty(penalty: Any, lam_sparse: Any) -> None:
    if one_of("penalty", penalty, list(PENALTIES)) not in TWO_PARTS and lam_sparse is not None:
        raise OptionError(f'penalty="{penalty}" has no sparse part. Pass lam_sparse=None, or use "dirty" or "shared".')


@dataclass(frozen=True, kw_only=True)
class GroupSpec(PenalisedSpec):
    penalty: str = option("l12", one_of, choices=list(PENALTIES))
    lam: float | str = option("cv", positive, rules=CV_RULES)
    lam_sparse: float | str | None = option(None, positive, rules=["cv"])

    def __post_init__(self) -> None:
        check_penalty(self.penalty, self.lam_sparse)
        super().__post_init__()


@dataclass(frozen=True)
class GroupTuning:
    """The search, for the summary. ``lams``, ``mean`` and ``error`` are (paths, steps), as in GroupCurve."""

    lams: Floats
    """Of lam_sparse, where lam was given."""
    ratios: Floats
    mean: Floats
    error: Floats
    path: int
    step: int
    n_folds: int
    index: Ints
    sizes: Floats
    """(steps taken, len(index)): along the chosen path, these predictors' root mean square over tasks."""


@dataclass(frozen=True)
class GroupEstimate:
    solved: Solved
    linear: Linear
    shared: Floats
    """The part of ``linear.by_task`` that lam penalises."""
    lam_sparse: float | None
    explained: float
    """The share of the variance that the intercepts leave which the tasks' models explain."""
    tuning: GroupTuning | None

    @property
    def own(self) -> Floats:
        return self.linear.by_task - self.shared


def solve(design: Design, spec: GroupSpec) -> GroupEstimate:
    """Minimise (1/2n) Σ (y - b_t - x·w_t)² plus the penalty on W."""
    schema, spread, penalty, tol = design.schema, design.spread, spec.penalty, spec.tol
    lam, lam_sparse = (v if isinstance(v, float) else None for v in (spec.lam, spec.lam_sparse))
    # An infinite scale leaves a constant out. Its slopes would otherwise act as penalised task intercepts.
    scale = np.where(spread.constant, np.inf, spread.scale(spec.standardize))
    kept = np.isin(np.arange(len(scale)), schema.keep)
    weights = None if schema.roles.weights is None else design.weights
    data = GroupData(design.X, design.y, design.tasks, schema.intercept, weights, kept, scale)
    with serial_blas:
        problem = data.problem()
        points = candidates(data, problem, penalty, lam, lam_sparse)
        point, tuning, start, searched = points[0, 0], None, None, True
        if points.shape[1] > 1:
            one_se, folds = spec.lam == "cv1se", _folds(spec, design)
            curve = tune(data, penalty, points, folds, one_se=one_se, tol=tol, runner=spec.runner)
            tuning, start = _retrace(problem, penalty, curve, rough(tol), lam is None)
            point, searched = points[curve.path, curve.step], curve.converged
        solution = next(solve_path(problem, penalty, [point], tol, start))
    solved = Solved(solution.lam, solution.objective, solution.gap, solution.converged and searched)
    return _estimate(design, problem, solution, solved, tuning)


def _folds(spec: GroupSpec, design: Design) -> Ints:
    if design.folds is None:
        folds = row_folds(design.tasks, min(spec.n_folds(DEFAULT_FOLDS), len(design.y)), spec.seed)
        cause = "Every task has one row, so there are no rows to hold out within tasks."
    else:
        folds = within_tasks(design.folds, design.tasks)
        cause = f"The folds column {clip(design.schema.roles.folds)!r} must split rows within tasks, and does not."
    if (folds == NEVER_HELD_OUT).all():
        names = "lam and lam_sparse" if spec.penalty in TWO_PARTS else "lam"
        raise DataError(f"{cause} Give a number for {names}, or use fit_meta, which holds out whole tasks.")
    return folds


def _retrace(
    problem: GroupProblem, penalty: str, curve: GroupCurve, tol: float, lam_moves: bool
) -> tuple[GroupTuning, GroupSolution]:
    """Follow the chosen path on all the rows: for its chart, and for a start at the chosen point."""
    points = curve.points[curve.path, np.isfinite(curve.mean[curve.path])]
    sizes = np.zeros((len(points), len(problem.curvature)))
    for step, solution in enumerate(solve_path(problem, penalty, points, tol)):
        sizes[step, solution.active] = np.sqrt((solution.state[:, :-1] ** 2).mean(axis=1))
        if step == curve.step:
            start = solution
    shown = np.sort(np.lexsort((sizes[-1], sizes[curve.step]))[-_PLOTTED:])
    lams, ratios = curve.points[..., 0 if lam_moves else 1], curve.points[:, 0, 1] / curve.points[:, 0, 0]
    tuning = GroupTuning(
        lams, ratios, curve.mean, curve.error, curve.path, curve.step, curve.n_folds,
        np.flatnonzero(~problem.kept)[shown], sizes[:, shown],
    )  # fmt: skip
    return tuning, start


def _estimate(
    design: Design, problem: GroupProblem, solution: GroupSolution, solved: Solved, tuning: GroupTuning | None
) -> GroupEstimate:
    coef, intercepts = problem.in_data_units(solution.coef)
    shared = np.zeros_like(coef)
    shared[~problem.kept] = solution.shared / problem.scale[~problem.kept, None]
    index = np.flatnonzero(coef.any(axis=1) | (problem.kept & ~design.spread.constant))
    coef, shared = coef[index] + 0.0, shared[index] + 0.0  # no negative zeros
    common = coef.mean(axis=1)
    if solution.penalty == "shared":
        common = np.where(problem.kept[index], common, shared[:, 0])
    residuals = design.y - intercepts[design.tasks] - linear(design.X, index, coef, design.tasks)
    explained = 1 - np.average(residuals**2, weights=design.weights) / _variance_left(design)
    lam_sparse = solution.lam_sparse if solution.penalty in TWO_PARTS else None
    return GroupEstimate(
        solved, Linear(index, common, coef, intercepts), shared, lam_sparse, max(float(explained), 0.0), tuning
    )


def _variance_left(design: Design) -> float:
    """The response's mean square about the intercepts alone."""
    weights, intercept = design.weights, design.schema.intercept
    groups, means = intercept.groups(design.tasks), intercept.centres(design.y[:, None], design.tasks, weights)[:, 0]
    return float(np.average((design.y - means[groups]) ** 2, weights=weights))


@dataclass(frozen=True, eq=False)
class GroupFitted(SparseFitted):
    spec: GroupSpec
    estimate: GroupEstimate

    solve = staticmethod(solve)

    def term_figures(self) -> dict[str, Any]:
        return super().term_figures() | {"n_tasks": np.count_nonzero(self.linear.by_task, axis=1)}
