"""What follows from ``fit_meta`` with a random part or another family: it is read from a mixed model on its support."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._lazy import derived, stored
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.table.columns import Table
from metareg.errors import OptionError
from metareg.groupings import Pattern
from metareg.inference.coefficients import Coefficients, of_free_levels, of_mixed_model
from metareg.inference.incoherence import Incoherence, incoherence
from metareg.inference.mixed_errors import confounded_columns, jackknife, whitened_rows
from metareg.inference.refit import Refit, refit, t_tail, with_unaided
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.intercepts import Intercept
from metareg.mixed.explained import r_squared_on
from metareg.mixed.fitting import fit_mixed_model, reduced, with_coef
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedData, MixedRows
from metareg.mixed.variation import TaskVariation, task_variation
from metareg.models.estimable import null_space_of
from metareg.models.fitted import Limits, Linear, linear
from metareg.models.meta.effects import Effects
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.generalised import dispersion_of, linearised
from metareg.models.meta.held_out import held_out_residuals
from metareg.models.meta.solve import is_least_squares
from metareg.models.meta.spec import MetaSpec, fits_the_noise
from metareg.models.meta.whitened import InMemory, restandardised, rows_pool
from metareg.models.mixed.random_part import RandomPart
from metareg.models.pooling import inverse_scale
from metareg.models.sparse_mixed import SparseMixedFitted
from metareg.models.spats.solve import Findings
from metareg.models.spats.support import support_relations
from metareg.models.with_random import rows_on
from metareg.models.working import Working
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.pooled import GramPool, RowsPool
from metareg.solvers.lasso.quadratic import Quadratic
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.records import covariance_root


@dataclass(frozen=True, eq=False)
class LikelihoodFitted(SparseMixedFitted, MetaFitted):
    @property
    def effects(self) -> Effects:
        assert self.estimate.effects is not None
        return self.estimate.effects

    @property
    def common(self) -> tuple[Ints, Floats]:
        index = self.estimate.index
        if self.spec.lam != "auto" or self.estimate.covariance is not None:
            return index, self.estimate.coef
        return index, self.mixed.coef[len(self.mixed.coef) - len(index) :]

    @derived
    def support_rows(self) -> MixedRows:
        return rows_on(self.design, self.estimate.index, self.effects.columns(self.design))

    @derived
    def support_data(self) -> MixedData:
        return reduced(self.support_rows, self.schema.distribution)

    @derived
    def unpenalised(self) -> MixedModel:
        start = (
            None
            if self.estimate.covariance is None
            else Variances((self.estimate.covariance / self.schema.mean_weight,))
        )
        return fit_mixed_model(self.support_data, self.schema.distribution, self.effects.pattern, start=start)

    @property
    def errors(self) -> str:
        """Crossed groupings leave no rows independent of all the others, so their errors are the model's."""
        return "model" if self.schema.is_crossed else self.spec.errors

    @derived
    def variance_fit(self) -> tuple[MixedModel, MixedRows]:
        selected = np.setdiff1d(self.estimate.index, self.schema.keep)
        if not (self.has_rows and fits_the_noise(self.schema, self.spec, selected)):
            return self.unpenalised, self.support_rows
        design, base = self.design.net, Effects.of(self.schema)
        variances = InMemory(design, self.spread, None).variances(self.schema.keep, base)
        working = Working(design, design.y, design.weights, base.columns(design), variances)
        rows, residuals = self.support_rows, held_out_residuals(working, self.spec, self.spread, self.solved.lam)
        rows = replace(rows, X=rows.X[:, : int(self.schema.intercept.present)], y=residuals, offset=None)
        return fit_mixed_model(rows, self.schema.distribution, self.effects.pattern), rows

    @stored
    def overdispersion(self) -> float:
        """How many times the responses vary more than their family says, if clearly so; else 1."""
        model, rows = self.unpenalised, self.support_rows
        if self.schema.distribution.linear:
            return 1.0
        eta = rows.link(model.coef, *model.all_effects)
        ratio, clear = dispersion_of(self.design, model.family, eta, rows.Z, model.variances, len(self.estimate.index))
        return ratio if clear else 1.0

    @stored
    def mixed(self) -> MixedModel:
        """The model that predicts. It has the estimate's coefficients, which may be penalised."""
        model, data = self.unpenalised, self.support_data
        model = replace(model, vcov_root=model.vcov_root * np.sqrt(self.overdispersion))
        if (other := self.variance_fit[0]) is not self.unpenalised:
            model = replace(model, sigma=other.sigma, others=other.others, **vars(other.components[0]))
            model = replace(model, noise=other.noise, noise_root=other.noise_root)
        coef = self._estimated()
        return model if coef is None else with_coef(model, data, coef)

    def _estimated(self) -> Floats | None:
        """The estimate's coefficients after their intercept. None where the rule refits, and has yet to."""
        estimate, data = self.estimate, self.support_data
        if self.spec.lam == "auto" and estimate.covariance is None:
            return None
        if not self.schema.intercept.present:
            return estimate.coef
        if estimate.levels is not None:
            return np.append(estimate.levels, estimate.coef)
        if isinstance(data, MixedRows):
            ones, left = self.working.level, data.net - data.X[:, 1:] @ estimate.coef
            assert ones is not None and self.working.covariance is not None
            return np.append(ones @ self.working.covariance.whiten(left[:, None]) / (ones @ ones), estimate.coef)
        heads = data.whitened(covariance_root(self.unpenalised.relative_covariance))[1]
        with_ones = data.within[0] + heads[:, 0] @ heads
        means = with_ones[1:] / with_ones[0] + data.shift[1:]
        return np.append(means @ np.append(-estimate.coef, 1), estimate.coef)

    @stored
    def task_variation(self) -> TaskVariation | None:
        if self.random is None:
            return None
        return (
            task_variation(*self.variance_fit) if self.has_rows else task_variation(self.unpenalised, self.support_data)
        )

    @stored
    def confounded(self) -> Ints:
        """Places in the support of the predictors that go with the tasks' levels, whose slopes are then biased."""
        if self.random is None or not self.schema.intercept.random:
            return np.empty(0, dtype=int)
        return confounded_columns(self.support_rows, self.unpenalised) - 1

    @stored
    def refit(self) -> Refit:
        """Centred on the likelihood's maximum, with errors from the whitened rows or from the model."""
        model = self.unpenalised
        rows = whitened_rows(*_centred(self.support_rows, model, self.schema.intercept.present))
        found = replace(refit(rows, Intercept.NONE), estimate=model.coef)
        if self.errors == "model":
            found = replace(found, error=model.errors * np.sqrt(self.overdispersion), own_df=model.df)
        else:
            kept = np.append(np.ones(int(self.schema.intercept.present), dtype=bool), self.kept)
            found = with_unaided(found, rows, Intercept.NONE, kept)
        found = found.without_first() if self.schema.intercept.present else found
        return self._held(found).widened(self.widening(self.errors))

    def _held(self, found: Refit) -> Refit:
        """No task can move a separated estimate, so the spread between tasks says nothing of its error."""
        if not (held := self.separated).any():
            return found
        error = np.where(held, self.mixed.errors[len(self.mixed.coef) - len(held) :], found.error)
        df = np.where(held, np.inf, found.term_df)
        unaided = None if found.unaided is None else np.where(held, t_tail(found.estimate, error, df), found.unaided)
        return replace(found, error=error, own_df=df, unaided=unaided)

    @stored
    def vcov(self) -> Floats:
        """Of the intercept and the support's coefficients, from the same source as their errors."""
        vcov = jackknife(self.support_rows, self.unpenalised).vcov if self.errors == "task" else self.mixed.vcov
        return self.widened_vcov(vcov, self.errors)

    @derived
    def coefficients(self) -> Coefficients:
        model = self.unpenalised
        null = null_space_of(self.design, self.spread, self.estimate.index, int(model.aliased.sum()))
        return of_mixed_model(model, null, self.vcov, self.support_rows if self.errors == "task" else None)

    @stored
    def r_squared(self) -> Floats:
        """Marginal and conditional, of the unpenalised refit. NaN for a file of format 2 without rows."""
        at_hand = self.has_rows or "support_rows" in self.known
        return r_squared_on(self.unpenalised, self.support_rows) if at_hand else np.full(2, np.nan)

    def left_out_variance(self) -> float:
        if not self.schema.distribution.linear:
            return 0.0
        return min(self.hidden_variance, self.mixed.sigma**2 / self.schema.mean_weight)

    @stored
    def loss_noise(self) -> float:
        return self.pool.loss().yty * (1 - self.estimate.explained)

    @derived
    def working(self) -> Working:
        design, model, rows = self.design, self.unpenalised, self.support_rows
        if not self.schema.distribution.linear:
            return linearised(design, model.family, rows.link(model.coef, *model.all_effects), rows.Z, model.variances)
        return Working(design, design.net.y, design.weights, rows.Z, model.variances.times(self.schema.mean_weight))

    @derived
    def pool(self) -> GramPool | RowsPool:
        working, factor = self.working, inverse_scale(self.spread, self.spec.standardize)
        if not self.schema.distribution.linear or working.variances is None:
            return rows_pool(working, factor, np.zeros_like(working.tasks))
        source = InMemory(self.design.net, self.spread, None)
        return restandardised(source.pool(self.effects, working.variances, factor), self.spread)

    @derived
    def loss(self) -> Quadratic:
        return Kept(self.pool.loss(), self.schema.keep).loss

    @stored
    def incoherence(self) -> Incoherence | None:
        if not len(self.selected):
            return None
        return incoherence(self.loss, self.selected, self.candidates, self.pool.column_sizes())

    @stored
    def linf_bound(self) -> float | None:
        """The theorem's is for the whitened columns' scale, which is brought back to the predictors'."""
        bound = super().linf_bound
        return None if bound is None else bound * float((self.pool.factor * self.scale)[self.selected].max())

    @stored
    def relations(self) -> Findings:
        """On the whitened support. A task's slopes are its own there, so only its level is taken as random."""
        working, index = self.working, self.estimate.index
        if working.Z is not None and working.variances is not None:
            level, (task, *others) = slice(int(self.random_names[0] == "(Intercept)")), working.variances.groupings
            variances = replace(working.variances, groupings=(task[level, level], *others))
            working = replace(working, Z=working.Z[:, level], variances=variances)
        X, y = working.without_level(working.columns(index)), working.without_level(working.response.copy())
        design = self.design.columns(index)
        recipe = replace(design.schema.recipe, classes=None, random=None, others=(), noise=None)
        schema = replace(
            design.schema, recipe=recipe, intercept=Intercept.NONE, family="gaussian", others=(), nesting=(), noise=None
        )
        white = replace(
            design,
            schema=schema,
            X=X,
            y=y,
            weights=np.ones(len(y)),
            offset=None,
            Z=None,
            trials=None,
            others=(),
            noise=None,
        )
        return support_relations(design, self.spec, self.family, white)


@dataclass(frozen=True, eq=False)
class FreeLevelsFitted(LikelihoodFitted):
    """A binary or count response with a free intercept for each task.

    Nothing in that model says how a new task's level may lie. So a random-intercept model on the same support
    stands in for ``adapt`` and for ``level="common"``, with these slopes.
    """

    @property
    def effects(self) -> Effects:
        return Effects(Pattern((1,)))

    @property
    def random(self) -> RandomPart | None:
        return None

    def _estimated(self) -> Floats:
        stand_in, coef = self.unpenalised.coef, self.estimate.coef
        return np.append(stand_in[0] + self.spread.mean[self.estimate.index] @ (stand_in[1:] - coef), coef)

    @property
    def linear(self) -> Linear:
        (index, coef), levels = self.common, self.estimate.levels
        assert levels is not None
        return Linear(index, coef, np.repeat(coef[:, None], len(levels), axis=1), levels)

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        if tasks is None:
            return super().scores(cases, tasks)
        return self.linear.intercepts[tasks] + linear(cases.X, *self.common)

    @derived
    def working(self) -> Working:
        design = self.design
        return linearised(design, self.family, self.link(design, design.tasks), np.empty((0, 0)), Variances(()))

    @derived
    def task_rows(self) -> TaskRows:
        working, X = self.working, self.design.X[:, self.estimate.index]
        return task_rows(X, working.y, working.tasks, working.weights, len(self.schema.sizes))

    @stored
    def refit(self) -> Refit:
        found = refit(self.task_rows, Intercept.TASK, self.spec.errors, self.overdispersion)
        return self._held(replace(found, estimate=self.estimate.coef) if self.spec.lam == "auto" else found)

    @derived
    def coefficients(self) -> Coefficients:
        index, found = (
            self.estimate.index,
            refit(self.task_rows, Intercept.TASK, self.errors, self.overdispersion, True),
        )
        level = self.common_intercept + self.spread.mean[index] @ (self.common[1] - self.refit.estimate)
        found = replace(found, estimate=self.refit.estimate)
        return of_free_levels(found, level, self.task_rows, self.errors, self.spread.sd[index])

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        if tasks is None:
            return super().interval(cases, tasks, confidence, new_row)
        raise OptionError(
            'A free intercept from a few binary rows or counts has no honest limits. Fit with intercept="random", '
            'or ask for intervals at level="common".'
        )


def _centred(rows: MixedRows, model: MixedModel, intercept: bool) -> tuple[MixedRows, MixedModel]:
    """The same model with its predictors about their means, so that a distant origin costs the slopes no digits."""
    if not intercept:
        return rows, model
    centre, coef = np.append(0.0, rows.X[:, 1:].mean(axis=0)), model.coef.copy()
    coef[0] += centre @ coef
    return replace(rows, X=rows.X - centre), replace(model, coef=coef)


def fit_design(design: Design, spec: MetaSpec, table: Table | None = None) -> MetaFitted:
    """Solve, and give the kind of fitted model that the design calls for."""
    if not is_least_squares(design.schema):
        kind = FreeLevelsFitted if design.schema.intercept.by_task else LikelihoodFitted
        return kind.of(design, spec, table)
    return MetaFitted.of(design, spec, table)
