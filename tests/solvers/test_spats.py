"""SPATS's short cuts, each against the plain way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from spats_helpers import draw, fit, in_blocks

from metareg.solvers.spats import losses, subspace
from metareg.solvers.spats.projection import positive_part
from metareg.tuning import spats as tuning


@pytest.mark.parametrize("size", [30, 170])
@pytest.mark.parametrize("error", [0, 1e-3, 1e-1])
def test_a_projection_is_as_exact_as_asked(size, error):
    random = np.random.default_rng(0)
    vectors, values = np.linalg.qr(random.normal(size=(size, size)))[0], random.normal(size=size)
    found = positive_part((vectors * values) @ vectors.T, error)
    assert np.linalg.norm(found - (vectors * np.maximum(values, 0)) @ vectors.T) <= 2 * error + 1e-11


@pytest.mark.parametrize(("intercept", "vectors"), [("task", 1400), ("random", 1400), ("common", 12)])
def test_the_subspace_gives_the_factorised_fit_even_when_it_runs_out(monkeypatch, intercept, vectors):
    matrix, data = sparse.random(160, 400, 0.01, "csr", random_state=0), draw(np.zeros((1, 2)), 80)
    data = data.assign(y=data.y + data.task + matrix @ np.cos(np.arange(400)))
    options = {"features": matrix, "intercept": intercept, "lam": 0.2, "sparsity": 0.2, "tol": 1e-9}
    plain = fit(data, "y ~ 1", **options)
    monkeypatch.setattr(losses, "_LEAST_FOR_SUBSPACE", 0)
    monkeypatch.setattr(subspace, "MOST_VECTORS", vectors)
    found = fit(data, "y ~ 1", **options)
    assert found.objective == pytest.approx(plain.objective, rel=1e-6)
    assert_allclose(found.fitted, plain.fitted, atol=1e-3)


@pytest.mark.parametrize(("blocks", "lam"), [(3, "cv"), (12, "cv1se")])
def test_the_pruned_search_chooses_as_the_whole_one_with_fewer_fits(monkeypatch, blocks, lam):
    data = draw(in_blocks(8, blocks, 12 // blocks), 15)
    monkeypatch.setattr(tuning, "_ROUGH", 3e-4)  # rough solves from other starts may break a near tie the other way
    whole = fit(data, lam=lam, folds=3)
    monkeypatch.setattr(tuning, "_MOST_FOR_WHOLE_CURVES", 0)
    pruned = fit(data, lam=lam, folds=3)
    tuning_of_whole = whole._model.findings.tuning
    curve = dict(zip(tuning_of_whole.lams, tuning_of_whole.mean[tuning_of_whole.candidate], strict=True))
    assert pruned.sparsity == whole.sparsity and curve[pruned.lam] == pytest.approx(curve[whole.lam], rel=0.01)
    visited = [np.isfinite(each._model.findings.tuning.mean[1:]).sum() for each in (pruned, whole)]
    assert visited[0] < visited[1] / 2
