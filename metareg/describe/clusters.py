"""What the clusters of a fit's tasks say of themselves."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import response_name, task_names
from metareg.describe.sections.family import scale_name
from metareg.describe.sections.terms import term_labels
from metareg.describe.sections.verdict import named
from metareg.inference.similar.clusters import CLEAR
from metareg.models.after_fit.clusters import Clusters
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary
from metareg.report.wording import advised

# Hennig's bands for a cluster's overlap with its resampled self.
_FIRM, _WEAK = 0.85, 0.6
# A predictor tells the clusters apart if they differ in it by this share of the most that they differ in any.
_TELLING = 0.3
_PRINTED_CLUSTERS, _MOST_NAMED = 6, 30


def describe_clusters(found: Clusters, call: Call) -> Summary:
    schema, several = found.schema, len(found.sizes) > 1
    sections = [Section("Clusters", _cluster_blocks(found))]
    if several and found.spread.any():
        sections.append(Section("What tells them apart", _predictor_blocks(found)))
    source = (
        "Each task's standardised slopes were estimated from its rows, by empirical Bayes."
        if found.from_rows
        else "Each task's standardised slopes were taken from the fit."
    )
    methods = (
        f"{source} The {count(len(schema.sizes), 'task')} were clustered by Ward's method, with the number of clusters "
        f"{'chosen by silhouette width' if found.asked is None else 'fixed in advance'}. The cleanest cut was compared "
        "with those of draws from one normal cloud with the same covariance. A cluster's strength is its mean Jaccard "
        f"overlap with its best match among resampled tasks. The analysis used {call.software}."
    )
    asked = "" if found.asked is None else f"k={found.asked}"
    title = f"Clusters of tasks for {response_name(schema)}"
    return Summary(title, f"{call}.clusters({asked})", _finding(found), sections, _notes(found), methods)


def _telling(found: Clusters) -> Ints:
    order = np.argsort(-found.spread, kind="stable")
    return order[found.spread[order] > _TELLING * found.spread.max(initial=0)]


def _finding(found: Clusters) -> str:
    n_tasks, p, k = len(found.schema.sizes), found.clustering.p_value, len(found.sizes)
    tasks, chance = count(n_tasks, "task"), f"(p = {p:.3f})"
    if k == 1 and np.isnan(p):
        why = "so few cannot show kinds" if n_tasks < 4 else "no slope is seen to differ between them"
        return f"The {tasks} {'is' if n_tasks == 1 else 'are'} taken as one kind: {why}."
    if k == 1 and found.asked is None and p > CLEAR:
        return (
            f"The {tasks} are of one kind, as far as these data show: their slopes do not split clearly better than "
            f"draws from a single cloud {chance}. They may still differ by degrees."
        )
    if found.asked is None:
        text = f"The {tasks} fall into {count(k, 'kind')}, which one cloud would rarely mimic {chance}."
    else:
        text = f"As asked, the {tasks} are put in {count(k, 'cluster')}."
        if p <= CLEAR:
            text += f" The data do show kinds {chance}, though not necessarily this many."
        elif k > 1:
            text += (
                " The data do not show kinds" + ("" if np.isnan(p) else f" {chance}") + ", so the cut may be arbitrary."
            )
    if k > 1 and len(telling := _telling(found)):
        text += f" They differ most in the {'slope' if len(telling) == 1 else 'slopes'} of"
        text += f" {listing(term_labels(found.schema, telling), 5)}."
    weak = np.flatnonzero(~(found.strength >= _WEAK)) + 1
    if k > 1 and len(weak):
        text += f" {'Cluster' if len(weak) == 1 else 'Clusters'} {listing(weak)} may not come back in other data."
    return text


def _firmness(strength: float) -> str:
    if np.isnan(strength):
        return "too small to tell"
    return f"{'firm' if strength >= _FIRM else 'fair' if strength >= _WEAK else 'weak'} ({strength:.2f})"


def _cluster_blocks(found: Clusters) -> list[Block]:
    schema, labels, rows = found.schema, found.clustering.labels, []
    for c, size in enumerate(found.sizes[:REPORTED_ROWS]):
        firm = f", {_firmness(found.strength[c])}" if len(found.sizes) > 1 else ""
        rows.append(
            (f"Cluster {c + 1}", f"{count(size, 'task')}{firm}: {named(schema, np.flatnonzero(labels == c), 10)}")
        )
    if len(found.sizes) > 1:
        rows.append(("Strength", "from 0 to 1: how much of a cluster comes back when the tasks are resampled"))
    caption = "The tasks along the two directions in which their standardised slopes differ most"
    caption += ", coloured by cluster." if len(found.sizes) > 1 else "."
    names = task_names(schema) if len(labels) <= _MOST_NAMED else None
    return [Facts(rows), Chart("clusters", caption, partial(_draw_map, found.map, labels, names), 3.8)]


def _predictor_blocks(found: Clusters) -> list[Block]:
    schema, spread = found.schema, found.spread
    order = np.argsort(-spread, kind="stable")[: min(np.count_nonzero(spread > 1e-9 * spread.max()), REPORTED_ROWS)]
    shown = found.coef[order, :_PRINTED_CLUSTERS]
    rows = [
        [clip(label, 20), number(spread[j], 2), *(f"{value:.3g}" for value in values)]
        for label, j, values in zip(term_labels(schema, order), order, shown, strict=True)
    ]
    scale = scale_name(schema.distribution)
    caption = (
        f"Each cluster's mean slope, in the data's units{f' ({scale})' if scale else ''}. Apart is the SD between "
        "clusters of the effect of one SD of the predictor."
    )
    if len(found.sizes) > _PRINTED_CLUSTERS:
        caption += f" The {_PRINTED_CLUSTERS} largest clusters are shown."
    header, top = ["", "Apart", *(str(c + 1) for c in range(shown.shape[1]))], order[: charts.MOST_ROWS]
    names, numbers = term_labels(schema, top, short=True), list(range(1, len(found.sizes) + 1))
    draw = partial(charts.heatmap, found.effects[top], names, numbers, "Cluster", "Effect of one SD")
    chart = Chart("coef", "Each cluster's slopes, those that differ most first.", draw, charts.height(len(top)) + 0.3)
    return [Grid(header, rows, caption, source="coef"), chart]


def _draw_map(points: Floats, labels: Ints, names: list[str] | None, axes: Any) -> None:
    for c in range(labels.max() + 1):
        round_, colour = divmod(c, len(charts.PALETTE))
        style = {"color": charts.PALETTE[colour], "marker": "os^D"[round_ % 4], "linewidths": 0, "alpha": 0.85}
        axes.scatter(*points[labels == c].T, s=min(36, 4 + 4000 / len(labels)), label=str(c + 1), **style)
    for name, point in zip(charts.labels(names or [], 12), points, strict=False):
        axes.annotate(name, point, xytext=(4, 3), textcoords="offset points", fontsize=7)
    if 0 < labels.max() < 16:
        axes.legend(title="Cluster", loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8)
    axes.set(xlabel="First direction", ylabel="Second direction")
    axes.set_aspect("equal", adjustable="datalim")


def _notes(found: Clusters) -> list[str]:
    notes: list[str] = []
    if len(found.sizes) == 1 and found.asked is None and len(found.schema.sizes) >= 4:
        text = "Kinds that overlap, or that have few tasks or few rows, can pass for one."
        notes.append(advised(text, "clusters(k=2) cuts the tasks in two regardless."))
    if not found.from_rows:
        notes.append("The fit holds no rows, so only its own slopes are compared, and all are taken as equally sure.")
    return notes
