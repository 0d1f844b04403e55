"""Regressions that share their controls, against one refit each; and the Lasso that picks the controls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from metareg.inference.double_selection.kernels import scaled_lasso
from metareg.inference.double_selection.regressions import Controlled
from metareg.inference.refit import refit, share_df
from metareg.inference.task_rows import task_rows
from metareg.intercepts import Intercept


def unit_columns(n, p):
    X = np.random.default_rng(0).normal(size=(p, n))
    X[1:] += 0.8 * X[:-1]
    X -= X.mean(axis=1, keepdims=True)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


@pytest.mark.parametrize("tested", [[0], [5], [1, 6, 7]])
@pytest.mark.parametrize("controls", [[], [3, 4, 8, 9]])
def test_a_regression_equals_the_refit(tested, controls):
    sizes = np.array([1, 2, 3, 3, 8, 20, 5, 9, 14])
    tasks, X = np.repeat(np.arange(9), sizes), unit_columns(sizes.sum(), 11)
    shared = Controlled(X.copy(), np.ones(len(tasks)), np.append(0, sizes.cumsum()), np.array([0, 1, 2]))
    found, q = shared.regress(np.array(tested), np.array(controls, dtype=int)), len(tested)
    used = list(dict.fromkeys([*tested, 0, 1, 2, *controls]))
    peer = refit(task_rows(X[used].T, X[-1], tasks, np.ones(len(tasks)), 9), Intercept.COMMON, full=True)
    assert_allclose(found.estimate, peer.estimate[:q])
    assert_allclose(found.moves.T @ found.moves * 8 / 9, peer.covariance[:q, :q])
    assert not found.alone and found.rank == len(used) + 1
    if q == 1:
        assert share_df(found.concentration) == pytest.approx(peer.term_df[0])


def test_the_lasso_is_the_one_at_its_own_residual():
    X, allowed, n = unit_columns(200, 40), np.ones(40, dtype=bool), 200
    others, lam = np.delete(np.arange(40), 20), 0.15
    for _ in range(20):
        peer = Lasso(lam / n, fit_intercept=False, tol=1e-10).fit(X[others].T, X[20])
        lam = 0.15 * np.linalg.norm(X[20] - peer.predict(X[others].T))
    for gram in (X @ X.T, np.empty((0, 0))):
        found = set(scaled_lasso(X, gram, 20, allowed, 0.15, 30))
        assert set(others[abs(peer.coef_) > 0.005]) <= found and len(found) <= np.count_nonzero(peer.coef_) + 1
    assert len(scaled_lasso(X, gram, 20, allowed, 0.001, 10)) == 10
