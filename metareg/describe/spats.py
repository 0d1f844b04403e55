"""What a SPATS fit says of itself."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, number
from metareg.describe import common as describe
from metareg.describe.common import response_name, share
from metareg.describe.relations import relation_blocks, verdict
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.solve import Findings, Settings
from metareg.models.spats.spec import piece_weights
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text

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
_NO_COEF = "A kernel fit has no coefficients, so coef and task_coef are None. Use predict."


def describe_spats(fit: SpatsFitted, call: Call, report: bool) -> Summary:
    findings, schema, order = fit.estimate.findings, fit.schema, _by_size(fit)
    by_task = [describe.task_coef_chart(fit, order)] if len(order) else []
    sections = [
        Section("Which tasks are related", relation_blocks(findings, schema)),
        Section("Coefficients", _coefficients(fit, order)),
        Section("Fit", [_fit_facts(fit), *_tuning_charts(findings)]),
        Section("Task by task", [*by_task, *describe.residual_charts(fit)], printed=False),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    title = f"Task relations (SPATS) for {response_name(schema)}"
    sections = [section for section in sections if section.blocks]
    return Summary(title, str(call), _finding(fit), sections, _notes(fit), _methods(fit, call))


def _by_size(fit: SpatsFitted) -> Ints:
    """The predictors that the summary lists, by the size of the tasks' effects."""
    if fit.estimate.expansion is not None:
        return np.empty(0, dtype=int)
    effects = np.linalg.norm(fit.linear.by_task, axis=1) * fit.spread.sd
    return np.argsort(-effects, kind="stable")[:REPORTED_ROWS]


def _finding(fit: SpatsFitted) -> str:
    model, schema = fit.estimate, fit.schema
    text = verdict(model.findings, schema)
    if model.auc is not None:
        return f"{text} The tasks' mean AUC is {_auc(fit)}."
    within = " within tasks" if schema.intercept.by_task else ""
    return (
        f"{text} On the fitted rows the penalised terms explain {share(max(model.explained, 0))} of the "
        f"variation in {response_name(schema)}{within}."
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
    line, names = fit.linear, fit.schema.names
    centre, by_task = "Common" if fit.estimate.findings.settings.lam_common is not None else "Mean", line.by_task[order]
    columns = np.column_stack([line.common[order], by_task.min(axis=1), by_task.max(axis=1)])
    rows = [[clip(names[j]), *map(number, values)] for j, values in zip(order, columns, strict=True)]
    caption = "Slopes in the data's units, shrunk by the penalties, with their range over tasks; the strongest first."
    top = order[: charts.MOST_ROWS]
    middle, low, high = columns[: len(top)].T * fit.spread.sd[top]
    draw = partial(
        charts.intervals, list(names[top]), middle, low, high,
        np.zeros(len(top), dtype=bool), "Effect of one SD",
    )  # fmt: skip
    return [
        Grid(["", centre, "Lowest", "Highest"], rows, caption, len(names)),
        Chart(
            "coef",
            f"{centre} effects. A line spans the tasks' values, and is no confidence interval.",
            draw,
            charts.height(len(top)),
        ),
    ]


def _objective(settings: Settings) -> str:
    names = settings.structure
    text = "sum of the tasks' MSEs"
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
    rows = [
        ("Objective", f"{number(fit.solved.objective, 6)}: {_objective(settings)}"),
        ("lambda", f"{number(fit.solved.lam)}, {rule if settings.lam_tuned else 'as given'}"),
    ]
    tuned = bool(settings.candidates)
    if settings.sparsity is not None:
        how = "the largest within one standard error of the best" if tuned else "as given"
        if tuned and "outlier" in settings.structure:
            how += " that links some tasks"
        rows.append(("sparsity", f"{settings.sparsity}, {how}"))
    if settings.clusters is not None:
        rows.append(("clusters", f"{settings.clusters}, {by_folds if tuned else 'as given'}"))
    if settings.lam_common is not None:
        given = spec.lam_common
        how = "as given" if isinstance(given, float) else by_folds if given or settings.lam_tuned else "from lambda"
        rows.append(("lam_common", f"{number(settings.lam_common)}, {how}"))
    if (kernel := spec.kernel) is not None:
        rows.append(("Kernel", kernel if isinstance(kernel, str) else "a function of the caller's"))
    if fit.estimate.auc is not None:
        rows.append(("AUC", f"{_auc(fit)}, as a mean over tasks"))
    rows.append(("Solver", describe.convergence(fit)))
    rows.append(("Not given", "gamma, linf_bound, linf_radius and confint(): their theory is for a selected support"))
    return Facts(rows)


def _tuning_charts(findings: Findings) -> list[Block]:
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
        at = tuning.candidate
        charts.curve(tuning.lams, tuning.mean[at], tuning.error[at], findings.solved.lam, "Held-out MSE", axes)

    caption = (
        "Cross-validation. The chosen curve has a band of one standard error, and the dashed line is the chosen λ."
    )
    return [Chart("tuning", caption, draw)]


def _notes(fit: SpatsFitted) -> list[str]:
    findings, spec, schema = fit.estimate.findings, fit.spec, fit.schema
    settings, found, tuning = findings.settings, findings.relations, findings.tuning
    notes, p = describe.data_notes(fit), len(fit.estimate.features.columns)
    if not p:
        notes.append("Every predictor is constant or in keep, so nothing is penalised and no relation can be learnt.")
    if settings.sparsity == 1 and settings.structure != ("precision",) and len(schema.sizes) > 1:
        if not settings.candidates:
            notes.append(
                (
                    "This is Zhang and Yang's published objective. "
                    if settings.structure == ("sparse",) and not spec.common
                    else ""
                )
                + "At sparsity=1 no task is related, whatever the data: a link pays only if the cosine between two "
                "tasks' coefficients is above the sparsity, and no cosine is above 1. So the covariance is "
                'diagonal. Use sparsity="cv" or a smaller number.'
            )
        elif not findings.share_one_model:
            notes.append(
                "Linking tasks did not clearly improve held-out predictions, so cross-validation chose sparsity=1, "
                "at which the covariance is diagonal. To look for weaker relations, try sparsity=0.5."
            )
    if found.links.any() and not found.confirmed.any() and p < 15 and spec.kernel is None:
        notes.append(
            f"With {count(p, 'predictor')}, unrelated tasks often look alike, so even a real relation is hard to "
            "confirm. Do not read task_cov's entries as findings; relations(all=True) lists them."
        )
    if settings.structure == ("precision",):
        notes.append(
            "The sparse inverse is not convex: this is the stationary point reached from unrelated tasks, and a "
            "better one may exist. The links are the non-zeros of the inverse, not of task_cov."
        )
    if settings.structure in (("given",), ("independent",)):
        notes.append("The covariance was fixed, not learnt.")
    if settings.sparsity is None and spec.sparsity != "cv":
        notes.append("sparsity was not used: this structure has no such weight.")
    if settings.clusters is None and spec.clusters != "cv":
        notes.append('clusters was not used: it is for structure="cluster".')
    if not settings.lam_tuned and p and fit.estimate.explained < 1e-3:
        notes.append(
            'At this lambda nothing was selected to speak of: the slopes explain next to nothing. Try lam="cv".'
        )
    if tuning is not None and settings.lam_tuned and fit.estimate.explained < 0.01 and p:
        notes.append("The predictors explain almost nothing, so there is little for tasks to share.")
    return notes


def _methods(fit: SpatsFitted, call: Call) -> str:
    findings, kernel = fit.estimate.findings, fit.spec.kernel
    settings, tuning = findings.settings, findings.tuning
    parts = (
        f"the sum of a ridge-penalised common part (λ_common = {number(settings.lam_common)}) and a departure"
        if settings.lam_common is not None
        else "its own"
    )
    learnt = " and ".join(filter(None, (_WORDS[name][1] for name in settings.structure)))
    text = (
        "We used the multi-task framework of Zhang and Yang (2017) with square loss"
        + ("" if kernel is None else f" and {f'the {kernel}' if isinstance(kernel, str) else 'a custom'} kernel")
        + f". Each task's coefficients were {parts}, penalised through a task covariance that was "
        + (f"learnt under {learnt}" if learnt else "fixed in advance")
        + f" (λ = {number(fit.solved.lam)}{'' if settings.sparsity is None else f', α = {settings.sparsity}'}"
        + (")." if tuning is None else f"; tuned by {tuning.n_folds}-fold cross-validation within tasks).")
        + (
            " A relation was reported only if the cosine between the two tasks' separate ridge estimates exceeded "
            "the largest among all pairs under random sign flips (family-wise level 0.05)."
        )
    )
    return f"{describe.methods_opening(fit)} {text} {describe.methods_closing(fit, call)}"
