"""``infer``: against the regressions that it stands for, and on data whose truth is known."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import metareg as mr
from metareg.inference.double_selection.controls import DoubleSelection
from metareg.models.infer.predictors import COLLINEAR, CONSTANT, ONE_TASK, WITHIN_CONSTANT


def table(tasks=60, rows=5, p=60, seed=0, **options):
    options = {"k": 3, "effect": 0.7, "noise": 1.0, "intercept_sd": 1.0} | options
    return mr.simulate(tasks=tasks, rows_per_task=rows, p=p, seed=seed, **options).data


def words(result):
    return " ".join(result.summary().split())


@pytest.fixture(scope="module")
def fit():
    return mr.fit_meta("y ~ .", table(correlation=0.5), "task")


@pytest.mark.parametrize("intercept, levels", [("task", " + C(task)"), ("common", ""), ("none", " - 1")])
def test_with_few_predictors_it_is_the_whole_regression(intercept, levels):
    data = table(p=4).sample(frac=1, random_state=0)
    data["w"] = np.random.default_rng(0).uniform(0.5, 2, len(data))
    fit = mr.fit_meta("y ~ .", data, "task", intercept=intercept, weights="w")
    peer = smf.wls("y ~ x1 + x2 + x3 + x4" + levels, data, weights=data.w).fit()
    found = fit.infer(errors="model").tidy().set_index("term")
    assert_allclose(found[["estimate", "std_error", "p_value"]].T, [peer.params[-4:], peer.bse[-4:], peer.pvalues[-4:]])
    columns = ["estimate", "std_error", "lower", "upper"]
    assert_allclose(fit.infer().tidy()[columns], fit.update(keep=".").tidy()[columns])


def test_q_values_and_adjusted_limits_follow_their_definitions(fit):
    result = fit.infer(level=0.9, fdr=0.2)
    found = result.tidy().set_index("term")
    assert found.index.tolist() == fit.coef.index.tolist() and {"x1", "x2", "x3"} <= set(result.discoveries)
    assert_allclose(found.p_value, 2 * stats.t.sf(abs(found.estimate / found.std_error), found.df))
    ranked = found.p_value.sort_values()
    assert_allclose(found.q_value[ranked.index], (ranked * 60 / np.arange(1, 61))[::-1].cummin()[::-1])
    assert_allclose(found.upper, found.estimate + found.std_error * stats.t.ppf(0.95, found.df))
    passed = found.dropna(subset="upper_adjusted")
    assert passed.index.tolist() == result.discoveries == found.index[found.q_value <= 0.2].tolist()
    quantile = stats.t.isf(len(passed) * 0.2 / 60 / 2, passed.df)
    assert_allclose(passed.upper_adjusted, passed.estimate + passed.std_error * quantile)


def test_named_terms_and_threads_give_the_same_tests(fit):
    whole = fit.infer().tidy()
    pd.testing.assert_frame_equal(fit.infer(n_jobs=2).tidy(), whole)
    one = fit.infer("x4").tidy()
    assert_allclose(
        one[["estimate", "p_value", "q_value"]].iloc[0], whole.loc[3, ["estimate", "p_value", "p_value"]].astype(float)
    )
    with pytest.raises(mr.OptionError, match="Did you mean 'x4'"):
        fit.infer(["X4"])


@pytest.mark.parametrize(
    "design, options",
    [
        ({"correlation": 0.7, "effect": 0.3}, {}),
        ({"tasks": 30, "p": 200}, {"intercept": "random"}),
        ({"family": "binomial", "rows": 8, "noise": 0.1, "p": 40}, {"family": "binomial"}),
    ],
)
def test_useless_predictors_are_rejected_at_the_stated_rate(design, options):
    p_values = [
        mr.fit_meta("y ~ .", table(seed=s, **design), "task", **options).infer().tidy().p_value for s in range(8)
    ]
    assert 0.02 < (np.array(p_values)[:, 3:] < 0.05).mean() < 0.075
    assert np.median(np.array(p_values)[:, :3]) < 0.05


def test_with_few_rows_and_many_predictors_few_controls_are_false(monkeypatch):
    """They would favour each other, and so make the smallest p-values too common."""
    added, near_misses = [], DoubleSelection._near_misses
    monkeypatch.setattr(DoubleSelection, "_near_misses", lambda self: added.append(near_misses(self)) or added[-1])
    for seed in range(30):
        mr.fit_meta("y ~ .", table(tasks=40, p=600, seed=seed, k=8, effect=1.5, task_sd=0), "task").infer("x1")
    assert sum(map(len, added)) < 30


def test_a_confounder_that_the_fit_missed_is_controlled_for():
    data = table(tasks=100, k=1, effect=0.25, task_sd=0.0)
    data["x2"] = data.x1 + 0.4 * data.x2
    found = mr.fit_meta("y ~ .", data, "task", lam=5.0).infer("x2").tidy().iloc[0]
    assert smf.ols("y ~ x2 + C(task)", data).fit().pvalues["x2"] < 0.001 and found.lower < 0 < found.upper


@pytest.mark.parametrize("p", [8, 60])
def test_what_cannot_be_tested_has_a_reason(p):
    data = table(p=p)
    data = data.assign(copy=-2 * data.x1, twin=data.x5, x6=data.x6 * (data.task == 3), x7=data.task * 1.0, x8=1.0)
    result = mr.fit_meta("y ~ .", data, "task").infer()
    found = result.tidy().set_index("term")
    expected = dict.fromkeys(["x1", "copy", "x5", "twin"], COLLINEAR)
    expected |= {"x6": ONE_TASK, "x7": WITHIN_CONSTANT, "x8": CONSTANT}
    assert found.reason[found.p_value.isna()].to_dict() == expected
    assert found.q_value[list(expected)].isna().all() and "No test for x6: rests on one task" in words(result)


def test_a_factor_gets_one_joint_test_whatever_its_reference():
    data = table(p=3)
    data["g"] = np.random.default_rng(0).choice(list("abcd"), len(data))
    data["y"] += 1.5 * (data.g == "c")
    fit = mr.fit_meta("y ~ .", data, "task", select="terms")
    found = fit.infer(errors="model").tidy().set_index("term")
    whole, less = (smf.ols(f"y ~ x1 + x2 + x3 + C(task){more}", data).fit() for more in (" + g", ""))
    assert found.index.tolist() == ["x1", "x2", "x3", "g"]
    assert found.p_value["g"] == pytest.approx(whole.compare_f_test(less)[1])
    other = fit.update(data=data.assign(g=data.g.replace("a", "z"))).infer("g")
    assert other.discoveries == ["g"] and "one joint test" in words(other)
    assert other.tidy().p_value[0] == pytest.approx(fit.infer("g").tidy().p_value[0])


def test_a_loaded_fit_needs_its_rows(fit, tmp_path):
    fit.save(tmp_path / "rows")
    fit.save(tmp_path / "none", data=False)
    pd.testing.assert_frame_equal(mr.load(tmp_path / "rows").infer().tidy(), fit.infer().tidy())
    with pytest.raises(mr.OptionError, match="needs the training rows"):
        mr.load(tmp_path / "none").infer()


def test_past_its_size_it_asks_for_terms():
    fit = mr.fit_meta("y ~ .", table(tasks=30, p=5001), "task", keep="x1")
    with pytest.raises(mr.LimitError, match="terms="):
        fit.infer()
    assert fit.infer("x1").discoveries == ["x1"]


def test_a_design_beyond_the_method_is_said_to_be():
    data = table(family="binomial", noise=0.1, p=5)
    with pytest.warns(mr.MetaregWarning, match="free intercept"):
        result = mr.fit_meta("y ~ .", data, "task", family="binomial", intercept="task").infer()
    assert "beyond the method's limits" in words(result)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mr.fit_meta("y ~ .", data, "task", family="binomial").infer()


def test_a_network_shares_one_rate():
    each = mr.fit_each(["y", "x1", "x5"], "~ .", table(p=6), "task")
    result = each.infer()
    found = result.tidy()
    assert_allclose(found.p_value[found.response == "x1"], each["x1"].infer().tidy().p_value)
    assert found.q_value.max() == found.p_value.max() and found.q_value.min() >= found.p_value.min() * 9
    assert {("y", "x1"), ("x1", "y")} <= set(result.discoveries) and "x1 -> y" in words(result)
    assert each.infer("x1").tidy().response.tolist() == ["y", "x5"]


def test_it_reports_alone_and_within_the_fit(fit, sketches):
    result = fit.infer()
    assert "Of 60 predictors tested for y" in words(result) and result.plot("p_values").axes
    assert "Adjusted lower" in fit.to_html(infer=True)


def test_overdispersion_does_not_scale_the_tasks_levels():
    random, task = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    treated = task % 2
    mean = np.exp(2.5 + 0.5 * treated + 0.7 * random.normal(size=60)[task]) * random.gamma(4, 0.25, len(task))
    data = pd.DataFrame({"y": random.poisson(mean), "treated": treated, "task": task})
    fit = mr.fit_meta("y ~ treated", data, "task", family="poisson", keep=".")
    assert fit.infer().tidy().std_error[0] == pytest.approx(fit.tidy().std_error[0], rel=0.1)


def test_the_summary_sets_untested_terms_apart():
    data = table(p=3)
    text = words(mr.fit_meta("y ~ .", data.assign(copy=data.x1), "task", keep=".").infer())
    assert "could not be tested: x1 and copy" in text and "but no discovery" not in text
    assert "wide enough: quote those" in text
