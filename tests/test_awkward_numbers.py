"""Data on which a fit could give a wrong number in silence."""

import numpy as np
import pandas as pd
import pytest
from helpers import words
from numpy.testing import assert_allclose

import metareg as mr

both = pytest.mark.parametrize("fit", [mr.fit_mixed, mr.fit_meta])


@pytest.fixture(scope="module")
def d():
    random, g = np.random.default_rng(0), np.repeat(np.arange(20), 12)
    u = random.normal(size=20)[g]
    d = pd.DataFrame({"g": g, "u": u, "x": random.normal(size=240), "z": random.normal(size=240)})
    d = d.assign(f=np.tile(list("abc"), 80), sex=np.where(g % 2, "m", "w"), n=random.integers(3, 20, 240))
    return d.assign(
        y=1 + d.x + u + random.normal(size=240),
        k=random.binomial(d.n, 1 / (1 + np.exp(-0.6 * d.x - 0.7 * u))),
        c=random.poisson(np.exp(0.4 * d.x + 0.5 * u)),
    )


@pytest.mark.parametrize(
    ("right", "says"),
    [
        ("x + C(g) + (1 | g)", "variance of the intercept between levels of g cannot be identified"),
        ("x * f + (1 | g) + (x | f)", "variance of the intercept and x between levels of f cannot be identified"),
        ("x + (sex | g)", "variances of the intercept and sex between levels of g cannot be told apart"),
    ],
)
@pytest.mark.filterwarnings("ignore::metareg.errors.ConvergenceWarning")
def test_a_variance_that_cannot_be_identified_is_named(d, right, says):
    with pytest.warns(mr.MetaregWarning, match=says):
        assert says in words(mr.fit_mixed(f"y ~ {right}", d))
    with pytest.warns(mr.MetaregWarning, match=says):
        mr.fit_meta(f"y ~ {right}", d, keep=".")


@pytest.mark.parametrize("right", ["x + (0 + m + w || g)", "x + (u | g)", "x + (f | g)", "C(g) + x + (0 + x | g)"])
def test_other_variances_pass(d, right):
    d = d.assign(m=d.x * (d.sex == "m"), w=d.x * (d.sex == "w"))
    assert "arbitrary" not in words(mr.fit_mixed(f"y ~ {right}", d))


@pytest.mark.parametrize(("response", "family"), [("cbind(k, n - k)", "binomial"), ("c", "poisson")])
def test_weights_repeat_binary_and_count_rows(d, response, family):
    weighted = mr.fit_mixed(f"{response} ~ x + (1 | g)", d.assign(two=2), family=family, weights="two")
    doubled = mr.fit_mixed(f"{response} ~ x + (1 | g)", pd.concat([d, d]), family=family)
    assert_allclose(*(fit.glance()[["loglik", "dispersion"]] for fit in (weighted, doubled)), rtol=1e-6)
    assert_allclose(weighted.task_sd(), doubled.task_sd(), rtol=1e-3, atol=1e-9)


@both
def test_an_interaction_is_one_term_in_either_order(d, fit):
    assert list(fit("y ~ x * z + (z:x | g)", d).task_coef.index) == ["x", "z", "x:z"]


@pytest.mark.parametrize(
    ("fit", "options"),
    [(mr.fit_mixed, {}), (mr.fit_mixed, {"errors": "task"}), (mr.fit_meta, {}), (mr.fit_meta, {"intercept": "task"})],
)
def test_a_separated_effect_has_no_limit_on_its_open_side(d, fit, options):
    with pytest.warns(mr.MetaregWarning, match="separated by b"):
        found = fit("c ~ x + b", d.assign(b=1 * ((d.c == 0) & (d.z > 0))), "g", family="poisson", **options)
    row = found.tidy().set_index("term").loc["b"]
    assert row.lower == -np.inf and row.std_error > 1 and np.isnan(row.get("p_value", np.nan))
    assert "effect of b has no finite estimate, and no lower limit" in words(found) and "with b" not in words(found)
    assert found.plot("coef").axes[0].get_xlim()[0] > 0


@both
def test_tasks_that_separate_the_response_warn(d, fit):
    with pytest.warns(mr.MetaregWarning, match="those levels separate it"):
        fit("sex ~ x + (1 | g)", d, family="binomial")


@both
@pytest.mark.parametrize("kind", ["huge", "underdispersed"])
def test_the_negative_binomial_is_never_below_poisson(d, fit, kind):
    random = np.random.default_rng(1)
    c = random.poisson(np.exp(14 + 0.4 * d.x + 0.5 * d.u)) if kind == "huge" else random.binomial(6, 0.6, 240)
    wide, narrow = (fit("c ~ x + (1 | g)", d.assign(c=c), family=name) for name in ("negative_binomial", "poisson"))
    assert wide.loglik > narrow.loglik - 1e-6
    assert "a Poisson model will do" in words(wide) or wide.loglik > narrow.loglik + 1e-3


@pytest.mark.parametrize("intercept", ["random", "task", "common"])
@pytest.mark.parametrize(("response", "family"), [("I(y > 1)", "binomial"), ("c", "poisson")])
def test_a_distant_origin_changes_no_error(d, response, family, intercept):
    near = mr.fit_meta(f"{response} ~ x + z", d, "g", family=family, intercept=intercept)
    far = near.update(data=d.assign(x=d.x + 1e6))
    pd.testing.assert_frame_equal(far.tidy(), near.tidy(), rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_limits_surround_a_vast_prediction(d, family):
    fit = mr.fit_mixed("I(c + 1) ~ x + (1 | g)", d, family=family)
    limits = fit.predict(pd.DataFrame({"x": [80, 200, 500], "g": 1}), interval="prediction")
    mean = fit.predict(pd.DataFrame({"x": [80, 200, 500], "g": 1}), interval="confidence")
    assert limits.fit[2] > 1e30
    assert_allclose(np.log(limits), np.log(mean), rtol=0.03)


@both
@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_constant_over_varying_exposures_is_fitted(d, fit, family):
    found = fit("c ~ x + offset(-x / 2) + offset(z / 9) + (1 | g)", d.assign(c=5), family=family)
    assert found.coef.x == pytest.approx(0.5, abs=0.03) and "rises with x" in words(found)


@both
@pytest.mark.filterwarnings("ignore::metareg.errors.MetaregWarning")
def test_an_exact_fit_lets_out_no_foreign_warning(d, fit):
    exact = fit("y ~ x + (x | g)", d.assign(y=2 * d.x))
    assert exact.coef.x == pytest.approx(2) and "x" in str(exact)


@both
def test_predictions_need_only_what_they_use(d, fit):
    assert fit("y ~ z + (x | g)", d).predict(d[["z"]], level="common").notna().all()
    gaps = d.assign(x=d.x.mask(d.g == 0))
    found = fit("y ~ x + (1 | g)", gaps)
    assert (found.predict(gaps).isna() == (d.g == 0)).all()
    with pytest.warns(mr.MetaregWarning, match="No usable row was left of 0"):
        assert (found.predict(d).isna() == (d.g == 0)).all()


def test_a_random_intercept_needs_no_fixed_one_and_no_bar(d):
    assert_allclose(mr.fit_mixed("y ~ 0 + x", d, "g").fitted, mr.fit_mixed("y ~ 0 + x + (1 | g)", d).fitted)


def test_two_bars_are_not_advised_for_a_factor(d):
    with pytest.warns(mr.MetaregWarning, match="does not part a factor's levels"):
        assert "Independent ones" not in words(mr.fit_mixed("y ~ x + (f || g)", d))


def test_habits_from_r_are_answered(d):
    with pytest.raises(TypeError, match=r"'REML'.*reml=False"):
        mr.fit_mixed("y ~ x", d, "g", REML=False)
    with pytest.raises(AttributeError, match=r"m1\.anova\(m2\)"):
        mr.anova(1, 2)
    fit = mr.fit_mixed("c ~ x", d, "g", family="poisson")
    assert fit.predict(type="response").equals(fit.predict())


def test_a_polars_categorical_is_sorted_through_dask(d, tmp_path):
    import dask.dataframe as dd
    import polars as pl

    table = pl.from_pandas(d[::-1]).with_columns(pl.col("f").cast(pl.Categorical))
    table.write_parquet(tmp_path / "d.parquet")
    for data in (table, table.to_arrow(), dd.read_parquet(tmp_path / "d.parquet")):
        assert list(mr.fit_meta("y ~ f", data, "g").coef.index) == ["f[T.b]", "f[T.c]"]
