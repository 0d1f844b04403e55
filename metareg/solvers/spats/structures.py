"""What SPATS may assume about the task covariance: the term g in tr(V Ω⁻¹ Vᵀ) + g(Ω).

There are two kinds. A ``Closed`` structure can name its best Ω for given coefficients. ``Penalised`` is
tr Ω plus a sum of norms, each a ``Piece``; a new convex penalty needs only a piece's two methods.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats

CLUSTER_FLOOR = 0.1  # the variance within clusters, as a share of that between them


class Piece(Protocol):
    """A norm or seminorm of a square matrix, which need not be symmetric."""

    def value(self, omega: Floats) -> float: ...

    def prox(self, omega: Floats, step: float) -> Floats:
        """The minimiser over X of step · value(X) + ‖X − omega‖² / 2."""


@kernel
def _shrink_entries(omega: Floats, amount: float) -> Floats:
    out = omega.copy()
    for s in range(len(omega)):
        for t in range(len(omega)):
            if s != t:
                out[s, t] -= min(max(omega[s, t], -amount), amount)
    return out


@kernel
def _shrink_rows(omega: Floats, amount: float) -> Floats:
    out = omega.copy()
    for s in range(len(omega)):
        square = 0.0
        for t in range(len(omega)):
            if s != t:
                square += omega[s, t] ** 2
        factor = 1.0 - amount / np.sqrt(square) if square > amount**2 else 0.0
        for t in range(len(omega)):
            if s != t:
                out[s, t] *= factor
    return out


def off_diagonal(omega: Floats) -> Floats:
    return omega - np.diag(np.diag(omega))


@dataclass(frozen=True)
class Entries:
    """weight · Σ_{s≠t} |Ω_st|, which unlinks pairs."""

    weight: float

    def value(self, omega: Floats) -> float:
        return self.weight * float(np.abs(off_diagonal(omega)).sum())

    def prox(self, omega: Floats, step: float) -> Floats:
        return _shrink_entries(omega, step * self.weight)


@dataclass(frozen=True)
class Columns:
    """weight · Σ_t ‖column t of Ω without its diagonal entry‖₂, which unlinks whole tasks."""

    weight: float

    def value(self, omega: Floats) -> float:
        return self.weight * float(np.linalg.norm(off_diagonal(omega), axis=1).sum())

    def prox(self, omega: Floats, step: float) -> Floats:
        return _shrink_rows(omega, step * self.weight)


@dataclass(frozen=True)
class Penalised:
    """g(Ω) = tr Ω + the sum of the pieces."""

    pieces: tuple[Piece, ...]

    @property
    def is_entrywise(self) -> bool:
        return all(isinstance(piece, Entries) for piece in self.pieces)

    def value(self, omega: Floats) -> float:
        return float(np.trace(omega)) + sum(piece.value(omega) for piece in self.pieces)

    def slopes(self, gram: Floats) -> list[Floats]:
        """A point in each piece's dual ball, chosen to cancel much of ``gram``."""
        slopes: list[Floats] = []
        for piece in self.pieces:
            rest = piece.prox(gram, 1.0)
            slopes.append(gram - rest)
            gram = rest
        return slopes

    def conjugate(self, gram: Floats, slopes: list[Floats] | None = None) -> tuple[float, float]:
        rest = gram - sum(self.slopes(gram) if slopes is None else slopes)
        return 1 / max(1.0, np.linalg.eigvalsh(rest + rest.T)[-1] / 2), 0.0


class Closed(Protocol):
    def value(self, omega: Floats) -> float: ...

    def best(self, gram: Floats, shift: float) -> tuple[Floats, Floats | None]:
        """Eigenvalues and eigenvectors (None for the identity) of the Ω that minimises
        tr(gram (Ω + shift I)⁻¹) + g(Ω)."""

    def conjugate(self, gram: Floats) -> tuple[float, float]:
        """A factor f ≤ 1, and a finite upper bound on ⟨f · gram, Ω⟩ − g(Ω) over all Ω ⪰ 0."""


def _singular_values(gram: Floats) -> tuple[Floats, Floats]:
    squares, vectors = np.linalg.eigh(gram)
    return np.sqrt(np.where(squares > 1e-14 * abs(squares[-1]), squares, 0.0)), vectors


@dataclass(frozen=True)
class Trace:
    """g(Ω) = tr Ω, which gives the trace norm of V."""

    def value(self, omega: Floats) -> float:
        return float(np.trace(omega))

    def best(self, gram: Floats, shift: float) -> tuple[Floats, Floats | None]:
        sigma, vectors = _singular_values(gram)
        return np.maximum(sigma - shift, 0.0), vectors

    def conjugate(self, gram: Floats) -> tuple[float, float]:
        return 1 / max(1.0, np.linalg.eigvalsh(gram)[-1]), 0.0


@dataclass(frozen=True)
class Diagonal:
    """g(Ω) = tr Ω over diagonal Ω. It holds a minimiser of every penalty that is at least ‖Ω‖₁."""

    def value(self, omega: Floats) -> float:
        return float(np.trace(omega))

    def best(self, gram: Floats, shift: float) -> tuple[Floats, Floats | None]:
        return np.maximum(np.sqrt(np.abs(np.diag(gram))) - shift, 0.0), None

    def conjugate(self, gram: Floats) -> tuple[float, float]:
        return 1 / max(1.0, np.diag(gram).max()), 0.0


@dataclass(frozen=True)
class Bounded:
    """Ω's eigenvalues lie between ``floor`` and 1, and those above the floor add at most ``rank`` full rises.

    Floor 0 and rank 1 is tr Ω ≤ 1, which gives the squared trace norm; a positive floor gives the cluster norm.
    """

    floor: float
    rank: int

    def value(self, omega: Floats) -> float:
        return 0.0

    def best(self, gram: Floats, shift: float) -> tuple[Floats, Floats | None]:
        sigma, vectors = _singular_values(gram)
        positive = sigma[sigma > 0]
        # The eigenvalues are clip(level · σ − shift), whose sum is piecewise linear in the level.
        levels = np.sort(np.concatenate([[0.0], (self.floor + shift) / positive, (1 + shift) / positive]))
        sums = np.clip(np.outer(levels, sigma) - shift, self.floor, 1.0).sum(axis=1)
        total = self.floor * len(sigma) + (1 - self.floor) * self.rank
        return np.clip(np.interp(total, sums, levels) * sigma - shift, self.floor, 1.0), vectors

    def conjugate(self, gram: Floats) -> tuple[float, float]:
        values = np.linalg.eigvalsh(gram)
        return 1.0, float(self.floor * values.sum() + (1 - self.floor) * values[-self.rank :].sum())


@dataclass(frozen=True, eq=False)
class Fixed:
    """Ω is given, by its eigenvalues and eigenvectors (None for the identity)."""

    values: Floats
    vectors: Floats | None = None

    @classmethod
    def at(cls, omega: Floats) -> "Fixed":
        values, vectors = np.linalg.eigh(omega)
        return cls(np.where(values > 1e-14 * values[-1], values, 0.0), vectors)

    def value(self, omega: Floats) -> float:
        return 0.0

    def best(self, gram: Floats, shift: float) -> tuple[Floats, Floats | None]:
        return self.values, self.vectors

    def conjugate(self, gram: Floats) -> tuple[float, float]:
        return 1.0, float(np.sum(gram * compose(self.values, self.vectors)))


@dataclass(frozen=True)
class Precision:
    """A sparse Ω⁻¹. Not convex; ``precision.py`` has its objective and solver."""

    weight: float


Convex = Penalised | Closed
Structure = Convex | Precision


def compose(values: Floats, vectors: Floats | None) -> Floats:
    """The symmetric matrix with these eigenvalues and eigenvectors."""
    if vectors is None:
        return np.diag(values)
    matrix = (vectors * values) @ vectors.T
    return (matrix + matrix.T) / 2


def penalised(n_tasks: int, sparse: float = 0.0, outlier: float = 0.0) -> Convex:
    """tr Ω + sparse · Σ_{s≠t} |Ω_st| + outlier · √(T − 1) · Σ_t ‖Ω_{−t,t}‖₂, in its cheapest form."""
    if sparse + outlier >= 1 or n_tasks == 1:
        return Diagonal()
    pieces: list[Piece] = [Entries(sparse)] if sparse else []
    if outlier:
        pieces.append(Columns(outlier * np.sqrt(n_tasks - 1)))
    return Penalised(tuple(pieces)) if pieces else Trace()


def is_norm(structure: Structure) -> bool:
    """Whether the penalty on V is a norm, so that λ has the units of y and a large one gives V = 0."""
    return isinstance(structure, Penalised | Trace | Diagonal)
