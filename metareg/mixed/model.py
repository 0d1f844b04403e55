"""One fitted mixed model for every family, as plain data."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.families import Family
from metareg.mixed.posterior import Posterior, gaussian_posterior, linearised_posterior
from metareg.solvers.laplace.fit import LaplaceSolution, conditional_modes, solve_laplace
from metareg.solvers.mixed.gaussian import solve_sums
from metareg.solvers.mixed.records import MixedSolution, Pattern, covariance_root
from metareg.solvers.mixed.sums import TaskSums, task_sums


@dataclass(frozen=True, eq=False)
class MixedRows:
    """The rows of a mixed model. X starts with its column of ones, if it has one."""

    X: Floats  # (n, p)
    Z: Floats  # (n, q), in the order of the pattern
    y: Floats
    tasks: Ints  # codes under n_tasks, in any order; a task may have no row
    n_tasks: int
    weights: Floats | None = None
    offset: Floats | None = None

    def sums(self, centre: bool = True) -> TaskSums:
        """All that the Gaussian likelihood needs. Do not ``centre`` a part whose first column is ones by chance."""
        y = self.y if self.offset is None else self.y - self.offset
        return task_sums(self.X, self.Z, y, self.tasks, self.n_tasks, self.weights, centre=centre)

    def link(self, coef: Floats, effects: Floats | None = None) -> Floats:
        """The linear predictor, with each task's own effects if they are given."""
        link = self.X @ coef if self.offset is None else self.X @ coef + self.offset
        return link if effects is None else link + np.einsum("ij,ij->i", self.Z, effects[self.tasks])


MixedData = MixedRows | TaskSums  # sums serve the Gaussian family only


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
    posterior: Posterior
    deviance: float  # −2 log-likelihood, or the REML criterion
    converged: bool
    gap: float
    n_rows: int
    n_tasks: int  # that have rows
    icc: float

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
        noise = (self.vcov_spread.diagonal(axis1=1, axis2=2) / self.errors**2) ** 2
        return 2 / noise.sum(axis=0)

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
    def relative_covariance(self) -> Floats:
        """The covariance in units of the residual variance."""
        return self.covariance / self.sigma**2

    @property
    def n_parameters(self) -> int:
        """As R counts them for AIC: fixed effects, covariance parameters, and σ or the family's own."""
        own = not self.family.mean_sets_noise
        return int((~self.aliased).sum()) + self.pattern.n_parameters + own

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


def reduced(data: MixedData, family: Family) -> MixedData:
    """The smallest form of the data that the family's likelihood needs."""
    return data.sums() if isinstance(data, MixedRows) and family.linear else data


def solve_mixed(
    data: MixedData, family: Family, pattern: Pattern, *, reml: bool = True, start: Floats | None = None
) -> MixedSolution:
    """The family's engine. ``start`` is a relative covariance, and only the Gaussian family has REML."""
    data = reduced(data, family)
    if isinstance(data, TaskSums):
        return solve_sums(data, pattern, reml=reml, start=start)
    rows = data.X, data.Z, data.y, data.tasks, data.n_tasks
    return solve_laplace(*rows, pattern, family, weights=data.weights, offset=data.offset, start=start)


def fit_mixed_model(
    data: MixedData, family: Family, pattern: Pattern, *, reml: bool = True, start: Floats | None = None
) -> MixedModel:
    """Fit the model. With no random column it is the plain linear or generalised linear model."""
    data = reduced(data, family)
    solution = solve_mixed(data, family, pattern, reml=reml, start=start)
    assert solution.aliased is not None
    family = family.with_size(solution.size)
    if isinstance(data, TaskSums):
        posterior = gaussian_posterior(data, solution.coef, solution.relative_covariance)
        n_rows, dispersion, mean = data.n_rows, None, np.nan
        sizes = np.diff(data.starts) if pattern.n_columns else np.ones(len(data.starts) - 1)
    else:
        effects = np.zeros((data.n_tasks, 0)) if solution.effects is None else solution.effects
        posterior = _posterior_at(data, family, solution.coef, effects, solution.covariance)
        n_rows, sizes = len(data.y), np.bincount(data.tasks)
        dispersion = _dispersion(data, family, solution, posterior)
        mean = float(np.average(data.y, weights=data.weights))
    between = float((data.Z.T @ data.Z * solution.covariance).sum()) / n_rows
    return MixedModel(
        family=family,
        pattern=pattern,
        reml=reml and family.linear,
        coef=solution.coef,
        vcov_root=covariance_root(solution.vcov) if solution.vcov_root is None else solution.vcov_root,
        vcov_spread=solution.vcov_spread,
        aliased=solution.aliased,
        separated=solution.separated if isinstance(solution, LaplaceSolution) else (),
        covariance=solution.covariance,
        rank=solution.rank,
        sigma=solution.sigma,
        dispersion=dispersion,
        posterior=posterior,
        deviance=solution.deviance,
        converged=solution.converged,
        gap=solution.gap,
        n_rows=n_rows,
        n_tasks=int(np.count_nonzero(sizes)),
        icc=family.share_between(between, solution.sigma, mean),
    )


def new_task_posterior(model: MixedModel, rows: MixedRows) -> Posterior:
    """The effects of tasks that the model has not seen, from their rows. A task without rows keeps the prior."""
    if model.family.linear:
        return gaussian_posterior(rows.sums(), model.coef, model.relative_covariance)
    fixed = rows.link(model.coef)
    effects = conditional_modes(
        rows.Z, rows.y, rows.tasks, rows.n_tasks, model.family, fixed, rows.weights, model.covariance
    )
    return _posterior_at(rows, model.family, model.coef, effects, model.covariance)


def _posterior_at(rows: MixedRows, family: Family, coef: Floats, effects: Floats, covariance: Floats) -> Posterior:
    information = family.information(rows.link(coef, effects))
    weights = information if rows.weights is None else information * rows.weights
    sums = task_sums(rows.X, rows.Z, None, rows.tasks, rows.n_tasks, weights, centre=False)
    return linearised_posterior(sums, effects, covariance)


def _dispersion(rows: MixedRows, family: Family, solution: MixedSolution, posterior: Posterior) -> float | None:
    """Pearson's χ² over the degrees of freedom that the fixed and random effects leave."""
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if not family.discrete or (family.has_trials and ((rows.y == 0) | (rows.y == 1)).all()):
        return None  # a binary row's variance follows from its mean
    left = len(rows.y) - np.count_nonzero(solution.coef) - posterior.degrees_of_freedom
    squares = family.pearson(rows.y, rows.link(solution.coef, posterior.effects)) ** 2
    return float(weights @ squares / left) if left >= 1 else None
