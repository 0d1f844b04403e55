"""How a summary speaks of a binary or count response."""

from typing import Any

import numpy as np

from metareg._types import Floats
from metareg._words import clip, listing, number, ratio
from metareg.design.formula.response import is_cbind
from metareg.design.schema import Schema
from metareg.design.syntax import Node, parse_expression, spell
from metareg.design.table.values import key
from metareg.families import Family
from metareg.report.wording import Worded, advised

# Beyond these coefficients, one unit is too small or too large a step for its ratio to be read.
_LEAST_STEP, _LARGEST_STEP = 0.01, 10


def response_name(schema: Schema) -> str:
    """Of successes and failures, the successes."""
    recipe = schema.recipe
    node = parse_expression(recipe.response.text)
    if is_cbind(node):
        return clip(_plain(node.children[0]), 40)
    return clip(recipe.response_name if node.kind == "column" else _plain(node), 40)


def _plain(node: Node) -> str:
    return node.value if node.kind == "column" else spell(node).removeprefix("np.")


def model_name(family: Family) -> str:
    """As in "a logistic regression"."""
    return family.title


def ratio_name(family: Family) -> str | None:
    """What an exponentiated coefficient is; None for a Gaussian response."""
    return None if family.linear else f"{family.mean_name} ratio"


def scale_name(family: Family) -> str | None:
    """What the linear predictor is; None for a Gaussian response."""
    return None if family.linear else f"log {family.mean_name}"


def as_ratios(family: Family, coefficients: Floats) -> Floats:
    """Coefficients or their limits as they are quoted: exponentiated, unless the response is Gaussian."""
    if ratio_name(family) is None:
        return coefficients
    with np.errstate(over="ignore"):
        return np.exp(coefficients)


def quoted(family: Family, coefficients: Any) -> list[str]:
    """``as_ratios`` as text. A ratio near 1 keeps two digits of its distance from 1, which is all that it says."""
    values = as_ratios(family, np.asarray(coefficients, dtype=float))
    return list(map(number if family.linear else ratio, values))


def effect(family: Family, estimate: float, lower: float, upper: float, is_level: bool = False) -> str:
    """One coefficient in a sentence: "odds ratio 1.52, 95% limits 1.10 to 2.09", for a unit in which that reads."""
    unit = 1.0
    if not family.linear and not is_level and estimate and not _LEAST_STEP <= abs(estimate) <= _LARGEST_STEP:
        unit = 10.0 ** -np.ceil(np.log10(abs(estimate)))
    middle, low, high = quoted(family, unit * np.array([estimate, lower, upper]))
    text = f"{ratio_name(family) or ('difference' if is_level else 'slope')} {middle}"
    text += "" if unit == 1 else f" for {number(unit, 1)} units"
    return text if np.isnan(lower) else f"{text}, 95% limits {low} to {high}"


def no_limit(names: list[str], estimates: Floats) -> str:
    """A headline's clause on the predictors that separate the response."""
    side = "upper " if (estimates > 0).all() else "lower " if (estimates < 0).all() else ""
    return f"the effect of {listing(names, 5)} has no finite estimate, and no {side}limit."


def outcome(schema: Schema, family: Family) -> str:
    """What rises when a prediction does. It takes a singular verb."""
    name, levels = response_name(schema), schema.recipe.response.levels
    if levels is not None:
        return f"the chance that {name} is {clip(levels[1], 30)}"
    if family.has_trials:
        return f"the chance of {name}"
    return name if family.linear else f"the {family.mean_name} of {name}"


def linear_name(schema: Schema, family: Family) -> str:
    """What a coefficient is a change in."""
    name = response_name(schema)
    return name if scale_name(family) is None else f"the {scale_name(family)} of {name}"


def response_facts(schema: Schema, family: Family) -> list[tuple[str, str]]:
    """The Data section's line on a response that is not plainly a measurement."""
    recipe, coding = schema.recipe, ""
    two_levels = recipe.classes is not None and recipe.class_values == (0, 1)
    if recipe.classes is not None and two_levels:
        zero, one = (clip(key(level), 30) for level in recipe.classes)
        coding = "" if (zero, one) == ("0", "1") else f": {one} is 1 and {zero} is 0"
    if family.linear:
        return [("Response", f"two levels, fitted by least squares{coding}")] if two_levels else []
    if is_cbind(node := parse_expression(recipe.response.text)):
        successes, failures = (clip(_plain(child), 30) for child in node.children)
        coding = f": {successes} counts the successes, and {failures} the failures"
    if family.has_trials:
        return [("Response", f"binomial, with the logit link{coding}")]
    return [("Response", f"{'counts' if family.counts else 'positive'}, {model_name(family)} with the log link")]


def common_prediction_facts(family: Family) -> list[tuple[str, str]]:
    """For a model whose tasks have levels of their own. Nothing for a Gaussian response, where the two agree."""
    if family.linear:
        return []
    average = "nearer to one half" if family.has_trials else "higher"
    text = (
        f"{ratio_name(family)}s and common predictions are for a typical task, one at the middle level; the average"
        f" prediction over tasks is {average}"
    )
    return [("Typical task", text)]


def separation_note(names: list[str]) -> Worded:
    return advised(
        f"The response is separated by {listing(names)}: some values go with one outcome alone, so the data limit"
        " the effect on one side only. Its estimate is held finite, and should not be quoted.",
        "Merge rare levels, or leave the predictor out with . - name.",
    )


def overdispersion_note(family: Family, dispersion: float, allowed_for: bool) -> Worded:
    model = "Poisson" if family.name == "poisson" else "binomial"
    text = f"The response's variance is {number(dispersion, 2)} times what a {model} model allows (overdispersion)."
    text += " The errors shown are too small."
    if allowed_for:  # this is not Pearson's figure, which the summary gives as the dispersion
        text = (
            f"The response varies more than a {model} model allows (overdispersion). The errors shown allow for that."
            f" It makes a slope's variance {number(dispersion, 2)} times the model's, which differs from Pearson's"
            " dispersion because rows count by what they tell of a slope."
        )
    return advised(text, 'family="negative_binomial" models it.' if family.name == "poisson" else "")
