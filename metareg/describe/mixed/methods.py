"""The sentences of a Methods paragraph that let a reader write the model down again."""

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing
from metareg.describe.sections.common import keeps_all
from metareg.describe.sections.groupings import relations
from metareg.describe.sections.terms import term_names
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.readable import readable_columns, readable_random
from metareg.design.schema import Schema
from metareg.models.fitted import Fitted, PenalisedFitted
from metareg.models.spec import Call

_MOST_NAMED = 30
CORRECTION = (
    "P-values of the terms are not adjusted for their number; the finding says where Holm's correction would change it."
)


def model_sentences(fit: Fitted, call: Call) -> str:
    """The predictors, the groupings beside the task, the noise, and the formula."""
    formula = f"In R's notation the formula was {clip(call.formula, 400)}."
    return " ".join([*_predictors(fit), *_groupings(fit.schema), *_noise(fit), formula])


def _predictors(fit: Fitted) -> list[str]:
    schema, index = fit.schema, fit.common[0]
    selects = isinstance(fit, PenalisedFitted) and not keeps_all(schema)
    if not len(index):
        return ["No predictor was selected."] if selects else []
    names = term_names(schema, index, whole=not selects)
    subject = "predictor in the final model" if selects else "predictor"
    subject = f"{subject} was" if len(names) == 1 else f"{subject.replace('predictor', 'predictors')} were"
    return [f"The {subject} {listing(names, _MOST_NAMED)}.", *_references(schema, index)]


def _references(schema: Schema, index: Ints) -> list[str]:
    if not schema.recipe.products:
        return []
    columns = [column for column in readable_columns(schema, index) if column.reference is not None]
    pairs = {(column.term, column.reference) for column in columns}
    terms, counts = np.unique([term for term, _ in pairs], return_counts=True)
    one = set(terms[counts == 1])  # successive differences have no one reference
    texts = list(dict.fromkeys(f"{c.reference} for {c.term}" for c in columns if c.term in one))
    subject = "level was" if len(texts) == 1 else "levels were"
    return [f"The reference {subject} {listing(texts, _MOST_NAMED)}."] if texts else []


def _groupings(schema: Schema) -> list[str]:
    sentences = []
    for levels, terms in zip(schema.others, schema.recipe.others, strict=True):
        names = ["the intercept" if c.label == INTERCEPT else c.label for c in readable_random(terms)]
        tie = "" if len(names) == 1 else ", correlated" if max(terms.blocks) > 1 else ", independent"
        sentences.append(
            f"Normal random effects also varied between the {count(levels.count, 'level')} of {clip(levels.name, 30)}: "
            f"{listing(names, 8)}{tie}."
        )
    return [*sentences, f"Of the groupings, {relations(schema)}."] if sentences else []


def _noise(fit: Fitted) -> list[str]:
    schema, family = fit.schema, fit.family
    if not family.linear:
        variance = f", and a variance of {family.variance_text}" if family.variance_text else ""
        return [f"The response was {_distribution(fit)}, with the {family.link_name} link{variance}."]
    if schema.recipe.noise is not None:
        terms = list(dict.fromkeys(column.term for column in readable_random(schema.recipe.noise)[1:]))
        spread = f"with the logarithm of their SD linear in {listing(terms, 8)}"
    elif fit.task_noise is not None:
        spread = "with a variance for each task"
    else:
        spread = "with one variance" + (", divided by each row's weight" if schema.roles.weights else "")
    if schema.roles.serial is None:
        return [f"Residuals were modelled as independent and normal, {spread}."]
    return [
        f"Residuals were modelled as normal, {spread}; within a task they correlated as ρ to the power of their gap in "
        f"{clip(schema.roles.serial, 30)} (first-order autoregression)."
    ]


def _distribution(fit: Fitted) -> str:
    return "binomial" if fit.family.has_trials else fit.family.title
