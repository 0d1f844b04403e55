import numpy as np
import pytest
from helpers import words

import metareg as mr

SETTING = {"p": 12, "k": 2, "rows_per_task": 5, "effect": 1, "noise": 1, "task_sd": 0.3}


@pytest.fixture(scope="module")
def planned():
    return mr.plan(**SETTING)


def test_fresh_studies_reach_the_power(planned):
    studies = (mr.simulate(tasks=planned.tasks, seed=seed, **planned.inputs) for seed in range(400))
    found = [mr.fit_meta("y ~ .", study.data, "task").support == study.support for study in studies]
    assert np.mean(found) == pytest.approx(0.8, abs=0.07)


def test_the_summary_and_the_report(planned):
    assert f"Collect {planned.tasks} tasks of 5 rows" in words(planned) and "Theorem 3.4" in words(planned)
    assert max(map(len, str(planned).splitlines())) <= 80
    assert planned.to_html().count("<svg") == 3
    assert planned.trade.tasks.is_monotonic_decreasing and planned.novel_rows > 5
    curve = planned.curve
    assert ((curve.lower <= curve.power) & (curve.power <= curve.upper)).all()
    assert max(planned._study.setting.least_rows(0.8)) < 5 * planned.tasks


def test_a_pilot_supplies_the_inputs_whatever_its_units():
    data = mr.simulate(tasks=150, p=6, k=2, effect=3, noise=1, task_sd=0.5).data
    pilot = mr.fit_meta("y ~ .", data.assign(x1=1000 * data.x1), "task")
    wanted = {"p": 8, "k": 2, "rows_per_task": 5, "effect": 3, "noise": 1, "task_sd": 0.5}
    assert mr.plan(pilot=pilot, p=8, power=0.3, n_jobs=2).inputs == pytest.approx(wanted, rel=0.2)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"noise": None}, "needs noise"),
        ({"k": 13}, "cannot exceed p"),
        ({"rows_per_task": 1}, "intercept"),
        ({"power": 1}, "between 0 and 1"),
        ({"effect": 1e-4}, "past the limit"),
        ({"pilot": "fit"}, "must be a fit"),
    ],
)
def test_bad_inputs(options, says):
    with pytest.raises(mr.MetaregError, match=says):
        mr.plan(**SETTING | options)
