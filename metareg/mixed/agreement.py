"""A test for a random effect that holds however the noise differs from row to row.

The likelihood ratio takes the noise to be even. In simulations with no variance between tasks it rejected at 0.05 in
13% of draws when the noise differed by task, and in 33% when it grew with a slope's predictor. This is the score test
with each row's own squared residual for its variance, so that only agreement between a task's rows counts.
"""

from functools import partial

import numpy as np

from metareg._moments import weighted_totals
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

    by_task, own = partial(weighted_totals, rows.tasks, n_groups=rows.n_tasks), np.ascontiguousarray(left[:, :-1])
    shrink = 1 / (1 + relative * by_task(weights, own * tested))
    scores = shrink * by_task(weights * left[:, -1], tested)
    # Each row's part in the variance of the scores. Agreement is what the squared scores have beyond these.
    shrunk = shrink.take(rows.tasks, axis=0) * own
    parts = np.einsum("ij,ij->i", shrunk, shrunk) * squares
    excess, spread = float((scores**2).sum()), -2 * float(parts @ parts)
    expected = np.empty_like(scores)
    for j in range(tested.shape[1]):
        # The scores' covariance: the rows' noise, and what the task's other effects leave in it. Noise that grows
        # with a slope's predictor ties that score to the level's, so the terms off the diagonal count.
        products = by_task(own[:, j] * squares + null.sigma**2 * weights * (tested[:, j] - own[:, j]), own)
        covariance = shrink * shrink[:, [j]] * products
        expected[:, j], spread = covariance[:, j], spread + 2 * float((covariance**2).sum())
    return float(ndtr((expected.sum() - excess) / np.sqrt(spread))) if spread > 0 else 1.0
