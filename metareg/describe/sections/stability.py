"""The report's section on how often findings come back."""

from functools import partial

import pandas as pd

from metareg._words import clip
from metareg.design.table.values import key
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Chart, Grid, Section, Text


def stability_section(frequency: pd.Series) -> Section:
    pairs = isinstance(frequency.index, pd.MultiIndex)
    ranked = frequency[frequency > 0].sort_values(ascending=False, kind="stable")
    if not len(ranked):
        return Section("Stability", [Text("Nothing was found in any subsample.")])
    top = ranked.iloc[:REPORTED_ROWS]
    names = [" and ".join(clip(key(task), 20) for task in name) if pairs else clip(name) for name in top.index]
    what = (
        "relation was found in refits on subsamples of each task's rows"
        if pairs
        else "predictor was selected in refits on subsamples of the tasks"
    )
    caption = f"How often each {what}. Treat a finding that comes back less than half of the time as tentative."
    rows = [[name, f"{value:.0%}"] for name, value in zip(names, top, strict=True)]
    shown = names[: charts.MOST_ROWS]
    draw = partial(charts.bars, shown, top.to_numpy()[: len(shown)], 0.5, "Frequency", high_is_bad=False)
    table = Grid(["", "Frequency"], rows[:15], total=len(ranked), source="stability()")
    return Section("Stability", [table, Chart("stability", caption, draw, charts.height(len(shown)))])
