"""What follows from a SPATS estimate."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from metareg._lazy import derived
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.errors import OptionError
from metareg.models.fitted import PenalisedFitted, Solved
from metareg.models.new_task.adapted import AdaptedTasks
from metareg.models.spats.adapt import NEEDS_ROWS, SpatsAdapted, adapt, adapt_tasks
from metareg.models.spats.findings import Findings
from metareg.models.spats.noise import spats_noise
from metareg.models.spats.solve import SpatsEstimate, solve, tested
from metareg.models.spats.spec import SpatsSpec
from metareg.models.task_noise import TaskNoise
from metareg.tuning.folds import random_places


@dataclass(frozen=True, eq=False)
class SpatsFitted(PenalisedFitted):
    spec: SpatsSpec
    estimate: SpatsEstimate

    solve = staticmethod(solve)
    random = None  # there is no mixed model with a likelihood; a random intercept's variance is in the estimate

    @classmethod
    def find_noise(cls, design: Design, spec: Any) -> TaskNoise:
        return spats_noise(design, spec, cls.as_weighted)

    @property
    def has_coef(self) -> bool:
        return self.estimate.expansion is None

    @property
    def solved(self) -> Solved:
        return self.estimate.findings.solved

    @derived
    def findings(self) -> Findings:
        """The estimate's, with their tests."""
        findings = self.estimate.findings
        return findings if findings.tested else tested(self.estimate, self.design, self.spec)

    @property
    def common(self) -> tuple[Ints, Floats]:
        """Every predictor is in the support. One that enters through a kernel has no coefficient."""
        coef = np.full(len(self.schema.names), np.nan)
        coef[self.linear.index] = self.linear.common
        return np.arange(len(coef)), coef

    @property
    def common_intercept(self) -> float:
        return self.estimate.common_intercept

    def scores(self, cases: Cases, tasks: Ints | None) -> Floats:
        scores, model = super().scores(cases, tasks), self.estimate
        if model.expansion is None:
            return scores
        values = model.expansion.at(model.features, self.spec.kernel, cases.X)
        return scores + (values[:, -1] if tasks is None else values[np.arange(len(tasks)), tasks])

    def term_figures(self) -> dict[str, Any]:
        spread = np.full(len(self.schema.names), np.nan)
        spread[self.linear.index] = self.linear.by_task.std(axis=1)
        return {"task_sd": spread}

    def adapt(self, novel: NovelRows) -> SpatsAdapted:
        return adapt(self.schema, self.estimate, self.spec.kernel, novel)

    def adapt_tasks(self, novel: NovelRows) -> AdaptedTasks:
        return adapt_tasks(self.schema, self.estimate, novel)

    def subsample(self, fraction: float, random: np.random.Generator) -> Design:
        """A ``fraction`` of every task's rows."""
        tasks = self.design.tasks
        return self.design.rows(random_places(tasks, random) < np.ceil(fraction * self.schema.sizes)[tasks])

    @property
    def settled_spec(self) -> SpatsSpec:
        """For a refit. The tuning stays as chosen, since choosing again each time would be slow."""
        settings = self.estimate.findings.settings
        chosen = {"sparsity": settings.sparsity, "clusters": settings.clusters, "lam_common": settings.lam_common}
        fixed: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
        return replace(self.spec.on_one_thread, lam=self.solved.lam, **fixed)

    def found_in(self, design: Design) -> list[Any]:
        """The related pairs of tasks."""
        again = self.of(design, self.settled_spec)
        return list(zip(*again.findings.relations.pairs(), strict=True))

    def to_save(self, rows: bool) -> Self:
        if self.estimate.expansion is not None and not rows:
            raise OptionError(NEEDS_ROWS)
        return replace(super().to_save(rows), estimate=replace(self.estimate, findings=self.findings))
