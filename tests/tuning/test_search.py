import numpy as np
from numpy.testing import assert_allclose

from metareg._runtime import Runner
from metareg.tuning.search import cross_validate

# Folds by paths by steps. The second path is past its best from the second step on.
ERRORS = np.array([[[4.0, 3, 2, 1], [4, 5, 6, 7]], [[8, 7, 6, 5], [8, 9, 10, 11]]])


def test_a_path_ends_when_it_does_not_go_on():
    asked = []

    def score(fold, paths, steps):
        asked.append((fold, list(paths), steps.stop))
        return ERRORS[fold, paths, steps], (fold, steps.stop) != (1, 4)

    curves = cross_validate(score, np.array([3.0, 1]), 2, [2, 4], Runner(), lambda _, e: e[0, -1] < e[0, -2])
    assert asked == [(0, [0, 1], 2), (1, [0, 1], 2), (0, [0], 4), (1, [0], 4)]
    assert_allclose(curves.mean, [[5, 4, 3, 2], [5, 6, np.nan, np.nan]])
    assert_allclose(curves.error[0], np.sqrt(3))
    assert not curves.converged
