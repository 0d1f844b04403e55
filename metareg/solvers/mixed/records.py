"""What both mixed-model engines share: the pattern of the random effects' covariance, and the solution."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Bools, Floats, Ints

# A column is a sum of earlier ones if they leave it this share of its square. Cross-products carry about 1e-15.
ALIASED = 1e-11


@dataclass(frozen=True)
class Pattern:
    """Which entries of the random effects' covariance ΛΛᵀ are free.

    The columns of Z come in order: first the ``blocks``, each with a full covariance of its own and independent of
    the rest; then ``shared`` independent columns that have one variance between them. ``(x | g)`` is
    ``Pattern((2,))``, ``(x || g)`` is ``Pattern((1, 1))``, and ``Pattern()`` has no random effect.
    """

    blocks: tuple[int, ...] = ()
    shared: int = 0

    @property
    def n_columns(self) -> int:
        """The width q of Z."""
        return sum(self.blocks) + self.shared

    @property
    def n_parameters(self) -> int:
        """How many numbers make the covariance."""
        return sum(size * (size + 1) // 2 for size in self.blocks) + min(self.shared, 1)

    @property
    def slices(self) -> list[slice]:
        """The columns of each block. The shared columns follow the last."""
        return [slice(sum(self.blocks[:i]), sum(self.blocks[: i + 1])) for i in range(len(self.blocks))]

    @property
    def entries(self) -> tuple[Ints, Ints, Ints]:
        """The row, the column and the parameter of each free entry of the lower triangle."""
        return _entries(self)

    @property
    def groups(self) -> list[list[int]]:
        """The columns of each variance: one each, but for the shared ones."""
        own = sum(self.blocks)
        return [[j] for j in range(own)] + ([list(range(own, self.n_columns))] if self.shared else [])

    def without(self, column: int) -> "Pattern":
        """The pattern less this column, or less all the shared ones if it is one of them."""
        sizes = [block.stop - block.start - (block.start <= column < block.stop) for block in self.slices]
        return Pattern(tuple(size for size in sizes if size), self.shared if column < sum(self.blocks) else 0)

    def start(self) -> Floats:
        """The parameters of Λ = I."""
        return self.parameters(np.eye(self.n_columns))

    def factor(self, parameters: Floats) -> Floats:
        """The lower triangular Λ, of shape (q, q)."""
        rows, columns, owners = self.entries
        factor = np.zeros((self.n_columns, self.n_columns))
        factor[rows, columns] = parameters[owners]
        return factor

    def parameters(self, factor: Floats) -> Floats:
        """The free entries of Λ: the inverse of ``factor``."""
        rows, columns, owners = self.entries
        parameters = np.zeros(self.n_parameters)
        parameters[owners] = factor[rows, columns]
        return parameters

    def gradient(self, by_factor: Floats) -> Floats:
        """The gradient in the parameters, from that in Λ's entries. A gradient G in ΛΛᵀ is 2GΛ in Λ."""
        rows, columns, owners = self.entries
        return np.bincount(owners, by_factor[rows, columns], self.n_parameters).astype(float)

    def scaling(self, gram: Floats) -> Floats:
        """A (q, q) matrix S that keeps the pattern and gives ZS a mean square of 1, from ``gram`` = ZᵀWZ / Σw.

        A block's columns also become orthogonal, which centres slopes beside an intercept. A covariance C found
        for ZS is SCSᵀ for Z.
        """
        scaling = np.zeros_like(gram)
        squares = np.diag(gram)
        spread = np.sqrt(np.where(squares > 0, squares, 1.0))
        for block in self.slices:
            if block.stop - block.start == 1:
                scaling[block, block] = 1 / spread[block]
                continue
            correlation = gram[block, block] / np.outer(spread[block], spread[block])
            # The ridge is a few roundings: it only keeps a block of collinear columns invertible.
            root = np.linalg.cholesky(correlation + 1e-14 * np.eye(len(correlation)))
            scaling[block, block] = np.linalg.inv(root).T / spread[block, None]
        if self.shared:
            shared = np.arange(sum(self.blocks), self.n_columns)
            scaling[shared, shared] = 1 / np.sqrt(np.mean(spread[shared] ** 2))
        return scaling


@cache
def _entries(pattern: Pattern) -> tuple[Ints, Ints, Ints]:
    cells = [(i, j) for b in pattern.slices for j in range(b.start, b.stop) for i in range(j, b.stop)]
    owners = list(range(len(cells))) + [len(cells)] * pattern.shared
    cells += [(j, j) for j in range(sum(pattern.blocks), pattern.n_columns)]
    rows, columns = np.array(cells, dtype=np.int64).reshape(-1, 2).T.copy()
    return rows, columns, np.array(owners, dtype=np.int64)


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

    @property
    def relative_covariance(self) -> Floats:
        """The covariance in units of the residual variance: what warm starts and whitening take."""
        return self.covariance / self.sigma**2
