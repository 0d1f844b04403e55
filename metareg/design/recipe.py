"""How a table becomes a response and a design matrix: learned once, and applied to any rows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import clip, count, listing
from metareg.design.contrasts import choose_codings, contrast_matrix
from metareg.design.evaluate import Evaluator, check_finite, columns_in, recode
from metareg.design.formula import Factor, Formula, Term, spell_factor, term_name
from metareg.design.response import is_cbind, successes_and_trials
from metareg.design.syntax import parse_expression, quote, spell
from metareg.design.table import Table, check_size
from metareg.design.transforms import Memory
from metareg.design.values import Labels, key
from metareg.errors import DataError, FormulaError, LimitError

MAX_LEVELS = 3_000
MAX_PREDICTORS = 2_000_000
INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Variable:
    """An expression as text, with its levels if it is categorical."""

    text: str
    levels: tuple[str, ...] | None = None
    contrast: str = "Treatment"
    reference: str | None = None


@dataclass(frozen=True)
class Product:
    """Design columns from ``start`` on: the products of ``variables``, with all levels where ``full``."""

    term: str
    """The formula's term that they belong to."""
    start: int
    variables: tuple[int, ...]
    full: tuple[bool, ...]


@dataclass(frozen=True)
class RandomTerms:
    """The columns of Z, which a formula's bar terms make."""

    names: pd.Index
    """``"(Intercept)"`` first, if there is one; slopes are named as the design's columns are."""
    blocks: tuple[int, ...]
    """The sizes of the runs of columns whose effects may be correlated."""
    columns: Ints
    """For each, the design's column that equals it, or -1."""
    variables: tuple[Variable, ...] = ()
    products: tuple[Product, ...] = ()

    @property
    def has_intercept(self) -> bool:
        return bool(self.names[0] == INTERCEPT)

    @property
    def has_slopes(self) -> bool:
        return len(self.names) > self.has_intercept

    def among(self, at: Ints) -> "RandomTerms":
        """Beside a design that holds only the columns ``at``."""
        found = [np.flatnonzero(at == column) for column in self.columns]
        return replace(self, columns=np.array([places[0] if len(places) else -1 for places in found]))


@dataclass(frozen=True)
class Recipe:
    response: Variable
    response_name: str
    classes: pd.Index | None
    """The two values of a two-level response, the one coded 0 (or the lower number) first."""
    names: pd.Index
    """The design's columns."""
    plain: tuple[str, ...]
    plain_at: Ints
    """Where the data's ``plain`` numeric columns go in the design."""
    variables: tuple[Variable, ...]
    products: tuple[Product, ...]
    n_features: int
    numeric: dict[str, bool]
    memories: dict[str, Memory]
    offsets: tuple[str, ...] = ()
    """The expressions within ``offset()``."""
    random: RandomTerms | None = None

    @lazy
    def sources(self) -> list[str]:
        """The data's columns that ``variables``, the random slopes and the offsets read."""
        variables = [*self.variables, *(self.random.variables if self.random else ())]
        return list(dict.fromkeys([*_sources([variable.text for variable in variables]), *self.offset_sources]))

    @property
    def offset_sources(self) -> list[str]:
        return _sources(list(self.offsets))

    @lazy
    def terms(self) -> pd.Index:
        """For each of the design's columns, the name of its term. A plain column is its own."""
        terms = self.names.to_numpy(dtype=object, copy=True)
        starts = [product.start for product in self.products]
        edges = np.sort(np.concatenate([starts, self.plain_at, [len(terms) - self.n_features]]).astype(int))
        for product in self.products:
            terms[product.start : edges[np.searchsorted(edges, product.start, "right")]] = product.term
        return pd.Index(terms)

    @property
    def entangled(self) -> bool:
        """Whether some predictors cannot move apart: interactions, or several made from one column of numbers."""
        factors = [self.variables[at].text for product in self.products for at in product.variables]
        uses = [*self.plain, *(name for text in factors for name in set(columns_in(parse_expression(text))))]
        crossed = len(factors) > len(self.products)
        return crossed or len(set(uses)) < len(uses) or any(f"{text}[1]" in self.names for text in factors)

    @property
    def response_sources(self) -> list[str]:
        return columns_in(parse_expression(self.response.text))

    @property
    def class_values(self) -> tuple[float, float]:
        """What the two ``classes`` are in the fitted response."""
        assert self.classes is not None
        return (0.0, 1.0) if self.response.levels else (float(self.classes[0]), float(self.classes[1]))

    def offset(self, table: Table, allow_missing: bool = False) -> Floats | None:
        total = None
        for text in self.offsets:
            node = parse_expression(text)
            values = self._evaluator(table, text).numbers(node)
            advice = "Correct or drop such rows: one with no exposure says nothing about a rate."
            check_finite(values, f"offset({text})", table.index, allow_missing, advice)
            total = values.copy() if total is None else total + values
        return total

    def Z(self, table: Table, allow_missing: bool = False) -> Floats | None:
        if self.random is None:
            return None
        parts = self._products(self.random, table, allow_missing)
        return np.ascontiguousarray(np.hstack([columns for _, columns in parts]))

    def y(self, table: Table, allow_missing: bool = False) -> Floats:
        if is_cbind(parse_expression(self.response.text)):
            successes, trials = successes_and_trials(self.response.text, table)
            return successes / np.where(trials > 0, trials, np.nan)
        value = self._evaluate(table, self.response, allow_missing)
        return np.where(value < 0, np.nan, value) if self.response.levels else np.array(value, dtype=float)

    def X(self, table: Table, allow_missing: bool = False) -> Any:
        """The design: a Fortran-ordered array, or a CSR matrix if the table holds anything sparse."""
        width = 0 if table.features is None else table.features.shape[1]
        if width != self.n_features:
            raise DataError(
                f"The fit has {count(self.n_features, 'predictor')} from a features matrix, and these rows "
                f"come with {width:,}. Pass a matrix with the same columns as features=."
            )
        _check_block(table, allow_missing)
        in_block = set(table.names)
        parts = [(self.plain_at[[name in in_block for name in self.plain]], table.block)]
        if len(table.names) == len(self.names):
            return table.block
        dense = isinstance(table.block, np.ndarray) and not self.n_features
        check_size(len(table.index), len(self.names) - (0 if dense else len(table.names) + width))
        rest = self._other_parts(table, in_block, allow_missing)
        if dense:
            X = np.empty((len(table.index), len(self.names)), order="F")
            for at, values in itertools.chain(parts, rest):
                X[:, at] = values
            return X
        from scipy import sparse

        parts += rest
        if width:
            parts.append((np.arange(len(self.names) - width, len(self.names)), table.features))
        stacked = sparse.hstack([sparse.csr_matrix(values) for _, values in parts], format="csr")
        return stacked[:, np.argsort(np.concatenate([at for at, _ in parts]))].sorted_indices()

    def _other_parts(self, table: Table, in_block: set[str], allow_missing: bool) -> Any:
        for name, at in zip(self.plain, self.plain_at, strict=True):
            if name not in in_block:  # numbers at the fit, but text or objects in these rows
                yield np.array([at]), self._evaluate(table, Variable(quote(name)), allow_missing)[:, None]
        yield from self._products(self, table, allow_missing)

    def _products(self, of: "Recipe | RandomTerms", table: Table, allow_missing: bool) -> Iterator[tuple[Ints, Floats]]:
        values = [self._evaluate(table, variable, allow_missing) for variable in of.variables]
        for product in of.products:
            columns = np.ones((len(table.index), 1))
            with np.errstate(over="ignore"):
                for at, full in zip(product.variables, product.full, strict=True):
                    part = _coded(of.variables[at], values[at], full)
                    width = part.shape[1] * columns.shape[1]
                    columns = (part[:, :, None] * columns[:, None, :]).reshape(len(part), width)
            if columns.size:
                check_finite(columns, str(of.names[product.start]), table.index, True)
            yield product.start + np.arange(columns.shape[1]), columns

    def _evaluator(self, table: Table, text: str) -> Evaluator:
        return Evaluator(table, {name: self.numeric.get(name, True) for name in _sources([text])}, self.memories)

    def _evaluate(self, table: Table, variable: Variable, allow_missing: bool) -> Any:
        value = self._evaluator(table, variable.text).variable(parse_expression(variable.text))
        if isinstance(value, Labels):
            codes = recode(value, list(variable.levels or ()), variable.text)
            check_finite(np.where(codes < 0, np.nan, 0), variable.text, table.index, allow_missing)
            return codes
        check_finite(value, variable.text, table.index, allow_missing)
        return value


def _sources(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in columns_in(parse_expression(text))))


def _check_block(table: Table, allow_missing: bool) -> None:
    with np.errstate(all="ignore"):
        totals = np.asarray(table.block.sum(axis=0)).ravel()
    for at in np.flatnonzero(~np.isfinite(totals)):
        name = table.names[at]
        check_finite(table.column(name).to_numpy(float, na_value=np.nan), name, table.index, allow_missing)


def _coded(variable: Variable, value: Any, full: bool) -> Floats:
    if variable.levels is None:
        return value if value.ndim == 2 else value[:, None]
    matrix = contrast_matrix(variable.levels, variable.contrast, variable.reference, full).matrix
    return np.where(value[:, None] < 0, np.nan, matrix[value])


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


def learn_recipe(formula: Formula, table: Table, labels: dict[str, Any], intercept: bool, n_rows: int) -> Recipe:
    """Learn from complete rows, which stand for ``n_rows`` in all.

    ``labels`` maps a name back to the column label that it was, where that was not text.
    """
    evaluator = Evaluator(table, {}, {})
    response, classes = _learn_response(formula.response, evaluator)
    fixed = _Columns(evaluator, n_rows)
    fixed.add(formula.terms, intercept, set(table.names))
    n_features = 0 if table.features is None else table.features.shape[1]
    fixed.names += [f"features[{at}]" for at in range(n_features)]
    index = fixed.index(labels)
    if index.has_duplicates:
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
        _learn_random(formula, fixed, labels) if formula.bars else None,
    )


def _learn_random(formula: Formula, fixed: _Columns, labels: dict[str, Any]) -> RandomTerms:
    """As in lme4, each bar term is coded as a formula of its own would be."""
    random, blocks = _Columns(fixed.evaluator, fixed.n_rows), []
    for bar in formula.bars:
        start = len(random.names)
        if bar.intercept:
            random.products.append(Product(INTERCEPT, start, (), ()))
            random.names.append(INTERCEPT)
        random.add(bar.terms, bar.intercept, set())
        blocks.append(len(random.names) - start)
    meanings = [random.meaning(at) for at in range(len(random.names))]
    twice = np.flatnonzero(pd.Index(meanings).duplicated())
    if len(twice):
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
    return Variable(text, levels, value.contrast, value.reference), None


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
