import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import Lasso, MultiTaskLasso

from metareg.intercepts import Intercept
from metareg.solvers.group import descent
from metareg.solvers.group.descent import PENALTIES, TWO_PARTS, largest_lam, solve_path
from metareg.solvers.group.problem import group_problem

every_penalty = pytest.mark.parametrize("penalty", PENALTIES)


def draw(seed, sizes=(1, 3, 7, 12, 40), p=9):
    """Shuffled unequal tasks, with correlated uncentred predictors and one that is constant in a task."""
    rng = np.random.default_rng(seed)
    tasks = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = (rng.normal(size=(len(tasks), p)) + 0.7 * rng.normal(size=(len(tasks), 1)) + 1) * rng.uniform(0.5, 2, p)
    X[tasks == len(sizes) - 1, 1] = 0.1
    W = np.zeros((p, len(sizes)))
    W[:3] = 1 + 0.5 * rng.normal(size=(3, len(sizes)))
    W[5, -1] = 2
    return X, 3 + (X * W.T[tasks]).sum(axis=1) + 0.5 * rng.normal(size=len(tasks)), tasks


def solve(problem, penalty, fraction, ratio=0.4, tol=1e-10):
    ratio = ratio if penalty in TWO_PARTS else np.inf
    lam = fraction * largest_lam(problem, penalty, ratio)
    return next(solve_path(problem, penalty, [(lam, lam * ratio)], tol))


def stated_objective(X, y, tasks, solution, B, E, free, b, weights, kept, scale):
    """The objective as the manual states it, of cvxpy's variables or of numbers."""
    loss = 0
    for t in range(tasks.max() + 1):
        rows = tasks == t
        fitted = b[t] + (X / scale)[rows][:, ~kept] @ (B[:, t] + E[:, t])
        if kept.any():
            fitted = fitted + X[rows][:, kept] @ free[:, t]
        loss += cp.sum_squares(cp.multiply(np.sqrt(weights[rows] / weights.mean()), y[rows] - fitted))
    total = loss / (2 * len(y)) + solution.lam * cp.sum(cp.norm(B, 2 if solution.penalty == "l12" else "inf", axis=1))
    return total + solution.lam_sparse * cp.sum(cp.abs(E)) if solution.penalty in TWO_PARTS else total


@every_penalty
@pytest.mark.parametrize("intercept", ["none", "common", "task"])
@pytest.mark.parametrize(
    ("seed", "p", "fraction", "ratio", "extras"),
    [(0, 9, 0.3, 0.4, False), (1, 9, 0.02, 0.5, True), (2, 30, 0.05, 0.27, True), (3, 70, 0.005, 0.8, False)],
)
def test_objective_matches_cvxpy(penalty, intercept, seed, p, fraction, ratio, extras):
    X, y, tasks = draw(seed, p=p)
    T, weights, kept, scale = 5, np.ones(len(y)), np.zeros(p, bool), np.ones(p)
    if extras:
        weights, scale = np.random.default_rng(seed).uniform(1, 9, len(y)), X.std(axis=0)
        X[:, 7] = 2 * X[:, 4]
        kept[[1, 4, 7]] = True
    problem = group_problem(X, y, tasks, intercept=Intercept(intercept), weights=weights, kept=kept, scale=scale)
    solution = solve(problem, penalty, fraction, ratio, tol=1e-9)
    assert solution.converged

    k = (~kept).sum()
    B = cp.Variable((k, 1)) @ np.ones((1, T)) if penalty == "shared" else cp.Variable((k, T))
    E = cp.Variable((k, T)) if penalty in TWO_PARTS else np.zeros((k, T))
    b = {"none": np.zeros(T), "common": cp.Variable() * np.ones(T), "task": cp.Variable(T)}[intercept]
    theirs = stated_objective(X, y, tasks, solution, B, E, cp.Variable((3, T)), b, weights, kept, scale)
    best = cp.Problem(cp.Minimize(theirs)).solve(cp.CLARABEL)
    assert solution.objective == pytest.approx(best, rel=1e-6)

    coef, intercepts = problem.in_data_units(solution.coef)
    parts = solution.shared, (coef * scale[:, None])[~kept] - solution.shared
    ours = stated_objective(X, y, tasks, solution, *parts, coef[kept], intercepts, weights, kept, scale)
    assert ours.value == pytest.approx(solution.objective, rel=1e-9)
    assert intercept == "task" or np.ptp(intercepts) == 0


@every_penalty
@pytest.mark.parametrize("p", [9, 60])
def test_one_task_is_the_lasso(penalty, p):
    X, y, tasks = draw(4, sizes=[30], p=p)
    solution = solve(group_problem(X, y, tasks, intercept=Intercept("common")), penalty, 0.05, tol=1e-13)
    lasso = Lasso(min(solution.lam, solution.lam_sparse), tol=1e-14, max_iter=100_000).fit(X, y)
    np.testing.assert_allclose(solution.coef[:, 0], lasso.coef_, atol=1e-7)


def test_tasks_with_the_same_rows_are_the_multi_task_lasso():
    rng = np.random.default_rng(5)
    X, Y = rng.normal(size=(20, 30)), rng.normal(size=(20, 4))
    problem = group_problem(np.tile(X, (4, 1)), Y.T.ravel(), np.repeat(np.arange(4), 20), intercept=Intercept("task"))
    solution = solve(problem, "l12", 0.3, tol=1e-13)
    theirs = MultiTaskLasso(4 * solution.lam, tol=1e-14, max_iter=100_000).fit(X, Y)
    np.testing.assert_allclose(solution.coef, theirs.coef_.T, atol=1e-7)


@every_penalty
@pytest.mark.parametrize("intercept", ["none", "common", "task"])
@pytest.mark.parametrize("ratio", [0.25, 0.9])
def test_largest_lam_is_where_the_first_predictor_enters(penalty, intercept, ratio):
    problem = group_problem(*draw(6), intercept=Intercept(intercept))
    assert not solve(problem, penalty, 1 + 1e-7, ratio, tol=1e-6).coef.any()
    assert not solve(problem, penalty, 1, ratio, tol=1e-6).coef.any()
    assert solve(problem, penalty, 1 - 1e-7, ratio, tol=1e-6).coef.any()


@every_penalty
@pytest.mark.parametrize("intercept", ["common", "task"])
def test_gap_bounds_the_error_of_an_unfinished_fit(penalty, intercept, monkeypatch):
    problem = group_problem(*draw(7, p=40), intercept=Intercept(intercept))
    best = solve(problem, penalty, 0.02)
    monkeypatch.setattr(descent, "MAX_ROUNDS", 1)
    rough = solve(problem, penalty, 0.02)
    assert not rough.converged
    assert 0 < rough.objective - best.objective <= rough.gap * problem.null_objective


@every_penalty
def test_a_column_constant_in_a_task_has_no_coefficient_of_its_own_there(penalty):
    X, y, tasks = draw(8)
    X[tasks == 4, 1] = np.resize([0.3, 0.1 + 0.2], 40)
    X[:, 3] = 0.1 * tasks
    weights = np.random.default_rng(8).uniform(1, 3, len(y))
    solution = solve(group_problem(X, y, tasks, intercept=Intercept("task"), weights=weights), penalty, 0.01)
    assert solution.coef[1].any()
    assert not solution.coef[3].any()
    assert solution.coef[1, 4] == (solution.shared[1, 4] if penalty == "shared" else 0)


@every_penalty
@pytest.mark.parametrize("intercept", ["common", "task"])
def test_units_do_not_matter(penalty, intercept):
    X, y, tasks = draw(9)
    plain = solve(group_problem(X, y, tasks, intercept=Intercept(intercept)), penalty, 0.1)
    other = solve(group_problem(X * 1e-12, y * 1e9, tasks, intercept=Intercept(intercept)), penalty, 0.1)
    np.testing.assert_allclose(other.coef * 1e-21, plain.coef, atol=1e-6)


@every_penalty
def test_a_warm_start_changes_nothing(penalty):
    problem = group_problem(*draw(10, sizes=(20, 30, 40)), intercept=Intercept("task"))
    cold = solve(problem, penalty, 0.05)
    for fraction in (0.5, 0.001):
        start = solve(problem, penalty, fraction)
        warm = next(solve_path(problem, penalty, [(cold.lam, cold.lam_sparse)], 1e-10, start))
        np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-6)


@every_penalty
@pytest.mark.parametrize("n_tasks", [1, 3])
def test_a_tiny_lam_with_more_predictors_than_rows_converges(penalty, n_tasks):
    X = np.random.default_rng(0).normal(size=(30, 60))
    problem = group_problem(X, X[:, 0] - X[:, 1], np.arange(30) % n_tasks)
    point = (1e-5, 0.7e-5 if penalty in TWO_PARTS else np.inf)
    assert next(solve_path(problem, penalty, [point], 1e-6)).converged


@every_penalty
@pytest.mark.parametrize("intercept", ["common", "task"])
def test_a_constant_response_selects_nothing(penalty, intercept):
    X, y, tasks = draw(11)
    problem = group_problem(X, np.full_like(y, 0.1), tasks, intercept=Intercept(intercept))
    solution = next(solve_path(problem, penalty, [(1e-30, 1e-30)], 1e-6))
    coef, intercepts = problem.in_data_units(solution.coef)
    assert solution.converged
    assert not coef.any()
    np.testing.assert_allclose(intercepts, 0.1)


def test_memory_is_that_of_the_data():
    X, y, tasks = draw(12, sizes=[5] * 200)
    assert sum(array.nbytes for array in group_problem(X, y, tasks).data) < 2 * X.nbytes
