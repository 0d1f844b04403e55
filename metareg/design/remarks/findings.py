"""What a fit has to say of its table: a survey's findings, and the formula's, in words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.formula.recipe import Recipe
from metareg.design.formula.terms import Bar, Factor, Formula, factor_columns, spell_factor
from metareg.design.remarks.survey import Numbers, Survey, copies, missing_codes, row_counters, survey, total_rows
from metareg.design.syntax import Node, is_condition, quote
from metareg.design.table.columns import Table
from metareg.design.table.values import Labels, as_numbers, key, may_hold_text, spells_number
from metareg.families import get_family

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?|summe|gesamt|合計|合计", re.IGNORECASE)
_AVERAGE = re.compile(r"(all|overall|mean|average):?", re.IGNORECASE)
_MOST_NAMED = 3
_WIDEST_LOG = 10  # logarithms this far apart stand for exposures 22,000 times apart


@dataclass(frozen=True)
class Remark:
    """``finding`` is for any reader; ``advice`` says what to type."""

    kind: str
    finding: str
    advice: str


def remarks_on_table(
    formula: Formula, recipe: Recipe, family: str, table: Table, tasks: Labels, X: Any, y: Floats
) -> tuple[Remark, ...]:
    """``table`` holds the usable rows, of which ``X`` and ``y`` are made."""
    read = [name for name, numeric in recipe.numeric.items() if numeric and name in table.others]
    others = {name: as_numbers(table.column(name), name, table.index) for name in read if name not in table.names}
    numbers = Numbers(table, others)
    total = _labelled_total(tasks.levels, np.bincount(tasks.codes), table.index, tasks.codes)
    total = total or _summed_total(numbers, recipe.response_sources[0], tasks.codes)
    remarks = _remarks(formula, recipe, family, [survey(numbers, X, recipe.terms, y)], total)
    return (*_unlogged_offsets(recipe, family, table), *remarks, *_lone_booleans(formula, recipe, table))


def _lone_booleans(formula: Formula, recipe: Recipe, table: Table) -> Iterator[Remark]:
    """R takes a boolean for a factor, which keeps both levels in a term whose margin is not in the formula."""
    booleans = [name for name, values in table.others.items() if values.dtype.kind == "b"]
    if not formula.intercept and isinstance(table.block, np.ndarray):  # the block has forgotten its columns' types
        indicators = np.flatnonzero(((table.block == 0) | (table.block == 1)).all(axis=0) & ~table.block.all(axis=0))
        booleans += [table.names[indicators[0]]] if len(indicators) == 1 else []

    def is_boolean(factor: Factor) -> bool:
        return factor in booleans if isinstance(factor, str) else is_condition(factor)

    categorical = {variable.text for variable in recipe.variables if variable.levels}
    lone: dict[str, None] = {}
    parts: list[Formula | Bar] = [formula, *formula.bars]
    for part in parts:
        suspects = [(term, factor) for term in part.terms for factor in term if is_boolean(factor)]
        margins = set(map(frozenset, part.terms)) if suspects else set()
        if suspects and (part.intercept or any(len(t) == 1 and spell_factor(t[0]) in categorical for t in part.terms)):
            margins.add(frozenset())
        lone |= {spell_factor(factor): None for term, factor in suspects if frozenset(term) - {factor} not in margins}
    if lone:
        yield Remark(
            "lone boolean",
            f"Where {listing(lone, _MOST_NAMED, 'or')} is false or 0, its term adds nothing. R would give the false "
            "rows of a boolean a coefficient of their own.",
            f"For both, write C({clip(next(iter(lone)))}).",
        )


def _unlogged_offsets(recipe: Recipe, family: str, table: Table) -> Iterator[Remark]:
    if get_family(family).link_name != "log":
        return
    for name in recipe.offset_sources:
        if quote(name) in recipe.offsets:
            values = as_numbers(table.column(name), name, table.index)
            if values.min() >= 0 and np.ptp(values) > _WIDEST_LOG:
                yield Remark(
                    "offset without log",
                    f"The offset {clip(name)} runs from {values.min():g} to {values.max():g}, and is added to the "
                    "logarithm of the mean. If it is an exposure, its logarithm belongs there, and this fit is wrong.",
                    f"Write offset(log({clip(quote(name))})).",
                )


def remarks_on_parts(
    formula: Formula, recipe: Recipe, family: str, parts: Sequence[Survey], task_labels: pd.Index, sizes: Ints
) -> tuple[Remark, ...]:
    return _remarks(formula, recipe, family, parts, _labelled_total(task_labels, sizes))


def _remarks(
    formula: Formula, recipe: Recipe, family: str, parts: Sequence[Survey], total: str | None
) -> tuple[Remark, ...]:
    """The most serious first."""
    one_response = (formula.response,) not in formula.terms  # otherwise it stands in for many
    return (
        *(_leaks(recipe, copies(parts)) if one_response else ()),
        *([Remark("total row", total, "Drop such rows and fit again.")] if total else ()),
        *_missing_codes(missing_codes(parts)),
        *_row_counters([name for name in row_counters(parts) if name not in formula.named]),
        *_summed_response(formula),
        *_numbers_as_categories(recipe),
        *(_counts(recipe, parts) if one_response and get_family(family).linear else ()),
    )


def _without(names: list[Any]) -> str:
    return ". - " + " - ".join(clip(quote(str(name))) for name in names[:_MOST_NAMED])


def _leaks(recipe: Recipe, terms: list[Any]) -> Iterator[Remark]:
    if terms:
        are_columns = all(str(term) in recipe.plain or term in recipe.sources for term in terms)
        how = f" with {_without(terms)}" if are_columns else ""
        yield Remark(
            "copy of the response",
            f"{listing(terms, _MOST_NAMED)} {'keeps' if len(terms) == 1 else 'keep'} exact step with the response "
            f"{clip(recipe.response_name, 40)}, as a copy or a recoding of it would. A leak of that kind gives a fit "
            "that looks excellent and says nothing.",
            f"If it was computed from the response, leave it out{how}.",
        )


def _rows(labels: pd.Index) -> str:
    return f"Row {clip(labels[0])}" if len(labels) == 1 else f"Each of rows {listing(labels, _MOST_NAMED)}"


def _labelled_total(
    labels: pd.Index, sizes: Ints, index: pd.Index | None = None, tasks: Ints | None = None
) -> str | None:
    for task, label in enumerate(map(key, labels.tolist()) if may_hold_text(labels.dtype) else ()):
        if _TOTAL.fullmatch(label.strip()) or (sizes[task] == 1 and _AVERAGE.fullmatch(label.strip())):
            rows = "A row" if index is None else _rows(index[tasks == task])
            return f"{rows} is labelled {clip(label)!r}, like a summary of the others, and that became a task."
    return None


def _summed_total(numbers: Numbers, response: str, tasks: Ints) -> str | None:
    for groups, others in ((np.zeros_like(tasks), "all the others"), (tasks, "its task's other rows")):
        if len(rows := numbers.table.index[total_rows(numbers, response, groups)]):
            return f"{_rows(rows)} is the sum of {others}, like a table's total, and was fitted as an observation."
    return None


def _missing_codes(found: dict[float, dict[str, int]]) -> Iterator[Remark]:
    for code in sorted(found)[:_MOST_NAMED]:
        columns = [f"{clip(name, 30)} ({count(times, 'row')})" for name, times in found[code].items()]
        yield Remark(
            "missing code",
            f"The value {key(code)} stands apart from the others in {listing(columns, _MOST_NAMED)}. It looks like a "
            "code for a missing value, and was fitted as a number.",
            f"If it is one, make it missing: data.replace({key(code)}, np.nan), or --na {key(code)} in the shell.",
        )


def _row_counters(names: list[str]) -> Iterator[Remark]:
    if names:
        yield Remark(
            "row counter",
            f"{listing(names, _MOST_NAMED)} {'counts' if len(names) == 1 else 'count'} the rows, like a row number or "
            "an identifier. If the rows were ever sorted, such a predictor can seem to explain the response.",
            f"Leave it out with {_without(names)}, or name it in the formula if it is meant.",
        )


def _summed_response(formula: Formula) -> Iterator[Remark]:
    response, columns = formula.response, factor_columns(formula.response)
    if isinstance(response, Node) and response.kind == "chain" and set(response.value) == {"+"} and len(columns) > 1:
        names = ", ".join(f'"{clip(name, 30)}"' for name in columns[:_MOST_NAMED])
        yield Remark(
            "summed response",
            f"The response is the sum {clip(spell_factor(response))}, fitted as one number.",
            f"To fit each of them, use fit_each([{names}], ...). If the sum is meant, put it in I().",
        )


def _numbers_as_categories(recipe: Recipe) -> Iterator[Remark]:
    levels = {variable.text: variable.levels or () for variable in recipe.variables}
    factors = {name: levels.get(quote(name), ()) for name, numeric in recipe.numeric.items() if not numeric}
    coded = [name for name, own in factors.items() if len(own) > 2 and sum(map(spells_number, own)) >= len(own) / 2]
    if coded:
        shown = [f"{clip(name, 30)} ({listing(factors[name], 4)})" for name in coded[:_MOST_NAMED]]
        more = f"; and {len(coded) - _MOST_NAMED:,} more" if len(coded) > _MOST_NAMED else ""
        yield Remark(
            "numbers as categories",
            f"Read as categories, with an effect for each level and no slope: {'; '.join(shown)}{more}.",
            f"For a slope, convert the column to numbers. If categories are meant, write C({clip(quote(coded[0]))}).",
        )


def _counts(recipe: Recipe, parts: Sequence[Survey]) -> Iterator[Remark]:
    """Counts start at 0 or 1 and have a long tail, which marks and ages lack."""
    total, low, high, whole = zip(*(part.response for part in parts), strict=True)
    mean = sum(total) / sum(part.n for part in parts)
    if recipe.classes is None and all(whole) and min(low) in (0, 1) and mean < max(high) / 4:
        yield Remark(
            "count response",
            f"The response {clip(recipe.response_name, 40)} looks like counts, whose spread usually grows with their "
            "mean, and was fitted by least squares.",
            'fit_meta and fit_mixed take family="poisson" and family="negative_binomial".',
        )
