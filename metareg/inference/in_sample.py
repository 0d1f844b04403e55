"""Errors from the rows, for the average slope in the tasks at hand.

Least squares within tasks estimates the tasks' slopes averaged by how much the predictor varies in each. With those
tasks held fixed the rows are independent, so the error comes from leaving out one row at a time (MacKinnon and White's
HC3). That holds however the noise differs, and is a little cautious where the slopes do. Degrees of freedom are the
effective number of rows, each counting by its share of the estimate times its task's noise.
"""

import numpy as np

from metareg._moments import centred, totals
from metareg._types import Bools, Floats, Ints
from metareg.inference.noise_levels import moderate
from metareg.inference.refit import LOST, Refit, share_df
from metareg.inference.task_rows import TaskRows
from metareg.solvers.free_terms import inverse_root

# A selected term's share of the residuals, in multiples of its leverage; and a floor, so that an error at most doubles.
_OVERFIT, _LEAST_LEFT = 2, 0.25


def moves_within(length: Floats, sd: Floats, n: int) -> Bools:
    """Which columns of this ``length`` about their tasks' means are more than rounding."""
    return length > 1e-10 * sd * n**0.5


def spare_share(weights: Floats, task_weights: Floats) -> Floats:
    """What its task's mean leaves of each row's variance."""
    return np.maximum(1 - weights / task_weights, LOST)


def row_moves(own: Floats, residual: Floats, leverage: Floats, spare: Floats) -> Floats:
    """How leaving out each row moves the q estimates ``own`` @ y, (q, n). NaN where that row alone informs one."""
    left = spare - leverage
    moves = own * (residual * np.sqrt(spare) / np.maximum(left, LOST))
    if len(alone := np.flatnonzero(left <= LOST)):
        moves[:, alone] = np.where(own[:, alone] ** 2 > LOST * (own**2).max(axis=1, keepdims=True), np.nan, 0)
    return moves


def after_selection(leverage: Floats | float) -> Floats:
    """What an error is multiplied by where the other terms were selected, and have this leverage on its rows.

    A term that was picked for fitting the noise takes several times its share of the residuals. That matters where a
    few tasks with wide predictors and much noise decide the fit.
    """
    return 1 / np.sqrt(np.maximum(1 - _OVERFIT * leverage, _LEAST_LEFT))


def relative_noise(squares: Floats, sizes: Ints) -> Floats:
    levels = moderate(squares, sizes - 1.0)
    return levels.variances / levels.prior


class InSample:
    """Least squares within tasks on the columns of ``rows``, whose standard deviations are ``sd``."""

    def __init__(self, rows: TaskRows, sd: Floats) -> None:
        self.rows, moving = rows, moves_within(np.sqrt(rows.within[:-1]), sd, int(rows.sizes.sum()))
        flat = np.concatenate([batch.reshape(-1, batch.shape[2]) for _, batch in rows.batches])
        X = flat[:, :-1] * moving
        root = inverse_root(gram := X.T @ X) * moving[:, None]
        self.inverse, self.rank = root @ root.T, root.shape[1]
        self.estimate = self.inverse @ (flat[:, -1] @ X)
        self.apart = ((gram @ root) * root).sum(axis=1) > 1 - 1e-6  # the others are constant or collinear

    def sums(self, X: Floats, y: Floats, tasks: Ints, weights: Floats) -> Floats:
        """Of any of the rows, by task. Those of several parts add up."""
        means, n_tasks = self.rows.means, len(self.rows.sizes)
        both = centred([X, y[:, None]], np.arange(len(y)), tasks, weights, [means[:, :-1], means[:, -1:]])
        own, residual = self.inverse @ both[:, :-1].T, both @ np.append(-self.estimate, 1)
        leverage = np.einsum("kn,nk->n", own, both[:, :-1])
        moves = row_moves(own, residual, leverage, spare_share(weights, self.rows.weight[tasks]))
        shares = own**2 / np.where(self.apart, self.inverse.diagonal(), 1)[:, None]
        missed = residual / np.maximum(1 - leverage, LOST)
        return np.array(
            [totals(tasks, part, n_tasks) for part in (missed**2, *moves**2, *shares, *shares**2, *shares * leverage)]
        )

    def refit(self, sums: Floats, selected: bool) -> Refit:
        noise, (moves, shares, squares, leverage) = relative_noise(sums[0], self.rows.sizes), np.split(sums[1:], 4)
        total = np.where(self.apart, shares @ noise, 1)
        df = share_df(squares @ noise**2 / total**2)
        error = np.where(self.apart, np.sqrt(moves.sum(axis=1)), np.nan) * after_selection(
            selected * leverage @ noise / total
        )
        return Refit(self.estimate, error, int(self.rows.sizes.sum()) - 1, self.inverse, self.rank, df)
