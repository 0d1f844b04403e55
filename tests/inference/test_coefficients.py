"""What a fit hands over agrees with its own table and with least squares, and knows what cannot be estimated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import metareg as mr
from metareg.results.members.predictor import model_of


def study():
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(20), random.integers(6, 18, 20))
    n, u = len(g), random.normal(size=20)[g]
    data = pd.DataFrame({"g": g, "x": 3 + random.normal(size=n) + u / 2, "z": random.normal(size=n)})
    data["f"], data["h"] = random.choice(list("abc"), n), random.choice(["p", "q"], n)
    data["y"] = 1 + data.x * (1 + u / 3) + u + random.normal(size=n)
    data["c"] = random.poisson(np.exp(0.3 * data.x + 0.5 * u))
    return data


DATA = study()
FITS = {
    "mixed": lambda **more: mr.fit_mixed("y ~ x + f + (x | g)", DATA, **more),
    "mixed, no intercept": lambda **more: mr.fit_mixed("y ~ 0 + x + f + (1 | g)", DATA, **more),
    "default": lambda **more: mr.fit_meta("y ~ x + f + z", DATA, "g", keep="f", **more),
    "shrunk": lambda **more: mr.fit_meta("y ~ x + f", DATA, "g", lam=0.01, intercept="common", **more),
    "none": lambda **more: mr.fit_meta("y ~ x + z - 1", DATA, "g", keep=".", **more),
    "random": lambda **more: mr.fit_meta("y ~ x + f + (1 | g)", DATA, keep="f", **more),
    "counts": lambda **more: mr.fit_meta("c ~ x + f", DATA, "g", keep="f", family="poisson", **more),
    "free": lambda **more: mr.fit_meta("c ~ x + f", DATA, "g", keep="f", family="poisson", intercept="task", **more),
}


@pytest.mark.parametrize("errors", ["task", "model"])
@pytest.mark.parametrize("name", FITS)
def test_a_single_coefficient_is_as_in_the_table(name, errors):
    fit = FITS[name](errors=errors)
    found, table = model_of(fit).coefficients, fit.tidy().query("term != '(Intercept)'")
    assert_allclose(found.estimate[1:], table.get("refit", table.estimate), rtol=1e-6)
    assert_allclose(np.sqrt(found.covariance.diagonal()[1:]), table.std_error, rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.vcov().loc[table.term, table.term])), table.std_error, rtol=1e-6)
    df = table.df if "df" in table else model_of(fit).refit.term_df
    assert_allclose(found.df(np.eye(len(found.estimate))[1:]), df, rtol=1e-5)


def test_the_default_fits_intercept_is_the_mean_of_the_tasks_levels():
    def solve(data):
        found = smf.ols("y ~ 0 + C(g) + x + z", data).fit()
        T = data.g.nunique()
        weights = np.vstack([np.r_[np.full(T, 1 / T), 0, 0], np.eye(T + 2)[T:]])
        return weights @ found.params.to_numpy(), weights @ found.cov_params().to_numpy() @ weights.T

    estimate, covariance = solve(DATA)
    fit = mr.fit_meta("y ~ x + z", DATA, "g", keep=".", errors="model")
    assert_allclose(model_of(fit).coefficients.estimate, estimate, rtol=1e-8)
    assert_allclose(fit.vcov(), covariance, rtol=1e-7)
    moves = np.array([solve(DATA[DATA.g != g])[0] - estimate for g in range(20)])
    assert_allclose(fit.update(errors="task").vcov(), moves.T @ moves * 19 / 20, rtol=1e-6)


@pytest.mark.parametrize(
    "fit_to",
    [
        lambda data: mr.fit_mixed("y ~ f*h + (1 | g)", data),
        lambda data: mr.fit_mixed("c ~ f*h + (1 | g)", data, family="poisson"),
        lambda data: mr.fit_meta("y ~ f*h + x", data, "g", keep="f*h"),
        lambda data: mr.fit_meta("y ~ f*h + (1 | g)", data, keep="."),
        lambda data: mr.fit_group("y ~ f*h + x", data, "g", keep="f*h", lam=0.1),
    ],
)
def test_an_empty_cell_is_not_predicted(fit_to, tmp_path):
    empty = (DATA.f == "a") & (DATA.h == "p")  # the reference cell, for which no column is all zeros
    fit = fit_to(DATA[~empty])
    assert fit.predict().notna().all()
    fit.save(tmp_path / "fit", data=False)
    for each in (fit, mr.load(tmp_path / "fit")):
        with pytest.warns(mr.MetaregWarning, match="cannot estimate"):
            assert each.predict(DATA, level="common").isna().equals(empty.rename("fit"))


def test_nor_is_a_cell_whose_column_is_all_zeros():
    empty = (DATA.f == "c") & (DATA.h == "q")
    with pytest.warns(mr.MetaregWarning, match="cannot estimate"):
        assert mr.fit_mixed("y ~ f*h + (1 | g)", DATA[~empty]).predict(DATA).isna().equals(empty.rename("fit"))


def test_limits_are_nan_too_and_a_distant_origin_changes_nothing():
    data = DATA.assign(x=DATA.x + 1e6, twice=2 * DATA.x)
    fit, rows = mr.fit_mixed("y ~ x + twice + (1 | g)", data), data[:2].assign(twice=[2 * DATA.x[0], 0.0])
    with pytest.warns(mr.MetaregWarning, match=r"1 row \(1\)"):
        assert fit.predict(rows, interval=True).isna().sum(axis=1).tolist() == [0, 3]


def test_vcov_is_saved_without_rows_and_needs_no_support(tmp_path):
    fit = FITS["default"]()
    fit.save(tmp_path / "fit", data=False)
    assert mr.load(tmp_path / "fit").vcov().equals(fit.vcov())
    alone = mr.fit_meta("y ~ z", DATA, "g", lam=1e3).vcov()
    assert_allclose(alone, [[DATA.groupby("g").y.mean().var() / 20]])
