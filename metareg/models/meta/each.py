"""One meta sparse regression for each of many responses, from one design and one Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.design.formula.terms import factor_columns
from metareg.design.prepare import Request, prepare
from metareg.design.schema import Schema
from metareg.design.spread import NoVariation, check_reach, require_variation
from metareg.design.syntax import quote
from metareg.design.table.columns import column_names
from metareg.design.table.values import holds_plain_numbers
from metareg.errors import DataError
from metareg.inference.refit import Refit
from metareg.inference.separation import open_limits
from metareg.models.meta.estimate import MetaEstimate
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import LikelihoodFitted, fit_design
from metareg.models.meta.pooled import fold_of_rows, plan_folds, select
from metareg.models.meta.solve import is_least_squares
from metareg.models.meta.spec import MetaSpec
from metareg.models.pooling import inverse_scale, spread_of_sums
from metareg.solvers.lasso.pooled import SumsPool, sum_cells

# Past this many columns the shared Gram matrix costs more than it saves.
_MOST_SHARED = 3_000


@dataclass(frozen=True, eq=False)
class Part:
    """One response's model. Its refit is either given, or found from its ``columns`` of the shared design."""

    estimate: MetaEstimate
    predictors: list[Any]
    standardized: Floats
    p: int
    kept: Bools
    columns: Ints | None = None
    """The support's, and then the response's."""
    refit: Refit | None = None
    schema: Schema | None = None
    """With ``refit``, that of its own design."""
    separated: tuple[int, ...] = ()
    """Places in the support whose best effect is infinite."""


@dataclass(frozen=True, eq=False)
class Responses:
    """``request`` is for the right-hand side, and ``data`` holds the columns that it and the responses use."""

    spec: MetaSpec
    request: Request
    data: pd.DataFrame

    def alone(self, name: str) -> tuple[str, MetaSpec]:
        """The formula and options of one response's own fit."""
        formula = f"{quote(name)} {self.request.formula.text}"
        if name in self.request.formula.named:
            formula += f" - {quote(name)}"
        keep = [term for term in self.spec.keep if term != name]
        factors = {term: size for term, size in (self.spec.penalty_factor or {}).items() if term != name}
        return formula, replace(self.spec.on_one_thread, keep=keep, penalty_factor=factors or None)

    def shareable(self, names: list[str]) -> list[str]:
        """The responses whose own design would be the shared one less their column, on the same rows."""
        terms, plain, data = self.request.formula.terms, set(self.request.plain), self.data
        if data.columns.has_duplicates or not self.spec.distribution.linear:  # each such response has its own checks
            return []
        built = [term for term in terms if len(term) > 1 or not isinstance(term[0], str)]
        sources = {column for term in built for factor in term for column in factor_columns(factor)}
        sources.update(column for factor in self.request.formula.extras for column in factor_columns(factor))
        label = dict(zip(column_names(data), data.columns, strict=True))
        dtypes, complete = data.dtypes, data.notna().all()
        return [
            name
            for name in names
            if name not in sources
            and holds_plain_numbers(dtypes[label[name]])
            and (name in plain or complete[label[name]])
            and terms != ((name,),)
        ]


@dataclass(frozen=True, eq=False)
class Network:
    source: Responses
    design: Design | None
    """With a column for each response that could share it."""
    parts: dict[str, Part]
    skipped: tuple[str, ...] = ()
    """The responses that have no variation to explain."""

    @classmethod
    def of(cls, source: Responses, names: list[str]) -> "Network":
        shared = source.shareable(names)
        design, solve_shared = _share(source, shared) if shared else (None, None)

        def solve(name: str) -> Part | NoVariation:
            try:
                return solve_shared(name) if solve_shared and name in shared else _apart(source, name)
            except NoVariation as error:
                return error
            except DataError as error:
                raise DataError(f"For the response {clip(name)!r}: {error}") from None

        found = dict(zip(names, source.spec.runner.map(solve, names, "Responses"), strict=True))
        parts = {name: part for name, part in found.items() if isinstance(part, Part)}
        if not parts:
            raise DataError(str(found[names[0]]))
        return cls(source, design, parts, tuple(name for name in names if name not in parts))

    @property
    def names(self) -> list[str]:
        """Of all the responses that were asked for."""
        return [*self.parts, *self.skipped]

    @property
    def responses(self) -> list[Any]:
        data = self.source.data
        label = dict(zip(column_names(data), data.columns.tolist(), strict=True))
        return [label[name] for name in self.parts]

    @property
    def apart(self) -> list[str]:
        """The responses that could not share the design."""
        shared = set(self.source.shareable(list(self.parts)))
        return [name for name in self.parts if name not in shared]

    @property
    def edges(self) -> pd.DataFrame:
        parts = self.parts.values()
        doubts = [one.unclear(part.p, part.kept) for one, part in zip(self.refits, parts, strict=True)]
        return pd.DataFrame(
            {
                "response": [name for name, part in zip(self.responses, parts, strict=True) for _ in part.predictors],
                "predictor": [name for part in parts for name in part.predictors],
                "estimate": np.concatenate([part.estimate.coef for part in parts]),
                "standardized": np.concatenate([part.standardized for part in parts]),
                "unclear": np.concatenate(doubts),
            }
        )

    @lazy
    def refits(self) -> list[Refit]:
        def one(part: Part) -> Refit:
            if part.refit is not None:
                return part.refit
            assert self.design is not None and part.columns is not None
            own = _regression(self.design, part.columns)
            estimate = replace(part.estimate, index=np.arange(len(part.predictors)))
            return MetaFitted(own.schema, self.source.spec, estimate, known={"design": own}).refit

        return self.source.spec.runner.map(one, list(self.parts.values()), "Errors")

    def tidy(self, level: float) -> pd.DataFrame:
        estimate = np.concatenate([one.estimate for one in self.refits])
        half = np.concatenate([one.half_width(level) for one in self.refits])
        error = np.concatenate([one.error for one in self.refits])
        held = [np.isin(np.arange(len(part.predictors)), part.separated) for part in self.parts.values()]
        lower, upper = open_limits(estimate, half, np.concatenate(held))
        table = self.edges.assign(std_error=error, lower=lower, upper=upper)
        return table.assign(unclear=table.pop("unclear"))

    def glance(self) -> pd.DataFrame:
        estimates = [part.estimate for part in self.parts.values()]
        rows = [
            {"response": name, "n_selected": len(each.coef), "r_squared": each.explained, **vars(each.solved)}
            for name, each in zip(self.responses, estimates, strict=True)
        ]
        return pd.DataFrame(rows)


def _regression(design: Design, at: Ints) -> Design:
    """Of the last of the columns ``at`` on the others."""
    own = design.columns(at[:-1])
    recipe = replace(design.schema.recipe, response_name=str(design.schema.names[at[-1]]))
    return replace(own, y=design.X[:, at[-1]], schema=replace(own.schema, recipe=recipe))


def _part(design: Design, spec: MetaSpec) -> Part:
    fit = fit_design(design, spec)
    (index, coef), names = fit.common, design.schema.names
    y_sd = np.sqrt(np.cov(design.y, aweights=fit.design.weights, ddof=0))
    standardized = coef * fit.spread.sd[index] / (y_sd if spec.distribution.linear else 1.0)
    return Part(
        replace(fit.estimate, coef=coef),
        names[index].tolist(),
        standardized,
        len(names),
        np.isin(index, design.schema.keep),
        refit=fit.refit,
        schema=design.schema,
        separated=tuple(np.flatnonzero(fit.separated)) if isinstance(fit, LikelihoodFitted) else (),
    )


def _apart(source: Responses, name: str) -> Part:
    """A response with rows or terms of its own needs a design of its own."""
    formula, spec = source.alone(name)
    return _part(prepare(spec.request(formula, source.data, source.request.roles.task), source.data)[1], spec)


def _share(source: Responses, names: list[str]) -> tuple[Design, Callable[[str], Part]]:
    """The design with every response as a column, and a function that solves one response from it."""
    spec, text, task = source.spec.on_one_thread, source.request.formula.text, source.request.roles.task
    request = spec.request(text, source.data, task, response=names[0])
    extra = sorted(set(names).difference(request.plain))
    formula = replace(request.formula, terms=(*request.formula.terms, *((name,) for name in extra)))
    _, design = prepare(replace(request, formula=formula, plain=[*request.plain, *extra]), source.data)
    schema, labels = design.schema, design.schema.names.tolist()
    column = {str(label): at for at, label in enumerate(labels)}
    predictors = np.arange(len(labels) - len(extra))

    def columns(name: str) -> Ints:
        return np.append(predictors[predictors != column[name]], column[name])

    if len(labels) > _MOST_SHARED or not is_least_squares(schema) or design.offset is not None or spec.noise == "task":
        return design, lambda name: _part(_regression(design, columns(name)), spec)
    plan = plan_folds(spec, schema, design.folds, design.tasks)
    folds = fold_of_rows(plan, design.tasks)
    sums = sum_cells([design.X], design.tasks, folds, design.weights, int(folds.max()) + 1)
    check_reach(sums.reach, schema.names)
    spread, total = spread_of_sums(sums, schema.intercept)

    def solve(name: str) -> Part:
        at = columns(name)
        require_variation(schema, spread.of(at[-1:]), name)
        own_spread = spread.of(at[:-1])
        factor = inverse_scale(own_spread, spec.standardize)
        pool = SumsPool(sums if plan is None else sums.of(at), schema.intercept, factor, total[np.ix_(at, at)])
        estimate, _ = select(schema.with_columns(at[:-1]), spec, pool, own_spread, plan)
        support = at[estimate.index]
        standardized = estimate.coef * spread.sd[support] / spread.sd[at[-1]]
        return Part(
            estimate,
            [labels[j] for j in support],
            standardized,
            len(at) - 1,
            np.isin(support, schema.keep),
            np.append(support, at[-1]),
        )

    return design, solve
