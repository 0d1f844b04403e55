"""The random part as tables: every SD and correlation, and every level's effects."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.schema import Schema
from metareg.mixed.model import MixedModel
from metareg.mixed.profiles import Likelihood
from metareg.mixed.rows import MixedRows
from metareg.mixed.variation import TaskVariation
from metareg.models.mixed.random_part import RandomPart
from metareg.noise import Noise

RESIDUAL = "Residual"
_NO_LIMITS = np.nan, np.nan


def variance_table(
    part: RandomPart, schema: Schema, variation: TaskVariation, model: MixedModel, rows: MixedRows | None
) -> pd.DataFrame:
    """``model`` is at the likelihood's maximum on the ``rows``. Without those, only the ``variation`` has limits."""
    table, level = [], variation.level
    for k, (levels, own) in enumerate(zip(schema.groupings, (variation, *variation.others), strict=True)):
        grouping = part.about(k, schema)
        for term, unit, *figures in zip(
            grouping.variance_names, grouping.units, own.sd, own.lower, own.upper, strict=True
        ):
            table.append((levels.name, term, *np.multiply(figures, unit)))
        likelihood = (
            None if rows is None or own.sd.size < 2 else Likelihood(model.about(k), rows.about(k, model.pattern))
        )
        table += [(levels.name, *row) for row in _correlations(grouping, likelihood, level)]
    if model.family.linear:
        likelihood = None if rows is None else Likelihood(model, rows)
        limits = np.exp(likelihood.rest_limits(0, level) if likelihood else _NO_LIMITS)
        table.append((RESIDUAL, "sd", model.sigma, *limits))
        if schema.roles.serial is not None:
            ends = likelihood.rest_limits(len(model.noise), level) if likelihood else _NO_LIMITS
            table.append((RESIDUAL, "rho", *rho_figures(schema, model.noise[-1], *ends)))
    return pd.DataFrame(table, columns=["group", "term", "estimate", "lower", "upper"])


def _correlations(part: RandomPart, likelihood: Likelihood | None, level: float) -> Iterator[tuple]:
    """One with an effect that does not vary is not defined."""
    covariance = part.model.covariance
    for block in part.model.pattern.slices:
        for a, b in combinations(range(block.start, block.stop), 2):
            term, scale = f"cor({part.names[a]}, {part.names[b]})", np.sqrt(covariance[a, a] * covariance[b, b])
            limits = likelihood.correlation_limits(a, b, level) if likelihood and scale else _NO_LIMITS
            estimate = np.clip(covariance[a, b] / scale, -1, 1) if scale else np.nan
            yield term, estimate, np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)


def rho_figures(schema: Schema, best: float, lower: float, upper: float) -> Floats:
    """The correlation at a gap of 1 in the data's units, for a value of its parameter and for limits on that."""
    coding = schema.noise
    assert coding is not None
    values = np.array([best, lower, upper])
    if not coding.signed:  # the parameter's sign means nothing
        values = np.array(
            [abs(best), max(min(lower * np.copysign(1, best), upper * np.copysign(1, best)), 0), max(-lower, upper)]
        )
    noise = Noise(np.empty((0, 0)), signed=coding.signed)
    return np.array([noise.rho(value[None]) ** (1 / coding.unit) for value in values])


def noise_table(schema: Schema, model: MixedModel, level: float = 0.95) -> pd.DataFrame | None:
    """The noise formula's coefficients, for the log of the SD. The intercept has no error."""
    if schema.recipe.noise is None or schema.noise is None:
        return None
    centre = schema.noise.centre
    coef, error = model.noise[: len(centre)], np.linalg.norm(model.noise_root[: len(centre)], axis=1)
    estimate, error = np.append(np.log(model.sigma) - centre @ coef, coef), np.append(np.nan, error)
    half = error * scipy.special.ndtri((1 + level) / 2)
    figures = {"estimate": estimate, "std_error": error, "lower": estimate - half, "upper": estimate + half}
    return pd.DataFrame(figures, schema.recipe.noise.names.copy())


def effects_table(part: RandomPart, schema: Schema, k: int, level: float) -> pd.DataFrame:
    """Of grouping ``k``. As lme4's, the errors take the fixed effects and the variances as known."""
    levels, part = schema.groupings[k], part.about(k, schema)
    order = np.argsort([name != INTERCEPT for name in part.names], kind="stable")
    estimate, error = part.effects[:, order], part.errors(np.arange(len(levels.labels)))[:, order]
    half = error * scipy.special.ndtri((1 + level) / 2)
    figures = {"estimate": estimate, "std_error": error, "lower": estimate - half, "upper": estimate + half}
    names = {"group": levels.name, "level": levels.labels.repeat(len(order))}
    terms = np.tile(np.array(part.names, dtype=object)[order], len(levels.labels))
    return pd.DataFrame({**names, "term": terms, **{name: values.ravel() for name, values in figures.items()}})
