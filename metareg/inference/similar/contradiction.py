"""Whether what a model leaves of some tasks' rows still follows their predictors."""

from typing import Any

import numpy as np

from metareg._moments import CHUNK_CELLS
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.inference.similar.evidence import log_total, ridge_evidence
from metareg.inference.stacks import stacks

_LEAST_ROWS, _MOST_ROWS = 8, 300
# The Bayes factor for a pattern in the residuals, and the most of their variance that the pattern may leave.
_ODDS, _LEFT = 100.0, 0.85
_FALSE_ALARM = 0.01


def _tamed(values: Floats) -> Floats:
    """Centred and scaled down each column of a stack, and cut at three SDs, so that no one row makes a pattern."""
    for _ in range(2):
        size = np.abs(values).max(axis=1, keepdims=True)
        values = values - values.mean(axis=1, keepdims=True)
        sd = np.sqrt((values**2).mean(axis=1, keepdims=True))
        values = np.clip(values / np.where(sd > 1e-10 * size, sd, np.inf), -3, 3)
    return values - values.mean(axis=1, keepdims=True)


def patterned(X: Any, residuals: Floats, tasks: Ints, used: Ints) -> Bools:
    """For each task, whether a ridge of its ``residuals`` on X clearly explains a good part of them.

    The model may have fitted its own columns ``used`` closely, which would hide the others' work. So where there are
    rows enough, the others are also tried once those are taken out.
    """
    found = np.zeros(tasks.max() + 1, dtype=bool)
    for some, at in stacks(tasks, max(CHUNK_CELLS // max(X.shape[1], 1), 1), _LEAST_ROWS):
        at = at[:, :: -(-at.shape[1] // _MOST_ROWS)]
        rows, df = X[at.ravel()], at.shape[1] - 1
        if not isinstance(rows, np.ndarray):
            rows, used = rows[:, np.unique(rows.indices)].toarray(), used[:0]
        if not rows.shape[1]:
            continue
        rows = rows.reshape(*at.shape, -1)
        Z, e = _tamed(np.where(np.isnan(rows).any(axis=1, keepdims=True), 0, rows)), _tamed(residuals[at])
        found[some] = _explained(Z, e, df, _ODDS * len(found))
        if 0 < len(used) < min(Z.shape[2], df - _LEAST_ROWS):
            basis, both = np.linalg.qr(Z[..., used])[0], np.dstack([np.delete(Z, used, axis=2), e])
            both -= basis @ (basis.transpose(0, 2, 1) @ both)
            found[some] |= _explained(both[..., :-1], both[..., -1], df - len(used), _ODDS * len(found))
    return found


def _explained(Z: Floats, e: Floats, df: int, odds: float) -> Bools:
    if Z.shape[2] >= Z.shape[1]:
        values, vectors = np.linalg.eigh(Z @ Z.transpose(0, 2, 1))
    else:
        vectors, values, _ = np.linalg.svd(Z, full_matrices=False)
        values = values**2
    total, values = (e**2).sum(axis=1), np.where(values > 1e-9, values, 0)
    evidence, noise = ridge_evidence(values, np.einsum("mi,mir->mr", e, vectors) ** 2, total, df)
    clear = log_total(evidence[:, 1:]) - np.log(evidence.shape[1] - 1) > np.log(odds)
    return clear & (noise[np.arange(len(e)), evidence.argmax(axis=1)] * df < _LEFT * total)


def varying_slopes(X: Floats, residuals: Floats, weights: Floats, tasks: Ints) -> Ints:
    """The columns whose correlation with the ``residuals`` within tasks is too large for chance, whatever its sign.

    The clearest come first. Under chance a squared correlation on d degrees of freedom is Beta(1/2, (d - 1)/2), and
    d times their sum is referred to the χ² with its mean and variance.
    """
    from scipy.sparse import csr_matrix
    from scipy.special import chdtrc, ndtri

    n, sizes = len(tasks), np.bincount(tasks)
    by_task, df = csr_matrix((np.ones(n), (tasks, np.arange(n)))), np.maximum(sizes - 1.0, 1)[:, None]
    root, weight = np.sqrt(weights)[:, None], np.bincount(tasks, weights)[:, None]

    def centred(columns: Floats) -> Floats:
        return (columns - (by_task @ (columns * root**2) / weight)[tasks]) * root

    # Normal scores of the residuals within each task keep one wild row from making a correlation.
    e = centred(residuals[:, None])[:, 0]
    order, scores = np.lexsort((e, tasks)), np.empty(n)
    scores[order] = ndtri((np.arange(n) - np.repeat(np.cumsum(sizes) - sizes, sizes) + 0.5) / np.repeat(sizes, sizes))
    ties = np.unique(np.column_stack([tasks, e]), axis=0, return_inverse=True)[1].ravel()
    e = (np.bincount(ties, scores) / np.bincount(ties))[ties, None]
    p_values = []
    for start in range(0, X.shape[1], step := max(1, CHUNK_CELLS // n)):
        checkpoint()
        raw = X[:, start : start + step]
        x = centred(raw)
        squares, size = by_task @ x**2, by_task @ e**2
        used = (squares > 1e-20 * (by_task @ (raw * root) ** 2)) & (size > 1e-9) & (df > 1)
        total = (used * df * (by_task @ (x * e)) ** 2 / np.where(used, squares * size, 1)).sum(axis=0)
        mean, variance = (np.maximum((used * each).sum(axis=0), 1e-9) for each in (1.0, 2 * (df - 1) / (df + 2)))
        p_values.append(np.where(used.any(axis=0), chdtrc(2 * mean**2 / variance, 2 * total * mean / variance), 1.0))
    found = np.concatenate([*p_values, np.empty(0)])
    order = np.argsort(found, kind="stable")
    return order[found[order] * len(found) < _FALSE_ALARM]
