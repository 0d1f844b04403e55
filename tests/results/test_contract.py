"""What every model promises."""

import json
import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.special import expit

import metareg as mr
from metareg.report.reader import edit_for_reader
from metareg.results.members.result import summary_of


class Model:
    """A fit function with its options, and the studies that suit its family."""

    def __init__(self, function, bars="", **options):
        self.function, self.bars, self.options = function, bars, options
        self.family = options.get("family", "gaussian")
        self.penalised = function is not mr.fit_mixed

    def __call__(self, formula, data, **options):
        return self.function(formula + self.bars, data, "task", **self.options | options)

    def study(self, seed=0):
        return study(seed, self.family)

    def solving(self, **options):
        """Options that only a penalised model takes."""
        return options if self.penalised else {}

    def mean(self, link):
        return {"gaussian": np.positive, "binomial": expit}.get(self.family, np.exp)(link)


MODELS = {
    "meta": Model(mr.fit_meta),
    "meta-cv": Model(mr.fit_meta, lam="cv"),
    "meta-random": Model(mr.fit_meta, intercept="random"),
    "meta-binomial": Model(mr.fit_meta, family="binomial"),
    "meta-poisson": Model(mr.fit_meta, family="poisson"),
    "meta-negative-binomial": Model(mr.fit_meta, family="negative_binomial", lam="cv", folds=3),
    "meta-gamma": Model(mr.fit_meta, family="gamma"),
    "mixed": Model(mr.fit_mixed, " + (x1 | task)"),
    "mixed-binomial": Model(mr.fit_mixed, family="binomial"),
    "mixed-counts": Model(mr.fit_mixed, family="negative_binomial"),
    **{penalty: Model(mr.fit_group, penalty=penalty) for penalty in ("l12", "l1inf", "dirty", "shared")},
    "l12-binomial": Model(mr.fit_group, family="binomial", lam=0.02),
    "spats": Model(mr.fit_spats),
    "spats-binomial": Model(mr.fit_spats, family="binomial", lam=0.05, sparsity=0.5),
}
TRUTHS = {
    "gaussian": {"noise": 0.5, "intercept_sd": 2},
    "binomial": {"effect": 2, "intercept_sd": 2.5},
    **{name: {"effect": 0.6, "intercept_sd": 0.5, "task_sd": 0} for name in ("poisson", "negative_binomial", "gamma")},
}

# Their summaries are worded as another model's are.
ALIKE = ("meta-cv", "l12", "l1inf", "shared", "meta-binomial", "mixed", "mixed-counts")
# These too are held to the promises on what a fit says.
VARIANTS = {
    "kept": partial(mr.fit_meta, "y ~ .", keep=".", errors="model"),
    "empty": partial(mr.fit_meta, "y ~ .", lam=1e6, intercept="common"),
    "penalties": partial(mr.fit_meta, "y ~ .", lam=0.1, select="terms", l1_ratio=0.5, penalty_factor={"x3": 2}),
    "slopes": partial(mr.fit_meta, "y ~ . + (x1 | task)"),
    "binomial": partial(mr.fit_meta, "(y > 0) ~ .", family="binomial"),
    "free levels": partial(mr.fit_meta, "(y > 0) ~ .", family="binomial", intercept="task", lam=0.02),
    "counts": partial(mr.fit_meta, "n ~ .", family="negative_binomial", intercept="common"),
    "mixed factor": partial(mr.fit_mixed, "y ~ x1 + arm + (x1 | task)"),
    "mixed counts": partial(mr.fit_mixed, "n ~ x1 + arm + (1 | task)", family="poisson"),
}


def study(seed=0, family="gaussian"):
    data = mr.simulate(tasks=7, rows_per_task=16, p=6, k=2, family=family, seed=seed, **TRUTHS[family]).data
    data = data.sample(frac=1, random_state=0)
    return data[data.task < 7], data[data.task == 7]


@pytest.fixture(params=MODELS, scope="module")
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def fit(model):
    return model("y ~ .", model.study()[0])


@pytest.fixture(params=[name for name in [*MODELS, *VARIANTS] if name not in ALIKE], scope="module")
def described(request):
    if (model := MODELS.get(request.param)) and model.family != "gaussian":
        return model("y ~ .", model.study()[0].assign(arm=list("ABC") * 32))
    data = study()[0].assign(arm=list("ABC") * 32)
    data["y"] += 2 * (data.arm == "B")
    if model:
        return model("y ~ .", data)
    if "counts" in request.param:
        data["n"] = np.random.default_rng(0).poisson(np.exp(data.pop("y") / 3))
    return VARIANTS[request.param](data, "task")


@cache
def page(fit):
    return fit.to_html()


def test_members_agree_with_each_other(fit, model):
    data, names = model.study()[0], [f"x{j}" for j in range(1, 7)]
    assert list(fit.coef.index) == list(fit.task_coef.index) == names
    assert list(fit.task_coef.columns) == list(fit.intercepts.index) == list(fit.task_cov.index) == [1, 2, 3, 4, 5, 6]
    assert {"x1", "x2"} <= set(fit.support) and not fit.task_coef.drop(fit.support).any(axis=None)
    by_hand = fit.intercepts[data.task].to_numpy() + (data[names].to_numpy() * fit.task_coef[data.task].T).sum(axis=1)
    assert_allclose(fit.fitted, model.mean(by_hand))
    assert_series_equal(fit.fitted + fit.residuals, data.y.astype(float), check_names=False)
    assert np.ptp(fit.predict(data, level="common", type="link") - data[names] @ fit.coef) < 1e-10
    assert fit.converged and fit.objective > 0
    assert (fit.gap <= 1e-6 and fit.lam > 0) if model.penalised else (fit.gap is None and fit.lam == 0)
    assert_allclose(fit.task_cov, fit.task_cov.T)
    assert np.linalg.eigvalsh(fit.task_cov)[0] > -1e-10


@pytest.mark.parametrize("name", ["gamma", "linf_bound", "linf_radius"])
def test_a_figure_is_printed_or_the_summary_says_why_there_is_none(described, name):
    value, lines = getattr(described, name), str(described)
    if value is None:
        reasons = rf"{name}  +none\W+\w|Not given .*{name}.*: \w|Selection  +none, so|{name},.*  none\W+\w"
        assert re.search(rf"(?m)^  ({reasons})", lines)
    else:
        assert float(re.search(rf"(?m)^  {name}  +([-+.e\d]+)", lines)[1]) == pytest.approx(value, rel=0.06)


def test_a_reports_findings_name_no_code(described):
    summary = edit_for_reader(summary_of(described, report=True))[0]
    blocks = [{**vars(block), "draw": None, "kind": None} for section in summary.sections for block in section.blocks]
    titles = [section.title for section in summary.sections]
    text = json.dumps([summary.finding, summary.notes, summary.methods, titles, blocks], ensure_ascii=False)
    assert not re.findall(r"\w+\(\)|\b[a-z]+=\S+|\b[a-z]+_[a-z_]+|\[T\.\w+|\blam(?:bda)?\b", text)


def test_every_summary_is_plain_text_that_survives_saving_without_rows(described, tmp_path):
    assert max(map(len, str(described).splitlines())) <= 80
    assert str(described).encode("cp1252")  # what Windows writes to a file
    described.save(tmp_path / "fit", data=False)
    assert str(mr.load(tmp_path / "fit")) == str(described)


def test_tables(fit, model):
    data = model.study()[0]
    terms = fit.support if model.penalised else ["(Intercept)", *fit.support]
    assert list(fit.tidy()["term"]) == list(fit.confint().index) == terms
    assert_allclose(fit.tidy().set_index("term").estimate[fit.support], fit.coef[fit.support])
    assert fit.glance()[["n", "n_tasks", "n_selected"]].to_numpy().tolist() == [[96, 6, len(fit.support)]]
    scaled = [] if model.penalised and model.family == "gaussian" else ["pearson_residual", "deviance_residual"]
    assert_frame_equal(fit.augment(data).drop(columns=scaled), data.assign(fitted=fit.fitted, residual=fit.residuals))
    assert_frame_equal(fit.augment(), fit.augment(data))


def test_summaries(fit):
    assert str(fit) == repr(fit) == fit.summary()
    assert max(map(len, str(fit).splitlines())) <= 80 and str(fit).isascii()
    assert "<table" in fit._repr_html_() and "<table" in fit.summary()._repr_html_()
    assert fit.plot().axes and fit.plot("residuals").axes
    with pytest.raises(mr.OptionError, match="'residuals'"):
        fit.plot("qq")


def test_adapt_beats_the_common_model_on_a_shifted_task(fit, model, sketches):
    new = model.study()[1].assign(y=lambda rows: rows.y + 3 if model.family != "binomial" else 1)
    novel = fit.adapt(new[:5])
    assert_allclose(novel.predict(new), model.mean(novel.intercept + new[novel.coef.index] @ novel.coef))
    assert (novel.predict(new) - new.y)[5:].abs().mean() < (fit.predict(new, level="common") - new.y)[5:].abs().mean()
    assert set(novel.support) <= set(fit.support) and "task 7" in str(novel) and "<svg" in novel.to_html()


def test_a_fit_cannot_be_changed_and_does_not_change_the_data(fit, model, sketches):
    data, untouched = model.study()[0].copy(), page(fit)
    fit = model("y ~ .", data)
    assert_frame_equal(data, model.study()[0])
    data.iloc[:, 1:] = 0.0
    for member in (fit.coef, fit.task_coef, fit.intercepts, fit.fitted, fit.task_cov):
        member.iloc[:] = 0.0
    fit.support.clear()
    with pytest.raises(AttributeError):
        fit.lam = 1
    assert fit.to_html() == untouched


def test_update(fit, model):
    data = model.study()[0]
    assert_series_equal(fit.update().coef, fit.coef)
    change = {"lam": 0.2} if model.penalised else {"errors": "task"}
    updated, direct = fit.update(". ~ . - x2", **change), model("y ~ . - x2", data, **change)
    assert_series_equal(updated.coef, direct.coef)
    assert_frame_equal(updated.confint(), direct.confint())
    with pytest.raises(mr.OptionError, match="no copy of x2"):
        fit.update("~ . - x2").update("~ . + x2")


@pytest.mark.parametrize("how", ["pickle", "save", "save without data"])
def test_a_kept_fit_behaves_as_the_original(fit, model, how, tmp_path, sketches):
    def kept(result):
        if how == "pickle":
            return pickle.loads(pickle.dumps(result))
        result.save(tmp_path / "fit", data=how == "save")
        return mr.load(tmp_path / "fit")

    (data, new), again = model.study(), kept(fit)
    assert str(again) == str(fit)
    assert_series_equal(again.predict(data), fit.predict(data))
    assert_frame_equal(again.task_cov, fit.task_cov)
    assert_frame_equal(again.glance(), fit.glance())
    assert_series_equal(kept(again.adapt(new[:5])).predict(new), fit.adapt(new[:5]).predict(new))
    if how == "save without data":
        assert 0 < again.to_html().count("<svg") < page(fit).count("<svg")
        with pytest.raises(mr.OptionError, match="data=False"):
            again.fitted  # noqa: B018
    else:
        assert again.to_html() == page(fit)
        assert_series_equal(again.update().coef, fit.coef)


def test_threads_give_identical_results(fit, model):
    threaded = model("y ~ .", model.study()[0], **model.solving(n_jobs=2))
    assert_frame_equal(threaded.task_coef, fit.task_coef, check_exact=True)
    with ThreadPoolExecutor(2) as pool:
        texts = set(pool.map(lambda _: str(model("y ~ .", model.study()[0])), range(2)))
    assert texts == {str(fit)}


def test_threads_draw_identical_reports():
    def report(_):
        return mr.fit_meta("y ~ .", study()[0], "task").adapt(study()[1]).to_html()  # the shortest with a figure

    alone = report(None)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(report, range(4))) == {alone} and "<svg" in alone


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_fit(fit, model):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        child = pool.submit(model, "y ~ .", model.study()[0], **model.solving(n_jobs=2))
        assert_series_equal(child.result(120).coef, fit.coef)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.penalised])
def test_progress_is_shown_when_asked(name, capsys):
    model = MODELS[name]
    model("y ~ .", model.study()[0], lam="cv")
    assert "%|" not in capsys.readouterr().err
    model("y ~ .", model.study()[0], lam="cv", progress=True)
    assert "%|" in capsys.readouterr().err


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000))
def test_order_labels_and_units_change_only_what_they_should(model, seed):
    random = np.random.default_rng(seed)
    data, new = (part.assign(fold=np.arange(len(part)) % 3) for part in model.study(seed))
    units = pd.Series(10 ** random.uniform(-6, 6, 7) * random.choice([-1, 1], 7), data.columns[1:8])
    origins = pd.Series(3.0, units.index)
    if model.family != "gaussian":  # the response's units pass through the link
        units["y"], origins["y"] = 1, 0
    labels = dict(enumerate(random.permutation(list("abcdefg")), 1))

    def disguised(rows):
        values = (rows[units.index] + origins) * units
        rows = pd.concat([values, rows.fold, rows.task.map(labels)], axis=1)
        return rows.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)

    options = model.solving(folds="fold", tol=1e-10)
    plain, other = (model("y ~ . - fold", rows, **options) for rows in (data, disguised(data)))
    assert set(plain.support) == set(other.support)
    assert_allclose((other.coef * units / units.y)[plain.coef.index], plain.coef, atol=1e-4)
    assert_allclose(other.fitted[data.index] / units.y - origins.y, plain.fitted, atol=1e-3)
    adapted = other.adapt(disguised(new[:5])).predict(disguised(new))[new.index]
    assert_allclose(adapted / units.y - origins.y, plain.adapt(new[:5]).predict(new), atol=1e-3)
