"""Selecting with random effects under square loss.

Given the variances, whitening each task's rows leaves the problem that ``pooled.select`` solves. Given a support,
REML gives the variances. The two alternate until a support comes back.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from metareg._lazy import lazy
from metareg._moments import CHUNK_CELLS, group_moments
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.errors import DataError
from metareg.intercepts import Intercept
from metareg.mixed.fitting import solve_mixed, variances_of
from metareg.models.alternation import alternate
from metareg.models.meta.effects import Effects
from metareg.models.meta.estimate import MetaEstimate
from metareg.models.meta.pooled import Folds, fold_of_rows, select
from metareg.models.meta.spec import MetaSpec, fits_the_noise, fixed_slopes
from metareg.models.pooling import by_sums, inverse_scale
from metareg.models.with_random import fixed_columns, rows_on
from metareg.models.working import Working
from metareg.solvers.lasso.pooled import GramPool, RowsPool, Sums
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.gaussian import rough_covariance, solve_sums
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sums import TaskSums, task_sums
from metareg.tuning.ebic import EBIC_GAMMA, Ebic
from metareg.tuning.strata import hidden_terms

_ROUNDS = 6
# This many tasks fix the variances to a few percent, so no more are used for them while selecting.
_MOST_TASKS = 2_000
_ROUGH_FROM = 500  # tasks


class Source(Protocol):
    """The rows, in memory or not."""

    @property
    def schema(self) -> Schema: ...

    @property
    def spread(self) -> Spread: ...

    @property
    def folds(self) -> Folds | None: ...

    def within(self, index: Ints) -> Floats:
        """The columns' sums of squares within tasks."""

    def sums(self, index: Ints, effects: Effects, tasks: Bools) -> TaskSums:
        """Of the column of ones, the columns ``index`` and y, in the marked ``tasks``."""

    def pool(self, effects: Effects, variances: Variances, factor: Floats) -> GramPool | RowsPool:
        """The whitened loss, with the common intercept taken out."""


def select_whitened(source: Source, spec: MetaSpec) -> MetaEstimate:
    if source.folds is None:
        return _alternate(source, spec)[0]
    # A cross-validated support is too large to estimate variances on, so they are the default rule's.
    _, pool = _alternate(source, replace(spec, lam="auto"))
    estimate, _ = select(source.schema, spec, pool, source.spread, source.folds, most=source.schema.n_free // 2)
    effects = effects_of(source, spec, estimate.index, estimate.coef)
    return replace(estimate, effects=effects)


def _alternate(source: Source, spec: MetaSpec) -> tuple[MetaEstimate, GramPool | RowsPool]:
    """Also gives the last whitened loss."""
    schema, spread = source.schema, source.spread
    factor, n_tasks = inverse_scale(spread, spec.standardize), len(schema.sizes)
    sample = np.zeros(n_tasks, dtype=bool)
    sample[np.linspace(0, n_tasks - 1, min(n_tasks, _MOST_TASKS)).astype(int)] = True
    index = schema.keep[~spread.constant[schema.keep]]
    # Correlations change little of what is selected, and would be fitted in every round.
    meanwhile = replace(spec, slopes="each") if spec.slopes == "correlated" else spec
    pools: list[GramPool | RowsPool] = []

    def variances(index: Ints, coef: Floats) -> tuple[Effects, Variances]:
        if len(index) + 2 >= schema.n:
            raise DataError(
                f"{len(index):,} selected predictors leave no row to estimate the random effects from. "
                'Use a larger lam, or intercept="task".'
            )
        effects = effects_of(source, meanwhile, index, coef)
        if isinstance(source, InMemory) and schema.is_tied:
            found = source.variances(index, effects)
            working = Working(
                source.design, source.design.y, source.design.weights, effects.columns(source.design), found
            )
            hidden = hidden_by_variances(working, index, spread.candidates(schema.keep))
            return effects, source.variances(np.union1d(index, hidden), effects) if len(hidden) else found
        sums, pattern, rough = source.sums(index, effects, sample), effects.pattern, n_tasks >= _ROUGH_FROM
        relative = rough_covariance(sums, pattern) if rough else solve_sums(sums, pattern).relative_covariance
        return effects, Variances((relative,))

    def selection(given: tuple[Effects, Variances]) -> tuple[Ints, MetaEstimate]:
        pools.clear()  # the last round's may be as large as the design
        pools.append(restandardised(source.pool(*given, factor), spread))
        estimate = select(schema, spec, pools[0], spread, None)[0]
        return estimate.index, estimate

    first = variances(index, np.ones(len(index)))
    last = alternate(index, first, selection, lambda each: variances(each.support, each.found.coef), _ROUNDS)
    if last.settled and meanwhile is spec and not schema.is_tied:
        return replace(last.found, effects=last.given[0], covariance=last.given[1].groupings[0]), pools[0]
    return replace(last.found, effects=effects_of(source, spec, last.support, last.found.coef)), pools[0]


def hidden_by_variances(working: Working, support: Ints, candidates: Bools, gamma: float = EBIC_GAMMA) -> Ints:
    """With several groupings, the predictors of their levels that should be tried beside the ``support``."""
    design, schema, found = working.design, working.design.schema, [support[:0]]
    ebic, y = Ebic(schema.n_free, int(candidates.sum()), gamma), working.without_level(working.response.copy())
    for k, levels in enumerate(schema.groupings if schema.others else ()):
        own = np.setdiff1d(np.flatnonzero(candidates & (design.homes == k)), support)
        outer = [schema.groupings[b].count for a, b in schema.nesting if a == k]
        if len(own):
            columns, fitted = (working.without_level(working.columns(index)) for index in (own, support))
            free = levels.count - max([1, *outer]) - int((design.homes[support] == k).sum())
            found.append(own[hidden_terms(columns, fitted, y, free, ebic)])
    return np.concatenate(found)


def effects_of(source: Source, spec: MetaSpec, index: Ints, coef: Floats) -> Effects:
    """Unless the formula names the slopes that vary, all of the support's do that can."""
    schema, spread, base = source.schema, source.spread, Effects.of(source.schema)
    if base.named or not schema.intercept.present:
        return base
    if spec.slopes == "shared" and fits_the_noise(schema, spec, index):
        return base  # so many slopes could not be told from the noise
    moves = source.within(index) > 1e-12 * schema.n * spread.sd[index] ** 2
    varies = np.flatnonzero(moves & ~fixed_slopes(schema, spec)[index])
    ranked = varies[np.argsort(-np.abs(coef * spread.sd[index])[varies], kind="stable")]
    return base.with_slopes(index[ranked], spread, spec.slopes, schema)


def restandardised(pool: GramPool | RowsPool, spread: Spread) -> GramPool | RowsPool:
    """With each column as large as it was before whitening.

    Whitening shrinks the columns whose slopes vary, and those that are constant within tasks. At their old scale
    the penalty would bear harder on them, and a predictor would leave for having been selected. The response
    grows as the typical column does, so that a λ means about what it does without whitening.
    """
    sizes = pool.column_sizes()
    stretch = np.divide(spread.free * pool.factor, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    typical = float(np.median(stretch[stretch > 0])) if stretch.any() else 1.0
    return pool.stretched(typical, stretch / typical)


def task_chunks(design: Design, folds: Ints) -> list[tuple[int, Ints]]:
    """The rows of a few whole tasks of one fold at a time, since ``part_sums`` copies them. ``folds`` are by row."""
    sizes = np.bincount(design.tasks)
    run = (np.cumsum(sizes) - sizes) // max(1, CHUNK_CELLS // max(1, design.X.shape[1]))
    keys = folds * (run[-1] + 1) + run[design.tasks]
    order = np.argsort(keys, kind="stable")
    return [(int(folds[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)]


def part_sums(design: Design, rows: Ints, index: Ints, effects: Effects) -> tuple[Ints, TaskSums]:
    """The tasks of some ``rows``, and their sums of the column of ones, the columns ``index`` and y."""
    own, tasks = np.unique(design.tasks[rows], return_inverse=True)
    whole, has_level = Cases(design.X, design.index, Z=design.Z), design.schema.intercept.present
    if len(used := np.union1d(index, effects.slopes)) < design.X.shape[1]:  # the other columns need no copy
        whole, index = replace(whole, X=design.X.T[used].T), np.searchsorted(used, index)
        effects = replace(effects, slopes=np.searchsorted(used, effects.slopes))
    cases = whole.cases_at(rows)
    X, Z = fixed_columns(cases, index, has_level), effects.columns(cases)
    return own, task_sums(X, Z, design.y[rows], tasks, len(own), design.weights[rows], centre=has_level)


def gram_pool(
    pieces: Iterable[tuple[int, TaskSums]], source: Source, relative_covariance: Floats, factor: Floats
) -> GramPool:
    """From sums of all the columns. Each piece comes with its fold, and holds whole tasks."""
    root, has_level = covariance_root(relative_covariance), source.schema.intercept.present
    n_folds, width = 1 if source.folds is None else source.folds.count + 1, len(factor) + 1 + has_level
    grams, sizes, origin = np.zeros((n_folds, width, width)), np.zeros(n_folds), None
    for fold, sums in pieces:
        heads = sums.whitened(root)[1]
        origin = sums.shift if origin is None else origin
        move = np.eye(width)
        move[0] += sums.shift - origin
        grams[fold] += move.T @ (sums.within + heads.T @ heads) @ move
        sizes[fold] += sums.n_rows
    if has_level:
        total = grams.sum(axis=0)
        rest = np.vstack([-total[0, 1:] / total[0, 0], np.eye(width - 1)])
        grams = rest.T @ grams @ rest
    return GramPool(grams, sizes, factor)


def level_sums(cells: Sums, sizes: Ints) -> list[tuple[int, TaskSums]]:
    """For a random intercept alone, ``gram_pool``'s pieces need no pass: each cell is a whole task."""
    pieces, origin = [], cells.means[0]
    for fold in np.unique(cells.fold):
        own = np.flatnonzero(cells.fold == fold)
        root, heads = np.sqrt(cells.weight[own, None]), np.ones((len(own), len(origin) + 1))
        np.subtract(cells.means if len(own) == len(sizes) else cells.means[own], origin, out=heads[:, 1:])
        heads *= root
        within, shift = np.pad(cells.within[fold], (1, 0)), np.append(0.0, origin)
        pieces.append(
            (int(fold), TaskSums(root, heads, np.arange(len(own) + 1), within, shift, int(sizes[own].sum()), 0.0))
        )
    return pieces


class InMemory:
    """A ``Source``: by sums where predictors are few and folds hold whole tasks, and otherwise by rows."""

    def __init__(self, design: Design, spread: Spread, folds: Folds | None, cells: Sums | None = None) -> None:
        self.cells = cells
        self.design, self.schema, self.spread, self.folds = design, design.schema, spread, folds

    def within(self, index: Ints) -> Floats:
        design = self.design
        return group_moments(design.X[:, index], design.tasks, design.weights, len(self.schema.sizes))[1]

    def sums(self, index: Ints, effects: Effects, tasks: Bools) -> TaskSums:
        return part_sums(self.design, np.flatnonzero(tasks[self.design.tasks]), index, effects)[1]

    def pool(self, effects: Effects, variances: Variances, factor: Floats) -> GramPool | RowsPool:
        design, everything = self.design, np.arange(len(factor))
        if by_sums(design) and not self.schema.is_tied and (self.folds is None or self.folds.kind == "tasks"):
            if self.cells is not None and effects.is_level and self.schema.intercept.present:
                return gram_pool(level_sums(self.cells, self.schema.sizes), self, variances.groupings[0], factor)
            pieces = ((fold, part_sums(design, rows, everything, effects)[1]) for fold, rows in self._chunks)
            return gram_pool(pieces, self, variances.groupings[0], factor)
        working = Working(design, design.y, design.weights, effects.columns(design), variances)
        return rows_pool(working, factor, fold_of_rows(self.folds, design.tasks))

    def variances(self, index: Ints, effects: Effects) -> Variances:
        """Of several groupings, or with a noise of its own, which the tasks' sums do not hold."""
        rows = replace(rows_on(self.design, index, effects.columns(self.design)), weights=self.design.weights)
        return variances_of(solve_mixed(rows, self.schema.distribution, effects.pattern))

    @lazy
    def _chunks(self) -> list[tuple[int, Ints]]:
        return task_chunks(self.design, fold_of_rows(self.folds, self.design.tasks))


def rows_pool(working: Working, factor: Floats, folds: Ints) -> RowsPool:
    """Whitened rows are independent, so any folds of them will do."""
    X = working.without_level(working.columns(np.arange(len(factor))))
    y = working.without_level(working.response.copy())
    return RowsPool(X, y, working.tasks, folds, np.ones(len(y)), Intercept.NONE, factor)


def whitened_loss(working: Working, factor: Floats) -> Quadratic:
    """Of all the rows. With few predictors it holds their sums alone, which spares the Lasso its copies."""
    pool = rows_pool(working, factor, np.zeros_like(working.tasks))
    if not by_sums(working.design):
        return pool.loss()
    X, y, n = pool.X, pool.y, len(pool.y)
    return GramLoss(X.T @ X * np.outer(factor, factor / n), y @ X * factor / n, float(y @ y) / n)
