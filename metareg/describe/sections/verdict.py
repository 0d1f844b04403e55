"""What may be said of how the tasks differ and relate. Finding no difference is not finding that there is none."""

import numpy as np

from metareg._types import Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import share, task_names
from metareg.design.schema import Schema
from metareg.inference.relations.differences import Strengths
from metareg.models.spats.findings import Findings

_USELESS = 0.9  # a limit above this share rules out next to nothing


def named(schema: Schema, tasks: Ints, most: int = 5) -> str:
    return listing([clip(name, 20) for name in task_names(schema, tasks)], most)


def _limit(upper: float) -> str:
    """Rounded up, so that it stays a limit."""
    return f"{max(np.ceil(100 * upper), 1):.0f}% of what the slopes explain (95% limit)"


def verdict(findings: Findings, schema: Schema, varying: bool = False) -> str:
    """``varying`` says that the summary elsewhere shows some slope to vary by task."""
    found, common = findings.relations, findings.settings.lam_common is not None
    if len(schema.sizes) == 1:
        return "There is one task, so there is no relation to learn."
    if not common and not found.sizes.any():
        return "At this penalty every penalised coefficient is 0: nothing was selected, and no task is related."
    sentences = [_differences(findings, schema, varying)]
    settled = findings.differ is False or findings.strengths is not None
    if common and not found.sizes.any() and findings.differ is not False:
        sentences.append("At this penalty the fit gives every task the common slopes.")
    elif common and not settled:
        sentences.append(f"The fit's common part carries {share(found.common_share)} of what its slopes explain.")
    if found.confirmed.any() or (found.sizes.any() and not settled):
        sentences.append(_relations(findings, schema))
    if (outliers := findings.outliers) is not None and findings.differ is not False:
        sentences.append(f"Outlying tasks: {named(schema, outliers, 8)}." if len(outliers) else "No task is set apart.")
    return " ".join(sentences)


def _differences(findings: Findings, schema: Schema, varying: bool) -> str:
    differences, tasks = findings.differences, f"{len(schema.sizes):,} tasks"
    slopes = "penalised slopes" if len(schema.keep) else "slopes"
    if findings.strengths is not None:
        return _strengths(findings.strengths, schema)
    if findings.differ:
        return f"The {tasks} differ in their {slopes}."
    limit = None if differences is None or differences.upper > _USELESS else _limit(differences.upper)
    if varying:
        extent = f" Differences in the {slopes} make up at most {limit}." if limit else ""
        return f"Some slope varies by task, but the data show no relation between tasks.{extent}"
    if findings.share_one_model:
        apart = "their levels and the kept terms" if len(schema.keep) else "their levels"
        return f"Leaving aside {apart}, the {tasks} share one model: their differences make up at most {limit}."
    if findings.differ is None:
        return f"This fit cannot tell whether the {tasks} differ in their {slopes}: no test of that applies."
    opening = f"These data cannot tell whether the {tasks} differ in their {slopes}: "
    if differences is None:
        return opening + "slopes of their own do not clearly predict held-out rows better, which sets no limit."
    if limit is None:
        return opening + "no difference is clear, and no useful limit can be put on one."
    return opening + f"no difference is clear, but differences could make up as much as {limit}."


def _strengths(strengths: Strengths, schema: Schema) -> str:
    low, high = float(np.nanmin(strengths.multiples)), float(np.nanmax(strengths.multiples))
    text = (
        f"The {len(schema.sizes):,} tasks differ {'only ' if strengths.alone else ''}in the strength of one pattern"
        f"{', as far as these data show' if strengths.alone else ''}: their slopes are about {number(low, 2)} to "
        f"{number(high, 2)} times the same ones."
    )
    if strengths.reversed.any():
        text += f" It is reversed in {clip(schema.roles.task, 20)} {named(schema, np.flatnonzero(strengths.reversed))}."
    if strengths.alone:
        return f"{text} Any other differences make up at most {_limit(strengths.upper)}."
    return f"{text} The data cannot tell whether they differ in other ways too."


def _relations(findings: Findings, schema: Schema) -> str:
    found, common = findings.relations, findings.settings.lam_common is not None
    alike = "depart from the common model together" if common else "have similar coefficients"
    if groups := found.groups():
        sets = "; ".join(named(schema, group) for group in groups[:4]) + ("; ..." if len(groups) > 4 else "")
        text, T = f"Tasks {alike} in {count(len(groups), 'group')}: {sets}.", len(schema.sizes)
        if left := T - sum(map(len, groups)):
            text += f" That leaves {left:,} of the {T:,} tasks in no group."
        return text
    if found.confirmed.any():
        first, second = found.pairs()
        pair = named(schema, np.array([first[0], second[0]]))
        opposed = "depart from the common model in opposite ways" if common else "have opposed coefficients"
        return f"No tasks are shown to {alike}, but some {opposed}, most of all {pair}."
    if found.links.any():
        return "No relation between tasks is stronger than chance would give, so none is named."
    return "The fit links no two tasks."


def covariance_line(findings: Findings, schema: Schema, varying: bool = False) -> str:
    """``verdict`` in a few words, for a model whose task covariance is SPATS's on its support."""
    found, differences = findings.relations, findings.differences
    if groups := found.groups():
        sets = "; ".join(named(schema, group, 4) for group in groups[:2]) + ("; ..." if len(groups) > 2 else "")
        left = len(schema.sizes) - sum(map(len, groups))
        return f"{count(len(groups), 'group')} of related tasks: {sets}" + (f" ({left:,} in none)" if left else "")
    if found.confirmed.any():
        return f"{count(len(found.pairs()[0]), 'pair')} of tasks with opposed departures, and no group"
    if findings.strengths is not None:
        return "tasks differ in the strength of one pattern; no relation beyond that is clear"
    if findings.differ or varying:
        return "slopes differ by task, but no relation between tasks is beyond chance"
    slopes = "penalised slopes" if len(schema.keep) else "slopes"
    if findings.share_one_model and differences is not None:
        which = f"differences in {slopes}" if len(schema.keep) else "differences"
        return f"no relation; tasks' {which} are at most {_limit(differences.upper)}"
    return f"no relation; these data cannot tell whether the tasks' {slopes} differ"
