"""A design as a plain frame, for refitting on subsets of its rows without losing a factor's levels."""

from dataclasses import dataclass

import pandas as pd

from metareg._types import Ints
from metareg.design.schema import Design


@dataclass(frozen=True)
class Flat:
    """``frame`` has the columns y, task, weight, perhaps fold, and then x0, x1, ... in the design's order."""

    frame: pd.DataFrame
    formula: str
    roles: dict[str, str]
    """The options that name its columns."""

    @staticmethod
    def names(index: Ints) -> tuple[str, ...]:
        return tuple(f"x{j}" for j in index)

    @staticmethod
    def positions(names: list[str]) -> list[int]:
        return [int(name[1:]) for name in names]


def flatten(design: Design) -> Flat:
    columns = {"y": design.y, "task": design.tasks, "weight": design.weights}
    roles = {"weights": "weight"}
    if design.folds is not None:
        columns["fold"], roles["folds"] = design.folds, "fold"
    predictors = pd.DataFrame(design.X, copy=False).add_prefix("x")
    formula = "y ~ . - 1" if design.schema.intercept == "none" else "y ~ ."
    return Flat(pd.concat([pd.DataFrame(columns), predictors], axis=1), formula, roles)
