"""What follows from a group model's Estimate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metareg._lazy import derived, stored
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.table.columns import Table
from metareg.families import Binomial
from metareg.groupings import Pattern
from metareg.inference.incoherence import Incoherence, incoherence
from metareg.inference.mixed_errors import whitened_rows
from metareg.inference.refit import Refit, refit
from metareg.inference.shrinkage.spread import Variation, estimate_variation
from metareg.inference.task_rows import task_rows
from metareg.intercepts import Intercept
from metareg.mixed.fitting import fit_mixed_model
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.models.fitted import Limits, Linear
from metareg.models.group.evidence import IN_SEVERAL_TASKS, NOT_SHOWN, evidence
from metareg.models.group.levels import MOST_RANDOM_SLOPES
from metareg.models.group.solve import GroupEstimate, solve
from metareg.models.group.spec import GroupSpec
from metareg.models.meta.effects import Effects
from metareg.models.meta.generalised import linearised
from metareg.models.meta.whitened import rows_pool
from metareg.models.pooling import inverse_scale
from metareg.models.sparse import SparseFitted
from metareg.models.sparse_mixed import SparseMixedFitted
from metareg.models.spats.findings import Findings
from metareg.models.spats.support import support_relations, working_design
from metareg.models.task_noise import TaskNoise, noise_on, rows_by_task
from metareg.models.with_random import fixed_columns
from metareg.models.working import Working
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.pooled import RowsPool
from metareg.solvers.lasso.quadratic import Quadratic
from metareg.solvers.mixed.covariance import Variances

# The noise is measured about this many columns at most. Cross-validation takes weaker ones that only fit the noise.
_ROWS_A_COLUMN, _MOST_COLUMNS = 20, 200


@dataclass(frozen=True, eq=False)
class GroupFitted(SparseFitted):
    spec: GroupSpec
    estimate: GroupEstimate

    solve = staticmethod(solve)

    @classmethod
    def find_noise(cls, design: Design, spec: Any) -> TaskNoise:
        """About the strongest columns of a first fit, whose own residuals may have no rows to spare."""
        first = cls.as_weighted(design, spec)
        strongest = np.sort(first.by_size[: min(max(design.schema.n // _ROWS_A_COLUMN, 1), _MOST_COLUMNS)])
        index = first.linear.index[strongest]
        sizes = first.linear.by_task[strongest].std(axis=1) * first.spread.sd[index]
        return noise_on(rows_by_task(design, index), index, design.schema, sizes)

    @property
    def random(self) -> None:
        """The penalised fit has no likelihood, so it is no mixed model; ``estimate.levels`` has its variance."""
        return None

    @property
    def by_size(self) -> Ints:
        """Positions in the support, by the size of the tasks' effects. Their mean would hide opposite signs."""
        model = self.linear
        return np.argsort(-np.linalg.norm(model.by_task, axis=1) * self.spread.sd[model.index], kind="stable")

    @stored
    def evidence(self) -> Ints:
        """A grade for each term of the support. A kept one was not chosen, and is not graded."""
        index, order = self.linear.index, self.by_size
        chosen = ~np.isin(index, self.schema.keep)
        order, grades = order[chosen[order]], np.full(len(index), NOT_SHOWN)
        if len(order):
            grades[order] = evidence(self.design, index[order], int(self.candidates.sum()))
            grades[chosen & ~self.unclear & ~self.refit.one_task] = IN_SEVERAL_TASKS
        return grades

    @stored
    def common_intercept(self) -> float:
        level = self.estimate.level
        return super().common_intercept if level is None else level

    def term_figures(self) -> dict[str, Any]:
        return super().term_figures() | {"n_tasks": np.count_nonzero(self.linear.by_task, axis=1)}

    def wanted(self, member: str, rows: bool) -> bool:
        # A file of the first format has no evidence, and without its rows can get none.
        return super().wanted(member, rows) and (member != "evidence" or self.table is not None)


@dataclass(frozen=True, eq=False)
class WhitenedGroupFitted(GroupFitted):
    """With random intercepts, γ and the common slopes' errors come from rows that are independent."""

    @derived
    def working(self) -> Working:
        design, levels = self.design, self.estimate.levels
        assert levels is not None
        variances = Variances((np.array([[levels.relative_variance * self.schema.mean_weight]]),))
        return Working(design, design.net.y, design.weights, np.ones((len(design.y), 1)), variances)

    @derived
    def pool(self) -> RowsPool:
        factor = inverse_scale(self.spread, self.spec.standardize)
        return rows_pool(self.working, factor, np.zeros_like(self.working.tasks))

    @derived
    def loss(self) -> Quadratic:
        return Kept(self.pool.loss(), self.schema.keep).loss

    @stored
    def incoherence(self) -> Incoherence | None:
        if not len(self.selected):
            return None
        return incoherence(self.loss, self.selected, self.candidates, self.pool.column_sizes())

    @stored
    def refit(self) -> Refit:
        working = self.working
        assert working.level is not None
        X = np.column_stack([working.level, working.columns(self.common[0])])
        rows = task_rows(X, working.response, working.tasks, np.ones(len(X)), len(self.schema.sizes))
        return refit(rows, Intercept.NONE).without_first().widened(self.widening("task"))

    @stored
    def variation(self) -> Variation:
        rows, intercept, index = self.task_rows, self.schema.intercept, self.common[0]
        plain = refit(rows, intercept)
        return estimate_variation(rows, plain, intercept, self.spread.sd[index], self.fixed_slopes[index])


@dataclass(frozen=True, eq=False)
class LogisticGroupFitted(SparseMixedFitted, WhitenedGroupFitted):
    """The group penalties say nothing of a new task. So a mixed model on the support, in which the level and the
    strongest slopes vary, stands in for ``adapt``, for the common slopes' errors and for ``level="common"``.
    """

    @property
    def random(self) -> None:
        return None

    @property
    def linear(self) -> Linear:
        return self.estimate.linear

    @property
    def effects(self) -> Effects:
        slopes = np.sort(self.linear.index[self.by_size[:MOST_RANDOM_SLOPES]])
        return Effects(Pattern((1,))).with_slopes(slopes, self.spread, "shared", self.schema)

    @derived
    def support_rows(self) -> MixedRows:
        design, n_tasks = self.design, len(self.schema.sizes)
        X, Z = fixed_columns(design, self.common[0], True), self.effects.columns(design)
        return MixedRows(X, Z, design.y, design.tasks, n_tasks, design.counts, design.offset)

    @derived
    def unpenalised(self) -> MixedModel:
        return fit_mixed_model(self.support_rows, Binomial(), self.effects.pattern)

    @stored
    def mixed(self) -> MixedModel:
        """About the group model's own common coefficients."""
        return replace(self.unpenalised, coef=np.append(self.estimate.level or 0.0, self.common[1]))

    @stored
    def refit(self) -> Refit:
        found = refit(whitened_rows(self.support_rows, self.unpenalised), Intercept.NONE)
        return replace(found, estimate=self.unpenalised.coef).without_first()

    @stored
    def separating(self) -> Ints:
        """The support's columns that separate the response: in all rows, or for a kept one in some task's."""
        design, index = self.design, self.common[0]
        everything = np.zeros_like(design.tasks)
        groups = [design.tasks if j in self.schema.keep else everything for j in index]
        return index[[_separates(design.X[:, j], design.y, by) for j, by in zip(index, groups, strict=True)]]

    @derived
    def working(self) -> Working:
        rows, model = self.support_rows, self.unpenalised
        return linearised(self.design, model.family, rows.link(model.coef, *model.all_effects), rows.Z, model.variances)

    @stored
    def relations(self) -> Findings:
        design, model = self.design.columns(self.common[0]), self.unpenalised
        working = working_design(design, self.family, self.support_rows.link(model.coef, *model.all_effects))
        return support_relations(design, self.spec, self.family, working)

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        return GroupFitted.scores(self, cases, tasks)

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        return super().half_widths(cases, tasks, confidence, new_row) if tasks is None else None

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits | None:  # type: ignore[override]
        return super().interval(cases, tasks, confidence, new_row) if tasks is None else None

    def term_figures(self) -> dict[str, Any]:
        return super().term_figures() | {"n_tasks": np.count_nonzero(self.linear.by_task, axis=1)}


def _separates(x: Floats, y: Floats, groups: Ints) -> bool:
    """Whether in some group x varies, and is never larger with one outcome than with the other."""
    ends = np.full((4, groups.max() + 1), -np.inf)
    for end, rows, sign in zip(ends, (y > 0, y > 0, y < 1, y < 1), (1, -1, 1, -1), strict=True):
        np.maximum.at(end, groups[rows], sign * x[rows])
    top_yes, bottom_yes, top_no, bottom_no = ends * np.array([[1], [-1], [1], [-1]])
    varies = np.maximum(top_yes, top_no) > np.minimum(bottom_yes, bottom_no)
    return bool((np.isfinite(ends).all(axis=0) & varies & ((top_no <= bottom_yes) | (top_yes <= bottom_no))).any())


def fit_design(design: Design, spec: GroupSpec, table: Table | None = None) -> GroupFitted:
    """Solve, and give the kind of fitted model that the design calls for."""
    if design.schema.distribution.has_trials:
        return LogisticGroupFitted.of(design, spec, table)
    return (WhitenedGroupFitted if design.schema.intercept.random else GroupFitted).of(design, spec, table)
