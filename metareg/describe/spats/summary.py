"""What a SPATS fit says of itself."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections import common as describe
from metareg.describe.sections.checks import check_notes, check_sections
from metareg.describe.sections.common import response_name, share
from metareg.describe.sections.family import common_prediction_facts, quoted, ratio_name
from metareg.describe.sections.relations import relation_blocks
from metareg.describe.sections.terms import term_labels
from metareg.describe.sections.verdict import verdict
from metareg.models.spats.findings import Findings
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.spec import piece_weights
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import Worded, advised, member

# For each structure: its term in the objective, and its description for a paper.
_WORDS = {
    "sparse": ("{sparse:g} * sum of |off-diagonal entries|", "an ℓ1 penalty on its off-diagonal entries"),
    "outlier": (
        "{outlier:g} * sqrt(T - 1) * sum of off-diagonal columns' lengths",
        "a penalty on the Euclidean norms of its off-diagonal columns",
    ),
    "trace": ("", "a penalty on its trace"),
    "squared_trace": ("tr(Omega) at most 1", "a bound on its trace (the squared trace norm)"),
    "cluster": (
        "Omega's eigenvalues from 0.1 to 1, with a bounded sum",
        "bounds on its eigenvalues (the cluster norm)",
    ),
    "precision": ("a graphical Lasso penalty on Omega's inverse", "a graphical Lasso penalty on its inverse"),
    "independent": ("Omega the identity", ""),
    "given": ("Omega as given", ""),
}
_NO_COEF = advised("A kernel fit has no coefficients.", "coef and task_coef are None: use predict.")
_FEW_PREDICTORS = 15  # below this, chance gives cosines of one half and more


def describe_spats(fit: SpatsFitted, call: Call, report: bool) -> Summary:
    findings, schema, order = fit.findings, fit.schema, _by_size(fit)
    by_task = [describe.task_coef_chart(fit, order)] if len(order) else []
    sections = [
        Section("Which tasks are related", relation_blocks(findings, fit)),
        Section("Coefficients", _coefficients(fit, order)),
        Section("Fit", [_fit_facts(fit), *_tuning_charts(findings, _is_logistic(fit))]),
        Section("Task by task", by_task, printed=False),
        *(check_sections(fit) if report else []),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    title = f"Task relations (SPATS) for {response_name(schema)}"
    sections = [section for section in sections if section.blocks]
    return Summary(title, str(call), _finding(fit), sections, _notes(fit) + check_notes(fit), _methods(fit, call))


def _is_logistic(fit: SpatsFitted) -> bool:
    return fit.schema.distribution.has_trials


def _by_size(fit: SpatsFitted) -> Ints:
    """The predictors that the summary lists, by the size of the tasks' effects."""
    if fit.estimate.expansion is not None:
        return np.empty(0, dtype=int)
    effects = np.linalg.norm(fit.linear.by_task, axis=1) * fit.spread.sd
    order = np.argsort(-effects, kind="stable")
    return order[~fit.spread.constant[order]][:REPORTED_ROWS]


def _finding(fit: SpatsFitted) -> str:
    model, schema = fit.estimate, fit.schema
    if not len(model.features.columns):
        return "No predictor is penalised, so no relation between tasks can be learnt."
    text = verdict(fit.findings, schema)
    if model.auc is not None:
        return f"{text} The tasks' mean AUC is {_auc(fit)}."
    scope = " within tasks" if schema.intercept.by_task else "" if schema.intercept.present else " about zero"
    others = {"random levels": schema.intercept.random, "kept terms": len(schema.keep), "offset": schema.recipe.offsets}
    if there := [f"the {name}" for name, present in others.items() if present]:
        scope += f", after allowing for {listing(there)}"
    return (
        f"{text} On the fitted rows the penalised terms explain {share(max(model.explained, 0))} of the "
        f"{'deviance of' if _is_logistic(fit) else 'variation in'} {response_name(schema)}{scope}."
    )


def _auc(fit: SpatsFitted) -> str:
    tuning = fit.estimate.findings.tuning
    held_out = None if tuning is None else tuning.held_out_auc
    return (
        "" if held_out is None else f"{held_out:.3f} on held-out rows and "
    ) + f"{fit.estimate.auc:.3f} on the fitted rows"


def _coefficients(fit: SpatsFitted, order: Ints) -> list[Block]:
    if fit.estimate.expansion is not None:
        return [Text(_NO_COEF)]
    if not len(order):
        return []
    line, labels = fit.linear, term_labels(fit.schema, order)
    centre, by_task = "Common" if fit.estimate.findings.settings.lam_common is not None else "Mean", line.by_task[order]
    columns = np.column_stack([line.common[order], by_task.min(axis=1), by_task.max(axis=1)])
    rows = [[clip(label), *quoted(fit.family, values)] for label, values in zip(labels, columns, strict=True)]
    caption = (
        f"{'Odds ratios for one unit' if ratio_name(fit.family) else 'Slopes in the units'} of each predictor, shrunk "
        "by the penalties, with their range over tasks; the strongest first."
    )
    if len(fit.schema.keep):
        caption += " A kept term is not shrunk, and its first figure is the tasks' mean."
    top = order[: charts.MOST_ROWS]
    middle, low, high = columns[: len(top)].T * fit.spread.sd[top]
    draw = partial(
        charts.intervals, term_labels(fit.schema, top, short=True), middle, low, high,
        np.zeros(len(top), dtype=bool), "Effect of one SD" + (", in log odds" if _is_logistic(fit) else ""),
    )  # fmt: skip
    return [
        Grid(["", centre, "Lowest", "Highest"], rows, caption, int(np.sum(~fit.spread.constant))),
        Chart(
            "coef",
            f"{centre} effects. A line spans the tasks' values, and is no confidence interval.",
            draw,
            charts.height(len(top)),
        ),
    ]


def _objective(fit: SpatsFitted) -> str:
    settings = fit.estimate.findings.settings
    names = settings.structure
    text = "sum of the tasks' " + ("mean log losses" if _is_logistic(fit) else "MSEs")
    if fit.estimate.random is not None:
        text += " + the random levels' penalty"
    if settings.lam_common is not None:
        text += " + lam_common/2 * |w|^2"
    if names[0] not in ("sparse", "outlier", "trace"):
        return f"{text} + lambda/2 * tr(V Omega^-1 V'), with {_WORDS[names[0]][0]}"
    weights = {} if settings.sparsity is None else piece_weights(names, settings.sparsity)
    terms = "".join(" + " + _WORDS[name][0].format(**weights) for name in weights)
    return f"{text} + lambda/2 * [tr(V Omega^-1 V') + tr(Omega){terms}]"


def _fit_facts(fit: SpatsFitted) -> Facts:
    findings, spec = fit.estimate.findings, fit.spec
    settings, tuning = findings.settings, findings.tuning
    by_folds = "" if tuning is None else f"by {tuning.n_folds}-fold cross-validation within tasks"
    rule = f"{by_folds}, the largest within one standard error" if spec.lam == "cv1se" else by_folds
    objective = number(fit.solved.objective, 6)
    rows: list[tuple[str, str]] = [
        ("Objective", Worded(f"{objective}: {_objective(fit)}", f"{objective}: the tasks' errors plus the penalties")),
        (Worded("lambda", "Penalty (λ)"), f"{number(fit.solved.lam)}, {rule if settings.lam_tuned else 'as given'}"),
    ]
    if settings.sparsity is not None:
        rows.append((member("sparsity", "Sparsity (α)"), f"{settings.sparsity}, {_sparsity_rule(fit)}"))
    if settings.clusters is not None:
        how = by_folds if settings.candidates else "the only choice" if spec.clusters == "cv" else "as given"
        rows.append((member("clusters", "Clusters"), f"{settings.clusters}, {how}"))
    if settings.lam_common is not None:
        given = spec.lam_common
        how = (
            "as given" if isinstance(given, float) else by_folds if given or settings.lam_tuned else "from the penalty"
        )
        if tuning is not None and settings.lam_common < tuning.ridges.max():
            how += ", then lowered in step with the penalty"
        rows.append((member("lam_common", "Common part's penalty"), f"{number(settings.lam_common)}, {how}"))
    if (kernel := spec.kernel) is not None:
        rows.append(("Kernel", kernel if isinstance(kernel, str) else "a function of the caller's"))
    rows += _level_facts(fit)
    if fit.estimate.auc is not None:
        rows.append(("AUC", f"{_auc(fit)}, as a mean over tasks"))
    rows.append(("Solver", describe.convergence(fit)))
    lacking = "gamma, linf_bound, linf_radius and confint(): their theory is for a selected support"
    if fit.estimate.random is not None:
        lacking += ". loglik, aic, bic and vcov(): the penalised objective is no likelihood"
    rows.append(("Not given", Worded(lacking, "errors and limits for the coefficients, which are all shrunk")))
    return Facts(rows)


def _sparsity_rule(fit: SpatsFitted) -> str:
    settings, tuning = fit.estimate.findings.settings, fit.estimate.findings.tuning
    if tuning is None or not settings.candidates:
        return "as there is no pair to link" if fit.spec.sparsity == "cv" else "as given"
    rule = "the largest within one standard error of the best"
    if _is_logistic(fit):
        rule = "the largest with the least held-out deviance"
    if "outlier" in settings.structure:
        return f"{rule}, lowered if no tasks link" if tuning.candidate else rule
    if tuning.candidate and settings.lam_tuned and tuning.gains:
        return f"{rule} that improves on the common model"
    return rule


def _level_facts(fit: SpatsFitted) -> list[tuple[str, str]]:
    random, intercept = fit.estimate.random, fit.schema.intercept
    rows = common_prediction_facts(fit.family) if intercept.by_task or intercept.random else []
    if random is None:
        return rows
    scale = " in log odds" if _is_logistic(fit) else ""
    levels = f"estimated SD {number(np.sqrt(random.variance))}{scale} at the predictors' means; ICC {random.icc:.2f}"
    if not random.variance:
        levels = "estimated not to vary, so all tasks have one level at the predictors' means"
    rows = [("Tasks' levels", levels), *rows]
    return rows if random.sigma is None else [*rows, ("Residual SD", f"{number(random.sigma)} on the fitted rows")]


def _tuning_charts(findings: Findings, logistic: bool) -> list[Block]:
    tuning, settings = findings.tuning, findings.settings
    if tuning is None or len(tuning.lams) < 2:
        return []

    def draw(axes: Any) -> None:
        name = "sparsity" if settings.clusters is None else "clusters"
        others = iter(charts.PALETTE[1:])
        for at, value in enumerate(settings.candidates):
            colour = charts.BLUE if at == tuning.candidate else next(others)
            axes.plot(tuning.lams, tuning.mean[at], color=colour, linewidth=0.9, label=f"{value:g}")
        if settings.candidates:
            axes.legend(title=name, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8)
        at, label = tuning.candidate, "Held-out deviance" if logistic else "Held-out MSE"
        charts.curve(tuning.lams, tuning.mean[at], tuning.error[at], findings.solved.lam, label, axes)

    caption = (
        "Cross-validation. The chosen curve has a band of one standard error, and the dashed line is the chosen λ."
    )
    return [Chart("tuning", caption, draw)]


def _notes(fit: SpatsFitted) -> list[str]:
    findings, spec = fit.findings, fit.spec
    settings, notes, explained = findings.settings, describe.data_notes(fit), fit.estimate.explained
    if not len(fit.estimate.features.columns):
        return [*notes, "Every predictor is constant or kept, so nothing is penalised and no relation can be learnt."]
    notes += _link_notes(fit)
    if settings.structure == ("precision",):
        notes.append(
            "The sparse inverse is not convex: this is the stationary point reached from unrelated tasks, and a "
            "better one may exist. The links are the non-zeros of the inverse, not of the covariance."
        )
    if settings.structure in (("given",), ("independent",)):
        notes.append("The covariance was fixed, not learnt.")
    if settings.sparsity is None and spec.sparsity != "cv":
        notes.append(advised("", "sparsity was not used: this structure has no such weight."))
    if settings.clusters is None and spec.clusters != "cv":
        notes.append(advised("", 'clusters was not used: it is for structure="cluster".'))
    if _is_logistic(fit) and fit.schema.intercept.by_task:
        notes.append(
            advised(
                "With a free level for each task, log odds from few rows are too large, and a task of one outcome "
                "tells nothing of the slopes.",
                'intercept="random" avoids both.',
            )
        )
    if not settings.lam_tuned and explained < 1e-3:
        text = "At this penalty nothing was selected to speak of: the slopes explain next to nothing."
        notes.append(advised(text, 'Try lam="cv".'))
    if settings.lam_tuned and explained < 0.01:
        notes.append("The fitted slopes explain almost nothing, so there is little for tasks to share.")
    return notes


def _link_notes(fit: SpatsFitted) -> list[str]:
    findings, p = fit.findings, len(fit.estimate.features.columns)
    settings, found = findings.settings, findings.relations
    diagonal = settings.sparsity == 1 and settings.structure != ("precision",) and len(fit.schema.sizes) > 1
    if diagonal and not settings.candidates:
        published = settings.structure == ("sparse",) and not fit.spec.common and not _is_logistic(fit)
        opening = "This is Zhang and Yang's published objective. " if published else ""
        why = (
            " no task is related, whatever the data: a link pays only if the cosine between two tasks' coefficients "
            "is above the sparsity, and no cosine is above 1. So the covariance is diagonal."
        )
        advice = 'Use sparsity="cv" or a smaller number.'
        return [Worded(f"{opening}At sparsity=1{why} {advice}", f"{opening}At a sparsity of 1{why}", advice)]
    if findings.differ is False or findings.strengths is not None:
        return []
    if diagonal:
        text = (
            "Linking tasks did not clearly improve held-out predictions, so cross-validation chose a sparsity of 1, "
            "at which the covariance is diagonal. That does not show the tasks to be unrelated."
        )
        return [advised(text, "To look for weaker relations, try sparsity=0.5.")]
    if found.links.any() and not found.confirmed.any() and p < _FEW_PREDICTORS and fit.spec.kernel is None:
        text = (
            f"With {count(p, 'predictor')}, unrelated tasks often look alike, so even a real relation is hard to "
            "confirm. Do not read the covariance's entries as findings."
        )
        return [advised(text, "relations(all=True) lists them.")]
    return []


def _methods(fit: SpatsFitted, call: Call) -> str:
    findings, spec = fit.findings, fit.spec
    settings, tuning, kernel = findings.settings, findings.tuning, spec.kernel
    loss = "the logistic loss" if _is_logistic(fit) else "square loss"
    if kernel is not None:
        loss += f" and {f'the {kernel}' if isinstance(kernel, str) else 'a custom'} kernel"
    parts = "its own"
    if settings.lam_common is not None:
        parts = f"the sum of a ridge-penalised common part (penalty {number(settings.lam_common)}) and a departure"
    learnt = " and ".join(filter(None, (_WORDS[name][1] for name in settings.structure)))
    weights = f"λ = {number(fit.solved.lam)}" + ("" if settings.sparsity is None else f", α = {settings.sparsity}")
    sentences = [
        describe.methods_opening(fit),
        f"We used the multi-task framework of Zhang and Yang (2017) with {loss}.",
        f"Each task's coefficients were {parts}, penalised through a task covariance that was "
        f"{f'learnt under {learnt}' if learnt else 'fixed in advance'} ({weights}).",
    ]
    if tuning is not None:
        tuned = {
            "λ": settings.lam_tuned,
            "α" if settings.clusters is None else "the number of clusters": bool(settings.candidates),
            "the common part's penalty": spec.lam_common == "cv"
            or (spec.common and spec.lam_common is None and settings.lam_tuned),
        }
        names = listing([name for name, was in tuned.items() if was])
        sentences.append(f"We tuned {names} by {tuning.n_folds}-fold cross-validation within tasks.")
    if fit.estimate.random is not None:
        method = "Laplace's approximation" if _is_logistic(fit) else "REML"
        sentences.append(f"The variance of the tasks' levels was estimated by {method}, given the fitted slopes.")
    if findings.differences is not None:
        sentences.append(
            "Differences between the tasks' slopes were tested and bounded by a score statistic for their variance, "
            "with each row's noise taken from its own residual."
        )
    if findings.relations.links.any():
        sentences.append(
            "A relation was reported only if the cosine between the two tasks' separate ridge estimates was larger "
            "than random sign flips give, allowing for all pairs (family-wise level 0.05)."
        )
    return " ".join([*sentences, describe.methods_closing(fit, call)])
