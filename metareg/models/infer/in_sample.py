"""``infer``'s other question: the same regressions within tasks, with errors from the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from metareg._moments import totals
from metareg._runtime import checkpoint, serial_blas
from metareg.inference.double_selection.controls import DoubleSelection, Question
from metareg.inference.double_selection.regressions import Controlled
from metareg.inference.in_sample import after_selection, moves_within, relative_noise, row_moves, spare_share
from metareg.inference.refit import t_tail
from metareg.intercepts import Intercept
from metareg.mixed.joint import JointTest
from metareg.models.meta.fitted import MetaFitted
from metareg.models.working import Working
from metareg.solvers.free_terms import inverse_root

FIGURES = ["sample_estimate", "sample_std_error", "sample_df", "sample_p_value"]
_EXACT = 1e-20  # of a unit response
_NO_TEST = (np.nan,) * len(FIGURES)


def tests_in_sample(fit: MetaFitted, selection: DoubleSelection, questions: Sequence[Question]) -> pd.DataFrame:
    """A row for each of the ``questions``. Those that test any column are the ``selection``'s, with its controls."""
    design, (n, p) = fit.unweighted(fit.design).net, fit.design.X.shape
    design = replace(design, schema=replace(design.schema, intercept=Intercept.TASK))
    working, tasks = Working(design, design.y, design.weights), design.tasks
    X = np.vstack([working.columns(np.arange(p)).T, working.response])
    length = np.sqrt(np.einsum("jn,jn->j", X, X))
    usable = moves_within(length, np.append(fit.spread.sd, 0), n)
    X *= (usable / np.where(usable, length, 1))[:, None]
    with serial_blas:
        controlled = Controlled(X, None, np.array([0, n]), selection.shared[usable[selection.shared]])
    spare = spare_share(design.weights, totals(tasks, design.weights)[tasks])
    noise = relative_noise(totals(tasks, controlled.X[-1] ** 2), design.schema.sizes)[tasks]
    leverage, free_rows = (controlled.basis**2).sum(axis=0), n - len(fit.schema.sizes) - controlled.rank

    def test(at: int) -> tuple[float, ...]:
        checkpoint()
        tested, q = selection.questions[at].tested, len(selection.questions[at].tested)
        used = np.zeros(p + 1, dtype=bool)
        used[selection.chosen[at][0]] = used[selection.questions[at].related] = True
        used[tested] = False
        stack = controlled.stack(tested, np.flatnonzero(used & usable)) if usable[tested].all() else None
        if stack is None or len(stack) - q - 1 >= free_rows or stack[q] @ stack[q] < _EXACT:
            return _NO_TEST
        own, residual, added = stack[:q], stack[q], stack[q + 1 :]
        moves, shares = row_moves(own, residual, leverage + np.einsum("mn,mn->n", added, added), spare), own**2 * noise
        if not selection.controls_all:
            moves *= after_selection(shares @ leverage / shares.sum(axis=1))[:, None]
        rows = min(each.sum() ** 2 / (each @ each) for each in shares)
        estimate, covariance, df = own @ controlled.response, moves @ moves.T, min(rows, free_rows - len(added)) - q
        if df < 1 or np.isnan(covariance).any():
            return _NO_TEST
        if q > 1:  # Hotelling's T²
            square = float(((estimate @ inverse_root(covariance)) ** 2).sum()) * df / (df + q - 1)
            return np.nan, np.nan, df, JointTest(q, square / q, df).p_value
        unit = length[-1] / length[tested[0]]
        return estimate[0] * unit, np.sqrt(covariance[0, 0]) * unit, df, np.nan

    answers = iter(selection.map(test, "Tests in these tasks"))
    table = pd.DataFrame([next(answers) if len(each.tested) else _NO_TEST for each in questions], columns=FIGURES)
    single = table["sample_estimate"].notna()
    table.loc[single, "sample_p_value"] = t_tail(*table.loc[single, FIGURES[:3]].to_numpy().T)
    return table
