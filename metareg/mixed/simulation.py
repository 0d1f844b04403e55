"""New responses from a fitted mixed model, and the parametric bootstrap that refits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from metareg._lazy import lazy
from metareg._runtime import Runner
from metareg._types import Floats
from metareg.errors import DataError
from metareg.mixed.fitting import is_stackable, solve_mixed
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.solvers.mixed.gaussian import solve_each
from metareg.solvers.mixed.records import MixedSolution, covariance_root

Found = TypeVar("Found")

_AT_ONCE, _MOST_ROWS = 25, 100_000  # draws that are searched together, if they have no more rows than this


def stream(seed: int, draw: int) -> np.random.Generator:
    """Each draw has its own, so that no result depends on the threads or on how many draws follow."""
    return np.random.default_rng([seed, draw])


@dataclass(frozen=True, eq=False)
class Simulator:
    """On the rows' own predictors, weights and trials."""

    model: MixedModel
    rows: MixedRows

    def response(self, random: np.random.Generator, new_effects: bool = True) -> Floats:
        model, rows, effects = self.model, self.rows, self.model.all_effects
        if new_effects:
            effects = tuple(
                random.standard_normal(old.shape) @ root.T for old, root in zip(effects, self._roots, strict=True)
            )
        link = rows.link(model.coef, *effects)
        weights = np.ones(len(link)) if rows.weights is None else rows.weights
        if not model.family.linear:
            return model.family.draw(random, model.family.inverse(link), trials=weights)
        even = model.sigma * random.standard_normal(len(link))
        return link + (even / np.sqrt(weights) if rows.noise is None else self._whitener.solve(even))

    @lazy
    def _roots(self) -> list[Floats]:
        return [covariance_root(each.covariance) for each in self.model.components]

    @lazy
    def _whitener(self) -> Any:
        """Factored. Solving with it gives even, independent noise the rows' own spread and correlation."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        assert self.rows.noise is not None
        own, back = self.rows.noise.transform(self.model.noise, self.rows.weights)
        matrix, n = sparse.diags(own, format="csc"), len(own)
        if back is not None:
            matrix -= sparse.csc_matrix((back, (np.arange(n), self.rows.noise.earlier[0])), (n, n))
        return splu(matrix)


def _refitted(model: MixedModel, rows: MixedRows, responses: list[Floats]) -> list[MixedSolution | None]:
    """None for one that cannot be fitted, such as a binary response that came out all 0."""
    if is_stackable(model, rows):
        return [*solve_each(rows.sums_of(np.array(responses).T), rows.X.shape[1], model.pattern, model.reml)]
    found: list[MixedSolution | None] = []
    for y in responses:
        try:
            found.append(solve_mixed(replace(rows, y=y), model.family, model.pattern, reml=model.reml))
        except DataError:
            found.append(None)
    return found


def bootstrap(
    source: Simulator, fits: Sequence[tuple[MixedModel, MixedRows]], measure: Callable[..., Found],
    draws: int, seed: int, runner: Runner,
) -> list[Found]:  # fmt: skip
    """``measure`` of the refits of the ``fits`` to each simulated response for which they all converge."""
    size = _AT_ONCE if all(is_stackable(*fit) for fit in fits) and len(source.rows.y) <= _MOST_ROWS else 1

    def job(first: int) -> list[Found]:
        responses = [source.response(stream(seed, draw)) for draw in range(first, min(first + size, draws))]
        refits = zip(*(_refitted(*fit, responses) for fit in fits), strict=True)
        return [measure(*found) for found in refits if all(each and each.converged for each in found)]

    return [found for some in runner.map(job, range(0, draws, size), "Bootstrap") for found in some]
