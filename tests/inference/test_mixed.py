"""The layer over both mixed-model engines, against Henderson's equations and the balanced design's exact theory."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

from metareg.families import get_family
from metareg.groupings import Grouping, Pattern
from metareg.mixed import prediction
from metareg.mixed.fitting import fit_mixed_model, new_task_posterior
from metareg.mixed.rows import MixedRows
from metareg.mixed.variation import task_variation

GAUSSIAN = get_family("gaussian")


def draw(family="gaussian", n_tasks=25, each=8, spread=(0.8, 0.5), seed=0):
    rng = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(n_tasks), each)
    X = np.column_stack([np.ones(len(tasks)), rng.normal(size=(len(tasks), 2))])
    Z = X[:, : len(spread)]
    link = 0.3 + 0.5 * X[:, 1] + (Z * (rng.normal(size=(n_tasks, len(spread))) * spread)[tasks]).sum(axis=1)
    family = get_family(family, 3.0)
    return MixedRows(X, Z, family.draw(rng, family.inverse(link)), tasks, n_tasks), family


def targets(model, X, Z, tasks=-1):
    return prediction.Targets(X, (Grouping(np.broadcast_to(tasks, len(X)), 0, Z, model.pattern),))


def test_known_tasks_agree_with_hendersons_equations():
    rows, _ = draw()
    model = fit_mixed_model(rows, GAUSSIAN, Pattern((2,)))
    wide = np.column_stack([rows.X, (np.eye(25)[rows.tasks][:, :, None] * rows.Z[:, None]).reshape(200, -1)])
    precision = wide.T @ wide
    precision[3:, 3:] += np.kron(np.eye(25), np.linalg.inv(model.relative_covariance))
    solved = np.linalg.solve(precision, wide.T)
    known = prediction.uncertain(model, targets(model, rows.X, rows.Z, rows.tasks))
    np.testing.assert_allclose(known.link, wide @ solved @ rows.y, atol=1e-9)
    np.testing.assert_allclose(known.variance, model.sigma**2 * np.diag(wide @ solved), atol=1e-9)
    own = model.posterior.covariances(model.relative_covariance, model.sigma, np.array([0]))
    np.testing.assert_allclose(own[0], model.sigma**2 * np.linalg.inv(precision[3:5, 3:5]))


def test_a_balanced_design_has_its_exact_degrees_of_freedom_and_profile():
    drawn, _ = draw(n_tasks=7, each=5, spread=(1.5,))
    rows = MixedRows(drawn.X[:, :1], drawn.Z, drawn.y, drawn.tasks, 7)
    model = fit_mixed_model(rows, GAUSSIAN, Pattern((1,)))
    assert model.df[0] == pytest.approx(6, rel=1e-4)
    table = rows.y.reshape(7, 5)
    between, within = 30 * table.mean(axis=1).var(ddof=1), 4 * table.var(axis=1, ddof=1).sum()
    assert model.icc == pytest.approx((between / 6 - within / 28) / (between / 6 + 4 * within / 28))

    def profile(sd):
        def deviance(v):
            return 28 * np.log(v) + within / v + 6 * np.log(v + 5 * sd**2) + between / (v + 5 * sd**2)

        return minimize_scalar(deviance, bounds=(0.01, 50), method="bounded").fun

    found = task_variation(model, rows)
    for limit in found.lower[0], found.upper[0]:
        assert profile(limit) - profile(found.sd[0]) == pytest.approx(3.841, abs=0.02)
    assert found.statistics[0] == pytest.approx(profile(0) - profile(found.sd[0]), abs=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative_binomial"])
def test_limits_hold_the_task_sds_and_tell_zero_from_more(family):
    rows, family = draw(family, n_tasks=40, each=15, spread=(1.0, 0.0))
    found = task_variation(fit_mixed_model(rows, family, Pattern((2,))), rows)
    assert found.shown == [True, False]
    assert 0.5 < found.lower[0] < 1.0 < found.upper[0] < 2
    assert found.lower[1] == 0 < found.upper[1] < 0.8


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_training_task_taken_as_new_has_the_same_posterior(family):
    rows, family = draw(family)
    model = fit_mixed_model(rows, family, Pattern((1,), 1))
    again = new_task_posterior(model, MixedRows(rows.X, rows.Z, rows.y, rows.tasks, 26))
    np.testing.assert_allclose(again.effects[:25], model.effects, atol=1e-4)
    rowless = prediction.uncertain(model, targets(model, rows.X, rows.Z, np.full(200, 25)), again)
    np.testing.assert_allclose(rowless.variance, prediction.uncertain(model, targets(model, rows.X, rows.Z)).variance)


def test_five_equal_binary_rows_give_a_finite_effect():
    rows, family = draw("binomial", spread=(1.0,))
    model = fit_mixed_model(rows, family, Pattern((1,)))
    alike = MixedRows(rows.X[:5], rows.Z[:5], np.ones(5), np.zeros(5, dtype=int), 1)
    assert 0 < new_task_posterior(model, alike).effects[0, 0] < 3


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson"])
def test_no_random_column_gives_the_plain_glm(name):
    import statsmodels.api as sm

    rows, family = draw(name, spread=())
    model = fit_mixed_model(rows, family, Pattern(), reml=False)
    plain = sm.GLM(rows.y, rows.X, getattr(sm.families, name.title())()).fit()
    np.testing.assert_allclose(model.coef, plain.params, atol=1e-6)
    assert model.loglik == pytest.approx(plain.llf)


@pytest.mark.parametrize("name", ["binomial", "poisson", "negative_binomial"])
def test_limits_for_a_count_are_quantiles_of_its_mixture(name):
    rows, family = draw(name, spread=(0.8,))
    model = fit_mixed_model(rows, family, Pattern((1,)))
    unsure = prediction.uncertain(model, targets(model, rows.X[:1], rows.Z[:1]))
    trials = 20 if name == "binomial" else 1
    rng = np.random.default_rng(0)
    link = unsure.link + np.sqrt(unsure.variance) * stats.t.rvs(24, size=40_000, random_state=rng)
    drawn = model.family.draw(rng, family.inverse(link), trials=trials)
    limits = np.ravel(prediction.response_limits(model, unsure, 0.8, trials))
    np.testing.assert_allclose(limits, np.quantile(drawn, [0.1, 0.9]), atol=1.01 / trials)
