"""A table that arrives in parts: what to note of each, and the schema of the whole from those notes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.design.formula.evaluate import FACTORS, Evaluator
from metareg.design.formula.learn import MAX_LEVELS
from metareg.design.formula.response import is_cbind, successes_and_trials
from metareg.design.formula.terms import Factor, factor_columns, spell_factor
from metareg.design.formula.transforms import TRANSFORMS
from metareg.design.levels import distinct_labels
from metareg.design.prepare import Request
from metareg.design.remarks.findings import remarks_on_parts
from metareg.design.remarks.survey import Numbers, Survey, survey
from metareg.design.schema import Census, Schema, prior_weights, require_rows, usable_rows
from metareg.design.syntax import Node, parse_expression, quote, walk
from metareg.design.table.columns import Table, copy_table
from metareg.design.table.values import Labels, holds_plain_numbers, key, means_numbers
from metareg.errors import LimitError, OptionError


@dataclass(frozen=True, eq=False)
class Scan:
    census: Census
    weight: float
    tasks: pd.Series
    """One label for each of the part's tasks."""
    sizes: Ints
    sample: pd.DataFrame
    """Usable rows that show every level in the part."""
    texts: dict[str, pd.Series]
    """For each column that may be numbers or categories, how often each of its values occurs."""
    survey: Survey | None
    """None if no row is usable."""


def _factors(request: Request) -> list[Factor]:
    formula = request.formula
    return list(dict.fromkeys([formula.response, *(f for term in formula.terms for f in term), *formula.extras]))


def _calls(request: Request) -> list[Node]:
    return [node for f in _factors(request) if not isinstance(f, str) for node in walk(f) if node.kind == "call"]


def _read_as_values(node: Node) -> set[str]:
    """The columns whose type decides their meaning, which those in ``C(x)`` are not."""
    if node.kind == "column":
        return {node.value}
    if node.kind == "call" and node.value in FACTORS:
        return set().union(*(_read_as_values(first) for first in node.children[:1] if first.kind != "column"))
    return set().union(*map(_read_as_values, node.children))


def _has_given_breaks(call: Node) -> bool:
    named = [child.children[0] for child in call.children if child.kind == "keyword" and child.value == "breaks"]
    return call.value == "cut" and any(node.kind == "list" for node in named or call.children[1:2])


def refuse_learnt_transforms(request: Request) -> None:
    for call in _calls(request):
        if call.value in TRANSFORMS and not _has_given_breaks(call):
            raise OptionError(
                f"{call.value}() learns from all the rows, which a Dask DataFrame never has together. "
                "Compute that term as a column of the data."
            )


def scan(part: pd.DataFrame, request: Request) -> Scan:
    table = request.copy(part)
    labels = distinct_labels(table, request.roles.groups[0])
    used, census = usable_rows(table, request.roles)
    sizes = np.bincount(labels.codes[used], minlength=len(labels.levels))
    usable = table.only(used)
    weight = float(prior_weights(usable, request.roles).sum())
    tasks = pd.Series(labels.levels, name=request.roles.task)
    if not len(used):
        return Scan(census, weight, tasks, sizes, part.iloc[:0].copy(), {}, None)
    y = _response(usable, request)
    sample = part.iloc[used[_showing_levels(usable, request, y)]].copy()
    return Scan(census, weight, tasks, sizes, sample, _texts(usable, request), _survey(usable, request, y))


def _response(table: Table, request: Request) -> Floats:
    """As numbers. Labels have this part's own codes."""
    text = spell_factor(request.formula.response)
    if is_cbind(request.formula.response):
        return np.divide(*successes_and_trials(text, table))
    y = Evaluator(table, {}, {}).variable(parse_expression(text))
    return y.codes.astype(float) if isinstance(y, Labels) else y


def _survey(table: Table, request: Request, y: Floats) -> Survey:
    read = _values_read(request)
    others = {
        name: values.to_numpy(float)
        for name, values in table.others.items()
        if name in read and name not in table.names and holds_plain_numbers(values.dtype)
    }
    with np.errstate(all="ignore"):  # an infinity is refused later, by its row
        return survey(Numbers(table, others), table.block, table.names, y)


def _values_read(request: Request) -> set[str]:
    return set().union(*({f} if isinstance(f, str) else _read_as_values(f) for f in _factors(request)))


def _texts(table: Table, request: Request) -> dict[str, pd.Series]:
    read = _values_read(request)
    return {
        name: values.value_counts(sort=False)
        for name, values in table.others.items()
        if name in read and not holds_plain_numbers(values.dtype) and not isinstance(values.dtype, pd.CategoricalDtype)
    }


def _showing_levels(table: Table, request: Request, y: Floats) -> Ints:
    evaluator = Evaluator(table, {}, {})
    read = {name for factor in _factors(request) for name in factor_columns(factor)}
    varied: dict[str, Any] = {
        quote(name): table.labels(name)
        for name in table.others
        if name == request.roles.folds or (name in read and not holds_plain_numbers(table.others[name].dtype))
    }
    made = {spell_factor(c): evaluator.variable(c) for c in _calls(request) if c.value in (*FACTORS, "cut")}
    varied |= {name: value for name, value in made.items() if isinstance(value, Labels)}
    rows = []
    for name, labels in varied.items():
        if len(labels.levels) > MAX_LEVELS:
            raise LimitError(
                f"{clip(name)} has over {MAX_LEVELS:,} different values that are not of a numeric type. "
                f"Convert it with astype(float), or leave it out with . - {clip(name)}."
            )
        rows.append(np.unique(labels.codes, return_index=True)[1])
    # Three values of the response show whether it has only two.
    rows.append(np.unique(y, return_index=True)[1][:3])
    return np.unique(np.concatenate(rows))


def _with_shared_categories(frames: list[pd.DataFrame], header: pd.DataFrame | None) -> list[pd.DataFrame]:
    """Categories are sorted where their order would follow the rows or the partitioning.

    That is where the parts differ in them, and where the ``header`` declares none, as of a file that Polars wrote.
    """
    dtypes = {}
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            found = [frame[name].cat.categories for frame in frames if len(frame)]
            declared = None if header is None else header.dtypes.get(name)
            undeclared = isinstance(declared, pd.CategoricalDtype) and not len(declared.categories)
            if (undeclared and not dtype.ordered) or not all(categories.equals(found[0]) for categories in found):
                dtypes[name] = pd.CategoricalDtype(pd.Categorical(found[0].append(found[1:])).categories)
    return [frame.astype(dict.fromkeys(dtypes, object)).astype(dtypes) for frame in frames] if dtypes else frames


def _which_are_numbers(scans: Sequence[Scan]) -> dict[str, bool]:
    numeric = {}
    for name in dict.fromkeys(name for scan in scans for name in scan.texts):
        times = pd.concat([scan.texts[name] for scan in scans if name in scan.texts])
        numeric[name] = means_numbers(times.index, name, times.to_numpy(int))
    return numeric


def join_scans(
    scans: Sequence[Scan], request: Request, concat: Callable[[list[Any]], Any], header: pd.DataFrame | None = None
) -> tuple[Schema, Table]:
    """The schema, and rows that show every level. ``concat`` must unite categoricals' categories."""
    name = request.roles.task
    tasks = concat(_with_shared_categories([scan.tasks.to_frame() for scan in scans], header))
    labels = distinct_labels(copy_table(tasks, [], [name]), (name,))
    sizes = np.bincount(labels.codes, np.concatenate([scan.sizes for scan in scans])).astype(int)
    census = Census(
        sum(scan.census.given for scan in scans),
        dict(sum((Counter(scan.census.missing) for scan in scans), Counter())),
        sum(scan.census.zero_weight for scan in scans),
        tuple(key(label) for label in labels.levels[sizes == 0]),
    )
    require_rows(census, int(sizes.sum()))
    samples = [scan.sample for scan in scans if len(scan.sample)]
    sample = request.copy(concat(_with_shared_categories(samples, header)))
    weight = sum(scan.weight for scan in scans)
    numeric = _which_are_numbers([scan for scan in scans if len(scan.sample)])
    schema = request.schema(sample, labels.levels[sizes > 0], sizes[sizes > 0], weight, census, numeric)
    surveys = [scan.survey for scan in scans if scan.survey is not None]
    remarks = remarks_on_parts(
        request.formula, schema.recipe, request.family, surveys, schema.task_labels, schema.sizes
    )
    return replace(schema, remarks=remarks), sample
