"""What a summary says of each task's noise: the levels that a fit used, or that it should."""

from functools import partial
from typing import Any

import numpy as np

from metareg._moments import totals
from metareg._types import Floats
from metareg._words import clip, number
from metareg.describe.sections.rows import FittedRows
from metareg.design.schema import Schema
from metareg.design.table.values import key
from metareg.models.fitted import Fitted
from metareg.report import charts
from metareg.report.summary import Chart
from metareg.report.wording import advised

_MOST_RANKED = 150


def _from_to(schema: Schema, sigma: Floats) -> str:
    low, high = (
        f"{number(sigma[at], 2)} ({clip(schema.roles.task, 20)} {clip(key(schema.task_labels[at]), 20)})"
        for at in (int(sigma.argmin()), int(sigma.argmax()))
    )
    return f"from {low} to {high}"


def noise_facts(fit: Fitted) -> list[tuple[str, str]]:
    if fit.task_noise is None:
        return []
    if not np.ptp(sigma := fit.task_sigma):
        text = f"each task may have its own, but none is shown to differ from an SD of {number(sigma[0], 2)}"
        return [("Noise", text)]
    return [("Noise", f"each task has its own, with SDs {_from_to(fit.schema, sigma)}; quieter tasks count for more")]


def noise_methods(fit: Fitted) -> str:
    """Begins with a space, to follow another sentence."""
    if fit.task_noise is None:
        return ""
    return (
        " Each task was weighted by the inverse of its residual variance, moderated toward a common one (Smyth 2004)"
        " and bounded from below."
    )


def noise_notes(fit: Fitted) -> list[str]:
    if (levels := fit.uneven_noise) is None:
        return []
    text = (
        f"The noise differs by task: the residual SD runs {_from_to(fit.schema, np.sqrt(levels.variances))}. This fit"
        " trusts every row alike, so the noisiest tasks blur its estimates."
    )
    option = 'noise="task"' if fit.spec.serial is None else f'noise="~ C({clip(fit.schema.roles.task, 30)})"'
    return [advised(text, f"{option} weights each task by its own noise.")]


def noise_charts(rows: FittedRows) -> list[Chart]:
    """Each task's own residual SD with its limits, beside the one that the fit takes it to have."""
    from scipy.special import chdtri

    fit, schema = rows.fit, rows.fit.schema
    df = schema.sizes - 1.0
    if not fit.family.linear or (df > 0).sum() < 2:
        return []
    design = fit.unweighted(fit.design)
    residuals, weights = design.y - fit.fitted, design.weights
    residuals = residuals - (totals(rows.tasks, weights * residuals) / totals(rows.tasks, weights))[rows.tasks]
    squares = totals(rows.tasks, weights * residuals**2)
    order = np.flatnonzero(df > 0)
    order = order[np.argsort(-squares[order] / df[order], kind="stable")]
    shown = order[np.unique(np.linspace(0, len(order) - 1, _MOST_RANKED).round().astype(int))]
    own = np.sqrt(squares[shown] / np.array([df[shown], chdtri(df[shown], 0.025), chdtri(df[shown], 0.975)]))
    caption = "Each task's residual SD, with 95% limits for normal noise."
    if fit.task_noise is None:
        used = np.full(len(shown), np.sqrt(squares.sum() / df.sum()))
        caption += " The orange line marks that of all tasks together."
    else:
        used = np.sqrt(fit.task_noise.own.levels.variances[shown])
        caption += " Orange marks the fit's estimate for each, which allows for what fitting takes from the residuals"
        caption += " and is drawn toward the other tasks'."
    if len(shown) < len(order):
        caption += f" {len(shown)} tasks are shown, evenly spaced in rank."
    names = [key(label) for label in schema.task_labels[shown]]
    draw = partial(_draw, names, own, used, schema.roles.task)
    return [Chart("noise", caption, draw, charts.height(len(shown)) if len(shown) <= charts.MOST_ROWS else 3.0)]


def _draw(names: list[str], own: Floats, used: Floats, task: str, axes: Any) -> None:
    rows, named = np.arange(len(names)), len(names) <= charts.MOST_ROWS
    axes.hlines(rows, own[1], own[2], colors=charts.BLUE, linewidth=1.6 if named else 0.7, alpha=0.6)
    axes.plot(own[0], rows, linestyle="", marker="o", markersize=4.5 if named else 1.8, color=charts.BLUE)
    if np.ptp(used):
        axes.scatter(used, rows, marker="|", s=90 if named else 14, color=charts.ORANGE, zorder=3)
    else:
        axes.axvline(used[0], color=charts.ORANGE, linewidth=1)
    at = rows if named else np.linspace(0, len(names) - 1, 9).round().astype(int)
    axes.set_yticks(at, charts.labels([names[row] for row in at.tolist()]))
    # The upper limit from two or three rows is many times the SD, and would leave no room for the rest.
    reach = min(own[2].max() * 1.05, 2 * own[0].max()) or 1.0
    margin = max(0.5, len(names) / 40)
    axes.set(xlabel="Residual SD", ylabel=clip(task, 20), xlim=(0, reach), ylim=(len(names) - 1 + margin, -margin))
