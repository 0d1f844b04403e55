import numpy as np
import pytest
from helpers import words

import metareg as mr
from metareg._runtime import Runner
from metareg.families import get_family
from metareg.intercepts import Intercept
from metareg.studies.pilot import read_pilot
from metareg.studies.power import Setting, new_task_errors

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
        ({"intercept": "random"}, "needs intercept_sd"),
        ({"family": "negative_binomial", "noise": None}, "needs baseline, intercept_sd and theta"),
        ({"family": "poisson", "baseline": 2, "intercept_sd": 1}, "noise belongs to"),
    ],
)
def test_bad_inputs(options, says):
    with pytest.raises(mr.MetaregError, match=says):
        mr.plan(**SETTING | options)


def test_a_binary_study_is_planned_for_the_logistic_fit(monkeypatch):
    monkeypatch.setattr("metareg.studies.plan._FAMILY_DRAWS", 10)  # benchmarks/plan_power.py checks the power
    monkeypatch.setattr("metareg.studies.power._BATCH", 4)
    setting = {"p": 2, "k": 1, "rows_per_task": 10, "effect": 1.0, "task_sd": 0.0, "intercept_sd": 0.5}
    planned = mr.plan(**setting, family="binomial", baseline=0.5, power=0.6)
    assert planned.inputs == setting | {"family": "binomial", "baseline": 0.5}
    assert 2 < planned.tasks < 10  # a row adds about 0.2 to a likelihood ratio that must pass about 7
    assert "bound none" in words(planned) and 'family="binomial"' in words(planned)


@pytest.mark.parametrize(
    "truth",
    [
        {"noise": 2, "task_sd": 0.4},
        {"family": "negative_binomial", "baseline": 4, "theta": 3, "task_sd": 0},
    ],
)
def test_a_pilot_with_a_random_part_supplies_it(truth):
    truth = {"p": 3, "k": 1, "rows_per_task": 8, "effect": 0.6, "intercept_sd": 0.8} | truth
    data = mr.simulate(tasks=400, **truth).data
    pilot = mr.fit_meta("y ~ . + (1 | task)", data.assign(x1=50 * data.x1 + 7), family=truth.get("family", "gaussian"))
    found = read_pilot(pilot)
    assert (found.pop("family"), found.pop("intercept")) == (truth.pop("family", "gaussian"), "random")
    assert found == pytest.approx(truth, rel=0.2)
    with pytest.raises(mr.OptionError, match="Refit it"):
        mr.plan(pilot=pilot, family="poisson")


def test_a_new_binary_task_gains_from_its_rows():
    setting = Setting(5, 1, 10, 1.0, 0.0, 0.0, 1.5, get_family("binomial"), 0.0, Intercept.RANDOM)
    excess = new_task_errors(setting, 40, 0, Runner(), studies=10).set_index("rows").excess
    assert excess[0] > 2 * excess[20] > 4 * excess[200] > 0
