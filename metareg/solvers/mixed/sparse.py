"""The effects of several groupings as one vector, and the sparse factor of their precision I + UᵀU.

The grouping with the most levels is eliminated first. Nested ones then fill in nothing, and the work is linear in the
levels. Crossed ones leave a dense tail, which costs the cube of its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # loads its submodules on first use

from metareg._lazy import lazy
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.errors import LimitError
from metareg.groupings import Grouping, joined
from metareg.solvers.mixed import sparse_kernels as kernels

MAX_TAIL = 5_000  # effects; a step then takes some seconds and 600 MB
_SMALL = 120  # effects, up to which LAPACK on all of them is as quick as anything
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
        inverse, tail = np.zeros(len(self.values)), self.tail_of(self.values)
        if len(tail):
            self.tail_of(inverse)[:] = scipy.linalg.lapack.dpotri(tail, lower=1)[0]
        kernels.invert(self.starts, self.rows, self.diagonal, self.values, inverse)
        return inverse

    def blocks(self, firsts: Ints, width: int) -> Floats:
        """The square blocks of the inverse that start at these columns, each of which is one level's."""
        a, b = np.indices((width, width))
        return self.inverse[self.diagonal[firsts[:, None, None] + np.minimum(a, b)] + np.abs(a - b)]

    def quadratic_forms(self, U: Floats, columns: Ints) -> Floats:
        """uᵀ(LLᵀ)⁻¹u for any rows u, given by their values and columns."""
        lower, out = np.tril(self.tail_of(self.inverse)), np.empty(len(U))
        tail = np.ascontiguousarray(lower + np.tril(lower, -1).T)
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
        self.columns = np.ascontiguousarray(self.firsts[:, run_of] + np.arange(len(run_of)) - self.edges[run_of])
        self._same_run = run_of[:, None] == run_of
        self._to_pattern = np.eye(self.pattern.n_columns)[np.concatenate([self.own_columns[k] for k, _ in runs])]

    def matrix(self, U: Floats) -> Any:
        """The rows as a sparse matrix over all the effects."""
        return scipy.sparse.csr_array((np.ravel(U), *self._indices), shape=(len(U), self.size))

    @lazy
    def _indices(self) -> tuple[Ints, Ints]:
        kind = np.int32 if max(self.columns.size, self.size) < 2**31 else np.int64
        return self.columns.ravel().astype(kind), np.arange(0, self.columns.size + 1, self.edges[-1], dtype=kind)

    def by_run(self, square: Floats) -> Floats:
        """From a matrix over the pattern's columns to one over U's."""
        return self._to_pattern @ square @ self._to_pattern.T * self._same_run

    def folded(self, square: Floats) -> Floats:
        """The adjoint of ``by_run``."""
        return self._to_pattern.T @ (square * self._same_run) @ self._to_pattern

    def each(self, square: Floats) -> list[Floats]:
        """Each grouping's block of a matrix over the pattern's columns."""
        return [square[np.ix_(own, own)] for own in self.own_columns]

    def whole(self, blocks: Sequence[Floats]) -> Floats:
        """The inverse of ``each``."""
        square = np.zeros((self.pattern.n_columns,) * 2)
        for own, block in zip(self.own_columns, blocks, strict=True):
            square[np.ix_(own, own)] = block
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
        sparse, may_end = scipy.sparse, np.zeros(self.size, dtype=bool)
        level_of = np.arange(self.size)
        for (_, width), levels, ends in zip(self.shapes, self.by_level(level_of), self.by_level(may_end), strict=True):
            if width:
                levels[:], ends[:, 0] = levels[:, :1], levels[0, 0] > 0
        # Links are found between levels, each standing at its first column, and then spread over their columns.
        starts = np.arange(0, self.firsts.size + 1, self.firsts.shape[1])
        touched = sparse.csr_array(
            (np.ones(self.firsts.size), self.firsts.ravel(), starts), (len(starts) - 1, self.size)
        )
        spread = sparse.csr_array((np.ones(self.size), level_of, np.arange(self.size + 1)), (self.size, self.size))
        lower = sparse.tril(spread @ (touched.T @ touched + sparse.eye_array(self.size)) @ spread.T, format="csc")
        lower.sort_indices()
        starts, rows = kernels.fill_in(lower.indptr.astype(np.int64), lower.indices.astype(np.int64), may_end)
        filled = sparse.csc_array((np.ones(len(rows)), rows, starts), (self.size, len(starts) - 1))
        filled.sort_indices()
        return starts.copy(), filled.indices.astype(np.int64)

    def factor(self, U: Floats) -> Factor:
        """Of I + UᵀU. Its values are NaN if U overflows."""
        checkpoint()
        identity, places = self._symbolic
        factor, diagonal = Factor(identity.starts, identity.rows, np.zeros(len(identity.values))), identity.diagonal
        factor.values[diagonal] = 1.0
        kernels.cross(np.array(U, order="C"), self.firsts, self.edges, places, diagonal, factor.values, _NO_ROWS)
        kernels.eliminate(factor.starts, factor.rows, diagonal, factor.values)
        tail = factor.tail_of(factor.values)
        if len(tail) and scipy.linalg.lapack.dpotrf(tail, lower=1, overwrite_a=1, clean=0)[1]:
            factor.values[:] = np.nan
        return factor

    def solved_rows(self, U: Floats, factor: Factor) -> Floats:
        """U(LLᵀ)⁻¹ on U's own runs. Its product with a row of U is that row's leverage."""
        out, places = np.zeros(U.shape), self._symbolic[1]
        kernels.cross(np.array(U, order="C"), self.firsts, self.edges, places, factor.diagonal, factor.inverse, out)
        return out


def origins(shapes: Sequence[tuple[int, ...]]) -> Ints:
    """Where each grouping's effects start, from its numbers of levels and of effects a level."""
    order = np.argsort([-shape[0] for shape in shapes], kind="stable")
    sizes = np.array([shapes[k][0] * shapes[k][1] for k in order])
    return (np.cumsum(sizes) - sizes)[np.argsort(order)]
