"""``clusters()``, and what a summary says of kinds of task."""

import numpy as np
import pytest
from helpers import words
from kinds_helpers import CENTRES, kinds_of_task, rows_of
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import cut_tree, ward
from sklearn.metrics import adjusted_rand_score

import metareg as mr
from metareg.inference.similar.clusters import CLEAR, cluster, one_cloud

DATA, KIND = kinds_of_task(18)


def test_kinds_are_found_and_described(tmp_path):
    fit = mr.fit_meta("y ~ .", DATA, "g")
    found = fit.clusters()
    assert found.labels.index.equals(fit.task_coef.columns) and found.labels.tolist() == list(KIND + 1)
    assert_allclose(found.coef.T, CENTRES, atol=0.25)
    assert found.strength.min() > 0.9 and found.p_value <= CLEAR
    assert "3 kinds" in words(found) and any(f"slopes of {two}." in words(found) for two in ("x0 and x1", "x1 and x0"))
    assert found.to_html().count("<svg") == 2 and max(map(len, str(found).splitlines())) <= 80
    fit.save(tmp_path / "fit", data=False)
    assert str(mr.load(tmp_path / "fit").clusters()) == str(found)
    forced = fit.clusters(k=6)
    assert forced.labels.nunique() == 6 and forced.strength.min() < 0.85 and "As asked" in words(forced)
    with pytest.raises(mr.OptionError, match="at most 18"):
        fit.clusters(19)


def test_the_heat_map_follows_them_and_the_headline_counts_the_tasks_in_no_group():
    data = DATA.assign(y=DATA.y.where(DATA.g % 3 < 2, DATA.x2 + DATA.x0 / 2 + DATA.x1 * 0.75))
    fit = mr.fit_spats("y ~ .", data, "g", lam=0.05, sparsity=0.02, tol=1e-3)
    order = [int(label.get_text()) for label in fit.plot("task_cov").axes[0].get_yticklabels()]
    assert fit.clusters().labels[order].is_monotonic_increasing and fit.clusters().labels.nunique() == 3
    left = 18 - sum(map(len, fit.groups))
    assert (f"leaves {left} of the 18 tasks in no group" in words(fit)) == (0 < left < 18)


def test_one_uneven_cloud_is_one_kind():
    counts = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        data = rows_of(
            random.normal(1, 0.4, (20, 3)), random.integers(3, 40, 20), random, np.exp(random.normal(size=20))
        )
        found = mr.fit_meta("y ~ .", data, "g").clusters()
        counts.append(found.labels.max())
    assert counts.count(1) >= 7 and "one kind" in words(found) and np.isnan(found.strength[1])


def test_the_test_holds_its_level_on_a_long_cloud():
    random = np.random.default_rng(0)
    p_values = [one_cloud(random.normal(size=(12, 3)) * [5, 1, 0.2], np.ones(12)) for _ in range(30)]
    assert 0.35 < np.mean(p_values) < 0.7


def test_a_cut_is_scipys():
    points = np.random.default_rng(0).normal(size=(40, 3))
    for k in (2, 5, 40):
        assert adjusted_rand_score(cluster(points, 1.0, k).labels, cut_tree(ward(points), k).ravel()) == 1


def test_a_fit_with_no_slopes_or_one_task_is_one_kind():
    assert "no slope is seen to differ" in words(mr.fit_mixed("y ~ 1 + (1 | g)", DATA).clusters())
    assert mr.fit_meta("y ~ .", DATA[:14], "g").clusters().labels.tolist() == [1]


def test_slopes_that_cancel_point_to_fit_group(tmp_path):
    random = np.random.default_rng(0)
    data = rows_of(np.tile([[1.0, 0, 0, 0], [-1, 0, 0, 0]], (10, 1)), 10, random)
    fit = mr.fit_meta("y ~ .", data, "g")
    assert not fit.support and "slope of x0 clearly varies" in words(fit) and "fit_group" in words(fit)
    assert "more data" not in words(fit)
    fit.save(tmp_path / "fit", data=False)
    assert str(mr.load(tmp_path / "fit")) == str(fit)
    noise = data.assign(y=random.standard_t(2, len(data)) * np.exp(data.g / 5))
    assert "more data" in words(mr.fit_meta("y ~ .", noise, "g", lam=1e6))
