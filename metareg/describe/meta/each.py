"""What a set of fits for many responses says of itself."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing, number
from metareg.describe.meta.methods import error_source, penalty_name, penalty_sentences, rule
from metareg.describe.sections.common import dropped, row_notes, share, used
from metareg.describe.sections.family import model_name, quoted, ratio_name, scale_name, separation_note
from metareg.describe.sections.terms import support_labels
from metareg.design.schema import Schema
from metareg.families import Family
from metareg.models.meta.each import Network
from metareg.models.meta.spec import MetaSpec
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import Worded, advised

_MOST_NODES = 50
_MOST_LINKS = 120
_MOST_REMARKS = 6


def describe_each(each: Network, call: Call) -> Summary:
    spec, models, edges = each.source.spec, each.glance(), each.tidy(0.95)
    edges["kept"] = np.concatenate([part.kept for part in each.parts.values()])
    edges["predictor"] = _readable(each)
    edges = edges.iloc[np.lexsort((-edges["standardized"].abs(), edges["unclear"]))]
    family, selects = spec.distribution, "." not in spec.keep
    facts: list[tuple[str, str]] = [(Worded("lambda", "Penalty (λ)"), _penalty(spec))] if selects else []
    if schema := _schema(each):
        facts[:0] = [("Used", used(schema)), ("Dropped", dropped(schema.census, schema.n))]
    models = models.sort_values("r_squared", ascending=False)
    rows = [
        [clip(row.response), f"{row.n_selected:,}", share(row.r_squared), *([number(row.lam)] if selects else [])]
        for row in models.iloc[:REPORTED_ROWS].itertuples()
    ]
    header = ["", "Predictors", "Explained", *(["Penalty (λ)"] if selects else [])]
    sections = [
        Section("Strongest links", _edge_blocks(edges, spec, family)),
        Section("Responses", [Grid(header, rows, total=len(models), source="glance()")], printed=False),
        Section("Data", [Facts(facts)] if facts else []),
    ]
    kind = "" if spec.distribution.linear else f"{model_name(family)} "
    return Summary(
        f"{'Meta sparse' if selects else 'Pooled'} {kind}regressions of {count(len(models), 'response')}",
        str(call).replace("fit_each(", "fit_each(responses, ", 1),
        _finding(edges, len(models), spec),
        sections,
        _notes(each, models),
        _methods(each, call, kind, selects),
    )


def _readable(each: Network) -> list[str]:
    """Each link's predictor."""
    labels = []
    for part in each.parts.values():
        if part.schema is not None:
            labels += support_labels(part.schema, part.estimate.index)
        elif each.design is not None and part.columns is not None:
            labels += support_labels(each.design.schema, part.columns[:-1])
    return labels


def _schema(each: Network) -> Schema | None:
    """Of the rows that the responses share, or that all used though they were fitted apart."""
    if each.design is not None:
        return each.design.schema
    first, *others = (part.schema for part in each.parts.values())
    return first if first and all(other and other.census == first.census for other in others) else None


def _penalty(spec: MetaSpec) -> str:
    if isinstance(spec.lam, str):
        return f"set for each response, {rule(spec)}"
    return f"{number(spec.lam)}, as given"


def _finding(edges: pd.DataFrame, n_responses: int, spec: MetaSpec) -> str:
    responses = count(n_responses, "response")
    if not len(edges):
        return f"Nothing was selected for {'any of ' if n_responses > 1 else ''}the {responses}."
    selected, clear = edges[~edges["kept"]], int((~edges["unclear"]).sum())
    text = f"No link was selected for the {responses}"
    if len(selected):
        text = f"{count(len(selected), 'link was', 'links were')} selected for {selected['response'].nunique():,} of"
        text += f" {responses}"
    if kept := len(edges) - len(selected):
        text += f", beside {kept:,} always kept"
    if "." in spec.keep:
        text = f"{count(kept, 'link was', 'links were')} fitted for {responses}, with no selection"
    text += f"; {clear:,} of them {'has' if clear == 1 else 'have'} a clear common effect across tasks."
    hubs = selected["predictor"].value_counts().iloc[:3]
    if len(hubs := hubs[hubs > 1]):
        text += f" Selected most often: {listing([f'{clip(name, 30)} ({n})' for name, n in hubs.items()])}."
    return text


def skipped_note(each: Network) -> str:
    return f"Skipped, having no variation to explain: {listing(each.skipped, 10)}."


def _notes(each: Network, models: pd.DataFrame) -> list[str]:
    schemas = [None if each.design is None else each.design.schema, *(part.schema for part in each.parts.values())]
    notes = list(dict.fromkeys(note for schema in schemas if schema for note in row_notes(schema, each.names)))
    notes = [*([skipped_note(each)] if each.skipped else []), *notes[:_MOST_REMARKS]]
    text = "A link says that a predictor helps to predict a response, not that it causes it."
    if len(models) > 1:
        text += " Links are judged within each response, so among many responses a few may look clear by chance."
    notes.append(advised(text, "each[response] gives one fit's diagnostics."))
    if held := [f"{part.predictors[at]} for {name}" for name, part in each.parts.items() for at in part.separated]:
        notes.append(separation_note(held))
    if not models["converged"].all():
        text = f"The solver did not converge for {listing(models['response'][~models['converged']])}."
        notes.append(advised(text, "Use a larger lam or tol."))
    if (each.design is not None or _schema(each) is None) and (apart := each.apart):
        notes.append(f"Fitted on their own, perhaps to other rows: {listing(apart)}.")
    return notes


def _methods(each: Network, call: Call, kind: str, selects: bool) -> str:
    spec, responses = each.source.spec, count(len(each.parts), "response")
    model = f"meta sparse {kind}regression (Wang and Honorio)" if selects else f"pooled {kind}regression"
    sentences = [
        f"For each of {responses} we fitted a {model} on {clip(call.formula)}, with tasks defined by"
        f" {clip(call.task, 30)}."
    ]
    if selects:
        sentences += [f"The {penalty_name(spec)}'s λ was {_penalty(spec)}."]
        sentences += penalty_sentences(spec)
    given = ", and are conditional on the selection" if selects else ""
    sentences.append(f"Limits are those of the unpenalised fit, {error_source(spec)}{given}.")
    return " ".join([*sentences, f"The analysis used {call.software}, with seed {spec.seed}."])


def _edge_blocks(edges: pd.DataFrame, spec: MetaSpec, family: Family) -> list[Block]:
    if not len(edges):
        return [Text("Nothing was selected.")]
    ratio = ratio_name(family)
    rows = [
        [
            clip(e.response),
            clip(e.predictor),
            *quoted(family, [e.estimate, e.lower, e.upper]),
            f"{e.standardized:.2f}",
            "?" if e.unclear else "",
        ]
        for e in edges.iloc[:40].itertuples()
    ]
    source = "from leaving out one task at a time" if spec.errors == "task" else "if the model is right"
    caption = f"Limits are 95%, {source}."
    if spec.lam != "auto" and not edges["kept"].all():
        caption += " They are the unpenalised refit's, so a shrunken estimate can lie outside them."
    caption += f" Per SD is the change in {scale_name(family) or 'SDs of the response'} for one SD of the predictor."
    if edges["unclear"].any():
        caption += " ? marks a link with no clear common effect."
    header = ["Response", "Predictor", (ratio or "estimate").capitalize(), "Lower", "Upper", "Per SD", ""]
    top = edges.iloc[:_MOST_LINKS]
    nodes = pd.unique(top[["response", "predictor"]].to_numpy().ravel())[:_MOST_NODES]
    top = top[top["response"].isin(nodes) & top["predictor"].isin(nodes)]
    legend = ("The network" if len(top) == len(edges) else f"The network's {len(top)} strongest links") + (
        ". Arrows run from predictor to response: orange for a positive effect, blue for a negative one, "
        "and faint where it is not clear across tasks."
    )
    table = Grid(header, rows, caption, len(edges), left=(0, 1))
    return [table, Chart("network", legend, partial(_draw_network, top, list(nodes)), 4.6)]


def _draw_network(edges: pd.DataFrame, nodes: list[Any], axes: Any) -> None:
    """On a circle, where no name can cover another, with linked names near each other."""
    from scipy.cluster import hierarchy

    place = {name: at for at, name in enumerate(nodes)}
    strength = np.eye(len(nodes))
    strength[edges["response"].map(place), edges["predictor"].map(place)] = edges["standardized"].abs() + 0.3
    order = hierarchy.leaves_list(hierarchy.linkage(strength + strength.T, "average", "cosine", optimal_ordering=True))
    angles = 2 * np.pi * np.argsort(order) / len(nodes)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    for edge in edges.iloc[::-1].itertuples():
        start, end = points[place[edge.predictor]], points[place[edge.response]]
        inward = np.sign(start[1] * end[0] - start[0] * end[1]) * (1 - np.linalg.norm(end - start) / 2)
        arrow = {
            "arrowstyle": "-|>",
            "color": charts.ORANGE if edge.estimate > 0 else charts.BLUE,
            "alpha": 0.25 if edge.unclear else 0.85,
            "linewidth": 0.4 + 3 * min(abs(edge.standardized), 0.6),
            "mutation_scale": 7,
            "connectionstyle": f"arc3,rad={0.8 * inward:.3f}",
        }
        axes.annotate("", end, start, arrowprops=arrow)
    axes.scatter(*points.T, s=12, color=charts.INK, zorder=3)
    for name, point, angle in zip(charts.labels(nodes, 12), points, np.degrees(angles), strict=True):
        left = point[0] < 0
        axes.text(
            *(1.05 * point), name, rotation=angle + 180 * left, rotation_mode="anchor", va="center",
            ha="right" if left else "left", fontsize=8,
        )  # fmt: skip
    axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect="equal")
    axes.set_axis_off()
