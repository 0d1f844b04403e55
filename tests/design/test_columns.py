"""Columns and terms that could be misread, and the remarks on a table."""

import datetime
import decimal
import itertools
import tracemalloc
import unicodedata

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import metareg as mr
from metareg.design.arrays import make_design, new_cases
from metareg.design.partitions import join_scans, scan
from metareg.design.prepare import prepare, read_request
from metareg.design.readable import readable_columns, readable_random


@pytest.fixture
def remarks(build):
    def found(data, formula="y ~ .", **options):
        return {one.kind: f"{one.finding} {one.advice}" for one in build(formula, data, **options).schema.remarks}

    return found


@pytest.fixture
def long():
    r = np.random.default_rng(0)
    d = pd.DataFrame(r.normal(size=(120, 3)), columns=["a", "b", "c"]).assign(time=np.repeat(range(20), 6))
    return d.assign(y=2 * d.a + 0.1 * r.normal(size=120))


def test_ordinary_tables_get_no_remark(remarks, d, long):
    r = np.random.default_rng(1)
    counts = pd.DataFrame(r.negative_binomial(1, 0.02, size=(120, 2000))).add_prefix("gene")
    usual = {"age": np.r_[r.integers(18, 99, 118), 99, 99], "year": 2000 + long.index % 6, "flag": long.b > 0}
    assert remarks(d) == remarks(long.assign(**usual).join(counts)) == remarks(long.assign(y=long.y > 0)) == {}


@pytest.mark.parametrize(("column", "code"), [("a", -999), ("a", 9999), ("y", -99), ("b", 999.9), ("c", -999.25)])
@pytest.mark.parametrize("dtype", [float, "float32", str])
def test_a_code_for_a_missing_value(remarks, d, column, code, dtype):
    d.loc[[1, 8, 20], column] = code
    said = remarks(d.astype({column: dtype}))["missing code"]
    assert f"{column} (3 rows)" in said and f"--na {code} " in said


def test_a_negative_code_among_amounts(remarks, d):
    assert "b (1 row)" in remarks(d.assign(b=[-9, *range(100, 2400, 100)]))["missing code"]


@pytest.mark.parametrize(("label", "says"), [("Total", "Row 24 is labelled 'Total'"), (9, "Row 24 is the sum of all")])
def test_a_row_of_totals(remarks, d, label, says):
    total = d.sum().round(4).to_frame().T.assign(time=label)
    assert says in remarks(pd.concat([d, total], ignore_index=True))["total row"]


def test_a_subtotal_in_each_task(remarks, d):
    both = pd.concat([d, d.groupby("time", as_index=False).sum()], ignore_index=True)
    assert "rows 24, 25, 26 and 27" in remarks(both)["total row"]


def test_a_column_that_counts_rows(remarks, long):
    d = long.sort_values("y").assign(**{"Unnamed: 0": range(120)})
    for rows in (d, d.sort_index(), d[::3]):
        assert ". - `Unnamed: 0`" in remarks(rows)["row counter"]
    assert ". - id" in remarks(long.assign(id=range(1001, 1121)))["row counter"]
    assert remarks(long.assign(day=range(120)), "y ~ a + day") == {}


@pytest.mark.parametrize("copy", [lambda y: y, lambda y: 32 - 1.8 * y, np.exp, lambda y: y.round(1)])
def test_a_copy_of_the_response(remarks, long, copy):
    assert ". - leak" in remarks(long.assign(leak=copy(long.y)))["copy of the response"]


def test_a_copy_of_a_binary_response_as_text_or_as_a_feature(remarks, long):
    d = long.assign(y=long.y > 0, fate=np.where(long.y > 0, "died", "lived"))
    assert ". - fate" in remarks(d)["copy of the response"]
    features = sparse.csr_matrix(np.column_stack([long.b > 1, long.y > 0]))
    _, design = prepare(read_request("y ~ a", d, "time", sparse=True), d, features)
    assert "features[1]" in design.schema.remarks[0].finding


def test_a_response_that_looks_like_counts(remarks, long):
    r = np.random.default_rng(0)
    counts = long.assign(y=r.poisson(np.exp(long.a)))
    assert list(remarks(counts)) == ["count response"]
    assert remarks(counts, family="poisson") == remarks(long.assign(y=r.integers(0, 101, 120))) == {}


@pytest.mark.parametrize("edges", [(0, 120), (0, 50, 50, 119, 120), (0, 1, 60, 120)])
def test_partitions_get_the_remarks_of_the_whole(build, long, edges):
    y = np.random.default_rng(0).poisson(np.exp(long.a))
    suspect = long.assign(y=y, twice=2 * y, row=range(120), b=long.b.mask(long.index % 59 == 0, -999))
    # Each of these would be remarked on in some partition alone.
    innocent = long.assign(day=np.arange(120) % 60, b=np.r_[99, 99, long.b[2:60], 200 * long.b[60:]])
    for data, number in ((suspect, 4), (innocent, 0)):
        request = read_request("y ~ .", data, "time")
        schema, _ = join_scans([scan(data[a:b], request) for a, b in itertools.pairwise(edges)], request, pd.concat)
        assert schema.remarks == tuple(build("y ~ .", data).schema.remarks) and len(schema.remarks) == number


@pytest.mark.parametrize("formula", ["cbind(k, 9 - k) ~ a + (g | time)", "I(k > 2) ~ a + offset(b) + (C(k) || time)"])
@pytest.mark.filterwarnings("ignore:The variances of .* cannot be told apart")
def test_partitions_give_the_design_of_the_whole(build, long, formula):
    long = long.assign(k=np.arange(120) % 5, g=np.r_[["w", "v"] * 50, ["u"] * 20])
    request, whole = read_request(formula, long, family="binomial"), build(formula, long, family="binomial")
    parts = [long[:3], long[3:70], long[70:]]
    schema, _ = join_scans([scan(part, request) for part in parts], request, pd.concat)
    designs = [make_design(schema, request.copy(part)) for part in parts]
    for name in ("X", "Z", "y", "weights", "tasks"):
        assert_allclose(np.concatenate([getattr(design, name) for design in designs]), getattr(whole, name))
    assert schema.has_trials == whole.schema.has_trials


def test_a_sum_of_responses_points_to_fit_each(remarks, build, d):
    assert 'fit_each(["y", "b"]' in remarks(d, "y + b ~ .")["summed response"]
    assert_allclose(build("y + b ~ .", d).y, d.y + d.b)
    assert remarks(d, "I(y + b) ~ .") == remarks(d, "y + 1 ~ .") == remarks(d, "y - b ~ .") == {}


@pytest.mark.parametrize(
    "levels", [["0", "1", "2", "3+"], ["<1", "1", "2", "3-5"], [0, 1, 2, "many"], ["007", "010", "020", "030"]]
)
def test_a_short_scale_or_a_code_is_a_factor_and_that_is_said(remarks, build, d, levels):
    d["k"] = levels * 6
    assert len(build("y ~ k", d).schema.names) == 3
    assert "Read as categories" in remarks(d)["numbers as categories"]
    assert remarks(d, "y ~ C(k)") == {}


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "2", "n.d."] * 6,
        ["0", "1", "2"] * 7 + ["1", "2", "two"],
        ["0", "1", "2", "1,5"] * 6,
        [f"{i}.5" for i in range(18)] + ["<1"] * 6,
        [f"({i}.21)" for i in range(12)] + [f"{i}.5" for i in range(12)],
        [f"{i}.21-" for i in range(12)] + [f"{i}.5" for i in range(12)],
    ],
)
def test_spoilt_numbers_are_still_refused(build, d, values):
    with pytest.raises(mr.DataError, match="'k' should hold numbers"):
        build("y ~ k", d.assign(k=values))


def test_a_number_with_labelled_codes(build, long):
    long["k"] = pd.Categorical([*range(1, 29), "Refused", "Don't know"] * 4)
    with pytest.raises(mr.DataError, match=r"'k'.*Don't know.*'Refused'.*C\(k\)"):
        build("y ~ .", long)
    assert len(build("y ~ C(k)", long).schema.names) == 29
    for levels in (range(24), [*range(1, 23), "X", "Y"]):
        assert len(build("y ~ k", long.assign(k=pd.Categorical([*levels] * 5))).schema.names) == 23


@pytest.mark.parametrize("column", ["time", "k"])
@pytest.mark.parametrize(("other", "says"), [("north", "case"), ("North\u200b", "invisible")])
def test_labels_that_look_alike_are_named(build, d, column, other, says):
    with pytest.warns(mr.MetaregWarning, match=f"'North' and '.orth.*{says}"):
        build("y ~ .", d.assign(**{column: ["North", other, "South"] * 8}))


def test_an_accent_is_one_label_however_it_is_composed(build, d):
    whole, apart = (unicodedata.normalize(form, "Orléans") for form in ("NFC", "NFD"))
    design = build("y ~ k", d.assign(time=[whole, apart, "Lyon"] * 8, k=[apart, "Lyon", whole, "Lyon"] * 6))
    assert design.schema.task_labels.tolist() == ["Lyon", whole] and list(design.schema.names) == [f"k[T.{whole}]"]
    new = pd.DataFrame({"time": [apart], "k": [apart]})
    assert design.schema.known_tasks(new).tolist() == [1] and new_cases(design.schema, new).X.tolist() == [[1]]


@pytest.mark.parametrize("index", [pa.int32(), pa.uint8()])
def test_arrow_dictionaries_are_categoricals(build, d, index):
    codes = pa.array([0, 1, 2, None] * 6, index)
    arrow = pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(codes, ["low", "mid", "high"]))
    plain = pd.Categorical(["low", "mid", "high", None] * 6, ["low", "mid", "high"])
    one, other = (build("y ~ a + k", d.assign(k=values, time=values)) for values in (arrow, plain))
    assert list(one.schema.names) == ["a", "k[T.mid]", "k[T.high]"]
    assert_array_equal(one.X, other.X)
    assert_array_equal(one.schema.known_tasks(d.assign(time=arrow)), [0, 1, 2, -1] * 6)


DOSES = pd.Series([0.1, 0.2, 2.5, 4.0])
TIMES = pd.Series(pd.date_range("2020-01-01", periods=4, tz="UTC"))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (DOSES, DOSES.astype("float32")),
        (DOSES, DOSES.astype("float32").astype(float)),
        (DOSES, pd.Series([decimal.Decimal(f"{dose:.2f}") for dose in DOSES])),
        (TIMES, TIMES.dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9)))),
    ],
)
def test_equal_labels_of_another_type_match(build, d, one, other):
    frames = [d.assign(time=labels.repeat(6).array, k=labels[[0, 1, 2, 3] * 6].array) for labels in (one, other)]
    for old, new in (frames, frames[::-1]):
        design = build("y ~ C(k)", old)
        assert_array_equal(design.schema.known_tasks(new), design.tasks)
        assert_array_equal(new_cases(design.schema, new).X, design.X)


@pytest.mark.parametrize(
    ("known", "new"), [(0.1, 0.1 + 1e-12), (2**24, 2**24 + 1), (2**53, 2**53 + 1), ("1.1", "1.10"), ("1_0", 10)]
)
def test_labels_that_are_only_near_do_not_match(build, d, known, new):
    schema = build("y ~ a", d.assign(time=known)).schema
    with pytest.raises(mr.DataError, match="has not seen"):
        schema.known_tasks(d.assign(time=new))


def test_a_fit_does_not_depend_on_the_partitions(long):
    long["k"] = np.r_[["w"] * 30, ["v", "w"] * 15, ["u", "v", "w"] * 20]
    long["size"] = np.r_[["1"] * 100, ["2", "3", "many", "many"] * 5]
    long["time"] = [f"t{20 - task:02}" for task in long.time]
    whole = mr.fit_meta("y ~ .", long, task="time", lam=0.001)
    for parts in (1, 4):
        data = dd.from_pandas(long, npartitions=parts).astype({"k": "category", "time": "category"})
        fit = mr.fit_meta("y ~ .", data, task="time", lam=0.001)
        pd.testing.assert_series_equal(fit.coef, whole.coef, atol=1e-5)
        assert list(fit.intercepts.index) == list(whole.intercepts.index)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_spline_whose_knot_falls_on_a_bound(build, long, sign):
    long["z"] = sign * np.minimum(np.random.default_rng(2).uniform(0, 160, 120), 100)
    design = build("y ~ bs(z, df=5)", long)
    basis = np.column_stack([np.ones(120), design.X])
    assert np.linalg.matrix_rank(basis) == 6
    assert_allclose(basis @ np.linalg.lstsq(basis, long.z**3, rcond=None)[0], long.z**3, atol=1e-5)
    ends = new_cases(design.schema, pd.DataFrame({"z": [sign * 100, sign * (100 - 1e-9)]})).X
    assert_allclose(ends[0], ends[1], atol=1e-6)


def test_contrasts_that_cannot_be_honoured(build, d):
    many = pd.DataFrame({"k": np.arange(400) % 200, "y": np.arange(400.0) ** 0.5, "time": 0})
    assert np.isfinite(build("y ~ C(k, Poly)", many[many.k < 95]).X).all()
    with pytest.raises(mr.FormulaError, match=r"200 levels.*poly\("):
        build("y ~ C(k, Poly)", many)
    with pytest.raises(mr.FormulaError, match="ref= has no meaning"):
        build("y ~ C(time, Sum, ref=1)", d)


def test_running_out_of_memory_gives_the_size(build, d, monkeypatch):
    def capped(shape, *arguments, empty=np.empty, **options):
        if shape == (24, 3):
            raise MemoryError
        return empty(shape, *arguments, **options)

    monkeypatch.setattr(np, "empty", capped)
    for formula in ("y ~ .", "y ~ a * b"):
        with pytest.raises(mr.LimitError, match=r"24 rows by 3 columns.* GB.*Dask"):
            build(formula, d)


def test_a_design_is_copied_once(build):
    d = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 2000))).add_prefix("x").assign(time=0)
    tracemalloc.start()
    size = build("x0 ~ .", d).X.nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * size


def test_columns_as_people_write_them(build, d):
    d = d.assign(**{"the sector": ["Public", "Catholic"] * 12, "g": list("uvw") * 8, "n": np.arange(1.0, 25)})
    formula = "y ~ a + C(`the sector`, ref='Public') + g + g:poly(b, 2) + np.log(n) + I(c^2) + (g | time)"
    design = build(formula, d)
    columns = readable_columns(design.schema, range(design.X.shape[1]))
    assert [column.label for column in columns] == [
        "a", "the sector: Catholic (vs Public)", "g: v (vs u)", "g: w (vs u)",
        *(f"g: {level} × b: {part} part" for part in ("linear", "quadratic") for level in "uvw"), "log(n)", "c ^ 2",
    ]  # fmt: skip
    assert [(column.level, column.reference) for column in columns[3:5]] == [("w", "u"), (None, None)]
    assert (columns[8].term, columns[8].place, columns[8].width) == ("g × b", 4, 6)
    assert readable_columns(design.columns(np.array([0, 3])).schema, [1]) == [columns[3]]
    assert [one.label for one in readable_random(design.schema.random)] == ["(Intercept)", "g: v (vs u)", "g: w (vs u)"]


def test_a_contrast_is_labelled_as_what_it_estimates(build, d):
    d["g"] = list("uvw") * 8
    u, v, w = means = d.groupby("g").y.mean()
    expected = {"g: u (vs the mean of all levels)": u - means.mean(), "g: w (vs v)": w - v}
    for contrast, label in zip(("Sum", "Diff"), expected, strict=True):
        design = build(f"y ~ C(g, {contrast})", d)
        coef = np.linalg.lstsq(np.column_stack([design.X, np.ones(24)]), design.y, rcond=None)[0]
        labels = [column.label for column in readable_columns(design.schema, [0, 1])]
        assert coef[labels.index(label)] == pytest.approx(expected[label])
