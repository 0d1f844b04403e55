"""fit_group with a random intercept, the logistic loss, an offset and whole terms, and what its summary claims."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import metareg as mr
from metareg.errors import DataError, OptionError
from metareg.results.members.result import summary_of


def described(fit):
    return summary_of(fit, False)


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "o"])
    data["g"], data["f"] = np.arange(n) % 12, rng.choice(list("pqrs"), n)
    slope, level = 1 + 0.4 * rng.normal(size=12), rng.normal(size=12)
    eta = slope[data.g] * data.a + level[data.g] + (data.f == "q") * (1 + data.a)
    return data.assign(y=eta + rng.normal(size=n), yes=rng.random(n) < 1 / (1 + np.exp(-eta)))


def test_a_bar_term_is_a_random_intercept_whose_fit_ignores_the_predictors_zero(rows):
    fit = mr.fit_group("y ~ a + b + f + (1 | g)", rows, lam=0.02, tol=1e-10)
    moved = rows.assign(a=rows.a + 2000)
    other = mr.fit_group("y ~ a + b + f", moved, "g", intercept="random", lam=0.02, tol=1e-10)
    assert np.allclose(fit.predict(rows), other.predict(moved), atol=1e-5)
    assert np.allclose(fit.predict(rows, level="common"), other.predict(moved, level="common"), atol=1e-5)
    variance = fit.varcorr.loc["(Intercept)", "(Intercept)"]
    assert variance == pytest.approx((rows.y - rows.a).groupby(rows.g).mean().var(), rel=0.3)
    assert fit.sigma == pytest.approx(1.1, rel=0.1) and fit.icc == pytest.approx(variance / (variance + fit.sigma**2))
    assert fit.loglik is None and "no AIC" in str(fit)


def test_an_unpenalised_logistic_fit_is_each_tasks_own_regression(rows):
    fit = mr.fit_group("yes ~ a + offset(o)", rows, "g", family="binomial", intercept="task", keep="a", lam=1.0)
    own = rows[rows.g == 3].astype({"yes": int})
    theirs = smf.logit("yes ~ a", own, offset=own.o).fit(disp=0)
    assert fit.task_coef.loc["a", 3] == pytest.approx(theirs.params["a"], rel=1e-4)
    assert np.allclose(fit.predict(own), theirs.predict(own, offset=own.o), atol=1e-5)
    assert "penalty on" not in described(fit).methods and "lambda" not in str(fit)


def test_a_gaussian_offset_is_taken_from_the_response(rows):
    fit, plain = (mr.fit_group(formula, rows, "g") for formula in ("y ~ a + b + offset(o)", "I(y - o) ~ a + b"))
    assert np.allclose(fit.task_coef, plain.task_coef) and np.allclose(fit.predict(rows), plain.predict(rows) + rows.o)


def test_trials_count_as_rows(rows):
    data = rows.assign(a=rows.a.round(), yes=rows.yes * 1, no=1 - rows.yes)
    summed = data.groupby(["g", "a"], as_index=False)[["yes", "no"]].sum()
    options = {"family": "binomial", "lam": 0.01, "tol": 1e-10}
    fit, long = (
        mr.fit_group("cbind(yes, no) ~ a", summed, "g", **options),
        mr.fit_group("yes ~ a", data, "g", **options),
    )
    assert np.allclose(fit.task_coef, long.task_coef, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": "shared", "intercept": "random"}, {"penalty": "dirty", "intercept": "common", "lam": 0.1}],
    ids=str,
)
def test_whole_terms_do_not_depend_on_the_coding(rows, options):
    fits = [
        mr.fit_group(f"y ~ b + a * {factor}", rows, "g", select="terms", tol=1e-9, **options)
        for factor in ("f", "C(f, ref='r')", "C(f, Sum)")
    ]
    assert len(fits[0].support) >= 7
    assert all(np.allclose(fits[0].predict(rows), fit.predict(rows), atol=1e-3) for fit in fits[1:])


@pytest.mark.parametrize("response", ["y", "yes"])
def test_the_new_kinds_adapt_report_and_save(rows, response, tmp_path, sketches):
    family, new = "gaussian" if response == "y" else "binomial", rows[rows.g == 0]
    fit = mr.fit_group(f"{response} ~ a + b + f + (1 | g)", rows[rows.g > 0], family=family, select="terms")
    assert "The tasks share a" in described(fit).finding and "<svg" in fit.to_html()
    assert fit.confint().loc["a"].between(0.3, 2.2).all()
    errors = [
        ((model.predict(new, **how) - new[response]) ** 2).mean()
        for model, how in ((fit.adapt(new), {}), (fit, {"level": "common"}))
    ]
    assert errors[0] < errors[1]
    fit.save(tmp_path / "fit.metareg", data=False)
    loaded = mr.load(tmp_path / "fit.metareg")
    assert described(loaded).finding == described(fit).finding and loaded.icc == fit.icc
    assert np.allclose(loaded.adapt(new[:5]).predict(new), fit.adapt(new[:5]).predict(new))
    assert np.allclose(*(model.predict(new, level="common", interval="confidence") for model in (fit, loaded)))


@pytest.mark.parametrize("intercept", ["task", "random"])
def test_separation_and_a_task_of_zeros_leave_a_finite_fit(rows, intercept):
    data = rows.assign(yes=(rows.b > 0) & (rows.g > 0), b=np.where(rows.g > 0, rows.b, -1 - rows.b**2))
    fit = mr.fit_group("yes ~ a + b", data, "g", family="binomial", intercept=intercept)
    assert np.isfinite(fit.predict(data, type="link")).all()
    assert any("separated by b" in note for note in described(fit).notes)


def test_what_is_not_offered_is_refused_by_name(rows):
    with pytest.raises(OptionError, match="fit_meta"):
        mr.fit_group("y ~ a", rows, "g", family="poisson")
    with pytest.raises(OptionError, match=r"only bar term is \(1 \| g\)"):
        mr.fit_group("y ~ a + (a | g)", rows)
    with pytest.raises(DataError, match="two or more tasks"):
        mr.fit_group("y ~ a + (1 | g)", rows.assign(g=1))


def noise(seed):
    data = pd.DataFrame(np.random.default_rng(seed).standard_t(3, size=(160, 11))).add_prefix("x")
    return data.rename(columns={"x0": "y"}).assign(g=np.arange(160) % 4)


def test_selected_noise_is_not_said_to_be_shared():
    findings = [described(mr.fit_group("y ~ .", noise(seed), "g", lam=0.01)).finding for seed in range(20)]
    assert all("10 of 10" in finding for finding in findings)
    assert sum("The tasks share" in finding for finding in findings) <= 1


def test_the_finding_names_a_factor_once():
    data = mr.simulate(tasks=10, rows_per_task=30, p=2, k=1).data.assign(site=np.resize(["a", "b", "c"], 300))
    data["y"] += data.site.map({"a": 0, "b": 2, "c": 4})
    assert "The tasks share site and x1," in described(mr.fit_group("y ~ .", data, "task", lam=0.01)).finding


def test_opposite_slopes_are_shared_and_one_tasks_slope_is_not():
    data = noise(0).assign(y=lambda d: d.x1 * (-1) ** d.g + 4 * d.x2 * (d.g == 1) + 0.3 * d.y)
    finding = described(mr.fit_group("y ~ .", data, "g")).finding
    assert "The tasks share x1." in finding
