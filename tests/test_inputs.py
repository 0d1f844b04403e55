"""Tables as users really have them, for every model, at fit, predict and adapt."""

import datetime
import decimal
import os
import pickle
import subprocess
import sys
from functools import partial

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import small, words
from numpy.testing import assert_allclose
from scipy import sparse

import metareg as mr

PENALISED = ["meta", "group", "spats"]
penalised = pytest.mark.parametrize("fit", PENALISED, indirect=True)


@pytest.fixture(params=[*PENALISED, "mixed"])
def fit(request):
    if request.param == "mixed":
        return partial(mr.fit_mixed, task="time")
    options = {"lam": 0.1} | ({"sparsity": 0.5} if request.param == "spats" else {})
    return partial(getattr(mr, f"fit_{request.param}"), task="time", **options)


@pytest.fixture
def d():
    return small()


def assert_same_model(one, other):
    assert_allclose(one.task_coef, other.task_coef, atol=1e-5)
    assert_allclose(one.intercepts, other.intercepts, atol=1e-5)


def test_the_dot(fit, d):
    assert list(fit("y ~ .", d).coef.index) == ["a", "b", "c"]
    assert list(fit("y ~ . - b", d).coef.index) == ["a", "c"]
    assert list(fit("np.log(y + 9) ~ .", d).coef.index) == ["a", "b", "c"]


def test_a_misspelt_name_is_named_with_the_nearest(fit, d):
    with pytest.raises(mr.FormulaError, match=r"'bb'.*'b'"):
        fit("y ~ . - bb", d)
    with pytest.raises(mr.DataError, match=r"'tmie'.*'time'"):
        fit("y ~ .", d, task="tmie")
    with pytest.raises(mr.DataError, match="reset_index"):
        fit("y ~ .", d.set_index("time"))
    for use in (fit("y ~ .", d).predict, fit("y ~ .", d).adapt):
        with pytest.raises(mr.DataError, match=r"'a'.*'A'"):
            use(d[:6].rename(columns={"a": "A"}))


@penalised
def test_many_columns_by_dot_and_written_out(fit, d):
    wide = pd.concat([d, pd.DataFrame(np.random.default_rng(1).normal(size=(24, 2000))).add_prefix("x")], axis=1)
    assert_same_model(fit("y ~ .", wide), fit("y ~ " + " + ".join(wide.columns.drop(["y", "time"])), wide))


@pytest.mark.parametrize("formula", ["y ~ NKX2-1", "NKX2-1 ~ .", "y ~ . - NKX2-1", "y ~ log(NKX2-1)"])
def test_a_name_that_reads_as_a_formula_needs_backticks(fit, d, formula):
    with pytest.raises(mr.FormulaError, match="`NKX2-1`"):
        fit(formula, d.rename(columns={"a": "NKX2-1", "b": "NKX2"}))


@pytest.mark.parametrize("name", ["1433Z", "class", "IL 6", "Größe", 7, "C", "np", "a:b", "Sepal.Length", "x'\"y", "."])
def test_awkward_names_come_back_as_typed(fit, d, name):
    renamed = d.rename(columns={"a": name})
    for formula in ("y ~ .", f"y ~ `{name}` + b + c"):
        result = fit(formula, renamed)
        assert result.coef.index[0] == name == result.update().support[0] == result.adapt(renamed[:5]).support[0]
        assert_allclose(result.predict(renamed), fit("y ~ .", d).fitted)


def test_two_columns_with_one_name(fit, d):
    twice = pd.concat([d, d[["b"]]], axis=1)
    for use in (partial(fit, "y ~ ."), fit("y ~ .", d).predict, fit("y ~ .", d).adapt):
        with pytest.raises(mr.DataError, match="2 columns named 'b'"):
            use(twice[:6])


@pytest.mark.parametrize(
    "convert", [lambda a: a.astype(object), lambda a: a.map(repr), lambda a: a.map(decimal.Decimal)]
)
def test_numbers_held_as_objects_get_one_slope(fit, d, convert):
    held, plain = d.assign(a=convert(d.a)), fit("y ~ .", d)
    assert_same_model(fit("y ~ .", held), plain)
    assert_allclose(plain.predict(held), plain.fitted)
    assert_allclose(plain.adapt(held[:5]).coef, plain.adapt(d[:5]).coef)


@pytest.mark.parametrize("value", ["n.d.", "<0.1", "1,5", "?"])
def test_a_spoilt_number_is_named(fit, d, value):
    spoilt = d.astype({"a": object})
    spoilt.loc[3, "a"] = value
    for use in (partial(fit, "y ~ ."), fit("y ~ .", d).predict, fit("y ~ .", d).adapt):
        with pytest.raises(mr.DataError, match=r"Column 'a'.*row 3") as error:
            use(spoilt[:6])
        assert value in str(error.value)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020-01-01", periods=24),
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)] * 12,
        ["2020-01-01", "2020-01-02"] * 12,
        pd.to_timedelta(range(24), unit="D"),
        [f"cell{i}" for i in range(24)],
        [[1]] * 24,
    ],
)
def test_a_date_or_an_identifier_shows_how_to_leave_it_out(fit, d, values):
    with pytest.raises(mr.DataError, match=r"'extra'.*\. - extra"):
        fit("y ~ .", d.assign(extra=values))
    assert_same_model(fit("y ~ . - extra", d.assign(extra=values)), fit("y ~ .", d))


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_dtypes(fit, d, backend):
    d = d.assign(flag=d.b > 0, g=list("uvw") * 8)
    d.loc[2, "a"] = np.nan
    converted = d.convert_dtypes(dtype_backend=backend)
    plain, other = fit("y ~ .", d), fit("y ~ .", converted)
    assert_same_model(plain, other)
    assert_allclose(plain.predict(converted), other.predict(d), atol=1e-5)
    assert_allclose(plain.adapt(converted[:6]).coef, plain.adapt(d[:6]).coef)


def test_narrow_and_sparse_dtypes(fit, d):
    d = d.assign(a=(d.a * 40).round(), b=d.b.astype("float16").astype(float), c=d.c.clip(0))
    narrow = d.astype({"a": "int8", "b": "float16", "c": pd.SparseDtype(float, 0), "time": "uint8"})
    assert_allclose(fit("y ~ . + I(a * a)", narrow).fitted, fit("y ~ . + I(a * a)", d).fitted, atol=1e-3)


def test_dropped_rows_are_accounted_for(fit, d):
    d.loc[0, "a"] = np.nan
    d.loc[d.time == 4, "y"] = np.nan
    result = fit("y ~ a + b", d.assign(empty=np.nan))
    assert len(result.fitted) == 17 and list(result.intercepts.index) == [0, 1, 2]
    assert "7 rows with a missing value, in y (6) and a (1); no row is left of task 4" in words(result)
    assert result.predict(d[:6]).isna().tolist() == [True] + [False] * 5
    assert len(result.adapt(d[:6]).fitted) == 5
    assert len(result.update("y ~ b").fitted) == 18
    with pytest.raises(mr.DataError, match=r"empty \(24\)"):
        fit("y ~ .", d.assign(empty=np.nan))


def test_infinity_names_the_term_and_the_row(fit, d):
    d.index = [f"r{i}" for i in range(24)]
    bad = d.assign(b=d.b.where(d.index != "r5", np.inf))
    for use in (partial(fit, "y ~ ."), fit("y ~ .", d).predict, fit("y ~ .", d).adapt):
        with pytest.raises(mr.DataError, match="b is inf in row r5"):
            use(bad[:6])
    with pytest.raises(mr.DataError, match=r"log\(time\) is -inf in row r0"):
        fit("y ~ a + log(time)", d)
    with pytest.raises(mr.DataError, match=r"sqrt\(y\) is nan in row"):
        fit("sqrt(y) ~ a", d)
    with pytest.raises(mr.DataError, match="b has values of size"):
        fit("y ~ .", d.assign(b=d.b * 1e200))


def test_a_two_level_response(fit, d):
    coded = fit("y ~ .", d.assign(y=(d.y > 0) * 1.0))
    for values, one in ((d.y > 0, "True"), (np.where(d.y > 0, "yes", "no"), "yes")):
        result = fit("y ~ .", d.assign(y=values))
        assert_same_model(result, coded)
        assert f"{one} is 1" in words(result)
        assert (result.predict(d, type="class") == values).mean() > 0.8
        assert_allclose(result.adapt(d.assign(y=values)[:1]).intercept, coded.adapt(d.assign(y=d.y > 0)[:1]).intercept)
    with pytest.raises(mr.DataError, match="response y has 3 levels"):
        fit("y ~ .", d.assign(y=list("uvw") * 8))


def test_levels_in_new_rows(fit, d):
    d = d.assign(g=pd.Categorical(list("uvw") * 8, list("wzvu")), y=d.y + [0, 2, 4] * 8)
    result = fit("y ~ a + g", d)
    assert list(result.coef.index) == ["a", "g[T.v]", "g[T.u]"]
    assert result.predict(d.iloc[[4]].astype({"g": str})).item() == pytest.approx(result.fitted[4])
    for use in (result.predict, result.adapt):
        with pytest.raises(mr.DataError, match="g has the level 'new'"):
            use(d[:2].assign(g="new"))


def test_known_unknown_and_missing_tasks(fit, d):
    result = fit("y ~ .", d)
    pd.testing.assert_series_equal(result.predict(d), result.fitted)
    assert_allclose(result.predict(d.astype({"time": str})), result.predict(d.astype({"time": float})))
    with pytest.raises(mr.DataError, match=r'seen 9 .*adapt.*level="common"'):
        result.predict(d.assign(time=9))
    assert_allclose(result.predict(d.drop(columns="time"), level="common"), result.predict(d, level="common"))
    assert result.predict(d.assign(time=np.nan)).isna().all()
    assert result.predict(d[:0]).empty


def test_the_intercept_is_not_penalised(d):
    result = mr.fit_meta("y ~ .", d.assign(y=d.y + 100), "time", lam=1, intercept="common", standardize=False)
    assert_allclose(result.intercepts, 99.986, atol=1e-3)
    assert_allclose(result.coef, [1.3045, 0, 0], atol=1e-4)


@penalised
def test_repeated_rows_weights_and_indexes(fit, d):
    plain = fit("y ~ .", d)
    assert_allclose(fit("y ~ .", pd.concat([d, d])).coef, plain.coef, atol=1e-4)
    weighted = d.assign(w=np.arange(24) % 4)
    repeated = d.loc[d.index.repeat(weighted.w)]
    assert_allclose(fit("y ~ .", weighted, weights="w").coef, fit("y ~ .", repeated).coef, atol=1e-4)
    assert plain.predict(repeated).index.equals(repeated.index)
    stacked = d.set_index(["time", "b"], drop=False)[::-1]
    assert_allclose(fit("y ~ .", stacked).residuals[::-1], plain.residuals, atol=1e-5)
    with pytest.raises(mr.DataError, match="w is -1 in row 0"):
        fit("y ~ .", d.assign(w=-1), weights="w")


@penalised
def test_constants_and_extreme_units(fit, d):
    odd = d.assign(tenth=0.1, zero=0.0, level=d.time * 0.1, b=d.b.where(d.time > 0, 0.3))
    for a in (d.a, d.a * 1e-12, d.a + 1e9):
        result = fit("y ~ .", odd.assign(a=a))
        assert (result.task_coef.loc[["tenth", "zero", "level"]] == 0).all(axis=None)
        assert "tenth and zero" in words(result) and "within every task, and so left at 0: level" in words(result)
        assert result.coef["a"] != 0
        assert_allclose(result.fitted, fit("y ~ .", odd).fitted, atol=1e-4)
        assert_allclose(result.adapt(odd.assign(a=a)[:5]).fitted, fit("y ~ .", odd).adapt(odd[:5]).fitted, atol=1e-4)


@pytest.mark.parametrize("column", ["a", "b"])
@penalised
def test_identical_columns(fit, d, column):
    result = fit("y ~ .", d.assign(twin=d[column]))
    assert np.isfinite(result.task_coef).all(axis=None)
    assert f"told apart, being identical within tasks up to units and sign: {column} ~ twin" in words(result)


def test_a_predictor_that_drifts_with_the_task_is_not_selected(d):
    drifting = d.assign(y=d.y + 5 * d.time, b=d.b + d.time)
    assert mr.fit_meta("y ~ .", drifting, "time", lam=0.1).support == ["a"]
    assert mr.fit_meta("y ~ .", drifting, "time", lam=0.1, intercept="common").coef["b"] > 3


@pytest.mark.parametrize("model", [mr.fit_meta, partial(mr.fit_meta, lam="cv"), mr.fit_group, mr.fit_spats])
def test_very_little_data_with_default_tuning(model, d, sketches):
    cases = {
        "only one task": d[:6],
        "Only 2 tasks|2 tasks": d[:12],
        "2 tasks have one row": d.iloc[[0, 6, 7, 12, 13, 14, 18]],
    }
    for says, rows in cases.items():
        result = model("y ~ .", rows, "time")
        assert any(phrase in words(result) for phrase in says.split("|"))
        assert np.isfinite(result.adapt(d[18:20]).predict(d[18:])).all()
        assert "<svg" in result.to_html()
    for says, rows in {"constant": d.assign(y=1), "no rows": d[:0], "has one row": d.assign(time=range(24))}.items():
        with pytest.raises(mr.DataError, match=says):
            model("y ~ .", rows, "time")


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["a", "b", "c", "d"]),
        pd.Index([0.5, 1.0, 1.5, 10.0]),
        pd.date_range("2020-01-01", periods=4, tz="Europe/Oslo"),
        pd.period_range("2020-01", periods=4, freq="M"),
        pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 3, 4)]),
        pd.CategoricalIndex(["z", "y", "x", "w"], ["z", "unused", "y", "x", "w"]),
        pd.CategoricalIndex(pd.cut([1, 2, 3, 4], 4)),
        pd.Index([1, 2.5, "x", "y"]),
        pd.Index([2**62, 2**62 + 1, 2**62 + 2, 2**62 + 3]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_task_labels_come_back_as_they_were(fit, d, labels, tmp_path):
    labelled = d.assign(time=labels.repeat(6))[::-1]
    fit("y ~ .", labelled).save(tmp_path / "fit")
    for result in (fit("y ~ .", labelled), mr.load(tmp_path / "fit")):
        assert list(result.task_coef.columns) == list(result.intercepts.index) == list(labels)
        assert result.intercepts.index.dtype == labels.dtype
        assert_allclose(result.predict(labelled)[::-1], fit("y ~ .", d).fitted, atol=1e-5)


def test_a_tiny_lam_with_more_predictors_than_rows():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 60))).add_prefix("x")
    data = data.assign(y=data.x0 - data.x1, time=np.arange(30) % 6)
    result = mr.fit_meta("y ~ . - 1", data, "time", lam=1e-5, standardize=False)
    assert result.converged and result.objective == pytest.approx(2e-5, rel=1e-4)


@pytest.mark.parametrize("model", [mr.fit_meta, mr.fit_group])
def test_nothing_selected(model, d, sketches):
    result = model("y ~ .", d, "time", lam=1e6)
    assert "Nothing was selected" in str(result) and "Nothing was selected" in result.to_html()
    assert (result.gamma, result.linf_radius, result.task_cov) == (None, None, None)
    assert result.tidy().empty and result.confint().empty
    assert_allclose(result.fitted, d.groupby("time").y.transform("mean"))
    assert result.adapt(d[:3]).predict(d[:6]).nunique() == 1


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_a_pickle_works_in_a_new_process_and_holds_no_unused_column(fit, d, tmp_path):
    result = fit("y ~ center(a) + b", d.assign(private="top-secret"))
    (tmp_path / "fit").write_bytes(held := pickle.dumps((result, d[["a", "b", "time"]])))
    assert b"private" not in held and b"top-secret" not in held and d.c.to_numpy()[:1].tobytes() not in held
    code = f"import pickle; fit, d = pickle.load(open({str(tmp_path / 'fit')!r}, 'rb')); print(*fit.predict(d))"
    assert_allclose(np.array(python(code).stdout.split(), dtype=float), result.fitted)


def test_with_no_writable_cache_it_still_fits_and_says_that_it_compiles():
    # Permissions do not bind root, so every cache location is made to fail as a read-only one does.
    code = """if True:
        import numba.core.caching as caching
        def refuse(self): raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        import metareg as mr
        print(mr.fit_meta("y ~ .", mr.simulate(p=5, k=1).data, "task").support)
    """
    done = python(code)
    assert done.stdout.strip() == "['x1']" and done.stderr.count("compiling") == 1


def test_names_stay_text(fit, d):
    names = {"a": "<b>", "b": "$x_$", "c": "=1+1", "y": "</svg><script>"}
    marked = d.assign(y=d.y + d.b + d.c, time=d.time.map("$\\bad{{{}$<i>".format)).rename(columns=names)
    result = fit("`</svg><script>` ~ .", marked)
    for page in (result.to_html(), result._repr_html_(), result.adapt(marked[:5]).to_html()):
        assert "<b>" not in page and "<script" not in page and "<i>" not in page
        assert "&lt;b&gt;" in page and "$x_$" in page
    assert ">$x_$</text>" in result.to_html()
    result.plot("residuals").canvas.draw()


@pytest.mark.parametrize(
    "option",
    [
        {"lam": -1}, {"lam": 0}, {"lam": "aic"}, {"lam": np.nan}, {"lam": [1]}, {"intercept": True},
        {"standardize": "no"}, {"folds": 1}, {"tol": 0}, {"seed": -1}, {"n_jobs": 0}, {"keep": "d"},
        {"weights": np.ones(24)}, {"task": ["time"]},
    ],
    ids=str,
)  # fmt: skip
@penalised
def test_a_bad_option_is_named(fit, d, option):
    with pytest.raises(mr.OptionError, match=next(iter(option))):
        fit("y ~ .", d, **option)


def test_what_is_not_a_frame(fit, d):
    for data in (d.to_numpy(), "data.csv", d.a, None):
        with pytest.raises(mr.DataError, match="pandas DataFrame"):
            fit("y ~ .", data)
    with pytest.raises(mr.FormulaError, match="formula comes first"):
        fit(d, "y ~ .")


def test_labels_that_differ_only_in_spaces_are_pointed_out(fit, d):
    with pytest.warns(mr.MetaregWarning, match="time has the labels 'A' and 'A '"):
        fit("y ~ a", d.assign(time=np.repeat(["A", "A ", "B", "C"], 6)))
    with pytest.warns(mr.MetaregWarning, match="g has the labels ' u' and 'u'"):
        fit("y ~ a + g", d.assign(g=["u", " u", "v"] * 8))


def test_an_adapted_fit_points_out_rows_of_other_tasks(fit, d):
    novel = fit("y ~ a", d[d.time < 4]).adapt(d[d.time == 4])
    with pytest.warns(mr.MetaregWarning, match="for time 4, but some rows have 0, 1 or 2"):
        assert_allclose(novel.predict(d), novel.predict(d[["a"]]))


def as_anndata(d):
    """With nothing of use in X, so that a reader who forgets the layer shows."""
    genes, obs = d[["y", "a", "b"]], d[["c", "time"]].rename(index=str)
    layers = {"log": sparse.csr_matrix(genes.to_numpy())}
    return anndata.AnnData(np.zeros(genes.shape), obs, pd.DataFrame(index=genes.columns), layers=layers)


TABLES = {
    "polars": (pl.from_pandas, {}),
    "lazy": (lambda d: pl.from_pandas(d).lazy(), {}),
    "arrow": (pa.table, {}),
    "anndata": (as_anndata, {"layer": "log"}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_member_takes_every_kind_of_table(fit, d, kind, tmp_path):
    convert, options = TABLES[kind]
    ours, theirs = fit("y ~ .", convert(d), **options), fit("y ~ .", d)
    assert_same_model(ours, theirs)
    ours.save(tmp_path / "fit.metareg")
    assert_allclose(mr.load(tmp_path / "fit.metareg").predict(convert(d)), theirs.fitted, atol=1e-5)
    assert_allclose(ours.augment(convert(d))[["a", "residual"]], theirs.augment(d)[["a", "residual"]], atol=1e-5)
    for new in (d[:6].assign(time=9), d[:12].assign(time=d.time + 9)):
        adapted = ours.adapt(convert(new))
        assert_allclose(adapted.augment(convert(new)).residual, theirs.adapt(new).residuals, atol=1e-4)
    assert_same_model(ours.update(". ~ . - b"), theirs.update(". ~ . - b"))
    for rows in (convert(d[6:]), d[6:]):
        assert_same_model(ours.update(data=rows), theirs.update(data=d[6:]))


@pytest.mark.parametrize("kind", TABLES)
def test_fit_each_and_compare_take_every_kind_of_table(d, kind):
    convert, options = TABLES[kind]
    d = d[["y", "a", "b", "c", "time"]]
    each = partial(mr.fit_each, ["y", "a"], "~ .", task="time", lam=0.1)
    ours, theirs = each(convert(d), **options), each(d)
    pd.testing.assert_frame_equal(ours.edges, theirs.edges)
    assert_same_model(ours["a"], theirs["a"])
    compare = partial(mr.compare, "y ~ .", task="time", models=["mean", "meta"], splits=2)
    pd.testing.assert_frame_equal(compare(convert(d), **options).by_task, compare(d).by_task)


def test_a_lazy_frame_is_computed_once_for_a_prediction(fit, d):
    result, times = fit("y ~ .", d), []
    rows = pl.from_pandas(d).lazy().map_batches(lambda rows: times.append(1) or rows, projection_pushdown=False)
    for use in (result.predict, result.augment, result.adapt):
        times.clear()
        use(rows)
        assert len(times) == 1


def test_the_notes_on_the_data_reach_the_summary_and_the_file(fit, d, tmp_path):
    result = fit("y ~ .", d.assign(b=d.b.mask(d.index < 3, -999), again=d.y))
    result.save(tmp_path / "fit.metareg", data=False)
    for said in (words(result), words(mr.load(tmp_path / "fit.metareg"))):
        assert "b (3 rows)" in said and "--na -999" in said and ". - again" in said


def test_an_offset_is_taken_from_the_response_and_added_to_predictions(fit, d):
    ours, net = fit("y ~ a + b + offset(3 * c)", d), fit("I(y - 3 * c) ~ a + b", d)
    new = d[:6].assign(time=9)
    assert_allclose(ours.predict(d), net.predict(d) + 3 * d.c, atol=1e-5)
    assert_allclose(ours.adapt(new).predict(new), net.adapt(new).predict(new) + 3 * new.c, atol=1e-5)
    with pytest.raises(mr.DataError, match=r"'c'.*offset"):
        ours.predict(d.drop(columns="c"))


@penalised
def test_a_bar_term_names_the_task_and_makes_its_intercept_random(fit, d):
    d["y"] += d.time
    by_bar = fit.func("y ~ . + (1 | time)", d, **{name: v for name, v in fit.keywords.items() if name != "task"})
    assert_same_model(by_bar, fit("y ~ .", d, intercept="random"))


@pytest.mark.parametrize("fit", ["group", "spats"], indirect=True)
def test_a_bar_term_with_slopes_is_refused_where_tasks_have_their_own(fit, d):
    with pytest.raises(mr.OptionError, match="fit_m"):
        fit("y ~ . + (a | time)", d)


@pytest.mark.parametrize(
    ("text", "says"),
    [("4,372", 'thousands=","'), ("1 234 567", 'thousands=" "'), ("4,37", 'decimal=","'), ("$40", "no currency")],
)
def test_a_dressed_number_is_named_for_what_it_is(d, text, says):
    with pytest.raises(mr.DataError, match=says):
        mr.fit_meta("y ~ .", d.assign(people=[text, *map(str, range(100, 123))]), "time")


@pytest.mark.parametrize("kind", ["read_lazy", "dask"])
def test_a_lazy_anndata_is_fitted_as_in_memory(d, kind, tmp_path):
    import dask.array

    obs = d[["time", "y"]].set_axis(d.index.astype(str))
    cells = anndata.AnnData(sparse.csr_matrix(d[["a", "b", "c"]].to_numpy()), obs, pd.DataFrame(index=list("abc")))
    wanted = mr.fit_meta("y ~ .", cells, "time")
    if kind == "dask":
        cells.X = dask.array.from_array(cells.X, chunks=(10, 2), asarray=False)
    else:
        pytest.importorskip("xarray")
        if not hasattr(anndata.experimental, "read_lazy"):
            pytest.skip("read_lazy came with anndata 0.12")
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = anndata.experimental.read_lazy(tmp_path / "cells.h5ad")
    found = mr.fit_meta("y ~ .", cells, "time")
    pd.testing.assert_series_equal(found.predict(cells), wanted.fitted, check_names=False)
    assert len(found.augment(cells)) == 24


def test_a_member_from_r_is_answered_with_ours(d):
    fit = mr.fit_mixed("y ~ a", d, "time")
    with pytest.raises(AttributeError, match=r"no attribute 'fixef'\. Use \.coef"):
        fit.fixef()
    with pytest.raises(AttributeError, match=r"no attribute 'nonsense'$"):
        fit.nonsense()
    with pytest.raises(TypeError, match=r"'offset'\. Put it in the formula"):
        mr.fit_each(["y"], "~ a", d, "time", offset="b")
