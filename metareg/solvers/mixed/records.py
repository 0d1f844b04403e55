"""What the mixed-model engines share: factors of singular matrices, and the solution."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Bools, Floats

# A column is a sum of earlier ones if they leave it this share of its square. Cross-products carry about 1e-15.
ALIASED = 1e-11


def aliased_columns(gram: Floats) -> Bools:
    """Which columns are sums of earlier ones, from their cross-products."""
    aliased = np.zeros(len(gram), dtype=bool)
    if not len(gram):
        return aliased
    squares = gram.diagonal()
    root, failed = scipy.linalg.lapack.dpotrf(gram)
    if not failed and (root.diagonal() ** 2 > ALIASED * squares).all():
        return aliased
    root = np.zeros_like(gram)
    for j in range(len(gram)):
        rest = gram[j:, j] - root[j:, :j] @ root[j, :j]
        aliased[j] = rest[0] <= ALIASED * squares[j]
        if not aliased[j]:
            root[j:, j] = rest / np.sqrt(rest[0])
    return aliased


def covariance_root(covariance: Floats) -> Floats:
    """A lower triangular Λ with ΛΛᵀ = ``covariance``, which may be singular and badly scaled."""
    if len(covariance) > 2:
        root, failed = scipy.linalg.lapack.dpotrf(covariance, lower=1)
        if not failed and (root.diagonal() ** 2 > 1e-14 * covariance.diagonal()).all():
            return np.ascontiguousarray(root)
    root = np.zeros_like(covariance, dtype=float)
    for j in range(len(covariance)):
        rest = covariance[j:, j] - root[j:, :j] @ root[j, :j]
        if rest[0] > 1e-14 * covariance[j, j]:  # below this, the pivot is rounding
            root[j:, j] = rest / np.sqrt(rest[0])
    return root


@dataclass(frozen=True, eq=False)
class MixedSolution:
    """A fit of g(E y) = Xβ + Z u_t + offset with u_t ~ N(0, covariance), in the units of X and Z as given."""

    coef: Floats  # β, (p,)
    vcov: Floats  # of β, (p, p)
    covariance: Floats  # of u_t, (q, q); a variance on the boundary is exactly 0
    deviance: float  # −2 log-likelihood with all its constants, or the REML criterion
    converged: bool
    gap: float  # how much more a Newton step would take off the deviance: the convergence check
    iterations: int
    rank: int  # of the covariance: under q for a variance of 0 or a correlation of ±1
    sigma: float = 1.0  # the residual SD of a row of weight 1; 1 outside the Gaussian family
    size: float | None = None  # the negative binomial's θ, in Var y = μ + μ²/θ
    effects: Floats | None = None  # each task's conditional mode of u_t, (T, q), where the engine gives it
    aliased: Bools | None = None  # columns of X that are sums of earlier ones; their β and vcov are 0
    # Gaussian only, (m + 1, p, p): the sampling variance of cᵀ vcov c is Σ_i (cᵀ K_i c)², for Satterthwaite's df.
    vcov_spread: Floats | None = None
    # R with RRᵀ = vcov, where the engine gives it: |xᵀR|² keeps its digits when columns lie far from zero.
    vcov_root: Floats | None = None
    noise: Floats = field(default_factory=lambda: np.empty(0))  # the parameters of a Noise
    noise_root: Floats = field(default_factory=lambda: np.empty((0, 0)))  # a root of their sampling covariance
    # With several groupings, the covariance and the effects of each after the first, whose own are those above.
    others: tuple[tuple[Floats, Floats | None], ...] = ()
    # Gaussian, with several groupings: a root of the relative covariance, and the sparse factor that goes with it.
    factored: tuple[Floats, Any] | None = None

    @property
    def all_effects(self) -> tuple[Any, ...]:
        return (self.effects, *(effects for _, effects in self.others))

    @property
    def relative_covariance(self) -> Floats:
        """The covariance in units of the residual variance: what warm starts and whitening take."""
        return self.covariance / self.sigma**2
