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

_SPARSE_COST = 5  # dense entries that can be read in the time of one sparse one, there and back
_COMMON = 0.03  # a column that this share of the rows use is quicker multiplied as a dense one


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
    weighs_tasks: bool = False
    """A task's loss is then divided by its number of rows, where its total weight would cancel the task's own."""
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
        products = _sparse_gram(*self.split) if self.is_sparse else inner_products(self.X, self.X)
        if self.centre is not None:
            products -= self.along_centre
            products -= self.along_centre[:, None]
        return products

    @derived
    def along_centre(self) -> Floats:
        """Centring takes this from each row and each column of the inner products."""
        assert self.centre is not None
        return self.X @ self.centre - self.centre @ self.centre / 2

    @derived
    def split(self) -> tuple[Any, Floats]:
        """A sparse X's columns that several rows use, the commonest first; and each row's squares in the others."""
        counts = np.bincount(self.X.indices, minlength=self.X.shape[1])
        shared = self.X[:, np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]]
        return shared, self.X.multiply(self.X) @ (counts == 1).astype(float)

    def kernel_times(self, vector: Floats) -> Floats:
        """The kernel times each task's part of a vector, (T, n)."""
        n, T = len(vector), self.n_tasks
        if not self.is_sparse or _SPARSE_COST * self.split[0].nnz * T > n * n:
            return np.array([vector[task] @ self.kernel[task] for task in self.slices])
        (shared, own), parts = self.split, np.zeros((n, T))
        parts[np.arange(n), self.tasks] = vector
        products = shared @ (shared.T @ parts) + own[:, None] * parts
        if self.centre is not None:
            products -= np.outer(self.along_centre, parts.sum(axis=0)) + self.along_centre @ parts
        return products.T

    def times(self, W: Floats) -> Floats:
        """The predictors times columns of coefficients."""
        return self.X @ W if self.centre is None else self.X @ W - self.centre @ W

    def combine(self, C: Floats) -> Floats:
        """The coefficients that columns of weights on the rows make."""
        return self.X.T @ C if self.centre is None else self.X.T @ C - np.outer(self.centre, C.sum(axis=0))

    def totals(self, weights: Floats) -> Floats:
        """What each task's weighted loss is divided by."""
        return self.by_task(np.sign(weights) if self.weighs_tasks else weights)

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


def _sparse_gram(shared: Any, own: Floats) -> Floats:
    """The inner products of the rows of ``Rows.split``."""
    n = len(own)
    width = min(np.count_nonzero(np.bincount(shared.indices) > _COMMON * n), n // 4)
    common, rare = shared[:, :width].toarray(), shared[:, width:]
    products = inner_products(rare, rare)
    for start in range(0, n, 256):
        checkpoint()
        products[start : start + 256] += common[start : start + 256] @ common.T
    products[np.diag_indices(n)] += own
    return products
