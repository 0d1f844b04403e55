"""Meta sparse regression: one Lasso on all tasks' rows finds the predictors that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg.describe.meta import describe_meta
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.solve import MetaSpec
from metareg.report.summary import Summary
from metareg.results.fit import finished, fit_with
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
    formula : str
        As in R, such as ``"y ~ ."`` or ``"log(y) ~ a * group - b"``.
    data : DataFrame
        One row an observation. A Dask DataFrame is reduced without being loaded.
    task : str
        The column that says which task a row belongs to.
    lam : {"auto", "cv", "cv1se", "theory"} or float
        The extended BIC, for saying which predictors matter; cross-validation, for predicting; √(log p / n).
    intercept : {"task", "common", "none"}
        One a task, or one in all. ``- 1`` in the formula gives none.
    standardize : bool
        Penalise predictors at unit standard deviation. Results are in the data's units either way.
    weights : str, optional
        A column of row weights.
    folds : int or str, optional
        The number of folds, or a column that assigns them.
    keep : str or list of str
        Terms that are never penalised.
    tol : float
        The largest duality gap, as a share of the objective with all penalised coefficients at zero.
    seed : int
        For the folds.
    n_jobs : int
        Threads for the folds; -1 for one a core. The result does not depend on it.
    progress : bool, optional
        Force the progress bar on or off.

    Returns
    -------
    fit
        It prints as its summary.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=40, p=20, k=2).data
    >>> mr.fit_meta("y ~ .", data, task="task").support
    ['x1', 'x2']
    """
    spec = MetaSpec(
        lam=lam,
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
    if not type(data).__module__.startswith("dask"):
        return fit_with(MetaFit, formula, data, task, spec)
    from metareg.models.meta.out_of_core import fit_out_of_core

    return finished(MetaFit, formula, fit_out_of_core(spec, spec.request(formula, data._meta, task), data), 4)


@dataclass(frozen=True, eq=False, repr=False)
class MetaFit(SparseFit):
    """The result of ``fit_meta``."""

    _model: MetaFitted

    _function = staticmethod(fit_meta)
    _fitted_type = MetaFitted

    @property
    def witness(self) -> float | None:
        """The largest |gradient| / λ off the support, for the Lasso restricted to it. The theory needs under 1."""
        return self._model.witness

    @property
    def C(self) -> float | None:
        """Wang and Honorio's rescaled sample size, n / (k log(p - k)). Recovery becomes likely near 6."""
        return self._model.C

    def _glance_extras(self) -> dict[str, Any]:
        return {
            "linf_bound_applies": self._model.bound_fails is None,
            "witness": self.witness,
            "C": self.C,
            "r_squared": self._model.estimate.explained,
            "sigma": float(np.sqrt(self._model.variation.noise)),
        }

    def _describe(self, report: bool) -> Summary:
        return describe_meta(self._model, self._call, report)
