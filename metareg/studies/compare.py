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
from metareg.design.arrays import Design
from metareg.design.prepare import Request, prepare, read_request
from metareg.errors import DataError, LimitError, OptionError
from metareg.intercepts import Intercept
from metareg.models.meta.spec import MetaSpec
from metareg.models.spec import Call, spell_option
from metareg.report.summary import Summary
from metareg.results.members.result import Result
from metareg.studies.compare_summary import describe_comparison
from metareg.studies.contenders import READS_BARS, Trained, read_models, specify, train
from metareg.studies.new_tasks import NewTasks
from metareg.studies.splits import Splits, read_shots, split
from metareg.studies.standings import Outcome, Standings, tabulate
from metareg.tuning.folds import usable_folds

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
    def curve(self) -> pd.DataFrame | None:
        """For new tasks, the errors: a row for each number of ``shots``, and a column for each model."""
        return None if self._standings.curve is None else self._standings.curve.copy()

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
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    family: str = "gaussian",
    intercept: str | None = None,
    holdout: str = "rows",
    shots: int | Sequence[int] = 5,
    method: str = "shrink",
    splits: int = 5,
    folds: int | str | None = None,
    weights: str | None = None,
    noise: str = "common",
    serial: str | None = None,
    slopes: str = "shared",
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
        Some of "mean", "separate", "pooled", "meta", "mixed", "group", "spats", "ridge", "similar" and scikit-learn
        estimators; or labels with settings, as in ``{"meta": {}, "dirty": {"model": "group", "penalty": "dirty"}}``.
        By default the first seven, but "mixed" only for a formula with a bar term, and "spats" only for up to 200
        tasks.
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}
        Of every model. The error is the squared one for the Gaussian, and otherwise the deviance.
    intercept : {"task", "random", "common", "none"}, optional
        Of the models that share between tasks, unless their own settings give another.
    noise, serial, slopes
        As for ``fit_meta``, of the models that take them. The errors that are compared count all rows alike.
    holdout : {"rows", "tasks"}
        Ask about new rows of known tasks, or about new tasks.
    shots : int or list of int
        The rows that a new task is seen through, which may be 0. A list gives a learning curve, and the table is then
        for the largest.
    method : {"shrink", "similar", "lasso"}
        How the models adapt to a new task.
    splits : int
        The number of folds.
    folds : int or str, optional
        The same; or a column that assigns the folds, within tasks or of whole tasks as ``holdout`` asks.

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
    one_of("holdout", holdout, ("rows", "tasks"))
    one_of("method", method, ("shrink", "similar", "lasso"))
    MetaSpec(family=family, noise=noise, serial=serial, slopes=slopes, folds=folds)  # or models would be left out
    column, count = (folds, splits) if isinstance(folds, str) else (None, splits if folds is None else folds)
    if folds is not None and splits not in (5, folds):
        raise OptionError("folds and splits both set the folds. Give one of them.")
    given: dict[str, Any] = {"family": family, "weights": weights, "layer": layer}
    request = read_request(formula, data, task, intercept=intercept, folds=column, **given)
    shared = {"noise": noise, "serial": serial, "slopes": slopes, "method": method}
    changed = {name: value for name, value in shared.items() if value != (compare.__kwdefaults__ or {})[name]}
    contenders = {label: each.given(changed) for label, each in read_models(models, bool(request.formula.bars)).items()}
    if holdout == "rows" and any(each.options.get("method", "shrink") != "shrink" for each in contenders.values()):
        raise OptionError('method says how a model adapts to a new task, so it needs holdout="tasks".')
    run, seed, every_shots = runner(n_jobs, progress), whole("seed", seed, 0), read_shots(shots, holdout)
    specs, requests, left_out = {}, {}, {}
    for label, contender in contenders.items():
        try:
            spec, requests[label] = specify(contender, family, intercept, seed), request
            if spec is not None and contender.kind in READS_BARS:
                kind = spec.request(formula, data, task).intercept  # which also checks its options together
                own = read_request(formula, data, task, folds=column, noise=spec.noise, serial=spec.serial, **given)
                requests[label] = replace(own, intercept=kind)
            specs[label] = spec
        except OptionError as error:
            if models is not None:
                raise
            left_out[label] = str(error)  # of the default list, a model that lacks this family
    _, design = prepare(request, data)
    design.check_response()
    designs = {label: _own_design(requests[label], data, design) for label in specs}
    if models is None and "spats" in specs and len(design.schema.sizes) > _MOST_SPATS_TASKS:
        del specs["spats"]
        left_out["spats"] = (
            f"with more than {_MOST_SPATS_TASKS} tasks it takes longer than all the others together. To include it, "
            'name it, as in models=["meta", "spats"].'
        )
    timed = (designs[label] for label in specs if requests[label].roles.serial is not None)
    plan = split(next(timed, design), holdout, every_shots, whole("splits", count, 2), seed)

    def attempt(job: tuple[str, int]) -> Outcome | DataError | LimitError:
        label, fold = job
        fit_to = partial(train, contenders[label], specs[label], requests[label], seed=seed)
        try:
            return _predict(fit_to, designs[label], plan, fold)
        except (DataError, LimitError) as error:  # the others can still be compared
            return error

    done = iter(run.map(attempt, list(product(specs, range(plan.count))), "Comparing"))
    outcomes, errors = {}, {}
    for label in specs:
        tried = list(islice(done, plan.count))
        outcomes[label] = [each for each in tried if isinstance(each, Outcome)]
        if len(outcomes[label]) < plan.count:
            errors[label] = next(each for each in tried if isinstance(each, Exception))
            del outcomes[label]
    if not outcomes:
        raise next(iter(errors.values()))
    shown: dict[str, Any] = {"intercept": intercept, "holdout": holdout, "splits": splits, "folds": folds, "seed": seed}
    shown["shots"] = every_shots if len(every_shots) > 1 else every_shots[0]
    call = Call.of(compare, formula, request.roles.task, given | shared | shown)
    if models is not None:
        call = replace(call, shown=(*call.shown, f"models={spell_option(tuple(contenders))}"))
    failures = {label: ("was left out", reason) for label, reason in left_out.items()}
    failures |= {label: ("could not be fitted", str(error)) for label, error in errors.items()}
    return Comparison(call, tabulate(design, plan, contenders, outcomes, failures))


def _own_design(request: Request, data: Any, design: Design) -> Design:
    """A model's noise formula or serial reads columns that the others' ``design`` lacks."""
    if not request.noise and request.roles.serial is None:
        return design
    _, own = prepare(request, data)
    if len(own.y) < len(design.y):
        raise DataError(
            f"A column of the noise formula or of serial is missing in {len(design.y) - len(own.y):,} rows that the "
            "other models would use. Leave those rows out, so that all are scored on the same ones."
        )
    return own


def _predict(fit_to: Callable[[Design], Trained], design: Design, plan: Splits, fold: int) -> Outcome:
    inside = plan.fold == fold
    tested = np.flatnonzero(inside & plan.tested)
    start = time.thread_time()
    training = design.rows(~inside)
    # A column of folds also tunes the models, as long as every task can still be split by it.
    if training.folds is not None and len(usable_folds(training.folds, training.tasks)) < 2:
        training = replace(training, folds=None)
    model = fit_to(training)
    if plan.places is None:  # every task is in every training part, and keeps its number
        links = [model.predict(design.cases_at(tested), design.tasks[tested])]
    else:
        seen = (np.flatnonzero(inside & (plan.places < shots)) for shots in plan.every_shots)
        links = [model.predict_new(NewTasks(design, ~inside, training.schema, rows, tested)) for rows in seen]
    return Outcome(np.array(links), model.size, time.thread_time() - start, model.converged)
