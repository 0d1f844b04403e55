"""What follows from a meta sparse regression: each task's model, and the theorem's conditions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from metareg._lazy import derived, stored
from metareg._moments import group_moments
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.table.columns import Table
from metareg.inference.coefficients import Coefficients, of_least_squares
from metareg.inference.in_sample import InSample
from metareg.inference.incoherence import linf_bound, witness
from metareg.inference.refit import Refit
from metareg.inference.shrinkage.spread import Variation
from metareg.models.fitted import Linear
from metareg.models.meta.estimate import MetaEstimate
from metareg.models.meta.held_out import held_out_residuals
from metareg.models.meta.in_sample import is_worth_asking, sums_of
from metareg.models.meta.pooled import pilot_support
from metareg.models.meta.solve import is_least_squares, solve_in_stages
from metareg.models.meta.spec import MetaSpec, fits_the_noise, fixed_slopes, penalty_of
from metareg.models.mixed.random_part import RandomPart
from metareg.models.sparse import SparseFitted
from metareg.models.task_noise import TaskNoise, rows_by_task, settle, weighted
from metareg.models.working import Working


@dataclass(frozen=True, eq=False)
class MetaFitted(SparseFitted):
    spec: MetaSpec
    estimate: MetaEstimate

    @classmethod
    def as_weighted(cls, design: Design, spec: Any, table: Table | None = None) -> Self:
        """``solve``, keeping what its stages find on the way for the diagnostics."""
        estimate, known = solve_in_stages(design, spec)
        return cls(design.schema, spec, estimate, table, {"design": design, **known})

    @classmethod
    def find_noise(cls, design: Design, spec: Any) -> TaskNoise:
        def select_with(by_task: Floats) -> Ints:
            return pilot_support(weighted(design.net, by_task), spec)

        return settle(select_with, partial(rows_by_task, design), design.schema, is_least_squares(design.schema))

    @property
    def random(self) -> RandomPart | None:
        return None

    @property
    def is_lasso(self) -> bool:
        """Whether the penalty is the plain one that the theorem is for."""
        return penalty_of(self.schema, self.spec).is_lasso

    @property
    def fixed_slopes(self) -> Bools:
        return fixed_slopes(self.schema, self.spec)

    @property
    def common(self) -> tuple[Ints, Floats]:
        return self.estimate.index, self.estimate.coef

    @derived
    def working(self) -> Working:
        return Working(self.design, self.design.net.y, self.design.weights)

    @stored
    def variation(self) -> Variation:
        found = super().variation
        if not (self.has_rows and fits_the_noise(self.schema, self.spec, self.selected)):
            return found
        design, residuals = self.design, held_out_residuals(self.working, self.spec, self.spread, self.solved.lam)
        levels, within, _ = group_moments(residuals[:, None], design.tasks, design.weights, len(self.schema.sizes))
        noise = max(float(within[0]) / max(self.schema.n - len(levels), 1), found.noise)
        between = max(float(levels.var() - np.mean(noise / self.schema.sizes)), found.variances[0])
        return replace(
            found, noise=noise, variances=np.append(between * self.schema.intercept.present, found.variances[1:])
        )

    @stored
    def linear(self) -> Linear:
        """With each task's posterior mean."""
        (index, coef), rows, intercept = self.common, self.task_rows, self.schema.intercept
        by_task = self.task_slopes()
        if intercept.by_task:
            intercepts = rows.means[:, -1] - np.einsum("tk,kt->t", rows.means[:, :-1], by_task)
        else:
            intercepts = np.full(len(rows.sizes), rows.centre @ np.append(-coef, 1) if intercept.present else 0.0)
        return Linear(index, coef, by_task, intercepts)

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        if tasks is None:
            return super().half_widths(cases, tasks, confidence, new_row)
        return self.known_half_widths(cases, tasks, confidence, new_row)

    @derived
    def coefficients(self) -> Coefficients:
        found = of_least_squares(self.task_rows, self.schema.intercept, self.errors, self.spread.sd[self.common[0]])
        return replace(found, root=self.widened(found.root, self.errors))

    @stored
    def refit_vcov(self) -> Floats | None:
        has_rows = self.table is not None or "design" in self.known or "task_rows" in self.known
        return self.coefficients.covariance if has_rows and self.random is None else None

    @stored
    def in_sample(self) -> Refit | None:
        """The support's average effects in these tasks, where that question could have another answer."""
        if not self.has_rows or not is_worth_asking(self):
            return None
        design, index = self.unweighted(self.design), self.common[0]
        solved = InSample(rows_by_task(design, index), self.spread.sd[index])
        return solved.refit(sums_of(design, index, solved), len(self.selected) > 0)

    @stored
    def witness(self) -> float | None:
        if self.gamma is None or not self.schema.distribution.linear or not self.is_lasso:
            return None
        return witness(self.loss, self.selected, self.candidates, self.solved.lam, self.spec.tol)

    @property
    def C(self) -> float | None:
        k, p = len(self.selected), int(self.candidates.sum())
        return self.schema.n / (k * float(np.log(p - k))) if k and p - k > 1 else None

    @property
    def linf_bound(self) -> float | None:
        if self.incoherence is None or self.witness is None:
            return None
        return linf_bound(6, self.solved.lam, len(self.selected), self.incoherence.least_eigenvalue)

    @property
    def sigma(self) -> float:
        """Of a least-squares fit. Where tasks have their own noise, it is the root of their mean variance."""
        return float(np.sqrt(self.variation.noise * self.schema.mean_weight / self.as_given.mean_weight))

    @property
    def loss_noise(self) -> float:
        """The variance of a row of the loss that was penalised."""
        return self.variation.noise

    @property
    def bound_fails(self) -> str | None:
        """The first of the theorem's conditions that does not hold.

        It is "family", "penalty", "no gamma", "gamma", "witness" or "lam".
        """
        if not self.schema.distribution.linear:
            return "family"
        if not self.is_lasso:
            return "penalty"
        if self.gamma is None or self.witness is None:
            return "no gamma"
        if self.gamma <= 0:
            return "gamma"
        if self.witness >= 1:
            return "witness"
        size = (self.spread.free / self.scale)[self.candidates].mean()
        noise = size * np.sqrt(self.loss_noise * np.log(self.candidates.sum()) / self.schema.n)
        return "lam" if self.solved.lam < noise else None
