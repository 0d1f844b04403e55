"""``fit_meta`` as scikit-learn estimators. This module needs the ``sklearn`` extra."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._extras import require
from metareg._types import Floats
from metareg._words import clip
from metareg.design.syntax import quote
from metareg.design.table.columns import labels_in
from metareg.design.table.frames import as_pandas
from metareg.errors import DataError, OptionError
from metareg.families import FAMILIES, get_family
from metareg.results.members.predictor import model_of
from metareg.results.meta import fit_meta

require("sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import Tags  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = ["MetaClassifier", "MetaRegressor"]


def _unused(name: str, columns: pd.Index) -> str:
    while name in columns:
        name += "_"
    return name


class _MetaEstimator(BaseEstimator):
    """Turns X and y into the table and formula of ``fit_meta``. Parameters but these two are its options."""

    task: str | int | None
    terms: str

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """X with its rows numbered and its columns named as in training. A table keeps its dtypes."""
        if hasattr(X, "columns"):
            table = as_pandas(X, (), whole=True).reset_index(drop=True)
            validate_data(self, table, reset=reset, skip_check_array=True)
        else:
            table = pd.DataFrame(validate_data(self, X, reset=reset, ensure_min_samples=2 if reset else 1))
        numbered = [f"x{j}" for j in range(self.n_features_in_)]
        return table.set_axis(getattr(self, "feature_names_in_", numbered), axis=1)

    def _task_column(self, columns: pd.Index) -> str:
        if self.task is None:
            return _unused("task", columns)
        if isinstance(self.task, int | np.integer) and -len(columns) <= self.task < len(columns):
            return columns[self.task]
        if isinstance(self.task, str) and self.task in columns:
            return self.task
        raise OptionError(
            f"task must be the name or the position of a column of X, not {clip(repr(self.task))}. In a Pipeline, "
            'let the column pass through, and keep the names with set_output(transform="pandas").'
        )

    def _fit(self, X: Any, y: Any, name: object, sample_weight: Any, **options: Any) -> None:
        if not isinstance(self.terms, str) or self.terms.lstrip().startswith("~"):
            raise OptionError('terms is the right-hand side of a formula without "~", such as "." or "a * b".')
        table = self._table(X, reset=True)
        check_consistent_length(table, y, sample_weight)
        self._task = self._task_column(table.columns)
        response = _unused(name if isinstance(name, str) else "y", table.columns.append(pd.Index([self._task])))
        added = {response: y} | ({self._task: 0} if self.task is None else {})
        used = np.ones(len(table), dtype=bool)
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight", ensure_non_negative=True)
            if weights.ndim != 1 or not weights.any():
                raise DataError("sample_weight must hold one weight a row, and they cannot all be zero.")
            options["weights"] = _unused("weight", table.columns.append(pd.Index(list(added))))
            added[options["weights"]], used = weights, weights > 0
        options = {name: v for name, v in self.get_params().items() if name not in ("task", "terms")} | options
        if options["intercept"] is None and self.task is None:
            options["intercept"] = "common"
        if get_family(options["family"]).has_trials and len(np.unique(y[used])) < 2:
            raise DataError("y has only one class in the rows that have weight, and a classifier needs two.")
        table = pd.concat([table, pd.DataFrame(added, table.index)], axis=1)
        fit = fit_meta(f"{quote(response)} ~ {self.terms}", table, self._task, progress=False, **options)
        if len(fit.fitted) < used.sum():
            raise _missing(int(used.sum()) - len(fit.fitted))
        self.fit_, self.coef_ = fit, fit.coef.to_numpy()

    def _predict(self, X: Any, type: str) -> Floats:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        known = np.zeros(len(table), dtype=bool)
        if self._task in table:
            known = model_of(self.fit_).schema.task_codes(labels_in(table, self._task)) >= 0
        values = np.empty(len(table))
        for rows, level in ((known, "task"), (~known, "common")):
            if rows.any():
                values[rows] = self.fit_.predict(table[rows], level=level, type=type)
        if np.isnan(values).any():
            raise _missing(int(np.isnan(values).sum()))
        return values


def _missing(rows: int) -> DataError:
    return DataError(f"X has missing values (NaN) in {rows:,} of its rows. Drop those, or impute in a Pipeline.")


class MetaRegressor(RegressorMixin, _MetaEstimator):
    """Sparse regression across many small tasks: ``fit_meta`` for a number or a count.

    A row of a task that was in the training data gets that task's model, and any other row the common model.

    Parameters
    ----------
    task : the name or position of the column of X that labels the tasks. With None, all rows are one task.
    terms : the right-hand side of a formula in X's columns, which for an array are x0, x1, ...
    family : ``"gaussian"``, ``"poisson"`` or ``"negative_binomial"``.
    intercept : as in ``fit_meta``. None is its default for the family, or ``"common"`` without a task.
    lam, select, l1_ratio, penalty_factor, errors, standardize, keep, folds, tol, seed, n_jobs : as in ``fit_meta``.

    Attributes
    ----------
    fit_ : the fit, with ``summary()``, ``tidy()``, ``to_html()`` and the rest.
    coef_ : the common coefficients, in the order of ``fit_.coef``.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=40, p=20, k=2).data
    >>> MetaRegressor(task="task").fit(data.drop(columns="y"), data["y"]).fit_.support
    ['x1', 'x2']
    """

    def __init__(
        self,
        task: str | int | None = None,
        *,
        terms: str = ".",
        family: str = "gaussian",
        lam: float | str = "auto",
        intercept: str | None = None,
        select: str = "columns",
        l1_ratio: float = 1.0,
        penalty_factor: Mapping[str, float] | None = None,
        errors: str = "task",
        standardize: bool = True,
        keep: str | Sequence[str] = (),
        folds: int | str | None = None,
        tol: float = 1e-6,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.task = task
        self.terms = terms
        self.family = family
        self.lam = lam
        self.intercept = intercept
        self.select = select
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.errors = errors
        self.standardize = standardize
        self.keep = keep
        self.folds = folds
        self.tol = tol
        self.seed = seed
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family in [name for name, each in FAMILIES.items() if not each.linear]
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select and fit.

        Parameters
        ----------
        X : a table or an array, with the task's column.
        y : the response, matched to X by position.
        sample_weight : a weight for each row.

        Returns
        -------
        The estimator.
        """
        values = check_array(_column(y, self), ensure_2d=False, dtype=float, input_name="y")
        self._fit(X, values, getattr(y, "name", None), sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean response of each row of the table or array X, as an array."""
        return self._predict(X, "score")


class MetaClassifier(ClassifierMixin, _MetaEstimator):
    """Sparse logistic regression across many small tasks: ``fit_meta`` with ``family="binomial"``.

    A row of a task that was in the training data gets that task's model, and any other row the common model.

    Parameters
    ----------
    task, terms, intercept : as in ``MetaRegressor``.
    lam, select, l1_ratio, penalty_factor, errors, standardize, keep, folds, tol, seed, n_jobs : as in ``fit_meta``.

    Attributes
    ----------
    fit_ : the fit, whose response is 1 for ``classes_[1]``.
    coef_ : the common coefficients on the scale of log odds, of shape (1, predictors).
    classes_ : the two classes, sorted.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=60, rows_per_task=10, p=20, k=2, family="binomial").data
    >>> MetaClassifier(task="task").fit(data.drop(columns="y"), data["y"]).fit_.support
    ['x1', 'x2']
    """

    def __init__(
        self,
        task: str | int | None = None,
        *,
        terms: str = ".",
        lam: float | str = "auto",
        intercept: str | None = None,
        select: str = "columns",
        l1_ratio: float = 1.0,
        penalty_factor: Mapping[str, float] | None = None,
        errors: str = "task",
        standardize: bool = True,
        keep: str | Sequence[str] = (),
        folds: int | str | None = None,
        tol: float = 1e-6,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.task = task
        self.terms = terms
        self.lam = lam
        self.intercept = intercept
        self.select = select
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.errors = errors
        self.standardize = standardize
        self.keep = keep
        self.folds = folds
        self.tol = tol
        self.seed = seed
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select and fit.

        Parameters
        ----------
        X : a table or an array, with the task's column.
        y : each row's class, of two, matched to X by position.
        sample_weight : a weight for each row, which counts it that many times.

        Returns
        -------
        The estimator.
        """
        labels = check_array(_column(y, self), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        if type_of_target(labels) != "binary":
            raise DataError("Only binary classification is supported. For more classes, use OneVsRestClassifier.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._fit(X, codes, getattr(y, "name", None), sample_weight, family="binomial")
        self.coef_ = self.coef_[None]
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log odds of ``classes_[1]`` for each row of the table or array X."""
        return self._predict(X, "link")

    def predict_proba(self, X: Any) -> Floats:
        """The chances of the two classes for each row of X, of shape (rows, 2)."""
        odds = self.decision_function(X)
        return get_family("binomial").inverse(np.column_stack([-odds, odds]))

    def predict(self, X: Any) -> np.ndarray:
        """The more likely class of each row of X."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]


def _column(y: Any, estimator: BaseEstimator) -> np.ndarray:
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return column_or_1d(y, warn=True)
