"""Each task's level and kept terms, minimised out of its weighted squares."""

import numpy as np

from metareg._types import Floats
from metareg.solvers.free_terms import TaskTerms
from metareg.solvers.spats.rows import Rows


class FreeTerms:
    """For the loss Σ ``share`` · residual², with a random level's penalty: it is ‖remove(residual)‖² at their best.

    ``share`` is a row's share of its task's ``weights``, times its ``curvature`` if the loss has one. A held-out row
    has weight 0. A random level goes only in part, so its column of ``basis`` is shorter than 1.
    """

    def __init__(self, rows: Rows, weights: Floats, curvature: Floats | None = None) -> None:
        self.rows = rows
        totals = rows.totals(weights)
        totals = np.where(totals > 0, totals, 1.0)
        self.share = weights / totals[rows.tasks] * (1.0 if curvature is None else curvature)
        self.root = np.sqrt(self.share)
        self.terms = TaskTerms(rows.keep, rows.starts, self.share, rows.intercept)
        self.basis = self.terms.basis
        self.to_level: Floats | None = None  # a task's sum of this times a vector is its random level
        if rows.intercept.random and np.isfinite(rows.stiffness):
            ones = self.project(self.root)
            size, penalty = rows.by_task(ones**2), rows.stiffness / totals
            whole = np.where(size > 1e-20, size + penalty, np.inf)
            # The column's square is 1 − sqrt(penalty / whole), in a form that holds at size 0.
            length = 1 / np.sqrt(whole * (1 + np.sqrt(penalty / whole)))
            self.basis = np.column_stack([self.basis, ones * length[rows.tasks]])
            self.to_level = self.root * ones / whole[rows.tasks]

    def project(self, weighted: Floats) -> Floats:
        """What the terms leave of a vector or of columns that have been multiplied by ``root``."""
        rows = self.rows
        for column in self.basis.T:
            column = column if weighted.ndim == 1 else column[:, None]
            weighted = weighted - column * rows.by_task(column * weighted)[rows.tasks]
        return weighted

    def remove(self, values: Floats) -> Floats:
        """root · (what the terms leave of a vector)."""
        return self.project(self.root * values)

    def fit(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Intercepts (T), kept coefficients (T by q), and the fitted values on every row."""
        if self.to_level is None:
            return self.terms.fit(values)
        levels = self.rows.by_task(self.to_level * values)
        _, slopes, fitted = self.terms.fit(values - levels[self.rows.tasks])
        return levels, slopes, fitted + levels[self.rows.tasks]
