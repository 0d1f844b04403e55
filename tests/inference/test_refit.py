"""The refit's errors, against their definitions and on uneven tasks."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from metareg.inference.refit import refit
from metareg.inference.task_rows import task_rows
from metareg.intercepts import Intercept

KINDS = [Intercept.TASK, Intercept.COMMON, Intercept.NONE]


def uneven(sizes=(30, 3, 5, 8, 8, 12, 4, 6), seed=0):
    random = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    X = random.normal(size=(len(tasks), 3)) * [1, 100, 0.01] + [0, 50, 0]
    y = X[:, 0] * random.normal(size=len(sizes))[tasks] + random.normal(size=len(tasks))
    return X, y, tasks, random.uniform(0.5, 2, len(tasks))


def with_levels(X, tasks, kind):
    levels = {"task": np.eye(tasks.max() + 1)[tasks], "common": np.ones((len(X), 1)), "none": X[:, :0]}
    return np.column_stack([X, levels[kind.value]])


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_those_of_leaving_out_each_task(kind):
    X, y, tasks, w = uneven()
    found = refit(task_rows(X, y, tasks, w, 8), kind, full=True)
    full = with_levels(X, tasks, kind) * np.sqrt(w)[:, None]

    def estimate(rows):
        return np.linalg.lstsq(full[rows], (y * np.sqrt(w))[rows], rcond=None)[0][:3]

    moves = np.array([estimate(tasks != t) for t in range(8)]) - estimate(tasks >= 0)
    assert_allclose(found.estimate, estimate(tasks >= 0))
    assert_allclose(found.covariance, moves.T @ moves * 7 / 8)
    assert_allclose(found.error**2, np.diag(found.covariance))
    for j in range(3):
        shares = np.bincount(tasks, sm.OLS(full[:, j], np.delete(full, j, axis=1)).fit().resid ** 2)
        shares /= shares.sum()
        assert found.term_df[j] == pytest.approx(1 / (shares**2).sum() - 1)
        assert (found.leader[j], found.leader_share[j]) == (shares.argmax(), pytest.approx(shares.max()))


@pytest.mark.parametrize("kind", KINDS)
def test_model_errors_are_the_classical_ones(kind):
    X, y, tasks, w = uneven()
    found = refit(task_rows(X, y, tasks, w, 8), kind, "model")
    peer = sm.WLS(y, with_levels(X, tasks, kind), w).fit()
    assert_allclose(found.error, peer.bse[:3])
    assert_allclose(found.estimate + found.half_width(0.9), peer.conf_int(0.1)[:3, 1])
    known = refit(task_rows(X, y, tasks, w, 8), kind, "model", dispersion=4 * peer.scale)
    assert_allclose(known.half_width(0.95), 2 * 1.959964 * peer.bse[:3], rtol=1e-6)


def test_a_dominant_task_makes_no_effect_clear():
    fits = []
    for seed in range(60):
        X, y, tasks, w = uneven([500] + [10] * 11, seed)
        fits.append(refit(task_rows(X, y, tasks, w, 12), Intercept.TASK))
    assert all(fit.one_task.all() and not fit.leader.any() for fit in fits)
    assert np.mean([abs(fit.estimate[0]) < fit.half_width(0.95)[0] for fit in fits]) >= 0.92


def test_collinear_terms_have_no_error():
    X, y, tasks, w = uneven()
    found = refit(task_rows(np.column_stack([X, 3 * X[:, 1]]), y, tasks, w, 8), Intercept.TASK)
    assert np.isnan(found.error).tolist() == [False, True, False, True] and found.rank == 3


def test_a_kept_term_is_not_charged_for_the_search():
    X, y, tasks, w = uneven([6] * 40)
    found = refit(task_rows(X, y, tasks, w, 40), Intercept.TASK)
    found = replace(found, estimate=3 * found.error)
    assert found.unclear(5000)[0] and not found.unclear(5000, np.array([True, False, False]))[0]
