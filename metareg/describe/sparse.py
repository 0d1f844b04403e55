"""The parts of a summary that read the same for every model that selects predictors."""

from functools import partial

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe.common import response_name
from metareg.describe.relations import support_blocks
from metareg.models.sparse import SparseFitted
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Grid, Section, Text


def by_strength(fit: SparseFitted) -> Ints:
    """Positions in the support, by the size of the effect of one standard deviation."""
    index, coef = fit.common
    return np.argsort(-np.abs(coef * fit.spread.sd[index]), kind="stable")


def coefficient_blocks(fit: SparseFitted, penalised: str | None) -> list[Block]:
    """``penalised`` heads a column for ``coef``, where that is not the refit."""
    if not len(fit.common[0]):
        return [Text("Nothing was selected.")]
    order = by_strength(fit)
    top = fit.tidy(0.95).iloc[order[:REPORTED_ROWS]]
    columns = {penalised or "Estimate": "estimate", **({"Refit": "refit"} if penalised else {})}
    columns |= {"Std. err.": "std_error", "Lower": "lower", "Upper": "upper", "Task SD": "task_sd"}
    rows = [
        [f"{clip(term)} ?" if doubt else clip(term), *map(number, values)]
        for term, values, doubt in zip(top["term"], top[list(columns.values())].to_numpy(), top["unclear"], strict=True)
    ]
    whose = "are the least-squares refit's; they " if penalised else ""
    caption = (
        f"Errors and 95% limits {whose}leave out one task at a time. They are conditional on the support, so there "
        "are no p-values. Task SD is how much the slope varies by task."
    )
    if top["unclear"].any():
        caption += " ? marks a term with no clear common effect, once the search among predictors is allowed for."
    top = top.iloc[: charts.MOST_ROWS]
    middle, low, high = top[["refit", "lower", "upper"]].to_numpy().T * fit.spread.sd[fit.common[0][order[: len(top)]]]
    label = f"Change in {clip(response_name(fit.schema), 20)} for one SD"
    draw = partial(charts.intervals, list(top["term"]), middle, low, high, top["unclear"].to_numpy(), label)
    legend = "The least-squares effect of one standard deviation of each predictor, with 95% limits."
    if top["unclear"].any():
        legend += " Hollow orange points have no clear common effect."
    return [Grid(["", *columns], rows, caption, len(order)), Chart("coef", legend, draw, charts.height(len(top)))]


def gamma_fact(fit: SparseFitted) -> tuple[str, str]:
    found, names = fit.incoherence, fit.schema.names
    if found is None:
        return "gamma", "none: nothing was selected"
    if found.gamma is None:
        return "gamma", "none: the selected predictors are collinear"
    nearest = f"; nearest to standing in: {listing(names[found.rivals[:3]])}" if len(found.rivals) else ""
    return "gamma", f"{number(found.gamma, 2)} (incoherence; the theory needs more than 0){nearest}"


def rival_blocks(fit: SparseFitted) -> list[Block]:
    found, names = fit.incoherence, fit.schema.names
    if found is None or not len(found.rivals):
        return []
    rows = [
        [clip(names[rival]), number(total), clip(names[partner]), f"{correlation:.2f}"]
        for rival, total, partner, correlation in zip(
            found.rivals, found.sums, found.partners, found.correlations, strict=True
        )
    ]
    caption = (
        "Overlap is the sum of the absolute coefficients when an unselected predictor is regressed on the "
        "selected ones. γ is 1 less the largest. From 1 on, the Lasso can mistake that predictor for a true one."
    )
    draw = partial(charts.bars, list(names[found.rivals]), found.sums, 1.0, "Overlap with the support")
    return [
        Grid(["Not selected", "Overlap", "Most like", "Correlation"], rows[:6], caption, left=(0, 2)),
        Chart(
            "gamma", "The predictors that come closest to standing in for the support.", draw, charts.height(len(rows))
        ),
    ]


def support_notes(fit: SparseFitted) -> list[str]:
    """Rivals to the support, and terms that the tasks do not agree on."""
    names, tasks = fit.schema.names[fit.common[0]], fit.refit.df + 1
    notes = _gamma_notes(fit)
    unknown = np.isnan(fit.refit.error)
    if (doubtful := fit.unclear & ~unknown).any():
        order = by_strength(fit)
        notes.append(
            f"No clear common effect for {listing(names[order[doubtful[order]]])}: the slope varies by task, or is "
            f"too uncertain, for {count(tasks, 'task')} to fix its sign. See task_coef, or collect more tasks."
        )
    if unknown.any() and tasks > 1:
        notes.append(
            f"No errors for {listing(names[unknown])}: collinear with other terms in the model, or informed by "
            "one task alone. Drop or merge such terms."
        )
    if len(names) and len(fit.schema.sizes) > 1 and tasks < 5:
        notes.append(
            f"Only {count(tasks, 'task informs', 'tasks inform')} the slopes, so task-level errors are rough. "
            "More tasks would help more than more rows."
        )
    return notes


def _gamma_notes(fit: SparseFitted) -> list[str]:
    found, names = fit.incoherence, fit.schema.names
    if found is None or found.gamma is None:
        return []
    close = np.abs(found.correlations) >= 0.9
    threats = (found.sums >= 1 - 1e-9) | close
    if not threats.any():
        return []
    pairs = [
        f"{clip(names[rival], 18)} (r = {r:.2f} with {clip(names[partner], 18)})"
        for rival, partner, r in zip(
            found.rivals[threats], found.partners[threats], found.correlations[threats], strict=True
        )
    ]
    note = (
        f"Correlated predictors can stand in for selected ones: {listing(pairs, 3)}. Read the support as one "
        "of several sets that fit; stability() shows which choices hold."
    )
    # The expected largest row sum for independent predictors: k half-normal terms, and the most of p such sums.
    k, p = len(fit.selected), max(int(fit.candidates.sum()), 2)
    chance = 1 - (0.8 * k + 0.6 * np.sqrt(2 * k * np.log(p))) / np.sqrt(max(fit.schema.n_free - k, 1))
    if chance < 0.5:
        note += f" With this few rows gamma is pessimistic: independent predictors would show about {chance:.1f}."
    return [note]


def relations_section(fit: SparseFitted) -> list[Section]:
    """The report's section on related tasks: SPATS on the support, where that is quick or already done."""
    index, schema = fit.common[0], fit.schema
    if not len(index) or len(schema.sizes) < 2:
        return []
    blocks: list[Block]
    if fit.relations_at_hand:
        blocks = support_blocks(fit.relations, schema)
    elif fit.table is None:
        blocks = [Text("Left out, because the fit holds no rows. Run fit_spats on the selected predictors.")]
    else:
        blocks = [
            Text(
                f"Left out, because it would be slow for {count(len(schema.sizes), 'task')} and "
                f"{count(len(index), 'predictor')}. To have it here, ask for fit.task_cov before writing the report."
            )
        ]
    return [Section("Which tasks are related", blocks, printed=False)]
