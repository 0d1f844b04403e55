"""The parts of a summary that read the same for every model."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections import family as family_words
from metareg.describe.sections.family import response_name as response_name
from metareg.describe.sections.noise import noise_facts, noise_methods
from metareg.describe.sections.rows import FittedRows
from metareg.describe.sections.terms import in_reading_order, term_labels, term_names
from metareg.design.readable import readable_random
from metareg.design.schema import Census, Schema
from metareg.design.table.values import key
from metareg.intercepts import Intercept
from metareg.models.fitted import Fitted, PenalisedFitted, Solved
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import Chart, Facts, Section
from metareg.report.wording import advised

_INTERCEPTS = {
    "task": "one intercept a task",
    "common": "one intercept for all tasks",
    "none": "no intercept",
    "random": "a random intercept for each task",
}
_QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_MAPPED = 150


def tasks(schema: Schema) -> str:
    """ "160 tasks (school)", which tells a new reader what a task is."""
    name = clip(schema.roles.task, 30)
    return count(len(schema.sizes), "task") + ("" if name == "task" else f" ({name})")


def unit_name(schema: Schema) -> str:
    """What is left out for an error."""
    return clip(schema.groupings[schema.unit].name, 30) if schema.unit else "task"


def n_terms(schema: Schema) -> int:
    """A factor, a spline or an interaction counts once."""
    return schema.terms.nunique() if schema.recipe.products else len(schema.names)


def selected_terms(schema: Schema, index: Ints) -> str:
    """The first sentence of a model that selects, where its support ``index`` is not empty."""
    text, y = f"Across {tasks(schema)}, ", response_name(schema)
    if keeps_all(schema):
        return f"{text}{y} was fitted on {count(n_terms(schema), 'predictor')}, with no selection."
    free = np.ones(len(schema.names), dtype=bool)
    free[schema.keep] = False
    offered = schema.terms[free].nunique() if schema.recipe.products else int(free.sum())
    selected = schema.terms[index[free[index]]].nunique()
    text += f"{selected:,} of {count(offered, 'predictor')} {'was' if selected == 1 else 'were'} selected for {y}"
    kept = schema.terms[index[~free[index]]].nunique()
    return text + (f", beside {kept:,} always kept." if kept else ".")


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


def used(schema: Schema) -> str:
    low, high = schema.sizes.min(), schema.sizes.max()
    each = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{count(schema.n, 'row')} in {tasks(schema)}" + (f", {each} each" if len(schema.sizes) > 1 else "")


def _in_columns(schema: Schema) -> str:
    return f" in {len(schema.names):,} columns" if len(schema.names) > n_terms(schema) else ""


def levels(schema: Schema) -> str:
    """The intercept, and whatever else the formula lets vary by task."""
    random = schema.random
    if random is None:
        return _INTERCEPTS[schema.intercept.value]
    text = _INTERCEPTS["random" if random.has_intercept else "common" if schema.intercept.present else "none"]
    if random.has_intercept and not schema.intercept.present:
        text += " around zero"
    slopes = list(dict.fromkeys(column.term for column in readable_random(random)[random.has_intercept :]))
    return f"{text}, and random slopes for {listing(slopes)}" if slopes else text


def _penalises(fit: Fitted) -> bool:
    return isinstance(fit, PenalisedFitted) and not keeps_all(fit.schema)


def data_section(fit: Fitted) -> Section:
    schema, scaled = fit.schema, ""
    if isinstance(fit, PenalisedFitted) and _penalises(fit):
        scaled = ", standardised" if fit.spec.standardize else ", not standardised"
    rows = [
        ("Used", used(schema)),
        ("Dropped", dropped(schema.census, schema.n)),
        ("Predictors", f"{n_terms(schema):,}{_in_columns(schema)}{scaled}; {levels(schema)}"),
        *family_words.response_facts(schema, fit.family),
    ]
    if len(schema.keep) and isinstance(fit, PenalisedFitted):
        rows.append(("Unpenalised", "all" if keeps_all(schema) else listing(term_names(schema, schema.keep))))
    if schema.recipe.offsets:
        rows.append(("Offset", listing(schema.recipe.offsets)))
    if schema.roles.weights is not None:
        rows.append(("Weights", clip(schema.roles.weights)))
    return Section("Data", [Facts(rows + noise_facts(fit))])


def convergence(fit: Fitted) -> str:
    gap = (
        "no duality gap, as the problem is not convex"
        if fit.solved.gap is None
        else f"duality gap {fit.solved.gap:.1e}"
    )
    return f"{'converged' if fit.solved.converged else 'DID NOT CONVERGE'}; {gap}"


def not_converged(solved: Solved, tol: float) -> str:
    if solved.gap is None or solved.gap <= tol:
        detail = "" if solved.gap is None else " at every penalty that it tried"
    else:
        detail = f" (duality gap {solved.gap:.1e}, for a tolerance of {tol:.1e})"
    return advised(
        f"The solver did not converge{detail}, so the coefficients may be off.",
        "Use a larger lam or tol, or standardize=True.",
    )


def data_notes(fit: Fitted) -> list[str]:
    """Whatever in the data limits any model, and a penalised one's convergence."""
    schema, notes = fit.schema, []
    if isinstance(fit, PenalisedFitted) and not fit.solved.converged:
        notes.append(not_converged(fit.solved, fit.spec.tol))
    notes += row_notes(schema)
    if len(schema.sizes) == 1:
        notes.append(
            advised(
                "There is only one task, so nothing is shared, and there are no task-level errors.",
                "Check the task column.",
            )
        )
    if schema.intercept.by_task and (single := int((schema.sizes == 1).sum())):
        notes.append(
            advised(
                f"{count(single, 'task has', 'tasks have')} one row, which a task's own intercept fits exactly, "
                "leaving no information on the slopes.",
                'intercept="random" would use such rows.',
            )
        )
    return notes + _column_notes(fit)


def row_notes(schema: Schema, responses: Collection[str] = ()) -> list[str]:
    """What was met in reading the rows, whatever is then fitted to them. ``responses`` are any beside the schema's."""
    notes: list[str] = [advised(remark.finding, remark.advice) for remark in schema.remarks]
    if (lost := schema.census.given - schema.n - schema.census.zero_weight) > 0.2 * schema.census.given:
        notes.append(_missing_note(schema, lost, {*schema.recipe.response_sources, *responses}))
    return notes


def _missing_note(schema: Schema, lost: int, responses: set[str]) -> str:
    """Filling in a response adds no information, and makes the errors too small."""
    missing, part = schema.census.missing, f"{lost / schema.census.given:.0%} of the rows"
    predictors = sorted(missing.keys() - responses - set(schema.roles.columns), key=lambda name: (-missing[name], name))
    if predictors and sum(missing[name] for name in predictors) > lost / 10:
        return (
            f"{part} were dropped for missing values, which loses precision and can bias the fit. Consider leaving out "
            f"or imputing {listing(predictors, 3, 'or')}."
        )
    if responses.isdisjoint(missing):
        return f"{part} were dropped for missing values. If they differ from the rest, the fit is biased."
    if schema.random is None and schema.intercept is not Intercept.RANDOM:
        return f"{part} lack the response. The fit holds if their absence depends only on the predictors."
    return (
        f"{part} lack the response. A mixed model stays valid if they are missing at random: that is, if their absence "
        "depends only on the predictors and on the task's observed responses."
    )


def _column_notes(fit: Fitted) -> list[str]:
    schema, spread, notes = fit.schema, fit.spread, []
    if len(flat := np.flatnonzero(spread.constant & spread.flat)):
        notes.append(f"Constant, and so left at 0: {listing(term_names(schema, flat))}.")
    if len(between := np.flatnonzero(spread.constant & ~spread.flat)):
        notes.append(
            advised(
                f"Constant within every task, and so left at 0: {listing(term_names(schema, between))}. The tasks' "
                "intercepts absorb such effects, so this fit says nothing of them.",
                'intercept="random" estimates them.',
            )
        )
    if spread.twins:
        sets = [" ~ ".join(charts.labels(term_labels(schema, members[:3], short=True), 24)) for members in spread.twins]
        within = " within tasks" if schema.intercept.by_task else ""
        notes.append(
            f"Some predictors cannot be told apart, being identical{within} up to units and sign: {listing(sets, 3)}. "
            "Credit to one is credit to the others; keep one of each set."
        )
    return notes


def methods_opening(fit: Fitted) -> str:
    schema, lost = fit.schema, fit.schema.census.given - fit.schema.n
    text = (
        f"We modelled {response_name(schema)} on {count(n_terms(schema), 'predictor')}{_in_columns(schema)}, using"
        f" {count(schema.n, 'observation')} in {count(len(schema.sizes), 'task')} defined by"
        f" {clip(schema.roles.task, 30)}"
    )
    if lost:
        text += f" ({lost:,} more {'was' if lost == 1 else 'were'} dropped for a missing value or zero weight)"
    if schema.roles.weights:
        text += f", weighted by {clip(schema.roles.weights, 30)}"
    if not fit.family.linear:
        text += f", by {family_words.model_name(fit.family)} regression"
    text += f", with {levels(schema)}.{noise_methods(fit)}"
    if schema.recipe.offsets:
        text += f" The offset was {listing(schema.recipe.offsets)}."
    if not isinstance(fit, PenalisedFitted) or not _penalises(fit):
        return text
    if fit.spec.standardize:
        text += " Predictors were scaled to unit standard deviation before penalising"
    else:
        text += " Predictors were penalised in their own units"
    return text + (f"; {listing(term_names(schema, schema.keep))} went unpenalised." if len(schema.keep) else ".")


def methods_closing(fit: Fitted, call: Call) -> str:
    seed = f", with seed {fit.spec.seed}" if isinstance(fit, PenalisedFitted) else ""
    return f"The analysis used {call.software}{seed}."


def task_coef_chart(fit: Fitted, order: Ints) -> Chart:
    """``order`` gives the support's most important terms first."""
    schema = fit.schema
    order = in_reading_order(schema, fit.common[0], order)[: charts.MOST_ROWS]
    index = fit.common[0][order]
    names, label = term_labels(schema, index, short=True), "Effect of one SD"
    changed = family_words.linear_name(schema, fit.family)
    mapped = len(schema.sizes) <= _MOST_MAPPED

    def draw(axes: Any) -> None:
        effects = fit.linear.by_task[order] * fit.spread.sd[index, None]
        if mapped:
            charts.heatmap(effects, names, task_names(schema), schema.roles.task, label, axes)
        else:
            charts.boxes(names, np.quantile(effects, _QUANTILES, axis=1).T, label, axes)

    caption = f"Each task's coefficients, as the change in {changed} for one standard deviation of the predictor."
    if not mapped:
        caption += " Bars hold half of the tasks and lines 95%."
    under = max(0.4, 0.07 * min(max(map(len, task_names(schema))), 20)) if mapped else 0.0  # for upright names
    return Chart("task_coef", caption, draw, charts.height(len(names)) + under)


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
    schema, codes = fit.schema, fit.design.tasks
    gaussian = fit.family.linear
    residuals = fit.design.y - fit.fitted if gaussian else FittedRows(fit).pearson
    shown = np.arange(len(schema.sizes))
    if len(shown) > charts.MOST_ROWS:
        shown = np.argsort(-np.bincount(codes, residuals**2) / schema.sizes)[: charts.MOST_ROWS - 1]
    names, groups = task_names(schema, shown), [residuals[codes == t] for t in shown]
    if len(shown) < len(schema.sizes):
        names.append("all others")
        groups.append(residuals[~np.isin(codes, shown)])
    quantiles = np.array([np.quantile(group, _QUANTILES) for group in groups])
    charts.boxes(names, quantiles, f"Residual of {response_name(schema)}" if gaussian else "Pearson residual", axes)
    axes.set_ylabel(clip(schema.roles.task, 20))


def share(value: float) -> str:
    """A proportion, without rounding a little to none or most to all."""
    if 0 < value < 0.001 or 0.9999 < value < 1:
        return "under 0.1%" if value < 0.5 else "over 99.99%"
    return f"{value:.0%}" if 0.01 <= value <= 0.99 else f"{number(100 * value, 1 if value < 0.5 else 4)}%"
