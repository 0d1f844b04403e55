"""Sparse regression for many small related groups. The names in ``__all__`` are public; modules are not."""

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
from metareg.models.meta import fit_meta
from metareg.models.paths import lasso_path
from metareg.studies.simulate import simulate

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
    "fit_meta",
    "lasso_path",
    "simulate",
]
