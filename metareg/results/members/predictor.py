"""What a fit and a new task's fit have in common: predicting rows, and being saved."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._atomic import PathLike
from metareg._checks import flag, fraction, one_of
from metareg._types import Floats, Ints
from metareg._words import count, listing
from metareg.design.arrays import Cases
from metareg.design.schema import prior_weights
from metareg.design.table.columns import column_names, copy_table
from metareg.errors import DataError, MetaregWarning, OptionError
from metareg.families.base import MAX_ETA
from metareg.models.fitted import Model
from metareg.models.spec import Call
from metareg.results.members.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Result):
    _call: Call
    _model: Model

    def _by_predictor(self, index: Ints, values: Floats, name: str = "coef") -> pd.Series:
        """Values for the design's columns ``index``, and zero for the others."""
        full = np.zeros(len(self._model.schema.names))
        full[index] = values
        return pd.Series(full, self._model.schema.names.copy(), name=name)

    def _predict(
        self, cases: Cases, tasks: Ints | None, interval: Any, confidence: float, type: str, population: bool = False
    ) -> Any:
        one_of("type", type, ("score", "response", "link", "class"))
        if isinstance(interval, bool):
            interval = "prediction" if interval else None
        model, index = self._model, cases.index.copy()
        known = None if tasks is None else np.maximum(tasks, 0)
        lacking = np.zeros(len(index)) if tasks is None else np.where(tasks < 0, np.nan, 0.0)
        if (beyond := model.cannot_predict(cases)).any():
            lacking[beyond] = np.nan
            warnings.warn(_not_estimable(index[beyond]), MetaregWarning, stacklevel=3)
        to_scale = np.asarray if type == "link" else model.family.inverse
        scores = to_scale(model.link(cases, known) + lacking)
        if interval is None:
            return self._classes(scores, index) if type == "class" else pd.Series(scores, index, name="fit")
        if type == "class":
            raise OptionError('Classes have no intervals. Leave out either interval or type="class".')
        new_row = one_of("interval", interval, ("prediction", "confidence")) == "prediction"
        if new_row and type == "link" and not model.family.linear:
            raise OptionError(
                'A new row has no value on the link\'s scale. Use interval="confidence", or type="score".'
            )
        confidence = fraction("confidence", confidence)
        limits = (
            model.population_interval(cases, confidence)
            if population
            else model.limits_for(cases, known, confidence, new_row)
        )
        if limits is None:
            raise OptionError(f"{self._call.function} has no theory for these intervals. fit_meta gives them.")
        lower, upper = (side + lacking if new_row else to_scale(side + lacking) for side in limits)
        return pd.DataFrame({"fit": scores, "lower": lower, "upper": upper}, index)

    def _classes(self, scores: Floats, index: pd.Index) -> pd.Series:
        recipe = self._model.schema.recipe
        if recipe.classes is None or not (self._model.family.linear or self._model.family.has_trials):
            raise OptionError(
                f'type="class" needs a two-level response, and {recipe.response_name} is not fitted as one.'
            )
        classes = pd.Series(recipe.classes.take((scores > np.mean(recipe.class_values)).astype(int)), index, name="fit")
        return classes.mask(np.isnan(scores))

    def _exponentiated(self, table: pd.DataFrame, exponentiate: bool) -> pd.DataFrame:
        """As in broom, the standard errors stay on the link's scale."""
        if not flag("exponentiate", exponentiate):
            return table
        if self._model.family.linear:
            raise OptionError("exponentiate gives odds ratios and rate ratios, and needs a binomial or count family.")
        columns = table.columns.intersection(["estimate", "refit", "common", "lower", "upper"])
        with np.errstate(over="ignore"):
            return table.assign(**{name: np.exp(table[name]) for name in columns})

    def _augment(self, data: pd.DataFrame, fitted: pd.Series) -> pd.DataFrame:
        recipe, known = self._model.schema.recipe, column_names(data)
        added = {"fitted": fitted.to_numpy()}
        if all(name in known for name in recipe.response_sources):
            y = recipe.y(copy_table(data, [], recipe.response_sources), allow_missing=True)
            added["residual"] = y - added["fitted"]
        for name in added:
            if name in known:
                raise DataError(f"augment would overwrite the data's column {name!r}. Rename it first.")
        if "residual" in added and self._has_scaled_residuals:
            scaled = self._scaled_residuals(data, y, added["fitted"])
            added |= {name: values for name, values in scaled.items() if name not in known}
        return data.assign(**added)

    @property
    def _has_scaled_residuals(self) -> bool:
        return not self._model.family.linear

    def _scaled_residuals(self, data: pd.DataFrame, y: Floats, mean: Floats) -> dict[str, Floats]:
        """As lme4 has them: with the rows' weights or trials, and not divided by sigma. None without those weights."""
        schema, family = self._model.schema, self._model.family
        needed = [*schema.recipe.response_sources, *filter(None, [schema.roles.weights])]
        if not set(needed) <= set(column_names(data)):
            return {}
        root = np.sqrt(prior_weights(copy_table(data, [], needed), schema.roles))
        with np.errstate(invalid="ignore"):  # a missing response, or one that the family cannot give
            link = family.link(mean) if family.linear else np.clip(family.link(mean), -MAX_ETA, MAX_ETA)
            deviance = np.sign(y - mean) * np.sqrt(family.deviance(y, link))
            return {"pearson_residual": root * family.pearson(y, link), "deviance_residual": root * deviance}

    def save(self, path: PathLike, *, data: bool = True) -> None:
        """Write the fit to a file, which ``metareg.load`` opens in this and every later release.

        Parameters
        ----------
        path : str or path
        data : bool
            With False the file holds no training rows.

        Returns
        -------
        None
        """
        from metareg.storage.document import write_model  # it loads every model, which a first fit need not wait for

        write_model(self._call, self._model.to_save(flag("data", data)), path)


def _not_estimable(rows: pd.Index) -> str:
    return (
        f"The data cannot estimate the prediction for {count(len(rows), 'row')} ({listing(rows, 3)}), which is NaN. "
        "No training row has that combination of levels, or predictors that always moved together part there."
    )


def model_of(fit: Predictor) -> Any:
    """For the parts of the package that take a user's fit as their input."""
    return fit._model


def one_row(figures: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame([{name: np.nan if value is None else value for name, value in figures.items()}])
