"""How a model is asked for: its checked options, and the record of the call."""

import json
import numbers
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from metareg._checks import column_name, flag, fraction, one_of, threads, whole
from metareg._runtime import Runner
from metareg._version import __version__
from metareg._words import clip
from metareg.design.prepare import Request, read_request
from metareg.errors import OptionError
from metareg.families import FAMILIES, Family
from metareg.intercepts import Intercept

CV_RULES = ("cv", "cv1se")


def option(default: Any, check: Callable[..., Any], **limits: Any) -> Any:
    """A field of a Spec. ``check(name, value, **limits)`` gives the value to hold; a default of None needs none."""
    return field(default=default, metadata={"check": partial(check, **limits)})


def _folds(name: str, value: Any) -> int | str:
    return value if isinstance(value, str) else whole("folds, if not a column's name,", value, 2)


def _noise(name: str, value: Any) -> str:
    if isinstance(value, str) and (value in ("common", "task") or value.lstrip().startswith("~")):
        return value
    raise OptionError(f'{name} must be "common", "task" or a formula such as "~ sex", not {clip(repr(value), 40)}.')


def _terms(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value if several else [value]))


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A fit function's options, under their public names. One that exists has been checked."""

    weights: str | None = option(None, column_name)
    family: str = option("gaussian", one_of, choices=list(FAMILIES))
    layer: str | None = option(None, column_name)
    noise: str = option("common", _noise)
    serial: str | None = option(None, column_name)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, each.metadata["check"](each.name, value))
        if self.noise == "task" and self.serial is not None:
            raise OptionError(
                'noise="task" measures each task\'s noise from rows that it takes to be independent, so it does not go '
                'with serial. The nearest is a noise formula, as in noise="~ C(task)" for up to 31 tasks.'
            )
        if self.noise == "task" and not self.distribution.linear:
            raise OptionError(
                f'noise="task" is for family="gaussian", and in family="{self.family}" the noise goes with the mean. '
                'Use noise="common".'
            )

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        """What these options ask of a table with the columns of ``header``."""
        return read_request(
            formula,
            header,
            task,
            weights=self.weights,
            family=self.family,
            layer=self.layer,
            noise=self.noise,
            serial=self.serial,
            **more,
        )

    def refuse_ties(self, request: Request, function: str) -> Request:
        """For a model that has no mixed model to put further groupings or a noise formula in."""
        if request.is_tied:
            raise OptionError(
                f'{function} takes one grouping, and noise="common" or "task". fit_meta and fit_mixed take several '
                "groupings and a noise formula; here a second grouping with few levels can be a factor: + C(name)."
            )
        return request

    @property
    def distribution(self) -> Family:
        return FAMILIES[self.family]

    @property
    def runner(self) -> Runner:
        return Runner()

    @property
    def on_one_thread(self) -> Self:
        """The same on one thread and with no bar, for a refit within a larger run."""
        return self


@dataclass(frozen=True, kw_only=True)
class PenalisedSpec(Spec):
    """The options of every model that has a λ."""

    intercept: str | None = option(None, one_of, choices=[kind.value for kind in Intercept])
    standardize: bool = option(True, flag)
    folds: int | str | None = option(None, _folds)
    keep: str | Sequence[str] = option((), _terms)
    tol: float = option(1e-6, fraction)
    seed: int = option(0, whole, least=0)
    n_jobs: int = option(1, threads)
    progress: bool | None = option(None, flag)

    takes_sparse: ClassVar[bool] = False

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        layout = {
            "intercept": self.intercept,
            "folds": self.folds,
            "keep": self.unpenalised,
            "sparse": self.takes_sparse,
        }
        return super().request(formula, header, task, **layout, **more)

    @property
    def runner(self) -> Runner:
        return Runner(self.n_jobs, self.progress)

    @property
    def on_one_thread(self) -> Self:
        return replace(self, n_jobs=1, progress=False)

    @property
    def unpenalised(self) -> tuple[str, ...]:
        return tuple(self.keep)

    def n_folds(self, default: int) -> int:
        return self.folds if isinstance(self.folds, int) else default


@cache
def software() -> str:
    from importlib.metadata import version

    return (
        f"metareg {__version__} (Python {platform.python_version()}, NumPy {np.__version__}, "
        f"pandas {pd.__version__}, Numba {version('numba')}, statsmodels {version('statsmodels')})"
    )


def spell_option(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(clip(value, 160), ensure_ascii=False)
    if isinstance(value, tuple):
        items = [spell_option(item) for item in value[:6]]
        return f"[{', '.join([*items, '...'] if len(value) > 6 else items)}]"
    if isinstance(value, dict):
        items = [f"{spell_option(key)}: {spell_option(item)}" for key, item in list(value.items())[:6]]
        return f"{{{', '.join([*items, '...'] if len(value) > 6 else items)}}}"
    if value is None or isinstance(value, numbers.Number):
        return repr(value)
    return f"<{type(value).__name__}>"


@dataclass(frozen=True)
class Call:
    """How a result was asked for. ``shown`` spells the options that bear on it and are not at their default."""

    function: str
    formula: str
    task: str
    shown: tuple[str, ...]
    software: str

    @classmethod
    def of(cls, function: Callable[..., Any], formula: str, task: str, options: dict[str, Any]) -> Self:
        shown = tuple(
            f"{name}={spell_option(options[name])}"
            for name, default in (function.__kwdefaults__ or {}).items()
            if options.get(name, default) is not default
            and name not in ("n_jobs", "progress")
            and spell_option(options[name]) != spell_option(default)
        )
        return cls(function.__name__, formula, task, shown, software())

    def __str__(self) -> str:
        arguments = [spell_option(self.formula), "data", f"task={spell_option(self.task)}", *self.shown]
        return f"{self.function}({', '.join(arguments)})"
