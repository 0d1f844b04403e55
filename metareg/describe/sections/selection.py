"""The parts of a summary that read the same for every model that selects predictors."""

from functools import partial

import numpy as np
import pandas as pd

from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import keeps_all, response_name, share, unit_name
from metareg.describe.sections.family import quoted, ratio_name, scale_name
from metareg.describe.sections.relations import support_blocks
from metareg.describe.sections.terms import are_levels, in_reading_order, support_labels, term_labels, term_names
from metareg.describe.sections.verdict import covariance_line
from metareg.design.table.values import key
from metareg.models.meta.fitted import MetaFitted
from metareg.models.sparse import SparseFitted
from metareg.models.spats.support import is_quick
from metareg.report import charts
from metareg.report.summary import PRINTED_ROWS, REPORTED_ROWS, Block, Chart, Grid, Section, Text
from metareg.report.wording import Worded, advised, join, member

GAMMA = member("gamma", "Incoherence (γ)")
# From this correlation on, one predictor holds four fifths of another's variance.
_CLOSE = 0.9
_FEW_TASKS = 5
FEW_DF = 2.5  # below this, 95% limits are nearly twice as wide as the error suggests, or more
_MOST_PRINTED = 30  # tasks or predictors, up to which SPATS takes a second or two


def by_strength(fit: SparseFitted) -> Ints:
    """Positions in the support, by the size of the effect of one standard deviation."""
    index, coef = fit.common
    return np.argsort(-np.abs(coef * fit.spread.sd[index]), kind="stable")


def coefficient_blocks(fit: SparseFitted, penalised: str | None) -> list[Block]:
    """``penalised`` heads a column for ``coef``, where that is not the refit."""
    if not len(fit.common[0]):
        return [Text("Nothing was selected.")]
    order = in_reading_order(fit.schema, fit.common[0], by_strength(fit))[:REPORTED_ROWS]
    top, index, ratio = fit.tidy(0.95).iloc[order], fit.common[0][order], ratio_name(fit.family)
    columns = {penalised: top["estimate"], "Refit": top["refit"]} if penalised else {"Estimate": top["estimate"]}
    columns["Std. err."] = top["std_error"]
    figures = [[number(value) for value in column] for column in columns.values()]
    as_quoted = ({ratio.capitalize(): top["refit"]} if ratio else {}) | {"Lower": top["lower"], "Upper": top["upper"]}
    figures += [quoted(fit.family, column) for column in as_quoted.values()]
    columns |= as_quoted
    header, labels = ["", *columns], support_labels(fit.schema, fit.common[0])
    if has_sd := len(fit.schema.sizes) > 1 and top["task_sd"].notna().any() and not _share_a_variance(fit):
        figures.append(["" if np.isnan(sd) else number(sd) for sd in top["task_sd"]])
        header.append("Task SD")
    rows = [
        [clip(labels[at], 160) + (" ?" if doubt else ""), *cells]
        for at, doubt, *cells in zip(order, top["unclear"], *figures, strict=True)
    ]
    caption = _table_caption(fit, bool(penalised), has_sd, bool(top["unclear"].any()))
    shown = slice(charts.MOST_ROWS)
    # A long factor must not push out of sight the few terms that the headline names.
    whole = len(rows) <= 4 * PRINTED_ROWS and fit.schema.terms[index].nunique() <= PRINTED_ROWS
    table = Grid(header, rows, caption, len(fit.common[0]), whole=whole)
    return [table, _coefficient_chart(fit, top.iloc[shown], index[shown])]


def _share_a_variance(fit: SparseFitted) -> bool:
    """Whether several slopes have one SD, which the random effects' table then gives once."""
    part = getattr(fit, "random", None)
    return part is not None and part.model.pattern.shared > 1


def clear_in_sample(fit: SparseFitted) -> Bools:
    """The support's terms whose average effect in these tasks is clear, though their common effect is not."""
    found = fit.in_sample if isinstance(fit, MetaFitted) else None
    if found is None:
        return np.zeros(len(fit.common[0]), dtype=bool)
    return fit.unclear & ~found.unclear(len(fit.schema.names), fit.kept)


def in_sample_sections(fit: MetaFitted) -> list[Section]:
    """Only where the rows show more than the tasks do."""
    if not clear_in_sample(fit).any() or (found := fit.in_sample) is None:
        return []
    order = in_reading_order(fit.schema, fit.common[0], by_strength(fit))[:REPORTED_ROWS]
    labels, doubts = support_labels(fit.schema, fit.common[0]), found.unclear(len(fit.schema.names), fit.kept)
    half = found.half_width(0.95)
    figures = np.column_stack([found.estimate, found.error, found.estimate - half, found.estimate + half])
    rows = [[clip(labels[at]) + " ?" * bool(doubts[at]), *map(number, figures[at])] for at in order]
    caption = (
        "Errors and 95% limits come from the rows, which are taken to be independent but may differ in noise. A task"
        " counts by how much the predictor varies in it."
    )
    if doubts.any():
        caption += " ? marks a term with no clear average effect."
    grid = Grid(["", "Estimate", "Std. err.", "Lower", "Upper"], rows, caption, len(labels), "infer()")
    return [Section(f"On average in these {len(fit.schema.sizes):,} tasks", [grid])]


def _table_caption(fit: SparseFitted, penalised: bool, has_sd: bool, has_doubts: bool) -> str:
    selected = len(fit.selected) > 0
    sentences: list[str] = []
    if ratio := ratio_name(fit.family):
        sentences.append(f"Estimates are changes in the {scale_name(fit.family)}; limits are for the {ratio}.")
    whose = "are those of the unpenalised refit, and " if penalised else ""
    source = (
        f"come from leaving out one {unit_name(fit.schema)} at a time"
        if fit.errors == "task"
        else "assume that the model is right"
    )
    sentences.append(f"Errors and 95% limits {whose}{source}.")
    if selected:
        advice = "infer() gives tests that allow for the selection." if isinstance(fit, MetaFitted) else ""
        sentences.append(advised("They take the selection as given, so there are no p-values.", advice))
    if has_sd:
        sentences.append("Task SD estimates how much the slope varies by task; chance alone can put it above 0.")
    if has_doubts:
        allowed = "the search among predictors" if selected else "the number of terms"
        once = f", once {allowed} is allowed for" if len(fit.schema.names) > 1 else ""
        sentences.append(f"? marks a term with no clear common effect{once}.")
    return join(*sentences)


def _coefficient_chart(fit: SparseFitted, top: pd.DataFrame, index: Ints) -> Chart:
    levels, ratio = are_levels(fit.schema, index), ratio_name(fit.family)
    units = np.where(levels, 1.0, fit.spread.sd[index])
    middle, low, high = top[["refit", "lower", "upper"]].to_numpy().T * units
    label = ratio.capitalize() if ratio else f"Change in {clip(response_name(fit.schema), 20)}"
    if levels.all():
        step = "of each level, against its reference"
    elif levels.any():
        step = "of one standard deviation of each number, and of each level against its reference"
    else:
        step, label = "of one standard deviation of each predictor", f"{label} for one SD"
    caption = f"The unpenalised effect {step}, with 95% limits."
    if top["unclear"].any():
        caption += " Hollow orange points have no clear common effect."
    names, kind = term_labels(fit.schema, index, short=True), charts.ratio_intervals if ratio else charts.intervals
    draw = partial(kind, names, middle, low, high, top["unclear"].to_numpy(), label)
    return Chart("coef", caption, draw, charts.height(len(top)))


def why_none(fit: SparseFitted) -> str:
    """Why a figure of the selected predictors is missing, when there are none."""
    return "none: no selection took place" if keeps_all(fit.schema) else "none: nothing was selected"


def gamma_fact(fit: SparseFitted) -> tuple[str, str]:
    found = fit.incoherence
    if found is None:
        return GAMMA, why_none(fit)
    if found.gamma is None:
        return GAMMA, "none: the selected predictors are collinear"
    if not len(found.rivals):
        return GAMMA, "1, as no predictor was left out that could be mistaken for a selected one"
    value, most = number(found.gamma, 2), listing(term_labels(fit.schema, found.rivals[:3], short=True))
    if found.gamma > 0:
        meaning = "It is above 0, so the Lasso can tell the predictors left out from those selected, given enough rows."
    else:
        meaning = (
            "It is not above 0, so the theory does not promise that the Lasso can tell those selected from the rest."
        )
    return GAMMA, Worded(
        f"{value} (incoherence; the theory needs more than 0); most overlap: {most}", f"{value}. {meaning}"
    )


def rival_blocks(fit: SparseFitted) -> list[Block]:
    found = fit.incoherence
    if found is None or not len(found.rivals):
        return []
    rivals, partners = (term_labels(fit.schema, index, short=True) for index in (found.rivals, found.partners))
    rows = [
        [clip(rival, 30), number(total), clip(partner, 30), f"{correlation:.2f}"]
        for rival, total, partner, correlation in zip(rivals, found.sums, partners, found.correlations, strict=True)
    ]
    caption = (
        "Overlap is the sum of the absolute coefficients when an unselected predictor is regressed on the "
        "selected ones. γ is 1 less the largest. From 1 on, the Lasso can take that predictor in by mistake."
    )
    draw = partial(charts.bars, rivals, found.sums, 1.0, "Overlap with the selected predictors")
    return [
        Grid(["Not selected", "Overlap", "Most like", "Correlation"], rows[:6], caption, left=(0, 2)),
        Chart("gamma", "The unselected predictors that overlap most.", draw, charts.height(len(rows))),
    ]


def support_notes(fit: SparseFitted) -> list[str]:
    """Rivals to the support, and terms that the tasks cannot vouch for."""
    return [*_gamma_notes(fit), *_doubt_notes(fit)]


def _doubt_notes(fit: SparseFitted) -> list[str]:
    schema, refit, order = fit.schema, fit.refit, by_strength(fit)
    index, tasks, by_task = fit.common[0], refit.df + 1, fit.errors == "task"
    unknown = np.isnan(refit.error)
    notes: list[str] = _one_task_notes(fit, order[(refit.one_task & ~unknown)[order]])
    if by_task and tasks >= _FEW_TASKS:
        notes += _rough_notes(fit, order[((refit.term_df < FEW_DF) & ~refit.one_task & ~unknown)[order]])
    terms = schema.terms[index]
    doubtful = fit.unclear & ~unknown & ~terms.isin(terms[~fit.unclear])
    if doubtful.any():
        names = term_names(schema, index[order[doubtful[order]]], whole=True)
        basis = f"With {count(tasks, 'task')}" if by_task else "With these data"
        search = " and a search among predictors" if len(fit.selected) and len(schema.names) > 1 else ""
        where = " in new tasks" if clear_in_sample(fit).any() else ""
        notes.append(
            f"No clear common effect{where} for {listing(names)}. {basis}{search}, chance could give such"
            f" {'an estimate' if doubtful.sum() == 1 else 'estimates'}. That does not show that there is no effect."
        )
    if unknown.any() and (tasks > 1 or not by_task):
        cause = ", or informed by one task alone" if by_task else ""
        notes.append(
            f"No errors for {listing(term_names(schema, index[unknown]))}: collinear with other terms in the"
            f" model{cause}. Drop or merge such terms."
        )
    if by_task and len(index) and len(schema.sizes) > 1 and tasks < _FEW_TASKS:
        text = (
            f"Only {count(tasks, 'task informs', 'tasks inform')} the slopes, so task-level errors are rough. "
            "More tasks would help more than more rows."
        )
        advice = 'errors="model" gives limits from the rows, if the model is right.'
        notes.append(advised(text, advice if hasattr(fit.spec, "errors") else ""))
    return notes


def _rough_notes(fit: SparseFitted, places: Ints) -> list[str]:
    """Why the strongest of these terms has limits that are far wider than its error suggests."""
    schema, refit = fit.schema, fit.refit
    if not len(places) or refit.leader is None or refit.leader_share is None:
        return []
    at, names = places[0], term_labels(schema, fit.common[0][places], short=True)
    unit = schema.groupings[schema.unit]
    others = f" The like goes for {listing(names[1:], 3)}." if len(places) > 1 else ""
    return [
        f"The limits for {clip(names[0], 30)} are wide because {clip(unit.name, 20)}"
        f" {clip(key(unit.labels[refit.leader[at]]), 20)} holds {share(refit.leader_share[at])} of what is"
        f" known of it, which leaves {number(refit.term_df[at], 2)} degrees of freedom. With so few, they change"
        f" much with the other predictors in the model.{others}"
    ]


def _one_task_notes(fit: SparseFitted, places: Ints) -> list[str]:
    schema, refit = fit.schema, fit.refit
    if not len(places) or len(schema.sizes) < 2 or refit.leader is None or refit.leader_share is None:
        return []
    notes, unit = [], schema.groupings[schema.unit]
    for task in pd.unique(refit.leader[places])[:2]:
        own = places[refit.leader[places] == task]
        names, least = term_labels(schema, fit.common[0][own], short=True), refit.leader_share[own].min()
        subject, held = ("effect", "rests") if len(own) == 1 else ("effects", "rest")
        notes.append(
            f"The {subject} of {listing(names, 4)} {held} on {clip(unit.name, 20)}"
            f" {clip(key(unit.labels[task]), 20)}, which holds"
            f" {'' if len(own) == 1 else 'at least '}{share(least)} of what is known. Other tasks may differ."
        )
    return notes


def _gamma_notes(fit: SparseFitted) -> list[str]:
    found = fit.incoherence
    if found is None or found.gamma is None:
        return []
    if (close := np.abs(found.correlations) >= _CLOSE).any():
        text = (
            f"Correlated predictors can stand in for selected ones: {_pairs(fit, close)}. Read the selection as one"
            " of several that fit."
        )
        return [advised(text, "stability() shows which choices hold.")]
    if found.gamma > 0:
        return []
    rivals = listing(term_labels(fit.schema, found.rivals[found.sums >= 1 - 1e-9], short=True), 3)
    text = (
        f"The selected predictors, taken together, overlap with {rivals} by more than the Lasso's theory allows, so"
        " other data may give a somewhat different selection."
    )
    if (chance := _gamma_by_chance(fit)) < 0.5:
        text += f" At this size the measure is pessimistic: independent predictors would score about {chance:.1f}."
    return [advised(text, "stability() shows which choices hold.")]


def _pairs(fit: SparseFitted, chosen: np.ndarray) -> str:
    found = fit.incoherence
    assert found is not None
    rivals, partners = (term_labels(fit.schema, index[chosen], short=True) for index in (found.rivals, found.partners))
    correlations: Floats = found.correlations[chosen]
    pairs = [
        f"{clip(rival, 18)} (r = {r:.2f} with {clip(partner, 18)})"
        for rival, partner, r in zip(rivals, partners, correlations, strict=True)
    ]
    return listing(pairs, 3)


def _gamma_by_chance(fit: SparseFitted) -> float:
    """From the expected largest overlap of independent predictors: k half-normal terms, and the most of p such sums."""
    k, p = len(fit.selected), max(int(fit.candidates.sum()), 2)
    return float(1 - (0.8 * k + 0.6 * np.sqrt(2 * k * np.log(p))) / np.sqrt(max(fit.schema.n_free - k, 1)))


def _all_kept(fit: SparseFitted) -> bool:
    return bool(np.isin(fit.common[0], fit.schema.keep).all())


def covariance_facts(fit: SparseFitted, varying: bool = False) -> list[tuple[str, str]]:
    """Printed only. Size alone decides whether to wait for SPATS, so that a fit always prints the same."""
    k, n_tasks = len(fit.common[0]), len(fit.schema.sizes)
    if not k or n_tasks < 2:
        return []
    if _all_kept(fit):
        line = "no relation is learned, as SPATS leaves out the terms that are always kept"
    elif max(k, n_tasks) > _MOST_PRINTED or not is_quick(fit.schema, k):
        where = "the report or fit.task_cov" if is_quick(fit.schema, k) else "fit.task_cov"
        line = f"too slow to learn for printing at this size; {where} says which tasks are related"
    elif fit.relations_at_hand:
        line = covariance_line(fit.relations, fit.schema, varying)
    else:
        line = "none, as the fit holds no rows; run fit_spats on the support"
    return [(Worded("task_cov"), Worded(line))]


def relations_section(fit: SparseFitted, varying: bool = False) -> list[Section]:
    """The report's section on related tasks: SPATS on the support, where that is quick or already done.

    ``varying`` says that the summary has found a slope to vary by task.
    """
    index, schema = fit.common[0], fit.schema
    if not len(index) or len(schema.sizes) < 2:
        return []
    meaning = "The task covariance says which tasks' slopes depart from the common ones in the same way."
    blocks: list[Block]
    if _all_kept(fit):
        text = f"{meaning} It is learned from selected predictors, and the model has only those that are always kept."
        blocks = [Text(advised(text, "fit_spats without keep relates the tasks by them."))]
    elif fit.relations_at_hand:
        blocks = [Text(meaning), *support_blocks(fit.relations, fit, varying)]
    elif fit.table is None:
        text = f"{meaning} It is left out, because the fit holds no rows."
        blocks = [Text(advised(text, "Run fit_spats on the selected predictors."))]
    else:
        text = (
            f"{meaning} It is left out, because it would be slow for {count(len(schema.sizes), 'task')} and "
            f"{count(len(index), 'predictor')}."
        )
        blocks = [Text(advised(text, "To have it here, ask for fit.task_cov before writing the report."))]
    return [Section("Which tasks are related", blocks, printed=False)]
