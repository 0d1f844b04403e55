"""The tasks' separate Lassos against their optimality conditions, a task at a time."""

import numpy as np
import pytest

from metareg.families import FAMILIES, get_family
from metareg.solvers.lasso.separate import SeparateLassos


@pytest.mark.parametrize("name", FAMILIES)
def test_each_task_is_at_its_own_optimum(name):
    rng, family = np.random.default_rng(0), get_family(name, 2.0)
    tasks = np.repeat(np.arange(4), [6, 40, 15, 5])
    X, offset = rng.normal(size=(66, 9)) + 3, rng.normal(0, 0.3, 66)
    X[tasks == 2, 4] = 0.1
    y = family.draw(rng, family.inverse(X[:, 0] - 3 + offset))
    if name != "gamma":  # which has no zeros
        y[:2], y[tasks == 3] = [0, 1], 0
    weights = rng.integers(1, 3, 66) * (np.arange(66) % 7 != 6) * 1.0
    lassos, lams = SeparateLassos(X, y, tasks, family, weights, offset), np.array([0.3, 2, 1, 1])
    lassos.solve(3 * lams)
    fit = lassos.solve(lams)
    np.testing.assert_allclose(fit.eta, fit.coef[tasks, 0] + (X * fit.coef[tasks, 1:]).sum(axis=1) + offset, atol=1e-9)
    for t in range(3):
        score, slopes = (weights * family.score(y, fit.eta))[tasks == t], fit.coef[t, 1:]
        pull = score @ (X[tasks == t] - 3) / lams[t]
        assert abs(score.sum()) < 0.01 and np.abs(pull).max() < 1.01 and slopes.any()
        np.testing.assert_allclose(pull[slopes != 0], np.sign(slopes[slopes != 0]), atol=0.01)
    if family.discrete:  # a task of zeros
        own = tasks == 3
        assert not fit.coef[3, 1:].any()
        assert np.average(family.inverse(fit.eta[own]), weights=weights[own]) == pytest.approx(
            0.5 / (weights[own].sum() + 1)
        )
