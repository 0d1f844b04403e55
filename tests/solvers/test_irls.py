import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm

from metareg.families import get_family
from metareg.intercepts import Intercept
from metareg.solvers.glm.path import GivenEffects, GlmProblem
from metareg.solvers.penalty import Block, Penalty

FAMILIES = [get_family("binomial"), get_family("poisson"), get_family("negative_binomial", 2.0)]
COVARIANCE = np.array([[0.5, 0.1], [0.1, 0.2]])


def data(family, n=120, p=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1)) + 0.3
    tasks, offset = rng.permutation(n) % 6, 0.3 * rng.normal(size=n)
    eta = X[:, :4] @ [0.8, -0.6, 0.4, -0.3] + offset + 0.4 * rng.normal(size=6)[tasks]
    return X, family.draw(rng, family.inverse(eta)), tasks, rng.integers(1, 4, size=n).astype(float), offset


def cvxpy_loss(family, y, eta, weights):
    if family.name == "binomial":
        rows, at_zero = cp.logistic(eta), np.log(2)
    elif family.name == "poisson":
        rows, at_zero = cp.exp(eta), 1.0
    else:
        rows = cp.multiply(y + family.theta, cp.logistic(eta - np.log(family.theta)))
        at_zero = (y + family.theta) * np.log1p(1 / family.theta)
    return weights @ (rows - cp.multiply(y, eta) - at_zero + family.deviance(y, 0 * y) / 2)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
@pytest.mark.parametrize(("kind", "p"), [("none", 12), ("common", 150), ("task", 12), ("random", 12)])
def test_path_agrees_with_cvxpy_and_its_gap_is_a_bound(family, kind, p):
    X, y, tasks, weights, offset = data(family, p=p)
    Z, scale, total = np.column_stack([np.ones(len(y)), X[:, 0]]), np.linspace(0.5, 2, p), weights.sum()
    random = GivenEffects(Z, COVARIANCE) if kind == "random" else None
    options = {"weights": weights, "offset": offset, "scale": scale, "keep": [1], "random": random}
    problem = GlmProblem(X, y, tasks, family, Penalty(l1_ratio=0.8), intercept=Intercept(kind), **options)
    lams = problem.largest * np.array([1, 0.99, 0.3, 0.1, 0.05])
    path, rough = problem.path(lams, 1e-9), problem.path(lams, 1e-3)
    assert path.converged.all()
    assert np.count_nonzero(path.coef[0]) == 1 < np.count_nonzero(path.coef[1])
    assert (rough.objective - path.objective <= rough.gap * problem.null_objective + 1e-13).all()
    eta = path.eta(X, tasks, Z if random else None, scale) + offset
    assert np.allclose(family.deviance(y, eta) @ weights / (2 * total), path.loss)

    w, level, u = cp.Variable(p), cp.Variable(), cp.Variable((6, 2))
    own = {"none": 0, "common": level, "task": u[tasks, 0], "random": level + cp.sum(cp.multiply(Z, u[tasks]), axis=1)}
    ridge = cp.sum_squares(u @ np.linalg.cholesky(np.linalg.inv(COVARIANCE))) / 2 if random else 0
    penalised = w[np.arange(p) != 1]
    objective = (cvxpy_loss(family, y, X / scale @ w + offset + own[kind], weights) + ridge) / total
    objective += lams[3] * (0.8 * cp.norm1(penalised) + 0.1 * cp.sum_squares(penalised))
    assert path.objective[3] == pytest.approx(cp.Problem(cp.Minimize(objective)).solve("CLARABEL"), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_an_unpenalised_fit_is_statsmodels_glm(family):
    X, y, tasks, weights, offset = data(family, p=5)
    X[:, 4] += 1e4
    theirs = [sm.families.Binomial(), sm.families.Poisson(), sm.families.NegativeBinomial(alpha=0.5)]
    model = sm.GLM(y, sm.add_constant(X), theirs[FAMILIES.index(family)], offset=offset, freq_weights=weights)
    path = GlmProblem(X, y, tasks, family, Penalty(), weights=weights, offset=offset, keep=range(5)).path([1.0], 1e-7)
    assert np.allclose(np.append(path.intercept, path.coef), model.fit(tol=1e-13).params, rtol=1e-5)


def test_whole_terms_agree_with_cvxpy():
    family = FAMILIES[0]
    X, y, tasks, _, _ = data(family)
    problem = GlmProblem(X, y, tasks, family, Penalty(blocks=(Block(np.arange(3)),)))
    lam, w, level = problem.largest / 5, cp.Variable(12), cp.Variable()
    size = np.sqrt(3) * cp.norm((X[:, :3] - X[:, :3].mean(axis=0)) @ w[:3] / np.sqrt(len(y))) + cp.norm1(w[3:])
    objective = cvxpy_loss(family, y, X @ w + level, np.ones(len(y)) / len(y)) + lam * size
    best = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert problem.path([lam], 1e-8).objective[0] == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize("family", FAMILIES[:2], ids=lambda family: family.name)
def test_a_task_of_zeros_gets_a_finite_intercept_and_changes_no_slope(family):
    X, y, tasks, _, _ = data(family)
    y[tasks == 5] = 0
    lams, rest = np.array([0.05, 0.01]), tasks < 5
    path = GlmProblem(X, y, tasks, family, Penalty(), intercept=Intercept.TASK).path(lams, 1e-10)
    without = GlmProblem(X[rest], y[rest], tasks[rest], family, Penalty(), intercept=Intercept.TASK)
    assert np.allclose(path.coef, without.path(lams * 6 / 5, 1e-10).coef, atol=1e-5)
    assert np.allclose(family.inverse(path.eta(X, tasks))[:, ~rest].sum(axis=1), 0.5 * 20 / 21)


@pytest.mark.parametrize("keep", [(), (0,)])
def test_separation_leaves_a_finite_fit(keep):
    X, _, tasks, _, _ = data(FAMILIES[0])
    problem = GlmProblem(X, 1.0 * (X[:, 0] > 0), tasks, FAMILIES[0], Penalty(), keep=keep)
    path = problem.path(np.geomspace(1, 1e-9, 200), 1e-7)
    assert path.converged.all() and np.isfinite(path.coef).all()
    assert np.abs(path.dense(12)[-1]).argmax() == 0
    assert problem.largest == 0 if keep else len(path.lams) < 200
