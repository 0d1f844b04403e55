"""How a formula's terms stand to each other, which decides how each is tested and worded."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Ints
from metareg.design.formula.evaluate import columns_in
from metareg.design.schema import Schema
from metareg.design.syntax import parse_expression, quote


@dataclass(frozen=True, eq=False)
class Term:
    columns: Ints  # of the design
    sources: frozenset[str]  # the columns of the data that it reads
    relatives: list[Any]  # the other terms that read any of the same columns of the data
    above: list[Any]  # of those, the interactions that hold all its variables
    is_level: bool  # a factor in place of the intercept, whose test is of all means against zero


def terms_of(schema: Schema) -> dict[Any, Term]:
    """By name, in the formula's order."""
    recipe, columns = schema.recipe, defaultdict(list)
    variables: dict[Any, set[str]] = defaultdict(set)
    for at, name in enumerate(schema.terms):
        columns[name].append(at)
    for product in recipe.products:
        variables[product.term].update(recipe.variables[at].text for at in product.variables)
    plain = {name for name in columns if name not in variables}
    sources = {name: {str(name)} for name in plain}
    for name, texts in variables.items():
        sources[name] = {source for text in texts for source in columns_in(parse_expression(text))}
    variables.update({name: {quote(str(name))} for name in plain})
    levels = {
        product.term
        for product in recipe.products
        if all(product.full) and all(recipe.variables[at].levels for at in product.variables)
    }
    readers = defaultdict(list)
    for name in columns:
        for source in sources[name]:
            readers[source].append(name)
    terms = {}
    for name, own in columns.items():
        relatives = list(
            {other: None for source in sorted(sources[name]) for other in readers[source] if other != name}
        )
        above = [other for other in relatives if variables[name] < variables[other]]
        terms[name] = Term(
            np.array(own), frozenset(sources[name]), relatives, above, name in levels and not schema.intercept.present
        )
    return terms
