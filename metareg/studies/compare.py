"""Scoring several models on the same held-out data."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Bools, Floats, Ints
from metareg.design.flat import Flat, flatten
from metareg.design.prepare import prepare, read_request
from metareg.design.schema import Design, Schema
from metareg.errors import DataError, LimitError
from metareg.inference.refit import t_quantile
from metareg.models.options import one_of, runner, spell_option, whole
from metareg.report.summary import Summary
from metareg.results.fit import check_response
from metareg.results.result import Result
from metareg.studies.contenders import KINDS, Contender, read_models, train
from metareg.studies.scores import clearly_positive, nmse, paired_error
from metareg.tuning.folds import NEVER_HELD_OUT, random_places, row_folds, task_folds
from metareg.tuning.spats import mean_auc

# Fewer tasks than this cannot serve as the units of a standard error.
_LEAST_UNITS = 3
# The share by which a simpler model's error may exceed the lowest, and the model still be recommended.
_NEAR = 0.05


@dataclass(frozen=True)
class Splits:
    """Split s trains on the rows outside ``fold`` s, and scores those inside it that are ``tested``."""

    holdout: str
    shots: int
    seed: int
    fold: Ints
    tested: Bools

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of ``compare``."""

    _call: str
    _schema: Schema
    _splits: Splits
    _contenders: dict[str, Contender]
    _table: pd.DataFrame
    _by_task: pd.DataFrame
    _margin: float
    """The standard errors by which a difference is more than noise."""
    _failures: dict[str, str]
    _hurt: tuple[str, str, Ints] | None
    """A model that shares, one that does not, and the rows of ``by_task`` in which the first is clearly worse."""

    @property
    def table(self) -> pd.DataFrame:
        """A row a model. ``difference`` is its ``mse`` less the lowest, and ``se`` that difference's error."""
        return self._table.copy()

    @property
    def by_task(self) -> pd.DataFrame:
        """Mean squared errors, tasks by models."""
        return self._by_task.copy()

    @property
    def _tied(self) -> list[str]:
        """The models within noise of the lowest error, the simplest first."""
        close = self._table[self._table["difference"] <= self._margin * self._table["se"]]
        return sorted(close.sort_values("mse").index, key=lambda name: KINDS.index(self._contenders[name].kind))

    @property
    def best(self) -> str:
        """The model to use: the simplest whose error is near the lowest, and within noise of it.

        An erratic model is within noise of anything, so it must also beat every model that is clearly worse.
        """
        mse, tied = self._table["mse"].dropna(), self._tied
        most = min([(1 + _NEAR) * mse.min(), *mse.drop(tied)])
        return next(name for name in tied if mse[name] <= most)

    def _describe(self, report: bool) -> Summary:
        from metareg.studies.compare_summary import describe_comparison

        return describe_comparison(self)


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
    """Score models on the same ``splits`` folds, with all tuning inside each training part.

    ``holdout="rows"`` asks about new rows of known tasks; ``"tasks"`` about new tasks seen through ``shots`` rows.
    ``models`` lists some of "mean", "separate", "pooled", "meta", "group" and "spats", or maps labels to
    settings, as in ``{"meta": {}, "dirty": {"model": "group", "penalty": "dirty"}}``.
    """
    contenders, run = read_models(models), runner(n_jobs, progress)
    request = read_request(formula, data, task, weights=weights)
    _, design = prepare(request, data)
    check_response(design)
    plan = _split(
        design, one_of("holdout", holdout, ("rows", "tasks")), whole("shots", shots, 1), whole("splits", splits, 2),
        whole("seed", seed, 0),
    )  # fmt: skip
    flat, ready = flatten(design), dict(contenders)
    for label, contender in contenders.items():
        if "keep" in contender.options:  # the flat frame knows columns by number
            kept = prepare(read_request(formula, data, task, weights=weights, keep=contender.options["keep"]), data)[1]
            ready[label] = replace(contender, options=contender.options | {"keep": flat.names(kept.schema.keep)})

    jobs = [(label, split) for label in ready for split in range(plan.count)]
    outcomes = run.map(lambda job: _score(ready[job[0]], flat, plan, job[1]), jobs, "Comparing")
    given = {"holdout": holdout, "shots": shots, "splits": splits, "weights": weights, "seed": seed}
    shown = [f"{name}={spell_option(v)}" for name, v in given.items() if v != (compare.__kwdefaults__ or {})[name]]
    shown += [] if models is None else [f"models={spell_option(tuple(contenders))}"]
    call = f"compare({', '.join([spell_option(formula), 'data', f'task={spell_option(request.roles.task)}', *shown])})"
    by_model = {label: outcomes[at * plan.count : (at + 1) * plan.count] for at, label in enumerate(ready)}
    return _tabulate(call, design, plan, contenders, by_model)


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


def _score(contender: Contender, flat: Flat, plan: Splits, split: int) -> _Outcome | DataError | LimitError:
    inside = plan.fold == split
    tested = flat.frame[inside & plan.tested]
    start = time.thread_time()
    try:
        model = train(contender, flat, flat.frame[~inside], plan.seed)
        if plan.holdout == "rows":
            predictions = model.predict(tested)
        else:
            predictions = np.empty(len(tested))
            seen = flat.frame[inside & ~plan.tested].groupby("task")
            for task, at in tested.groupby("task").indices.items():
                predictions[at] = model.predict_new(seen.get_group(task), tested.iloc[at])
    except (DataError, LimitError) as error:  # the others can still be compared
        return error
    return _Outcome(predictions, model.size, time.thread_time() - start)


def _tabulate(
    call: str, design: Design, plan: Splits, contenders: dict[str, Contender], outcomes: dict[str, list[Any]]
) -> Comparison:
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
    return Comparison(
        call, design.schema, plan, contenders, pd.DataFrame.from_dict(table, orient="index").reindex(names),
        pd.DataFrame(by_task, design.schema.task_labels[scored]).reindex(columns=names),
        float(t_quantile(0.975, float(units.max()))), failures, hurt,
    )  # fmt: skip
