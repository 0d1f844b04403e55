"""Bar terms, offsets, cbind() and what each family asks of its response."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import metareg as mr
from metareg.design.arrays import new_cases, novel_rows
from metareg.design.formula.terms import updated
from metareg.intercepts import Intercept

ONE = "(Intercept)"


@pytest.fixture
def d(d):
    return d.assign(f=list("uvw") * 8, n=np.arange(2, 26), k=np.arange(24) // 3)


# The names and blocks are those of lme4's lFormula(...)$reTrms$cnms, with the intercept's block moved first.
@pytest.mark.parametrize(
    ("bars", "names", "blocks"),
    [
        ("(1 | time)", [ONE], (1,)),
        ("(1 | factor(time))", [ONE], (1,)),
        ("(a | time)", [ONE, "a"], (2,)),
        ("(0 + a | time)", ["a"], (1,)),
        ("(a - 1 | time)", ["a"], (1,)),
        ("(a + b || time)", [ONE, "a", "b"], (1, 1, 1)),
        ("(0 + a + b | time) + (1 | time)", [ONE, "a", "b"], (1, 2)),
        ("(f | time)", [ONE, "f[T.v]", "f[T.w]"], (3,)),
        ("(f || time)", [ONE, "f[u]", "f[v]", "f[w]"], (1, 3)),
        ("(a * b | time)", [ONE, "a", "b", "a:b"], (4,)),
    ],
)
@pytest.mark.filterwarnings("ignore:The variances of .* cannot be told apart")
def test_bar_terms_are_read_as_in_lme4(build, d, bars, names, blocks):
    schema = build(f"y ~ a + {bars}", d, None).schema
    assert (list(schema.random.names), schema.random.blocks) == (names, blocks)
    assert (schema.roles.task, schema.intercept, list(schema.names)) == ("time", Intercept.RANDOM, ["a"])


@pytest.mark.filterwarnings("ignore:The variances of .* cannot be told apart")
def test_random_columns_follow_rows_and_columns(build, d):
    design = build("y ~ c + f + b:a + (1 | time) + (0 + a:b + scale(n) | time) + (0 + f | time)", d)
    dummies = [d.f == level for level in "uvw"]
    assert_allclose(design.Z, np.column_stack([np.ones(24), d.a * d.b, (d.n - d.n.mean()) / d.n.std(), *dummies]))
    assert design.schema.random.columns.tolist() == [-1, 3, -1, -1, 1, 2]
    assert design.columns(np.array([3, 0, 2])).schema.random.columns.tolist() == [-1, 0, -1, -1, -1, 2]
    assert_array_equal(design.rows(design.tasks == 1).Z, design.Z[6:12])
    assert_allclose(new_cases(design.schema, d[7:8]).Z, design.Z[7:8])


def test_the_dot_leaves_out_the_task_the_offset_and_the_counts(build, d):
    design = build("cbind(k, n - k) ~ . - y - f + offset(c) + (1 | time)", d, None, family="binomial")
    assert list(design.schema.names) == ["a", "b"]


def test_no_predictor_and_no_fixed_intercept(build, d):
    assert build("y ~ 1 + (1 | time)", d, allow_empty=True).X.shape == (24, 0)
    schema = build("y ~ f - 1 + (1 | time)", d).schema
    assert schema.intercept is Intercept.NONE and schema.random.has_intercept and len(schema.names) == 3


@pytest.mark.parametrize(
    ("edit", "fixed", "random", "has_offset"),
    [
        (". ~ . - b", ["a"], [ONE, "a"], True),
        (". ~ . - (1 + a | time) + (1 | time)", ["a", "b"], [ONE], True),
        (". ~ . - offset(log(n))", ["a", "b"], [ONE, "a"], False),
        (". ~ .^2", ["a", "b", "a:b"], [ONE, "a"], True),
    ],
)
def test_update_edits_around_bars_and_offsets(build, d, edit, fixed, random, has_offset):
    design = build(updated("y ~ . + offset(log(n)) + (a | time)", edit), d[["y", "a", "b", "n", "time"]])
    assert (list(design.schema.names), list(design.schema.random.names)) == (fixed, random)
    assert (design.offset is not None) == has_offset


@pytest.mark.parametrize(
    ("formula", "says"),
    [
        ("y ~ a + (1 | time + f)", "Crossed ones each have a bar term"),
        ("y ~ a + (1 | time) + (a | time)", "Two bar terms give .Intercept"),
        ("y ~ a + (y | time)", "also a predictor"),
        ("y ~ a + (1 | time + (a | time))", "name of the grouping column"),
        ("y ~ a + (0 | time)", "no effect"),
        ("y ~ a + (time | time)", "within its own groups"),
        ("y ~ a + (1 | log(time))", "name of the grouping column"),
        ("y ~ a + (1 | 1)", "name of the grouping column"),
        ("y ~ a * (1 | time)", "interaction"),
        ("y ~ a:offset(b)", "interaction"),
        ("y ~ a - offset(b)", "negative offset"),
        ("y ~ a + I(offset(b))", "term of its own"),
        ("y ~ a + offset(f)", "one column of numbers"),
        ("y ~ cbind(a, b)", "whole response"),
        ("cbind(k) ~ a", "successes, failures"),
        ("cbind(k, n) ~ a", "binomial.*fit_each"),
    ],
)  # fmt: skip
def test_what_cannot_be_meant_is_refused(build, d, formula, says):
    with pytest.raises(mr.FormulaError, match=says):
        build(formula, d)


def test_the_intercept_and_the_task_must_be_knowable(build, d):
    assert build("k ~ a", d, family="poisson").schema.intercept is Intercept.RANDOM
    assert build("k ~ a", d).schema.intercept is Intercept.TASK
    with pytest.raises(mr.OptionError, match='intercept="task"'):
        build("y ~ a + (1 | time)", d, intercept="task")
    with pytest.raises(mr.OptionError, match="task="):
        build("y ~ a", d, None)


def test_offsets_add_up_and_are_needed_to_predict(build, d):
    design = build("y ~ a + offset(log(n)) + offset(b)", d)
    assert_allclose(design.net.y, d.y - np.log(d.n) - d.b)
    assert design.net.offset is None
    assert_allclose(new_cases(design.schema, d[:2]).offset, design.offset[:2])
    with pytest.raises(mr.DataError, match=r"'n'.*offset"):
        new_cases(design.schema, d.drop(columns="n"))
    with pytest.raises(mr.DataError, match=r"offset\(log\(k\)\) is -inf in row 0"):
        build("y ~ a + offset(log(k))", d)


@pytest.mark.parametrize("formula", ["y ~ a + offset(b)", "y ~ a + (b | time)"])
def test_values_too_large_to_square(build, d, formula):
    with pytest.raises(mr.DataError, match="has values of size"):
        build(formula, d.assign(b=d.b * 1e200))


def test_cbind_is_a_proportion_weighted_by_its_trials(build, d):
    d.loc[0, "n"] = 0
    counts = build("cbind(k, n - k) ~ a", d, family="binomial")
    shares = build("share ~ a", d[1:].assign(share=d.k / d.n), family="binomial", weights="n")
    for design in (counts, shares):
        assert_allclose([design.y, design.counts, design.trials], [(d.k / d.n)[1:], d.n[1:], d.n[1:]])
        assert_allclose(new_cases(design.schema, d[3:5]).trials, d.n[3:5])
        assert new_cases(design.schema, d[["a"]]).trials is None
        novel = novel_rows(design.schema, d[6:12].assign(share=d.k / d.n), np.array([0]))
        assert_allclose(novel.weights * design.schema.mean_weight, d.n[6:12])
    assert counts.schema.census.zero_weight == 1


@pytest.mark.parametrize(
    ("family", "formula", "value", "says"),
    [
        ("binomial", "z ~ a", 2, "is 2 in row 5.*cbind"),
        ("binomial", "z ~ a", 0.25, "is 0.25 in row 5.*weights="),
        ("binomial", "cbind(z, 1 - z) ~ a", 3, "1 - z is -2 in row 5"),
        ("poisson", "z ~ a", -1, "is -1 in row 5.*counts"),
        ("negative_binomial", "z ~ a", 2.5, "is 2.5 in row 5.*offset"),
    ],
)
def test_a_response_out_of_range_names_the_row(build, d, family, formula, value, says):
    d["z"] = np.arange(24.0) % 2
    schema = build(formula, d, family=family).schema
    d.loc[5, "z"] = value
    with pytest.raises(mr.DataError, match=says):
        build(formula, d, family=family)
    with pytest.raises(mr.DataError, match=says):
        novel_rows(schema, d[:6], np.array([0]))


def test_the_rows_of_many_new_tasks_are_those_of_each(build, d):
    schema, needed = build("y ~ a + offset(b) + (c | time)", d).schema, np.array([0])
    new = d.sample(frac=1, random_state=0).assign(y=d.y.mask(d.time == 1), c=d.c.mask(d.index == 2))
    many = novel_rows(schema, new, needed, many=True)
    assert many.task_labels.tolist() == [0, 2, 4] and many.census.lost_tasks == ("1",) and len(many.y) == 17
    for label, rows in zip(many.task_labels, many.each_task(), strict=True):
        alone = novel_rows(schema, new[new.time == label], needed)
        for part in ("X", "Z", "y", "offset", "index", "label"):
            assert_array_equal(getattr(rows, part), getattr(alone, part))
