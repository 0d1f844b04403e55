"""Coordinates θ in which any of ``fit_meta``'s penalties is lam (Σ_block ‖θ_block‖ + Σ ridge θ²/2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metareg._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Mix:
    """A block whose coordinates, from ``first`` on, are the columns ``source`` times ``matrix``."""

    first: int
    source: Ints
    matrix: Floats

    @property
    def place(self) -> slice:
        return slice(self.first, self.first + self.matrix.shape[1])


@dataclass(frozen=True, eq=False)
class Frame:
    """The map w = Bθ from m coordinates to the coefficients of ``n_columns`` columns, and the penalty on θ.

    Outside the ``mixes``, coordinate i is column ``source[i]`` times ``scale[i]``, and a block of its own.
    ``label`` (m,) numbers the blocks in rising order.
    """

    n_columns: int
    source: Ints
    scale: Floats
    label: Ints
    ridge: Floats
    mixes: tuple[Mix, ...] = ()

    @cached_property
    def bounds(self) -> Ints:
        """Block g has the coordinates from ``bounds[g]`` up to ``bounds[g + 1]``."""
        return np.append(np.flatnonzero(np.diff(self.label, prepend=-1)), len(self.label))

    @cached_property
    def _is_identity(self) -> bool:
        in_order = np.array_equal(self.source, np.arange(self.n_columns))
        return in_order and not self.mixes and bool((self.scale == 1).all())

    def norms(self, values: Floats) -> Floats:
        """Each block's norm, along the last axis."""
        if len(self.bounds) > len(self.label):
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values**2, self.bounds[:-1], axis=-1))

    def value(self, theta: Floats) -> float:
        """The penalty at lam = 1."""
        return float(self.norms(theta).sum() + self.ridge @ theta**2 / 2)

    def dual_norm(self, gradient: Floats) -> float:
        """The least lam at which θ = 0 is optimal, given the loss's gradient there."""
        return float(self.norms(gradient).max(initial=0.0))

    def transform(self, rows: Floats) -> Floats:
        """``rows`` (..., n_columns) times B: data or gradients in the coordinates. It may be ``rows`` itself."""
        if self._is_identity:
            return rows
        result = rows[..., self.source] * self.scale
        for mix in self.mixes:
            result[..., mix.place] = rows[..., mix.source] @ mix.matrix
        return result

    def coefficients(self, theta: Floats) -> Floats:
        """Bθ, for each row of ``theta`` (L, m)."""
        coef = np.zeros((len(theta), self.n_columns))
        plain = self.scale != 0
        coef[:, self.source[plain]] = theta[:, plain] * self.scale[plain]
        for mix in self.mixes:
            coef[:, mix.source] += theta[:, mix.place] @ mix.matrix.T
        return coef

    def part(self, index: Ints) -> tuple[Ints, "Frame"]:
        """The columns that the sorted coordinates ``index`` (whole blocks) need, and the frame on just those."""
        mixes = [mix for mix in self.mixes if mix.first in index]
        columns = np.unique(np.concatenate([self.source[index], *(mix.source for mix in mixes)]))
        moved = tuple(
            Mix(int(np.searchsorted(index, mix.first)), np.searchsorted(columns, mix.source), mix.matrix)
            for mix in mixes
        )
        source = np.searchsorted(columns, self.source[index])
        return columns, Frame(len(columns), source, self.scale[index], self.label[index], self.ridge[index], moved)
