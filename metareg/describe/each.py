"""What a set of fits for many responses says of itself."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing, number
from metareg.describe.common import dropped
from metareg.models.meta.each import Network
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text

_MOST_NODES = 50
_MOST_LINKS = 120


def describe_each(each: Network, call: Call) -> Summary:
    spec, models, edges = each.source.spec, each.glance(), each.tidy(0.95)
    edges = edges.iloc[np.lexsort((-edges["standardized"].abs(), edges["unclear"]))]
    finding = f"Nothing was selected for any of the {count(len(models), 'response')}."
    if len(edges):
        hubs = edges["predictor"].value_counts()
        finding = (
            f"{count(len(edges), 'link was', 'links were')} selected for {(models['n_selected'] > 0).sum():,} of"
            f" {count(len(models), 'response')}; {(~edges['unclear']).sum():,} of them have a clear common effect"
            " across tasks. Selected most often:"
            f" {listing([f'{clip(name, 20)} ({n})' for name, n in hubs.iloc[:3].items()])}."
        )
    facts = [("lambda", f"{spec.lam}, for each response")]
    if each.design is not None:
        schema = each.design.schema
        used = f"{count(schema.n, 'row')} in {count(len(schema.sizes), 'task')} ({clip(call.task, 30)})"
        facts[:0] = [("Used", used), ("Dropped", dropped(schema.census, schema.n))]
    models = models.sort_values("r_squared", ascending=False)
    rows = [
        [clip(row.response), f"{row.n_selected:,}", f"{row.r_squared:.0%}", number(row.lam)]
        for row in models.iloc[:REPORTED_ROWS].itertuples()
    ]
    by_response = Grid(["", "Selected", "Explained", "lambda"], rows, total=len(models), source="glance()")
    sections = [
        Section("Strongest links", _edge_blocks(edges)),
        Section("Responses", [by_response], printed=False),
        Section("Data", [Facts(facts)]),
    ]
    notes = [
        "A link says that a predictor helps to predict a response, not that it causes it. each[response] gives one"
        " fit's diagnostics."
    ]
    if not models["converged"].all():
        notes.append(
            f"The solver did not converge for {listing(models['response'][~models['converged']])}. Use a larger lam or"
            " tol."
        )
    if apart := each.apart:
        notes.append(f"Fitted on their own, perhaps to other rows: {listing(apart)}.")
    methods = (
        f"For each of {count(len(models), 'response')} we fitted a meta sparse regression (Wang and Honorio) on"
        f" {clip(call.formula)}, with tasks defined by {clip(call.task, 30)} and lam = {spec.lam}. Limits"
        " are those of the least-squares refit, by a leave-one-task-out jackknife, and are conditional on the selected"
        f" support. The analysis used {call.software}, with seed {spec.seed}."
    )
    spelt = str(call).replace("fit_each(", "fit_each(responses, ", 1)
    return Summary(
        f"Meta sparse regressions of {count(len(models), 'response')}", spelt, finding, sections, notes, methods
    )


def _edge_blocks(edges: pd.DataFrame) -> list[Block]:
    if not len(edges):
        return [Text("Nothing was selected.")]
    rows = [
        [
            clip(e.response),
            clip(e.predictor),
            *map(number, (e.estimate, e.lower, e.upper)),
            f"{e.standardized:.2f}",
            "?" if e.unclear else "",
        ]
        for e in edges.iloc[:40].itertuples()
    ]
    caption = "Limits are 95%, from leaving out one task at a time. ? marks a link with no clear common effect."
    header = ["Response", "Predictor", "Estimate", "Lower", "Upper", "In SDs", ""]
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
