import numpy as np
import pytest
from sklearn.linear_model import Lasso

from metareg._runtime import Runner
from metareg.intercepts import Intercept
from metareg.solvers.group.descent import TWO_PARTS, solve_path
from metareg.tuning.folds import NEVER_HELD_OUT, row_folds, within_tasks
from metareg.tuning.group import GroupData, candidates, sparse_ratios
from metareg.tuning.group import tune as search


def draw(n_tasks=6, rows=30, noise=1.0, own=0.0):
    rng = np.random.default_rng(0)
    tasks = np.repeat(np.arange(n_tasks), rows)
    X = rng.normal(size=(len(tasks), 12))
    y = tasks + X[:, 0] - X[:, 1] + own * X[np.arange(len(tasks)), 2 + tasks] + noise * rng.normal(size=len(X))
    return GroupData(X, y, tasks)


def tune(data, penalty, lam=None, lam_sparse=None, one_se=False, n_jobs=1):
    points = candidates(data, data.problem(), penalty, lam, lam_sparse)
    folds = row_folds(data.tasks, 5, 0)
    return search(data, penalty, points, folds, one_se=one_se, tol=1e-10, runner=Runner(n_jobs))


def test_one_task_gives_the_lassos_weighted_errors():
    plain = draw(n_tasks=1, rows=60)
    X, y, weights = plain.X, plain.y, np.random.default_rng(1).uniform(1, 5, 60)
    curve = tune(GroupData(X, y, plain.tasks, weights=weights), "l12")
    folds, predicted = row_folds(plain.tasks, 5, 0), np.empty(60)
    for fold in range(5):
        held = folds == fold
        lasso = Lasso(curve.chosen[0], tol=1e-12).fit(X[~held], y[~held], sample_weight=weights[~held])
        predicted[held] = lasso.predict(X[held])
    assert curve.mean.min() == pytest.approx(np.average((y - predicted) ** 2, weights=weights), rel=1e-6)


def test_paths_end_early_only_when_the_error_has_stopped_falling():
    assert np.isinf(tune(draw(), "l12").mean[0, -1])
    assert np.isfinite(tune(draw(noise=0), "l12").mean[0, -1])


@pytest.mark.parametrize("penalty", ["l12", "dirty"])
def test_a_predictor_with_a_large_mean_or_scale_does_not_end_the_search(penalty):
    plain = draw(rows=12, noise=0.1)
    X, y, tasks, last = plain.X[:, :3], plain.y - plain.tasks, plain.tasks, np.eye(3)[2]
    assert tune(GroupData(X + 100 * last, y, tasks, Intercept.COMMON), penalty).mean.min() < 0.05
    assert tune(GroupData(X * (1 + 1e5 * last), y, tasks), penalty).mean.min() < 0.05


def test_one_error_rule_is_simpler_and_threads_change_nothing():
    best, simpler = tune(draw(), "dirty"), tune(draw(), "dirty", one_se=True, n_jobs=2)
    np.testing.assert_array_equal(best.mean, simpler.mean)
    assert simpler.path == best.path
    assert simpler.step < best.step


@pytest.mark.parametrize("penalty", TWO_PARTS)
def test_effects_of_single_tasks_make_the_sparse_part_cheaper(penalty):
    data = draw(own=2)
    curve = tune(data, penalty)
    assert curve.path > tune(draw(), penalty).path
    solution = next(solve_path(data.problem(), penalty, [curve.chosen], 1e-8))
    assert solution.shared[:2].all()
    assert np.diag((solution.coef - solution.shared)[2:]).min() > 1


@pytest.mark.parametrize("penalty", TWO_PARTS)
def test_a_given_penalty_stays_as_given(penalty):
    assert tune(draw(), penalty, lam=0.05).chosen[0] == 0.05
    assert tune(draw(), penalty, lam_sparse=0.02).chosen[1] == 0.02


@pytest.mark.parametrize("n_tasks", [2, 4, 9, 1024])
def test_ratios_lie_where_both_parts_can_be_non_zero_and_the_split_is_unique(n_tasks):
    inverse = 1 / sparse_ratios("dirty", n_tasks)
    assert inverse.min() > 1
    assert inverse.max() < n_tasks
    assert np.abs(inverse - np.round(inverse)).min() > 1e-6
    assert sparse_ratios("shared", n_tasks).min() > 1 / n_tasks


def test_a_task_inside_one_fold_is_never_held_out():
    folds = within_tasks(np.array([0, 1, 1, 1, 0]), np.array([0, 0, 1, 1, 2]))
    assert folds.tolist() == [0, 1, *[NEVER_HELD_OUT] * 3]
