"""Sparse regression for many small related groups. The names in ``__all__`` are public; modules are not."""

from metareg import _runtime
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
from metareg.results.each import fit_each
from metareg.results.group import fit_group
from metareg.results.load import load
from metareg.results.meta import fit_meta
from metareg.results.paths import group_path, lasso_path
from metareg.results.spats import fit_spats
from metareg.studies.compare import compare
from metareg.studies.plan import plan
from metareg.studies.simulate import simulate

_runtime.announce_compiling()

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
    "fit_spats",
    "group_path",
    "lasso_path",
    "load",
    "plan",
    "simulate",
]
