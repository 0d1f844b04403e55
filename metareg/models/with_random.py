"""What follows for any fitted model that rests on a mixed model: its predictions, its limits, and new tasks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import derived
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.schema import Schema
from metareg.errors import DataError, OptionError
from metareg.families import Family
from metareg.groupings import Grouping, Pattern
from metareg.inference.shrinkage.new_tasks import TaskModel, TaskModels
from metareg.mixed import prediction
from metareg.mixed.fitting import new_task_posterior
from metareg.mixed.model import MixedModel
from metareg.mixed.posterior import AnyPosterior
from metareg.mixed.rows import MixedRows
from metareg.mixed.variation import TaskVariation, task_variation
from metareg.models.fitted import Limits, Linear
from metareg.models.mixed.components import variance_table
from metareg.models.mixed.random_part import RandomPart
from metareg.models.new_task.adapted import Adapted, AdaptedTasks


def check_random_sizes(schema: Schema, pattern: Pattern, way_out: str = "") -> None:
    """Refuse random effects that the numbers of rows and tasks cannot show. ``way_out`` reads as "use ..."."""
    patterns = [pattern, *(Pattern(terms.blocks) for terms in schema.recipe.others)]
    for k, (levels, each) in enumerate(zip(schema.groupings, patterns, strict=True)):
        noun = "level" if schema.others else "task"
        advice = "Take out its bar term." if k else f"Check the task column{', or ' if way_out else ''}{way_out}."
        _check_levels(schema, clip(levels.name), levels.count, noun, max(each.blocks, default=0), advice)


def _check_levels(schema: Schema, name: str, n_levels: int, noun: str, width: int, advice: str) -> None:
    if n_levels == 1:
        raise DataError(
            f"Column {name!r} holds one {noun}, and a variance between {noun}s needs at least two. {advice}"
        )
    # A count's mean sets its noise, so there an effect for each row can be told apart: it models overdispersion.
    n, own_noise, effects = schema.n, not schema.may_be_overdispersed, n_levels * width
    if n == n_levels and own_noise:
        raise DataError(
            f"Every {noun} in column {name!r} has one row, so differences between {noun}s cannot be told from noise. "
            f"{advice}"
        )
    if effects > n or (effects == n and own_noise):
        raise DataError(
            f"The bar term on {name!r} has {effects:,} random effects ({width} for each of {count(n_levels, noun)}) "
            f"for only {count(n, 'row')}, so their variances cannot be told from noise. Use fewer random slopes, or "
            "independent ones, with || in place of |."
        )


def fixed_columns(cases: Cases, index: Ints, intercept: bool) -> Floats:
    """A mixed model's X: ones, then the design's columns ``index``."""
    X = np.empty((len(cases.index), intercept + len(index)))
    X[:, : int(intercept)] = 1.0
    whole = len(index) == cases.X.shape[1] and (np.diff(index) > 0).all()
    chosen = cases.X if whole else cases.X[:, index]
    X[:, int(intercept) :] = chosen if isinstance(chosen, np.ndarray) else chosen.toarray()
    return X


def rows_on(design: Design, index: Ints, Z: Floats) -> MixedRows:
    """The rows of the mixed model on some columns, with the weights as given, so that σ is that of a weight of 1."""
    schema = design.schema
    X = fixed_columns(design, index, schema.intercept.present)
    weights = design.counts if (design.counts != 1).any() else None
    return MixedRows(
        X,
        Z,
        design.y,
        design.tasks,
        len(schema.sizes),
        weights,
        design.offset,
        design.others,
        design.noise,
        design.units if schema.unit else None,
        design.repeats,
    )


def _columns(part: RandomPart, index: Ints, cases: Cases) -> tuple[Floats, Floats]:
    """X and Z as the model has them. Only a bar term can have a column that the fixed part lacks."""
    X = fixed_columns(cases, index, len(part.fixed_names) > len(index))
    Z = X[:, part.positions] if (part.positions >= 0).all() else cases.Z
    Z = np.ones((len(X), 1)) if Z is None else Z  # a random intercept with no bar term, and no fixed one
    return X, Z if part.to_data is None else Z @ part.to_data


def _rows(part: RandomPart, index: Ints, schema: Schema, cases: Any, tasks: Ints, n_tasks: int) -> MixedRows:
    (X, Z), noise = _columns(part, index, cases), cases.noise and replace(cases.noise, series=tasks)
    weights = cases.weights * schema.mean_weight
    return MixedRows(X, Z, cases.y, tasks, n_tasks, weights, cases.offset, cases.others, noise)


def _targets(part: RandomPart, index: Ints, schema: Schema, cases: Cases, tasks: Ints | None) -> prediction.Targets:
    """A new Gaussian row is taken to have the training rows' mean weight."""
    X, Z = _columns(part, index, cases)
    task = Grouping(np.full(len(X), -1) if tasks is None else tasks, 0, Z, part.model.pattern)
    return prediction.Targets(X, (task, *cases.others), cases.noise, schema.mean_weight)


def _interval(
    model: MixedModel, schema: Schema, cases: Cases, unsure: prediction.Uncertain, confidence: float, new_row: bool
) -> Limits:
    """A proportion needs its trials."""
    if cases.offset is not None:
        unsure = replace(unsure, link=unsure.link + cases.offset)
    if not new_row:
        return prediction.link_limits(unsure, confidence)
    if model.family.linear:
        precisions = 1.0 if cases.noise is None else cases.noise.precisions(model.noise)
        return prediction.response_limits(model, unsure, confidence, schema.mean_weight * precisions)
    return new_row_limits(model.family, schema, cases, unsure, confidence)


def new_row_limits(
    family: Family, schema: Schema, cases: Cases, unsure: prediction.Uncertain, confidence: float
) -> Limits:
    """For a new response outside the Gaussian family."""
    if not schema.has_trials:
        return prediction.limits_over_link(family, unsure, confidence)
    if cases.trials is None:
        source = schema.roles.trials or f"the column {schema.roles.weights}"
        raise DataError(
            f"Limits for a new proportion depend on its number of trials, and these rows lack what {clip(source)} "
            'needs to give it. Add that, with 0 successes if the outcome is unknown, or use interval="confidence".'
        )
    known = cases.trials >= 1
    unsure = replace(unsure, link=np.where(known, unsure.link, np.nan))
    return prediction.limits_over_link(family, unsure, confidence, np.where(known, np.rint(cases.trials), 1))


def _own_coefficients(part: RandomPart, effects: Floats) -> Floats:
    """The fixed effects plus these departures, (T, q) in the data's units, as (p, T)."""
    own, matched = np.repeat(part.model.coef[:, None], len(effects), axis=1), part.positions >= 0
    np.add.at(own, part.positions[matched], effects.T[matched])
    return own


def _levels(part: RandomPart, index: Ints, effects: Floats) -> Floats:
    common = part.model.coef[0] if len(part.fixed_names) > len(index) else 0.0
    return common + effects[:, ~part.is_slope].sum(axis=1)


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
    task_variation: Any
    has_rows: Any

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
    def separated(self) -> Bools:
        """The support's columns whose best effect is infinite."""
        p = len(self.mixed.coef)
        return np.isin(np.arange(p - len(self.common[0]), p), self.mixed.separated)

    @property
    def common_intercept(self) -> float:
        return float(self.mixed.coef[0]) if len(self.mixed.coef) > len(self.common[0]) else 0.0

    @derived
    def linear(self) -> Linear:
        """With each task's predicted effects."""
        (index, coef), part = self.common, self.part
        by_task = _own_coefficients(part, part.effects)[len(part.fixed_names) - len(index) :]
        return Linear(index, coef, by_task, _levels(part, index, part.effects))

    @property
    def variance_fit(self) -> tuple[MixedModel, MixedRows]:
        """The model that the variances come from, at its likelihood's maximum, with its rows."""
        return self.mixed, self.mixed_rows()

    def task_variation_at(self, level: float) -> TaskVariation:
        """With limits. The stored ones may be at another level, or have been too slow for a summary."""
        found = self.task_variation
        if level == found.level and not (np.isnan(found.upper).any() and self.has_rows):
            return found
        return task_variation(*self.variance_fit, level, limits=True)

    def variances(self, level: float) -> pd.DataFrame:
        model, rows = self.variance_fit if self.has_rows else (self.mixed, None)
        return variance_table(self.part, self.schema, self.task_variation_at(level), model, rows)

    def mixed_rows(self, design: Design | None = None) -> MixedRows:
        """The training rows as the mixed model saw them, with the weights as the user gave them."""
        design = self.design if design is None else design
        return rows_on(design, self.common[0], _columns(self.part, self.common[0], design)[1])

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        return prediction.scores(self.mixed, _targets(self.part, self.common[0], self.schema, cases, tasks))

    def evened(self, residuals: Floats) -> Floats:
        noise, weights = self.design.noise, self.design.weights
        if noise is None:
            return residuals * np.sqrt(weights)
        return noise.apply(noise.transform(self.mixed.noise, weights), residuals[:, None])[:, 0]

    def population_interval(self, cases: Cases, confidence: float) -> Limits:
        """For the mean at random effects of zero."""
        X = fixed_columns(cases, self.common[0], len(self.mixed.coef) > len(self.common[0]))
        return _interval(self.mixed, self.schema, cases, prediction.typical_task(self.mixed, X), confidence, False)

    def _uncertain(self, cases: Cases, tasks: Ints | None) -> prediction.Uncertain:
        if tasks is not None and self.part.names and not self.part.has_task_sums:
            raise OptionError(
                "Intervals for the training tasks need their rows, and this fit was saved with data=False. "
                'Those at level="common" do not.'
            )
        return prediction.uncertain(self.mixed, _targets(self.part, self.common[0], self.schema, cases, tasks))

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        if new_row and not self.family.linear:
            return None
        lower, upper = self.interval(cases, tasks, confidence, new_row)
        return (upper - lower) / 2

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        """With no ``tasks``, for a task that the fit has not seen."""
        unsure = self._uncertain(cases, tasks)
        if tasks is not None and not new_row:  # a new row's noise has that part in it already
            unsure = replace(unsure, variance=unsure.variance + self.left_out_variance())
        return _interval(self.mixed, self.schema, cases, unsure, confidence, new_row)

    def left_out_variance(self) -> float:
        """What predictors outside the model add to the error in a known task's mean."""
        return 0.0

    def _from_posterior(self, novel: NovelRows, tasks: Ints) -> tuple[Floats, Floats, RandomPart, AnyPosterior]:
        """Their intercepts, their slopes (m, k), the model without the training tasks, and their posterior."""
        index, part = self.common[0], self.part
        posterior = new_task_posterior(self.mixed, _rows(part, index, self.schema, novel, tasks, int(tasks.max()) + 1))
        effects = posterior.effects if part.to_data is None else posterior.effects @ part.to_data.T
        slopes = _own_coefficients(part, effects)[len(part.fixed_names) - len(index) :].T
        nobody = part.model.posterior.without_tasks()
        return (
            _levels(part, index, effects),
            slopes,
            replace(part, model=replace(part.model, posterior=nobody)),
            posterior,
        )

    def adapt_by_posterior(self, novel: NovelRows) -> "RandomAdapted":
        """A new task's model: its most likely effects, given its rows and how the training tasks vary."""
        levels, slopes, *more = self._from_posterior(novel, np.zeros(len(novel.y), dtype=int))
        index, coef = self.common
        return RandomAdapted.of(
            self.schema.seeing(novel.levels),
            novel,
            "shrink",
            index,
            coef,
            TaskModel(float(levels[0]), slopes[0]),
            *more,
        )

    def adapt_tasks(self, novel: NovelRows, *options: Any) -> AdaptedTasks:
        """The same for each of many. There are no ``options`` here."""
        assert novel.tasks is not None
        levels, slopes, *more = self._from_posterior(novel, novel.tasks)
        index, coef = self.common
        return RandomAdaptedTasks.of(
            self.schema.seeing(novel.levels), novel, "shrink", index, coef, TaskModels(levels, slopes), *more
        )


class _FromPosterior:
    """The predictions of one new task, or of many, under a mixed model."""

    schema: Schema
    index: Ints
    part: RandomPart
    posterior: AnyPosterior

    @property
    def family(self) -> Family:
        return self.part.model.family

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        return prediction.scores(self.part.model, self._targets(cases, tasks), self.posterior)

    def _targets(self, cases: Cases, tasks: Ints | None) -> prediction.Targets:
        tasks = np.zeros(len(cases.index), dtype=int) if tasks is None else tasks
        return _targets(self.part, self.index, self.schema, cases, tasks)

    def _uncertain(self, X: Floats, Z: Floats, tasks: Ints) -> prediction.Uncertain:
        """Of the task's own part alone."""
        model, unknown = self.part.model, np.full(len(X), -1)
        others = [Grouping(unknown, 0, np.zeros((len(X), len(each.covariance))), each.pattern) for each in model.others]
        return prediction.uncertain(
            model, prediction.Targets(X, (Grouping(tasks, 0, Z, model.pattern), *others)), self.posterior
        )

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        unsure = prediction.uncertain(self.part.model, self._targets(cases, tasks), self.posterior)
        return _interval(self.part.model, self.schema, cases, unsure, confidence, new_row)

    def tidy(self, level: float) -> pd.DataFrame:
        """A slope is the prediction for a row that is 1 in its column and 0 in all others, the ones included."""
        part, first = self.part, len(self.part.fixed_names) - len(self.index)
        only_random = [name for name in part.names if name not in (*part.fixed_names, INTERCEPT)]
        terms, n_tasks = [*part.fixed_names[first:], *only_random], len(self.posterior.effects)
        Z = np.array([[term == name for name in part.names] for term in terms], dtype=float)
        Z = Z.reshape(len(terms), len(part.names))
        Z = Z if part.to_data is None else Z @ part.to_data
        X = np.eye(len(terms), len(part.fixed_names), first)
        figures = np.empty((4, n_tasks, len(terms)))
        for j in range(len(terms)):
            unsure = self._uncertain(np.tile(X[j], (n_tasks, 1)), np.tile(Z[j], (n_tasks, 1)), np.arange(n_tasks))
            unsure = replace(unsure, variance=np.where(unsure.variance > 0, unsure.variance, np.nan))
            figures[:, :, j] = unsure.link, np.sqrt(unsure.variance), *prediction.link_limits(unsure, level)
        columns = dict(zip(("estimate", "std_error", "lower", "upper"), figures.reshape(4, -1), strict=True))
        names = [*self.schema.names[self.index], *only_random] * n_tasks
        return pd.DataFrame({"term": names, **columns, "common": np.tile(X @ part.model.coef, n_tasks)})


@dataclass(frozen=True, eq=False)
class RandomAdapted(_FromPosterior, Adapted):
    """A new task under a mixed model."""

    part: RandomPart
    posterior: AnyPosterior


@dataclass(frozen=True, eq=False)
class RandomAdaptedTasks(_FromPosterior, AdaptedTasks):
    """Many new tasks under a mixed model."""

    part: RandomPart
    posterior: AnyPosterior

    def tidy(self, level: float) -> pd.DataFrame:
        table = super().tidy(level)
        table.insert(0, "task", self.labels.repeat(len(table) // len(self.labels)))
        return table
