"""SPATS against cvxpy and the paper's theorems, and what it says of tasks whose relations are known."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import words
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from spats_helpers import STRUCTURES, added, draw, fit, in_blocks

import metareg as mr
from metareg.solvers.spats import splitting


def conic(data, lam, ridge, intercept, penalty):
    """The objective as the docs state it. ``penalty`` gives g(Ω) and its constraints."""
    p, T = data.shape[1] - 2, data.task.nunique()
    block, w, b = cp.Variable((T + p, T + p), PSD=True), cp.Variable(p), cp.Variable(T)
    g, constraints = penalty(block[:T, :T], T)
    constraints += [w == 0] * (ridge is None) + {"task": [], "common": [b == b[0]], "none": [b == 0]}[intercept]
    loss = sum(
        cp.sum_squares(rows.iloc[:, :p].to_numpy() @ (w + block[T:, t]) + b[t] - rows.y.to_numpy()) / len(rows)
        for t, rows in data.groupby("task")
    )
    objective = loss + (ridge or 0) / 2 * cp.sum_squares(w) + lam / 2 * (cp.trace(block[T:, T:]) + g)
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize(
    ("p", "ridge", "intercept"), [(3, None, "task"), (3, 0.7, "common"), (9, 0.7, "task"), (22, None, "none")]
)
def test_the_objective_is_cvxpys(name, p, ridge, intercept):
    options, penalty = STRUCTURES[name]
    data = draw(in_blocks(p, 2, 3), [4, 15, 7, 9, 30, 2]).assign(y=lambda rows: rows.y + 1)
    common = {"common": False} if ridge is None else {"lam_common": ridge}
    result = fit(data, lam=0.5, intercept=intercept, standardize=False, **common, **options)
    best = conic(data, 0.5, ridge, intercept, penalty)
    assert result.converged and result.objective == pytest.approx(best, rel=1e-5)
    omega = result.task_cov.to_numpy()
    assert (omega == omega.T).all() and np.linalg.eigvalsh(omega)[0] > -1e-12


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
def test_the_gap_bounds_the_distance_from_the_optimum(tol):
    data = draw(in_blocks(5, 2, 3), 12)
    result = fit(data, "y ~ . - 1", lam=0.5, sparsity=0.4, common=False, standardize=False, tol=tol)
    at_zero = (data.y**2).groupby(data.task).mean().sum()
    excess = (result.objective - conic(data, 0.5, None, "none", added(0.4))) / at_zero
    assert -1e-7 <= excess <= result.gap + 1e-7 <= tol + 1e-7


def test_theorem_1_a_zero_keeps_a_tasks_rows_out_of_the_others_expansion():
    coef = in_blocks(60, 2, 2)
    data = draw(coef, 8)
    # Tasks in a block see similar rows, so that they link although there are far more predictors than rows.
    X = data.iloc[:, :60].to_numpy().reshape(2, 2, 8, 60)
    X = (X[:, :1] + 0.3 * X).reshape(32, 60)
    data = pd.DataFrame(X).assign(task=data.task, y=(X * coef.T[data.task]).sum(axis=1))
    result = fit(data, "y ~ . - 1", lam=1, sparsity=0.5, common=False, standardize=False, tol=1e-12)
    expansion = np.linalg.lstsq(X.T, result.task_coef, rcond=None)[0]
    used = np.linalg.norm(expansion.reshape(4, 8, 4), axis=1) > 1e-6
    assert (used == (result.task_cov != 0)).all(axis=None) and used.sum() == 8


@pytest.mark.parametrize("sparsity", [0.1, 0.5, 1])
def test_theorem_2_bounds_the_covariance_from_below(sparsity):
    result = fit(draw(in_blocks(12, 2, 3), 30), lam=0.3, sparsity=sparsity, common=False, standardize=False)
    bound = np.linalg.svd(result.task_coef, compute_uv=False)[-1] / np.sqrt(1 + sparsity * 5)
    assert np.linalg.eigvalsh(result.task_cov)[0] >= bound > 0.05


def test_the_published_objective_relates_nothing_and_says_why():
    result = fit(draw(in_blocks(30, 2, 3), 40), sparsity=1, common=False)
    assert np.count_nonzero(result.task_cov) == 6 and result.relations().empty
    assert "published objective. At sparsity=1 no task is related" in words(result)


def test_blocks_are_found_and_help():
    coef = in_blocks(40, 3, 4)
    data, test = draw(coef, 48), draw(coef, 50, seed=1)
    default, published = fit(data), fit(data, sparsity=1, common=False)
    assert sorted(default.groups) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    assert "depart from the common model together in 3 groups" in words(default)
    assert list(default.relations().columns) == ["task_a", "task_b", "correlation", "cosine", "p_value"]
    errors = [((each.predict(test) - test.y) ** 2).mean() for each in (default, published)]
    assert errors[0] < 0.85 * errors[1]
    drawn = default.plot("task_cov").axes[0]
    assert len(drawn.patches) == 3 and drawn.images[0].get_array().shape == (12, 12)
    assert len(default.plot("graph").axes[0].patches) == len(default.relations())


def test_a_new_task_is_drawn_towards_its_block():
    coef = in_blocks(40, 3, 5)
    data = draw(coef, 40)
    new = data[data.task == 14]
    novel = fit(data[data.task < 14]).adapt(new[:8])
    assert np.corrcoef(novel.coef, coef[:, 14])[0, 1] > 0.85


@pytest.mark.parametrize("p", [2, 5, 30])
def test_independent_deviations_name_no_relation(p):
    coefs = np.random.default_rng(p).normal(size=(20, p, 8))
    fits = [fit(draw(1 + coef, 25, seed=seed), lam=0.3, sparsity=0.2) for seed, coef in enumerate(coefs)]
    assert np.mean([each.relations().empty for each in fits]) >= 0.85
    assert all(len(each.relations(all=True)) for each in fits)  # there were links to reject


def test_an_outlying_task_is_named():
    coef = np.column_stack([in_blocks(30, 1, 7), in_blocks(30, 1, 1, seed=1)])
    for common in (True, False):
        result = fit(draw(coef, 60), structure="outlier", common=common)
        assert result.outliers == [7] and "Outlying tasks: 7." in words(result)
        assert fit(draw(coef[:, :7], 60), structure="outlier", common=common).outliers == []


@pytest.mark.parametrize(("task_sd", "noise"), [(0.2, 0.1), (0.5, 0.5)])
@pytest.mark.parametrize("structure", ["sparse", "independent"])
def test_what_the_tasks_share_goes_to_the_common_part(structure, task_sd, noise):
    study = mr.simulate(tasks=10, rows_per_task=40, p=10, task_sd=task_sd, noise=noise)
    assert_allclose(fit(study.data, structure=structure).coef, study.task_coef.mean(axis=1), atol=0.25)


def test_the_sparse_inverse_is_stationary_and_says_that_it_is_not_convex():
    data = draw(in_blocks(20, 2, 3), 30)
    options = {"lam": 0.5, "common": False, "standardize": False}
    result = fit(data, structure="precision", sparsity=0.3, **options)
    assert result.gap is None and result.converged and "not convex" in words(result)
    linked = np.abs(np.linalg.inv(result.task_cov)) > 1e-9
    assert linked[:3, :3].all() and linked[3:, 3:].all() and not linked[:3, 3:].all()
    assert_allclose(fit(data, structure=result.task_cov, **options).task_coef, result.task_coef, atol=1e-3)


def test_a_linear_kernel_is_the_linear_model():
    data = draw(in_blocks(4, 2, 2), 15)
    options = {"lam": 0.4, "sparsity": 0.3, "lam_common": 1.0, "tol": 1e-10}
    plain, kernel = fit(data, **options), fit(data, kernel=lambda a, b: a @ b.T, **options)
    assert kernel.objective == pytest.approx(plain.objective, rel=1e-7)
    assert_allclose(kernel.predict(data[::-1]), plain.predict(data[::-1]), atol=1e-4)
    assert kernel.coef is None and kernel.task_coef is None and "has no coefficients" in words(kernel)


def test_independent_tasks_with_a_kernel_are_kernel_ridges():
    data, new = draw(in_blocks(2, 2, 1), 20), draw(in_blocks(2, 2, 1), 5, seed=1)
    options = {"structure": "independent", "common": False, "standardize": False, "tol": 1e-12}
    result = fit(data, "y ~ . - 1", lam=0.1, kernel=rbf_kernel, **options)
    for task, rows in data.groupby("task"):
        ridge = KernelRidge(alpha=0.1 * 20 / 2, kernel="rbf").fit(rows[["x0", "x1"]], rows.y)
        assert_allclose(result.predict(new.assign(task=task)), ridge.predict(new[["x0", "x1"]]), atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_kernel_fits_a_curve_and_is_saved(kernel, tmp_path):
    data, test = (draw(np.zeros((2, 4)), 30, 0.1, seed).assign(y=lambda d: d.y + d.x0**2) for seed in (0, 1))
    result = fit(data, kernel=kernel)
    assert ((result.predict(test) - test.y) ** 2).mean() < 0.3 * test.y.var()
    result.save(tmp_path / "fit")
    mr.load(tmp_path / "fit").adapt(test[:5]).save(tmp_path / "novel")
    assert_allclose(mr.load(tmp_path / "novel").predict(test[:30]), result.adapt(test[:5]).predict(test[:30]))
    with pytest.raises(mr.OptionError, match="data=False"):
        result.save(tmp_path / "fit", data=False)


@pytest.mark.parametrize("p", [6, 300])
def test_sparse_predictors_give_the_dense_fit(p, tmp_path):
    data = draw(in_blocks(p, 2, 2), 20)
    names = list(data.columns[:p])
    data[names] = data[names].where(data[names] > 0.8, 0.0)
    matrix, options = sparse.csr_matrix(data[names]), {"lam": 0.5, "sparsity": 0.4, "tol": 1e-10}
    dense = fit(data, **options)
    columns = fit(data.astype(dict.fromkeys(names, pd.SparseDtype(float, 0))), **options)
    fit(data[["task", "y"]], "y ~ 1", features=matrix, **options).save(tmp_path / "fit")
    beside = mr.load(tmp_path / "fit")
    for result in (columns, beside):
        assert_allclose(result.task_coef, dense.task_coef, atol=1e-4)
        assert_allclose(result.update(lam=2).fitted, dense.update(lam=2).fitted, atol=1e-4)
    assert_allclose(beside.predict(data, features=matrix), dense.fitted, atol=1e-4)
    assert_allclose(beside.adapt(data[:5], features=matrix[:5]).coef, dense.adapt(data[:5]).coef, atol=1e-4)
    with pytest.raises(mr.DataError, match="features="):
        beside.predict(data)


def test_a_two_level_response_has_scikit_learns_auc():
    data = draw(in_blocks(4, 2, 2), 40).assign(y=lambda rows: np.where(rows.y > 0, "yes", "no"))
    result = fit(data)
    auc = np.mean([roc_auc_score(rows.y, result.predict(rows)) for _, rows in data.groupby("task")])
    assert result.glance()["auc"].item() == pytest.approx(auc) and f"{auc:.3f} on the fitted rows" in words(result)
    assert (result.predict(data, type="class") == np.where(result.fitted > 0.5, "yes", "no")).all()


def test_task_cov_of_a_sparse_fit_is_spats_on_its_support(sketches):
    data = mr.simulate(tasks=6, rows_per_task=30, p=8, k=3, task_sd=0.4).data
    meta = mr.fit_meta("y ~ .", data, "task")
    assert_allclose(meta.task_cov, fit(data, "y ~ " + " + ".join(meta.support)).task_cov)
    assert "This is SPATS on the selected predictors" in meta.to_html()


def test_a_fit_that_does_not_converge_warns_and_says_so(monkeypatch):
    monkeypatch.setattr(splitting, "MAX_STEPS", 2)
    with pytest.warns(mr.ConvergenceWarning):
        result = fit(draw(in_blocks(5, 2, 3), 12), lam=0.5, sparsity=0.4)
    assert not result.converged and "DID NOT CONVERGE" in str(result)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"sparsity": 2}, "from 0 to 1"),
        ({"structure": ["sparse", "cluster"]}, "cannot be added"),
        ({"structure": np.eye(2)}, "must be a DataFrame"),
        ({"structure": pd.DataFrame([[1.0]])}, "no row for task 1"),
        ({"structure": pd.DataFrame([[1.0, 2], [2, 1]])}, "not positive semidefinite"),
        ({"kernel": "linear"}, "rbf"),
        ({"kernel": lambda a, b: -a @ b.T}, "not positive semidefinite"),
        ({"kernel": lambda a, b: 1.0}, "len\\(A\\) by len\\(B\\)"),
        ({"common": False, "lam_common": 1}, "common=False"),
    ],
)
def test_a_bad_option_says_why(options, says):
    with pytest.raises(mr.OptionError, match=says):
        fit(draw(in_blocks(2, 2, 1), 10), **options)
