"""The Gaussian engine against the likelihood written out with dense matrices."""

import numpy as np
import pytest
from scipy.optimize import minimize

from metareg.groupings import Pattern
from metareg.solvers.mixed.gaussian import (
    deviance_surface,
    full_rank_criterion,
    rough_covariance,
    solve_gaussian,
    solve_sums,
)
from metareg.solvers.mixed.sums import merge_sums, task_sums
from metareg.solvers.mixed.whiten import whiten, whitened_products

PATTERNS = [Pattern((1,)), Pattern((2,)), Pattern((1, 1)), Pattern((3, 1)), Pattern((1,), 7), Pattern((), 3)]


def draw(pattern, seed=0, n_tasks=20, n=90, spread=0.7):
    rng = np.random.default_rng(seed)
    tasks = rng.integers(n_tasks, size=n)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 8))])
    Z = X[:, : pattern.n_columns].copy()
    y = X[:, 1] + spread * (Z * rng.normal(size=(n_tasks, Z.shape[1]))[tasks]).sum(axis=1) + rng.normal(size=n)
    return X[:, :4], Z, y, tasks, rng.uniform(0.5, 2, n)


def variance(Z, tasks, weights, relative):
    return np.diag(1 / weights) + (Z @ relative @ Z.T) * (tasks[:, None] == tasks)


def dense(X, Z, y, tasks, weights, relative, reml):
    V = variance(Z, tasks, weights, relative)
    solved = np.linalg.solve(V, np.column_stack([X, y]))
    information = X.T @ solved[:, :-1]
    coef = np.linalg.solve(information, X.T @ solved[:, -1])
    df = len(y) - X.shape[1] * reml
    square = (y - X @ coef) @ solved[:, -1] / df
    deviance = (
        np.linalg.slogdet(V)[1] + reml * np.linalg.slogdet(information)[1] + df * np.log(2 * np.pi * np.e * square)
    )
    return deviance, coef, square * np.linalg.inv(information)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("spread", [0.0, 0.7])
@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_it_finds_the_optimum_of_the_dense_likelihood(pattern, spread, reml):
    X, Z, y, tasks, weights = data = draw(pattern, spread=spread, n=60, n_tasks=12)
    fit = solve_gaussian(X, Z, y, tasks, 13, pattern, weights=weights, reml=reml)
    deviance, coef, vcov = dense(*data, fit.relative_covariance, reml)
    assert fit.converged
    assert fit.deviance == pytest.approx(deviance, abs=1e-8)
    np.testing.assert_allclose(fit.coef, coef, atol=1e-9)
    np.testing.assert_allclose(fit.vcov, vcov, atol=1e-9)
    rival = minimize(
        lambda v: dense(*data, pattern.factor(v) @ pattern.factor(v).T, reml)[0], pattern.start(), tol=1e-3
    )
    assert fit.deviance <= rival.fun + 1e-7


@pytest.mark.parametrize("reml", [True, False])
def test_the_derivatives_are_exact(reml):
    pattern = Pattern((2,), 3)
    X, Z, y, tasks, weights = draw(pattern)
    criterion, _ = full_rank_criterion(task_sums(X, Z, y, tasks, 20, weights), pattern, reml)

    def at(entries):
        lower = pattern.factor(entries)
        return criterion.at(np.linalg.cholesky(lower + np.tril(lower, -1).T))

    entries = np.array([0.8, 0.2, 0.5, 0.3])
    slopes = criterion.slopes(at(entries))
    for m, step in enumerate(1e-5 * np.eye(4)):
        up, down = at(entries + step), at(entries - step)
        assert slopes.gradient[m] == pytest.approx((up.deviance - down.deviance) / 2e-5, rel=1e-6)
        change = criterion.slopes(up).gradient - criterion.slopes(down).gradient
        np.testing.assert_allclose(slopes.hessian[m], change / 2e-5, rtol=1e-5)


def test_equal_task_means_give_a_variance_of_exactly_zero():
    tasks = np.repeat(np.arange(10), 2)
    y = np.tile([1.0, -1.0], 10) * np.repeat(np.arange(1, 11), 2)
    fit = solve_gaussian(np.ones((20, 1)), np.ones((20, 1)), y, tasks, 10, Pattern((1,)))
    assert fit.converged and fit.rank == 0 and fit.covariance[0, 0] == 0
    assert fit.sigma == pytest.approx(y.std(ddof=1))


@pytest.mark.parametrize("start", [0.0, 1e-9, 1e4])
def test_any_start_reaches_the_same_fit(start):
    pattern = Pattern((2,), 2)
    X, Z, y, tasks, _ = draw(pattern, n=200)
    cold = solve_gaussian(X, Z, y, tasks, 20, pattern)
    assert solve_gaussian(X, Z, y, tasks, 20, pattern, start=start * np.eye(4)).deviance == pytest.approx(cold.deviance)
    assert solve_gaussian(X, Z, y, tasks, 20, pattern, start=cold.relative_covariance).iterations == 0


def test_units_and_origins_do_not_matter():
    pattern = Pattern((2,))
    X, Z, y, tasks, _ = draw(pattern)
    plain = solve_gaussian(X, Z, y, tasks, 20, pattern, reml=False)
    moved = X * [1, 1, 1e6, 1e-6] + [0, 2019, 1e12, 0]
    fit = solve_gaussian(moved, moved[:, :2], y + 1e6, tasks, 20, pattern, reml=False)
    assert fit.deviance == pytest.approx(plain.deviance, abs=1e-6)
    np.testing.assert_allclose(fit.coef[1:] * [1, 1e6, 1e-6], plain.coef[1:], rtol=1e-6)


def test_a_sum_of_other_columns_is_left_out():
    X, Z, y, tasks, _ = draw(Pattern((1,)))
    fit = solve_gaussian(np.insert(X, 3, X[:, 1] - X[:, 2] + 5, axis=1), Z, y, tasks, 20, Pattern((1,)))
    assert fit.aliased.tolist() == [False, False, False, True, False]
    np.testing.assert_allclose(fit.coef[~fit.aliased], solve_gaussian(X, Z, y, tasks, 20, Pattern((1,))).coef)


def test_without_random_columns_it_is_least_squares():
    X, Z, y, tasks, _ = draw(Pattern())
    np.testing.assert_allclose(solve_gaussian(X, Z, y, tasks, 20, Pattern()).coef, np.linalg.lstsq(X, y, rcond=None)[0])


def test_pooling_tasks_of_one_size_changes_nothing():
    X, Z, y, tasks, _ = draw(Pattern((1,)), n_tasks=600, n=1500)
    pooled = solve_gaussian(X, Z, y, tasks, 600, Pattern((1,)))
    apart = solve_gaussian(X, Z, y, tasks, 600, Pattern((1,)), weights=1 + 1e-12 * np.arange(1500))
    assert pooled.deviance == pytest.approx(apart.deviance, abs=1e-6)
    np.testing.assert_allclose(pooled.vcov_spread**2, apart.vcov_spread**2, rtol=1e-5)


@pytest.mark.parametrize("noise", [1e-5, 0.0])
def test_almost_no_noise_gives_a_finite_fit(noise):
    X, Z, y, tasks, _ = draw(Pattern((1,)))
    fit = solve_gaussian(X, Z, X[:, 1] + np.sin(tasks) + noise * y, tasks, 20, Pattern((1,)))
    assert fit.coef[1] == pytest.approx(1, abs=1e-4)
    assert np.sqrt(fit.covariance[0, 0]) == pytest.approx(np.sin(np.unique(tasks)).std(ddof=1), rel=0.2)


def test_merged_sums_give_the_same_fit():
    pattern = Pattern((2,))
    X, Z, y, tasks, weights = draw(pattern)
    parts, codes = [], []
    for rows in np.array_split(np.arange(len(y)), 4):
        labels, own = np.unique(tasks[rows], return_inverse=True)
        parts.append(task_sums(X[rows], Z[rows], y[rows], own, len(labels), weights[rows]))
        codes.append(labels)
    merged = solve_sums(merge_sums(parts, codes, 20), pattern)
    whole = solve_gaussian(X, Z, y, tasks, 20, pattern, weights=weights)
    np.testing.assert_allclose(merged.coef, whole.coef, atol=1e-10)
    np.testing.assert_allclose(merged.covariance, whole.covariance, atol=1e-10)


@pytest.mark.parametrize("q", [0, 1, 3, 9])
def test_whitening_gives_a_root_of_the_precision(q):
    _, Z, y, tasks, weights = draw(Pattern((), q))
    root = np.random.default_rng(1).normal(size=(q, q))
    white = whiten(np.eye(len(y)), Z, tasks, weights, root @ root.T)
    np.testing.assert_allclose(white.T @ white @ variance(Z, tasks, weights, root @ root.T), np.eye(len(y)), atol=1e-9)
    assert not white[tasks[:, None] != tasks].any()
    np.testing.assert_allclose(whiten(y, Z, tasks, weights, root @ root.T), white @ y, atol=1e-12)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("pattern", PATTERNS[:4])
def test_the_surface_has_the_gradient_of_its_deviance(pattern, reml):
    X, Z, y, tasks, weights = draw(pattern)
    surface = deviance_surface(task_sums(X, Z, y, tasks, 20, weights), pattern, reml)
    root, move = (pattern.factor(values) for values in np.random.default_rng(1).normal(size=(2, pattern.n_parameters)))
    _, by_root, by_sigma = surface(root, 0.2)
    rise = surface(root + 1e-5 * move, 0.2 + 1e-5)[0] - surface(root - 1e-5 * move, 0.2 - 1e-5)[0]
    assert rise / 2e-5 == pytest.approx((by_root * move).sum() + by_sigma, rel=1e-5)


@pytest.mark.parametrize("spread", [0.0, 0.7])
def test_with_many_tasks_the_rough_covariance_is_all_but_the_best(spread):
    pattern = Pattern((1,), 3)
    X, Z, y, tasks, weights = draw(pattern, n_tasks=600, n=3000, spread=spread)
    sums = task_sums(X, Z, y, tasks, 600, weights)
    assert np.allclose(rough_covariance(sums, pattern), solve_sums(sums, pattern).relative_covariance, atol=0.005)


@pytest.mark.parametrize("pattern", PATTERNS[:2])
def test_products_by_chunks_are_those_of_the_whitened_rows(pattern):
    X, Z, _, tasks, weights = draw(pattern, n_tasks=9000, n=70_000)
    white = whiten(X, Z, tasks, weights, np.eye(pattern.n_columns))
    assert np.allclose(whitened_products(X, Z, tasks, weights, np.eye(pattern.n_columns)), white.T @ white)


@pytest.mark.parametrize("pattern", [Pattern((1,)), Pattern((3,)), Pattern((2, 1)), Pattern((1,), 2)])
@pytest.mark.parametrize("reml", [True, False])
def test_the_compiled_search_is_the_general_one(pattern, reml, monkeypatch):
    random, tasks = np.random.default_rng(0), np.repeat(np.arange(15), np.arange(1, 16))
    X = np.column_stack([np.ones(len(tasks)), random.normal(size=(len(tasks), 2))])
    y = X.sum(axis=1) + random.normal(size=15)[tasks] * (1 + X[:, 1]) + random.normal(size=len(tasks))
    sums = task_sums(X, X[:, : pattern.n_columns], y, tasks, 15)
    compiled = solve_sums(sums, pattern, reml=reml)
    monkeypatch.setattr("metareg.solvers.mixed.gaussian._SMALL", 0)
    general = solve_sums(sums, pattern, reml=reml)
    assert compiled.converged and (compiled.rank, compiled.iterations) == (general.rank, general.iterations)
    for name in ("coef", "vcov", "covariance", "deviance"):
        assert np.allclose(getattr(compiled, name), getattr(general, name), rtol=1e-8, atol=1e-10)
    assert np.allclose((compiled.vcov_spread**2).sum(axis=0), (general.vcov_spread**2).sum(axis=0), atol=1e-12)
