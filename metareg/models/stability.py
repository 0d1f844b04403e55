"""How often a fit's findings come back on subsamples of its data."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._runtime import Runner
from metareg._words import clip
from metareg.design.flat import flatten
from metareg.design.schema import usable_rows
from metareg.design.values import key
from metareg.errors import DataError, OptionError
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Chart, Grid, Section, Text
from metareg.results.fit import Fit
from metareg.tuning.folds import random_places


def stability(fit: Fit, draws: int, fraction: float, seed: int, runner: Runner) -> pd.Series:
    finds_relations = hasattr(fit, "relations")
    draw = _relations_draw(fit, fraction) if finds_relations else _support_draw(fit, fraction)

    def attempt(number: int) -> list[Any] | DataError:
        try:
            return draw(np.random.default_rng([seed, number]))
        except DataError as error:  # such as a subsample whose response is constant
            return error

    outcomes = runner.map(attempt, range(draws), "Subsamples")
    found = [outcome for outcome in outcomes if not isinstance(outcome, DataError)]
    if len(found) < draws / 2:
        reason = next(outcome for outcome in outcomes if isinstance(outcome, DataError))
        raise DataError(f"Most subsamples cannot be fitted; try a larger fraction. One gave: {reason}")
    counts = Counter(item for items in found for item in items)
    if finds_relations:
        pairs = [pair for pair, _ in counts.most_common()]
        index = pd.MultiIndex.from_tuples(pairs, names=["task_a", "task_b"])
        frequency = pd.Series([counts[pair] for pair in pairs], index, dtype=float)
    else:
        frequency = pd.Series([counts[j] for j in range(len(fit._schema.names))], fit._schema.names.copy(), dtype=float)
    return (frequency / len(found)).rename("frequency")


def _options(fit: Fit) -> dict[str, Any]:
    return fit._call.options | fit._fixed_tuning() | {"n_jobs": 1, "progress": False}


def _support_draw(fit: Fit, fraction: float) -> Callable[[np.random.Generator], list[Any]]:
    n_tasks, flat = len(fit._schema.sizes), flatten(fit._design)
    if n_tasks < 3:
        raise OptionError("stability() refits on subsamples of the tasks, and needs three or more.")
    options = _options(fit) | flat.roles | {"keep": flat.names(fit._schema.keep)}
    size = int(np.clip(round(fraction * n_tasks), 2, n_tasks - 1))

    def draw(random: np.random.Generator) -> list[Any]:
        rows = np.isin(fit._design.tasks, random.choice(n_tasks, size, replace=False))
        return flat.positions(type(fit)._function(flat.formula, flat.frame[rows], "task", **options).support)

    return draw


def _relations_draw(fit: Fit, fraction: float) -> Callable[[np.random.Generator], list[Any]]:
    frame, features = fit._training_frame(fit._call.formula)
    used, tasks, sizes = usable_rows(fit._own_table(), fit._schema.roles)[0], fit._design.tasks, fit._schema.sizes
    quota = np.ceil(fraction * sizes)[tasks]

    def draw(random: np.random.Generator) -> list[Any]:
        rows = used[random_places(tasks, random) < quota]
        beside = None if features is None else features[rows]
        again: Any = fit.update(data=frame.iloc[rows], features=beside, **_options(fit))
        return list(again.relations()[["task_a", "task_b"]].itertuples(index=False, name=None))

    return draw


def stability_section(frequency: pd.Series) -> Section:
    pairs = isinstance(frequency.index, pd.MultiIndex)
    ranked = frequency[frequency > 0].sort_values(ascending=False, kind="stable")
    if not len(ranked):
        return Section("Stability", [Text("Nothing was found in any subsample.")])
    top = ranked.iloc[:REPORTED_ROWS]
    names = [" and ".join(clip(key(task), 20) for task in name) if pairs else clip(name) for name in top.index]
    what = (
        "relation was found in refits on subsamples of each task's rows"
        if pairs
        else "predictor was selected in refits on subsamples of the tasks"
    )
    caption = f"How often each {what}. Treat a finding that comes back less than half of the time as tentative."
    rows = [[name, f"{value:.0%}"] for name, value in zip(names, top, strict=True)]
    shown = names[: charts.MOST_ROWS]
    draw = partial(charts.bars, shown, top.to_numpy()[: len(shown)], 0.5, "Frequency", high_is_bad=False)
    table = Grid(["", "Frequency"], rows[:15], total=len(ranked), source="stability()")
    return Section("Stability", [table, Chart("stability", caption, draw, charts.height(len(shown)))])
