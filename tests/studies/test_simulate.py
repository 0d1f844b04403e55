import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import metareg as mr
from metareg.studies.simulate import SETTINGS


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_data_follow_the_truth(setting):
    study = mr.simulate(tasks=400, p=6, k=2, effect=2, setting=setting)
    data, slopes = study.data, study.task_coef
    noise = data.y - (data.loc[:, "x1":].to_numpy() * slopes[data.task].T.to_numpy()).sum(axis=1)
    assert noise.std() == pytest.approx(0.1, rel=0.1)
    assert_allclose(slopes.mean(axis=1), study.coef, atol=0.15)
    assert study.support == ["x1", "x2"] and study.coef["x1"] == (1 if setting == "mixture" else 2)
    assert_frame_equal(mr.simulate(tasks=400, p=6, k=2, effect=2, setting=setting).data, data)


def test_each_setting_has_its_predictors():
    def predictors(**setting):
        return mr.simulate(tasks=1, rows_per_task=20_000, p=4, k=4, **setting).data.loc[:, "x1":]

    assert predictors(setting="uniform").abs().max(axis=None) < 3**0.5
    assert_allclose(predictors(correlation=0.5).cov().iloc[0], [1, 0.5, 0.25, 0.125], atol=0.04)
    assert np.abs(predictors(setting="correlated", perturbation=0.5).cov() - np.eye(4)).max(axis=None) > 0.2
    assert predictors(setting="dependent", task_sd=1).mean().abs().max() > 0.3
