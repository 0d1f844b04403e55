"""ns, cut, relevel, ordered and scale give what R 4 gives, on the training rows and on new ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import metareg as mr
from metareg.design.arrays import new_cases

X = [0.3, 1, 1.7, 2, 2.9, 3.5, 4, 5.5, 7, 8.2, 9, 10]
DATA = pd.DataFrame({"x": X, "y": np.sin(X), "time": [0, 1] * 6, "f": list("abc") * 4, "dose": [10, 20, 30] * 4})


@pytest.fixture
def columns(build):
    def of(right, **new):
        design = build(f"y ~ {right}", DATA)
        cases = new_cases(design.schema, pd.DataFrame(new)) if new else design
        return pd.DataFrame(cases.X, columns=design.schema.names)

    return of


# From predict(ns(x, ...), c(-2, 4.4, 13)).
SPLINES = {
    "ns(x, df=3)": [
        [0.2340337, -0.6669962, 0.4329624],
        [0.2398514, 0.5158695, -0.3145297],
        [-0.9904344, 0.5727381, 1.4176963],
    ],
    "ns(x, knots=c(3), Boundary.knots=c(1, 9))": [
        [-0.7198237, 0.4113279],
        [0.5553957, -0.158238],
        [-0.159765, 1.9484371],
    ],
    "ns(x, 2, Boundary.knots=c(1, 9))": [[-0.6596424, 0.3982747], [0.5535395, -0.2008145], [-0.1336108, 1.9863311]],
    "ns(x)": [[-0.1901137], [0.3388983], [1.0497581]],
}


@pytest.mark.parametrize("term", SPLINES)
def test_natural_splines_go_on_straight_past_their_bounds(columns, term):
    found = columns(term, x=[-2, 4.4, 13, np.nan])
    assert_allclose(found[:3], SPLINES[term], atol=1e-7)
    assert found.iloc[3].isna().all()


@pytest.mark.parametrize(
    ("term", "levels", "counts"),
    [
        ("cut(x, 3)", ["(0.29,3.53]", "(3.53,6.77]", "(6.77,10]"], [6, 2, 4]),
        ("cut(x, c(-Inf, 2, 1000, Inf), right=F)", ["[-Inf,2)", "[2,1e+03)"], [3, 9]),
        ("cut(x, breaks=c(0.3, 2, 10), include.lowest=TRUE)", ["[0.3,2]", "(2,10]"], [4, 8]),
        ("cut(x, c(0, 2, 10), labels=c('low', 'high'))", ["low", "high"], [4, 8]),
    ],
)
def test_cut_makes_a_factor_of_intervals(columns, term, levels, counts):
    found = columns(f"0 + {term}")
    assert [name.partition(")[")[2][:-1] for name in found] == levels
    assert found.sum().tolist() == counts
    assert_allclose(columns(f"0 + {term}", x=X[-2:]), found[-2:])


def test_a_value_in_no_interval_is_refused_in_training_and_missing_afterwards(columns):
    with pytest.raises(mr.FormulaError, match=r"0\.3 is in none of the intervals"):
        columns("cut(x, c(1, 5, 10))")
    assert columns("cut(x, 3)", x=[11, 5]).isna().all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("relevel(f, 'b')", "C(f, ref='b')"),
        ("relevel(factor(dose), ref='30')", "C(dose, ref=30)"),
        ("relevel(factor(dose), 2)", "C(dose, ref=20)"),
        ("ordered(f)", "C(f, Poly)"),
        ("ordered(f, c('c', 'a', 'b'))", "C(f, Poly, levels=['c', 'a', 'b'])"),
        ("factor(f, levels=c('c', 'a', 'b', 'unused'), ordered=TRUE)", "C(f, Poly, levels=['c', 'a', 'b'])"),
        ("factor(f, c('c', 'a', 'b'))", "C(f, levels=['c', 'a', 'b'])"),
        ("scale(x, scale=FALSE)", "center(x)"),
        ("scale(x, T, F)", "center(x)"),
        ("scale(x, center=1, scale=2)", "I((x - 1) / 2)"),
        ("scale(x, center=FALSE)", "I(x * 0.1719289)"),
        ("bs(x, df=4, Boundary.knots=c(0, 11))", "bs(x, df=4, lower_bound=0, upper_bound=11)"),
    ],
)
def test_rs_spellings(columns, term, same):
    assert_allclose(columns(term), columns(same), atol=1e-6)
    new = {"x": [5.0], "f": ["c"], "dose": [30]}
    assert_allclose(columns(term, **new), columns(same, **new), atol=1e-6)


def test_they_survive_saving(tmp_path):
    fit = mr.fit_meta("y ~ ns(x, 2) + cut(x, c(-Inf, 3, Inf)) + relevel(f, 'b')", DATA, "time", keep=".")
    fit.save(tmp_path / "fit.metareg")
    assert_allclose(mr.load(tmp_path / "fit.metareg").predict(DATA[5:7]), fit.fitted[5:7])
