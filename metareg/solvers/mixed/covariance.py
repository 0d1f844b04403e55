"""The covariance of the rows, V = R + Σ Z Ψ Zᵀ, from the groupings' effects and the rows' own noise R."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg.groupings import Grouping, combined
from metareg.noise import Noise
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.sparse import Factor, Layout
from metareg.solvers.mixed.sums import TaskSums, origin_of, task_sums
from metareg.solvers.mixed.whiten import whiten


@dataclass(frozen=True, eq=False)
class Variances:
    """Each grouping's Ψ, the task's first, over the variance of a row of weight 1; and the Noise's parameters."""

    groupings: tuple[Floats, ...]
    noise: Floats = field(default_factory=lambda: np.empty(0))

    def times(self, factor: float) -> "Variances":
        return replace(self, groupings=tuple(each * factor for each in self.groupings))


@dataclass(frozen=True, eq=False)
class Dependence:
    """What ties the rows together, whatever the variances are. The first grouping is the task."""

    groupings: tuple[Grouping, ...]
    noise: Noise | None = None

    @property
    def by_task(self) -> bool:
        """Whether V has a block for each task, which is far quicker to work with."""
        return len(self.groupings) == 1

    @lazy
    def _lagged(self) -> list[tuple[int, Ints]]:
        """The groupings whose level changes along a series, with each row's level before: whitening mixes the two."""
        if self.noise is None or self.noise.times is None:
            return []
        before = [each.codes[self.noise.earlier[0]] for each in self.groupings]
        return [(k, codes) for k, codes in enumerate(before) if (codes != self.groupings[k].codes).any()]

    @lazy
    def layout(self) -> Layout:
        return Layout(self.groupings, self._lagged)

    @lazy
    def _alike(self) -> tuple[Ints, Ints]:
        """The distinct columns among the runs', and each one's place among those. Groupings often share some."""
        runs = [self.groupings[k].Z for k in [*range(len(self.groupings)), *dict(self._lagged)]]
        columns = [column for Z in runs for column in Z.T]
        firsts = [
            j if self._lagged else next(i for i in range(j + 1) if _are_equal(columns[i], column))
            for j, column in enumerate(columns)
        ]
        return np.unique(np.array(firsts, dtype=int), return_inverse=True)

    @lazy
    def _cells(self) -> tuple[Ints, Layout]:
        """Each row's cell of levels, and the layout of the cells' heads."""
        codes = [each.codes for each in sorted(self.groupings, key=lambda each: -each.n_levels)]
        cells = combined([*codes, *(codes for _, codes in self._lagged)])
        member = np.empty(int(cells.max()) + 1, dtype=np.int64)
        member[cells] = np.arange(len(cells))
        heads = member.repeat(np.minimum(np.bincount(cells), len(self._alike[0])))
        return cells, Layout([each.at(heads) for each in self.groupings], [(k, c[heads]) for k, c in self._lagged])

    def evened(
        self, values: Floats, weights: Floats | None, parameters: Floats
    ) -> tuple[Floats, Floats, Floats | None, float]:
        """``values`` (n, k) and Z's runs with independent noise, the weights that they have then, and what the
        log-likelihood gains beside those. Without a series the values are as they came."""
        runs = [each.Z for each in self.groupings]
        if self.noise is None or self.noise.times is None:
            if self.noise is not None:
                weights = self.noise.precisions(parameters) * (1.0 if weights is None else weights)
            return values, runs[0] if self.by_task else np.hstack(runs), weights, 0.0
        own, back = transform = self.noise.transform(parameters, weights)
        assert back is not None
        runs = [self.noise.apply(transform, Z) for Z in runs]
        for k, codes in self._lagged:
            grouping = self.groupings[k]
            runs.append(-grouping.Z[self.noise.earlier[0]] * (back * (codes != grouping.codes))[:, None])
            runs[k] -= runs[-1]
        return self.noise.apply(transform, values), np.hstack(runs), None, 2 * float(np.log(own).sum())

    def sums(
        self, X: Floats, y: Floats | None, weights: Floats | None, parameters: Floats, centre: bool = True
    ) -> TaskSums:
        """All that the Gaussian likelihood needs of the rows, at these parameters of the noise."""
        if self.noise is None or self.noise.times is None:
            _, Z, weights, _ = self.evened(X, weights, parameters)
            return self._reduce(X, Z, y, weights, centre)
        shift = origin_of(X, y, centre)
        columns = (X if y is None else np.column_stack([X, y])) - shift
        columns, Z, _, log_weights = self.evened(columns, weights, parameters)
        return replace(self._reduce(columns, Z, None, None, False), shift=shift, log_weights=log_weights)

    def _reduce(self, X: Floats, Z: Floats, y: Floats | None, weights: Floats | None, centre: bool) -> TaskSums:
        if self.by_task:
            return task_sums(X, Z, y, self.groupings[0].codes, self.groupings[0].n_levels, weights, centre=centre)
        (cells, layout), (distinct, places) = self._cells, self._alike
        sums = task_sums(X, Z.take(distinct, axis=1), y, cells, int(cells.max()) + 1, weights, centre=centre)
        return replace(sums, Z=sums.Z.take(places, axis=1), layout=layout)


def _are_equal(one: Floats, other: Floats) -> bool:
    return one is other or bool(one[-1] == other[-1] and (one == other).all())


@dataclass(frozen=True, eq=False)
class Covariance:
    dependence: Dependence
    variances: Variances
    weights: Floats | None

    @lazy
    def loadings(self) -> Floats:
        """U = R^(-1/2) ZΛ by runs, so that V is I + UUᵀ once the noise is whitened."""
        layout, none = self.dependence.layout, np.empty((len(self.dependence.groupings[0].codes), 0))
        _, Z, weights, _ = self.dependence.evened(none, self.weights, self.variances.noise)
        U = Z @ layout.by_run(layout.whole(self.roots))
        return U if weights is None else U * np.sqrt(weights)[:, None]

    @property
    def roots(self) -> Sequence[Floats]:
        return [covariance_root(each) for each in self.variances.groupings]

    @lazy
    def factor(self) -> Factor:
        return self.dependence.layout.factor(self.loadings)

    def without_noise(self, columns: Floats) -> Floats:
        """R^(-1/2) times ``columns`` (n, k)."""
        columns, _, weights, _ = self.dependence.evened(columns, self.weights, self.variances.noise)
        return columns if weights is None else columns * np.sqrt(weights)[:, None]

    def whiten(self, columns: Floats) -> Floats:
        """Multiply ``columns`` (n, k) by a root of V⁻¹, which is the same in every call.

        Rows mix only with those that some chain of levels ties them to. For several groupings the root is Andrews's
        I − U(L + I)⁻ᵀL⁻¹Uᵀ, where LLᵀ = I + UᵀU.
        """
        if self.dependence.by_task:
            columns, Z, weights, _ = self.dependence.evened(columns, self.weights, self.variances.noise)
            return whiten(columns, Z, self.dependence.groupings[0].codes, weights, self.variances.groupings[0])
        columns, rows = self.without_noise(columns), self.dependence.layout.matrix(self.loadings)
        return columns - rows @ self.factor.half_solve(self.factor.half_solve(rows.T @ columns, True), False, 1.0)
