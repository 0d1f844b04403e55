import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import real_data, small, words

import metareg as mr
from metareg.solvers.group import descent

every_penalty = pytest.mark.parametrize("penalty", descent.PENALTIES)


def study(n_tasks=6, rows=40, seed=0, noise=0.3):
    """All tasks use a and b, and task t2 alone uses c."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n_tasks * rows, 6)), columns=list("abcdef"))
    task = np.arange(len(data)) % n_tasks
    data["y"] = task + 2 * data.a - data.b + 3 * data.c * (task == 2) + noise * random.normal(size=len(data))
    return data.assign(task=[f"t{t}" for t in task])


def fixed(data, penalty, formula="y ~ .", task="task", **options):
    sparse = {"lam_sparse": 0.06} if penalty in descent.TWO_PARTS else {}
    return mr.fit_group(formula, data, task, penalty=penalty, **{"lam": 0.2, "tol": 1e-12, **sparse, **options})


@every_penalty
@pytest.mark.parametrize("intercept", ["task", "common"])
def test_members_add_up_to_the_objective(penalty, intercept):
    data = study().assign(a=lambda d: 10 * d.a + 5, weight=np.resize([1.0, 2, 5, 3, 1], 240))
    fit = fixed(data, penalty, intercept=intercept, weights="weight")
    X, weight = data[fit.coef.index], data.weight
    sd = np.sqrt(np.diag(np.cov(X.T, aweights=weight, ddof=0)))[:, None]
    by_hand = fit.intercepts[data.task].to_numpy() + (X.to_numpy() * fit.task_coef[data.task].T.to_numpy()).sum(1)
    np.testing.assert_allclose(fit.predict(data), by_hand)
    if penalty in descent.TWO_PARTS:
        pd.testing.assert_frame_equal(fit.shared_coef + fit.sparse_coef, fit.task_coef)
        paid = 0.2 * (fit.shared_coef * sd).abs().max(axis=1).sum() + 0.06 * np.abs(fit.sparse_coef * sd).sum().sum()
    else:
        assert fit.shared_coef is fit.sparse_coef is fit.lam_sparse is None
        paid = 0.2 * np.linalg.norm(fit.task_coef * sd, 2 if penalty == "l12" else np.inf, axis=1).sum()
    assert fit.objective == pytest.approx(np.average(fit.residuals**2, weights=weight) / 2 + paid)
    common = fit.shared_coef["t0"] if penalty == "shared" else fit.task_coef.mean(axis=1)
    np.testing.assert_allclose(fit.coef, common)


@pytest.mark.parametrize("penalty", descent.TWO_PARTS)
def test_the_parts_separate_what_is_shared_from_a_tasks_own(penalty):
    fit = fixed(study(), penalty)
    assert fit.support == ["a", "b", "c"]
    assert fit.task_support == {f"t{t}": ["a", "b", *["c"] * (t == 2)] for t in range(6)}
    assert fit.shared_coef.any(axis=1).tolist() == [True, True, False, False, False, False]
    assert fit.sparse_coef.loc["c", "t2"] > 2
    assert fit.tidy()["n_tasks"].tolist() == [6, 6, 1]
    assert "The tasks share a and b" in words(fit)
    assert re.search(r"a part of their own for [^.]*\bc\b", words(fit))
    cells = fit.plot("map").axes[0].images[0].get_array()
    assert cells[2].tolist() == [0, 0, 2, 0, 0, 0]
    assert (cells[:2] % 2 == 1).all()


@every_penalty
@pytest.mark.parametrize("lam", ["cv", "cv1se"])
def test_tuned_fits_predict_near_the_noise_and_can_be_repeated(penalty, lam):
    fit, test = mr.fit_group("y ~ .", study(), "task", penalty=penalty, lam=lam), study(seed=1)
    assert ((test.y - fit.predict(test)) ** 2).mean() < 1.6 * 0.3**2
    assert "too few rows" not in words(fit)
    assert max(map(len, str(fit).splitlines())) <= 80
    np.testing.assert_allclose(fit.update(lam=fit.lam, lam_sparse=fit.lam_sparse).task_coef, fit.task_coef, atol=1e-3)


def test_lam_sparse_is_tuned_at_a_given_lam():
    fit = mr.fit_group("y ~ .", study(), "task", penalty="dirty", lam=0.2)
    assert fit.lam == 0.2
    assert 0.2 / 6 < fit.lam_sparse < 0.2
    assert fit.plot("tuning").axes[0].get_xlabel() == "the own parts' λ"


@every_penalty
def test_whole_weights_are_repeated_rows(penalty):
    data = study().assign(weight=np.resize([1, 2, 3, 1, 4], 240))
    repeated = data.loc[data.index.repeat(data.weight)].drop(columns="weight").sample(frac=1, random_state=0)
    np.testing.assert_allclose(
        fixed(data, penalty, weights="weight").task_coef, fixed(repeated, penalty).task_coef, atol=1e-7
    )


@every_penalty
def test_tuning_ignores_units_and_row_order(penalty):
    data = study().assign(fold=np.arange(240) // 60)
    other = data.assign(y=data.y * 1e6, a=data.a * 1e-12, b=data.b + 1e9).iloc[::-1]
    one, two = (mr.fit_group("y ~ .", d, "task", penalty=penalty, folds="fold") for d in (data, other))
    assert two.lam == pytest.approx(1e6 * one.lam)
    np.testing.assert_allclose(two.fitted.sort_index() / 1e6, one.fitted, atol=1e-4)


@every_penalty
def test_kept_terms_are_each_tasks_least_squares(penalty):
    data = study()
    for fit in (fixed(data, penalty, keep=["c", "d"], lam=1e6).update(lam_sparse=None, penalty="l12"),
                mr.fit_group("y ~ c + d", data, "task", penalty=penalty, keep=["c", "d"])):  # fmt: skip
        assert fit.support == ["c", "d"]
        rows = data[data.task == "t2"]
        slopes = np.linalg.lstsq(rows[["c", "d"]].assign(one=1), rows.y, rcond=None)[0]
        np.testing.assert_allclose([*fit.task_coef.loc[["c", "d"], "t2"], fit.intercepts["t2"]], slopes)
        assert ("always kept" if len(fit.coef) > 2 else "no selection") in words(fit)


@every_penalty
@pytest.mark.parametrize("intercept", ["task", "common"])
def test_constants_stay_at_zero(penalty, intercept):
    data = study().assign(tenth=0.1, zero=0.0)
    fit = mr.fit_group("y ~ .", data, "task", penalty=penalty, intercept=intercept, keep="zero")
    assert not fit.task_coef.loc[["tenth", "zero"]].any(axis=None)
    assert "Constant, and so left at 0: tenth and zero" in words(fit)


@every_penalty
@pytest.mark.parametrize("rows", [slice(6), [0, 6, 7, 12, 13, 14, 18], [0, 1, 6]])
def test_the_smallest_data_give_a_fit_that_names_its_limit(penalty, rows):
    fit = mr.fit_group("y ~ .", small().iloc[rows], "time", penalty=penalty)
    assert np.isfinite(fit.task_coef).all(axis=None)
    assert ("only one task" if rows == slice(6) else "fit_meta pools the tasks, and is made for") in words(fit)


@pytest.mark.parametrize("penalty", descent.TWO_PARTS)
def test_one_task_at_a_given_lam_is_the_lasso(penalty):
    data = small().iloc[:6]
    fit = mr.fit_group("y ~ .", data, "time", penalty=penalty, lam=0.1, tol=1e-12)
    np.testing.assert_allclose(fit.coef, mr.fit_meta("y ~ .", data, "time", lam=0.1, tol=1e-12).coef, atol=1e-8)
    assert "one task needs no part of its own" in words(fit)


@every_penalty
def test_a_huge_lam_selects_nothing(penalty, sketches):
    fit = mr.fit_group("y ~ .", small(), "time", penalty=penalty, lam=1e6)
    assert fit.support == []
    assert fit.gamma is fit.task_cov is fit.linf_radius is fit.linf_bound is None
    assert "Nothing was selected" in words(fit)
    assert "Nothing was selected" in fit.to_html()


@pytest.mark.parametrize(
    ("lam_sparse", "note"), [(0.01, "Nothing can be shared"), (0.1, "whole number"), (0.5, "No task can have")]
)
def test_ratios_that_defeat_the_two_parts_are_noted(lam_sparse, note):
    assert note in words(fixed(study(), "dirty", lam_sparse=lam_sparse))


def test_an_unfinished_fit_warns_and_says_why():
    data = small().assign(a=lambda d: d.a + 1e9)
    with pytest.warns(mr.ConvergenceWarning):
        fit = fixed(data, "l12", task="time", intercept="common")
    assert not fit.converged
    assert "DID NOT CONVERGE" in words(fit)
    assert "slows the solver: a" in words(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "lasso"}, "penalty must be"),
        ({"lam": "auto"}, "lam must be"),
        ({"lam_sparse": 0.1}, "no sparse part"),
        ({"penalty": "dirty", "lam_sparse": 0}, "lam_sparse must be"),
        ({"folds": "block"}, "must split rows within tasks"),
        ({"task": "row", "intercept": "common"}, "Every task has one row"),
    ],
)
def test_bad_requests_are_refused(options, message):
    data = small().assign(block=lambda d: d.time % 2, row=range(24))
    with pytest.raises(mr.MetaregError, match=message):
        mr.fit_group("y ~ a + b", data, **{"task": "time"} | options)


def test_gamma_is_that_of_the_union():
    data = study()
    fit = fixed(data, "dirty")
    X = data[list("abcdef")]
    X = ((X - X.groupby(data.task).transform("mean")) / X.std(ddof=0)).to_numpy()
    overlap = np.abs(np.linalg.lstsq(X[:, :3], X[:, 3:], rcond=None)[0]).sum(axis=0)
    assert fit.gamma == pytest.approx(1 - overlap.max())


def test_a_new_task_is_predicted_from_five_rows():
    data = study(n_tasks=7)
    new = data[data.task == "t6"]
    fit = pickle.loads(pickle.dumps(mr.fit_group("y ~ .", data.drop(new.index), "task")))
    assert ((new.y - fit.adapt(new[:5]).predict(new))[5:] ** 2).mean() < 0.1 * new.y.var()
    assert "a" in fit.adapt(new[:15], method="lasso").support


def test_the_radius_covers_the_tasks_mean_slopes():
    random, covered = np.random.default_rng(0), 0
    task = np.repeat(np.arange(10), 25)
    for _ in range(60):
        X, slopes = random.normal(size=(250, 8)), [1, -1] + 0.4 * random.normal(size=(10, 2))
        data = pd.DataFrame(X).assign(y=(X[:, :2] * slopes[task]).sum(axis=1) + random.normal(size=250), task=task)
        fit = mr.fit_group("y ~ .", data, "task", lam=0.1, standardize=False)
        covered += np.abs(fit.coef - [1, -1, 0, 0, 0, 0, 0, 0]).max() <= fit.linf_radius
    assert covered >= 55


def test_many_tasks_are_mapped_by_their_shares():
    fit = fixed(study(n_tasks=200, rows=12), "shared", lam_sparse=0.005)
    axes = fit.plot("map").axes[0]
    assert sum(bar.get_width() for bar in axes.patches) == pytest.approx(100 * len(fit.support))
    assert len(str(fit).splitlines()) < 80


def test_kouno_runs_with_default_tuning(sketches):
    fit = mr.fit_group("EGR2 ~ .", real_data("kouno"), "time", penalty="dirty")
    assert fit.converged
    assert {"KLF10", "PPARD"} <= set(fit.support)
    assert "Which task uses which predictor" in fit.to_html()
