"""How a table's columns become a Noise: a noise formula's terms, and the times of ``serial``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metareg._moments import triangle
from metareg._types import Floats
from metareg._words import clip
from metareg.design.formula.evaluate import check_finite
from metareg.design.table.columns import Table
from metareg.design.table.values import Labels, as_numbers, key, spells_number
from metareg.errors import DataError, LimitError
from metareg.noise import Noise

MAX_NOISE_COLUMNS = 30  # each step of the search costs two passes over the rows for each


@dataclass(frozen=True, eq=False)
class NoiseCoding:
    centre: Floats
    """Of the formula's columns after its intercept, so that σ is a typical row's."""
    unit: float = 1.0
    """The gap, in the data's units, that the engine counts as 1."""
    signed: bool = False
    dates: bool = False

    def noise(self, columns: Floats, times: Floats | None) -> Noise:
        return Noise(columns - self.centre, None if times is None else times / self.unit, None, self.signed)


def read_times(table: Table, name: str) -> tuple[Floats, bool]:
    """Numbers as they are, and dates or durations in days; and whether they were those. A missing one is NaN."""
    column = table.column(name)
    if isinstance(column, pd.CategoricalIndex):
        column = pd.Index(np.asarray(column))
    if isinstance(column, pd.PeriodIndex):
        column = column.to_timestamp()
    if column.dtype.kind == "m":
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float), True
    if column.dtype.kind in "biuf" or all(spells_number(key(value)) for value in column.dropna()[:1]):
        times = as_numbers(column, name, table.index)
        check_finite(times, f"The time {name}", table.index, allow_missing=True)
        return times, False
    try:
        dates = pd.to_datetime(column, utc=True, format="ISO8601")
    except (ValueError, TypeError):
        raise DataError(
            f"serial takes a column of numbers or dates, and {clip(name)!r} holds {clip(column.dropna()[0], 30)!r}. "
            "Write dates as 2024-01-31, or convert them with pd.to_datetime."
        ) from None
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float), True


def learn_noise(columns: Floats, names: pd.Index, table: Table, serial: str | None, tasks: Labels) -> NoiseCoding:
    """From the usable rows. ``columns`` are the formula's, with these ``names``, after its intercept."""
    if len(names) > MAX_NOISE_COLUMNS:
        raise LimitError(
            f"A noise formula may make {MAX_NOISE_COLUMNS} columns, and this one makes {len(names):,}. "
            'For a noise level for each task use noise="task".'
        )
    centre = columns.mean(axis=0)
    left = np.abs(triangle(columns - centre).diagonal()) if len(names) else np.empty(0)
    for j in np.flatnonzero(left <= 1e-9 * np.linalg.norm(columns, axis=0)[: len(left)]):
        raise DataError(f"In the noise formula {clip(names[j])} is constant, or a sum of other terms. Leave it out.")
    if serial is None:
        return NoiseCoding(centre)
    times, dates = read_times(table, serial)
    gaps = checked_gaps(Noise(columns, times, tasks.codes), table, serial, tasks.levels)
    if not len(gaps):
        raise DataError(f"Every task has one row, so there is no correlation along {clip(serial)!r} to estimate.")
    signed = bool(np.allclose(gaps, np.rint(gaps), rtol=0, atol=1e-9) and np.rint(gaps).min() == 1)
    return NoiseCoding(centre, 1.0 if signed else float(np.median(gaps)), signed, dates)


def checked_gaps(noise: Noise, table: Table, serial: str, labels: pd.Index | None) -> Floats:
    """Between the rows that follow each other within a task."""
    assert noise.series is not None
    gaps = noise.earlier[1]
    for row in np.flatnonzero(gaps == 0):
        task = "The new task" if labels is None else f"Task {clip(key(labels[noise.series[row]]), 30)!r}"
        raise DataError(
            f"{task} has two rows at {clip(serial, 30)} = {clip(key(table.column(serial)[row]), 30)}. serial needs one "
            "row for each time in a task: average the repeats, or name as the task the unit that was followed in time."
        )
    return gaps[np.isfinite(gaps)]
