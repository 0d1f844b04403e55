"""``adapt`` for a SPATS fit."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, NovelRows
from metareg.design.schema import Schema
from metareg.errors import LimitError, OptionError
from metareg.inference.relations.new_task import new_task_weights, new_task_weights_logistic
from metareg.inference.shrinkage.new_tasks import TaskModel, TaskModels
from metareg.inference.stacks import stacks
from metareg.models.new_task.adapted import Adapted, AdaptedTasks
from metareg.models.spats.features import Expansion, Features
from metareg.models.spats.rows import MAX_COEFFICIENTS
from metareg.models.spats.solve import SpatsEstimate
from metareg.solvers.glm.irls import Outcome
from metareg.solvers.spats.rows import inner_products

MAX_NEW_ROWS = 2_000  # where their covariance must be held whole
_STACK_ROWS = 2_000  # adapted at once, which keeps the grid of raises in the cache
NEEDS_ROWS = "A kernel fit predicts from its training rows, so it cannot be saved with data=False."


@dataclass(frozen=True, eq=False)
class SpatsAdapted(Adapted):
    """With a kernel, ``own`` has the intercept and the kept columns alone."""

    features: Features | None = None
    expansions: tuple[Expansion, ...] = ()
    kernel: Any = None

    @property
    def support(self) -> Ints:
        return np.arange(len(self.schema.names))

    @property
    def has_coef(self) -> bool:
        return not self.expansions

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        scores = super().scores(cases, tasks)
        if self.features is not None:
            for expansion in self.expansions:
                scores = scores + expansion.at(self.features, self.kernel, cases.X)[:, 0]
        return scores

    def to_save(self, rows: bool) -> Self:
        if self.expansions and not rows:
            raise OptionError(NEEDS_ROWS)
        return super().to_save(rows)


def _eigenpairs(
    model: SpatsEstimate, kernel: Any, centred: bool, rows: Any, at: Ints, D: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """For each task's rows ``at``, of their weighted prior covariance: D Dᵀ plus the isotropic part."""
    features, isotropic = model.features, model.prior.isotropic
    if model.expansion is None and isinstance(rows, np.ndarray):
        factor = root[..., None] * np.dstack([D, np.sqrt(isotropic) * (rows[at] - centred * features.centre)])
        if factor.shape[1] > factor.shape[2]:
            vectors, roots, _ = np.linalg.svd(factor, full_matrices=False)
            values = roots**2
        else:
            values, vectors = np.linalg.eigh(factor @ factor.transpose(0, 2, 1))
    else:
        if at.shape[1] > MAX_NEW_ROWS:
            raise LimitError(
                f"With a kernel or sparse predictors adapt takes at most {MAX_NEW_ROWS:,} rows a task, not "
                f"{at.shape[1]:,}. Add so large a task to the data and fit again."
            )
        products = features.centred_products if centred else inner_products
        if model.expansion is not None:
            products = partial(features.kernel, kernel)
        covariance = D @ D.transpose(0, 2, 1) + isotropic * np.array([products(rows[own], rows[own]) for own in at])
        values, vectors = np.linalg.eigh(root[:, None] * root[..., None] * covariance)
    return np.where(values > 1e-14 * values.max(axis=1, keepdims=True), values, 0.0), vectors


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Each new task is a ``mixture`` (m, T) of the training tasks, plus a part with ``weights`` on its scaled rows."""

    intercepts: Floats
    mixture: Floats
    weights: Floats
    rows: Any


def _posterior(schema: Schema, model: SpatsEstimate, kernel: Any, novel: NovelRows, tasks: Ints) -> _Posterior:
    centred, gaussian = _is_centred(schema), schema.distribution.linear
    line, T, m = model.linear, len(model.levels), int(tasks.max()) + 1
    offsets, rows = line.intercepts - centred * model.levels, model.features.scaled(novel.X)
    shifts, departures, weights = np.empty(m), np.empty((m, T)), np.empty(len(tasks))
    scores = novel.X[:, line.index] @ line.by_task
    if model.expansion is not None:
        scores += model.expansion.at(model.features, kernel, novel.X)[:, :-1]
    mean = scores.mean(axis=1) + line.intercepts.mean() + (0.0 if novel.offset is None else novel.offset)
    divisor = np.sqrt(max(T - 1, 1))
    for some, at in stacks(tasks, _STACK_ROWS):
        D = scores[at] + offsets
        D = (D - D.mean(axis=2, keepdims=True)) / divisor
        root = np.sqrt(novel.weights[at]) if gaussian else np.ones(at.shape)
        pairs = _eigenpairs(model, kernel, centred, rows, at, D, root)
        if gaussian:
            shifts[some], weights[at] = new_task_weights(*pairs, novel.y[at] - mean[at], root, model.prior)
        else:
            trials = novel.weights[at].ravel() * schema.mean_weight
            outcome = Outcome(schema.distribution, novel.y[at].ravel(), trials)
            shifts[some], weights[at] = new_task_weights_logistic(*pairs, outcome, mean[at], model.prior)
        departures[some] = np.einsum("mi,mit->mt", weights[at], D) / divisor
    departures -= departures.mean(axis=1, keepdims=True)
    intercepts = line.intercepts.mean() + departures @ offsets + shifts
    return _Posterior(intercepts, 1 / T + departures, model.prior.isotropic * weights, rows)


def _is_centred(schema: Schema) -> bool:
    return schema.intercept.by_task or schema.intercept.random


def _lines(schema: Schema, model: SpatsEstimate, novel: NovelRows, tasks: Ints) -> TaskModels:
    """The new tasks' models, where there is no kernel."""
    from scipy.sparse import csr_matrix

    found, features = _posterior(schema, model, None, novel, tasks), model.features
    by_task, centre = csr_matrix((found.weights, (tasks, np.arange(len(tasks))))), _is_centred(schema) * features.centre
    own = by_task @ found.rows
    own = (own if isinstance(own, np.ndarray) else own.toarray()) - np.outer(np.bincount(tasks, found.weights), centre)
    coef = found.mixture @ model.linear.by_task.T
    coef[:, features.columns] += own / features.scale
    return TaskModels(found.intercepts - own @ centre, coef)


def adapt(schema: Schema, model: SpatsEstimate, kernel: Any, novel: NovelRows) -> SpatsAdapted:
    line, tasks = model.linear, np.zeros(len(novel.y), dtype=int)
    more: tuple[Any, ...] = ()
    with serial_blas:
        if model.expansion is None:
            own = _lines(schema, model, novel, tasks).task(0)
        else:
            found = _posterior(schema, model, kernel, novel, tasks)
            own = TaskModel(float(found.intercepts[0]), line.by_task @ found.mixture[0])
            mixed = Expansion(model.expansion.rows, model.expansion.coef[:, :-1] @ found.mixture.T)
            more = (model.features, (mixed, Expansion(found.rows, found.weights[:, None])), kernel)
    return SpatsAdapted.of(schema, novel, "shrink", line.index, line.common, own, *more)


def adapt_tasks(schema: Schema, model: SpatsEstimate, novel: NovelRows) -> AdaptedTasks:
    assert novel.tasks is not None and novel.task_labels is not None
    line, m = model.linear, len(novel.task_labels)
    if model.expansion is not None:
        raise OptionError(f"A kernel fit adapts to one new task at a time, not {m:,}. Adapt to each in turn.")
    if m * len(line.index) > MAX_COEFFICIENTS:
        raise LimitError(f"{m:,} new tasks of {len(line.index):,} coefficients are too many. Adapt to fewer at a time.")
    with serial_blas:
        own = _lines(schema, model, novel, novel.tasks)
    return AdaptedTasks.of(schema, novel, "shrink", line.index, line.common, own)
