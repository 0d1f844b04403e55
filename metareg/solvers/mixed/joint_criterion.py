"""The criterion of ``criterion.py`` for several groupings, with V = I + UUᵀ and U = ZΛ over all their effects.

The gradient is exact. Of the Hessian only tr P D_m P D_l is out of reach of the factor's sparse entries. For the
groupings in its dense tail that follows from the inverse. For the others the search takes the average information,
and near the end the differences of the gradient, which the df need too.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from metareg._lazy import lazy
from metareg._types import Bools, Floats
from metareg.solvers.mixed.criterion import Criterion, Point, Slopes, space_of
from metareg.solvers.mixed.search_kernels import root_of, split
from metareg.solvers.mixed.sparse import Factor, Layout
from metareg.solvers.mixed.sums import TaskSums

# The gradient in Ψ is that in Λ over Λ. Both keep their digits at this variance, which stands for zero.
_NEARLY_ZERO = 1e-24
_STEP = 1e-5  # of a difference, as a share of a level's variance; the df are right to about as much
_SAME_POINT = 1e-5  # in deviance
_CHEAP = 400  # effects of the tail whose exact information is worth having at every step
_WIDEST = 8  # effects a level: the exact information takes their fourth power
_LEAST_LEARNT = 1e-6  # of an effect's variance; under it, I less the inverse has lost too many digits


@dataclass(frozen=True, eq=False)
class _State:
    root: Floats  # of Ψ: invertible, with orthogonal columns
    U: Floats
    factor: Factor
    solved: Floats  # V⁻¹ times the heads

    @lazy
    def inverse_root(self) -> Floats:
        return (self.root / (self.root**2).sum(axis=0)).T


@dataclass(frozen=True, eq=False)
class _Pulls:
    """Over the levels, the sums of ZᵀV⁻¹Z and of FFᵀ for X and for y. A grouping's F = ZᵀV⁻¹H is (levels, q, k)."""

    whole: Floats
    fixed: Floats
    own: Floats
    F: list[Floats]


class JointCriterion(Criterion):
    """The sums' tasks are the cells in which every grouping's level is the same."""

    curvature_is_exact = False
    layout: Layout

    def _arrange(self, sums: TaskSums) -> None:
        assert sums.layout is not None
        layout = self.layout = sums.layout
        self.scaling = self.pattern.scaling(sums.mean_squares)
        self.Z = sums.Z @ layout.by_run(self.scaling)
        self.matrix, self.transposed = layout.matrix(self.Z), layout.matrix(self.Z, True)
        self.levels = layout.whole([levels * np.eye(width) for levels, width in layout.shapes]).diagonal()
        rows, columns, owners = self.pattern.entries
        self.units = np.zeros((self.pattern.n_parameters, *self.scaling.shape))  # Ψ's derivatives in its parameters
        self.units[owners, rows, columns] = self.units[owners, columns, rows] = 1.0
        self.own_units = [self.units[:, own[:, None], own] for own in layout.own_columns]
        self.entries = [np.nonzero(units.any(axis=0)) for units in self.own_units]
        self.information: tuple[float, Floats] = (np.inf, np.empty(0))
        self.last: tuple[Point, _Pulls, Floats, Floats] | None = None

    def at(self, factor: Floats) -> Point:
        return self._at(factor @ factor.T, factor)

    def _at(self, covariance: Floats, factor: Floats) -> Point:
        if not np.isfinite(covariance).all():
            return Point(np.inf, 0.0, self.basis, factor, None)
        layout, space = self.layout, space_of(self.pattern)
        values, vectors = split(space, self.pattern.parameters(covariance))
        root = root_of(space, np.maximum(values, _NEARLY_ZERO), vectors)
        U = self.Z @ layout.by_run(root)
        cholesky = layout.factor(U)
        modes = cholesky.solve(layout.matrix(U, True) @ self.heads)
        solved = self.heads - layout.matrix(U) @ modes
        gram = self.within + solved.T @ solved + modes.T @ modes
        return self._point(cholesky.logdet, gram, factor, _State(root, U, cholesky, solved))

    def factored(self, point: Point) -> tuple[Floats, Factor]:
        state = point.whitened
        return self.scaling @ (state.root * ((state.root**2).sum(axis=0) > 2 * _NEARLY_ZERO)), state.factor

    def _pulls(self, point: Point) -> _Pulls:
        layout, state = self.layout, point.whitened
        whole = layout.folded(self.Z.T @ layout.solved_rows(state.U, state.factor)) @ state.inverse_root
        F = layout.by_level(self.transposed @ state.solved @ point.basis)
        squares = [each @ each.transpose(0, 2, 1) for each in (np.ascontiguousarray(own.T) for own in F)]  # (k, q, q)
        fixed, own = layout.whole([each[:-1].sum(axis=0) for each in squares]), [each[-1] for each in squares]
        return _Pulls((whole + whole.T) / 2, fixed, layout.whole(own), F)

    def pulls(self, point: Point) -> tuple[Floats, Floats]:
        pulls = self._pulls(point)
        return pulls.whole - pulls.fixed * self.reml, pulls.own

    def _by_parameter(self, symmetric: Floats) -> Floats:
        return self.units.reshape(len(self.units), -1) @ symmetric.ravel()

    def _forms(self, point: Point, F: list[Floats]) -> tuple[Floats, Floats]:
        """``Slopes.forms``, and the average information."""
        layout, state, m, k = self.layout, point.whitened, len(self.units), len(self.basis)
        forms, moved = np.zeros((m, k, k)), np.empty((layout.size, m))
        for units, (a, b), own, target in zip(self.own_units, self.entries, F, layout.by_level(moved), strict=True):
            levels, q, by_column = *own.shape[:2], own.transpose(1, 0, 2)
            products = by_column[a].transpose(0, 2, 1) @ by_column[b]
            forms += (units[:, a, b] @ products.reshape(len(a), k * k)).reshape(m, k, k)
            target[:] = (own[:, :, -1] @ units.T.reshape(q, q * m)).reshape(levels, q, m)
        moved = self.matrix @ moved
        taken, mixed = state.factor.half_solve(layout.matrix(state.U, True) @ moved, True), forms[:, :-1, -1]
        return forms, self.df * (moved.T @ moved - taken.T @ taken - mixed @ mixed.T)

    def slopes(self, point: Point, exact: bool = True) -> Slopes:
        if self.last is None or self.last[0] is not point:
            pulls = self._pulls(point)
            self.last = point, pulls, *self._forms(point, pulls.F)
        _, pulls, forms, average = self.last
        left, own = self._by_parameter(pulls.whole - pulls.fixed * self.reml), forms[:, -1, -1]
        # As if all levels were alike and apart. That serves to scale the search and to start it.
        per_level = self.units @ (pulls.whole / np.sqrt(self.levels)[:, None])
        products = np.einsum("mab,lba->ml", per_level, per_level)
        if exact:
            information = used = self._information(point, left, pulls)
        else:
            known, found = self._tail_information(point, pulls.F, _CHEAP)
            information, used = (np.where(np.outer(known, known), found, rough) for rough in (products, average))
        hessian = 2 * average - self.df * np.outer(own, own) - used
        return Slopes(
            left - self.df * own, hessian, self._by_parameter(pulls.whole), products, forms, left, information
        )

    def _tail_information(self, point: Point, F: list[Floats], most: int) -> tuple[Bools, Floats]:
        """Which parameters are those of whole groupings among the tail's last ``most`` effects, and theirs.

        It is tr G E_m G E_l, for G = ZᵀPZ, which is Λ⁻ᵀ(I − (I + UᵀU)⁻¹)Λ⁻¹ less FFᵀ of X under REML.
        """
        layout, state, m = self.layout, point.whitened, len(self.units)
        known, information, start = np.zeros(m, dtype=bool), np.zeros((m, m)), layout.size - most
        learnt = layout.by_level(1 - state.factor.inverse[state.factor.diagonal])
        held = [
            k
            for k, (origin, (_, width)) in enumerate(zip(layout.origins, layout.shapes, strict=True))
            if origin >= max(start, state.factor.n_sparse)
            and 0 < width <= _WIDEST
            and learnt[k].mean(axis=0).min() > _LEAST_LEARNT
        ]
        if not held:
            return known, information
        first, roots = min(layout.origins[held]), layout.each(state.inverse_root)
        inverse = state.factor.last_of_inverse(layout.size - first)
        inverse.flat[:: len(inverse) + 1] -= 1.0
        for i, j in combinations_with_replacement(held, 2):
            (n, q), (other_n, other_q), (top, side) = layout.shapes[i], layout.shapes[j], layout.origins[[i, j]] - first
            block = inverse[top : top + n * q, side : side + other_n * other_q]
            if self.reml:  # in the standardised effects, as the inverse is
                one, other = (layout.each(state.root)[k].T @ F[k][:, :, :-1] for k in (i, j))
                block = block + one.reshape(n * q, -1) @ other.reshape(other_n * other_q, -1).T
            pairs = block.reshape(n, q, other_n, other_q).transpose(1, 3, 0, 2).reshape(q * other_q, -1)
            sums = (pairs @ pairs.T).reshape(q, other_q, q, other_q).transpose(0, 2, 1, 3).reshape(q * q, -1)
            units = [(roots[k] @ self.own_units[k] @ roots[k].T).reshape(m, -1) for k in (i, j)]
            found = units[0] @ sums @ units[1].T
            information += found if i == j else found + found.T
            known |= self.own_units[i].any(axis=(1, 2))
        return known, information

    def _information(self, point: Point, left: Floats, pulls: _Pulls) -> Floats:
        """Outside the tail it is minus the derivative of ``left``, from steps that keep Ψ positive semidefinite."""
        if abs(point.deviance - self.information[0]) > _SAME_POINT:
            known, information = self._tail_information(point, pulls.F, self.layout.size)
            scales = np.sqrt(_STEP * self.levels / np.maximum(pulls.whole.diagonal(), 1e-12 * self.levels))
            if self.pattern.shared:
                scales[-self.pattern.shared :] = scales[-self.pattern.shared :].min()
            squares = np.outer(scales, scales)
            if steps := [np.maximum(unit, np.diag(unit.any(axis=0))) * squares for unit in self.units[~known]]:
                moved = (self._at(point.factor @ point.factor.T + step, point.factor) for step in steps)
                falls = [left - self._by_parameter(self.pulls(each)[0]) for each in moved]
                information[~known] = np.linalg.solve([self.pattern.parameters(step)[~known] for step in steps], falls)
                information[np.ix_(known, ~known)] = information[np.ix_(~known, known)].T
            self.information = point.deviance, (information + information.T) / 2
        return self.information[1]
