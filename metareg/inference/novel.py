"""A new task's own model, from a few of its rows on the support."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._moments import centred, group_moments, triangle
from metareg._types import Bools, Floats
from metareg.inference.incoherence import incoherence, linf_bound
from metareg.inference.variation import Variation, departures, own_noise
from metareg.solvers.free_terms import Kept, inverse_root
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss


@dataclass(frozen=True)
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


def shrink_task(
    X: Floats, y: Floats, weights: Floats, intercept: float, coef: Floats, variation: Variation
) -> TaskModel:
    """The posterior mean, with the common model (``intercept``, ``coef``) as the prior's."""
    rows = np.column_stack([np.ones(len(y)), X - variation.centre, y - intercept - X @ coef])
    rows *= np.sqrt(weights)[:, None]
    if len(rows) > rows.shape[1]:
        rows = triangle(rows)
    prior = variation.new_task
    variation = replace(variation, noise=own_noise(rows[:, :-1], rows[:, -1], len(y), prior, variation))
    (shift,), (B,) = departures(rows[None, :, :-1], rows[None, :, -1], prior, variation.noise)
    own = intercept + shift[0] - variation.centre @ shift[1:]
    return TaskModel(float(own), coef + shift[1:], variation.centre, prior - B.T @ B, variation)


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
