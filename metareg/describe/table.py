"""Fits side by side. A fit's figures are read through its public members, so that every model can take part."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import listing
from metareg.describe.table_names import Names, group_words
from metareg.design.formula.recipe import INTERCEPT
from metareg.families import get_family
from metareg.models.fitted import Fitted, Model
from metareg.models.sparse import SparseFitted
from metareg.report.paper import Figure, NumberStyle, PaperTable, Row

STARS = (0.05, 0.01, 0.001)
NOT_SELECTED = "not selected"
# A shift of less than this share of the limits' width hardly shows in three digits.
_VISIBLE = 0.005
# glance()'s columns, each with its label and format. None is the table's own number of digits.
STATISTICS = {
    "model": ("Model", ""),
    "family": ("Family", ""),
    "n": ("Rows", ",.0f"),
    "n_trials": ("Trials", ",.0f"),
    "n_events": ("Events", ",.0f"),
    "n_tasks": ("Tasks", ",.0f"),
    "n_predictors": ("Candidate predictors", ",.0f"),
    "lam": ("Penalty", None),
    "r_squared": ("R-squared", ".3f"),
    "r2_marginal": ("Marginal R-squared", ".3f"),
    "r2_conditional": ("Conditional R-squared", ".3f"),
    "auc": ("AUC", ".3f"),
    "theta": ("Dispersion (theta)", None),
    "shape": ("Shape", None),
    "icc": ("ICC", ".3f"),
    "loglik": ("Log-likelihood", ",.1f"),
    "aic": ("AIC", ",.1f"),
    "bic": ("BIC", ",.1f"),
}


@dataclass(frozen=True)
class Look:
    """What the user asked to see."""

    level: float
    style: NumberStyle
    labels: Mapping[Any, str]
    limits: bool
    std_errors: bool
    p_values: bool
    stars: bool


@dataclass(frozen=True)
class Spread:
    """The SD of one random effect, or the correlation of two."""

    group: str
    effects: tuple[str, ...]
    is_task: bool


@dataclass(frozen=True, eq=False)
class Column:
    """What the table shows of one fit."""

    terms: pd.DataFrame
    """``tidy()``, indexed by term."""
    candidates: Sequence[Any]
    random: Mapping[Spread, float]
    groups: Mapping[str, int]
    """Each grouping's number of levels, the task first."""
    names: Names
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


def read_column(fit: Any, model: Model, level: float, exponentiate: bool) -> Column:
    terms, task = fit.tidy(level).set_index("term"), model.schema.roles.task
    if isinstance(model, SparseFitted) and "refit" in terms and len(model.schema.keep) == len(model.schema.names):
        terms["p_value"] = model.refit.p_values  # with nothing selected, they hold
    candidates = [] if fit.coef is None else list(fit.coef.index)
    statistics = {name: getattr(fit, name, None) for name in ("sigma", "loglik", "aic", "bic")}
    statistics |= fit.glance().to_dict("records")[0] | _events(model)
    statistics = {name: value for name, value in statistics.items() if not pd.isna(value)}
    if not statistics.get("lam"):  # with no penalty there are no candidates either
        statistics = {name: value for name, value in statistics.items() if name not in ("lam", "n_predictors")}
    if INTERCEPT not in terms.index and getattr(fit, "intercept", None) is not None:
        terms = terms.reindex([INTERCEPT, *terms.index])
        terms.loc[INTERCEPT, "estimate"] = fit.intercept
    ratios = exponentiate and statistics.get("family", "gaussian") != "gaussian"
    if ratios:
        terms = terms.assign(**np.exp(terms.filter(["estimate", "refit", "lower", "upper"])))
    part, schema, random = getattr(model, "random", None), model.schema, {}
    if part is not None:
        random = dict(_random_effects(task, fit.varcorr, True))
        for k, levels in enumerate(schema.others, 1):
            names = list(part.about(k, schema).names)
            covariance = pd.DataFrame(part.about(k, schema).covariance, names, names)
            random |= _random_effects(levels.name, covariance, False)
        statistics["icc"] = sum(each.icc for each in part.model.components)
        if (noise := getattr(fit, "noise_coef", None)) is not None:
            statistics["noise"] = np.exp(noise[1:]).to_dict()
    if random:  # it is then that of the whitened rows, which no reader of a table would expect
        statistics.pop("r_squared", None)
    groups: dict[str, Any] = {task: statistics["n_tasks"]} if "n_tasks" in statistics else {}
    groups |= {levels.name: levels.count for levels in schema.others if groups}
    return Column(terms, candidates, random, groups, Names.of(model.schema, list(terms.index)), statistics, ratios)


def _events(model: Model) -> dict[str, Any]:
    """The successes or the sum of the counts, where the fit has its rows."""
    if not isinstance(model, Fitted) or model.table is None or not model.family.discrete:
        return {}
    design, schema = model.design, model.schema
    return {"n_events": design.y @ design.counts} | ({"n_trials": design.counts.sum()} if schema.has_trials else {})


def _random_effects(group: str, varcorr: pd.DataFrame, is_task: bool) -> Iterator[tuple[Spread, float]]:
    names, covariance = list(varcorr.index), varcorr.to_numpy()
    for at, name in enumerate(names):
        yield Spread(group, (name,), is_task), math.sqrt(covariance[at, at])
    for a, b in itertools.combinations(range(len(names)), 2):
        if covariance[a, b] != 0:  # exactly 0 was fixed, not estimated
            correlation = covariance[a, b] / math.sqrt(covariance[a, a] * covariance[b, b])
            yield Spread(group, (names[a], names[b]), is_task), correlation


def term_order(columns: Sequence[Column]) -> list[Any]:
    """The terms that any fit has, in the formulas' order, so that a factor's levels stay together."""
    shown = {term for column in columns for term in column.terms.index}
    known = [INTERCEPT, *(term for column in columns for term in (*column.candidates, *column.terms.index))]
    return [term for term in dict.fromkeys(known) if term in shown]


def describe_table(columns: Mapping[str, Column], look: Look) -> PaperTable:
    fits = list(columns.values())

    def statistic(value: Any, form: str | None = None) -> Figure | str:
        if value is None or isinstance(value, str):
            return (value or "").replace("_", " ")
        return Figure(look.style.figure(value) if form is None else format(value, form))

    terms = term_order(fits)
    words = [next((f for f in fits if t in f.terms.index), fits[0]).names.words(t, look.labels) for t in terms]
    estimates = []
    for term, label in zip(terms, words, strict=True):
        key = str(look.labels.get(term, term))  # which tells a level's own mean from its difference, in two fits
        estimates.append(Row(key if words.count(label) > 1 else label, [_estimate(f, term, look) for f in fits], key))
    groups = list(dict.fromkeys(group for fit in fits for group in fit.groups))
    owners = {spread: fit for fit in reversed(fits) for spread in fit.random}
    spreads = list(dict.fromkeys(spread for fit in fits for spread in fit.random))
    random = []
    for spread in sorted(spreads, key=lambda each: (groups.index(each.group), len(each.effects))):
        label, key = _spread_names(spread, owners[spread].names, look.labels)
        random.append(Row(label, [statistic(fit.random.get(spread)) for fit in fits], key))
    random.append(Row("Residual SD", [statistic(fit.statistics.get("sigma")) for fit in fits]))
    for name, owner in {name: fit for fit in fits for name in fit.statistics.get("noise", ())}.items():
        cells = [statistic(fit.statistics.get("noise", {}).get(name)) for fit in fits]
        random.append(Row(f"Residual SD ratio: {owner.names.words(name, look.labels)}", cells))
    random.append(Row("Serial correlation", [statistic(fit.statistics.get("rho")) for fit in fits]))
    statistics = []
    for name, (label, form) in STATISTICS.items():
        if name != "n_tasks":
            statistics.append(Row(label, [statistic(fit.statistics.get(name), form) for fit in fits]))
            continue
        for group in groups:
            own = group_words(group, look.labels)
            is_task = any(next(iter(fit.groups), None) == group for fit in fits)
            cells = [statistic(fit.groups.get(group), form) for fit in fits]
            statistics.append(Row(label if own == "task" else f"Groups ({own})", cells, label if is_task else None))
    parts = [[row for row in part if any(row.cells)] for part in (estimates, random, statistics)]
    return PaperTable(list(columns), parts, [*_legend(fits, look), *_notes(columns, look)])


def _spread_names(spread: Spread, names: Names, labels: Mapping[Any, str]) -> tuple[str, str]:
    """For the reader, and for programs."""

    def spell(effects: Sequence[str], where: str) -> str:
        effects = ["intercept" if name == INTERCEPT else name for name in effects]
        if len(effects) == 2:
            return f"Correlation of {effects[0]} and {effects[1]}" + ("" if where == "task" else f" ({where})")
        return f"SD of {effects[0]}" + (" between tasks" if where == "task" else f" ({where})")

    label = spell([names.words(name, labels) for name in spread.effects], group_words(spread.group, labels))
    return label, spell(spread.effects, "task" if spread.is_task else spread.group)


def _estimate(fit: Column, term: Any, look: Look) -> Figure | str:
    if term not in fit.terms.index:
        return NOT_SELECTED if term in fit.candidates and "lam" in fit.statistics else ""
    row, style = fit.terms.loc[term], look.style
    if pd.isna(row["estimate"]):
        return ""
    unclear, p, below = row.get("unclear"), row.get("p_value", np.nan), []
    # A ratio's error is by the delta method, so that it is on the scale of the figure above it.
    error = row["std_error"] * (row.get("refit", row["estimate"]) if fit.ratios else 1)
    if look.std_errors:
        below.append("" if pd.isna(error) else f"({style.figure(error)})")
    if look.limits:
        below.append(style.limits(row["lower"], row["upper"]))
    if look.p_values:
        text = style.p_value(p)
        below.append(text and (f"p {text[0]} {text[1:]}" if text[0] in "<>" else f"p = {text}"))
    marks = "*" * sum(look.stars and p < size for size in STARS) + ("?" if pd.notna(unclear) and unclear else "")
    return Figure(style.figure(row["estimate"]) + marks, tuple(below))


def _legend(fits: Sequence[Column], look: Look) -> Iterator[str]:
    if look.std_errors and any(fit.terms["std_error"].notna().any() for fit in fits):
        delta = ", for ratios by the delta method" if any(fit.ratios for fit in fits) else ""
        yield f"In parentheses: standard errors{delta}."
    if look.limits and any(fit.terms["lower"].notna().any() for fit in fits):
        yield f"In brackets: {100 * look.level:g}% limits."
    if (look.stars or look.p_values) and any("p_value" in fit.terms for fit in fits):
        stars = ", ".join(f"{'*' * (at + 1)} p < {size:g}" for at, size in enumerate(STARS))
        yield f"{stars}. " * look.stars + "P-values are not adjusted for the number of terms."
    references = {
        f"{level} for {fit.names.words(factor, look.labels)}": None
        for fit in fits
        for factor, level in fit.names.references.items()
    }
    if references:
        rest = ", each with any levels that were not selected" if any(map(_selected, fits)) else ""
        yield f"Reference level{'s' * (len(references) > 1)}: {listing(references, 12)}{rest}."


def _selected(fit: Column) -> bool:
    return "refit" in fit.terms and any(term not in fit.terms.index for term in fit.candidates)


def _notes(columns: Mapping[str, Column], look: Look) -> Iterator[str]:
    def those(test: Callable[[Column], Any]) -> str:
        return listing([name for name, fit in columns.items() if test(fit)], len(columns))

    def selected(fit: Column) -> bool:
        return _selected(fit) and bool(fit.terms["lower"].notna().any())

    def shrunk(fit: Column) -> bool:
        if "refit" not in fit.terms:
            return False
        gap = (fit.terms.refit - fit.terms.estimate).abs()
        return bool((gap > _VISIBLE * (fit.terms.upper - fit.terms.lower)).any())

    if (look.stars or look.p_values) and (names := those(lambda fit: "p_value" not in fit.terms)):
        yield f"For {names}, there are no p-values: they would not allow for the selection or the shrinkage."
    if names := those(selected):
        figures = "errors and limits" if look.std_errors else "limits"
        yield f"For {names}, the {figures} do not allow for the selection of the predictors."
    if names := those(shrunk):
        yield f"For {names}, the estimates are shrunk, and the limits are centred on an unpenalised refit."
    if those(lambda fit: "unclear" in fit.terms and fit.terms.unclear.dropna().any()):
        yield "A ? marks an effect that the tasks do not establish as common to them."
    for scale in dict.fromkeys(fit.scale for fit in columns.values() if fit.scale):
        names = listing([name for name, fit in columns.items() if fit.scale == scale], len(columns))
        yield f"For {names}, the effects are {scale}."
    if names := those(lambda fit: len(fit.groups) > 1):
        yield f"For {names}, the ICC is the share of all the groupings together."
    if those(lambda fit: fit.ratios and fit.random):
        yield "The random effects are not exponentiated."
    if names := those(lambda fit: fit.statistics.get("reml")):
        yield f"For {names}, the likelihood is restricted (REML): it compares only fits with the same fixed terms."
    likelihoods = [fit.statistics for fit in columns.values() if "aic" in fit.statistics]
    if len({fit["n"] for fit in likelihoods}) > 1:
        yield "The fits use different rows, so their likelihoods, AIC and BIC cannot be compared."
    elif len({fit.get("family", "gaussian") == "gaussian" for fit in likelihoods}) > 1:
        yield "A Gaussian fit's likelihood, AIC and BIC cannot be compared with those of a binary, count or gamma fit."
    elif len(likelihoods) > 1:
        yield "Likelihoods, AIC and BIC compare only fits of the same response."
    if names := those(lambda fit: not fit.statistics.get("converged", True)):
        yield f"For {names}, the fit did not converge."
