"""The mixed model without a penalty: its options, what it refuses, and its fit."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._checks import flag, one_of
from metareg._types import Ints
from metareg._words import clip, count
from metareg.design.arrays import Design
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.prepare import Request
from metareg.design.schema import Schema
from metareg.design.spread import check_reach
from metareg.errors import DataError, FormulaError, LimitError, OptionError
from metareg.groupings import Pattern, joined
from metareg.inference.task_rows import TaskRows
from metareg.mixed.fitting import fit_mixed_model, reduced
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedData, MixedRows
from metareg.models.fitted import Solved
from metareg.models.spec import Spec, option
from metareg.models.task_noise import TaskNoise, noise_on
from metareg.models.with_random import check_random_sizes, rows_on
from metareg.solvers.mixed.records import aliased_columns

# Each step costs the square of each of these. At the limits a fit to a thousand tasks takes minutes.
MAX_FIXED = 3_000
MAX_RANDOM = 50
MAX_COVARIANCES = 210  # those of 20 correlated effects
_MAX_CELLS = 10**8  # a p × p matrix for each covariance parameter: 800 MB
_REMOVED_BAR = re.compile(r"-\s*\([^()]*(\([^()]*\)[^()]*)*\|")


@dataclass(frozen=True, kw_only=True)
class MixedSpec(Spec):
    """The options of ``fit_mixed``."""

    reml: bool = option(True, flag)
    errors: str = option("model", one_of, choices=["model", "task"])

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        request = super().request(formula, header, task, intercept="random", allow_empty=True, **more)
        if not request.formula.bars and _REMOVED_BAR.search(formula):
            raise FormulaError(
                "The formula removes its last bar term, and fit_mixed always has a random part. fit.task_sd() tests "
                'that part; fit_meta(..., intercept="common", keep=".") fits the model without it.'
            )
        return request


@dataclass(frozen=True)
class MixedEstimate:
    """X is the column of ones, unless the formula removes it, and then every column of the design."""

    model: MixedModel

    @property
    def solved(self) -> Solved:
        return Solved(0.0, self.model.deviance, None, self.model.converged)


def random_names(schema: Schema) -> tuple[str, ...]:
    """The columns of Z. A formula without a bar term has a random intercept."""
    return (INTERCEPT,) if schema.random is None else tuple(map(str, schema.random.names))


def pattern_of(schema: Schema) -> Pattern:
    return Pattern((1,) if schema.random is None else schema.random.blocks)


def mixed_rows(design: Design) -> MixedRows:
    Z = np.ones((len(design.y), 1)) if design.Z is None else design.Z
    return rows_on(design, np.arange(len(design.schema.names)), Z)


def check_sizes(schema: Schema) -> None:
    """Refuse what the numbers of rows, tasks and columns rule out, before any work."""
    n, p, pattern = schema.n, len(schema.names) + schema.intercept.present, pattern_of(schema)
    check_random_sizes(schema, pattern)
    pattern = joined([pattern, *(Pattern(terms.blocks) for terms in schema.recipe.others)])[0]
    if p >= n:
        raise DataError(f"There are {p:,} fixed effects for {count(n, 'row')}. Use fewer, or select with fit_meta.")
    if p > MAX_FIXED or pattern.n_parameters * p * p > _MAX_CELLS:
        most = min(MAX_FIXED, int((_MAX_CELLS / pattern.n_parameters) ** 0.5))
        raise LimitError(
            f"With these random effects fit_mixed takes at most {most:,} fixed effects, and this formula has {p:,}. "
            "fit_meta selects among any number."
        )
    if pattern.n_columns > MAX_RANDOM or pattern.n_parameters > MAX_COVARIANCES:
        raise LimitError(
            f"fit_mixed takes at most {MAX_RANDOM} random effects a task, with {MAX_COVARIANCES} variances and "
            f"covariances; this formula has {pattern.n_columns:,}, with {pattern.n_parameters:,}. Use fewer, or ||."
        )


def mixed_noise(schema: Schema, rows_of: Callable[[Ints], TaskRows]) -> TaskNoise:
    """For ``noise="task"``: about every fixed effect, with the task's random slopes let vary."""
    check_sizes(schema)
    index = np.arange(len(schema.names))
    return noise_on(rows_of(index), index, schema, schema.names.astype(str).isin(random_names(schema)) * 1.0)


def _check_random_columns(data: MixedData, schema: Schema) -> None:
    groupings = [(data.Z, pattern_of(schema), random_names(schema))]
    if isinstance(data, MixedRows):
        groupings += [
            (each.Z, each.pattern, tuple(terms.names))
            for each, terms in zip(data.others, schema.recipe.others, strict=True)
        ]
    for Z, pattern, names in groupings:
        for block in pattern.slices:
            for j in np.flatnonzero(aliased_columns(Z[:, block].T @ Z[:, block])):
                raise DataError(
                    f"The random slope of {clip(names[block.start + j])} is constant, or a sum of the others in its "
                    "bar term, to within rounding. Leave it out, or centre it if it only lies far from zero."
                )


def fit_data(data: MixedData, schema: Schema, spec: MixedSpec) -> MixedEstimate:
    """From rows, or from the tasks' sums."""
    family = spec.distribution
    data = reduced(data, family)
    _check_random_columns(data, schema)
    return MixedEstimate(fit_mixed_model(data, family, pattern_of(schema), reml=spec.reml))


def solve(design: Design, spec: MixedSpec) -> MixedEstimate:
    if spec.errors == "task" and design.schema.is_crossed:
        raise OptionError(
            'errors="task" leaves out one independent group at a time, and crossed groupings tie all the rows '
            'together. Use errors="model".'
        )
    check_reach(np.maximum(design.X.max(axis=0), -design.X.min(axis=0)), design.schema.names)
    data = reduced(mixed_rows(design), spec.distribution)  # lets go of the rows' copy, where sums will do
    return fit_data(data, design.schema, spec)
