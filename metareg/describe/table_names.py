"""The rows of a table of fits, named as people write them and in the user's own words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from metareg.describe.sections.terms import term_labels
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.readable import readable_columns, readable_random
from metareg.design.schema import Schema

_CROSS = " × "


@dataclass(frozen=True, eq=False)
class Names:
    """Of one fit."""

    readable: Mapping[Any, str]
    """For each of its columns, fixed or random: "Sex: Male" for ``Sex[T.Male]``."""
    subjects: Mapping[Any, str]
    """For each term as the formula has it, as it is read: "dose" for ``C(dose)``."""
    references: Mapping[str, str]
    """For each factor, the level that the others are compared with, where the names do not say."""

    @classmethod
    def of(cls, schema: Schema, shown: list[Any]) -> Self:
        """``shown`` are the columns that have a row. Of the others, only those that the formula makes are read."""
        plain = np.isin(schema.names, list(schema.recipe.plain)) & ~schema.names.isin(shown)
        index = np.flatnonzero(~plain) if schema.recipe.products else np.flatnonzero(schema.names.isin(shown))
        factors = [variable for variable in schema.recipe.variables if variable.levels]
        short = all(factor.contrast == "Treatment" for factor in factors)
        columns = readable_columns(schema, index)
        readable = dict(zip(schema.names[index], term_labels(schema, index, short), strict=True))
        subjects = dict(zip(schema.terms[index], (column.term for column in columns), strict=True))
        for terms in filter(None, [schema.random, *schema.recipe.others, schema.recipe.noise]):
            for name, column in zip(terms.names, readable_random(terms), strict=True):
                readable.setdefault(name, column.label)
        used = [column for name, column in zip(schema.names[index], columns, strict=True) if name in shown]
        return cls(readable, subjects, {c.term: c.reference for c in used if short and c.reference is not None})

    @property
    def known(self) -> set[Any]:
        """What a user may give words for."""
        parts = [part for text in (*self.readable.values(), *self.subjects.values()) for part in text.split(_CROSS)]
        return {*self.readable, *self.readable.values(), *self.subjects, *self.subjects.values(), *parts}

    def words(self, name: Any, labels: Mapping[Any, str]) -> str:
        """A label for a predictor, or for one of its levels, also serves wherever that is crossed with another."""
        if name in labels or name == INTERCEPT:
            return str(labels.get(name, name))
        own = {self.readable.get(k, self.subjects.get(k, str(k))): str(text) for k, text in labels.items()}
        whole = self.readable.get(name, self.subjects.get(name, str(name)))
        if whole in own:
            return own[whole]
        return _CROSS.join(_relabelled(part, own) for part in whole.split(_CROSS))


def group_words(name: str, labels: Mapping[Any, str]) -> str:
    """A label for a column also serves where a grouping combines it with others."""
    return str(labels.get(name, ":".join(str(labels.get(part, part)) for part in name.split(":"))))


def _relabelled(part: str, own: Mapping[str, str]) -> str:
    subject, colon, level = part.partition(": ")
    return own.get(part, own.get(subject, subject) + colon + level)
