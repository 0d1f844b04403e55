"""The least-squares loss f(w) = yty/2 - xty·w + w'Gw/2, from sums or from rows; all are divided by n."""

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints


class GramLoss:
    """The loss from its sums: ``gram`` (p, p), ``xty`` (p,) and ``yty``. ``gram`` is only ever read."""

    def __init__(self, gram: Floats, xty: Floats, yty: float) -> None:
        self.gram = gram
        self.xty = np.asarray(xty, dtype=np.float64)
        self.yty = float(yty)

    def columns(self, index: Ints) -> Floats:
        """G[:, index]."""
        return self.gram[index].T

    def block(self, index: Ints) -> Floats:
        """G[index][:, index]."""
        return self.gram[np.ix_(index, index)]

    def subset(self) -> "GramSubset":
        return GramSubset(self)


class RowLoss:
    """The loss from rows ``X`` (n, p) and ``y`` (n,), with G = X'X/n never formed.

    X is reached only through ``take`` and ``correlate``, so a subclass can centre, weight or scale it
    implicitly. NaN and infinity in the data show in ``xty`` or ``yty``.
    """

    def __init__(self, X: Floats, y: Floats) -> None:
        self.X = X
        self.y = y
        self.n = len(y)
        with np.errstate(invalid="ignore", over="ignore"):
            self.xty: Floats = self.correlate(y[:, None])[:, 0] / self.n
            self.yty = float(y @ y) / self.n

    def take(self, index: Ints) -> Floats:
        """X[:, index], as a new array."""
        return self.X.take(index, axis=1) if self.X.flags.c_contiguous else self.X[:, index]

    def correlate(self, R: Floats) -> Floats:
        """X'R for R of shape (n, m)."""
        X, m = self.X, R.shape[1]
        if X.flags.c_contiguous and X.size >= 2**22 and X.shape[1] >= 32 and m <= min(12, 4096 // X.shape[1]):
            product = np.zeros((m, X.shape[1]))
            _add_thin_product(_read_only(R.T), _read_only(X), product)
            return product.T
        return (R.T @ X).T

    def columns(self, index: Ints) -> Floats:
        """G[:, index]."""
        return self.correlate(self.take(index)) / self.n

    def block(self, index: Ints) -> Floats:
        """G[index][:, index]."""
        taken = self.take(index)
        return taken.T @ taken / self.n

    def subset(self) -> "RowSubset":
        return RowSubset(self)


class GramSubset:
    """A growing list of m columns of a loss, with the two products that a working-set solver needs."""

    def __init__(self, loss: GramLoss) -> None:
        self.loss = loss
        self.index: Ints = np.empty(0, dtype=np.intp)

    def extend(self, new: Ints) -> Floats:
        """Append the columns ``new`` and return G[new][:, index]."""
        self.index = np.concatenate([self.index, new])
        return self.loss.gram[np.ix_(new, self.index)]

    def times(self, coef: Floats) -> Floats:
        """coef @ G[index], for ``coef`` of shape (L, m)."""
        used = np.flatnonzero(coef.any(axis=0))
        return coef[:, used] @ self.loss.gram[self.index[used]]


class RowSubset:
    """As ``GramSubset``, keeping the columns of X that it was given so that each is taken once."""

    def __init__(self, loss: RowLoss) -> None:
        self.loss = loss
        self.index: Ints = np.empty(0, dtype=np.intp)
        self.parts: list[Floats] = []

    def extend(self, new: Ints) -> Floats:
        self.index = np.concatenate([self.index, new])
        taken = self.loss.take(new)
        self.parts.append(taken)
        return np.hstack([taken.T @ part for part in self.parts]) / self.loss.n

    def times(self, coef: Floats) -> Floats:
        used = np.flatnonzero(coef.any(axis=0))
        edges = np.cumsum([part.shape[1] for part in self.parts])[:-1]
        # X is multiplied by the columns in use or by the fitted values, whichever are fewer.
        if 0 < len(used) < len(coef):
            masks = np.split(coef.any(axis=0), edges)
            picked = [part[:, mask] for part, mask in zip(self.parts, masks, strict=True)]
            right = picked[0] if len(picked) == 1 else np.hstack(picked)
            return coef[:, used] / self.loss.n @ self.loss.correlate(right).T
        fitted = np.zeros((len(coef), self.loss.n))
        for part, piece in zip(self.parts, np.split(coef / self.loss.n, edges, axis=1), strict=True):
            fitted += piece @ part.T
        return self.loss.correlate(fitted.T).T


Quadratic = GramLoss | RowLoss


def _read_only(array: Floats) -> Floats:
    view = np.ascontiguousarray(array, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@kernel
def _add_thin_product(A: Floats, X: Floats, product: Floats) -> None:
    """product += A @ X, for a tall X and a product that fits the first cache.

    Memory bounds this, and it delivers four distant runs of rows twice as fast as the one that BLAS reads.
    """
    n, p = X.shape
    q = n // 4
    for i in range(q):
        xa, xb, xc, xd = X[i], X[i + q], X[i + 2 * q], X[i + 3 * q]
        for k in range(len(A)):
            a, b, c, d = A[k, i], A[k, i + q], A[k, i + 2 * q], A[k, i + 3 * q]
            for j in range(p):
                product[k, j] += a * xa[j] + b * xb[j] + c * xc[j] + d * xd[j]
    for i in range(4 * q, n):
        for k in range(len(A)):
            for j in range(p):
                product[k, j] += A[k, i] * X[i, j]
