"""SPATS on the support that another model selected: the source of its ``task_cov``."""

from dataclasses import replace

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.families import Family
from metareg.intercepts import Intercept
from metareg.models.spats.findings import Findings, with_tests
from metareg.models.spats.rows import make_folds, make_rows
from metareg.models.spats.solve import find
from metareg.models.spats.spec import SpatsSpec
from metareg.models.spec import PenalisedSpec
from metareg.solvers.spats.problem import make_problem
from metareg.tuning.folds import usable_folds

_SHARED = ("standardize", "folds", "tol", "seed", "n_jobs", "progress")


def is_quick(schema: Schema, k: int) -> bool:
    """Whether the tuned fit takes a few seconds at most."""
    return len(schema.sizes) <= 60 and k <= 100 and schema.n * (k + 20) <= 5_000_000


def working_design(design: Design, family: Family, link: Floats) -> Design:
    """IRLS's least squares at ``link``, with a free level for each task."""
    weights, response = family.working(design.y, link)
    weights = weights * design.weights
    recipe = replace(design.schema.recipe, random=None, classes=None, offsets=())
    schema = replace(design.schema, recipe=recipe, intercept=Intercept.TASK, family="gaussian")
    return replace(design, schema=schema, y=response, weights=weights / weights.mean(), Z=None, trials=None).net


def support_relations(design: Design, other: PenalisedSpec, family: Family, working: Design | None = None) -> Findings:
    """``fit_spats`` with its defaults, and with the options that it shares with the ``other`` model.

    The loss is the square one, so any other ``family`` needs the ``working`` design that stands in for its rows.
    """
    observed, design = design, working or design
    spec = SpatsSpec(**{name: getattr(other, name) for name in _SHARED})
    if len(usable_folds(make_folds(design, spec), design.tasks)) < 2:  # the other model may hold out whole tasks
        design, spec = replace(design, folds=None), replace(spec, folds=None)
    prepared = make_rows(design, spec)
    if len(usable_folds(make_folds(design, spec), design.tasks)) < 2:
        # One row a task says nothing of how tasks differ: take a λ that leaves all at the common model.
        rows = prepared.rows
        top = 4 * float(np.sqrt(make_problem(rows, spec.tol).null * np.sum(rows.X**2, axis=1).max())) or 1.0
        spec = replace(spec, lam=top, sparsity=1.0)
    with serial_blas:
        found = find(design, prepared, spec)
        own_rows = None if family.linear else replace(make_rows(observed, spec).rows, family=family)
        return with_tests(found.findings, found.problem, spec.seed, own_rows)
