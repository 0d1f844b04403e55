"""What a comparison of models found."""

from dataclasses import dataclass

import pandas as pd

from metareg._types import Bools, Ints
from metareg.design.schema import Schema
from metareg.studies.contenders import KINDS, Contender

# The share by which a simpler model's error may exceed the lowest, and the model still be recommended.
_NEAR = 0.05


@dataclass(frozen=True)
class Splits:
    """Split s trains on the rows outside ``fold`` s, and scores those inside it that are ``tested``."""

    holdout: str
    shots: int
    seed: int
    fold: Ints
    tested: Bools

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1


@dataclass(frozen=True, eq=False)
class Standings:
    schema: Schema
    splits: Splits
    contenders: dict[str, Contender]
    table: pd.DataFrame
    by_task: pd.DataFrame
    margin: float
    """The standard errors by which a difference is more than noise."""
    failures: dict[str, str]
    hurt: tuple[str, str, Ints] | None
    """A model that shares, one that does not, and the rows of ``by_task`` in which the first is clearly worse."""

    @property
    def tied(self) -> list[str]:
        """The models within noise of the lowest error, the simplest first."""
        close = self.table[self.table["difference"] <= self.margin * self.table["se"]]
        return sorted(close.sort_values("mse").index, key=lambda name: KINDS.index(self.contenders[name].kind))

    @property
    def best(self) -> str:
        """The model to use: the simplest whose error is near the lowest, and within noise of it.

        An erratic model is within noise of anything, so it must also beat every model that is clearly worse.
        """
        mse, tied = self.table["mse"].dropna(), self.tied
        most = min([(1 + _NEAR) * mse.min(), *mse.drop(tied)])
        return next(name for name in tied if mse[name] <= most)
