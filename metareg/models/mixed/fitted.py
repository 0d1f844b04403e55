"""What follows from a mixed model without a penalty: its tests, its limits, and how its tasks vary."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from metareg._lazy import derived, stored
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.table.columns import Table
from metareg.errors import OptionError
from metareg.inference.coefficients import (
    Coefficients,
    NullSpace,
    joint_task_df,
    null_space,
    of_mixed_model,
    whitened_by_task,
)
from metareg.inference.mixed_errors import Jackknife, confounded_columns, jackknife, jackknife_bound
from metareg.inference.refit import t_quantile
from metareg.inference.separation import open_limits
from metareg.inference.task_rows import TaskRows
from metareg.mixed.explained import r_squared, r_squared_on
from metareg.mixed.joint import JointTest, model_test, task_test, term_contrasts
from metareg.mixed.model import MixedModel
from metareg.mixed.variation import TaskVariation, task_variation
from metareg.models.estimable import constant_directions, null_space_of
from metareg.models.fitted import Fitted
from metareg.models.mixed.effect_tests import effect_tests
from metareg.models.mixed.marginal_terms import averaged_effects
from metareg.models.mixed.solve import (
    MixedEstimate,
    MixedSpec,
    check_sizes,
    mixed_noise,
    mixed_rows,
    random_names,
    solve,
)
from metareg.models.mixed.terms import Term, terms_of
from metareg.models.spats.solve import Findings
from metareg.models.spats.support import support_relations, working_design
from metareg.models.spec import PenalisedSpec
from metareg.models.task_noise import TaskNoise, rows_by_task
from metareg.models.with_random import RandomAdapted, RandomFitted

NEARLY_FLAT = 1e-6  # far above the rounding at which a response counts as constant


@dataclass(frozen=True, eq=False)
class MixedFitted(RandomFitted, Fitted):
    spec: MixedSpec
    estimate: MixedEstimate

    solve = staticmethod(solve)
    random_map = None

    @classmethod
    def as_weighted(cls, design: Design, spec: Any, table: Table | None = None) -> Self:
        check_sizes(design.schema)
        y = design.net.y if spec.distribution.linear else design.y
        if np.ptp(y) <= NEARLY_FLAT * np.abs(y).max():  # the full check costs a tenth of a large fit
            design.check_response()
        return cls(design.schema, spec, solve(design, spec), table, {"design": design})

    @classmethod
    def find_noise(cls, design: Design, spec: Any) -> TaskNoise:
        return mixed_noise(design.schema, partial(rows_by_task, design))

    def with_noise(self, noise: TaskNoise) -> Self:
        fit, model = super().with_noise(noise), self.mixed
        assert model.vcov_spread is not None
        spread = np.array([fit.widened_vcov(each, "model") for each in model.vcov_spread])
        model = replace(model, vcov_root=fit.widened(model.vcov_root, "model"), vcov_spread=spread)
        return replace(fit, estimate=replace(self.estimate, model=model))

    @property
    def mixed(self) -> MixedModel:
        return self.estimate.model

    @property
    def random_names(self) -> tuple[str, ...]:
        return random_names(self.schema)

    @property
    def first(self) -> int:
        """Where the design's columns start among the fixed effects."""
        return int(self.schema.intercept.present)

    @property
    def common(self) -> tuple[Ints, Floats]:
        return np.arange(len(self.schema.names)), self.mixed.coef[self.first :]

    @property
    def used(self) -> Ints:
        """The design's columns that are not sums of earlier ones."""
        return np.flatnonzero(~self.mixed.aliased[self.first :])

    @stored
    def task_variation(self) -> TaskVariation:
        return task_variation(self.mixed, mixed_rows(self.design))

    @stored
    def task_errors(self) -> Jackknife | None:
        """None out of core."""
        found = jackknife(mixed_rows(self.design), self.mixed)
        vcov = self.widened_vcov(found.vcov, "task")
        if self.schema.is_crossed:  # the tasks' spread says nothing of what rests on another grouping's levels
            elsewhere = np.append([True] * self.first, ~np.isin(self.design.homes, [-1, 0, self.schema.unit]))
            vcov = np.where(np.logical_or.outer(elsewhere, elsewhere), np.nan, vcov)
        return replace(found, vcov=vcov)

    def task_errors_stay_under(self, factor: float) -> bool:
        """Whether that is sure to hold of the model's errors times ``factor``, by a bound that spares finding them."""
        if "task_errors" in self.known or self.task_noise is not None:
            return False
        return bool((jackknife_bound(mixed_rows(self.design), self.mixed) < (factor * self.mixed.errors) ** 2).all())

    @stored
    def confounded(self) -> Ints:
        """The design's columns that go with the tasks' levels, which biases their slopes. Empty out of core."""
        if INTERCEPT not in self.random_names:
            return np.empty(0, dtype=int)
        return confounded_columns(mixed_rows(self.design), self.mixed) - self.first

    @property
    def _by_task(self) -> Jackknife | None:
        return self.task_errors if self.spec.errors == "task" else None

    @property
    def vcov(self) -> Floats:
        return self.mixed.vcov if self._by_task is None else self._by_task.vcov

    @property
    def unpenalised_columns(self) -> Ints:
        return self.common[0]

    @stored
    def null_space(self) -> NullSpace:
        if not self.has_rows:
            return constant_directions(self.schema, self.spread, self.common[0])
        return null_space_of(self.design, self.spread, self.common[0], int(self.mixed.aliased.sum()))

    def cannot_predict(self, cases: Cases) -> Bools:
        return super().cannot_predict(cases) if self.mixed.aliased.any() else np.zeros(len(cases.index), dtype=bool)

    @derived
    def coefficients(self) -> Coefficients:
        if self._by_task is None:
            return of_mixed_model(self.mixed, self.null_space)
        return of_mixed_model(self.mixed, self.null_space, self.vcov, mixed_rows(self.design))

    @property
    def _held(self) -> Bools:
        held = np.zeros(len(self.mixed.coef), dtype=bool)
        held[list(self.mixed.separated)] = True
        return held

    @derived
    def tests(self) -> tuple[Floats, Floats, Floats]:
        """Each fixed effect's standard error, degrees of freedom and p-value."""
        from scipy.special import stdtr

        if self._by_task is None:
            error, df = self.mixed.errors, self.mixed.df
        else:
            error, df = np.sqrt(self._by_task.vcov.diagonal()), self._by_task.df
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * stdtr(df, -np.abs(self.mixed.coef / error))
        # A separated estimate is the prior's: it has no Wald test, and no task can move it.
        held = self._held
        return np.where(held, self.mixed.errors, error), np.where(held, np.inf, df), np.where(held, np.nan, p_values)

    def fixed_table(self, level: float) -> pd.DataFrame:
        """A row for every fixed effect, aliased or not."""
        coef, (error, df, p_value) = self.mixed.coef, self.tests
        held = self._held
        lower, upper = open_limits(coef, error * t_quantile((1 + level) / 2, df), held)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.where(held, np.nan, coef / error)
        terms = [INTERCEPT] * self.first + self.schema.names.tolist()
        figures = {"std_error": error, "statistic": statistic, "df": df, "p_value": p_value}
        return pd.DataFrame({"term": terms, "estimate": coef, **figures, "lower": lower, "upper": upper})

    def tidy(self, level: float) -> pd.DataFrame:
        table, aliased = self.fixed_table(level), self.mixed.aliased
        return table[~aliased].reset_index(drop=True) if aliased.any() else table

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        error, lower, upper = self.fixed_table(level)[["std_error", "lower", "upper"]].to_numpy()[self.first :].T
        return error, lower, upper

    @derived
    def terms(self) -> dict[Any, Term]:
        return terms_of(self.schema)

    @stored
    def joint_df(self) -> dict[str, float]:
        """Those of the tests that ``joint_test`` has made between tasks, by name."""
        return {}

    @derived
    def _whitened(self) -> tuple[TaskRows, Floats]:
        return whitened_by_task(self.mixed, self.null_space, mixed_rows(self.design))

    def joint_test(self, name: str, contrasts: Floats) -> JointTest:
        """That all these sums of the fixed effects are zero."""
        if self._by_task is None or not len(contrasts):
            return model_test(self.mixed, contrasts)
        if name not in self.joint_df and self.has_rows:
            self.joint_df[name] = joint_task_df(*self._whitened, np.pad(contrasts, [(0, 0), (1 - self.first, 0)]))
        # A file of format 2 without rows has only each column's.
        df = self.joint_df.get(name) or float(self.tests[1][contrasts.any(axis=0)].min(initial=np.inf))
        return task_test(self.mixed.coef, self.vcov, df, contrasts)

    @derived
    def term_tests(self) -> dict[Any, JointTest]:
        """Type II tests."""
        model, (error, df, _), tests = self.mixed, self.tests, {}
        for term, each in self.terms.items():
            own = self.first + each.columns
            above = self.first + np.array([at for name in each.above for at in self.terms[name].columns], dtype=int)
            if len(own) == 1 and not len(above) and error[own[0]] > 0:
                tests[term] = JointTest(1, float(model.coef[own[0]] / error[own[0]]) ** 2, float(df[own[0]]))
            else:
                tests[term] = self.joint_test(f"type II of {term}", term_contrasts(model, own, above))
        return tests

    @derived
    def averaged_tests(self) -> dict[Any, JointTest]:
        """Type III tests. NaN where an empty cell leaves the average open."""
        tests = dict(self.term_tests)
        for term, weights in averaged_effects(self.schema.recipe).items():
            if not np.delete(weights, self.terms[term].columns, axis=1).any():
                weights = weights[~self.mixed.aliased[self.first + self.terms[term].columns]]
            elif self.null_space.spoils(np.pad(weights, [(0, 0), (1, 0)])).any():
                tests[term] = JointTest(len(weights), np.nan, np.nan)
                continue
            if self.terms[term].above:
                rows = np.pad(weights, [(0, 0), (self.first, 0)]) * ~self.mixed.aliased
                tests[term] = self.joint_test(f"type III of {term}", rows)
        return tests

    @stored
    def r_squared(self) -> Floats:
        """Marginal and conditional. NaN for a file of format 2 that was saved without rows."""
        return r_squared_on(self.mixed, mixed_rows(self.design)) if self.has_rows else np.full(2, np.nan)

    def with_products(self, products: Floats) -> Self:
        """For a fit without rows, told its columns' mean products about any intercept."""
        coef, size = self.common[1], int(self.mixed.aliased.sum())
        means = np.zeros(len(coef)) if self.first else self.spread.mean
        squares = float(coef @ products @ coef - (means @ coef) ** 2) * self.schema.n * self.schema.mean_weight
        known = constant_directions(self.schema, self.spread, self.common[0])
        more = {
            "r_squared": r_squared(self.mixed, squares),
            "null_space": null_space(products, known.centre, known.scale, size),
        }
        return replace(self, known=self.known | more)

    @stored
    def relations(self) -> Findings:
        """SPATS on the fixed effects; outside the Gaussian family, on the final working response and weights."""
        design = self.design.columns(self.used)
        working = working_design(design, self.family, self.link(self.design, design.tasks))
        return support_relations(design, PenalisedSpec(progress=False), self.family, working)

    def wanted(self, member: str, rows: bool) -> bool:
        return member != "relations" and super().wanted(member, rows)

    def adapt(self, novel: NovelRows) -> RandomAdapted:
        return self.adapt_by_posterior(novel)

    def subsample(self, fraction: float, random: np.random.Generator) -> Design:
        raise OptionError("stability() counts selections, and fit_mixed selects nothing. fit_meta takes its formula.")

    def to_save(self, rows: bool) -> Self:
        if not rows and self._by_task is not None:  # making the tests fills in ``joint_df``
            self.averaged_tests, effect_tests(self)
        saved = super().to_save(rows)
        return saved if rows else replace(saved, estimate=MixedEstimate(self.part.without_rows().model))
