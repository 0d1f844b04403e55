"""The Laplace engine against differences, a dense statement of its criterion, and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize

from metareg.families import get_family
from metareg.groupings import Pattern
from metareg.solvers.laplace import newton as laplace_newton
from metareg.solvers.laplace.criterion import Criterion, Rows
from metareg.solvers.laplace.fit import conditional_modes, profile_laplace, solve_laplace
from metareg.solvers.mixed.records import covariance_root

FAMILIES = ["binomial", "poisson", "negative_binomial"]


def draw(name, pattern, seed=0, n=300, n_tasks=20, sd=0.6, level=0.3):
    """The arguments of solve_laplace. The rows are unsorted, and the last task has none."""
    rng, family = np.random.default_rng(seed), get_family(name, 3.0)
    X, tasks = np.c_[np.ones(n), rng.normal(size=(n, 3))], rng.integers(n_tasks - 1, size=n)
    Z = X[:, : pattern.n_columns].copy()
    options = {"weights": rng.integers(1, 4, n).astype(float), "offset": rng.normal(0, 0.3, n)}
    eta = X @ [level, 0.5, -0.3, 0] + options["offset"] + (Z * rng.normal(0, sd, (n_tasks, Z.shape[1]))[tasks]).sum(1)
    y = family.draw(rng, family.inverse(eta), trials=options["weights"])
    return [X, Z, y, tasks, n_tasks, pattern, family], options


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("pattern", [Pattern(), Pattern((1,)), Pattern((3,)), Pattern((2,), shared=2)], ids=str)
def test_the_gradient_and_hessian_are_exact(name, pattern):
    (X, Z, y, tasks, n_tasks, _, family), options = draw(name, pattern)
    rows = Rows.of(y, tasks, n_tasks, **options)
    criterion = Criterion(rows.sort(X), rows.sort(Z), rows, pattern, family)
    vector = np.random.default_rng(1).uniform(0.2, 0.6, criterion.size)
    point = criterion.at(vector, np.zeros((n_tasks, pattern.n_columns)))
    hessian = criterion.hessian(point)[0]
    for j, step in enumerate(1e-4 * np.eye(len(vector))):
        up, down = criterion.at(vector + step, point.modes), criterion.at(vector - step, point.modes)
        assert point.gradient[j] == pytest.approx((up.value - down.value) / 2e-4, abs=1e-4, rel=1e-6)
        np.testing.assert_allclose(hessian[j], (up.gradient - down.gradient) / 2e-4, atol=0.02, rtol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_deviance_and_modes_are_those_of_the_definition(name):
    arguments, options = draw(name, Pattern((2,)), n=150, n_tasks=8)
    X, Z, y, tasks, n_tasks = arguments[:5]
    found = solve_laplace(*arguments, **options)
    family, root, weights = get_family(name, found.size), covariance_root(found.covariance), options["weights"]
    fixed, deviance = X @ found.coef + options["offset"], 0.0
    for t in range(n_tasks):
        own = tasks == t
        A = Z[own] @ root
        best = minimize(
            lambda u, A=A, own=own: u @ u - 2 * family.loglik(y[own], fixed[own] + A @ u, weights[own]), np.zeros(2)
        )
        information = weights[own] * family.information(fixed[own] + A @ best.x)
        deviance += best.fun + np.linalg.slogdet(np.eye(2) + (A.T * information) @ A)[1]
        np.testing.assert_allclose(found.effects[t], root @ best.x, atol=1e-4)
    assert found.converged
    assert found.deviance == pytest.approx(deviance, abs=1e-3)
    modes = conditional_modes(Z, y, tasks, n_tasks, family, fixed, weights, found.covariance)
    np.testing.assert_allclose(modes, found.effects, atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_without_random_effects_it_is_the_glm(name):
    arguments, options = draw(name, Pattern())
    X, y, found = arguments[0], arguments[2], solve_laplace(*arguments, **options)
    peers = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    peer = peers.get(name) or sm.families.NegativeBinomial(alpha=1 / found.size)
    wanted = sm.GLM(y, X, peer, offset=options["offset"], var_weights=options["weights"]).fit(tol=1e-12)
    np.testing.assert_allclose(found.coef, wanted.params, atol=1e-7)
    np.testing.assert_allclose(found.vcov, wanted.cov_params(), rtol=1e-3, atol=1e-8)
    eta, family = X @ found.coef + options["offset"], get_family(name, found.size)
    assert found.deviance == pytest.approx(-2 * family.loglik(y, eta, options["weights"]), abs=1e-7)
    if found.size:
        assert found.size == pytest.approx(family.refit(y, eta, options["weights"]).theta, rel=1e-5)


def test_units_and_origins_do_not_matter():
    arguments, options = draw("binomial", Pattern((2,)))
    plain = solve_laplace(*arguments, **options)
    arguments[0] = arguments[0] * [1, 1, 1e6, 1e-6] + [0, 2019, 0, 0]
    arguments[1] = arguments[0][:, :2]
    moved = solve_laplace(*arguments, **options)
    assert moved.converged
    assert moved.deviance == pytest.approx(plain.deviance, abs=1e-6)
    np.testing.assert_allclose(moved.coef[1:] * [1, 1e6, 1e-6], plain.coef[1:], rtol=1e-5)
    assert moved.covariance[1, 1] == pytest.approx(plain.covariance[1, 1], rel=1e-5)


def test_tasks_that_are_copies_have_no_variance_and_poisson_counts_no_theta():
    x, y = np.tile([-1.0, 0, 1, 2], 10), np.tile([1.0, 2, 2, 4], 10)
    X = np.c_[np.ones(40), x]
    found = solve_laplace(X, X, y, np.arange(40) // 4, 10, Pattern((2,)), get_family("negative_binomial"))
    assert found.converged
    assert (found.rank, found.size) == (0, pytest.approx(1e6))
    assert not found.covariance.any()
    np.testing.assert_allclose(found.vcov, sm.GLM(y, X, sm.families.Poisson()).fit().cov_params(), rtol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_any_start_reaches_the_same_fit_and_a_good_one_sooner(name):
    arguments, options = draw(name, Pattern((2,)))
    cold = solve_laplace(*arguments, **options)
    assert solve_laplace(*arguments, **options, start=cold).iterations < cold.iterations
    for start in (np.zeros((2, 2)), 400 * np.eye(2)):
        assert solve_laplace(*arguments, **options, start=start).deviance == pytest.approx(cold.deviance, abs=1e-6)


@pytest.mark.parametrize("name", FAMILIES[1:])
def test_counts_of_millions_converge(name):
    arguments, options = draw(name, Pattern((2,)), level=14)
    found = solve_laplace(*arguments, **options)
    assert found.converged
    assert not found.separated
    assert found.coef[2] == pytest.approx(-0.3, abs=4 * found.vcov[2, 2] ** 0.5)


@pytest.mark.parametrize("pattern", [Pattern(), Pattern((1,))], ids=str)
@pytest.mark.parametrize("how", ["threshold", "level of zeros", "all zeros"])
def test_separation_is_finite_and_named(how, pattern):
    arguments, _ = draw("poisson" if how == "level of zeros" else "binomial", pattern)
    X, y = arguments[0], arguments[2]
    if how == "threshold":
        y[:] = X[:, 2] > 0.4
    elif how == "level of zeros":
        X[:, 2] = X[:, 2] > 1.5
        y[X[:, 2] == 1] = 0
    else:
        y[:] = 0
    found = solve_laplace(*arguments)
    assert found.converged
    assert found.separated == ((0,) if how == "all zeros" else (2,))
    assert np.abs(found.coef).max() < 20
    assert np.diag(found.vcov).max() < 25


def test_a_task_of_zeros_is_no_separation():
    arguments, options = draw("binomial", Pattern((1,)))
    arguments[2][arguments[3] == 0] = 0
    found = solve_laplace(*arguments, **options)
    assert found.converged
    assert not found.separated
    assert -5 < found.effects[0, 0] == found.effects.min()


def test_aliased_columns_and_no_columns():
    arguments, options = draw("poisson", Pattern((1,)))
    X, rest = arguments[0], arguments[1:]
    found = solve_laplace(np.c_[X, X[:, 1] + X[:, 2], np.full(len(X), 0.1)], *rest, **options)
    assert found.aliased.tolist() == [False] * 4 + [True] * 2
    np.testing.assert_allclose(found.coef, [*solve_laplace(X, *rest, **options).coef, 0, 0], atol=1e-8)
    known = solve_laplace(X[:, :0], *rest, weights=options["weights"], offset=options["offset"] + X @ found.coef[:4])
    assert known.deviance == pytest.approx(found.deviance, abs=1e-6)


def test_the_profile_is_lowest_at_the_solution_and_has_its_gradient():
    arguments, options = draw("negative_binomial", Pattern((2,)))
    found = solve_laplace(*arguments, **options)
    profile, root = profile_laplace(*arguments, found, **options), covariance_root(found.covariance)
    deviance, gradient = profile(root)
    assert deviance == pytest.approx(found.deviance, abs=1e-6)
    assert np.abs(gradient).max() < 1e-3
    step = 1e-4 * np.array([[1, 0.5], [-1, 2]])
    difference = profile(1.5 * root + step)[0] - profile(1.5 * root - step)[0]
    assert difference / 2 == pytest.approx((profile(1.5 * root)[1] * step).sum(), rel=1e-4)


def test_stopping_short_is_reported(monkeypatch):
    monkeypatch.setattr(laplace_newton, "MAX_ITERATIONS", 1)
    arguments, options = draw("poisson", Pattern((2,)))
    found = solve_laplace(*arguments, **options)
    assert not found.converged
    assert found.gap > 1e-3
