"""``adapt`` on the rows of many new tasks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import metareg as mr

FITS = {
    "shrink": (lambda data: mr.fit_meta("y ~ .", data, "task", weights="w"), {}),
    "lasso": (lambda data: mr.fit_meta("y ~ .", data, "task", weights="w"), {"method": "lasso"}),
    "group": (lambda data: mr.fit_group("y ~ .", data, "task", weights="w", lam=0.3), {}),
    "empty": (lambda data: mr.fit_meta("y ~ .", data, "task", weights="w", lam=50), {}),
}


@pytest.fixture(scope="module")
def tables():
    """Training rows, and shuffled rows of six new tasks of unequal size and noise."""
    random = np.random.default_rng(0)
    data = mr.simulate(tasks=36, rows_per_task=9, p=6, k=2, task_sd=0.4, intercept_sd=1).data
    data["y"] += random.normal(size=len(data)) * np.exp(random.normal(size=37) / 2)[data.task]
    data["w"] = random.uniform(0.5, 2, len(data))
    new = data[data.task > 30]
    new = new[new.groupby("task").cumcount() < new.task.map({31: 1, 32: 2, 33: 5, 34: 5, 35: 9, 36: 7})]
    return data[data.task <= 30], new.assign(task="site " + new.task.astype(str)).sample(frac=1, random_state=0)


@pytest.mark.parametrize("name", FITS)
def test_many_tasks_equal_the_loop(tables, name):
    (make, options), (training, new) = FITS[name], tables
    fit = make(training)
    many = fit.adapt(new, **options)
    predicted, tidy = many.predict(new, interval="prediction"), many.tidy()
    for label, rows in new.groupby("task"):
        one = fit.adapt(rows, **options)
        assert_allclose(predicted.loc[rows.index], one.predict(rows, interval="prediction"), atol=1e-9)
        assert_allclose(many.coef[label], one.coef, atol=1e-9)
        assert_allclose(many.fitted[rows.index], one.fitted, atol=1e-9)
        pd.testing.assert_frame_equal(
            tidy[tidy.task == label].drop(columns="task").reset_index(drop=True), one.tidy(), check_dtype=False
        )
        own = many.glance().set_index("task").loc[label]
        assert_allclose(own.drop("method").astype(float), one.glance().iloc[0].drop("method").astype(float))


@pytest.mark.parametrize("name", ["shrink", "lasso", "empty"])
def test_it_saves_prints_and_reports(tables, name, tmp_path):
    (make, options), (training, new) = FITS[name], tables
    many = make(training).adapt(new, **options)
    many.save(tmp_path / "many.metareg", data=False)
    loaded = mr.load(tmp_path / "many.metareg")
    pd.testing.assert_frame_equal(loaded.predict(new, interval=True), many.predict(new, interval=True))
    assert "6 new tasks (task), from 1 to 9 rows each" in " ".join(loaded.summary().split())
    assert "site 35" in loaded.to_html()


def test_each_row_needs_one_of_the_new_tasks(tables):
    training, new = tables
    many = FITS["shrink"][0](training).adapt(new.assign(y=new.y.mask(new.task == "site 31")))
    assert "no row is left of task site 31" in " ".join(many.summary().split())
    with pytest.raises(mr.DataError, match="no usable rows of site 31"):
        many.predict(new)
    with pytest.raises(mr.DataError, match="which new task"):
        many.predict(new.drop(columns="task"))
    rows = new[new.task == "site 35"]
    assert many.predict(rows.assign(task=rows.task.mask(rows.index == rows.index[0]))).isna().sum() == 1
