"""Multi-task regression with group norms: each task has its own slopes, on predictors chosen together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from metareg._types import Floats
from metareg.describe.group import describe_group
from metareg.models.group.solve import GroupFitted, GroupSpec
from metareg.report.summary import Summary
from metareg.results.fit import fit_with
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
    formula, data, task
        As for ``fit_meta``.
    penalty : {"l12", "l1inf", "dirty", "shared"}
        λ Σ_j ‖W[j]‖₂; λ Σ_j ‖W[j]‖∞; λ Σ_j ‖B[j]‖∞ + λ_sparse ‖E‖₁ with W = B + E; or λ ‖w‖₁ + λ_sparse ‖E‖₁
        with w_t = w + e_t.
    lam : {"cv", "cv1se"} or float
        The folds split rows within tasks.
    lam_sparse : float, optional
        For ``"dirty"`` and ``"shared"``. With None or ``"cv"`` it is cross-validated.
    folds : int or str, optional
        The number of folds (5 by default), or a column that assigns them.
    keep : str or list of str
        Terms that are never penalised. Each task has its own coefficients for them.
    intercept, standardize, weights, tol, seed, n_jobs, progress
        As for ``fit_meta``.

    Returns
    -------
    fit
        It prints as its summary.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=5, rows_per_task=30, p=10, k=2).data
    >>> mr.fit_group("y ~ .", data, task="task", lam=0.2).task_support[1]
    ['x1', 'x2']
    """
    spec = GroupSpec(
        penalty=penalty,
        lam=lam,
        lam_sparse=lam_sparse,
        intercept=intercept,
        standardize=standardize,
        weights=weights,
        folds=folds,
        keep=keep,
        tol=tol,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
    return fit_with(GroupFit, formula, data, task, spec)


@dataclass(frozen=True, eq=False, repr=False)
class GroupFit(SparseFit):
    """The result of ``fit_group``. ``support`` is the union of the tasks' supports."""

    _model: GroupFitted

    _function = staticmethod(fit_group)
    _fitted_type = GroupFitted

    @property
    def penalty(self) -> str:
        """The name of the norm."""
        return self._model.spec.penalty

    @property
    def lam_sparse(self) -> float | None:
        """None where the penalty has no sparse part."""
        return self._model.estimate.lam_sparse

    @property
    def task_support(self) -> dict[Any, list[Any]]:
        """For each task's label, the names of the predictors in its own model."""
        schema, linear = self._model.schema, self._model.linear
        names, used = schema.names[linear.index], linear.by_task.T != 0
        return {label: names[own].tolist() for label, own in zip(schema.task_labels, used, strict=True)}

    @property
    def shared_coef(self) -> pd.DataFrame | None:
        """For "dirty" and "shared", the part of ``task_coef`` that ``lam`` penalises."""
        return self._part(self._model.estimate.shared)

    @property
    def sparse_coef(self) -> pd.DataFrame | None:
        """For "dirty" and "shared", the rest of ``task_coef``: what is one task's own, kept terms included."""
        return self._part(self._model.estimate.own)

    def _part(self, values: Floats) -> pd.DataFrame | None:
        if self.lam_sparse is None:
            return None
        part = self.task_coef
        part.iloc[self._model.linear.index] = values
        return part

    def _glance_extras(self) -> dict[str, Any]:
        return {"penalty": self.penalty, "lam_sparse": self.lam_sparse, "r_squared": self._model.estimate.explained}

    def _describe(self, report: bool) -> Summary:
        return describe_group(self._model, self._call, report)
