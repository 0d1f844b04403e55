"""``path()``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import metareg as mr

DATA = mr.simulate(tasks=8, rows_per_task=12, p=4, k=2, noise=0.5).data.assign(x1=lambda rows: 100 * rows.x1)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (mr.fit_meta, {}),
        (mr.fit_meta, {"standardize": False}),
        (mr.fit_group, {"folds": 2}),
        (mr.fit_spats, {"sparsity": 0.5, "common": False, "folds": 2, "tol": 1e-5}),
    ],
)
def test_each_row_is_the_fit_at_that_penalty(function, options):
    fit = function("y ~ .", DATA, "task", lam="cv", **options)
    coef, curve = fit.path()
    assert curve.index[curve.chosen][0] == pytest.approx(fit.lam) == curve.cv_error.idxmin()
    assert_allclose(coef[curve.chosen].iloc[0], fit.coef, atol=1e-5)
    lam = float(coef.index[3])
    assert_allclose(coef.loc[lam], function("y ~ .", DATA, "task", lam=lam, **options).coef, atol=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_mixed_fits_path_is_in_the_datas_units(family):
    data = DATA.assign(arm=DATA.task % 2, y=DATA.y + 3 * (DATA.task % 2) + DATA.task / 3)
    data["y"] = data.y if family == "gaussian" else data.y > 3
    fit = mr.fit_meta("y ~ . + (1 | task)", data, lam=0.02, family=family)
    assert fit.coef["arm"] > 1
    assert_allclose(fit.path().coef.iloc[-1], fit.coef, rtol=1e-3, atol=1e-6)


def test_the_criterion_kept_terms_and_every_predictor_that_enters(tmp_path):
    path = mr.fit_meta("y ~ .", DATA, "task", keep="x4").path()
    assert list(path.curve) == ["criterion", "n_selected", "chosen"] and path.coef.x4.isna().all()
    fit = mr.fit_meta("y ~ .", mr.simulate(tasks=20, rows_per_task=12, p=100, k=2).data, "task", lam=1e-4)
    fit.save(tmp_path / "fit", data=False)
    assert np.count_nonzero(mr.load(tmp_path / "fit").path().coef.iloc[-1]) == len(fit.support) > 80
