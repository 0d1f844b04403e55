"""From a call's formula, frame and options to a Design."""

import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import column_name
from metareg._lazy import Deferred
from metareg._types import Ints
from metareg._words import clip, listing, suggestion
from metareg.design.arrays import Design, make_design, noise_columns
from metareg.design.formula.learn import learn_recipe
from metareg.design.formula.recipe import Recipe
from metareg.design.formula.response import is_cbind
from metareg.design.formula.terms import (
    Formula,
    Term,
    factor_columns,
    parse_formula,
    parse_terms,
    spell_factor,
    term_name,
)
from metareg.design.identifiable import remarks_on_random_part
from metareg.design.levels import Group, Levels, distinct_labels, nesting
from metareg.design.noise_coding import learn_noise
from metareg.design.remarks.findings import remarks_on_table
from metareg.design.schema import Census, Roles, Schema, prior_weights, require_rows, usable_rows
from metareg.design.table.columns import Table, column_at, column_names, copy_table, dtypes_at, require_columns
from metareg.design.table.frames import check_layer, column_labels
from metareg.design.table.values import Labels, key, may_hold_text
from metareg.errors import DataError, FormulaError, MetaregWarning, OptionError
from metareg.families import Family, get_family
from metareg.intercepts import Intercept

_MOST_UNUSED = 20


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
    noise: tuple[Term, ...] = ()
    """The terms of a noise formula."""

    @property
    def is_tied(self) -> bool:
        """As ``Schema.is_tied``."""
        return bool(self.roles.others or self.noise or self.roles.serial)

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
        recipe = learn_recipe(
            self.formula, sample, labels, self.intercept.present, n, numeric or {}, self.roles.groups, self.noise
        )
        recipe = _for_family(recipe, get_family(self.family))
        if not len(recipe.names) and not self.allow_empty:
            raise FormulaError(f"The formula {clip(self.formula.text)!r} leaves no predictor in these data.")
        removed = tuple(sorted(self.formula.named.difference(self.plain, self.others)))
        tasks = task_labels.rename(labels.get(self.roles.task, self.roles.task))
        keep = self.columns_of(recipe, self.keep)
        _warn_of_lookalikes(self.roles.task, tasks.tolist() if may_hold_text(tasks.dtype) else ())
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
    noise: str = "common",
    serial: object = None,
) -> Request:
    """``header`` is a table of any kind, or an empty one with its columns. ``folds`` counts only if it is a name.

    ``response`` is for a formula that is a right-hand side alone. ``allow_empty`` lets it have no predictor.
    """
    if isinstance(formula, pd.DataFrame):
        raise FormulaError('The formula comes first and the data second: fit_meta("y ~ .", data, task="time").')
    labels = column_labels(header)
    known = [str(label) for label in labels]
    check_layer(header, layer)
    given = {"weights": weights, "folds": folds if isinstance(folds, str) else None}
    named = {role: _role(header, known, value, role) for role, value in given.items() if value is not None}
    task = None if task is None else column_name("task", task)
    if task is not None and (":" not in task or task in known):
        _role(header, known, task, "task")
    parsed = parse_formula(formula, known, [*named.values(), *filter(None, [task])], response)
    trials, (first, *rest) = _trials(parsed, get_family(family)), _groups(task, parsed.groups, known)
    serial = None if serial is None else _role(header, known, serial, "serial")
    parts = first if len(first) > 1 else ()
    roles = Roles(":".join(first), named.get("weights"), named.get("folds"), trials, parts, tuple(rest), serial)
    for group in roles.groups:
        if parsed.response in group:
            role = "the task" if group == first else "a grouping"
            raise FormulaError(f"{clip(parsed.response)!r} cannot be both the response and {role}.")
    noise_terms = _noise_terms(noise, known, parsed)
    plain, others = [], dict.fromkeys([*factor_columns(parsed.response), *roles.columns, *filter(None, [serial])])
    others.update((name, None) for term in noise_terms for factor in term for name in factor_columns(factor))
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
    kind, index = (
        choose_intercept(parsed, intercept, family, bool(noise_terms or serial)),
        pd.Index(columns, dtype=object),
    )
    return Request(
        parsed, roles, kind, keep, plain, list(others), index, sparse, family, allow_empty, layer, noise_terms
    )


def choose_intercept(formula: Formula, option: str | None, family: str, own_noise: bool = False) -> Intercept:
    """``own_noise`` says that there is a noise formula or a serial correlation."""
    if own_noise and not get_family(family).linear:
        raise OptionError(
            f'A noise formula and serial are for family="gaussian": under "{family}" the mean sets the noise. '
            "The nearest is a random slope in time, or a second grouping."
        )
    if own_noise and option not in (None, "random"):
        raise OptionError(
            "A noise formula and serial are estimated with the variance between tasks, so they take "
            f'intercept="random" and not "{option}".'
        )
    if formula.bars and option not in (None, "random"):
        raise OptionError(
            f'A bar term makes the tasks\' effects random, which contradicts intercept="{option}". Leave one out.'
        )
    if not formula.intercept:
        return Intercept.NONE
    if option is None:
        return Intercept.RANDOM if formula.bars or own_noise or not get_family(family).linear else Intercept.TASK
    return Intercept(option)


def _groups(task: str | None, barred: list[Group], known: list[str]) -> list[Group]:
    """The task first. In ``a/b`` the task may be named as b. One that has no bar term has a random intercept."""
    if task is None:
        if not barred:
            raise OptionError(
                'Name the column that says which task a row belongs to: task="school", or + (1 | school) in the '
                "formula."
            )
        return barred
    named = [group for group in barred if ":".join(group) == task or set(group) == set(task.split(":"))]
    named += [group for group in barred if group[0] == task and group[1:] in barred]
    if not named and task not in known:
        raise OptionError(f"task names {clip(task)!r}, which is neither a column nor the grouping of a bar term.")
    first = named[0] if named else (task,)
    return [first, *(group for group in barred if group != first)]


def _noise_terms(noise: str, known: list[str], model: Formula) -> tuple[Term, ...]:
    if not noise.lstrip().startswith("~"):
        return ()
    parsed = parse_formula(noise, known, (), "")
    used = {name for term in parsed.terms for factor in term for name in factor_columns(factor)}
    if parsed.bars or parsed.offsets or not parsed.intercept or not used <= parsed.named:
        raise FormulaError(
            'A noise formula names its terms, as in "~ sex + log(dose)", and has no dot, bar term, offset or - 1. '
            'For a noise level for each task use noise="task", and for known precisions use weights.'
        )
    for name in used.intersection(factor_columns(model.response)):
        raise FormulaError(f"The noise formula cannot use the response {clip(name)!r}. Use what predicts it.")
    return parsed.terms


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


def prepare(request: Request, data: Any, features: Any = None) -> tuple[Table, Design]:
    """The fit's own copy of the used columns, dropped rows included, and the design of the usable rows."""
    table = request.copy(data, features)
    labels = distinct_labels(table, request.roles.groups[0])
    used, census = usable_rows(table, request.roles)
    require_rows(census, len(used))
    usable = table.only(used)
    sizes = np.bincount(labels.codes[used], minlength=len(labels.levels))
    levels, codes = labels.levels, labels.codes[used]
    if not sizes.all():
        census = replace(census, lost_tasks=tuple(key(label) for label in levels[sizes == 0]))
        levels, codes = levels[sizes > 0], (np.cumsum(sizes > 0) - 1)[codes]
    weight = float(prior_weights(usable, request.roles).sum())
    schema = request.schema(usable, levels, sizes[sizes > 0], weight, census)
    tasks = Labels(codes, schema.task_labels)
    if request.is_tied:
        schema = _with_ties(schema, usable, tasks)
    design = make_design(schema, usable, tasks.codes)
    urgent = remarks_on_random_part(design, np.arange(len(schema.names)) if request.allow_empty else schema.keep)
    for remark in urgent:
        warnings.warn(f"{remark.finding} {remark.advice}", MetaregWarning, stacklevel=3)
    surveyed = request.formula, schema.recipe, request.family, usable, tasks, design.X, design.y
    schema = replace(schema, remarks=Deferred(lambda: (*urgent, *remarks_on_table(*surveyed))))
    return table, replace(design, schema=schema, unused=_unused(data, request, used))


def _unused(data: Any, request: Request, used: Ints) -> dict[str, Any]:
    """Copies of the first few columns that could hold labels, and that the model does not read."""
    if not isinstance(data, pd.DataFrame) or data.shape[1] == len(request.columns):
        return {}
    read, names = {*request.plain, *request.others}, column_names(data)
    unread = dtypes_at(data, [at for at, name in enumerate(names) if name not in read])
    places = [at for at, dtype in unread.items() if dtype.kind in "OUiuM"]
    return {names[at]: column_at(data, at).array.take(used) for at in places[:_MOST_UNUSED]}


def _with_ties(schema: Schema, table: Table, tasks: Labels) -> Schema:
    """With the other groupings and the noise, as the usable rows have them."""
    roles, recipe, others, codes = schema.roles, schema.recipe, [], [tasks.codes]
    for group in roles.others:
        labels = distinct_labels(table, group)
        sizes = np.bincount(labels.codes, minlength=len(labels.levels))
        others.append(Levels(group, labels.levels[sizes > 0].rename(":".join(group)), sizes[sizes > 0]))
        codes.append(labels.codes)
        _warn_of_lookalikes(":".join(group), others[-1].labels.tolist() if may_hold_text(labels.levels.dtype) else ())
    noise = None
    if recipe.noise is not None or roles.serial is not None:
        names = pd.Index([]) if recipe.noise is None else recipe.noise.names[1:]
        noise = learn_noise(noise_columns(recipe, table), names, table, roles.serial, tasks)
    nested = nesting([":".join(group) for group in roles.groups], codes)
    return replace(schema, others=tuple(others), nesting=nested, noise=noise)


def redesign(schema: Schema, table: Table) -> Design:
    """The design again, from a fit's copy of its rows."""
    return make_design(schema, table.only(usable_rows(table, schema.roles)[0]))
