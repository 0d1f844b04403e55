"""Least squares on the support, with errors from leaving out one task at a time."""

import warnings
from dataclasses import dataclass

import numpy as np

from metareg._moments import triangle
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats
from metareg.inference.task_rows import TaskRows
from metareg.intercepts import Intercept

# Directions in which unit-length columns are shorter than this count as exactly collinear.
_RANK = 1e-6


@dataclass(frozen=True)
class Refit:
    estimate: Floats
    error: Floats
    """NaN for a term that is collinear with others, or that only one task informs."""
    df: int
    """The tasks that inform the slopes, less one."""
    inverse: Floats
    """The pseudo-inverse of the predictors' sums of squares and products."""
    rank: int

    def half_width(self, level: float, family: int = 1) -> Floats:
        """Of intervals that hold jointly over ``family`` terms, by Bonferroni's rule."""
        return self.error * t_quantile(1 - (1 - level) / (2 * max(1, family)), self.df)


def t_quantile(probability: float, df: Floats | float) -> Floats:
    from scipy.special import stdtrit

    return stdtrit(np.where(np.greater(df, 0), df, np.nan), probability)


def refit(rows: TaskRows, intercept: Intercept) -> Refit:
    from statsmodels.regression.linear_model import OLS

    k = rows.means.shape[1] - 1
    informative = int(intercept.informative(rows.sizes).sum())
    if not k:
        return Refit(np.empty(0), np.empty(0), informative - 1, np.empty((0, 0)), 0)
    pooled: Floats = np.zeros((k + 2, k + 1 + intercept.common))
    for _, batch in rows.as_fitted(intercept):
        checkpoint()
        pooled = triangle(np.concatenate([pooled, batch.reshape(-1, batch.shape[2])]))
    length = np.linalg.norm(pooled[:, :-1], axis=0)
    length[length == 0] = 1
    _, singular, axes = np.linalg.svd(pooled[:, :-1] / length, full_matrices=False)
    spanned = singular > _RANK
    if not spanned.any():
        return Refit(np.zeros(k), np.full(k, np.nan), informative - 1, np.zeros((k, k)), 0)
    # In these coordinates the pooled predictors are orthonormal.
    whiten = axes[spanned].T / singular[spanned] / length[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a perfect fit has no residual variance
        estimate = whiten @ OLS(pooled[:, -1], pooled[:, :-1] @ whiten, hasconst=False).fit().params
    error, one_task = _jackknife(rows, intercept, whiten, estimate, length, informative)
    error[one_task | ((axes[~spanned] ** 2).sum(axis=0) > 1e-8) | (informative < 2)] = np.nan
    rank = int(spanned.sum()) - intercept.common
    return Refit(estimate[-k:], error[-k:], informative - 1, (whiten @ whiten.T)[-k:, -k:], rank)


def _jackknife(
    rows: TaskRows, intercept: Intercept, whiten: Floats, estimate: Floats, length: Floats, n_tasks: int
) -> tuple[Floats, Bools]:
    """Leaving out a task with whitened rows A and residuals e moves the estimate by A'(I - AA')⁻¹e."""
    total, squares = np.zeros(len(estimate)), np.zeros(len(estimate))
    one_task = np.zeros(len(estimate), dtype=bool)
    for _, batch in rows.as_fitted(intercept):
        checkpoint()
        A = batch[:, :, :-1] @ whiten
        residual = batch[:, :, -1] - batch[:, :, :-1] @ estimate
        rest = np.eye(A.shape[1]) - A @ A.transpose(0, 2, 1)
        for t in np.flatnonzero((A**2).sum(axis=(1, 2)) > 0.99):  # less leverage cannot make it singular
            values, vectors = np.linalg.eigh(rest[t])
            lost = vectors[:, values < 1e-8]
            directions = length[:, None] * (whiten @ A[t].T @ lost)
            one_task |= (np.abs(directions) > 1e-4 * np.linalg.norm(directions, axis=0)).any(axis=1)
            rest[t] += lost @ lost.T
        moves = (np.linalg.solve(rest, residual[:, :, None]) * A).sum(axis=1) @ whiten.T
        total += moves.sum(axis=0)
        squares += (moves**2).sum(axis=0)
    n_tasks = max(n_tasks, 1)
    return np.sqrt(np.maximum(squares - total**2 / n_tasks, 0) * (n_tasks - 1) / n_tasks), one_task
