"""The criterion of ``criterion.py`` for several groupings, with V = I + UUᵀ and U = ZΛ over all their effects.

The gradient is exact. Of the Hessian only tr P D_m P D_l is out of reach of the factor's sparse entries. The search
takes the average information for it, and near the end the differences of the gradient, which the df need too.
"""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats
from metareg.solvers.mixed.criterion import Criterion, Point, Slopes
from metareg.solvers.mixed.sparse import Factor, Layout
from metareg.solvers.mixed.sums import TaskSums

# The gradient in Ψ is that in Λ over Λ. Both keep their digits at this variance, which stands for zero.
_NEARLY_ZERO = 1e-24
_STEP = 1e-5  # of a difference, as a share of a level's variance; the df are right to about as much
_SAME_POINT = 1e-5  # in deviance


@dataclass(frozen=True, eq=False)
class _State:
    root: Floats  # of Ψ, and invertible
    U: Floats
    factor: Factor
    solved: Floats  # V⁻¹ times the heads


class JointCriterion(Criterion):
    """The sums' tasks are the cells in which every grouping's level is the same."""

    curvature_is_exact = False
    layout: Layout

    def _arrange(self, sums: TaskSums) -> None:
        assert sums.layout is not None
        layout = self.layout = sums.layout
        self.scaling = self.pattern.scaling(sums.mean_squares)
        self.Z = sums.Z @ layout.by_run(self.scaling)
        self.matrix = layout.matrix(self.Z)
        self.levels = layout.whole([levels * np.eye(width) for levels, width in layout.shapes]).diagonal()
        self.information: tuple[float, Floats] = (np.inf, np.empty(0))

    def at(self, factor: Floats) -> Point:
        return self._at(factor @ factor.T, factor)

    def _at(self, covariance: Floats, factor: Floats) -> Point:
        if not np.isfinite(covariance).all():
            return Point(np.inf, 0.0, self.basis, factor, None)
        layout, parts = self.layout, map(np.linalg.eigh, self.layout.each(covariance))
        root = layout.whole([vectors * np.sqrt(np.maximum(values, _NEARLY_ZERO)) for values, vectors in parts])
        U = self.Z @ layout.by_run(root)
        cholesky, rows = layout.factor(U), layout.matrix(U)
        modes = cholesky.solve(rows.T @ self.heads)
        solved = self.heads - rows @ modes
        gram = self.within + solved.T @ solved + modes.T @ modes
        return self._point(cholesky.logdet, gram, factor, _State(root, U, cholesky, solved))

    def _pulls(self, point: Point) -> tuple[Floats, Floats, Floats, list[Floats]]:
        """Over the levels, the sums of ZᵀV⁻¹Z and of FFᵀ for X and for y; and each grouping's F = ZᵀV⁻¹H."""
        layout, state = self.layout, point.whitened
        by_root = layout.folded(self.Z.T @ layout.solved_rows(state.U, state.factor))
        sizes = np.linalg.norm(state.root, axis=0)
        whole = (by_root / sizes) @ (state.root / sizes).T
        F = layout.by_level(self.matrix.T @ state.solved @ point.basis)
        fixed = layout.whole([np.tensordot(each[..., :-1], each[..., :-1], ([0, 2], [0, 2])) for each in F])
        return (whole + whole.T) / 2, fixed, layout.whole([each[..., -1].T @ each[..., -1] for each in F]), F

    def pulls(self, point: Point) -> tuple[Floats, Floats]:
        whole, fixed, own, _ = self._pulls(point)
        return whole - fixed * self.reml, own

    def _by_parameter(self, symmetric: Floats) -> Floats:
        return self.pattern.gradient(2 * symmetric - np.diag(symmetric.diagonal()))

    def slopes(self, point: Point, exact: bool = True) -> Slopes:
        layout, state, (rows, columns, owners) = self.layout, point.whitened, self.pattern.entries
        whole, fixed, _, F = self._pulls(point)
        m, k = self.pattern.n_parameters, len(self.basis)
        forms, moved = np.zeros((m, k, k)), np.zeros((layout.size, m))
        for held, pulled, target in zip(layout.own_columns, F, layout.by_level(moved), strict=True):
            for entry in np.flatnonzero(np.isin(rows, held)):
                ends = np.searchsorted(held, [rows[entry], columns[entry]]).tolist()
                for a, b in {tuple(ends), tuple(ends[::-1])}:
                    forms[owners[entry]] += pulled[:, a].T @ pulled[:, b]
                    target[:, a, owners[entry]] += pulled[:, b, -1]
        moved = self.matrix @ moved
        taken = state.factor.half_solve(layout.matrix(state.U).T @ moved, True)
        mixed, own = forms[:, :-1, -1], forms[:, -1, -1]
        average = self.df * (moved.T @ moved - taken.T @ taken - mixed @ mixed.T)
        left, per_level = self._by_parameter(whole - fixed * self.reml), whole / np.sqrt(self.levels)[:, None]
        # As if all levels were alike and apart. That serves to scale the search and to start it.
        units = np.zeros((m, *whole.shape))
        units[owners, rows, columns] = units[owners, columns, rows] = 1.0
        products = np.einsum("mab,lba->ml", units @ per_level, units @ per_level)
        information = self._information(point, left, whole.diagonal(), units) if exact else products
        hessian = 2 * average - self.df * np.outer(own, own) - (information if exact else average)
        return Slopes(left - self.df * own, hessian, self._by_parameter(whole), products, forms, left, information)

    def _information(self, point: Point, left: Floats, traces: Floats, units: Floats) -> Floats:
        """Minus the derivative of ``left``, from steps that keep Ψ positive semidefinite."""
        if abs(point.deviance - self.information[0]) > _SAME_POINT:
            scales = np.sqrt(_STEP * self.levels / np.maximum(traces, 1e-12 * self.levels))
            if self.pattern.shared:
                scales[-self.pattern.shared :] = scales[-self.pattern.shared :].min()
            steps = [np.maximum(unit, np.diag(unit.any(axis=0))) * np.outer(scales, scales) for unit in units]
            moved = [self._at(point.factor @ point.factor.T + step, point.factor) for step in steps]
            falls = [left - self._by_parameter(self.pulls(each)[0]) for each in moved]
            information = np.linalg.solve([self.pattern.parameters(step) for step in steps], falls)
            self.information = point.deviance, (information + information.T) / 2
        return self.information[1]
