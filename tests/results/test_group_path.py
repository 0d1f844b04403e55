import numpy as np
import pandas as pd
import pytest

import metareg as mr
from metareg.solvers.group import descent

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 6))
TASKS = RANDOM.permutation(np.repeat(["b", "c", "a", "d"], [3, 7, 10, 20]))
Y = X[:, 0] + 2 * X[:, 1] * (TASKS == "a") + 0.1 * RANDOM.normal(size=40)


@pytest.mark.parametrize("penalty", descent.PENALTIES)
def test_the_path_is_fit_group_without_intercept_or_scaling(penalty):
    lams, two_parts = [0.02, 0.3, 0.1, 0.3], penalty in descent.TWO_PARTS
    path = mr.group_path(X, Y, TASKS, lams, penalty=penalty, tol=1e-12)
    assert path.shape == (4, 6, 4)
    data = pd.DataFrame(X).assign(y=Y, task=TASKS)
    for lam, coef in zip(lams, path, strict=True):
        options = {"lam": lam, "lam_sparse": lam / 2 if two_parts else None, "standardize": False, "tol": 1e-12}
        fit = mr.fit_group("y ~ . - 1", data, "task", penalty=penalty, **options)
        np.testing.assert_allclose(coef, fit.task_coef[["a", "b", "c", "d"]], atol=1e-7)


@pytest.mark.parametrize("penalty", ["l12", "l1inf"])
def test_one_task_is_lasso_path(penalty):
    path = mr.group_path(X, Y, np.zeros(40), [0.5, 0.01], penalty=penalty, tol=1e-12)
    np.testing.assert_allclose(path[..., 0], mr.lasso_path(X, Y, [0.5, 0.01], tol=1e-12), atol=1e-8)


def test_lam_sparse_is_one_number_or_one_for_each_lam():
    each = mr.group_path(X, Y, TASKS, [0.2, 0.2], penalty="dirty", lam_sparse=[0.07, 5], tol=1e-12)
    np.testing.assert_allclose(each[:1], mr.group_path(X, Y, TASKS, 0.2, penalty="dirty", lam_sparse=0.07), atol=1e-4)
    np.testing.assert_allclose(each[1:], mr.group_path(X, Y, TASKS, 0.2, penalty="l1inf"), atol=1e-4)


def test_layouts_of_the_input_do_not_matter():
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    backwards = pd.Categorical(TASKS, ["unused", "d", "c", "b", "a"])
    path = mr.group_path(frozen, list(Y), backwards, [0.1], tol=1e-12)
    np.testing.assert_allclose(path[..., ::-1], mr.group_path(X, Y, TASKS, [0.1], tol=1e-12), atol=1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tasks": TASKS[1:]}, r"tasks must have shape \(40,\)"),
        ({"tasks": 3}, r"tasks must have shape \(40,\)"),
        ({"tasks": [0, np.nan] * 20}, r"tasks\[1\] is missing"),
        ({"X": np.where(X > 2, np.nan, X)}, r"X\[.*is nan"),
        ({"y": Y * 1e200}, "too extreme"),
        ({"lams": [0.1, 0]}, "positive"),
        ({"penalty": "l21"}, "penalty must be"),
        ({"lam_sparse": 0.1}, "no sparse part"),
        ({"penalty": "dirty", "lam_sparse": [0.1, 0.2]}, "one for each"),
        ({"penalty": "shared", "lam_sparse": -1}, "lam_sparse must be"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(mr.MetaregError, match=message):
        mr.group_path(**{"X": X, "y": Y, "tasks": TASKS, "lams": [0.1]} | change)


def test_an_unfinished_path_warns(monkeypatch):
    monkeypatch.setattr(descent, "MAX_ROUNDS", 0)
    with pytest.warns(mr.ConvergenceWarning, match="1 of 2 values"):
        mr.group_path(X, Y, TASKS, [10, 0.05], tol=1e-12)
