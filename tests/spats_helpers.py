"""Tasks with known slopes, and SPATS's structures as cvxpy writes them."""

import cvxpy as cp
import numpy as np
import pandas as pd

import metareg as mr


def draw(coef, rows, noise=0.5, seed=0):
    """``rows`` rows for each column of ``coef``: one number, or one a task."""
    random = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(coef.shape[1]), rows)
    X = random.normal(size=(len(tasks), len(coef)))
    y = (X * coef.T[tasks]).sum(axis=1) + noise * random.normal(size=len(tasks))
    return pd.DataFrame(X).add_prefix("x").assign(task=tasks, y=y)


def in_blocks(p, blocks, size, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(p, blocks)).repeat(size, axis=1) + 0.3 * random.normal(size=(p, blocks * size))


def fit(data, formula="y ~ .", **options):
    return mr.fit_spats(formula, data, "task", **options)


def added(entries=0.0, columns=0.0):
    def penalty(omega, T):
        off = cp.multiply(1 - np.eye(T), omega)
        lengths = np.sqrt(T - 1) * cp.sum(cp.norm(off, axis=0))
        return cp.trace(omega) + entries * cp.sum(cp.abs(off)) + columns * lengths, []

    return penalty


def clustered(omega, T):
    return 0, [omega >> 0.1 * np.eye(T), omega << np.eye(T), cp.trace(omega) <= 0.1 * T + 0.9 * 2]


GIVEN = 0.6 ** np.abs(np.subtract.outer(range(6), range(6)))
STRUCTURES = {
    "sparse": ({"sparsity": 0.4}, added(entries=0.4)),
    "published": ({"sparsity": 1}, added(entries=1)),
    "outlier": ({"structure": "outlier", "sparsity": 0.3}, added(columns=0.3)),
    "combined": ({"structure": ["sparse", "outlier"], "sparsity": [0.2, 0.1]}, added(0.2, 0.1)),
    "trace": ({"structure": "trace"}, added()),
    "squared_trace": ({"structure": "squared_trace"}, lambda omega, T: (0, [cp.trace(omega) <= 1])),
    "cluster": ({"structure": "cluster", "clusters": 2}, clustered),
    "independent": ({"structure": "independent"}, lambda omega, T: (0, [omega == np.eye(T)])),
    "given": ({"structure": pd.DataFrame(GIVEN)[::-1]}, lambda omega, T: (0, [omega == GIVEN])),
}
