"""fit_meta on a Dask DataFrame against the same table in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import metareg as mr

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def data():
    """Tasks span partitions, the level "w" is in the last alone, and the first has no usable row."""
    rows = mr.simulate(tasks=12, rows_per_task=25, p=8, k=3, noise=0.5, intercept_sd=3).data
    rows = rows.iloc[np.argsort(np.arange(300) + np.random.default_rng(0).normal(size=300) * 40)].reset_index(drop=True)
    rows["g"] = np.where(rows.index > 290, "w", np.where(rows.index % 2, "u", "v"))
    rows["y"] += 3 * (rows.g == "v") + 1e4
    rows["task"] = "t" + rows.task.astype(str)
    return rows.assign(x4=rows.x4.mask(rows.index < 30), w=rows.index % 3, fold=rows.index % 4)


def assert_same(far, near, rows):
    assert far.support == near.support and far.lam == pytest.approx(near.lam, rel=1e-8)
    for member in ("coef", "task_coef", "intercepts"):
        assert list(getattr(far, member).index) == list(getattr(near, member).index)
        assert_allclose(getattr(far, member), getattr(near, member), rtol=1e-8, atol=1e-8)
    assert_allclose(far.confint(), near.confint(), atol=1e-8)
    assert_allclose([far.gamma, far.linf_radius], [near.gamma, near.linf_radius], rtol=1e-8)
    new = rows[rows.task == "t12"]
    assert_allclose(*(fit.adapt(new[:9]).predict(new, interval=True) for fit in (far, near)), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - w - fold", {}),
        ("y ~ . - fold", {"lam": "cv", "weights": "w", "keep": "g"}),
        ("y ~ x1 * g + x2 + x4 + I(x3^2) + C(w)", {"lam": "cv1se", "folds": "fold", "intercept": "common"}),
        ("I(y - 10000) ~ x1 + x2 + g - 1", {"lam": 0.1, "standardize": False}),
    ],
)
def test_it_matches_the_fit_in_memory(data, formula, options):
    far, near = (mr.fit_meta(formula, table, "task", **options) for table in (dd.from_pandas(data, 11), data))
    assert_same(far, near, data)
    assert str(far).split("Solver")[0] == str(near).split("Solver")[0]


def test_a_folder_of_parquet_on_a_cluster(data, tmp_path, sketches):
    from distributed import Client

    for at, part in enumerate(np.array_split(data.index, 5)):
        data.loc[part].astype({"g": "category"}).to_parquet(tmp_path / f"{at}.parquet")
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"):
        far = mr.fit_meta("y ~ . - w - fold", dd.read_parquet(tmp_path), "task")
    far.save(tmp_path / "fit")
    assert_same(mr.load(tmp_path / "fit"), mr.fit_meta("y ~ . - w - fold", data, "task"), data)
    assert "<svg" in far.to_html()


def test_what_it_cannot_do_is_refused_by_name(data):
    table = dd.from_pandas(data, 3)
    with pytest.raises(mr.OptionError, match=r"poly\(\) learns"):
        mr.fit_meta("y ~ poly(x1, 2)", table, "task")
    with pytest.raises(mr.OptionError, match="column of folds"):
        mr.fit_meta("y ~ x1", table, "g", lam="cv")
    with pytest.raises(mr.LimitError, match="2,000 predictors"):
        mr.fit_meta("y ~ .", dd.from_pandas(pd.DataFrame(np.ones((2, 2002))).assign(y=1), 1), 0)
    for function in (mr.fit_group, mr.fit_spats, mr.compare):
        with pytest.raises(mr.DataError, match="only by fit_meta and fit_mixed"):
            function("y ~ x1", table, "task")
    fit = mr.fit_meta("y ~ x1", table, "task")
    for member in (lambda: fit.residuals, lambda: fit.task_cov, fit.stability):
        with pytest.raises(mr.OptionError, match="Dask"):
            member()
