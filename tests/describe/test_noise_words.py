"""What a default fit says of uneven noise, and of an effect in these tasks and in new ones."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import metareg as mr


def words(result):
    return " ".join(str(result).split())


def study(seed=0, tasks=6, rows=80, sd=1.0, slopes=0.5, p=4):
    random = np.random.default_rng(seed)
    task = np.repeat(np.arange(tasks), rows)
    X, each = random.normal(size=(len(task), p)), lambda value: np.broadcast_to(value, tasks)[task]
    y = each(slopes) * X[:, 0] + task + each(sd) * random.normal(size=len(task))
    return pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)


UNEVEN = [1, 1, 0.3, 1, 3, 1]
VARYING = [0.0, 0.1, 0.2, 0.3, 0.9, 1.5]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (mr.fit_meta, {}),
        (mr.fit_mixed, {}),
        (mr.fit_group, {"lam": 0.01}),
        (mr.fit_spats, {"lam": 1.0, "sparsity": 1.0}),
    ],
)
def test_uneven_noise_is_named_with_its_option(function, options):
    fit = function("y ~ .", study(sd=UNEVEN), "task", **options)
    assert "(task 2) to 3." in words(fit) or "(task 2) to 2." in words(fit)
    assert 'noise="task" weights each task' in words(fit)
    weighted = words(fit.update(noise="task"))
    assert "each task has its own" in weighted and "trusts every row alike" not in weighted


def test_the_chart_shows_each_tasks_own_sd():
    data = study(sd=UNEVEN)
    fit = mr.fit_meta("y ~ .", data, "task")
    drawn = fit.plot("noise").axes[0].lines[0].get_xdata()
    np.testing.assert_allclose(drawn, fit.residuals.groupby(data.task).std().sort_values(ascending=False))


@pytest.mark.parametrize("rows", [4, 6])
def test_heavy_tails_do_not_pass_for_uneven_noise(rows):
    data = study(tasks=500, rows=rows, sd=0.0)
    data["y"] += np.random.default_rng(1).standard_t(3, len(data))
    assert "The noise differs" not in words(mr.fit_meta("y ~ .", data, "task"))


def test_rows_that_follow_each_other_point_to_serial_and_withhold_the_rows_tests():
    data = study(slopes=VARYING, sd=0.0)
    data["y"] += np.random.default_rng(1).normal(size=(6, 80)).cumsum(axis=1).ravel() / 3
    fit = mr.fit_meta("y ~ .", data, "task")
    assert 'serial="<time column>" allows for it' in words(fit) and "in these tasks" not in words(fit)
    assert fit.infer().tidy().sample_p_value.isna().all() and "neighbouring rows are alike" in words(fit.infer())
    assert "serial=" not in words(mr.fit_group("y ~ .", data, "task", lam=0.01))


def test_both_questions_are_answered(tmp_path):
    data = study(slopes=VARYING)
    fit = mr.fit_meta("y ~ .", data, "task")
    assert "On average in these tasks, y rises with x0. The 6 tasks do not establish" in words(fit)
    fit.save(tmp_path / "fit.mr", data=False)
    assert "On average in these 6 tasks" in words(mr.load(tmp_path / "fit.mr"))
    tests = fit.infer()
    assert (tests.discoveries, tests.sample_discoveries) == ([], ["x0"])
    assert "in these 6 tasks? Yes for 1 of 4" in words(tests) and "Would it hold in new tasks? None" in words(tests)
    assert "Yes for" not in words(mr.fit_meta("y ~ .", study(), "task").infer())


@pytest.mark.parametrize("options", [{}, {"noise": "task"}, {"intercept": "random"}])
def test_errors_from_the_rows_are_statsmodels_hc3(options):
    data = study(sd=UNEVEN, slopes=VARYING).assign(w=lambda rows: 1 + rows.index % 3)
    ours = mr.fit_meta("y ~ .", data, "task", weights="w", **options).infer().tidy()
    X = pd.get_dummies(data.drop(columns=["y", "w"]), columns=["task"], dtype=float)
    theirs = sm.WLS(data.y * data.w**0.5, X.mul(data.w**0.5, axis=0)).fit(cov_type="HC3")
    np.testing.assert_allclose(ours.sample_estimate, theirs.params[:4])
    # A task's own mean is allowed for once, as in HC2, where HC3 would count it twice.
    np.testing.assert_allclose(ours.sample_std_error, theirs.bse[:4], rtol=0.01)


def test_a_whole_term_has_one_test_and_a_tasks_own_predictor_none():
    data = study(slopes=VARYING).assign(f=np.tile(list("abcd"), 120), z=lambda rows: rows.task**2)
    data["y"] += data.f == "b"
    table = mr.fit_meta("y ~ .", data, "task", select="terms", intercept="random").infer().tidy().set_index("term")
    assert table.sample_p_value["f"] < 1e-6 and np.isnan([table.sample_estimate["f"], table.sample_p_value["z"]]).all()


def test_wide_limits_from_one_tasks_weight_are_explained():
    data = study()
    data["x0"] *= np.where(data.task == 3, 2.9, 1)
    data["y"] += data.x0
    assert "The limits for x0 are wide because task 3 holds" in words(mr.fit_meta("y ~ .", data, "task"))


def test_no_effect_is_clear_where_the_widest_tasks_are_the_noisiest():
    clear = 0
    for seed in range(30):
        data = study(seed, tasks=40, rows=6, slopes=0, p=80)
        scale = np.exp(np.random.default_rng([seed, 1]).normal(size=40))[data.task]
        data = data.drop(columns="task").mul(scale, axis=0).assign(task=data.task)
        clear += not mr.fit_meta("y ~ .", data, "task").tidy().unclear.all()
    assert clear <= 2
