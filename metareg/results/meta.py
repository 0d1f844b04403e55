"""Meta sparse regression: one Lasso on all tasks' rows finds the predictors that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import stored
from metareg._types import Floats, Ints
from metareg.design.prepare import prepare
from metareg.inference.incoherence import linf_bound, witness
from metareg.inference.variation import known_task_variance, task_deviations
from metareg.models.meta.solve import RULES, MetaSolution, fold_of_rows, plan_folds, solve_meta
from metareg.models.options import positive, read_call
from metareg.models.pooling import pool_design
from metareg.report.summary import Summary
from metareg.results.fit import Linear
from metareg.results.sparse import SparseFit


def fit_meta(
    formula: str,
    data: pd.DataFrame,
    task: str,
    *,
    lam: float | str = "auto",
    intercept: str = "task",
    standardize: bool = True,
    weights: str | None = None,
    folds: int | str | None = None,
    keep: str | Sequence[str] = (),
    tol: float = 1e-6,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> "MetaFit":
    """Find the predictors that matter across many small tasks.

    Minimises (1/2n) Σ (y - b_t - x·w)² + λ‖w‖₁ over the common coefficients w.

    Parameters
    ----------
    formula : as in R, such as ``"y ~ ."`` or ``"log(y) ~ a * group - b"``.
    data : one row an observation. A Dask DataFrame is reduced without being loaded.
    task : the column that says which task a row belongs to.
    lam : ``"auto"`` (extended BIC; for saying which predictors matter), ``"cv"`` or ``"cv1se"`` (for
        predicting), ``"theory"`` (√(log p / n)), or a number.
    intercept : ``"task"`` for one a task, ``"common"`` for one in all. ``- 1`` in the formula gives none.
    standardize : penalise predictors at unit standard deviation. Results are in the data's units either way.
    weights : a column of row weights.
    folds : the number of folds, or a column that assigns them.
    keep : terms that are never penalised.
    tol : the largest duality gap, as a share of the objective with all penalised coefficients at zero.
    seed : for the folds.
    n_jobs : threads for the folds; -1 for one a core. The result does not depend on it.
    progress : force the progress bar on or off.
    """
    out_of_core = type(data).__module__.startswith("dask")
    call, request = read_call(
        fit_meta, formula, data._meta if out_of_core else data, task, lam=positive("lam", lam, RULES),
        intercept=intercept, standardize=standardize, weights=weights, folds=folds, keep=keep, tol=tol,
        seed=seed, n_jobs=n_jobs, progress=progress,
    )  # fmt: skip
    if out_of_core:
        from metareg.models.meta.out_of_core import fit_out_of_core

        return fit_out_of_core(call, request, data)
    table, design = prepare(request, data)
    plan = plan_folds(call, design.schema, design.folds, design.tasks)
    pool, spread = pool_design(design, call.options["standardize"], fold_of_rows(plan, design.tasks))
    solved, solution, loss = solve_meta(call, design.schema, pool, spread, plan)
    fit = MetaFit._make(call, design, table, solved, solution)
    fit._stored["_spread"], fit.__dict__["_loss"] = spread, loss
    return fit


@dataclass(frozen=True, eq=False, repr=False)
class MetaFit(SparseFit):
    """The result of ``fit_meta``."""

    _solution: MetaSolution

    _function = staticmethod(fit_meta)

    @property
    def _common(self) -> tuple[Ints, Floats]:
        return self._solution.index, self._solution.coef

    @stored
    def _posterior(self) -> Linear:
        (index, coef), rows, intercept = self._common, self._task_rows, self._schema.intercept
        by_task = coef[:, None] + task_deviations(rows, self._refit, self._variation, intercept)
        if intercept == "task":
            intercepts = rows.means[:, -1] - np.einsum("tk,kt->t", rows.means[:, :-1], by_task)
        else:
            intercepts = np.full(len(rows.sizes), rows.centre @ np.append(-coef, 1) if intercept == "common" else 0.0)
        return Linear(index, coef, by_task, intercepts)

    @property
    def _linear(self) -> Linear:
        return self._posterior

    def _half_widths(self, X: Any, tasks: Ints | None, confidence: float, new_row: bool) -> Floats:
        if tasks is None:
            return super()._half_widths(X, tasks, confidence, new_row)
        (index, coef), rows, intercept = self._common, self._task_rows, self._schema.intercept
        variance, noise = known_task_variance(X[:, index], tasks, rows, self._refit, self._variation, intercept)
        centre = rows.means[tasks, :-1] if intercept == "task" else self._variation.centre
        shrinkage = (X[:, index] - centre) @ (coef - self._refit.estimate)
        return self._variation.half_width(variance + shrinkage**2, confidence, noise * new_row)

    @stored
    def _witness(self) -> float | None:
        if self.gamma is None:
            return None
        return witness(self._loss, self._selected, self._candidates, self.lam, self._call.options["tol"])

    @property
    def witness(self) -> float | None:
        """The largest |gradient| / λ off the support, for the Lasso restricted to it. The theory needs under 1."""
        return self._witness

    @property
    def C(self) -> float | None:
        """Wang and Honorio's rescaled sample size, n / (k log(p - k)). Recovery becomes likely near 6."""
        k, p = len(self._selected), int(self._candidates.sum())
        return self._schema.n / (k * float(np.log(p - k))) if k and p - k > 1 else None

    @property
    def linf_bound(self) -> float | None:
        if self._incoherence is None:
            return None
        return linf_bound(6, self.lam, len(self._selected), self._incoherence.least_eigenvalue)

    @property
    def _bound_fails(self) -> str | None:
        """Why the theorem's conditions do not hold, if they do not."""
        if self.gamma is None or self.witness is None:
            return "there is no gamma"
        if self.gamma <= 0:
            return "gamma is not above 0"
        if self.witness >= 1:
            return "the witness fails"
        size = (self._spread.free / self._scale)[self._candidates].mean()
        noise = size * np.sqrt(self._variation.noise * np.log(self._candidates.sum()) / self._schema.n)
        return "lambda is below the noise level" if self.lam < noise else None

    def _glance_extras(self) -> dict[str, Any]:
        return {
            "linf_bound_applies": self._bound_fails is None,
            "witness": self.witness,
            "C": self.C,
            "r_squared": self._solution.explained,
            "sigma": float(np.sqrt(self._variation.noise)),
        }

    def _describe(self, report: bool) -> Summary:
        from metareg.describe.meta import describe_meta

        return describe_meta(self, report)
