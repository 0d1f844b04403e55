"""What follows from any model's Estimate: its predictions, its limits, and its refits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from metareg._lazy import derived, stored
from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.prepare import redesign
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.design.table.columns import Table
from metareg.errors import OptionError
from metareg.families import Family
from metareg.inference.coefficients import Coefficients, NullSpace
from metareg.inference.noise_levels import NoiseLevels
from metareg.inference.residuals import serial_correlation, uneven_noise
from metareg.models.estimable import beyond_the_data, constant_directions, null_space_of
from metareg.models.known_tasks import KnownTasks, learn_known_tasks
from metareg.models.omitted import Omitted, omitted_grouping
from metareg.models.spec import PenalisedSpec, Spec
from metareg.models.task_noise import TaskNoise, weighted

Limits = tuple[Floats, Floats]

_EXACT = 1e-20  # of the response's sum of squares: residuals that are rounding


@dataclass(frozen=True)
class Solved:
    """What was solved, and how well. ``gap`` is None where the problem is not convex."""

    lam: float
    objective: float
    gap: float | None
    converged: bool


@dataclass(frozen=True, eq=False)
class Linear:
    """A model's coefficients on the design's columns ``index``, in the data's units."""

    index: Ints
    common: Floats
    by_task: Floats
    intercepts: Floats


@dataclass(frozen=True, eq=False)
class Model:
    """Whatever predicts: a model of the training tasks, or of a new one."""

    schema: Schema
    task_noise: TaskNoise | None = field(default=None, kw_only=True)
    """Under ``noise="task"``. A new task's model has that task's level here."""

    @property
    def as_given(self) -> Schema:
        """The schema under the caller's weights alone."""
        return self.schema if self.task_noise is None else replace(self.schema, mean_weight=self.task_noise.mean_weight)

    @property
    def family(self) -> Family:
        """A model that estimates a parameter of its family gives it here."""
        return self.schema.distribution

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        """The linear predictor, less any offset, in the training ``tasks``; with None, of the common model."""
        raise NotImplementedError

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        """Of intervals about ``scores``. None where the model has no theory for them."""
        return None

    def link(self, cases: Cases, tasks: Ints | None) -> Floats:
        """The whole linear predictor."""
        scores = self.scores(cases, tasks)
        return scores if cases.offset is None else scores + cases.offset

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits | None:
        """For a ``new_row``'s response, or else for ``link``. A model without ``half_widths`` may override it."""
        half = self.half_widths(cases, tasks, confidence, new_row)
        if half is None:
            return None
        link = self.link(cases, tasks)
        return link - half, link + half

    def cannot_predict(self, cases: Cases) -> Bools:
        """The rows whose prediction the training rows leave open."""
        return np.zeros(len(cases.index), dtype=bool)

    def population_interval(self, cases: Cases, confidence: float) -> Limits:
        """For the mean at random effects of zero."""
        raise OptionError(
            'Limits at level="population" need a random part. Fit with intercept="random", or use means(), which '
            "gives limits for the mean over these tasks."
        )

    def limits_for(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits | None:
        """``interval``, but that a new row has its own task's noise where tasks have their own."""
        if self.task_noise is None or not new_row:
            return self.interval(cases, tasks, confidence, new_row)
        if (limits := self.mean_given_support(cases, tasks, confidence)) is None:
            return None
        middle, noise = (limits[0] + limits[1]) / 2, self.levels_of(tasks).half_widths(confidence)
        half = np.hypot(limits[1] - middle, noise if tasks is None else noise[tasks])
        return middle - half, middle + half

    def mean_given_support(self, cases: Cases, tasks: Ints | None, confidence: float) -> Limits | None:
        """Limits for ``link`` that leave out whatever passes for noise."""
        return self.interval(cases, tasks, confidence, False)

    def levels_of(self, tasks: Ints | None) -> NoiseLevels:
        assert self.task_noise is not None
        return self.task_noise.own.levels

    def to_save(self, rows: bool) -> "Model":
        """The model as a file should hold it, so that no later release works a part out differently."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Fitted(Model):
    """An Estimate with the rows behind it. Each costly part is computed on first use, and kept in ``known``.

    A subclass narrows the types of ``spec`` and ``estimate``, and names its model's ``solve``.
    """

    spec: Spec
    estimate: Any
    table: Table | None = None
    """The caller's columns. None after a refit, out of core, or if they were left out on saving."""
    known: dict[str, Any] = field(default_factory=dict)

    solve: ClassVar[Callable[..., Any]]

    @classmethod
    def of(cls, design: Design, spec: Any, table: Table | None = None) -> Self:
        if spec.noise != "task":
            return cls.as_weighted(design, spec, table)
        design.check_response()
        noise = cls.find_noise(cls.as_weighted(design, spec).less_other_groupings() if design.others else design, spec)
        fit = cls.as_weighted(weighted(design, noise.weights), spec, table)
        # Predicted effects take a part of the noise with them, which the mixed model's own SD allows for.
        return fit.with_noise(noise.at_sigma(fit.mixed.sigma) if design.others else noise)  # type: ignore[attr-defined]

    def less_other_groupings(self) -> Design:
        """The rows without the effects of the groupings beside the task, which would pass for its noise."""
        design = self.design
        rest = self.scores(design.knowing([False] * len(design.others)), design.tasks)
        return replace(design, y=design.y - self.scores(design, design.tasks) + rest)

    @classmethod
    def as_weighted(cls, design: Design, spec: Any, table: Table | None = None) -> Self:
        """The fit under the design's own weights."""
        design.check_response()
        return cls(design.schema, spec, cls.solve(design, spec), table, {"design": design})

    @classmethod
    def find_noise(cls, design: Design, spec: Any) -> TaskNoise:
        raise NotImplementedError

    def with_noise(self, noise: TaskNoise) -> Self:
        """A fit to rows that were weighted by ``noise``, told so."""
        return replace(self, task_noise=noise)

    @property
    def solved(self) -> Solved:
        return self.estimate.solved

    @property
    def linear(self) -> Linear:
        return self.estimate.linear

    @property
    def common(self) -> tuple[Ints, Floats]:
        """The support and its common coefficients."""
        return self.linear.index, self.linear.common

    @property
    def common_intercept(self) -> float:
        raise NotImplementedError

    @property
    def gamma(self) -> float | None:
        """This and the next two are None where the model has no theory for them."""
        return None

    @property
    def linf_bound(self) -> float | None:
        return None

    @property
    def linf_radius(self) -> float | None:
        return None

    @property
    def has_rows(self) -> bool:
        return self.table is not None or "design" in self.known

    def own_table(self) -> Table:
        if self.table is None:
            raise OptionError(
                "This needs the training rows, and the fit holds none: it was saved with data=False, or "
                "fitted to a Dask DataFrame. Pass the rows to predict, augment or update(data=...)."
            )
        return self.table

    @property
    def has_coef(self) -> bool:
        """Whether ``linear`` is the whole model."""
        return True

    @property
    def knows_tasks(self) -> bool:
        """Whether ``known_tasks`` is at hand, or can be learnt."""
        return "known_tasks" in self.known or (self.has_rows and self.has_coef and len(self.schema.sizes) > 1)

    @stored
    def known_tasks(self) -> KnownTasks:
        return learn_known_tasks(self)

    @derived
    def design(self) -> Design:
        design = redesign(self.as_given, self.own_table())
        return design if self.task_noise is None else weighted(design, self.task_noise.weights)

    @property
    def task_sigma(self) -> Floats:
        """Of a row of the caller's mean weight; beside a random part of weight 1, as its own residual SD is."""
        unit = 1.0 if getattr(self, "random", None) is None else self.as_given.mean_weight
        return np.sqrt(self.levels_of(np.arange(len(self.schema.sizes))).variances * unit)

    def unweighted(self, design: Design) -> Design:
        """Any of the training rows, under the caller's weights alone."""
        if self.task_noise is None:
            return design
        at = self.schema.task_labels.get_indexer(design.schema.task_labels)
        return weighted(design, 1 / self.task_noise.weights[at])

    @stored
    def spread(self) -> Spread:
        return self.design.spread

    @derived
    def fitted_link(self) -> Floats:
        return self.link(self.design, self.design.tasks)

    @derived
    def fitted(self) -> Floats:
        """On the response's scale."""
        return self.family.inverse(self.fitted_link)

    @stored
    def serial(self) -> float:
        """The correlation of neighbouring rows' residuals within tasks; 0 unless it is beyond chance."""
        if not self.has_rows:  # the rows' order was never seen
            return 0.0
        design = self.design
        residuals = self.family.pearson(design.y, self.fitted_link) * np.sqrt(design.weights)
        return serial_correlation(residuals, design.tasks, common_scale=not self.schema.distribution.linear)

    @stored
    def omitted(self) -> Omitted | None:
        """A grouping that the model leaves out. Finding one needs the rows."""
        if self.table is None or not isinstance(self.design.X, np.ndarray):
            return None
        design = self.design
        own, common = (self.family.pearson(design.y, link) for link in (self.fitted_link, self.link(design, None)))
        return omitted_grouping(design, self.table, own * np.sqrt(design.weights), common, self.common[0])

    @property
    def unpenalised_columns(self) -> Ints:
        return self.schema.keep

    @stored
    def null_space(self) -> NullSpace:
        """Of the unpenalised columns."""
        if not self.has_rows:
            return constant_directions(self.schema, self.spread, self.unpenalised_columns)
        return null_space_of(self.design, self.spread, self.unpenalised_columns)

    def cannot_predict(self, cases: Cases) -> Bools:
        if not len(self.unpenalised_columns):
            return super().cannot_predict(cases)
        return beyond_the_data(self.null_space, self.unpenalised_columns, cases)

    @property
    def coefficients(self) -> Coefficients:
        """The intercept and the support's common coefficients, free of any penalty."""
        raise OptionError(
            "This needs common coefficients with a covariance, which a fit that gives each task its own slopes lacks. "
            "fit_meta and fit_mixed have them."
        )

    @property
    def refit_vcov(self) -> Floats | None:
        """The covariance of ``coefficients``, for a fit without a random part that has one."""
        return None

    @stored
    def uneven_noise(self) -> NoiseLevels | None:
        """The tasks' residual variances, where the fit takes them to be equal and they clearly are not."""
        measured = self.schema.distribution.linear and self.schema.recipe.classes is None
        if not measured or self.spec.noise != "common" or not self.has_rows:
            return None
        design = self.design
        residuals = self.evened(design.y - self.fitted)
        exact = residuals @ residuals <= _EXACT * (design.weights @ design.y**2)
        return None if exact else uneven_noise(residuals, design.tasks)

    def evened(self, residuals: Floats) -> Floats:
        """The training rows' residuals, made independent and equally noisy if the model is right."""
        return residuals * np.sqrt(self.design.weights)

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        if tasks is None:
            return self.common_intercept + linear(cases.X, self.linear.index, self.linear.common)
        return self.linear.intercepts[tasks] + linear(cases.X, self.linear.index, self.linear.by_task, tasks)

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        """The support's standard errors, lower limits and upper limits; NaN where the model gives none."""
        none = np.full(len(self.common[0]), np.nan)
        return none, none, none

    def tidy(self, level: float) -> pd.DataFrame:
        index, estimate = self.common
        error, lower, upper = self.limits(level)
        columns = {"estimate": estimate, "std_error": error, "lower": lower, "upper": upper}
        return pd.DataFrame({"term": self.schema.names[index], **columns, **self.term_figures()})

    def term_figures(self) -> dict[str, Any]:
        """Further columns of ``tidy``."""
        return {}

    def adapt(self, novel: NovelRows) -> Model:
        """The model of a new task."""
        raise NotImplementedError

    def adapted(self, novel: NovelRows, *options: Any) -> Any:
        """``adapt``, or for many tasks ``adapt_tasks``, to rows that were read with ``as_given``."""
        adapt = self.adapt if novel.tasks is None else self.adapt_tasks  # type: ignore[attr-defined]
        if (noise := self.task_noise) is None:
            return adapt(novel, *options)
        novel, noise = noise.of_new_tasks(novel, novel.y - self.link(novel, None), self.schema)
        return replace(adapt(novel, *options), task_noise=noise)

    def widening(self, errors: str) -> Floats:
        """For each of the support's standard errors: above 1 where the tasks' weights were estimated."""
        index = self.common[0]
        return np.ones(len(index)) if self.task_noise is None else self.task_noise.widening(index, errors)

    def widened(self, root: Floats, errors: str) -> Floats:
        """The same for a root of the covariance of any intercept and the support's slopes. The centre's error stays."""
        if self.task_noise is None:
            return root
        first = len(root) - len(self.common[0])
        more = (self.widening(errors) - 1)[:, None] * root[first:]
        centre = self.spread.mean[self.common[0]] * self.schema.intercept.present
        return root + np.vstack([-centre @ np.nan_to_num(more), more])[1 - first :]

    def widened_vcov(self, vcov: Floats, errors: str) -> Floats:
        return self.widened(self.widened(vcov, errors).T, errors).T

    def mean_given_support(self, cases: Cases, tasks: Ints | None, confidence: float) -> Limits | None:
        return replace(self, known=self.known | {"hidden_variance": 0.0}).interval(cases, tasks, confidence, False)

    def levels_of(self, tasks: Ints | None) -> NoiseLevels:
        levels = super().levels_of(tasks)
        return levels.unseen() if tasks is None else levels

    def subsample(self, fraction: float, random: np.random.Generator) -> Design:
        """The rows of one of ``stability``'s refits: a ``fraction`` of the units, and of what is crossed with them."""
        schema, chosen = self.schema, np.ones(self.schema.n, dtype=bool)
        for k in schema.outermost:
            levels, codes = schema.groupings[k], self.design.codes[k]
            if levels.count < 3:
                what = f"the levels of {clip(levels.name)}" if k else "the tasks"
                raise OptionError(f"stability() refits on subsamples of {what}, and needs three or more.")
            size = int(np.clip(round(fraction * levels.count), 2, levels.count - 1))
            chosen &= np.isin(codes, random.choice(levels.count, size, replace=False))
        return self.design.rows(chosen)

    def found_in(self, design: Design) -> list[Any]:
        """What a refit to a subsample finds: the columns of its support."""
        return self.of(design, self.spec.on_one_thread).common[0].tolist()

    def members(self) -> list[str]:
        """The names of the stored members."""
        return [name for name in dir(type(self)) if isinstance(getattr(type(self), name), stored)]

    def wanted(self, member: str, rows: bool) -> bool:
        """Whether a stored member that is not yet known is worth computing for a file."""
        return member != "known_tasks" or (not rows and self.knows_tasks)

    def to_save(self, rows: bool) -> Self:
        known = {name: getattr(self, name) for name in self.members() if name in self.known or self.wanted(name, rows)}
        return replace(self, table=self.table if rows else None, known=known)

    def __getstate__(self) -> dict[str, Any]:
        """What is only derived is left to be computed again."""
        self.omitted  # noqa: B018  (it reads columns that only the first design has)
        return vars(self) | {"known": {name: self.known[name] for name in self.members() if name in self.known}}


@dataclass(frozen=True, eq=False)
class PenalisedFitted(Fitted):
    spec: PenalisedSpec


def linear(X: Any, index: Ints, coef: Floats, tasks: Ints | None = None) -> Floats:
    """X[:, index] times ``coef``: (m,), or (m, T) and each row's task's column. X may be sparse."""
    if not isinstance(X, np.ndarray):
        entries = X[:, index].tocoo()
        slopes = coef[entries.col] if tasks is None else coef[entries.col, tasks[entries.row]]
        return np.bincount(entries.row, entries.data * slopes, X.shape[0]).astype(float)
    total = np.zeros(len(X))
    for j, slope in zip(index, coef, strict=True):
        total += X[:, j] * (slope if tasks is None else slope.take(tasks))
    return total
