"""The growth plot has the user's variables on its axes, and the fit's own curves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import metareg as mr


def growth():
    random = np.random.default_rng(0)
    child, age = np.repeat(np.arange(12), 5), np.tile([8.0, 9, 10, 12, 14], 12)
    data = pd.DataFrame({"child": child, "age": age, "sex": np.where(child % 2, "boy", "girl")})
    return data.assign(y=age * (0.5 + child % 2) + random.normal(size=12)[child] + random.normal(size=60) / 3)


def curves(axes, bold):
    return [
        line
        for line in axes.lines
        if line.get_linestyle() == "-" and (line.get_linewidth() == 2) == bold and len(line.get_xdata())
    ]


@pytest.mark.parametrize("terms", ["age * sex + (age | child)", "poly(age, 2) * sex + (1 | child)", "log(age):sex"])
def test_an_interaction_gives_a_curve_for_each_group(terms):
    fit = mr.fit_mixed(f"y ~ {terms}", growth(), "child")
    axes = fit.plot("lines").axes[0]
    assert axes.get_xlabel() == "age" and [text.get_text() for text in axes.get_legend().texts] == ["boy", "girl"]
    points = np.concatenate([line.get_xydata() for line in axes.lines if line.get_marker() == "o"])
    assert sorted(map(tuple, points)) == sorted(map(tuple, growth()[["age", "y"]].to_numpy()))
    for line, sex in zip(curves(axes, True), ["boy", "girl"], strict=True):
        rows = pd.DataFrame({"age": line.get_xdata(), "sex": sex})
        assert_allclose(line.get_ydata(), fit.predict(rows, level="common"))
    last = curves(axes, False)[-1]
    own = fit.predict(pd.DataFrame({"age": last.get_xdata(), "sex": "boy", "child": 11}))
    assert_allclose(last.get_ydata(), own, atol=1e-3)
    assert len(axes.collections) == 2  # the bands


def test_a_factor_has_its_levels_on_the_axis():
    axes = mr.fit_mixed("y ~ C(age) + (1 | child)", growth()).plot("lines").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "9", "10", "12", "14"]
