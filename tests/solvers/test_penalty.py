import cvxpy as cp
import numpy as np
import pytest

from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import GramLoss, RowLoss
from metareg.solvers.penalty import Block, Penalty, largest_lam, solve_penalised


def data(n, p, correlation=0.5, seed=0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    return X, X[:, :6] @ rng.normal(size=6) + rng.normal(size=n)


def as_gram(X, y):
    return GramLoss(X.T @ X / len(y), X.T @ y / len(y), y @ y / len(y))


def stated_objective(X, y, penalty, lam, w):
    n, ratio = len(y), penalty.l1_ratio
    factor = np.ones(X.shape[1]) if penalty.factor is None else penalty.factor
    plain, paid = np.ones(X.shape[1]), 0
    for block in penalty.blocks:
        plain[block.columns] = 0
        fitted = np.linalg.qr(X[:, block.columns] / np.sqrt(n), mode="r") @ w[block.columns]
        size = ratio * np.sqrt(len(block.columns)) * cp.norm(fitted) + (1 - ratio) / 2 * cp.sum_squares(fitted)
        paid += factor[block.columns[0]] * size
    paid += (plain * factor) @ (ratio * cp.abs(w) + (1 - ratio) / 2 * cp.square(w))
    return cp.sum_squares(y - X @ w) / (2 * n) + lam * paid


BLOCKS = (Block(np.arange(2, 5)), Block(np.array([7, 9, 20, 21])))


@pytest.mark.parametrize(("n", "p"), [(80, 25), (30, 160)])
@pytest.mark.parametrize(("uneven", "ratio", "blocks"), [(1, 1, ()), (1, 0.3, ()), (0, 1, BLOCKS), (1, 0.6, BLOCKS)])
def test_path_agrees_with_cvxpy(n, p, uneven, ratio, blocks):
    X, y = data(n, p)
    factor = np.exp(uneven * np.random.default_rng(1).normal(size=p) / 2)
    for block in blocks:
        factor[block.columns] = factor[block.columns[0]]
    penalty = Penalty(factor, ratio, blocks)
    lams = largest_lam(RowLoss(X, y), penalty) * np.array([1 + 1e-9, 0.99, 0.3, 0.1, 0.003])
    path = solve_penalised(RowLoss(X, y), penalty, lams, 1e-9)
    coef = path.dense(p)
    assert path.converged.all()
    assert not coef[0].any() and coef[1].any()
    assert np.allclose(coef, solve_penalised(as_gram(X, y), penalty, lams, 1e-9).dense(p), atol=1e-6)
    for i in (2, 4):
        best = cp.Problem(cp.Minimize(stated_objective(X, y, penalty, lams[i], cp.Variable(p)))).solve("CLARABEL")
        assert path.objective[i] == pytest.approx(best, rel=1e-6)
        assert path.objective[i] == pytest.approx(stated_objective(X, y, penalty, lams[i], coef[i]).value)


def test_the_plain_lasso_is_unchanged():
    loss, lams = RowLoss(*data(40, 90)), np.geomspace(1, 0.01, 20)
    assert np.array_equal(solve_penalised(loss, Penalty(), lams, 1e-7).coef, solve_lasso(loss, lams, 1e-7).coef)


def test_no_reference_level_changes_the_fit_of_an_interaction():
    rng = np.random.default_rng(2)
    level, x = rng.integers(4, size=90), rng.normal(1, size=(90, 1))
    y = x[:, 0] * (level == 2) + (level == 1) + rng.normal(size=90)
    penalty = Penalty(blocks=(Block(np.arange(1, 4)), Block(np.arange(4, 7), np.arange(4))))
    fitted = []
    for reference in (0, 2):
        dummies = np.delete(np.eye(4)[level], reference, axis=1)
        X = np.hstack([x, dummies, dummies * x])
        X -= X.mean(axis=0)
        path = solve_penalised(RowLoss(X, y - y.mean()), penalty, np.array([0.3, 0.1, 0.01]), 1e-10)
        fitted.append(path.dense(7) @ X.T)
    assert path.dense(7)[1].all()
    assert np.allclose(*fitted, atol=1e-7)


def test_exclusions_a_limit_and_a_block_of_dependent_columns():
    X, y = data(60, 200)
    X[:, 4] = X[:, 2] - X[:, 3]
    exclude = np.isin(np.arange(200), [0, 7])
    penalty, lams = Penalty(None, 0.9, BLOCKS), np.geomspace(2, 0.001, 60)
    path = solve_penalised(RowLoss(X, y), penalty, lams, 1e-8, max_active=15, exclude=exclude)
    assert path.converged.all() and len(path.lams) < 60
    assert not exclude[path.index].any()
    assert np.count_nonzero(path.coef[-1]) > 15 >= np.count_nonzero(path.coef[-2]) - 1
    nothing = solve_penalised(RowLoss(X, y), penalty, lams, 1e-8, exclude=np.ones(200, bool))
    assert nothing.converged.all() and not nothing.dense(200).any()
