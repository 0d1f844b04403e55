"""Folds for cross-validation, and choosing a point on its curve."""

import numpy as np

from metareg._types import Floats, Ints

NEVER_HELD_OUT = -1


def _shuffled(tasks: Ints, random: np.random.Generator) -> Ints:
    """The rows, task by task, in a random order within each."""
    return np.lexsort((random.random(len(tasks)), tasks))


def random_places(tasks: Ints, random: np.random.Generator) -> Ints:
    """Each row's place, from 0, in a random order of its task's rows."""
    sizes, places = np.bincount(tasks), np.empty(len(tasks), dtype=int)
    places[_shuffled(tasks, random)] = np.arange(len(tasks)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places


def row_folds(tasks: Ints, count: int, seed: int) -> Ints:
    """Deal each task's rows evenly over at most ``count`` folds, numbered from 0.

    A task's only row gets ``NEVER_HELD_OUT``, so that every training part holds every task.
    """
    order = _shuffled(tasks, np.random.default_rng(seed))
    order = order[np.bincount(tasks)[tasks[order]] > 1]
    folds = np.full(len(tasks), NEVER_HELD_OUT)
    folds[order] = np.arange(len(order)) % count
    return folds


def stretch_folds(tasks: Ints, times: Floats, count: int) -> Ints:
    """As ``row_folds``, but a fold is a stretch of each task's time, so that its rows' neighbours leave with it."""
    sizes, places = np.bincount(tasks), np.empty(len(tasks), dtype=int)
    places[np.lexsort((times, tasks))] = np.arange(len(tasks)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return within_tasks(places * count // sizes[tasks], tasks)


def task_folds(n_tasks: int, count: int, seed: int) -> Ints:
    """Deal whole tasks evenly over at most ``count`` folds. One entry a task."""
    return np.random.default_rng(seed).permutation(n_tasks) % count


def within_tasks(folds: Ints, tasks: Ints) -> Ints:
    """``folds``, but a task that lies wholly in one fold is never held out: nothing could predict it."""
    one_fold = np.empty(tasks.max() + 1, folds.dtype)
    one_fold[tasks] = folds
    split = np.bincount(tasks, folds != one_fold[tasks]) > 0
    return np.where(split[tasks], folds, NEVER_HELD_OUT)


def usable_folds(folds: Ints, tasks: Ints) -> list[int]:
    """The folds that hold out a row whose task has other rows to learn from."""
    return np.setdiff1d(within_tasks(folds, tasks), [NEVER_HELD_OUT]).tolist()


def fold_curve(errors: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean over folds (axis 0) of each fold's mean error, and its standard error."""
    mean = np.average(errors, axis=0, weights=weights)
    variance = np.average((errors - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / (len(errors) - 1))


def choose(mean: Floats, error: Floats, one_se: bool) -> int:
    """The best point of a curve that runs from simple to complex, or the first within one error of it."""
    best = int(np.argmin(mean))
    return int(np.argmax(mean <= mean[best] + error[best])) if one_se else best
