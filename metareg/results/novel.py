"""The fit for one new task that ``adapt`` returns."""

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from metareg._checks import fraction
from metareg._words import clip, listing
from metareg.describe.novel import NOT_CONVERGED, describe_adapted
from metareg.design.arrays import new_cases
from metareg.design.table import column_names, labels_in
from metareg.errors import ConvergenceWarning, MetaregWarning, OptionError
from metareg.models.novel import Adapted
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.predictor import Predictor, one_row


def novel_fit(call: Call, model: Adapted) -> "NovelFit":
    if not model.own.converged:
        warnings.warn(NOT_CONVERGED, ConvergenceWarning, stacklevel=3)
    return NovelFit(call, model)


@dataclass(frozen=True, eq=False, repr=False)
class NovelFit(Predictor):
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
    def support(self) -> list[Any]:
        """The names of the predictors in the task's model."""
        return self._model.schema.names[self._model.support].tolist()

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

    def _own_rows(self) -> pd.DataFrame:
        if self._model.sample.rows is None:
            raise OptionError("This fit was saved with data=False. Pass the rows to predict or augment.")
        return self._model.sample.rows.copy()

    @property
    def fitted(self) -> pd.Series:
        """For the rows that the task was seen through."""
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
        """Predict rows, each taken to belong to this task.

        Parameters
        ----------
        data, interval, confidence, type, features
            As for a fit's ``predict``.

        Returns
        -------
        Series or DataFrame
        """
        cases = new_cases(self._model.schema, data, features)
        self._warn_of_other_tasks(data)
        return self._predict(cases, None, interval, confidence, type)

    def _warn_of_other_tasks(self, data: pd.DataFrame) -> None:
        name, own = self._model.schema.roles.task, self._model.sample.label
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
        return self._augment(data, self.predict(data, features=features))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """This task's coefficients, beside the common ones.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
            A row for each term of the common support.
        """
        return self._model.tidy(fraction("level", level))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Limits for this task's coefficients.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper``, by term.
        """
        return self.tidy(level).set_index("term").rename_axis(None)[["lower", "upper"]]

    def glance(self) -> pd.DataFrame:
        """The fit's sizes and figures.

        Returns
        -------
        DataFrame
            One row.
        """
        figures = {name: getattr(self, name) for name in ("intercept", "lam", "gamma", "linf_bound")}
        row = {"method": self._model.method, "n": self._model.sample.n, "n_selected": len(self.support), **figures}
        return one_row(row)

    def _describe(self, report: bool) -> Summary:
        return describe_adapted(self._model, self._call, report)
