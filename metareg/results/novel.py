"""The fit for one new task that ``adapt`` returns."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg._words import clip, count, listing, number
from metareg.describe.common import dropped, response_name
from metareg.design.schema import Census, NovelRows
from metareg.design.table import column_names, labels_in
from metareg.errors import ConvergenceWarning, MetaregWarning, OptionError
from metareg.inference.novel import TaskModel
from metareg.models.options import fraction
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary
from metareg.results.predictor import Predictor, linear

_NOT_CONVERGED = "The new task's Lasso did not converge, so its choice of predictors may be off. Use a larger lam."
_METHODS = {
    "shrink": "the common model, moved towards these rows as far as the training tasks' variation warrants",
    "lasso": "a Lasso on the common support alone, then least squares on what it kept",
}


@dataclass(frozen=True)
class Sample:
    """The rows that a new task was seen through. Without ``rows`` they were left out on saving."""

    label: str | None
    n: int
    census: Census
    rows: pd.DataFrame | None
    """``fitted`` and ``residual``."""


@dataclass(frozen=True, eq=False, repr=False)
class NovelFit(Predictor):
    """One new task's model."""

    _method: str
    _index: Ints
    _prior: Floats
    _model: TaskModel
    _sample: Sample

    @classmethod
    def _make(
        cls, parent: Predictor, novel: NovelRows, method: str, index: Ints, prior: Floats, model: TaskModel, *more: Any
    ) -> Self:
        """``model`` and the common coefficients ``prior`` are on the design's columns ``index``."""
        if not model.converged:
            warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=3)
        sample = Sample(novel.label, len(novel.y), novel.census, None)
        fit = cls(parent._call, parent._schema, method, index, prior, model, sample, *more)
        fitted = fit._scores(novel.X, None)
        rows = pd.DataFrame({"fitted": fitted, "residual": novel.y - fitted}, novel.index)
        return replace(fit, _sample=replace(sample, rows=rows))

    def _without_rows(self) -> Self:
        return replace(self, _sample=replace(self._sample, rows=None))

    @property
    def coef(self) -> pd.Series:
        return self._by_predictor(self._index, self._model.coef)

    @property
    def intercept(self) -> float:
        return self._model.intercept

    @property
    def support(self) -> list[Any]:
        return self._schema.names[self._index[self._model.coef != 0]].tolist()

    @property
    def lam(self) -> float | None:
        return self._model.lam

    @property
    def gamma(self) -> float | None:
        return self._model.gamma

    @property
    def linf_bound(self) -> float | None:
        """For ``method="lasso"``, the theorem's bound on the Lasso's largest error, on the fitted scale."""
        return self._model.linf_bound

    def _own_rows(self) -> pd.DataFrame:
        if self._sample.rows is None:
            raise OptionError("This fit was saved with data=False. Pass the rows to predict or augment.")
        return self._sample.rows.copy()

    @property
    def fitted(self) -> pd.Series:
        return self._own_rows()["fitted"].rename("fit")

    @property
    def residuals(self) -> pd.Series:
        return self._own_rows()["residual"]

    def _scores(self, X: Any, tasks: Ints | None) -> Floats:
        used = self._model.coef != 0
        return self._model.intercept + linear(X, self._index[used], self._model.coef[used])

    def _half_widths(self, X: Any, tasks: Ints | None, confidence: float, new_row: bool) -> Floats:
        model = self._model
        if model.variation is None:
            return super()._half_widths(X, tasks, confidence, new_row)
        Z = np.column_stack([np.ones(len(X)), X[:, self._index] - model.centre])
        variance = np.maximum(((Z @ model.covariance) * Z).sum(axis=1), 0)
        return model.variation.half_width(variance, confidence, model.variation.noise * new_row)

    def predict(
        self,
        data: pd.DataFrame,
        *,
        interval: str | bool | None = None,
        confidence: float = 0.95,
        type: str = "score",
        features: Any = None,
    ) -> Any:
        """As a fit's ``predict``, with every row taken to belong to this task."""
        X = self._rows(data, features)
        self._warn_of_other_tasks(data)
        return self._predict(X, None, data.index.copy(), interval, confidence, type)

    def _warn_of_other_tasks(self, data: pd.DataFrame) -> None:
        name, own = self._schema.roles.task, self._sample.label
        if own is None or name not in column_names(data):
            return
        if others := [label for label in labels_in(data, name).keys if label != own]:
            warnings.warn(
                f"This fit is for {clip(name)} {clip(own)}, but some rows have {listing(others, 3, 'or')}. They are "
                "predicted as if they were its own. Leave them out, or drop the task column if you mean that.",
                MetaregWarning,
                stacklevel=3,
            )

    def augment(self, data: pd.DataFrame, *, features: Any = None) -> pd.DataFrame:
        return self._augment(data, self.predict(data, features=features))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term of the common support: this task's estimate and limits, and the common one."""
        model, level = self._model, fraction("level", level)
        error = half = np.full(len(self._index), np.nan)
        if model.variation is not None and model.covariance is not None:
            variance = np.where(model.coef != 0, np.maximum(np.diag(model.covariance)[1:], 0), np.nan)
            error, half = np.sqrt(variance), model.variation.half_width(variance, level)
        columns = {"estimate": model.coef, "std_error": error, "lower": model.coef - half, "upper": model.coef + half}
        return pd.DataFrame({"term": self._schema.names[self._index], **columns, "common": self._prior})

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        return self.tidy(level).set_index("term").rename_axis(None)[["lower", "upper"]]

    def glance(self) -> pd.DataFrame:
        figures = {name: getattr(self, name) for name in ("intercept", "lam", "gamma", "linf_bound")}
        row = {"method": self._method, "n": self._sample.n, "n_selected": len(self.support), **figures}
        return pd.DataFrame([{name: np.nan if value is None else value for name, value in row.items()}])

    def _describe(self, report: bool) -> Summary:
        schema, sample, model = self._schema, self._sample, self._model
        task = "a new task" if sample.label is None else f"{clip(schema.roles.task, 30)} {clip(sample.label, 30)}"
        facts = [
            ("Rows", f"{sample.n:,}, with {count(len(schema.sizes), 'training task')} behind them"),
            ("Dropped", dropped(sample.census, sample.n)),
            ("Intercept", number(model.intercept, 4)),
        ]
        if self._method == "lasso":
            facts += [("lambda", number(model.lam)), ("linf_bound", self._bound_in_words())]
        finding = (
            f"A model of {response_name(schema)} for {task}, from {count(sample.n, 'row')}. "
            f"It is {self._method_in_words()}."
        )
        methods = (
            f"The model for {task} was fitted to {count(sample.n, 'row')} with {self._call.software}, as"
            f" {self._method_in_words()}."
        )
        return Summary(
            f"Adapted fit: {response_name(schema)} in {task}",
            f'{self._call}.adapt(rows, method="{self._method}")',
            finding,
            [Section("Coefficients", self._coefficient_blocks()), Section("Fit", [Facts(facts)])],
            self._notes(),
            methods,
        )

    def _method_in_words(self) -> str:
        return _METHODS[self._method]

    def _bound_in_words(self) -> str:
        if self.linf_bound is None or self.gamma is None:
            return "none: the Lasso kept no predictor"
        state = "if lambda is large enough" if self.gamma > 0 else "which does not apply"
        return f"{number(self.linf_bound)} on the fitted scale, {state} (gamma = {number(self.gamma, 2)})"

    def _coefficient_blocks(self) -> list[Block]:
        if not len(self._index):
            return []
        table = self.tidy()
        strength = np.abs(table["estimate"] / table["std_error"].fillna(1)).fillna(0)
        top = table.iloc[np.argsort(-strength.to_numpy(), kind="stable")[:REPORTED_ROWS]]
        shown = ["estimate", *(["lower", "upper"] if top["lower"].notna().any() else []), "common"]
        rows = [
            [str(term), *map(number, values)] for term, values in zip(top["term"], top[shown].to_numpy(), strict=True)
        ]
        limits = "Limits are 95%. " if "lower" in shown else ""
        top = top.iloc[: charts.MOST_ROWS]
        middle, low, high = top[["estimate", "lower", "upper"]].to_numpy().T
        draw = partial(charts.intervals, list(top["term"]), middle, low, high, np.zeros(len(top), bool), "Coefficient")
        return [
            Grid(
                ["", *map(str.capitalize, shown)],
                rows,
                limits + "Common is the training tasks' coefficient.",
                len(table),
            ),
            Chart("coef", f"The new task's coefficients, in the data's units. {limits}", draw, charts.height(len(top))),
        ]

    def _notes(self) -> list[str]:
        notes = [] if self._model.converged else [_NOT_CONVERGED]
        if self._method == "lasso":
            notes.append(
                "This method ignores the common coefficients, and its limits ignore its own selection. With few "
                'rows it often predicts worse than the task\'s mean; method="shrink" is safer.'
            )
        elif len(self._schema.sizes) < 5:
            notes.append(
                f"How much tasks differ was learnt from only {count(len(self._schema.sizes), 'task')}. "
                "Check the predictions on more rows of the new task."
            )
        if not len(self._index):
            notes.append('The fit selected no predictor, so every row gets the same prediction. Try lam="cv".')
        return notes
