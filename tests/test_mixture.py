"""Quantiles of a mixture over the mean, against SciPy's distribution functions."""

import numpy as np
import pytest
from scipy import stats

from metareg.families import get_family
from metareg.families.mixture import mixture_quantiles

SHARES = np.array([0.025, 0.25, 0.975])


@pytest.mark.parametrize(
    ("name", "size"),
    [("poisson", None), ("binomial", None), *(("negative_binomial", theta) for theta in (0.05, 2.0, 1e6))],
)
def test_each_is_the_least_count_that_reaches_its_share(name, size):
    rng, family = np.random.default_rng(0), get_family(name).with_size(size)
    links = rng.uniform(-8, 11, (200, 1)) + rng.uniform(0, 2, (200, 1)) * np.linspace(-2, 2, 9)
    links[:2] = [[-400], [40 if family.has_trials else 0]]
    means, trials = family.inverse(links), np.rint(np.exp(rng.uniform(0, 8, 200) * family.has_trials))
    if name == "negative_binomial":
        law = stats.nbinom(size, size / (size + means))
    else:
        law = stats.poisson(means) if name == "poisson" else stats.binom(trials[:, None], means)
    for share, counts in zip(SHARES, mixture_quantiles(family, means, trials, SHARES), strict=True):
        assert (law.cdf(counts[:, None]).mean(axis=1) >= share).all()
        assert (law.cdf(counts[:, None] - 1).mean(axis=1) < share).all()


def test_a_share_that_is_reached_exactly_counts():
    found = mixture_quantiles(get_family("binomial"), np.full((1, 4), 0.5), np.array([2.0]), np.array([0.25, 0.75]))
    assert found.tolist() == [[0], [1]]
