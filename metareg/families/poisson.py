"""Counts whose variance is their mean."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.families.base import LogLink, x_log_x


@dataclass(frozen=True)
class Counts(LogLink):
    mean_name = "rate"
    counts = True
    takes = (
        "counts: 0, 1, 2 and so on. For a rate, fit the count with + offset(log(exposure)); for a measurement, use "
        'family="gaussian"'
    )

    def start(self, y: Floats, weights: Floats | None = None) -> Floats:
        return np.log(y + 0.1)

    def rough_link(self, y: Floats, shares: Floats, X: Floats, reach: float) -> Floats:
        return np.log(y + 0.5)

    def constant(self, y: Floats, weights: Floats) -> tuple[float, float]:
        return float(weights @ scipy.special.gammaln(y + 1)), 0.0


@dataclass(frozen=True)
class Poisson(Counts):
    name = "poisson"
    title = "Poisson"

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * np.maximum(self.inverse(eta) - y * eta + x_log_x(y) - y, 0)

    def loglik(self, y: Floats, eta: Floats, weights: Floats | None = None) -> float:
        rows = y * eta - self.inverse(eta) - scipy.special.gammaln(y + 1)
        return float(rows.sum() if weights is None else weights @ rows)

    def conjugate(self, y: Floats, slope: Floats) -> Floats:
        mean = y + slope
        return np.where(mean >= 0, x_log_x(mean) - x_log_x(y) - slope, np.inf)

    def quantile(self, share: float, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return scipy.stats.poisson.ppf(share, mean)

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return np.asarray(rng.poisson(mean), dtype=float)

    def loss(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return mean - y * eta

    def bends(self, y: Floats, mean: Floats, h: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        return h, h, h, h

    def below(self, value: Floats, mean: Floats, trials: Floats) -> Floats:
        return scipy.special.pdtr(value, mean)

    def recursion(self, mean: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        return np.exp(-mean), np.zeros_like(mean), mean
