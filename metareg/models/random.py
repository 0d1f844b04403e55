"""What follows for any fitted model that rests on a mixed model: its predictions, its limits, and new tasks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import derived
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.schema import Schema
from metareg.errors import OptionError
from metareg.families import Family
from metareg.inference.mixed import prediction
from metareg.inference.mixed.model import MixedModel, MixedRows, new_task_posterior
from metareg.inference.mixed.posterior import Posterior
from metareg.inference.novel import TaskModel
from metareg.models.fitted import Limits, Linear
from metareg.models.mixed.random import INTERCEPT, RandomPart
from metareg.models.novel import Adapted, Sample


def fixed_columns(cases: Cases, index: Ints, intercept: bool) -> Floats:
    """A mixed model's X: ones, then the design's columns ``index``."""
    X = np.empty((len(cases.index), intercept + len(index)))
    X[:, : int(intercept)] = 1.0
    whole = len(index) == cases.X.shape[1] and (np.diff(index) > 0).all()
    chosen = cases.X if whole else cases.X[:, index]
    X[:, int(intercept) :] = chosen if isinstance(chosen, np.ndarray) else chosen.toarray()
    return X


def _columns(part: RandomPart, index: Ints, cases: Cases) -> tuple[Floats, Floats]:
    """X and Z as the model has them. Only a bar term can have a column that the fixed part lacks."""
    X = fixed_columns(cases, index, len(part.fixed_names) > len(index))
    Z = X[:, part.positions] if (part.positions >= 0).all() else cases.Z  # type: ignore[attr-defined]
    return X, Z if part.to_data is None else Z @ part.to_data


def _rows(part: RandomPart, index: Ints, schema: Schema, cases: Any, tasks: Ints, n_tasks: int) -> MixedRows:
    X, Z = _columns(part, index, cases)
    return MixedRows(X, Z, cases.y, tasks, n_tasks, cases.weights * schema.mean_weight, cases.offset)


def _scores(model: MixedModel, X: Floats, Z: Floats, effects: Floats) -> Floats:
    return X @ model.coef + np.einsum("ij,ij->i", Z, np.broadcast_to(effects, Z.shape))


def _interval(
    model: MixedModel, schema: Schema, cases: Cases, unsure: prediction.Uncertain, confidence: float, new_row: bool
) -> Limits:
    """A new row is taken to have the training rows' mean weight, or their mean number of trials."""
    if cases.offset is not None:
        unsure = replace(unsure, link=unsure.link + cases.offset)
    if not new_row:
        return prediction.link_limits(unsure, confidence)
    weight = schema.mean_weight
    if model.family.name == "binomial":
        weight = 1 if schema.recipe.classes is not None else max(round(weight), 1)
    return prediction.response_limits(model, unsure, confidence, weight)


def _own_coefficients(part: RandomPart, effects: Floats) -> Floats:
    """The fixed effects plus these departures, (T, q) in the data's units, as (p, T)."""
    own, matched = np.repeat(part.model.coef[:, None], len(effects), axis=1), part.positions >= 0
    np.add.at(own, part.positions[matched], effects.T[matched])
    return own


def _levels(part: RandomPart, index: Ints, effects: Floats) -> Floats:
    common = part.model.coef[0] if len(part.fixed_names) > len(index) else 0.0
    return common + effects[:, [name == INTERCEPT for name in part.names]].sum(axis=1)


class RandomFitted:
    """A mixin that goes before ``Fitted``. The class gives ``common``, ``mixed``, ``random_names`` and ``random_map``.

    The mixed model's X is ones, if it has an intercept, and then the design's columns ``common[0]``. Its Z is the
    columns ``random_names`` in the data's units, times ``random_map`` unless that is None.
    """

    schema: Schema
    design: Any
    common: Any
    mixed: Any
    random_names: Any
    random_map: Any

    @derived
    def part(self) -> RandomPart:
        """The mixed model under its names, with or without random effects."""
        names = [str(name) for name in self.schema.names[self.common[0]]]
        fixed_names = [INTERCEPT] * (len(self.mixed.coef) - len(names)) + names
        return RandomPart(self.mixed, tuple(fixed_names), tuple(self.random_names), self.random_map)

    @property
    def random(self) -> RandomPart | None:
        return self.part if self.part.names else None

    @property
    def family(self) -> Family:
        return self.mixed.family

    @property
    def common_intercept(self) -> float:
        return float(self.mixed.coef[0]) if len(self.mixed.coef) > len(self.common[0]) else 0.0

    @derived
    def linear(self) -> Linear:
        """With each task's predicted effects."""
        (index, coef), part = self.common, self.part
        by_task = _own_coefficients(part, part.effects)[len(part.fixed_names) - len(index) :]
        return Linear(index, coef, by_task, _levels(part, index, part.effects))

    def mixed_rows(self, design: Design | None = None) -> MixedRows:
        """The training rows as the mixed model saw them, with the weights as the user gave them."""
        design = self.design if design is None else design
        return _rows(self.part, self.common[0], design.schema, design, design.tasks, len(design.schema.sizes))

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        X, Z = _columns(self.part, self.common[0], cases)
        return X @ self.mixed.coef if tasks is None else _scores(self.mixed, X, Z, self.mixed.effects[tasks])

    def _uncertain(self, cases: Cases, tasks: Ints | None) -> prediction.Uncertain:
        X, Z = _columns(self.part, self.common[0], cases)
        if tasks is None:
            return prediction.unseen_task(self.mixed, X, Z)
        if self.part.names and not self.part.has_task_sums:
            raise OptionError(
                "Intervals for the training tasks need their rows, and this fit was saved with data=False. "
                'Those at level="common" do not.'
            )
        return prediction.known_task(self.mixed, X, Z, tasks)

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        if new_row and self.family.link_name != "identity":
            return None
        lower, upper = self.interval(cases, tasks, confidence, new_row)
        return (upper - lower) / 2

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        """With no ``tasks``, for a task that the fit has not seen."""
        return _interval(self.mixed, self.schema, cases, self._uncertain(cases, tasks), confidence, new_row)

    def adapted_scores(self, seen: Design, cases: Cases, tasks: Ints) -> Floats:
        """``scores`` in many new tasks at once, each adapted to its rows in ``seen``, which numbers ``tasks``."""
        effects = new_task_posterior(self.mixed, self.mixed_rows(seen)).effects
        return _scores(self.mixed, *_columns(self.part, self.common[0], cases), effects[tasks])

    def adapt_by_posterior(self, novel: NovelRows) -> "RandomAdapted":
        """A new task's model: its most likely effects, given its rows and how the training tasks vary."""
        (index, coef), part = self.common, self.part.without_rows()
        rows = _rows(part, index, self.schema, novel, np.zeros(len(novel.y), dtype=int), 1)
        posterior = new_task_posterior(self.mixed, rows)
        effects = posterior.effects if part.to_data is None else posterior.effects @ part.to_data.T
        slopes = _own_coefficients(part, effects)[len(part.fixed_names) - len(index) :, 0]
        own = TaskModel(float(_levels(part, index, effects)[0]), slopes)
        fitted = self.family.inverse(rows.link(self.mixed.coef, posterior.effects))
        table = pd.DataFrame({"fitted": fitted, "residual": novel.y - fitted}, novel.index)
        sample = Sample(novel.label, len(novel.y), novel.census, table)
        # The other tasks' effects are no part of this one's model.
        others = replace(part.model.posterior, effects=effects[:0], starts=np.zeros(1, dtype=np.int64))
        part = replace(part, model=replace(part.model, posterior=others))
        return RandomAdapted(self.schema, "shrink", index, coef, own, sample, part, posterior)


@dataclass(frozen=True, eq=False)
class RandomAdapted(Adapted):
    """A new task under a mixed model. ``posterior`` holds that one task."""

    part: RandomPart
    posterior: Posterior

    @property
    def family(self) -> Family:
        return self.part.model.family

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        return _scores(self.part.model, *_columns(self.part, self.index, cases), self.posterior.effects)

    def _uncertain(self, X: Floats, Z: Floats) -> prediction.Uncertain:
        return prediction.known_task(self.part.model, X, Z, np.zeros(len(X), dtype=int), self.posterior)

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        return None

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        unsure = self._uncertain(*_columns(self.part, self.index, cases))
        return _interval(self.part.model, self.schema, cases, unsure, confidence, new_row)

    def tidy(self, level: float) -> pd.DataFrame:
        """A slope is the prediction for a row that is 1 in its column and 0 in all others, the ones included."""
        part, first = self.part, len(self.part.fixed_names) - len(self.index)
        only_random = [name for name in part.names if name not in (*part.fixed_names, INTERCEPT)]
        terms = np.array([*part.fixed_names[first:], *only_random], dtype=object)[:, None]
        X, Z = (terms == np.array(part.fixed_names, dtype=object)), (terms == np.array(part.names, dtype=object))
        unsure = self._uncertain(X * 1.0, Z * 1.0 if part.to_data is None else Z @ part.to_data)
        unsure = replace(unsure, variance=np.where(unsure.variance > 0, unsure.variance, np.nan))
        lower, upper = prediction.link_limits(unsure, level)
        columns = {"estimate": unsure.link, "std_error": np.sqrt(unsure.variance), "lower": lower, "upper": upper}
        names = [*self.schema.names[self.index], *only_random]
        return pd.DataFrame({"term": names, **columns, "common": X @ part.model.coef})
