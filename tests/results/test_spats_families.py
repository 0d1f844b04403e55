"""SPATS with a random intercept, an offset and the logistic loss."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import words
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from spats_helpers import STRUCTURES, added, draw, fit, in_blocks
from statsmodels.regression.mixed_linear_model import MixedLM

import metareg as mr

SIZES = [14, 25, 12, 9, 30, 16]
GIVEN = {"lam": 0.05, "sparsity": 0.4, "lam_common": 0.1, "standardize": False}


def with_levels(p=3, sizes=SIZES, seed=0):
    data = draw(in_blocks(p, 2, len(sizes) // 2), sizes, seed=seed)
    return data.assign(y=data.y + np.linspace(-3, 4, len(sizes))[data.task], x0=data.x0 + 1)


def binary(p=3, sizes=SIZES, seed=0):
    data = with_levels(p, sizes, seed)
    return data.assign(y=(np.random.default_rng(seed).random(len(data)) < expit(data.y / 2)).astype(int))


def conic(data, result, intercept, penalty, offset=0.0, weights=1.0):
    """The objective as the docs state it, at the fit's own variances."""
    X, y, task = data.filter(regex="^x").to_numpy(), data.y.to_numpy(), data.task.to_numpy()
    p, T, logistic = X.shape[1], task.max() + 1, result.glance()["family"].item() == "binomial"
    weights = np.broadcast_to(weights, y.shape)
    if intercept == "random":
        X = X - np.average(X, axis=0, weights=weights)
    block, w, level, b = cp.Variable((T + p, T + p), PSD=True), cp.Variable(p), cp.Variable(), cp.Variable(T)
    g, constraints = penalty(block[:T, :T], T)
    constraints += {"common": [b == 0], "none": [b == 0, level == 0], "task": [level == 0], "random": []}[intercept]
    eta = X @ w + cp.sum(cp.multiply(X, block[T:, :T].T[task]), axis=1) + level + b[task] + offset
    totals = np.bincount(task, weights)
    loss = (weights / totals[task]) @ (cp.logistic(eta) - cp.multiply(y, eta) if logistic else cp.square(y - eta))
    if intercept == "random":
        loss += (0.5 if logistic else result.sigma**2) / result.varcorr.iloc[0, 0] * (1 / totals) @ cp.square(b)
    objective = loss + result.lam_common / 2 * cp.sum_squares(w) + result.lam / 2 * (cp.trace(block[T:, T:]) + g)
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_logistic_objective_is_cvxpys_for_every_structure(name):
    (options, penalty), data = STRUCTURES[name], binary()
    result = fit(data, family="binomial", lam=0.05, lam_common=0.1, standardize=False, **options)
    assert result.converged and result.objective == pytest.approx(conic(data, result, "random", penalty), rel=1e-5)


@pytest.mark.parametrize("intercept", ["task", "common", "none", "random"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_every_intercept_with_weights_and_an_offset_is_cvxpys(family, intercept):
    data = binary() if family == "binomial" else with_levels()
    data = data.assign(o=np.cos(data.index), n=1.0 + data.index % 3)
    result = fit(data, "y ~ x0 + x1 + x2 + offset(o)", family=family, intercept=intercept, weights="n", **GIVEN)
    best = conic(data, result, intercept, added(0.4), data.o.to_numpy(), data.n.to_numpy())
    assert result.converged and result.objective == pytest.approx(best, rel=1e-5)
    moved = result.predict(data.assign(o=data.o + 1), type="link") - result.predict(data, type="link")
    assert_allclose(moved, 1)


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
def test_the_logistic_gap_bounds_the_distance_from_the_optimum(tol):
    data = binary()
    result = fit(data, family="binomial", intercept="none", tol=tol, **GIVEN)
    excess = (result.objective - conic(data, result, "none", added(0.4))) / (6 * np.log(2))
    assert -1e-7 <= excess <= result.gap + 1e-7 <= tol + 1e-7


def test_the_predictions_give_the_objectives_loss():
    data = binary()
    result = fit(data, family="binomial", intercept="task", structure="independent", common=False, lam=0.1)
    chance, scale = result.predict(data), data.filter(regex="^x").std(ddof=0)
    loss = -np.log(chance.where(data.y == 1, 1 - chance)).groupby(data.task).mean().sum()
    assert loss + 0.05 * (result.task_coef.mul(scale, axis=0) ** 2).sum().sum() == pytest.approx(result.objective)


def test_the_levels_variance_is_reml_given_the_slopes():
    data = with_levels()
    result = mr.fit_spats("y ~ . + (1 | task)", data, **GIVEN)
    X = data.filter(regex="^x")
    left = data.y - ((X - X.mean()) * result.task_coef.T.loc[data.task].to_numpy()).sum(axis=1)
    reml = MixedLM(left.to_numpy(), np.ones(len(left)), data.task).fit()
    assert_allclose([result.varcorr.iloc[0, 0], result.sigma**2], [reml.cov_re[0, 0], reml.scale], rtol=0.02)
    assert result.loglik is None and result.vcov() is None and "is no likelihood" in words(result)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("p", [3, 16, 120])
def test_a_random_intercept_ignores_the_origin_and_sparsity(family, p):
    data = binary(p) if family == "binomial" else with_levels(p)
    options, X = {"family": family, "intercept": "random", "tol": 1e-9, **GIVEN}, data.filter(regex="^x")
    dense, matrix = fit(data, **options), sparse.csr_matrix(X + 2)
    beside = fit(data[["task", "y"]], "y ~ 1", features=matrix, **options)
    assert_allclose(beside.predict(data, features=matrix), dense.fitted, atol=2e-3)
    assert_allclose(fit(data.assign(**(X + 50)), **options).fitted, dense.fitted, atol=2e-3)


def test_a_random_intercept_sees_a_predictor_of_the_task_and_ignores_a_kept_terms_origin():
    data = draw(np.ones((2, 40)), 4).assign(size=lambda rows: rows.task % 4, y=lambda rows: rows.y + rows.task % 4)
    options = {"intercept": "random", "lam": 1.0, "lam_common": 0.1, "sparsity": 1}
    assert fit(data, **options).coef["size"] == pytest.approx(1, abs=0.15)
    near, far = (fit(data.assign(x0=data.x0 + shift), keep="x0", **options) for shift in (0, 2000))
    assert_allclose(far.fitted, near.fitted, atol=1e-4)


def test_counts_of_trials_are_their_rows():
    data = binary().assign(again=lambda rows: np.roll(rows.y, 1))
    counted = data.assign(yes=data.y + data.again, no=2 - data.y - data.again)
    together = fit(counted, "cbind(yes, no) ~ x0 + x1", family="binomial", tol=1e-9, **GIVEN)
    apart = fit(pd.concat([data, data.assign(y=data.again)]), "y ~ x0 + x1", family="binomial", tol=1e-9, **GIVEN)
    assert_allclose(together.task_coef, apart.task_coef, atol=1e-3)


@pytest.mark.parametrize("intercept", ["random", "task"])
def test_a_task_of_one_outcome_and_a_separating_predictor_stay_finite(intercept):
    data = binary().assign(y=lambda rows: ((rows.x1 > 0) & (rows.task > 0)).astype(int))
    result = fit(data, family="binomial", intercept=intercept, sparsity=1)
    link = result.predict(data, type="link")
    assert result.converged and np.isfinite(link).all() and result.fitted[data.task == 0].mean() < 0.2


def test_a_tuned_logistic_fit_beats_separate_ones_and_is_saved(tmp_path):
    data, test = binary(6, [40] * 6), binary(6, [200] * 6, seed=1)
    result, alone = fit(data, family="binomial"), fit(data, family="binomial", lam=1e-3, sparsity=1, common=False)
    losses = [-np.log(np.abs(1 - test.y - each.predict(test))).mean() for each in (result, alone)]
    assert losses[0] < 0.9 * losses[1] and "Odds ratios" in words(result) and "Held-out deviance" in result.to_html()
    result.save(tmp_path / "fit", data=False)
    loaded = mr.load(tmp_path / "fit")
    assert_allclose(loaded.predict(test), result.predict(test))
    assert loaded.icc == result.icc > 0 and loaded.sigma is None


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_adapt_from_five_binary_rows_moves_towards_them(kernel):
    data = binary()
    result, new = fit(data, family="binomial", kernel=kernel, **GIVEN), data[:5].assign(task=9)
    low, mixed, high = (result.adapt(new.assign(y=y)).predict(new).mean() for y in (0, [0, 1, 0, 1, 0], 1))
    assert 0.01 < low < mixed - 0.1 and mixed + 0.1 < high < 0.99


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_many_new_tasks_are_each_adapted_alone(family, is_sparse):
    make = binary if family == "binomial" else with_levels
    kinds = dict.fromkeys(["x0", "x1", "x2"], pd.SparseDtype(float, 0) if is_sparse else float)
    result = fit(make().astype(kinds), family=family, **GIVEN)
    new = make(sizes=[5, 1, 5, 20, 3, 5], seed=1).sample(frac=1, random_state=0).astype(kinds)
    together = result.adapt(new)
    for task, rows in new.groupby("task"):
        assert_allclose(together.predict(rows), result.adapt(rows).predict(rows), atol=1e-6, err_msg=str(task))


def test_a_kernel_fit_adapts_to_one_task_at_a_time():
    with pytest.raises(mr.OptionError, match="each in turn"):
        fit(with_levels(), kernel="rbf", **GIVEN).adapt(with_levels(seed=1))


@pytest.mark.parametrize(
    ("formula", "options", "says"),
    [
        ("y ~ . + (x0 | task)", {}, r"no bar term but \(1 \| task\)"),
        ("y ~ . - 1 + (1 | task)", {}, "common intercept"),
        ("y ~ .", {"family": "poisson"}, "use fit_meta"),
        ("y ~ .", {"family": "binomial", "keep": "x0"}, "Leave those terms penalised"),
        ("y ~ .", {"family": "binomial", "structure": "precision"}, 'structure="sparse"'),
    ],
)
def test_what_is_not_offered_names_the_nearest_that_is(formula, options, says):
    with pytest.raises(mr.OptionError, match=says):
        fit(binary(), formula, **options)


@pytest.mark.parametrize(("sizes", "says"), [([12], "two tasks or more"), ([1] * 12, "one row")])
def test_a_random_intercept_needs_tasks_and_rows(sizes, says):
    with pytest.raises(mr.DataError, match=says):
        fit(draw(np.ones((2, len(sizes))), sizes), intercept="random", **GIVEN)
