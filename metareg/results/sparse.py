"""What the models that select predictors share: incoherence, the refit, and adapting to a new task."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy, stored
from metareg._types import Bools, Floats, Ints
from metareg.errors import OptionError
from metareg.inference.incoherence import Incoherence, incoherence
from metareg.inference.novel import lasso_task, shrink_task
from metareg.inference.refit import Refit, refit
from metareg.inference.task_rows import TaskRows, task_rows
from metareg.inference.variation import Variation, estimate_variation
from metareg.models.options import one_of, positive
from metareg.models.pooling import pool_design
from metareg.results.fit import Fit
from metareg.results.novel import NovelFit
from metareg.solvers.lasso.pooled import Kept
from metareg.solvers.lasso.quadratic import Quadratic

# The chance of calling any effect clear when every selected slope merely varies around zero.
_FALSE_ALARM = 0.05
# The selected terms are the most extreme of all those whose slopes vary, so allow for at least this many.
_LEAST_FAMILY = 10


@dataclass(frozen=True, eq=False, repr=False)
class SparseFit(Fit):
    @property
    def _scale(self) -> Floats:
        return self._spread.scale(self._call.options["standardize"])

    @lazy
    def _candidates(self) -> Bools:
        """The predictors that the penalty chooses among."""
        candidates = ~self._spread.constant
        candidates[self._schema.keep] = False
        return candidates

    @lazy
    def _selected(self) -> Ints:
        """The support without the unpenalised terms."""
        return np.setdiff1d(self._common[0], self._schema.keep)

    @lazy
    def _loss(self) -> Quadratic:
        """The pooled loss on the fitted scale, with intercepts and unpenalised terms removed."""
        return Kept(pool_design(self._design, self._call.options["standardize"])[0].loss(), self._schema.keep).loss

    @stored
    def _incoherence(self) -> Incoherence | None:
        if not len(self._selected):
            return None
        return incoherence(self._loss, self._selected, self._candidates, self._spread.free / self._scale)

    @property
    def gamma(self) -> float | None:
        return None if self._incoherence is None else self._incoherence.gamma

    @lazy
    def _task_rows(self) -> TaskRows:
        design = self._design
        return task_rows(design.X.T[self._common[0]].T, design.y, design.tasks, design.weights, len(self._schema.sizes))

    @stored
    def _refit(self) -> Refit:
        return refit(self._task_rows, self._schema.intercept)

    @stored
    def _variation(self) -> Variation:
        sd = self._spread.sd[self._common[0]]
        return estimate_variation(self._task_rows, self._refit, self._schema.intercept, sd)

    @stored
    def _mean_intercept(self) -> float:
        if self._schema.intercept != "task":
            return float(self._linear.intercepts[0])
        return float((self._task_rows.means @ np.append(-self._common[1], 1)).mean())

    @property
    def _common_intercept(self) -> float:
        return self._mean_intercept

    def _store(self) -> None:
        self._variation, self._mean_intercept, self._incoherence  # noqa: B018
        super()._store()

    def _limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        half = self._refit.half_width(level)
        return self._refit.error, self._refit.estimate - half, self._refit.estimate + half

    @property
    def linf_radius(self) -> float | None:
        (index, coef), scale = self._common, self._scale
        if not len(index):
            return None
        radius = (self._refit.half_width(0.95, len(index)) * scale[index]).max()
        radius += (np.abs(coef - self._refit.estimate) * scale[index]).max()
        return None if np.isnan(radius) else float(radius)

    @property
    def _unclear(self) -> Bools:
        """The support's terms whose common effect the tasks' disagreement could explain."""
        return unclear(self._refit, len(self._schema.names))

    def _tidy_extras(self) -> dict[str, Any]:
        task_sd = np.sqrt(self._variation.variances[1:])
        return {"refit": self._refit.estimate, "task_sd": task_sd, "unclear": self._unclear}

    def _half_widths(self, X: Any, tasks: Ints | None, confidence: float, new_row: bool) -> Floats:
        if tasks is not None:
            return super()._half_widths(X, tasks, confidence, new_row)
        if len(self._schema.sizes) < 2:
            raise OptionError('One task cannot show how tasks differ. Ask for intervals at level="task".')
        index, coef = self._common
        variation = self._variation
        Z = np.column_stack([np.ones(len(X)), X[:, index] - variation.centre])
        variance = ((Z @ variation.new_task) * Z).sum(axis=1) + (Z[:, 1:] @ (coef - self._refit.estimate)) ** 2
        return variation.half_width(variance, confidence, variation.noise * new_row)

    def adapt(self, rows: pd.DataFrame, method: str = "shrink", *, lam: float | None = None) -> NovelFit:
        """A fit for one new task, from a few of its rows.

        ``"shrink"`` moves the common model as far as the training tasks' variation warrants. ``"lasso"`` is
        Wang and Honorio's second step: a Lasso on the support alone, at ``lam``, then least squares.
        """
        one_of("method", method, ("shrink", "lasso"))
        index, coef = self._common
        novel = self._schema.novel_rows(rows, index)
        X, intercept = novel.X[:, index], self._common_intercept
        if method == "shrink":
            if lam is not None:
                raise OptionError('lam is for method="lasso". Shrinking takes its strength from the training tasks.')
            model = shrink_task(X, novel.y, novel.weights, intercept, coef, self._variation)
        else:
            lam = None if lam is None else positive("lam", lam)
            model = lasso_task(
                X, novel.y, novel.weights, self._variation, self._scale[index], np.isin(index, self._schema.keep),
                self._schema.intercept != "none", lam, self._call.options["tol"],
            )  # fmt: skip
        return NovelFit._make(self, novel, method, index, coef, model)

    @stored
    def _relations(self) -> Any:
        from metareg.models.spats.support import support_relations

        return support_relations(self._design, self._common[0], self._call)

    @property
    def task_cov(self) -> pd.DataFrame | None:
        """SPATS's task covariance on the support, computed on first use. None for an empty support."""
        if not len(self._common[0]):
            return None
        labels = self._schema.task_labels
        return pd.DataFrame(self._relations.omega, labels.copy(), labels.copy(), copy=True)


def unclear(fit: Refit, p: int) -> Bools:
    family = max(len(fit.estimate), min(p, _LEAST_FAMILY))
    return ~(np.abs(fit.estimate) > fit.half_width(1 - _FALSE_ALARM, family))
