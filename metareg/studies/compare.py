"""Scoring several models on the same held-out data."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import one_of, runner, whole
from metareg._types import Floats
from metareg.design.arrays import Design
from metareg.design.prepare import Request, prepare, read_request
from metareg.errors import DataError, LimitError
from metareg.inference.refit import t_quantile
from metareg.models.spec import Call, spell_option
from metareg.report.summary import Summary
from metareg.results.result import Result
from metareg.studies.compare_summary import describe_comparison
from metareg.studies.contenders import Contender, read_models, train
from metareg.studies.scores import clearly_positive, nmse, paired_error
from metareg.studies.standings import Splits, Standings
from metareg.tuning.folds import NEVER_HELD_OUT, random_places, row_folds, task_folds
from metareg.tuning.spats import mean_auc

# Fewer tasks than this cannot serve as the units of a standard error.
_LEAST_UNITS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of ``compare``."""

    _call: Call
    _standings: Standings

    @property
    def table(self) -> pd.DataFrame:
        """A row a model. ``difference`` is its ``mse`` less the lowest, and ``se`` that difference's error."""
        return self._standings.table.copy()

    @property
    def by_task(self) -> pd.DataFrame:
        """Mean squared errors, tasks by models."""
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
    task: str,
    *,
    models: Sequence[str] | Mapping[str, Any] | None = None,
    holdout: str = "rows",
    shots: int = 5,
    splits: int = 5,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> Comparison:
    """Score models on the same folds, with all tuning inside each training part.

    Parameters
    ----------
    formula, data, task, weights, seed, n_jobs, progress
        As for ``fit_meta``.
    models : list or dict, optional
        Some of "mean", "separate", "pooled", "meta", "group" and "spats"; or labels with settings, as in
        ``{"meta": {}, "dirty": {"model": "group", "penalty": "dirty"}}``.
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
    contenders, run = read_models(models), runner(n_jobs, progress)
    request = read_request(formula, data, task, weights=weights)
    _, design = prepare(request, data)
    design.check_response()
    plan = _split(
        design, one_of("holdout", holdout, ("rows", "tasks")), whole("shots", shots, 1), whole("splits", splits, 2),
        whole("seed", seed, 0),
    )  # fmt: skip
    jobs = [(contender, split) for contender in contenders.values() for split in range(plan.count)]
    outcomes = run.map(lambda job: _score(job[0], request, design, plan, job[1]), jobs, "Comparing")
    given = {"holdout": holdout, "shots": shots, "splits": splits, "weights": weights, "seed": seed}
    call = Call.of(compare, formula, request.roles.task, given)
    if models is not None:
        call = replace(call, shown=(*call.shown, f"models={spell_option(tuple(contenders))}"))
    by_model = {label: outcomes[at * plan.count : (at + 1) * plan.count] for at, label in enumerate(contenders)}
    return Comparison(call, _tabulate(design, plan, contenders, by_model))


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


@dataclass(frozen=True)
class _Outcome:
    predictions: Floats
    """For the split's tested rows, in their order."""
    size: float
    seconds: float


def _score(
    contender: Contender, request: Request, design: Design, plan: Splits, split: int
) -> _Outcome | DataError | LimitError:
    inside = plan.fold == split
    tested = np.flatnonzero(inside & plan.tested)
    start = time.thread_time()
    try:
        training = design.rows(~inside)
        model = train(contender, request, training, plan.seed)
        if plan.holdout == "rows":  # every task is in every training part, and keeps its number
            predictions = model.predict(design.cases_at(tested), design.tasks[tested])
        else:
            predictions = np.empty(len(tested))
            for task in np.unique(design.tasks[tested]):
                seen = design.as_novel(np.flatnonzero((design.tasks == task) & ~plan.tested), training.schema)
                own = design.tasks[tested] == task
                predictions[own] = model.predict_new(seen, design.cases_at(tested[own]))
    except (DataError, LimitError) as error:  # the others can still be compared
        return error
    return _Outcome(predictions, model.size, time.thread_time() - start)


def _tabulate(
    design: Design, plan: Splits, contenders: dict[str, Contender], outcomes: dict[str, list[Any]]
) -> Standings:
    errors = {label: [o for o in done if isinstance(o, Exception)] for label, done in outcomes.items()}
    failures = {label: str(found[0]) for label, found in errors.items() if found}
    if len(failures) == len(contenders):
        raise next(iter(errors.values()))[0]
    rows = np.concatenate([np.flatnonzero((plan.fold == split) & plan.tested) for split in range(plan.count)])
    y, weights = design.y[rows], design.weights[rows]
    scored, tasks = np.unique(design.tasks[rows], return_inverse=True)
    predictions = {
        k: np.concatenate([o.predictions for o in done]) for k, done in outcomes.items() if k not in failures
    }
    squares = {label: (y - values) ** 2 for label, values in predictions.items()}
    mse = {label: float(np.average(values, weights=weights)) for label, values in squares.items()}
    lowest = min(mse, key=mse.__getitem__)
    # New rows are drawn within the tasks that there are; new tasks are themselves the draw.
    units = tasks if plan.holdout == "tasks" else np.arange(len(rows))

    def relative(label: str) -> dict[str, float]:
        if design.schema.recipe.classes is None:
            return {"nmse": nmse(y, squares[label], tasks, weights)}
        # Scores from different fits are never ranked against each other.
        cells = tasks * plan.count + plan.fold[rows]
        auc = mean_auc(y, predictions[label], np.ones(len(y)), cells, cells)
        return {"auc": np.nan if auc is None else auc}

    table = {
        label: {
            "mse": mse[label],
            "difference": mse[label] - mse[lowest],
            "se": paired_error(squares[label] - squares[lowest], weights, units),
            **relative(label),
            "support_size": np.mean([outcome.size for outcome in outcomes[label]]),
            "seconds": np.mean([outcome.seconds for outcome in outcomes[label]]),
        }
        for label in predictions
    }
    names = pd.Index(list(contenders), name="model")
    by_task = {label: np.bincount(tasks, weights * v) / np.bincount(tasks, weights) for label, v in squares.items()}
    alone = [label for label in mse if contenders[label].kind in ("mean", "separate")]
    hurt = None
    if alone and len(alone) < len(mse):
        sharing, own = (min(group, key=mse.__getitem__) for group in ([k for k in mse if k not in alone], alone))
        hurt = sharing, own, clearly_positive(squares[sharing] - squares[own], tasks, weights)
    return Standings(
        design.schema, plan, contenders, pd.DataFrame.from_dict(table, orient="index").reindex(names),
        pd.DataFrame(by_task, design.schema.task_labels[scored]).reindex(columns=names),
        float(t_quantile(0.975, float(units.max()))), failures, hurt,
    )  # fmt: skip
