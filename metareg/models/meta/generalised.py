"""Selecting for a binary or count response.

The penalised path takes the random effects' covariance and the negative binomial's θ as given, which keeps it
convex. Those come from Laplace's approximation on a support, and the two alternate until a support comes back.
"""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.errors import DataError
from metareg.families import Family
from metareg.groupings import Grouping
from metareg.mixed.fitting import solve_mixed, variances_of
from metareg.models.alternation import Round, alternate
from metareg.models.meta.effects import Effects
from metareg.models.meta.estimate import MetaEstimate, summarise_path
from metareg.models.meta.pooled import Folds, fold_of_rows, plan_folds
from metareg.models.meta.spec import MetaSpec, penalty_of
from metareg.models.meta.whitened import InMemory, effects_of, hidden_by_variances, whitened_loss
from metareg.models.pooling import inverse_scale
from metareg.models.with_random import rows_on
from metareg.models.working import Working
from metareg.solvers.free_terms import Kept
from metareg.solvers.glm.path import GivenEffects, GlmPath, GlmProblem
from metareg.solvers.mixed.covariance import Variances
from metareg.solvers.mixed.sparse import Layout
from metareg.tuning.ebic import Ebic, Terms, by_ebic, first_holding
from metareg.tuning.folds import choose, within_tasks
from metareg.tuning.lasso import STEPS_A_DECADE, LassoProblem, Selection, grid, grid_to
from metareg.tuning.search import Curves, cross_validate

# Chen and Chen's choice for generalised linear models. The Gaussian rule's 1.5 also pays for slopes that vary.
FAMILY_GAMMA = 1.0
_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class _Fit:
    """A model on the columns ``index``, in the data's units."""

    index: Ints
    coef: Floats
    levels: Floats
    eta: Floats
    family: Family
    variances: Variances
    deviance: float
    rank: int
    converged: bool


def linearised(design: Design, family: Family, eta: Floats, Z: Floats, variances: Variances) -> Working:
    weights, response = family.working(design.y, eta)
    response = response if design.offset is None else response - design.offset
    return Working(design, response, weights * design.counts, *((Z, variances) if Z.shape[1] else ()))


def dispersion_of(
    design: Design, family: Family, eta: Floats, Z: Floats, variances: Variances, rank: int
) -> tuple[float, bool]:
    """How many times a slope's score varies more than the family says, and whether that is clearly above 1.

    It is 1 at least, and where the family leaves no room. Rows count by their information, as they do in a score.
    Pearson's ratio counts them alike, and so falls short where larger means are the more overdispersed.
    """
    if not design.schema.may_be_overdispersed:
        return 1.0, False
    weights = design.counts * family.information(eta)
    # A task's own effects take up this share of each of its rows' variance.
    if design.schema.intercept.by_task:
        taken = weights / np.maximum(np.bincount(design.tasks, weights), np.finfo(float).tiny)[design.tasks]
    else:
        taken = np.zeros(len(weights))
        for codes, columns, covariance in zip(
            design.codes, [Z, *(each.Z for each in design.others)], variances.groupings, strict=True
        ):
            prior = np.einsum("ij,ij->i", columns @ covariance, columns) * weights * (1 - taken)
            taken += (1 - taken) * prior / (1 + np.bincount(codes, prior)[codes])
    repeats = np.ones(len(weights)) if design.repeats is None else design.repeats
    expected = weights @ (1 - taken) * max(1 - rank / max(design.schema.n_free, 1), 1e-3)
    if expected <= 0:
        return 1.0, False
    ratio = float(np.sum((design.counts * family.score(design.y, eta)) ** 2 / repeats) / expected)
    error = np.sqrt(np.sum(weights + 2 * weights**2 / repeats)) / expected
    return max(ratio, 1.0), bool(ratio > 1 + 2 * error)


class _Search:
    def __init__(self, design: Design, spec: MetaSpec) -> None:
        schema, spread = design.schema, design.spread
        self.design, self.spec, self.penalty = design, spec, penalty_of(schema, spec)
        self.effects = Effects.of(schema)
        self.Z = self.effects.columns(design)
        self.all_Z = np.hstack([self.Z, *(each.Z for each in design.others)])
        task = Grouping(design.tasks, len(schema.sizes), self.Z, self.effects.pattern)
        self.layout = Layout([task, *design.others]) if design.others else None
        self.has_variances = bool(self.Z.shape[1]) or schema.distribution.parameter is not None
        self.factor = inverse_scale(spread, spec.standardize)
        self.scale = np.where(spread.constant, np.inf, spread.scale(spec.standardize))
        self.keep, self.candidates = schema.keep[~spread.constant[schema.keep]], spread.candidates(schema.keep)

    def problem(self, family: Family, variances: Variances, weights: Floats, only: Ints | None = None) -> GlmProblem:
        """With ``only``, those columns are unpenalised and the others left out."""
        design, intercept, random = self.design, self.design.schema.intercept, None
        if self.layout is not None:
            random = GivenEffects(self.all_Z, self.layout.whole(variances.groupings), self.layout)
        elif self.Z.shape[1]:
            random = GivenEffects(self.Z, variances.groupings[0])
        return GlmProblem(
            design.X, design.y, design.tasks, family, self.penalty, intercept=intercept,
            random=random, weights=weights, offset=design.offset,
            scale=self.scale, keep=self.keep if only is None else only, exclude=~self.candidates | (only is not None),
        )  # fmt: skip

    def eta(self, path: GlmPath, rows: Ints) -> Floats:
        cases = self.design.cases_at(rows)
        if self.layout is None:
            eta = path.eta(cases.X, self.design.tasks[rows], self.Z[rows] if self.Z.shape[1] else None, self.scale)
        else:
            random = self.layout.matrix(self.all_Z)[rows] @ path.effects[:, :, 0].T
            eta = replace(path, effects=path.effects[:, :, :0]).eta(cases.X, rows, None, self.scale) + random.T
        return eta if cases.offset is None else eta + cases.offset

    def levels(self, path: GlmPath, at: int) -> Floats:
        return path.effects[at, :, 0] if self.design.schema.intercept.by_task else path.intercept[at : at + 1]

    def fit(self, index: Ints, near: _Fit | None = None) -> _Fit:
        """The likelihood's maximum on a support."""
        design = self.design
        family = design.schema.distribution if near is None else near.family
        if design.schema.intercept.by_task:
            return self._fit_free_levels(index, family)
        rows = rows_on(design, index, self.Z)
        found = solve_mixed(rows, family, self.effects.pattern, start=None if near is None else near.variances)
        first = len(found.coef) - len(index)
        return _Fit(
            index, found.coef[first:], np.array([found.coef[:first].sum()]), rows.link(found.coef, *found.all_effects),
            family.with_size(found.size), variances_of(found), found.deviance,
            int(np.count_nonzero(found.coef[first:])), found.converged,
        )  # fmt: skip

    def _fit_free_levels(self, index: Ints, family: Family) -> _Fit:
        design, none = self.design, Variances(())
        for _ in range(_ROUNDS):
            path = self.problem(family, none, design.counts, only=index).path(np.ones(1), self.spec.tol)
            eta = self.eta(path, np.arange(len(design.y)))[0]
            before, family = family, family.refit(design.y, eta, design.counts)
            if np.isclose(family.size or 0, before.size or 0, rtol=1e-3):
                break
        deviance = -2 * family.loglik(design.y, eta, design.counts)
        coef, levels, converged = path.coef[0] * self.factor[index], self.levels(path, 0), bool(path.converged[0])
        return _Fit(index, coef, levels, eta, family, none, deviance, len(index), converged)

    def dispersion(self, fit: _Fit) -> tuple[float, bool]:
        return dispersion_of(self.design, fit.family, fit.eta, self.Z, fit.variances, fit.rank)

    def between(self, *fits: _Fit) -> float:
        """The dispersion by which two fits are compared.

        It is the larger model's if that is not clearly above 1, since the other's is then what it leaves out. Else it
        lies between the two, as the Gaussian criterion's logarithm lies between two variances.
        """
        (smaller, _), (larger, clear) = (self.dispersion(fit) for fit in sorted(fits, key=lambda fit: fit.rank))
        return float(np.sqrt(smaller * larger)) if clear else larger

    def quasi_deviance(self, fit: _Fit, dispersion: float) -> float:
        """As if each row counted that many times less. What the tasks' levels say is not weakened by it."""
        if dispersion == 1 or not self.Z.shape[1]:
            return fit.deviance / dispersion
        rows = replace(rows_on(self.design, fit.index, self.Z), weights=self.design.counts / dispersion)
        return solve_mixed(rows, fit.family, self.effects.pattern, start=fit.variances).deviance

    def explained(self, fit: _Fit) -> float:
        """Of the deviance, or else of the whitened rows: random effects would take up what predictors leave."""
        design = self.design
        if self.Z.shape[1]:
            working = linearised(design, fit.family, fit.eta, self.Z, fit.variances)
            y = working.without_level(working.response.copy())
            left = y - working.without_level(working.columns(fit.index)) @ fit.coef
            before, after = float(y @ y), float(left @ left)
        else:
            empty = self.fit(fit.index[:0], fit)
            before, after = (float(design.counts @ fit.family.deviance(design.y, each.eta)) for each in (empty, fit))
        return float(np.clip(1 - after / before, 0, 1)) if before > 0 else 0.0

    def proposal(self, fit: _Fit, dispersion: float) -> Ints:
        """The support that the least-squares rule takes from the rows as they are linearised at ``fit``."""
        schema, working = self.design.schema, linearised(self.design, fit.family, fit.eta, self.Z, fit.variances)
        working = replace(working, weights=working.weights / dispersion)
        kept = Kept(whitened_loss(working, self.factor), self.keep)
        problem = LassoProblem(kept, self.candidates, schema.n_free, self.spec.tol, self.penalty)
        size = self.design.spread.free * self.factor * np.sqrt(working.weights.mean())
        index = np.union1d(self.keep, by_ebic(problem, size, FAMILY_GAMMA, schema.n * kept.loss.yty).index)
        if not schema.others:
            return index
        return np.union1d(index, hidden_by_variances(working, index, self.candidates, FAMILY_GAMMA))

    def by_ebic(self, null: _Fit) -> _Fit:
        """The least-squares rule proposes a support from the scores at each fit, and the likelihood judges it."""
        terms = Terms(self.penalty, self.candidates)
        ebic = Ebic(max(self.design.schema.n_free, 1), terms.count, FAMILY_GAMMA)

        def charge(fit: _Fit) -> float:
            return terms.charge(terms.among(fit.index), fit.rank - null.rank, ebic)

        best = null

        def judged(proposed: Round[_Fit, None]) -> _Fit:
            nonlocal best
            fit = self.fit(proposed.support, proposed.given)
            shared = self.between(best, fit)
            gain = self.quasi_deviance(best, shared) - self.quasi_deviance(fit, shared)
            best = fit if gain > charge(fit) - charge(best) else best
            return fit

        def propose(fit: _Fit) -> tuple[Ints, None]:
            # At the empty model an effect passes for overdispersion, so the first proposal allows for none.
            return self.proposal(fit, 1.0 if fit is null else self.dispersion(fit)[0]), None

        alternate(null.index, null, propose, judged)
        return best

    def by_cross_validation(self, given: _Fit, folds: Folds, lams: Floats) -> Curves:
        """The held-out deviance, as far along ``lams`` as it falls."""
        design, spec, counts = self.design, self.spec, self.design.counts
        assigned = fold_of_rows(folds, design.tasks)
        if design.schema.intercept.by_task:
            assigned = within_tasks(assigned, design.tasks)
        held = [rows for fold in range(folds.count) if len(rows := np.flatnonzero(assigned == fold))]
        if len(held) < 2:
            raise DataError('With intercept="task" the folds must split rows within tasks. Use intercept="random".')
        problems: dict[int, GlmProblem] = {}

        def score(fold: int, paths: list[int], steps: slice) -> tuple[Floats, bool]:
            rows, weights = held[fold], counts.copy()
            weights[rows] = 0
            if fold not in problems:
                problems[fold] = self.problem(given.family, given.variances, weights)
            path = problems[fold].path(lams[steps], max(spec.tol, 1e-6))
            errors = given.family.deviance(design.y[rows], self.eta(path, rows)) @ counts[rows] / counts[rows].sum()
            # A path that ends early has saturated, and smaller penalties can do no better.
            return np.pad(errors, (0, len(lams[steps]) - len(errors)), "edge")[None], bool(path.converged.all())

        def still_falling(path: int, errors: Floats) -> bool:
            curve = sizes @ errors
            return bool(curve[-4:].min() < (1 - 1e-4) * curve[:-4].min())

        sizes = np.array([counts[rows].sum() for rows in held])
        ends = [*range(STEPS_A_DECADE // 2 + 1, len(lams), 6), len(lams)]
        return cross_validate(score, sizes, 1, ends, spec.runner, still_falling)

    def at_lam(self, lam: float, given: _Fit) -> tuple[GlmPath, _Fit]:
        """The path to ``lam``, at the variances of the support that it ends on."""

        def along(given: _Fit) -> tuple[Ints, GlmPath]:
            problem = self.problem(given.family, given.variances, self.design.counts)
            path = problem.path(grid_to(problem.largest, lam), self.spec.tol, stop_early=False)
            return np.union1d(self.keep, path.index[path.coef[-1] != 0]), path

        if not self.has_variances:
            return along(given)[1], given
        last = alternate(given.index, given, along, lambda each: self.fit(each.support, each.given))
        return last.found, last.given

    def end_of(self, path: GlmPath, given: _Fit) -> _Fit:
        """The path's last point, in the place of a fit."""
        index = np.union1d(self.keep, path.index[path.coef[-1] != 0])
        coef = path.coef[-1, np.searchsorted(path.index, index)] * self.factor[index]
        eta = self.eta(path, np.arange(len(self.design.y)))[-1]
        levels, converged = self.levels(path, len(path.lams) - 1), bool(path.converged[-1])
        return replace(given, index=index, coef=coef, levels=levels, eta=eta, converged=converged)


def select_generalised(design: Design, spec: MetaSpec) -> MetaEstimate:
    search, schema = _Search(design, spec), design.schema
    null = search.fit(search.keep)
    whole_tasks = (
        not (schema.intercept.by_task or search.Z.shape[1]) or schema.sizes.max() == 1
    )  # as Poisson rows may be
    folds = plan_folds(spec, schema, design.folds, design.tasks, whole_tasks)
    curve, error, searched = None, None, True
    if spec.lam == "auto":
        fit = search.by_ebic(null)
        problem = search.problem(fit.family, fit.variances, design.counts)
        path = problem.path(grid(problem.largest, 2)[::2], spec.tol, max_active=2 * len(fit.index) + 5)
        at = first_holding(path, fit.index)
    elif folds is None:
        path, given = search.at_lam(spec.fixed_lam(schema), null)
        at, fit = len(path.lams) - 1, search.end_of(path, given)
    else:
        # A cross-validated support is too large to estimate variances on, so they are the default rule's.
        given = search.by_ebic(null) if search.has_variances else null
        problem = search.problem(given.family, given.variances, design.counts)
        lams = grid(problem.largest, 4 if schema.n_free > search.candidates.sum() else 2)[::2]
        curves = search.by_cross_validation(given, folds, lams)
        taken = np.isfinite(curves.mean[0])
        curve, error, searched = curves.mean[0, taken], curves.error[0, taken], curves.converged
        at, path = choose(curve, error, spec.lam == "cv1se"), problem.path(lams[taken], spec.tol, stop_early=False)
        fit = search.end_of(problem.path(lams[: at + 1], spec.tol, stop_early=False), given)
    found = Selection(path, at, fit.index, fit.coef, curve, error, searched and fit.converged and path.converged[at])
    solved, tuning = summarise_path(found, search.factor, *((folds.kind, folds.count) if folds else (None, 0)))
    effects = search.effects
    if spec.slopes != "shared":
        effects = effects_of(InMemory(design, design.spread, None), spec, fit.index, fit.coef)
    return MetaEstimate(solved, fit.index, fit.coef, search.explained(fit), tuning, effects, fit.levels)
