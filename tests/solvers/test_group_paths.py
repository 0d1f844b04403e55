"""Random intercepts, the logistic loss, whole terms and many short tasks, each against cvxpy or the plain solver."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from metareg._runtime import Runner
from metareg.families import get_family
from metareg.intercepts import Intercept
from metareg.solvers.group import newton
from metareg.solvers.group.descent import _Descent, largest_lam
from metareg.solvers.group.paths import GroupData
from metareg.tuning.folds import row_folds
from metareg.tuning.group import candidates, tune

WIDTHS = np.array([1, 3, 0, 0, 2, 0])


def make(family, intercept, widths, n_tasks=4, n=100):
    rng, family = np.random.default_rng(0), get_family(family)
    X, tasks, offset = rng.normal(size=(n, 7)) + 0.3, rng.permutation(n) % n_tasks, 0.3 * rng.normal(size=n)
    X[:, 2] += X[:, 1]
    slopes = np.array([1, 0.5, -0.7]) + 0.5 * rng.normal(size=(n_tasks, 3))
    y = family.draw(rng, family.inverse((X[:, :3] * slopes[tasks]).sum(axis=1) + rng.normal(size=n_tasks)[tasks]))
    weights, variance = rng.integers(1, 4, size=n).astype(float), 0.3 * (intercept == "random")
    kept, scale = np.arange(7) == 6, np.linspace(1, 2, 7)
    return GroupData(X, y, tasks, Intercept(intercept), weights, kept, scale, widths, variance, family, offset)


def by_cvxpy(data, penalty, lam, lam_sparse):
    T, tasks, total = data.tasks.max() + 1, data.tasks, data.weights.sum()
    shared, own = cp.Variable((6, 1 if penalty == "shared" else T)), cp.Variable((6, T))
    W, level, levels = shared + own * np.isfinite(lam_sparse), cp.Variable(), cp.Variable(T)
    eta = cp.sum(cp.multiply((data.X / data.scale)[:, :6], W.T[tasks]), axis=1) + data.offset
    eta += cp.multiply(data.X[:, 6], cp.Variable(T)[tasks]) + level * data.intercept.present
    eta += levels[tasks] * (data.intercept.by_task or data.intercept.random)
    square = data.family.name == "gaussian"
    objective = data.weights @ (cp.square(data.y - eta) / 2 if square else cp.logistic(eta) - cp.multiply(data.y, eta))
    objective = (objective + (cp.sum_squares(levels) / (2 * data.variance) if data.variance else 0)) / total
    for first, width in enumerate(np.ones(6, int) if data.widths is None else data.widths):
        if width:
            sizes = cp.norm(shared[first : first + width], axis=0)
            objective += lam * (cp.norm(sizes) if penalty == "l12" else cp.max(sizes))
            if np.isfinite(lam_sparse):
                objective += lam_sparse * cp.sum(cp.norm(own[first : first + width], axis=0))
    return cp.Problem(cp.Minimize(objective)).solve("CLARABEL")


@pytest.mark.parametrize("penalty", ["l12", "l1inf", "dirty", "shared"])
@pytest.mark.parametrize(
    ("family", "intercept", "widths"),
    [
        ("gaussian", "random", None),
        ("gaussian", "common", WIDTHS),
        ("binomial", "random", WIDTHS),
        ("binomial", "task", None),
        ("binomial", "none", None),
    ],
)
def test_objective_agrees_with_cvxpy(penalty, family, intercept, widths):
    data, ratio = make(family, intercept, widths), 0.45 if penalty in ("dirty", "shared") else np.inf
    paths = data.paths()
    lams = largest_lam(paths.problem, penalty, ratio) * np.array([1.0001, 0.99, 0.1])
    empty, first, fit = paths.follow(penalty, zip(lams, lams * ratio, strict=True), 1e-8)
    assert not len(empty.solution.active) and len(first.solution.active)
    assert fit.solution.converged
    assert fit.solution.objective == pytest.approx(by_cvxpy(data, penalty, lams[2], lams[2] * ratio), abs=1e-6)
    if data.variance:  # each task's effect is its residuals' sum times the variance
        residual = data.weights * data.family.score(data.y, fit.scores(data.X, data.tasks) + data.offset)
        effects = data.variance * np.bincount(data.tasks, residual)
        assert np.allclose(fit.intercepts - fit.intercepts.mean(), effects, atol=1e-3)


def test_a_task_of_zeros_gets_a_finite_intercept():
    data = make("binomial", "task", None)
    data = replace(data, y=data.y * (data.tasks > 0), weights=None)
    fit = next(data.paths().follow("shared", [(0.02, 0.01)], 1e-8))
    means = data.family.inverse(fit.scores(data.X, data.tasks) + data.offset)
    assert fit.solution.converged and means[data.tasks == 0].sum() == pytest.approx(0.5 * 25 / 26)


@pytest.mark.parametrize(("intercept", "widths"), [("task", None), ("random", WIDTHS)])
def test_many_short_tasks_get_the_solution_of_the_sweeps(intercept, widths, monkeypatch):
    data = make("gaussian", intercept, widths, n_tasks=220, n=1000)
    data.X[:, 5] = 0
    paths, reached = data.paths(), []
    points = [(largest_lam(paths.problem, "l12") * share, np.inf) for share in (0.8, 0.3, 0.01)]
    solve = newton.Profile.solve
    monkeypatch.setattr(newton.Profile, "solve", lambda *given: reached.append(solve(*given)) or reached[-1])
    quick = list(paths.follow("l12", points, 1e-10))
    assert reached and all(reached)
    monkeypatch.setattr(newton, "suits", lambda data: False)
    for fit, plain in zip(quick, paths.follow("l12", points, 1e-10), strict=True):
        assert fit.solution.converged and np.array_equal(fit.solution.active, plain.solution.active)
        assert np.allclose(fit.coef, plain.coef, atol=1e-4)


def test_short_tasks_may_be_uneven_or_have_no_rows(monkeypatch):
    data = make("gaussian", "common", None, n_tasks=700, n=4000)
    rows = np.flatnonzero((data.tasks < 330) & (np.arange(4000) < 12 * data.tasks))
    paths = data.paths(rows)
    point = [(largest_lam(paths.problem, "l12") / 10, np.inf)]
    assert newton.suits(paths.problem.data)
    quick = next(paths.follow("l12", point, 1e-10))
    monkeypatch.setattr(newton, "suits", lambda data: False)
    assert quick.solution.trail and np.allclose(quick.coef, next(paths.follow("l12", point, 1e-10)).coef, atol=1e-4)


def count_stalls(monkeypatch):
    reached, solve = [], newton.Profile.solve
    monkeypatch.setattr(newton.Profile, "solve", lambda *given: reached.append(solve(*given)) or reached[-1])
    return reached


@pytest.mark.parametrize("intercept", ["none", "task", "common", "random"])
@pytest.mark.parametrize(("penalty", "ratio"), [("l1inf", np.inf), ("dirty", 0.023), ("shared", 0.04)])
def test_pivots_on_many_short_tasks_pass_the_sweeps_certificate(penalty, ratio, intercept, monkeypatch):
    data = make("gaussian", intercept, None, n_tasks=260, n=1200)
    data.X[:, 5], data.X[:, 4] = 0, np.sign(data.X[:, 4])
    data.X[:, 3] = data.X[:, 0] * 2.5
    paths = data.paths(np.flatnonzero(np.arange(1200) < 9 * data.tasks))  # tasks of no rows to five
    problem, reached = paths.problem, count_stalls(monkeypatch)
    lams = largest_lam(problem, penalty, ratio) * np.array([1.1, 0.8, 0.6, 0.45, 0.05, 0.003])
    for fit in paths.follow(penalty, np.outer(lams, [1, ratio]), 1e-9):
        found = fit.solution
        objective, gap = _Descent(problem, penalty, found).survey(found.lam, found.lam_sparse)
        assert found.converged and gap / problem.n_rows < 1.1e-9 * problem.null_objective
        assert found.objective == pytest.approx(objective / problem.n_rows, rel=1e-8)
    assert len(reached) == len(lams) and all(reached)


def test_pivots_serve_the_logistic_loss(monkeypatch):
    data = replace(make("binomial", "random", None, n_tasks=200, n=800), kept=None)
    reached = count_stalls(monkeypatch)
    quick = next(data.paths().follow("dirty", [(0.03, 7e-4)], 1e-8))
    assert reached and all(reached) and quick.solution.converged and quick.coef.any()
    monkeypatch.setattr(newton, "suits", lambda data: False)
    plain = next(data.paths().follow("dirty", [(0.03, 7e-4)], 1e-8))
    assert quick.solution.objective == pytest.approx(plain.solution.objective, rel=1e-7)


@pytest.mark.parametrize(("penalty", "ratio"), [("l1inf", np.inf), ("dirty", 0.012), ("shared", 0.04)])
def test_pivots_agree_with_cvxpy(penalty, ratio, monkeypatch):
    data, reached = make("gaussian", "random", None, n_tasks=200, n=800), count_stalls(monkeypatch)
    point = (0.1, 0.1 * ratio)
    fit = next(data.paths().follow(penalty, [point], 1e-9))
    assert reached and all(reached) and len(fit.solution.active)
    assert fit.solution.objective == pytest.approx(by_cvxpy(data, penalty, *point), rel=1e-6)


@pytest.mark.parametrize("penalty", ["dirty", "shared"])
def test_paths_that_share_solutions_have_the_errors_of_each_alone(penalty, monkeypatch):
    data, reached = make("gaussian", "task", None, n_tasks=200, n=1000), count_stalls(monkeypatch)
    points = candidates(data, data.problem(), penalty, None, None)[:, :13]
    options = {"folds": row_folds(data.tasks, 2, 0), "one_se": False, "tol": 1e-11, "runner": Runner()}
    together, solves = tune(data, penalty, points, **options).mean, len(reached)
    alone = [tune(data, penalty, path[None], **options).mean[0] for path in points]
    assert solves < len(reached) - solves and np.allclose(together, alone, rtol=1e-3)
