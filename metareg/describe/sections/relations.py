"""How the tasks relate, in words, tables and charts. The words must stay true when there is a common part."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import clip, count, number
from metareg.describe.sections.common import share, task_names
from metareg.describe.sections.verdict import covariance_line, named, verdict
from metareg.design.schema import Schema
from metareg.inference.relations.links import Relations
from metareg.models.after_fit.clusters import clustering_of
from metareg.models.fitted import Fitted
from metareg.models.spats.findings import Findings
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Text
from metareg.report.wording import Worded, advised

__all__ = ["covariance_line", "relation_blocks", "support_blocks"]

_MOST_NAMED = 45
_MOST_EDGES = 500
_MOST_GROUPS = 8


def relation_blocks(findings: Findings, fit: Fitted) -> list[Block]:
    schema = fit.schema
    found, T = findings.relations, len(schema.sizes)
    if T == 1:
        return []
    common, groups = findings.settings.lam_common is not None, found.groups()
    first, task = found.pairs()[0], clip(schema.roles.task, 20)
    links = int(found.links.sum()) // 2
    explanation = "chance" if findings.strengths is None or len(first) else "chance and the strength of one pattern"
    beyond = f"; {len(first):,} beyond {explanation}" if links else ""
    pairs = f"{links:,} of {count(T * (T - 1) // 2, 'pair')}"
    facts: list[tuple[str, str]] = [
        ("Links", Worded(pairs + beyond, f"{pairs} of tasks borrow from each other in the fit{beyond}"))
    ]
    facts += [(f"Group {g + 1}", named(schema, group, 12)) for g, group in enumerate(groups[:_MOST_GROUPS])]
    if len(groups) > _MOST_GROUPS:
        facts.append(("More groups", advised(f"{len(groups) - _MOST_GROUPS:,}", "(see groups)")))
    if groups and (left := T - sum(map(len, groups))):
        places = "clusters() places every task." if fit.has_coef else ""
        facts.append(("In no group", advised(f"{count(left, 'task')}.", places)))
    if common:
        facts.append(("Common part", f"{share(found.common_share)} of what the fitted, shrunken slopes explain"))
        if len(still := np.flatnonzero(np.diag(found.omega) == 0)):
            facts.append(
                ("At the common model", "every task" if len(still) == T else f"{task} {named(schema, still, 8)}")
            )
        if len(moved := np.flatnonzero(found.sizes)) > 0 and findings.differ:
            facts.append(("Farthest from it", f"{task} {named(schema, moved[np.argsort(-found.sizes[moved])][:3])}"))
    blocks: list[Block] = [Facts(facts)]
    if len(first):
        blocks.append(_pair_table(found, schema, common))
    if not found.omega.any():
        return blocks
    order, names = _by_cluster(found), task_names(schema)
    subject = "departures from the common model" if common else "coefficients"
    caption = f"Correlations between the tasks' {subject}, in clustered order. White is an exact zero."
    caption += " The diagonal is grey" + (", or white for a task at the common model." if common else ".")
    if found.links.any() and not found.confirmed.any():
        caption += f" None is beyond {explanation}, so they are drawn faint."
    caption += " A box marks each cluster of tasks with like slopes; or, if they are all of one kind, any group."
    blocks.append(Chart("task_cov", caption, partial(_draw_matrix, found, order, names, fit), 4.1))
    caption = (
        f"Relations beyond chance: red where two tasks' {subject} agree, dashed blue where they are opposed. "
        "Each group has a colour, and a larger dot has larger " + ("departures." if common else "coefficients.")
    )
    if len(first) > _MOST_EDGES:
        caption += f" The strongest {_MOST_EDGES} are drawn."
    if not len(first):
        caption = f"No relation is beyond {explanation}. A larger dot has larger {subject}" + (
            ", and grey lines are the strongest links." if links else "."
        )
    return [*blocks, Chart("graph", caption, partial(_draw_graph, found, order, names), 4.6)]


def support_blocks(findings: Findings, fit: Fitted, varying: bool = False) -> list[Block]:
    """For SPATS on another model's support. ``varying`` says that its summary shows some slope to vary by task."""
    how = "chosen by cross-validation within tasks" if findings.tuning else "as no task has a row to hold out"
    source = (
        f"This is SPATS on the selected predictors, with penalty {number(findings.solved.lam)} and sparsity "
        f"{findings.settings.sparsity:g}, {how}."
    )
    if not findings.solved.converged:
        source += " The solver did not converge, so the covariance may be off."
    source = advised(source, "task_cov holds its covariance, and fit_spats gives the full model.")
    return [Text(verdict(findings, fit.schema, varying)), *relation_blocks(findings, fit), Text(source)]


def _pair_table(found: Relations, schema: Schema, common: bool) -> Grid:
    first, second = found.pairs()
    names, correlations = task_names(schema), found.correlations
    rows = [
        [clip(names[s], 18), clip(names[t], 18), f"{correlations[s, t]:.2f}", f"{found.cosines[s, t]:.2f}",
         f"{found.p_values[s, t]:.3f}"]
        for s, t in zip(first[:REPORTED_ROWS], second, strict=False)
    ]  # fmt: skip
    caption = (
        "The penalty shrinks correlations; the cosine between the two tasks' "
        f"{'departures' if common else 'coefficients'} is nearer their real likeness. p allows for the number of pairs."
    )
    if common and (correlations[first, second] < 0).any():
        caption += " Departures balance about the common model, so unrelated groups can look opposed."
    return Grid(["Task", "Task", "Correlation", "Cosine", "p"], rows, caption, len(first), "relations()", (0, 1))


def _by_cluster(found: Relations) -> Ints:
    """Each group in turn, then the other tasks, then those with no part of their own; like beside like."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    T = len(found.omega)
    distances = 2 - found.cosines - found.correlations
    order = leaves_list(linkage(np.maximum(distances[np.triu_indices(T, 1)], 0), "average"))
    rank = np.where(np.diag(found.omega) > 0, T, T + 1)
    for g, group in enumerate(found.groups()):
        rank[group] = g
    return order[np.argsort(rank[order], kind="stable")]


def _draw_matrix(found: Relations, order: Ints, names: list[str], fit: Fitted, axes: Any) -> None:
    """The clusters are found here, so that a printed summary does not wait for them."""
    from matplotlib import colormaps
    from matplotlib.patches import Rectangle

    label, sizes = fit.schema.roles.task, list(map(len, found.groups()))
    if fit.has_coef and (labels := clustering_of(fit).labels).any():
        order, sizes = order[np.argsort(labels[order], kind="stable")], np.bincount(labels).tolist()
        axes.set_title(count(len(sizes), "cluster"), fontsize=9)
    T, values = len(order), found.correlations[np.ix_(order, order)]
    diagonal = np.eye(T, dtype=bool)
    reach = float(np.abs(values[~diagonal]).max()) or 1.0
    colours = colormaps["RdBu_r"].with_extremes(bad="white", over=charts.GREY)
    shown = np.ma.masked_array(np.where(diagonal, 2.0, values), values == 0)
    alpha = 1.0 if found.confirmed.any() else 0.35
    image = axes.imshow(shown, cmap=colours, vmin=-reach, vmax=reach, alpha=alpha, interpolation="none")
    start = -0.5
    for size in sizes:
        axes.add_patch(Rectangle((start, start), size, size, fill=False, color=charts.INK, linewidth=0.8))
        start += size
    at = np.arange(0, T, -(-T // 30))
    texts, points = charts.labels([names[t] for t in order[at]], 12), 9 if len(at) <= 15 else 6.5
    axes.set_xticks(at, texts, rotation=90, fontsize=points)
    axes.set_yticks(at, texts, fontsize=points)
    axes.tick_params(length=2)
    axes.spines[:].set_visible(True)
    axes.set_xlabel(clip(label, 30) + (f" (one in {at[1]} is named)" if len(at) < T else ""))
    axes.figure.colorbar(image, ax=axes, label="Correlation", fraction=0.045).outline.set_visible(False)


def _ring(found: Relations, order: Ints) -> tuple[Floats, list[str]]:
    """Each task's angle, with a space after each group, and its colour."""
    T = len(order)
    member = np.full(T, -1)
    for g, group in enumerate(found.groups()):
        member[group] = g
    places = np.arange(T) + np.cumsum(np.diff(member[order], prepend=member[order[0]]) != 0) * max(1, T / 60)
    angles = np.empty(T)
    angles[order] = np.pi / 2 - 2 * np.pi * places / (places[-1] + 1 + (member.max() > 0) * max(1, T / 60))
    return angles, [charts.GREY if g < 0 else charts.PALETTE[g % len(charts.PALETTE)] for g in member]


def _draw_graph(found: Relations, order: Ints, names: list[str], axes: Any) -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    T, (angles, colours), real = len(order), _ring(found, order), found.confirmed.any()
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    first, second = (tasks[: _MOST_EDGES if real else 60] for tasks in found.pairs(every=not real))
    strength = found.correlations[first, second]
    for s, t, value in list(zip(first, second, strength, strict=True))[::-1]:
        # Neighbours get a shallow arc and distant tasks a deep one, so that a group's lines stay beside it.
        bend = (points[s] + points[t]) / 2 * max(0.0, 0.85 - 0.6 * np.linalg.norm(points[s] - points[t]))
        path = Path([points[s], bend, points[t]], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        colour = charts.GREY if not real else "#b2182b" if value > 0 else charts.BLUE
        width = (0.3 + 1.2 * abs(value) / (np.abs(strength).max() or 1.0)) * (1 if len(first) < 100 else 0.5)
        axes.add_patch(
            PathPatch(path, fill=False, color=colour, linewidth=width, alpha=0.6, linestyle="-" if value > 0 else "--")
        )
    area = min(70, 2500 / T) * (0.2 + 0.8 * found.sizes / (found.sizes.max() or 1.0))
    axes.scatter(*points.T, s=area, c=colours, linewidths=0, zorder=3)
    shown = order[:: -(-T // 150)]
    texts = charts.labels([names[t] for t in shown], 12)
    size = 9 if T <= _MOST_NAMED else 5.5
    for t, text in zip(shown, texts, strict=True):
        right = points[t, 0] > -1e-9
        axes.text(
            *1.06 * points[t], text, fontsize=size, rotation=(np.degrees(angles[t]) + 180 * (not right)) * (T > 20),
            rotation_mode="anchor", ha="left" if right else "right", va="center",
        )  # fmt: skip
    reach = 1.1 + max(map(len, texts)) * size * 0.005
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()
