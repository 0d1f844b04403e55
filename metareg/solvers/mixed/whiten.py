"""Rows that are independent given the variances, on which generalised least squares is least squares."""

import numpy as np

from metareg._types import Floats, Ints
from metareg.solvers.mixed.kernels import readable, rotate_tasks, shrink_rows
from metareg.solvers.mixed.records import covariance_root
from metareg.solvers.mixed.search_kernels import whiten_heads
from metareg.solvers.mixed.sums import rows_by_task, starts_of, task_chunks


def whiten(columns: Floats, Z: Floats, tasks: Ints, weights: Floats | None, relative_covariance: Floats) -> Floats:
    """Multiply each task's rows by a root R_t of V_t⁻¹ = R_tᵀR_t, where V_t = W_t⁻¹ + Z_t Ψ Z_tᵀ.

    ``columns`` is (n, k) or (n,), and so is the result, in which the weights are used up. Rows stay with their task.
    With one random column the root is symmetric; with more, a row of the result mixes its task's rows. The root
    depends only on Z, the weights and Ψ, so columns may be whitened in separate calls.
    """
    if columns.ndim == 1:
        return whiten(columns[:, None], Z, tasks, weights, relative_covariance)[:, 0]
    root = covariance_root(relative_covariance)
    loaded = Z @ root[:, root.any(axis=0)]
    if loaded.shape[1] > 1:
        return _whiten_by_rotation(readable(columns), readable(loaded), tasks, weights)
    roots = np.ones(len(tasks)) if weights is None else np.sqrt(weights, dtype=float)
    z = loaded.sum(axis=1) * roots
    stretch = np.sqrt(1 + np.bincount(tasks, z * z))
    out = np.empty(columns.shape)
    # This is (1 − 1/stretch) / Σz², in a form that holds at Σz² = 0.
    shrink_rows(readable(columns), z, roots, readable(tasks, np.int64), 1 / (stretch * (1 + stretch)), out)
    return out


def whitened_products(columns: Floats, Z: Floats, tasks: Ints, weights: Floats, relative_covariance: Floats) -> Floats:
    """The cross-products of what ``whiten`` gives, from a few tasks at a time."""
    (order, starts), total = rows_by_task(tasks, 0), np.zeros((columns.shape[1],) * 2)
    for low, high in task_chunks(starts, columns.shape[1] // 2):
        rows = order[starts[low] : starts[high]]
        white = whiten(columns[rows], Z[rows], tasks[rows] - low, weights[rows], relative_covariance)
        total += white.T @ white
    return total


def _whiten_by_rotation(columns: Floats, loaded: Floats, tasks: Ints, weights: Floats | None) -> Floats:
    q, k = loaded.shape[1], columns.shape[1]
    order, row_starts = rows_by_task(tasks, 0)
    row_weights = readable(np.empty(0) if weights is None else weights)
    out = np.empty(columns.shape)
    for low, high in task_chunks(row_starts, k):
        rows = row_starts[low : high + 1]
        sizes = np.minimum(np.diff(rows), q)
        starts = starts_of(sizes)
        tails = np.empty((rows[-1] - rows[0], k))
        head_Z, heads = np.empty((starts[-1], q)), np.empty((starts[-1], k))
        rotate_tasks(loaded, columns, row_weights, order, rows, tails, head_Z, heads)
        whiten_heads(head_Z, head_Z, heads, starts, np.zeros(high - low), np.empty_like(head_Z), heads)
        tails[np.arange(starts[-1]) + np.repeat(rows[:-1] - rows[0] - starts[:-1], sizes)] = heads
        out[order[rows[0] : rows[-1]]] = tails
    return out
