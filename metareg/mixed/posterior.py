"""What each task's own rows say about its random effects."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats, Ints
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sums import TaskSums


@dataclass(frozen=True, eq=False)
class Posterior:
    """Task t has min(n_t, q) rows of ``gain`` (G_t) and ``pull`` (P_t), from ``starts[t]`` on.

    Given β, u_t has covariance σ²(Ψ − G_tᵀG_t), and its mean falls by G_tᵀP_t for a unit rise in β. Kept in this
    form, many small tasks with many random effects need no q × q matrix each.
    """

    effects: Floats  # (T, q)
    gain: Floats  # (N, q)
    pull: Floats  # (N, p)
    starts: Ints  # (T + 1,)
    degrees_of_freedom: float  # that all the effects take from the rows

    def covariances(self, relative_covariance: Floats, sigma: float, tasks: Ints) -> Floats:
        """These tasks' conditional covariances given β, (len(tasks), q, q), as lme4's ``condVar``."""
        covariances = np.tile(relative_covariance, (len(tasks), 1, 1))
        for present, heads in self.layers(tasks):
            covariances[present] -= self.gain[heads, :, None] * self.gain[heads, None, :]
        return sigma**2 * covariances

    def given(self, X: Floats, Z: Floats, tasks: Ints, relative_covariance: Floats) -> tuple[Floats, Floats]:
        """For rows of these tasks: X less the part that the effects take up, and the variance of Zu over σ²."""
        left, variance = np.array(X, dtype=float), np.einsum("ij,ij->i", Z @ relative_covariance, Z)
        for rows, heads in self.layers(tasks):
            gain = np.einsum("ij,ij->i", Z[rows], self.gain[heads])
            variance[rows] -= gain**2
            left[rows] -= gain[:, None] * self.pull[heads]
        return left, np.maximum(variance, 0)

    def layers(self, tasks: Ints) -> list[tuple[Ints, Ints]]:
        """For i = 0, 1, ...: which of ``tasks`` have an i-th row, and where it is."""
        first = self.starts[tasks]
        sizes = self.starts[tasks + 1] - first
        present = [np.flatnonzero(sizes > i) for i in range(sizes.max(initial=0))]
        return [(rows, first[rows] + i) for i, rows in enumerate(present)]


def gaussian_posterior(sums: TaskSums, coef: Floats, relative_covariance: Floats) -> Posterior:
    """The exact posterior, from the sums of [X y]."""
    Z, white = sums.whitened(covariance_root(relative_covariance))
    for j in np.flatnonzero(sums.shift):
        white[:, j] += sums.shift[j] * white[:, 0]
    gain = Z @ relative_covariance
    effects = np.zeros((len(sums.starts) - 1, Z.shape[1]))
    present = np.flatnonzero(np.diff(sums.starts))
    if len(present):
        effects[present] = np.add.reduceat(gain * (white @ np.append(-coef, 1))[:, None], sums.starts[present])
    return Posterior(effects, gain, white[:, :-1], sums.starts, float(np.vdot(gain, Z)))


def linearised_posterior(sums: TaskSums, effects: Floats, covariance: Floats) -> Posterior:
    """The normal approximation about the modes, from the sums of X under the information there as weights."""
    Z, white = sums.whitened(covariance_root(covariance))
    gain = Z @ covariance
    return Posterior(effects, gain, white, sums.starts, float(np.vdot(gain, Z)))
