"""The two models of ``compare`` that share nothing between tasks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.intercepts import Intercept
from metareg.models.pooling import inverse_scale
from metareg.solvers.lasso.separate import SeparateFit, SeparateLassos
from metareg.studies.new_tasks import NewTasks
from metareg.tuning.folds import row_folds, within_tasks

# The path ends once the error has stayed above its lowest for this many steps, a fourfold fall in λ, and is this much
# above it. Further on tiny tasks are interpolated, which is slow and useless.
_PATIENCE, _GIVEN_UP = 6, 1.02
_NO_SLOPES = 1e100  # a penalty that no slope can pay


class Separate:
    """A Lasso for each task alone, at λ = c / √rows with one c cross-validated; or just each task's mean."""

    converged = True  # a path that stalls near interpolation still predicts as well as it can

    def __init__(self, design: Design, seed: int, slopes: bool) -> None:
        design = replace(design, schema=replace(design.schema, intercept=Intercept.TASK))
        self.design = design
        self.family, self.unit = design.schema.distribution, design.schema.mean_weight
        self.factor = inverse_scale(design.spread, True) if slopes else np.empty(0)
        order, sizes = np.argsort(design.tasks, kind="stable"), design.schema.sizes
        cases, y, weights, tasks = design.cases_at(order), design.y[order], design.weights[order], design.tasks[order]
        levels = (float(y.std()) or 1.0) * np.sqrt(sizes.max()) * np.geomspace(1, 1e-3, 31)
        if self.family.parameter:  # theta as it is about the tasks' means
            means = self._solver(cases, y, tasks, weights)(_NO_SLOPES)
            self.family = self.family.refit(y, means.eta, weights)
        if slopes:
            folds = (
                row_folds(design.tasks, 5, seed) if design.folds is None else within_tasks(design.folds, design.tasks)
            )[order]
            levels = levels[: self._best(cases, y, tasks, weights, folds, levels) + 1]
        self.levels = levels if slopes else levels[:1]
        self.coef = self._coef(cases, y, tasks, weights)
        self.size = float(np.count_nonzero(self.coef[:, 1:], axis=1).mean())

    def _solver(self, cases: Cases, y: Floats, tasks: Ints, weights: Floats) -> Callable[[float], SeparateFit]:
        """From c to the fit of these rows, which are sorted by task."""
        weights, offset = weights * self.unit, np.zeros(len(y)) if cases.offset is None else cases.offset
        lassos = SeparateLassos(self._scaled(cases), y, tasks, self.family, weights, offset)
        per_level = np.bincount(tasks, weights) / np.sqrt(np.maximum(np.bincount(tasks, weights > 0), 1))
        return lambda level: lassos.solve(level * per_level)

    def _coef(self, cases: Cases, y: Floats, tasks: Ints, weights: Floats) -> Floats:
        """At the last level. Descent from 0 straight to a small λ is slow where tasks have few rows."""
        solve = self._solver(cases, y, tasks, weights)
        for level in self.levels[:-1:3]:
            solve(level)
        return solve(self.levels[-1]).coef

    def _scaled(self, cases: Cases) -> Floats:
        return np.multiply(cases.X[:, : len(self.factor)], self.factor, order="C")

    def _best(self, cases: Cases, y: Floats, tasks: Ints, weights: Floats, folds: Ints, levels: Floats) -> int:
        held = [folds == fold for fold in range(folds.max() + 1)]
        solvers = [(rows, self._solver(cases, y, tasks, weights * ~rows)) for rows in held]
        errors: list[float] = []
        for level in levels:
            errors.append(
                sum(weights[rows] @ self.family.deviance(y[rows], solve(level).eta[rows]) for rows, solve in solvers)
            )
            if errors[-1] > _GIVEN_UP * min(errors) and len(errors) - 1 - np.argmin(errors) >= _PATIENCE:
                break
        return int(np.argmin(errors))

    def _link(self, cases: Cases, coef: Floats) -> Floats:
        scores = coef[:, 0] + (self._scaled(cases) * coef[:, 1:]).sum(axis=1)
        return scores if cases.offset is None else scores + cases.offset

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self._link(cases, self.coef[tasks])

    def predict_new(self, new: NewTasks) -> Floats:
        """A task with no rows gets the mean of all the training rows."""
        if len(new.seen):
            return new.one_by_one(self._alone)
        rows = self.design
        return self._link(new.cases, self._solver(rows, rows.y, 0 * rows.tasks, rows.weights)(_NO_SLOPES).coef)

    def _alone(self, seen: NovelRows, cases: Cases) -> Floats:
        return self._link(cases, self._coef(seen, seen.y, np.zeros(len(seen.y), int), seen.weights))
