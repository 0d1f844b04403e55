import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal

import metareg as mr


@pytest.mark.parametrize("model", [mr.fit_meta, mr.fit_group])
def test_true_predictors_always_come_back(model, sketches):
    data = mr.simulate(tasks=12, rows_per_task=20, p=10, k=2, noise=0.5).data
    fit = model("y ~ .", data, "task", **{"lam": "cv1se"} if model is mr.fit_group else {})
    frequency = fit.stability(20)
    assert frequency.index.equals(fit.coef.index)
    assert (frequency[["x1", "x2"]] == 1).all() and frequency[2:].mean() < 0.3
    assert_series_equal(fit.stability(20, n_jobs=2), frequency)
    assert "<h2>Stability" in fit.to_html(stability=frequency) and "<h2>Stability" not in fit.to_html()


def test_an_effect_in_one_task_comes_back_as_often_as_that_task():
    data = mr.simulate(tasks=10, rows_per_task=30, p=3, k=1).data
    data = data.assign(y=data.y + 10 * data.x2 * (data.task == 1), g=np.where(data.task == 2, list("uv") * 150, "u"))
    frequency = mr.fit_meta("y ~ .", data, "task").stability(fraction=0.5)
    assert frequency["x2"] == pytest.approx(0.5, abs=0.15)


def test_spats_gives_the_frequency_of_relations(sketches):
    random = np.random.default_rng(0)
    tasks, X = np.repeat(np.arange(6), 50), random.normal(size=(300, 25))
    y = (X * random.normal(size=(3, 25))[tasks // 2]).sum(axis=1) + random.normal(size=300)
    fit = mr.fit_spats("y ~ .", pd.DataFrame(X).assign(y=y, task=tasks), "task", common=False, sparsity=0.5)
    frequency = fit.stability(10)
    assert set(frequency.index[frequency > 0.5]) == {(0, 1), (2, 3), (4, 5)}
    assert "0 and 1" in fit.to_html(stability=frequency)


def test_too_few_tasks():
    with pytest.raises(mr.OptionError, match="three or more"):
        mr.fit_meta("y ~ .", mr.simulate(tasks=2, p=3, k=1).data, "task").stability()
