"""What ``clusters`` returns."""

from dataclasses import dataclass

import pandas as pd

from metareg.describe.clusters import describe_clusters
from metareg.models.after_fit.clusters import Clusters
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.members.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class TaskClusters(Result):
    """Every task of a fit, in a cluster of those with like slopes. Clusters are numbered from 1, the largest first."""

    _call: Call
    _found: Clusters

    @property
    def _numbers(self) -> pd.Index:
        return pd.RangeIndex(1, len(self._found.sizes) + 1, name="cluster")

    @property
    def labels(self) -> pd.Series:
        """Each task's cluster, in the order of ``task_coef``."""
        return pd.Series(self._found.clustering.labels + 1, self._found.schema.task_labels.copy(), name="cluster")

    @property
    def coef(self) -> pd.DataFrame:
        """Predictors by clusters: the mean of their tasks' slopes, in the data's units."""
        return pd.DataFrame(self._found.coef, self._found.schema.names.copy(), self._numbers, copy=True)

    @property
    def strength(self) -> pd.Series:
        """From 0 to 1, how much of each cluster comes back when the tasks are resampled. NaN for an only one."""
        return pd.Series(self._found.strength, self._numbers, name="strength", copy=True)

    @property
    def p_value(self) -> float:
        """That one normal cloud of tasks would split as cleanly. NaN where that cannot be tested."""
        return self._found.clustering.p_value

    def _describe(self, report: bool) -> Summary:
        return describe_clusters(self._found, self._call)
