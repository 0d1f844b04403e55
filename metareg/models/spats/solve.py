"""From a Design to a SPATS model: check the limits, tune, solve, and return to the data's units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg._words import count
from metareg.design.arrays import Design
from metareg.errors import LimitError
from metareg.inference.relations import Relations, find_relations
from metareg.inference.relations_novel import TaskPrior, task_prior
from metareg.models.fitted import Linear, Solved
from metareg.models.spats.features import Expansion, Features, check_kernel_matrix
from metareg.models.spats.spec import Candidate, SpatsSpec, candidates, given_covariance, structure_names
from metareg.solvers.spats.loss import MAX_KERNEL_ROWS, KernelLoss, TaskLoss, make_loss, prefers_kernel
from metareg.solvers.spats.precision import solve_any
from metareg.solvers.spats.rows import Rows
from metareg.solvers.spats.splitting import SpatsSolution
from metareg.solvers.spats.structures import off_diagonal
from metareg.tuning.folds import row_folds
from metareg.tuning.spats import SpatsTuning, default_ridge, mean_auc, tune

DEFAULT_FOLDS = 5
MAX_TASKS = 1_000
MAX_PREDICTORS = 10_000  # where there are too many rows to work with their inner products
MAX_COEFFICIENTS = 100_000_000
MAX_STATE = 5_000_000  # the solver keeps some thirty arrays of this many numbers


@dataclass(frozen=True)
class Settings:
    """What was solved, apart from λ. A member is None where the structure has no use for it."""

    structure: tuple[str, ...]
    sparsity: float | tuple[float, ...] | None
    clusters: int | None
    lam_common: float | None
    lam_tuned: bool
    candidates: tuple[float, ...]
    """The sparsities or numbers of clusters that were compared."""


@dataclass(frozen=True)
class Findings:
    """All that is needed to say how the tasks relate."""

    solved: Solved
    settings: Settings
    relations: Relations
    tuning: SpatsTuning | None

    @property
    def share_one_model(self) -> bool:
        """Whether the tasks' own parts are absent, or so weak that held-out rows do not bear them out."""
        found, tuning = self.relations, self.tuning
        if self.settings.lam_common is None:
            return bool(found.sizes.any() and found.common_share >= 0.99)
        if found.confirmed.any():
            return False
        if tuning is not None and self.settings.lam_tuned:
            return not found.sizes.any() or tuning.gain <= 2 * tuning.gain_error
        return found.common_share >= 0.99


@dataclass(frozen=True)
class SpatsEstimate:
    """With a kernel, ``linear`` has the kept columns alone, and ``expansion`` a column for each task and a last
    one for the common part. ``levels`` are the tasks' mean predictions over all training rows."""

    findings: Findings
    features: Features
    linear: Linear
    expansion: Expansion | None
    common_intercept: float
    levels: Floats
    prior: TaskPrior
    explained: float
    auc: float | None


def check_limits(design: Design, p: int, kernel: Any) -> None:
    sizes, n, sparse = design.schema.sizes, len(design.y), not isinstance(design.X, np.ndarray)
    T = len(sizes)
    if T > MAX_TASKS:
        raise LimitError(
            f"SPATS learns a relation for every pair of tasks and takes at most {MAX_TASKS:,} tasks, not {T:,}. "
            "Merge or sample the tasks, or use fit_meta's coefficients, which have no such limit."
        )
    if kernel is not None and n > MAX_KERNEL_ROWS:
        raise LimitError(
            f"A kernel fit holds a number for every pair of rows and takes at most {MAX_KERNEL_ROWS:,} rows, not "
            f"{n:,}. Sample the rows, or leave out kernel and put bs() or poly() terms in the formula."
        )
    by_rows = kernel is not None or prefers_kernel(sizes, p, sparse)
    blocks = int(np.minimum(sizes, p).sum()) * p if sparse else 0
    if not by_rows and (p > MAX_PREDICTORS or blocks > MAX_COEFFICIENTS):
        raise LimitError(
            f"With {count(p, 'predictor')} SPATS takes at most {MAX_KERNEL_ROWS:,} rows, not {n:,}. "
            "Sample the rows, or use fewer predictors."
        )
    if T * (2 * n if by_rows else p) > MAX_STATE or T * len(design.schema.names) > MAX_COEFFICIENTS:
        raise LimitError(
            f"{count(T, 'task')} are too many for SPATS at {count(n, 'row')} and {count(p, 'predictor')}. "
            "Use fewer of one of them; fit_meta can select the predictors first."
        )


def make_rows(design: Design, spec: SpatsSpec) -> tuple[Rows, Features, Ints, Ints]:
    """The rows in the tasks' order; their features; that order; and the kept columns."""
    spread, intercept, kernel = design.spread, design.schema.intercept, spec.kernel
    index = np.flatnonzero(~spread.constant)
    kept, columns = np.intersect1d(index, design.schema.keep), np.setdiff1d(index, design.schema.keep)
    check_limits(design, len(columns), kernel)
    scale = spread.scale(spec.standardize)[columns]
    variance = float(np.sum((spread.sd[columns] / scale)[~spread.flat[columns]] ** 2))
    features = Features(columns, scale, spread.mean[columns] / scale, variance or 1.0)
    order = np.argsort(design.tasks, kind="stable")
    X, keep = features.scaled(design.X)[order], design.X[:, kept][order]
    if not len(columns):
        X = np.zeros((len(order), 1))
    elif kernel is not None:
        X = features.kernel(kernel, X, X)
        if callable(kernel):
            check_kernel_matrix(X)
    elif intercept.by_task and isinstance(X, np.ndarray):
        X -= features.centre
    rows = Rows(
        X, design.y[order], design.tasks[order], design.weights[order],
        keep if isinstance(keep, np.ndarray) else keep.toarray(), intercept, kernel is not None and bool(len(columns)),
    )  # fmt: skip
    return rows, features, order, kept


def make_folds(design: Design, spec: SpatsSpec) -> Ints:
    if design.folds is not None:
        return design.folds
    return row_folds(design.tasks, min(spec.n_folds(DEFAULT_FOLDS), len(design.y)), spec.seed)


def find(loss: TaskLoss, design: Design, folds: Ints, spec: SpatsSpec) -> tuple[Findings, SpatsSolution]:
    """Tune what ``spec`` leaves open, and solve. ``folds`` are in the order of the loss's rows."""
    labels, names = design.schema.task_labels, structure_names(spec.structure)
    choices = candidates(spec, labels)
    lam: Any = spec.lam
    ridge: Any = spec.lam_common if spec.common else np.inf
    if ridge is None and not isinstance(lam, str):
        ridge = default_ridge(loss, choices[0].structure, lam)
    tuning, chosen = None, 0
    if isinstance(lam, str) or ridge == "cv" or len(choices) > 1:
        structures, binary = [choice.structure for choice in choices], design.schema.recipe.classes is not None
        tuning = tune(loss, structures, lam, None if ridge == "cv" else ridge, folds, spec.runner, auc=binary)
        chosen = tuning.candidate
    while True:
        if tuning is not None:
            lam, ridge = (float(values[tuning.steps[chosen]]) for values in (tuning.lams, tuning.ridges))
        solution = solve_any(loss, choices[chosen].structure, lam, ridge, tol=spec.tol)
        # A diagonal Ω cannot tell an outlier from the rest, so a tuned weight is lowered until some tasks link.
        collapsed = "outlier" in names and solution.omega.any() and not off_diagonal(solution.omega).any()
        if not collapsed or chosen + 1 == len(choices):
            break
        chosen += 1
    if names == ("given",):
        solution = replace(solution, omega=given_covariance(spec.structure, labels))
    findings = Findings(
        Solved(lam, float(solution.objective or 0.0), solution.gap, solution.converged),
        _settings(spec, choices, chosen, ridge),
        find_relations(loss, solution, lam, ridge, spec.seed),
        tuning and replace(tuning, candidate=chosen),
    )
    loss.release()
    return findings, solution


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


def solve(design: Design, spec: SpatsSpec) -> SpatsEstimate:
    p = len(design.schema.names)
    with serial_blas:
        rows, features, order, kept = make_rows(design, spec)
        loss = make_loss(rows)
        findings, solution = find(loss, design, make_folds(design, spec)[order], spec)
        intercepts, slopes, fitted = loss.predict(solution.V, solution.common)
        W = solution.V + solution.common.coef[:, None]
        W = np.column_stack([W, solution.common.coef if spec.common else W.mean(axis=1)])
        slopes = np.column_stack([slopes.T, slopes.mean(axis=0)])
        # Every task's model, then the common one, on every row.
        scores = (W[loss.n :] if isinstance(loss, KernelLoss) else rows.X @ W) + rows.keep @ slopes
        C = W[: loss.n] if isinstance(loss, KernelLoss) else None

    common_intercept = float(intercepts[0])
    if rows.intercept.by_task:
        common_intercept = float(rows.by_task(loss.free.share * (rows.y - scores[:, -1])).mean())
    means = np.average(scores[:, :-1], axis=0, weights=rows.weights)
    levels = means + intercepts
    error = float(np.average((rows.y - fitted) ** 2, weights=rows.weights))
    explained = 1 - loss.squared_error(solution.V, solution.common) / loss.null if loss.null else 0.0
    prior = _prior(design, rows, features, findings.tuning, scores[:, :-1], means, levels, error)

    expansion = None
    if rows.is_kernel:
        linear = Linear(kept, slopes[:, -1], slopes[:, :-1], intercepts)
        expansion = Expansion(features.scaled(design.X)[order], np.array(C))
    else:
        coef = np.zeros((p, rows.n_tasks + 1))
        fitted_scale = (W if C is None else rows.X.T @ C)[: len(features.columns)]
        coef[features.columns], coef[kept] = fitted_scale / features.scale[:, None], slopes
        if rows.intercept.by_task and not rows.is_sparse:
            shift = features.centre @ fitted_scale
            intercepts, common_intercept = intercepts - shift[:-1], common_intercept - float(shift[-1])
        linear = Linear(np.arange(p), coef[:, -1] + 0.0, coef[:, :-1] + 0.0, intercepts)
    binary = design.schema.recipe.classes is not None
    auc = mean_auc(rows.y, fitted, rows.weights, rows.tasks, rows.tasks) if binary else None
    return SpatsEstimate(findings, features, linear, expansion, common_intercept, levels, prior, explained, auc)


def _prior(
    design: Design,
    rows: Rows,
    features: Features,
    tuning: SpatsTuning | None,
    scores: Floats,
    means: Floats,
    levels: Floats,
    error: float,
) -> TaskPrior:
    own_level = rows.intercept.by_task
    departures = scores - means * own_level
    departure = float(np.average(departures.var(axis=1), weights=rows.weights))
    if tuning is not None:
        error = max(error, float(tuning.mean[tuning.candidate, tuning.steps[tuning.candidate]]))
    noise = max(error, 1e-6 * float(np.var(design.y))) or 1.0
    if rows.is_kernel:
        size = float(np.mean(np.diag(rows.X)))
    else:
        size = features.spread + (0.0 if own_level else float(features.centre @ features.centre))
    return task_prior(noise, levels if own_level else None, design.schema.sizes.astype(float), departure, size)
