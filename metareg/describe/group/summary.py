"""What a group model says of itself."""

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe.group.charts import map_chart, tuning_charts
from metareg.describe.meta.diagnostics import RADIUS
from metareg.describe.sections import common as describe
from metareg.describe.sections import family as family_words
from metareg.describe.sections.checks import check_notes, check_sections
from metareg.describe.sections.common import response_name, share, task_names
from metareg.describe.sections.selection import (
    coefficient_blocks,
    gamma_fact,
    relations_section,
    rival_blocks,
    support_notes,
    why_none,
)
from metareg.describe.sections.terms import in_reading_order, term_labels, term_names
from metareg.models.group.evidence import IN_SEVERAL_TASKS, IN_SOME_TASK
from metareg.models.group.fitted import GroupFitted, LogisticGroupFitted
from metareg.models.spec import Call
from metareg.report.summary import REPORTED_ROWS, Block, Facts, Grid, Section, Summary, Text
from metareg.report.wording import Worded, advised, member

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
    order, common = fit.by_size, "Shared" if fit.spec.penalty == "shared" else "Mean"
    by_task = [describe.task_coef_chart(fit, order)] if len(order) else []
    sections = [
        Section("Coefficients across tasks", _coefficients(fit, order, common)),
        Section("Fit", [_fit_facts(fit), *tuning_charts(fit, order)]),
        Section("Task by task", by_task, printed=False),
        *(check_sections(fit) if report else []),
        Section("Common coefficients", coefficient_blocks(fit, common) if len(order) else [], printed=False),
        Section("Diagnostics", [_diagnostics(fit)]),
        Section("What could stand in for the support", rival_blocks(fit), printed=False),
        *(relations_section(fit) if report else []),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    title = f"{_WORDS[fit.spec.penalty][0]} of {response_name(fit.schema)}"
    return Summary(title, str(call), _finding(fit, order), sections, _notes(fit), _methods(fit, call))


def _is_logistic(fit: GroupFitted) -> bool:
    return isinstance(fit, LogisticGroupFitted)


def _finding(fit: GroupFitted, order: Ints) -> str:
    schema = fit.schema
    if not len(order):
        return (
            f"Nothing was selected: across {count(len(schema.sizes), 'task')}, none of the predictors "
            f"({len(schema.names):,}) earned a place in any task's model of {response_name(schema)}."
        )
    left = "deviance" if _is_logistic(fit) else "variation"
    if schema.intercept.by_task or schema.intercept.random:
        left += " that the tasks' levels leave"
    explained = f"On the rows that they were fitted to, the tasks' models explain {share(fit.estimate.explained)}"
    sentences = [
        describe.selected_terms(schema, fit.linear.index),
        *_evidence(fit, order),
        f"{explained} of the {left}.",
    ]
    return " ".join(sentences)


def _names(fit: GroupFitted, at: Ints) -> list[str]:
    """For places in the support. A term is named once."""
    return term_names(fit.schema, fit.linear.index[at], whole=True)


def _evidence(fit: GroupFitted, order: Ints) -> list[str]:
    """Only what a test shows is said of the tasks. The rest is said of the fit."""
    order = order[~np.isin(fit.linear.index[order], fit.schema.keep)]
    if not len(order):
        return []
    if "evidence" not in fit.known and fit.table is None:
        return [f"The fit gives most weight to {listing(_names(fit, order), 5)}."]
    grades, in_shared_part = fit.evidence[order], fit.estimate.shared[order].any(axis=1)
    shared = _names(fit, order[(grades == IN_SEVERAL_TASKS) & in_shared_part])
    some = [name for name in _names(fit, order[grades >= IN_SOME_TASK]) if name not in shared]
    if not shared and not some:
        which = "it matters" if len(order) == 1 else "any of them matters"
        return [f"The data do not show that {which}: noise alone can give such a selection."]
    sentences = []
    if shared:
        sentences.append(f"The tasks share {listing(shared, 5)}{', strongest first' if len(shared) > 1 else ''}.")
        with_common = _names(fit, order[~fit.unclear[order]])
        if varying := [name for name in shared if name not in with_common]:
            which = listing(varying, 3) if len(varying) < len(shared) else "it" if len(shared) == 1 else "these"
            sentences.append(f"That rests on each task's own slope for {which}; no common slope is clear.")
    if some and len(fit.schema.sizes) == 1:
        sentences.append(f"The data show an effect of {listing(some, 3)}.")
    elif some:
        sentences.append(f"In at least one task there is an effect of {listing(some, 3)}.")
    if len(_names(fit, order)) > len(shared) + len(some):
        sentences.append("The rest of the selection is not shown to matter.")
    if fit.estimate.lam_sparse is not None and (own := _names(fit, order[fit.estimate.own[order].any(axis=1)])):
        sentences.append(f"The fit gives some tasks a part of their own for {listing(own, 3)}.")
    return sentences


def _coefficients(fit: GroupFitted, order: Ints, common: str) -> list[Block]:
    if not len(order):
        return [Text("Nothing was selected.")]
    model, own, family = fit.linear, fit.estimate.own, fit.family
    two_parts = fit.estimate.lam_sparse is not None and bool(own.any())
    shown = in_reading_order(fit.schema, model.index, order)[:REPORTED_ROWS]
    rows = []
    for at, label in zip(shown, term_labels(fit.schema, model.index[shown]), strict=True):
        slopes, owners = model.by_task[at], np.flatnonzero(own[at])
        figures = family_words.quoted(family, [model.common[at], slopes.min(), slopes.max()])
        row = [clip(label), *figures, f"{(slopes > 0).sum():,}", f"{(slopes < 0).sum():,}"]
        if two_parts:
            few = ", ".join(clip(name, 10) for name in task_names(fit.schema, owners[:2]))
            named = f"{clip(fit.schema.roles.task, 10)} {few}" if few else ""
            row.append(count(len(owners), "task") if len(owners) > 2 else named)
        rows.append(row)
    header = ["", common, "Lowest", "Highest", "Up", "Down", *(["Own part in"] if two_parts else [])]
    shrunk = "" if describe.keeps_all(fit.schema) else ", shrunk by the penalty"
    if len(fit.schema.keep) and shrunk:
        shrunk += " unless always kept"
    text = f"Slopes in the data's units{shrunk}. Up and Down count the tasks with a slope above and below 0."
    if _is_logistic(fit):
        text = f"Odds ratios for one unit{shrunk}. Up and Down count the tasks with a ratio above and below 1."
        text += " The mean is geometric." if common == "Mean" else ""
    if fit.task_noise is not None and common == "Mean":
        text += " The mean weights each task by its precision."
    caption = advised(text, "confint() gives limits for the common slopes.")
    return [Grid(header, rows, caption, len(order), "task_coef", (0, 6) if two_parts else (0,)), map_chart(fit, order)]


def _rule(fit: GroupFitted, name: str) -> str:
    spec, tuning = fit.spec, fit.estimate.tuning
    if isinstance(getattr(spec, name), float):
        return "as given"
    if tuning is None:
        return "above the main penalty, since one task needs no part of its own"
    one_se = getattr(spec, name) == "cv1se"
    choice = "the largest within one standard error of the best" if one_se else "with the least error"
    folds = "holding out rows within tasks" if fit.schema.roles.folds is None else "on the given folds"
    if name == "lam_sparse" and spec.lam in ("cv", "cv1se"):
        return f"{number(tuning.ratios[tuning.path], 2)} times the main penalty, the best ratio on the same folds"
    return f"{choice} in {tuning.n_folds}-fold cross-validation, {folds}"


def _fit_facts(fit: GroupFitted) -> Facts:
    estimate, tuning = fit.estimate, fit.estimate.tuning
    loss = "deviance / 2n" if _is_logistic(fit) else "RSS / 2n"
    if estimate.levels is not None:
        loss += " + the random intercepts' ridge"
    penalised = not describe.keeps_all(fit.schema)
    formula = f"{loss} + {_WORDS[fit.spec.penalty][1]}" if penalised else loss
    rows: list[tuple[str, str]] = [(Worded("Objective", ""), f"{formula} = {number(fit.solved.objective, 5)}")]
    if penalised:
        rows.append((Worded("lambda", "Penalty (λ)"), f"{number(fit.solved.lam)}, {_rule(fit, 'lam')}"))
    if penalised and estimate.lam_sparse is not None:
        label = member("lam_sparse", "Penalty on a task's own part")
        rows.append((label, f"{number(estimate.lam_sparse)}, {_rule(fit, 'lam_sparse')}"))
    rows += [("Solver", describe.convergence(fit)), *_level_facts(fit)]
    if tuning is not None:
        mean, error = (number(values[tuning.path, tuning.step]) for values in (tuning.mean, tuning.error))
        name = "Held-out deviance" if _is_logistic(fit) else "Held-out MSE"
        rows.append((name, f"{mean} (standard error {error}), on the folds that tuned the fit"))
    return Facts(rows)


def _level_facts(fit: GroupFitted) -> list[tuple[str, str]]:
    intercepts, levels = fit.linear.intercepts, fit.estimate.levels
    if not fit.schema.intercept.present:
        return []
    low, high = number(intercepts.min(), 4), number(intercepts.max(), 4)
    scale = " in log odds" if _is_logistic(fit) else ""
    span = f"{low}{scale}" if low == high else f"{low} to {high}{scale}, by task"
    rows = [("Intercept", f"{span}, where every predictor is 0")]
    if levels is not None:
        noise = "" if _is_logistic(fit) else f", residual SD {number(levels.sigma)}"
        spread = f"SD {number(np.sqrt(levels.variance))}{scale} at the predictors' means{noise}"
        rows += [
            ("Random levels", f"{spread}, ICC {number(levels.icc, 2)}; from a mixed model on the strongest predictors"),
            (Worded("Likelihood", ""), "none, and so no AIC, BIC or vcov(): the tasks' slopes are penalised"),
        ]
    if fit.schema.intercept.by_task or levels is not None:
        rows += family_words.common_prediction_facts(fit.family)
    return rows


def _diagnostics(fit: GroupFitted) -> Facts:
    if fit.linf_radius is not None:
        scale = "per SD of a predictor" if fit.spec.standardize else "in the data's units"
        scale += ", in log odds" if _is_logistic(fit) else ""
        radius = (
            f"{number(fit.linf_radius)}: a 95% limit on the largest error in the common slopes (not in one task's), "
            f"{scale}, if the support is right"
        )
    else:
        radius = "none: some terms have no task-level error" if len(fit.common[0]) else why_none(fit)
    bound = "none: the theorem is for the pooled Lasso, not for group norms"
    rows = [(RADIUS, radius), (Worded("linf_bound", ""), bound)]
    return Facts(rows if describe.keeps_all(fit.schema) else [gamma_fact(fit), *rows])


def _notes(fit: GroupFitted) -> list[str]:
    notes = describe.data_notes(fit) + _response_notes(fit) + check_notes(fit) + _row_notes(fit) + _part_notes(fit)
    rule, tuning, spread, schema = fit.spec.lam, fit.estimate.tuning, fit.spread, fit.schema
    if not fit.solved.converged and not schema.intercept.by_task and not schema.intercept.random:
        far = np.flatnonzero(~spread.flat & (np.abs(spread.mean) > 100 * spread.sd))
        if len(far):
            text = f"Far from zero for their spread, which slows the solver: {listing(term_names(schema, far))}."
            notes.append(advised(text, 'Use center() in the formula, or intercept="task".'))
    if describe.keeps_all(schema):
        return notes + support_notes(fit)
    if not len(fit.selected):
        advice = {"cv": "fit_meta pools the tasks, and finds weaker effects.", "cv1se": 'lam="cv" is less strict.'}
        text = "Nothing was selected" + (": no predictor lowered the held-out error." if rule == "cv" else ".")
        notes.append(advised(text, advice.get(str(rule), 'Try a smaller lam, or lam="cv".')))
    elif rule == "cv":
        text = "Cross-validation tunes for prediction, and lets in predictors that do not matter."
        notes.append(advised(text, 'lam="cv1se" keeps fewer.'))
    if rule == "cv" and tuning is not None and tuning.step == tuning.lams.shape[1] - 1:
        text = "The smallest penalty tried was the best, so the data may need none."
        notes.append(advised(text, "Try a smaller lam."))
    return notes + support_notes(fit)


def _response_notes(fit: GroupFitted) -> list[str]:
    if isinstance(fit, LogisticGroupFitted):
        separating = term_labels(fit.schema, fit.separating)
        return [family_words.separation_note(separating)] if separating else []
    if fit.schema.recipe.classes is None:
        return []
    text = "The response has two levels, so least squares can give predictions outside 0 to 1."
    return [advised(text, 'family="binomial" fits probabilities.')]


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
    text = (
        f"The tasks have too few rows for this model: the typical one has {rows:,}{load}. Single tasks' slopes are "
        "unreliable."
    )
    return [advised(text, "fit_meta pools the tasks, and is made for such data.")]


def _part_notes(fit: GroupFitted) -> list[str]:
    """Given penalties at which one of the two parts is bound to be empty, or the split is arbitrary."""
    n_tasks = len(fit.schema.sizes)
    if fit.estimate.lam_sparse is None or n_tasks == 1 or not isinstance(fit.spec.lam_sparse, float):
        return []
    cost = fit.solved.lam / fit.estimate.lam_sparse  # of a shared row, in coefficients of single tasks
    if cost >= n_tasks:
        advice = f"lam_sparse is at most lambda / {n_tasks:,}, the number of tasks. Raise it."
        return [advised("Nothing can be shared at these penalties.", advice)]
    if fit.spec.penalty == "dirty" and cost <= 1:
        advice = 'lam_sparse is not below lambda, so this is penalty="l1inf".'
        return [advised("No task can have a part of its own at these penalties.", advice)]
    if abs(cost - round(cost)) < 1e-9 * cost:
        text = "One penalty is a whole number times the other, so other splits into the two parts may be as good."
        return [advised(text, "Change lam or lam_sparse slightly.")]
    return []


def _methods(fit: GroupFitted, call: Call) -> str:
    loss = "maximum likelihood" if _is_logistic(fit) else "least squares"
    pooled = "a pooled least-squares refit"
    if _is_logistic(fit):
        pooled = "a logistic mixed model"
    elif fit.estimate.levels is not None:
        pooled = "a generalised least-squares refit"
    errors = f"Standard errors and t intervals of the common slopes are those of {pooled}"
    jackknife = "by a leave-one-task-out jackknife"
    if describe.keeps_all(fit.schema):
        middle = f"Each task had its own coefficients, fitted by {loss} with no penalty. {errors}, {jackknife}."
    else:
        penalty = f"{_WORDS[fit.spec.penalty][2]}, at λ = {number(fit.solved.lam)} ({_rule(fit, 'lam')})"
        if fit.estimate.lam_sparse is not None:
            penalty += f" and, for a task's own part, {number(fit.estimate.lam_sparse)} ({_rule(fit, 'lam_sparse')})"
        whole = " Each term's columns were made orthonormal and penalised as one." if fit.spec.select == "terms" else ""
        middle = (
            f"Each task had its own coefficients, fitted jointly by {loss} with a penalty on {penalty}.{whole} "
            f"{errors} on the selected predictors, {jackknife}, and are conditional on that selection. A predictor "
            "is said to matter if its common slope, or the sum of its tasks' squared scores, is significant after "
            "Bonferroni's correction for all the predictors."
        )
    return f"{describe.methods_opening(fit)} {middle} {describe.methods_closing(fit, call)}"
