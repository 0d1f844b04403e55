"""The tasks and rows without which a least-squares fit would change most."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metareg._lazy import lazy
from metareg._moments import totals
from metareg._types import Floats, Ints

# A first-order measure picks this many tasks or rows, whose effect is then found exactly.
_CANDIDATES = 24
_SINGULAR = 1e-8


@dataclass(frozen=True, eq=False)
class Omissions:
    """Some tasks or rows, the most influential first."""

    at: Ints
    without: Floats
    """(len(at), k): the slopes without each. NaN for a slope that nothing else informs."""


@dataclass(frozen=True, eq=False)
class Influence:
    """For the regression of ``y`` on ``X``, whose rows are independent. The last ``k`` columns are the slopes'."""

    X: Floats
    y: Floats
    k: int

    @lazy
    def _factors(self) -> tuple[Floats, Floats]:
        return _orthonormal(self.X)

    @lazy
    def estimate(self) -> Floats:
        basis, to_coef = self._factors
        return (to_coef @ (basis.T @ self.y))[-self.k :]

    @lazy
    def residuals(self) -> Floats:
        basis = self._factors[0]
        return self.y - basis @ (basis.T @ self.y)

    @lazy
    def scale(self) -> Floats:
        """Each slope's standard error at a noise of 1, in which unit its moves are compared."""
        return np.maximum(np.linalg.norm(self._factors[1][-self.k :], axis=1), np.finfo(float).tiny)

    def of_tasks(self, tasks: Ints) -> Omissions:
        """Leaving out a task with orthonormal rows A and residuals e moves the estimate by (I - A'A)⁻¹A'e."""
        basis, to_coef = self._factors
        pulls = np.column_stack([totals(tasks, column * self.residuals) for column in basis.T])
        leverage = totals(tasks, (basis**2).sum(axis=1))
        first_order = np.abs(pulls @ to_coef[-self.k :].T / self.scale).max(axis=1)
        chosen = _largest(first_order / np.maximum(1 - leverage, 0.01) + (leverage > 0.99))
        moves = []
        for task in chosen:
            own = basis[tasks == task]
            values, vectors = np.linalg.eigh(np.eye(basis.shape[1]) - own.T @ own)
            kept, directions = values > _SINGULAR, to_coef[-self.k :] @ vectors
            move = directions[:, kept] @ (pulls[task] @ vectors[:, kept] / values[kept])
            lost = np.linalg.norm(directions[:, ~kept], axis=1) > 1e-4 * self.scale
            moves.append(np.where(lost, np.nan, move))
        return self._ranked(chosen, np.array(moves))

    def of_rows(self, suspects: Floats, transform: Callable[[Floats], Floats]) -> Omissions:
        """Leaving out a row equals giving it a predictor of its own, which holds also after centring or whitening.

        ``suspects`` ranks the rows roughly, and ``transform`` does to (n, m) values what was done to ``X``.
        """
        (basis, to_coef), chosen = self._factors, _largest(suspects)
        moves = np.zeros((len(chosen), self.k))
        for at, row in enumerate(chosen):
            mark = transform((np.arange(len(self.y)) == row).astype(float)[:, None])[:, 0]
            along, size = basis.T @ mark, mark @ mark
            direction, left = to_coef[-self.k :] @ along, size - along @ along
            if left > _SINGULAR * size:
                moves[at] = direction * (mark @ self.residuals) / left
            else:
                moves[at, np.abs(direction) > 1e-4 * self.scale * np.sqrt(size)] = np.nan
        return self._ranked(chosen, moves)

    def _ranked(self, chosen: Ints, moves: Floats) -> Omissions:
        order = np.argsort(-np.nan_to_num(np.abs(moves) / self.scale).max(axis=1), kind="stable")
        return Omissions(chosen[order], self.estimate - moves[order])


def suspect_rows(X: Floats, residuals: Floats) -> Floats:
    """The largest move of a slope, in standard errors, that leaving out each row would make if rows were alone."""
    basis, to_coef = _orthonormal(X)
    scale = np.maximum(np.linalg.norm(to_coef, axis=1), np.finfo(float).tiny)
    reach = np.abs(basis @ (to_coef.T / scale)).max(axis=1)
    return reach * np.abs(residuals) / np.maximum(1 - (basis**2).sum(axis=1), 0.01)


def _orthonormal(X: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of the columns, and the map from coordinates in it to coefficients."""
    length = np.linalg.norm(X, axis=0)
    length[length == 0] = 1
    basis, singular, axes = np.linalg.svd(X / length, full_matrices=False)
    spanned = singular > 1e-6
    return basis[:, spanned], axes[spanned].T / singular[spanned] / length[:, None]


def _largest(values: Floats) -> Ints:
    return np.argsort(-values, kind="stable")[:_CANDIDATES]
