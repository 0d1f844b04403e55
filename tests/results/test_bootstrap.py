"""Simulated responses have the fit's own moments, and the bootstrap refits just those."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import metareg as mr


def study():
    random = np.random.default_rng(0)
    g, t = np.repeat(np.arange(16), 5), np.tile([0, 1, 2, 4, 5], 16)
    data = pd.DataFrame({"g": g, "t": t, "site": g % 4, "x": random.normal(size=80), "n": random.integers(2, 9, 80)})
    link = 0.5 * data.x + random.normal(size=16)[g] + 1.5 * random.normal(size=4)[g % 4]
    noise = random.normal(size=(16, 5)).cumsum(axis=1).ravel() * np.exp(0.3 * data.x) / 2
    return data.assign(y=link + noise, k=random.binomial(data.n, 1 / (1 + np.exp(-link)))).sample(
        frac=1, random_state=0
    )


DATA = study()


@pytest.fixture(scope="module")
def fit():
    return mr.fit_mixed("y ~ x + (x | g)", DATA)


def test_draws_have_the_covariance_of_groupings_weights_and_noise():
    fit = mr.fit_mixed("y ~ x + (1 | g) + (1 | site)", DATA, weights="n", noise="~ x", serial="t")
    g, site, t, x, n = DATA[["g", "site", "t", "x", "n"]].to_numpy().T
    own, shared = fit.variances().estimate[:2] ** 2
    sd = np.exp(fit.noise_coef.iloc[0] + fit.noise_coef["x"] * x) / np.sqrt(n)
    noise = np.outer(sd, sd) * fit.rho ** np.abs(t - t[:, None]) * (g == g[:, None])
    whole = noise + own * (g == g[:, None]) + shared * (site == site[:, None])
    for fresh, mean, covariance in ((True, fit.predict(level="common"), whole), (False, fit.fitted, noise)):
        left = fit.simulate(2000, new_effects=fresh).sub(mean, axis=0)
        white = np.linalg.solve(np.linalg.cholesky(covariance), left)
        assert np.abs(white @ white.T / 2000 - np.eye(80)).max() < 0.12


def test_a_binomial_draw_counts_successes_and_other_fits_simulate_too():
    fit = mr.fit_mixed("cbind(k, n - k) ~ x + (1 | g)", DATA, family="binomial")
    assert_allclose(fit.simulate(500, new_effects=False).mean(axis=1), DATA.n * fit.fitted, atol=0.25)
    plain = mr.fit_meta("y ~ x", DATA, "g", keep=".")
    assert plain.simulate(100).sub(plain.fitted, axis=0).to_numpy().std() == pytest.approx(plain.sigma, rel=0.03)
    with pytest.raises(mr.OptionError, match="copies of a row"):
        mr.fit_meta("k ~ x", DATA, "g", family="poisson", weights="n", lam=0.1).simulate()


def test_limits_are_percentiles_of_refits_to_those_draws(fit):
    refits = [fit.update(data=DATA.assign(y=y)) for _, y in fit.simulate(9, seed=3).items()]
    options = {"method": "bootstrap", "draws": 9, "seed": 3}
    estimates = np.array([each.tidy().estimate for each in refits])
    assert_allclose(fit.confint(0.8, **options).T, [estimates.min(axis=0), estimates.max(axis=0)], atol=1e-5)
    table, sigmas = fit.variances(0.8, n_jobs=2, **options), [each.sigma for each in refits]
    assert_allclose(table[["lower", "upper"]].iloc[-1], [min(sigmas), max(sigmas)], rtol=1e-5)
    assert_frame_equal(table, fit.variances(0.8, **options))
    assert_frame_equal(table.iloc[:, :3], fit.variances().iloc[:, :3])


def test_the_likelihood_ratio_is_set_among_those_of_draws_from_the_smaller_fit():
    fit, small = (mr.fit_mixed(f"y ~ x + {more} (1 | g)", DATA, reml=bool(more)) for more in ("n +", ""))
    draws = [DATA.assign(y=y) for _, y in small.simulate(12).items()]
    rises = np.array([fit.update(data=rows).anova(small.update(data=rows)).statistic[1] for rows in draws])
    table = fit.anova(small, method="bootstrap", draws=12)
    assert table.p_value[1] == (1 + (rises >= table.statistic[1]).sum()) / 13 > 1 / 13


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fit.confint(method="bootstrap", draws=20), "at least 39 draws"),
        (lambda fit: fit.confint(draws=200), "no effect without"),
        (lambda fit: fit.anova(method="bootstrap"), "compares fits"),
        (lambda fit: fit.update(noise="task").variances(method="bootstrap"), "noise formula"),
    ],
)
def test_what_it_cannot_do_is_refused(fit, ask, says):
    with pytest.raises(mr.OptionError, match=says):
        ask(fit)
