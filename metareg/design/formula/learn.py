"""From a formula and its training rows to a Recipe."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing
from metareg.design.formula.contrasts import choose_codings, contrast_matrix
from metareg.design.formula.evaluate import Evaluator, check_finite
from metareg.design.formula.recipe import INTERCEPT, Product, RandomTerms, Recipe, Variable
from metareg.design.formula.response import is_cbind
from metareg.design.formula.terms import Bar, Factor, Formula, Term, spell_factor, term_name
from metareg.design.limits import check_size
from metareg.design.syntax import parse_expression, spell
from metareg.design.table.columns import Table
from metareg.design.table.values import Labels, key
from metareg.errors import DataError, FormulaError, LimitError

MAX_LEVELS = 3_000
MAX_PREDICTORS = 2_000_000
# R's limit too: beyond it the powers overflow or lose all their digits.
MAX_POLY_LEVELS = 95


class _Columns:
    """The columns of a matrix, X or Z, as its terms are added."""

    def __init__(self, evaluator: Evaluator, n_rows: int) -> None:
        self.evaluator, self.n_rows = evaluator, n_rows
        self.names: list[str] = []
        self.plain_at: list[int] = []
        self.products: list[Product] = []
        self.learned: dict[Factor, tuple[Variable, int | None]] = {}
        self.parts: dict[int, tuple[str, ...]] = {}

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable, _ in self.learned.values())

    def add(self, terms: tuple[Term, ...], intercept: bool, in_block: set[str]) -> None:
        is_plain = [len(term) == 1 and term[0] in in_block for term in terms]
        for factor in {f: None for term, plain in zip(terms, is_plain, strict=True) if not plain for f in term}:
            self.learned[factor] = _learn_variable(factor, self.evaluator, self.n_rows)
        number = {factor: at for at, factor in enumerate(self.learned)}
        codings = _codings(terms, {f for f, (variable, _) in self.learned.items() if variable.levels}, intercept)
        for term, plain in zip(terms, is_plain, strict=True):
            if plain:
                self.plain_at.append(len(self.names))
                self.names.append(str(term[0]))
                continue
            for coding in codings.get(term, [dict.fromkeys(term, False)]):
                members = tuple(number[f] for f in coding)
                self.products.append(Product(term_name(term), len(self.names), members, tuple(coding.values())))
                self._add_product([_column_names(f, *self.learned[f], full) for f, full in coding.items()])

    def _add_product(self, parts: list[list[str]]) -> None:
        width = len(self.names) + math.prod(map(len, parts))
        if width > MAX_PREDICTORS:
            raise LimitError(f"The formula makes over {MAX_PREDICTORS:,} predictors. Cross fewer levels.")
        check_size(self.n_rows, width - len(self.plain_at))
        for words in itertools.product(*reversed(parts)):
            self.parts[len(self.names)] = words
            self.names.append(":".join(reversed(words)))

    def meaning(self, at: int) -> frozenset[str]:
        """What equal columns share, although a:b may be written b:a, and the dummy f[T.b] as f[b]."""
        return frozenset(word.replace("[T.", "[", 1) for word in self.parts.get(at, [self.names[at]]))

    def index(self, labels: dict[str, Any]) -> pd.Index:
        return pd.Index([labels.get(name, name) for name in self.names] if labels else self.names)


def learn_recipe(
    formula: Formula, table: Table, labels: dict[str, Any], intercept: bool, n_rows: int, numeric: dict[str, bool],
    groups: Sequence[tuple[str, ...]], noise: Sequence[Term] = (),
) -> Recipe:  # fmt: skip
    """Learn from complete rows, which stand for ``n_rows`` in all.

    ``labels`` maps a name back to the column label that it was, where that was not text. ``numeric`` says of some
    columns whether they are numbers, where ``table`` is too small a sample to tell. ``groups`` are the groupings,
    the task first, and ``noise`` the terms of a noise formula.
    """
    evaluator = Evaluator(table, dict(numeric), {})
    response, classes = _learn_response(formula.response, evaluator)
    fixed = _Columns(evaluator, n_rows)
    fixed.add(formula.terms, intercept, set(table.names))
    n_features = 0 if table.features is None else table.features.shape[1]
    fixed.names += [f"features[{at}]" for at in range(n_features)]
    index = fixed.index(labels)
    if len(set(fixed.names)) < len(fixed.names):
        raise FormulaError(f"Two predictors would be named {clip(index[index.duplicated()][0])!r}. Rename one.")
    for offset in formula.offsets:
        evaluator.numbers(offset)
    return Recipe(
        response,
        formula.response if isinstance(formula.response, str) else response.text,
        classes,
        index,
        table.names,
        np.array(fixed.plain_at, dtype=int),
        fixed.variables,
        tuple(fixed.products),
        n_features,
        evaluator.numeric,
        evaluator.memories,
        tuple(map(spell, formula.offsets)),
        _learn_random(bars, fixed, labels) if (bars := formula.bars_on(groups[0])) else None,
        tuple(_learn_random(formula.bars_on(group), fixed, labels) for group in groups[1:]),
        _learn_random([Bar((), frozenset(), True, frozenset(), tuple(noise))], fixed, labels) if noise else None,
    )


def _learn_random(bars: list[Bar], fixed: _Columns, labels: dict[str, Any]) -> RandomTerms:
    """As in lme4, each bar term is coded as a formula of its own would be."""
    random, blocks = _Columns(fixed.evaluator, fixed.n_rows), []
    for bar in bars:
        start = len(random.names)
        if bar.intercept:
            random.products.append(Product(INTERCEPT, start, (), ()))
            random.names.append(INTERCEPT)
        random.add(bar.terms, bar.intercept, set())
        blocks.append(len(random.names) - start)
    meanings = [random.meaning(at) for at in range(len(random.names))]
    if len(set(meanings)) < len(meanings):
        twice = np.flatnonzero(pd.Index(meanings).duplicated())
        raise FormulaError(
            f"Two bar terms give {clip(random.names[twice[0]])} a random effect, and they cannot be told apart. "
            "A bar term has an intercept unless it starts with 0 +, as in (1 | g) + (0 + x | g)."
        )
    position = {fixed.meaning(at): at for at in range(len(fixed.names))}
    columns = np.array([position.get(meaning, -1) for meaning in meanings])
    return RandomTerms(random.index(labels), tuple(blocks), columns, random.variables, tuple(random.products))


def _learn_response(factor: Factor, evaluator: Evaluator) -> tuple[Variable, pd.Index | None]:
    text = spell_factor(factor)
    if is_cbind(factor):
        return Variable(text), None
    value = evaluator.variable(parse_expression(text))
    if isinstance(value, Labels):
        if len(value.levels) != 2:
            raise DataError(
                f"The response {clip(text)} has {count(len(value.levels), 'level')} ({listing(value.keys)}). "
                f"It must be numbers or have two levels: compare with one, as in ({clip(text)} == "
                f"{clip(value.keys[0])!r}) ~ ."
                if len(value.levels)
                else f"The response {clip(text)} has no values."
            )
        order = [1, 0] if value.reference == value.keys[1] else [0, 1]
        return Variable(text, tuple(value.keys[at] for at in order)), value.levels[order]
    if value.ndim > 1:
        raise FormulaError(f"The response {clip(text)} has several columns. Fit one at a time.")
    low, high = value.min(), value.max()
    if not low < high or ((value > low) & (value < high)).any():
        return Variable(text), None
    if isinstance(factor, str):
        column = evaluator.table.column(factor)
        if not isinstance(column[0], str):
            return Variable(text), column[[value.argmin(), value.argmax()]]
    return Variable(text), pd.Index([False, True] if (low, high) == (0, 1) else [low, high])


def _learn_variable(factor: Factor, evaluator: Evaluator, n_rows: int) -> tuple[Variable, int | None]:
    """The variable, and its number of columns if it is a matrix."""
    text = spell_factor(factor)
    value = evaluator.variable(parse_expression(text))
    if not isinstance(value, Labels):
        return Variable(text), value.shape[1] if value.ndim == 2 else None
    used = np.unique(value.codes[value.codes >= 0])
    if not len(used):
        check_finite(np.full(len(value.codes), np.nan), text, evaluator.table.index, False)
    if isinstance(factor, str) and len(used) > max(2, 0.9 * n_rows):
        raise DataError(
            f"Column {clip(factor)!r} is text that differs in nearly every row, like an identifier. "
            f"Leave it out with . - {clip(text)}."
        )
    if len(used) > MAX_LEVELS:
        raise LimitError(
            f"{clip(text)} has {len(used):,} levels, past the limit of {MAX_LEVELS:,}. Merge rare levels, "
            f"make it the task, or leave it out with . - {clip(text)}."
        )
    levels = tuple(dict.fromkeys(key(level) for level in value.levels[used]))
    if value.reference is not None and value.reference not in levels:
        raise FormulaError(f"{clip(text)} has no level {clip(value.reference)!r}; it has {listing(levels)}.")
    _check_contrast(text, value, len(levels))
    return Variable(text, levels, value.contrast, value.reference), None


def _check_contrast(text: str, value: Labels, n_levels: int) -> None:
    if value.reference is not None and value.contrast != "Treatment":
        raise FormulaError(
            f"In {clip(text)}, ref= has no meaning: only Treatment contrasts compare with a reference. "
            "Order the levels with levels=[...]; Sum gives the last one no column."
        )
    if value.contrast == "Poly" and n_levels > MAX_POLY_LEVELS:
        raise FormulaError(
            f"{clip(text)} has {n_levels:,} levels, and polynomial contrasts cannot be computed accurately for more "
            f"than {MAX_POLY_LEVELS}. For a smooth trend in a number, use poly(x, 3) or bs(x, df=5)."
        )


def _column_names(factor: Factor, variable: Variable, width: int | None, full: bool) -> list[str]:
    name = factor if isinstance(factor, str) else variable.text
    if variable.levels:
        coding = contrast_matrix(variable.levels, variable.contrast, variable.reference, full)
        return [name + suffix for suffix in coding.column_suffixes]
    return [name] if width is None else [f"{name}[{at}]" for at in range(width)]


def _codings(
    terms: tuple[Term, ...], categorical: set[Factor], intercept: bool
) -> dict[Term, list[dict[Factor, bool]]]:
    """For each term with a categorical, its products and which of their variables keep all levels.

    Terms can overlap only if they have the same numeric variables, so each such family is coded alone.
    """
    if not categorical:
        return {}
    families: dict[frozenset[Factor], list[Term]] = defaultdict(list)
    for term in ((), *terms) if intercept else terms:
        families[frozenset(term) - categorical].append(term)
    result = {}
    for numeric, family in families.items():
        parts = tuple(tuple(f for f in term if f in categorical) for term in family)
        if any(parts):
            for term, codings in zip(family, choose_codings(parts), strict=True):
                result[term] = [{f: c.get(f, False) for f in term if f in numeric or f in c} for c in codings]
    return result
