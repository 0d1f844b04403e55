"""fit_meta with random effects under square loss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import metareg as mr
from metareg.models import pooling


def uneven(seed=0):
    """Tasks of unequal size, with weights, a column far from zero, and one that is constant within tasks."""
    data = mr.simulate(tasks=30, rows_per_task=8, p=10, k=3, noise=0.5, intercept_sd=1, seed=seed).data
    level = np.random.default_rng(seed).normal(size=30)[data.task - 1]
    data = data.assign(y=data.y + 2 * level, x2=data.x2 * 30 + 500, x10=level, w=data.index % 3 + 1.0)
    return data.sample(frac=0.7, random_state=seed)


def test_a_bar_term_is_the_option():
    data = uneven().drop(columns="w")
    fit = mr.fit_meta("y ~ . + (1 | task)", data)
    assert fit.support == ["x1", "x2", "x3", "x10"]
    assert_frame_equal(fit.task_coef, mr.fit_meta("y ~ .", data, "task", intercept="random").task_coef)
    assert list(fit.varcorr) == ["(Intercept)", "x1", "x2", "x3"]
    assert np.ptp(fit.task_coef.loc["x10"]) == 0 and np.ptp(fit.task_coef.loc["x1"]) > 0
    assert "x10" not in mr.fit_meta("y ~ .", data, "task").support


def test_the_default_rule_gives_the_mixed_model_on_its_support():
    data = uneven().assign(x2=lambda rows: (rows.x2 - 500) / 30)
    fit = mr.fit_meta("y ~ . - w + (x1 | task)", data, errors="model")
    peer = smf.mixedlm("y ~ " + " + ".join(fit.support), data, groups="task", re_formula="x1").fit(method="powell")
    assert_allclose([fit.intercept, *fit.coef[fit.support]], peer.fe_params, atol=2e-3)
    assert_allclose(fit.tidy()["std_error"], peer.bse_fe.iloc[1:], rtol=0.05)
    assert peer.llf - 1e-6 <= fit.loglik <= peer.llf + 0.01
    assert_allclose(fit.fitted, peer.fittedvalues, atol=0.02)


@pytest.mark.parametrize("most_for_sums", [1000, 0])
def test_the_lasso_meets_the_optimality_conditions_of_the_whitened_problem(monkeypatch, most_for_sums):
    monkeypatch.setattr(pooling, "_MOST_FOR_SUMS", most_for_sums)
    data = uneven()
    fit = mr.fit_meta("y ~ . + (1 | task)", data, lam=0.1, weights="w", keep="x5")
    X, weights = data[fit.coef.index].to_numpy(), data.w.to_numpy()
    Z = data.assign(**{"(Intercept)": 1.0})[fit.varcorr.index].to_numpy()
    same = data.task.to_numpy() == data.task.to_numpy()[:, None]
    inverse = np.linalg.inv(np.diag(1 / weights) + same * (Z @ fit.varcorr.to_numpy() @ Z.T) / fit.sigma**2)
    inverse /= weights.sum()
    residuals = data.y.to_numpy() - fit.intercept - X @ fit.coef.to_numpy()
    assert abs(inverse.sum(axis=0) @ residuals) < 1e-8
    X = X - inverse.sum(axis=0) @ X / inverse.sum()
    whitened, sd = np.sqrt(np.diag(X.T @ inverse @ X)), np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    gradient = pd.Series(X.T @ inverse @ residuals / whitened * np.median(sd / whitened), fit.coef.index)
    assert_allclose(
        gradient[fit.support], 0.1 * np.sign(fit.coef[fit.support]) * np.not_equal(fit.support, "x5"), atol=1e-4
    )
    assert gradient.drop(fit.support).abs().max() < 0.1 and len(fit.support) < 10


def test_sums_and_rows_cross_validate_alike(monkeypatch):
    by_sums = mr.fit_meta("y ~ . + (1 | task)", uneven(), lam="cv", weights="w")
    monkeypatch.setattr(pooling, "_MOST_FOR_SUMS", 0)
    assert_series_equal(by_sums.update().coef, by_sums.coef, rtol=1e-6)
    assert by_sums.update().gamma == pytest.approx(by_sums.gamma)


@pytest.mark.parametrize("errors", ["task", "model"])
def test_vcov_agrees_with_the_errors(errors):
    fit = mr.fit_meta("y ~ . + (1 | task)", uneven(), weights="w", errors=errors)
    assert_allclose(np.sqrt(np.diag(fit.vcov()))[1:], fit.tidy()["std_error"])


def test_a_named_slope_varies_although_it_is_not_selected():
    data = uneven()
    data["y"] += data.x5 * np.where(data.task % 2, 1, -1)
    fit = mr.fit_meta("y ~ . - w + (x5 | task)", data)
    assert "x5" not in fit.support
    slopes = fit.task_coef[data.task].T.to_numpy()
    assert_allclose(fit.fitted, fit.intercepts[data.task].to_numpy() + (data[fit.coef.index] * slopes).sum(axis=1))


def test_tasks_of_one_row_count():
    data = mr.simulate(tasks=60, rows_per_task=2, p=10, k=2, noise=0.5, intercept_sd=0.5).data
    data = data[(data.task <= 3) | (data.index % 2 == 0)]
    assert mr.fit_meta("y ~ . + (1 | task)", data).support == ["x1", "x2"]


@pytest.mark.parametrize(("k", "tasks"), [(5, 9), (0, 27)])
def test_the_exact_support_from_few_tasks(k, tasks):
    studies = [mr.simulate(tasks=tasks, k=k, seed=seed) for seed in range(20)]
    assert sum(mr.fit_meta("y ~ . + (1 | task)", study.data).support == study.support for study in studies) >= 18


@pytest.mark.parametrize("formula", ["y ~ x1 + x3 + x4", "y ~ x1 + x3 + x4 + (1 | task)"])
def test_an_offset_is_taken_from_the_response(formula):
    data = uneven()
    fit, plain = (
        mr.fit_meta(formula + " + offset(x6)", data, "task"),
        mr.fit_meta(formula, data.eval("y = y - x6"), "task"),
    )
    assert_frame_equal(fit.tidy(), plain.tidy())
    assert_frame_equal(fit.predict(data, interval=True), plain.predict(data, interval=True).add(data.x6, axis=0))
    adapted = fit.adapt(data[data.task == 3]).predict(data[data.task == 3])
    assert_allclose(adapted - data.x6[adapted.index], plain.adapt(data[data.task == 3].eval("y = y - x6")).fitted)


@pytest.mark.parametrize(
    "options", [{"formula": "y ~ . + (1 | task)"}, {"formula": "y ~ . + (x1 | task)", "lam": "cv"}]
)
def test_dask_gives_the_fit_in_memory(options):
    dd = pytest.importorskip("dask.dataframe")
    data = uneven().reset_index(drop=True)
    fit, parted = (
        mr.fit_meta(data=rows, weights="w", **options) for rows in (data, dd.from_pandas(data, npartitions=3))
    )
    for member in (
        lambda f: f.tidy(),
        lambda f: f.varcorr,
        lambda f: f.glance(),
        lambda f: f.predict(data, interval=True),
    ):
        assert_frame_equal(member(parted), member(fit), rtol=1e-8, atol=1e-10)
    assert "(Intercept)" in str(parted)
    with pytest.raises(mr.OptionError, match="in memory"):
        mr.fit_meta("(y > 0) ~ x1", dd.from_pandas(data, npartitions=2), "task", family="binomial")


def test_fit_each_equals_a_loop():
    data = uneven().drop(columns="w")
    each = mr.fit_each(["y", "x1"], "~ . + (1 | task)", data)
    for name in each:
        own = each.tidy().query("response == @name")
        assert_allclose(own[["estimate", "lower"]], each[name].tidy()[["estimate", "lower"]])
        assert list(own.predictor) == mr.fit_meta(f"{name} ~ . + (1 | task)", data).support


def test_the_papers_second_step_is_refused():
    data = uneven()
    with pytest.raises(mr.OptionError, match="shrink"):
        mr.fit_meta("y ~ x1 + (1 | task)", data).adapt(data[data.task == 1], method="lasso")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_too_little_for_the_random_effects_is_refused(family):
    data = uneven().assign(y=lambda rows: rows.y > 0)
    for formula, rows, cause in (
        ("y ~ x1 + (1 | task)", data.assign(task=1), "one task"),
        ("y ~ x1 + (1 | task)", data.assign(task=data.index), "one row"),
        ("y ~ x1 + (x1 + x3 | task)", data.groupby("task").head(2), "random effects"),
    ):
        with pytest.raises(mr.DataError, match=cause):
            mr.fit_meta(formula, rows, family=family)


def test_cross_validation_leaves_rows_for_the_variances():
    fit = mr.fit_meta("y ~ . + (1 | task)", mr.simulate(tasks=6, p=300).data, lam="cv")
    assert 0 < len(fit.support) <= 15 and np.isfinite(fit.varcorr).all(axis=None)


def test_a_known_tasks_mean_is_covered_when_unselected_slopes_vary():
    random, tasks = np.random.default_rng(0), np.repeat(np.arange(20), 40)
    X, slopes = random.normal(size=(800, 20)), np.eye(20)[0] + 0.2 * random.normal(size=(20, 20))
    mean = (X * slopes[tasks]).sum(axis=1) + random.normal(size=20)[tasks]
    data = pd.DataFrame(X).add_prefix("x").assign(task=tasks, y=mean + random.normal(size=800))
    later = np.arange(800) % 4 == 0
    limits = mr.fit_meta("y ~ . + (1 | task)", data[~later]).predict(data[later], interval="confidence")
    assert 0.88 < np.mean((limits.lower <= mean[later]) & (mean[later] <= limits.upper)) < 1
