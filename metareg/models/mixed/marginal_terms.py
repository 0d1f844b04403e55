"""Type III hypotheses: a term's effect averaged with equal weights over the factors that it is crossed with."""

import math
import re
from typing import Any

import numpy as np

from metareg._types import Floats
from metareg.design.formula.contrasts import contrast_matrix
from metareg.design.formula.recipe import Product, Recipe, Variable
from metareg.design.syntax import quote

Coding = dict[Variable, Floats]
"""For each variable of a product, its levels by its columns; for a number, the identity."""


def _coding(recipe: Recipe, product: Product) -> Coding:
    coding = {}
    for at, full in zip(product.variables, product.full, strict=True):
        variable = recipe.variables[at]
        if variable.levels:
            coding[variable] = contrast_matrix(variable.levels, variable.contrast, variable.reference, full).matrix
        else:  # a spline's width shows only in its columns' names
            piece = re.compile(rf"(?:^|:){re.escape(variable.text)}\[([0-9]+)\]")
            pieces = [int(found[1]) for name in recipe.names if (found := piece.search(str(name)))]
            coding[variable] = np.eye(max(pieces, default=0) + 1)
    return coding


def averaged_effects(recipe: Recipe) -> dict[Any, Floats]:
    """For each term, rows of weights on the design's columns: one for each of its own, whatever the coding.

    As in lmerTest, a number that the term is crossed with is taken at 0.
    """
    products: list[tuple[Any, int, Coding]] = [(p.term, p.start, _coding(recipe, p)) for p in recipe.products]
    plain: list[tuple[Any, int, Coding]] = [
        (recipe.names[at], int(at), {Variable(quote(name)): np.eye(1)})
        for at, name in zip(recipe.plain_at, recipe.plain, strict=True)
    ]
    rows: dict[Any, list[Floats]] = {}
    for term, start, own in [*plain, *products]:
        size = math.prod(matrix.shape[1] for matrix in own.values())
        weights = np.eye(size, len(recipe.names), start)
        for _, other_start, other in products:
            if own.keys() < other.keys() and all(variable.levels for variable in other.keys() - own.keys()):
                part = _share(own, other)
                weights[:, other_start : other_start + part.shape[1]] = part
        rows.setdefault(term, []).append(weights)
    return {term: np.vstack(parts) for term, parts in rows.items()}


def _share(own: Coding, other: Coding) -> Floats:
    """What each column of the ``other`` product adds to each of ``own``'s. In both, the first variable runs fastest."""
    operands: list[Any] = []
    for at, (variable, matrix) in enumerate(other.items()):
        if variable not in own:
            operands += [matrix.mean(axis=0), [at]]
            continue
        mine = own[variable]
        is_contrast = mine.shape[1] < mine.shape[0]
        operands += [np.linalg.pinv(mine - is_contrast * mine.mean(axis=0)) @ matrix, [len(other) + at, at]]
    rows = [len(other) + list(other).index(variable) for variable in own]
    tensor = np.einsum(*operands, [*rows[::-1], *range(len(other))[::-1]])
    return tensor.reshape(math.prod(tensor.shape[: len(own)]), -1)
