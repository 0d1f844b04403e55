"""What a response's distribution means for a fit: its link, its loss, and what a new row may be.

A row's loss is half its unit deviance, a convex function of the linear predictor ``eta``. Prior weights multiply the
loss. As in R, a binomial response is a proportion whose prior weight counts its trials. Methods work row by row on
arrays, unless they say that they sum. SciPy is imported on first use, since a Gaussian fit does not need it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from metareg._types import Floats
from metareg.errors import OptionError

MAX_ETA = 300.0  # the square of exp(300) is still a double
MIN_WEIGHT = 1e-10  # keeps a working response finite; the gradient, weight × (response - eta), stays exact
# Past the upper end a negative binomial's variance is Poisson's to 1% for any mean up to 10,000.
THETA_RANGE = (1e-4, 1e6)


def _x_log_x(x: Floats) -> Floats:
    return x * np.log(np.maximum(x, 1e-300))  # 0 at 0, without a branch that 0/1 responses would mispredict


def _log_gamma(x: Floats | float) -> Floats:
    from scipy.special import gammaln

    return gammaln(x)


def _logistic(eta: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(eta, -MAX_ETA)))


def _softplus(eta: Floats) -> Floats:
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


def _negative_entropy(share: Floats) -> Floats:
    return _x_log_x(share) + _x_log_x(1 - share)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the response with its usual link. Responses and means lie in ``[lower, upper]``."""

    name: ClassVar[str]
    link_name: ClassVar[str]
    lower: ClassVar[float] = 0.0
    upper: ClassVar[float] = np.inf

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

    def score(self, y: Floats, eta: Floats) -> Floats:
        """Minus the loss's derivative in eta."""
        return y - self.inverse(eta)

    def information(self, eta: Floats) -> Floats:
        """The loss's expected second derivative in eta."""
        return self.variance(self.inverse(eta))

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        """The loss's second derivative in eta, which under a canonical link is the information."""
        return self.information(eta)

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

    def refit(self, y: Floats, eta: Floats, weights: Floats | None = None) -> "Family":
        """The family with its own parameter, if it has one, at the maximum of the likelihood given eta."""
        return self


@dataclass(frozen=True)
class Gaussian(Family):
    """Square loss."""

    name = "gaussian"
    link_name = "identity"
    lower = -np.inf

    def link(self, mean: Floats) -> Floats:
        return mean

    def inverse(self, eta: Floats) -> Floats:
        return eta

    def variance(self, mean: Floats) -> Floats:
        return np.ones(np.shape(mean))

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        weights = np.ones(len(y)) if weights is None else weights
        used = weights[weights > 0]
        squares = weights @ self.deviance(y, eta)
        if squares == 0:
            return np.inf
        return float(np.log(used).sum() - len(used) * (np.log(2 * np.pi * squares / len(used)) + 1)) / 2

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        return slope * (y + slope / 2)

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        return np.array(y, dtype=float)

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        from scipy.special import ndtri

        return mean + sigma * ndtri(share)

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return mean + sigma * rng.standard_normal(np.shape(mean))


@dataclass(frozen=True)
class Binomial(Family):
    """The logistic loss, for a share of successes."""

    name = "binomial"
    link_name = "logit"
    upper = 1.0

    def link(self, mean: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(mean) - np.log1p(-mean)

    def inverse(self, eta: Floats) -> Floats:
        return _logistic(eta)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def information(self, eta: Floats) -> Floats:
        return self.variance(_logistic(-np.abs(eta)))  # the smaller tail keeps its digits

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * np.maximum(_softplus(eta) - y * eta + _negative_entropy(y), 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        rows = y * eta - _softplus(eta)
        if weights is None:
            return float(rows.sum())
        ways = _log_gamma(weights + 1) - _log_gamma(weights * y + 1) - _log_gamma(weights * (1 - y) + 1)
        return float(weights @ rows + ways.sum())

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        mean = y + slope
        return np.where((mean >= 0) & (mean <= 1), _negative_entropy(mean) - _negative_entropy(y), np.inf)

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        trials = 1.0 if weights is None else weights
        return self.link((trials * y + 0.5) / (trials + 1))

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        from scipy.stats import binom

        return binom.ppf(share, trials, mean) / trials

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return rng.binomial(np.rint(trials).astype(np.int64), mean) / np.rint(trials)


@dataclass(frozen=True)
class _Count(Family):
    """What the families with a log link share."""

    link_name = "log"

    def link(self, mean: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, MAX_ETA))

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        return np.log(y + 0.1)


@dataclass(frozen=True)
class Poisson(_Count):
    """Counts whose variance is their mean."""

    name = "poisson"

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * np.maximum(self.inverse(eta) - y * eta + _x_log_x(y) - y, 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        rows = y * eta - self.inverse(eta) - _log_gamma(y + 1)
        return float(rows.sum() if weights is None else weights @ rows)

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        mean = y + slope
        return np.where(mean >= 0, _x_log_x(mean) - _x_log_x(y) - slope, np.inf)

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        from scipy.stats import poisson

        return poisson.ppf(share, mean)

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return np.asarray(rng.poisson(mean), dtype=float)


@dataclass(frozen=True)
class NegativeBinomial(_Count):
    """Counts whose variance is ``mean + mean**2 / theta``.

    Given theta the loss is the logistic one, for ``y`` successes in ``y + theta`` trials at ``eta - log(theta)``.
    """

    name = "negative_binomial"
    theta: float = 1.0

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self.theta

    def score(self, y: Floats, eta: Floats) -> Floats:
        mean = self.inverse(eta)
        return (y - mean) / (1 + mean / self.theta)

    def information(self, eta: Floats) -> Floats:
        mean = self.inverse(eta)
        return mean / (1 + mean / self.theta)

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return self.information(eta) * (y + self.theta) / (self.inverse(eta) + self.theta)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        gap = _softplus(eta - np.log(self.theta)) - np.log1p(y / self.theta)
        return 2 * np.maximum(_x_log_x(y) - y * eta + (y + self.theta) * gap, 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        log_odds = eta - np.log(self.theta)
        ways = _log_gamma(y + self.theta) - _log_gamma(self.theta) - _log_gamma(y + 1)
        rows = ways + y * log_odds - (y + self.theta) * _softplus(log_odds)
        return float(rows.sum() if weights is None else weights @ rows)

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        trials = y + self.theta
        return trials * Binomial().conjugate(y / trials, slope / trials) + slope * np.log(self.theta)

    def refit(self, y: Floats, eta: Floats, weights: Floats | None = None) -> "NegativeBinomial":
        from scipy.optimize import minimize_scalar

        def loss(log_theta: float) -> float:
            return -NegativeBinomial(float(np.exp(log_theta))).loglik(y, eta, weights)

        best = minimize_scalar(loss, bounds=np.log(THETA_RANGE), method="bounded", options={"xatol": 1e-7})
        return NegativeBinomial(float(np.exp(best.x)))

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        from scipy.stats import nbinom

        return nbinom.ppf(share, self.theta, self.theta / (self.theta + mean))

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return np.asarray(rng.poisson(rng.gamma(self.theta, mean / self.theta)), dtype=float)


FAMILIES: dict[str, Family] = {each.name: each for each in (Gaussian(), Binomial(), Poisson(), NegativeBinomial())}


def get_family(name: str, theta: float | None = None) -> Family:
    """The family of this name. Only the negative binomial reads ``theta``."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise OptionError(f"family must be one of {', '.join(map(repr, FAMILIES))}, not {name!r}.")
    if name == NegativeBinomial.name and theta is not None:
        return NegativeBinomial(float(theta))
    return FAMILIES[name]
