"""Sparse regression for many small related groups. The names in ``__all__`` are public; modules are not."""

import importlib
from typing import TYPE_CHECKING, Any

from metareg._habits import function_hint
from metareg._version import __version__
from metareg.errors import (
    ConvergenceWarning,
    DataError,
    FileError,
    FormulaError,
    LimitError,
    MetaregError,
    MetaregWarning,
    OptionError,
)

if TYPE_CHECKING:
    from metareg.results.each import fit_each
    from metareg.results.group import fit_group
    from metareg.results.load import load
    from metareg.results.meta import fit_meta
    from metareg.results.mixed import fit_mixed
    from metareg.results.paths import group_path, lasso_path
    from metareg.results.spats import fit_spats
    from metareg.results.table import table
    from metareg.studies.compare import compare
    from metareg.studies.plan import plan
    from metareg.studies.simulate import simulate

# Each function loads on first use, so that a script pays only for its own model and the command starts at once.
_HOMES = {
    "compare": "studies.compare",
    "fit_each": "results.each",
    "fit_group": "results.group",
    "fit_meta": "results.meta",
    "fit_mixed": "results.mixed",
    "fit_spats": "results.spats",
    "group_path": "results.paths",
    "lasso_path": "results.paths",
    "load": "results.load",
    "plan": "studies.plan",
    "simulate": "studies.simulate",
    "table": "results.table",
}

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "FileError",
    "FormulaError",
    "LimitError",
    "MetaregError",
    "MetaregWarning",
    "OptionError",
    "__version__",
    "compare",
    "fit_each",
    "fit_group",
    "fit_meta",
    "fit_mixed",
    "fit_spats",
    "group_path",
    "lasso_path",
    "load",
    "plan",
    "simulate",
    "table",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metareg' has no attribute {name!r}.{function_hint(name)}")
    return getattr(importlib.import_module(f"metareg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
