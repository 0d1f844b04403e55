"""The quick screens of a mixed model's summary, against the full computations that they spare."""

import numpy as np
import pandas as pd
import pytest

import metareg as mr
from metareg._moments import group_moments
from metareg.inference.mixed_errors import _beside_means, jackknife, jackknife_bound, whitened_rows
from metareg.inference.refit import refit
from metareg.intercepts import Intercept


def rows_and_model(n_tasks, bar, family):
    random = np.random.default_rng(n_tasks)
    g = random.permutation(np.repeat(np.arange(n_tasks), random.integers(1, 12, n_tasks)))
    a, b = random.standard_t(5, size=(2, len(g)))
    link = 0.3 * (a + random.normal(size=n_tasks)[g] * b) + random.normal(size=n_tasks)[g]
    y = random.poisson(np.exp(link / 2)) if family == "poisson" else link + random.standard_t(4, len(g))
    data = pd.DataFrame({"y": y, "a": a + 20, "b": b, "g": g, "w": random.uniform(1, 3, len(g))})
    fit = mr.fit_mixed(f"y ~ a + b + ({bar} | g)", data, family=family, weights="w" if family == "gaussian" else None)
    return fit._model.mixed_rows(), fit._model.mixed


CASES = pytest.mark.parametrize(("bar", "family"), [("1", "gaussian"), ("b", "gaussian"), ("1", "poisson")])


@CASES
@pytest.mark.parametrize(("n_tasks", "most"), [(40, 9.0), (2000, 1.1)])
def test_the_bound_is_over_the_jackknife_and_near_it_with_many_tasks(bar, family, n_tasks, most):
    rows, model = rows_and_model(n_tasks, bar, family)
    ratio = jackknife_bound(rows, model) / jackknife(rows, model).vcov.diagonal()
    assert (ratio >= 1).all() and (ratio < most).all()


@CASES
def test_the_slopes_beside_the_means_are_those_from_the_rows(bar, family):
    rows, model = rows_and_model(40, bar, family)
    means = group_moments(rows.X[:, 1:], rows.tasks, np.ones(len(rows.y)), rows.n_tasks)[0]
    full = refit(whitened_rows(rows, model, means[rows.tasks]), Intercept.NONE)
    np.testing.assert_allclose(_beside_means(rows, model, means).estimate[1:], full.estimate[1:], rtol=1e-7)
