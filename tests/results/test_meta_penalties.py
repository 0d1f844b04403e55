"""fit_meta's whole terms, elastic net and multipliers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import metareg as mr
from metareg.solvers.lasso import stepwise


def with_factors(family="gaussian"):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(480, 3)), columns=["a", "b", "c"]).assign(task=np.arange(480) % 24)
    data["g"], data["h"] = random.choice(list("pqrs"), 480), random.choice(list("uvw"), 480)
    eta = data.g.map({"p": 0, "q": 1.5, "r": 0, "s": -1}) + 1.5 * data.a * (data.g == "q") + data.task / 24
    return data.assign(y=eta + random.normal(size=480) if family == "gaussian" else eta + random.logistic(size=480) > 0)


@pytest.mark.parametrize("lam", ["auto", "cv", 0.03])
@pytest.mark.parametrize(
    "options", [{}, {"intercept": "random"}, {"family": "binomial"}], ids=["least squares", "random", "binomial"]
)
def test_whole_terms_do_not_depend_on_the_contrasts(lam, options):
    data = with_factors(options.get("family", "gaussian"))
    fits = [
        mr.fit_meta(f"y ~ {g} * a + h + b + c", data, "task", lam=lam, select="terms", tol=1e-10, folds=4, **options)
        for g in ("g", "C(g, ref='s')", "C(g, Helmert)")
    ]
    assert sum(name.startswith("g[") and ":" not in name for name in fits[0].support) == 3
    for other in fits[1:]:
        assert_allclose(other.fitted, fits[0].fitted, atol=1e-3)  # the variances' search has its own tolerance


def test_the_default_rule_keeps_whole_terms_and_their_margins():
    fit = mr.fit_meta("y ~ g * a + h + b + c", with_factors(), "task", select="terms")
    assert fit.support == [name for name in fit.coef.index if name[0] in "ga"]


def test_the_elastic_net_agrees_with_scikit_learn():
    data = mr.simulate(tasks=10, p=80, correlation=0.6).data
    fit = mr.fit_meta("y ~ .", data, "task", lam=0.1, l1_ratio=0.4, intercept="common", standardize=False, tol=1e-10)
    peer = ElasticNet(0.1, l1_ratio=0.4, tol=1e-13, max_iter=10**6).fit(data[fit.coef.index], data.y)
    assert_allclose(fit.coef, peer.coef_, atol=1e-6)
    assert fit.linf_bound is None and fit.witness is None


def test_a_multiplier_rescales_its_column():
    data = mr.simulate(p=6, k=4).data
    options = {"task": "task", "lam": 0.2, "standardize": False}
    fit = mr.fit_meta("y ~ .", data, penalty_factor={"x1": 3, "x2": np.inf, "x6": 0}, **options)
    peer = mr.fit_meta("y ~ . - x2", data.assign(x1=data.x1 / 3), keep="x6", **options)
    assert_allclose(fit.coef.drop("x2"), peer.coef / [3, 1, 1, 1, 1], atol=1e-6)
    assert fit.coef.x2 == 0 and 'penalty_factor={"x1": 3.0' in str(fit)


def test_a_multiplier_raises_a_terms_price_under_the_default_rule():
    data = mr.simulate(p=6, k=2, effect=0.5, noise=1).data
    assert mr.fit_meta("y ~ .", data, "task").support == ["x1", "x2"]
    assert mr.fit_meta("y ~ .", data, "task", penalty_factor={"x2": 20}).support == ["x1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 0}, "ridge"),
        ({"penalty_factor": [1, 2]}, "map terms"),
        ({"penalty_factor": {"aa": 2}}, "Did you mean 'a'"),
        ({"penalty_factor": {"aa": 0}}, "Did you mean 'a'"),
        ({"penalty_factor": {"a": -1}}, "0 or more"),
        ({"penalty_factor": {"g[T.q]": 2}, "select": "terms"}, "one multiplier"),
    ],
)
def test_a_bad_penalty_is_refused(options, message):
    with pytest.raises(mr.OptionError, match=message):
        mr.fit_meta("y ~ .", with_factors(), "task", **options)


def test_large_supports_are_pruned_as_small_ones_are(monkeypatch):
    random = np.random.default_rng(0)
    X, supports = random.normal(size=(90, 30)), np.arange(30) < np.array([[0], [4], [17], [30]])
    y = X[:, :20].sum(axis=1) + random.normal(size=90)
    swept = stepwise.eliminate(X.T @ X, X.T @ y, y @ y, supports)
    monkeypatch.setattr(stepwise, "LARGE", 10)
    monkeypatch.setattr(stepwise, "_PANEL", 7)
    for ours, theirs in zip(stepwise.eliminate(X.T @ X, X.T @ y, y @ y, supports), swept, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8)


def test_a_dense_truth_in_a_wide_design_is_refitted_exactly():
    data = mr.simulate(tasks=2, rows_per_task=500, p=260, k=230, task_sd=0, noise=0.5).data
    fit = mr.fit_meta("y ~ .", data, "task", intercept="none")
    assert set(fit.coef.index[:230]) <= set(fit.support) and len(fit.support) < 240
    assert_allclose(fit.coef[fit.support], np.linalg.lstsq(data[fit.support], data.y, rcond=None)[0], atol=1e-8)
