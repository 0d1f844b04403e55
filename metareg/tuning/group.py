"""Cross-validation of the group penalties over rows within tasks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from metareg._runtime import Runner
from metareg._types import Bools, Floats, Ints
from metareg.solvers.group import TWO_PARTS, GroupSolution, largest_lam, solve_path
from metareg.solvers.group_problem import GroupProblem, group_problem
from metareg.tuning.folds import NEVER_HELD_OUT, choose, fold_curve

_FRACTIONS = np.geomspace(1, 1e-4, 49)  # of the largest useful lam: 12 steps a decade
_STAGES = (0, 13, 19, 25, 31, 37, 43, 49)
_PATIENCE = 4  # a path ends once this many steps have brought no gain
_RATIOS = 5


@dataclass(frozen=True)
class GroupData:
    """The arguments of ``group_problem``, from which any subset of rows can be prepared."""

    X: Floats
    y: Floats
    tasks: Ints
    intercept: str = "task"
    weights: Floats | None = None
    kept: Bools | None = None
    scale: Floats | None = None

    def problem(self, rows: Ints | None = None) -> GroupProblem:
        return group_problem(**vars(self), rows=rows)


@dataclass(frozen=True)
class GroupCurve:
    """Held-out error along paths that each run from simple to complex."""

    points: Floats  # (paths, steps, 2): lam and lam_sparse
    mean: Floats  # (paths, steps); infinite past the step at which a path ended
    error: Floats
    path: int
    step: int
    n_folds: int
    converged: bool  # whether every fold's fit at the chosen point did

    @property
    def chosen(self) -> tuple[float, float]:
        lam, lam_sparse = self.points[self.path, self.step]
        return float(lam), float(lam_sparse)


def sparse_ratios(penalty: str, n_tasks: int, count: int = _RATIOS) -> Floats:
    """Falling values of lam_sparse / lam at which both parts can be non-zero.

    At 1/T or less the sparse part does the shared part's work more cheaply. At 1 or more the reverse holds
    for "dirty". "shared" has no such ceiling, since tasks may pull in opposite directions, and is searched up
    to 4. With one task there is no such range, and everything goes to the shared part.
    """
    if penalty not in TWO_PARTS:
        return np.array([np.inf])
    if n_tasks == 1:
        return np.array([2.0])
    edges = np.geomspace(1 if penalty == "dirty" else 1 / 4, n_tasks, 2 * count + 1)
    inverse = edges[1::2]
    # Where lam / lam_sparse is a whole number, the split into two parts is not unique.
    return 1 / np.where(np.abs(inverse - np.round(inverse)) < 1e-6, inverse * (1 + 0.1 / n_tasks), inverse)


def candidates(problem: GroupProblem, penalty: str, lam: float | None, lam_sparse: float | None) -> Floats:
    """The paths (paths, steps, 2) to search. ``None`` marks what is to be tuned."""
    n_tasks = problem.curvature.shape[1]
    if lam is not None:
        ratios = sparse_ratios(penalty, n_tasks, _STAGES[1])
        return lam * np.column_stack([np.ones_like(ratios), ratios])[None]
    # Where nothing can enter, every lam gives the same fit, and 1 stands for them all.
    if lam_sparse is not None:
        top = min(largest_lam(problem, penalty) or np.inf, n_tasks * lam_sparse)
        return np.column_stack([top * _FRACTIONS, np.full(len(_FRACTIONS), lam_sparse)])[None]
    ratios = sparse_ratios(penalty, n_tasks)
    return np.stack(
        [np.outer((largest_lam(problem, penalty, r) or 1.0) * _FRACTIONS, [1, r]) for r in ratios]
    )


def within_tasks(folds: Ints, tasks: Ints) -> Ints:
    """``folds``, but a task that lies wholly in one fold is never held out: nothing could predict it."""
    one_fold = np.empty(tasks.max() + 1, folds.dtype)
    one_fold[tasks] = folds
    split = np.bincount(tasks, folds != one_fold[tasks]) > 0
    return np.where(split[tasks], folds, NEVER_HELD_OUT)


def cross_validate(
    data: GroupData, penalty: str, points: Floats, folds: Ints, *, one_se: bool, tol: float, runner: Runner
) -> GroupCurve:
    """Choose among ``points``. The one-error rule moves along the path that holds the best point.

    Small penalties cost the most and seldom win, so the paths advance in stages and each ends when its error
    has stopped falling. ``folds`` must hold out at least two sets of rows, and no task whole.
    """
    tol = max(tol, min(100 * tol, 1e-4))  # held-out errors settle long before the gap does
    labels = np.unique(folds[folds != NEVER_HELD_OUT])
    weights = np.ones(len(folds)) if data.weights is None else data.weights
    sizes = np.array([weights[folds == label].sum() for label in labels])
    mean, error = np.full((2, *points.shape[:2]), np.inf)
    converged = np.ones(mean.shape, bool)
    starts: list[dict[int, GroupSolution]] = [{} for _ in labels]

    def score(paths: list[int], steps: slice, fold: int) -> tuple[Floats, Bools]:
        held = folds == labels[fold]
        problem = data.problem(np.flatnonzero(~held))
        X, y, tasks, weight = data.X[held], data.y[held], data.tasks[held], weights[held]
        errors, solved = [], []
        for path in paths:
            for solution in solve_path(problem, penalty, points[path, steps], tol, starts[fold].get(path)):
                coef, intercepts = problem.in_data_units(solution.coef)
                used = np.flatnonzero(coef.any(axis=1))
                residual = y - intercepts[tasks] - np.einsum("ij,ij->i", X[:, used], coef[used].T[tasks])
                errors.append(weight @ residual**2 / sizes[fold])
                solved.append(solution.converged)
            starts[fold][path] = solution
        return np.reshape(errors, (len(paths), -1)), np.reshape(solved, (len(paths), -1))

    live = list(range(len(points)))
    for stage in range(1, len(_STAGES)):
        steps = slice(_STAGES[stage - 1], _STAGES[stage])
        results = runner.map(
            partial(score, live, steps), range(len(labels)), f"Cross-validating, stage {stage}"
        )
        mean[live, steps], error[live, steps] = fold_curve(np.array([e for e, _ in results]), sizes)
        converged[live, steps] = np.all([solved for _, solved in results], axis=0)
        live = [path for path in live if _still_falling(mean[path, : steps.stop])]
        if not live or steps.stop >= points.shape[1]:
            break
    path = int(np.argmin(mean.min(axis=1)))
    step = choose(mean[path], error[path], one_se)
    return GroupCurve(points, mean, error, path, step, len(labels), bool(converged[path, step]))


def _still_falling(mean: Floats) -> bool:
    return bool(mean[-_PATIENCE:].min() < (1 - 1e-4) * mean[:-_PATIENCE].min(initial=np.inf))
