"""The least-squares loss f(w) = yty/2 - xty·w + w'Gw/2, from sums or from rows; all are divided by n."""

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints

_NONE: Ints = np.empty(0, dtype=np.intp)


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

    For a ``guess`` at the support, ``guessed`` = G[guess] is formed from X itself, in the same pass as ``xty``.
    """

    guess: Ints = _NONE

    def __init__(self, X: Floats, y: Floats, guess: Ints | None = None) -> None:
        self.X = X
        self.y = y
        self.n = len(y)
        with np.errstate(invalid="ignore", over="ignore"):
            if guess is None:
                self.xty: Floats = self.correlate(y[:, None])[:, 0] / self.n
            else:
                product = _thin_product(y[None], guess, X) / self.n
                self.guess, self.xty, self.guessed = guess, product[0], product[1:]
            self.yty = float(y @ y) / self.n

    def take(self, index: Ints) -> Floats:
        """X[:, index], as a new array."""
        return self.X.take(index, axis=1) if self.X.flags.c_contiguous else self.X[:, index]

    def correlate(self, R: Floats) -> Floats:
        """X'R for R of shape (n, m)."""
        X, m = self.X, R.shape[1]
        if m <= thin_limit(X):
            return _thin_product(R.T, _NONE, X).T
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
        if not self.parts and len(new) and np.array_equal(self.index, self.loss.guess):
            return self.loss.guessed[-len(new) :, self.index]
        self.parts.append(self.loss.take(new if self.parts else self.index))
        taken = self.parts[-1][:, -len(new) :]
        return np.hstack([taken.T @ part for part in self.parts]) / self.loss.n

    def times(self, coef: Floats) -> Floats:
        if not self.parts and len(self.index):
            return coef @ self.loss.guessed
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


def thin_limit(X: Floats) -> int:
    """The most rows of a product with X that fit the first cache and leave memory the limit. 0 unless X is tall."""
    tall = X.flags.c_contiguous and X.size >= 2**22 and X.shape[1] >= 32
    return min(20, 4096 // X.shape[1]) if tall else 0


def _thin_product(A: Floats, columns: Ints, X: Floats) -> Floats:
    """A @ X over X[:, columns].T @ X."""
    count = len(A) + len(columns)
    product = np.zeros((count + 1, X.shape[1]))
    _add_thin_product(_read_only(A), columns.astype(np.intp), _read_only(X), product)
    return product[:count]


def _read_only(array: Floats) -> Floats:
    view = np.ascontiguousarray(array, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@kernel
def _add_thin_product(A: Floats, columns: Ints, X: Floats, product: Floats) -> None:
    """Add ``_thin_product`` to all but the last row of ``product``, which is scratch.

    Memory bounds this, and it delivers four distant runs of rows twice as fast as the one that BLAS reads.
    """
    n, p = X.shape
    q, count = (n + 3) // 4, len(product) - 1
    left = np.zeros((count + 1, 4))
    for i in range(q):
        for run in range(4):
            row = i + run * q
            for k in range(len(A)):
                left[k, run] = A[k, row] if row < n else 0.0
            for k in range(len(columns)):
                left[len(A) + k, run] = X[row, columns[k]] if row < n else 0.0
        ia, ib, ic, id = i, i + q, i + 2 * q, min(i + 3 * q, n - 1)
        for k in range(0, count, 2):
            a, b, c, d = left[k, 0], left[k, 1], left[k, 2], left[k, 3]
            e, f, g, h = left[k + 1, 0], left[k + 1, 1], left[k + 1, 2], left[k + 1, 3]
            for j in range(p):
                xa, xb, xc, xd = X[ia, j], X[ib, j], X[ic, j], X[id, j]
                product[k, j] += a * xa + b * xb + c * xc + d * xd
                product[k + 1, j] += e * xa + f * xb + g * xc + h * xd
