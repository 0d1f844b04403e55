"""The least-squares problem that any fit comes down to, given its variances and its final IRLS weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metareg._lazy import lazy
from metareg._moments import centred
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.groupings import Grouping, Pattern
from metareg.solvers.mixed.covariance import Covariance, Dependence, Variances

_CACHED_CELLS = 2**16


def _blocks(width: int, n: int) -> Iterator[slice]:
    """Columns to whiten at once: enough to share each task's rotation, and so few that their copies are small."""
    step = min(max(width // 8, _CACHED_CELLS // max(n, 1), 1), 64)
    for start in range(0, width, step):
        checkpoint()
        yield slice(start, start + step)


@dataclass(frozen=True, eq=False)
class Working:
    """Regress ``response`` on ``level`` and any ``columns``, without weights: the rows are then independent.

    Rows mix only with those that share a level with them. Outside the Gaussian family their variance is the dispersion.
    """

    design: Design
    y: Floats
    """The response, or IRLS's working response, less any offset."""
    weights: Floats
    Z: Floats | None = None
    variances: Variances | None = None
    """Of the task's effects on ``Z``, and of the design's other groupings and noise."""

    @property
    def tasks(self) -> Ints:
        return self.design.tasks

    @lazy
    def covariance(self) -> Covariance | None:
        if self.Z is None or self.variances is None:
            return None
        task = Grouping(self.tasks, len(self.design.schema.sizes), self.Z, Pattern((self.Z.shape[1],)))
        return Covariance(Dependence((task, *self.design.others), self.design.noise), self.variances, self.weights)

    @lazy
    def response(self) -> Floats:
        return self.transform(self.y[:, None])[:, 0]

    @lazy
    def level(self) -> Floats | None:
        """The column of a common intercept. None where there is none, or each task's own is already taken out."""
        if not self.design.schema.intercept.common:
            return None
        return self._whiten(np.ones((len(self.y), 1)))[:, 0]

    def columns(self, index: Ints) -> Floats:
        """The design's columns ``index`` in their own units, as a new Fortran-ordered array."""
        out = np.empty((len(self.y), len(index)), order="F")
        for part in _blocks(len(index), len(self.y)):
            out[:, part] = self.transform(self.design.X.T[index[part]].T)
        return out

    def transform(self, values: Floats) -> Floats:
        """Any (n, k) values in the same way. Beside a ``level`` they are first centred, which changes no slope."""
        intercept, rows = self.design.schema.intercept, np.arange(len(self.y))
        centres = intercept.centres(values, self.tasks, self.weights)
        return self._whiten(centred([values], rows, intercept.groups(self.tasks), np.ones(len(rows)), [centres]))

    def without_level(self, values: Floats) -> Floats:
        """Transformed values less their part along ``level``, in place."""
        if self.level is not None:
            unit = self.level / np.linalg.norm(self.level)
            columns = values.reshape(len(values), -1).T
            for part in _blocks(*columns.shape):
                columns[part] -= np.outer(columns[part] @ unit, unit)
        return values

    def _whiten(self, values: Floats) -> Floats:
        return values * np.sqrt(self.weights)[:, None] if self.covariance is None else self.covariance.whiten(values)
