"""Backward elimination within each of several supports."""

import numpy as np

from metareg._jit import kernel
from metareg._moments import definite_inverse
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints

LARGE = 200  # columns, past which matrix products beat the sweeps
_PANEL = 96
_TINY = np.finfo(float).tiny


@kernel
def _sweep(A: Floats, j: int, sign: float) -> None:
    """Beaton's symmetric sweep: +1 brings predictor j into the regression, -1 takes it out."""
    d = A[j, j]
    for a in range(len(A)):
        if a != j:
            ratio = A[a, j] / d
            for b in range(len(A)):
                A[a, b] -= ratio * A[j, b]
            A[a, j] = sign * ratio
    for b in range(len(A)):
        A[j, b] = A[b, j]
    A[j, j] = -1 / d


@kernel
def _eliminate(A: Floats, supports: Bools, inside: Bools, rss: Floats, places: Ints, start: int, stop: int) -> None:
    """A, swept on ``inside``, moves from support to support; each is then pruned on a copy."""
    m = len(inside)
    for s in range(start, stop):
        for j in range(m):
            if inside[j] and not supports[s, j]:
                _sweep(A, j, -1.0)
                inside[j] = False
        for j in range(m):
            if supports[s, j] and not inside[j] and A[j, j] > 1e-10:
                _sweep(A, j, 1.0)
                inside[j] = True
        left = np.empty(m + 1, dtype=np.int64)
        k = 0
        for j in range(m):
            if inside[j]:
                k += 1
                left[k] = j
        left[0] = m
        B = np.empty((k + 1, k + 1))
        for a in range(k + 1):
            for b in range(k + 1):
                B[a, b] = A[left[a], left[b]]
        # Row 0 is the response; the weakest predictor is moved to row k, which is then let go.
        while True:
            rss[s, k] = B[0, 0]
            if k == 0:
                break
            weakest = 1
            for a in range(2, k + 1):
                if B[0, a] ** 2 / -B[a, a] < B[0, weakest] ** 2 / -B[weakest, weakest]:
                    weakest = a
            places[s, left[weakest]] = k
            left[weakest] = left[k]
            for a in range(k + 1):
                B[a, weakest], B[a, k] = B[a, k], B[a, weakest]
            for b in range(k + 1):
                B[weakest, b], B[k, b] = B[k, b], B[weakest, b]
            for a in range(k):
                ratio = B[a, k] / B[k, k]
                for b in range(k):
                    B[a, b] -= ratio * B[k, b]
            k -= 1


def eliminate(gram: Floats, xty: Floats, yty: float, supports: Bools) -> tuple[Floats, Ints]:
    """Refit each of the ``supports`` (L, m) by least squares and drop its weakest predictor, again and again.

    Returns the share of ``yty`` left at each size, (L, m + 1) and infinite past the support's rank, and
    each predictor's place (L, m): the set of size k is the predictors with a place from 1 to k.
    """
    m = len(xty)
    A = np.empty((m + 1, m + 1))
    A[:m, :m], A[:m, m], A[m, :m], A[m, m] = gram, xty, xty, yty
    length = np.sqrt(np.maximum(np.diag(A), _TINY))
    A /= np.outer(length, length)
    rss, places = np.full((len(supports), m + 1), np.inf), np.zeros(supports.shape, dtype=np.int64)
    large = supports.sum(axis=1) > LARGE
    for s in np.flatnonzero(large):
        _eliminate_large(A, np.flatnonzero(supports[s]), rss[s], places[s])
    if large.any():  # the sweeps cost the square of all the columns that they carry
        small, used = np.flatnonzero(~large), np.flatnonzero(supports[~large].any(axis=0))
        found = eliminate(gram[np.ix_(used, used)], xty[used], yty, supports[np.ix_(small, used)])
        rss[small, : len(used) + 1], places[np.ix_(small, used)] = found
        return rss, places
    supports, inside = np.ascontiguousarray(supports), np.zeros(m, dtype=bool)
    step = max(1, 300_000_000 // (m + 1) ** 3)
    for start in range(0, len(supports), step):
        checkpoint()
        _eliminate(A, supports, inside, rss, places, start, min(start + step, len(supports)))
    return rss, places


def _eliminate_large(A: Floats, support: Ints, rss: Floats, places: Ints) -> None:
    """For one of the Lasso's supports, whose columns are independent. The inverse is updated a panel at a time."""
    inverse = definite_inverse(A[support][:, support] + 1e-13 * np.eye(len(support)))
    coef = inverse @ A[support, -1]
    left = 1 - coef @ A[support, -1]
    while k := len(support):
        checkpoint()
        updates, gone = np.empty((min(k, _PANEL), k)), np.zeros(k, dtype=bool)
        variance = inverse.diagonal().copy()
        for done in range(len(updates)):
            rss[k - done] = left
            j = int(np.argmin(np.where(gone, np.inf, coef**2 / np.maximum(variance, _TINY))))
            column = inverse[j] - updates[:done, j] @ updates[:done]
            updates[done], places[support[j]], gone[j] = column / np.sqrt(column[j]), k - done, True
            left += coef[j] ** 2 / column[j]
            coef -= column * (coef[j] / column[j])
            variance -= updates[done] ** 2
        stay = np.flatnonzero(~gone)
        support, coef, updates, inverse = support[stay], coef[stay], updates[:, stay], inverse[stay].take(stay, axis=1)
        inverse -= updates.T @ updates
    rss[0] = 1.0
