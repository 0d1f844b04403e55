import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import lasso_path

from metareg.solvers.lasso import kernels as lasso_kernels
from metareg.solvers.lasso import path as lasso
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import GramLoss, RowLoss


def from_sums(X, y):
    gram = X.T @ X / len(y)
    gram.flags.writeable = False
    return GramLoss(gram, X.T @ y / len(y), y @ y / len(y))


both_losses = pytest.mark.parametrize("make_loss", [RowLoss, from_sums])


def draw(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X, X[:, :5].sum(axis=1) + rng.normal(size=n)


def grid(X, y, least=0.01, length=30):
    return np.abs(X.T @ y).max() / len(y) * np.geomspace(1, least, length)


def objectives(X, y, lams, coef):
    return ((y - coef @ X.T) ** 2).mean(axis=1) / 2 + lams * np.abs(coef).sum(axis=1)


def gaps(X, y, lams, coef):
    """Relative duality gaps from the rows, by the textbook's formula."""
    residual = y - coef @ X.T
    dual_point = residual / np.maximum(1, np.abs(residual @ X).max(axis=1) / len(y) / lams)[:, None]
    dual = (y @ y - ((y - dual_point) ** 2).sum(axis=1)) / (2 * len(y))
    return (objectives(X, y, lams, coef) - dual) / (y @ y / (2 * len(y)))


def solve_and_check(make_loss, X, y, lams, tol=1e-12):
    path = solve_lasso(make_loss(X, y), lams, tol)
    coef = path.dense(X.shape[1])
    assert path.converged.all()
    assert gaps(X, y, lams, coef).max() <= tol
    np.testing.assert_allclose(path.objective, objectives(X, y, lams, coef), atol=1e-12 * (y @ y), rtol=0)
    return coef


@both_losses
@pytest.mark.parametrize(("n", "p"), [(50, 1), (50, 44), (400, 300), (40, 600)])
def test_agrees_with_scikit_learn(make_loss, n, p):
    X, y = draw(n, p)
    lams = grid(X, y)
    expected = lasso_path(X, y, alphas=lams, tol=1e-13, max_iter=10**6)[1].T
    coef = solve_and_check(make_loss, X, y, lams)
    np.testing.assert_allclose(coef, expected, atol=1e-7)
    np.testing.assert_array_equal(coef[1:] != 0, expected[1:] != 0)
    assert not coef[0].any()


def test_result_depends_on_neither_route_nor_tolerance():
    X, y = draw(80, 500)
    lams = grid(X, y)
    path = solve_lasso(RowLoss(X, y), lams, 1e-3)
    np.testing.assert_array_equal(path.index, np.flatnonzero(path.dense(500).any(axis=0)))
    alone = solve_lasso(from_sums(X, y), lams[-1:], 1e-12)
    np.testing.assert_allclose(alone.dense(500)[0], path.dense(500)[-1], atol=1e-11)


@both_losses
def test_one_tiny_lam_with_more_columns_than_rows(make_loss):
    X = np.random.default_rng(0).normal(size=(30, 60))
    path = solve_lasso(make_loss(X, X[:, 0] - X[:, 1]), np.array([1e-5]), 1e-12)
    assert path.converged.all()
    assert path.objective[0] == pytest.approx(2e-5, rel=1e-4)


@both_losses
@pytest.mark.parametrize("p", [20, 400])
def test_first_of_equal_columns_takes_the_weight(make_loss, p):
    X, y = draw(60, p)
    lams = grid(X, y)
    coef = solve_and_check(make_loss, np.hstack([np.zeros((60, 1)), X, -X, X]), y, lams)
    assert not coef[:, 0].any()
    assert not coef[:, p + 1 :].any()
    np.testing.assert_allclose(coef[:, 1 : p + 1], solve_and_check(make_loss, X, y, lams), atol=1e-10)


@both_losses
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["dummies", "low rank", "signs", "wide"])
def test_dependent_columns_give_an_independent_support(make_loss, kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "dummies":
        X = np.hstack([np.eye(levels)[rng.integers(levels, size=90)] for levels in (2, 3, 4, 4, 6)])
        X -= X.mean(axis=0)
    elif kind == "low rank":
        X = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 300))
    elif kind == "signs":
        X = rng.choice([-1.0, 1.0], size=(8, 300))
    else:
        X = rng.normal(size=(25, 500))
    y = X[:, :4].sum(axis=1) + rng.normal(size=len(X))
    for row in solve_and_check(make_loss, X, y, grid(X, y, least=1e-5), tol=1e-11)[1:]:
        assert np.linalg.matrix_rank(X[:, row != 0]) == np.count_nonzero(row)


@both_losses
def test_columns_of_very_different_size(make_loss):
    Z, y = draw(100, 13)
    scale = 10.0 ** np.arange(-6, 7)
    lams = np.geomspace(1e6, 1e-9, 16)
    path = solve_lasso(make_loss(Z * scale, y), lams, 1e-12)
    assert path.converged.all()
    # On Z this is a Lasso with penalties lam / scale, whose optimality conditions are well scaled.
    coef, bound = path.dense(13) * scale, lams[:, None] / scale
    pull = (y - coef @ Z.T) @ Z / 100
    assert coef[-1].all()
    assert (np.abs(pull) <= bound + 1e-12).all()
    np.testing.assert_allclose(pull[coef != 0], (bound * np.sign(coef))[coef != 0], atol=1e-12, rtol=0)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-30, 1.0), (1e30, 1e-20), (1.0, 1e40)])
def test_units_do_not_matter(x_unit, y_unit):
    X, y = draw(50, 400)
    lams = grid(X, y)
    coef = solve_and_check(RowLoss, X * x_unit, y * y_unit, lams * x_unit * y_unit)
    np.testing.assert_allclose(coef * x_unit / y_unit, solve_and_check(RowLoss, X, y, lams), atol=1e-10)


@both_losses
@pytest.mark.parametrize("p", [0, 3, 400])
def test_nothing_to_fit(make_loss, p):
    X, y = draw(20, p)
    for loss in make_loss(X, 0 * y), make_loss(0 * X, y):
        path = solve_lasso(loss, np.array([1.0, 1e-9]), 1e-12)
        assert path.coef.shape == (2, 0)
        assert path.converged.all()
        np.testing.assert_allclose(path.objective, loss.yty / 2)
    assert solve_lasso(make_loss(X, y), np.array([]), 1e-6).dense(p).shape == (0, p)


@both_losses
@pytest.mark.parametrize("p", [40, 500])
def test_max_active_ends_the_path_after_the_first_larger_support(make_loss, p):
    X, y = draw(60, p)
    lams = grid(X, y)
    full = solve_and_check(make_loss, X, y, lams)
    length = np.argmax(np.count_nonzero(full, axis=1) > 12) + 1
    path = solve_lasso(make_loss(X, y), lams, 1e-12, max_active=12)
    assert 1 < length < len(lams)
    np.testing.assert_array_equal(path.lams, lams[:length])
    np.testing.assert_allclose(path.dense(p), full[:length], atol=1e-11)


@both_losses
@pytest.mark.parametrize("p", [40, 500])
def test_excluded_columns_are_as_if_absent(make_loss, p):
    X, y = draw(60, p)
    lams, exclude = grid(X, y), np.arange(p) % 3 == 1
    path = solve_lasso(make_loss(X, y), lams, 1e-12, exclude=exclude)
    assert path.converged.all()
    assert not exclude[path.index].any()
    expected = solve_and_check(make_loss, X[:, ~exclude], y, lams)
    np.testing.assert_allclose(path.dense(p)[:, ~exclude], expected, atol=1e-11)
    assert solve_lasso(make_loss(X, y), lams, 1e-12, exclude=np.ones(p, dtype=bool)).index.size == 0


def test_gap_of_an_unfinished_solution_is_the_true_one(monkeypatch):
    def spoiled(*args):
        result = lasso_kernels.descend(*args)
        gram, xty, *_, coef, grad = args
        coef *= 0.9
        grad[:] = xty - coef @ gram[: len(xty), : len(xty)]
        return result

    monkeypatch.setattr(lasso, "descend", spoiled)
    X, y = draw(50, 20)
    lams = grid(X, y)[1:]
    path = solve_lasso(RowLoss(X, y), lams, 1e-6)
    assert not path.converged.any()
    np.testing.assert_allclose(path.gap, gaps(X, y, lams, path.dense(20)), rtol=1e-8)


def test_columns_too_close_for_a_gram_matrix_are_reported():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 1)) + 1e-8 * rng.normal(size=(50, 20))
    path = solve_lasso(RowLoss(X, rng.normal(size=50)), np.array([1e-3, 1e-12]), 1e-6)
    assert np.isfinite(path.coef).all()
    assert path.converged.tolist() == [True, False]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_values_show_in_the_sums(bad):
    X, y = draw(20, 4)
    X[3, 2], y[3] = bad, 0.0
    assert np.isfinite(RowLoss(X, y).xty).tolist() == [True, True, False, True]


@pytest.mark.parametrize(("n", "p", "least"), [(50, 100_000, 1e-2), (50, 100_000, 1e-100), (50_000, 20, 1e-2)])
def test_needs_less_memory_than_the_data(n, p, least):
    X, y = draw(n, p)
    lams = grid(X, y, least, length=10)
    solve_lasso(RowLoss(X[:, :5], y), lams, 1e-6)  # compiles
    tracemalloc.start()
    path = solve_lasso(RowLoss(X, y), lams, 1e-6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.converged.all()
    assert peak < X.nbytes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "p"), [(30, 8), (65_539, 70)])
def test_row_loss_equals_its_sums(order, n, p):
    X, y = draw(n, p)
    X = np.asarray(X, order=order)
    X.flags.writeable = False
    rows, sums, index = RowLoss(X, y), from_sums(X, y), np.array([5, 0, 3])
    np.testing.assert_allclose(rows.xty, sums.xty, atol=1e-12)
    for loss in rows, sums:
        np.testing.assert_allclose(loss.columns(index), sums.gram[:, index], atol=1e-12)
        np.testing.assert_allclose(loss.block(index), sums.gram[index][:, index], atol=1e-12)
    solve_and_check(RowLoss, X, y, grid(X, y))


def test_rows_are_reached_only_through_take_and_correlate():
    class Centred(RowLoss):
        def take(self, index):
            return super().take(index) - self.X.mean(axis=0)[index]

        def correlate(self, R):
            return super().correlate(R - R.mean(axis=0))

    X, y = draw(60, 700)
    centred = X - X.mean(axis=0)
    lams = grid(centred, y)
    coef = solve_lasso(Centred(X + 3, y), lams, 1e-10).dense(700)
    assert gaps(centred, y, lams, coef).max() < 1e-12


def test_a_large_support_is_solved_in_bounded_calls(monkeypatch):
    finished = []

    def counted(*args):
        result = lasso_kernels.descend(*args)
        finished.append(result[0])
        return result

    monkeypatch.setattr(lasso, "descend", counted)
    X, y = draw(1800, 2400)
    solve_and_check(from_sums, X, y, grid(X, y, least=5e-4)[-1:], tol=1e-11)
    assert 0 in finished
