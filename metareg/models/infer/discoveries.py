"""The tests of one response or many, held to one false discovery rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Floats
from metareg.design.schema import Schema
from metareg.inference.refit import t_quantile
from metareg.models.infer.predictors import Tests


@dataclass(frozen=True, eq=False)
class Discoveries:
    """``responses`` names the ``tests`` of a network, whose ``schema`` is its first response's; else it is None."""

    schema: Schema
    tests: list[Tests]
    responses: list[Any] | None
    errors: str
    level: float
    fdr: float
    named: bool
    """Whether only some predictors were asked about."""

    @lazy
    def table(self) -> pd.DataFrame:
        """With Benjamini and Hochberg's q-values over the tests that could be made, and both kinds of limits."""
        table = pd.concat([each.table for each in self.tests], ignore_index=True)
        if self.responses is not None:
            table["response"] = pd.Index(self.responses).repeat([len(each.table) for each in self.tests])
        q, sample_q = _q_values(table["p_value"]), _q_values(table["sample_p_value"])
        table = table.assign(
            q_value=q, discovery=q <= self.fdr, sample_q_value=sample_q, sample_discovery=sample_q <= self.fdr
        )
        estimate, error, df = table[["estimate", "std_error", "df"]].to_numpy().T
        half = error * t_quantile((1 + self.level) / 2, df)
        adjusted = error * t_quantile((1 + adjusted_level(table, self.fdr)) / 2, np.where(q <= self.fdr, df, np.nan))
        sample_half = table["sample_std_error"] * t_quantile((1 + self.level) / 2, table["sample_df"].to_numpy())
        return table.assign(
            sample_lower=table["sample_estimate"] - sample_half,
            sample_upper=table["sample_estimate"] + sample_half,
            lower=estimate - half,
            upper=estimate + half,
            lower_adjusted=estimate - adjusted,
            upper_adjusted=estimate + adjusted,
        )

    @property
    def doubts(self) -> dict[str, list[Any]]:
        """Each kind with the terms concerned, or in a network with the responses."""
        if self.responses is None:
            return self.tests[0].doubts
        doubts: dict[str, list[Any]] = {}
        for response, each in zip(self.responses, self.tests, strict=True):
            for kind in each.doubts:
                doubts.setdefault(kind, []).append(response)
        return doubts


def _q_values(p_values: pd.Series) -> Floats:
    from statsmodels.stats.multitest import multipletests

    tested, q = p_values.notna().to_numpy(), np.full(len(p_values), np.nan)
    if tested.any():
        q[tested] = multipletests(p_values[tested], method="fdr_bh")[1]
    return q


def adjusted_level(table: pd.DataFrame, fdr: float) -> float:
    """Benjamini and Yekutieli's: the expected share of the discoveries' limits that miss is then at most ``fdr``."""
    return 1 - fdr * int(table["discovery"].sum()) / max(int(table["p_value"].notna().sum()), 1)
