"""SPATS on the support that another model selected: the source of its ``task_cov``."""

from dataclasses import replace

import numpy as np

from metareg._runtime import serial_blas
from metareg.design.arrays import Design
from metareg.design.schema import Schema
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


def support_relations(design: Design, other: PenalisedSpec) -> Findings:
    """``fit_spats`` with its defaults, and with the options that it shares with the ``other`` model.

    The loss is the square one, so the ``design`` of any other family holds its working response, less any offset.
    """
    if design.schema.family != "gaussian":
        recipe = replace(design.schema.recipe, classes=None)
        design = replace(design, schema=replace(design.schema, family="gaussian", recipe=recipe), offset=None)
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
        return with_tests(found.findings, found.problem, spec.seed)
