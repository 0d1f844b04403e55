"""Meta sparse regression: one penalised fit to all tasks' rows finds the predictors that they share."""

from typing import Any

from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.models.meta.effects import check_effects, is_mixed
from metareg.models.meta.estimate import MetaEstimate
from metareg.models.meta.generalised import select_generalised
from metareg.models.meta.pooled import pool_folds, select
from metareg.models.meta.spec import MetaSpec
from metareg.models.meta.whitened import InMemory, select_whitened
from metareg.solvers.lasso.pooled import SumsPool


def is_least_squares(schema: Schema) -> bool:
    return schema.distribution.linear and not is_mixed(schema)


def solve(design: Design, spec: MetaSpec) -> MetaEstimate:
    """Minimise the mean loss of the rows, plus λ times the penalty on the common coefficients."""
    return solve_in_stages(design, spec)[0]


def solve_in_stages(design: Design, spec: MetaSpec) -> tuple[MetaEstimate, dict[str, Any]]:
    """Also gives what was found on the way, under the names that the fitted model has for it."""
    check_effects(design.schema)
    if not design.schema.distribution.linear:
        design.check_response()
        return select_generalised(design, spec), {}
    pool, spread, folds = pool_folds(design.net, spec)
    if is_mixed(design.schema):
        cells = pool.sums if isinstance(pool, SumsPool) else None
        return select_whitened(InMemory(design.net, spread, folds, cells), spec), {"spread": spread}
    estimate, loss = select(design.schema, spec, pool, spread, folds)
    return estimate, {"spread": spread, "loss": loss}
