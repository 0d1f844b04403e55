"""Cross-validation of the group penalties over rows within tasks."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import Runner
from metareg._types import Floats, Ints
from metareg.intercepts import Intercept
from metareg.solvers.group.descent import TWO_PARTS, largest_lam
from metareg.solvers.group.paths import GroupData, GroupPoint, Paths
from metareg.solvers.group.problem import GroupProblem
from metareg.tuning.folds import NEVER_HELD_OUT, choose
from metareg.tuning.search import cross_validate

_PER_DECADE = 12
_LATER_STEPS, _STAGE = 36, 6  # a path's last steps are taken a stage at a time, and only while they pay
_PATIENCE = 4  # a path ends once this many steps have brought no gain
_NOISE = 1e-4  # a smaller relative change in the error is no gain
_RATIOS = 5
_KEPT_CELLS = 2**21  # up to a design of 16 MB, each fold's copy is kept from stage to stage


@dataclass(frozen=True, eq=False)
class GroupCurve:
    """Held-out error along paths that each run from simple to complex."""

    points: Floats  # (paths, steps, 2): lam and lam_sparse
    mean: Floats  # (paths, steps); infinite past the step at which a path ended
    error: Floats
    path: int
    step: int
    n_folds: int
    converged: bool  # whether every fit of every fold did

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


def candidates(
    data: GroupData, problem: GroupProblem, penalty: str, lam: float | None, lam_sparse: float | None
) -> Floats:
    """The paths (paths, steps, 2) to search, for ``data``'s whole ``problem``. None marks what to tune."""
    n_tasks = problem.curvature.shape[1]
    if lam is not None and lam_sparse is not None:
        return np.array([[[lam, lam_sparse]]])
    if lam is not None:
        ratios = sparse_ratios(penalty, n_tasks, _PER_DECADE + 1)
        return lam * np.column_stack([np.ones_like(ratios), ratios])[None]
    ratios = sparse_ratios(penalty, n_tasks) if lam_sparse is None else np.array([np.inf])
    # Where nothing can enter, every lam gives the same fit, and 1 stands for them all.
    tops = np.array([largest_lam(problem, penalty, ratio) or 1.0 for ratio in ratios])
    if lam_sparse is not None:
        tops = np.minimum(tops, n_tasks * lam_sparse)
    lams = _falling(tops, _fair_starts(data, penalty, ratios))
    sparse = lams * ratios[:, None] if lam_sparse is None else np.full_like(lams, lam_sparse)
    return np.stack([lams, sparse], axis=-1)


def _fair_starts(data: GroupData, penalty: str, ratios: Floats) -> Floats:
    """The largest useful lam, were each predictor centred in its task and as small as the smallest.

    A predictor with a large mean or scale enters long before the others can. The error is flat in between,
    and a search that ended there would miss them all.
    """
    sd = data.X.std(axis=0)
    if data.widths is not None:  # one size for a block, so that its coding does not move the grid
        block = np.concatenate([np.cumsum(data.widths > 0) - 1, len(sd) + np.arange(len(sd) - len(data.widths))])
        sd = np.sqrt(np.bincount(block, sd**2)[block] / np.bincount(block)[block])
    sizes = sd if data.scale is None else sd / data.scale
    varies = (sd > 1e-14 * np.abs(data.X[0])) & (sizes > 0)
    sizes = sizes[varies if data.kept is None else varies & ~data.kept]
    # On a yes-or-no response, least squares has much the same gradient at zero as the logistic loss.
    offset = data.offset if data.family.linear else 0.0
    even = replace(data, intercept=Intercept.TASK, scale=np.where(varies, sd, np.inf), offset=offset).problem()
    return np.array([largest_lam(even, penalty, ratio) for ratio in ratios]) * min(sizes, default=0.0)


def _falling(tops: Floats, fair: Floats) -> Floats:
    """(paths, steps): from each top to a tenth of its fair start, and then the later stages' steps."""
    ends = np.where(fair > 0, np.minimum(tops, fair), tops) / 10
    steps = min(round(_PER_DECADE * np.log10(tops / ends).max()), 5 * _PER_DECADE) + 1
    later = 10 ** (-np.arange(1, _LATER_STEPS + 1) / _PER_DECADE)
    return np.hstack([np.geomspace(tops, ends, steps, axis=1), np.outer(ends, later)])


def rough(tol: float) -> float:
    """The tolerance for a search: held-out errors settle long before the gap does."""
    return max(tol, min(100 * tol, 1e-4))


def tune(
    data: GroupData, penalty: str, points: Floats, folds: Ints, *, one_se: bool, tol: float, runner: Runner
) -> GroupCurve:
    """Choose among ``points`` by the held-out deviance.

    A path ends when its error has stopped falling. The one-error rule moves along the path that holds the best point.
    ``folds`` must hold out at least two sets of rows, and no task whole.
    """
    tol = rough(tol)
    labels = np.unique(folds[folds != NEVER_HELD_OUT])
    weights = np.ones(len(folds)) if data.weights is None else data.weights
    sizes = np.array([weights[folds == label].sum() for label in labels])
    starts: list[dict[int, GroupPoint]] = [{} for _ in labels]

    prepared: dict[int, Paths] = {}

    def score(fold: int, paths: list[int], steps: slice) -> tuple[Floats, bool]:
        held = folds == labels[fold]
        training = prepared.get(fold) or data.paths(np.flatnonzero(~held))
        if data.X.size <= _KEPT_CELLS:
            prepared[fold] = training
        X, y, tasks, weight = data.X.T.compress(held, axis=1).T, data.y[held], data.tasks[held], weights[held]
        offset = np.broadcast_to(data.offset, held.shape)[held]
        errors, solved = np.empty((len(paths), len(points[0, steps]))), True
        # Until its sparse part starts, a path has the solutions of one before it: so many steps are done for each.
        done = np.zeros(len(paths), dtype=int)
        for row, path in enumerate(paths):
            fits = training.follow(penalty, points[path, steps][done[row] :], tol, starts[fold].get(path))
            for step, fit in enumerate(fits, done[row]):
                lams, sparse = points[paths, steps][:, step].T
                served = (done == step) & (lams == fit.solution.lam) & (sparse > fit.solution.holds_from)
                served[row] = True
                errors[served, step] = weight @ data.family.deviance(y, fit.scores(X, tasks) + offset) / sizes[fold]
                done += served
                starts[fold].update({paths[i]: fit for i in np.flatnonzero(served)})
                solved = solved and fit.solution.converged
        return errors, solved

    def still_falling(path: int, errors: Floats) -> bool:
        curve = sizes @ errors
        return bool(curve[-_PATIENCE:].min() < (1 - _NOISE) * curve[:-_PATIENCE].min(initial=np.inf))

    ends = range(max(points.shape[1] - _LATER_STEPS, _PER_DECADE + 1), points.shape[1] + 1, _STAGE)
    curves = cross_validate(score, sizes, len(points), ends, runner, still_falling)
    mean, error = np.nan_to_num([curves.mean, curves.error], nan=np.inf)
    # Paths with an empty sparse part tie, and the solver's noise must not choose among them.
    path = int(np.argmax(mean.min(axis=1) <= (1 + _NOISE) * mean.min()))
    step = choose(mean[path], error[path], one_se)
    return GroupCurve(points, mean, error, path, step, len(labels), curves.converged)
