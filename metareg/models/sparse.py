"""What follows for any model that selects predictors: incoherence, the refit, and adapting to a new task."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._lazy import derived, stored
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, NovelRows
from metareg.errors import MetaregWarning, OptionError
from metareg.inference.incoherence import Incoherence, incoherence
from metareg.inference.refit import Refit, refit, with_unaided
from metareg.inference.shrinkage.known_tasks import (
    hidden_variance,
    known_task_variance,
    task_deviations,
    with_own_levels,
)
from metareg.inference.shrinkage.new_tasks import TaskModel, TaskModels, lasso_task, shrink_tasks, with_errors_from
from metareg.inference.shrinkage.spread import Variation, estimate_variation
from metareg.inference.similar.contradiction import varying_slopes
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.models.fitted import PenalisedFitted
from metareg.models.new_task.adapted import Adapted, AdaptedTasks
from metareg.models.pooling import pool_design
from metareg.models.spats.solve import Findings
from metareg.models.spats.support import is_quick, support_relations
from metareg.solvers.free_terms import Kept
from metareg.solvers.lasso.quadratic import Quadratic


@dataclass(frozen=True, eq=False)
class SparseFitted(PenalisedFitted):
    @property
    def scale(self) -> Floats:
        return self.spread.scale(self.spec.standardize)

    @derived
    def candidates(self) -> Bools:
        """The predictors that the penalty chooses among."""
        return self.spread.candidates(self.schema.keep)

    @derived
    def selected(self) -> Ints:
        """The support without the unpenalised terms."""
        return np.setdiff1d(self.common[0], self.schema.keep)

    @property
    def kept(self) -> Bools:
        """Which of the support's terms are unpenalised."""
        return np.isin(self.common[0], self.schema.keep)

    @derived
    def loss(self) -> Quadratic:
        """The pooled loss on the fitted scale, with intercepts and unpenalised terms removed."""
        return Kept(pool_design(self.design, self.spec.standardize)[0].loss(), self.schema.keep).loss

    @stored
    def incoherence(self) -> Incoherence | None:
        if not len(self.selected):
            return None
        return incoherence(self.loss, self.selected, self.candidates, self.spread.free / self.scale)

    @property
    def gamma(self) -> float | None:
        return None if self.incoherence is None else self.incoherence.gamma

    @derived
    def task_rows(self) -> TaskRows:
        design, index = self.design.net, self.common[0]
        # The copy is made in the tasks' order, so that a task's rows are then read together.
        order, X = np.argsort(design.tasks, kind="stable"), np.empty((len(index), len(design.y)))
        for column, j in zip(X, index, strict=True):
            design.X[:, j].take(order, out=column, mode="clip")
        return task_rows(X.T, design.y[order], design.tasks[order], design.weights[order], len(self.schema.sizes))

    @property
    def errors(self) -> str:
        """Where the refit's errors come from. Only fit_meta offers a choice."""
        return getattr(self.spec, "errors", "task")

    @stored
    def refit(self) -> Refit:
        rows, intercept = self.task_rows, self.schema.intercept
        found = refit(rows, intercept, self.errors)
        found = with_unaided(found, rows, intercept, self.kept) if self.errors == "task" else found
        return found.widened(self.widening(self.errors))

    @property
    def fixed_slopes(self) -> Bools:
        """The design's columns whose slope is taken to be the same in every task."""
        return np.zeros(len(self.schema.names), dtype=bool)

    @stored
    def variation(self) -> Variation:
        sd, fixed = self.spread.sd[self.common[0]], self.fixed_slopes[self.common[0]]
        return estimate_variation(self.task_rows, self.refit, self.schema.intercept, sd, fixed)

    @stored
    def common_intercept(self) -> float:
        if not self.schema.intercept.by_task:
            return float(self.linear.intercepts[0])
        return float((self.task_rows.means @ np.append(-self.common[1], 1)).mean())

    @stored
    def relations(self) -> Findings:
        """SPATS on the support."""
        return support_relations(self.design.columns(self.common[0]), self.spec, self.family)

    @property
    def relations_at_hand(self) -> bool:
        """Whether ``relations`` is known, or means something and is quick to find."""
        k, n_tasks = len(self.common[0]), len(self.schema.sizes)
        return "relations" in self.known or (
            self.table is not None and k > 0 and n_tasks > 1 and is_quick(self.schema, k)
        )

    def wanted(self, member: str, rows: bool) -> bool:
        if member == "cancelling":
            return self.has_rows
        return super().wanted(member, rows) and (member != "relations" or (not rows and self.relations_at_hand))

    @stored
    def cancelling(self) -> tuple[int, ...]:
        """Where nothing was selected, the predictors whose slopes clearly vary by task around zero."""
        if len(self.selected) or not self.has_rows or len(self.schema.sizes) < 2:
            return ()
        design = self.design
        found = varying_slopes(design.X, design.y - self.fitted, design.weights, design.tasks)
        return tuple(found[self.candidates[found]].tolist())

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        half = self.refit.half_width(level)
        return self.refit.error, self.refit.estimate - half, self.refit.estimate + half

    @property
    def linf_radius(self) -> float | None:
        (index, coef), scale = self.common, self.scale
        if not len(index):
            return None
        radius = (self.refit.half_width(0.95, len(index)) * scale[index]).max()
        radius += (np.abs(coef - self.refit.estimate) * scale[index]).max()
        return None if np.isnan(radius) else float(radius)

    @property
    def unclear(self) -> Bools:
        """The support's terms whose common effect the tasks' disagreement could explain."""
        return self.refit.unclear(len(self.schema.names), self.kept)

    def term_figures(self) -> dict[str, Any]:
        return {"refit": self.refit.estimate, "task_sd": self.variation.task_sd, "unclear": self.unclear}

    def half_widths(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Floats | None:
        if tasks is not None:
            return None
        if len(self.schema.sizes) < 2:
            raise OptionError('One task cannot show how tasks differ. Ask for intervals at level="task".')
        (index, coef), variation = self.common, self.variation
        Z = np.column_stack([np.ones(len(cases.X)), cases.X[:, index] - variation.centre])
        variance = ((Z @ variation.new_task) * Z).sum(axis=1) + (Z[:, 1:] @ (coef - self.refit.estimate)) ** 2
        return variation.half_width(variance, confidence, variation.noise * new_row)

    def task_slopes(self) -> Floats:
        """Each training task's posterior mean, (k, T)."""
        deviations = task_deviations(self.task_rows, self.refit, self.variation, self.schema.intercept)
        return self.common[1][:, None] + deviations

    def known_half_widths(self, cases: Cases, tasks: Ints, confidence: float, new_row: bool) -> Floats:
        """``half_widths`` in the training tasks, for a model whose ``linear`` holds their posterior means."""
        (index, coef), rows, intercept, variation = self.common, self.task_rows, self.schema.intercept, self.variation
        X, as_released = cases.X[:, index], variation.from_first_release
        variance, noise = known_task_variance(X, tasks, rows, self.refit, variation, intercept)
        if intercept.common and not as_released:
            means, unsure = with_own_levels(X, tasks, rows, self.refit, variation)
            variance += unsure + (means - self.scores(cases, tasks)) ** 2
        else:
            centre = rows.means[tasks, :-1] if intercept.by_task else variation.centre
            variance += ((X - centre) @ (coef - self.refit.estimate)) ** 2
        if not new_row and not as_released:  # a new row's noise has that part in it already
            variance += min(self.hidden_variance, variation.noise)
        return variation.half_width(variance, confidence, noise * new_row)

    @derived
    def hidden_variance(self) -> float:
        """The part of the noise that may be the work of the predictors that were left out."""
        if not self.has_rows:
            warnings.warn(
                "These limits are for the mean given the selected predictors, and do not apply if others have weak "
                "effects or slopes that vary by task. Allowing for those needs the rows in memory.",
                MetaregWarning,
                stacklevel=8,
            )
            return 0.0
        design = self.design.net
        return hidden_variance(design.X, design.y, design.tasks, design.weights, self.common[0], self.spread.sd)

    def adapt(self, novel: NovelRows, method: str = "shrink", lam: float | None = None) -> Adapted:
        if method == "lasso" and self.variation.from_first_release:
            own = self._lasso_task(novel.X[:, self.common[0]], novel.y, novel.weights, lam)
        else:
            own = self._new_tasks(novel, method, lam).task(0)
        return Adapted.of(self.schema, novel, method, *self.common, own)

    def adapt_tasks(self, novel: NovelRows, method: str = "shrink", lam: float | None = None) -> AdaptedTasks:
        return AdaptedTasks.of(self.schema, novel, method, *self.common, self._new_tasks(novel, method, lam))

    def _new_tasks(self, novel: NovelRows, method: str, lam: float | None) -> TaskModels:
        (index, coef), novel, variation = self.common, novel.net, self.variation
        tasks = np.zeros(len(novel.y), dtype=int) if novel.tasks is None else novel.tasks
        X, y, weights = novel.X[:, index], novel.y, novel.weights
        shrunk = shrink_tasks(X, y, weights, tasks, self.common_intercept, coef, variation)
        if method == "shrink":
            return shrunk
        each = np.split(np.argsort(tasks, kind="stable"), np.cumsum(np.bincount(tasks))[:-1])
        own = TaskModels.of([self._lasso_task(X[at], y[at], weights[at], lam) for at in each])
        return with_errors_from(own, shrunk)

    def _lasso_task(self, X: Floats, y: Floats, weights: Floats, lam: float | None) -> TaskModel:
        scale, has_intercept = self.scale[self.common[0]], self.schema.intercept.present
        return lasso_task(X, y, weights, self.variation, scale, self.kept, has_intercept, lam, self.spec.tol)
