"""The gamma family against glmmTMB and statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import metareg as mr


def rows(p=12):
    random, g = np.random.default_rng(0), np.repeat(np.arange(30), np.resize([3, 8, 19], 30))
    data = pd.DataFrame(random.normal(size=(len(g), p)), columns=[f"x{j + 1}" for j in range(p)])
    h, w = random.integers(8, size=len(g)), random.integers(1, 3, len(g))
    level, slope, other = random.normal(0, 0.5, 30)[g], random.normal(0, 0.25, 30)[g], random.normal(0, 0.2, 8)[h]
    mean = np.exp(2 + level + other + (0.6 + slope) * data.x1 - 0.4 * data.x2)
    return data.assign(g=g, h=h, w=w, y=random.gamma(4, mean / 4)).round(6)


def glmmtmb(formula):
    return json.loads(Path(__file__).with_name("gamma_answers.json").read_text())[formula]


@pytest.mark.parametrize("formula", ["y ~ x1 + x2 + (1 | g)", "y ~ x1 + x2 + offset(log(w)) + (x1 | g)"])
def test_fit_mixed_agrees_with_glmmtmb(formula):
    fit, wanted = mr.fit_mixed(formula, rows(), family="gamma"), glmmtmb(formula)
    assert_allclose(fit.tidy().estimate, wanted["coef"], atol=1e-4)
    assert_allclose(fit.tidy().std_error, wanted["errors"], rtol=5e-3)
    assert_allclose(np.sqrt(np.diag(fit.varcorr)), wanted["sd"][: len(fit.varcorr)], rtol=1e-3)
    assert fit.loglik == pytest.approx(wanted["loglik"], abs=1e-4)
    assert fit.glance()["shape"][0] == pytest.approx(wanted["shape"], rel=1e-3)


def test_without_random_effects_it_is_the_glm():
    data, wanted = rows(), glmmtmb("y ~ x1 + x2")
    fit = mr.fit_meta("y ~ x1 + x2", data, "g", family="gamma", intercept="common", keep=".", errors="model")
    peer = sm.GLM(data.y, sm.add_constant(data[["x1", "x2"]]), sm.families.Gamma(sm.families.links.Log()))
    assert_allclose([fit.intercept, *fit.coef], peer.fit(tol=1e-13).params, atol=1e-6)
    assert_allclose(fit.tidy().std_error, wanted["errors"][1:], rtol=1e-3)


def test_the_lasso_meets_its_optimality_conditions():
    data = rows().drop(columns=["h", "w"])
    fit = mr.fit_meta("y ~ .", data, "g", family="gamma", intercept="common", lam=0.15, standardize=False)
    pull = fit.glance()["shape"][0] * (data.y / fit.fitted - 1) @ data[fit.coef.index] / len(data)
    assert 2 <= len(fit.support) < 12 and pull.abs().max() < 0.15 * 1.02
    assert_allclose(pull[fit.support], 0.15 * np.sign(fit.coef[fit.support]), rtol=0.02)


@pytest.mark.parametrize("unit", [1, 1e-8])
def test_it_selects_tests_and_predicts_in_any_unit(unit):
    data = rows().drop(columns=["h", "w"]).eval(f"y = y * {unit}")
    fit = mr.fit_meta("y ~ . + (1 | g)", data, family="gamma")
    assert fit.support == fit.infer(fdr=0.01).discoveries == ["x1", "x2"]
    limits = fit.predict(data, interval="prediction", confidence=0.8)
    assert 0.75 < data.y.between(limits.lower, limits.upper).mean() < 0.9
    assert "mean ratio" in str(fit).lower() and "count" not in str(fit)


def test_zero_is_refused():
    with pytest.raises(mr.DataError, match="takes numbers above 0"):
        mr.fit_mixed("I(y * (x1 > 0)) ~ x2 + (1 | g)", rows(), family="gamma")


if __name__ == "__main__":
    print(rows().to_csv(index=False))
