"""New tasks' own models, from a few of their rows on the support."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import centred, group_moments
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.incoherence import incoherence, linf_bound
from metareg.inference.shrinkage.spread import Variation, departures, own_noise
from metareg.inference.task_rows import compress
from metareg.solvers.free_terms import Kept, inverse_root
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss


@dataclass(frozen=True, eq=False)
class TaskModel:
    intercept: float
    coef: Floats
    centre: Floats | None = None
    covariance: Floats | None = None
    """Of the errors in the value at ``centre`` and in the slopes; None where there is no theory for it."""
    variation: Variation | None = None
    lam: float | None = None
    gamma: float | None = None
    linf_bound: float | None = None
    converged: bool = True


@dataclass(frozen=True, eq=False)
class TaskErrors:
    """Task t's errors in its level and slopes have mean square ``variation.new_task`` - G'G + bb'."""

    variation: Variation
    noise: Floats
    gains: Floats
    """G: (m, r, k + 1), padded with rows of zeros."""
    bias: Floats
    """b: (m, k + 1), how far the estimate lies from the posterior mean."""

    def variance(self, X: Floats, tasks: Ints) -> Floats:
        """Of the predicted mean at each row."""
        Z = np.column_stack([np.ones(len(X)), X - self.variation.centre])
        variance = ((Z @ self.variation.new_task) * Z).sum(axis=1)
        for gain in self.gains.transpose(1, 0, 2):
            variance -= np.einsum("ij,ij->i", Z, gain[tasks]) ** 2
        return np.maximum(variance, 0) + np.einsum("ij,ij->i", Z, self.bias[tasks]) ** 2

    @property
    def slope_variances(self) -> Floats:
        posterior = np.diag(self.variation.new_task) - (self.gains**2).sum(axis=1)
        return (np.maximum(posterior, 0) + self.bias**2)[:, 1:]


@dataclass(frozen=True, eq=False)
class TaskModels:
    """The ``TaskModel`` of m tasks, a row each. A figure that a task lacks is NaN."""

    intercept: Floats
    coef: Floats
    errors: TaskErrors | None = None
    lam: Floats | None = None
    gamma: Floats | None = None
    linf_bound: Floats | None = None
    converged: bool = True

    @classmethod
    def of(cls, models: Sequence[TaskModel]) -> "TaskModels":
        """Without their errors."""
        figures = np.array([(one.lam, one.gamma, one.linf_bound) for one in models], dtype=float).T
        lam, gamma, bound = (None, None, None) if models[0].lam is None else figures
        intercept, coef = np.array([one.intercept for one in models]), np.array([one.coef for one in models])
        return cls(intercept, coef, None, lam, gamma, bound, all(one.converged for one in models))

    def task(self, t: int) -> TaskModel:
        lam, gamma, bound = (
            None if values is None or np.isnan(values[t]) else float(values[t])
            for values in (self.lam, self.gamma, self.linf_bound)
        )
        model = TaskModel(float(self.intercept[t]), self.coef[t], None, None, None, lam, gamma, bound, self.converged)
        if self.errors is None:
            return model
        variation, gain, bias = self.errors.variation, self.errors.gains[t], self.errors.bias[t]
        covariance = variation.new_task - gain.T @ gain + np.outer(bias, bias)
        variation = replace(variation, noise=float(self.errors.noise[t]))
        return replace(model, centre=variation.centre, covariance=covariance, variation=variation)


def shrink_tasks(
    X: Floats, y: Floats, weights: Floats, tasks: Ints, intercept: float, coef: Floats, variation: Variation
) -> TaskModels:
    """Each task's posterior mean, with the common model (``intercept``, ``coef``) as the prior's."""
    rows = np.column_stack([np.ones(len(y)), X - variation.centre, y - intercept - X @ coef])
    rows *= np.sqrt(weights)[:, None]
    sizes, prior, width = np.bincount(tasks), variation.new_task, rows.shape[1]
    noise, shift = np.empty(len(sizes)), np.empty((len(sizes), width - 1))
    gains = np.zeros((len(sizes), min(sizes.max(), width), width - 1))
    for ids, batch in compress(tasks, width, lambda at: rows[at]):
        checkpoint()
        Z, residual = batch[:, :, :-1], batch[:, :, -1]
        noise[ids] = own_noise(Z, residual, sizes[ids], prior, variation)
        shift[ids], gains[ids, : Z.shape[1]] = departures(Z, residual, prior, noise[ids])
    own = intercept + shift[:, 0] - shift[:, 1:] @ variation.centre
    return TaskModels(own, coef + shift[:, 1:], TaskErrors(variation, noise, gains, np.zeros_like(shift)))


def with_errors_from(own: TaskModels, posterior: TaskModels) -> TaskModels:
    """Errors for any estimate: the posterior's, and the estimate's distance from the posterior mean.

    Least-squares errors on what a Lasso kept would miss the effects that it dropped, which few rows make many.
    """
    assert posterior.errors is not None
    slopes = own.coef - posterior.coef
    level = own.intercept - posterior.intercept + slopes @ posterior.errors.variation.centre
    return replace(own, errors=replace(posterior.errors, bias=np.column_stack([level, slopes])))


def lasso_task(
    X: Floats,
    y: Floats,
    weights: Floats,
    variation: Variation,
    scale: Floats,
    keep: Bools,
    has_intercept: bool,
    lam: float | None,
    tol: float,
) -> TaskModel:
    """A Lasso on X / ``scale``, then least squares on what it kept. λ defaults to σ √(log k / n) in x's units."""
    n, k = X.shape
    both, one = np.asfortranarray(np.column_stack([X, y])), np.zeros(n, dtype=int)
    means = group_moments(both, one, weights, 1)[0] * has_intercept
    rows = centred([both], np.arange(n), one, weights / weights.mean(), [means])
    full = RowLoss(rows[:, :-1] / scale, rows[:, -1].copy())
    size = np.sqrt((full.X**2).mean(axis=0))
    if lam is None:
        lam = float(np.sqrt(variation.noise * np.log(max(k, 2)) / weights.sum())) * (
            float(size.mean()) if size.any() else 1
        )
    loss = Kept(full, np.flatnonzero(keep)).loss
    chosen, converged, gamma, bound = np.empty(0, dtype=int), True, None, None
    if k:
        path = solve_lasso(loss, np.array([lam]), tol, exclude=keep)
        chosen, converged = path.index, bool(path.converged[0])
    if len(chosen):
        found = incoherence(loss, chosen, ~keep & (size > 0), size)
        gamma, bound = found.gamma, linf_bound(4, lam, len(chosen), found.least_eigenvalue)
    used = np.union1d(chosen, np.flatnonzero(keep))
    root = np.zeros((k, 0))
    if len(used):
        part = inverse_root(full.block(used))
        root = np.zeros((k, part.shape[1]))
        root[used] = part
    coef = root @ (root.T @ full.xty) / scale
    covariance = np.zeros((k + 1, k + 1))
    covariance[0, 0], covariance[1:, 1:] = has_intercept, root @ root.T / np.outer(scale, scale)
    covariance *= variation.noise / weights.sum()
    centre = means[0, :-1]
    return TaskModel(
        float(means[0, -1] - centre @ coef), coef, centre, covariance, variation, lam, gamma, bound, converged
    )
