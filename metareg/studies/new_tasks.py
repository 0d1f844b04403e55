"""The held-out tasks of one of ``compare``'s splits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.schema import Schema


@dataclass(frozen=True, eq=False)
class NewTasks:
    """Rows of the whole ``design``. Each new task is ``seen`` through as many as the others, which may be none."""

    design: Design
    training: Bools
    schema: Schema
    """The training rows'."""
    seen: Ints
    tested: Ints

    @lazy
    def cases(self) -> Cases:
        return self.design.cases_at(self.tested)

    def one_by_one(self, predict: Callable[[NovelRows, Cases], Floats]) -> Floats:
        """The links of the tested rows, where ``predict`` takes one task's seen rows and its tested ones."""
        design, links = self.design, np.empty(len(self.tested))
        seen_by_task = pd.Series(self.seen).groupby(design.tasks[self.seen]).indices
        for task, own in pd.Series(self.tested).groupby(design.tasks[self.tested]).indices.items():
            checkpoint()
            seen = design.as_novel(self.seen[seen_by_task[task]], self.schema)
            links[own] = predict(seen, design.cases_at(self.tested[own]))
        return links
