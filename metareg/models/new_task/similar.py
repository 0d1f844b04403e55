"""New tasks' models under the prior that the known tasks give: ``adapt(rows, method="similar")``."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._runtime import checkpoint, serial_blas
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, NovelRows
from metareg.design.schema import Schema
from metareg.errors import LimitError, OptionError
from metareg.families import Family
from metareg.inference.shrinkage.new_tasks import TaskModel, TaskModels
from metareg.inference.similar.posterior import new_task
from metareg.mixed import prediction
from metareg.models.fitted import Fitted, Limits
from metareg.models.known_tasks import Scaling
from metareg.models.new_task.adapted import Adapted, AdaptedTasks
from metareg.models.with_random import new_row_limits

_MOST_RANK = 2_000  # rows of one task or predictors, whichever are fewer
_MOST_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Resemblance:
    """The posteriors of m new tasks, a row each, as in ``NewTask``."""

    scaling: Scaling
    family: Family
    mean: Floats
    axes: Floats
    """(m, r, 1 + P), padded with zeros."""
    extra: Floats
    outside: Floats
    noise: Floats
    noise_df: Floats
    similar: Floats
    unlike: Floats

    def variance(self, F: Floats, tasks: Ints) -> Floats:
        """Of each row of ``F`` times its task's departure."""
        variance = self.outside[tasks] * (F**2).sum(axis=1)
        for task, rows in pd.Series(tasks).groupby(tasks).indices.items():
            variance[rows] += (F[rows] @ self.axes[task].T) ** 2 @ self.extra[task]
        return np.maximum(variance, 0)

    @property
    def slope_variances(self) -> Floats:
        """(m, P), in the data's units."""
        variances = self.outside[:, None] + np.einsum("mrj,mrj,mr->mj", self.axes, self.axes, self.extra)
        return np.maximum(variances[:, 1:], 0) / self.scaling.scale**2


class _FromSimilar:
    """The predictions of one such task, or of many."""

    schema: Schema
    index: Ints
    common: Floats
    own: Any
    found: Resemblance

    @property
    def family(self) -> Family:
        return self.found.family

    @property
    def _task_df(self) -> float:
        return max(len(self.schema.sizes) - 1.0, 1.0)

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        scores, scaling, p = super().scores(cases, tasks), self.found.scaling, cases.X.shape[1]  # type: ignore[misc]
        if cases.Z is None or not (only_random := scaling.columns >= p).any():
            return scores
        slopes = scaling.in_units(self.found.mean)[1][0 if tasks is None else tasks][..., only_random]
        return scores + (cases.Z[:, scaling.columns[only_random] - p] * slopes).sum(axis=1)

    def interval(self, cases: Cases, tasks: Ints | None, confidence: float, new_row: bool) -> Limits:
        found, link = self.found, self.link(cases, tasks)  # type: ignore[attr-defined]
        tasks = np.zeros(len(link), dtype=int) if tasks is None else tasks
        # A value may be missing in a column that the row's own task does not use.
        variance = found.variance(np.nan_to_num(found.scaling.of(cases)), tasks)
        unsure = prediction.Uncertain(link, variance, np.full(len(link), self._task_df))
        if new_row and not self.family.linear:
            return new_row_limits(self.family, self.schema, cases, unsure, confidence)
        if new_row:
            # Satterthwaite's, but the noise's share counts for more: a noisier task's coefficients are less sure too.
            total = variance + found.noise[tasks]
            df = 1 / ((variance / total) ** 2 / unsure.df + np.sqrt(found.noise[tasks] / total) / found.noise_df[tasks])
            unsure = prediction.Uncertain(link, total, df)
        return prediction.link_limits(unsure, confidence)

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        coef, columns = np.atleast_2d(self.own.coef), self.found.scaling.columns
        variance = np.full(coef.shape, np.nan)
        variance[:, np.isin(self.index, columns)] = self.found.slope_variances[:, np.isin(columns, self.index)]
        unsure = prediction.Uncertain(coef, np.where(variance > 0, variance, np.nan), np.array(self._task_df))
        return np.sqrt(unsure.variance), *prediction.link_limits(unsure, level)


@dataclass(frozen=True, eq=False)
class SimilarAdapted(_FromSimilar, Adapted):
    found: Resemblance


@dataclass(frozen=True, eq=False)
class SimilarAdaptedTasks(_FromSimilar, AdaptedTasks):
    found: Resemblance


def require_known_tasks(fit: Fitted) -> None:
    if not fit.has_coef:
        raise OptionError('method="similar" compares coefficients, and a kernel fit has none. Use method="shrink".')
    if fit.schema.is_tied:
        raise OptionError(
            'method="similar" takes one grouping and independent rows, and has no place for further groupings, a noise '
            'formula or serial. method="shrink" uses them all.'
        )
    if len(fit.schema.sizes) < 2:
        raise OptionError('One task cannot show how tasks differ, which method="similar" needs. Use "shrink".')
    if not fit.knows_tasks:
        raise OptionError(
            'method="similar" learns from the training rows, and this fit was made from a Dask DataFrame, or saved '
            'without them by an older release. Fit a sample of the tasks in memory, or use method="shrink".'
        )


def needed_columns(fit: Fitted) -> Ints:
    """Those that a new task's rows must have. Where they lack another, its mean stands in."""
    require_known_tasks(fit)
    known, p = fit.known_tasks, len(fit.schema.names)
    varying = known.scaling.columns[known.prior.basis[1:].any(axis=1)]
    return np.union1d(fit.common[0], varying[varying < p])


def adapt_to_similar(fit: Fitted, novel: NovelRows) -> SimilarAdapted | SimilarAdaptedTasks:
    require_known_tasks(fit)
    found, converged = _posteriors(fit, novel)
    schema, (support, coef), columns = fit.as_given, fit.common, found.scaling.columns
    levels, slopes = found.scaling.in_units(found.mean)
    moved = (columns < len(schema.names)) & slopes.any(axis=0)
    index = np.union1d(support, columns[moved])
    common = np.zeros(len(index))
    common[np.searchsorted(index, support)] = coef
    own = np.tile(common, (len(levels), 1))
    own[:, np.searchsorted(index, columns[moved])] += slopes[:, moved]
    levels += fit.common_intercept
    if novel.tasks is None:
        model = TaskModel(float(levels[0]), own[0], converged=converged)
        return SimilarAdapted.of(schema, novel, "similar", index, common, model, found)
    models = TaskModels(levels, own, converged=converged)
    return SimilarAdaptedTasks.of(schema, novel, "similar", index, common, models, found)


def _posteriors(fit: Fitted, novel: NovelRows) -> tuple[Resemblance, bool]:
    scaling, prior, family = (
        fit.known_tasks.scaling,
        fit.known_tasks.prior,
        fit.family.with_size(fit.known_tasks.prior.size),
    )
    tasks = np.zeros(len(novel.y), dtype=int) if novel.tasks is None else novel.tasks
    sizes, (width, q) = np.bincount(tasks), prior.basis.shape
    rank = min(width, q + int(sizes.max()) + len(prior.parts))
    if min(width, sizes.max()) > _MOST_RANK:
        raise LimitError(
            f'With over {_MOST_RANK:,} predictors, method="similar" takes at most {_MOST_RANK:,} rows a task, not '
            f"{sizes.max():,}. Add so large a task to the data and fit again."
        )
    if len(sizes) * (rank * width + len(fit.schema.sizes)) > _MOST_CELLS:
        raise LimitError(f'{len(sizes):,} new tasks are too many for method="similar". Adapt to fewer at a time.')
    F, known, profiles = scaling.of(novel), fit.link(novel, None), fit.known_tasks.profiles
    weights, each = novel.weights * (1.0 if family.linear else fit.as_given.mean_weight / prior.dispersion), []
    with serial_blas:
        for at in np.split(np.argsort(tasks, kind="stable"), np.cumsum(sizes)[:-1]):
            checkpoint()
            near = None if profiles is None else profiles.nearness(novel.X[np.ix_(at, profiles.columns)])
            own = new_task(prior, np.nan_to_num(F[at]), novel.y[at], weights[at], known[at], family, near)
            # A predictor that the rows lack throughout gets no slope, so that predictions do not need it either.
            own = replace(own, mean=np.where(np.isnan(F[at]).all(axis=0), 0.0, own.mean))
            lacking = rank - len(own.extra)
            each.append(
                replace(own, axes=np.pad(own.axes, ((0, lacking), (0, 0))), extra=np.pad(own.extra, (0, lacking)))
            )
    stacked: dict[str, Any] = {name: np.array([getattr(own, name) for own in each]) for name in vars(each[0])}
    converged = bool(stacked.pop("converged").all())
    return Resemblance(scaling, family, **stacked), converged
