"""A guess at the support changes the work of a tall path, and never its solutions."""

import numpy as np
import pytest

from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.pilot import piloted_loss
from metareg.solvers.lasso.quadratic import GramLoss, RowLoss

LAMS = np.geomspace(1, 0.03, 12)


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (60_001, 70))
    X[:, 40] = X[:, 3]
    y = X[:, [3, 20, 69]] @ [1.0, -0.5, 0.3] + rng.normal(size=len(X))
    return X, y, solve_lasso(GramLoss(X.T @ X / len(y), X.T @ y / len(y), y @ y / len(y)), LAMS, 1e-9).dense(70)


def test_the_pilot_finds_a_clear_support(tall):
    X, y, coef = tall
    loss = piloted_loss(X, y, LAMS[-1])
    assert loss.guess.tolist() == [3, 20, 69]
    assert np.allclose(solve_lasso(loss, LAMS, 1e-9).dense(70), coef, rtol=0, atol=1e-11)


@pytest.mark.parametrize("guess", [[3], [0, 1], [3, 20, 50, 69]])
def test_a_wrong_guess_changes_nothing(tall, guess):
    X, y, coef = tall
    path = solve_lasso(RowLoss(X, y, np.array(guess)), LAMS, 1e-9)
    assert path.converged.all() and np.allclose(path.dense(70), coef, rtol=0, atol=1e-11)


@pytest.mark.parametrize("row", [0, 1, -1])
def test_a_bad_value_shows_whether_or_not_the_pilot_meets_it(tall, row):
    X = tall[0].copy()
    X[row, 7] = np.nan
    assert np.isnan(piloted_loss(X, tall[1], LAMS[-1]).xty[7])
