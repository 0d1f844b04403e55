"""The elastic net with multipliers against glmnet's stored answers, through the conversion that penalty.py states."""

import json
from pathlib import Path

import numpy as np
import pytest

from metareg.families import get_family
from metareg.solvers.glm.path import GlmProblem
from metareg.solvers.lasso.quadratic import RowLoss
from metareg.solvers.penalty import Penalty, solve_penalised

ANSWERS = json.loads((Path(__file__).parent / "glmnet_answers.json").read_text())
X, FACTOR = np.array(ANSWERS["X"]), np.array(ANSWERS["factor"])
LAM, ALPHA = ANSWERS["lambda"] / FACTOR.mean(), ANSWERS["alpha"]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_other_families(family):
    theirs = ANSWERS["fits"][family]
    problem = GlmProblem(X, np.array(theirs["y"], float), np.zeros(40, int), get_family(family), Penalty(FACTOR, ALPHA))
    path = problem.path([LAM], 1e-9)
    assert np.allclose(np.append(path.intercept, path.dense(6)), theirs["coef"], atol=1e-6)


def test_square_loss():
    theirs = ANSWERS["fits"]["gaussian"]
    y = np.array(theirs["y"])
    mix = ALPHA + (1 - ALPHA) / y.std()
    path = solve_penalised(RowLoss(X - X.mean(axis=0), y - y.mean()), Penalty(FACTOR, ALPHA / mix), [LAM * mix], 1e-9)
    assert np.allclose(path.dense(6)[0], theirs["coef"][1:], atol=1e-6)
