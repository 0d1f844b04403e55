"""One meta sparse regression for each of many responses, from one design and one Gram matrix."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.formula import Formula, factor_columns, right_side
from metareg.design.prepare import Request, prepare
from metareg.design.schema import Design
from metareg.design.spread import check_reach
from metareg.design.syntax import quote
from metareg.design.table import column_names, require_columns
from metareg.design.values import holds_plain_numbers
from metareg.errors import DataError, OptionError
from metareg.inference.refit import Refit, refit
from metareg.inference.task_rows import task_rows
from metareg.models.meta.solve import RULES, fold_of_rows, plan_folds, solve_meta
from metareg.models.options import Call, fraction, positive, read_call
from metareg.models.pooling import inverse_scale, spread_of_sums
from metareg.report.summary import Summary
from metareg.results.fit import Solved, require_variation, warn_unless_converged
from metareg.results.meta import MetaFit, fit_meta
from metareg.results.result import Result
from metareg.results.sparse import unclear
from metareg.solvers.lasso.pooled import SumsPool, sum_cells

# Past this many columns the shared Gram matrix costs more than it saves.
_MOST_SHARED = 3_000


@dataclass(frozen=True)
class Part:
    """One response's model. Its refit is either given, or found from its ``columns`` of the shared design."""

    predictors: list[Any]
    coef: Floats
    standardized: Floats
    p: int
    solved: Solved
    explained: float
    columns: Ints | None = None
    refit: Refit | None = None


def fit_each(responses: Iterable[str], formula: str, data: pd.DataFrame, task: str, **options: Any) -> "EachFit":
    """``fit_meta`` for each of the columns ``responses``, with the same results as a loop but shared work.

    ``formula`` is the right-hand side, as in ``"~ ."``. A response is never its own predictor, and is
    one of the others' wherever the formula includes it. ``options`` are those of ``fit_meta``;
    ``n_jobs`` spreads the responses over threads.
    """
    known = column_names(data)
    names = list(dict.fromkeys(map(str, [responses] if isinstance(responses, str) else responses)))
    if not names:
        raise OptionError("responses must name one or more columns.")
    require_columns(data, known, names, "given as a response")
    defaults = fit_meta.__kwdefaults__ or {}
    for name in options.keys() - defaults.keys():
        raise TypeError(f"fit_each() got an unexpected keyword argument {name!r}")
    options = defaults | options
    options["lam"] = positive("lam", options["lam"], RULES)
    right = right_side(formula)
    # A constant made of the task column stands in for the response, so that the dot leaves none of them out.
    call, request = read_call(fit_meta, f"I({quote(str(task))} %in% []) ~ {right}", data, task, **options)
    for name in set(names).intersection(request.roles.columns):
        raise OptionError(f"{clip(name)!r} cannot be a response, since it is the task, the weights or the folds.")
    call = replace(call, function="fit_each", formula=f"~ {right}")
    wanted = {*names, *request.plain, *request.others, *request.formula.named}
    own = data.loc[:, [name in wanted for name in known]].copy()
    for name in request.formula.named.difference(names, request.plain, request.others):
        own.isetitem(column_names(own).index(name), np.nan)  # named only to be left out

    shared = _shareable(names, request, own)
    design, solve_shared = _share(call, request, own, shared) if shared else (None, None)

    def solve(name: str) -> Part:
        try:
            return solve_shared(name) if solve_shared and name in shared else _part(_fit_one(call, request, own, name))
        except DataError as error:
            raise DataError(f"For the response {clip(name)!r}: {error}") from None

    parts = dict(zip(names, call.runner.map(solve, names, "Responses"), strict=True))
    for name in shared:
        warn_unless_converged(parts[name].solved, call.options["tol"], stacklevel=3)
    return EachFit(call, request, own, design, parts)


def _fit_one(call: Call, request: Request, data: pd.DataFrame, name: str) -> MetaFit:
    text = quote(name)
    formula = f"{text} {call.formula}" + f" - {text}" * (name in request.formula.named)
    keep = tuple(term for term in call.options["keep"] if term != name)
    options: dict[str, Any] = {**call.options, "keep": keep, "n_jobs": 1, "progress": False}
    return fit_meta(formula, data, call.task, **options)


def _part(fit: MetaFit) -> Part:
    index, coef = fit._common
    y_sd = np.sqrt(np.cov(fit._design.y, aweights=fit._design.weights, ddof=0))
    standardized = coef * fit._spread.sd[index] / y_sd
    return Part(
        fit.support, coef, standardized, len(fit._schema.names), fit._solved, fit._solution.explained, refit=fit._refit
    )


def _shareable(names: list[str], request: Request, data: pd.DataFrame) -> set[str]:
    """The responses whose own design would be the shared one less their column, on the same rows."""
    if len({*names, *request.plain}) > _MOST_SHARED or data.columns.has_duplicates:
        return set()
    terms, plain = request.formula.terms, set(request.plain)
    built = {
        c
        for term in terms
        if term != (term[0],) or not isinstance(term[0], str)
        for f in term
        for c in factor_columns(f)
    }
    label = dict(zip(column_names(data), data.columns, strict=True))
    dtypes, complete = data.dtypes, data.notna().all()
    return {
        name
        for name in names
        if name not in built
        and holds_plain_numbers(dtypes[label[name]])
        and (name in plain or complete[label[name]])
        and terms != ((name,),)
    }


def _share(call: Call, request: Request, data: pd.DataFrame, names: set[str]) -> tuple[Design, Any]:
    """The design with every response as a column, and a function that solves one response from its sums."""
    extra = sorted(names.difference(request.plain))
    formula = request.formula
    widened = Formula(
        formula.text, formula.response, (*formula.terms, *((name,) for name in extra)), formula.intercept, formula.named
    )
    _, design = prepare(replace(request, formula=widened, plain=[*request.plain, *extra]), data)
    schema, standardize = design.schema, call.options["standardize"]
    plan = plan_folds(call, schema, design.folds, design.tasks)
    folds = fold_of_rows(plan, design.tasks)
    sums = sum_cells([design.X], design.tasks, folds, design.weights, int(folds.max()) + 1)
    check_reach(sums.reach, schema.names)
    spread, total = spread_of_sums(sums, schema.intercept)
    labels = schema.names.tolist()
    column = {str(label): at for at, label in enumerate(labels)}
    predictors, inner = (
        np.arange(len(labels) - len(extra)),
        replace(call, options=call.options | {"n_jobs": 1, "progress": False}),
    )

    def solve(name: str) -> Part:
        at = np.append(predictors[predictors != column[name]], column[name])
        own = replace(schema, keep=np.flatnonzero(np.isin(at[:-1], schema.keep))) if len(schema.keep) else schema
        require_variation(schema, spread.of(at[-1:]), name)
        own_spread = spread.of(at[:-1])
        own_sums = sums if plan is None else sums.of(at)
        pool = SumsPool(own_sums, schema.intercept, inverse_scale(own_spread, standardize), total[np.ix_(at, at)])
        solved, solution, _ = solve_meta(inner, own, pool, own_spread, plan)
        columns = np.append(at[solution.index], at[-1])
        standardized = solution.coef * spread.sd[columns[:-1]] / spread.sd[at[-1]]
        found = [labels[j] for j in columns[:-1]]
        return Part(found, solution.coef, standardized, len(at) - 1, solved, solution.explained, columns)

    return design, solve


@dataclass(frozen=True, eq=False, repr=False)
class EachFit(Result):
    """The result of ``fit_each``. ``each[response]`` is that response's whole fit."""

    _call: Call
    _request: Request
    _data: pd.DataFrame
    _design: Design | None
    _parts: dict[str, Part]

    @property
    def responses(self) -> list[Any]:
        label = dict(zip(column_names(self._data), self._data.columns.tolist(), strict=True))
        return [label[name] for name in self._parts]

    def __getitem__(self, response: Any) -> MetaFit:
        if str(response) not in self._parts:
            raise KeyError(response)
        return _fit_one(self._call, self._request, self._data, str(response))

    def __iter__(self) -> Any:
        return iter(self.responses)

    @property
    def edges(self) -> pd.DataFrame:
        """A row for each selected predictor of each response. ``standardized`` is in SDs of both."""
        parts = self._parts.values()
        return pd.DataFrame(
            {
                "response": [name for name, part in zip(self.responses, parts, strict=True) for _ in part.predictors],
                "predictor": [name for part in parts for name in part.predictors],
                "estimate": np.concatenate([part.coef for part in parts]),
                "standardized": np.concatenate([part.standardized for part in parts]),
            }
        )

    @lazy
    def _refits(self) -> list[Refit]:
        def one(part: Part) -> Refit:
            if part.refit is not None:
                return part.refit
            assert self._design is not None and part.columns is not None
            design, schema = self._design, self._design.schema
            X, y = design.X[:, part.columns[:-1]], design.X[:, part.columns[-1]]
            return refit(task_rows(X, y, design.tasks, design.weights, len(schema.sizes)), schema.intercept)

        return self._call.runner.map(one, list(self._parts.values()), "Errors")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """``edges`` with each one's task-level error and limits, as in a single fit's ``tidy``."""
        estimate = np.concatenate([one.estimate for one in self._refits])
        half = np.concatenate([one.half_width(fraction("level", level)) for one in self._refits])
        doubts = [unclear(one, part.p) for one, part in zip(self._refits, self._parts.values(), strict=True)]
        error = np.concatenate([one.error for one in self._refits])
        return self.edges.assign(
            std_error=error, lower=estimate - half, upper=estimate + half, unclear=np.concatenate(doubts)
        )

    def glance(self) -> pd.DataFrame:
        """A row a response."""
        rows = [
            {"response": name, "n_selected": len(part.coef), "r_squared": part.explained, **vars(part.solved)}
            for name, part in zip(self.responses, self._parts.values(), strict=True)
        ]
        return pd.DataFrame(rows)

    def _describe(self, report: bool) -> Summary:
        from metareg.describe.each import describe_each

        return describe_each(self)
