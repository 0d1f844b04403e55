"""The rows' own noise, as a transform that makes it even and independent. The engines see only what that gives."""

from dataclasses import dataclass

import numpy as np

from metareg._lazy import lazy
from metareg._types import Floats, Ints

_NEAREST_TO_1 = 1 - 1e-10


@dataclass(frozen=True, eq=False)
class Noise:
    """A row's SD is σ exp(columns · γ) / √weight, and two rows of a series correlate as ρ to the power of their gap.

    The parameters are γ, and with ``times`` then t. ρ is tanh t if it is ``signed``, which needs whole gaps, and
    otherwise tanh² t.
    """

    columns: Floats  # (n, k), centred
    times: Floats | None = None
    series: Ints | None = None
    signed: bool = False

    @property
    def n_parameters(self) -> int:
        return self.columns.shape[1] + (self.times is not None)

    def at(self, rows: Ints) -> "Noise":
        times = None if self.times is None else self.times[rows]
        return Noise(self.columns[rows], times, None if self.series is None else self.series[rows], self.signed)

    def rho(self, parameters: Floats) -> float:
        rho = float(np.clip(np.tanh(parameters[-1]), -_NEAREST_TO_1, _NEAREST_TO_1))
        return rho if self.signed else rho**2

    def correlations(self, parameters: Floats, gaps: Floats) -> Floats:
        rho = self.rho(parameters)
        return abs(rho) ** gaps * (np.cos(np.pi * np.where(np.isinf(gaps), 0, gaps)) if rho < 0 else 1.0)

    def precisions(self, parameters: Floats) -> Floats:
        """What multiplies each row's weight."""
        return np.exp(-2 * self.columns @ parameters[: self.columns.shape[1]])

    @lazy
    def earlier(self) -> tuple[Ints, Floats]:
        """Each row's predecessor in its series, and the gap. A first row is its own, at an infinite gap."""
        assert self.times is not None and self.series is not None
        order, previous = np.lexsort((self.times, self.series)), np.arange(len(self.times))
        follows = self.series[order[1:]] == self.series[order[:-1]]
        previous[order[1:][follows]] = order[:-1][follows]
        return previous, np.where(previous == np.arange(len(previous)), np.inf, self.times - self.times[previous])

    def transform(self, parameters: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
        """a and b, where a_i row_i − b_i row_previous is even and independent. Without times there is no b."""
        own = np.sqrt(self.precisions(parameters) * (1.0 if weights is None else weights))
        if self.times is None:
            return own, None
        previous, gaps = self.earlier
        correlation = self.correlations(parameters, gaps)
        stretch = 1 / np.sqrt(1 - np.minimum(correlation**2, _NEAREST_TO_1))
        return own * stretch, own[previous] * correlation * stretch

    def apply(self, transform: tuple[Floats, Floats | None], values: Floats) -> Floats:
        """``values`` is (n, k)."""
        own, back = transform
        return values * own[:, None] - (0.0 if back is None else values[self.earlier[0]] * back[:, None])
