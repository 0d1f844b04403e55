"""Residuals from held-out rows, for a search so wide that its own residuals say nothing of the noise.

Cross-validation on thousands of predictors keeps dozens, and least squares on those then fits a few dozen rows almost
exactly. No count of degrees of freedom allows for their having been chosen to.
"""

import numpy as np

from metareg._types import Floats
from metareg.design.spread import Spread
from metareg.models.meta.pooled import DEFAULT_FOLDS, LEAST_TASKS, lasso_problem
from metareg.models.meta.spec import MetaSpec
from metareg.models.meta.whitened import restandardised, rows_pool
from metareg.models.pooling import inverse_scale
from metareg.models.working import Working
from metareg.tuning.folds import row_folds, task_folds
from metareg.tuning.lasso import at_lam


def held_out_residuals(working: Working, spec: MetaSpec, spread: Spread, lam: float) -> Floats:
    """Each row's, from the common model at ``lam`` of the other folds. They still hold the tasks' effects."""
    design, units = working.design, working.design.units
    n_units, residuals = int(units.max()) + 1, working.y.copy()
    if n_units >= LEAST_TASKS:
        folds = task_folds(n_units, min(DEFAULT_FOLDS, n_units), spec.seed)[units]
    else:
        folds = np.maximum(row_folds(design.tasks, DEFAULT_FOLDS, spec.seed), 0)
    pool = restandardised(rows_pool(working, inverse_scale(spread, spec.standardize), folds), spread)
    for fold in np.unique(folds):
        problem, held = lasso_problem(design.schema, spec, pool.split(fold)[0], spread), folds == fold
        found = at_lam(problem, lam)
        index, coef = problem.kept.complete(found.index, found.coef[None])
        left = working.y - design.X[:, index] @ (coef[0] * pool.factor[index])
        level = np.average(left[~held], weights=design.weights[~held]) * design.schema.intercept.present
        residuals[held] = left[held] - level
    return residuals
