"""What a new task's fit says of itself."""

from functools import partial

import numpy as np

from metareg._words import clip, count, number
from metareg.describe.common import dropped, response_name
from metareg.models.novel import Adapted
from metareg.models.spats.novel import SpatsAdapted
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary

NOT_CONVERGED = "The new task's Lasso did not converge, so its choice of predictors may be off. Use a larger lam."
_METHODS = {
    "shrink": "the common model, moved towards these rows as far as the training tasks' variation warrants",
    "lasso": "a Lasso on the common support alone, then least squares on what it kept",
}
_AMONG_RELATED = "the mean task's model, moved towards these rows along the ways in which the training tasks differ"


def describe_adapted(fit: Adapted, call: Call, report: bool) -> Summary:
    schema, sample, model = fit.schema, fit.sample, fit.own
    task = "a new task" if sample.label is None else f"{clip(schema.roles.task, 30)} {clip(sample.label, 30)}"
    method = _AMONG_RELATED if isinstance(fit, SpatsAdapted) else _METHODS[fit.method]
    facts = [
        ("Rows", f"{sample.n:,}, with {count(len(schema.sizes), 'training task')} behind them"),
        ("Dropped", dropped(sample.census, sample.n)),
        ("Intercept", number(model.intercept, 4)),
    ]
    if fit.method == "lasso":
        facts += [("lambda", number(model.lam)), ("linf_bound", _bound(fit))]
    finding = f"A model of {response_name(schema)} for {task}, from {count(sample.n, 'row')}. It is {method}."
    methods = f"The model for {task} was fitted to {count(sample.n, 'row')} with {call.software}, as {method}."
    return Summary(
        f"Adapted fit: {response_name(schema)} in {task}",
        f'{call}.adapt(rows, method="{fit.method}")',
        finding,
        [Section("Coefficients", _coefficient_blocks(fit)), Section("Fit", [Facts(facts)])],
        _notes(fit),
        methods,
    )


def _bound(fit: Adapted) -> str:
    if fit.own.linf_bound is None or fit.own.gamma is None:
        return "none: the Lasso kept no predictor"
    state = "if lambda is large enough" if fit.own.gamma > 0 else "which does not apply"
    return f"{number(fit.own.linf_bound)} on the fitted scale, {state} (gamma = {number(fit.own.gamma, 2)})"


def _coefficient_blocks(fit: Adapted) -> list[Block]:
    if not len(fit.index):
        return []
    table = fit.tidy(0.95)
    strength = np.abs(table["estimate"] / table["std_error"].fillna(1)).fillna(0)
    top = table.iloc[np.argsort(-strength.to_numpy(), kind="stable")[:REPORTED_ROWS]]
    shown = ["estimate", *(["lower", "upper"] if top["lower"].notna().any() else []), "common"]
    rows = [[str(term), *map(number, values)] for term, values in zip(top["term"], top[shown].to_numpy(), strict=True)]
    limits = "Limits are 95%. " if "lower" in shown else ""
    top = top.iloc[: charts.MOST_ROWS]
    middle, low, high = top[["estimate", "lower", "upper"]].to_numpy().T
    draw = partial(charts.intervals, list(top["term"]), middle, low, high, np.zeros(len(top), bool), "Coefficient")
    return [
        Grid(
            ["", *map(str.capitalize, shown)],
            rows,
            limits + "Common is the training tasks' coefficient.",
            len(table),
        ),
        Chart("coef", f"The new task's coefficients, in the data's units. {limits}", draw, charts.height(len(top))),
    ]


def _notes(fit: Adapted) -> list[str]:
    if not fit.has_coef:
        return ["A kernel fit has no coefficients, so coef is None. Use predict."]
    notes = [] if fit.own.converged else [NOT_CONVERGED]
    if fit.method == "lasso":
        notes.append(
            "This method ignores the common coefficients, and its limits ignore its own selection. With few "
            'rows it often predicts worse than the task\'s mean; method="shrink" is safer.'
        )
    elif len(fit.schema.sizes) < 5:
        notes.append(
            f"How much tasks differ was learnt from only {count(len(fit.schema.sizes), 'task')}. "
            "Check the predictions on more rows of the new task."
        )
    if not len(fit.index):
        notes.append('The fit selected no predictor, so every row gets the same prediction. Try lam="cv".')
    return notes
