"""What a new task's fit says of itself."""

from functools import partial

import numpy as np

from metareg._words import clip, count, number
from metareg.describe.new_task import resemblance
from metareg.describe.sections.common import dropped, response_name
from metareg.describe.sections.family import quoted, ratio_name, response_facts, scale_name
from metareg.describe.sections.terms import in_reading_order, support_labels, term_labels
from metareg.models.new_task.adapted import Adapted, NovelModel
from metareg.models.new_task.similar import SimilarAdapted
from metareg.models.spats.adapt import SpatsAdapted
from metareg.models.spec import Call
from metareg.models.with_random import RandomAdapted
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary
from metareg.report.wording import Worded, advised, member

_METHODS = {
    "shrink": "the common model, moved towards these rows as far as the training tasks' variation warrants",
    "similar": resemblance.METHOD,
    "lasso": "a Lasso on the selected predictors alone, then least squares on what it kept",
}
_BOUND = member("linf_bound", "Theory's bound on the error (ℓ∞)")
_AMONG_RELATED = "the mean task's model, moved towards these rows along the ways in which the training tasks differ"


def not_converged(fit: NovelModel) -> str:
    if fit.method != "lasso":
        return "The new task's most likely coefficients were not reached, so its predictions may be off."
    return advised(
        "The new task's Lasso did not converge, so its choice of predictors may be off.", "Use a larger lam."
    )


def describe_adapted(fit: Adapted, call: Call, report: bool) -> Summary:
    schema, sample, model = fit.schema, fit.sample, fit.own
    task = "a new task" if sample.label is None else f"{clip(schema.roles.task, 30)} {clip(sample.label, 30)}"
    method = _AMONG_RELATED if isinstance(fit, SpatsAdapted) else _METHODS[fit.method]
    if isinstance(fit, RandomAdapted) and not fit.part.names:
        method = "the common model unchanged, since nothing in the model varies by task"
    elif isinstance(fit, RandomAdapted) and not fit.part.is_slope.any():
        method = "the common model, with its level moved towards these rows as far as the tasks' variation warrants"
    facts = [
        ("Rows", f"{sample.n:,}, with {count(len(schema.sizes), 'training task')} behind them"),
        ("Dropped", dropped(sample.census, sample.n)),
        *response_facts(schema, fit.family),
    ]
    if schema.intercept.present or model.intercept:
        scale = f" ({scale_name(fit.family)})" if scale_name(fit.family) else ""
        where = ", where every predictor is 0" if len(fit.index) else ""
        facts.append(("Intercept", f"{number(model.intercept, 4)}{scale}{where}"))
    if fit.method == "lasso":
        facts += [(Worded("lambda", "Penalty (λ)"), number(model.lam)), (_BOUND, _bound(fit))]
    finding = f"A model of {response_name(schema)} for {task}, from {count(sample.n, 'row')}. It is {method}."
    if fit.method == "lasso" and len(fit.index) and not model.coef.any():
        finding += " It kept no predictor, so every row gets the same prediction."
    sections = [Section("Coefficients", _coefficient_blocks(fit)), Section("Fit", [Facts(facts)])]
    if isinstance(fit, SimilarAdapted):
        finding = (
            f"A model of {response_name(schema)} for {task}, from {count(sample.n, 'row')}. {resemblance.finding(fit)}"
        )
        sections.insert(0, resemblance.section(fit))
        facts.append(("Method", method))
        if fit.family.linear:
            facts.append(("Residual SD", f"about {number(np.sqrt(fit.found.noise[0]))}"))
    methods = f"The model for {task} was fitted to {count(sample.n, 'row')} with {call.software}, as {method}."
    return Summary(
        f"Adapted fit: {response_name(schema)} in {task}",
        f'{call}.adapt(rows, method="{fit.method}")',
        finding,
        sections,
        _notes(fit),
        methods,
    )


def warned_of(fit: NovelModel) -> list[str]:
    return list(filter(None, ["" if fit.own.converged else not_converged(fit), resemblance.contradiction(fit)]))


def _bound(fit: Adapted) -> str:
    if fit.own.linf_bound is None or fit.own.gamma is None:
        return "none: the Lasso kept no predictor"
    state = "if the penalty is large enough" if fit.own.gamma > 0 else "which does not apply"
    return f"{number(fit.own.linf_bound)} on the fitted scale, {state} (incoherence {number(fit.own.gamma, 2)})"


def _coefficient_blocks(fit: Adapted) -> list[Block]:
    table, ratio = fit.tidy(0.95), ratio_name(fit.family)
    if not len(table):
        return []
    k = len(fit.index)  # any further rows are random slopes with no common part
    strength = np.abs(table["estimate"] / table["std_error"].fillna(1)).fillna(0).to_numpy()[:k]
    order = in_reading_order(fit.schema, fit.index, np.argsort(-strength, kind="stable"))[:REPORTED_ROWS]
    top, extra = table.iloc[np.r_[order, k : len(table)]], list(map(str, table["term"][k:]))
    labels, short = support_labels(fit.schema, fit.index), term_labels(fit.schema, fit.index[order], short=True) + extra
    names = [labels[at] for at in order] + extra
    shown = ["estimate", *(["lower", "upper"] if top["lower"].notna().any() else []), "common"]
    figures = top[shown].to_numpy()
    rows = [[clip(name), *quoted(fit.family, values)] for name, values in zip(names, figures, strict=True)]
    header = ["", (ratio or "estimate").capitalize(), *map(str.capitalize, shown[1:])]
    limits = "Limits are 95%. " if "lower" in shown else ""
    top, kind = top.iloc[: charts.MOST_ROWS], charts.ratio_intervals if ratio else charts.intervals
    middle, low, high = top[["estimate", "lower", "upper"]].to_numpy().T
    what = ratio or "coefficient"
    draw = partial(kind, short[: len(top)], middle, low, high, np.zeros(len(top), bool), what.capitalize())
    return [
        Grid(header, rows, f"{limits}Common is the training tasks' {what}.", len(table)),
        Chart("coef", f"The new task's {what}s, in the data's units. {limits}".strip(), draw, charts.height(len(top))),
    ]


def _notes(fit: Adapted) -> list[str]:
    if not fit.has_coef:
        return [*warned_of(fit), advised("A kernel fit has no coefficients.", "So coef is None: use predict.")]
    notes: list[str] = warned_of(fit)
    if fit.method == "lasso":
        text = (
            "This method ignores the common coefficients. With few rows it often predicts worse than the task's mean."
        )
        if fit.own.variation is not None and fit.own.variation.from_first_release:
            text += " Its limits ignore its own selection."
        notes.append(advised(text, 'method="shrink" is safer.'))
    elif len(fit.schema.sizes) < 5:
        notes.append(
            f"How much tasks differ was learnt from only {count(len(fit.schema.sizes), 'task')}. "
            "Check the predictions on more rows of the new task."
        )
    if (
        not len(fit.index)
        and not fit.schema.recipe.offsets
        and not (fit.schema.random and fit.schema.random.has_slopes)
    ):
        notes.append(advised("The model has no predictor, so every row gets the same prediction.", 'Try lam="cv".'))
    return notes
