"""SPATS with a sparse inverse Θ = Ω⁻¹:

    minimise  L(V) + (λ/2) [ tr(V Θ Vᵀ) + τ² (tr Θ − log det Θ − T + α Σ_{s≠t} |Θ_st|) ].

τ² is the mean ‖v_t‖² of a light ridge a task, which frees α and Θ of units. The problem is not
convex. V and Θ are minimised in turn, from Θ = I, until the objective settles; there is no duality gap.
"""

from dataclasses import replace

import numpy as np

from metareg._jit import kernel
from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.spats.loss import TaskLoss
from metareg.solvers.spats.splitting import Iterate, SpatsSolution, solve
from metareg.solvers.spats.structures import Fixed, Precision, Structure, off_diagonal

_MAX_ROUNDS = 500


@kernel
def _sweep(S: Floats, W: Floats, B: Floats, alpha: float, tol: float, first: int, last: int) -> float:
    """Graphical Lasso updates of rows first to last of W = Θ⁻¹. Row t of B regresses t on the others."""
    T, moved = len(S), 0.0
    for t in range(first, last):
        beta, fitted = B[t], np.zeros(T)
        for k in range(T):
            if beta[k] != 0:
                for j in range(T):
                    fitted[j] += beta[k] * W[k, j]
        for _ in range(50):
            largest = 0.0
            for k in range(T):
                z = S[t, k] - fitted[k] + W[k, k] * beta[k]
                change = (z - min(max(z, -alpha), alpha)) / W[k, k] - beta[k]
                if k != t and change != 0:
                    beta[k] += change
                    largest = max(largest, abs(change))
                    for j in range(T):
                        fitted[j] += change * W[k, j]
            if largest <= tol:
                break
        for k in range(T):
            if k != t:
                moved = max(moved, abs(W[t, k] - fitted[k]))
                W[t, k] = W[k, t] = fitted[k]
    return moved


def graphical_lasso(S: Floats, alpha: float, B: Floats, tol: float) -> Floats:
    """The minimiser of tr(SΘ) − log det Θ + α Σ_{s≠t} |Θ_st|. ``B`` is a warm start, and is overwritten."""
    W, T = S.copy(), len(S)
    for _ in range(200):
        moved = 0.0
        for first in range(0, T, 16):
            checkpoint()
            moved = max(moved, _sweep(S, W, B, float(alpha), float(tol), first, min(first + 16, T)))
        if moved <= tol:
            break
    theta = (np.eye(T) - B) / (np.diag(W) - np.sum(W * B, axis=1))[:, None]
    return np.where((theta != 0) & (theta.T != 0), (theta + theta.T) / 2, 0.0)


def reference_scale(loss: TaskLoss, ridge: float) -> float:
    """τ². The ridge takes a fifth off a typical coefficient. Were it λ, a large λ would shrink τ and free V."""
    give = 2 / loss.spread
    V = give * loss.pull(loss.zeros(), give, ridge)[0]
    return float(np.vdot(V, loss.lower(V))) / loss.rows.n_tasks


def solve_precision(loss: TaskLoss, alpha: float, lam: float, ridge: float, tol: float, rough: bool) -> SpatsSolution:
    T = loss.rows.n_tasks
    inner = tol if rough else tol / 100
    scale = reference_scale(loss, ridge)
    solution = solve(loss, Fixed(np.ones(T)), lam, ridge, tol=inner, rough=rough)
    theta: Floats = np.eye(T)
    B, steps = np.zeros((T, T)), solution.steps
    objective = loss.value(solution.V, solution.common, ridge) + lam / 2 * np.vdot(solution.V, loss.lower(solution.V))
    settled = scale <= 0
    for _ in range(0 if settled else 10 if rough else _MAX_ROUNDS):
        gram = solution.V.T @ loss.lower(solution.V)
        theta = graphical_lasso(np.eye(T) + (gram + gram.T) / (2 * scale), alpha, B, 1e-4 if rough else 1e-8)
        omega = np.linalg.inv(theta)  # unlike an eigendecomposition, this keeps the zeros between groups
        solution = solve(loss, Fixed.at(omega), lam, ridge, tol=inner, start=solution.iterate, rough=rough)
        solution = replace(solution, omega=(omega + omega.T) / 2)
        steps += solution.steps
        prior = np.trace(theta) - np.linalg.slogdet(theta)[1] - T + alpha * np.abs(off_diagonal(theta)).sum()
        penalty = np.vdot(solution.V @ theta, loss.lower(solution.V)) + scale * prior
        previous, objective = objective, loss.value(solution.V, solution.common, ridge) + lam / 2 * penalty
        if settled := abs(previous - objective) <= (tol / 10 * objective if rough else inner * loss.null):
            break
    return replace(
        solution, objective=float(objective), gap=None, converged=bool(settled), steps=steps, precision=theta
    )


def solve_any(
    loss: TaskLoss,
    structure: Structure,
    lam: float,
    ridge: float,
    *,
    tol: float = 1e-6,
    start: Iterate | None = None,
    base: SpatsSolution | None = None,
    rough: bool = False,
) -> SpatsSolution:
    """``splitting.solve`` for every structure. A warm start would change a non-convex answer, so it is not used."""
    if isinstance(structure, Precision):
        return solve_precision(loss, structure.weight, lam, ridge, tol, rough)
    return solve(loss, structure, lam, ridge, tol=tol, start=start, base=base, rough=rough)
