"""What a fit and a new task's fit have in common: predicting rows, and being saved."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._atomic import PathLike
from metareg._types import Floats, Ints
from metareg.design.schema import Schema
from metareg.design.table import column_names, copy_table
from metareg.errors import DataError, OptionError
from metareg.models.options import Call, flag, fraction, one_of
from metareg.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Result):
    _call: Call
    _schema: Schema

    def _scores(self, X: Any, tasks: Ints | None) -> Floats:
        """Predictions at design rows ``X`` of the training ``tasks``; with None, from the common model."""
        raise NotImplementedError

    def _half_widths(self, X: Any, tasks: Ints | None, confidence: float, new_row: bool) -> Floats:
        raise OptionError(f"{self._call.function} has no theory for these intervals. fit_meta gives them.")

    def _store(self) -> None:
        """Compute what a file should hold, so that no later release works it out differently."""

    def _without_rows(self) -> "Predictor":
        raise NotImplementedError

    def _by_predictor(self, index: Ints, values: Floats, name: str = "coef") -> pd.Series:
        """Values for the design's columns ``index``, and zero for the others."""
        full = np.zeros(len(self._schema.names))
        full[index] = values
        return pd.Series(full, self._schema.names.copy(), name=name)

    def _predict(self, X: Any, tasks: Ints | None, index: pd.Index, interval: Any, confidence: float, type: str) -> Any:
        one_of("type", type, ("score", "class"))
        if isinstance(interval, bool):
            interval = "prediction" if interval else None
        known = None if tasks is None else np.maximum(tasks, 0)
        scores = self._scores(X, known)
        if tasks is not None:
            scores = np.where(tasks < 0, np.nan, scores)
        if interval is None:
            return self._classes(scores, index) if type == "class" else pd.Series(scores, index, name="fit")
        if type == "class":
            raise OptionError('Classes have no intervals. Leave out either interval or type="class".')
        new_row = one_of("interval", interval, ("prediction", "confidence")) == "prediction"
        half = self._half_widths(X, known, fraction("confidence", confidence), new_row)
        return pd.DataFrame({"fit": scores, "lower": scores - half, "upper": scores + half}, index)

    def _classes(self, scores: Floats, index: pd.Index) -> pd.Series:
        recipe = self._schema.recipe
        if recipe.classes is None:
            raise OptionError(f'type="class" needs a two-level response, and {recipe.response_name} is not one.')
        classes = pd.Series(recipe.classes.take((scores > np.mean(recipe.class_values)).astype(int)), index, name="fit")
        return classes.mask(np.isnan(scores))

    def _rows(self, data: Any, features: Any) -> Any:
        return self._schema.recipe.X(self._schema.read(data, [], features), allow_missing=True)

    def _augment(self, data: pd.DataFrame, fitted: pd.Series) -> pd.DataFrame:
        recipe, known = self._schema.recipe, column_names(data)
        added = {"fitted": fitted.to_numpy()}
        if all(name in known for name in recipe.response_sources):
            y = recipe.y(copy_table(data, [], recipe.response_sources), allow_missing=True)
            added["residual"] = y - added["fitted"]
        for name in added:
            if name in known:
                raise DataError(f"augment would overwrite the data's column {name!r}. Rename it first.")
        return data.assign(**added)

    def save(self, path: PathLike, *, data: bool = True) -> None:
        """Write the fit for ``metareg.load``. With ``data=False`` the file holds no training rows."""
        from metareg.storage.records import save

        self._store()
        save(self if flag("data", data) else self._without_rows(), path)


def linear(X: Any, index: Ints, coef: Floats, tasks: Ints | None = None) -> Floats:
    """X[:, index] times ``coef``: (m,), or (m, T) and each row's task's column. X may be sparse."""
    if not isinstance(X, np.ndarray):
        entries = X[:, index].tocoo()
        slopes = coef[entries.col] if tasks is None else coef[entries.col, tasks[entries.row]]
        return np.bincount(entries.row, entries.data * slopes, X.shape[0]).astype(float)
    total = np.zeros(len(X))
    for j, slope in zip(index, coef, strict=True):
        total += X[:, j] * (slope if tasks is None else slope[tasks])
    return total
