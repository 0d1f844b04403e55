"""What a response's distribution means for a fit: its link, its loss, and what a new row may be.

A row's loss is half its unit deviance, a convex function of the linear predictor ``eta``. Prior weights multiply the
loss. As in R, a binomial response is a proportion whose prior weight counts its trials. Methods work row by row on
arrays, unless they say that they sum. SciPy is imported on first use, since a Gaussian fit does not need it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from metareg._types import Bools, Floats

MAX_ETA = 300.0  # the square of exp(300) is still a double
MIN_WEIGHT = 1e-10  # keeps a working response finite; the gradient, weight × (response - eta), stays exact
# Of a family's own parameter. At the upper end a negative binomial's variance is Poisson's to 1e-5 up to a mean of 10.
SIZE_RANGE = (1e-4, 1e6)


def x_log_x(x: Floats) -> Floats:
    return x * np.log(np.maximum(x, 1e-300))  # 0 at 0, without a branch that 0/1 responses would mispredict


def softplus(eta: Floats) -> Floats:
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the response with its usual link. Responses and means lie in ``[lower, upper]``."""

    name: ClassVar[str]
    title: ClassVar[str]  # as in "a logistic regression"
    link_name: ClassVar[str]
    mean_name: ClassVar[str] = "mean"  # what the link takes the logarithm of, as in "odds ratio"
    lower: ClassVar[float] = 0.0
    upper: ClassVar[float] = np.inf
    linear: ClassVar[bool] = False  # normal noise around eta: least squares is exact, and there is a σ
    canonical: ClassVar[bool] = True  # the curvature is the information
    has_trials: ClassVar[bool] = False  # a row is a share of the trials that its weight counts, or one of two labels
    counts: ClassVar[bool] = False  # the response is a whole number
    parameter: ClassVar[str | None] = None  # the field of its own that a fit estimates: the larger, the less noise
    variance_text: ClassVar[str] = ""  # how that parameter enters the variance
    holds: ClassVar[tuple[str, ...]] = ()  # the families that are special cases of it
    takes: ClassVar[str] = ""  # what responses it takes, with the way out

    @property
    def size(self) -> float | None:
        """The value of its own ``parameter``."""
        return None if self.parameter is None else getattr(self, self.parameter)

    def with_size(self, size: float | None) -> Self:
        change: dict[str, Any] = {} if self.parameter is None or size is None else {self.parameter: float(size)}
        return replace(self, **change) if change else self

    def largest_size(self, y: Floats) -> float:
        """A power of ten at which its own parameter stands for infinity. Larger counts need a larger one."""
        return SIZE_RANGE[1] * 10.0 ** int(np.log10(max(y.mean(), 1.0)) if self.counts else 0)

    @property
    def at_limit(self) -> bool:
        """Whether a fit has put its own parameter at ``largest_size``."""
        power = np.log10(self.size or 1.0)
        return bool(power > np.log10(SIZE_RANGE[1]) - 1e-6 and abs(power - round(power)) < 1e-6)

    @property
    def discrete(self) -> bool:
        return self.counts or self.has_trials

    @property
    def mean_sets_noise(self) -> bool:
        """Whether nothing but the mean sets a row's variance, so that the data may be overdispersed."""
        return not self.linear and self.parameter is None

    def impossible(self, y: Floats) -> Bools:
        """The responses that it cannot give. Missing values pass."""
        return (y < self.lower) | (y > self.upper)

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def inverse(self, eta: Floats) -> Floats:
        """The mean at this linear predictor."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance of a row of unit weight, at a dispersion of 1."""

    @abstractmethod
    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """The unit deviance: twice the loss, and 0 where the mean equals ``y``."""

    @abstractmethod
    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        """The summed log-likelihood with its constants, as R's ``logLik`` gives it."""

    @abstractmethod
    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        """The loss's convex conjugate, the supremum over eta of ``slope * eta - loss``; infinite off its domain.

        ``-score(y, eta)``, times any factor in [0, 1], is in the domain.
        """

    @abstractmethod
    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        """A finite linear predictor near each response, as R's ``glm`` starts from."""

    @abstractmethod
    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        """A quantile of a new response. Only the binomial reads ``trials``, and only the Gaussian ``sigma``."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        """Random responses. Only the binomial reads ``trials``, and only the Gaussian ``sigma``."""

    def slope_range(self, y: Floats) -> tuple[Floats | float, Floats | float]:
        """Limits that hold the domain of ``conjugate``."""
        return self.lower - y, self.upper - y

    def score_at(self, y: Floats, mean: Floats) -> Floats:
        """Minus the loss's derivative in eta."""
        return y - mean

    def information_at(self, mean: Floats) -> Floats:
        """The loss's expected second derivative in eta."""
        return self.variance(mean)

    def curvature_at(self, y: Floats, mean: Floats) -> Floats:
        """The loss's second derivative in eta."""
        return self.information_at(mean)

    def score(self, y: Floats, eta: Floats) -> Floats:
        return self.score_at(y, self.inverse(eta))

    def information(self, eta: Floats) -> Floats:
        return self.information_at(self.inverse(eta))

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self.information(eta) if self.canonical else self.curvature_at(y, self.inverse(eta))

    def working(self, y: Floats, eta: Floats, *, newton: bool = False) -> tuple[Floats, Floats]:
        """IRLS's weights, before prior weights, and its response, any offset included.

        The weights are the information, as in R, or with ``newton`` the curvature, which converges faster.
        """
        weights = np.maximum(self.curvature(y, eta) if newton else self.information(eta), MIN_WEIGHT)
        return weights, eta + self.score(y, eta) / weights

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        """Residuals over the SD of a row of unit weight."""
        mean = self.inverse(eta)
        return (y - mean) / np.sqrt(np.maximum(self.variance(mean), MIN_WEIGHT))

    def refit(self, y: Floats, eta: Floats, weights: Floats | None = None) -> Self:
        """The family with its own parameter, if it has one, at the maximum of the likelihood given eta."""
        if self.parameter is None:
            return self
        from scipy.optimize import minimize_scalar

        def loss(log_size: float) -> float:
            return -self.with_size(np.exp(log_size)).loglik(y, eta, weights)

        bounds = np.log([SIZE_RANGE[0], self.largest_size(y)])
        best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-7})
        return self.with_size(np.exp(best.x))

    def link_variance(self, mean: float, sigma: float = 1.0) -> float:
        """A row's own variance on the link's scale (Nakagawa, Johnson and Schielzeth, 2017), for the ICC."""
        return float(np.log1p(self.variance(np.array(mean)) / mean**2)) if mean > 0 else np.inf

    def share_between(self, variance: float, sigma: float = 1.0, mean: float = np.nan) -> float:
        """The ICC of random effects that give the linear predictor this ``variance``."""
        return variance / (variance + self.link_variance(mean, sigma)) if variance else 0.0

    # The rest serves Laplace's approximation and its predictions, which a linear family does not need.

    def loss(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        """Minus the log-likelihood, less ``constant``."""
        raise NotImplementedError

    def constant(self, y: Floats, weights: Floats) -> tuple[float, float]:
        """The sum of the terms that are free of eta, and its derivative in 1 / ``size``."""
        raise NotImplementedError

    def bends(self, y: Floats, mean: Floats, h: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """ω, h′, ω′ and ω″ in eta, times whatever weights the curvature ``h`` has.

        ω is the weight in Laplace's determinant: the information, as in glmer, or the curvature, as in glmmTMB.
        """
        raise NotImplementedError

    def by_dispersion(self, y: Floats, eta: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        """The derivatives in 1 / ``size`` of ``loss``, and of the logarithm that the score and ω share."""
        raise NotImplementedError

    def rough_link(self, y: Floats, shares: Floats, X: Floats, reach: float) -> Floats:
        """Values whose least squares on ``X``, orthonormal under ``shares``, starts a search within ``reach``."""
        return self.start(y)

    def below(self, value: Floats, mean: Floats, trials: Floats) -> Floats:
        """The distribution function of a new response, or of its successes."""
        raise NotImplementedError

    def recursion(self, mean: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        """Panjer's form of a discrete family: P(0), and the a and b with P(k) = (a + b / k) P(k − 1)."""
        raise NotImplementedError


@dataclass(frozen=True)
class LogLink(Family):
    link_name = "log"

    def link(self, mean: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, MAX_ETA))
