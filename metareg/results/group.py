"""Multi-task regression with group norms: each task has its own slopes, on predictors chosen together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Never

import pandas as pd

from metareg._habits import refuse_unknown
from metareg._types import Floats
from metareg.describe.group.summary import describe_group
from metareg.models.group.fitted import GroupFitted, fit_design
from metareg.models.group.spec import GroupSpec
from metareg.models.mixed.random_part import INTERCEPT
from metareg.report.summary import Summary
from metareg.results.members.fit import fit_with
from metareg.results.members.random_effects import RandomMembers
from metareg.results.selecting import SparseFit


def fit_group(
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    penalty: str = "l12",
    lam: float | str = "cv",
    lam_sparse: float | str | None = None,
    intercept: str | None = None,
    family: str = "gaussian",
    select: str = "columns",
    standardize: bool = True,
    weights: str | None = None,
    noise: str = "common",
    folds: int | str | None = None,
    keep: str | Sequence[str] = (),
    layer: str | None = None,
    tol: float = 1e-6,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
    **unknown: Never,
) -> "GroupFit":
    """Fit each task's own sparse model, with the tasks agreeing on which predictors count.

    Minimises (1/2n) Σ (y - b_t - x·w_t)² plus a penalty on W, which has a row for each predictor and a
    column w_t for each task. For a yes-or-no response the deviance takes the place of the squares.

    Parameters
    ----------
    formula, data, task
        As for ``fit_meta``. The only bar term is ``(1 | task)``.
    penalty : {"l12", "l1inf", "dirty", "shared"}
        λ Σ_j ‖W[j]‖₂; λ Σ_j ‖W[j]‖∞; λ Σ_j ‖B[j]‖∞ + λ_sparse ‖E‖₁ with W = B + E; or λ ‖w‖₁ + λ_sparse ‖E‖₁
        with w_t = w + e_t.
    lam : {"cv", "cv1se"} or float
        The folds split rows within tasks.
    lam_sparse : float, optional
        For ``"dirty"`` and ``"shared"``. With None or ``"cv"`` it is cross-validated.
    family : {"gaussian", "binomial"}
        Square loss, or the logistic.
    select : {"columns", "terms"}
        With ``"terms"``, a factor, spline or interaction enters or leaves a task's model whole.
    folds : int or str, optional
        The number of folds (5 by default), or a column that assigns them.
    keep : str or list of str
        Terms that are never penalised. Each task has its own coefficients for them.
    intercept, standardize, weights, noise, layer, tol, seed, n_jobs, progress
        As for ``fit_meta``.
    **unknown
        Refused with a TypeError, which gives metareg's spelling of an option from R.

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
    refuse_unknown(fit_group, unknown)
    spec = GroupSpec(
        penalty=penalty,
        lam=lam,
        lam_sparse=lam_sparse,
        intercept=intercept,
        family=family,
        select=select,
        standardize=standardize,
        weights=weights,
        noise=noise,
        folds=folds,
        keep=keep,
        layer=layer,
        tol=tol,
        seed=seed,
        n_jobs=n_jobs,
        progress=progress,
    )
    return fit_with(GroupFit, formula, data, task, spec)


@dataclass(frozen=True, eq=False, repr=False)
class GroupFit(RandomMembers, SparseFit):
    """The result of ``fit_group``. ``support`` is the union of the tasks' supports."""

    _model: GroupFitted

    _function = staticmethod(fit_group)
    _solve = staticmethod(fit_design)

    @property
    def penalty(self) -> str:
        """The name of the norm."""
        return self._model.spec.penalty

    @property
    def lam_sparse(self) -> float | None:
        """None where the penalty has no sparse part."""
        return self._model.estimate.lam_sparse

    @property
    def varcorr(self) -> pd.DataFrame | None:
        """The variance of random intercepts, taken at the predictors' means. None for the other kinds."""
        levels = self._model.estimate.levels
        return None if levels is None else pd.DataFrame(levels.variance, [INTERCEPT], [INTERCEPT])

    @property
    def sigma(self) -> float | None:
        """The residual SD that goes with ``varcorr``. None also for a yes-or-no response."""
        levels = self._model.estimate.levels
        return None if levels is None or not self._model.schema.distribution.linear else levels.sigma

    @property
    def icc(self) -> float | None:
        """The random intercepts' share of the variance that the slopes leave, on the link's scale."""
        levels = self._model.estimate.levels
        return None if levels is None else levels.icc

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
        figures = {"penalty": self.penalty, "lam_sparse": self.lam_sparse, "r_squared": self._model.estimate.explained}
        return figures if self.icc is None else figures | {"sigma": self.sigma, "icc": self.icc}

    def _describe(self, report: bool) -> Summary:
        return describe_group(self._model, self._call, report)
