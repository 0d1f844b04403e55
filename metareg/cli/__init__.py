"""The ``metareg`` command."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from metareg.cli import commands
from metareg.cli.arguments import parser
from metareg.errors import MetaregError, MetaregWarning


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", MetaregWarning)
            warnings.showwarning = lambda message, *where, **more: print(
                f"metareg: warning: {message}", file=sys.stderr
            )
            commands.run(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        print("metareg: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on exit
        return 141
    except MetaregError as error:
        return _fail(_in_flags(str(error)))
    except MemoryError:
        return _fail("Out of memory. Use fewer rows or terms, or give fit_meta a Dask DataFrame in Python.")
    except Exception as error:
        if os.environ.get("METAREG_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error}. This is a bug in metareg; METAREG_DEBUG=1 shows where.")
    return 0


def _in_flags(message: str) -> str:
    """Advice written for Python, as it is typed in a shell."""
    message = message.replace("fit.adapt(rows)", "metareg adapt")
    return re.sub(r'\b(lam|level|intercept|holdout|method|penalty|type)="(\w+)"', r"--\1 \2", message)


def _fail(message: str) -> int:
    print(f"metareg: error: {message}", file=sys.stderr)
    return 1
