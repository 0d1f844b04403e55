"""How a table becomes a response and a design matrix: learned once, and applied to any rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import count
from metareg.design.formula.contrasts import contrast_matrix
from metareg.design.formula.evaluate import Evaluator, check_finite, columns_in, recode
from metareg.design.formula.response import is_cbind, successes_and_trials
from metareg.design.formula.transforms import Memory
from metareg.design.limits import check_size, within_memory
from metareg.design.syntax import parse_expression, quote
from metareg.design.table.columns import Table
from metareg.design.table.values import Labels
from metareg.errors import DataError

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


@dataclass(frozen=True, eq=False)
class RandomTerms:
    """The columns of Z, which the bar terms on one grouping make. A noise formula's are made in the same way."""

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

    @property
    def sources(self) -> list[str]:
        return _sources([variable.text for variable in self.variables])

    def among(self, at: Ints) -> "RandomTerms":
        """Beside a design that holds only the columns ``at``."""
        found = [np.flatnonzero(at == column) for column in self.columns]
        return replace(self, columns=np.array([places[0] if len(places) else -1 for places in found]))


@dataclass(frozen=True, eq=False)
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
    """The task's."""
    others: tuple[RandomTerms, ...] = ()
    """Each other grouping's."""
    noise: RandomTerms | None = None

    @lazy
    def fixed_sources(self) -> list[str]:
        """The data's columns that ``variables`` and the offsets read."""
        return _sources([*(variable.text for variable in self.variables), *self.offsets])

    @lazy
    def sources(self) -> list[str]:
        """With those that the random slopes and the noise formula read."""
        more = [name for terms in (self.random, *self.others, self.noise) if terms for name in terms.sources]
        return list(dict.fromkeys([*self.fixed_sources, *more]))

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
        return None if self.random is None else self.columns_of(self.random, table, allow_missing)

    def columns_of(self, terms: RandomTerms, table: Table, allow_missing: bool) -> Floats:
        return np.ascontiguousarray(np.hstack([columns for _, columns in self._products(terms, table, allow_missing)]))

    def y(self, table: Table, allow_missing: bool = False) -> Floats:
        if is_cbind(parse_expression(self.response.text)):
            successes, trials = successes_and_trials(self.response.text, table)
            return successes / np.where(trials > 0, trials, np.nan)
        value = self._evaluate(table, self.response, allow_missing)
        return np.where(value < 0, np.nan, value) if self.response.levels else np.array(value, dtype=float)

    def X(self, table: Table, allow_missing: bool = False) -> Any:
        """The design: a Fortran-ordered array, or a CSR matrix if the table holds anything sparse."""
        with within_memory(len(table.index), len(self.names)):
            return self._X(table, allow_missing)

    def _X(self, table: Table, allow_missing: bool) -> Any:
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
            parts = (
                _coded(of.variables[at], values[at], f) for at, f in zip(product.variables, product.full, strict=True)
            )
            columns = next(parts, np.ones((len(table.index), 1)))
            with np.errstate(over="ignore"):
                for part in parts:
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
    by_level = np.column_stack([matrix.T, np.full(matrix.shape[1], np.nan)])  # a missing value's code is -1
    return by_level.take(value, axis=1).T
