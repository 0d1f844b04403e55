"""What a family asks of its response, and responses given as ``cbind(successes, failures)``."""

import numpy as np
import pandas as pd

from metareg._types import Bools, Floats
from metareg._words import clip
from metareg.design.formula.evaluate import Evaluator, columns_in
from metareg.design.syntax import Node, parse_expression, spell
from metareg.design.table.columns import Table
from metareg.errors import DataError
from metareg.families import Family

# A count that went through arithmetic, such as rate × exposure, is this near to a whole number.
_WHOLE = 1e-7


def is_cbind(factor: object) -> bool:
    return isinstance(factor, Node) and factor.kind == "call" and factor.value == "cbind"


def _no_count(values: Floats) -> Bools:
    """Missing values pass."""
    with np.errstate(invalid="ignore"):
        return np.isinf(values) | (values < 0) | (np.abs(values - np.rint(values)) > _WHOLE * np.maximum(values, 1))


def _refuse(bad: Bools, values: Floats, name: str, rows: pd.Index, advice: str) -> None:
    at = np.flatnonzero(bad)
    if len(at):
        more = f" (and {len(at) - 1:,} more are like it)" if len(at) > 1 else ""
        raise DataError(f"{name} is {values[at[0]]:.10g} in row {clip(rows[at[0]])}{more}. {advice}")


def successes_and_trials(text: str, table: Table) -> tuple[Floats, Floats]:
    """Of the response ``cbind(successes, failures)``. A missing value stays NaN."""
    counts = []
    for node in parse_expression(text).children:
        values = Evaluator(table, dict.fromkeys(columns_in(node), True), {}).numbers(node)
        advice = "cbind() takes counts of successes and of failures, as in cbind(yes, total - yes)."
        _refuse(_no_count(values), values, clip(spell(node)), table.index, advice)
        counts.append(np.rint(values))
    return counts[0], counts[0] + counts[1]


def stated_trials(text: str, table: Table) -> Floats | None:
    """The total of ``cbind(yes, total - yes)``, which a row has before its outcome; None if it cannot be read."""
    successes, failures = parse_expression(text).children
    if failures.kind != "chain" or failures.value != ("-",) or failures.children[1] != successes:
        return None
    total = failures.children[0]
    columns = columns_in(total)
    if total.kind == "literal":
        values = np.full(len(table.index), total.value[0], dtype=float)
    elif columns and all(name in table.others for name in columns):
        values = Evaluator(table, dict.fromkeys(columns, True), {}).numbers(total)
    else:
        return None
    _refuse(_no_count(values), values, clip(spell(total)), table.index, "It counts a row's trials.")
    return np.rint(values)


def check_range(family: Family, y: Floats, name: str, rows: pd.Index, has_trials: bool) -> None:
    """Refuse a response that the ``family`` cannot give. Missing values pass."""
    name = clip(name)
    subject = f"The response {name}"
    if family.has_trials:
        advice = (
            'family="binomial" takes 0 and 1, or two labels. Compare with a value, as in '
            f"({name} == {np.nanmax(y, initial=1):g}) ~ ., or give counts as cbind(successes, failures) ~ ."
        )
        _refuse(family.impossible(y), y, subject, rows, advice)
        if not has_trials:
            advice = "A proportion needs its number of trials: name that column with weights=, or write cbind(yes, no)."
            _refuse((y > 0) & (y < 1), y, subject, rows, advice)
    else:
        bad = _no_count(y) if family.counts else family.impossible(y)
        _refuse(bad, y, subject, rows, f'family="{family.name}" takes {family.takes}.')
