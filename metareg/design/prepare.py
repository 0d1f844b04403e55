"""From a call's formula, frame and options to a Design."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import column_name
from metareg._types import Ints
from metareg._words import clip, listing, suggestion
from metareg.design.arrays import Design, make_design
from metareg.design.formula import Formula, factor_columns, parse_formula, parse_terms, term_name
from metareg.design.recipe import Recipe, learn_recipe
from metareg.design.schema import Census, Roles, Schema, require_rows, row_weights, usable_rows
from metareg.design.table import Table, column_names, copy_table, require_columns
from metareg.design.values import Labels, holds_plain_numbers, key
from metareg.errors import DataError, FormulaError, MetaregWarning, OptionError
from metareg.intercepts import Intercept


@dataclass(frozen=True)
class Request:
    """A call's formula and options, checked against the data's column names. No row has been read."""

    formula: Formula
    roles: Roles
    intercept: Intercept
    keep: tuple[str, ...]
    plain: list[str]
    others: list[str]
    columns: pd.Index
    """The labels of the used columns, in the data's order: numbers as they were, and the rest as text."""
    sparse: bool

    def copy(self, data: pd.DataFrame, features: Any = None) -> Table:
        return copy_table(data, self.plain, self.others, sparse=self.sparse, features=features)

    def schema(self, sample: Table, task_labels: pd.Index, sizes: Ints, weight: float, census: Census) -> Schema:
        """Learn the design from ``sample``: usable rows, among them every level of every variable."""
        n = int(sizes.sum())
        labels = {str(label): label for label in self.columns.tolist() if not isinstance(label, str)}
        recipe = learn_recipe(self.formula, sample, labels, self.intercept.present, n)
        if not len(recipe.names):
            raise FormulaError(f"The formula {clip(self.formula.text)!r} leaves no predictor in these data.")
        removed = tuple(sorted(self.formula.named.difference(self.plain, self.others)))
        tasks = task_labels.rename(labels.get(self.roles.task, self.roles.task))
        keep = self.columns_of(recipe, self.keep)
        _warn_of_stray_spaces(self.roles.task, () if holds_plain_numbers(tasks.dtype) else tasks)
        for variable in recipe.variables:
            _warn_of_stray_spaces(variable.text, variable.levels or ())
        return Schema(
            recipe,
            self.roles,
            self.intercept,
            keep,
            tasks,
            sizes,
            weight / n,
            census,
            self.columns,
            removed,
            self.sparse,
        )

    def columns_of(self, recipe: Recipe, entries: Sequence[str], option: str = "keep") -> Ints:
        """The design's columns that ``entries`` name: each a column of the data, a term, or a column of the design."""
        if not entries:
            return np.empty(0, dtype=int)
        spans: dict[str, list[int]] = {}
        for at, name in enumerate(recipe.terms):
            spans.setdefault(str(name), []).append(at)
        by_term = {frozenset(term): spans.get(term_name(term), []) for term in self.formula.terms}
        names = [str(name) for name in recipe.names]
        single = {name: [at] for at, name in enumerate(names)}
        columns: list[int] = []
        for entry in entries:
            found = by_term.get(frozenset([entry])) or single.get(entry)
            if found is None:
                try:
                    terms = parse_terms(entry, [*self.plain, *self.others], self.formula.terms)
                    found = [at for term in terms for at in by_term[frozenset(term)]]
                except (FormulaError, KeyError):
                    raise OptionError(
                        f"{option} names {clip(entry)!r}, which is not a term of the formula.{suggestion(entry, names)}"
                    ) from None
            columns += found
        return np.unique(np.array(columns, dtype=int))


def _warn_of_stray_spaces(name: str, labels: Iterable[Any]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and (other := seen.setdefault(" ".join(label.split()), label)) != label:
            warnings.warn(
                f"{clip(name)} has the labels {other[:60]!r} and {label[:60]!r}, which differ only in their spaces, "
                "and are kept apart. If they mean the same, clean the column, for example with .str.strip().",
                MetaregWarning,
                stacklevel=5,
            )
            return


def read_request(
    formula: object,
    header: Any,
    task: object,
    *,
    intercept: str = "task",
    weights: object = None,
    folds: object = None,
    keep: tuple[str, ...] = (),
    sparse: bool = False,
    response: str | None = None,
) -> Request:
    """``header`` is the frame, or an empty one with its columns. ``folds`` counts only if it is a name.

    ``response`` is for a formula that is a right-hand side alone.
    """
    if isinstance(formula, pd.DataFrame):
        raise FormulaError('The formula comes first and the data second: fit_meta("y ~ .", data, task="time").')
    known = column_names(header)
    roles = Roles(
        _role(header, known, task, "task"),
        None if weights is None else _role(header, known, weights, "weights"),
        _role(header, known, folds, "folds") if isinstance(folds, str) else None,
    )
    parsed = parse_formula(formula, known, roles.columns, response)
    if parsed.response == roles.task:
        raise FormulaError(f"{clip(roles.task)!r} cannot be both the response and the task.")
    plain, others = [], dict.fromkeys([*factor_columns(parsed.response), *roles.columns])
    for term in parsed.terms:
        if len(term) == 1 and isinstance(term[0], str):
            plain.append(term[0])
        else:
            others.update((name, None) for factor in term for name in factor_columns(factor))
    used = {*plain, *others}
    columns = [
        label if isinstance(label, int | float | np.integer) else name
        for label, name in zip(header.columns.tolist(), known, strict=True)
        if name in used
    ]
    kind = Intercept(intercept) if parsed.intercept else Intercept.NONE
    return Request(parsed, roles, kind, keep, plain, list(others), pd.Index(columns, dtype=object), sparse)


def _role(header: pd.DataFrame, known: list[str], value: object, role: str) -> str:
    name = column_name(role, value)
    require_columns(header, known, [name], f"given as {role}")
    return name


def task_labels(table: Table, name: str) -> Labels:
    labels = table.labels(name)
    if labels.levels.dtype == object and len(set(labels.keys)) < len(labels.levels):
        twice = pd.Index(labels.keys).duplicated(keep=False)
        raise DataError(
            f"The task column {clip(name)!r} holds {listing(map(repr, labels.levels[twice]), 2)}, which look "
            "alike but differ in type. Convert the column to one type, for example with astype(str)."
        )
    return labels


def prepare(request: Request, data: pd.DataFrame, features: Any = None) -> tuple[Table, Design]:
    """The fit's own copy of the used columns, dropped rows included, and the design of the usable rows."""
    table = request.copy(data, features)
    labels = task_labels(table, request.roles.task)
    used, census = usable_rows(table, request.roles)
    require_rows(census, len(used))
    usable = table.only(used)
    sizes = np.bincount(labels.codes[used], minlength=len(labels.levels))
    census = replace(census, lost_tasks=tuple(key(label) for label in labels.levels[sizes == 0]))
    weight = float(row_weights(usable, request.roles.weights).sum())
    schema = request.schema(usable, labels.levels[sizes > 0], sizes[sizes > 0], weight, census)
    return table, make_design(schema, usable, (np.cumsum(sizes > 0) - 1)[labels.codes[used]])


def redesign(schema: Schema, table: Table) -> Design:
    """The design again, from a fit's copy of its rows."""
    return make_design(schema, table.only(usable_rows(table, schema.roles)[0]))
