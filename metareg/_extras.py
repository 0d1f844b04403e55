"""Optional packages, each of which comes with one of setup.cfg's extras."""

import importlib
from typing import Any

from metareg.errors import MetaregError

EXTRA_OF = {"anndata": "anndata", "dask": "dask", "pyreadstat": "stats", "rdata": "stats", "sklearn": "sklearn"}


class MissingExtra(MetaregError, ImportError):
    """An optional package is needed, and is not installed."""


def require(module: str) -> Any:
    """The imported module, or an error that says how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install "metareg[{EXTRA_OF[package]}]"'
        raise MissingExtra(f"This needs {error.name or package}, which is not installed. Run: {command}") from None
