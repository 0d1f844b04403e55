"""Generalised linear mixed models by Laplace's approximation, as glmer fits them.

The model is link(E y) = Xβ + Z u_t + offset with u_t ~ N(0, ΛΛᵀ), for X (n, p), Z (n, q) and task codes below
``n_tasks`` in any order. β, Λ and any parameter of the family maximise the approximate likelihood together. With
q = 0 it is a plain GLM. The search runs on orthonormal columns, so the units and origins of X and Z do not matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.errors import DataError
from metareg.families import Family, get_family
from metareg.groupings import Pattern
from metareg.solvers.laplace.criterion import Criterion, Point, Rows
from metareg.solvers.laplace.joint import JointCriterion
from metareg.solvers.laplace.newton import TOLERANCE, Minimum, minimise
from metareg.solvers.mixed.records import MixedSolution, aliased_columns, covariance_root
from metareg.solvers.mixed.sparse import Layout

# A separating column gets a normal prior with this SD for its effect on η across two SDs, or across its two values.
# That is the scaling of Gelman, Jakulin, Pittau and Su, and twice their Cauchy scale, as a normal's tails are thin.
PRIOR_SD = 5.0
# On the way to infinity each Newton step moves some η by about 1. At a true minimum the last moves it by 1e-3 or less.
_DIVERGING = 0.3
_CHUNK_ROWS = 4096
_START_REACH = 5.0  # on the link's scale; a start that goes further from the mean is usually wrong
_LEAST_START = 0.1  # for a scaled SD: 0 is a stationary point, and a search is slow to leave it


@dataclass(frozen=True)
class LaplaceSolution(MixedSolution):
    """A ``MixedSolution`` that names the columns whose maximum-likelihood effect is infinite.

    Those are held finite by a weak prior, which ``vcov`` includes and ``deviance`` does not.
    """

    separated: tuple[int, ...] = ()


def solve_laplace(
    X: Floats, Z: Floats, y: Floats, tasks: Ints, n_tasks: int, pattern: Pattern, family: Family, *,
    weights: Floats | None = None, offset: Floats | None = None, start: MixedSolution | Floats | None = None,
    layout: Layout | None = None, constant: float = 0.0,
) -> LaplaceSolution:  # fmt: skip
    """Fit the model. An intercept is a constant first column of X.

    ``start`` is a covariance or an earlier solution, whose ``coef`` is used only if it has p entries. With the
    ``layout`` of several groupings, Z holds its runs, the pattern is its own, and the effects come as one vector.
    ``constant`` is added to minus the log-likelihood.
    """
    problem = _Problem(X, Z, y, tasks, n_tasks, pattern, family, weights, offset, layout)
    first = problem.first_point(start)
    found = minimise(problem.criterion, first)
    while problem.restrain(found):
        found = minimise(problem.criterion, problem.point(first.vector, first.modes))
    solution = problem.solution(found)
    deviance = solution.deviance
    if family.holds and family.with_size(solution.size).at_limit:  # the search stops just short of the special case
        limit = get_family(family.holds[0])
        nested = solve_laplace(X, Z, y, tasks, n_tasks, pattern, limit, weights=weights, offset=offset, layout=layout)
        deviance = min(deviance, nested.deviance)
    return replace(solution, deviance=deviance + 2 * constant)


def profile_laplace(
    X: Floats, Z: Floats, y: Floats, tasks: Ints, n_tasks: int, pattern: Pattern, family: Family,
    solution: LaplaceSolution, *, weights: Floats | None = None, offset: Floats | None = None,
    layout: Layout | None = None, constant: float = 0.0,
) -> Callable[[Floats], tuple[float, Floats]]:  # fmt: skip
    """The deviance and its gradient as a function of any (q, q) root of the covariance, at the best β and θ.

    Each call starts from the last. Under separation it adds the prior's growth from its value at the solution.
    """
    problem = _Problem(X, Z, y, tasks, n_tasks, pattern, family, weights, offset, layout)
    problem.hold(list(solution.separated))
    criterion, last = problem.criterion, problem.first_point(solution)
    constant += criterion.constant() - criterion.prior(last.vector[criterion.of_coef])
    vector, modes = np.delete(last.vector, criterion.of_factor), last.modes
    criterion.free(Pattern())

    def profile(root: Floats) -> tuple[float, Floats]:
        nonlocal vector, modes
        criterion.fixed_factor = problem.from_effects @ root
        point = criterion.at(vector, modes)
        if point is None:
            return np.inf, np.zeros_like(root)
        found = minimise(criterion, point)
        point = criterion.at(found.point.vector + found.step * found.converged, found.point.modes) or found.point
        vector, modes = point.vector, point.modes
        return 2 * (point.value + constant), 2 * problem.from_effects.T @ point.found.by_factor

    return profile


def conditional_modes(
    Z: Floats,
    y: Floats,
    tasks: Ints,
    n_tasks: int,
    family: Family,
    eta_fixed: Floats,
    weights: Floats | None,
    covariance: Floats,
) -> Floats:
    """Each task's most likely u_t, (T, q), given the rest of the model. A task without rows gets 0."""
    rows, root = Rows.of(y, tasks, n_tasks, weights, eta_fixed), covariance_root(covariance)
    criterion = Criterion(np.empty((len(y), 0)), rows.sort(Z), rows, Pattern(), family)
    with np.errstate(all="ignore"):
        found = criterion.find(family, rows.offset, root, criterion.no_modes())
    if found is None or not np.isfinite(found.value):
        raise _overflow()
    return (found.modes + found.state[1]) @ root.T


def _overflow() -> DataError:
    return DataError("The fitted means overflow. Check that the offset is on the link's scale, as in offset(log(n)).")


class _Problem:
    """The criterion on scaled columns, and the way to and from the caller's units."""

    def __init__(
        self, X: Floats, Z: Floats, y: Floats, tasks: Ints, n_tasks: int, pattern: Pattern, family: Family,
        weights: Floats | None, offset: Floats | None, layout: Layout | None,
    ) -> None:  # fmt: skip
        rows = Rows.of(y, tasks if layout is None else np.zeros_like(tasks), n_tasks, weights, offset)
        self.shares = rows.weights / rows.weights.sum()
        X, Z = rows.sort_columns(X), rows.sort(Z)
        # β = uncentre @ to_centred @ (the vector's β), and u_t = to_effects @ Λ @ mode.
        self.has_intercept = bool(X.shape[1] and X[0, 0] != 0 and (X[:, 0] == X[0, 0]).all())
        self.uncentre = np.eye(X.shape[1])
        if self.has_intercept:
            origin = X[np.argmax(self.shares)].copy()  # subtracting a row first makes a constant column exactly 0
            origin[0] = 0.0
            X -= origin
            centre = self.shares @ X
            centre[0] = 0.0
            X -= centre
            self.uncentre[0] -= (origin + centre) / X[0, 0]
        gram = X.T @ X / len(X) if weights is None else (X.T * self.shares) @ X
        self.spread = np.sqrt(np.diag(gram))
        self.aliased = aliased_columns(gram)
        root = np.linalg.cholesky(gram[np.ix_(~self.aliased, ~self.aliased)])
        self.to_centred = np.zeros((len(gram), len(root)))
        self.to_centred[~self.aliased] = np.linalg.inv(root).T
        self.from_centred = self.to_centred.T @ gram
        squares = (Z.T * self.shares) @ Z
        self.to_effects = pattern.scaling(squares if layout is None else layout.folded(squares))
        self.from_effects = np.linalg.inv(self.to_effects)
        for first in range(0, len(X), _CHUNK_ROWS):  # in place, to hold one copy of the design and not two
            chunk = X[first : first + _CHUNK_ROWS].T
            chunk[: len(root)] = self.to_centred.T @ chunk
        X, self.layout = X[:, : len(root)], layout
        if layout is None:
            self.criterion = Criterion(X, np.dot(Z, self.to_effects), rows, pattern, family)
        else:
            self.criterion = JointCriterion(X, Z @ layout.by_run(self.to_effects), rows, layout, family)
        self.criterion.precision, self.criterion.prior_map = np.zeros(len(gram)), self.to_centred

    def point(self, vector: Floats, modes: Floats) -> Point:
        point = self.criterion.at(vector, modes)
        if point is None:
            raise _overflow()
        return point

    def first_point(self, start: MixedSolution | Floats | None) -> Point:
        criterion = self.criterion
        earlier = start if isinstance(start, MixedSolution) else None
        covariance = start.covariance if isinstance(start, MixedSolution) else start
        q = criterion.Z.shape[1]
        vector, modes = np.zeros(criterion.size), criterion.no_modes()
        warm_coef = earlier is not None and len(earlier.coef) == len(self.uncentre)
        warm_factor = covariance is not None and covariance.shape == (q, q)
        if not (warm_coef and warm_factor):
            vector[criterion.of_coef], factor = _rough_fit(criterion, self.layout)
        if earlier is not None and warm_coef:
            vector[criterion.of_coef] = self.from_centred @ np.linalg.solve(self.uncentre, earlier.coef)
        if covariance is not None and warm_factor:
            factor = covariance_root(self.from_effects @ covariance @ self.from_effects.T)
        np.fill_diagonal(factor, np.maximum(np.diag(factor), _LEAST_START))
        vector[criterion.of_factor] = criterion.pattern.parameters(factor)
        if (
            earlier is not None
            and earlier.effects is not None
            and self.layout is None
            and len(earlier.effects) == len(modes)
            and warm_factor
        ):
            modes = np.ascontiguousarray(earlier.effects @ np.linalg.solve(factor, self.from_effects).T)
        if size := (earlier and earlier.size) or criterion.family.size:
            vector[-1] = max(size**-0.5, _LEAST_START)
        point = criterion.at(vector, modes)
        if point is None and start is not None:
            return self.first_point(None)
        return point or self.point(vector, modes)

    def restrain(self, found: Minimum) -> bool:
        """Put the prior on the columns that lead the way to infinity, and say whether there were any."""
        criterion = self.criterion
        step = found.step[criterion.of_coef]
        moves = np.abs(criterion.X @ step)[self.shares > 0]
        if not moves.max() > _DIVERGING:
            return False
        leads = np.abs(self.to_centred @ step) * self.spread
        # The intercept follows any column that diverges, and is to blame only alone.
        if self.has_intercept and leads[1:].max(initial=0.0) > 1e-3 * leads[0]:
            leads[0] = 0.0
        columns = np.flatnonzero((leads >= leads.max() / 2) & (criterion.precision == 0))
        self.hold(columns.tolist())
        return len(columns) > 0

    def hold(self, columns: list[int]) -> None:
        for j in columns:
            values = (self.criterion.X @ self.from_centred[:, j])[self.shares > 0]
            span = np.ptp(values)
            two_valued = np.minimum(values - values.min(), values.max() - values).max() <= 1e-6 * span
            if self.has_intercept and j == 0:
                reach = self.spread[j]
            else:
                reach = span if two_valued and span > 0 else 2 * self.spread[j]
            self.criterion.precision[j] = (reach / PRIOR_SD) ** 2

    def solution(self, found: Minimum) -> LaplaceSolution:
        criterion, point = self.criterion, found.point
        # Newton's last step is too small to need checking, unless it runs along a flat direction.
        last = found.step if found.converged and np.abs(found.step).max(initial=0.0) < 1e-2 else 0 * found.step
        vector = point.vector + last
        modes = point.modes + (found.d_modes @ last).reshape(point.modes.shape)
        on_boundary = (np.abs(vector) < 1e-3) & (vector**2 * np.diag(found.hessian) < 10 * TOLERANCE)
        on_boundary[criterion.of_coef] = False
        vector[on_boundary] = 0.0
        factor, coef = criterion.pattern.factor(vector[criterion.of_factor]), vector[criterion.of_coef]
        root, to_coef = self.to_effects @ factor, self.uncentre @ self.to_centred
        value = point.value + point.gradient @ last / 2 - criterion.prior(coef) + criterion.constant()
        rank = int(np.linalg.matrix_rank(factor, tol=1e-6)) if len(factor) > 1 else int(factor.any())
        return LaplaceSolution(
            coef=to_coef @ coef,
            vcov=to_coef @ _coef_covariance(criterion, found, regular=0 < rank == len(factor)) @ to_coef.T,
            covariance=root @ root.T,
            deviance=float(2 * value),
            converged=found.converged,
            gap=found.gap,
            iterations=found.iterations,
            rank=rank,
            size=criterion.family_at(vector).size,
            effects=criterion.effects(modes, root),
            aliased=self.aliased,
            separated=tuple(np.flatnonzero(criterion.precision).tolist()),
        )


def _rough_fit(criterion: Criterion, layout: Layout | None) -> tuple[Floats, Floats]:
    """β by least squares on the link's scale, and a diagonal Λ from the moments of its residuals by task."""
    X, Z, rows = criterion.X, criterion.Z, criterion.rows
    shares = rows.weights / rows.weights.sum()
    response = criterion.family.rough_link(rows.y, shares, X, _START_REACH) - rows.offset
    coef = (shares * response) @ X
    residuals = response - X @ coef
    weighted = Z * shares[:, None]
    sums, sizes = (
        rows.sums(values) if layout is None else layout.matrix(values, True) @ np.ones(len(values))
        for values in (weighted * residuals[:, None], weighted * Z)
    )

    def squared(totals: Floats) -> Floats:
        return np.concatenate(
            [(each**2).sum(axis=0) for each in ([totals] if layout is None else layout.by_level(totals))]
        )

    # Products of different rows' residuals within a task have the task's variance as their mean.
    products = squared(sums) - residuals**2 @ weighted**2
    pairs = squared(sizes) - ((weighted * Z) ** 2).sum(axis=0)
    variances = np.divide(products, pairs, out=np.ones(len(pairs)), where=pairs > 1e-6 * squared(sizes))
    factor = np.diag(np.sqrt(np.clip(variances, 0.0, _START_REACH)))
    return coef, factor if layout is None else layout.folded(factor)


def _coef_covariance(criterion: Criterion, found: Minimum, regular: bool) -> Floats:
    """As glmer has it, at a fixed θ: β's block of the inverse Hessian in β and Λ if the fit is ``regular``.

    On the boundary lme4 2.0 takes the expected information at a fixed Λ, which gives smaller errors. So does glm, which
    has no Λ.
    """
    if regular:
        hessian, coef, factor = (
            criterion.final_hessian(found.point, found.hessian, found.d_modes),
            criterion.of_coef,
            criterion.of_factor,
        )
        mixed = hessian[coef, factor]
        return _inverse(hessian[coef, coef] - mixed @ _inverse(hessian[factor, factor]) @ mixed.T)
    return _inverse(criterion.information(found.point))


def _inverse(information: Floats) -> Floats:
    """Only a search that failed, or a Λ that the data do not identify, needs the floor."""
    curvatures, axes = np.linalg.eigh(information)
    return axes / np.maximum(np.abs(curvatures), 1e-14 * curvatures.max(initial=1.0)) @ axes.T
