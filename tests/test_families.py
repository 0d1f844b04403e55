"""Each family against statsmodels, SciPy and its own derivatives."""

import numpy as np
import pytest
import statsmodels.api as sm

from metareg.errors import OptionError
from metareg.families import FAMILIES, get_family

PEERS = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=1 / 2.5),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.fixture(params=FAMILIES)
def case(request):
    family, rng = get_family(request.param, size=2.5), np.random.default_rng(0)
    eta, weights = rng.normal(size=200), rng.integers(1, 6, size=200).astype(float)
    return family, family.draw(rng, family.inverse(eta), trials=weights), eta, weights


def test_the_figures_are_those_of_statsmodels(case):
    family, y, eta, weights = case
    peer, mean = PEERS[family.name], family.inverse(eta)
    np.testing.assert_allclose(family.link(mean), eta)
    scale = 1 / 2.5 if family.name == "gamma" else 1.0  # which statsmodels keeps outside the variance
    np.testing.assert_allclose(family.deviance(y, eta), peer.resid_dev(y, mean) ** 2 / scale, atol=1e-10)
    np.testing.assert_allclose(family.variance(mean), peer.variance(mean) * scale)
    np.testing.assert_allclose(family.working(y, eta)[0], peer.weights(mean) / scale)
    scale = np.mean(weights * (y - eta) ** 2) if family.name == "gaussian" else scale
    if family.name == "binomial":
        peer.initialize(np.c_[y, 1 - y] * weights[:, None], None)
        wanted = peer.loglike(y, mean)
    elif family.name == "gamma":
        wanted = peer.loglike(y, mean, freq_weights=weights, scale=scale)
    else:
        wanted = peer.loglike(y, mean, var_weights=weights, scale=scale)
    assert family.loglik(y, eta, weights) == pytest.approx(wanted)


def test_the_derivatives_and_the_conjugate_belong_to_the_loss(case):
    family, y, eta, _ = case
    score, step = family.score(y, eta), 1e-5
    slope = (family.deviance(y, eta + step) - family.deviance(y, eta - step)) / (4 * step)
    bend = (family.score(y, eta - step) - family.score(y, eta + step)) / (2 * step)
    np.testing.assert_allclose(-score, slope, atol=1e-7)
    np.testing.assert_allclose(family.curvature(y, eta), bend, atol=1e-7)
    np.testing.assert_allclose(family.conjugate(y, -score) + family.deviance(y, eta) / 2, -score * eta, atol=1e-10)


def test_extreme_predictors_give_finite_figures(case):
    family, y, _, _ = case
    eta = np.resize([-1e4, -40.0, 40.0, 1e4], len(y))
    figures = [*family.working(y, eta), family.deviance(y, eta), family.conjugate(y, -family.score(y, eta))]
    assert np.isfinite(figures).all()


def test_quantiles_are_those_of_the_draws(case):
    family = case[0]
    mean = family.inverse(np.full(20_000, 1.5))
    draws = family.draw(np.random.default_rng(1), mean, trials=20, sigma=2.0)
    wanted = family.quantile(0.8, mean[:1], trials=20, sigma=2.0)[0]
    assert np.mean(draws < wanted) - 0.01 < 0.8 < np.mean(draws <= wanted) + 0.01


def test_theta_is_recovered():
    eta = np.random.default_rng(2).normal(1, size=5000)
    y = get_family("negative_binomial", 2.0).draw(np.random.default_rng(3), np.exp(eta))
    assert get_family("negative_binomial").refit(y, eta).theta == pytest.approx(2.0, rel=0.1)


def test_an_unknown_family_is_named():
    with pytest.raises(OptionError, match=r"'binomial'.*not 'logit'"):
        get_family("logit")
