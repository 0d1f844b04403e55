"""A factor with many levels takes shortcuts past the columns that a task lacks. They must change no answer."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import metareg as mr
from metareg import _moments


def test_the_shortcuts_give_the_plain_answers(monkeypatch):
    random, levels = np.random.default_rng(0), 260
    level, task = random.permutation(6 * levels) % levels, random.integers(12, size=6 * levels)
    y = 8 * random.normal(size=levels)[level] + random.normal(size=12)[task] + 0.1 * random.normal(size=len(task))
    data = pd.DataFrame({"task": task, "g": pd.Categorical(level), "y": y})
    skipped, add_at = [], _moments._add_at
    monkeypatch.setattr(_moments, "_add_at", lambda *given: skipped.append(add_at(*given)))

    def answers():
        fit = mr.fit_meta("y ~ g", data, "task")
        return fit.tidy()[["estimate", "std_error", "task_sd"]], fit.task_coef, fit.gamma, fit.fitted

    quick = answers()
    assert skipped and len(quick[0]) > _moments._WIDE
    monkeypatch.setattr(_moments, "_WIDE", 10**6)
    for ours, plain in zip(quick, answers(), strict=True):
        assert_allclose(ours, plain, rtol=1e-6, atol=1e-9)
