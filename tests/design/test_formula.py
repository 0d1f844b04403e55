import sys

import numpy as np
import pandas as pd
import patsy
import pytest
from helpers import small
from hypothesis import given, settings
from hypothesis import strategies as st

import metareg as mr
from metareg.design.prepare import prepare, read_request


def design(formula, data, **options):
    return prepare(read_request(formula, data, "time", **options), data)[1]


def matrix(formula, data):
    made = design(formula, data)
    return pd.DataFrame(made.X, columns=made.schema.names)


@pytest.fixture
def data():
    return small().assign(g=list("uvw") * 8, h=list("ppqq") * 6)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("c + a", "c a"),
        (". - g - h - b", "a c"),
        (". - (g + h + b) + b", "a c b"),
        ("a*b", "a b a:b"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b + c)**3 - a:b:c - b:a", "a b c a:c b:c"),
        ("a + a + a:a", "a"),
        ("a/b", "a a:b"),
        ("a + g", "a g[T.v] g[T.w]"),
        ("g - 1", "g[u] g[v] g[w]"),
        ("0 + g", "g[u] g[v] g[w]"),
        ("g + -1", "g[u] g[v] g[w]"),
        ("g - 1 + 1", "g[T.v] g[T.w]"),
        ("a:h", "a:h[p] a:h[q]"),
        ("Q('a')", "a"),
    ],
)
def test_terms_follow_r(data, right, names):
    assert list(matrix(f"y ~ {right}", data)) == names.split()


@pytest.mark.parametrize(
    "right",
    [
        "g * h",
        "a * g + g:h",
        "a:g:h + b",
        "g:h - 1",
        "C(time) + C(g, Sum) + C(h, Treatment('q'))",
        "center(a) + I(b ** 2) + np.exp(c):g",
        "bs(a, df=5) + bs(b, knots=[0, 0.5], degree=2):h",
    ],
)
def test_columns_equal_patsys(data, right):
    theirs = patsy.dmatrix(right, data, return_type="dataframe").drop(columns="Intercept", errors="ignore")
    ours = matrix(f"y ~ {right}", data)
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_column_type=False)


def test_expressions_mean_what_they_do_in_r(data):
    a, b = data.a, data.b
    expected = {
        "I(a^2)": a**2,
        "I(-a^2)": -(a**2),
        "I(2^-a)": 2.0**-a,
        "I(a - b - 1)": a - b - 1,
        "I(a / (b + 9) * 2)": a / (b + 9) * 2,
        "I(a > 0 & b < 0 | !a > -1)": (a > 0) & (b < 0) | ~(a > -1),
        "I(g == 'u')": data.g == "u",
        "I(g %in% c('u', 'w'))": data.g != "v",
        "I(time %% 2)": data.time % 2,
        "log(a + 9, base=2)": np.log2(a + 9),
        "ifelse(a > 0, a, b)": a.where(a > 0, b),
        "scale(a)": (a - a.mean()) / a.std(),
    }
    for term, values in expected.items():
        np.testing.assert_allclose(matrix(f"y ~ {term}", data).iloc[:, 0], values.astype(float), err_msg=term)


def test_poly_has_rs_values():
    data = pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "y": [1.0, 3, 2, 5, 4], "time": 0})
    expected = np.column_stack([np.array([-2, -1, 0, 1, 2]) / 10**0.5, np.array([2, -1, -2, -1, 2]) / 14**0.5])
    np.testing.assert_allclose(matrix("y ~ poly(x, 2)", data), expected, atol=1e-12)


def test_new_rows_reuse_what_the_training_rows_taught(data):
    made = design("y ~ scale(a):g + poly(b, 3) + bs(c, df=4) + C(h, ref='q') + log(center(a) + 9)", data)
    for row in (0, 7):
        again = made.schema.recipe.X(made.schema.read(data.iloc[[row]], []))
        np.testing.assert_allclose(again[0], made.X[row], atol=1e-12)


def test_the_dot_leaves_out_every_column_with_another_role():
    data = small().assign(w=1.0, f=[0, 1] * 12)
    assert list(design("I(y - a) ~ .", data, weights="w", folds="f").schema.names) == ["b", "c"]


def test_a_long_formula_leaves_the_recursion_limit_alone():
    names = [f"x{j}" for j in range(5000)]
    data = pd.concat([small(), pd.DataFrame(np.ones((24, 5000)), columns=names)], axis=1)
    limit = sys.getrecursionlimit()
    assert design(f"y ~ I({' + '.join(names)})", data).X[0, 0] == 5000
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    ("formula", "says"),
    [
        ("y", "no ~"),
        ("~ a", "response must stand"),
        ("y ~", "ends too early"),
        ("y ~ a +", "ends too early"),
        ("y ~ (a + b", r"expected \)"),
        ("y ~ `a", "never closed"),
        ("y ~ a b", "backticks"),
        ("y ~ a + 2", "backticks"),
        ("y ~ a^2", r"I\(x\^2\)"),
        ("y ~ a + 1 | time", "in brackets"),
        ("y ~ y + a", "also a predictor"),
        ("y ~ 1", "no predictor"),
        ("y ~ lgo(a)", "Did you mean 'log'"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ np.log(a, b)", "does not take these arguments"),
        ("y ~ poly(a, 99)", "degree"),
        ("y ~ C(g, ref='z')", "no level 'z'"),
        ("y ~ I(limit)", "not a column"),
        ("y ~ __import__('os')", "not a helper"),
        ("y ~ np.load('a')", "not a helper"),
        ("y ~ I(a.__class__)", "not a column"),
        ("y ~ I(a[0])", "Cannot read"),
    ],
)
def test_a_bad_formula_says_why(data, formula, says):
    with pytest.raises(mr.FormulaError, match=says):
        design(formula, data)


@pytest.mark.parametrize(
    "right",
    [
        "(" * 60 + "a" + ")" * 60,
        "I(" + "-" * 5000 + "a)",
        "a" + " + a" * 300_000,
        ".^3",
        "C(x0):C(x1):C(x2):C(x3):C(x4)",
    ],
    ids=["brackets", "signs", "length", "products", "levels"],
)
def test_past_a_limit_a_formula_is_refused(right):
    data = pd.concat([small(), pd.DataFrame(np.random.default_rng(0).random((24, 200))).add_prefix("x")], axis=1)
    with pytest.raises(mr.LimitError):
        design(f"y ~ {right}", data)


PIECES = [
    "a",
    "b",
    "g",
    "h",
    "y",
    "time",
    ".",
    ".",
    "+",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "**",
    "(",
    "(",
    ")",
    ")",
    "[",
    "]",
    ",",
    "=",
    "==",
    "<",
    "&",
    "|",
    "!",
    "~",
    "%",
    "%in%",
    "`",
    "'",
    '"',
    "\\",
    "0",
    "1",
    "2",
    "1e999",
    "0.5",
    "'u'",
    "`a`",
    "True",
    "I(",
    "C(",
    "c(",
    "Q(",
    "log(",
    "poly(",
    "bs(",
    "scale(",
    "center(",
    "ifelse(",
    "np.clip(",
    "round(",
    "Sum",
    "Treatment(",
    "levels=",
    "ref=",
    "df=",
    "knots=",
    "lambda",
    "exec(",
    "__import__(",
    "np.",
    ";",
    "#",
    "\x00",
    "é",
    "9**9**9",
]
LEAVES = st.sampled_from(["a", "g", "time", "0", "3", "1e308", "'u'", "[1, 2]", "['u']", "[]", "Sum"])
HELPERS = ["I", "C", "log", "poly", "bs", "scale", "center", "ifelse", "np.clip", "round", "np.power", "Treatment", "c"]
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "/", "^", "==", "<", "&", "%in%"]), inner)
        | st.builds("{}{}".format, st.sampled_from(["-", "!", "df=", "levels=", "ref=", "knots=", "x="]), inner)
        | st.builds("{}({})".format, st.sampled_from(HELPERS), st.lists(inner, max_size=3).map(", ".join))
    ),
    max_leaves=6,
)
FORMULAS = st.one_of(
    st.text(max_size=30),
    st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: "y ~ " + " ".join(pieces)),
    TREES.map("y ~ I({})".format),
    TREES.map("{} ~ b".format),
)
ran_code = []


def watch(event, arguments):
    if ran_code and event in ("os.system", "subprocess.Popen", "compile") and "__import__(" in str(arguments[0])[:400]:
        ran_code.append(event)


sys.addaudithook(watch)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(FORMULAS)
def test_any_string_gives_a_design_or_our_error(formula):
    ran_code[:] = ["watching"]
    try:
        made = design(formula, small().assign(g=list("uvw") * 8, h=list("ppqq") * 6))
    except mr.MetaregError:
        pass
    else:
        assert made.X.shape == (24, len(made.schema.names))
        assert np.isfinite(made.X).all() and np.isfinite(made.y).all() and made.y.shape == (24,)
    finally:
        seen, ran_code[:] = ran_code[1:], []
    assert not seen
