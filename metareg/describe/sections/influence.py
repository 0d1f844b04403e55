"""The report's section on the tasks and rows that the common slopes depend on most."""

from dataclasses import replace

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.describe.sections.common import task_names
from metareg.describe.sections.family import quoted, ratio_name
from metareg.describe.sections.rows import FittedRows
from metareg.describe.sections.terms import support_labels
from metareg.inference.influence import Influence, Omissions, suspect_rows
from metareg.models.sparse import SparseFitted
from metareg.models.with_random import RandomFitted
from metareg.models.working import Working
from metareg.report.summary import Grid, Section, Text

_LISTED = 3
_MOST_WORK = 2e9  # rows times the square of the slopes: a few seconds
_SOLID = 3  # standard errors from zero; a smaller slope is halved by many a row


def influence_sections(rows: FittedRows) -> list[Section]:
    fit, title = rows.fit, "What the slopes depend on most"
    index = fit.linear.index
    if isinstance(fit, RandomFitted):
        index = index[~fit.mixed.aliased[len(fit.mixed.coef) - len(index) :]]
    index = index[~fit.spread.constant[index]]
    schema, k = fit.schema, len(index)
    if not k or schema.n - schema.intercept.count(len(schema.sizes)) < k + 2:
        return []
    if schema.n * k**2 > _MOST_WORK:
        return [Section(title, [Text("Left out, because it would be slow for so many predictors.")], printed=False)]
    plain = Working(fit.design, rows.response, rows.weights)
    working, X = getattr(fit, "working", None) or _with_random_effects(rows, plain), rows.columns(index)
    columns = working.transform(X)
    level = [] if working.level is None else [working.level]
    influence = Influence(np.column_stack([*level, columns]), working.response, k)
    by_row = influence.of_rows(suspect_rows(plain.transform(X), rows.pearson), working.transform)
    listed = by_row.at[:_LISTED]
    task, places = clip(schema.roles.task, 20), task_names(schema, rows.tasks[listed])
    names = [
        f"Row {clip(row, 20)}, in {task} {clip(place, 20)}"
        for row, place in zip(fit.design.index[listed], places, strict=True)
    ]
    found = [(names, by_row)]
    if len(schema.sizes) > 2:
        by_task = influence.of_tasks(rows.tasks)
        found.insert(0, ([f"{task} {clip(name, 20)}" for name in task_names(schema, by_task.at[:_LISTED])], by_task))
    return [Section(title, _blocks(rows, influence, index, found), printed=False)]


def _with_random_effects(rows: FittedRows, plain: Working) -> Working:
    fit = rows.fit
    if not isinstance(fit, RandomFitted):
        return plain
    unit = fit.schema.mean_weight if fit.family.linear else 1.0
    return replace(plain, Z=fit.mixed_rows().Z, variances=fit.mixed.variances.times(unit))


def _blocks(
    rows: FittedRows, influence: Influence, index: Ints, found: list[tuple[list[str], Omissions]]
) -> list[Text | Grid]:
    family, estimate = rows.fit.family, _reported(rows, influence, index)
    found = [(names, replace(each, without=each.without - influence.estimate + estimate)) for names, each in found]
    labels, noise = support_labels(rows.fit.schema, index), _noise(rows, influence)
    solid = np.abs(estimate) > _SOLID * noise * influence.scale
    table, warnings = [], []
    for names, omissions in found:
        for name, without in zip(names, omissions.without, strict=False):
            left = np.nan_to_num(without) / np.where(estimate == 0, 1, estimate)
            fragile = solid & (left < 0.5)
            moves = np.nan_to_num(np.abs(without - estimate) / influence.scale)
            at = int(np.argmax(np.where(fragile, np.inf, moves)))
            before, after = quoted(family, [estimate[at], without[at]])
            if before != after:
                table.append([name, clip(labels[at], 80), before, "none" if np.isnan(without[at]) else after])
            if fragile.any():
                warnings.append(f"{name} accounts for {_part(left[at])} of the effect of {clip(labels[at], 40)}.")
    sentence = " ".join(warnings[:3])
    if not warnings and solid.any() and _none_halves(estimate, solid, found):
        unit = "task or row" if len(found) > 1 else "row"
        sentence = f"No single {unit} accounts for half of any slope that is well away from zero."
    pooled = "" if isinstance(rows.fit, RandomFitted) else ", with one slope for all tasks"
    caption = (
        f"The {ratio_name(family) or 'slope'} that moves most when one task or row is left out. Figures are for an"
        f" unpenalised fit of the same predictors{pooled}; any variances stay as they are. Rows are named as in the"
        " data."
    )
    grid = Grid(["Left out", "Predictor", "With", "Without"], table, caption, left=(0, 1))
    if not table:
        return [Text("No slope moves in its first three digits when one task or row is left out.")]
    return [Text(sentence), grid] if sentence else [grid]


def _reported(rows: FittedRows, influence: Influence, index: Ints) -> Floats:
    """Outside the Gaussian family least squares gives the moves, but not quite the likelihood's own estimates."""
    fit = rows.fit
    if fit.family.linear or not isinstance(fit, RandomFitted):
        return influence.estimate
    estimate = fit.refit.estimate if isinstance(fit, SparseFitted) else fit.linear.common
    return estimate[np.isin(fit.linear.index, index)]


def _noise(rows: FittedRows, influence: Influence) -> float:
    schema = rows.fit.schema
    spare = schema.n - schema.intercept.count(len(schema.sizes)) - influence.k
    return float(np.sqrt(influence.residuals @ influence.residuals / spare))


def _none_halves(estimate: Floats, solid: np.ndarray, found: list[tuple[list[str], Omissions]]) -> bool:
    without = np.vstack([omissions.without for _, omissions in found])
    return bool((np.nan_to_num(without[:, solid]) / estimate[solid] >= 0.5).all())


def _part(left: float) -> str:
    return "over half" if left > 0 else "all"
