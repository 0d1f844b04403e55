"""What a group model says of itself."""

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe import common as describe
from metareg.describe.common import response_name, share, task_names
from metareg.describe.group_charts import map_chart, tuning_charts
from metareg.describe.sparse import (
    coefficient_blocks,
    gamma_fact,
    relations_section,
    rival_blocks,
    support_notes,
)
from metareg.models.group.solve import GroupFitted
from metareg.models.spec import Call
from metareg.report.summary import REPORTED_ROWS, Block, Facts, Grid, Section, Summary, Text

# For each penalty: the model's name, its term in the objective, and its description for a paper.
_WORDS = {
    "l12": (
        "Group Lasso (l12)",
        "lambda * sum of W's rows' lengths",
        "the sum over predictors of the Euclidean norm of their coefficients across tasks",
    ),
    "l1inf": (
        "Group Lasso (l1inf)",
        "lambda * sum of W's rows' largest sizes",
        "the sum over predictors of their largest absolute coefficient across tasks",
    ),
    "dirty": (
        "Dirty model",
        "lambda * sum of B's rows' largest sizes + lam_sparse * sum |E|",
        "the ℓ1,∞ norm of a shared part of the coefficients and the ℓ1 norm of the rest (the dirty model)",
    ),
    "shared": (
        "Data-shared Lasso",
        "lambda * sum |w| + lam_sparse * sum |E|",
        "the ℓ1 norms of common coefficients and of each task's departures from them (the data-shared Lasso)",
    ),
}
# With fewer rows to spare than this, a task cannot fix even a few slopes of its own.
_FEW_ROWS = 10


def describe_group(fit: GroupFitted, call: Call, report: bool) -> Summary:
    order, common = _by_size(fit), "Shared" if fit.spec.penalty == "shared" else "Mean"
    by_task = [describe.task_coef_chart(fit, order)] if len(order) else []
    sections = [
        Section("Coefficients across tasks", _coefficients(fit, order, common)),
        Section("Fit", [_fit_facts(fit), *tuning_charts(fit, order)]),
        Section("Task by task", [*by_task, *describe.residual_charts(fit)], printed=False),
        Section("Common coefficients", coefficient_blocks(fit, common) if len(order) else [], printed=False),
        Section("Diagnostics", [_diagnostics(fit)]),
        Section("What could stand in for the support", rival_blocks(fit), printed=False),
        *(relations_section(fit) if report else []),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    title = f"{_WORDS[fit.spec.penalty][0]} of {response_name(fit.schema)}"
    return Summary(title, str(call), _finding(fit, order), sections, _notes(fit), _methods(fit, call))


def _by_size(fit: GroupFitted) -> Ints:
    """Positions in the support, by the size of the tasks' effects. Their mean would hide opposite signs."""
    model = fit.linear
    return np.argsort(-np.linalg.norm(model.by_task, axis=1) * fit.spread.sd[model.index], kind="stable")


def _finding(fit: GroupFitted, order: Ints) -> str:
    schema, model = fit.schema, fit.estimate
    y, tasks, k = response_name(schema), count(len(schema.sizes), "task"), len(fit.selected)
    if not len(order):
        return (
            f"Nothing was selected: across {tasks}, none of the predictors ({len(schema.names):,}) earned a "
            f"place in any task's model of {y}."
        )
    names = schema.names[model.linear.index[order]]
    text = describe.selection(schema, k, len(order) - k)
    shared = model.shared[order].any(axis=1)
    own = model.own[order].any(axis=1) & ~np.isin(model.linear.index[order], schema.keep)
    if shared.any():
        order_note = ", strongest first" if shared.sum() > 1 else ""
        text += f" The tasks share {listing(names[shared], 5)}{order_note}."
    if (own & shared).any():
        text += f" Some tasks add an effect of their own to {listing(names[own & shared], 3)}."
    if fit.estimate.lam_sparse is not None and shared.any() and not own.any():
        text += " No task adds an effect of its own."
    if (own & ~shared).any():
        text += f" Tasks use {listing(names[own & ~shared], 3)} on their own, with no shared part."
    within = " within tasks" if schema.intercept.by_task else ""
    return text + f" On the fitted rows the tasks' models explain {share(model.explained)} of the variation{within}."


def _coefficients(fit: GroupFitted, order: Ints, common: str) -> list[Block]:
    if not len(order):
        return [Text("Nothing was selected.")]
    model, own = fit.linear, fit.estimate.own
    two_parts = bool(own.any())
    rows = []
    for at in order[:REPORTED_ROWS]:
        slopes, owners = model.by_task[at], np.flatnonzero(own[at])
        row = [clip(fit.schema.names[model.index[at]]), *map(number, (model.common[at], slopes.min(), slopes.max()))]
        row += [f"{(slopes > 0).sum():,}", f"{(slopes < 0).sum():,}"]
        if two_parts:
            few = ", ".join(clip(name, 10) for name in task_names(fit.schema, owners[:2]))
            named = f"{clip(fit.schema.roles.task, 10)} {few}" if few else ""
            row.append(count(len(owners), "task") if len(owners) > 2 else named)
        rows.append(row)
    header = ["", common, "Lowest", "Highest", "Up", "Down", *(["Own part in"] if two_parts else [])]
    caption = (
        "Slopes in the data's units, shrunk by the penalty. Up and Down count the tasks with a slope above "
        "and below 0. confint() gives limits for the common slopes."
    )
    return [Grid(header, rows, caption, len(order), "task_coef", (0, 6) if two_parts else (0,)), map_chart(fit, order)]


def _rule(fit: GroupFitted, name: str) -> str:
    spec, tuning = fit.spec, fit.estimate.tuning
    if isinstance(getattr(spec, name), float):
        return "as given"
    if tuning is None:
        return "above lambda, since one task needs no part of its own"
    one_se = getattr(spec, name) == "cv1se"
    choice = "the largest within one standard error of the best" if one_se else "with the least error"
    folds = "holding out rows within tasks" if fit.schema.roles.folds is None else "on the given folds"
    if name == "lam_sparse" and spec.lam in ("cv", "cv1se"):
        return f"{number(tuning.ratios[tuning.path], 2)} times lambda, the best ratio on the same folds"
    return f"{choice} in {tuning.n_folds}-fold cross-validation, {folds}"


def _fit_facts(fit: GroupFitted) -> Facts:
    tuning, intercepts = fit.estimate.tuning, fit.linear.intercepts
    rows = [
        ("Objective", f"RSS / 2n + {_WORDS[fit.spec.penalty][1]} = {number(fit.solved.objective, 5)}"),
        ("lambda", f"{number(fit.solved.lam)}, {_rule(fit, 'lam')}"),
    ]
    if fit.estimate.lam_sparse is not None:
        rows.append(("lam_sparse", f"{number(fit.estimate.lam_sparse)}, {_rule(fit, 'lam_sparse')}"))
    rows.append(("Solver", describe.convergence(fit)))
    if fit.schema.intercept.present:
        low, high = number(intercepts.min(), 4), number(intercepts.max(), 4)
        rows.append(("Intercept", low if low == high else f"{low} to {high}, by task"))
    if tuning is not None:
        mean, error = (number(values[tuning.path, tuning.step]) for values in (tuning.mean, tuning.error))
        rows.append(("Held-out MSE", f"{mean} (standard error {error}), on the folds that tuned the fit"))
    return Facts(rows)


def _diagnostics(fit: GroupFitted) -> Facts:
    label, gamma = gamma_fact(fit)
    if fit.linf_radius is not None:
        scale = "per SD of a predictor" if fit.spec.standardize else "in the data's units"
        radius = (
            f"{number(fit.linf_radius)}: a 95% limit on the largest error in coef (not in one task's slopes), "
            f"{scale}, if the support is right"
        )
    else:
        radius = "none: some terms have no task-level error" if len(fit.common[0]) else "none: nothing was selected"
    bound = "none: the theorem is for fit_meta's pooled Lasso, not for group norms"
    return Facts([(label, gamma), ("linf_radius", radius), ("linf_bound", bound)])


def _notes(fit: GroupFitted) -> list[str]:
    notes = describe.data_notes(fit) + _row_notes(fit) + _part_notes(fit)
    rule, tuning, spread = fit.spec.lam, fit.estimate.tuning, fit.spread
    if not fit.solved.converged and not fit.schema.intercept.by_task:
        far = ~spread.flat & (np.abs(spread.mean) > 100 * spread.sd)
        if far.any():
            notes.append(
                f"Far from zero for their spread, which slows the solver: {listing(fit.schema.names[far])}. "
                'Use center() in the formula, or intercept="task".'
            )
    if describe.keeps_all(fit.schema):
        return notes + support_notes(fit)
    if not len(fit.selected):
        advice = {
            "cv": "No predictor lowered the held-out error; fit_meta pools the tasks, and finds weaker effects.",
            "cv1se": 'lam="cv" is less strict.',
        }
        notes.append("Nothing was selected. " + advice.get(str(rule), 'Try a smaller lam, or lam="cv".'))
    elif rule == "cv":
        notes.append(
            'Cross-validation tunes for prediction, and lets in predictors that do not matter. lam="cv1se" keeps fewer.'
        )
    if rule == "cv" and tuning is not None and tuning.step == tuning.lams.shape[1] - 1:
        notes.append("The smallest lambda tried was the best, so the data may need no penalty. Try a smaller lam.")
    return notes + support_notes(fit)


def _row_notes(fit: GroupFitted) -> list[str]:
    """Whether the typical task has the rows for slopes of its own."""
    schema, model = fit.schema, fit.estimate
    penalised = ~np.isin(model.linear.index, schema.keep)
    slopes = np.count_nonzero((model.own if fit.spec.penalty == "shared" else model.linear.by_task)[penalised], axis=0)
    rows, slopes = int(np.median(schema.sizes)), int(np.median(slopes))
    free = int((~penalised).sum()) + (schema.intercept.by_task)
    if len(schema.sizes) == 1 or rows - free >= max(_FEW_ROWS, slopes):
        return []
    load = f", for {count(slopes + free, 'coefficient')} of its own" if slopes + free > rows / 2 else ""
    return [
        f"The tasks have too few rows for this model: the typical one has {rows:,}{load}. Single tasks' "
        "slopes are unreliable. fit_meta pools the tasks, and is made for such data."
    ]


def _part_notes(fit: GroupFitted) -> list[str]:
    """Given penalties at which one of the two parts is bound to be empty, or the split is arbitrary."""
    n_tasks = len(fit.schema.sizes)
    if fit.estimate.lam_sparse is None or n_tasks == 1 or not isinstance(fit.spec.lam_sparse, float):
        return []
    cost = fit.solved.lam / fit.estimate.lam_sparse  # of a shared row, in coefficients of single tasks
    if cost >= n_tasks:
        return [f"Nothing can be shared: lam_sparse is at most lambda / {n_tasks:,}, the number of tasks. Raise it."]
    if fit.spec.penalty == "dirty" and cost <= 1:
        return ['No task can have a part of its own, since lam_sparse is not below lambda. This is penalty="l1inf".']
    if abs(cost - round(cost)) < 1e-9 * cost:
        return [
            "lambda / lam_sparse is a whole number, so other splits of task_coef into shared and own parts may "
            "be as good. Change either slightly."
        ]
    return []


def _methods(fit: GroupFitted, call: Call) -> str:
    sparse = ""
    if fit.estimate.lam_sparse is not None:
        sparse = f" and λ_sparse = {number(fit.estimate.lam_sparse)} ({_rule(fit, 'lam_sparse')})"
    return (
        f"{describe.methods_opening(fit)} Each task had its own coefficients, fitted jointly by least squares "
        f"with a penalty on {_WORDS[fit.spec.penalty][2]}, at λ = {number(fit.solved.lam)} "
        f"({_rule(fit, 'lam')}){sparse}. "
        "Standard errors and t intervals are those of a pooled least-squares refit on the selected predictors, "
        f"by a leave-one-task-out jackknife, and are conditional on that selection. "
        f"{describe.methods_closing(fit, call)}"
    )
