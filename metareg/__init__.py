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
from metareg.models.each import fit_each
from metareg.models.group import fit_group
from metareg.models.group_path import group_path
from metareg.models.meta import fit_meta
from metareg.models.paths import lasso_path
from metareg.models.saving import load
from metareg.models.spats import fit_spats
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
