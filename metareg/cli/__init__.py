"""The ``metareg`` command."""

import os
import re
import sys
import warnings
from collections.abc import Sequence

from metareg.cli.arguments import parser
from metareg.errors import MetaregError, MetaregWarning


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parser().parse_args(argv)
        from metareg.cli import commands  # slow, so after --help, and where Ctrl-C is caught

        with warnings.catch_warnings():
            warnings.simplefilter("default", MetaregWarning)
            warnings.showwarning = lambda message, *where, **more: print(
                f"metareg: warning: {_in_flags(str(message))}", file=sys.stderr
            )
            commands.run(arguments)
    except KeyboardInterrupt:
        return _interrupted()
    except BrokenPipeError:
        return 141
    except MetaregError as error:
        return _fail(_in_flags(str(error)))
    except MemoryError:
        return _fail("Out of memory. Use fewer rows or terms, or give fit_meta a Dask DataFrame in Python.")
    except Exception as error:
        if _follows_ctrl_c(error):
            return _interrupted()
        if os.environ.get("METAREG_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error}. This is a bug in metareg; METAREG_DEBUG=1 shows where.")
    return 0


def _follows_ctrl_c(error: BaseException | None) -> bool:
    """An extension that is interrupted, as it loads or runs, reports an ImportError or a SystemError."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _in_flags(message: str) -> str:
    """Advice written for Python, as it is typed in a shell."""
    message = message.replace("fit.adapt(rows)", "metareg adapt")
    options = (
        "lam|level|intercept|holdout|method|penalty|type|family|errors|select|layer|task|noise|serial|slopes|adjust"
    )
    return re.sub(rf'\b({options})="(\w+)"', r"--\1 \2", message)


def _interrupted() -> int:
    print("metareg: interrupted", file=sys.stderr)
    return 130


def _fail(message: str) -> int:
    print(f"metareg: error: {message}", file=sys.stderr)
    return 1
