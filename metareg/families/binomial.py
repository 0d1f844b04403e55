"""The logistic loss, for a share of successes."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.families.base import MAX_ETA, Family, softplus, x_log_x


def _negative_entropy(share: Floats) -> Floats:
    return x_log_x(share) + (1 - share) * np.log1p(-np.minimum(share, 1 - 1e-16))


def log_ways(y: Floats, trials: Floats) -> Floats:
    """The logarithm of each row's binomial coefficient."""
    gammaln = scipy.special.gammaln
    return gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    link_name = "logit"
    title = "logistic"
    mean_name = "odds"
    upper = 1.0
    has_trials = True

    def link(self, mean: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(mean) - np.log1p(-mean)

    def inverse(self, eta: Floats) -> Floats:
        return 1 / (1 + np.exp(-np.maximum(eta, -MAX_ETA)))

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def information(self, eta: Floats) -> Floats:
        return self.variance(self.inverse(-np.abs(eta)))  # the smaller tail keeps its digits

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * np.maximum(softplus(eta) - y * eta + _negative_entropy(y), 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        rows = y * eta - softplus(eta)
        if weights is None:
            return float(rows.sum())
        return float(weights @ rows + log_ways(y, weights).sum())

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        mean = y + slope
        return np.where((mean >= 0) & (mean <= 1), _negative_entropy(mean) - _negative_entropy(y), np.inf)

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        trials = 1.0 if weights is None else weights
        return self.link((trials * y + 0.5) / (trials + 1))

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return scipy.stats.binom.ppf(share, trials, mean) / trials

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return rng.binomial(np.rint(trials).astype(np.int64), mean) / np.rint(trials)

    def link_variance(self, mean: float, sigma: float = 1.0) -> float:
        return np.pi**2 / 3  # the logistic distribution's

    def loss(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return np.maximum(eta, 0.0) - np.log(np.maximum(mean, 1 - mean)) - y * eta

    def constant(self, y: Floats, weights: Floats) -> tuple[float, float]:
        shares = (y > 0) & (y < 1)
        if not shares.any():
            return 0.0, 0.0
        y, weights = y[shares], weights[shares]
        return -self.loglik(y, np.zeros(len(y)), weights) - float(weights.sum() * np.log(2)), 0.0

    def bends(self, y: Floats, mean: Floats, h: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        skew = h * (1 - 2 * mean)
        return h, skew, skew, h * (1 - 6 * self.variance(mean))

    def rough_link(self, y: Floats, shares: Floats, X: Floats, reach: float) -> Floats:
        """A single trial has no logit. Take the logit's tangent at the mean, stretched as in discriminant analysis."""
        mean = float(np.clip(shares @ y, 1e-3, 1 - 1e-3))
        tangent = (y - mean) / (mean * (1 - mean))
        slopes = (shares * tangent) @ X
        unexplained = 1 - mean * (1 - mean) * (slopes @ slopes)
        return np.log(mean / (1 - mean)) + tangent / max(unexplained, np.abs(X @ slopes).max() / reach, 0.1)

    def below(self, value: Floats, mean: Floats, trials: Floats) -> Floats:
        return scipy.special.bdtr(value, np.rint(trials).astype(int), mean)

    def recursion(self, mean: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        trials = np.rint(trials)
        with np.errstate(divide="ignore"):
            odds = mean / (1 - mean)
        return (1 - mean) ** trials, -odds, (trials + 1) * odds
