"""A design's columns as people write them: ``sector: Catholic (vs Public)`` for ``sector[T.Catholic]``."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from metareg.design.formula.evaluate import FACTORS
from metareg.design.formula.recipe import RandomTerms, Recipe, Variable
from metareg.design.schema import Schema
from metareg.design.syntax import Node, parse_expression, spell

_TRENDS = {1: "linear", 2: "quadratic", 3: "cubic"}


@dataclass(frozen=True)
class Readable:
    """One column."""

    label: str
    term: str
    """Its term alone, such as ``sector`` or ``sector × ses``."""
    detail: str = ""
    """What tells it from the term's other columns, such as ``Catholic (vs Public)``; empty for a number."""
    place: int = 0
    """Among its term's columns, from 0. A term's columns are adjacent, in the order of its levels."""
    width: int = 1
    """How many columns the term has."""
    level: str | None = None
    reference: str | None = None
    """With ``level``, set only where the column compares one level of a lone factor with another."""


def readable_columns(schema: Schema, index: Iterable[int]) -> list[Readable]:
    """Of the design's columns ``index``."""
    recipe = schema.recipe
    starts = np.array([product.start for product in recipe.products], dtype=int)
    is_product = np.arange(len(recipe.names)) < len(recipe.names) - recipe.n_features
    is_product[recipe.plain_at] = False
    spans = _spans(recipe, is_product)
    columns = [int(at if schema.subset is None else schema.subset[at]) for at in index]
    numbers = dict(zip(columns, (np.searchsorted(starts, columns, "right") - 1).tolist(), strict=True))
    readers = {number: _reader(recipe, spans, number) for number in {numbers[at] for at in columns if is_product[at]}}
    return [
        readers[numbers[at]](at) if is_product[at] else Readable(str(recipe.names[at]), str(recipe.names[at]))
        for at in columns
    ]


def readable_random(random: RandomTerms) -> list[Readable]:
    """Of all of Z's columns."""
    spans = _spans(random, np.ones(len(random.names), dtype=bool))
    return [column for number, span in enumerate(spans) for column in map(_reader(random, spans, number), span)]


def _spans(of: Recipe | RandomTerms, is_product: np.ndarray) -> list[range]:
    starts = np.array([product.start for product in of.products], dtype=int)
    edges = np.unique(np.concatenate([starts, np.flatnonzero(~is_product), [len(of.names)]]))
    return list(map(range, starts, edges[np.searchsorted(edges, starts, "right")]))


def _reader(of: Recipe | RandomTerms, spans: list[range], number: int) -> Callable[[int], Readable]:
    """For the columns of one product. What they share is worked out once, as a factor may have thousands."""
    product = of.products[number]
    if not product.variables:
        return lambda at: Readable(product.term, product.term)
    first = last = number
    while first and of.products[first - 1].term == product.term:
        first -= 1
    while last + 1 < len(spans) and of.products[last + 1].term == product.term:
        last += 1
    # A term's last product holds all of its variables.
    term = " × ".join(_subject(of.variables[each].text) for each in of.products[last].variables)
    variables, last_name = [of.variables[each] for each in product.variables], str(of.names[spans[number][-1]])
    subjects = [_subject(variable.text) for variable in variables]
    choices = [
        _levels(variable, full) if variable.levels else _pieces(variable.text, last_name)
        for variable, full in zip(variables, product.full, strict=True)
    ]
    pairs = _comparisons(variables[0]) if product.full == (False,) and first == last else []

    def read(at: int) -> Readable:
        places = np.unravel_index(at - product.start, [len(own) for own in choices], order="F")
        details = [own[place] for own, place in zip(choices, places, strict=True)]
        parts = [f"{subject}: {own}" if own else subject for subject, own in zip(subjects, details, strict=True)]
        level, reference = pairs[at - product.start] if pairs else (None, None)
        place, width = at - spans[first].start, spans[last].stop - spans[first].start
        return Readable(" × ".join(parts), term, " × ".join(filter(None, details)), place, width, level, reference)

    return read


def _comparisons(variable: Variable) -> list[tuple[str, str]]:
    """For contrasts that set one level against another, those pairs."""
    levels = variable.levels or ()
    if variable.contrast == "Diff":
        return [(level, before) for before, level in itertools.pairwise(levels)]
    if variable.contrast != "Treatment" or not levels:
        return []
    reference = levels[0] if variable.reference is None else variable.reference
    return [(level, reference) for level in levels if level != reference]


def _levels(variable: Variable, full: bool) -> list[str]:
    levels = list(variable.levels or ())
    if len(levels) == 1 or (full and variable.contrast == "Treatment"):
        return levels
    compared = [f"{level} (vs {other})" for level, other in _comparisons(variable)]
    contrasts = {
        "Sum": [f"{level} (vs the mean of all levels)" for level in levels[:-1]],
        "Helmert": [f"{level} (Helmert contrast with earlier levels)" for level in levels[1:]],
        "Poly": [f"{_TRENDS.get(degree, f'degree {degree}')} trend" for degree in range(1, len(levels))],
    }.get(variable.contrast, compared)
    return ["mean of all levels", *contrasts] if full else contrasts


def _pieces(text: str, last_name: str) -> list[str]:
    """Of a number, or of a matrix, whose width shows in the name of its product's last column."""
    found = re.search(rf"(?:^|:){re.escape(text)}\[([0-9]+)\]", last_name)
    if found is None:
        return [""]
    numbers = range(1, int(found[1]) + 2)
    if text.startswith("poly("):
        return [f"{_TRENDS.get(degree, f'degree {degree}')} part" for degree in numbers]
    return [f"curve, part {part} of {len(numbers)}" for part in numbers]


def _subject(text: str) -> str:
    """An expression without the wrappers that only say how it is coded."""
    node = parse_expression(text)
    while node.kind == "call" and node.value in ("", "I", "poly", "bs", "ns", "cut", *FACTORS):
        node = node.children[0]
    return node.value if node.kind == "column" else spell(_without_prefix(node))


def _without_prefix(node: Node) -> Node:
    name = node.value.removeprefix("np.") if node.kind == "call" else node.value
    return Node(node.kind, name, tuple(map(_without_prefix, node.children)))
