"""How a formula's terms stand to each other, which decides how each is tested and worded."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg.design.formula.contrasts import contrast_matrix
from metareg.design.formula.evaluate import columns_in
from metareg.design.schema import Schema
from metareg.design.syntax import parse_expression, quote
from metareg.mixed.joint import JointTest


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


@dataclass(frozen=True, eq=False)
class Effect:
    """All the terms of one variable, as x and I(x^2) are, or of one interaction of variables.

    Formulas that give the same model then have the same effects, however they spell it.
    """

    variables: tuple[frozenset[str], ...]  # for each that it crosses, the columns of the data that it reads
    factors: frozenset[str]  # those of these columns that it takes as categories
    terms: tuple[Any, ...]
    columns: Ints  # of the design
    above: Ints  # the columns of the effects that cross it with something more
    is_interaction: bool  # a test of how effects differ, as x:f is beside x; alone it tests every level's slope
    is_level: bool  # as a Term is
    moves_alone: bool  # no other effect reads its columns of the data, but for its interactions

    def is_under(self, other: "Effect") -> bool:
        return set(self.variables) < set(other.variables)


@dataclass(frozen=True)
class EffectTest:
    test: JointTest
    estimate: float  # of its first column, as without the effects above it


def effects_of(schema: Schema, terms: dict[Any, Term]) -> list[Effect]:
    """In the formula's order."""
    recipe = schema.recipe
    reads = [frozenset(columns_in(parse_expression(variable.text))) for variable in recipe.variables]
    crossed: dict[Any, dict[frozenset[str], None]] = defaultdict(dict)
    factors: dict[Any, set[str]] = defaultdict(set)
    uncontrasted = set()
    for product in reversed(recipe.products):  # a term's last product holds all of its variables
        crossed[product.term] |= dict.fromkeys(reads[at] for at in product.variables)
        factors[product.term].update(*(reads[at] for at in product.variables if recipe.variables[at].levels))
        if any(product.full):
            uncontrasted.add(product.term)
    groups = defaultdict(list)
    for name, term in terms.items():
        groups[frozenset(crossed.get(name, [term.sources]))].append(name)
    group_of = {name: key for key, names in groups.items() for name in names}
    effects = []
    for key, names in groups.items():
        others = [other for other in terms[names[0]].relatives if group_of[other] != key]
        above = [other for other in others if key < group_of[other]]
        effects.append(
            Effect(
                tuple(crossed.get(names[0], key)),
                frozenset().union(*(factors[name] for name in names)),
                tuple(names),
                np.concatenate([terms[name].columns for name in names]),
                np.array([at for name in above for at in terms[name].columns], dtype=int),
                len(key) > 1 and uncontrasted.isdisjoint(names),
                len(names) == 1 and terms[names[0]].is_level,
                len(key) == 1 and len(above) == len(others) and uncontrasted.isdisjoint(above),
            )
        )
    return effects


def level_differences(schema: Schema, effect: Effect) -> Floats:
    """For a factor that stands in for the intercept, weights on its columns that are all 0 if its levels are alike."""
    recipe = schema.recipe
    (product,) = (product for product in recipe.products if product.term == effect.terms[0])
    coding = np.ones((1, 1))
    for variable in (recipe.variables[at] for at in product.variables):
        own = contrast_matrix(variable.levels or (), variable.contrast, variable.reference, True).matrix
        coding = np.kron(own, coding)
    return coding[1:] - coding[0]
