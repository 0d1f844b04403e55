"""The tasks' part of a linear predictor, and how one weighted least-squares problem is rid of it.

The unknowns are an array (groups, q) that is called the effects. Each kind gives, for some weights, the Gram
matrix of columns with the effects minimised out, and the best effects for a residual.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metareg._moments import group_moments, scatter, totals
from metareg._types import Floats, Ints
from metareg.solvers.mixed.sparse import Layout
from metareg.solvers.mixed.whiten import whitened_products

EffectsFit = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class FreeLevels:
    """A free intercept for each of ``n_groups`` groups; with none, no intercept."""

    groups: Ints
    n_groups: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_groups, 1

    def means(self, columns: Floats, weights: Floats) -> Floats:
        if not self.n_groups:
            return np.zeros((1, columns.shape[1]))
        if self.n_groups == 1:  # a constant's mean must be exact, or its rounding would count as a column
            first, shares = columns[weights.argmax()], weights / (weights.sum() or 1.0)
            means = shares @ columns
            return np.where(np.abs(means - first) <= 1e-13 * np.abs(first), first, means)[None]
        return group_moments(columns, self.groups, weights, self.n_groups)[0]

    def gram(self, columns: Floats, weights: Floats) -> Floats:
        return scatter([columns], np.arange(len(weights)), self.groups, weights, [self.means(columns, weights)])

    def fitter(self, weights: Floats) -> EffectsFit:
        if not self.n_groups:
            return lambda residual: np.empty((0, 1))
        if self.n_groups == 1:
            shares = weights / (weights.sum() or 1.0)
            return lambda residual: np.array([[shares @ residual]])
        sizes = totals(self.groups, weights, self.n_groups)
        shares = weights / np.where(sizes > 0, sizes, 1.0)[self.groups]
        return lambda residual: totals(self.groups, shares * residual, self.n_groups)[:, None]

    def by_row(self, effects: Floats) -> Floats | float:
        return effects[self.groups, 0] if self.n_groups > 1 else float(effects.sum())

    def penalty(self, effects: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Task t adds ``loadings`` (n, q) times its effects, which pay ``ridge`` ‖effects‖²/2."""

    groups: Ints
    n_groups: int
    loadings: Floats
    ridge: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_groups, self.loadings.shape[1]

    def gram(self, columns: Floats, weights: Floats) -> Floats:
        return whitened_products(columns, self.loadings, self.groups, weights, np.eye(self.shape[1]) / self.ridge)

    def fitter(self, weights: Floats) -> EffectsFit:
        def products(values: Floats) -> Floats:
            return np.stack([totals(self.groups, column * values, self.n_groups) for column in weighted], axis=-1)

        weighted = self.loadings.T * weights
        precision = np.stack([products(column) for column in self.loadings.T], axis=-1)
        precision += self.ridge * np.eye(self.shape[1])
        inverse = 1 / precision if self.shape[1] == 1 else np.linalg.inv(precision)
        return lambda residual: np.einsum("tij,tj->ti", inverse, products(residual))

    def by_row(self, effects: Floats) -> Floats:
        return np.einsum("ij,ij->i", self.loadings, effects[self.groups])

    def penalty(self, effects: Floats) -> float:
        return self.ridge * float(np.vdot(effects, effects)) / 2


@dataclass(frozen=True, eq=False)
class JointEffects:
    """The same for several groupings, whose effects are one column. ``loadings`` are the runs of the ``layout``."""

    layout: Layout
    loadings: Floats
    ridge: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.size, 1

    def _solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        factor = self.layout.factor(self.loadings, weights / self.ridge)
        weighted = self.layout.matrix(self.loadings * (weights / self.ridge)[:, None])
        return lambda columns: factor.solve(weighted.T @ columns)

    def gram(self, columns: Floats, weights: Floats) -> Floats:
        effects = self._solver(weights)(columns)
        left = columns - self.layout.matrix(self.loadings) @ effects
        return (left.T * weights) @ left + self.ridge * effects.T @ effects

    def fitter(self, weights: Floats) -> EffectsFit:
        solve = self._solver(weights)
        return lambda residual: solve(residual[:, None])

    def by_row(self, effects: Floats) -> Floats:
        return np.einsum("ij,ij->i", self.loadings, effects[self.layout.columns, 0])

    def penalty(self, effects: Floats) -> float:
        return self.ridge * float(np.vdot(effects, effects)) / 2


Effects = FreeLevels | RandomEffects | JointEffects
