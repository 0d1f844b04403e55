"""Marginal means, trends or contrasts as a table for a paper."""

import numpy as np

from metareg.describe.means import words
from metareg.describe.means.summary import caption, notes, row_names, title
from metareg.models.means.marginal import Marginal
from metareg.report.paper import Figure, NumberStyle, PaperTable, Row
from metareg.report.wording import for_reader


def marginal_table(found: Marginal, style: NumberStyle) -> PaperTable:
    figures = found.figures
    columns = {
        words.measure(found): list(map(style.figure, figures["estimate"])),
        "SE": list(map(style.figure, figures["std_error"])),
        f"{100 * found.level:g}% limits": list(map(style.limits, figures["lower"], figures["upper"])),
    }
    if np.isfinite(figures["df"]).any():
        columns["df"] = [f"{df:.1f}" if np.isfinite(df) else "" for df in figures["df"]]
    if found.comparison is not None:
        columns["p"] = list(map(style.p_value, figures["p_value"]))
    names, cells = row_names(found), list(zip(*columns.values(), strict=True))
    parts = [[Row(names[at], [Figure(cell) for cell in cells[at]]) for at in group] for group in found.groups]
    if all(len(part) == 1 for part in parts):
        parts = [[row for part in parts for row in part]]
    return PaperTable(list(columns), parts, [f"{title(found)}.", caption(found), *map(for_reader, notes(found))])
