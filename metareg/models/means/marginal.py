"""Marginal means, trends and contrasts: each is a weighted sum of a fit's coefficients, on the link's scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.errors import OptionError
from metareg.inference.means.adjust import adjusted
from metareg.inference.refit import t_quantile
from metareg.models.fitted import Fitted
from metareg.models.means.grid import Grid, Variables

# Why a figure is NaN. The first three take the estimate too.
ABSORBED = "absorbed by the tasks' intercepts"
NOT_ESTIMABLE = "not estimable"
NOT_SELECTED = "not selected"
SEPARATED = "no finite estimate"
NO_ERROR = "no standard error"
FIGURES = ("estimate", "std_error", "df", "lower", "upper", "statistic", "p_value", "reason")


@dataclass(frozen=True, eq=False)
class Comparison:
    """How some estimates were set against each other."""

    of: "Marginal"
    kind: str
    adjust: str
    balanced: bool
    """Whether every contrast's weights sum to 0, which makes it a ratio on the response's scale."""
    across: bool
    """Whether the contrasts of all groups are adjusted as one family."""


@dataclass(frozen=True, eq=False)
class Marginal:
    """A sum for each of the ``cells``, whose columns are the ``terms`` and then those of ``by``."""

    fit: Fitted
    grid: Grid
    cells: pd.DataFrame
    terms: tuple[str, ...]
    by: tuple[str, ...]
    weights: Floats
    """On the intercept and the grid's columns."""
    offset: Floats
    level: float
    on_link: bool
    slope_of: str | None = None
    comparison: Comparison | None = None

    @property
    def is_transformed(self) -> bool:
        """Whether it is shown as a mean of the response or as a ratio, where the link's scale is another."""
        balanced = self.comparison is None or self.comparison.balanced
        return balanced and not self.on_link and not self.fit.family.linear

    @lazy
    def groups(self) -> list[Ints]:
        """The rows of each combination of ``by``."""
        codes = self.cells.groupby(list(self.by), sort=False, observed=True).ngroup() if self.by else None
        return [np.arange(len(self.cells))] if codes is None else [np.flatnonzero(codes == g) for g in codes.unique()]

    @property
    def families(self) -> list[Ints]:
        """The rows that are adjusted together."""
        return [np.arange(len(self.cells))] if self.comparison and self.comparison.across else self.groups

    def _on(self, index: Ints) -> Floats:
        return self.weights[:, np.append(0, 1 + np.searchsorted(self.grid.columns, index))]

    def _reads(self, columns: Bools, weights: Floats) -> Bools:
        sizes = np.abs(weights) / np.append(1.0, self.fit.spread.sd[self.grid.columns])
        return (sizes[:, np.append(False, columns)] > 1e-7 * sizes.max(axis=1, keepdims=True)).any(axis=1)

    @lazy
    def reasons(self) -> np.ndarray:
        """For each sum, why a figure of it is NaN; empty if none is."""
        fit, columns, own = self.fit, self.grid.columns, self._on(self.fit.common[0])
        coefficients, in_support = fit.coefficients, np.isin(columns, fit.common[0])
        absorbed = (fit.spread.constant & ~fit.spread.flat)[columns] & fit.schema.intercept.by_task
        # The tasks' own values of such a column are in their intercepts, so means that all agree on it lose nothing.
        held = self.weights[:, 0].all() & (np.ptp(self.weights, axis=0) == 0)
        departures = np.where(held, 0, self.weights - self.weights[:, :1] * np.append(0, fit.spread.mean[columns]))
        departures[:, 0] = self.weights[:, 0]
        is_level = np.abs(self.weights[:, 0]) > 1e-9
        tests = {
            ABSORBED: self._reads(absorbed, departures),
            NOT_ESTIMABLE: coefficients.null.spoils(own) | fit.null_space.spoils(self._on(fit.unpenalised_columns)),
            NOT_SELECTED: ~is_level & ~self._reads(in_support, self.weights) & self._reads(~in_support, self.weights),
            SEPARATED: coefficients.rests_on(own, coefficients.separated),
            NO_ERROR: np.isnan(coefficients.roots(own)).any(axis=1),
        }
        return np.select(list(tests.values()), list(tests), "")

    @lazy
    def on_the_link(self) -> pd.DataFrame:
        coefficients, own = self.fit.coefficients, self._on(self.fit.common[0])
        lost = np.isin(self.reasons, [ABSORBED, NOT_ESTIMABLE, NOT_SELECTED])
        estimate = np.where(lost, np.nan, own @ coefficients.estimate + self.offset)
        roots = np.where((self.reasons != "")[:, None], np.nan, coefficients.roots(own))
        error = np.where(self.reasons != "", np.nan, np.linalg.norm(roots, axis=1))
        df = np.where(error > 0, coefficients.df(own), np.nan)
        multiples, tests = t_quantile((1 + self.level) / 2, df), {}
        if self.comparison is not None:
            t, p = estimate / np.where(error > 0, error, np.nan), np.empty(len(df))
            for at in self.families:
                p[at], multiples[at] = adjusted(t[at], df[at], roots[at], self.comparison.adjust, self.level)
            tests = {"statistic": t, "p_value": p}
        limits = {"lower": estimate - multiples * error, "upper": estimate + multiples * error}
        return pd.DataFrame({"estimate": estimate, "std_error": error, "df": df, **limits, **tests})

    @lazy
    def figures(self) -> pd.DataFrame:
        """Transformed last, with errors by the delta method. Tests stay on the link's scale."""
        table = self.on_the_link
        if not self.is_transformed:
            return table
        back = self.fit.family.inverse if self.comparison is None else np.exp
        with np.errstate(over="ignore", invalid="ignore"):
            ends = {name: back(table[name].to_numpy()) for name in ("estimate", "lower", "upper")}
            link, step = table["estimate"].to_numpy(), 1e-5
            return table.assign(
                **ends, std_error=table["std_error"] * (back(link + step) - back(link - step)) / (2 * step)
            )

    def tidy(self) -> pd.DataFrame:
        cells = self.cells.rename(columns={name: f"{name}_" for name in FIGURES})
        table = pd.concat([cells, self.figures], axis=1)
        return table.assign(reason=self.reasons) if (self.reasons != "").any() else table


def _settings(variables: Variables, at: Any) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise OptionError('at must map predictors to values, as in at={"age": [8, 14]}.')
    return {name: values for given, values in (at or {}).items() for name in variables.named("at", given)}


def marginal_means(fit: Fitted, term: Any, by: Any, at: Any, level: float, on_link: bool) -> Marginal:
    fit.coefficients  # noqa: B018  (a fit without them says so first)
    variables = Variables.of(fit)
    terms, groups = variables.named("term", term), variables.named("by", by)
    for name in set(terms) & set(groups):
        raise OptionError(f"{clip(name)} cannot be both the term and in by.")
    return _on_grid(fit, variables, terms, groups, _settings(variables, at), level, on_link)


def marginal_trends(fit: Fitted, variable: Any, by: Any, at: Any, level: float) -> Marginal:
    """The cells of ``by`` are the ones to be compared, so they count as the terms."""
    fit.coefficients  # noqa: B018
    variables = Variables.of(fit)
    names = variables.named("variable", variable)
    if len(names) != 1 or not variables.is_number(names[0]):
        raise OptionError(
            f"trends takes one predictor that is a number, and {clip(variable)} is not. means() compares levels."
        )
    return _on_grid(fit, variables, variables.named("by", by), [], _settings(variables, at), level, True, names[0])


def _on_grid(
    fit: Fitted,
    variables: Variables,
    terms: Sequence[str],
    by: Sequence[str],
    at: Mapping[str, Any],
    level: float,
    on_link: bool,
    slope_of: str | None = None,
) -> Marginal:
    grid = Grid.of(fit, variables, [*terms, *by], at, slope_of or "")
    return Marginal(fit, grid, grid.cells, tuple(terms), tuple(by), *grid.weights(slope_of), level, on_link, slope_of)


def regrouped(found: Marginal, by: Sequence[str]) -> Marginal:
    """With other columns as ``by``."""
    return replace(found, terms=tuple(name for name in found.cells if name not in by), by=tuple(by))
