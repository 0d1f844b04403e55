"""Laplace's criterion for several groupings: the mathematics of ``kernels.py``, with all the effects as one task's.

The gradient is exact. The Hessian's columns for Λ are its differences. Those for β leave out the curvature of the
determinant, which is small, until the search has ended.
"""

import numpy as np

from metareg._types import Floats
from metareg.families import Family
from metareg.solvers.laplace.criterion import MAX_MODE_STEPS, Criterion, Modes, Point, Rows, Slopes
from metareg.solvers.mixed.sparse import Factor, Layout

_TOLERANCE = 1e-7  # on a step of the modes; far under _STEP, or the differences would be of that
_STEP = 1e-4
_MOST_DIFFERENCED = 50  # columns of X; with more, their errors come from the search's own curvature


class JointCriterion(Criterion):
    """The rows are as they came, and Z's columns are the layout's runs."""

    def __init__(self, X: Floats, Z: Floats, rows: Rows, layout: Layout, family: Family) -> None:
        super().__init__(X, Z, rows, layout.pattern, family)
        self.layout = layout

    def no_modes(self) -> Floats:
        return np.zeros(self.layout.size)

    def effects(self, modes: Floats, root: Floats) -> Floats:
        return self.layout.times(root, modes)

    def find(self, family: Family, eta: Floats, factor: Floats, modes: Floats) -> Modes | None:
        return self.modes_for(family, eta, self.Z @ self.layout.by_run(factor), modes)

    def modes_for(self, family: Family, eta: Floats, A: Floats, modes: Floats) -> Modes | None:
        """``find``, for any loadings."""
        layout, matrix, transposed = self.layout, self.layout.matrix(A), self.layout.matrix(A, True)
        eta += matrix @ modes
        for _ in range(MAX_MODE_STEPS):
            mean, r, h = self.newton_terms(family, eta)
            by_h = layout.factor(A, h)
            step = by_h.solve(transposed @ r - modes)
            move = matrix @ step
            largest = max(np.abs(step).max(), np.abs(move).max())
            if not largest > _TOLERANCE:
                break
            damping = (1 + np.log(largest)) / largest if largest > 1 else 1.0
            modes += damping * step
            eta += damping * move
        else:
            return None
        slopes = Slopes(r, h, *family.bends(self.rows.y, mean, h))
        by_m = by_h if slopes.omega is h else layout.factor(A, slopes.omega)
        solved = layout.solved_rows(A, by_m)
        leverage = np.einsum("ij,ij->i", A, solved)
        pull = slopes.omega_1 * leverage / 2
        adjoint = by_h.solve(transposed @ pull) - step
        along = matrix @ adjoint
        by_eta = pull - r - h * along
        value = float(modes @ (modes + step) / 2 + (pull - r / 2) @ move + by_m.logdet / 2)
        # Columns first, since NumPy is slow along a short last axis.
        by_a = by_eta * modes[layout.columns.T] + r * adjoint[layout.columns.T] + slopes.omega * solved.T.copy()
        by_factor = layout.folded((by_a @ self.Z).T)
        return Modes(
            modes, eta, mean, slopes, value, leverage, along, by_eta, by_factor, (transposed, step, by_h, by_m)
        )

    def _schur(self, point: Point, weights: Floats, factor: Factor) -> tuple[Floats, Floats]:
        """The curvature in β with the modes at their best, and their derivative."""
        weighted = self.X * weights[:, None]
        crossed = point.found.state[0] @ weighted
        moves = factor.solve(crossed)
        return weighted.T @ self.X - crossed.T @ moves + self.prior_information(), -moves

    def hessian(self, point: Point) -> tuple[Floats, Floats]:
        total, d_modes, coef = np.zeros((self.size, self.size)), np.zeros((self.layout.size, self.size)), self.of_coef
        total[coef, coef], d_modes[:, coef] = self._schur(point, point.found.slopes.h, point.found.state[2])
        for entry in range(coef.stop, self.size):
            total[entry], d_modes[:, entry] = self.difference(point, entry, _STEP)
            total[:, entry] = total[entry]
        return total, d_modes

    def final_hessian(self, point: Point, searched: Floats, d_modes: Floats) -> Floats:
        total, p = searched.copy(), self.of_coef.stop
        for entry in range(p if p <= _MOST_DIFFERENCED else 0):
            total[entry, :p] = total[:p, entry] = self.difference(point, entry, _STEP, d_modes[:, entry])[0][:p]
        return total

    def information(self, point: Point) -> Floats:
        return self._schur(point, point.found.slopes.omega, point.found.state[3])[0]
