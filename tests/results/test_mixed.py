"""fit_mixed as a user meets it. Its agreement with lmer is in test_mixed_lmer.py."""

import pickle

import numpy as np
import pandas as pd
import pytest

import metareg as mr


def study(family="gaussian", n_tasks=30, each=8, level_sd=1.0, slope_sd=0.0, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_tasks), each)
    d = pd.DataFrame(rng.normal(size=(len(g), 2)), columns=["a", "b"])
    d = d.assign(g=g, f=rng.choice(list("pqr"), len(g)), w=rng.uniform(1, 3, len(g)))
    link = (1 + slope_sd * rng.normal(size=n_tasks)[g]) * d.a + level_sd * rng.normal(size=n_tasks)[g]
    draws = {
        "gaussian": lambda: link + rng.normal(size=len(g)),
        "binomial": lambda: (link + rng.logistic(size=len(g)) > 0).astype(int),
        "poisson": lambda: rng.poisson(np.exp(link)),
        "negative_binomial": lambda: rng.poisson(np.exp(link + 1) * rng.gamma(1.0, size=len(g))),
    }
    return d.assign(y=draws[family]())


def words(fit):
    return " ".join(str(fit).split())


@pytest.fixture(scope="module")
def d():
    return study(slope_sd=0.7)


@pytest.fixture(scope="module")
def fit(d):
    return mr.fit_mixed("y ~ a + b + f + (a | g)", d)


def test_the_members_agree_with_each_other(fit, d):
    table = fit.tidy().set_index("term")
    assert list(table.columns) == ["estimate", "std_error", "statistic", "df", "p_value", "lower", "upper"]
    assert fit.intercept == table.estimate["(Intercept)"]
    assert list(fit.varcorr.index) == ["(Intercept)", "a"]
    np.testing.assert_allclose(np.sqrt(np.diag(fit.vcov())), table.std_error)
    np.testing.assert_allclose(fit.confint(), table[["lower", "upper"]])
    np.testing.assert_allclose(fit.task_sd().sd ** 2, np.diag(fit.varcorr))
    assert (fit.task_sd(0.8).upper < fit.task_sd().upper).all()
    X = np.column_stack([d.a, d.b, d.f == "q", d.f == "r"])
    by_hand = fit.intercepts[d.g].to_numpy() + (X * fit.task_coef[d.g].T.to_numpy()).sum(axis=1)
    np.testing.assert_allclose(fit.predict(d), by_hand)
    np.testing.assert_allclose(fit.predict(d, level="common"), fit.intercept + X @ fit.coef)
    assert fit.glance().loc[0, ["model", "reml", "loglik"]].tolist() == ["mixed", True, fit.loglik]


def test_without_a_bar_term_the_intercept_is_random(d):
    assert mr.fit_mixed("y ~ a", d, task="g").loglik == mr.fit_mixed("y ~ a + (1 | g)", d).loglik


def test_the_finding_claims_only_what_was_tested(d):
    assert "rises with a" in words(mr.fit_mixed("y ~ a + b + (a | g)", d))
    assert "do not establish an effect of f" in words(mr.fit_mixed("I(y + 50) ~ 0 + f + (1 | g)", d))
    curved = words(mr.fit_mixed("I(y + b**2) ~ a + b + I(b**2) + (a | g)", d))
    assert "also depends on" in curved and "do not establish" not in curved


def test_a_slope_may_be_only_random(d):
    fit = mr.fit_mixed("y ~ b + (a | g)", d)
    slopes = fit.task_coef[d.g].to_numpy()
    np.testing.assert_allclose(fit.fitted, fit.intercepts[d.g].to_numpy() + slopes[0] * d.b + slopes[1] * d.a)
    own = fit.adapt(d[d.g == 3]).tidy().set_index("term")
    assert own.estimate["a"] == pytest.approx(fit.task_coef.loc["a", 3])


def test_an_offset_is_taken_from_the_response(d):
    fit, moved = mr.fit_mixed("y ~ a + offset(b) + (1 | g)", d), mr.fit_mixed("I(y - b) ~ a + (1 | g)", d)
    pd.testing.assert_frame_equal(fit.predict(d, interval=True), moved.predict(d, interval=True).add(d.b, axis=0))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial"])
def test_every_family_predicts_adapts_reports_and_saves(family, tmp_path):
    d = study(family, each=20)
    fit = mr.fit_mixed("y ~ a + b + (1 | g)", d, family=family)
    limits = fit.predict(d, interval="confidence")
    assert ((limits.lower < limits.fit) & (limits.fit < limits.upper)).all()
    rows = fit.predict(d, interval="prediction", level="common")
    assert ((rows.lower <= d.y) & (d.y <= rows.upper)).mean() > 0.9
    own = d[d.g == 3]
    new = fit.adapt(own)
    pd.testing.assert_frame_equal(new.predict(own, interval="confidence"), limits.loc[own.index], atol=1e-4, rtol=1e-4)
    many = fit.adapt(d[d.g < 5])
    pd.testing.assert_frame_equal(many.predict(own, interval=True), new.predict(own, interval=True), atol=1e-6)
    np.testing.assert_allclose(many.tidy().query("task == 3").upper, new.tidy().upper, atol=1e-6)
    assert "rises with a" in words(fit) and "Tasks differ in level" in words(fit)
    for saved, data in ((fit, True), (fit, False), (new, True), (many, False)):
        saved.save(tmp_path / "fit", data=data)
        pd.testing.assert_frame_equal(mr.load(tmp_path / "fit").tidy(), saved.tidy())
        assert "Random effects" in str(mr.load(tmp_path / "fit")) or saved is not fit
        np.testing.assert_array_equal(mr.load(tmp_path / "fit").predict(own), saved.predict(own))
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_a_file_without_rows_holds_no_task_sums(fit, d, tmp_path):
    fit.save(tmp_path / "fit", data=False)
    bare = mr.load(tmp_path / "fit")
    assert bare.predict(d, level="common", interval=True).equals(fit.predict(d, level="common", interval=True))
    with pytest.raises(mr.OptionError, match="data=False"):
        bare.predict(d, interval=True)


def test_the_report_has_its_charts(fit):
    assert "between (Intercept) and a" in fit.to_html()
    counts = mr.fit_mixed("y ~ a + f + (1 | g)", study("poisson"), family="poisson")
    assert counts.plot("coef").axes[0].get_xlabel().startswith("Rate ratio")
    assert fit.plot("random").axes[0].get_xlabel().endswith("effect of a")


def test_task_cov_is_tasks_by_tasks():
    fit = mr.fit_mixed("y ~ a + b + (a | g)", study(n_tasks=6, each=20, slope_sd=1))
    assert fit.task_cov.shape == (6, 6) and np.trace(fit.task_cov) > 0


def test_task_errors_are_those_of_leaving_out_each_task(d):
    fit = mr.fit_mixed("y ~ a + b + (1 | g)", d, errors="task")
    X = np.column_stack([np.ones(len(d)), d.a, d.b])
    precision = np.linalg.inv(
        fit.sigma**2 * np.eye(len(d)) + fit.varcorr.iloc[0, 0] * np.equal.outer(*[d.g.values] * 2)
    )

    def estimate(rows):
        weighted = X[rows].T @ precision[np.ix_(rows, rows)]
        return np.linalg.solve(weighted @ X[rows], weighted @ d.y[rows])

    moves = np.array([estimate(d.g != t) for t in range(30)]) - fit.tidy().estimate.to_numpy()
    np.testing.assert_allclose(fit.vcov(), moves.T @ moves * 29 / 30, rtol=1e-6)
    assert (fit.tidy().df <= 29 + 1e-9).all()


def test_a_missing_random_slope_is_pointed_out():
    d = study(each=20, slope_sd=1)
    assert "Tasks disagree about a" in words(mr.fit_mixed("y ~ a + b + (1 | g)", d))
    assert "Tasks disagree" not in words(mr.fit_mixed("y ~ a + b + (a | g)", d))


def test_a_predictor_that_goes_with_the_levels_is_pointed_out(d):
    drifting = d.assign(b=d.b + d.groupby("g").y.transform("mean"))
    assert "mixes the two" in words(mr.fit_mixed("y ~ a + b + (a | g)", drifting.assign(y=d.y + drifting.b - d.b)))
    assert "mixes the two" not in words(mr.fit_mixed("y ~ a + b + (a | g)", d))


@pytest.mark.parametrize("errors", ["model", "task"])
def test_term_tests_do_not_depend_on_the_coding(d, errors):
    plain = mr.fit_mixed("y ~ a * f + (1 | g)", d, errors=errors).anova()
    other = mr.fit_mixed("y ~ a * f + (1 | g)", d.assign(f=d.f.replace("p", "z"), a=d.a + 3), errors=errors).anova()
    assert plain.num_df.tolist() == [1, 2, 2]
    if errors == "model":
        np.testing.assert_allclose(plain.statistic, other.statistic, rtol=1e-5)
    else:  # the degrees of freedom come from the columns, and enter Hotelling's F
        np.testing.assert_allclose(plain.statistic, other.statistic, rtol=0.03)


def test_anova_refits_by_ml_and_says_so(fit, d):
    smaller = fit.update(". ~ . - f")
    table = fit.anova(smaller)
    assert table.method.tolist() == ["ML, refitted from REML"] * 2
    assert table.statistic[1] == pytest.approx(2 * (fit.update(reml=False).loglik - smaller.update(reml=False).loglik))
    assert table.df[1] == 2 and table.equals(smaller.anova(fit))
    assert fit.anova(fit.update("y ~ a + b + f + (a || g)")).df[1] == 1


def test_anova_refuses_what_cannot_be_compared(fit, d):
    with pytest.raises(mr.DataError, match="different rows"):
        fit.anova(mr.fit_mixed("y ~ a + (1 | g)", d.assign(a=d.a.mask(d.index == 0))))
    with pytest.raises(mr.DataError, match="different responses"):
        fit.anova(mr.fit_mixed("b ~ a + (1 | g)", d))
    for formula in ("y ~ w + (1 | g)", "y ~ a + (b | g)"):
        with pytest.raises(mr.OptionError, match="special case"):
            fit.anova(mr.fit_mixed(formula, d))


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ a + (1 | g)", {"g": 1}, "holds one task"),
        ("y ~ a + (1 | g)", {"g": range(240)}, "has one row"),
        ("y ~ a + (a + b | g)", {"g": np.arange(240) // 2}, "360 random effects"),
        ("y ~ a + (b | g)", {"b": 3.0}, "random slope of b is constant"),
        ("y ~ C(w) + (1 | g)", {}, "240 fixed effects"),
        ("y ~ a + (1 | g)", {"y": 2.0}, "constant"),
        ("y ~ b + (1 | g)", {"b": np.arange(240) * 1e200}, "b has values of size"),
    ],
)
def test_what_cannot_be_estimated_is_refused(d, formula, change, message):
    with pytest.raises(mr.DataError, match=message):
        mr.fit_mixed(formula, d.assign(**change))


def test_no_variance_between_tasks_is_an_answer():
    d = study(level_sd=0)
    fit = mr.fit_mixed("y ~ 1 + (1 | g)", d.assign(y=d.y - d.groupby("g").y.transform("mean")))
    assert fit.converged and fit.varcorr.iloc[0, 0] == 0 == fit.icc
    assert "estimated at 0" in words(fit) and "Tasks differ in" not in words(fit)


def test_scales_and_years_change_nothing(fit, d):
    moved = mr.fit_mixed("y ~ a + b + f + (a | g)", d.assign(a=d.a + 2019, b=d.b * 1e-6, y=d.y * 1e6))
    np.testing.assert_allclose(moved.fitted / 1e6, fit.fitted, atol=1e-6)
    np.testing.assert_allclose(moved.tidy().p_value[1:], fit.tidy().p_value[1:], rtol=1e-4)
    np.testing.assert_allclose(moved.task_sd().upper["a"] / 1e6, fit.task_sd().upper["a"], rtol=1e-2)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_sum_of_predictors_is_dropped_and_named(family):
    d = study(family)
    fit = mr.fit_mixed("y ~ a + b + total + (1 | g)", d.assign(total=d.a + d.b), family=family)
    assert fit.support == ["a", "b"] and "sum of earlier predictors: total" in words(fit)
    pd.testing.assert_frame_equal(fit.tidy(), mr.fit_mixed("y ~ a + b + (1 | g)", d, family=family).tidy(), atol=1e-6)


@pytest.mark.parametrize("response", ["a + b", "g"])
def test_an_exact_fit_says_so(d, response):
    assert "fits the response exactly" in words(mr.fit_mixed("y ~ a + b + (1 | g)", d.assign(y=d.eval(response) * 1.0)))


def test_separation_and_overdispersion_warn():
    d = study("binomial")
    with pytest.warns(mr.MetaregWarning, match="separated by leak"):
        fit = mr.fit_mixed("y ~ a + leak + (1 | g)", d.assign(leak=d.y * (d.b > 0)), family="binomial")
    assert np.isfinite(fit.tidy().std_error).all()
    with pytest.warns(mr.MetaregWarning, match="negative_binomial"):
        mr.fit_mixed("y ~ a + (1 | g)", study("negative_binomial"), family="poisson")


def test_a_search_that_stops_short_warns(d, monkeypatch):
    monkeypatch.setattr("metareg.solvers.mixed.newton.MAX_STEPS", 0)
    with pytest.warns(mr.ConvergenceWarning):
        fit = mr.fit_mixed("y ~ a + (a | g)", d.iloc[np.flatnonzero(d.w * d.g % 3 > 1)])
    assert not fit.converged and "DID NOT CONVERGE" in str(fit)


@pytest.mark.parametrize("formula", ["y ~ a + f + offset(b) + (a | g)", "y ~ 0 + f + (1 | g)", "y ~ 1 + (f | g)"])
def test_a_dask_frame_gives_the_fit_in_memory(d, formula):
    dd = pytest.importorskip("dask.dataframe")
    d = d.sort_values("f", ignore_index=True)
    far, near = (mr.fit_mixed(formula, data, weights="w") for data in (dd.from_pandas(d, npartitions=10), d))
    for member in ("varcorr", "task_coef", "intercepts", "loglik", "icc"):
        np.testing.assert_allclose(getattr(far, member), getattr(near, member), atol=1e-8)
    pd.testing.assert_frame_equal(far.tidy(), near.tidy(), atol=1e-8, rtol=1e-8)
    pd.testing.assert_frame_equal(far.predict(d, interval=True), near.predict(d, interval=True), atol=1e-8)
    assert "Random effects" in str(far)


@pytest.mark.parametrize("option", [{"family": "poisson"}, {"errors": "task"}])
def test_what_dask_cannot_do_is_refused(d, option):
    dd = pytest.importorskip("dask.dataframe")
    with pytest.raises(mr.OptionError, match="Dask"):
        mr.fit_mixed("y ~ a + (1 | g)", dd.from_pandas(d, npartitions=2), **option)


def test_a_new_proportion_needs_its_trials_and_no_outcome(d):
    counts = d.assign(n=20, yes=np.random.default_rng(0).binomial(20, 1 / (1 + np.exp(-d.a))))
    fit = mr.fit_mixed("cbind(yes, n - yes) ~ a + (1 | g)", counts, family="binomial")
    new = pd.DataFrame({"a": 0.0, "g": 1, "n": [4, 1000, np.nan]})
    limits = fit.predict(new, interval="prediction")
    assert limits.upper[1] - limits.lower[1] < 0.2 < limits.upper[0] - limits.lower[0] and np.isnan(limits.upper[2])
    assert limits.equals(fit.predict(new.assign(yes=np.nan), interval="prediction"))
    with pytest.raises(mr.DataError, match="number of trials"):
        fit.predict(new.drop(columns="n"), interval="prediction")
    of_twenty = mr.fit_mixed("cbind(yes, 20 - yes) ~ a + (1 | g)", counts, family="binomial")
    np.testing.assert_allclose(*(each.predict(new.assign(n=20), interval="prediction") for each in (of_twenty, fit)))


def test_the_last_bar_term_cannot_be_removed(fit):
    with pytest.raises(mr.FormulaError, match="always has a random part"):
        fit.update(". ~ . - (a | g)")


def test_tasks_can_differ_although_no_single_variance_shows_it():
    d = study(level_sd=2)
    said = words(mr.fit_mixed("y ~ a + (a | g)", d.assign(a=d.a + 100)))
    assert "Tasks differ;" in said and "where a is 0" in said and "do not show that tasks" not in said


def test_tests_that_disagree_are_reported_as_such():
    fit = mr.fit_mixed("y ~ a + (1 | g)", study("negative_binomial", level_sd=0), family="poisson", errors="task")
    assert "does not confirm it" in words(fit) and "do not show that tasks" not in words(fit)


def test_an_exposure_without_its_log_is_pointed_out():
    d = study("poisson")
    d = d.assign(size=1 + 12 * (d.index == 0))
    assert "offset(log(size))" in words(
        mr.fit_mixed("y ~ a + offset(size) + (1 | g)", d, family="poisson", errors="task")
    )
    assert "exposure" not in words(
        mr.fit_mixed("y ~ a + offset(log(size)) + (1 | g)", d, family="poisson", errors="task")
    )


def test_a_joint_test_between_tasks_does_not_depend_on_the_coding(tmp_path):
    random, g = np.random.default_rng(0), np.repeat(np.arange(10), np.geomspace(4, 60, 10).astype(int))
    data = pd.DataFrame({"g": g, "f": random.choice(list("abc"), len(g), p=[0.1, 0.3, 0.6])})
    data = data.assign(x=random.exponential(size=len(g)), y=random.normal(size=len(g)) + random.normal(size=10)[g])
    fit = mr.fit_mixed("y ~ x * f + (1 | g)", data, errors="task")
    fit.save(tmp_path / "fit", data=False)
    recoded = fit.update(data=data.assign(f=pd.Categorical(data.f, list("cab"))))
    for other in (recoded, mr.load(tmp_path / "fit")):
        for kind in (2, 3):
            pd.testing.assert_frame_equal(other.anova(type=kind), fit.anova(type=kind), rtol=1e-6)
