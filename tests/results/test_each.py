"""fit_each against a loop of fit_meta."""

import numpy as np
import pandas as pd
import pytest
from helpers import real_data, words
from numpy.testing import assert_allclose

import metareg as mr

GENES = ["a", "b", "NKX2-1", "d"]


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    values = random.normal(size=(90, 4)).cumsum(axis=1)
    return pd.DataFrame(values, columns=GENES).assign(time=np.arange(90) % 6)


def assert_same_as_a_loop(responses, right, data, **options):
    each = mr.fit_each(responses, f"~ {right}", data, "time", **options)
    edges, models = each.tidy(), each.glance().set_index("response")
    assert len(edges) and each.responses == list(each) == responses
    for name in responses:
        own = options | {"keep": [term for term in options.get("keep", ()) if term != name]}
        fit = mr.fit_meta(f"`{name}` ~ {right} - `{name}`", data, "time", **own)
        found, columns = edges[edges.response == name], ["estimate", "std_error", "lower", "upper"]
        assert list(found.predictor) == fit.support and list(found.unclear) == list(fit.tidy().unclear)
        assert_allclose(found[columns], fit.tidy()[columns], rtol=1e-7)
        assert models.lam[name] == pytest.approx(fit.lam) == each[name].lam
    return each


@pytest.mark.parametrize(
    "options",
    [{}, {"lam": "cv"}, {"lam": 0.05, "keep": ["b"]}, {"intercept": "common", "standardize": False, "n_jobs": 2}],
)
def test_options(data, options):
    assert_same_as_a_loop(GENES, ".", data, **options)


@pytest.mark.parametrize("right", ["b + d", "a + b + b:d", ". - d", ". - 1", "b + I(d^2)"])
def test_formulas(data, right):
    assert_same_as_a_loop(GENES, right, data)


def test_factors_weights_and_missing_values(data):
    data = data.assign(g=list("uvwxy") * 18, w=np.arange(90) % 4, d=data.d.mask(data.index < 9))
    data = data.assign(a=data.a + 3 * (data.g == "v"))
    assert_same_as_a_loop(GENES, ".", data, weights="w")
    assert "Fitted on their own, perhaps to other rows: d" in words(assert_same_as_a_loop(GENES, "a + b + g", data))


def test_the_report_draws_the_network(data):
    each = mr.fit_each(GENES, "~ .", data, "time")
    assert max(map(len, str(each).splitlines())) <= 80
    assert {text.get_text() for text in each.plot("network").axes[0].texts} >= set(GENES)
    assert ">NKX2-1</text>" in each.to_html()
    assert "Nothing was selected" in mr.fit_each(GENES, "~ .", data, "time", lam=1e6).to_html()


def test_errors_name_the_response(data):
    with pytest.raises(mr.DataError, match=r"response 'b'.*counts"):
        mr.fit_each(["b"], "~ a", data, "time", family="poisson")
    with pytest.raises(mr.DataError, match="no column 'e'"):
        mr.fit_each(["e"], "~ .", data, "time")
    with pytest.raises(mr.FormulaError, match="right-hand side alone"):
        mr.fit_each(GENES, "a ~ .", data, "time")
    with pytest.raises(mr.OptionError, match="cannot be a response"):
        mr.fit_each(data.columns, "~ .", data, "time")


def test_kouno():
    data = real_data("kouno")
    assert_same_as_a_loop(list(data.columns.drop("time")), ".", data)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_response_with_no_variation_is_skipped_and_named(family):
    data = mr.simulate(tasks=12, p=2, k=1, family=family).data.assign(silent=0)
    with pytest.warns(mr.MetaregWarning, match="Skipped.*silent"):
        each = mr.fit_each(["silent", "y"], "~ x1 + x2", data, "task", family=family)
    assert each.responses == ["y"] and "silent" in str(each)
    with pytest.raises(mr.DataError, match="silent is constant"):
        mr.fit_each(["silent"], "~ x1 + x2", data, "task", family=family)


def genes(family="gaussian", count=6):
    random, g = np.random.default_rng(0), np.repeat(np.arange(12), np.arange(3, 15))
    n = len(g)
    data = pd.DataFrame({"g": g, "x": random.normal(size=n), "f": random.choice(list("abc"), n)})
    data = data.assign(twice=2 * data.x, w=random.uniform(1, 3, n), h=random.integers(7, size=n), t=np.arange(n))
    for j in range(count):
        mean = (j % 2) * data.x / 2 + j / 5 * random.normal(size=12)[g]
        draw = random.poisson(np.exp(mean)) if family == "poisson" else 10.0**j * (5 + mean + random.normal(size=n))
        data[f"y{j}"] = draw
    data.loc[data.f == "c", ["y3", "y4"]] = np.nan
    return data, [f"y{j}" for j in range(count)]


@pytest.mark.parametrize(
    "right, options",
    [
        ("x + twice + f + (1 | g)", {}),
        ("0 + x + offset(w) + (x | g)", {"weights": "w", "reml": False}),
        ("x + (x || g)", {"errors": "task"}),
        ("x + f + (1 | g) + (1 | h)", {}),
        ("x + (1 | g)", {"serial": "t"}),
        ("x + (1 | g)", {"family": "poisson"}),
    ],
)
def test_mixed_models_of_many_responses_are_those_of_a_loop(right, options):
    from statsmodels.stats.multitest import multipletests

    data, names = genes(options.get("family"))
    each = mr.fit_each(names, f"~ {right}", data, model="mixed", n_jobs=2, **options)
    fits = {name: mr.fit_mixed(f"{name} ~ {right}", data, **options) for name in names}
    table = each.tidy(0.9)
    looped = pd.concat([fit.tidy(0.9).assign(response=name) for name, fit in fits.items()], ignore_index=True)
    pd.testing.assert_frame_equal(table[looped.columns], looped, rtol=1e-6, check_dtype=False)
    assert np.allclose(each.glance().loglik, [fit.loglik for fit in fits.values()])
    assert np.allclose(
        table.q_value[table.term == "x"], multipletests(looped.p_value[table.term == "x"], 0, "fdr_bh")[1]
    )
    assert each["y3"].tidy().equals(fits["y3"].tidy()) and list(each) == names
    assert f"x in {(table.q_value[table.term == 'x'] <= 0.05).sum()}" in " ".join(each.summary().split())


def test_mixed_models_of_many_responses_name_the_one_at_fault(sketches):
    data, names = genes()
    data = data[["g", "x", *names]]
    with pytest.warns(mr.MetaregWarning, match="Skipped.*y0 and y2"):
        each = mr.fit_each(names, "~ . + (1 | g)", data.assign(y0=1.0, y2=0.0), model="mixed")
    assert each.responses == ["y1", "y3", "y4", "y5"] and set(each.tidy().term) == {"(Intercept)", "x"}
    assert "Benjamini" in each.to_html()
    with pytest.raises(mr.DataError, match="response 'y5'"):
        mr.fit_each(names, "~ x + (1 | g)", data.assign(y5=np.inf), model="mixed")
    with pytest.raises(mr.OptionError, match="'y1' is given one"):
        mr.fit_each(names, "~ y1 + (1 | g)", data, model="mixed")
    with pytest.raises(TypeError, match="lam"):
        mr.fit_each(names, "~ x + (1 | g)", data, model="mixed", lam=1)


def test_a_separated_link_has_no_limit_on_its_open_side():
    data = mr.simulate(tasks=20, rows_per_task=10, p=2, k=1, family="poisson").data
    data["off"] = 1 * ((data.y == 0) & (data.x2 > 0))
    each = mr.fit_each(["y"], "~ x1 + off", data, "task", family="poisson", keep=".")
    assert each.tidy().lower.tolist()[1] == -float("inf") and "separated by off for y" in str(each)
