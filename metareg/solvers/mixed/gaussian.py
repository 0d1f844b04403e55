"""The linear mixed model y_t = X_t β + Z_t u_t + ε, with u_t ~ N(0, σ²Ψ) and ε ~ N(0, σ²/w), by REML or ML."""

from collections.abc import Callable

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.errors import DataError
from metareg.groupings import Pattern
from metareg.solvers.mixed.criterion import Criterion
from metareg.solvers.mixed.joint_criterion import JointCriterion
from metareg.solvers.mixed.newton import minimise, near_minimum
from metareg.solvers.mixed.records import MixedSolution, aliased_columns
from metareg.solvers.mixed.sums import TaskSums, task_sums

TOLERANCE = 1e-9  # on the deviance: the variances are then within 1e-4 of a standard error
# A search that rounding stops short of its tolerance has still converged if this little is left to gain.
CLOSE_ENOUGH = 1e-4


def solve_gaussian(
    X: Floats, Z: Floats, y: Floats, tasks: Ints, n_tasks: int, pattern: Pattern, *,
    weights: Floats | None = None, reml: bool = True, start: Floats | None = None, tol: float = TOLERANCE,
) -> MixedSolution:  # fmt: skip
    """Fit from rows. X is (n, p), with its column of ones first if it has one, and Z is (n, q)."""
    return solve_sums(task_sums(X, Z, y, tasks, n_tasks, weights), pattern, reml=reml, start=start, tol=tol)


def full_rank_criterion(sums: TaskSums, pattern: Pattern, reml: bool) -> tuple[Criterion, Bools]:
    """The criterion without the columns of X that are sums of earlier ones, and which those are."""
    gram = sums.gram()
    if not np.isfinite(gram).all():
        raise DataError("The squares of the data overflow. Rescale the response or the largest predictor.")
    aliased = aliased_columns(gram[:-1, :-1])
    if aliased.any():
        kept = np.flatnonzero(np.append(~aliased, True))
        sums, gram = sums.select(kept), gram[np.ix_(kept, kept)]
    if sums.n_rows < len(gram):
        raise DataError(f"{sums.n_rows} rows leave nothing to estimate the noise from, with as many fixed effects.")
    return (Criterion if sums.layout is None else JointCriterion)(sums, gram, pattern, reml), aliased


def solve_sums(
    sums: TaskSums, pattern: Pattern, *, reml: bool = True, start: Floats | None = None, tol: float = TOLERANCE
) -> MixedSolution:
    """Fit from the tasks' sums. ``start`` is a relative covariance Ψ in the units of Z, (q, q)."""
    criterion, aliased = full_rank_criterion(sums, pattern, reml)
    if pattern.n_columns:
        if start is not None:
            inverse = np.linalg.inv(criterion.scaling)
            start = inverse @ start @ inverse.T
        best = minimise(criterion, start, tol)
        point, factor, rank, gap, steps = best.point, best.factor, best.rank, best.gap, best.steps
        forms = np.einsum("dm,mij->dij", best.spread, best.slopes.forms)
    else:
        factor, rank, gap, steps = np.zeros((0, 0)), 0, 0.0, 0
        point = criterion.at(factor)
        forms = np.zeros((0, *point.basis.shape))

    # The columns of [X y] as given, times this, are orthonormal once whitened. The last is the residual.
    basis = np.zeros((len(aliased) + 1, len(point.basis)))
    basis[np.append(~aliased, True)] = criterion.basis @ point.basis
    basis[0] -= sums.shift @ basis
    variance = 1 / (criterion.df * basis[-1, -1] ** 2)
    root = basis[:-1, :-1] * np.sqrt(variance)
    vcov = root @ root.T
    # vcov moves with Ψ both directly and through the profiled σ², which has an error of its own beside.
    spread = root @ forms[:, :-1, :-1] @ root.T - forms[:, -1:, -1:] * vcov
    factor = criterion.scaling @ factor
    return MixedSolution(
        coef=-basis[:-1, -1] / basis[-1, -1],
        vcov=vcov,
        covariance=variance * factor @ factor.T,
        deviance=point.deviance,
        converged=gap <= max(tol, CLOSE_ENOUGH),
        gap=gap,
        iterations=steps,
        rank=rank,
        sigma=float(np.sqrt(variance)),
        aliased=aliased,
        vcov_spread=np.concatenate([spread, vcov[None] * np.sqrt(2 / criterion.df)]),
        vcov_root=root,
    )


def rough_covariance(sums: TaskSums, pattern: Pattern) -> Floats:
    """REML's Ψ to a small part of its error, where many tasks make the criterion nearly quadratic."""
    criterion, _ = full_rank_criterion(sums, pattern, True)
    factor = criterion.scaling @ near_minimum(criterion)
    return factor @ factor.T


def deviance_surface(
    sums: TaskSums, pattern: Pattern, reml: bool
) -> Callable[[Floats, float], tuple[float, Floats, float]]:
    """The criterion with only β profiled out, and its gradients, as a function of a covariance's root and log σ."""
    criterion, _ = full_rank_criterion(sums, pattern, reml)
    inverse, df = np.linalg.inv(criterion.scaling), criterion.df

    def surface(root: Floats, log_sigma: float) -> tuple[float, Floats, float]:
        sigma = np.exp(log_sigma)
        factor = inverse @ root / sigma
        point = criterion.at(factor)
        if not np.isfinite(point.deviance):
            return np.inf, np.zeros_like(root), 0.0
        left, own = criterion.pulls(point)
        ratio = point.residual * (criterion.unit / sigma) ** 2 / df  # of the profiled σ² to this one
        by_factor = 2 * (left - df * ratio * own) @ factor
        by_sigma = 2 * df * (1 - ratio) - float((by_factor * factor).sum())
        return point.deviance + df * (ratio - 1 - np.log(ratio)), inverse.T @ by_factor / sigma, by_sigma

    return surface
