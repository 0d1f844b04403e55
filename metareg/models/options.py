"""Checks on arguments, and the record of a call."""

import json
import math
import numbers
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numba
import numpy as np
import pandas as pd

from metareg._runtime import Runner
from metareg._version import __version__
from metareg._words import clip, listing
from metareg.design.prepare import Request, read_request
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
        raise _refuse(name, "a number" + limits * math.isfinite(low), value)
    return float(value)


def whole(name: str, value: Any, least: int) -> int:
    if not _is_number(value) or value != int(value) or value < least:
        raise _refuse(name, f"a whole number, {least} or more", value)
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, "True or False", value)
    return bool(value)


def runner(n_jobs: Any, progress: Any) -> Runner:
    if not _is_number(n_jobs) or n_jobs != int(n_jobs) or not (n_jobs == -1 or n_jobs >= 1):
        raise _refuse("n_jobs", "a number of threads, or -1 for one a core", n_jobs)
    return Runner(int(n_jobs), None if progress is None else flag("progress", progress))


@cache
def software() -> str:
    from importlib.metadata import version

    return (
        f"metareg {__version__} (Python {platform.python_version()}, NumPy {np.__version__}, "
        f"pandas {pd.__version__}, Numba {numba.__version__}, statsmodels {version('statsmodels')})"
    )


def spell_option(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(clip(value, 160), ensure_ascii=False)
    if isinstance(value, tuple):
        return f"[{', '.join([*map(spell_option, value[:6]), *['...'] * (len(value) > 6)])}]"
    if value is None or isinstance(value, numbers.Number):
        return repr(value)
    return f"<{type(value).__name__}>"


@dataclass(frozen=True)
class Call:
    """How a fit was asked for. ``options`` holds every keyword, checked; ``shown`` those not at their default."""

    function: str
    formula: str
    task: str
    options: dict[str, Any]
    shown: tuple[str, ...]
    software: str

    def __str__(self) -> str:
        arguments = [spell_option(self.formula), "data", f"task={spell_option(self.task)}"]
        arguments += [f"{name}={spell_option(self.options[name])}" for name in self.shown]
        return f"{self.function}({', '.join(arguments)})"

    @property
    def runner(self) -> Runner:
        return Runner(self.options["n_jobs"], self.options["progress"])


def read_call(
    function: Callable[..., Any], formula: Any, header: Any, task: Any, *, sparse: bool = False, **options: Any
) -> tuple[Call, Request]:
    """Check the options that every fit function has. The caller has checked its own."""
    run = runner(options["n_jobs"], options["progress"])
    folds = options["folds"]
    options |= {
        "intercept": one_of("intercept", options["intercept"], ("task", "common", "none")),
        "standardize": flag("standardize", options["standardize"]),
        "folds": (
            folds if folds is None or isinstance(folds, str) else whole("folds, if not a column's name,", folds, 2)
        ),
        "tol": fraction("tol", options["tol"]),
        "seed": whole("seed", options["seed"], 0),
        "n_jobs": run.n_jobs,
        "progress": run.progress,
    }
    layout = {name: options[name] for name in ("intercept", "weights", "folds", "keep")}
    request = read_request(formula, header, task, sparse=sparse, **layout)
    options |= {"weights": request.roles.weights, "keep": tuple(map(str, request.keep))}
    defaults = function.__kwdefaults__ or {}
    shown = tuple(
        name
        for name, value in options.items()
        if name not in ("n_jobs", "progress") and spell_option(value) != spell_option(defaults.get(name))
    )
    return Call(function.__name__, formula, request.roles.task, options, shown, software()), request
