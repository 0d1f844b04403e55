"""Which known tasks a new one resembles, and when its rows contradict what it was given."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip, count, listing
from metareg.describe.sections.common import task_names
from metareg.describe.sections.verdict import named
from metareg.design.schema import Schema
from metareg.models.new_task.adapted import AdaptedTasks, NovelModel
from metareg.models.new_task.similar import SimilarAdapted, SimilarAdaptedTasks
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Grid, Section
from metareg.report.wording import advised

METHOD = "a blend of the known tasks' models, weighted by how well each accounts for its rows"
_UNLIKE, _DOUBTFUL = 0.5, 0.1
_STANDS_OUT = 2.0  # times an equal share
_LISTED, _MOST_COLUMNS = 10, 60


def contradiction(fit: NovelModel) -> str:
    """The warning of the default method; empty if there is none to give."""
    found = list(fit.sample.contradicted)
    if not len(found):
        return ""
    if isinstance(fit, AdaptedTasks):
        whose = f"The rows of {clip(fit.schema.roles.task, 30)} {listing(fit.labels[found], 4)} contradict"
    else:
        whose = "The new task's rows contradict"
    return advised(
        f"{whose} the adapted model: what it leaves unexplained follows the predictors, or is far larger than in the "
        "known tasks. Its predictions and limits may be well off.",
        'method="similar" can use other predictors and slopes.'
        if fit.has_coef and not fit.schema.is_tied
        else "Add these rows to the data and fit again.",
    )


def _chance(value: float) -> str:
    return "over 99%" if value > 0.99 else f"{value:.0%}"


def _nearest(weights: Floats) -> Ints:
    """The known tasks that stand out, the nearest first. Among very few, none could have twice its share."""
    order, equal = np.argsort(-weights, kind="stable"), weights.sum() / len(weights)
    if np.exp(-(weights / weights.sum()) @ np.log(weights / weights.sum() + 1e-300)) < 0.7 * len(weights):
        return order[weights[order] > equal]
    return order[weights[order] > _STANDS_OUT * equal]


def finding(fit: SimilarAdapted) -> str:
    schema, weights, unlike = fit.schema, fit.found.similar[0], float(fit.found.unlike[0])
    known, task = count(len(weights), "known task"), clip(schema.roles.task, 30)
    if unlike > _UNLIKE:
        return f"It resembles none of the {known} (a chance of {_chance(unlike)}), so it rests mostly on its own rows."
    text = f"It is in keeping with the {known}, and these rows single out none of them."
    if len(nearest := _nearest(weights)):
        text = (
            f"Of the {known} it most resembles {task} {named(schema, nearest)}, which "
            f"{'holds' if len(nearest) == 1 else 'hold'} {_chance(weights[nearest].sum())} of the weight."
        )
    return text + (f" There is a chance of {_chance(unlike)} that it resembles none." if unlike > _DOUBTFUL else "")


def section(fit: SimilarAdapted) -> Section:
    weights, unlike = fit.found.similar[0], float(fit.found.unlike[0])
    order = np.argsort(-weights, kind="stable")
    names = task_names(fit.schema, order[: charts.MOST_ROWS - 1])
    rows = [
        [clip(name, 30), f"{weights[t]:.3f}"]
        for name, t in zip(names[:_LISTED], order, strict=False)
        if weights[t] > 5e-4
    ]
    if rest := len(weights) - len(rows):
        rows.append(
            [
                f"{rest:,} {'other' if rows else 'known'}{' task' if rest == 1 else ' tasks'}",
                f"{weights[order[-rest:]].sum():.3f}",
            ]
        )
    rows.append(["Like none of them", f"{unlike:.3f}"])
    caption = (
        "A weight is the chance that the new task's level, slopes and noise are drawn from near that task's. Equal "
        f"weights would be {1 / len(weights):.2g}."
    )
    draw = partial(_draw_weights, names, weights[order[: len(names)]], unlike, 1 / len(weights))
    legend = "The known tasks that the new one is most like. The dashed line is an equal share."
    chart = Chart("similar", legend, draw, charts.height(len(names) + 1))
    return Section("Tasks that it resembles", [Grid([clip(fit.schema.roles.task, 30), "Weight"], rows, caption), chart])


def _draw_weights(names: list[str], weights: Floats, unlike: float, equal: float, axes: Any) -> None:
    axes.barh(range(len(names) + 1), [*weights, unlike], height=0.6, color=[charts.BLUE] * len(names) + [charts.ORANGE])
    axes.axvline(equal, color=charts.INK, linewidth=0.9, linestyle="--")
    charts.name_rows([*names, "None of them"], axes)
    axes.set_xlabel("Weight")


def finding_of_many(fit: SimilarAdaptedTasks) -> str:
    strange = fit.labels[fit.found.unlike > _UNLIKE]
    if not len(strange):
        return "Each is in keeping with the known tasks."
    verb = "resembles" if len(strange) == 1 else "resemble"
    return f"Of them, {clip(fit.schema.roles.task, 30)} {listing(strange)} {verb} none of the known tasks."


def _likeness(schema: Schema, weights: Floats, unlike: float) -> str:
    if unlike > _UNLIKE:
        return "none"
    return named(schema, nearest, 3) if len(nearest := _nearest(weights)) else "no task above the others"


def section_of_many(fit: SimilarAdaptedTasks) -> Section:
    schema, found, task = fit.schema, fit.found, clip(fit.schema.roles.task, 20)
    order = np.argsort(-found.unlike * (found.unlike > _DOUBTFUL), kind="stable")[:REPORTED_ROWS]
    rows = [
        [clip(fit.labels[t], 16), f"{found.unlike[t]:.2f}", _likeness(schema, found.similar[t], found.unlike[t])]
        for t in order
    ]
    caption = "Unlike is the chance that a new task resembles none of the known ones."
    blocks: list[Block] = [Grid([task, "Unlike", "Resembles"], rows, caption, len(fit.labels), "similar", (0, 2))]
    top = order[: charts.MOST_ROWS]
    columns = np.sort(np.argsort(-found.similar[top].max(axis=0), kind="stable")[:_MOST_COLUMNS])
    names = list(fit.labels[top]), task_names(schema, columns)
    draw = partial(_draw_map, found.similar[np.ix_(top, columns)], *names, f"Known {task}")
    blocks.append(Chart("similar", "Each new task's weights over the known ones.", draw, charts.height(len(top)) + 0.6))
    return Section("Tasks that they resemble", blocks)


def _draw_map(weights: Floats, rows: list[Any], columns: list[str], label: str, axes: Any) -> None:
    image = axes.imshow(
        weights, cmap="Blues", vmin=0, vmax=max(weights.max(), 0.01), aspect="auto", interpolation="nearest"
    )
    charts.name_rows(rows, axes)
    charts.name_columns(columns, label, axes)
    axes.figure.colorbar(image, ax=axes, label="Weight", fraction=0.06).outline.set_visible(False)
