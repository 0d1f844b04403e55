"""Means, trends and contrasts: what they refuse, what they say, and their part in selected fits and reports."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import words
from numpy.testing import assert_allclose
from scipy import stats

import metareg as mr
from metareg.inference.means.adjust import adjusted
from metareg.report.page import write_page
from metareg.results.members.result import summary_of


def trial():
    random = np.random.default_rng(0)
    g, week = np.repeat(np.arange(24), 4), np.tile([0, 2, 4, 8], 24)
    data = pd.DataFrame({"g": g, "week": week, "arm": np.array(["low", "high", "none"])[g % 3]})
    data["f"], data["x"] = random.choice(["p", "<b>q</b>", "r"], 96), random.uniform(1, 3, 96)
    data["y"] = 0.3 * week * (data.arm == "high") + data.x + random.normal(size=24)[g] + random.normal(size=96) / 2
    return data.assign(arm=pd.Categorical(data.arm, ["none", "low", "high"]))


DATA = trial()


@pytest.fixture(scope="module")
def fit():
    return mr.fit_mixed("y ~ arm * C(week) + f + log(x) + (1 | g)", DATA)


def test_the_tables_have_the_factors_own_columns(fit):
    means = fit.means("arm", by="C(week)")
    assert list(means.tidy()) == ["arm", "week", "estimate", "std_error", "df", "lower", "upper"]
    assert means.tidy().arm[:3].tolist() == ["none", "low", "high"] and means.tidy().week.dtype.kind == "i"
    table = means.contrasts("control", control="high").tidy()
    assert list(table) == ["contrast", "week", *list(means.tidy())[2:], "statistic", "p_value"]
    assert table.contrast[:2].tolist() == ["none - high", "low - high"]
    assert fit.means("arm:week").contrasts(by="week").tidy().equals(means.contrasts().tidy())
    assert str(pickle.loads(pickle.dumps(means))) == str(means)


def test_contrasts_of_contrasts_are_the_interaction(fit):
    found = fit.means("arm", by="week").contrasts("control").contrasts("control").tidy().iloc[-1]
    own = fit.tidy().set_index("term").loc["arm[T.high]:C(week)[T.8]"]
    assert (found.contrast, found.arm_contrast) == ("week 8 - week 0", "high - none")
    assert_allclose(*(row[["estimate", "std_error", "df"]].astype(float) for row in (found, own)))


def test_weights_may_be_given_by_place_or_by_level(fit):
    means = fit.means("arm")
    expected = means.tidy().estimate @ [-1, 0.5, 0.5]
    for weights in ([-1, 0.5, 0.5], {"high": 0.5, "none": -1, "low": 0.5}, {"any": np.array([-1, 0.5, 0.5])}):
        assert means.contrasts(weights).tidy().estimate.tolist() == pytest.approx([expected])


def test_the_default_fit_agrees_with_least_squares():
    fit = mr.fit_meta("y ~ f + x", DATA, "g", keep=".", errors="model")
    theirs = smf.ols("y ~ C(g, Sum) + f + x", DATA).fit()
    weights = np.zeros((3, len(theirs.params)))
    weights[:, 0], weights[1:, -3:-1], weights[:, -1] = 1, np.eye(2), DATA.x.mean()
    test, ours = theirs.t_test(weights), fit.means("f").tidy()
    assert_allclose(ours[["estimate", "std_error", "lower", "upper"]], np.c_[test.effect, test.sd, test.conf_int()])


def test_after_selection_they_use_the_refit_and_say_so():
    fit = mr.fit_meta("y ~ f + x + week", DATA, "g", lam=0.15)
    assert fit.support == ["x", "week"]
    slope = fit.trends("x")
    assert_allclose(slope.tidy()[["estimate", "lower"]], fit.tidy()[["refit", "lower"]][:1])
    assert "take the support as given" in words(slope)
    assert "equal by assumption" in words(fit.means("f"))
    table = fit.means("f").contrasts().tidy()
    assert table.estimate.isna().all() and set(table.reason) == {"not selected"}


def test_what_the_tasks_intercepts_absorb_is_nan_and_the_rest_is_not():
    fit = mr.fit_meta("y ~ arm * week", DATA, "g", keep=".")
    means = fit.means("week", by="arm", at={"week": [0, 8]})
    assert means.tidy().estimate.isna().all() and "constant within tasks" in words(means)
    assert_allclose(means.contrasts("control").tidy().estimate, 8 * fit.trends("week", by="arm").tidy().estimate)
    assert fit.means("week", at={"week": [0, 8]}).tidy().lower.notna().all()


def test_an_empty_cell_is_nan_with_its_reason():
    fit = mr.fit_mixed("y ~ arm * f + (1 | g)", DATA.query("arm != 'none' or f != 'p'"))
    means = fit.means("arm")
    assert means.tidy().reason.tolist() == ["not estimable", "", ""] and "cannot estimate none" in words(means)
    assert means.contrasts().tidy().p_value.notna().tolist() == [False, False, True]


def test_free_levels_give_ratios_but_no_limits_for_the_means():
    data = DATA.assign(c=np.random.default_rng(1).poisson(5 * DATA.x))
    fit = mr.fit_meta("c ~ f + x", data, "g", keep=".", family="poisson", intercept="task")
    assert set(fit.means("f").tidy().reason) == {"no standard error"}
    ratios = fit.means("f").contrasts("control", "none").tidy()
    assert_allclose(ratios[["estimate", "upper"]], fit.tidy(exponentiate=True)[["estimate", "upper"]][:2], rtol=1e-6)


def test_many_factors_need_no_grid_of_all_their_levels():
    random = np.random.default_rng(2)
    data = pd.DataFrame({f"f{j}": random.choice(list("abc"), 400) for j in range(40)})
    fit = mr.fit_mixed("y ~ . + (1 | g)", data.assign(g=np.arange(400) % 20, y=random.normal(size=400)))
    assert fit.means(None).tidy().estimate[0] == pytest.approx(fit.intercept + fit.coef.sum() / 3)


@pytest.mark.parametrize(("k", "df"), [(3, 1.5), (12, 30.0), (5, np.inf)])
def test_the_distributions_are_scipys(k, df):
    roots = np.array([np.eye(k)[a] - np.eye(k)[b] for a in range(k) for b in range(a)])
    t, dfs = np.linspace(0.5, 4, len(roots)), np.full(len(roots), df)
    expected = stats.studentized_range.sf(t[[0, -1]] * np.sqrt(2), k, df)
    for method, tolerance in (("tukey", 1e-7), ("mvt", 1e-3)):
        p_values, multiples = adjusted(t, dfs, roots, method, 0.9)
        assert_allclose(p_values[[0, -1]], expected, atol=tolerance)
        assert stats.studentized_range.sf(multiples[0] * np.sqrt(2), k, df) == pytest.approx(0.1, abs=tolerance)


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fit.means("arms"), "Did you mean 'arm'"),
        (lambda fit: fit.means("g"), "not among the fit's fixed predictors"),
        (lambda fit: fit.means("arm", by="arm"), "both"),
        (lambda fit: fit.means("arm", at={"week": 3}), "no level '3'"),
        (lambda fit: fit.means("arm", at={"x": "a"}), "finite numbers"),
        (lambda fit: fit.means("arm", at={"x": -1}), "no value on this grid"),
        (lambda fit: fit.means("x").contrasts(), "nothing to compare"),
        (lambda fit: fit.trends("week"), "is not"),
        (lambda fit: fit.means("arm").contrasts([1, -1]), "needs 3 weights"),
        (lambda fit: fit.means("arm").contrasts("control", "tukey"), "for all pairs"),
        (lambda fit: fit.means("arm").contrasts(control="low"), "no effect without"),
        (lambda fit: fit.to_html(means=fit.update().means("arm")), "this fit's"),
        (lambda fit: mr.fit_group("y ~ x", DATA, "g", lam=0.1).means("x"), "fit_meta and fit_mixed"),
    ],
)
def test_a_wrong_question_is_named(fit, ask, says):
    with pytest.raises(mr.OptionError, match=says):
        ask(fit)


def test_the_summary_says_what_was_averaged_held_and_extrapolated(fit):
    text = words(fit.means("arm", at={"x": 9}))
    assert "equal weights over week and f, with x at 9" in text and "at 9 are extrapolated" in text
    assert "lets the effect of arm depend on week" in text
    assert "None of the 3 contrasts differs" in words(fit.means("f").contrasts())


def test_the_report_and_the_table_have_them(fit):
    contrasts = fit.means("arm", by="week").contrasts("control")
    page = write_page(fit._with_means(replace(summary_of(fit), sections=[]), ["f", contrasts]), None)
    assert "<h2>Contrasts of mean y by arm, within each week</h2>" in page and "<b>q" not in page
    methods = page.partition("<h2>Methods")[2]
    assert "by Tukey" in methods and "2 comparisons in each group by Dunnett" in methods
    row = contrasts.table(decimals=2).to_frame().loc["high - none at week 8"]
    assert (row["Difference"], row["p"]) == (f"{contrasts.tidy().estimate.iloc[-1]:.2f}", "<0.001")


def test_the_plots_show_the_estimates(fit):
    means = fit.means("arm", by="week")
    axes = means.plot().axes[0]
    assert (axes.get_xlabel(), axes.get_legend().get_title().get_text()) == ("week", "arm")
    assert_allclose(axes.lines[2].get_ydata(), means.tidy().query("arm == 'high'").estimate)
    assert means.contrasts().plot().axes[0].get_yticklabels()[0].get_text() == "none - low at week 0"


def test_groups_may_be_adjusted_as_one_family(fit):
    means = fit.means("arm", by="week")
    alone, together = (means.contrasts("control", name, across=True) for name in ("none", "bonferroni"))
    assert_allclose(together.tidy().p_value, np.minimum(8 * alone.tidy().p_value, 1))
    assert "adjusted for 12 comparisons by the multivariate t" in words(means.contrasts(across=True))


def test_a_fault_of_the_fit_is_repeated():
    counts = DATA.assign(c=np.random.default_rng(3).negative_binomial(1, 0.05, 96))
    with pytest.warns(mr.MetaregWarning, match="overdispersion"):
        fit = mr.fit_mixed("c ~ f + (1 | g)", counts, family="poisson")
    assert "The errors shown are too small" in words(fit.means("f").contrasts())
