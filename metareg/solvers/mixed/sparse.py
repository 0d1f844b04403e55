"""The effects of several groupings as one vector, and the sparse factor of their precision I + UᵀU.

The grouping with the most levels is eliminated first. Nested ones then fill in nothing, and the work is linear in the
levels. Crossed ones leave a dense tail, which costs the cube of its size.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import scipy  # loads its submodules on first use

from metareg._lazy import lazy
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.errors import LimitError
from metareg.groupings import Grouping, joined
from metareg.solvers.mixed import sparse_kernels as kernels
from metareg.solvers.mixed.kernels import readable

MAX_TAIL = 5_000  # effects; a step then takes some seconds and 600 MB
_SMALL = 120  # effects, up to which LAPACK on all of them is as quick as anything
_BLAS_GAIN = 16  # how many times as fast as the kernels' loops BLAS multiplies
_NO_ROWS = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class Factor:
    """L, laid out as ``sparse_kernels`` says."""

    starts: Ints
    rows: Ints
    values: Floats

    @property
    def n_sparse(self) -> int:
        return len(self.starts) - 1

    def tail_of(self, values: Floats) -> Floats:
        """A view of the dense part, in Fortran's order."""
        size = round((len(values) - len(self.rows)) ** 0.5)
        return values[len(self.rows) :].reshape(size, size).T

    @lazy
    def diagonal(self) -> Ints:
        size = len(self.tail_of(self.values))
        return np.append(self.starts[:-1], len(self.rows) + np.arange(size) * (size + 1))

    @lazy
    def border(self) -> tuple[Ints, Ints] | None:
        """The sparse columns' entries in the tail's rows, and their places in a dense (n_sparse, tail) matrix.

        None if they are too few for BLAS to be the quicker way to multiply them.
        """
        entries, size = np.flatnonzero(self.rows >= self.n_sparse), len(self.tail_of(self.values))
        counts = np.diff(np.searchsorted(entries, self.starts))
        if _BLAS_GAIN * float(counts @ counts) <= self.n_sparse * size**2:
            return None
        return entries, np.repeat(np.arange(self.n_sparse) * size, counts) + self.rows[entries] - self.n_sparse

    def dense_border(self) -> Floats:
        """(tail, n_sparse), in Fortran's order."""
        assert self.border is not None
        dense = np.zeros(self.n_sparse * len(self.tail_of(self.values)))
        dense[self.border[1]] = self.values[self.border[0]]
        return dense.reshape(self.n_sparse, -1).T

    def blank(self) -> "Factor":
        """Zeros in the same places."""
        other = Factor(self.starts, self.rows, np.zeros(len(self.values)))
        vars(other).update(diagonal=self.diagonal, border=self.border)
        return other

    @property
    def logdet(self) -> float:
        """Of LLᵀ."""
        return 2 * float(np.log(self.values[self.diagonal]).sum())

    def half_solve(self, B: Floats, forward: bool, shift: float = 0.0) -> Floats:
        """With L + shift·I, or with its transpose. B is (size,) or (size, k)."""
        out, tail = np.array(B.reshape(len(B), -1), dtype=float, order="C"), self.tail_of(self.values)
        tail = tail + shift * np.eye(len(tail)) if shift else tail
        if forward:
            kernels.substitute(self.starts, self.rows, self.values, shift, True, out)
        if len(tail) and out.shape[1]:
            out[self.n_sparse :] = scipy.linalg.lapack.dtrtrs(tail, out[self.n_sparse :], lower=1, trans=not forward)[0]
        if not forward:
            kernels.substitute(self.starts, self.rows, self.values, shift, False, out)
        return out.reshape(B.shape)

    def solve(self, B: Floats) -> Floats:
        return self.half_solve(self.half_solve(B, True), False)

    @lazy
    def inverse(self) -> Floats:
        """The entries of (LLᵀ)⁻¹ where L has its own."""
        inverse = np.zeros(len(self.values))
        if len(tail := self.tail_of(inverse)):
            tail[:] = self.tail_of(self.values)
            scipy.linalg.lapack.dpotri(tail, lower=1, overwrite_c=1)
        if self.border is not None:
            product = scipy.linalg.blas.dsymm(1.0, tail, self.dense_border(), lower=1)
            inverse[self.border[0]] = product.T.ravel()[self.border[1]]
        kernels.invert(self.starts, self.rows, self.diagonal, self.values, self.border is None, inverse)
        return inverse

    def last_of_inverse(self, size: int) -> Floats:
        """The whole of the inverse's last ``size`` rows and columns, which lie in the tail."""
        tail = self.tail_of(self.inverse)
        lower = tail[len(tail) - size :, len(tail) - size :]  # and zeros above
        whole = np.add(lower, lower.T, order="C")
        np.fill_diagonal(whole, lower.diagonal())
        return whole

    def blocks(self, firsts: Ints, width: int) -> Floats:
        """The square blocks of the inverse that start at these columns, each of which is one level's."""
        a, b = np.indices((width, width))
        return self.inverse[self.diagonal[firsts[:, None, None] + np.minimum(a, b)] + np.abs(a - b)]

    def quadratic_forms(self, U: Floats, columns: Ints) -> Floats:
        """uᵀ(LLᵀ)⁻¹u for any rows u, given by their values and columns."""
        tail, out = self.last_of_inverse(len(self.tail_of(self.values))), np.empty(len(U))
        kernels.quadratic_forms(np.array(U, order="C"), columns, self.starts, self.rows, self.values, tail, out)
        return out


class Layout:
    """Where rows touch the effects. A run of a row is one level's effects; its values lie side by side in U.

    There is a run for each grouping. ``more`` adds others, each as its grouping's place and its codes.
    """

    def __init__(self, groupings: Sequence[Grouping], more: Sequence[tuple[int, Ints]] = ()) -> None:
        self.pattern, self.own_columns = joined([each.pattern for each in groupings])
        self.shapes = [(each.n_levels, each.Z.shape[1]) for each in groupings]
        self.origins = origins(self.shapes)
        self.size = sum(levels * width for levels, width in self.shapes)
        runs = [(k, codes) for k, codes in [*enumerate(each.codes for each in groupings), *more] if self.shapes[k][1]]
        widths = [self.shapes[k][1] for k, _ in runs]
        self.edges = np.append(0, np.cumsum(widths))
        self.firsts = np.column_stack([self.origins[k] + codes * self.shapes[k][1] for k, codes in runs])
        run_of = np.repeat(np.arange(len(runs)), widths)
        self._run_of = run_of
        self._same_run = run_of[:, None] == run_of
        self._to_pattern = np.eye(self.pattern.n_columns)[np.concatenate([self.own_columns[k] for k, _ in runs])]
        self._blocks = [(own[:, None], own) for own in self.own_columns]

    @lazy
    def columns(self) -> Ints:
        """The effect that each entry of U multiplies."""
        if len(self._run_of) == self.firsts.shape[1]:
            return self.firsts
        return self.firsts.take(self._run_of, axis=1) + (np.arange(len(self._run_of)) - self.edges[self._run_of])

    def matrix(self, U: Floats, transposed: bool = False) -> Any:
        """The rows as a sparse matrix over all the effects."""
        matrix = copy(self._matrices[transposed])  # SciPy's checks of a new one take longer than a small product
        matrix.data = np.ravel(U)
        return matrix

    @lazy
    def _matrices(self) -> tuple[Any, Any]:
        starts = np.arange(0, self.columns.size + 1, self.edges[-1])
        parts, shape = (np.zeros(self.columns.size, bool), self.columns.ravel(), starts), (len(self.firsts), self.size)
        return scipy.sparse.csr_array(parts, shape), scipy.sparse.csc_array(parts, shape[::-1])

    def by_run(self, square: Floats) -> Floats:
        """From a matrix over the pattern's columns to one over U's."""
        return self._to_pattern @ square @ self._to_pattern.T * self._same_run

    def folded(self, square: Floats) -> Floats:
        """The adjoint of ``by_run``."""
        return self._to_pattern.T @ (square * self._same_run) @ self._to_pattern

    def each(self, square: Floats) -> list[Floats]:
        """Each grouping's block of a matrix over the pattern's columns."""
        return [square[own] for own in self._blocks]

    def whole(self, blocks: Sequence[Floats]) -> Floats:
        """The inverse of ``each``."""
        square = np.zeros((self.pattern.n_columns,) * 2)
        for own, block in zip(self._blocks, blocks, strict=True):
            square[own] = block
        return square

    def by_level(self, effects: Floats) -> list[Floats]:
        """Views of an array over all the effects, as (levels, q, ...) for each grouping."""
        return [
            effects[origin : origin + levels * width].reshape(levels, width, *effects.shape[1:])
            for origin, (levels, width) in zip(self.origins, self.shapes, strict=True)
        ]

    def times(self, square: Floats, effects: Floats) -> Floats:
        """Each level's ``effects`` times its grouping's block of a matrix over the pattern's columns."""
        out = effects.copy()
        for own, block in zip(self.by_level(out), self.each(square), strict=True):
            own[:] = np.einsum("ab,tb...->ta...", block, own)
        return out

    @lazy
    def _symbolic(self) -> tuple[Factor, Ints]:
        """The factor of I, which has every entry's place, and each row's places in it."""
        none = np.zeros(1, dtype=np.int64), np.empty(0, dtype=np.int64)
        starts, rows = self._sparse_columns() if self.size > _SMALL else none
        tail = self.size - len(starts) + 1
        if tail > MAX_TAIL:
            raise LimitError(
                f"Beside the largest, the crossed groupings have {tail:,} random effects, past the limit of "
                f"{MAX_TAIL:,}; the time grows with their cube. Drop a grouping or its slopes, or fit a part of the "
                "levels. Nested groupings have no limit."
            )
        identity, n_runs = Factor(starts, rows, np.zeros(len(rows) + tail**2)), self.firsts.shape[1]
        places = np.empty((len(self.firsts), n_runs * (n_runs - 1) // 2), dtype=np.int64)
        kernels.locate(self.firsts, starts, rows, places)
        return identity, places

    def _sparse_columns(self) -> tuple[Ints, Ints]:
        """Column j's entry in row i stands as j × size + i, so that sorting those puts a matrix in order."""
        size, may_end, widths, keys = self.size, np.zeros(self.size, dtype=bool), np.diff(self.edges), []
        for (levels, width), origin in zip(self.shapes, self.origins, strict=True):
            firsts = origin + width * np.arange(levels if width else 0)
            within = [a * size + b for a in range(width) for b in range(a, width)]
            may_end[firsts] = origin > 0
            keys.append(np.add.outer(firsts * (size + 1), np.array(within, dtype=np.int64)).ravel())
        for s, t in combinations(range(len(widths)), 2):
            one, other = self.firsts[:, s], self.firsts[:, t]
            links = _distinct((np.minimum(one, other) * size + np.maximum(one, other))[one != other])
            early, late = widths[[s, t] if one[0] < other[0] else [t, s]]  # runs that change places have one width
            keys.append(np.add.outer(links, np.add.outer(np.arange(early) * size, np.arange(late))).ravel())
        entries = _distinct(np.concatenate(keys))
        starts, rows = kernels.fill_in(np.searchsorted(entries, np.arange(size + 1) * size), entries % size, may_end)
        # A grouping that lies wholly in the tail has exact second derivatives, which is worth a slightly larger one.
        most, n_sparse = max(_SMALL, min(1.1 * (size - len(starts) + 1), MAX_TAIL)), len(starts) - 1
        starts = starts[: min([n_sparse, *(origin for origin in self.origins if size - origin <= most)]) + 1].copy()
        columns = np.repeat(np.arange(len(starts) - 1) * size, np.diff(starts))
        return starts, np.sort(columns + rows[: starts[-1]]) - columns

    def factor(self, U: Floats, weights: Floats | None = None) -> Factor:
        """Of I + UᵀWU. Its values are NaN if U overflows."""
        checkpoint()
        identity, places = self._symbolic
        factor, diagonal = identity.blank(), identity.diagonal
        factor.values[diagonal] = 1.0
        if weights is not None:
            U = U * np.sqrt(weights).repeat(U.shape[1]).reshape(U.shape)  # quicker than broadcasting a few columns
        kernels.cross(readable(U), self.firsts, self.edges, places, diagonal, factor.values, _NO_ROWS)
        kernels.eliminate(factor.starts, factor.rows, diagonal, factor.values, factor.border is None)
        tail = factor.tail_of(factor.values)
        if factor.border is not None:
            scipy.linalg.blas.dsyrk(-1.0, factor.dense_border(), 1.0, tail, lower=1, overwrite_c=1)
        if len(tail) and scipy.linalg.lapack.dpotrf(tail, lower=1, overwrite_a=1, clean=0)[1]:
            factor.values[:] = np.nan
        return factor

    def solved_rows(self, U: Floats, factor: Factor) -> Floats:
        """U(LLᵀ)⁻¹ on U's own runs. Its product with a row of U is that row's leverage."""
        out, places = np.zeros(U.shape), self._symbolic[1]
        kernels.cross(readable(U), self.firsts, self.edges, places, factor.diagonal, factor.inverse, out)
        return out


def _distinct(keys: Ints) -> Ints:
    """``np.unique``, which in some versions of NumPy is several times slower than a sort."""
    keys = np.sort(keys)
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


def origins(shapes: Sequence[tuple[int, ...]]) -> Ints:
    """Where each grouping's effects start, from its numbers of levels and of effects a level."""
    order = np.argsort([-shape[0] for shape in shapes], kind="stable")
    sizes = np.array([shapes[k][0] * shapes[k][1] for k in order])
    return (np.cumsum(sizes) - sizes)[np.argsort(order)]
