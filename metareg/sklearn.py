"""``fit_meta`` as scikit-learn estimators. This module needs the ``sklearn`` extra."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._extras import require
from metareg._types import Floats
from metareg._words import clip
from metareg.design.syntax import has_bar, quote
from metareg.design.table.columns import copy_table
from metareg.design.table.frames import as_pandas
from metareg.errors import DataError, OptionError
from metareg.families import FAMILIES, get_family
from metareg.models.fitted import Fitted
from metareg.models.mixed.terms import terms_of
from metareg.results.members.predictor import model_of
from metareg.results.meta import fit_meta

require("sklearn")

from joblib import effective_n_jobs  # noqa: E402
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
    intercept_: Any

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """X with its rows numbered and its columns named as in training. A table keeps its dtypes."""
        if hasattr(X, "columns"):
            table = as_pandas(X, (), whole=True).reset_index(drop=True)
            validate_data(self, table, reset=reset, skip_check_array=True)
        else:
            # Tasks' labels may be text. Without them, scikit-learn's checks want anything but numbers refused.
            dtype = None if self._has_task() else "numeric"
            array = validate_data(self, X, reset=reset, dtype=dtype, ensure_min_samples=2 if reset else 1)
            table = pd.DataFrame(array).infer_objects()
        numbered = [f"x{j}" for j in range(self.n_features_in_)]
        return table.set_axis(getattr(self, "feature_names_in_", numbered), axis=1)

    def _has_task(self) -> bool:
        return self.task is not None or has_bar(self.terms)

    def _task_column(self, columns: pd.Index) -> str | None:
        """None if a bar term names it."""
        if self.task is None:
            return None if self._has_task() else _unused("task", columns)
        if isinstance(self.task, int | np.integer) and -len(columns) <= self.task < len(columns):
            return columns[self.task]
        if isinstance(self.task, str) and self.task in columns:
            return self.task
        raise OptionError(
            f"task must be the name or the position of a column of X, not {clip(repr(self.task))}. In a Pipeline, "
            'let the column pass through, and keep the names with set_output(transform="pandas"). RFE drops them: '
            "put the column first, and use task=0."
        )

    def _fit(self, X: Any, y: Any, name: object, sample_weight: Any, **options: Any) -> None:
        for fitted in [name for name in vars(self) if name.endswith("_") and name != "classes_"]:
            delattr(self, fitted)  # a fit that fails leaves none behind
        if not isinstance(self.terms, str) or self.terms.lstrip().startswith("~"):
            raise OptionError('terms is the right-hand side of a formula without "~", such as "." or "a * b".')
        table = self._table(X, reset=True)
        check_consistent_length(table, y, sample_weight)
        task, columns = self._task_column(table.columns), table.columns
        response = _unused(name if isinstance(name, str) else "y", columns.append(pd.Index([task])))
        added = {response: y} | ({} if self._has_task() else {task: 0})
        used = np.ones(len(table), dtype=bool)
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight", ensure_non_negative=True)
            if weights.ndim != 1 or not weights.any():
                raise DataError("sample_weight must hold one weight a row, and they cannot all be zero.")
            options["weights"] = _unused("weight", table.columns.append(pd.Index(list(added))))
            added[options["weights"]], used = weights, weights > 0
        options = {name: v for name, v in self.get_params().items() if name not in ("task", "terms")} | options
        if options["intercept"] is None and not self._has_task():
            options["intercept"] = "common"
        if isinstance(options["n_jobs"], int) and options["n_jobs"] < -1:
            options["n_jobs"] = effective_n_jobs(options["n_jobs"])
        if get_family(options["family"]).has_trials and len(np.unique(y[used])) < 2:
            raise DataError("y has only one class in the rows that have weight, and a classifier needs two.")
        table = pd.concat([table, pd.DataFrame(added, table.index)], axis=1)
        fit = fit_meta(f"{quote(response)} ~ {self.terms}", table, task, progress=False, **options)
        if len(fit.fitted) < used.sum():
            raise _missing(int(used.sum()) - len(fit.fitted))
        self.fit_, self.coef_ = fit, fit.coef.to_numpy()
        self.intercept_ = _common_intercept(model_of(fit))
        self.feature_importances_ = _importances(model_of(fit), columns)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _predict(self, X: Any, type: str) -> Floats:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        known = np.zeros(len(table), dtype=bool)
        schema = model_of(self.fit_).schema
        grouping = [name for group in schema.roles.groups for name in group if name in table]
        if (lacking := copy_table(table, [], grouping).missing()[0]).any():
            raise _missing(int(lacking.sum()))
        if (labels := schema.task_labels_in(table)) is not None:
            known = schema.task_codes(labels) >= 0
        without_task = [levels.name for levels in schema.others] or "common"
        values = np.empty(len(table))
        for rows, level in ((known, "task"), (~known, without_task)):
            if rows.any():
                values[rows] = self.fit_.predict(table[rows], level=level, type=type)
        if np.isnan(values).any():
            raise _missing(int(np.isnan(values).sum()))
        return values


def _common_intercept(model: Fitted) -> float:
    """The common model's linear predictor where every column of the design is 0."""
    row = model.design.cases_at(np.array([0])).knowing([False] * len(model.schema.others))
    return float(model.scores(replace(row, X=np.zeros(row.X.shape)), None)[0])


def _importances(model: Fitted, columns: pd.Index) -> Floats:
    """For each of X's columns, the largest effect of one SD among the predictors made from it.

    The columns that give the model its structure come just above all others, so that no selector drops them.
    """
    index, coef = model.common
    sizes = np.zeros(len(model.schema.names))
    sizes[index] = np.abs(coef) * model.spread.sd[index]
    found = dict.fromkeys(map(str, model.schema.columns), 0.0)
    structural = set(found)
    for term in terms_of(model.schema).values():
        structural -= term.sources
        for name in term.sources:
            found[name] = max(found[name], sizes[term.columns].max())
    found |= dict.fromkeys(structural, np.nextafter(sizes.max(), np.inf))
    return np.array([found.get(name, 0.0) for name in columns])


def _missing(rows: int) -> DataError:
    return DataError(f"X has missing values (NaN) in {rows:,} of its rows. Drop those, or impute in a Pipeline.")


class MetaRegressor(RegressorMixin, _MetaEstimator):
    """Sparse regression across many small tasks: ``fit_meta`` for a number or a count.

    A row of a task that was in the training data gets that task's model, and any other row the common model.

    Parameters
    ----------
    task : the name or position of the column of X that labels the tasks. With None, all rows are one task,
        unless ``terms`` has a bar term.
    terms : the right-hand side of a formula in X's columns, which for an array are x0, x1, ...
    family : ``"gaussian"``, ``"poisson"`` or ``"negative_binomial"``.
    noise, serial, slopes : as in ``fit_meta``.
    intercept : as in ``fit_meta``. None is its default for the family, or ``"common"`` without a task.
    lam, select, l1_ratio, penalty_factor, errors, standardize, keep, folds, tol, seed, n_jobs : as in ``fit_meta``.

    Attributes
    ----------
    fit_ : the fit, with ``summary()``, ``tidy()``, ``to_html()`` and the rest.
    coef_ : the common coefficients, in the order of ``fit_.coef``.
    intercept_ : the common model's intercept.
    feature_importances_ : a size for each column of X, for ``SelectFromModel`` and ``RFE``.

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
        noise: str = "common",
        serial: str | None = None,
        slopes: str = "shared",
        errors: str = "task",
        standardize: bool = True,
        keep: str | Sequence[str] = (),
        folds: int | str | None = None,
        tol: float = 1e-6,
        seed: int = 0,
        n_jobs: int | None = 1,
    ) -> None:
        self.task = task
        self.terms = terms
        self.family = family
        self.lam = lam
        self.intercept = intercept
        self.select = select
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.noise = noise
        self.serial = serial
        self.slopes = slopes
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
    task, terms, intercept, slopes : as in ``MetaRegressor``.
    lam, select, l1_ratio, penalty_factor, errors, standardize, keep, folds, tol, seed, n_jobs : as in ``fit_meta``.

    Attributes
    ----------
    fit_ : the fit, whose response is 1 for ``classes_[1]``.
    coef_ : the common coefficients on the scale of log odds, of shape (1, predictors).
    intercept_, feature_importances_ : as in ``MetaRegressor``; the intercept is of shape (1,).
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
        slopes: str = "shared",
        errors: str = "task",
        standardize: bool = True,
        keep: str | Sequence[str] = (),
        folds: int | str | None = None,
        tol: float = 1e-6,
        seed: int = 0,
        n_jobs: int | None = 1,
    ) -> None:
        self.task = task
        self.terms = terms
        self.slopes = slopes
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
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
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
