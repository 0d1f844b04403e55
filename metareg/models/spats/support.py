"""SPATS on the support that another model selected: the source of its ``task_cov``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg._words import number
from metareg.design.schema import Design, Schema
from metareg.models.options import Call
from metareg.models.spats.solve import DEFAULT_FOLDS, Findings, find, make_folds, make_rows
from metareg.report.summary import Block, Text
from metareg.results.fit import warn_unless_converged
from metareg.results.spats import fit_spats
from metareg.solvers.spats.loss import make_loss
from metareg.tuning.folds import row_folds
from metareg.tuning.spats import usable_folds


@dataclass(frozen=True)
class SupportRelations:
    findings: Findings

    @property
    def omega(self) -> Floats:
        return self.findings.relations.omega


def is_quick(schema: Schema, k: int) -> bool:
    """Whether the tuned fit takes a few seconds at most."""
    return len(schema.sizes) <= 60 and k <= 100 and schema.n * (k + 20) <= 5_000_000


def support_relations(design: Design, index: Ints, call: Call) -> SupportRelations:
    """``fit_spats`` with its defaults on the columns ``index``, and with the options that ``call`` shares."""
    shared = {name: call.options[name] for name in ("standardize", "folds", "tol", "seed")}
    options: dict[str, Any] = {**(fit_spats.__kwdefaults__ or {}), **shared}
    folds = make_folds(design, options)
    if len(usable_folds(folds, design.tasks)) < 2:  # the other model may hold out whole tasks
        folds = row_folds(design.tasks, DEFAULT_FOLDS, options["seed"])
    with serial_blas:
        rows, _, order, _ = make_rows(design, index, options)
        loss = make_loss(rows)
        if len(usable_folds(folds, design.tasks)) < 2:
            # One row a task says nothing of how tasks differ: take a λ that leaves all at the common model.
            top = 4 * float(np.sqrt(loss.null * np.sum(rows.X**2, axis=1).max())) or 1.0
            options |= {"lam": top, "sparsity": 1.0}
        findings, _ = find(loss, design, folds[order], options, call.runner)
    warn_unless_converged(findings.solved, options["tol"], stacklevel=6)
    return SupportRelations(findings)


def relations_blocks(relations: SupportRelations, schema: Schema) -> list[Block]:
    from metareg.describe.relations import relation_blocks, verdict

    findings = relations.findings
    how = "chosen by cross-validation within tasks" if findings.tuning else "as no task has a row to hold out"
    source = (
        f"This is SPATS on the selected predictors, with lambda {number(findings.solved.lam)} and sparsity "
        f"{findings.settings.sparsity:g}, {how}. task_cov holds its covariance, and fit_spats gives the full model."
    )
    if not findings.solved.converged:
        source += " The solver did not converge, so the covariance may be off."
    return [Text(verdict(findings, schema)), *relation_blocks(findings, schema), Text(source)]
