"""Every model is a Spec and a ``solve``, which takes any rows or columns of a Design."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import metareg as mr
from metareg.design.prepare import prepare
from metareg.models.group import solve as group
from metareg.models.meta import solve as meta
from metareg.models.meta.spec import MetaSpec
from metareg.models.mixed.solve import MixedSpec
from metareg.models.spats import solve as spats
from metareg.models.spats.spec import SpatsSpec

MODELS = {
    "meta": (mr.fit_meta, MetaSpec, meta.solve, lambda estimate: estimate.coef),
    "group": (mr.fit_group, group.GroupSpec, group.solve, lambda estimate: estimate.linear.common),
    "spats": (mr.fit_spats, SpatsSpec, spats.solve, lambda estimate: estimate.linear.common),
}


@pytest.mark.parametrize(("function", "spec"), [*(model[:2] for model in MODELS.values()), (mr.fit_mixed, MixedSpec)])
def test_a_spec_has_its_functions_options_and_defaults(function, spec):
    options = {name: value for name, value in function.__kwdefaults__.items() if name != "features"}
    assert vars(spec()) == {"serial": None} | options  # every Spec has that field, and two functions never set it
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec().weights = "w"


@pytest.mark.parametrize("model", MODELS)
def test_rows_and_columns_of_a_design_are_solved_as_that_table_would_be(model):
    function, make_spec, solve, coef = MODELS[model]
    data = mr.simulate(tasks=7, rows_per_task=12, p=5, k=2, noise=0.5).data.assign(w=lambda rows: rows.index % 4 + 1)
    spec, chosen = make_spec(weights="w", keep="x4"), ((data.task != 2) & (data.index % 5 > 0)).to_numpy()
    _, design = prepare(spec.request("y ~ .", data, "task"), data)
    fit = function("y ~ x1 + x2 + x4", data[chosen], "task", weights="w", keep="x4")
    assert_allclose(
        coef(solve(design.rows(chosen).columns(np.array([0, 1, 3])), spec)), fit.coef[fit.support], rtol=1e-6
    )


def test_a_design_knows_its_terms():
    data = mr.simulate(p=3, k=1).data.assign(g=lambda rows: np.resize(list("abc"), len(rows)))
    _, design = prepare(MetaSpec().request("y ~ x1 + g + poly(x2, 2) + x1:g + x3", data, "task"), data)
    assert list(design.schema.terms) == ["x1", "g", "g", *["poly(x2, 2)"] * 2, "x1:g", "x1:g", "x3"]
