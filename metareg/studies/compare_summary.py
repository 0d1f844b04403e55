"""What a comparison of models says of itself."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import dropped, response_name
from metareg.describe.sections.family import model_name, response_facts
from metareg.design.table.values import key
from metareg.models.spec import Call, spell_option
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section, Summary
from metareg.report.wording import Worded, advised
from metareg.studies.standings import Standings

_MEANING = {
    "mean": "each task's own mean",
    "separate": "a Lasso for each task alone",
    "pooled": "one Lasso that ignores tasks",
    "meta": "a few predictors that all tasks share",
    "ridge": "a ridge on every predictor",
    "mixed": "a mixed model with every predictor, and no penalty",
    "group": "shared predictors, with each task's own slopes",
    "spats": "each task's own slopes, and learned relations between tasks",
}
_PRINTED_SHOTS = 6
_TASKS = {"levels": "with a level for each task", "ignored": "ignoring tasks", "separate": "for each task alone"}
_SECOND_SCORES = {
    "auc": "AUC is within tasks.",
    "nmse": "NMSE is a task's MSE over its variance, averaged.",
    "mse": "MSE is the mean squared error.",
}


def describe_comparison(result: Standings, call: Call) -> Summary:
    schema, plan = result.schema, result.splits
    question = "new rows of known tasks"
    if plan.holdout == "tasks":
        question = f"new tasks seen through {count(plan.shots, 'row')}" if plan.shots else "new tasks with no row seen"
    column = "" if schema.roles.folds is None else f" given by {clip(schema.roles.folds, 30)}"
    facts = [
        (
            "Used",
            f"{count(schema.n, 'row')} in {count(len(schema.sizes), 'task')}; {count(len(schema.names), 'predictor')}",
        ),
        ("Dropped", dropped(schema.census, schema.n)),
        *_deviance_facts(result),
        ("Scored on", f"{question}, in {plan.count} folds{column}, with all tuning inside each training part"),
    ]
    models = [(clip(label, 20), _meaning(result, label)) for label in result.contenders]
    error = "mean squared error" if _error_name(result) == "MSE" else f"mean {_deviance_name(result)}"
    methods = (
        f"We compared models of {response_name(schema)} by {plan.count}-fold cross-validation on {question}, using "
        f"{count(schema.n, 'observation')} in {count(len(schema.sizes), 'task')}. Every model saw the same folds, and "
        f"was tuned within each training part. Differences in {error} have paired standard errors over "
        f"held-out {plan.holdout}. The analysis used {call.software}, with seed {plan.seed}."
    )
    sections = [
        Section("Held-out error", _score_blocks(result)),
        *([Section("Learning curve", _curve_blocks(result))] if len(plan.every_shots) > 1 else []),
        Section("Task by task", _task_blocks(result), printed=False),
        Section("Models", [Facts(models)]),
        Section("Data", [Facts(facts)]),
    ]
    title = f"Comparison of models for {response_name(schema)}"
    return Summary(title, str(call), _finding(result, question), sections, _notes(result), methods)


def _error_name(result: Standings) -> str:
    return "MSE" if result.family.linear else "deviance"


def _deviance_name(result: Standings) -> str:
    return "binomial deviance" if result.family.has_trials else f"{model_name(result.family)} deviance"


def _deviance_facts(result: Standings) -> list[tuple[str, str]]:
    family = result.family
    if family.linear:
        return []
    text = f"the mean {_deviance_name(result)} of a held-out {'trial' if result.schema.has_trials else 'row'}"
    if family.size:
        text += f", at {family.parameter} = {number(family.size)} for every model"
    elif result.schema.recipe.classes is not None:
        text += ", which is twice the log loss"
    return [*response_facts(result.schema, family), ("Error", text)]


def _meaning(result: Standings, label: str) -> str:
    contender = result.contenders[label]
    meaning = _MEANING.get(contender.kind, type(contender.estimator).__name__)
    if contender.kind in ("ridge", "estimator"):
        return f"{meaning}, {_TASKS[contender.options.get('tasks', 'levels')]}"
    if contender.options.get("method") == "similar":
        meaning += ", where a new task borrows from those that it resembles"
    if contender.kind in ("mean", "separate"):
        return meaning
    settings = ({} if contender.kind == "mixed" else {"lam": "cv"}) | contender.options
    call = meaning if contender.kind == "pooled" else f"fit_{contender.kind}"
    if settings:
        call += ", with " + ", ".join(f"{name}={spell_option(value)}" for name, value in settings.items())
    return Worded(call, meaning, f"It is {call}.")


def _finding(result: Standings, question: str) -> str:
    errors, best, tied, name = result.errors, result.best, result.tied, _error_name(result)
    lowest = errors.idxmin()
    text = f"For {question}, use {clip(best)}"
    if best == lowest:
        text += f": it has the lowest error ({name} {number(errors[best])})."
    else:
        text += (
            f" ({name} {number(errors[best])}): it is the simplest of the best, though {clip(lowest)} scored"
            f" {number(errors[lowest])}."
        )
    if len(near := [label for label in tied if label not in result.unclear]) > 1:
        text += f" The differences between {listing(near)} are within noise."
    if unclear := result.unclear:
        ratios = listing(
            [f"{clip(label, 30)} ({errors[label] / (errors[lowest] or np.nan):.2f} times)" for label in unclear]
        )
        text += f" Higher than {clip(lowest)}, but too variable to tell: {ratios}."
    if worse := [label for label in errors.sort_values().index if label not in tied]:
        text += f" Clearly worse than {clip(lowest)}: {listing(worse)}."
    if result.hurt is not None:
        sharing, own, hurt = result.hurt
        if len(hurt):
            names = listing([key(label) for label in result.by_task.index[hurt]])
            text += (
                f" Sharing hurts {'task' if len(hurt) == 1 else 'tasks'} {names}, where {clip(own)} clearly beats"
                f" {clip(sharing)}."
            )
        else:
            text += " No task is clearly hurt by sharing."
    return text


def _score_blocks(result: Standings) -> list[Block]:
    table, error = result.table.loc[result.errors.sort_values().index], _error_name(result)
    first, second = table.columns[[0, 3]]
    rows = [
        [clip(label), number(row[first], 4), *(number(row[name]) for name in ("difference", "se", second)),
         f"{row['support_size']:,.1f}", f"{row['seconds']:.2f}"]
        for label, row in table.iterrows()
    ]  # fmt: skip
    caption = (
        f"Above best is the difference from the lowest {error}, with its paired standard error. "
        f"{_SECOND_SCORES[second]} Support and seconds are for one fit."
    )
    gap, half = table["difference"].to_numpy(), result.margin * table["se"].to_numpy()
    worse = ~table.index.isin(result.tied)
    title = error[0].upper() + error[1:]
    draw = partial(charts.intervals, list(table.index), gap, gap - half, gap + half, worse, f"{title} above the lowest")
    legend = "Each model's held-out error above the lowest, with 95% limits. Hollow orange models are clearly worse."
    header = ["", title, "Above best", "Std. err.", second.upper(), "Support", "Seconds"]
    return [Grid(header, rows, caption, source="table"), Chart("scores", legend, draw, charts.height(len(rows)))]


def _curve_blocks(result: Standings) -> list[Block]:
    assert result.curve is not None
    curve, name = result.curve[result.errors.sort_values().index], _error_name(result)
    shown = curve.iloc[np.unique(np.linspace(0, len(curve) - 1, _PRINTED_SHOTS).round().astype(int))]
    rows = [[clip(label, 16), *map(number, values)] for label, values in shown.items()]
    caption = f"The {name} by the number of rows that a new task is seen through. All are scored on the same rows."
    legend = f"How each model's {name} on a new task falls as it sees more of that task's rows."
    grid = Grid(["", *(count(shots, "row") for shots in shown.index)], rows, caption, source="curve")
    return [grid, Chart("curve", legend, partial(_draw_curve, curve, f"Held-out {name}"))]


def _draw_curve(curve: pd.DataFrame, label: str, axes: Any) -> None:
    colours = cycle(charts.PALETTE)
    lines = [axes.plot(values, color=next(colours), marker="o", markersize=3.5)[0] for _, values in curve.items()]
    axes.legend(
        lines, charts.labels(curve.columns, 14), loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8
    )
    axes.locator_params(axis="x", integer=True)
    # One wild model must not flatten the others.
    top = min(float(curve.max(axis=None)), 3 * float(curve.iloc[0].median()))
    axes.set(xlabel="Rows of the new task", ylabel=label, ylim=(0, 1.05 * top or None))


def _task_blocks(result: Standings) -> list[Block]:
    if result.hurt is None:
        return []
    sharing, own, _ = result.hurt
    errors = result.by_task[result.by_task[own] > 0]
    ratio = (errors[sharing] / errors[own]).sort_values(ascending=False).iloc[: charts.MOST_ROWS]
    if not len(ratio):
        return []
    label = f"Error of {clip(sharing, 15)} over that of {clip(own, 15)}"
    draw = partial(charts.bars, [key(task) for task in ratio.index], np.asarray(ratio), 1.0, label)
    caption = (
        "What sharing does for each task"
        if len(ratio) == len(errors)
        else f"The {len(ratio)} tasks that gain least from sharing"
    ) + ". Past the dashed line a task did better alone, which in a small task is often chance."
    return [Chart("tasks", caption, draw, charts.height(len(ratio)))]


def _notes(result: Standings) -> list[str]:
    notes: list[str] = []
    for label, (fate, reason) in result.failures.items():
        printed = f"{clip(label)} {fate}: {reason}"
        notes.append(Worded(printed, f"{clip(label)} {fate}, and has no scores.", printed))
    if result.unconverged:
        notes.append(f"Some fits of {listing(result.unconverged)} did not converge, so their errors may be too high.")
    if result.family.linear and result.schema.recipe.classes is not None:
        advice = 'family="binomial" compares logistic models.'
        notes.append(advised("The response has two levels, and was fitted by least squares.", advice))
    if (
        result.contenders[result.tied[0]].kind == "mean"
        and result.tied[0] not in result.unclear
        and len(result.table) > 1
    ):
        notes.append("No model clearly beats the tasks' own means, so these predictors may do little for prediction.")
    if result.splits.holdout == "tasks" and len(result.by_task) < 10:
        notes.append(f"With only {len(result.by_task)} tasks to score on, even a large difference can be unclear.")
    if unscored := len(result.schema.sizes) - len(result.by_task):
        notes.append(
            f"{count(unscored, 'task has', 'tasks have')} too few rows to be scored, and served only for training."
        )
    if result.splits.holdout == "rows":
        notes.append(
            advised("These scores are for tasks that the model has seen.", 'For new ones, use holdout="tasks".')
        )
    return notes
