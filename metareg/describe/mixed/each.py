"""What the mixed models of many responses say of themselves."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import dropped, row_notes, used
from metareg.describe.sections.family import model_name, quoted, ratio_name
from metareg.design.formula.recipe import INTERCEPT
from metareg.models.mixed.each import Screened
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import advised

FDR = 0.05


def describe_screen(screen: Screened, labels: pd.Index, call: Call) -> Summary:
    table, models, schema = screen.tidy(labels, 0.95), screen.glance(labels), screen.schema
    table = table[table["term"] != INTERCEPT]
    found = (table["q_value"] <= FDR).groupby(table["term"], sort=False).agg(["sum", "count"])
    facts = [("Used", used(schema)), ("Dropped", dropped(schema.census, schema.n))]
    if models["n"].nunique() > 1:
        facts = [("Used", f"{models['n'].min():,} to {models['n'].max():,} rows: those that have each response")]
    rows = [[clip(term), f"{hits:,}", f"{tested:,}"] for term, hits, tested in found.itertuples()]
    sections = [
        Section("Terms", [Grid(["", f"q at most {FDR}", "Responses"], rows)] if rows else []),
        Section("Strongest evidence", _strongest(table, screen) if rows else [Text("The formula has no predictor.")]),
        Section("Data", [Facts(facts)]),
    ]
    title = f"{model_name(schema.distribution)} mixed models of {count(len(models), 'response')}"
    return Summary(
        title[0].upper() + title[1:],
        str(call).replace("fit_each(", "fit_each(responses, ", 1)[:-1] + ', model="mixed")',
        _finding(found["sum"], len(models)),
        sections,
        [*urgent_notes(screen, models), *row_notes(schema, screen.source.names), *_singular_note(models)],
        _methods(screen, call, len(models)),
    )


def _finding(hits: pd.Series, n: int) -> str:
    opening, hits = f"At a false discovery rate of {FDR:.0%} for each term,", hits[hits > 0].sort_values()[::-1]
    if not len(hits):
        return f"{opening} no effect is found in {count(n, 'response')}. That does not show that there is none."
    counts = listing([f"{clip(term, 30)} in {found:,}" for term, found in hits.items()])
    return f"{opening} an effect is found for {counts} of the {count(n, 'response')}."


def _strongest(table: pd.DataFrame, screen: Screened) -> list[Block]:
    family, top = screen.schema.distribution, table.nsmallest(REPORTED_ROWS, "p_value")
    rows = [
        [clip(r.response), clip(r.term), *quoted(family, [r.estimate, r.lower, r.upper]), number(r.q_value, 2)]
        for r in top.itertuples()
    ]
    header = ["Response", "Term", (ratio_name(family) or "estimate").capitalize(), "Lower", "Upper", "q"]
    caption = "Limits are 95% and each response's own, so the strongest of many overstate their effects."
    legend = "The p-values of all terms and responses. Without any effect the bars would reach the dashed line."
    chart = Chart("p_values", legend, partial(_draw_p_values, table["p_value"].dropna().to_numpy()))
    return [Grid(header, rows, caption, len(table), left=(0, 1)), chart]


def _draw_p_values(p: Any, axes: Any) -> None:
    axes.hist(p, np.linspace(0, 1, 21), color=charts.BLUE, rwidth=0.9)
    axes.axhline(len(p) / 20, color=charts.INK, linewidth=0.9, linestyle="--")
    axes.set(xlabel="p-value", ylabel="Tests")


def urgent_notes(screen: Screened, models: pd.DataFrame) -> list[str]:
    """What the fit also warns of."""
    notes = [f"Skipped, having no variation to explain: {listing(screen.skipped, 10)}."] if screen.skipped else []
    if len(names := models["response"][models["warned"]]):
        text = f"The p-values may be wrong for {listing(names)}, which vary more than their family allows"
        notes.append(advised(f"{text} or are separated by a predictor.", "each[response] says which, and what to do."))
    if len(names := models["response"][~models["converged"]]):
        notes.append(advised(f"The fit did not converge for {listing(names)}.", "Try fewer random effects."))
    return notes


def _singular_note(models: pd.DataFrame) -> list[str]:
    if not (singular := int(models["singular"].sum())):
        return []
    text = f"For {count(singular, 'response')} a variance is fitted at 0, or a correlation at 1 or -1."
    return [advised(f"{text} That is usual where groups differ little.", "glance() marks them.")]


def _methods(screen: Screened, call: Call, n: int) -> str:
    spec, family = screen.source.spec, screen.schema.distribution
    how = "restricted maximum likelihood" if spec.reml and family.linear else "maximum likelihood"
    tests = "t tests with Satterthwaite's degrees of freedom" if family.linear else "Wald tests"
    if spec.errors == "task":
        tests = "t tests with errors from leaving out one task at a time"
    noise = "" if spec.noise == "common" else f", with the noise level set by {clip(spec.noise)}"
    serial = "" if spec.serial is None else f", with errors correlated over {clip(spec.serial)}"
    return (
        f"For each of {count(n, 'response')} we fitted the {model_name(family)} mixed model {clip(call.formula, 200)} "
        f"by {how}{noise}{serial}. Coefficients have {tests}, and q-values are Benjamini and Hochberg's over the "
        f"responses within each term. The analysis used {call.software}."
    )
