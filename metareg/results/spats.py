"""SPATS: each task has its own coefficients, and a learned sparse covariance says which tasks are related."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Never

import pandas as pd

from metareg._checks import flag, one_of
from metareg._habits import refuse_unknown
from metareg.describe.spats.summary import describe_spats
from metareg.inference.relations.links import Relations
from metareg.models.mixed.random_part import INTERCEPT
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.spec import SpatsSpec
from metareg.report.summary import Summary
from metareg.results.members.fit import Fit, fit_with
from metareg.results.members.penalised import HasPath
from metareg.results.members.random_effects import RandomMembers
from metareg.results.new_task import AdaptedFit, adapt_rows


def fit_spats(
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    family: str = "gaussian",
    lam: float | str = "cv",
    sparsity: float | str | Sequence[float] = "cv",
    common: bool = True,
    structure: str | Sequence[str] | pd.DataFrame = "sparse",
    kernel: str | Callable[[Any, Any], Any] | None = None,
    lam_common: float | str | None = None,
    clusters: int | str = "cv",
    features: Any = None,
    intercept: str | None = None,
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
) -> "SpatsFit":
    """Learn which tasks are related, and let each borrow strength from those.

    With w_t = w + v_t, minimises over w, V and Ω ⪰ 0

        Σ_t MSE_t + (λ_common / 2) ‖w‖² + (λ/2) [ tr(V Ω⁻¹ Vᵀ) + tr Ω + α Σ_{s≠t} |Ω_st| ].

    Parameters
    ----------
    formula, data, task
        As for ``fit_meta``. pandas' sparse columns stay sparse. The formula may have ``offset()``, and of the bar
        terms ``(1 | task)``.
    family : {"gaussian", "binomial"}
        ``"binomial"`` puts each task's mean log loss in place of its MSE.
    lam : {"cv", "cv1se"} or float
        The folds split rows within tasks.
    sparsity : "cv" or float
        α, from 0 (the trace norm) to 1 (Zhang and Yang's objective, which relates no tasks). ``"cv"`` takes the
        largest within one standard error of the best.
    common : bool
        Whether there is a common part w. Ω then relates the tasks' departures from it.
    structure : str, list of str, or DataFrame
        ``"sparse"``, ``"outlier"``, ``"trace"``, a list of those to be added, ``"squared_trace"``, ``"cluster"``,
        ``"precision"``, ``"independent"``, or Ω itself, tasks by tasks.
    kernel : {"rbf", "poly"} or callable, optional
        A function takes two matrices of rows, and returns their kernel matrix.
    lam_common : "cv" or float, optional
        The common part's ridge. By default it is tuned when ``lam`` is, and otherwise follows from ``lam``.
    clusters : "cv" or int
        For ``structure="cluster"``, the number of directions in which tasks differ freely.
    features : sparse matrix, optional
        Further predictors, with a row for each of ``data``'s.
    intercept, standardize, weights, noise, folds, keep, layer, tol, seed, n_jobs, progress
        As for ``fit_meta``. Each task has its own unpenalised coefficients for the terms in ``keep``.
    **unknown
        Refused with a TypeError, which gives metareg's spelling of an option from R.

    Returns
    -------
    fit
        It prints as its summary.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=4, rows_per_task=30, p=3, k=2).data
    >>> mr.fit_spats("y ~ .", data, task="task", lam=0.1, sparsity=0.5).task_cov.shape
    (4, 4)
    """
    refuse_unknown(fit_spats, unknown)
    spec = SpatsSpec(
        lam=lam, sparsity=sparsity, common=common, structure=structure, kernel=kernel, lam_common=lam_common,
        clusters=clusters, intercept=intercept, standardize=standardize, weights=weights, noise=noise, folds=folds,
        keep=keep, family=family, layer=layer, tol=tol, seed=seed, n_jobs=n_jobs, progress=progress,
    )  # fmt: skip
    return fit_with(SpatsFit, formula, data, task, spec, features)


@dataclass(frozen=True, eq=False, repr=False)
class SpatsFit(HasPath, RandomMembers, Fit):
    """The result of ``fit_spats``."""

    _model: SpatsFitted

    _function = staticmethod(fit_spats)
    _fitted_type = SpatsFitted

    @property
    def _relations(self) -> Relations:
        return self._model.findings.relations

    @property
    def coef(self) -> Any:
        """The common coefficients, or with ``common=False`` the tasks' mean. None for a kernel fit."""
        return super().coef if self._model.estimate.expansion is None else None

    @property
    def task_coef(self) -> Any:
        """Predictors by tasks. None for a kernel fit."""
        return super().task_coef if self._model.estimate.expansion is None else None

    @property
    def sparsity(self) -> float | tuple[float, ...] | None:
        """α as it was used. None for a structure that has none."""
        return self._model.estimate.findings.settings.sparsity

    @property
    def lam_common(self) -> float | None:
        """The common part's ridge. None without a common part."""
        return self._model.estimate.findings.settings.lam_common

    @property
    def varcorr(self) -> pd.DataFrame | None:
        """The variance of a random intercept, at the predictors' means. None, like the next two, without one."""
        random = self._model.estimate.random
        return None if random is None else pd.DataFrame([[random.variance]], [INTERCEPT], [INTERCEPT])

    @property
    def sigma(self) -> float | None:
        """The residual SD of a fitted row of weight 1. None under the logistic loss."""
        random = self._model.estimate.random
        return None if random is None else random.sigma

    @property
    def icc(self) -> float | None:
        """The share of the unexplained variance that lies between tasks, on the link's scale."""
        random = self._model.estimate.random
        return None if random is None else random.icc

    @property
    def task_cov(self) -> pd.DataFrame:
        """Ω, tasks by tasks, with exact zeros. ``relations()`` says which of its entries chance does not explain."""
        return self._tasks_by_tasks(self._model.estimate.findings.relations.omega)

    @property
    def groups(self) -> list[list[Any]]:
        """The sets of tasks that positive relations join, the largest first."""
        return [self._model.schema.task_labels[group].tolist() for group in self._relations.groups()]

    @property
    def outliers(self) -> list[Any] | None:
        """The tasks that ``structure="outlier"`` sets apart. None for other structures."""
        found = self._model.findings.outliers
        return None if found is None else self._model.schema.task_labels[found].tolist()

    def relations(self, *, all: bool = False) -> pd.DataFrame:
        """The related pairs of tasks, the strongest first.

        Parameters
        ----------
        all : bool
            List every link that the fit made, and not only those with ``p_value`` at 0.05 or under.

        Returns
        -------
        DataFrame
            ``correlation`` is Ω's, which the penalty shrinks; ``cosine`` is between the two tasks' departures from
            the common part. ``p_value`` allows for the number of pairs.
        """
        found, labels = self._relations, self._model.schema.task_labels
        pairs = found.pairs(flag("all", all))
        figures = {"correlation": found.correlations, "cosine": found.cosines, "p_value": found.p_values}
        columns = {name: values[pairs] for name, values in figures.items()}
        return pd.DataFrame({"task_a": labels[pairs[0]], "task_b": labels[pairs[1]], **columns})

    def adapt(self, rows: pd.DataFrame, method: str = "shrink", *, features: Any = None) -> AdaptedFit:
        """A fit for each new task: the mean task, moved towards its rows in the ways that training tasks differ.

        Parameters
        ----------
        rows : DataFrame
            With the response. Without a kernel they may be of many tasks, which the task column tells apart.
        method : {"shrink", "similar"}
            "similar" borrows from the known tasks that each one resembles, or from none, and gives intervals.
        features : sparse matrix, optional
            For a fit that was given ``features``.

        Returns
        -------
        adapted fit
        """
        one_of("For a SPATS fit, which selects no support, method", method, ("shrink", "similar"))
        return adapt_rows(self._call, self._model, rows, method, features=features)

    def _label_frequencies(self, found: dict[Any, float]) -> pd.Series:
        labels = self._model.schema.task_labels
        pairs = pd.MultiIndex.from_tuples([(labels[s], labels[t]) for s, t in found], names=["task_a", "task_b"])
        return pd.Series(list(found.values()), pairs, dtype=float, name="frequency")

    def _glance_extras(self) -> dict[str, Any]:
        model, tuning = self._model.estimate, self._model.estimate.findings.tuning
        return {
            "sparsity": self.sparsity,
            "lam_common": self.lam_common,
            "common_share": self._relations.common_share,
            "n_relations": len(self._relations.pairs()[0]),
            "r_squared": model.explained,
            "auc": model.auc,
            "cv_auc": None if tuning is None else tuning.held_out_auc,
            **({} if model.random is None else {"sigma": self.sigma, "icc": self.icc}),
        }

    def _describe(self, report: bool) -> Summary:
        return describe_spats(self._model, self._call, report)
