"""Leaving out a task or a row, against fitting again without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from metareg.inference.influence import Influence, suspect_rows


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_moves_equal_refits(correlation):
    random = np.random.default_rng(0)
    tasks = np.repeat(np.arange(30), random.integers(2, 7, 30))
    n = len(tasks)
    X, y = np.column_stack([np.ones(n), random.normal(size=(n, 2)) * [1e-3, 1e3]]), random.standard_t(3, n)
    X[40, 1], y[40] = 6e-3, 12
    covariance = (1 - correlation) * np.eye(n) + correlation * (tasks[:, None] == tasks)
    root = np.linalg.inv(np.linalg.cholesky(covariance))

    def refit(kept):
        weighted = np.linalg.solve(covariance[np.ix_(kept, kept)], X[kept])
        return np.linalg.solve(weighted.T @ X[kept], weighted.T @ y[kept])[1:]

    influence = Influence(root @ X, root @ y, 2)
    by_task, by_row = influence.of_tasks(tasks), influence.of_rows(suspect_rows(X, y), root.__matmul__)
    assert (by_task.at[0], by_row.at[0]) == (tasks[40], 40)
    assert_allclose(by_task.without, [refit(tasks != task) for task in by_task.at], rtol=1e-6)
    assert_allclose(by_row.without, [refit(np.arange(n) != row) for row in by_row.at], rtol=1e-6)


def test_a_slope_that_one_task_informs_has_no_value_without_it():
    random, tasks = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    X = random.normal(size=(200, 2))
    X[tasks != 7, 1] = 0
    found = Influence(X, random.normal(size=200), 2).of_tasks(tasks)
    assert np.isnan(found.without).sum() == 1 and np.isnan(found.without[found.at == 7, 1]).all()
