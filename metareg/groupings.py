"""The ways in which rows share random effects, and the patterns of those effects' covariances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats, Ints

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pattern:
    """Which entries of the random effects' covariance ΛΛᵀ are free.

    The columns of Z come in order: first the ``blocks``, each with a full covariance of its own and independent of
    the rest; then ``shared`` independent columns that have one variance between them. ``(x | g)`` is
    ``Pattern((2,))``, ``(x || g)`` is ``Pattern((1, 1))``, and ``Pattern()`` has no random effect.
    """

    blocks: tuple[int, ...] = ()
    shared: int = 0

    @property
    def n_columns(self) -> int:
        """The width q of Z."""
        return sum(self.blocks) + self.shared

    @property
    def n_parameters(self) -> int:
        """How many numbers make the covariance."""
        return sum(size * (size + 1) // 2 for size in self.blocks) + min(self.shared, 1)

    @property
    def slices(self) -> list[slice]:
        """The columns of each block. The shared columns follow the last."""
        return [slice(sum(self.blocks[:i]), sum(self.blocks[: i + 1])) for i in range(len(self.blocks))]

    @property
    def entries(self) -> tuple[Ints, Ints, Ints]:
        """The row, the column and the parameter of each free entry of the lower triangle."""
        return _entries(self)

    @property
    def groups(self) -> list[list[int]]:
        """The columns of each variance: one each, but for the shared ones."""
        own = sum(self.blocks)
        return [[j] for j in range(own)] + ([list(range(own, self.n_columns))] if self.shared else [])

    def without(self, column: int) -> "Pattern":
        """The pattern less this column, or less all the shared ones if it is one of them."""
        sizes = [block.stop - block.start - (block.start <= column < block.stop) for block in self.slices]
        return Pattern(tuple(size for size in sizes if size), self.shared if column < sum(self.blocks) else 0)

    def start(self) -> Floats:
        """The parameters of Λ = I."""
        return self.parameters(np.eye(self.n_columns))

    def factor(self, parameters: Floats) -> Floats:
        """The lower triangular Λ, of shape (q, q)."""
        rows, columns, owners = self.entries
        factor = np.zeros((self.n_columns, self.n_columns))
        factor[rows, columns] = parameters[owners]
        return factor

    def parameters(self, factor: Floats) -> Floats:
        """The free entries of Λ: the inverse of ``factor``."""
        rows, columns, owners = self.entries
        parameters = np.zeros(self.n_parameters)
        parameters[owners] = factor[rows, columns]
        return parameters

    def gradient(self, by_factor: Floats) -> Floats:
        """The gradient in the parameters, from that in Λ's entries. A gradient G in ΛΛᵀ is 2GΛ in Λ."""
        rows, columns, owners = self.entries
        return np.bincount(owners, by_factor[rows, columns], self.n_parameters).astype(float)

    def scaling(self, gram: Floats) -> Floats:
        """A (q, q) matrix S that keeps the pattern and gives ZS a mean square of 1, from ``gram`` = ZᵀWZ / Σw.

        A block's columns also become orthogonal, which centres slopes beside an intercept. A covariance C found
        for ZS is SCSᵀ for Z.
        """
        scaling, squares = np.zeros(gram.shape), gram.diagonal()
        spread = np.sqrt(squares) + (squares <= 0)
        for block in self.slices:
            if block.stop - block.start == 1:
                scaling[block, block] = 1 / spread[block]
                continue
            correlation = gram[block, block] / (spread[block] * spread[block, None])
            # The ridge is a few roundings: it only keeps a block of collinear columns invertible.
            correlation.flat[:: len(correlation) + 1] += 1e-14
            root = scipy.linalg.lapack.dpotrf(correlation)[0]
            scaling[block, block] = scipy.linalg.lapack.dtrtri(root)[0] / spread[block, None]
        if self.shared:
            shared = np.arange(sum(self.blocks), self.n_columns)
            scaling[shared, shared] = 1 / np.sqrt(np.mean(spread[shared] ** 2))
        return scaling


@cache
def _entries(pattern: Pattern) -> tuple[Ints, Ints, Ints]:
    cells = [(i, j) for b in pattern.slices for j in range(b.start, b.stop) for i in range(j, b.stop)]
    owners = list(range(len(cells))) + [len(cells)] * pattern.shared
    cells += [(j, j) for j in range(sum(pattern.blocks), pattern.n_columns)]
    rows, columns = np.array(cells, dtype=np.int64).reshape(-1, 2).T.copy()
    return rows, columns, np.array(owners, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Row i adds ``Z[i]`` times the effects of its level. In rows to predict, a level that is not known is -1."""

    codes: Ints
    n_levels: int
    Z: Floats  # (n, q)
    pattern: Pattern

    def at(self, rows: Ints) -> "Grouping":
        return replace(self, codes=self.codes[rows], Z=self.Z[rows])

    def by_row(self, effects: Floats) -> Floats:
        """What the levels' ``effects``, (n_levels, q), add to each row."""
        return np.einsum("ij,ij->i", self.Z, effects.take(self.codes, axis=0)) * (self.codes >= 0)

    def variances(self, covariance: Floats) -> Floats:
        """Of what a level that is drawn afresh adds to each row."""
        return np.einsum("ij,ij->i", self.Z @ covariance, self.Z)


def parents(inner: Ints, outer: Ints) -> Ints | None:
    """The ``outer`` level that holds each ``inner`` one; None unless the inner levels are nested in the outer."""
    parent = np.zeros(int(inner.max()) + 1, dtype=outer.dtype)
    parent[inner] = outer
    return parent if (parent[inner] == outer).all() else None


def combined(codes: Sequence[Ints] | Ints) -> Ints:
    """A code for each combination that occurs, in the order of the combinations."""
    cells = _ranks(codes[0])
    for more in codes[1:]:
        if parents(cells, more) is None:
            cells = _ranks(cells * (int(more.max()) + 1) + more)
    return cells


def _ranks(codes: Ints) -> Ints:
    if codes.min() < 0 or codes.max() > 8 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def joined(patterns: Sequence[Pattern]) -> tuple[Pattern, list[Ints]]:
    """One pattern for independent groupings, of which one may have shared columns; and each one's columns in it."""
    whole = Pattern(tuple(size for each in patterns for size in each.blocks), sum(each.shared for each in patterns))
    ends, shared = np.cumsum([sum(each.blocks) for each in patterns]), sum(whole.blocks) + np.arange(whole.shared)
    return whole, [
        np.append(np.arange(end - sum(each.blocks), end), shared[: each.shared])
        for each, end in zip(patterns, ends, strict=True)
    ]


def to_front(items: Sequence[Item], k: int) -> tuple[Item, ...]:
    return (items[k], *items[:k], *items[k + 1 :])
