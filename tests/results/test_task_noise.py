"""noise="task": every model weights each task by its own moderated variance."""

import pickle

import numpy as np
import pandas as pd
import pytest

import metareg as mr

TRUE = ["x0", "x1", "x2"]
MODELS = {
    "meta": (mr.fit_meta, "y ~ .", {}),
    "meta, cross-validated": (mr.fit_meta, "y ~ .", {"lam": "cv", "intercept": "common"}),
    "meta, random": (mr.fit_meta, "y ~ .", {"intercept": "random"}),
    "mixed": (mr.fit_mixed, "y ~ . + (x0 | task)", {}),
    "group": (mr.fit_group, "y ~ .", {"lam": 0.02}),
    "spats": (mr.fit_spats, "y ~ .", {"lam": 0.5, "sparsity": 1.0, "tol": 1e-3}),
}


def draw(seed, spread=1.0, tasks=20, rows=20, p=6, effect=0.5):
    random = np.random.default_rng(seed)
    task, sd = np.repeat(np.arange(tasks), rows), np.exp(spread * random.normal(size=tasks))
    X = random.normal(size=(len(task), p))
    y = effect * X[:, :3].sum(axis=1) + random.normal(size=tasks)[task] + sd[task] * random.normal(size=len(task))
    return pd.DataFrame(X).add_prefix("x").assign(y=y, task=task), sd


def fitted(name, data, **more):
    function, formula, options = MODELS[name]
    return function(formula, data, "task", **options | {"noise": "task"} | more)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_finds_the_noise_and_gains_by_it(name, tmp_path):
    data, sd = draw(0)
    fit, plain = fitted(name, data), fitted(name, data, noise="common")
    assert plain.task_sigma is None
    assert np.abs(np.log(fit.task_sigma / sd)).median() < 0.2
    assert np.abs(fit.coef[TRUE] - 0.5).max() < 0.15
    quiet = [np.abs(each.task_coef.loc[TRUE, sd < 1] - 0.5).mean(axis=None) for each in (fit, plain)]
    assert quiet[0] < quiet[1]
    fit.save(tmp_path / "fit.mr")
    for again in (mr.load(tmp_path / "fit.mr"), pickle.loads(pickle.dumps(fit))):
        assert str(again) == str(fit)
        pd.testing.assert_series_equal(again.task_sigma, fit.task_sigma)
        np.testing.assert_allclose(again._model.design.counts, fit._model.design.counts)


def test_it_is_the_fit_with_those_weights():
    data, _ = draw(1)
    fit = fitted("mixed", data)
    weights = fit._model.task_noise.weights[data.task]
    by_hand = mr.fit_mixed("y ~ . + (x0 | task)", data.assign(w=weights), weights="w")
    np.testing.assert_allclose(fit.coef, by_hand.coef, atol=1e-8)
    ratio = (fit.tidy().std_error / by_hand.tidy().std_error)[1:]
    assert ratio.between(1.005, 1.06).all()  # about √(1 + 2 / 20), since the weights are estimates
    far = fitted("mixed", data.assign(x1=data.x1 + 1e3))
    np.testing.assert_allclose(far.predict(interval="confidence"), fit.predict(interval="confidence"), atol=1e-5)
    assert fit.sigma == pytest.approx(np.sqrt((fit.task_sigma**2).mean()), rel=0.1)


def test_spats_draws_a_noisy_task_further_toward_the_rest():
    data, _ = draw(2)
    fit = fitted("spats", data, structure="independent", standardize=False, tol=1e-12)
    weights = fit._model.task_noise.weights / fit._model.task_noise.weights.mean()
    for task, rows in data.groupby("task"):  # the ridge's condition for a minimum
        X = rows[fit.coef.index] - rows[fit.coef.index].mean()
        pull = 2 * weights[task] * X.T @ (rows.y - fit.predict(rows)) / len(rows)
        np.testing.assert_allclose(pull, 0.5 * (fit.task_coef[task] - fit.coef), atol=1e-6)


def test_the_support_is_found_far_more_often():
    draws = [draw(seed, tasks=40, rows=6, p=40)[0] for seed in range(12)]
    found = {
        kind: sum(fitted("meta", data, noise=kind).support == TRUE for data in draws) for kind in ("task", "common")
    }
    assert found["task"] >= 10 and found["common"] <= 4


def test_equal_noise_mostly_gives_the_default_fit():
    draws = [draw(seed, spread=0)[0] for seed in range(10)]
    assert sum(np.allclose(fitted("meta", data).coef, fitted("meta", data, noise="common").coef) for data in draws) >= 8


@pytest.mark.parametrize("name", ["meta", "meta, random", "mixed"])
def test_a_new_row_has_its_own_tasks_noise(name, tmp_path):
    data, sd = draw(3, tasks=40, rows=60)
    place = data.groupby("task").cumcount()
    fit, later = fitted(name, data[(place < 10) & (data.task < 25)]), data[place >= 10]
    novel = fit.adapt(data[(place < 10) & (data.task >= 25)])
    novel.save(tmp_path / "novel.mr")
    for model, rows in ((fit, later[later.task < 25]), (mr.load(tmp_path / "novel.mr"), later[later.task >= 25])):
        limits = model.predict(rows, interval="prediction")
        covered = rows.y.between(limits.lower, limits.upper).groupby(sd[rows.task] > np.median(sd[rows.task])).mean()
        assert covered.between(0.89, 0.995).all()
    alone = fit.adapt(data[(place < 10) & (data.task == 30)]).predict(later[later.task == 30], interval="prediction")
    pd.testing.assert_frame_equal(alone, novel.predict(later[later.task == 30], interval="prediction"))


@pytest.mark.parametrize("trouble", ["floor", "near a floor", "exact", "two rows"])
@pytest.mark.parametrize("name", ["meta", "mixed"])
def test_no_weight_runs_away(name, trouble):
    data, _ = draw(4, spread=0, rows=2 if trouble == "two rows" else 20, tasks=200 if trouble == "two rows" else 20)
    first = data.task == 0
    odd = {"floor": 3.9, "near a floor": 3.9 + 1e-6 * data.x5[::-1].to_numpy(), "exact": data[TRUE].sum(axis=1) / 2}
    data["y"] = data.y.mask(first, odd.get(trouble, data.y))
    fit = fitted(name, data) if name == "meta" else mr.fit_mixed("y ~ .", data, "task", noise="task")
    weights = fit._model.task_noise.weights
    assert weights.max() < 5 * np.median(weights)
    assert np.abs(fit.coef[TRUE] - 0.5).max() < 0.2 and (fit.task_sigma > 0).all()


def test_the_callers_weights_and_units_carry_through():
    data, _ = draw(5)
    data["w"] = np.random.default_rng(0).uniform(0.5, 2, len(data))
    fit = fitted("meta", data, weights="w")
    scaled = fitted("meta", data.assign(w=7 * data.w, y=1e3 * data.y).sample(frac=1, random_state=0), weights="w")
    np.testing.assert_allclose(scaled.task_sigma, 1e3 * fit.task_sigma, rtol=1e-6)
    rows = data[data.task == 3]
    np.testing.assert_allclose(
        scaled.adapt(rows.assign(w=7 * rows.w, y=1e3 * rows.y)).coef, 1e3 * fit.adapt(rows).coef, 1e-6
    )


@pytest.mark.parametrize("name", ["meta", "meta, random", "mixed"])
def test_out_of_core_is_the_same(name):
    dd = pytest.importorskip("dask.dataframe")
    data = draw(6)[0].assign(w=lambda rows: 1 + rows.index % 3).sample(frac=1, random_state=0)
    fit, parted = fitted(name, data, weights="w"), fitted(name, dd.from_pandas(data, 2, sort=False), weights="w")
    pd.testing.assert_series_equal(parted.task_sigma, fit.task_sigma, rtol=1e-6)
    pd.testing.assert_frame_equal(parted.tidy(), fit.tidy(), rtol=1e-4)


def test_refits_find_their_own_weights():
    data, _ = draw(7, tasks=40, rows=6, p=20)
    assert fitted("meta", data).stability(5)[TRUE].min() >= 0.8
    network = mr.fit_each(["y", "x0"], "~ .", data, "task", noise="task")
    np.testing.assert_allclose(network.edges.query("response == 'y'").estimate, fitted("meta", data).coef[TRUE])
    models = {"plain": {"model": "meta", "noise": "common"}, "meta": {}}
    errors = mr.compare("y ~ .", data, "task", models=models, noise="task", splits=3).table["mse"]
    assert errors["meta"] < errors["plain"]


def test_a_kernel_fit_measures_the_noise_on_held_out_rows():
    data, sd = draw(8, tasks=6, rows=40, p=3)
    fit = fitted("spats", data, kernel="rbf")
    assert np.corrcoef(np.log(fit.task_sigma), np.log(sd))[0, 1] > 0.8


def test_what_it_refuses():
    data, _ = draw(9)
    with pytest.raises(mr.OptionError, match="goes with the mean"):
        fitted("meta", data.assign(y=data.y > 0), family="binomial")
    with pytest.raises(mr.DataError, match="no task has rows that vary"):
        fitted("meta", data.assign(task=data.index), intercept="common")
    with pytest.raises(mr.OptionError, match="weights of its own"):
        fitted("mixed", data).anova(mr.fit_mixed("y ~ x0", data, "task", noise="task"))


@pytest.mark.parametrize("function", [mr.fit_meta, mr.fit_mixed])
def test_another_groupings_effects_do_not_pass_for_noise(function):
    data, sd = draw(10)
    data["item"] = np.tile(np.arange(20), 20)
    data["y"] += 4 * np.random.default_rng(0).normal(size=20)[data.item]
    fit = function("y ~ . + (1 | task) + (1 | item)", data, noise="task")
    assert np.abs(np.log(fit.task_sigma / sd)).median() < 0.25
    assert fit.infer().discoveries == TRUE if function is mr.fit_meta else fit.anova().p_value[:3].max() < 1e-4


def test_similar_tasks_give_a_new_one_its_own_noise_too():
    data, sd = draw(11, tasks=30, rows=60)
    first, fit = data.groupby("task").cumcount() < 15, fitted("meta", data[data.task < 20])
    novel = fit.adapt(data[first & (data.task >= 20)], method="similar")
    rows = data[~first & (data.task >= 20)]
    limits = novel.predict(rows, interval="prediction")
    assert 0.9 < rows.y.between(limits.lower, limits.upper).mean() < 0.99
    assert np.corrcoef(np.log((limits.upper - limits.lower).groupby(rows.task).mean()), np.log(sd[20:]))[0, 1] > 0.9
