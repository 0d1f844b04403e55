import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import real_data, small, words
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, lasso_path

import metareg as mr
from metareg.models import pooling
from metareg.solvers.lasso import path as lasso

INTERCEPTS = ["task", "common", "none"]


@pytest.fixture(params=["sums", "rows"])
def route(request, monkeypatch):
    monkeypatch.setattr(pooling, "_MOST_FOR_SUMS", 1000 if request.param == "sums" else 0)


def uneven(p=12, seed=0):
    data = mr.simulate(tasks=12, rows_per_task=14, p=p, k=3, noise=0.5, intercept_sd=1, correlation=0.4, seed=seed).data
    data = data.sample(frac=0.6, random_state=seed)
    return data.assign(x2=data.x2 * 30 + 5, x4=data.x4 + data.task / 4, w=np.arange(len(data)) % 3 + 1.0)


def centred(data, intercept, reference=None):
    """Predictors and response less the weighted means that the intercepts take, from the rows ``reference``."""
    reference = data if reference is None else reference
    values = data.drop(columns=["task", "w", "fold"], errors="ignore")
    if intercept != "none":
        groups = data.task * (intercept == "task")
        known = reference.groupby(reference.task * (intercept == "task"))
        for group in groups.unique():
            rows = known.get_group(group) if group in known.groups else data[groups == group]
            values.loc[groups == group] -= np.average(rows[values.columns], axis=0, weights=rows.w)
    return values.drop(columns="y"), values.y


def scale(data):
    X = data.filter(like="x")
    return pd.Series(np.sqrt(np.diag(np.cov(X.T, aweights=data.w, ddof=0))), X.columns)


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("p", [12, 150])
def test_the_lasso_agrees_with_scikit_learn(route, intercept, p):
    data = uneven(p)
    fit = mr.fit_meta("y ~ .", data, "task", lam=0.08, intercept=intercept, weights="w")
    X, y = centred(data, intercept)
    peer = Lasso(0.08, fit_intercept=False, tol=1e-13, max_iter=10**6).fit(X / scale(data), y, sample_weight=data.w)
    assert_allclose(fit.coef * scale(data), peer.coef_, atol=1e-7)
    loss = np.average((y - X @ fit.coef) ** 2, weights=data.w) / 2
    assert fit.objective == pytest.approx(loss + 0.08 * np.abs(peer.coef_).sum())


def test_kept_terms_meet_the_optimality_conditions(route):
    data = uneven()
    fit = mr.fit_meta("y ~ .", data, "task", lam=0.2, weights="w", keep=["x9", "x4"])
    X, y = centred(data, "task")
    gradient = (X / scale(data)).T @ (data.w * (y - X @ fit.coef)) / data.w.sum()
    selected = [name for name in fit.support if name not in ("x4", "x9")]
    assert_allclose(gradient[["x4", "x9"]], 0, atol=1e-10)
    assert_allclose(gradient[selected], 0.2 * np.sign(fit.coef[selected]))
    assert gradient.drop(fit.support).abs().max() < 0.2
    assert mr.fit_meta("y ~ x1 + C(task)", data, "task", lam=99, intercept="common", keep="C(task)").coef[1:].all()


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("whole_tasks", [True, False])
def test_the_cross_validation_curve_is_that_of_refitting_by_hand(route, intercept, whole_tasks):
    data = uneven()
    data["fold"] = data.task % 3 if whole_tasks else np.arange(len(data)) // 2 % 3
    fit = mr.fit_meta("y ~ .", data, "task", lam="cv", intercept=intercept, weights="w", folds="fold")
    lams, total = fit._model.estimate.tuning.lams[:60:6], 0
    for _, held in data.groupby("fold"):
        rest = data.drop(held.index)
        (X, y), (X_held, y_held), root = (
            centred(rest, intercept),
            centred(held, intercept, rest),
            np.sqrt(rest.w / rest.w.mean()),
        )
        coef = lasso_path((X / scale(data)).mul(root, axis=0), y * root, alphas=lams, tol=1e-12, max_iter=10**6)[1]
        total += held.w.to_numpy() @ (y_held.to_numpy()[:, None] - (X_held / scale(data)).to_numpy() @ coef) ** 2
    assert_allclose(fit._model.estimate.tuning.curve[:60:6], total / data.w.sum(), rtol=1e-6)
    assert fit.update(lam="cv1se").lam > fit.lam


def test_the_rules_say_how_they_chose():
    data = uneven()
    assert "holding out whole tasks" in words(mr.fit_meta("y ~ . - w", data, "task", lam="cv"))
    assert "holding out rows" in words(mr.fit_meta("y ~ . - w", data[data.task < 4], "task", lam="cv"))
    assert mr.fit_meta("y ~ . - w", data, "task", lam="theory").lam == pytest.approx(np.sqrt(np.log(12) / len(data)))


def test_a_term_that_one_task_informs_has_no_error():
    data = uneven().drop(columns="w")
    fit = mr.fit_meta("y ~ .", data.assign(x1=data.x1 * (data.task == 3)), "task", keep="x1")
    assert fit.tidy().std_error.isna().tolist() == [True] + [False] * (len(fit.support) - 1)
    assert fit.linf_radius is None and "No errors for x1" in words(fit)


def test_diagnostics_follow_their_definitions(route):
    data = uneven().assign(w=1.0)
    fit = mr.fit_meta("y ~ .", data, "task", weights="w")
    X, y = centred(data, "task")
    X, S, n = X / scale(data), fit.support, len(data)
    sigma = X.T @ X / n
    overlap = (sigma.drop(S)[S] @ np.linalg.inv(sigma.loc[S, S])).abs().sum(axis=1)
    assert S == ["x1", "x2", "x3"] and fit.gamma == pytest.approx(1 - overlap.max())
    assert f"most overlap: {overlap.idxmax()}," in words(fit)
    assert fit.linf_bound == pytest.approx(6 * fit.lam * 3**0.5 / np.linalg.eigvalsh(sigma.loc[S, S])[0])
    restricted = Lasso(fit.lam, fit_intercept=False, tol=1e-12).fit(X[S], y)
    assert fit.witness == pytest.approx(
        (X.drop(columns=S).T @ (y - restricted.predict(X[S]))).abs().max() / n / fit.lam
    )
    assert pytest.approx(n / (3 * np.log(9))) == fit.C
    assert_allclose(fit.coef[S], fit.tidy().refit)


def test_variances_and_task_slopes_agree_with_a_mixed_model():
    data = mr.simulate(tasks=150, rows_per_task=12, p=2, k=2, noise=0.5, task_sd=0.4, intercept_sd=1).data
    fit = mr.fit_meta("y ~ .", data, "task")
    slopes = {name: f"0 + {name}" for name in ("x1", "x2")}
    peer = smf.mixedlm("y ~ x1 + x2", data, groups="task", re_formula="1", vc_formula=slopes).fit()
    assert_allclose(fit.tidy().task_sd, np.sqrt(peer.vcomp), rtol=0.03)
    assert fit.glance().sigma[0] == pytest.approx(np.sqrt(peer.scale), rel=0.01)
    theirs = (
        np.array([effects.to_numpy()[1:] for effects in peer.random_effects.values()]) + peer.fe_params[1:].to_numpy()
    )
    assert np.abs(fit.task_coef.T - theirs).mean(axis=None) < 0.02


def test_the_papers_second_step():
    data = uneven().assign(w=1.0)
    fit, new = mr.fit_meta("y ~ .", data[data.task > 1], "task", weights="w"), data[data.task == 1]
    novel = fit.adapt(new, method="lasso", lam=0.6)
    X = (new[fit.support] - new[fit.support].mean()) / scale(data[data.task > 1])[fit.support]
    kept = list(X.columns[Lasso(0.6, tol=1e-12).fit(X, new.y).coef_ != 0])
    assert novel.support == kept and 0 < len(kept) < 3
    assert_allclose([novel.intercept, *novel.coef[kept]], smf.ols("y ~ " + " + ".join(kept), new).fit().params)
    least = np.linalg.eigvalsh(X[kept].T @ X[kept] / len(X))[0]
    assert novel.linf_bound == pytest.approx(4 * 0.6 * len(kept) ** 0.5 / least)
    assert fit.adapt(new[:1], method="lasso").predict(new).tolist() == [new.y.iloc[0]] * len(new)


def share(outcome, draws=100, **setting):
    studies = (mr.simulate(seed=seed, **setting) for seed in range(draws))
    return np.mean([outcome(mr.fit_meta("y ~ .", study.data, "task"), study) for study in studies])


@pytest.mark.parametrize(
    "setting",
    [{}, {"noise": 1, "task_sd": 0.5}, {"correlation": 0.5, "noise": 0.5}, {"k": 0}, {"k": 0, "rows_per_task": 2}],
    ids=str,
)
def test_the_default_finds_the_exact_support(setting):
    assert share(lambda fit, study: fit.support == study.support, tasks=27, **setting) >= 0.85


def test_the_default_copes_with_many_true_predictors_and_very_unequal_ones():
    study = mr.simulate(tasks=300, rows_per_task=10, p=300, k=120, task_sd=0)
    found = set(mr.fit_meta("y ~ .", study.data, "task").support)
    assert found >= set(study.support) and len(found) <= 122
    data = mr.simulate(p=20, k=2, task_sd=0).data
    assert mr.fit_meta("y ~ .", data.assign(y=data.y + 1e4 * data.x1), "task").support == ["x1", "x2"]
    assert mr.fit_meta("y ~ .", data.assign(y=data.x3 - data.x5), "task").support == ["x3", "x5"]


def test_slopes_that_vary_around_zero_are_flagged():
    assert share(lambda fit, _: fit.tidy().unclear.all(), 60, tasks=8, rows_per_task=120, effect=0) >= 0.85


def test_the_radius_covers():
    def covers(fit, study):
        return ((fit.coef - study.coef) * study.data.std(ddof=0)).abs().max() <= fit.linf_radius

    assert share(covers, tasks=40) >= 0.93


@pytest.mark.parametrize("noise_spread", [0, 0.6])
def test_prediction_intervals_cover(noise_spread):
    hits = []
    for seed in range(40):
        data = mr.simulate(tasks=33, rows_per_task=30, p=8, k=3, noise=0, task_sd=0.3, intercept_sd=1, seed=seed).data
        random = np.random.default_rng(seed)
        data["y"] += 0.5 * random.normal(size=len(data)) * np.exp(noise_spread * random.normal(size=34))[data.task]
        early, known = data.index % 30 < 8, data.task <= 30
        fit = mr.fit_meta("y ~ .", data[known & early], "task")
        adapted = [fit.adapt(rows[:5]).predict(rows[5:], interval=True) for _, rows in data[~known].groupby("task")]
        limits = (
            fit.predict(data[known & ~early], interval=True),
            fit.predict(data[~known], level="common", interval=True),
        )
        hits.append([data.y[one.index].between(one.lower, one.upper).mean() for one in (*limits, pd.concat(adapted))])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.025)


def test_more_tasks_than_the_variances_use():
    fit = mr.fit_meta("y ~ .", mr.simulate(tasks=12_000, p=4, k=2, noise=0.5, task_sd=0.3, intercept_sd=2).data, "task")
    assert_allclose([*fit.tidy().task_sd, fit.glance().sigma[0]], [0.3, 0.3, 0.5], rtol=0.05)
    page = fit.to_html()
    assert len(str(fit).splitlines()) < 50 and len(page) < 2e6
    assert "fit.task_cov" in page or "too many" in page


def test_a_fit_that_does_not_converge_warns_and_says_so(monkeypatch, sketches):
    solve = lasso.solve_lasso
    monkeypatch.setattr(
        "metareg.solvers.penalty.solve_lasso", lambda loss, lams, tol, **more: solve(loss, lams, -1, **more)
    )
    with pytest.warns(mr.ConvergenceWarning) as caught:
        fit = mr.fit_meta("y ~ .", uneven(), "task", lam=0.1)
    assert caught[0].filename == __file__
    assert not fit.converged and "DID NOT CONVERGE" in str(fit) and "did not converge" in fit.to_html()


def test_lasso_path_takes_lams_in_any_order_and_refuses_bad_arrays():
    random = np.random.default_rng(0)
    X, y, lams = random.normal(size=(20, 50)), random.normal(size=20), [0.05, 0.3, 0.1, 0.3]
    expected = [Lasso(lam, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(X, y).coef_ for lam in lams]
    assert_allclose(mr.lasso_path(X, y, lams, tol=1e-12), expected, atol=1e-6)
    X[3, 4] = np.nan
    with pytest.raises(mr.DataError, match=r"X\[3, 4\] is nan"):
        mr.lasso_path(X, y, lams)
    with pytest.raises(mr.DataError, match="shape"):
        mr.lasso_path(X, y[1:], lams)
    with pytest.raises(mr.OptionError, match="positive"):
        mr.lasso_path(X, y, [0])


def test_kouno():
    data = real_data("kouno")
    fit = mr.fit_meta("EGR2 ~ .", data, task="time")
    assert fit.gamma < 0 and "does not apply" in words(fit) and "stand in" not in words(fit)
    new = data[data.time == 96]
    predicted = fit.update(data=data[data.time < 96], lam="cv").adapt(new[:5]).predict(new[5:])
    assert ((predicted - new.EGR2) ** 2).mean() < ((new.EGR2[:5].mean() - new.EGR2[5:]) ** 2).mean()


def test_keeping_the_dot_keeps_every_term():
    data = small()
    fit = mr.fit_meta("y ~ a * b + I(c^2)", data, "time", keep=".")
    assert_allclose(fit.coef, smf.ols("y ~ a * b + I(c**2) + C(time)", data).fit().params[-4:])
    assert "with no selection" in words(fit) and "read together" in words(fit) and "was selected." not in words(fit)
    rest = mr.fit_meta("y ~ a * b", data, "time", keep=". - b", lam=99).coef
    assert rest["a:b"] != 0 and rest["b"] == 0


def test_the_finding_names_the_level_that_rises():
    data = small().assign(y=lambda rows: np.where(rows.y > 0, "case", "control"))
    assert "the chance that y is control falls with a" in words(mr.fit_meta("y ~ a", data, "time"))
