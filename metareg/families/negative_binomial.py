"""Counts whose variance is ``mean + mean**2 / theta``.

Given theta the loss is the logistic one, for ``y`` successes in ``y + theta`` trials at ``eta - log(theta)``.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.families.base import softplus, x_log_x
from metareg.families.binomial import Binomial
from metareg.families.poisson import Counts

_STIRLING_THETA = 300.0  # from here two terms of Stirling's series are exact to 1e-10, and log-gammas begin to cancel


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    name = "negative_binomial"
    title = "negative binomial"
    canonical = False
    parameter = "theta"
    variance_text = "mean + mean^2 / theta"
    holds = ("poisson",)
    theta: float = 1.0

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self.theta

    def score_at(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) / (1 + mean / self.theta)

    def information_at(self, mean: Floats) -> Floats:
        return mean / (1 + mean / self.theta)

    def curvature_at(self, y: Floats, mean: Floats) -> Floats:
        return self.information_at(mean) * (y + self.theta) / (mean + self.theta)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        gap = softplus(eta - np.log(self.theta)) - np.log1p(y / self.theta)
        return 2 * np.maximum(x_log_x(y) - y * eta + (y + self.theta) * gap, 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        weights = np.ones(len(y)) if weights is None else weights
        return -float(weights @ self.loss(y, eta, self.inverse(eta))) - self.constant(y, weights)[0]

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        trials = y + self.theta
        return trials * Binomial().conjugate(y / trials, slope / trials) + slope * np.log(self.theta)

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return scipy.stats.nbinom.ppf(share, self.theta, self.theta / (self.theta + mean))

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return np.asarray(rng.poisson(rng.gamma(self.theta, mean / self.theta)), dtype=float)

    def loss(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return (y + self.theta) * np.log1p(mean / self.theta) - y * eta

    def constant(self, y: Floats, weights: Floats) -> tuple[float, float]:
        rising, by_theta = _log_rising(y, self.theta)
        return super().constant(y, weights)[0] - float(weights @ rising), float(weights @ by_theta) * self.theta**2

    def bends(self, y: Floats, mean: Floats, h: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        shrink = self.theta / (self.theta + mean)
        slope, turn = h * (self.theta / (self.theta + y)), 2 * shrink - 1
        return slope / shrink, h * turn, slope, slope * turn

    def by_dispersion(self, y: Floats, eta: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        information = self.information_at(mean)
        return (y + self.theta) * information - np.log1p(mean / self.theta) * self.theta**2, -information

    def below(self, value: Floats, mean: Floats, trials: Floats) -> Floats:
        return scipy.special.betainc(self.theta, value + 1, self.theta / (self.theta + mean))

    def recursion(self, mean: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        share = mean / (self.theta + mean)
        return np.exp(-self.theta * np.log1p(mean / self.theta)), share, (self.theta - 1) * share


def _log_rising(y: Floats, theta: float) -> tuple[Floats, Floats]:
    """log Γ(y + θ) − log Γ(θ) − y log θ, and its derivative in θ."""
    from scipy.special import digamma, gammaln

    top = y + theta
    if theta < _STIRLING_THETA:
        return gammaln(top) - gammaln(theta) - y * np.log(theta), digamma(top) - digamma(theta) - y / theta
    growth = np.log1p(y / theta)
    value = (top - 0.5) * growth - y - y / (12 * theta * top)
    return value, growth - y / theta + y / (2 * theta * top) + (1 / theta**2 - 1 / top**2) / 12
