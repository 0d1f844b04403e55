"""A table that arrives in parts: what to note of each, and the schema of the whole from those notes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Ints
from metareg._words import clip
from metareg.design.evaluate import FACTORS, Evaluator
from metareg.design.formula import factor_columns, spell_factor
from metareg.design.prepare import Request, task_labels
from metareg.design.recipe import MAX_LEVELS
from metareg.design.schema import Census, Schema, prior_weights, require_rows, usable_rows
from metareg.design.syntax import Node, parse_expression, quote, walk
from metareg.design.table import Table, copy_table
from metareg.design.transforms import TRANSFORMS
from metareg.design.values import Labels, holds_plain_numbers, key
from metareg.errors import LimitError, OptionError


@dataclass(frozen=True)
class Scan:
    census: Census
    weight: float
    tasks: pd.Series
    """One label for each of the part's tasks."""
    sizes: Ints
    sample: pd.DataFrame
    """Usable rows that show every level in the part."""


def _calls(request: Request) -> list[Node]:
    factors = dict.fromkeys([request.formula.response, *(f for term in request.formula.terms for f in term)])
    return [node for f in factors if not isinstance(f, str) for node in walk(f) if node.kind == "call"]


def refuse_learnt_transforms(request: Request) -> None:
    for call in _calls(request):
        if call.value in TRANSFORMS:
            raise OptionError(
                f"{call.value}() learns from all the rows, which a Dask DataFrame never has together. "
                "Compute that term as a column of the data."
            )


def scan(part: pd.DataFrame, request: Request) -> Scan:
    table = request.copy(part)
    labels = task_labels(table, request.roles.task)
    used, census = usable_rows(table, request.roles)
    sizes = np.bincount(labels.codes[used], minlength=len(labels.levels))
    usable = table.only(used)
    weight = float(prior_weights(usable, request.roles).sum())
    sample = part.iloc[used[_showing_levels(usable, request)] if len(used) else []].copy()
    return Scan(census, weight, pd.Series(labels.levels, name=request.roles.task), sizes, sample)


def _showing_levels(table: Table, request: Request) -> Ints:
    evaluator = Evaluator(table, {}, {})
    read = {name for term in request.formula.terms for f in term for name in factor_columns(f)} - set(table.names)
    read.update(factor_columns(request.formula.response))
    varied: dict[str, Any] = {
        quote(name): table.labels(name)
        for name in table.others
        if name == request.roles.folds or (name in read and not holds_plain_numbers(table.others[name].dtype))
    }
    varied |= {spell_factor(call): evaluator.variable(call) for call in _calls(request) if call.value in FACTORS}
    rows = []
    for name, labels in varied.items():
        if len(labels.levels) > MAX_LEVELS:
            raise LimitError(
                f"{clip(name)} has over {MAX_LEVELS:,} different values that are not of a numeric type. "
                f"Convert it with astype(float), or leave it out with . - {clip(name)}."
            )
        rows.append(np.unique(labels.codes, return_index=True)[1])
    # Three values of the response show whether it has only two.
    response = evaluator.variable(parse_expression(spell_factor(request.formula.response)))
    rows.append(np.unique(response.codes if isinstance(response, Labels) else response, return_index=True)[1][:3])
    return np.unique(np.concatenate(rows))


def join_scans(scans: Sequence[Scan], request: Request, concat: Callable[[list[Any]], Any]) -> tuple[Schema, Table]:
    """The schema, and rows that show every level. ``concat`` must unite categoricals' categories."""
    name = request.roles.task
    labels = task_labels(copy_table(concat([scan.tasks.to_frame() for scan in scans]), [], [name]), name)
    sizes = np.bincount(labels.codes, np.concatenate([scan.sizes for scan in scans])).astype(int)
    census = Census(
        sum(scan.census.given for scan in scans),
        dict(sum((Counter(scan.census.missing) for scan in scans), Counter())),
        sum(scan.census.zero_weight for scan in scans),
        tuple(key(label) for label in labels.levels[sizes == 0]),
    )
    require_rows(census, int(sizes.sum()))
    sample = request.copy(concat([scan.sample for scan in scans if len(scan.sample)]))
    weight = sum(scan.weight for scan in scans)
    return request.schema(sample, labels.levels[sizes > 0], sizes[sizes > 0], weight, census), sample
