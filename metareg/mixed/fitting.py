"""From rows to a MixedModel: the engine that they call for, and the posterior of their effects."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg.errors import DataError
from metareg.families import Family
from metareg.families.binomial import log_ways
from metareg.groupings import Pattern
from metareg.mixed.model import Component, MixedModel
from metareg.mixed.posterior import (
    AnyPosterior,
    JointPosterior,
    LevelEffects,
    ends_of,
    gaussian_posterior,
    joint_posterior,
    linearised_posterior,
)
from metareg.mixed.rows import MixedData, MixedRows
from metareg.solvers.laplace.criterion import Rows
from metareg.solvers.laplace.fit import LaplaceSolution, conditional_modes, solve_laplace
from metareg.solvers.laplace.joint import JointCriterion
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.gaussian import is_small, solve_sums
from metareg.solvers.mixed.noise_search import solve_with_noise
from metareg.solvers.mixed.records import MixedSolution, covariance_root
from metareg.solvers.mixed.sums import TaskSums, task_sums


def reduced(data: MixedData, family: Family) -> MixedData:
    """The smallest form of the data that the family's likelihood needs."""
    return data.sums() if isinstance(data, MixedRows) and family.linear and not data.is_tied else data


def is_stackable(model: MixedModel, rows: MixedRows) -> bool:
    """Whether its search is the compiled one, which takes many responses at once."""
    if not model.family.linear or rows.is_tied or not len(model.coef):
        return False
    heads = int(np.minimum(np.bincount(rows.tasks), model.pattern.n_columns).sum())
    return is_small(heads, len(model.coef) + 1, model.pattern)


def laplace_arguments(
    rows: MixedRows, pattern: Pattern, family: Family
) -> tuple[tuple[Floats, Floats, Floats, Ints, int, Pattern, Family], dict[str, Any]]:
    """For ``solve_laplace`` and ``profile_laplace``."""
    layout = rows.dependence(pattern).layout if rows.others else None
    Z = np.hstack([rows.Z, *(each.Z for each in rows.others)]) if layout else rows.Z
    arguments = rows.X, Z, rows.y, rows.tasks, rows.n_tasks, layout.pattern if layout else pattern, family
    options = {"weights": rows.weights, "offset": rows.offset, "layout": layout}
    return arguments, options | {"constant": _for_repeats(rows, family)}


def _for_repeats(rows: MixedRows, family: Family) -> float:
    """What minus the log-likelihood lacks when a row's repeats are taken for more trials."""
    if rows.repeats is None or rows.weights is None or not family.has_trials:
        return 0.0
    ways = partial(log_ways, rows.y)
    return float(np.sum(ways(rows.weights) - rows.repeats * ways(rows.weights / rows.repeats)))


def solve_mixed(
    data: MixedData, family: Family, pattern: Pattern, *, reml: bool = True, start: Variances | None = None
) -> MixedSolution:
    """The family's engine. Only the Gaussian family has REML."""
    data = reduced(data, family)
    if isinstance(data, TaskSums):
        return solve_sums(data, pattern, reml=reml, start=None if start is None else start.groupings[0])
    layout = data.dependence(pattern).layout if data.others else None
    whole = layout.pattern if layout else pattern
    first = None
    if start is not None and len(start.groupings) == 1 + len(data.others):
        first = layout.whole(start.groupings) if layout else start.groupings[0]
    if not family.linear:
        arguments, options = laplace_arguments(data, pattern, family)
        found: MixedSolution = solve_laplace(*arguments, **options, start=first)
    elif data.noise is None:
        found = solve_sums(data.sums(True, pattern), whole, reml=reml, start=first)
    else:
        guess = None if start is None else start.noise
        found = solve_with_noise(partial(data.sums, True, pattern), data.noise, whole, reml, guess)
    if layout is None:
        return found
    covariances = layout.each(found.covariance)
    effects = [None] * len(covariances) if found.effects is None else layout.by_level(found.effects)
    others = tuple(zip(covariances[1:], effects[1:], strict=True))
    return replace(found, covariance=covariances[0], effects=effects[0], others=others)


def variances_of(solution: MixedSolution) -> Variances:
    covariances = (solution.covariance, *(covariance for covariance, _ in solution.others))
    return Variances(covariances, solution.noise).times(solution.sigma**-2)


def fit_mixed_model(
    data: MixedData, family: Family, pattern: Pattern, *, reml: bool = True, start: Variances | None = None
) -> MixedModel:
    """Fit the model. With no random column it is the plain linear or generalised linear model."""
    data = reduced(data, family)
    solution = solve_mixed(data, family, pattern, reml=reml, start=start)
    assert solution.aliased is not None
    family, variances = family.with_size(solution.size), variances_of(solution)
    posterior = posterior_of(data, family, pattern, solution.coef, variances, solution)
    if isinstance(data, TaskSums):
        n_rows, mean, squares = data.n_rows, np.nan, [data.mean_squares]
        counts = [int(np.count_nonzero(np.diff(data.starts))) if pattern.n_columns else len(data.starts) - 1]
        patterns = [pattern]
    else:
        n_rows, mean = len(data.y), float(np.average(data.y, weights=data.weights))
        groupings, weights = data.dependence(pattern).groupings, data.weights if family.linear else None
        squares = [(each.Z.T if weights is None else each.Z.T * weights) @ each.Z / n_rows for each in groupings]
        counts = [int(np.count_nonzero(np.bincount(each.codes))) for each in groupings]
        patterns = [each.pattern for each in groupings]
    covariances = [solution.covariance, *(covariance for covariance, _ in solution.others)]
    between = np.array([(square * covariance).sum() for square, covariance in zip(squares, covariances, strict=True)])
    shares = family.share_between(float(between.sum()), solution.sigma, mean) * between / (between.sum() or 1.0)
    ranks = map(_rank, covariances) if solution.others else [solution.rank]
    task, *others = map(Component, patterns, covariances, ranks, counts, shares.tolist())
    return MixedModel(
        family=family,
        reml=reml and family.linear,
        coef=solution.coef,
        vcov_root=covariance_root(solution.vcov) if solution.vcov_root is None else solution.vcov_root,
        vcov_spread=solution.vcov_spread,
        aliased=solution.aliased,
        separated=solution.separated if isinstance(solution, LaplaceSolution) else (),
        sigma=solution.sigma,
        dispersion=None if isinstance(data, TaskSums) else _dispersion(data, family, solution.coef, posterior),
        posterior=posterior,
        deviance=solution.deviance,
        converged=solution.converged,
        gap=solution.gap,
        n_rows=n_rows,
        others=tuple(others),
        noise=solution.noise,
        noise_root=solution.noise_root,
        **vars(task),
    )


def _rank(covariance: Floats) -> int:
    return int(np.count_nonzero(covariance_root(covariance).diagonal() ** 2 > 1e-10 * covariance.diagonal()))


def posterior_of(
    data: MixedData, family: Family, pattern: Pattern, coef: Floats, variances: Variances,
    found: MixedSolution | None = None, priors: tuple[LevelEffects, ...] | None = None,
) -> AnyPosterior:  # fmt: skip
    """Of the effects of the rows' levels, given the rest of a model. A level without rows keeps its prior.

    What the solver ``found`` at these values spares work. ``priors`` are those of the other groupings, if not
    centred on zero.
    """
    relative = variances.groupings[0]
    if isinstance(data, TaskSums):
        return gaussian_posterior(data, coef, relative)
    posterior: AnyPosterior
    if data.others:
        posterior = _joint(data, family, pattern, coef, variances, found, priors)
    elif family.linear:
        posterior = gaussian_posterior(data.sums(True, pattern, variances.noise), coef, relative)
    else:
        modes = None if found is None else found.effects
        if modes is None:
            fixed = data.link(coef)
            modes = conditional_modes(data.Z, data.y, data.tasks, data.n_tasks, family, fixed, data.weights, relative)
        information = family.information(data.link(coef, modes))
        weights = information if data.weights is None else information * data.weights
        sums = task_sums(data.X, data.Z, None, data.tasks, data.n_tasks, weights, centre=False)
        posterior = linearised_posterior(sums, modes, relative)
    if data.noise is None or data.noise.times is None:
        return posterior
    return replace(posterior, ends=ends_of(data, data.y - data.link(coef, *posterior.all_effects), variances.noise))


def _joint(
    rows: MixedRows, family: Family, pattern: Pattern, coef: Floats, variances: Variances,
    found: MixedSolution | None, priors: tuple[LevelEffects, ...] | None,
) -> JointPosterior:  # fmt: skip
    """Each level's effects are its prior mean plus its prior root times standard normal ones, which the rows inform."""
    dependence, factor = rows.dependence(pattern), None
    groupings, layout = dependence.groupings, dependence.layout
    roots = [covariance_root(each) for each in variances.groupings]
    if found is not None and found.factored is not None:
        roots, factor = layout.each(found.factored[0]), found.factored[1]
    known = [LevelEffects.unknown(each.n_levels, root, len(coef)) for each, root in zip(groupings, roots, strict=True)]
    X, fixed = rows.X, rows.link(coef)
    if priors is not None:
        known[1:] = [prior.followed_by(rest) for prior, rest in zip(priors, known[1:], strict=True)]
        X = X - sum(levels.pulled(each) for each, levels in zip(groupings, known, strict=True))
        fixed = rows.link(coef, *(levels.effects for levels in known))
    standard = tuple(replace(each, Z=levels.loadings(each)) for each, levels in zip(groupings, known, strict=True))
    weights, left = rows.weights, rows.y - fixed
    if not family.linear:
        A, start = np.hstack([each.Z for each in standard]), np.zeros(layout.size)
        if found is not None:
            for modes, effects, root in zip(layout.by_level(start), found.all_effects, roots, strict=True):
                modes[:] = effects @ np.linalg.pinv(root).T
        as_one = Rows.of(rows.y, np.zeros_like(rows.tasks), 1, weights, None)
        with np.errstate(all="ignore"):
            best = JointCriterion(X[:, :0], A, as_one, layout, family).modes_for(family, fixed.copy(), A, start)
        if best is None or not np.isfinite(best.value):
            raise DataError("The fitted means overflow. Check that the offset is on the link's scale.")
        information, response = family.working(rows.y, best.eta)
        weights, left = information * (1.0 if weights is None else weights), response - fixed
    columns, U, weights, _ = replace(dependence, groupings=standard).evened(
        np.column_stack([X, left]), weights, variances.noise
    )
    return joint_posterior(layout, known, columns, U, weights, factor)


def with_coef(model: MixedModel, data: MixedData, coef: Floats) -> MixedModel:
    """The model of its own rows with other fixed effects, such as penalised ones."""
    if not model.pattern.n_columns and not model.others:
        return replace(model, coef=coef)
    return replace(model, coef=coef, posterior=posterior_of(data, model.family, model.pattern, coef, model.variances))


def new_task_posterior(model: MixedModel, rows: MixedRows) -> AnyPosterior:
    """The effects of tasks that the model has not seen. The other groupings start from what it knows of them."""
    priors = model.posterior.as_priors()[1:] if isinstance(model.posterior, JointPosterior) else None
    return posterior_of(rows, model.family, model.pattern, model.coef, model.variances, priors=priors)


def _dispersion(rows: MixedRows, family: Family, coef: Floats, posterior: AnyPosterior) -> float | None:
    """Pearson's χ² over the degrees of freedom that the fixed and random effects leave."""
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if not family.discrete or (family.has_trials and ((rows.y == 0) | (rows.y == 1)).all()):
        return None  # a binary row's variance follows from its mean
    n = len(rows.y) if rows.repeats is None else rows.repeats.sum()
    left = n - np.count_nonzero(coef) - posterior.degrees_of_freedom
    squares = family.pearson(rows.y, rows.link(coef, *posterior.all_effects)) ** 2
    return float(weights @ squares / left) if left >= 1 else None
