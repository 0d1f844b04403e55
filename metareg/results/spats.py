"""SPATS: each task has its own coefficients, and a learned sparse covariance says which tasks are related."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg.describe.relations import shares_one_model
from metareg.design.prepare import prepare
from metareg.errors import OptionError
from metareg.inference.relations import Relations
from metareg.models.options import flag, one_of, read_call
from metareg.models.spats.novel import NEEDS_ROWS, SpatsNovelFit, adapt
from metareg.models.spats.solve import SpatsModel, solve_spats
from metareg.models.spats.spec import check_options
from metareg.report.summary import Summary
from metareg.results.fit import Fit, Linear, check_response


def fit_spats(
    formula: str,
    data: pd.DataFrame,
    task: str,
    *,
    lam: float | str = "cv",
    sparsity: float | str | Sequence[float] = "cv",
    common: bool = True,
    structure: str | Sequence[str] | pd.DataFrame = "sparse",
    kernel: str | Callable[[Any, Any], Any] | None = None,
    lam_common: float | str | None = None,
    clusters: int | str = "cv",
    features: Any = None,
    intercept: str = "task",
    standardize: bool = True,
    weights: str | None = None,
    folds: int | str | None = None,
    keep: str | Sequence[str] = (),
    tol: float = 1e-6,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> "SpatsFit":
    """Learn which tasks are related, and let each borrow strength from those.

    With w_t = w + v_t, minimises over w, V and Ω ⪰ 0

        Σ_t MSE_t + (λ_common / 2) ‖w‖² + (λ/2) [ tr(V Ω⁻¹ Vᵀ) + tr Ω + α Σ_{s≠t} |Ω_st| ].

    Parameters
    ----------
    formula, data, task : as for ``fit_meta``. pandas' sparse columns stay sparse.
    lam : ``"cv"`` or ``"cv1se"``, on rows held out within tasks, or a number.
    sparsity : α, from 0 (the trace norm) to 1 (Zhang and Yang's objective, which relates no tasks).
        ``"cv"`` takes the largest within one standard error of the best.
    common : whether there is a common part w. Ω then relates the tasks' departures from it.
    structure : ``"sparse"``, ``"outlier"``, ``"trace"``, a list of those to be added, ``"squared_trace"``,
        ``"cluster"``, ``"precision"``, ``"independent"``, or a DataFrame, tasks by tasks, that gives Ω.
    kernel : ``"rbf"``, ``"poly"``, or a function of two matrices of rows that returns their kernel matrix.
    lam_common : the common part's ridge: a number or ``"cv"``. By default it is tuned when ``lam`` is, and
        otherwise follows from ``lam``.
    clusters : for ``structure="cluster"``, the number of directions in which tasks differ freely, or ``"cv"``.
    features : a SciPy sparse matrix of further predictors, with a row for each of ``data``'s.
    intercept, standardize, weights, folds, keep, tol, seed, n_jobs, progress : as for ``fit_meta``. Each task
        has its own unpenalised coefficients for the terms in ``keep``.
    """
    call, request = read_call(
        fit_spats, formula, data, task, sparse=True,
        **check_options(lam, sparsity, common, structure, kernel, lam_common, clusters),
        intercept=intercept, standardize=standardize, weights=weights, folds=folds, keep=keep, tol=tol,
        seed=seed, n_jobs=n_jobs, progress=progress,
    )  # fmt: skip
    table, design = prepare(request, data, features)
    check_response(design)
    model = solve_spats(design, call.options, call.runner)
    return SpatsFit._make(call, design, table, model.findings.solved, model)


@dataclass(frozen=True, eq=False, repr=False)
class SpatsFit(Fit):
    """The result of ``fit_spats``."""

    _model: SpatsModel

    _function = staticmethod(fit_spats)

    @property
    def _linear(self) -> Linear:
        return self._model.linear

    @property
    def _relations(self) -> Relations:
        return self._model.findings.relations

    @property
    def _common(self) -> tuple[Ints, Floats]:
        coef = np.full(len(self._schema.names), np.nan)
        coef[self._linear.index] = self._linear.common
        return np.arange(len(coef)), coef

    @property
    def _common_intercept(self) -> float:
        return self._model.common_intercept

    @property
    def coef(self) -> Any:
        """The common coefficients, or with ``common=False`` the tasks' mean. None for a kernel fit."""
        return super().coef if self._model.expansion is None else None

    @property
    def task_coef(self) -> Any:
        """Predictors by tasks. None for a kernel fit."""
        return super().task_coef if self._model.expansion is None else None

    @property
    def sparsity(self) -> float | tuple[float, ...] | None:
        """α as it was used. None for a structure that has none."""
        return self._model.findings.settings.sparsity

    @property
    def lam_common(self) -> float | None:
        return self._model.findings.settings.lam_common

    @property
    def task_cov(self) -> pd.DataFrame:
        """Ω, tasks by tasks, with exact zeros. ``relations()`` says which of its entries chance does not explain."""
        labels = self._schema.task_labels
        return pd.DataFrame(self._relations.omega, labels.copy(), labels.copy(), copy=True)

    @property
    def groups(self) -> list[list[Any]]:
        """The sets of tasks that positive relations join, the largest first."""
        return [self._schema.task_labels[group].tolist() for group in self._relations.groups()]

    @property
    def outliers(self) -> list[Any] | None:
        """The tasks that ``structure="outlier"`` sets apart. None for other structures."""
        if "outlier" not in self._model.findings.settings.structure:
            return None
        if shares_one_model(self._model.findings):
            return []
        return self._schema.task_labels[self._relations.outliers(self._call.options["common"])].tolist()

    def relations(self, *, all: bool = False) -> pd.DataFrame:
        """The related pairs of tasks, the strongest first.

        ``correlation`` is Ω's, which the penalty shrinks; ``cosine`` is between the two tasks' departures from
        the common part. ``p_value`` allows for the number of pairs. Only pairs at 0.05 or under are listed,
        unless ``all`` asks for every link that the fit made.
        """
        found, labels = self._relations, self._schema.task_labels
        pairs = found.pairs(flag("all", all))
        figures = {"correlation": found.correlations, "cosine": found.cosines, "p_value": found.p_values}
        columns = {name: values[pairs] for name, values in figures.items()}
        return pd.DataFrame({"task_a": labels[pairs[0]], "task_b": labels[pairs[1]], **columns})

    def adapt(self, rows: pd.DataFrame, method: str = "shrink", *, features: Any = None) -> SpatsNovelFit:
        """A fit for one new task: the mean task, moved towards ``rows`` in the ways that training tasks differ."""
        one_of("For a SPATS fit, which selects no support, method", method, ("shrink",))
        return adapt(self, self._schema.novel_rows(rows, np.arange(len(self._schema.names)), features))

    def _scores(self, X: Any, tasks: Ints | None) -> Floats:
        scores, model = super()._scores(X, tasks), self._model
        if model.expansion is None:
            return scores
        values = model.expansion.at(model.features, self._call.options["kernel"], X)
        return scores + (values[:, -1] if tasks is None else values[np.arange(len(tasks)), tasks])

    def _without_rows(self) -> Self:
        if self._model.expansion is not None:
            raise OptionError(NEEDS_ROWS)
        return super()._without_rows()

    def _fixed_tuning(self) -> dict[str, Any]:
        settings = self._model.findings.settings
        chosen = {"sparsity": settings.sparsity, "clusters": settings.clusters, "lam_common": settings.lam_common}
        return {"lam": self.lam} | {name: value for name, value in chosen.items() if value is not None}

    def _tidy_extras(self) -> dict[str, Any]:
        spread = np.full(len(self._schema.names), np.nan)
        spread[self._linear.index] = self._linear.by_task.std(axis=1)
        return {"task_sd": spread}

    def _glance_extras(self) -> dict[str, Any]:
        model, tuning = self._model, self._model.findings.tuning
        return {
            "sparsity": self.sparsity,
            "lam_common": self.lam_common,
            "common_share": self._relations.common_share,
            "n_relations": len(self._relations.pairs()[0]),
            "r_squared": model.explained,
            "auc": model.auc,
            "cv_auc": None if tuning is None else tuning.held_out_auc,
        }

    def _describe(self, report: bool) -> Summary:
        from metareg.describe.spats import describe_spats

        return describe_spats(self, report)
