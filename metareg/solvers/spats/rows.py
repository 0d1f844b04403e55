"""The rows of a SPATS problem."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from metareg._lazy import derived
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families import Family, Gaussian
from metareg.intercepts import Intercept


@dataclass(frozen=True, eq=False)
class Rows:
    """n rows sorted by task; every task from 0 to T − 1 has one at least.

    ``X`` is n by p, dense or SciPy CSR; with ``is_kernel`` it is the n by n kernel matrix. ``keep`` is n by q.
    """

    X: Any
    y: Floats
    tasks: Ints
    weights: Floats
    keep: Floats
    intercept: Intercept = Intercept.TASK
    is_kernel: bool = False
    centre: Floats | None = None
    """To be taken from each row of a sparse ``X``."""
    family: Family = field(default_factory=Gaussian)
    offset: Floats | None = None
    """Under square loss it is already out of ``y``."""
    mean_weight: float = 1.0
    """What turns ``weights`` into the caller's, which for a binomial response count trials."""
    stiffness: float = np.inf
    """The penalty on the square of a random level, in units of the loss of a row of weight 1."""
    known: dict[str, Any] = field(default_factory=dict)
    """What follows from ``X`` alone, and so is shared by copies with another response or stiffness."""

    @cached_property
    def starts(self) -> Ints:
        return np.concatenate([[0], np.cumsum(np.bincount(self.tasks))])

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.starts)]

    @property
    def n_tasks(self) -> int:
        return len(self.starts) - 1

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    @derived
    def kernel(self) -> Floats:
        if self.is_kernel:
            return self.X
        products = inner_products(self.X, self.X)
        if self.centre is not None:
            along = self.X @ self.centre - self.centre @ self.centre / 2
            products -= along
            products -= along[:, None]
        return products

    def times(self, W: Floats) -> Floats:
        """The predictors times columns of coefficients."""
        return self.X @ W if self.centre is None else self.X @ W - self.centre @ W

    def combine(self, C: Floats) -> Floats:
        """The coefficients that columns of weights on the rows make."""
        return self.X.T @ C if self.centre is None else self.X.T @ C - np.outer(self.centre, C.sum(axis=0))

    def by_task(self, values: Floats) -> Floats:
        """Sums over each task's rows."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)


def inner_products(left: Any, right: Any) -> Floats:
    """left @ right.T as a dense matrix, in strips: a sparse product takes more memory than its dense form."""
    dense = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    other = right.T if dense else right.T.tocsr()
    out = np.empty((left.shape[0], right.shape[0]))
    for start in range(0, len(out), 256):
        checkpoint()
        strip = left[start : start + 256] @ other
        out[start : start + 256] = strip if dense else strip.toarray()
    return out
