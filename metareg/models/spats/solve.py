"""From a Design to a SPATS model: tune, solve, and return to the data's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats
from metareg.design.arrays import Design
from metareg.inference.relations.links import find_links
from metareg.inference.relations.new_task import TaskPrior, task_prior
from metareg.models.fitted import Linear, Solved
from metareg.models.spats.features import Expansion, Features
from metareg.models.spats.findings import Findings, Settings, with_tests
from metareg.models.spats.levels import LevelVariance, level_variance
from metareg.models.spats.rows import Prepared, make_folds, make_rows
from metareg.models.spats.spec import Candidate, SpatsSpec, candidates, check_bars, given_covariance, structure_names
from metareg.solvers.spats.kernel_loss import KernelLoss
from metareg.solvers.spats.problem import Answer, SpatsProblem, make_problem
from metareg.solvers.spats.rows import Rows
from metareg.solvers.spats.structures import off_diagonal
from metareg.tuning.spats import SpatsTuning, default_ridge, mean_auc, tune

# The levels' variance is estimated again this often. Going on would let slopes that can fit every row take it all.
_LEVEL_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class SpatsEstimate:
    """With a kernel, ``linear`` has the kept columns alone, and ``expansion`` a column for each task and a last
    one for the common part. ``levels`` are the tasks' mean linear predictors over all training rows."""

    findings: Findings
    features: Features
    linear: Linear
    expansion: Expansion | None
    common_intercept: float
    levels: Floats
    prior: TaskPrior
    explained: float
    auc: float | None
    random: LevelVariance | None = None


@dataclass(frozen=True)
class Found:
    """The problem as it was last solved, and its answer."""

    findings: Findings
    problem: SpatsProblem
    answer: Answer
    random: LevelVariance | None


def find(design: Design, prepared: Prepared, spec: SpatsSpec) -> Found:
    """Tune what ``spec`` leaves open, and solve."""
    labels, names, rows = design.schema.task_labels, structure_names(spec.structure), prepared.rows
    choices = candidates(spec, labels)
    random = level_variance(rows) if rows.intercept.random else None
    problem = make_problem(rows if random is None else random.stiffen(rows), spec.tol)
    lam: Any = spec.lam
    ridge: Any = spec.lam_common if spec.common else np.inf
    if ridge is None and not isinstance(lam, str):
        ridge = default_ridge(problem.loss, choices[0].structure, lam)
    tuning, chosen = None, 0
    if isinstance(lam, str) or ridge == "cv" or len(choices) > 1:
        structures, folds = [choice.structure for choice in choices], make_folds(design, spec)[prepared.order]
        given = None if ridge == "cv" else ridge
        tuning = tune(problem, structures, lam, given, folds, spec.runner, auc=_has_two_levels(design))
        chosen = tuning.candidate
    while True:
        if tuning is not None:
            lam, ridge = (float(values[tuning.steps[chosen]]) for values in (tuning.lams, tuning.ridges))
        answer = problem.solve(choices[chosen].structure, lam, ridge, spec.tol)
        # A diagonal Ω cannot tell an outlier from the rest, so a tuned weight is lowered until some tasks link.
        omega = answer.solution.omega
        collapsed = "outlier" in names and omega.any() and not off_diagonal(omega).any()
        if not collapsed or chosen + 1 == len(choices):
            break
        chosen += 1
    for _ in range(0 if random is None else _LEVEL_ROUNDS):
        scores = _less_offset(answer, rows) - answer.intercepts[rows.tasks]
        random = level_variance(rows, scores)
        problem.loss.release()
        problem = make_problem(random.stiffen(rows), spec.tol)
        answer = problem.solve(choices[chosen].structure, lam, ridge, spec.tol, answer)
    solution = answer.solution
    if names == ("given",):
        solution = replace(solution, omega=given_covariance(spec.structure, labels))
    findings = Findings(
        Solved(lam, float(solution.objective or 0.0), solution.gap, bool(solution.converged)),
        _settings(spec, choices, chosen, ridge),
        find_links(answer.loss, solution, spec.common),
        tuning and replace(tuning, candidate=chosen),
    )
    return Found(findings, problem, answer, random)


def _has_two_levels(design: Design) -> bool:
    return design.schema.recipe.classes is not None


def _less_offset(answer: Answer, rows: Rows) -> Floats:
    return answer.link if rows.offset is None else answer.link - rows.offset


def _settings(spec: SpatsSpec, choices: list[Candidate], chosen: int, ridge: float) -> Settings:
    compared: list[Any] = [choice.clusters or choice.sparsity for choice in choices] if len(choices) > 1 else []
    return Settings(
        structure_names(spec.structure),
        choices[chosen].sparsity,
        choices[chosen].clusters,
        float(ridge) if spec.common else None,
        isinstance(spec.lam, str),
        tuple(compared),
    )


def tested(estimate: SpatsEstimate, design: Design, spec: SpatsSpec) -> Findings:
    """The findings with their tests, which a fit that only predicts has no use for."""
    with serial_blas:
        rows = make_rows(design, spec).rows
        problem = make_problem(rows if estimate.random is None else estimate.random.stiffen(rows), spec.tol)
        return with_tests(estimate.findings, problem, spec.seed)


def solve(design: Design, spec: SpatsSpec) -> SpatsEstimate:
    check_bars(design.schema)
    with serial_blas:
        prepared = make_rows(design, spec)
        found = find(design, prepared, spec)
        if isinstance(found.answer.loss, KernelLoss):  # its inner products would be costly to make again
            found = replace(found, findings=with_tests(found.findings, found.problem, spec.seed))
        return _in_data_units(design, prepared, found, spec)


def _in_data_units(design: Design, prepared: Prepared, found: Found, spec: SpatsSpec) -> SpatsEstimate:
    rows, features, kept, answer = prepared.rows, prepared.features, prepared.kept, found.answer
    loss, solution, intercepts = answer.loss, answer.solution, answer.intercepts
    W = solution.V + solution.common.coef[:, None]
    W = np.column_stack([W, solution.common.coef if spec.common else W.mean(axis=1)])
    slopes = np.column_stack([answer.kept.T, answer.kept.mean(axis=0)])
    # Every task's model, then the common one, on every row.
    scores = W[loss.n :] if isinstance(loss, KernelLoss) else rows.times(W)
    if len(slopes):
        scores = scores + rows.keep @ slopes
    C = W[: loss.n] if isinstance(loss, KernelLoss) else None

    common_intercept = loss.offset + solution.common.intercept
    if rows.intercept.by_task:
        left = rows.by_task(rows.weights * (_less_offset(answer, rows) - scores[:, -1]))
        common_intercept = float(np.mean(left / rows.by_task(rows.weights)))
    means = rows.weights @ scores[:, :-1] / rows.weights.sum()
    levels = means + intercepts
    explained = 1 - (answer.misfit or 0.0) / found.problem.null if found.problem.null else 0.0
    prior = _prior(rows, features, found, scores[:, :-1], means, levels)

    shift, expansion = prepared.kept_centre @ slopes, None
    if rows.is_kernel:
        index, coef = kept, slopes
        expansion = Expansion(features.scaled(design.X)[prepared.order], np.array(C))
    else:
        index, coef = np.arange(len(design.schema.names)), np.zeros((len(design.schema.names), rows.n_tasks + 1))
        fitted_scale = (W if C is None else rows.combine(C))[: len(features.columns)]
        coef[features.columns], coef[kept] = fitted_scale / features.scale[:, None], slopes
        shift = shift + prepared.centre @ fitted_scale
    linear = Linear(index, coef[:, -1] + 0.0, coef[:, :-1] + 0.0, intercepts - shift[:-1])
    auc = mean_auc(rows.y, answer.link, rows.weights, rows.tasks, rows.tasks) if _has_two_levels(design) else None
    return SpatsEstimate(
        found.findings, features, linear, expansion, float(common_intercept - shift[-1]), levels, prior, explained,
        auc, found.random,
    )  # fmt: skip


def _noise(rows: Rows, answer: Answer, tuning: SpatsTuning | None) -> float:
    """The variance of an average row, on the scale of the linear predictor."""
    if not rows.family.linear:
        return 1 / max(float(np.mean(rows.weights * rows.family.information(answer.link))) * rows.mean_weight, 1e-6)
    error = float(np.average((rows.y - answer.link) ** 2, weights=rows.weights))
    if tuning is not None:
        error = max(error, float(tuning.mean[tuning.candidate, tuning.steps[tuning.candidate]]))
    return max(error, 1e-6 * float(np.var(rows.y))) or 1.0


def _prior(rows: Rows, features: Features, found: Found, scores: Floats, means: Floats, levels: Floats) -> TaskPrior:
    own_level = rows.intercept.by_task or rows.intercept.random
    departures = scores - means * own_level
    departures -= departures.mean(axis=1, keepdims=True)
    departure = float(np.average(np.einsum("nt,nt->n", departures, departures), weights=rows.weights)) / rows.n_tasks
    if rows.is_kernel:
        size = float(np.mean(np.diag(rows.X)))
    else:
        size = features.spread + (0.0 if own_level else float(features.centre @ features.centre))
    noise = _noise(rows, found.answer, found.findings.tuning)
    prior = task_prior(noise, levels if own_level else None, np.diff(rows.starts).astype(float), departure, size)
    # Random levels have been shrunk, so their own spread would understate a new task's.
    return prior if found.random is None else replace(prior, level=max(prior.level, found.random.variance))
