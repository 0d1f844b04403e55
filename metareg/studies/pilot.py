"""The inputs of ``plan`` that a pilot's fit supplies."""

import math
from typing import Any

import numpy as np

from metareg._types import Floats
from metareg.errors import OptionError
from metareg.intercepts import Intercept
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.models.mixed.random_part import INTERCEPT
from metareg.results.members.predictor import model_of
from metareg.results.selecting import SparseFit


def read_pilot(pilot: Any) -> dict[str, Any]:
    """As keywords of ``plan``. Effects are for one SD of a predictor, in the part that the intercepts leave."""
    if not isinstance(pilot, SparseFit):
        raise OptionError(f"pilot must be a fit from fit_meta or fit_group, not a {type(pilot).__name__}.")
    fit = model_of(pilot)
    if fit.schema.is_tied:
        raise OptionError(
            "plan simulates independent tasks with independent, equally noisy rows, and this pilot has a second "
            "grouping, a noise formula or serial. The nearest is pilot.simulate(), which draws new responses."
        )
    inputs: dict[str, Any] = {"p": int(fit.candidates.sum()), "family": fit.schema.family}
    if not fit.schema.has_trials:  # a simulated row is one trial
        inputs["rows_per_task"] = max(2, round(float(np.median(fit.schema.sizes))))
    if isinstance(fit, LikelihoodFitted):
        inputs |= _from_likelihood(fit)
        variances = np.nan_to_num(fit.term_figures()["task_sd"]) ** 2
    elif not fit.schema.distribution.linear or fit.schema.intercept.random:
        raise OptionError("A pilot with random intercepts, or a binary one, must be a fit from fit_meta.")
    else:
        inputs |= {"noise": math.sqrt(fit.variation.noise), "intercept_sd": math.sqrt(fit.variation.variances[0])}
        variances = fit.variation.variances[1:]
    selected = np.isin(fit.common[0], fit.selected)
    if not selected.any():
        return inputs
    size = fit.spread.free[fit.selected]
    return inputs | {
        "k": int(selected.sum()),
        "effect": float(np.abs(fit.refit.estimate[selected] * size).min()),
        "task_sd": float(np.sqrt(np.mean(variances[selected] * size**2))),
    }


def _from_likelihood(fit: LikelihoodFitted) -> dict[str, Any]:
    schema, family = fit.schema, fit.family
    if family.counts and fit.overdispersion > 1:
        raise OptionError(
            "The pilot's counts are overdispersed, so a Poisson plan would be too small. Refit it with "
            'family="negative_binomial".'
        )
    intercept = Intercept.COMMON if schema.intercept is Intercept.NONE else schema.intercept
    inputs: dict[str, Any] = {"intercept": intercept.value}
    if INTERCEPT in fit.part.names:
        centre = _random_means(fit)
        inputs["intercept_sd"] = math.sqrt(max(float(centre @ fit.part.covariance @ centre), 0.0))
    if family.linear:
        return inputs | {"noise": fit.mixed.sigma / math.sqrt(schema.mean_weight)}
    if not schema.recipe.offsets:
        level = fit.common_intercept + float(fit.spread.mean[fit.common[0]] @ fit.common[1])
    else:
        level = float(np.average(fit.link(fit.design, None), weights=fit.design.weights))
    inputs["baseline"] = float(family.inverse(np.array(level)))
    return inputs | ({"theta": family.size} if family.size else {})


def _random_means(fit: LikelihoodFitted) -> Floats:
    """The means of the random effects' columns, where a task's level is taken."""
    means = {INTERCEPT: 1.0} | dict(zip(map(str, fit.schema.names), fit.spread.mean, strict=True))
    if all(name in means for name in fit.part.names):
        return np.array([means[name] for name in fit.part.names])
    return np.average(fit.design.Z, axis=0, weights=fit.design.weights)
