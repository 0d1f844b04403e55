"""What a fit hands over so that any weighted sum of its coefficients can be estimated and tested.

A set of such sums is a matrix of ``weights``, a row each. Its first column is for the intercept, also in a model
that has none, where that coefficient is exactly 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from metareg._types import Bools, Floats
from metareg.inference.mixed_errors import whitened_rows
from metareg.inference.refit import Refit, refit, share_df
from metareg.inference.task_rows import TaskRows
from metareg.intercepts import Intercept
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.solvers.mixed.records import aliased_columns, covariance_root

_OUTSIDE = 1e-4  # the share of a row's length that may lie in the null space; a hundred times what aliasing allows
_NULL = 1e-12  # an eigenvalue of the columns' correlations that is rounding
_LIGHT = 1e-12  # a weight that moves no slope, and still leaves its square far from underflow
_AT_ONCE = 64  # sums whose degrees of freedom are found together, which bounds the memory


@dataclass(frozen=True, eq=False)
class NullSpace:
    """The directions in which k slopes can move, with the intercept, and leave every fitted value as it is."""

    centre: Floats  # (k,), zeros without an intercept
    scale: Floats  # (k,)
    basis: Floats  # (k, r), orthonormal for the columns less ``centre`` and over ``scale``

    def spoils(self, weights: Floats) -> Bools:
        """Which sums depend on those directions, so that the data cannot estimate them."""
        slopes = (weights[:, 1:] - weights[:, :1] * self.centre) / self.scale
        length = np.hypot(weights[:, 0], np.linalg.norm(slopes, axis=1))
        return np.linalg.norm(slopes @ self.basis, axis=1) > _OUTSIDE * length


def null_space(products: Floats, centre: Floats, scale: Floats, size: int | None = None) -> NullSpace:
    """From the columns' mean ``products`` about their ``centre``. A fit that has judged its ``size`` gives that."""
    if size == 0:
        return NullSpace(centre, scale, np.empty((len(scale), 0)))
    values, vectors = np.linalg.eigh(products / np.outer(scale, scale))
    return NullSpace(centre, scale, vectors[:, : int((values < _NULL).sum()) if size is None else size])


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The intercept and k slopes. One that is a sum of earlier ones is 0, with no variance."""

    estimate: Floats  # (1 + k,)
    root: Floats  # R, with RRᵀ their covariance; a row of NaN for one that has no standard error
    df: Callable[[Floats], Floats]  # for each row of some weights
    null: NullSpace
    held: tuple[int, ...] = ()  # those whose best value is infinite, and that a weak prior holds

    @property
    def separated(self) -> Bools:
        return np.isin(np.arange(len(self.estimate)), self.held)

    @property
    def covariance(self) -> Floats:
        return self.root @ self.root.T

    def roots(self, weights: Floats) -> Floats:
        """The same as ``root`` for these sums: NaN in one that rests on a coefficient without an error."""
        lacking = np.isnan(self.root.sum(axis=1))
        return np.where(self.rests_on(weights, lacking)[:, None], np.nan, weights @ np.nan_to_num(self.root))

    def rests_on(self, weights: Floats, columns: Bools) -> Bools:
        """Which sums give these coefficients more weight than rounding does."""
        sizes = np.abs(weights) / np.append(1.0, self.null.scale)
        return (sizes[:, columns] > 1e-9 * sizes.max(axis=1, keepdims=True)).any(axis=1)


def of_mixed_model(
    model: MixedModel, null: NullSpace, vcov: Floats | None = None, rows: MixedRows | None = None
) -> Coefficients:
    """``vcov`` replaces the model's own. With ``rows``, it is from leaving out each of their tasks."""
    pad, kept = len(null.scale) + 1 - len(model.coef), ~model.aliased
    root = model.vcov_root if vcov is None else _root_of(np.where(np.outer(kept, kept), vcov, 0.0))
    df = partial(_model_df, model, pad)
    if rows is not None:
        df = partial(_task_df, *whitened_by_task(model, null, rows))
    held = tuple(pad + j for j in model.separated)
    return Coefficients(np.pad(model.coef, (pad, 0)), np.pad(root, [(pad, 0), (0, 0)]), df, null, held)


def whitened_by_task(model: MixedModel, null: NullSpace, rows: MixedRows) -> tuple[TaskRows, Floats]:
    """With X less its centre, so that a distant origin costs no digits; and what takes weights to those columns."""
    pad, kept, centre = len(null.scale) + 1 - len(model.coef), ~model.aliased, np.append(0.0, null.centre)
    residual = replace(rows, X=rows.X - centre[pad:] * kept, offset=rows.link(model.coef))
    white = whitened_rows(residual, replace(model, coef=np.zeros(len(kept))))
    return white.columns(kept), _about(centre)[:, pad:][:, kept]


def of_least_squares(rows: TaskRows, intercept: Intercept, errors: str, scale: Floats) -> Coefficients:
    """Where each task has a level of its own, the intercept is their mean."""
    T, k = rows.means.shape[0], rows.means.shape[1] - 1
    centre = rows.means.mean(axis=0) if intercept.by_task else rows.centre * intercept.present
    products = _products(rows, intercept)[intercept.common :, intercept.common :]
    slopes = ~aliased_columns(products)
    null = null_space(products / rows.weight.sum(), centre[:-1], scale, k - int(slopes.sum()))
    kept = np.append(intercept.present, slopes)
    rows, centre = rows.columns(slopes), centre[np.append(slopes, True)]
    # A last row for each task holds its mean. With equal weights too light to move a slope, those rows' intercept is
    # the mean of the tasks' levels, and leaving out a task moves it and the slopes together.
    light = replace(rows, weight=np.full(T, _LIGHT * rows.weight.min())) if intercept.by_task else rows
    batches = tuple(light.with_means(centre, intercept.present))
    whole = TaskRows(batches, np.zeros((T, kept.sum() + 1)), np.ones(T), rows.sizes)
    back = _about(np.append(0.0, null.centre))[:, kept]
    estimate: Floats = np.zeros(0)
    root: Floats = np.zeros((0, 0))
    if kept.any():
        found = refit(whole, Intercept.NONE, errors, full=True)
        estimate, covariance = found.estimate, found.covariance
        assert covariance is not None
        root = _root_of(_with_free_levels(covariance, found.inverse, rows, errors) if intercept.by_task else covariance)
    df = partial(_task_df, whole, back)
    if errors == "model":
        left = int(rows.sizes.sum()) - int(slopes.sum()) - intercept.count(T)
        df = partial(constant_df, float(left))
    lacking = (back != 0) @ np.isnan(root).any(axis=1)
    root = np.where(lacking[:, None], np.nan, back @ np.nan_to_num(root))
    return Coefficients(back @ estimate + np.eye(k + 1)[0] * centre[-1], root, df, null)


def _with_free_levels(covariance: Floats, inverse: Floats, rows: TaskRows, errors: str) -> Floats:
    """Allow for what the light rows do not show: that each task spends a row on its level, and how sure that is."""
    T, k = len(rows.sizes), len(covariance) - 1
    if errors == "task":
        informative = int(Intercept.TASK.informative(rows.sizes).sum())
        factor = np.sqrt((1 - 1 / informative) / (1 - 1 / T)) if informative > 1 else np.nan
        factors = np.append(1.0, np.full(k, factor))
        return covariance * np.outer(factors, factors)
    n = int(rows.sizes.sum())
    noise = covariance[0, 0] / inverse[0, 0] * (n - k - 1) / (n - k - T) if n > k + T else np.nan
    unit = np.pad(inverse[1:, 1:], (1, 0))
    unit[0, 0] = (1 / rows.weight).sum() / T**2
    return noise * unit


def of_free_levels(found: Refit, level: Floats | float, rows: TaskRows, errors: str, scale: Floats) -> Coefficients:
    """For a likelihood with a free level in each task, whose common ``level`` has no standard error."""
    assert found.covariance is not None
    products = _products(rows, Intercept.TASK)
    null = null_space(products / rows.weight.sum(), rows.means.mean(axis=0)[:-1], scale)
    root = np.pad(_root_of(found.covariance), [(1, 0), (0, 1)])
    root[0] = np.nan
    within = replace(rows, means=np.zeros_like(rows.means))
    df = partial(_task_df, within, np.eye(len(root))[:, 1:]) if errors == "task" else partial(constant_df, np.inf)
    return Coefficients(np.append(level, found.estimate), root, df, null)


def _about(centre: Floats) -> Floats:
    """Times the coefficients of columns less their ``centre``, this gives those of the columns as they are."""
    matrix = np.eye(len(centre))
    matrix[0] -= centre
    return matrix


def _root_of(covariance: Floats) -> Floats:
    lacking = np.isnan(covariance.diagonal())
    return np.where(lacking[:, None], np.nan, covariance_root(np.nan_to_num(covariance)))


def _products(rows: TaskRows, intercept: Intercept) -> Floats:
    """Of the predictors in the pooled regression."""
    flat = [
        batch[:, :, :-1].reshape(len(batch) * batch.shape[1], batch.shape[2] - 1)
        for _, batch in rows.as_fitted(intercept)
    ]
    return np.sum([part.T @ part for part in flat], axis=0)


def constant_df(df: float, weights: Floats) -> Floats:
    return np.full(len(weights), df)


def _model_df(model: MixedModel, pad: int, weights: Floats) -> Floats:
    return model.contrast_df(weights[:, pad:])


def _scaled_inverse(rows: TaskRows) -> Floats:
    products = _products(rows, Intercept.NONE)
    length = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    return np.linalg.pinv(products / np.outer(length, length), _NULL, hermitian=True) / np.outer(length, length)


def joint_task_df(rows: TaskRows, to_rows: Floats, weights: Floats) -> float:
    """``_task_df`` for k sums together, whichever k span the same hypothesis, as Tipton and Pustejovsky match it.

    A task's share is then a matrix H, and stands in the sum as (tr H² + tr² H) / (k (k + 1)).
    """
    own, k = weights @ to_rows @ _scaled_inverse(rows), len(weights)
    parts = [batch[:, :, :-1] @ own.T for _, batch in rows.as_fitted(Intercept.NONE)]
    flat = np.concatenate([part.reshape(-1, k) for part in parts])
    length = np.maximum(np.linalg.norm(flat, axis=0), np.finfo(float).tiny)
    to_unit, total = np.linalg.pinv(np.linalg.qr(flat / length, mode="r")) / length[:, None], 0.0
    for part in parts:
        A = part @ to_unit
        shares = A @ A.transpose(0, 2, 1) if A.shape[1] < k else A.transpose(0, 2, 1) @ A
        total += (shares**2).sum() + (np.einsum("tii->t", shares) ** 2).sum()
    return float(share_df(np.array(total / (k * (k + 1)))))


def _task_df(rows: TaskRows, to_rows: Floats, weights: Floats) -> Floats:
    """As for a single term: the tasks that inform a sum, by their shares of what is known of it, less one."""
    inverse = _scaled_inverse(rows)
    found = []
    for part in np.array_split(weights @ to_rows @ inverse, len(weights) // _AT_ONCE + 1):
        shares = np.concatenate(
            [((batch[:, :, :-1] @ part.T) ** 2).sum(axis=1) for _, batch in rows.as_fitted(Intercept.NONE)]
        )
        found.append(((shares / np.maximum(shares.sum(axis=0), np.finfo(float).tiny)) ** 2).sum(axis=0))
    return share_df(np.concatenate(found))
