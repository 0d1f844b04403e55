"""``adapt`` for a SPATS fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, NovelRows
from metareg.design.schema import Schema
from metareg.errors import LimitError, OptionError
from metareg.families import get_family
from metareg.inference.novel import TaskModel
from metareg.inference.relations_novel import new_task_weights, new_task_weights_logistic
from metareg.models.novel import Adapted
from metareg.models.spats.features import Expansion, Features
from metareg.models.spats.solve import SpatsEstimate
from metareg.solvers.irls import Outcome
from metareg.solvers.spats.rows import inner_products

MAX_NEW_ROWS = 2_000  # where their covariance must be held whole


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
    model: SpatsEstimate, kernel: Any, centred: bool, rows: Any, D: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """Of the new rows' weighted prior covariance, D Dᵀ plus the isotropic part."""
    features, isotropic = model.features, model.prior.isotropic
    if model.expansion is None and isinstance(rows, np.ndarray):
        factor = np.column_stack([D, np.sqrt(isotropic) * (rows - centred * features.centre)])
        vectors, roots, _ = np.linalg.svd(root[:, None] * factor, full_matrices=False)
        values = roots**2
    else:
        if len(root) > MAX_NEW_ROWS:
            raise LimitError(
                f"With a kernel or sparse predictors adapt takes at most {MAX_NEW_ROWS:,} rows, not "
                f"{len(root):,}. Add so large a task to the data and fit again."
            )
        if model.expansion is not None:
            products = features.kernel(kernel, rows, rows)
        else:
            products = features.centred_products(rows, rows) if centred else inner_products(rows, rows)
        values, vectors = np.linalg.eigh(np.outer(root, root) * (D @ D.T + isotropic * products))
    real = values > 1e-14 * values.max(initial=0.0)
    return values[real], vectors[:, real]


def adapt(schema: Schema, model: SpatsEstimate, kernel: Any, novel: NovelRows) -> SpatsAdapted:
    centred = schema.intercept.by_task or schema.intercept.random
    line, features, T = model.linear, model.features, len(model.levels)
    offsets = line.intercepts - centred * model.levels
    divisor, rows = np.sqrt(max(T - 1, 1)), features.scaled(novel.X)
    root = np.sqrt(novel.weights) if schema.family == "gaussian" else np.ones(len(novel.y))
    with serial_blas:
        scores = novel.X[:, line.index] @ line.by_task
        if model.expansion is not None:
            scores += model.expansion.at(features, kernel, novel.X)[:, :-1]
        D = (scores + offsets - (scores + offsets).mean(axis=1, keepdims=True)) / divisor
        mean = scores.mean(axis=1) + line.intercepts.mean() + (0.0 if novel.offset is None else novel.offset)
        pairs = _eigenpairs(model, kernel, centred, rows, D, root)
        if schema.family == "gaussian":
            shift, weights = new_task_weights(*pairs, novel.y - mean, root, model.prior)
        else:
            outcome = Outcome(get_family(schema.family), novel.y, novel.weights * schema.mean_weight)
            shift, weights = new_task_weights_logistic(*pairs, outcome, mean, model.prior)
    departure = D.T @ weights / divisor
    departure -= departure.mean()
    mixture = 1 / T + departure  # the training tasks' shares in the new one
    intercept = line.intercepts.mean() + offsets @ departure + shift
    coef, weights = line.by_task @ mixture, model.prior.isotropic * weights
    more: tuple[Any, ...] = ()
    if model.expansion is None:
        own = rows.T @ weights - centred * features.centre * weights.sum()
        coef[features.columns] += own / features.scale
        intercept -= centred * (features.centre @ own)
    else:
        mixed = Expansion(model.expansion.rows, model.expansion.coef[:, :-1] @ mixture[:, None])
        more = (features, (mixed, Expansion(rows, weights[:, None])), kernel)
    return SpatsAdapted.of(schema, novel, "shrink", line.index, line.common, TaskModel(float(intercept), coef), *more)
