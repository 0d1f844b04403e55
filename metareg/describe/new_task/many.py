"""What the fit of many new tasks says of itself."""

from functools import partial

import numpy as np

from metareg._words import clip, count, number
from metareg.describe.new_task import resemblance
from metareg.describe.new_task.one import warned_of
from metareg.describe.sections.common import dropped, response_name
from metareg.models.new_task.adapted import AdaptedTasks
from metareg.models.new_task.similar import SimilarAdaptedTasks
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary
from metareg.report.wording import advised

_METHODS = {
    "shrink": "the common model, moved towards the task's own rows as far as the training tasks' variation warrants",
    "similar": resemblance.METHOD,
    "lasso": "a Lasso of the task's own rows on the common support, then least squares on what it kept",
}
_QUANTILES = (0.0, 0.25, 0.5, 0.75, 1.0)


def describe_adapted_tasks(fit: AdaptedTasks, call: Call) -> Summary:
    schema, method, tasks = fit.schema, _METHODS[fit.method], count(len(fit.labels), "new task")
    least, most = int(fit.sizes.min()), int(fit.sizes.max())
    each = count(most, "row") if least == most else f"{least:,} to {most:,} rows"
    facts = [
        ("Rows", f"{fit.sample.n:,}, with {count(len(schema.sizes), 'training task')} behind them"),
        ("Dropped", dropped(fit.sample.census, fit.sample.n)),
    ]
    sections = [Section("Coefficients", _coefficient_blocks(fit)), _task_section(fit), Section("Fit", [Facts(facts)])]
    likeness = ""
    if isinstance(fit, SimilarAdaptedTasks):
        sections, likeness = [resemblance.section_of_many(fit), *sections], f" {resemblance.finding_of_many(fit)}"
    return Summary(
        f"Adapted fit: {response_name(schema)} in {tasks}",
        f'{call}.adapt(rows, method="{fit.method}")',
        f"Models of {response_name(schema)} for {tasks} ({clip(schema.roles.task, 30)}), from {each} each. "
        f"Each is {method}.{likeness}",
        sections,
        _notes(fit),
        f"Models for {tasks} were fitted to {each} each with {call.software}. Each is {method}.",
    )


def _coefficient_blocks(fit: AdaptedTasks) -> list[Block]:
    """The terms come in the order of how much the new tasks differ in them, as a share of their size."""
    levels = np.quantile(fit.own.intercept, _QUANTILES)
    slopes = np.quantile(fit.own.coef, _QUANTILES, axis=0).T if len(fit.index) else np.empty((0, len(_QUANTILES)))
    size = np.abs(slopes).max(axis=1)
    if isinstance(fit, SimilarAdaptedTasks):  # nearly every predictor then has some small slope
        scaling, size = fit.found.scaling, np.ones(len(size))
        size[np.isin(fit.index, scaling.columns)] = 1 / scaling.scale[np.isin(scaling.columns, fit.index)]
    order = np.argsort(-np.ptp(slopes, axis=1) / np.where(size > 0, size, 1), kind="stable")[:REPORTED_ROWS]
    names = fit.schema.names[fit.index[order]]
    rows = [["(Intercept)", *map(number, levels[::2]), ""]]
    for name, j in zip(names, order, strict=True):
        rows.append([clip(name), *map(number, slopes[j, ::2]), number(fit.common[j])])
    caption = "Over the new tasks. Common is the training tasks' coefficient."
    blocks: list[Block] = [Grid(["", "Least", "Median", "Most", "Common"], rows, caption, len(fit.index) + 1)]
    if len(order):
        top = order[: charts.MOST_ROWS]
        draw = partial(charts.boxes, list(names[: len(top)]), slopes[top], "Coefficient")
        legend = "The new tasks' coefficients in the data's units: their range, middle half and median."
        blocks.append(Chart("coef", legend, draw, charts.height(len(top))))
    return blocks


def _task_section(fit: AdaptedTasks) -> Section:
    shown = slice(REPORTED_ROWS)
    figures = zip(fit.labels[shown], fit.sizes[shown], fit.own.intercept[shown], strict=True)
    rows = [[clip(label), f"{size:,}", number(level)] for label, size, level in figures]
    header = [clip(fit.schema.roles.task, 30), "Rows", "Intercept"]
    return Section("Tasks", [Grid(header, rows, total=len(fit.labels), source="glance()")], printed=False)


def _notes(fit: AdaptedTasks) -> list[str]:
    if not fit.has_coef:
        return [advised("A kernel fit has no coefficients.", "So coef is None: use predict.")]
    notes = warned_of(fit)
    if fit.method == "lasso":
        text = "This method ignores the common coefficients. With few rows it often predicts worse than a task's mean."
        notes.append(advised(text, 'method="shrink" is safer.'))
    if len(fit.schema.sizes) < 5:
        notes.append(
            f"How much tasks differ was learnt from only {count(len(fit.schema.sizes), 'task')}. "
            "Check the predictions on more rows of the new tasks."
        )
    if not len(fit.index):
        notes.append("The fit has no predictor, so all rows of a task get the same prediction.")
    return notes
