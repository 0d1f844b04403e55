"""Checks on arguments. Each takes the argument's name and value, and gives the value in its plain type."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from metareg._runtime import Runner
from metareg._words import clip, listing
from metareg.errors import OptionError


def _refuse(name: str, wanted: str, value: object) -> OptionError:
    return OptionError(f"{name} must be {wanted}, not {clip(repr(value), 40)}.")


def _either(choices: Sequence[str], *first: str) -> str:
    return listing([*first, *(f'"{choice}"' for choice in choices)], 20, "or")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _refuse(name, _either(choices), value)
    return value


def positive(name: str, value: Any, rules: Sequence[str] = ()) -> Any:
    """A positive number as a float, or the name of one of the ``rules``."""
    if isinstance(value, str) and value in rules:
        return value
    if not _is_number(value) or value <= 0:
        raise _refuse(name, _either(rules, "a positive number"), value)
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not _is_number(value) or not 0 < value < 1:
        raise _refuse(name, "a number between 0 and 1", value)
    return float(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    if not _is_number(value) or not low <= value <= high:
        limits = f", {low:g} or more" if math.isinf(high) else f" from {low:g} to {high:g}"
        raise _refuse(name, f"a number{limits}" if math.isfinite(low) else "a number", value)
    return float(value)


def whole(name: str, value: Any, least: int) -> int:
    if not _is_number(value) or value != int(value) or value < least:
        raise _refuse(name, f"a whole number, {least} or more", value)
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, "True or False", value)
    return bool(value)


def column_name(name: str, value: Any) -> str:
    if not isinstance(value, str | int | np.integer) or isinstance(value, bool):
        raise OptionError(
            f"{name} must be the name of one column, not a {type(value).__name__}. "
            f'Put the values in the data, as in data.assign({name}=...), and pass {name}="{name}".'
        )
    return str(value)


def threads(name: str, value: Any) -> int:
    if value is None:  # as in joblib
        return 1
    if not _is_number(value) or value != int(value) or not (value == -1 or value >= 1):
        raise _refuse(name, "a number of threads, or -1 for one a core", value)
    return int(value)


def runner(n_jobs: Any, progress: Any) -> Runner:
    return Runner(threads("n_jobs", n_jobs), None if progress is None else flag("progress", progress))
