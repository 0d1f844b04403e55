"""One fitted mixed model for every family, as plain data."""

from dataclasses import dataclass, field, replace

import numpy as np

from metareg._types import Bools, Floats
from metareg.families import Family
from metareg.groupings import Pattern, to_front
from metareg.mixed.posterior import AnyPosterior, JointPosterior
from metareg.solvers.mixed.covariance import Variances


@dataclass(frozen=True, eq=False)
class Component:
    """What a model says of one grouping. For the task, these are the model's own fields."""

    pattern: Pattern
    covariance: Floats
    rank: int
    n_tasks: int
    icc: float


@dataclass(frozen=True, eq=False)
class MixedModel:
    """g(E y) = Xβ + Z u_t + offset with u_t ~ N(0, covariance), fitted. Units are those of X and Z as given."""

    family: Family  # with the negative binomial's fitted θ
    pattern: Pattern
    reml: bool
    coef: Floats  # (p,), 0 where aliased
    vcov_root: Floats  # R, with RRᵀ the covariance of coef
    vcov_spread: Floats | None  # see MixedSolution; None where tests use the normal distribution
    aliased: Bools  # columns that are sums of earlier ones
    separated: tuple[int, ...]  # columns whose best effect is infinite, held finite by a weak prior
    covariance: Floats  # (q, q)
    rank: int  # of the covariance
    sigma: float  # the residual SD of a row of weight 1; 1 outside the Gaussian family
    dispersion: float | None  # Pearson's, for counts; the other figures do not allow for it
    posterior: AnyPosterior
    deviance: float  # −2 log-likelihood, or the REML criterion
    converged: bool
    gap: float
    n_rows: int
    n_tasks: int  # that have rows
    icc: float  # the task's share of the unexplained variance
    others: tuple[Component, ...] = ()
    noise: Floats = field(default_factory=lambda: np.empty(0))  # the parameters of the rows' Noise
    noise_root: Floats = field(default_factory=lambda: np.empty((0, 0)))  # a root of their sampling covariance

    @property
    def components(self) -> tuple[Component, ...]:
        """Of every grouping, the task first."""
        return (Component(self.pattern, self.covariance, self.rank, self.n_tasks, self.icc), *self.others)

    def about(self, k: int) -> "MixedModel":
        """With grouping ``k`` in the place of the task."""
        if not k:
            return self
        assert isinstance(self.posterior, JointPosterior)
        first, *others = to_front(self.components, k)
        posterior = replace(self.posterior, levels=to_front(self.posterior.levels, k))
        return replace(self, **vars(first), others=tuple(others), posterior=posterior)

    @property
    def variances(self) -> Variances:
        return Variances(tuple(each.covariance / self.sigma**2 for each in self.components), self.noise)

    @property
    def vcov(self) -> Floats:
        """The covariance of ``coef``."""
        return self.vcov_root @ self.vcov_root.T

    @property
    def errors(self) -> Floats:
        """The standard errors of ``coef``; NaN where aliased."""
        return np.where(self.aliased, np.nan, np.linalg.norm(self.vcov_root, axis=1))

    @property
    def df(self) -> Floats:
        """Each coefficient's degrees of freedom: Satterthwaite's, or infinite outside the Gaussian family."""
        if self.vcov_spread is None:
            return np.where(self.aliased, np.nan, np.inf)
        return coefficient_df(self.vcov_spread.diagonal(axis1=1, axis2=2), self.errors)

    def contrast_df(self, contrasts: Floats) -> Floats:
        """The same for each row c of ``contrasts``, as cᵀβ."""
        if self.vcov_spread is None:
            return np.full(len(contrasts), np.inf)
        variance = ((contrasts @ self.vcov_root) ** 2).sum(axis=1)
        noise = sum(np.einsum("ij,ij->i", contrasts @ spread, contrasts) ** 2 for spread in self.vcov_spread)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(variance > 0, 2 * variance**2 / noise, np.inf)

    @property
    def effects(self) -> Floats:
        """Each task's predicted u_t, (T, q)."""
        return self.posterior.effects

    @property
    def all_effects(self) -> tuple[Floats, ...]:
        """The same for every grouping."""
        return self.posterior.all_effects

    @property
    def relative_covariance(self) -> Floats:
        """The covariance in units of the residual variance."""
        return self.covariance / self.sigma**2

    @property
    def n_parameters(self) -> int:
        """As R counts them for AIC: fixed effects, covariance parameters, and σ or the family's own."""
        own = not self.family.mean_sets_noise
        random = sum(each.pattern.n_parameters for each in self.components)
        return int((~self.aliased).sum()) + random + len(self.noise) + own

    @property
    def loglik(self) -> float:
        """The log-likelihood, restricted under REML."""
        return -self.deviance / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return self.deviance + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting rows."""
        return self.deviance + float(np.log(self.n_rows)) * self.n_parameters


def coefficient_df(spread: Floats, errors: Floats) -> Floats:
    """Satterthwaite's, from the diagonals of ``vcov_spread``, for one model or a stack."""
    return 2 / ((spread / errors[..., None, :] ** 2) ** 2).sum(axis=-2)
