"""What a SPATS fit finds of its tasks, and the tests that decide what may be said of them."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Ints
from metareg.inference.relations.differences import (
    LEVEL,
    NEGLIGIBLE,
    Differences,
    Strengths,
    comparable,
    compare_slopes,
)
from metareg.inference.relations.links import Relations, link_p_values
from metareg.models.fitted import Solved
from metareg.solvers.spats.problem import SpatsProblem
from metareg.solvers.spats.rows import Rows
from metareg.tuning.spats import SpatsTuning


@dataclass(frozen=True)
class Settings:
    """What was solved, apart from λ. A member is None where the structure has no use for it."""

    structure: tuple[str, ...]
    sparsity: float | tuple[float, ...] | None
    clusters: int | None
    lam_common: float | None
    lam_tuned: bool
    candidates: tuple[float, ...]
    """The sparsities or numbers of clusters that were compared."""


@dataclass(frozen=True)
class Findings:
    """All that is needed to say how the tasks relate. Until they are ``tested``, no relation is confirmed."""

    solved: Solved
    settings: Settings
    relations: Relations
    tuning: SpatsTuning | None
    differences: Differences | None = None
    tested: bool = False

    @property
    def strengths(self) -> Strengths | None:
        return None if self.differences is None else self.differences.strengths

    @property
    def differ(self) -> bool | None:
        """Whether the data show that the tasks' slopes differ. None if nothing could have shown it."""
        common = self.settings.lam_common is not None  # without one, tasks that are the same are related
        if (common and self.relations.confirmed.any()) or self.strengths is not None:
            return True
        if self.differences is not None:
            return self.differences.p_value <= LEVEL
        if self.tuning is not None and self.settings.lam_tuned and common:
            return self.tuning.gain > 2 * self.tuning.gain_error
        return None

    @property
    def share_one_model(self) -> bool:
        """Whether no difference is found, and the data also rule out any that would matter."""
        return not self.differ and self.differences is not None and self.differences.upper <= NEGLIGIBLE

    @property
    def outliers(self) -> Ints | None:
        """None unless the structure looks for them."""
        if "outlier" not in self.settings.structure:
            return None
        found = self.relations.outliers(self.settings.lam_common is not None)
        return found[:0] if self.differ is False else found


def with_tests(findings: Findings, problem: SpatsProblem, seed: int, observed: Rows | None = None) -> Findings:
    """``observed`` are the binary or count rows, where the problem's own hold their working response."""
    found, ridge = findings.relations, findings.settings.lam_common or np.inf
    loss = problem.loss if problem.rows.family.linear else problem.common(ridge).loss
    p_values = link_p_values(found, loss, findings.solved.lam, ridge, seed)
    loss.release()
    common = findings.settings.lam_common is not None
    differences = None
    if comparable(problem.rows):
        differences = compare_slopes(observed or problem.rows, float(p_values.min()) if common else None)
    if common and differences is not None:  # departures can be related only if there are some
        p_values = np.where((p_values <= LEVEL) & (differences.p_value > LEVEL), differences.p_value, p_values)
    strengths = None if differences is None else differences.strengths
    if common and strengths is not None and not strengths.two_camps:
        # Any two tasks on one side of the mean strength depart together. A relation must be more than that.
        p_values = np.maximum(p_values, strengths.p_value)
    return replace(findings, relations=replace(found, p_values=p_values), differences=differences, tested=True)
