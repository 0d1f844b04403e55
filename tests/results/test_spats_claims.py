"""What a SPATS summary says of tasks whose differences are known."""

import numpy as np
import pytest
from helpers import words
from numpy.testing import assert_allclose
from spats_helpers import draw, fit, in_blocks

import metareg as mr
from metareg.describe.sections.relations import covariance_line, verdict
from metareg.families import Binomial, Poisson
from metareg.inference.relations.differences import _form, compare_slopes
from metareg.solvers.free_terms import inverse_root
from metareg.solvers.spats.rows import Rows

GIVEN = {"lam": 0.1, "sparsity": 0.5}


def test_the_statistics_moments_are_those_of_its_whole_matrix():
    random, starts = np.random.default_rng(0), np.array([0, 2, 7, 12])
    tasks, noise = np.repeat(range(3), np.diff(starts)), random.random(12)
    Z, load = random.normal(size=(12, 3)), np.array([1, 2, -0.5])[tasks, None]
    Z = Z @ inverse_root((load * Z).T @ (load * Z))
    R = np.eye(12) - (load * Z) @ (load * Z).T
    A = R @ (Z @ Z.T * (tasks[:, None] == tasks)) @ R
    diagonal, *sizes = _form(Z, load, noise, starts)
    assert_allclose(diagonal, np.diag(A))
    assert_allclose(sizes, [np.trace(A @ A), np.trace((A * noise) @ (A * noise))])


@pytest.mark.parametrize(("task_sd", "rejects"), [(0.0, (0.0, 0.12)), (0.4, (0.9, 1.0))])
def test_heavy_uneven_noise_keeps_the_level_the_power_and_the_limit(task_sd, rejects):
    random, tasks, results = np.random.default_rng(0), np.repeat(np.arange(8), 40), []
    for _ in range(100):
        X, slopes = random.normal(size=(320, 5)), 1 + task_sd * random.normal(size=(8, 5))
        y = (X * slopes[tasks]).sum(axis=1) + random.standard_t(3, 320) * np.exp(random.normal(size=8))[tasks]
        found = compare_slopes(Rows(X, y, tasks, np.ones(320), np.empty((320, 0))), None)
        results.append([found.p_value <= 0.05, found.upper >= slopes.var(axis=0).sum() / np.mean(slopes**2) / 5])
    rejected, covered = np.mean(results, axis=0)
    assert rejects[0] <= rejected <= rejects[1] and covered >= 0.92


@pytest.mark.parametrize("family", [Binomial(), Poisson()], ids=["binomial", "poisson"])
@pytest.mark.parametrize(("task_sd", "rejects"), [(0.0, (0.0, 0.12)), (1.0, (0.8, 1.0))])
def test_short_tasks_beside_a_long_one_keep_the_level_in_other_families(family, task_sd, rejects):
    random, tasks, p_values = np.random.default_rng(0), np.repeat(np.arange(41), [500] + [6] * 40), []
    for _ in range(60):
        X, slopes = random.normal(size=(740, 2)), 0.8 + task_sd * random.normal(size=(41, 2))
        y = family.draw(random, family.inverse((X * slopes[tasks]).sum(axis=1) + random.normal(size=41)[tasks]))
        rows = Rows(X, y.astype(float), tasks, np.ones(740), np.empty((740, 0)), family=family)
        p_values.append(compare_slopes(rows, None).p_value)
    assert rejects[0] <= np.mean(np.array(p_values) <= 0.05) <= rejects[1]


def test_a_logistic_group_fit_does_not_take_unlike_levels_for_unlike_slopes():
    setting = {"tasks": 10, "rows_per_task": 300, "p": 2, "k": 2, "task_sd": 0, "intercept_sd": 2, "baseline": 0.1}
    data = mr.simulate(family="binomial", **setting).data
    assert mr.fit_group("y ~ .", data, "task", family="binomial", lam=0.001)._model.relations.differ is False


@pytest.mark.parametrize("options", [{}, {"common": False}, {"lam": 1e6, "sparsity": 1}, {"intercept": "common"}])
def test_identical_tasks_share_one_model_only_where_the_rows_bound_the_difference(options):
    coef = np.ones((4, 8))
    assert "8 tasks share one model" in words(fit(draw(coef, 30), **options))
    unsure = words(fit(draw(coef, 30, noise=5), **options))
    assert "share one model" not in unsure and ("cannot tell" in unsure or "nothing was selected" in unsure)


def test_a_large_penalty_does_not_make_tasks_the_same():
    text = words(fit(draw(in_blocks(5, 8, 1), 30), lam=1e6, sparsity=0.5))
    assert "8 tasks differ in their slopes" in text and "share one model" not in text


def test_a_kernel_fit_puts_no_limit_on_the_differences():
    assert "cannot tell" in words(fit(draw(np.ones((2, 4)), 20), kernel="rbf", **GIVEN))


def test_tasks_that_differ_in_strength_have_no_relations(tmp_path):
    strengths = np.linspace(0.2, 1.8, 9)
    fit(draw(in_blocks(12, 1, 1) * strengths, 40), **GIVEN).save(tmp_path / "fit", data=False)
    result = mr.load(tmp_path / "fit")
    assert "differ only in the strength of one pattern" in words(result) and "to 1.8 times" in words(result)
    assert len(result.relations(all=True)) and result.relations().empty and result.groups == []


def test_two_camps_with_opposite_slopes_are_still_groups():
    result = fit(draw(in_blocks(20, 1, 1) * [1, 1, 1, 1, 1, -1, -1, -1, -1], 40), **GIVEN)
    assert "reversed in task 5, 6, 7 and 8" in words(result) and result.groups == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]


def test_a_slope_that_is_known_to_vary_rules_out_one_model():
    model = fit(draw(np.ones((4, 8)), 30), **GIVEN)._model
    assert "share one model" in verdict(model.findings, model.schema)
    assert "share one model" not in verdict(model.findings, model.schema, varying=True)
    assert covariance_line(model.findings, model.schema, varying=True).startswith("slopes differ by task")


@pytest.mark.parametrize("sizes", [[2, 2, 2], [1, 1, 6], [30, 1]])
def test_tasks_of_too_few_rows_cannot_be_told_apart(sizes):
    assert "cannot tell" in words(fit(draw(np.ones((1, len(sizes))), sizes), **GIVEN))


def test_the_methods_name_only_what_was_tuned(sketches):
    data = draw(in_blocks(3, 2, 2), 15)
    assert "We tuned α by" in fit(data, lam=0.1).to_html() and "We tuned" not in fit(data, **GIVEN).to_html()


def test_a_predictor_that_is_constant_within_tasks_gets_no_row_of_slopes():
    data = draw(in_blocks(3, 2, 2), 15).assign(region=lambda rows: rows.task % 2)
    table = str(fit(data, **GIVEN)).split("Coefficients")[1].split("Fit")[0]
    assert "x2" in table and "region" not in table


@pytest.mark.parametrize("keep", [".", ["x1", "x2"]], ids=str)
def test_nothing_is_said_of_relations_where_every_term_is_kept(keep, sketches):
    result = mr.fit_meta("y ~ .", mr.simulate(tasks=8, rows_per_task=40, p=3, k=2, task_sd=0.5).data, "task", keep=keep)
    assert "no relation is learned" in words(result) and "At the common model" not in result.to_html()
