"""What a fit says of several groupings, a noise formula and a serial correlation."""

from itertools import combinations
from typing import Any

import numpy as np

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import share
from metareg.design.readable import readable_random
from metareg.design.schema import Schema
from metareg.design.syntax import quote
from metareg.mixed.model import MixedModel
from metareg.models.mixed.components import noise_table, rho_figures
from metareg.models.omitted import Omitted
from metareg.report import charts
from metareg.report.summary import Block, Chart
from metareg.report.wording import advised


def grouping_facts(model: MixedModel, schema: Schema) -> list[tuple[str, str]]:
    if not schema.others:
        return [("ICC", number(model.icc))]
    names = [clip(each.name, 30) for each in schema.groupings]
    sizes = [f"{name} ({count(each.count, 'level')})" for name, each in zip(names, schema.groupings, strict=True)]
    shares = [f"{name} {number(each.icc)}" for name, each in zip(names, model.components, strict=True)]
    return [("Groupings", f"{listing(sizes, 10)}: {relations(schema)}"), ("ICC", ", ".join(shares))]


def relations(schema: Schema) -> str:
    """How each pair of groupings stands."""
    names, pairs = [clip(each.name, 30) for each in schema.groupings], []
    for a, b in combinations(range(len(names)), 2):
        a, b = (b, a) if (b, a) in schema.nesting else (a, b)
        pairs.append(f"{names[a]} is {'nested in' if (a, b) in schema.nesting else 'crossed with'} {names[b]}")
    return "; ".join(pairs)


def shares_chart(model: MixedModel, schema: Schema) -> list[Block]:
    if not schema.others:
        return []
    names, shares = [each.name for each in schema.groupings], [each.icc for each in model.components]

    def draw(axes: Any) -> None:
        bars = axes.barh(np.arange(len(names) + 1), [*shares, 1 - sum(shares)], color=charts.BLUE)
        axes.bar_label(bars, [share(bar.get_width()) for bar in bars], padding=3)
        charts.name_rows([*names, "Residual"], axes)
        axes.set(xlim=(0, 1.1), xticks=np.linspace(0, 1, 5), xlabel="Share of the unexplained variance")

    scale = "" if model.family.linear else f", on the {model.family.link_name} scale"
    caption = f"Where the variance lies that the predictors leave{scale}."
    return [Chart("shares", caption, draw, charts.height(len(names) + 1))]


def noise_facts(model: MixedModel, schema: Schema) -> list[tuple[str, str]]:
    """Their limits are Wald's, which cost nothing."""
    facts, table = [], noise_table(schema, model)
    if table is not None and schema.recipe.noise is not None:
        ratios, parts = np.exp(table[["estimate", "lower", "upper"]].to_numpy()[1:]), []
        for column, (ratio, lower, upper) in zip(readable_random(schema.recipe.noise)[1:], ratios, strict=True):
            step = "for" if column.detail else "for each unit of"
            limits = f"95% limits {number(lower, 4)} to {number(upper, 4)}"
            parts.append(f"{number(ratio, 4)} times as large {step} {column.label} ({limits})")
        facts.append(("Noise", f"the residual SD is {'; '.join(parts)}. The SD above is a typical row's"))
    if schema.roles.serial is not None and schema.noise is not None:
        best, half = model.noise[-1], 1.96 * np.linalg.norm(model.noise_root[-1])
        rho, lower, upper = rho_figures(schema, best, best - half, best + half)
        gap, unit = "1 day" if schema.noise.dates else "1", schema.noise.unit
        text = f"a task's errors correlate {_rho(rho)} at a gap of {gap} in {clip(schema.roles.serial, 30)}"
        text += f" (95% limits {_rho(lower)} to {_rho(upper)})"
        facts.append(
            ("Serial", text + ("" if unit == 1 else f", and {_rho(rho**unit)} at the usual gap of {number(unit)}"))
        )
    return facts


def _rho(value: float) -> str:
    """With the digits that tell it from 1."""
    return number(value, int(np.clip(1 - np.floor(np.log10(max(1 - abs(value), 1e-9))), 2, 9)))


def omitted_sentence(omitted: Omitted | None, found: bool = True) -> str:
    """For a headline."""
    if omitted is None:
        return ""
    which = "a grouping" if omitted.column is None else f"the grouping by {clip(omitted.column, 30)}"
    return f"{'These' if found else 'Any'} findings may be false, because the model leaves out {which}: see the notes."


def omitted_notes(omitted: Omitted | None) -> list[str]:
    if omitted is None:
        return []
    variance = "variance between tasks" if omitted.holds_tasks else "residual variance"
    if omitted.traits:
        text = (
            f"The values of {listing(omitted.traits, 3)} repeat together, as if the rows came from "
            f"{omitted.n_levels:,} individuals, and {share(omitted.share)} of the {variance} lies between those."
        )
    else:
        text = (
            f"The unused column {clip(omitted.column, 30)} has {omitted.n_levels:,} labels, and {share(omitted.share)} "
            f"of the {variance} lies between them."
        )
    text += " The model counts their rows as independent, so a predictor that differs between them can seem to matter."
    if omitted.column is None:
        return [advised(text, "Add (1 | id) to the formula, where id is a column that names the individual.")]
    return [advised(text, f"Add (1 | {clip(quote(omitted.column), 40)}) to the formula of fit_meta or fit_mixed.")]
