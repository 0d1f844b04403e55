"""What the selecting models share when their support has a mixed model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from metareg._types import Floats
from metareg.design.arrays import NovelRows
from metareg.errors import OptionError
from metareg.inference.separation import open_limits
from metareg.models.new_task.adapted import Adapted, AdaptedTasks
from metareg.models.sparse import SparseFitted
from metareg.models.with_random import RandomFitted


class SparseMixedFitted(RandomFitted, SparseFitted):
    """It goes before the model's own class, which gives ``mixed`` and the random ``effects``."""

    effects: Any

    @property
    def random_names(self) -> tuple[str, ...]:
        return self.effects.names(self.schema)

    @property
    def random_map(self) -> Floats | None:
        return self.effects.to_data

    def limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        return self.refit.error, *open_limits(self.refit.estimate, self.refit.half_width(level), self.separated)

    def term_figures(self) -> dict[str, Any]:
        variances = dict(zip(self.part.names, self.part.covariance.diagonal(), strict=True))
        task_sd = np.sqrt([variances.get(str(name), np.nan) for name in self.schema.names[self.common[0]]])
        return {"refit": self.refit.estimate, "task_sd": task_sd, "unclear": self.unclear}

    def adapt(self, novel: NovelRows, method: str = "shrink", lam: float | None = None) -> Adapted:
        _require_shrinking(method)
        return self.adapt_by_posterior(novel)

    def adapt_tasks(self, novel: NovelRows, method: str = "shrink", lam: float | None = None) -> AdaptedTasks:
        _require_shrinking(method)
        return super().adapt_tasks(novel)

    def wanted(self, member: str, rows: bool) -> bool:
        return member != "variation" and super().wanted(member, rows)

    def to_save(self, rows: bool) -> Self:
        saved = super().to_save(rows)
        return saved if rows else replace(saved, known=saved.known | {"mixed": self.part.without_rows().model})


def _require_shrinking(method: str) -> None:
    if method != "shrink":
        raise OptionError(
            'method="lasso" is the paper\'s step for a Gaussian fit without random effects. Use "shrink".'
        )
