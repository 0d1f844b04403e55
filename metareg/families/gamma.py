"""Positive measurements whose SD is in proportion to their mean: the variance is ``mean**2 / shape``."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Bools, Floats
from metareg.families.base import MAX_ETA, LogLink, x_log_x


@dataclass(frozen=True)
class Gamma(LogLink):
    name = title = "gamma"
    canonical = False
    parameter = "shape"
    variance_text = "mean^2 / shape"
    takes = 'numbers above 0. For counts use family="negative_binomial", and for any measurement family="gaussian"'
    shape: float = 1.0

    def impossible(self, y: Floats) -> Bools:
        return y <= 0

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -MAX_ETA, MAX_ETA))

    def variance(self, mean: Floats) -> Floats:
        return mean**2 / self.shape

    def score_at(self, y: Floats, mean: Floats) -> Floats:
        return self.shape * (y / mean - 1)

    def information_at(self, mean: Floats) -> Floats:
        return np.full(np.shape(mean), self.shape)

    def curvature_at(self, y: Floats, mean: Floats) -> Floats:
        return self.shape * y / mean

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        return self.score(y, eta) / np.sqrt(self.shape)

    def loss(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return self.shape * (y / mean - 1 - np.log(y) + eta)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * np.maximum(self.loss(y, eta, self.inverse(eta)), 0)

    def constant(self, y: Floats, weights: Floats) -> tuple[float, float]:
        shape, total = self.shape, float(weights.sum())
        value = total * (scipy.special.gammaln(shape) - shape * np.log(shape) + shape) + weights @ np.log(y)
        return float(value), float(total * (np.log(shape) - scipy.special.digamma(shape)) * shape**2)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        weights = np.ones(len(y)) if weights is None else weights
        return -float(weights @ self.loss(y, eta, self.inverse(eta))) - self.constant(y, weights)[0]

    def slope_range(self, y: Floats) -> tuple[float, float]:
        return -np.inf, self.shape

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        ratio = 1 - slope / self.shape
        return np.where(ratio >= 0, slope * (np.log(y) + 1) + self.shape * x_log_x(ratio), np.inf)

    def bends(self, y: Floats, mean: Floats, h: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        return h, -h, -h, h

    def by_dispersion(self, y: Floats, eta: Floats, mean: Floats) -> tuple[Floats, float]:
        return -self.shape * self.loss(y, eta, mean), -self.shape

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        return np.log(y)

    def link_variance(self, mean: float, sigma: float = 1.0) -> float:
        return float(scipy.special.polygamma(1, self.shape))  # exactly that of log y

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return mean * scipy.special.gammaincinv(self.shape, share) / self.shape

    def below(self, value: Floats, mean: Floats, trials: Floats) -> Floats:
        return scipy.special.gammainc(self.shape, self.shape * value / mean)

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return np.maximum(rng.gamma(self.shape, mean / self.shape), np.finfo(float).tiny)
