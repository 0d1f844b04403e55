import numpy as np
import pytest
from numpy.testing import assert_allclose

from metareg.intercepts import Intercept
from metareg.solvers.free_terms import Kept, TaskTerms, remove_by_task
from metareg.solvers.lasso.quadratic import GramLoss, RowLoss

RANDOM = np.random.default_rng(0)
STACK, WEIGHTS = RANDOM.normal(size=(4, 9, 5)) + 3, RANDOM.uniform(0.5, 2, (4, 9))


@pytest.mark.parametrize("intercept", [Intercept.TASK, Intercept.NONE])
def test_both_ways_by_task_are_weighted_least_squares(intercept):
    rest, coef = remove_by_task(STACK.copy(), 2, np.sqrt(WEIGHTS), intercept)
    terms = TaskTerms(STACK[..., 3:].reshape(36, 2), np.arange(5) * 9, WEIGHTS.ravel(), intercept)
    intercepts, slopes, _ = terms.fit(STACK[..., 0].ravel())
    for task, (rows, root) in enumerate(zip(STACK, np.sqrt(WEIGHTS)[..., None], strict=True)):
        free = np.column_stack([np.full(9, intercept.by_task), rows[:, 3:]]) * root
        wanted = np.linalg.lstsq(free, rows[:, :3] * root, rcond=None)[0]
        assert_allclose(coef[task], wanted, atol=1e-10)
        assert_allclose(rest[task], rows[:, :3] * root - free @ wanted, atol=1e-10)
        assert_allclose([intercepts[task], *slopes[task]], wanted[:, 0], atol=1e-10)


def test_kept_columns_come_back_from_rows_and_from_sums():
    X, y = STACK[..., :4].reshape(36, 4), STACK[..., 4].ravel()
    for loss in (RowLoss(X, y), GramLoss(X.T @ X / 36, X.T @ y / 36, y @ y / 36)):
        kept, free = Kept(loss, np.array([0, 2])), np.array([1, 3])
        coef = np.linalg.solve(kept.loss.block(free), kept.loss.xty[free])
        assert_allclose(kept.complete(free, coef[None])[1][0], np.linalg.lstsq(X, y, rcond=None)[0])
