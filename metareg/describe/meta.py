"""What a meta sparse regression says of itself."""

from functools import partial

import numpy as np

from metareg._words import count, listing, number
from metareg.describe import common as describe
from metareg.describe.checks import check_notes, check_sections
from metareg.describe.common import response_name, share
from metareg.describe.sparse import (
    by_strength,
    coefficient_blocks,
    gamma_fact,
    relations_section,
    rival_blocks,
    support_notes,
)
from metareg.models.meta.fitted import MetaFitted
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Section, Summary
from metareg.tuning.lasso import EBIC_GAMMA

_LIKELY_C = 6
_FAILURES = {"gamma": "gamma is not above 0", "witness": "the witness fails", "lam": "lambda is below the noise level"}
_HELD_OUT = {
    "tasks": "holding out whole tasks",
    "rows": "holding out rows within tasks",
    "column": "on the given folds",
}


def describe_meta(fit: MetaFitted, call: Call, report: bool) -> Summary:
    schema, refitted = fit.schema, fit.spec.lam == "auto"
    by_task = [describe.task_coef_chart(fit, by_strength(fit))] if len(fit.common[0]) else []
    sections = [
        Section("Common coefficients", coefficient_blocks(fit, None if refitted else "Lasso")),
        Section("Fit", [_fit_facts(fit), *_tuning_charts(fit)]),
        Section("Task by task", by_task, printed=False),
        *(check_sections(fit) if report else []),
        Section("Diagnostics", [_diagnostics(fit)]),
        Section("What could stand in for the support", rival_blocks(fit), printed=False),
        *(relations_section(fit) if report else []),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    title = f"Meta sparse regression of {response_name(schema)}"
    return Summary(title, str(call), _finding(fit), sections, _notes(fit), _methods(fit, call))


def _finding(fit: MetaFitted) -> str:
    schema, (index, coef) = fit.schema, fit.common
    y, tasks = response_name(schema), count(len(schema.sizes), "task")
    if not len(index):
        return (
            f"Nothing was selected: across {tasks}, none of the predictors ({len(schema.names):,}) earned a place in a"
            f" common model of {y}."
        )
    order = by_strength(fit)
    names, clear, rises = schema.names[index[order]], ~fit.unclear[order], coef[order] > 0
    k = len(fit.selected)
    text, y = describe.selection(schema, k, len(index) - k), describe.outcome(schema)
    moves = [
        f"{verb} with {listing(names[which], 5)}"
        for verb, which in (("rises", clear & rises), ("falls", clear & ~rises))
        if which.any()
    ]
    if moves and len(index) == 1:
        text += f" In the common model, {y} {moves[0]}."
    elif moves and schema.recipe.entangled:
        text += f" Term by term, {y} {', and '.join(moves)}; terms made from one column must be read together."
    elif moves:
        text += f" With the others held fixed, {y} {', and '.join(moves)}."
    if not clear.all():
        subject = "The tasks do not" if len(schema.sizes) > 1 else "One task cannot"
        text += f" {subject} establish a common effect of {listing(names[~clear], 5, 'or')}."
    within = " within tasks" if schema.intercept.by_task else ""
    return text + f" The common model explains {share(fit.estimate.explained)} of the variation{within}."


def _rule(fit: MetaFitted) -> str:
    rule, tuning = fit.spec.lam, fit.estimate.tuning
    if tuning.fold_kind is not None:
        choice = "with the least error" if rule == "cv" else "the largest within one standard error of the best"
        return f"{choice} in {tuning.n_folds}-fold cross-validation, {_HELD_OUT[tuning.fold_kind]}"
    if rule == "auto":
        return "by the extended BIC of pruned least-squares refits"
    return "sqrt(log(p) / n), as in the paper" if rule == "theory" else "as given"


def _fit_facts(fit: MetaFitted) -> Facts:
    variation, schema = fit.variation, fit.schema
    intercept = f"{number(fit.common_intercept, 5)}"
    if schema.intercept.by_task and len(schema.sizes) > 1:
        variance = variation.variances[0] * (variation.variances[0] > 1e-8 * variation.noise)
        intercept += f" on average; tasks' levels vary with SD {number(np.sqrt(variance))}"
    return Facts(
        [
            ("Objective", f"RSS / 2n + lambda * sum |w| = {number(fit.solved.objective, 5)}"),
            ("lambda", f"{number(fit.solved.lam)}, {_rule(fit)}"),
            ("Solver", describe.convergence(fit)),
            *([("Intercept", intercept)] if schema.intercept.present else []),
            ("Residual SD", number(np.sqrt(variation.noise)) if variation.row_df > 0 else "none: no rows to spare"),
        ]
    )


def _diagnostics(fit: MetaFitted) -> Facts:
    rows = [gamma_fact(fit)]
    scale = "per SD of a predictor" if fit.spec.standardize else "in the data's units"
    if fit.linf_radius is not None:
        radius = (
            f"{number(fit.linf_radius)}: a 95% limit on the largest error in a coefficient, {scale}, if the support is"
            " right"
        )
    else:
        radius = "none: some terms have no task-level error" if len(fit.common[0]) else "none: nothing was selected"
    rows.append(("linf_radius", radius))
    if fit.linf_bound is None or fit.witness is None:
        return Facts([*rows, ("linf_bound", "none, since there is no gamma")])
    state = (
        f"does not apply, as {_FAILURES[fit.bound_fails]}" if fit.bound_fails else "usually far above the real error"
    )
    verdict = "under 1, so this Lasso solution is unique, which does not make it true"
    if fit.witness >= 1:
        verdict = "not under 1: at this lambda the Lasso would take more predictors"
    rows += [
        ("linf_bound", f"{number(fit.linf_bound)}: the theorem's limit; {state}"),
        ("Witness", f"{number(fit.witness)}, {verdict}"),
    ]
    if fit.C is not None:
        rows.append(
            ("C", f"{number(fit.C)} = n / (k log(p - k)); recovery of strong effects is likely from about {_LIKELY_C}")
        )
    return Facts(rows)


def _tuning_charts(fit: MetaFitted) -> list[Block]:
    tuning, schema = fit.estimate.tuning, fit.schema
    if len(tuning.lams) < 2 or not len(tuning.index):
        return []
    strongest = fit.common[0][by_strength(fit)]
    named = np.searchsorted(tuning.index, strongest[np.isin(strongest, tuning.index)])
    label = "Coefficient" + (", standardised" if fit.spec.standardize else "")
    draw = partial(
        charts.path, tuning.lams, tuning.coef, list(schema.names[tuning.index]), named, fit.solved.lam, label
    )
    blocks: list[Block] = [
        Chart("path", "The Lasso path: predictors enter as λ falls. The dashed line marks the chosen λ.", draw)
    ]
    if tuning.curve is not None:
        label, caption = (
            "Extended BIC",
            "The best criterion among the subsets of each λ's support. Lower is better, and 0 is the empty model.",
        )
        if tuning.curve_error is not None:
            label, caption = (
                "Held-out mean squared error",
                "Cross-validated error, with a band of one standard error.",
            )
        blocks.append(
            Chart(
                "tuning",
                caption,
                partial(charts.curve, tuning.lams, tuning.curve, tuning.curve_error, fit.solved.lam, label),
            )
        )
    return blocks


def _notes(fit: MetaFitted) -> list[str]:
    rule, notes = fit.spec.lam, describe.data_notes(fit) + check_notes(fit)
    if describe.keeps_all(fit.schema):
        return notes + support_notes(fit)
    if not len(fit.selected):
        advice = {
            "auto": 'The default rule is strict, and drops weak effects; to predict, try lam="cv".',
            "cv": (
                "No predictor lowered the held-out error; collect more tasks, or try fit_group if slopes differ in"
                " sign."
            ),
            "cv1se": 'lam="cv" is less strict.',
        }
        notes.append("Nothing was selected. " + advice.get(str(rule), 'Try a smaller lam, or lam="auto".'))
    elif rule == "cv":
        notes.append(
            "Cross-validation tunes for prediction, and lets in predictors that do not matter. For those that do, use"
            ' lam="auto".'
        )
    if rule == "theory":
        notes.append('This lambda suits a response with noise near 1, and depends on its units. lam="auto" does not.')
    if fit.C is not None and fit.C < _LIKELY_C * 0.75 and rule != "cv":
        notes.append(
            f"C is only {number(fit.C, 2)}, so true predictors may be missing and false ones present. plan() says how"
            " many tasks would do."
        )
    return notes + support_notes(fit)


def _methods(fit: MetaFitted, call: Call) -> str:
    selection = f"with λ = {number(fit.solved.lam)} ({_rule(fit)})."
    if fit.spec.lam == "auto":
        selection = (
            "followed by least-squares refits along its path with backward elimination. We kept the set with the "
            f"lowest extended BIC (γ = {EBIC_GAMMA}; reached at λ = {number(fit.solved.lam)})."
        )
    return (
        f"{describe.methods_opening(fit)} The common support was selected by meta sparse regression (Wang and "
        f"Honorio, The Sample Complexity of Meta Sparse Regression): one Lasso on the pooled tasks, {selection} "
        "Standard errors and t intervals are those of the least-squares refit, by a leave-one-task-out jackknife, and "
        "are conditional on the selected support. Each task's coefficients are posterior means under independent "
        f"normal deviations from the common ones. {describe.methods_closing(fit, call)}"
    )
