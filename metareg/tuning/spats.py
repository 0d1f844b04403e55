"""Cross-validation for SPATS, on rows held out within tasks.

The common part's ridge is tuned first, with every task at the common model. Then λ walks down one grid for
all candidate structures, each warm-started from its last fit, and a candidate drops out once it is past its best.
Where the ridge would become the dearer penalty it falls in step with λ, or else what the tasks share would move
out of the common part and into every task's departure. With many tasks, ``spats_pruned`` walks far less of the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from metareg._runtime import Runner
from metareg._types import Floats, Ints
from metareg.errors import DataError
from metareg.solvers.spats.loss import TaskLoss
from metareg.solvers.spats.problem import Answer, SpatsProblem, make_problem
from metareg.solvers.spats.rows import Rows
from metareg.solvers.spats.structures import Diagonal, Fixed, Penalised, Structure, is_norm
from metareg.tuning.folds import choose, fold_curve, usable_folds
from metareg.tuning.search import cross_validate
from metareg.tuning.spats_pruned import PrunedSearch

_ROUGH = 0.01  # of the coefficients' size; held-out errors are then right to well within their standard error
_MOST_FOR_WHOLE_CURVES = 60  # tasks; up to here every candidate's curve takes a second or so, and is worth drawing
_CHEAPER = 1 / 3  # the most that the common part may cost, as a share of the same shift in every task
_NEGLIGIBLE = 5e-4  # a relative change in held-out error


@dataclass(frozen=True, eq=False)
class SpatsTuning:
    """``mean`` and ``error`` are deviances, candidates by ``lams``, and NaN where the search did not go.

    ``steps`` gives each candidate's chosen λ, and ``aucs`` its held-out AUC there, for a two-level response.
    ``ridges`` has the common part's ridge at each λ.
    ``gain`` is the share of the common model's held-out error that the best fit removes.
    """

    lams: Floats
    mean: Floats
    error: Floats
    candidate: int
    steps: Ints
    ridges: Floats
    gain: float
    gain_error: float
    n_folds: int
    aucs: tuple[float | None, ...]

    @property
    def gains(self) -> bool:
        """Whether any candidate does better than the common model, if only by chance."""
        return self.gain > _NEGLIGIBLE

    @property
    def held_out_auc(self) -> float | None:
        return self.aucs[self.candidate] if self.aucs else None


def mean_auc(y: Floats, scores: Floats, weights: Floats, cells: Ints, tasks: Ints) -> float | None:
    """The mean over tasks of the chance that a high y outscores a low one from the same cell of the task."""
    order = np.lexsort((scores, cells))
    scores, cells, high = scores[order], cells[order], (y > y.min())[order]
    ties = np.flatnonzero(np.r_[True, (np.diff(cells) != 0) | (np.diff(scores) != 0)])
    highs, lows = (np.add.reduceat(weights[order] * side, ties) for side in (high, ~high))
    _, first, cell = np.unique(cells[ties], return_index=True, return_inverse=True)
    below = np.cumsum(lows) - lows
    task = tasks[order][ties]
    won = np.bincount(task, highs * (below - below[first][cell] + lows / 2))
    pairs = np.bincount(task, highs * np.bincount(cell, lows)[cell])
    return float(np.mean(won[pairs > 0] / pairs[pairs > 0])) if pairs.any() else None


def default_ridge(loss: TaskLoss, structure: Structure, lam: float) -> float:
    """The common part's ridge when nothing is tuned: that of one more task, whose coefficients explain all of y.

    It counts no rows, so repeating them changes nothing.
    """
    if not is_norm(structure) or not loss.null:
        return lam
    return lam / float(np.sqrt(loss.null / loss.rows.n_tasks / loss.spread))


class _Fold:
    def __init__(self, rows: Rows, folds: Ints, keeps_predictions: bool, label: int) -> None:
        self.rows, self.keeps_predictions, train = rows, keeps_predictions, folds != label
        self.problem = make_problem(rows, _ROUGH, train)
        # A task with no training rows has no fit of its own to judge.
        self.weights = rows.weights * (~train & (rows.by_task(rows.weights * train) > 0)[rows.tasks])
        self.starts: dict[int, Answer] = {}
        self.held = np.flatnonzero(self.weights)
        self.predictions: dict[tuple[int, float], Floats] = {}

    def moved(self, index: int) -> bool:
        """Whether a candidate has left the common model."""
        return bool(self.starts[index].solution.omega.any())

    def error(self, answer: Answer) -> float:
        deviances = self.rows.family.deviance(self.rows.y[self.held], answer.link[self.held])
        return float(np.average(deviances, weights=self.weights[self.held]))

    def at_common(self, ridge: float) -> float:
        answer = self.problem.common(ridge)
        answer.loss.release()
        return self.error(answer)

    def at(self, lam: float, ridge: float, candidates: dict[int, Structure]) -> list[float]:
        """Each candidate's error."""
        for index, structure in candidates.items():
            self.starts[index] = self.problem.solve(structure, lam, ridge, _ROUGH, self.starts.get(index), rough=True)
            if self.keeps_predictions:
                self.predictions[index, lam] = self.starts[index].link[self.held]
        self.problem.loss.release()
        return [self.error(self.starts[index]) for index in candidates]

    def visit(self, index: int, structure: Structure, lam: float, ridge: float, last: int) -> float:
        """The error of a candidate. If it is new it starts from the fit of the candidate that came ``last``."""
        if index not in self.starts and last in self.starts:
            self.starts[index] = self.starts[last]
        return self.at(lam, ridge, {index: structure})[0]


def _lams(problem: SpatsProblem, candidates: Sequence[Structure], ridge: float) -> tuple[Floats, Floats]:
    """From a λ at which every task is at the common model, or very near it; and the most ridge for each.

    Under a norm, moving w into all T departures costs at least λ √T ‖w‖, and at the margin the ridge costs
    ridge · ‖w‖². Under the other structures, Ω's size stands in for ‖w‖.
    """
    loss, first, most = problem.loss, candidates[0], _CHEAPER * np.sqrt(problem.rows.n_tasks)
    if is_norm(first):
        base = problem.common(ridge).solution
        pull, w = base.iterate.A, base.common.coef
        loss.release()
        top = np.sqrt(max(np.linalg.eigvalsh(pull.T @ loss.lower(pull))[-1], 0.0))
        lams = (top or 1.0) * 0.6 ** np.arange(24)
        return lams, most * lams / np.sqrt(max(float(w @ loss.lower(w)), 1e-300))
    largest = first.values.max() if isinstance(first, Fixed) else 1.0
    lams = 100 * loss.spread * largest * 0.4 ** np.arange(24)
    return lams, most * lams / largest


def _past_best(curve: Floats, patience: int) -> bool:
    """Whether a curve has risen, or levelled off after a fall, over its last few points."""
    if len(curve) <= patience:
        return False
    best = curve[:-patience].min()
    recent = curve[-patience:].min()
    return bool(recent >= best or (best * (1 - _NEGLIGIBLE) < recent and best < 0.99 * curve[0]))


class _Search:
    def __init__(self, problem: SpatsProblem, folds: Ints, runner: Runner, auc: bool) -> None:
        self.problem, self.rows, self.runner = problem, problem.rows, runner
        labels = usable_folds(folds, self.rows.tasks)
        if len(labels) < 2:
            raise DataError(
                "SPATS is tuned by holding out rows within tasks, and fewer than two folds hold out a row whose "
                "task has other rows to learn from. Use folds that split each task, or give numbers for lam "
                "and sparsity."
            )
        self.folds = replace(runner, progress=False).map(partial(_Fold, self.rows, folds, auc), labels, "")
        self.weights = np.array([fold.weights.sum() for fold in self.folds])

    def ridge(self, given: float | None) -> tuple[float, Floats]:
        """The ``given`` ridge, or the largest within one error of the best; and the folds' errors at the best."""
        grid = 60 * self.problem.loss.spread * self.rows.n_tasks * 3.0 ** -np.arange(20) if given is None else [given]

        def score(fold: int, paths: list[int], steps: slice) -> tuple[Floats, bool]:
            return np.array([[self.folds[fold].at_common(float(grid[steps.start]))]]), True

        def goes_on(path: int, errors: Floats) -> bool:
            return not _past_best(self.weights @ errors, 2)

        ends = range(1, len(grid) + 1)
        curves = cross_validate(score, self.weights, 1, ends, self.runner, goes_on, "Tuning the common part")
        table = curves.by_fold[:, 0, np.isfinite(curves.mean[0])]
        return float(grid[self.first_near_best(table)]), table[:, np.argmin(self.weights @ table)]

    def first_near_best(self, errors: Floats, spare: bool = True) -> int:
        """The first column as good as the best or, with ``spare``, within one standard error of their difference."""
        best = errors[:, np.argmin(self.weights @ errors)]
        excess, noise = fold_curve(errors - best[:, None], self.weights)
        return int(np.argmax(excess <= noise * spare + _NEGLIGIBLE * best.mean()))

    def auc(self, candidate: int, lam: float) -> float | None:
        """Rows are compared within a fold, since each fold has its own intercepts."""
        rows, held = self.rows, np.concatenate([fold.held for fold in self.folds])
        scores = np.concatenate([fold.predictions[candidate, lam] for fold in self.folds])
        cells = np.concatenate([at * rows.n_tasks + rows.tasks[fold.held] for at, fold in enumerate(self.folds)])
        return mean_auc(rows.y[held], scores, rows.weights[held], cells, rows.tasks[held])

    def errors(self, candidates: Sequence[Structure], lams: Floats, ridges: Floats) -> Floats:
        """Folds by candidates by lams."""
        first = [0] * len(candidates)  # the last λ at which a candidate was still at the common model

        def score(fold: int, paths: list[int], steps: slice) -> tuple[Floats, bool]:
            live = {index: candidates[index] for index in paths}
            return np.array(self.folds[fold].at(lams[steps.start], ridges[steps.start], live))[:, None], True

        def goes_on(index: int, errors: Floats) -> bool:
            if not all(fold.moved(index) for fold in self.folds):
                first[index] = errors.shape[1] - 1
            own = errors[:, first[index] :]
            curve = self.weights @ own
            rise, noise = fold_curve(own[:, -1] - own[:, np.argmin(curve)], self.weights)
            # A binary row says so little that its curve can drift up for a while before the tasks' own slopes pay.
            waits = self.rows.family.has_trials and curve.min() > 0.99 * curve[0]
            return not (_past_best(curve, 5 if waits else 2) or rise > 3 * noise)

        ends = range(1, len(lams) + 1)
        return cross_validate(score, self.weights, len(candidates), ends, self.runner, goes_on).by_fold

    def choose(self, errors: Floats, common: float | None) -> int:
        """The first candidate within one error of the best; for a binomial response, the best.

        Binary rows say so little that one error spans most of what linking tasks can gain.
        One that is at its best with V = 0 says nothing of its structure, so it yields to any that gains on the
        ``common`` model's error.
        """
        mean = np.average(errors, axis=0, weights=self.weights)
        eligible = np.arange(len(mean))
        if common is not None and (gains := np.nanmin(mean, axis=1) < (1 - _NEGLIGIBLE) * common).any():
            eligible = eligible[gains]
        at_best = errors[:, eligible, np.nanargmin(mean[eligible], axis=1)]
        return int(eligible[self.first_near_best(at_best, spare=self.rows.family.linear)])

    def pruned_errors(
        self, candidates: Sequence[Structure], lams: Floats, ridges: Floats, common: float, one_se: bool
    ) -> Floats:
        """As ``errors``, for a diagonal candidate, if any, and then ones that need the cone."""
        guide = self.errors([Diagonal()], lams, ridges)[:, 0]
        errors = np.full((len(self.folds), len(candidates), len(lams)), np.nan)
        costly = [at for at, each in enumerate(candidates) if isinstance(each, Penalised)]
        if 0 not in costly:
            errors[:, 0] = guide
        for fold in self.folds:
            fold.starts.clear()
        last = 0

        def visit(index: int, step: int) -> tuple[Floats, bool]:
            nonlocal last
            point = (index, candidates[index], lams[step], ridges[step], last)
            found, last = self.runner.map(lambda fold: fold.visit(*point), self.folds, "Cross-validating"), index
            change = float(self.weights @ found / (self.weights @ guide[:, 0] or 1.0)) - 1
            return np.array(found), abs(change) > _NEGLIGIBLE and all(fold.moved(index) for fold in self.folds)

        # The best λ moves about as the logarithm of the sparsity, which on its grid is the square of its place.
        places = {at: ((place + 1) / len(costly)) ** 2 for place, at in enumerate(costly)}
        search = PrunedSearch(errors, self.weights, visit, _NEGLIGIBLE)
        search.run(np.average(guide, axis=0, weights=self.weights), places, lambda: self.choose(errors, common), one_se)
        return errors


def _step(mean: Floats, error: Floats, one_se: bool) -> int:
    visited = np.flatnonzero(np.isfinite(mean))
    return int(visited[choose(mean[visited], error[visited], one_se)])


def tune(
    problem: SpatsProblem,
    candidates: Sequence[Structure],
    lam: float | str,
    ridge: float | None,
    folds: Ints,
    runner: Runner,
    *,
    auc: bool = False,
) -> SpatsTuning:
    """Choose among ``candidates``, which run from simple to complex: the first within one error of the best.

    That error is the standard error of the difference from the best, fold by fold. ``lam`` is a number, "cv" or
    "cv1se". ``ridge`` is tuned when it is None.
    """
    search = _Search(problem, folds, runner, auc)
    first, common = search.ridge(ridge)
    lams, most = _lams(problem, candidates, first) if isinstance(lam, str) else (np.array([lam]), np.array([np.inf]))
    ridges = np.minimum(first, most) if ridge is None else np.full(len(lams), ridge)
    total, one_se = float(np.average(common, weights=search.weights)) or 1.0, lam == "cv1se"
    # The outliers' weight may be lowered after the choice, so every candidate needs its own best λ.
    costly = isinstance(candidates[-1], Penalised) and (candidates[-1].is_entrywise or len(candidates) == 1)
    if costly and isinstance(lam, str) and problem.rows.n_tasks > _MOST_FOR_WHOLE_CURVES:
        errors = search.pruned_errors(candidates, lams, ridges, total, one_se)
    else:
        errors = search.errors(candidates, lams, ridges)
    reached = slice(np.flatnonzero(np.isfinite(errors[0]).any(axis=0))[-1] + 1)
    lams, ridges, errors = lams[reached], ridges[reached], errors[:, :, reached]
    mean, error = fold_curve(errors, search.weights)

    best = errors.reshape(len(errors), -1)[:, np.nanargmin(mean)]
    candidate = search.choose(errors, total if isinstance(lam, str) else None)
    steps = np.array([_step(m, e, one_se) for m, e in zip(mean, error, strict=True)])
    gain, gain_error = map(float, fold_curve((common - best) / total, search.weights))
    aucs = tuple(search.auc(at, lams[step]) for at, step in enumerate(steps) if auc)
    return SpatsTuning(lams, mean, error, candidate, steps, ridges, gain, gain_error, len(search.folds), aucs)
