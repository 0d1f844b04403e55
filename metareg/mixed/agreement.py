"""A test for a random effect that holds however the noise differs from row to row.

The likelihood ratio takes the noise to be even. In simulations with no variance between tasks it rejected at 0.05 in
13% of draws when the noise differed by task, and in 33% when it grew with a slope's predictor. This is the score test
with each row's own squared residual for its variance, so that only agreement between a task's rows counts.
"""

import numpy as np

from metareg._types import Floats
from metareg.families import Family
from metareg.mixed.posterior import linearised_posterior
from metareg.mixed.rows import MixedRows
from metareg.solvers.mixed.records import MixedSolution
from metareg.solvers.mixed.sums import task_sums


def agreement_p_value(rows: MixedRows, family: Family, null: MixedSolution, tested: Floats, relative: float) -> float:
    """For random effects on the columns ``tested``, (n, k), beside those of ``rows.Z``, which ``null`` has fitted.

    ``relative`` is their estimated relative variance. It only weights the tasks, so that large ones do not rule.
    """
    from scipy.special import ndtr

    weights, response = family.working(rows.y, rows.link(null.coef, *null.all_effects))
    weights = weights if rows.weights is None else weights * rows.weights
    columns, others = np.column_stack([tested, response - rows.link(null.coef)]), null.relative_covariance
    sums = task_sums(columns, rows.Z, None, rows.tasks, rows.n_tasks, weights, centre=False)
    left, variance = linearised_posterior(sums, np.empty(0), others).given(columns, rows.Z, rows.tasks, others)
    squares = (weights * left[:, -1]) ** 2 / np.maximum(1 - weights * variance, 1e-8)

    def by_task(values: Floats) -> Floats:
        return np.bincount(rows.tasks, values, rows.n_tasks).astype(float)

    excess = spread = 0.0
    for column, own in zip(tested.T, left.T[:-1], strict=True):
        information, noise = by_task(weights * own * column), own**2 * squares
        # The score's variance: the rows' noise, and what the task's other effects leave in it.
        expected = by_task(noise) + null.sigma**2 * (information - by_task(weights * own**2))
        shrink = 1 / (1 + relative * information) ** 2
        excess += shrink @ (by_task(weights * column * left[:, -1]) ** 2 - expected)
        spread += 2 * shrink**2 @ (expected**2 - by_task(noise**2))
    return float(ndtr(-excess / np.sqrt(spread))) if spread > 0 else 1.0
