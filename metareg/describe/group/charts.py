"""The charts that only a group model has."""

from functools import partial
from typing import Any

import numpy as np

from metareg._types import Ints
from metareg._words import number
from metareg.describe.sections.common import task_names
from metareg.describe.sections.terms import term_labels
from metareg.models.group.fitted import GroupFitted
from metareg.models.group.solve import GroupTuning
from metareg.report import charts
from metareg.report.summary import Chart

_MOST_ROWS, _MOST_TASKS = 40, 150
_KINDS = {"Not used": "#f2f4f7", "Shared": "#7aa7d9", "Task's own": charts.ORANGE, "Both": "#4a2a70"}


def map_chart(fit: GroupFitted, order: Ints) -> Chart:
    """Predictors by tasks, coloured by the part that a coefficient comes from."""
    model, schema, shown = fit.estimate, fit.schema, order[:_MOST_ROWS]
    shown = shown[np.argsort(~model.shared[shown].any(axis=1), kind="stable")]
    kinds = (model.shared[shown] != 0) + 2 * (model.own[shown] != 0)
    names = term_labels(schema, model.linear.index[shown], short=True)
    caption = "Which task uses which predictor, with the shared predictors first. "
    if fit.estimate.lam_sparse is None:
        caption += "This penalty selects a predictor for all tasks at once."
    elif fit.spec.penalty == "dirty":
        caption += "A task's own part is what its slope needs beyond the size that the tasks share."
    else:
        caption += "A task's own part is its departure from the common slope."
    if (model.shared[shown].any(axis=1) & (kinds == 0).any(axis=1)).any():
        caption += " A gap in a shared row is a task whose rows say nothing about that slope."
    if len(order) > len(shown):
        caption += f" The {len(shown)} strongest of {len(order):,} are shown."
    tasks = task_names(schema) if len(schema.sizes) <= _MOST_TASKS else None
    draw = partial(_draw_map, kinds, names, tasks, schema.roles.task)
    return Chart("map", caption, draw, 1.3 + 0.16 * max(len(names), 4))


def _draw_map(kinds: Ints, names: list[Any], tasks: list[str] | None, label: str, axes: Any) -> None:
    """Without ``tasks``, which are too many to name, each row shows their shares."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    colours = list(_KINDS.values())
    if tasks is None:
        left = np.zeros(len(names))
        for kind in (1, 3, 2, 0):
            width = 100 * (kinds == kind).mean(axis=1)
            axes.barh(range(len(names)), width, left=left, color=colours[kind])
            left += width
        axes.set(xlim=(0, 100), xlabel="Share of the tasks (%)")
    else:
        axes.imshow(kinds, cmap=ListedColormap(colours), vmin=-0.5, vmax=3.5, aspect="auto", interpolation="nearest")
        axes.hlines(np.arange(1, len(names)) - 0.5, -0.5, len(tasks) - 0.5, colors="white", linewidth=1)
        if len(tasks) <= 40:
            axes.vlines(np.arange(1, len(tasks)) - 0.5, -0.5, len(names) - 0.5, colors="white", linewidth=1)
        charts.name_columns(tasks, label, axes)
    charts.name_rows(names, axes)
    keys = [Patch(color=colours[kind], label=list(_KINDS)[kind]) for kind in (1, 2, 3, 0) if (kinds == kind).any()]
    axes.legend(
        handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, handlelength=1, columnspacing=1, fontsize=8
    )


def tuning_charts(fit: GroupFitted, order: Ints) -> list[Chart]:
    """``order`` gives the support's most important terms first."""
    tuning = fit.estimate.tuning
    if tuning is None or not tuning.sizes.any():
        return []
    name = "the own parts' λ" if isinstance(fit.spec.lam, float) else "λ"
    strongest = fit.linear.index[order]
    named = np.searchsorted(tuning.index, strongest[np.isin(strongest, tuning.index)])
    lams, names = tuning.lams[tuning.path], term_labels(fit.schema, tuning.index, short=True)
    label = "Size of the slopes" + (", standardised" if fit.spec.standardize else "")

    def draw_path(axes: Any) -> None:
        charts.path(lams[: len(tuning.sizes)], tuning.sizes, names, named, lams[tuning.step], label, axes)
        axes.set_xlabel(name)

    path = f"Each predictor's root mean square slope over the tasks, as {name} falls. The dashed line marks the choice."
    loss = "mean squared error" if fit.schema.distribution.linear else "deviance"
    curve = "Cross-validated error, with a band of one standard error."
    if len(tuning.lams) > 1:
        curve += " There is a line for each ratio of the own parts' λ to the shared part's; the chosen one is blue."
    return [Chart("path", path, draw_path), Chart("tuning", curve, partial(_draw_curves, tuning, name, loss))]


def _draw_curves(tuning: GroupTuning, name: str, loss: str, axes: Any) -> None:
    others = iter(charts.PALETTE[1:])
    for path, (lams, mean, error) in enumerate(zip(tuning.lams, tuning.mean, tuning.error, strict=True)):
        taken = np.isfinite(mean)
        if path == tuning.path:
            charts.curve(lams[taken], mean[taken], error[taken], lams[tuning.step], f"Held-out {loss}", axes)
        else:
            axes.plot(lams[taken], mean[taken], color=next(others), linewidth=0.8)
    axes.set_xlabel(name)
    if len(tuning.lams) > 1:
        lines = [line for line in axes.lines if line.get_linestyle() == "-"]
        ratios = [number(ratio, 2) for ratio in tuning.ratios]
        axes.legend(
            lines, ratios, title="Ratio", loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8
        )
