"""Whether other predictors could stand in for the support: γ, the witness, and the theorem's bound."""

from dataclasses import dataclass

import numpy as np

from metareg._moments import definite_inverse
from metareg._types import Bools, Floats, Ints
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import GramLoss, Quadratic

_RIVALS = 12
_STEP = 64


@dataclass(frozen=True, eq=False)
class Incoherence:
    gamma: float | None
    """None where Σ[S,S] is singular."""
    least_eigenvalue: float
    rivals: Ints
    """The unselected predictors with the largest absolute row sums of Σ[Sᶜ,S] Σ[S,S]⁻¹, largest first."""
    sums: Floats
    partners: Ints
    """For each rival, the selected predictor that it is most correlated with."""
    correlations: Floats


def incoherence(loss: Quadratic, support: Ints, candidates: Bools, size: Floats) -> Incoherence:
    """``candidates`` marks the predictors that can be selected; ``size`` is the root of Σ's diagonal."""
    block = loss.block(support)
    outside = candidates.copy()
    outside[support] = False
    length = np.sqrt(np.maximum(np.diag(block), np.finfo(float).tiny))
    correlation = block / np.outer(length, length)
    none = np.empty(0, dtype=int)
    try:
        np.linalg.cholesky(correlation - 1e-10 * np.eye(len(support)))
    except np.linalg.LinAlgError:
        return Incoherence(None, 0.0, none, np.empty(0), none, np.empty(0))
    inverse = definite_inverse(correlation) / np.outer(length, length)
    cross = np.hstack([loss.columns(support[at : at + _STEP]) for at in range(0, len(support), _STEP)])
    sums = np.zeros(len(outside))
    sums[outside] = np.abs(cross[outside] @ inverse).sum(axis=1)
    rivals = np.argsort(-sums, kind="stable")[: min(_RIVALS, int(outside.sum()))]
    rivals = rivals[outside[rivals]]
    alike = cross[rivals] / np.outer(size[rivals], length)
    best = np.abs(alike).argmax(axis=1)
    gamma = 1 - float(sums.max())
    return Incoherence(
        0.0 if abs(gamma) < 1e-9 else gamma, 1 / float(np.linalg.eigvalsh(inverse)[-1]),
        rivals, sums[rivals], support[best], alike[np.arange(len(rivals)), best],
    )  # fmt: skip


def witness(loss: Quadratic, support: Ints, candidates: Bools, lam: float, tol: float) -> float:
    """The largest |gradient| / λ off the support, at the Lasso restricted to the support."""
    restricted = GramLoss(loss.block(support), loss.xty[support], loss.yty)
    coef = solve_lasso(restricted, np.array([lam]), tol).dense(len(support))
    subset = loss.subset()
    subset.extend(support)
    gradient = np.abs(subset.times(coef)[0] - loss.xty) * candidates
    gradient[support] = 0
    return float(gradient.max() / lam)


def linf_bound(constant: float, lam: float, k: int, least_eigenvalue: float) -> float | None:
    """Wang and Honorio's bound: ``constant`` is 6 for the common coefficients and 4 for a new task's."""
    return constant * lam * float(np.sqrt(k)) / least_eigenvalue if least_eigenvalue > 0 else None
