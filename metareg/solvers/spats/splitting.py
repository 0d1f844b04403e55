"""SPATS for convex structures:  minimise  L(V) + (λ/2) [tr(V Ω⁻¹ Vᵀ) + g(Ω)]  over V and Ω ⪰ 0.

L is a ``loss.TaskLoss`` and g comes from ``structures``; V has a column for each of the T tasks. The method is
Douglas-Rachford splitting (ADMM) with Anderson acceleration. One half of a step is a ridge solve for each task.
The other is the prox of the bracket: in closed form where the structure has one, and otherwise through
tr(V Ω⁻¹ Vᵀ) = min tr M over [[Ω, Vᵀ], [V, M]] ⪰ 0, which takes one projection on that cone.

A = −∇L / λ is the dual variable; at the optimum V = A Ω. With step c, the state that is iterated is V + cA,
and for the cone also Ω/θ − cθU for each piece's subgradient U, and θM − cI/θ.
"""

from dataclasses import dataclass, replace

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.spats.kernel_loss import KernelLoss
from metareg.solvers.spats.loss import Common, TaskLoss
from metareg.solvers.spats.projection import positive_part
from metareg.solvers.spats.structures import Closed, Convex, Fixed, Penalised, compose, is_norm, off_diagonal

MAX_STEPS = 5000
_MEMORY = 10  # steps that Anderson's method looks back
_RELAXATION = 1.5  # the usual over-relaxation of ADMM
_SLOPPY = 0.06  # the error allowed in a projection, as a share of the last step
_MOST_ROUGH_STEPS = 200
_FIRST_CHECK = 15  # a gap costs several steps, and from a cold start the cone seldom needs fewer than this


@dataclass(frozen=True, eq=False)
class Iterate:
    """Primal and dual variables, free of the step size, from which a nearby problem can start."""

    V: Floats
    A: Floats
    omega: Floats
    slopes: tuple[Floats, ...] = ()
    M: Floats | None = None


@dataclass(frozen=True, eq=False)
class SpatsSolution:
    """``gap`` is relative to the objective at zero. It is None, with the objective, after a rough solve.

    ``penalty`` is the objective's term in λ. The dual point is ``shrink`` times the residuals at ``dual_V``.
    """

    V: Floats
    common: Common
    omega: Floats
    objective: float | None
    gap: float | None
    converged: bool
    steps: int
    iterate: Iterate
    penalty: float
    dual_V: Floats
    shrink: float = 1.0
    precision: Floats | None = None


@dataclass(frozen=True, eq=False)
class _Step:
    change: Floats  # of the state; zero at the optimum
    iterate: Iterate  # from the half that handles the penalty
    V: Floats  # with A and common, from the half that handles the loss
    A: Floats
    common: Common
    copies: tuple[Floats, ...] = ()  # each piece's Ω, with exact zeros
    slopes: tuple[Floats, ...] = ()  # and its subgradient there


def _divide(Z: Floats, values: Floats, vectors: Floats | None) -> Floats:
    """Z times the inverse of a symmetric matrix."""
    return Z / values if vectors is None else (Z @ vectors / values) @ vectors.T


class _ClosedSplitting:
    def __init__(self, loss: TaskLoss, structure: Closed, lam: float, ridge: float, c: float) -> None:
        self.loss, self.structure, self.lam, self.ridge, self.c = loss, structure, lam, ridge, c

    def state(self, start: Iterate) -> Floats:
        return (start.V + self.c * start.A).ravel()

    def step(self, state: Floats, error: float) -> _Step:
        Z = state.reshape(self.loss.dimension, -1)
        values, vectors = self.structure.best(Z.T @ self.loss.lower(Z), self.c)
        A = _divide(Z, values + self.c, vectors)
        V = Z - self.c * A
        pull, common = self.loss.pull(V - self.c * A, self.c / self.lam, self.ridge)
        change = self.c * (pull / self.lam - A)
        return _Step(change.ravel(), Iterate(V, A, compose(values, vectors)), V + change, pull / self.lam, common)

    def clean(self, step: _Step) -> tuple[Floats, Floats, tuple[float, float]]:
        """A feasible Ω, an A with which V = AΩ, and the structure's conjugate at the loss's dual point."""
        return step.iterate.omega, step.iterate.A, self.structure.conjugate(step.A.T @ self.loss.lower(step.A))


class _ConeSplitting:
    """Each piece has its own copy of Ω, and the cone's half of the step makes them agree.

    With many more predictors than tasks, V's block is replaced by the T by T factor of its polar decomposition
    and M is held in the same frame. The fixed points are the same, and the cone has size 2T, whatever p is.
    """

    def __init__(self, loss: TaskLoss, structure: Penalised, lam: float, ridge: float, c: float, theta: float) -> None:
        self.loss, self.structure, self.lam, self.ridge, self.c = loss, structure, lam, ridge, c
        self.T = loss.rows.n_tasks
        self.polar = isinstance(loss, KernelLoss) or loss.dimension > 1.5 * self.T + 10
        self.width = self.T if self.polar else loss.dimension
        self.count = len(structure.pieces)
        self.identity = np.eye(self.T)
        self.theta = theta
        self.piece_step = c * self.theta**2 * self.count

    def state(self, start: Iterate) -> Floats:
        slopes = start.slopes or self.structure.slopes(start.A.T @ self.loss.lower(start.A))
        M = np.zeros((self.width, self.width)) if start.M is None else start.M
        copies = [(start.omega - self.piece_step * (U + self.identity / self.count)) / self.theta for U in slopes]
        corner = self.theta * M - self.c / self.theta * np.eye(self.width)
        return np.concatenate([start.V + self.c * start.A, *copies, corner], axis=None)

    def step(self, state: Floats, error: float) -> _Step:
        """The projection may be off by ``error``."""
        T, c, size = self.T, self.c, self.loss.dimension * self.T
        Z = state[:size].reshape(-1, T)
        copies = state[size : size + self.count * T * T].reshape(-1, T, T)
        corner = state[size + self.count * T * T :].reshape(self.width, self.width)
        side = Z
        if self.polar:
            squares, frame = np.linalg.eigh(Z.T @ self.loss.lower(Z))
            real = squares > 1e-14 * abs(squares[-1])
            roots, frame = np.sqrt(squares[real]), frame[:, real]
            side = (frame * roots) @ frame.T
        cone = positive_part(_assemble(copies, np.ascontiguousarray(side), corner), error)
        omega, V, M = self.theta * cone[:T, :T], np.ascontiguousarray(cone[T:, :T]), cone[T:, T:] / self.theta
        if self.polar:
            V = Z @ ((frame / roots) @ (frame.T @ V))

        own = Z - V
        pull, common = self.loss.pull(V - own, c / self.lam, self.ridge)
        A = pull / self.lam
        shifted = _reflect(omega, copies, self.theta, c * self.theta**2)
        sparse = tuple(piece.prox(X, self.piece_step) for piece, X in zip(self.structure.pieces, shifted, strict=True))
        slopes = tuple((X - Y) / self.piece_step for X, Y in zip(shifted, sparse, strict=True))
        change = _change(np.ascontiguousarray(c * A - own), sparse, omega, M, corner, self.theta, c)
        fitted = V + change[:size].reshape(-1, T)
        return _Step(change, Iterate(V, own / c, omega, slopes, M), fitted, A, common, sparse, slopes)

    def clean(self, step: _Step) -> tuple[Floats, Floats, tuple[float, float]]:
        omega = step.iterate.omega
        # An entry smaller than the two halves' disagreement is on its way to zero.
        noise = max(np.abs(X - omega).max() for X in step.copies) + 1e-13 * self.c
        active = np.diag(omega) > noise
        linked = np.logical_and.reduce([np.abs(X) > noise for X in step.copies]) & np.outer(active, active)
        omega = np.where(linked & linked.T | np.diag(active), (omega + omega.T) / 2, 0.0)
        tied = np.flatnonzero(off_diagonal(omega).any(axis=0))
        if len(tied):
            omega[tied, tied] -= min(np.linalg.eigvalsh(omega[np.ix_(tied, tied)])[0], 0.0)
        Z = step.iterate.V + self.c * step.iterate.A
        A = np.linalg.solve(omega + self.c * self.identity, Z.T).T
        return omega, A, self.structure.conjugate(step.A.T @ self.loss.lower(step.A), list(step.slopes))


@kernel
def _assemble(copies: Floats, side: Floats, corner: Floats) -> Floats:
    """[[the symmetric mean of the copies, sideᵀ], [side, corner]]."""
    count, T, width = len(copies), copies.shape[1], len(corner)
    block = np.zeros((T + width, T + width))
    for k in range(count):
        for s in range(T):
            for t in range(T):
                block[s, t] += (copies[k, s, t] + copies[k, t, s]) / (2 * count)
    for i in range(width):
        for t in range(T):
            block[T + i, t] = block[t, T + i] = side[i, t]
        for j in range(width):
            block[T + i, T + j] = corner[i, j]
    return block


@kernel
def _reflect(omega: Floats, copies: Floats, theta: float, shift: float) -> Floats:
    """2Ω − θ · copy − shift · I, for each copy."""
    out = np.empty(copies.shape)
    for k in range(len(copies)):
        for s in range(len(omega)):
            for t in range(len(omega)):
                out[k, s, t] = 2 * omega[s, t] - theta * copies[k, s, t]
            out[k, s, s] -= shift
    return out


@kernel
def _change(
    of_V: Floats, sparse: tuple[Floats, ...], omega: Floats, M: Floats, corner: Floats, theta: float, c: float
) -> Floats:
    """The change in the cone's state: of V's part, of each copy of Ω, and of the corner."""
    out, at = np.empty(of_V.size + len(sparse) * omega.size + M.size), 0
    for value in of_V.ravel():
        out[at], at = value, at + 1
    for copy in sparse:
        for s in range(len(omega)):
            for t in range(len(omega)):
                out[at + t] = (copy[s, t] - omega[s, t]) / theta
            at += len(omega)
    for i in range(len(M)):
        for j in range(len(M)):
            out[at + j] = theta * M[i, j] - corner[i, j]
        out[at + i] -= c / theta
        at += len(M)
    return out


@kernel
def _mixture(gram: Floats, used: int, ridge: float) -> Floats:
    """The weights with sum 1 that minimise the quadratic form, by elimination; NaN if it is not definite."""
    system = np.ones((used, used + 1))
    for i in range(used):
        for j in range(used):
            system[i, j] = gram[i, j] + ridge * (i == j)
    weights, total = np.empty(used), 0.0
    for i in range(used):
        pivot = system[i, i] if system[i, i] > 0 else np.nan
        for k in range(used):
            factor = system[k, i] / pivot * (k != i)
            for j in range(used + 1):
                system[k, j] -= factor * system[i, j]
    for i in range(used):
        weights[i] = system[i, used] / system[i, i]
        total += weights[i]
    for i in range(used):
        weights[i] /= total
    return weights


class _Anderson:
    """Extrapolates a fixed-point iteration from its last few steps, and backs out when that does harm."""

    def __init__(self, loss: TaskLoss, length: int) -> None:
        self.loss, self.size = loss, loss.dimension * loss.rows.n_tasks
        self.targets, self.changes = np.empty((2, _MEMORY, length))
        self.gram = np.empty((_MEMORY, _MEMORY))
        self.count = 0
        self.plain, self.norm = np.empty(0), np.inf

    def advance(self, state: Floats, change: Floats) -> Floats:
        lowered = change.copy()
        lowered[: self.size] = 2 * self.loss.lower(change[: self.size].reshape(self.loss.dimension, -1)).ravel()
        norm = abs(float(change @ lowered))
        if self.count > 1 and norm > 2 * self.norm:
            self.count, self.norm = 0, np.inf
            return self.plain
        slot, used = self.count % _MEMORY, min(self.count + 1, _MEMORY)
        self.count += 1
        self.plain, self.norm = state + _RELAXATION * change, norm
        self.targets[slot], self.changes[slot] = self.plain, change
        self.gram[slot, :used] = self.gram[:used, slot] = self.changes[:used] @ lowered
        weights = _mixture(self.gram, used, 1e-8 * norm)
        if not np.isfinite(weights[0]):
            self.count = 0
            return self.plain
        return weights @ self.targets[:used]


def _scales(loss: TaskLoss, soft: float, omega: Floats) -> Floats:
    """The step c, and the cone's balance θ, which makes Ω's own step cθ².

    The penalty wants a step of Ω's size and the loss one of ``soft``, λ over its curvature. c lies between them, on a
    coarse ladder so that neighbouring problems share a factorisation. Both affect speed only.
    """
    total = max(float(np.trace(omega)), 0.0)  # an inexact projection can leave it just below
    c = soft * 2.0 ** np.round(0.75 * np.log2(1 + total / min(len(omega), loss.dimension) / soft))
    return np.array([c, np.clip(np.sqrt(total / len(omega) / c), 0.14, 1.4) if total else 0.7])


def _certify(splitting: _ClosedSplitting | _ConeSplitting, step: _Step, tol: float, steps: int) -> SpatsSolution:
    """A feasible point, with its distance from a lower bound on the optimum."""
    loss, lam, ridge = splitting.loss, splitting.lam, splitting.ridge
    omega, A, (factor, conjugate) = splitting.clean(step)
    V = A @ omega
    penalty = np.vdot(V, loss.lower(A)) + splitting.structure.value(omega)
    primal = loss.value(V, step.common, ridge) + lam / 2 * penalty
    smooth, s = loss.value(step.V, step.common, ridge), np.sqrt(factor)
    dual = (2 * s - s * s) * smooth + s * lam * np.vdot(step.A, loss.lower(step.V)) - lam / 2 * conjugate
    gap = max(float(primal - dual), 0.0) / (loss.null or 1.0)
    return SpatsSolution(
        V, step.common, omega, float(primal), gap, gap <= tol, steps, step.iterate, float(lam / 2 * penalty), step.V, s
    )


def common_only(loss: TaskLoss, ridge: float) -> SpatsSolution:
    """The fit with V = 0. Its iterate's A is −∇L, not yet divided by λ."""
    V, omega = loss.zeros(), np.zeros((loss.rows.n_tasks,) * 2)
    pull, common = loss.pull(V, 0.0, ridge)
    return SpatsSolution(V, common, omega, loss.value(V, common, ridge), 0.0, True, 0, Iterate(V, pull, omega), 0.0, V)


def solve(
    loss: TaskLoss,
    structure: Convex,
    lam: float,
    ridge: float,
    *,
    tol: float = 1e-6,
    start: Iterate | None = None,
    base: SpatsSolution | None = None,
    rough: bool = False,
) -> SpatsSolution:
    """Solve to a relative duality gap of ``tol``. ``base`` is ``common_only(loss, ridge)``, if it is at hand.

    A ``rough`` solve is for predictions inside cross-validation. It computes no gap, and stops once a step
    changes the state by a share ``tol`` of the coefficients' size.
    """
    check = 1
    if start is None or not start.omega.any():
        check = _FIRST_CHECK if isinstance(structure, Penalised) else 1
        base = base or common_only(loss, ridge)
        A = base.iterate.A / lam
        factor = structure.conjugate(A.T @ loss.lower(A))[0]
        start = replace(base.iterate, A=A * np.sqrt(factor))
        if is_norm(structure) and factor == 1:
            return replace(base, iterate=start)
        if isinstance(structure, Fixed):
            start = replace(start, omega=compose(structure.values, structure.vectors))

    soft = lam / loss.curvature(ridge)

    def begin(start: Iterate) -> tuple[Floats, _ClosedSplitting | _ConeSplitting, Floats, _Anderson]:
        c, theta = scales = _scales(loss, soft, start.omega)
        splitting = (
            _ConeSplitting(loss, structure, lam, ridge, c, theta)
            if isinstance(structure, Penalised)
            else _ClosedSplitting(loss, structure, lam, ridge, c)
        )
        state = splitting.state(start)
        return scales, splitting, state, _Anderson(loss, len(state))

    scales, splitting, state, anderson = begin(start)
    review, due, moved = 4, 0.0, 0.0
    floor = 0.1 * loss.null / loss.task_curvature  # departures far below this size hardly move a prediction
    for steps in range(1, MAX_STEPS + 1):
        checkpoint()
        step = splitting.step(state, _SLOPPY * moved if steps > 1 else _SLOPPY**2 * float(np.linalg.norm(state)))
        state = anderson.advance(state, step.change)
        moved = float(np.sqrt(anderson.norm)) if np.isfinite(anderson.norm) else moved
        if rough:
            scale = np.vdot(step.V, loss.lower(step.V)) + floor
            if anderson.norm <= tol**2 * scale or steps >= _MOST_ROUGH_STEPS:
                last = step.iterate
                penalty = float(lam / 2 * (np.vdot(last.V, loss.lower(last.A)) + structure.value(last.omega)))
                return SpatsSolution(step.V, step.common, last.omega, None, None, True, steps, last, penalty, step.V)
        elif steps >= check or moved <= due or steps == MAX_STEPS:
            solution = _certify(splitting, step, tol, steps)
            if solution.converged:
                break
            # The gap falls in step with the changes, which says when it is worth another look.
            check, due = steps + 25 + steps // 10, moved * min(2 * tol / (solution.gap or tol), 0.6)
        if steps == review:
            review *= 2
            drift = np.abs(np.log2(_scales(loss, soft, step.iterate.omega) / scales))
            if drift[0] > 1.5 or (drift[1] > 0.6 and isinstance(structure, Penalised)):
                scales, splitting, state, anderson = begin(step.iterate)
    return solution
