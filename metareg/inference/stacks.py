"""Tasks of one size side by side, so that one call of NumPy serves them all."""

from collections.abc import Iterator

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Ints


def stacks(tasks: Ints, most_rows: int, least_size: int = 1) -> Iterator[tuple[Ints, Ints]]:
    """Tasks of one size, with their rows (tasks, size). A stack has about ``most_rows``, or one task."""
    order, sizes = np.argsort(tasks, kind="stable"), np.bincount(tasks)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes >= least_size]):
        same = np.flatnonzero(sizes == size)
        for part in np.array_split(same, min(len(same), -(-len(same) * size // most_rows))):
            checkpoint()
            yield part, order[starts[part, None] + np.arange(size)]
