"""Scoring several models on the same held-out data."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import one_of, runner, whole
from metareg._runtime import checkpoint
from metareg.design.arrays import Design
from metareg.design.prepare import prepare, read_request
from metareg.errors import DataError, LimitError, OptionError
from metareg.intercepts import Intercept
from metareg.models.spec import Call, Spec, spell_option
from metareg.report.summary import Summary
from metareg.results.members.result import Result
from metareg.studies.compare_summary import describe_comparison
from metareg.studies.contenders import Trained, read_models, specify, train
from metareg.studies.standings import Outcome, Splits, Standings, tabulate
from metareg.tuning.folds import NEVER_HELD_OUT, random_places, row_folds, task_folds

# Fewer tasks than this cannot serve as the units of a standard error.
_LEAST_UNITS = 3
# SPATS learns a covariance of all tasks. Past this many it takes minutes, where the other models take seconds.
_MOST_SPATS_TASKS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of ``compare``."""

    _call: Call
    _standings: Standings

    @property
    def table(self) -> pd.DataFrame:
        """A row a model. ``difference`` is its ``mse`` or ``deviance`` less the lowest, with the error ``se``."""
        return self._standings.table.copy()

    @property
    def by_task(self) -> pd.DataFrame:
        """Mean squared errors or mean deviances, tasks by models."""
        return self._standings.by_task.copy()

    @property
    def best(self) -> str:
        """The model to use: the simplest whose error is near the lowest, and within noise of it."""
        return self._standings.best

    def _describe(self, report: bool) -> Summary:
        return describe_comparison(self._standings, self._call)


def compare(
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    models: Sequence[str] | Mapping[str, Any] | None = None,
    family: str = "gaussian",
    intercept: str | None = None,
    holdout: str = "rows",
    shots: int = 5,
    splits: int = 5,
    weights: str | None = None,
    noise: str = "common",
    layer: str | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> Comparison:
    """Score models on the same folds, with all tuning inside each training part.

    Parameters
    ----------
    formula, data, task, weights, layer, seed, n_jobs, progress
        As for ``fit_meta``.
    models : list or dict, optional
        Some of "mean", "separate", "pooled", "meta", "mixed", "group" and "spats"; or labels with settings, as in
        ``{"meta": {}, "dirty": {"model": "group", "penalty": "dirty"}}``. By default all, but "mixed" only for a
        formula with a bar term, and "spats" only for up to 200 tasks.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}
        Of every model. The error is the squared one for the Gaussian, and otherwise the deviance.
    intercept : {"task", "random", "common", "none"}, optional
        Of the models that share between tasks, unless their own settings give another.
    noise : {"common", "task"}
        Likewise. The errors that are compared count every task's rows alike either way.
    holdout : {"rows", "tasks"}
        Ask about new rows of known tasks, or about new tasks.
    shots : int
        The rows that a new task is seen through.
    splits : int
        The number of folds.

    Returns
    -------
    comparison

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=10, rows_per_task=10, p=5, k=2).data
    >>> mr.compare("y ~ .", data, task="task", models=["mean", "meta"]).best
    'meta'
    """
    if intercept is not None:
        one_of("intercept", intercept, [kind.value for kind in Intercept])
    Spec(family=family, noise=noise)  # so that no model is left out for a mistake in these
    request = read_request(formula, data, task, intercept=intercept, family=family, weights=weights, layer=layer)
    contenders = read_models(models, bool(request.formula.bars))
    run, seed = runner(n_jobs, progress), whole("seed", seed, 0)
    specs, left_out = {}, {}
    for label, contender in contenders.items():
        try:
            specs[label] = specify(contender, family, intercept, noise, seed)
        except OptionError as error:
            if models is not None:
                raise
            left_out[label] = str(error)  # of the default list, a model that lacks this family
    _, design = prepare(request, data)
    design.check_response()
    if models is None and "spats" in specs and len(design.schema.sizes) > _MOST_SPATS_TASKS:
        del specs["spats"]
        left_out["spats"] = (
            f"with more than {_MOST_SPATS_TASKS} tasks it takes longer than all the others together. To include it, "
            'name it, as in models=["meta", "spats"].'
        )
    plan = _split(
        design,
        one_of("holdout", holdout, ("rows", "tasks")),
        whole("shots", shots, 1),
        whole("splits", splits, 2),
        seed,
    )

    def attempt(job: tuple[str, int]) -> Outcome | DataError | LimitError:
        label, split = job
        try:
            return _predict(
                partial(train, contenders[label].kind, specs[label], request, seed=seed), design, plan, split
            )
        except (DataError, LimitError) as error:  # the others can still be compared
            return error

    done = iter(run.map(attempt, list(product(specs, range(plan.count))), "Comparing"))
    outcomes, errors = {}, {}
    for label in specs:
        own = list(islice(done, plan.count))
        outcomes[label] = [each for each in own if isinstance(each, Outcome)]
        if len(outcomes[label]) < plan.count:
            errors[label] = next(each for each in own if isinstance(each, Exception))
            del outcomes[label]
    if not outcomes:
        raise next(iter(errors.values()))
    given = {"family": family, "intercept": intercept, "holdout": holdout, "shots": shots, "splits": splits}
    given |= {"weights": weights, "noise": noise, "layer": layer, "seed": seed}
    call = Call.of(compare, formula, request.roles.task, given)
    if models is not None:
        call = replace(call, shown=(*call.shown, f"models={spell_option(tuple(contenders))}"))
    failures = {label: ("was left out", reason) for label, reason in left_out.items()}
    failures |= {label: ("could not be fitted", str(error)) for label, error in errors.items()}
    return Comparison(call, tabulate(design, plan, contenders, outcomes, failures))


def _split(design: Design, holdout: str, shots: int, count: int, seed: int) -> Splits:
    tasks, sizes = design.tasks, design.schema.sizes
    if holdout == "rows":
        fold = row_folds(tasks, min(count, len(tasks)), seed)
        return Splits(holdout, shots, seed, fold, fold != NEVER_HELD_OUT)
    enough = np.flatnonzero(sizes > shots)
    if len(enough) < _LEAST_UNITS:
        raise DataError(
            f'holdout="tasks" needs {_LEAST_UNITS} or more tasks with more than shots={shots} rows, and there are '
            f'{len(enough)}. Use fewer shots, or holdout="rows".'
        )
    fold = np.full(len(sizes), NEVER_HELD_OUT)
    fold[enough] = task_folds(len(enough), min(count, len(enough)), seed)
    return Splits(holdout, shots, seed, fold[tasks], random_places(tasks, np.random.default_rng(seed)) >= shots)


def _predict(fit_to: Callable[[Design], Trained], design: Design, plan: Splits, split: int) -> Outcome:
    inside = plan.fold == split
    tested = np.flatnonzero(inside & plan.tested)
    start = time.thread_time()
    training = design.rows(~inside)
    model = fit_to(training)
    if plan.holdout == "rows":  # every task is in every training part, and keeps its number
        links = model.predict(design.cases_at(tested), design.tasks[tested])
    else:
        links, shots = np.empty(len(tested)), np.flatnonzero(inside & ~plan.tested)
        seen_by_task = pd.Series(shots).groupby(design.tasks[shots]).indices
        for task, own in pd.Series(tested).groupby(design.tasks[tested]).indices.items():
            checkpoint()
            seen = design.as_novel(shots[seen_by_task[task]], training.schema)
            links[own] = model.predict_new(seen, design.cases_at(tested[own]))
    return Outcome(links, model.size, time.thread_time() - start, model.converged)
