"""From a Design to a group model: choose the penalties, solve, and return to the data's units."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import totals
from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.errors import DataError, OptionError
from metareg.models.fitted import Linear, Solved
from metareg.models.group.coding import Coding, code
from metareg.models.group.levels import Levels, estimate_levels
from metareg.models.group.spec import GroupSpec
from metareg.solvers.group.descent import TWO_PARTS
from metareg.solvers.group.paths import GroupData, GroupPoint, Paths
from metareg.tuning.folds import NEVER_HELD_OUT, row_folds, within_tasks
from metareg.tuning.group import GroupCurve, candidates, rough, tune

DEFAULT_FOLDS = 5
_PLOTTED = 80


@dataclass(frozen=True, eq=False)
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
    """(steps retraced, len(index)): along the chosen path, these predictors' root mean square over tasks."""


@dataclass(frozen=True, eq=False)
class GroupEstimate:
    solved: Solved
    linear: Linear
    shared: Floats
    """The part of ``linear.by_task`` that lam penalises."""
    lam_sparse: float | None
    explained: float
    """The share of the deviance that the intercepts leave which the tasks' models explain."""
    tuning: GroupTuning | None
    level: float | None = None
    """The intercept that goes with ``linear.common``. None where it follows from ``linear`` and the tasks' means."""
    levels: Levels | None = None
    """Under random intercepts."""

    @property
    def own(self) -> Floats:
        return self.linear.by_task - self.shared


def solve(design: Design, spec: GroupSpec) -> GroupEstimate:
    """Minimise the deviance over 2n, plus any random intercepts' ridge and the penalty on W."""
    _check_random_part(design.schema)
    penalty, tol, coding = spec.penalty, spec.tol, code(design, spec)
    lam, lam_sparse = (v if isinstance(v, float) else None for v in (spec.lam, spec.lam_sparse))
    with serial_blas:
        levels = estimate_levels(coding.data) if design.schema.intercept.random else None
        data = coding.data if levels is None else replace(coding.data, variance=levels.relative_variance)
        paths = data.paths()
        points = candidates(data, paths.problem, penalty, lam, lam_sparse)
        point, tuning, start, converged = points[0, 0], None, None, levels is None or levels.converged
        if points.shape[1] > 1:
            one_se, folds = spec.lam == "cv1se", _folds(spec, design)
            curve = tune(data, penalty, points, folds, one_se=one_se, tol=tol, runner=spec.runner)
            tuning, start = _retrace(paths, coding, penalty, curve, rough(tol), lam is None)
            point, converged = points[curve.path, curve.step], converged and curve.converged
        fit = next(paths.follow(penalty, [point], tol, start))
        explained = _explained(data, fit)
    solution = fit.solution
    solved = Solved(solution.lam, solution.objective, solution.gap, solution.converged and converged)
    linear, shared = _in_data_units(design, coding, fit, spec)
    lam_sparse = solution.lam_sparse if penalty in TWO_PARTS else None
    return GroupEstimate(solved, linear, shared, lam_sparse, explained, tuning, _level(design, coding, linear), levels)


def _check_random_part(schema: Schema) -> None:
    task = clip(schema.roles.task)
    if schema.random is not None and (schema.random.has_slopes or not schema.intercept.random):
        raise OptionError(
            f"fit_group gives every task its own slopes, so its only bar term is (1 | {task}), beside an intercept. "
            "For random slopes use fit_meta or fit_mixed."
        )
    if schema.intercept.random and len(schema.sizes) == 1:
        raise DataError(f'A random intercept needs two or more tasks, and {task!r} has one. Use intercept="common".')
    if schema.intercept.random and schema.sizes.max() == 1 and not schema.has_trials:
        raise DataError(
            f"Every task in column {task!r} has one row, so a random intercept cannot be told from the noise. "
            'Check the task column, or use intercept="common".'
        )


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
    paths: Paths, coding: Coding, penalty: str, curve: GroupCurve, tol: float, lam_moves: bool
) -> tuple[GroupTuning, GroupPoint]:
    """Follow the chosen path on all the rows: for its chart, and for a start at the chosen point."""
    points = curve.points[curve.path, np.isfinite(curve.mean[curve.path])]
    penalised = np.setdiff1d(np.arange(len(coding.scale)), coding.keep)
    scale = np.nan_to_num(coding.scale, posinf=0.0)
    sizes = np.zeros((len(points), len(penalised)))
    for step, fit in enumerate(paths.follow(penalty, points, tol)):
        slopes = coding.slopes(fit.coef)
        sizes[step] = (np.sqrt(np.einsum("jt,jt->j", slopes, slopes) / slopes.shape[1]) * scale)[penalised]
        if step == curve.step:
            start = fit
    shown = np.sort(np.lexsort((sizes[-1], sizes[curve.step]))[-_PLOTTED:])
    lams, ratios = curve.points[..., 0 if lam_moves else 1], curve.points[:, 0, 1] / curve.points[:, 0, 0]
    tuning = GroupTuning(
        lams, ratios, curve.mean, curve.error, curve.path, curve.step, curve.n_folds, penalised[shown], sizes[:, shown]
    )
    return tuning, start


def _in_data_units(design: Design, coding: Coding, fit: GroupPoint, spec: GroupSpec) -> tuple[Linear, Floats]:
    """The model on its support, and the shared part of its slopes."""
    coef, shared = coding.slopes(fit.coef), coding.penalised_slopes(fit.solution.shared)
    intercepts = fit.intercepts - coding.centre @ coef
    kept = np.isin(np.arange(len(coef)), coding.keep)
    index = np.flatnonzero(coef.any(axis=1) | (kept & ~design.spread.constant))
    coef, shared = coef[index] + 0.0, shared[index] + 0.0  # no negative zeros
    # Under their own noise levels the noisy tasks' slopes are mostly penalty, and would drag a plain mean to zero.
    trust = totals(design.tasks, design.weights) / design.schema.sizes if spec.noise == "task" else None
    common = coef.mean(axis=1) if trust is None else coef @ trust / trust.sum()
    if fit.solution.penalty == "shared":
        common = np.where(kept[index], common, shared[:, 0])
    return Linear(index, common, coef, intercepts), shared


def _level(design: Design, coding: Coding, model: Linear) -> float | None:
    """The common model meets the tasks' mean level where their levels are taken."""
    by_task, gaussian = design.schema.intercept.by_task, design.schema.distribution.linear
    if gaussian and not coding.centre.any():
        return None if by_task else float(model.intercepts.mean())
    centre = (design.spread.mean if by_task else coding.centre)[model.index]
    return float((model.intercepts + centre @ model.by_task).mean() - centre @ model.common)


def _explained(data: GroupData, fit: GroupPoint) -> float:
    bare = replace(data, X=data.X[:, :0], kept=None, scale=None, widths=None)
    null = next(bare.paths().follow("l12", [(1.0, np.inf)], 1e-8))
    left, whole = (
        np.average(data.family.deviance(data.y, model.scores(X, data.tasks) + data.offset), weights=data.weights)
        for model, X in ((fit, data.X), (null, bare.X))
    )
    return max(1 - float(left / whole), 0.0) if whole else 0.0
