"""What a least-squares fit says of how tasks differ, and the intervals that rest on it."""

import numpy as np
import pandas as pd
import pytest

import metareg as mr
from metareg.results.members.predictor import model_of


def tasks(seed, n_tasks=20, rows=10, p=8, slope_sd=0.0, level_sd=0.0, uneven=False):
    """x1 and x2 have effect 1. Gives the rows, and their true means."""
    random, task = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), rows)
    X = random.normal(size=(len(task), p))
    slopes = (np.arange(p) < 2) + slope_sd * random.normal(size=(n_tasks, p))
    mean = (X * slopes[task]).sum(axis=1) + level_sd * random.normal(size=n_tasks)[task]
    noise = random.normal(size=len(task)) * np.exp(uneven * random.normal(size=n_tasks) / 2)[task]
    return pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(p)]).assign(y=mean + noise, task=task), mean


def shown(data, **options):
    return model_of(mr.fit_meta("y ~ .", data, "task", keep=["x1", "x2"], **options)).variation.shown[:3]


def test_tasks_are_said_to_vary_only_when_they_do():
    assert np.mean([shown(tasks(seed, uneven=True)[0]) for seed in range(40)], axis=0).max() <= 0.125
    varying = [shown(tasks(seed, slope_sd=0.6 * (np.arange(8) == 0), level_sd=1)[0]) for seed in range(10)]
    level, first, second = np.mean(varying, axis=0)
    assert level == 1 and first >= 0.8 and second <= 0.2


def test_a_predictor_that_is_constant_within_tasks_has_no_task_slope():
    data = tasks(0, slope_sd=0.3, level_sd=1)[0]
    data["size"] = np.sqrt(data.task)
    fit = mr.fit_meta("y ~ .", data.assign(y=data.y + 2 * data["size"]), "task", intercept="common")
    assert fit.tidy().set_index("term").task_sd.isna().loc[["x1", "size"]].tolist() == [False, True]
    assert (fit.task_coef.loc["size"] == fit.coef["size"]).all() and fit.task_coef.loc["x1"].std() > 0.05


def test_among_many_slopes_the_one_that_varies_is_found():
    data = tasks(0, n_tasks=30, rows=40, p=110, slope_sd=0.8 * (np.arange(110) == 0), level_sd=2)[0]
    variation = model_of(mr.fit_meta("y ~ .", data, "task", keep=".")).variation
    assert np.flatnonzero(variation.shown).tolist() == [0, 1]
    assert np.sqrt(variation.variances[:2]) == pytest.approx([2, 0.8], rel=0.3)
    assert np.median(variation.task_sd) < 0.1 and variation.noise == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "design, options, most",
    [({}, {}, 1.2), ({"slope_sd": 0.2, "p": 30}, {}, 3.5), ({"level_sd": 2}, {"intercept": "common"}, 4.5)],
)
def test_a_known_task_s_mean_is_covered(design, options, most):
    covered, widths = [], []
    for seed in range(10):
        data, mean = tasks(seed, rows=20, **design)
        later = data.index % 2 == 1
        limits = mr.fit_meta("y ~ .", data[~later], "task", **options).predict(data[later], interval="confidence")
        covered.append(np.mean((limits.lower < mean[later]) & (mean[later] < limits.upper)))
        widths.append((limits.upper - limits.fit).mean())
    assert np.mean(covered) >= 0.9 and np.mean(widths) < most


def test_the_lasso_s_interval_allows_for_what_it_dropped():
    data = mr.simulate(tasks=60, rows_per_task=10, p=10, k=5, noise=0.3).data
    new = data[data.task > 30]
    first = new.groupby("task").cumcount() < 5
    adapted = mr.fit_meta("y ~ .", data[data.task <= 30], "task").adapt(new[first], "lasso")
    limits = adapted.predict(new[~first], interval="prediction")
    assert new.y[~first].between(limits.lower, limits.upper).mean() >= 0.92


def test_useless_predictors_of_whole_tasks_are_not_clear():
    clear = []
    for seed in range(30):
        data = tasks(seed, n_tasks=40, rows=30, p=2, level_sd=1)[0]
        useless = pd.DataFrame(np.random.default_rng([seed, 1]).normal(size=(40, 20))[data.task]).add_prefix("z")
        table = mr.fit_meta("y ~ .", data.join(useless), "task", intercept="common").tidy()
        clear.append(table.term[~table.unclear].tolist())
    assert np.mean([names == ["x1", "x2"] for names in clear]) >= 0.9
