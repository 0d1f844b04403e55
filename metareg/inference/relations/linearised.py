"""Binary or count rows as the least squares on which their tasks' slopes are compared.

The fit behind it has one set of slopes and a free level for each task. Plain maximum likelihood would make the slopes
of short binary tasks look steeper than those of long ones. So each row gains half its leverage as successes, and as
many failures, which is Firth's (1993) correction for the free terms alone.
"""

from dataclasses import replace

import numpy as np

from metareg._runtime import checkpoint
from metareg.intercepts import Intercept
from metareg.solvers.glm.irls import Outcome
from metareg.solvers.spats.levels import FreeTerms
from metareg.solvers.spats.rows import Rows

_RIDGE = 0.01  # a prior SD of 10 for the effect of one SD: it keeps a separated fit finite, and moves no other
_MOST_STEPS, _SETTLED = 50, 1e-3
_LONGEST_STEP = 5.0  # on the link's scale, so that a row far from the rest cannot overflow


def linearised(rows: Rows) -> Rows:
    """The working response and its weights. A task whose level would be infinite says nothing, and has weight 0."""
    rows, family = replace(rows, intercept=Intercept.TASK), rows.family
    counts = rows.weights * rows.mean_weight
    told = ~Outcome(family, rows.y, counts).unbounded(rows.tasks, rows.n_tasks)[rows.tasks]
    X = rows.X.toarray() if rows.is_sparse else rows.X
    X = X / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    offset = 0.0 if rows.offset is None else rows.offset
    link, leverage = family.start(rows.y, counts), np.zeros(len(rows.y))
    for _ in range(_MOST_STEPS):
        checkpoint()
        trials = counts + leverage if family.has_trials else counts
        weights, response = family.working((counts * rows.y + leverage / 2) / trials, link)
        weights, response = weights * trials * told, response - offset
        free = FreeTerms(rows, weights, rows.by_task(weights)[rows.tasks])
        Z = free.project(X * free.root[:, None])
        common = X @ np.linalg.solve(Z.T @ Z + _RIDGE * np.eye(Z.shape[1]), Z.T @ free.remove(response))
        step = (offset + common + free.fit(response - common)[2] - link) * told
        if np.abs(step).max() < _SETTLED:
            break
        link, leverage = link + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP), np.sum(free.basis**2, axis=1)
    return replace(rows, y=response, weights=weights, offset=None)
