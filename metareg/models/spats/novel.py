"""``adapt`` for a SPATS fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.schema import NovelRows
from metareg.errors import LimitError, OptionError
from metareg.inference.novel import TaskModel
from metareg.inference.relations_novel import new_task_weights
from metareg.models.spats.features import Expansion, Features
from metareg.results.novel import NovelFit
from metareg.solvers.spats.rows import inner_products

if TYPE_CHECKING:
    from metareg.results.spats import SpatsFit

MAX_NEW_ROWS = 2_000  # where their covariance must be held whole


@dataclass(frozen=True, eq=False, repr=False)
class SpatsNovelFit(NovelFit):
    """One new task's model. With a kernel, ``_model`` has the intercept and the kept columns alone."""

    _features: Features | None = None
    _expansions: tuple[Expansion, ...] = ()

    @property
    def coef(self) -> Any:
        """None for a kernel fit."""
        return None if self._expansions else super().coef

    @property
    def support(self) -> list[Any]:
        return self._schema.names.tolist()

    def _scores(self, X: Any, tasks: Ints | None) -> Floats:
        scores = super()._scores(X, tasks)
        if self._features is not None:
            for expansion in self._expansions:
                scores = scores + expansion.at(self._features, self._call.options["kernel"], X)[:, 0]
        return scores

    def _without_rows(self) -> Self:
        if self._expansions:
            raise OptionError(NEEDS_ROWS)
        return super()._without_rows()

    def _method_in_words(self) -> str:
        return "the mean task's model, moved towards these rows along the ways in which the training tasks differ"

    def _notes(self) -> list[str]:
        if self._expansions:
            return ["A kernel fit has no coefficients, so coef is None. Use predict."]
        return super()._notes()


NEEDS_ROWS = "A kernel fit predicts from its training rows, so it cannot be saved with data=False."


def _eigenpairs(fit: "SpatsFit", rows: Any, D: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Of the new rows' weighted prior covariance, D Dᵀ plus the isotropic part."""
    model, centred = fit._model, fit._schema.intercept == "task"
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
            kernel = features.kernel(fit._call.options["kernel"], rows, rows)
        else:
            kernel = features.centred_products(rows, rows) if centred else inner_products(rows, rows)
        values, vectors = np.linalg.eigh(np.outer(root, root) * (D @ D.T + isotropic * kernel))
    real = values > 1e-14 * values.max(initial=0.0)
    return values[real], vectors[:, real]


def adapt(fit: "SpatsFit", novel: NovelRows) -> SpatsNovelFit:
    model, centred = fit._model, fit._schema.intercept == "task"
    line, features, T = model.linear, model.features, len(model.levels)
    offsets = line.intercepts - centred * model.levels
    divisor, rows, root = np.sqrt(max(T - 1, 1)), features.scaled(novel.X), np.sqrt(novel.weights)
    with serial_blas:
        scores = novel.X[:, line.index] @ line.by_task
        if model.expansion is not None:
            scores += model.expansion.at(features, fit._call.options["kernel"], novel.X)[:, :-1]
        D = (scores + offsets - (scores + offsets).mean(axis=1, keepdims=True)) / divisor
        residuals = novel.y - scores.mean(axis=1) - line.intercepts.mean()
        shift, weights = new_task_weights(*_eigenpairs(fit, rows, D, root), residuals, root, model.prior)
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
        more = (features, (mixed, Expansion(rows, weights[:, None])))
    return SpatsNovelFit._make(fit, novel, "shrink", line.index, line.common, TaskModel(float(intercept), coef), *more)
