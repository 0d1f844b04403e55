"""Every model and family gives the second release's answers."""

import functools
import json
import math

import pytest
from fixtures.release2 import questions
from helpers import ROOT

# Relative, or absolute under 1. Other BLAS kernels, or Python 3.14 with NumPy 2.5, move no answer by 1e-10.
ROUNDING = 1e-8
# SPATS stops on a duality gap, and its acceleration magnifies rounding: other BLAS kernels move it by 1e-6.
ACCELERATED = 1e-5


@functools.cache
def stored(kind):
    return json.loads((ROOT / "tests" / "fixtures" / "release2" / f"{kind}.json").read_text())


def agree(released, found, tolerance):
    if isinstance(released, float) and found is not None:
        return math.isclose(found, released, rel_tol=tolerance, abs_tol=tolerance)
    return found == released


def differences(released, found, tolerance):
    return {
        question: {"released": answer, "now": found.get(question)}
        for question, answer in released.items()
        if question not in found
        or len(found[question]) != len(answer)
        or not all(agree(*pair, tolerance) for pair in zip(answer, found[question], strict=True))
    }


@pytest.mark.parametrize("name", questions.FITS)
def test_a_fit_gives_the_released_answers(name):
    found, tolerance = questions.answers(name), ACCELERATED if name.startswith("spats") else ROUNDING
    # What was wrong in the release has its right answer there: task_sd's p-values disagreed with its limits, and
    # the dispersion of weighted counts did not take the weights for repeats.
    released = stored("estimates")[name] | stored("errors")[name] | stored("corrected").get(name, {})
    assert differences(released, found["estimates"] | found["errors"], tolerance) == {}


def test_small_changes_and_lost_answers_are_caught():
    released = stored("estimates")["mixed"]
    found = released | {"sigma": [released["sigma"][0] * (1 + 1e-7)], "support": released["support"][::-1]}
    found |= {"icc": [None], "coef[value]": [*released["coef[value]"], 0.0]}
    del found["loglik"]
    assert set(differences(released, found, ROUNDING)) == {"sigma", "support", "icc", "coef[value]", "loglik"}
