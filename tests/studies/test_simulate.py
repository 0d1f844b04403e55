import numpy as np
import pytest
import statsmodels.api as sm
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


@pytest.mark.parametrize(("family", "baseline"), [("binomial", 0.2), ("poisson", 3), ("negative_binomial", 3)])
def test_a_family_has_its_link_and_its_variance(family, baseline):
    options = {"theta": 4} if family == "negative_binomial" else {}
    study = mr.simulate(tasks=4000, p=2, k=1, effect=0.5, task_sd=0, family=family, baseline=baseline, **options)
    peers = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    peer = peers.get(family, sm.families.NegativeBinomial(alpha=1 / 4))
    fit = sm.GLM(study.data.y, sm.add_constant(study.data[["x1", "x2"]]), peer).fit()
    assert_allclose(fit.params, [peer.link(baseline), 0.5, 0], atol=0.05)
    assert fit.pearson_chi2 / fit.df_resid == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "poisson", "noise": 1}, "noise belongs to"),
        ({"family": "poisson", "theta": 1}, "theta belongs to"),
        ({"family": "binomial", "baseline": 1}, "baseline must be a number between 0 and 1"),
        ({"family": "poisson", "effect": 50}, "logs of ratios"),
    ],
)
def test_what_a_family_cannot_have_is_refused(options, cause):
    with pytest.raises(mr.OptionError, match=cause):
        mr.simulate(**options)
