"""Predictors as people write them."""

from metareg._types import Ints
from metareg.design.schema import Schema


def term_labels(schema: Schema, index: Ints) -> list[str]:
    """For the design's columns ``index``: "sector: Catholic (vs Public)"."""
    return [str(name) for name in schema.names[index]]


def term_names(schema: Schema, index: Ints) -> list[str]:
    """The same for a list in a sentence: a term all of whose columns are there is named once."""
    terms, sizes = schema.terms[index], schema.terms.value_counts()
    whole = terms.map(terms.value_counts()) == terms.map(sizes)
    names = [
        str(term) if all_of else label
        for term, all_of, label in zip(terms, whole, term_labels(schema, index), strict=True)
    ]
    return list(dict.fromkeys(names))
