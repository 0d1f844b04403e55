"""Square loss."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats
from metareg.families.base import Family


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    link_name = "identity"
    title = "linear"
    lower = -np.inf
    linear = True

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
        return mean + sigma * scipy.special.ndtri(share)

    def draw(self, rng: np.random.Generator, mean: Floats, *, trials: Floats | float = 1, sigma: float = 1.0) -> Floats:
        return mean + sigma * rng.standard_normal(np.shape(mean))

    def link_variance(self, mean: float, sigma: float = 1.0) -> float:
        return sigma**2
