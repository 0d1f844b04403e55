"""Multi-task regression with group norms: each task has its own slopes, on predictors chosen together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats
from metareg.design.prepare import prepare
from metareg.models.group.solve import RULES, GroupModel, solve_group
from metareg.models.options import positive, read_call
from metareg.report.summary import Summary
from metareg.results.fit import Linear, check_response
from metareg.results.group_path import check_penalty
from metareg.results.sparse import SparseFit


def fit_group(
    formula: str,
    data: pd.DataFrame,
    task: str,
    *,
    penalty: str = "l12",
    lam: float | str = "cv",
    lam_sparse: float | str | None = None,
    intercept: str = "task",
    standardize: bool = True,
    weights: str | None = None,
    folds: int | str | None = None,
    keep: str | Sequence[str] = (),
    tol: float = 1e-6,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> "GroupFit":
    """Fit each task's own sparse model, with the tasks agreeing on which predictors count.

    Minimises (1/2n) Σ (y - b_t - x·w_t)² plus a penalty on W, which has a row for each predictor and a
    column w_t for each task.

    Parameters
    ----------
    formula, data, task : as for ``fit_meta``.
    penalty : ``"l12"``, λ Σ_j ‖W[j]‖₂; ``"l1inf"``, λ Σ_j ‖W[j]‖∞; ``"dirty"``, λ Σ_j ‖B[j]‖∞ + λ_sparse ‖E‖₁
        with W = B + E; or ``"shared"``, λ ‖w‖₁ + λ_sparse ‖E‖₁ with w_t = w + e_t.
    lam : ``"cv"``, ``"cv1se"`` or a number. The folds split rows within tasks.
    lam_sparse : for ``"dirty"`` and ``"shared"``, a number. With None or ``"cv"`` it is cross-validated.
    intercept : ``"task"`` for one a task, ``"common"`` for one in all. ``- 1`` in the formula gives none.
    standardize : penalise predictors at unit standard deviation. Results are in the data's units either way.
    weights : a column of row weights.
    folds : the number of folds (5 by default), or a column that assigns them.
    keep : terms that are never penalised. Each task has its own coefficients for them.
    tol, seed, n_jobs, progress : as for ``fit_meta``.
    """
    check_penalty(penalty, lam_sparse)
    call, request = read_call(
        fit_group, formula, data, task, penalty=penalty, lam=positive("lam", lam, RULES),
        lam_sparse=None if lam_sparse is None else positive("lam_sparse", lam_sparse, ["cv"]),
        intercept=intercept, standardize=standardize, weights=weights, folds=folds, keep=keep, tol=tol,
        seed=seed, n_jobs=n_jobs, progress=progress,
    )  # fmt: skip
    table, design = prepare(request, data)
    check_response(design)
    return GroupFit._make(call, design, table, *solve_group(call, design))


@dataclass(frozen=True, eq=False, repr=False)
class GroupFit(SparseFit):
    """The result of ``fit_group``. ``support`` is the union of the tasks' supports."""

    _solution: GroupModel

    _function = staticmethod(fit_group)

    @property
    def _linear(self) -> Linear:
        return self._solution.linear

    @property
    def penalty(self) -> str:
        return self._call.options["penalty"]

    @property
    def lam_sparse(self) -> float | None:
        """None where the penalty has no sparse part."""
        return self._solution.lam_sparse

    @property
    def task_support(self) -> dict[Any, list[Any]]:
        """For each task's label, the names of the predictors in its own model."""
        names, used = self._schema.names[self._linear.index], self._linear.by_task.T != 0
        return {label: names[own].tolist() for label, own in zip(self._schema.task_labels, used, strict=True)}

    @property
    def shared_coef(self) -> pd.DataFrame | None:
        """For "dirty" and "shared", the part of ``task_coef`` that ``lam`` penalises."""
        return self._part(self._solution.shared)

    @property
    def sparse_coef(self) -> pd.DataFrame | None:
        """For "dirty" and "shared", the rest of ``task_coef``: what is one task's own, kept terms included."""
        return self._part(self._solution.own)

    def _part(self, values: Floats) -> pd.DataFrame | None:
        if self.lam_sparse is None:
            return None
        part = self.task_coef
        part.iloc[self._linear.index] = values
        return part

    def _tidy_extras(self) -> dict[str, Any]:
        return super()._tidy_extras() | {"n_tasks": np.count_nonzero(self._linear.by_task, axis=1)}

    def _glance_extras(self) -> dict[str, Any]:
        return {"penalty": self.penalty, "lam_sparse": self.lam_sparse, "r_squared": self._solution.explained}

    def _describe(self, report: bool) -> Summary:
        from metareg.describe.group import describe_group

        return describe_group(self, report)
