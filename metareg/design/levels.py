"""The levels of a grouping, which may be combinations of columns, and how several groupings stand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd

from metareg._types import Ints
from metareg._words import clip, listing
from metareg.design.table.columns import Table
from metareg.design.table.matching import match
from metareg.design.table.values import Labels, key
from metareg.errors import DataError
from metareg.groupings import combined, parents

Group = tuple[str, ...]
"""The columns whose combinations are a grouping's levels."""


@dataclass(frozen=True, eq=False)
class Levels:
    """What a fit knows of one grouping. In a part of the rows, a level may have none."""

    columns: Group
    labels: pd.Index
    sizes: Ints

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.sizes))

    def codes(self, labels: Labels) -> Ints:
        """The fit's number for each row's level; -1 where it is missing or unknown."""
        found = self.labels.get_indexer(labels.levels) if self.labels.dtype == labels.levels.dtype else None
        if found is None or (found < 0).any():
            found = match(labels.levels, [key(label) for label in self.labels])
        return np.append(found, -1)[labels.codes]

    def unseen(self, labels: Labels) -> pd.Index:
        return labels.levels[np.unique(labels.codes[(self.codes(labels) < 0) & (labels.codes >= 0)])]

    def with_unseen(self, labels: Labels) -> "Levels":
        new = self.unseen(labels)
        return replace(self, labels=self.labels.append(new), sizes=np.pad(self.sizes, (0, len(new))))


def labels_of(table: Table, group: Group) -> Labels:
    """As in lme4, a combination's label joins its parts with colons."""
    parts = [table.labels(name) for name in group]
    if len(parts) == 1:
        return parts[0]
    whole = np.flatnonzero(np.all([part.codes >= 0 for part in parts], axis=0))
    codes = np.full(len(table.index), -1)
    if not len(whole):
        return Labels(codes, pd.Index([], dtype=object))
    codes[whole] = combined([part.codes[whole] for part in reversed(parts)])
    member = np.empty(codes.max() + 1, dtype=int)
    member[codes[whole]] = whole
    spelt = [np.array(part.keys, dtype=object)[part.codes[member]] for part in parts]
    levels = pd.Index([":".join(words) for words in zip(*spelt, strict=True)])
    if levels.has_duplicates:
        raise DataError(
            f"Two combinations of {listing(group)} are both spelt {clip(levels[levels.duplicated()][0])!r}. "
            "Take the colons out of their labels."
        )
    return Labels(codes, levels)


def distinct_labels(table: Table, group: Group) -> Labels:
    """For training rows, where no two labels may be spelt alike."""
    labels = labels_of(table, group)
    if labels.levels.dtype == object and len(set(labels.keys)) < len(labels.levels):
        twice = pd.Index(labels.keys).duplicated(keep=False)
        raise DataError(
            f"The column {clip(':'.join(group))!r} holds {listing(map(repr, labels.levels[twice]), 2)}, which look "
            "alike but differ in type. Convert the column to one type, for example with astype(str)."
        )
    return labels


def nesting(names: Sequence[str], codes: Sequence[Ints]) -> tuple[tuple[int, int], ...]:
    """The pairs of groupings in which each level of the first lies within one level of the second."""
    pairs = tuple((a, b) for a, b in permutations(range(len(codes)), 2) if parents(codes[a], codes[b]) is not None)
    for a, b in pairs:
        if (b, a) in pairs:
            raise DataError(
                f"{clip(names[a])!r} and {clip(names[b])!r} group the rows in the same way, so their variances cannot "
                "be told apart. Keep the bar term of one."
            )
    return pairs
