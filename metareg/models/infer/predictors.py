"""A test of every predictor of a ``fit_meta`` model, on the least-squares problem that the fit comes down to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._moments import group_moments
from metareg._runtime import Runner, checkpoint
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, suggestion
from metareg.design.schema import Schema
from metareg.errors import LimitError, OptionError
from metareg.inference.double_selection.controls import Answer, DoubleSelection, Question, UnitColumns, controls_all
from metareg.inference.double_selection.regressions import Regression
from metareg.inference.refit import ONE_TASK_SHARE, share_df, t_tail
from metareg.mixed.joint import JointTest
from metareg.models.infer.in_sample import FIGURES, tests_in_sample
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.in_sample import why_not_in_sample
from metareg.models.meta.likelihood import FreeLevelsFitted, LikelihoodFitted
from metareg.models.pooling import term_blocks
from metareg.models.working import Working
from metareg.solvers.free_terms import inverse_root
from metareg.solvers.mixed.covariance import Variances

MAX_TESTS = 5_000
MAX_WORK = 2e11  # rows times predictors times tests: under a minute on one core
CONSTANT, COLLINEAR, ONE_TASK = "constant", "collinear with other predictors", "rests on one task"
WITHIN_CONSTANT, FEW_TASKS = "constant within tasks", "too few tasks for its columns"
SEPARATES, EXACT = "separates the response", "no residual variation"
# Free intercepts bias a binary or count model's slopes by about one part in a task's rows.
_ROWS_FOR_FREE_LEVELS = 20
# A unit response with less than this square left is fitted exactly.
_EXACT = 1e-20
# With more slopes than this a task's rows are all about as noisy, and whitening would cost time for no gain.
_MOST_SLOPES = 50
_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Tests:
    """One response's tests, before the false discovery rate ties them together."""

    table: pd.DataFrame
    """term, estimate, std_error, df, p_value, selected, reason, columns (their number), first (of those), sd."""
    controls_all: bool
    doubts: dict[str, list[Any]]
    """The ways in which the data are beyond the method, each with the terms concerned if not all are."""
    not_in_sample: str
    """Why the table's figures for the tasks at hand are missing, if they are."""


def check_size(schema: Schema, tests: int, responses: int = 1) -> None:
    p = len(schema.names)
    most = min(MAX_TESTS, int(MAX_WORK / (schema.n * p * responses)))
    if tests > max(most, 1):
        each = f" for each of {responses:,} responses" if responses > 1 else ""
        raise LimitError(
            f"With {schema.n:,} rows and {p:,} predictors, infer() tests at most {max(most, 1):,} of them{each}, not "
            f"{tests:,}. Name the ones to test with terms=; the others still serve as controls."
        )


def _questions(fit: MetaFitted, terms: Sequence[str] | None) -> tuple[list[Any], list[Question]]:
    """In the design's order. A term's other columns and its margins are controls, unless they are too many."""
    schema, none = fit.schema, np.empty(0, dtype=np.intp)
    labels, owners = schema.names.tolist(), schema.terms.tolist()
    asked: dict[int, tuple[Any, Question]] = {j: (name, Question(np.array([j]), none)) for j, name in enumerate(labels)}
    for block in term_blocks(schema):
        related = np.concatenate([block.columns, block.margins])
        related = related if 4 * len(related) <= schema.n_free else none
        for j in block.columns:
            asked[j] = labels[j], Question(np.array([j]), related)
            if fit.spec.select == "terms":
                del asked[j]
        if fit.spec.select == "terms":
            asked[block.columns[0]] = owners[block.columns[0]], Question(block.columns, related)
    found = [asked[j] for j in sorted(asked)]
    if terms is not None:
        known = list(dict.fromkeys(map(str, [*labels, *owners])))
        for name in sorted(set(terms).difference(known)):
            raise OptionError(f"terms names {clip(name)!r}, which is not a predictor.{suggestion(name, known)}")
        named = schema.names.astype(str).isin(terms) | schema.terms.astype(str).isin(terms)
        found = [pair for pair in found if named[pair[1].tested].any()]
    return [name for name, _ in found], [question for _, question in found]


def run_tests(fit: MetaFitted, terms: Sequence[str] | None, errors: str, runner: Runner, responses: int = 1) -> Tests:
    if not fit.has_rows:
        raise OptionError(
            "infer() needs the training rows, and the fit holds none: it was saved with data=False, or fitted to a "
            "Dask DataFrame. Fit again to rows in memory, as with update(data=...)."
        )
    names, questions = _questions(fit, terms)
    check_size(fit.schema, sum(len(each.tested) for each in questions), responses)
    rows = _Rows(fit, errors)
    usable = rows.problem.usable
    asked = [Question(each.tested[usable[each.tested]], each.related) for each in questions]
    selection = DoubleSelection(rows.problem, rows.known, [each for each in asked if len(each.tested)], runner)
    answers = iter(selection.answers([rows.units_of(each.tested) for each in selection.questions]))
    found = [next(answers) if len(each.tested) else None for each in asked]
    tests = [rows.test(each.tested, answer, errors) for each, answer in zip(questions, found, strict=True)]
    table = pd.DataFrame(tests, columns=["estimate", "std_error", "df", "p_value", "reason"])
    single = table["estimate"].notna()
    table.loc[single, "p_value"] = t_tail(*table.loc[single, ["estimate", "std_error", "df"]].to_numpy().T)
    selected = np.isin(np.arange(len(usable)), fit.common[0])
    table = table.assign(
        term=pd.Series(names, dtype=object),
        selected=[selected[each.tested].any() for each in questions],
        columns=[len(each.tested) for each in questions],
        first=(first := [each.tested[0] for each in questions]),
        sd=fit.spread.sd[first],
    )
    lacking = why_not_in_sample(fit)
    table[FIGURES] = np.nan if lacking else tests_in_sample(fit, selection, asked)
    crowded = [name for name, answer in zip(names, found, strict=True) if answer is not None and answer.crowded]
    return Tests(table, selection.controls_all, _doubts(fit, selection, crowded), lacking)


def _doubts(fit: MetaFitted, selection: DoubleSelection, crowded: list[Any]) -> dict[str, list[Any]]:
    schema, problem = fit.schema, selection.problem
    doubts: dict[str, list[Any]] = {}
    if selection.crowded or 2 * len(selection.shared) > problem.free_rows:
        doubts["dense"] = []
    if crowded:
        doubts["crowded"] = crowded
    between = problem.usable & problem.between
    picked = between[selection.shared]
    if fit.random is None and not selection.controls_all and 0 < picked.sum() < between.sum():
        doubts["levels"] = []
    if isinstance(fit, FreeLevelsFitted) and np.median(schema.sizes) < _ROWS_FOR_FREE_LEVELS:
        doubts["free levels"] = []
    if isinstance(fit, LikelihoodFitted) and len(fit.confounded):
        doubts["confounded"] = schema.names[fit.common[0][fit.confounded]].tolist()
    if fit.omitted is not None:
        doubts["omitted"] = [fit.omitted]
    if not fit.solved.converged:
        doubts["not converged"] = []
    return doubts


def _with_task_slopes(fit: MetaFitted) -> Working:
    """A least-squares fit's rows, whitened for the support's task slopes as those of a mixed model are.

    Errors between tasks hold under any weighting, and this one is the more efficient.
    """
    if not 0 < len(fit.common[0]) <= _MOST_SLOPES or not fit.variation.has_slope.any():
        return fit.working
    design, variation, intercept = fit.design, fit.variation, fit.schema.intercept
    index = fit.common[0][variation.has_slope]
    X, sd = design.X[:, index], fit.spread.sd[index]
    Z = (X - intercept.centres(X, design.tasks, design.weights)[intercept.groups(design.tasks)]) / sd
    shared = np.mean(variation.variances[1:][variation.has_slope] * sd**2) / variation.noise
    return replace(fit.working, Z=Z, variances=Variances((shared * np.eye(len(index)),)))


class _Rows:
    """The fit's working rows as a UnitColumns, and the way back from its answers to the data's units."""

    def __init__(self, fit: MetaFitted, errors: str) -> None:
        self.fit, working, schema = fit, fit.working, fit.schema
        # Other rules take predictors that merely fit the noise, which as controls would make the errors too small.
        self.known = fit.common[0] if fit.spec.lam == "auto" else schema.keep
        self.free_rows = schema.n - schema.intercept.count(len(schema.sizes))
        self.homes = np.full(len(schema.names), -1) if schema.intercept.by_task else fit.design.homes
        observations = np.array([*(each.count for each in schema.groupings), 0])[self.homes]
        whole = controls_all(~fit.spread.constant, observations, self.known, self.free_rows)
        if errors == "task" and not whole and not isinstance(fit, LikelihoodFitted):
            working = _with_task_slopes(fit)
        units, p = fit.design.units, len(schema.names)
        order = np.argsort(units, kind="stable")
        X = np.empty((p + 1, schema.n))
        for start in range(0, p, _BLOCK):
            checkpoint()
            index = np.arange(start, min(start + _BLOCK, p))
            X[index] = working.without_level(working.columns(index)).T.take(order, axis=1)
        X[p] = working.without_level(working.response.copy())[order]
        self.length = np.sqrt(np.einsum("jn,jn->j", X, X))
        usable = ~fit.spread.constant & (self.length[:-1] > 0)
        X *= (np.append(usable, True) / np.where(self.length > 0, self.length, 1))[:, None]
        level = None if working.level is None else working.level[order]
        starts = np.append(0, np.cumsum(np.bincount(units)))
        self.problem = UnitColumns(X, level, starts, usable, observations, self.free_rows)
        self.crossed = {k: fit.design.codes[k][order] for k in schema.outermost if k != schema.unit}

    def units_of(self, columns: Ints) -> Ints | None:
        """For predictors of a grouping that is crossed with the units, its levels are what is left out."""
        home, nesting = int(self.homes[columns[0]]), self.fit.schema.nesting
        if home == self.fit.schema.unit or (home, self.fit.schema.unit) in nesting:
            return None
        return next((codes for k, codes in self.crossed.items() if k == home or (home, k) in nesting), None)

    @lazy
    def separated(self) -> Bools:
        fit, separated = self.fit, np.zeros(len(self.length) - 1, dtype=bool)
        if isinstance(fit, LikelihoodFitted):
            places = np.array(fit.mixed.separated, dtype=int) - fit.schema.intercept.present
            separated[fit.common[0][places[places >= 0]]] = True
        return separated

    @lazy
    def random_share(self) -> Floats:
        """For each column, the share of its information that the random effects take."""
        working, design = self.fit.working, self.fit.design
        if self.fit.random is None:
            return np.zeros(design.X.shape[1])
        whole = group_moments(design.X, np.zeros_like(design.tasks), working.weights, 1)[1]
        return np.clip(1 - self.length[:-1] ** 2 / np.where(whole > 0, whole, 1), 0, 1)

    def test(self, columns: Ints, answer: Answer | None, errors: str) -> tuple[float, float, float, float, str]:
        """The estimate, its error, df, the p-value of a joint test, and the reason if there is no test."""
        found = None if answer is None else answer.regression
        if answer is None or found is None or self.separated[columns].any():
            constant = CONSTANT if self.fit.spread.flat[columns].all() else WITHIN_CONSTANT
            reason = constant if answer is None else COLLINEAR if found is None else SEPARATES
            return np.nan, np.nan, np.nan, np.nan, reason
        found = self._allowing_for_weights(columns, found)
        unit = self.length[-1] / self.length[columns[0]] if len(columns) == 1 else np.nan
        estimate, q = found.estimate[0] * unit, len(found.estimate)
        if found.residual < _EXACT or found.rank - (self.problem.level is not None) >= self.free_rows:
            return estimate, np.nan, np.nan, np.nan, EXACT
        by_model = found.inverse * self._dispersion(columns, found)
        if errors == "model":
            covariances, df = [by_model], self._model_df(columns, found, answer.n_between)
        elif found.alone or found.shares.max() > ONE_TASK_SHARE:
            return estimate, np.nan, np.nan, np.nan, ONE_TASK
        else:
            df = float(share_df(np.array(found.concentration)))
            covariances = [
                found.moves.T
                @ found.moves
                * (1 - 1 / (len(found.moves) if self.fit.schema.others else self.n_informative))
            ]
            if self.discrete:  # where a rare value has seen only one outcome, the tasks agree by chance
                covariances.append(by_model)
        if len(columns) == 1:
            return estimate, float(np.sqrt(max(each[0, 0] for each in covariances))) * unit, df, np.nan, ""
        square = min(float(((found.estimate @ inverse_root(each)) ** 2).sum()) for each in covariances)
        if errors == "task":  # Hotelling's T²
            square, df = square * (df - q + 1) / df, df - q + 1
        if df < 1:
            return np.nan, np.nan, np.nan, np.nan, FEW_TASKS
        return np.nan, np.nan, df, JointTest(q, square / q, df).p_value, ""

    def _allowing_for_weights(self, columns: Ints, found: Regression) -> Regression:
        """Tasks' weights hold a slope near the one that they were measured about: its own, or 0 if it was left out."""
        if (noise := self.fit.task_noise) is None:
            return found
        steady = np.where(self.problem.between[columns], 1.0, noise.steadiness(columns))
        estimate = found.estimate / np.where(np.isin(columns, noise.index), 1.0, steady)
        inverse = found.inverse / np.sqrt(np.outer(steady, steady))
        return replace(found, estimate=estimate, moves=found.moves / steady, inverse=inverse)

    @lazy
    def n_informative(self) -> int:
        return int(self.fit.schema.intercept.informative(self.fit.schema.sizes).sum())

    @lazy
    def discrete(self) -> bool:
        return self.fit.family.discrete or self.fit.schema.recipe.classes is not None

    def _rows_left(self, found: Regression) -> int:
        return self.free_rows - found.rank + (self.problem.level is not None)

    def _dispersion(self, columns: Ints, found: Regression) -> float:
        """The variance of a row of the unit response."""
        if isinstance(self.fit, LikelihoodFitted) and not self.fit.schema.distribution.linear:
            # Overdispersion is the rows' own, and does not scale the part of the error that the tasks' levels make.
            levels = float((self.random_share * self.problem.between)[columns].min())
            return (levels + (1 - levels) * self.fit.overdispersion) / self.length[-1] ** 2
        return found.residual / self._rows_left(found)

    def _model_df(self, columns: Ints, found: Regression, n_between: int) -> float:
        """Satterthwaite's, for a variance whose random part is known from the tasks and the rest from the rows."""
        share = float(self.random_share[columns].max())
        levels = self.problem.observations[columns].max() or len(self.fit.schema.sizes)
        tasks_left = max(levels - 1 - n_between, 1)
        return 1 / (share**2 / tasks_left + (1 - share) ** 2 / self._rows_left(found))
