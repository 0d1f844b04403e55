"""The cross-validation driver. A model hands it a function that fits paths without one fold and scores them on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from metareg._runtime import Runner
from metareg._types import Floats
from metareg.tuning.folds import fold_curve

# From a fold, the paths to advance and the steps to take: their mean errors (paths, steps), and whether all converged.
Score = Callable[[int, list[int], slice], tuple[Floats, bool]]


@dataclass(frozen=True, eq=False)
class Curves:
    """Held-out errors along paths that run from simple to complex; NaN past the step at which a path ended."""

    by_fold: Floats
    """(folds, paths, steps)."""
    mean: Floats
    error: Floats
    converged: bool


def cross_validate(
    score: Score,
    weights: Floats,
    n_paths: int,
    ends: Sequence[int],
    runner: Runner,
    goes_on: Callable[[int, Floats], bool] = lambda path, errors: True,
    label: str = "Cross-validating",
) -> Curves:
    """Advance the paths in stages, up to each of the steps ``ends`` in turn, on folds with these ``weights``.

    Small penalties cost the most and seldom win, so after a stage a path is dropped unless it ``goes_on``, given
    its errors so far (folds, steps). ``score`` is never called for one fold on two threads at once.
    """
    errors = np.full((len(weights), n_paths, ends[-1]), np.nan)
    live = list(range(n_paths))
    solved: list[bool] = []
    staged = len(ends) > 1
    over_stages = Runner(1, runner.progress if staged else False)
    over_folds = replace(runner, progress=False) if staged else runner

    def advance(stage: tuple[int, int]) -> None:
        if not live:
            return
        steps = slice(*stage)
        results = over_folds.map(lambda fold: score(fold, live, steps), range(len(weights)), label)
        errors[:, live, steps] = [found for found, _ in results]
        solved.extend(converged for _, converged in results)
        live[:] = [path for path in live if goes_on(path, errors[:, path, : steps.stop])]

    over_stages.map(advance, list(pairwise([0, *ends])), label)
    return Curves(errors, *fold_curve(errors, weights), all(solved))
