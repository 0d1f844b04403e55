"""The linear mixed model y_t = X_t β + Z_t u_t + ε, with u_t ~ N(0, σ²Ψ) and ε ~ N(0, σ²/w), by REML or ML."""

from collections.abc import Callable

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.errors import DataError
from metareg.groupings import Pattern
from metareg.solvers.mixed.criterion import Criterion
from metareg.solvers.mixed.joint_criterion import JointCriterion
from metareg.solvers.mixed.newton import Optimum, minimise, minimise_small, near_minimum
from metareg.solvers.mixed.records import MixedSolution, aliased_columns
from metareg.solvers.mixed.sums import TaskSums, task_sums

TOLERANCE = 1e-9  # on the deviance: the variances are then within 1e-4 of a standard error
# A search that rounding stops short of its tolerance has still converged if this little is left to gain.
CLOSE_ENOUGH = 1e-4
_SMALL = 100_000  # products in one step


def solve_gaussian(
    X: Floats, Z: Floats, y: Floats, tasks: Ints, n_tasks: int, pattern: Pattern, *,
    weights: Floats | None = None, reml: bool = True, start: Floats | None = None, tol: float = TOLERANCE,
) -> MixedSolution:  # fmt: skip
    """Fit from rows. X is (n, p), with its column of ones first if it has one, and Z is (n, q)."""
    return solve_sums(task_sums(X, Z, y, tasks, n_tasks, weights), pattern, reml=reml, start=start, tol=tol)


def _full_rank(sums: TaskSums) -> tuple[TaskSums, Floats, Bools]:
    """The sums and their Gram matrix without the columns of X that are sums of earlier ones, and which those are."""
    gram = sums.gram()
    if not np.isfinite(gram).all():
        raise DataError("The squares of the data overflow. Rescale the response or the largest predictor.")
    aliased = aliased_columns(gram[:-1, :-1])
    if aliased.any():
        kept = np.flatnonzero(np.append(~aliased, True))
        sums, gram = sums.select(kept), gram[np.ix_(kept, kept)]
    if sums.n_rows < len(gram):
        raise DataError(f"{sums.n_rows} rows leave nothing to estimate the noise from, with as many fixed effects.")
    return sums, gram, aliased


def full_rank_criterion(sums: TaskSums, pattern: Pattern, reml: bool) -> tuple[Criterion, Bools]:
    sums, gram, aliased = _full_rank(sums)
    return (Criterion if sums.layout is None else JointCriterion)(sums, gram, pattern, reml), aliased


def is_small(n_heads: int, n_columns: int, pattern: Pattern) -> bool:
    """Whether plain loops are faster than BLAS behind Python."""
    return pattern.n_columns > 0 and n_heads * n_columns**2 * pattern.n_parameters <= _SMALL


def solve_sums(
    sums: TaskSums, pattern: Pattern, *, reml: bool = True, start: Floats | None = None, tol: float = TOLERANCE
) -> MixedSolution:
    """Fit from the tasks' sums. ``start`` is a relative covariance Ψ in the units of Z, (q, q)."""
    kept, gram, aliased = _full_rank(sums)
    if sums.layout is None and is_small(len(kept.heads), len(gram), pattern):
        found = minimise_small(kept, kept.heads[None], kept.within[None], pattern, reml, start, tol)
        best = Optimum(*(each[0] for each in found[:-1]))
    else:
        best = minimise((Criterion if sums.layout is None else JointCriterion)(kept, gram, pattern, reml), start, tol)
    return _solution(best, _estimates(best, sums.shift, aliased, sums.n_rows, reml), aliased, tol)


def _solution(best: Optimum, estimates: tuple[Floats, ...], aliased: Bools, tol: float) -> MixedSolution:
    coef, root, vcov_spread, covariance, sigma = estimates
    return MixedSolution(
        coef=coef,
        vcov=root @ root.T,
        covariance=covariance,
        deviance=float(best.deviance),
        converged=bool(best.gap <= max(tol, CLOSE_ENOUGH)),
        gap=float(best.gap),
        iterations=int(best.steps),
        rank=int(best.rank),
        sigma=float(sigma),
        aliased=aliased,
        vcov_spread=vcov_spread,
        vcov_root=root,
        factored=best.factored,
    )


def solve_responses(sums: TaskSums, p: int, pattern: Pattern, reml: bool) -> tuple[Optimum, tuple[Floats, ...], Bools]:
    """A small model of each column after the first ``p``: the optima, their ``_estimates``, and X's aliased columns."""
    responses = np.arange(p, len(sums.shift))[:, None]
    aliased = _full_rank(sums.select(np.arange(p + 1)))[2]
    own = np.hstack([np.tile(np.arange(p), responses.shape), responses])
    kept = own[:, np.append(~aliased, True)]
    heads, within = sums.heads[:, kept].swapaxes(0, 1), sums.within[kept[:, :, None], kept[:, None]]
    best = minimise_small(sums, heads, within, pattern, reml, None, TOLERANCE)
    return best, _estimates(best, sums.shift[own], aliased, sums.n_rows, reml), aliased


def solve_each(sums: TaskSums, p: int, pattern: Pattern, reml: bool) -> list[MixedSolution]:
    """``solve_responses``, as a solution for each."""
    best, estimates, aliased = solve_responses(sums, p, pattern, reml)
    pairs = zip(zip(*best[:-1], strict=True), zip(*estimates, strict=True), strict=True)
    return [_solution(Optimum(*own), found, aliased, TOLERANCE) for own, found in pairs]


def _estimates(best: Optimum, shift: Floats, aliased: Bools, n_rows: int, reml: bool) -> tuple[Floats, ...]:
    """``coef``, ``vcov_root``, ``vcov_spread``, ``covariance`` and ``sigma``, of one response or of a stack."""
    # The columns of [X y] as given, times this, are orthonormal once whitened. The last is the residual.
    basis, df = np.zeros((*shift.shape, best.basis.shape[-1])), n_rows - (best.basis.shape[-1] - 1) * reml
    basis[..., np.concatenate([~aliased, [True]]), :] = best.basis
    basis[..., :1, :] -= shift[..., None, :] @ basis
    sigma = 1 / (np.sqrt(df) * basis[..., -1:, -1:])
    root, factor = basis[..., :-1, :-1] * sigma, best.factor * sigma
    upright = root[..., None, :, :]
    vcov = upright @ upright.swapaxes(-1, -2)
    # vcov moves with Ψ both directly and through the profiled σ², which has an error of its own beside.
    spread = upright @ best.forms[..., :-1, :-1] @ upright.swapaxes(-1, -2) - best.forms[..., -1:, -1:] * vcov
    spread = np.concatenate([spread, vcov * np.sqrt(2 / df)], axis=-3)
    return -basis[..., :-1, -1] / basis[..., -1:, -1], root, spread, factor @ factor.swapaxes(-1, -2), sigma[..., 0, 0]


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
