"""How large a design may be."""

from collections.abc import Iterator
from contextlib import contextmanager

from metareg._words import count, number
from metareg.errors import LimitError

MAX_CELLS = 1_000_000_000
_WAY_OUT = "Use fewer terms or levels, or give fit_meta or fit_mixed a Dask DataFrame."


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise LimitError(
            f"The design would be {_size(rows, columns)}, past the limit of {MAX_CELLS:,} cells. {_WAY_OUT}"
        )


def _size(rows: int, columns: int) -> str:
    return f"{count(rows, 'row')} by {count(columns, 'column')}"


@contextmanager
def within_memory(rows: int, columns: int) -> Iterator[None]:
    """Around work on a design of this size, for which the process may be allowed too little memory."""
    try:
        yield
    except MemoryError:
        gigabytes = number(8 * rows * columns / 1e9, 2)
        raise LimitError(
            f"Memory ran out. The design is {_size(rows, columns)}, or {gigabytes} GB, and a fit needs room for it "
            f"and its working arrays beside the data. {_WAY_OUT}"
        ) from None
