"""The fits for one new task and for many, which ``adapt`` returns."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import fraction, one_of
from metareg._types import Floats, Ints
from metareg._words import clip, listing
from metareg.describe.new_task.many import describe_adapted_tasks
from metareg.describe.new_task.one import describe_adapted, not_converged
from metareg.describe.new_task.resemblance import contradiction
from metareg.design.arrays import new_cases, novel_rows
from metareg.errors import ConvergenceWarning, MetaregWarning, OptionError
from metareg.models.new_task.adapted import Adapted, AdaptedTasks, NovelModel
from metareg.models.new_task.contradiction import checked
from metareg.models.new_task.similar import SimilarAdapted, SimilarAdaptedTasks, adapt_to_similar, needed_columns
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.members.predictor import Predictor, one_row


def adapt_rows(call: Call, model: Any, rows: Any, method: str, *options: Any, features: Any = None) -> Any:
    """Every fit's ``adapt``, for the rows of one task or of more. The ``options`` are the model's own."""
    rows = model.schema.as_pandas(rows)
    many = (labels := model.schema.task_labels_in(rows)) is not None and len(labels.levels) > 1
    needed = needed_columns(model) if method == "similar" else model.common[0]
    novel = novel_rows(model.as_given, rows, needed, features, many=many)
    adapted = adapt_to_similar(model, novel) if method == "similar" else model.adapted(novel, *options)
    return novel_fit(call, checked(adapted, novel) if method == "shrink" else adapted, stacklevel=4)


def novel_fit(call: Call, model: NovelModel, stacklevel: int = 3) -> Any:
    if not model.own.converged:
        warnings.warn(not_converged(model), ConvergenceWarning, stacklevel=stacklevel)
    if text := contradiction(model):
        warnings.warn(text, MetaregWarning, stacklevel=stacklevel)
    return novel_result(call, model)


def novel_result(call: Call, model: Any) -> "AdaptedFit":
    return NovelFits(call, model) if isinstance(model, AdaptedTasks) else NovelFit(call, model)


@dataclass(frozen=True, eq=False, repr=False)
class AdaptedFit(Predictor):
    """What the fits of one new task and of many have in common."""

    _model: NovelModel

    def _tasks(self, data: pd.DataFrame) -> Ints | None:
        raise NotImplementedError

    @property
    def support(self) -> list[Any]:
        """The names of the predictors that a new task's model uses."""
        return self._model.schema.names[self._model.support].tolist()

    def _own_rows(self) -> pd.DataFrame:
        if self._model.sample.rows is None:
            raise OptionError("This fit was saved with data=False. Pass the rows to predict or augment.")
        return self._model.sample.rows.copy()

    @property
    def fitted(self) -> pd.Series:
        """For the rows that ``adapt`` was given."""
        return self._own_rows()["fitted"].rename("fit")

    @property
    def residuals(self) -> pd.Series:
        """The response less ``fitted``."""
        return self._own_rows()["residual"]

    def predict(
        self,
        data: pd.DataFrame,
        *,
        interval: str | bool | None = None,
        confidence: float = 0.95,
        type: str = "score",
        features: Any = None,
    ) -> Any:
        """Predict rows, each from the model of its own new task.

        Parameters
        ----------
        data : DataFrame
            After adapting to one task, every row is taken to be of it. After many, the task column says which.
        interval, confidence, type, features
            As for a fit's ``predict``.

        Returns
        -------
        Series or DataFrame
        """
        data = self._model.schema.as_pandas(data)
        cases = new_cases(self._model.schema, data, features)
        return self._predict(cases, self._tasks(data), interval, confidence, type)

    def augment(self, data: pd.DataFrame, *, features: Any = None) -> pd.DataFrame:
        """Rows with their predictions.

        Parameters
        ----------
        data, features
            As for ``predict``.

        Returns
        -------
        DataFrame
            A copy of ``data`` with ``fitted`` and, if it has the response, ``residual``.
        """
        data = self._model.schema.as_pandas(data, whole=True)
        return self._augment(data, self.predict(data, features=features))

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """The adapted coefficients, beside the common ones.

        Parameters
        ----------
        level : float
            The confidence of the limits.
        exponentiate : bool
            Give odds ratios or rate ratios.

        Returns
        -------
        DataFrame
            A row for each term of the common support; with many tasks, for each ``task`` and term.
        """
        return self._exponentiated(self._model.tidy(fraction("level", level)), exponentiate)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Limits for the adapted coefficients.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper``, by term; with many tasks, by task and term.
        """
        table = self.tidy(level)
        table = table.set_index(["task", "term"]) if "task" in table else table.set_index("term").rename_axis(None)
        return table[["lower", "upper"]]


@dataclass(frozen=True, eq=False, repr=False)
class NovelFit(AdaptedFit):
    """One new task's model."""

    _model: Adapted

    @property
    def coef(self) -> Any:
        """The task's coefficients of all predictors. None for a kernel fit."""
        model = self._model
        return self._by_predictor(model.index, model.own.coef) if model.has_coef else None

    @property
    def intercept(self) -> float:
        """The task's intercept."""
        return self._model.own.intercept

    @property
    def lam(self) -> float | None:
        """For ``method="lasso"``, the penalty."""
        return self._model.own.lam

    @property
    def gamma(self) -> float | None:
        """For ``method="lasso"``, the incoherence of what it kept."""
        return self._model.own.gamma

    @property
    def linf_bound(self) -> float | None:
        """For ``method="lasso"``, the theorem's bound on the Lasso's largest error, on the fitted scale."""
        return self._model.own.linf_bound

    @property
    def similar(self) -> pd.Series | None:
        """For ``method="similar"``, each known task's weight. With ``unlike`` they sum to 1."""
        model = self._model
        if not isinstance(model, SimilarAdapted):
            return None
        return pd.Series(model.found.similar[0], model.schema.task_labels.copy(), name="weight", copy=True)

    @property
    def unlike(self) -> float | None:
        """For ``method="similar"``, the chance that the task resembles none of the known ones."""
        return float(self._model.found.unlike[0]) if isinstance(self._model, SimilarAdapted) else None

    def _tasks(self, data: pd.DataFrame) -> None:
        """None, as there is one task. Rows of another get a warning."""
        name, own = self._model.schema.roles.task, self._model.sample.label
        if own is None or (labels := self._model.schema.task_labels_in(data)) is None:
            return
        if others := [label for label in labels.keys if label != own]:
            warnings.warn(
                f"This fit is for {clip(name)} {clip(own)}, but some rows have {listing(others, 3, 'or')}. They are "
                "predicted as if they were its own. Leave them out, or drop the task column if you mean that.",
                MetaregWarning,
                stacklevel=3,
            )

    def glance(self) -> pd.DataFrame:
        """The fit's sizes and figures.

        Returns
        -------
        DataFrame
            One row.
        """
        figures = {name: getattr(self, name) for name in ("intercept", "lam", "gamma", "linf_bound")}
        row = {"method": self._model.method, "n": self._model.sample.n, "n_selected": len(self.support), **figures}
        return one_row(row if self.unlike is None else row | {"unlike": self.unlike})

    def _describe(self, report: bool) -> Summary:
        return describe_adapted(self._model, self._call, report)


@dataclass(frozen=True, eq=False, repr=False)
class NovelFits(AdaptedFit):
    """The models of many new tasks, each as ``adapt`` would give it from that task's rows alone."""

    _model: AdaptedTasks

    def _tasks(self, data: pd.DataFrame) -> Ints:
        return self._model.task_codes(data)

    def _by_task(self, name: str) -> Any:
        values: Floats | None = getattr(self._model.own, name)
        return None if values is None else pd.Series(values, self.tasks, name=name, copy=True)

    @property
    def tasks(self) -> pd.Index:
        """The new tasks' labels."""
        return self._model.labels.copy()

    @property
    def coef(self) -> pd.DataFrame | None:
        """A row for each predictor and a column for each task, as in ``task_coef``. None for a kernel fit."""
        model = self._model
        if not model.has_coef:
            return None
        full = np.zeros((len(model.schema.names), len(model.labels)))
        full[model.index] = model.own.coef.T
        return pd.DataFrame(full, model.schema.names.copy(), self.tasks)

    @property
    def intercept(self) -> pd.Series:
        """Each task's intercept."""
        return self._by_task("intercept")

    @property
    def lam(self) -> pd.Series | None:
        """For ``method="lasso"``, each task's penalty."""
        return self._by_task("lam")

    @property
    def gamma(self) -> pd.Series | None:
        """For ``method="lasso"``, the incoherence of what each task kept."""
        return self._by_task("gamma")

    @property
    def linf_bound(self) -> pd.Series | None:
        """For ``method="lasso"``, the theorem's bound on each task's largest error, on the fitted scale."""
        return self._by_task("linf_bound")

    @property
    def similar(self) -> pd.DataFrame | None:
        """For ``method="similar"``, the weights: a row for each known task, and a column for each new one."""
        model = self._model
        if not isinstance(model, SimilarAdaptedTasks):
            return None
        return pd.DataFrame(model.found.similar.T, model.schema.task_labels.copy(), self.tasks, copy=True)

    @property
    def unlike(self) -> pd.Series | None:
        """For ``method="similar"``, each task's chance of resembling none of the known ones."""
        if not isinstance(self._model, SimilarAdaptedTasks):
            return None
        return pd.Series(self._model.found.unlike, self.tasks, name="unlike", copy=True)

    def glance(self) -> pd.DataFrame:
        """Each task's sizes and figures.

        Returns
        -------
        DataFrame
            A row for each task.
        """
        model, own = self._model, self._model.own
        figures = {name: getattr(own, name) for name in ("intercept", "lam", "gamma", "linf_bound")}
        if isinstance(model, SimilarAdaptedTasks):
            figures["unlike"] = model.found.unlike
        n_selected = np.count_nonzero(own.coef, axis=1) if model.has_coef else len(model.support)
        sizes = {"task": model.labels, "method": model.method, "n": model.sizes, "n_selected": n_selected}
        return pd.DataFrame(sizes | {name: np.nan if values is None else values for name, values in figures.items()})

    def _describe(self, report: bool) -> Summary:
        return describe_adapted_tasks(self._model, self._call)


class Adapts:
    """``adapt``, for a fit that selects nothing."""

    _call: Call
    _model: Any

    def adapt(self, rows: pd.DataFrame, method: str = "shrink") -> AdaptedFit:
        """A fit for one new task, or for many: their most likely effects, given a few rows of each.

        Parameters
        ----------
        rows : DataFrame
            With the response.
        method : {"shrink", "similar"}
            Under the model's own random part; or under a prior built from the known tasks themselves.

        Returns
        -------
        adapted fit
        """
        one_of("method", method, ("shrink", "similar"))
        return adapt_rows(self._call, self._model, rows, method)
