"""The parts of a summary that read the same for every model."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip, count, listing, number
from metareg.design.schema import Census, Schema
from metareg.design.values import key
from metareg.models.fitted import Fitted, PenalisedFitted, Solved
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import Chart, Facts, Section

_INTERCEPTS = {"task": "one intercept a task", "common": "one intercept for all tasks", "none": "no intercept"}
_QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_MAPPED = 150


def response_name(schema: Schema) -> str:
    return clip(schema.recipe.response_name, 40)


def outcome(schema: Schema) -> str:
    """What rises when a prediction does."""
    recipe = schema.recipe
    if recipe.response.levels is None:
        return response_name(schema)
    return f"the chance that {response_name(schema)} is {clip(recipe.response.levels[1], 30)}"


def selection(schema: Schema, selected: int, kept: int) -> str:
    """The first sentence of a model that selects, where it has some predictor."""
    text, y = f"Across {count(len(schema.sizes), 'task')}, ", response_name(schema)
    if keeps_all(schema):
        return f"{text}{y} was fitted on {count(len(schema.names), 'predictor')}, with no selection."
    text += f"{selected:,} of {count(len(schema.names), 'predictor')} {'was' if selected == 1 else 'were'} selected"
    return f"{text} for {y}" + (f", beside {kept:,} always kept." if kept else ".")


def keeps_all(schema: Schema) -> bool:
    return len(schema.keep) == len(schema.names)


def task_names(schema: Schema, at: Ints | slice = slice(None)) -> list[str]:
    return [key(label) for label in schema.task_labels[at]]


def dropped(census: Census, used: int) -> str:
    if census.given == used:
        return "none"
    reasons = []
    if lacking := census.given - used - census.zero_weight:
        worst = sorted(census.missing, key=lambda name: -census.missing[name])
        columns = listing([f"{clip(name, 30)} ({census.missing[name]:,})" for name in worst], 4)
        reasons.append(f"{count(lacking, 'row')} with a missing value" + (f", in {columns}" if columns else ""))
    if census.zero_weight:
        reasons.append(f"{count(census.zero_weight, 'row')} with weight 0")
    if census.lost_tasks:
        reasons.append(f"no row is left of task {listing(census.lost_tasks, 4)}")
    return "; ".join(reasons)


def data_section(fit: PenalisedFitted) -> Section:
    schema, recipe = fit.schema, fit.schema.recipe
    low, high = schema.sizes.min(), schema.sizes.max()
    each = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    scaled = "standardised" if fit.spec.standardize else "not standardised"
    rows = [
        (
            "Used",
            (
                f"{count(schema.n, 'row')} in {count(len(schema.sizes), 'task')} ({clip(schema.roles.task, 30)}),"
                f" {each} each"
            ),
        ),
        ("Dropped", dropped(schema.census, schema.n)),
        ("Predictors", f"{len(schema.names):,}, {scaled}; {_INTERCEPTS[schema.intercept.value]}"),
    ]
    if recipe.classes is not None and recipe.class_values == (0, 1):
        zero, one = (clip(key(level), 30) for level in recipe.classes)
        coding = "" if (zero, one) == ("0", "1") else f": {one} is 1 and {zero} is 0"
        rows.append(("Response", f"two levels, fitted by least squares{coding}"))
    if len(schema.keep):
        rows.append(("Unpenalised", listing(schema.names[schema.keep])))
    if schema.roles.weights is not None:
        rows.append(("Weights", clip(schema.roles.weights)))
    return Section("Data", [Facts(rows)])


def convergence(fit: Fitted) -> str:
    gap = (
        "no duality gap, as the problem is not convex"
        if fit.solved.gap is None
        else f"duality gap {fit.solved.gap:.1e}"
    )
    return f"{'converged' if fit.solved.converged else 'DID NOT CONVERGE'}; {gap}"


def not_converged(solved: Solved, tol: float) -> str:
    if solved.gap is None or solved.gap <= tol:
        detail = "" if solved.gap is None else " at every lambda that it tried"
    else:
        detail = f" (duality gap {solved.gap:.1e}, tol {tol:.1e})"
    return (
        f"The solver did not converge{detail}, so the coefficients may be off. "
        "Use a larger lam or tol, or standardize=True."
    )


def data_notes(fit: PenalisedFitted) -> list[str]:
    """Convergence, and whatever in the data limits any model."""
    schema, spread, names = fit.schema, fit.spread, fit.schema.names
    notes = [] if fit.solved.converged else [not_converged(fit.solved, fit.spec.tol)]
    if (lost := schema.census.given - schema.n - schema.census.zero_weight) > 0.2 * schema.census.given:
        notes.append(
            f"{lost / schema.census.given:.0%} of the rows were dropped for missing values. If they differ from "
            "the rest the fit is biased: fill the gaps, or leave out the columns that have most."
        )
    if len(schema.sizes) == 1:
        notes.append(
            "There is only one task, so nothing is shared, and there are no task-level errors. Check the task column."
        )
    if schema.intercept.by_task and (single := int((schema.sizes == 1).sum())):
        notes.append(
            f"{count(single, 'task has', 'tasks have')} one row, which a task's own intercept fits exactly, "
            'leaving no information on the slopes. intercept="common" would use such rows.'
        )
    if (flat := spread.constant & spread.flat).any():
        notes.append(f"Constant, and so left at 0: {listing(names[flat])}.")
    if (between := spread.constant & ~spread.flat).any():
        notes.append(
            f"Constant within every task, and so left at 0: {listing(names[between])}. The tasks' intercepts "
            'absorb such effects; intercept="common" estimates them.'
        )
    if spread.twins:
        sets = listing([" ~ ".join(charts.labels(names[members[:3]], 18)) for members in spread.twins], 3)
        notes.append(
            f"Some predictors cannot be told apart, being identical up to units and sign: {sets}. "
            "Credit to one is credit to the others; keep one of each set."
        )
    return notes


def methods_opening(fit: PenalisedFitted) -> str:
    schema = fit.schema
    scaled = (
        "Predictors were scaled to unit standard deviation before penalising"
        if fit.spec.standardize
        else "Predictors were penalised in their own units"
    )
    lost = schema.census.given - schema.n
    return (
        f"We modelled {response_name(schema)} on {count(len(schema.names), 'predictor')}, using"
        f" {count(schema.n, 'observation')} in {count(len(schema.sizes), 'task')} defined by"
        f" {clip(schema.roles.task, 30)}"
        + (f" ({lost:,} more were dropped for a missing value or zero weight)" if lost else "")
        + (f", weighted by {clip(schema.roles.weights, 30)}" if schema.roles.weights else "")
        + f", with {_INTERCEPTS[schema.intercept.value]}. {scaled}"
        + (f"; {listing(schema.names[schema.keep])} went unpenalised." if len(schema.keep) else ".")
    )


def methods_closing(fit: PenalisedFitted, call: Call) -> str:
    return f"The analysis used {call.software}, with seed {fit.spec.seed}."


def task_coef_chart(fit: Fitted, order: Ints) -> Chart:
    """``order`` gives the support's most important terms first."""
    schema, order = fit.schema, order[: charts.MOST_ROWS]
    index = fit.common[0][order]
    names, label = list(schema.names[index]), "Effect of one SD"
    mapped = len(schema.sizes) <= _MOST_MAPPED

    def draw(axes: Any) -> None:
        effects = fit.linear.by_task[order] * fit.spread.sd[index, None]
        if mapped:
            charts.heatmap(effects, names, task_names(schema), schema.roles.task, label, axes)
        else:
            charts.boxes(names, np.quantile(effects, _QUANTILES, axis=1).T, label, axes)

    caption = (
        f"Each task's coefficients, as the change in {response_name(schema)} for one standard deviation of the"
        " predictor."
    )
    if not mapped:
        caption += " Bars hold half of the tasks and lines 95%."
    return Chart("task_coef", caption, draw, charts.height(len(names)) + 0.4 * mapped)


def residual_charts(fit: Fitted) -> list[Chart]:
    """None for a fit without its rows."""
    if fit.table is None:
        return []
    n_tasks = len(fit.schema.sizes)
    caption = "Residuals by task. Bars hold half of the rows and lines 95%."
    if n_tasks > charts.MOST_ROWS:
        caption += f" The {charts.MOST_ROWS - 1} worst-fitted tasks are shown, then all the others together."
    return [Chart("residuals", caption, partial(_draw_residuals, fit), charts.height(min(n_tasks, charts.MOST_ROWS)))]


def _draw_residuals(fit: Fitted, axes: Any) -> None:
    schema, tasks = fit.schema, fit.design.tasks
    residuals: Floats = fit.design.y - fit.fitted
    shown = np.arange(len(schema.sizes))
    if len(shown) > charts.MOST_ROWS:
        shown = np.argsort(-np.bincount(tasks, residuals**2) / schema.sizes)[: charts.MOST_ROWS - 1]
    names, groups = task_names(schema, shown), [residuals[tasks == t] for t in shown]
    if len(shown) < len(schema.sizes):
        names.append("all others")
        groups.append(residuals[~np.isin(tasks, shown)])
    quantiles = np.array([np.quantile(group, _QUANTILES) for group in groups])
    charts.boxes(names, quantiles, f"Residual of {response_name(schema)}", axes)
    axes.set_ylabel(clip(schema.roles.task, 20))


def share(value: float) -> str:
    """A proportion, without rounding a little to none or most to all."""
    return f"{value:.0%}" if 0.01 <= value <= 0.99 else f"{number(100 * value, 1 if value < 0.5 else 4)}%"
