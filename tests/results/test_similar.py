"""``adapt(rows, method="similar")``, and the default method's warning."""

import numpy as np
import pandas as pd
import pytest
from helpers import words
from kinds_helpers import kinds_of_task, rows_of
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import multivariate_normal
from sklearn.linear_model import RidgeCV

import metareg as mr
from metareg.families import Gaussian, Poisson
from metareg.inference.similar.posterior import new_task
from metareg.inference.similar.prior import Parts, Places, Prior

KNOWN, KIND = kinds_of_task()
NEW, NEW_KIND = kinds_of_task(30, 24, seed=1, first=100)
SEEN = NEW.groupby("g").head(4)
TESTED = NEW.drop(SEEN.index)
STRANGER = rows_of(np.array([[0, 0, 0, 1.5, -1.5]]), 140, np.random.default_rng(0), first=999)


@pytest.fixture(scope="module")
def fit():
    return mr.fit_meta("y ~ . + (1 | g)", KNOWN, lam=0.01)


def error(adapted, rows=TESTED):
    return ((adapted.predict(rows) - rows.y) ** 2).mean()


def small_prior(means, covariance, rest):
    one, basis = np.ones(1), np.eye(4)[:, :2]
    parts = Parts(np.arange(len(means)), 1.0, np.zeros(4), means, covariance, rest, one, one, np.zeros(len(means)), 0.0)
    places = Places(means, 1.0, means, np.zeros(len(means), int), np.zeros((1, 4)))
    return Prior(basis, (parts,), places, 0.0, None, 1.0)


def test_the_posterior_is_that_of_a_mixture_of_normals(monkeypatch):
    monkeypatch.setattr("metareg.inference.similar.posterior._noises", lambda *_: (np.ones(1), np.zeros((1, 1))))
    random = np.random.default_rng(0)
    means, whole = random.normal(size=(3, 2)), np.diag([1.0, 0.5, 0.2, 0.2])
    whole[0, 1] = whole[1, 0] = 0.3
    F, y, weights = random.normal(size=(3, 4)), random.normal(size=3), np.array([1.0, 2, 0.5])
    found = new_task(small_prior(means, whole[:2, :2], 0.2), F, y, weights, np.zeros(3), Gaussian())
    centres, marginal = np.pad(means, ((0, 0), (0, 2))), F @ whole @ F.T + np.diag(1 / weights)
    chances = np.array([multivariate_normal(F @ centre, marginal).pdf(y) for centre in centres])
    chances, gain = chances / chances.sum(), whole @ F.T @ np.linalg.inv(marginal)
    each = centres + (y - centres @ F.T) @ gain.T
    assert_allclose(found.similar, chances)
    assert_allclose(found.mean, chances @ each)
    expected = whole - gain @ F @ whole + np.cov(each.T, aweights=chances, ddof=0)
    assert_allclose(found.outside * np.eye(4) + found.axes.T * found.extra @ found.axes, expected, atol=1e-12)


def test_for_counts_it_is_near_that_of_weighted_draws():
    random = np.random.default_rng(0)
    means, F = (
        np.array([[2.0, 0.3], [2.2, -0.1], [1.7, 0.1]]),
        np.column_stack([np.ones(4), random.normal(size=(4, 3))]),
    )
    y = np.array([9.0, 4, 12, 7])
    found = new_task(small_prior(means, np.eye(2) / 25, 0.01), F, y, np.ones(4), np.zeros(4), Poisson())
    draws = np.pad(means, ((0, 0), (0, 2)))[:, None] + random.normal(size=(3, 50_000, 4)) * [0.2, 0.2, 0.1, 0.1]
    likelihood = np.exp((y * (draws @ F.T) - np.exp(draws @ F.T)).sum(axis=2))
    assert_allclose(found.similar, likelihood.sum(axis=1) / likelihood.sum(), atol=0.04)
    assert_allclose(found.mean, np.tensordot(likelihood, draws, 2) / likelihood.sum(), atol=0.03)


def test_a_new_task_borrows_from_its_own_kind(fit):
    many = fit.adapt(SEEN, method="similar")
    assert error(many) < 0.55 * error(fit.adapt(SEEN))
    assert_allclose(many.similar.sum() + many.unlike, 1)
    assert (many.similar.groupby(KIND).sum().idxmax() == NEW_KIND).mean() > 0.9 and many.unlike.max() < 0.5
    limits = many.predict(TESTED, interval="prediction")
    assert 0.92 < TESTED.y.between(limits.lower, limits.upper).mean() < 0.98


def test_many_equal_the_loop_and_say_whom_they_resemble(fit):
    many, rows = fit.adapt(SEEN[:12], "similar"), TESTED[TESTED.g == 101]
    one = fit.adapt(SEEN[4:8], "similar")
    assert_frame_equal(one.predict(rows, interval=True), many.predict(rows, interval=True))
    assert_allclose(one.similar, many.similar[101])
    assert_allclose(one.predict(rows), one.intercept + rows[one.coef.index] @ one.coef)
    assert f"most resembles g {one.similar.idxmax()}," in words(one) and one.plot("similar").axes
    assert "Tasks that they resemble" in many.to_html() and max(map(len, f"{one}\n{many}".splitlines())) <= 80
    assert fit.adapt(SEEN[:4]).similar is None and fit.adapt(SEEN[:12]).unlike is None


def test_a_stranger_is_named_and_does_as_well_as_its_own_ridge(fit):
    seen, tested = STRANGER[:40], STRANGER[40:]
    novel, ridge = fit.adapt(seen, "similar"), RidgeCV().fit(seen.filter(like="x"), seen.y)
    assert novel.unlike > 0.99 and "resembles none" in words(novel)
    assert error(novel, tested) < 1.1 * ((ridge.predict(tested.filter(like="x")) - tested.y) ** 2).mean()


def test_a_task_that_is_only_noisier_is_no_stranger(fit):
    noisy = kinds_of_task(6, 40, seed=2, noise=1.5)[0]
    assert fit.adapt(noisy, "similar").unlike.max() < 0.5


def test_a_predictor_that_marks_the_kinds_places_a_task_from_one_row():
    def marked(rows):
        return rows.assign(arm=np.array(list("abc"))[(rows.g % 100) % 3])

    fit = mr.fit_mixed("y ~ . + (1 | g)", marked(KNOWN))
    weights = fit.adapt(marked(NEW.groupby("g").head(1)), "similar").similar
    assert (weights.groupby(KIND).sum().idxmax() == NEW_KIND).mean() > 0.9


def test_the_default_method_warns_of_rows_that_contradict_it(tmp_path):
    fit = mr.fit_meta("y ~ . + (1 | g)", KNOWN, keep=["x0", "x1", "x2"], lam=9)
    with pytest.warns(mr.MetaregWarning, match='rows of g 999 contradict.*method="similar"'):
        many = fit.adapt(pd.concat([NEW, STRANGER[:40]]))
    many.save(tmp_path / "many", data=False)
    assert "contradict" in words(mr.load(tmp_path / "many"))
    with pytest.warns(mr.MetaregWarning, match="far larger"):
        fit.adapt(SEEN[:4].assign(y=[50, -50, 50, -50]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mr.fit_meta("y ~ .", KNOWN, "g"),
        lambda: mr.fit_meta("y ~ .", KNOWN, "g", noise="task"),
        lambda: mr.fit_group("y ~ .", KNOWN, "g", lam=0.02),
        lambda: mr.fit_spats("y ~ .", KNOWN, "g", lam=0.1, sparsity=0.5, tol=1e-3),
        lambda: mr.fit_mixed("y ~ x2 + (x0 + x1 || g)", KNOWN),
    ],
)
def test_every_model_does_it_without_its_rows(make, tmp_path):
    fit = make()
    fit.save(tmp_path / "fit", data=False)
    novel = mr.load(tmp_path / "fit").adapt(SEEN[:40], "similar")
    novel.save(tmp_path / "novel", data=False)
    rows, again = TESTED[:200], mr.load(tmp_path / "novel")
    assert_frame_equal(again.predict(rows, interval=True), fit.adapt(SEEN[:40], "similar").predict(rows, interval=True))
    assert error(again, rows) < 0.7 and str(again) == str(novel)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_every_family(family):
    random = np.random.default_rng(0)

    def observed(n_tasks, seed):
        rows = kinds_of_task(n_tasks, 50, seed, noise=0)[0]
        if family == "binomial":
            return rows.assign(y=1 * (random.logistic(size=len(rows)) < rows.y))
        mean = np.exp(1 + rows.y / 2) * (1 if family == "poisson" else random.gamma(4, 1 / 4, len(rows)))
        return rows.assign(y=mean if family == "gamma" else random.poisson(mean))

    fit, new = mr.fit_meta("y ~ .", observed(15, 0), "g", family=family, intercept="common", lam=0.01), observed(9, 1)
    seen = new.groupby("g").head(15)
    novel, tested = fit.adapt(seen, "similar"), new.drop(seen.index)
    assert (novel.similar.groupby(KIND[:15]).sum().idxmax() == KIND[:9]).mean() > 0.85
    assert error(novel, tested) < 0.8 * ((fit.predict(tested, level="common") - tested.y) ** 2).mean()
    limits = novel.predict(tested, interval="prediction")
    assert 0.92 < tested.y.between(limits.lower, limits.upper).mean() <= (0.985 if family == "gamma" else 1)


def test_units_labels_and_order_change_nothing(fit):
    def disguised(rows):
        rows = rows.assign(y=1e4 * rows.y + 7, x0=(rows.x0 + 5) / 1e3, g=(500 - rows.g).astype(str))
        return rows.sample(frac=1, random_state=0)

    plain, other = (mr.fit_mixed("y ~ . + (1 | g)", rows) for rows in (KNOWN, disguised(KNOWN)))
    predicted = other.adapt(disguised(SEEN[:8]), "similar").predict(disguised(TESTED[:40])).sort_index()
    assert_allclose((predicted - 7) / 1e4, plain.adapt(SEEN[:8], "similar").predict(TESTED[:40]), atol=0.01)


def test_intervals_hold_after_a_search_among_more_predictors_than_rows():
    random, coef = np.random.default_rng(0), np.tile(0.15 * (np.arange(300) < 40), (50, 1))
    known, new = rows_of(coef[:25], 4, random), rows_of(coef[25:], 15, random)
    seen = new.groupby("g").head(3)
    limits = (
        mr.fit_meta("y ~ .", known, "g", lam=0.08).adapt(seen, "similar").predict(new.drop(seen.index), interval=True)
    )
    assert 0.9 < new.y[limits.index].between(limits.lower, limits.upper).mean() < 0.995


def test_what_it_does_not_take():
    data = KNOWN[KNOWN.g < 6].assign(h=np.tile(np.arange(14), 6))
    for fit in (
        mr.fit_spats("y ~ x0", data, "g", kernel="rbf", lam=0.1, sparsity=0.5, tol=1e-3),
        mr.fit_mixed("y ~ x0 + (1 | g) + (1 | h)", data),
        mr.fit_meta("y ~ x0", data[:14], "g"),
    ):
        with pytest.raises(mr.OptionError, match="shrink"):
            fit.adapt(data[:4], "similar")
