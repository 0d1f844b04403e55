"""The Methods paragraph holds what a reader needs to repeat the fit, and R² survives without the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import metareg as mr
from metareg.results.members.result import summary_of


@pytest.fixture(scope="module")
def data():
    rows = mr.simulate(tasks=16, rows_per_task=6, p=4, k=2, noise=1, intercept_sd=1).data
    return rows.assign(
        site=rows.task % 4, at=np.arange(96) % 6, arm=np.where(rows.x4 > 0, "new", "old"), w=1 + rows.task % 3
    )


def test_it_names_the_predictors_the_groupings_the_noise_and_the_correction(data):
    formula = "y ~ x1 * arm + (1 | task) + (1 | site)"
    text = summary_of(mr.fit_mixed(formula, data, noise="~ arm", serial="at")).methods
    for words in ("were x1, arm and x1 × arm", "new for arm", "4 levels of site", "task is nested in site", formula):
        assert words in text
    assert "SD linear in arm" in text and "their gap in at" in text and "not adjusted for their number" in text
    assert "final model were x1 and x2" in summary_of(mr.fit_meta("y ~ x1 + x2 + x3", data, "task")).methods


@pytest.mark.parametrize("function", [mr.fit_mixed, mr.fit_meta])
def test_r_squared_is_the_same_out_of_core(data, function):
    frame = pytest.importorskip("dask.dataframe").from_pandas(data, 3)
    far, near = (function("y ~ x1 + x2 + (1 | task)", rows, weights="w").glance() for rows in (frame, data))
    assert_allclose(far.filter(like="r2_"), near[["r2_marginal", "r2_conditional"]], rtol=1e-6)
    assert 0 < near.r2_marginal[0] < near.r2_conditional[0] < 1
