"""From a call's formula, frame and options to a Design."""

import unicodedata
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
from metareg.design.formula.learn import learn_recipe
from metareg.design.formula.recipe import Recipe
from metareg.design.formula.response import is_cbind
from metareg.design.formula.terms import (
    Formula,
    factor_columns,
    parse_formula,
    parse_terms,
    second_group,
    spell_factor,
    term_name,
)
from metareg.design.remarks.findings import remarks_on_table
from metareg.design.schema import Census, Roles, Schema, prior_weights, require_rows, usable_rows
from metareg.design.table.columns import Table, copy_table, require_columns
from metareg.design.table.frames import check_layer, column_labels
from metareg.design.table.values import Labels, holds_plain_numbers, key
from metareg.errors import DataError, FormulaError, MetaregWarning, OptionError
from metareg.families import Family, get_family
from metareg.intercepts import Intercept


@dataclass(frozen=True, eq=False)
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
    family: str = "gaussian"
    allow_empty: bool = False
    layer: str | None = None

    def copy(self, data: Any, features: Any = None) -> Table:
        return copy_table(data, self.plain, self.others, sparse=self.sparse, features=features, layer=self.layer)

    def schema(
        self,
        sample: Table,
        task_labels: pd.Index,
        sizes: Ints,
        weight: float,
        census: Census,
        numeric: dict[str, bool] | None = None,
    ) -> Schema:
        """Learn the design from ``sample``: usable rows, among them every level of every variable."""
        n = int(sizes.sum())
        labels = {str(label): label for label in self.columns.tolist() if not isinstance(label, str)}
        recipe = learn_recipe(self.formula, sample, labels, self.intercept.present, n, numeric or {})
        recipe = _for_family(recipe, get_family(self.family))
        if not len(recipe.names) and not self.allow_empty:
            raise FormulaError(f"The formula {clip(self.formula.text)!r} leaves no predictor in these data.")
        removed = tuple(sorted(self.formula.named.difference(self.plain, self.others)))
        tasks = task_labels.rename(labels.get(self.roles.task, self.roles.task))
        keep = self.columns_of(recipe, self.keep)
        _warn_of_lookalikes(self.roles.task, () if holds_plain_numbers(tasks.dtype) else tasks)
        for variable in recipe.variables:
            _warn_of_lookalikes(variable.text, variable.levels or ())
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
            family=self.family,
            layer=self.layer,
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


def _for_family(recipe: Recipe, family: Family) -> Recipe:
    """Counts and proportions that happen to take two values are not classes."""
    if family.linear or recipe.classes is None or (family.has_trials and recipe.class_values == (0, 1)):
        return recipe
    if recipe.response.levels:
        raise DataError(
            f"The response {clip(recipe.response_name)} holds the labels {listing(recipe.response.levels)}, and "
            f'family="{family.name}" takes {"counts" if family.counts else "numbers"}. Use family="binomial".'
        )
    return replace(recipe, classes=None)


def _warn_of_lookalikes(name: str, labels: Iterable[Any]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and (other := seen.setdefault(_skeleton(label), label)) != label:
            if other.split() == label.split():
                how, cure = "their spaces", ".str.strip()"
            elif other.casefold().split() == label.casefold().split():
                how, cure = "upper and lower case", ".str.strip().str.lower()"
            else:
                how, cure = "characters that look alike or are invisible", ".replace(old, new)"
            warnings.warn(
                f"{clip(name)} has the labels {other[:60]!r} and {label[:60]!r}, which differ only in {how}, "
                f"and are kept apart. If they mean the same, clean the column, for example with {cure}.",
                MetaregWarning,
                stacklevel=5,
            )
            return


def _skeleton(label: str) -> str:
    if not label.isascii():
        label = "".join(c for c in unicodedata.normalize("NFKC", label) if unicodedata.category(c) != "Cf")
    return " ".join(label.casefold().split())


def read_request(
    formula: object,
    header: Any,
    task: object = None,
    *,
    intercept: str | None = None,
    family: str = "gaussian",
    weights: object = None,
    folds: object = None,
    keep: tuple[str, ...] = (),
    sparse: bool = False,
    response: str | None = None,
    allow_empty: bool = False,
    layer: str | None = None,
) -> Request:
    """``header`` is a table of any kind, or an empty one with its columns. ``folds`` counts only if it is a name.

    ``response`` is for a formula that is a right-hand side alone. ``allow_empty`` lets it have no predictor.
    """
    if isinstance(formula, pd.DataFrame):
        raise FormulaError('The formula comes first and the data second: fit_meta("y ~ .", data, task="time").')
    labels = column_labels(header)
    known = [str(label) for label in labels]
    check_layer(header, layer)
    given = {"task": task, "weights": weights, "folds": folds if isinstance(folds, str) else None}
    named = {role: _role(header, known, value, role) for role, value in given.items() if value is not None}
    parsed = parse_formula(formula, known, named.values(), response)
    trials = _trials(parsed, get_family(family))
    roles = Roles(_task(named.get("task"), parsed.group), named.get("weights"), named.get("folds"), trials)
    if parsed.response == roles.task:
        raise FormulaError(f"{clip(roles.task)!r} cannot be both the response and the task.")
    plain, others = [], dict.fromkeys([*factor_columns(parsed.response), *roles.columns])
    others.update((name, None) for factor in parsed.extras for name in factor_columns(factor))
    for term in parsed.terms:
        if len(term) == 1 and isinstance(term[0], str):
            plain.append(term[0])
        else:
            others.update((name, None) for factor in term for name in factor_columns(factor))
    used = {*plain, *others}
    columns = [
        label if isinstance(label, int | float | np.integer) else name
        for label, name in zip(labels, known, strict=True)
        if name in used
    ]
    kind, index = choose_intercept(parsed, intercept, family), pd.Index(columns, dtype=object)
    return Request(parsed, roles, kind, keep, plain, list(others), index, sparse, family, allow_empty, layer)


def choose_intercept(formula: Formula, option: str | None, family: str) -> Intercept:
    if formula.bars and option not in (None, "random"):
        raise OptionError(
            f'A bar term makes the tasks\' effects random, which contradicts intercept="{option}". Leave one out.'
        )
    if not formula.intercept:
        return Intercept.NONE
    if option is None:
        return Intercept.RANDOM if formula.bars or not get_family(family).linear else Intercept.TASK
    return Intercept(option)


def _task(given: str | None, group: str | None) -> str:
    if given is not None and group not in (None, given):
        raise second_group(given, str(group))
    name = group if given is None else given
    if name is None:
        raise OptionError(
            'Name the column that says which task a row belongs to: task="school", or + (1 | school) in the formula.'
        )
    return name


def _trials(formula: Formula, family: Family) -> str | None:
    if not is_cbind(formula.response):
        return None
    if not family.has_trials:
        raise FormulaError(
            'cbind(successes, failures) is a response for family="binomial". For several responses use fit_each.'
        )
    return spell_factor(formula.response)


def _role(header: Any, known: list[str], value: object, role: str) -> str:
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


def prepare(request: Request, data: Any, features: Any = None) -> tuple[Table, Design]:
    """The fit's own copy of the used columns, dropped rows included, and the design of the usable rows."""
    table = request.copy(data, features)
    labels = task_labels(table, request.roles.task)
    used, census = usable_rows(table, request.roles)
    require_rows(census, len(used))
    usable = table.only(used)
    sizes = np.bincount(labels.codes[used], minlength=len(labels.levels))
    census = replace(census, lost_tasks=tuple(key(label) for label in labels.levels[sizes == 0]))
    weight = float(prior_weights(usable, request.roles).sum())
    schema = request.schema(usable, labels.levels[sizes > 0], sizes[sizes > 0], weight, census)
    design = make_design(schema, usable, (np.cumsum(sizes > 0) - 1)[labels.codes[used]])
    tasks = Labels(design.tasks, schema.task_labels)
    remarks = remarks_on_table(request.formula, schema.recipe, request.family, usable, tasks, design.X, design.y)
    return table, replace(design, schema=replace(schema, remarks=remarks))


def redesign(schema: Schema, table: Table) -> Design:
    """The design again, from a fit's copy of its rows."""
    return make_design(schema, table.only(usable_rows(table, schema.roles)[0]))
