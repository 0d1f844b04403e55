import re

import numpy as np
import pytest
from helpers import small, words
from kinds_helpers import kinds_of_task
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance

import metareg as mr


def study(**setting):
    return mr.simulate(
        **{"tasks": 12, "rows_per_task": 12, "p": 8, "k": 3, "noise": 0.5, "intercept_sd": 2} | setting
    ).data


@pytest.mark.parametrize("holdout", ["rows", "tasks"])
def test_sharing_wins_where_tasks_are_small_and_alike(holdout):
    result = mr.compare("y ~ .", study(), "task", holdout=holdout)
    table = result.table
    assert list(table.index) == ["mean", "separate", "pooled", "meta", "group", "spats"]
    assert list(table.columns) == ["mse", "difference", "se", "nmse", "support_size", "seconds"]
    assert result.best == "meta" and table.mse["meta"] < 0.6 * table.mse[["mean", "separate", "pooled"]].min()
    assert "use meta" in words(result) and max(map(len, str(result).splitlines())) <= 80
    assert result.to_html().count("<svg") == 2


def test_the_means_error_is_that_of_leaving_out_one_row():
    data = study(rows_per_task=4)
    left = (data.y - data.groupby("task").y.transform("mean")) * 4 / 3
    result = mr.compare("y ~ .", data, "task", models=["mean"], splits=4)
    assert result.table.mse["mean"] == pytest.approx((left**2).mean())
    assert_allclose(result.by_task["mean"], (left**2).groupby(data.task).mean())
    assert result.table.nmse["mean"] == pytest.approx(16 / 9)


def test_nothing_beats_the_mean_on_noise():
    result = mr.compare("y ~ .", study(k=0, p=60), "task", models=["mean", "separate", "meta"])
    assert result.best == "mean" and "within noise" in words(result) and "do little" in words(result)


def test_a_task_whose_few_outcomes_are_all_the_same_is_not_called_hurt():
    data = mr.simulate(
        tasks=12, rows_per_task=12, p=2, k=1, effect=0.5, task_sd=0, family="binomial", baseline=0.15
    ).data
    assert (data.groupby("task").y.max() == 0).any()
    result = mr.compare("y ~ .", data, "task", models=["mean", "pooled"], family="binomial")
    assert "No task is clearly hurt" in words(result)


def test_a_task_that_sharing_hurts_is_named():
    data = study(rows_per_task=40, intercept_sd=0, task_sd=0)
    data.loc[data.task == 7, "y"] *= -1
    assert re.search("Sharing hurts tasks? 7", words(mr.compare("y ~ .", data, "task", models=["separate", "pooled"])))


def test_own_settings_threads_and_a_two_level_response():
    data = study(rows_per_task=30, intercept_sd=0).assign(y=lambda rows: rows.y > 0)
    models = {"mean": {}, "strict": {"model": "meta", "lam": "auto", "keep": "x8"}, "none": {"model": "meta", "lam": 9}}
    one, two = (
        mr.compare("y ~ .", data, "task", models=models, n_jobs=n).table.drop(columns="seconds") for n in (1, 2)
    )
    assert_frame_equal(one, two)
    assert one.auc["mean"] == one.auc["none"] == 0.5 < 0.85 < one.auc["strict"] and one.support_size["strict"] == 4


def test_a_model_that_cannot_be_fitted_leaves_the_others():
    result = mr.compare("y ~ .", study(tasks=1001, rows_per_task=3, p=3), "task", models=["meta", "spats"], splits=3)
    assert np.isnan(result.table.mse["spats"]) and "spats could not be fitted" in words(result)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"models": ["lasso"]}, "is no model"),
        ({"models": {"meta": {"lamda": 1}}}, "Did you mean 'lam'"),
        ({"holdout": "tasks", "shots": 12}, "fewer shots"),
        ({"shots": [0, 3]}, 'holdout="tasks"'),
        ({"models": ["similar"]}, 'holdout="tasks"'),
        ({"folds": "task"}, "must split rows within tasks"),
        ({"folds": 3, "splits": 4}, "Give one"),
        ({"models": {"group": {"serial": "x1"}}}, 'is for "meta" and "mixed"'),
        ({"models": [LogisticRegression()]}, "two-level response"),
    ],
)
def test_bad_options(options, says):
    with pytest.raises(mr.MetaregError, match=says):
        mr.compare("y ~ .", study(), "task", **options)


def test_an_erratic_model_is_not_recommended_for_its_large_standard_error():
    result = mr.compare("y ~ .", small(), "time", models=["separate", "pooled"], holdout="tasks", shots=3, splits=4)
    assert result.best == "pooled" and "too variable to tell: separate" in words(result)
    assert "within noise" not in words(result)


@pytest.mark.parametrize("holdout", ["rows", "tasks"])
def test_weights_count_in_the_auc(holdout):
    data = study(rows_per_task=30, intercept_sd=0, k=1).assign(y=lambda rows: rows.y > 0)
    spoilt = np.arange(len(data)) % 2 == 0
    data = data.assign(y=data.y ^ spoilt, w=np.where(spoilt, 1e-6, 1))
    result = mr.compare("y ~ x1", data, "task", models=["pooled"], weights="w", holdout=holdout, splits=2)
    assert result.table.auc["pooled"] > 0.85


def test_the_means_deviance_is_that_of_leaving_out_one_row_at_its_exposure():
    data = mr.simulate(tasks=12, rows_per_task=4, p=2, k=1, family="poisson", baseline=30).data
    data["days"] = np.resize([1.0, 2, 3], len(data))
    totals = data.groupby("task")[["y", "days"]].transform("sum")
    mean = data.days * (totals.y - data.y) / (totals.days - data.days)
    result = mr.compare("y ~ . + offset(log(days))", data, "task", family="poisson", models=["mean"], splits=4)
    assert list(result.table.columns) == ["deviance", "difference", "se", "mse", "support_size", "seconds"]
    assert result.table.deviance["mean"] == pytest.approx(mean_poisson_deviance(data.y, mean), rel=1e-3)
    assert result.table.mse["mean"] == pytest.approx(((data.y - mean) ** 2).mean(), rel=1e-3)
    assert "mean Poisson deviance" in words(result)


@pytest.mark.parametrize("holdout", ["rows", "tasks"])
def test_a_bar_term_reaches_the_mixed_model_as_in_a_loop_of_fits(holdout):
    data, formula = study(p=3, k=1, task_sd=1), "y ~ . + (x1 | task)"
    result = mr.compare(formula, data, models=["pooled", "mixed"], holdout=holdout, splits=2)
    splits, errors = result._standings.splits, []
    for split in range(2):
        inside = splits.fold == split
        fit, tested = mr.fit_mixed(formula, data[~inside]), data[inside & splits.tested]
        if holdout == "tasks":
            fit = fit.adapt(data[inside & ~splits.tested])
        errors += list(tested.y - fit.predict(tested))
    assert result.table.mse["mixed"] == pytest.approx(np.mean(np.square(errors)))
    assert result.best == "mixed"


def test_random_intercepts_beat_free_ones_on_few_binary_rows():
    data = mr.simulate(tasks=60, rows_per_task=6, p=3, k=1, intercept_sd=1, family="binomial").data
    models = {"random": {"model": "meta", "lam": "auto"}, "free": {"model": "meta", "lam": "auto", "intercept": "task"}}
    result = mr.compare("y ~ .", data, "task", family="binomial", models=models, splits=3)
    assert "Clearly worse than random: free" in words(result) and result.table.auc["random"] > 0.65


def test_models_without_a_count_family_are_left_out_and_named():
    data = mr.simulate(tasks=12, rows_per_task=8, p=2, k=1, effect=0.5, family="poisson", baseline=5).data
    result = mr.compare("y ~ .", data, "task", family="poisson", splits=2)
    assert result.table.deviance.isna().tolist() == [False] * 4 + [True] * 2
    assert "spats was left out" in words(result)
    with pytest.raises(mr.OptionError, match="poisson"):
        mr.compare("y ~ .", data, "task", family="poisson", models=["meta", "spats"])


def test_trials_weigh_the_deviance_and_stability_keeps_the_family():
    rng = np.random.default_rng(0)
    data = study(p=3, k=1, intercept_sd=0.5, rows_per_task=4)
    trials = rng.integers(20, 60, len(data))
    data["yes"] = rng.binomial(trials, 1 / (1 + np.exp(-data.x1)))
    data["no"], formula = trials - data.yes, "cbind(yes, no) ~ x1 + x2 + x3 + (1 | task)"
    result = mr.compare(formula, data, family="binomial", models=["mean", "mixed"], splits=2)
    assert result.table.deviance["mixed"] == pytest.approx(1 / trials.mean(), rel=0.5)  # a row's is about 1
    assert "held-out trial" in words(result)
    frequency = mr.fit_meta(formula, data, family="binomial").stability(4)
    assert frequency["x1"] == 1 > frequency[["x2", "x3"]].max()


@pytest.mark.parametrize(("kind", "function"), [("group", mr.fit_group), ("spats", mr.fit_spats)])
def test_the_other_models_are_scored_as_their_logistic_fits_predict(kind, function):
    data = mr.simulate(tasks=6, rows_per_task=20, p=2, k=1, intercept_sd=1, family="binomial").data
    options = {"lam": 0.05, "sparsity": 0.1} if kind == "spats" else {"lam": 0.02}
    result = mr.compare("y ~ .", data, "task", family="binomial", models={kind: options}, splits=2)
    chances = data.y * 0.0
    for split in range(2):
        inside = result._standings.splits.fold == split
        chances[inside] = function("y ~ .", data[~inside], "task", family="binomial", **options).predict(data[inside])
    assert result.table.deviance[kind] == pytest.approx(2 * log_loss(data.y, chances), rel=1e-4)


def test_with_many_tasks_spats_is_left_out_of_the_default_and_named():
    result = mr.compare("y ~ .", study(tasks=201, rows_per_task=4, p=2, k=1), "task", splits=2)
    assert result.table.mse.isna().tolist() == [False] * 5 + [True]
    assert "spats was left out: with more than 200 tasks" in words(result)


def test_a_learning_curve_scores_every_number_of_shots_on_the_same_rows():
    data, models = kinds_of_task(n_tasks=24, rows=12)[0], ["mean", "meta", "similar"]
    result = mr.compare("y ~ .", data, "g", models=models, holdout="tasks", shots=[3, 0], splits=2)
    splits, errors = result._standings.splits, []
    for split in range(2):
        inside = splits.fold == split
        errors += list(data.y[inside & splits.tested] - data.y[~inside].mean())
    assert result.curve.loc[0, "mean"] == pytest.approx(np.mean(np.square(errors)))
    assert result.curve.loc[0, "meta"] == result.curve.loc[0, "similar"]
    assert_allclose(result.curve.loc[3], result.table.mse)
    assert result.best == "similar" and "Learning curve" in str(result) and result.plot("curve").axes


def test_an_estimator_and_a_column_of_folds_equal_a_loop_of_least_squares():
    data, estimator = study(p=2, k=1).assign(block=np.tile(np.repeat(list("abc"), 4), 12)), LinearRegression()
    result = mr.compare("y ~ .", data, "task", models=[estimator, "ridge", "meta"], folds="block")
    X, errors = np.column_stack([data[["x1", "x2"]], np.eye(13)[data.task]]), []
    for block in "abc":
        held = data.block == block
        errors += list(data.y[held] - X[held] @ np.linalg.lstsq(X[~held], data.y[~held], rcond=None)[0])
    assert result.table.mse["LinearRegression"] == pytest.approx(np.mean(np.square(errors)))
    assert result.table.mse["ridge"] == pytest.approx(result.table.mse["LinearRegression"], rel=0.03)
    assert not hasattr(estimator, "coef_") and "3 folds given by block" in words(result)


def test_the_ridge_wins_on_many_weak_effects_and_takes_a_binary_response():
    data = study(p=80, k=80, effect=0.15, task_sd=0)
    assert mr.compare("y ~ .", data, "task", models={"ridge": {}, "meta": {"lam": "auto"}}, splits=3).best == "ridge"
    data = mr.simulate(tasks=12, rows_per_task=20, p=3, k=2, task_sd=0, family="binomial").data
    table = mr.compare("y ~ .", data, "task", family="binomial", models=["ridge", LogisticRegression()], splits=2).table
    assert table.deviance["ridge"] == pytest.approx(table.deviance["LogisticRegression"], rel=0.1)


@pytest.mark.parametrize("options", [{"serial": "time"}, {"noise": "~ time"}, {"slopes": "each"}])
def test_the_options_of_a_mixed_model_reach_it_as_in_a_loop_of_fits(options):
    data, formula = study(p=2, k=2, task_sd=0.5).assign(time=np.tile(np.arange(12), 12)), "y ~ x1 + x2"
    result = mr.compare(formula, data, "task", models={"meta": {"lam": 0.01}, "mean": {}}, splits=2, **options)
    errors = []
    for split in range(2):
        inside = result._standings.splits.fold == split
        fit = mr.fit_meta(formula, data[~inside], "task", lam=0.01, **options)
        errors += list(data.y[inside] - fit.predict(data[inside]))
    assert result.table.mse["meta"] == pytest.approx(np.mean(np.square(errors)), rel=1e-4)
