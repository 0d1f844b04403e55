"""fit_meta for binary and count responses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import metareg as mr

FAMILIES = ["binomial", "poisson", "negative_binomial"]
PEERS = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def study(family, seed=0, **setting):
    setting = {"tasks": 30, "rows_per_task": 12, "p": 8, "k": 2, "effect": 0.7, "intercept_sd": 0.7} | setting
    return mr.simulate(family=family, task_sd=0, seed=seed, **setting).data


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("intercept", ["common", "task"])
def test_without_a_penalty_it_is_the_generalised_linear_model(family, intercept):
    data = study(family, tasks=4, rows_per_task=60)
    fit = mr.fit_meta(
        "y ~ x1 + x2 + offset(x3 / 4)", data, "task", family=family, intercept=intercept, keep=".", errors="model"
    )
    levels = pd.get_dummies(data.task * (intercept == "task"), dtype=float)
    peer = sm.GLM(data.y, data[["x1", "x2"]].join(levels), PEERS[family], offset=data.x3 / 4).fit(tol=1e-12)
    assert_allclose(fit.coef, peer.params.iloc[:2], rtol=1e-5)
    assert_allclose(fit.fitted, peer.fittedvalues, rtol=1e-5)
    # The offset is not in the truth, which leaves counts overdispersed and widens every error alike.
    widened = np.sqrt(fit._model.overdispersion)
    assert (widened > 1) == (peer.pearson_chi2 / peer.df_resid > 1.2)
    assert_allclose(fit.tidy()["std_error"], widened * peer.bse.iloc[:2], rtol=1e-4)


@pytest.mark.parametrize("family", PEERS)
def test_the_elastic_net_meets_its_optimality_conditions(family):
    data = study(family).assign(w=lambda rows: rows.index % 3 + 1)
    options = {"lam": 0.05, "l1_ratio": 0.6, "penalty_factor": {"x3": 0, "x4": 0.1, "x1": 2}, "weights": "w"}
    fit = mr.fit_meta("y ~ .", data, "task", family=family, intercept="common", **options)
    X = data[fit.coef.index]
    sd = np.sqrt(np.diag(np.cov(X.T, aweights=data.w, ddof=0)))
    factor = pd.Series(options["penalty_factor"]).reindex(X.columns, fill_value=1)
    gradient = (X / sd).T @ (data.w * fit.residuals) / data.w.sum() - 0.05 * factor * 0.4 * fit.coef * sd
    assert_allclose(gradient[fit.support], (0.05 * 0.6 * factor * np.sign(fit.coef))[fit.support], atol=1e-6)
    assert (gradient.abs() <= 0.05 * 0.6 * factor).drop(fit.support).all() and len(fit.support) < 8
    assert fit.gap <= 1e-6 and fit.linf_bound is None


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_is_the_mixed_model_on_its_support(family):
    data = study(family)
    fit = mr.fit_meta("y ~ .", data, "task", family=family, errors="model")
    peer = mr.fit_mixed("y ~ x1 + x2 + (1 | task)", data, family=family)
    assert fit.support == ["x1", "x2"] and fit.loglik == pytest.approx(peer.loglik)
    assert_allclose(fit.tidy(exponentiate=True)["estimate"], np.exp(peer.coef))
    limits = fit.predict(data, interval="confidence")
    assert (limits.lower > 0).all() and (limits.lower < limits.fit).all() and (limits.fit < limits.upper).all()
    link = fit.predict(data, type="link")
    assert_allclose(limits.fit, 1 / (1 + np.exp(-link)) if family == "binomial" else np.exp(link))


@pytest.mark.parametrize("intercept", ["random", "task", "common", "none"])
@pytest.mark.parametrize("lam", ["cv", "cv1se", "theory"])
def test_every_rule_with_every_intercept(intercept, lam, tmp_path):
    data = study("binomial", effect=1.5)
    fit = mr.fit_meta("y ~ .", data, "task", family="binomial", intercept=intercept, lam=lam, folds=3)
    assert {"x1", "x2"} <= set(fit.support) and fit.converged and np.isfinite(fit.intercepts).all()
    fit.save(tmp_path / "fit", data=False)
    assert_frame_equal(mr.load(tmp_path / "fit").tidy(), fit.tidy())
    assert_allclose(mr.load(tmp_path / "fit").predict(data), fit.fitted)


def test_counts_of_successes_equal_their_rows():
    rows = study("binomial", p=3).round({"x1": 0, "x2": 0, "x3": 0})
    counted = rows.groupby(["task", "x1", "x2", "x3"], as_index=False).y.agg(yes="sum", n="size")
    fit = mr.fit_meta("cbind(yes, n - yes) ~ .", counted, "task", family="binomial", lam=0.02)
    assert_allclose(fit.coef, mr.fit_meta("y ~ .", rows, "task", family="binomial", lam=0.02).coef, atol=1e-5)


def test_five_alike_rows_move_a_new_task_a_finite_way():
    data = study("binomial")
    fit, new = mr.fit_meta("y ~ .", data, "task", family="binomial"), data[:5].assign(y=1, task=0)
    chances = fit.adapt(new).predict(new)
    assert (chances > fit.predict(new, level="common")).all() and (chances < 0.99).all()


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_overdispersed_noise_selects_nothing(family):
    noise = [study("negative_binomial", seed, k=0, p=50, rows_per_task=5, baseline=10) for seed in range(15)]
    assert sum(not mr.fit_meta("y ~ .", data, "task", family=family).support for data in noise) >= 13


@pytest.mark.filterwarnings("ignore::metareg.MetaregWarning")
@pytest.mark.parametrize("intercept", ["random", "task", "common"])
def test_separation_gives_a_finite_fit_that_names_the_predictor(intercept):
    data = study("binomial").assign(y=lambda rows: rows.x4 > 0)
    fit = mr.fit_meta("y ~ .", data, "task", family="binomial", intercept=intercept)
    assert fit.support == ["x4"] and np.isfinite(fit.task_coef).all(axis=None) and np.isfinite(fit.intercepts).all()
    assert "separat" in str(fit)


def test_what_a_family_cannot_give_is_refused():
    data = study("poisson")
    fit = mr.fit_meta("y ~ .", data, "task", family="poisson")
    for request in (
        lambda: fit.predict(data, type="link", interval="prediction"),
        lambda: fit.predict(data, type="class"),
        lambda: fit.update(intercept="task").predict(data, interval="confidence"),
        lambda: fit.update(family="gaussian").tidy(exponentiate=True),
        lambda: fit.update(family="tweedie"),
    ):
        with pytest.raises(mr.OptionError):
            request()
