"""Fits side by side. A fit is read through its public members alone, so that every model can take part."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import listing, number
from metareg.families import get_family
from metareg.report.paper import Figure, PaperTable, Row

INTERCEPT = "(Intercept)"
NOT_SELECTED = "not selected"
# A shift of less than this share of the limits' width hardly shows in three digits.
_VISIBLE = 0.005
# glance()'s columns, each with its label and format. None is the table's own number of digits.
STATISTICS = {
    "model": ("Model", ""),
    "family": ("Family", ""),
    "n": ("Rows", ",.0f"),
    "n_tasks": ("Tasks", ",.0f"),
    "n_predictors": ("Candidate predictors", ",.0f"),
    "lam": ("Penalty", None),
    "r_squared": ("R-squared", ".3f"),
    "auc": ("AUC", ".3f"),
    "theta": ("Dispersion (theta)", None),
    "icc": ("ICC", ".3f"),
    "loglik": ("Log-likelihood", ",.1f"),
    "aic": ("AIC", ",.1f"),
    "bic": ("BIC", ",.1f"),
}


@dataclass(frozen=True, eq=False)
class Column:
    """What the table shows of one fit."""

    terms: pd.DataFrame
    """``tidy()``, indexed by term."""
    candidates: Sequence[Any]
    random: Mapping[str, float]
    statistics: Mapping[str, Any]
    ratios: bool
    """Whether the estimates and limits are exponentiated."""

    @property
    def scale(self) -> str | None:
        """What the estimates are, where they are not in the response's units."""
        family = self.statistics.get("family", "gaussian")
        if family == "gaussian":
            return None
        ratio = f"{get_family(family).mean_name} ratios"
        return ratio if self.ratios else f"log {ratio}"


def read_column(fit: Any, level: float, exponentiate: bool) -> Column:
    terms = fit.tidy(level).set_index("term")
    candidates = [] if fit.coef is None else list(fit.coef.index)
    statistics = {name: getattr(fit, name, None) for name in ("sigma", "icc", "loglik", "aic", "bic")}
    statistics |= fit.glance().to_dict("records")[0]
    statistics = {name: value for name, value in statistics.items() if not pd.isna(value)}
    if not statistics.get("lam"):  # with no penalty there are no candidates either
        statistics = {name: value for name, value in statistics.items() if name not in ("lam", "n_predictors")}
    if INTERCEPT not in terms.index and getattr(fit, "intercept", None) is not None:
        terms = terms.reindex([INTERCEPT, *terms.index])
        terms.loc[INTERCEPT, "estimate"] = fit.intercept
    ratios = exponentiate and statistics.get("family", "gaussian") != "gaussian"
    if ratios:
        terms = terms.assign(**np.exp(terms.filter(["estimate", "refit", "lower", "upper"])))
    varcorr = getattr(fit, "varcorr", None)
    random = {} if varcorr is None else dict(_random_effects(varcorr))
    if random:  # it is then that of the whitened rows, which no reader of a table would expect
        statistics.pop("r_squared", None)
    return Column(terms, candidates, random, statistics, ratios)


def _random_effects(varcorr: pd.DataFrame) -> Iterator[tuple[str, float]]:
    names = ["intercept" if name == INTERCEPT else name for name in varcorr.index]
    covariance = varcorr.to_numpy()
    for at, name in enumerate(names):
        yield f"SD of {name} between tasks", math.sqrt(covariance[at, at])
    for a, b in itertools.combinations(range(len(names)), 2):
        if covariance[a, b] != 0:  # exactly 0 was fixed, not estimated
            correlation = covariance[a, b] / math.sqrt(covariance[a, a] * covariance[b, b])
            yield f"Correlation of {names[a]} and {names[b]}", correlation


def term_order(columns: Sequence[Column]) -> list[Any]:
    """The terms that any fit has, in the formulas' order, so that a factor's levels stay together."""
    shown = {term for column in columns for term in column.terms.index}
    known = [INTERCEPT, *(term for column in columns for term in (*column.candidates, *column.terms.index))]
    return [term for term in dict.fromkeys(known) if term in shown]


def describe_table(columns: Mapping[str, Column], level: float, digits: int, labels: Mapping[Any, str]) -> PaperTable:
    fits = list(columns.values())

    def figure(value: float) -> str:
        return number(value, digits).replace(",", "")  # a comma parts the limits

    def statistic(value: Any, form: str | None) -> Figure | str:
        if value is None or isinstance(value, str):
            return (value or "").replace("_", " ")
        return Figure(figure(value) if form is None else format(value, form))

    estimates = [
        Row(str(labels.get(term, term)), [_estimate(fit, term, figure) for fit in fits]) for term in term_order(fits)
    ]
    effects = sorted(dict.fromkeys(name for fit in fits for name in fit.random), key=lambda name: name[:2] != "SD")
    random = [Row(name, [statistic(fit.random.get(name), None) for fit in fits]) for name in effects]
    random.append(Row("Residual SD", [statistic(fit.statistics.get("sigma"), None) for fit in fits]))
    statistics = [
        Row(label, [statistic(fit.statistics.get(name), form) for fit in fits])
        for name, (label, form) in STATISTICS.items()
    ]
    parts = [[row for row in part if any(row.cells)] for part in (estimates, random, statistics)]
    return PaperTable(list(columns), parts, list(_notes(columns, level)))


def _estimate(fit: Column, term: Any, figure: Callable[[float], str]) -> Figure | str:
    if term not in fit.terms.index:
        return NOT_SELECTED if term in fit.candidates and "lam" in fit.statistics else ""
    row = fit.terms.loc[term]
    if pd.isna(row["estimate"]):
        return ""
    limits = "" if pd.isna(row["lower"]) else f"[{figure(row['lower'])}, {figure(row['upper'])}]"
    unclear = row.get("unclear")
    return Figure(figure(row["estimate"]) + ("?" if pd.notna(unclear) and unclear else ""), limits)


def _notes(columns: Mapping[str, Column], level: float) -> Iterator[str]:
    def those(test: Callable[[Column], Any]) -> str:
        return listing([name for name, fit in columns.items() if test(fit)], len(columns))

    def limited(fit: Column) -> bool:
        return bool(fit.terms["lower"].notna().any())

    def selected(fit: Column) -> bool:
        return "refit" in fit.terms and limited(fit) and any(term not in fit.terms.index for term in fit.candidates)

    def shrunk(fit: Column) -> bool:
        if "refit" not in fit.terms:
            return False
        gap = (fit.terms.refit - fit.terms.estimate).abs()
        return bool((gap > _VISIBLE * (fit.terms.upper - fit.terms.lower)).any())

    if those(limited):
        yield f"In brackets: {100 * level:g}% limits."
    if names := those(selected):
        yield f"For {names}, the limits do not allow for the selection of the predictors."
    if names := those(shrunk):
        yield f"For {names}, the estimates are shrunk, and the limits are centred on an unpenalised refit."
    if those(lambda fit: "unclear" in fit.terms and fit.terms.unclear.dropna().any()):
        yield "A ? marks an effect that the tasks do not establish as common to them."
    for scale in dict.fromkeys(fit.scale for fit in columns.values() if fit.scale):
        names = listing([name for name, fit in columns.items() if fit.scale == scale], len(columns))
        yield f"For {names}, the effects are {scale}."
    if those(lambda fit: fit.ratios and fit.random):
        yield "The random effects are not exponentiated."
    if names := those(lambda fit: fit.statistics.get("reml")):
        yield f"For {names}, the likelihood is restricted (REML): it compares only fits with the same fixed terms."
    likelihoods = [fit.statistics for fit in columns.values() if "aic" in fit.statistics]
    if len({fit["n"] for fit in likelihoods}) > 1:
        yield "The fits use different rows, so their likelihoods, AIC and BIC cannot be compared."
    elif len({fit.get("family", "gaussian") == "gaussian" for fit in likelihoods}) > 1:
        yield "A Gaussian fit's likelihood, AIC and BIC cannot be compared with those of a binary or count fit."
    elif len(likelihoods) > 1:
        yield "Likelihoods, AIC and BIC compare only fits of the same response."
    if names := those(lambda fit: not fit.statistics.get("converged", True)):
        yield f"For {names}, the fit did not converge."
