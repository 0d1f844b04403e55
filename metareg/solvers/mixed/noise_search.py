"""The Gaussian mixed model with parameters in its noise. Each trial of those is a fit of the variances alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.groupings import Pattern
from metareg.noise import Noise
from metareg.solvers.mixed.gaussian import CLOSE_ENOUGH, full_rank_criterion, solve_sums
from metareg.solvers.mixed.records import MixedSolution, covariance_root
from metareg.solvers.mixed.sums import TaskSums

# In rough standard errors: the steps of the differences that give the gradient and the curvature.
_SLOPE_STEP, _CURVATURE_STEP = 1e-2, 5e-2
# A noise column that would multiply an SD by more than e to this power has found rows that are fitted exactly.
_REACH = 12.0
_FIRST_CORRELATIONS = (0.3, 0.8)  # at a usual gap; a strong one competes with a random intercept, so there are two
_FLAT = 1e-3  # curvature, in those units, under which the data do not fix a direction


def noise_scales(noise: Noise) -> Floats:
    """Rough standard errors of the parameters."""
    spreads = np.append(noise.columns.std(axis=0), np.ones(int(noise.times is not None)))
    return 1 / (spreads * np.sqrt(len(noise.columns)))


def solve_with_noise(
    sums_at: Callable[[Floats], TaskSums], noise: Noise, pattern: Pattern, reml: bool, start: Floats | None = None
) -> MixedSolution:
    """``sums_at`` reduces the rows at some parameters of the ``noise``, and ``start`` is a guess at those."""
    scales, last = noise_scales(noise), None

    def fit(point: Floats) -> MixedSolution:
        nonlocal last
        found = solve_sums(sums_at(point * scales), pattern, reml=reml, start=last)
        last = found.relative_covariance
        return found

    def gradient(point: Floats, found: MixedSolution) -> Floats:
        """The variances are at their best, so holding them changes no first derivative."""

        def deviance(moved: Floats) -> float:
            criterion, _ = full_rank_criterion(sums_at(moved * scales), pattern, reml)
            return criterion.at(np.linalg.solve(criterion.scaling, covariance_root(found.relative_covariance))).deviance

        steps = _SLOPE_STEP * np.eye(len(point))
        return np.array([deviance(point + step) - deviance(point - step) for step in steps]) / (2 * _SLOPE_STEP)

    def profiled(point: Floats) -> tuple[float, Floats]:
        found = fit(point)
        return found.deviance, gradient(point, found)

    reach = np.append(_REACH / np.abs(noise.columns).max(axis=0, initial=0), [8.0] * (noise.times is not None)) / scales
    first = min((each / scales for each in _guesses(noise, start)), key=lambda point: fit(point).deviance)
    limits, options = np.column_stack([-reach, reach]), {"gtol": 1e-4, "ftol": 0.0, "maxfun": 200}
    point = scipy.optimize.minimize(profiled, first, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
    best = fit(point)

    hessian, changes = [], []
    for step in _CURVATURE_STEP * np.eye(len(point)):
        up, down = fit(point + step), fit(point - step)
        hessian.append((gradient(point + step, up) - gradient(point - step, down)) / (2 * _CURVATURE_STEP))
        changes.append((up.vcov - down.vcov) / (2 * _CURVATURE_STEP))
    curvatures, axes = np.linalg.eigh((np.array(hessian) + np.transpose(hessian)) / 2)
    root = axes * np.sqrt(2 / np.maximum(curvatures, _FLAT))
    gap = best.gap + float(((gradient(point, best) @ root) ** 2).sum()) / 4
    assert best.vcov_spread is not None
    # vcov's error is that at known parameters, and beside it what their own error moves it by.
    spread = np.concatenate([best.vcov_spread, np.einsum("mk,mij->kij", root, changes)])
    converged = best.converged and gap <= CLOSE_ENOUGH and bool((np.abs(point) < reach).all())
    return replace(
        best, noise=point * scales, noise_root=root * scales[:, None], vcov_spread=spread, gap=gap, converged=converged
    )


def _guesses(noise: Noise, start: Floats | None) -> list[Floats]:
    even = np.zeros(noise.columns.shape[1])
    if (
        start is not None
        and len(start) == noise.n_parameters
        and (noise.signed or noise.times is None or start[-1] > 0.1)
    ):
        return [start]
    if noise.times is None:
        return [even]
    gaps = noise.earlier[1]
    usual = np.median(gaps[np.isfinite(gaps)]) * (1 if noise.signed else 2)
    return [np.append(even, np.arctanh(rho ** (1 / usual))) for rho in _FIRST_CORRELATIONS]
