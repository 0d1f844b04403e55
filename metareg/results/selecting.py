"""The members of the fits that select predictors."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from metareg._checks import one_of, positive
from metareg.errors import OptionError
from metareg.models.sparse import SparseFitted
from metareg.results.members.fit import Fit, warn_unless_converged
from metareg.results.members.penalised import HasPath
from metareg.results.new_task import adapt_rows


@dataclass(frozen=True, eq=False, repr=False)
class SparseFit(HasPath, Fit):
    _model: SparseFitted

    @property
    def task_cov(self) -> pd.DataFrame | None:
        """SPATS's task covariance on the support, computed on first use. None for an empty support."""
        if not self.support:
            return None
        findings = self._model.relations
        warn_unless_converged(findings.solved, self._model.spec.tol, stacklevel=3)
        return self._tasks_by_tasks(findings.relations.omega)

    def adapt(self, rows: pd.DataFrame, method: str = "shrink", *, lam: float | None = None) -> Any:
        """A fit for a new task, or for many at once, from a few rows of each.

        Parameters
        ----------
        rows : DataFrame
            With the response. If the task column has several values, each gets a model of its own.
        method : {"shrink", "similar", "lasso"}
            Move the common model as far as the training tasks' variation warrants; borrow from the known tasks that
            the new one resembles, or from none; or take Wang and Honorio's second step, a Lasso on the support alone
            and then least squares.
        lam : float, optional
            For that Lasso.

        Returns
        -------
        adapted fit
        """
        if one_of("method", method, ("shrink", "similar", "lasso")) != "lasso" and lam is not None:
            raise OptionError('lam is for method="lasso". The others take their strength from the training tasks.')
        lam = None if lam is None else positive("lam", lam)
        return adapt_rows(self._call, self._model, rows, method, method, lam)
