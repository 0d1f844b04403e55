"""Predictors as people write them: a factor is one thing, whose levels stay together and in order."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from metareg._types import Bools, Floats, Ints
from metareg._words import clip, listing
from metareg.design.readable import Readable, readable_columns
from metareg.design.schema import Schema

_MOST_NAMED = 5


def _short(column: Readable) -> str:
    return re.sub(r" \(vs [^×]*\)(?= ×|$)", "", column.label) if column.detail else column.label


def term_labels(schema: Schema, index: Ints, short: bool = False) -> list[str]:
    """For the design's columns ``index``: "sector: Catholic (vs Public)", or if ``short``, "sector: Catholic"."""
    return [_short(column) if short else column.label for column in readable_columns(schema, index)]


def support_labels(schema: Schema, support: Ints) -> list[str]:
    """``term_labels`` for a whole support, in which a level is compared with all of its factor's that were left out."""
    columns = readable_columns(schema, support)
    present, labels = Counter(column.term for column in columns if column.reference is not None), []
    for column in columns:
        if column.reference is not None and present[column.term] < column.width:
            labels.append(f"{_short(column)} (vs {'the rest' if present[column.term] == 1 else 'unlisted levels'})")
        else:
            labels.append(column.label)
    return labels


def term_names(schema: Schema, index: Ints, whole: bool = False) -> list[str]:
    """For a list in a sentence. A term is named once if all of its columns are there, or with ``whole`` if any is."""
    terms, columns = schema.terms[index], readable_columns(schema, index)
    present = Counter(terms)
    names = [
        column.term if whole or present[term] == column.width else _short(column)
        for term, column in zip(terms, columns, strict=True)
    ]
    return list(dict.fromkeys(names))


def are_levels(schema: Schema, index: Ints) -> Bools:
    """The columns that compare a factor's level with its reference."""
    return np.array([column.reference is not None for column in readable_columns(schema, index)], dtype=bool)


def partial_factors(schema: Schema, index: Ints) -> list[str]:
    """The factors of which ``index`` holds some levels and not all."""
    levels = [column for column in readable_columns(schema, index) if column.reference is not None]
    return [term for (term, width), n in Counter((each.term, each.width) for each in levels).items() if n < width]


def in_reading_order(schema: Schema, index: Ints, order: Ints) -> Ints:
    """The positions ``order`` in ``index``, with each term's columns brought together at the first, in level order."""
    return order[np.lexsort((index[order], pd.factorize(schema.terms[index[order]])[0]))]


def directions(schema: Schema, index: Ints, slopes: Floats) -> str:
    """What a response does, given clear ``slopes``: "rises with age, and is lower where sex is M (vs F)"."""
    verbs = ("rises with", "falls with", "is higher", "is lower", "differs by", "depends on")
    named: dict[str, dict[str, None]] = {verb: {} for verb in verbs}
    # Without an intercept a factor's levels stand alone, and a clear one is no clear difference.
    own_means = {level for variable in schema.recipe.variables for level in variable.levels or ()}
    for column, slope in zip(readable_columns(schema, index), slopes, strict=True):
        if column.reference is not None and column.width == 1:
            verb, name = verbs[2 + int(slope < 0)], f"where {clip(column.term, 20)} is {clip(column.detail, 30)}"
        elif column.reference is not None:
            verb, name = "differs by", column.term
        elif not column.detail or column.detail in own_means:
            verb, name = verbs[int(slope < 0)], column.label
        else:
            verb, name = "depends on", column.term
        named[verb][name] = None
    clauses = [f"{verb} {listing(names, _MOST_NAMED)}" for verb, names in named.items() if names]
    mark = ", " if len(clauses) < 3 else "; "
    return clauses[0] if len(clauses) == 1 else f"{mark.join(clauses[:-1])}{mark}and {clauses[-1]}"
