"""How many tasks a study needs for fit_meta's default to find the exact support."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._runtime import Runner
from metareg._words import count, listing, number
from metareg.errors import LimitError, OptionError
from metareg.models.options import between, fraction, positive, runner, software, whole
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.results.result import Result
from metareg.results.sparse import SparseFit
from metareg.studies.power import NEW_ROWS, Search, Setting, new_task_errors

_DRAWS = 400
_ROUGH_DRAWS = 80
# A new task has rows enough when this share of the error that its rows could remove is gone.
_ENOUGH = 0.8


def plan(
    *,
    p: int | None = None,
    k: int | None = None,
    rows_per_task: int | None = None,
    effect: float | None = None,
    noise: float | None = None,
    task_sd: float | None = None,
    power: float = 0.8,
    pilot: Any = None,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> "Plan":
    """Find by simulation the tasks that ``fit_meta``'s default needs for the exact support with chance ``power``.

    ``k`` of ``p`` independent predictors each change the response by ``effect`` for one standard deviation.
    That slope varies across tasks with standard deviation ``task_sd``, and ``noise`` is the rows' own.
    A ``pilot`` fit supplies whichever of these are not given.
    """
    given = {"p": p, "k": k, "rows_per_task": rows_per_task, "effect": effect, "noise": noise, "task_sd": task_sd}
    inputs = ({} if pilot is None else _from_pilot(pilot)) | {name: v for name, v in given.items() if v is not None}
    if lacking := [name for name in given if name not in inputs]:
        source = "Give them, or a pilot fit." if pilot is None else "The pilot selected nothing to take them from."
        raise OptionError(f"plan needs {listing(lacking)}. {source}")
    setting = Setting(
        whole("p", inputs["p"], 1),
        whole("k", inputs["k"], 1),
        whole("rows_per_task (one goes to the task's intercept)", inputs["rows_per_task"], 2),
        positive("effect", abs(between("effect", inputs["effect"], -math.inf, math.inf))),
        between("noise", inputs["noise"], 0, math.inf),
        between("task_sd", inputs["task_sd"], 0, math.inf),
    )
    if setting.k > setting.p:
        raise OptionError(f"k ({setting.k}) counts the true predictors, and cannot exceed p ({setting.p}).")
    search = Search(setting, fraction("power", power), _DRAWS, whole("seed", seed, 0), runner(n_jobs, progress))
    tasks = search.run()
    for share in (0.5, 0.7, 1.5):  # the ends of the curve
        with suppress(LimitError):
            search.simulate(max(1, round(share * tasks)), 40)
    return Plan(setting, search.power, tasks, search.curve(), pilot is not None, search.seed, search.runner)


def _from_pilot(pilot: Any) -> dict[str, Any]:
    if not isinstance(pilot, SparseFit):
        raise OptionError(f"pilot must be a fit from fit_meta or fit_group, not a {type(pilot).__name__}.")
    inputs: dict[str, Any] = {
        "p": int(pilot._candidates.sum()),
        "rows_per_task": max(2, round(float(np.median(pilot._schema.sizes)))),
        "noise": math.sqrt(pilot._variation.noise),
    }
    selected = np.isin(pilot._common[0], pilot._selected)
    if not selected.any():
        return inputs
    size = pilot._spread.free[pilot._selected]
    return inputs | {
        "k": int(selected.sum()),
        "effect": float(np.abs(pilot._refit.estimate[selected] * size).min()),
        "task_sd": float(np.sqrt(np.mean(pilot._variation.variances[1:][selected] * size**2))),
    }


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """The result of ``plan``."""

    _setting: Setting
    _power: float
    _tasks: int
    _curve: pd.DataFrame
    _piloted: bool
    _seed: int
    _runner: Runner

    @property
    def tasks(self) -> int:
        return self._tasks

    @property
    def inputs(self) -> dict[str, Any]:
        """What was simulated, as keywords for ``simulate``."""
        return dict(vars(self._setting))

    @property
    def curve(self) -> pd.DataFrame:
        """The simulated ``power``, with 95% limits, at each number of ``tasks`` that was tried."""
        return self._curve.copy()

    @lazy
    def _trade(self) -> pd.DataFrame:
        own = self._setting.rows_per_task
        needed = {own: self._tasks}
        for rows in {max(2, own // 2), 2 * own, 4 * own} - {own}:
            with suppress(LimitError):
                other = replace(self._setting, rows_per_task=rows)
                needed[rows] = Search(other, self._power, _ROUGH_DRAWS, self._seed, self._runner).run()
        table = pd.DataFrame(sorted(needed.items()), columns=["rows_per_task", "tasks"])
        return table.assign(rows=table["rows_per_task"] * table["tasks"])

    @property
    def trade(self) -> pd.DataFrame:
        """The tasks needed at other sizes of task, more roughly. Simulated on first use."""
        return self._trade.copy()

    @lazy
    def _new_task(self) -> pd.DataFrame:
        return new_task_errors(self._setting, self._tasks, self._seed, self._runner)

    @property
    def novel_rows(self) -> int | None:
        """The rows with which ``adapt`` removes 80% of a new task's removable error; None if over 200."""
        if self._setting.task_sd == 0:
            return 0
        excess = self._new_task["mse"] - self._setting.noise**2
        enough = self._new_task["rows"][excess <= (1 - _ENOUGH) * excess[0]]
        return int(enough.iloc[0]) if len(enough) else None

    def _describe(self, report: bool) -> Summary:
        setting, reached = self._setting, self._curve.set_index("tasks").loc[self._tasks]
        size = count(setting.rows_per_task, "row")
        finding = (
            f"Collect {count(self._tasks, 'task')} of {size}, {self._tasks * setting.rows_per_task:,} in all, for a"
            f" chance of {self._power:.0%} that fit_meta finds exactly the {count(setting.k, 'true predictor')} among"
            f" {setting.p:,}. In {reached['draws']:.0f} simulated studies of that size it did so in"
            f" {reached['power']:.0%} (95% limits {reached['lower']:.0%} to {reached['upper']:.0%})."
        )
        sections = [Section("Power", self._power_blocks()), Section("What theory says", [self._theory()])]
        if report:
            sections[1:1] = [
                Section("More tasks or more rows", self._trade_blocks()),
                Section("A new task", self._novel_blocks()),
            ]
        inputs = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.inputs.items()
        )
        methods = (
            f"We simulated studies with {size} a task and {count(setting.p, 'independent normal predictor')}, of which"
            f" {setting.k:,} had an effect of {number(setting.effect)} that varied across tasks with standard deviation"
            f" {number(setting.task_sd)}; the noise had standard deviation {number(setting.noise)}. Each was analysed"
            " by meta sparse regression with the extended BIC, and the number of tasks was bisected until the exact"
            f" support was found in {self._power:.0%}. The analysis used {software()}, with seed {self._seed}."
        )
        notes = ["The simulated predictors are independent and normal. Correlated ones need more tasks."]
        if self._piloted:
            notes.append(
                "The effect is the pilot's weakest selected one. Selection overstates effects and misses weaker ones, "
                "so also try a smaller effect=."
            )
        if self._tasks < 8:
            notes.append("So few tasks can find the support, but give wide task-level errors. Aim for eight or more.")
        return Summary("Study plan", f"plan({inputs}, power={self._power:g})", finding, sections, notes, methods)

    def _power_blocks(self) -> list[Block]:
        curve = self._curve
        rows = [
            [f"{row.tasks:,}", *(f"{v:.1%}" for v in (row.power, row.lower, row.upper)), str(row.draws)]
            for row in curve.itertuples()
        ]
        caption = "The chance of the exact support, with 95% limits. The dashed lines mark the plan."
        header = ["Tasks", "Power", "Lower", "Upper", "Studies"]
        return [Grid(header, rows, source="curve", left=()), Chart("power", caption, self._draw_power)]

    def _draw_power(self, axes: Any) -> None:
        curve = self._curve
        axes.vlines(curve["tasks"], curve["lower"], curve["upper"], color=charts.BLUE, alpha=0.45, linewidth=2)
        charts.points(curve["tasks"], curve["power"], "Tasks", "Chance of the exact support", self._power, axes)
        axes.axvline(self._tasks, color=charts.INK, linewidth=0.9, linestyle="--")

    def _trade_blocks(self) -> list[Block]:
        trade = self._trade
        rows = [[f"{value:,}" for value in row] for row in trade.to_numpy()]
        draw = partial(charts.points, trade["rows_per_task"], trade["tasks"], "Rows a task", "Tasks needed", None)
        caption = "Other sizes of task are simulated more roughly, to about 10%."
        legend = "Larger tasks lose less to their intercepts; more tasks average out the differences between them."
        return [Grid(["Rows a task", "Tasks", "Rows in all"], rows, caption, left=()), Chart("trade", legend, draw)]

    def _novel_blocks(self) -> list[Block]:
        rows, errors = (
            self.novel_rows,
            self._new_task[self._new_task["rows"] <= max(30, 2 * (self.novel_rows or NEW_ROWS[-1]))],
        )
        text = "The slopes do not vary, so a new task needs rows only to fix its intercept."
        if rows != 0:
            needed = f"about {count(rows, 'row')}" if rows else f"more than {NEW_ROWS[-1]} rows"
            text = (
                f"With the support known, a new task needs {needed} for adapt to remove {_ENOUGH:.0%} of the error that"
                f" the common model makes beyond the noise. That does not grow with the {self._setting.p:,} candidates."
            )
        draw = partial(
            charts.points, errors["rows"], errors["mse"], "Rows seen", "Mean squared error", self._setting.noise**2
        )
        return [
            Text(text),
            Chart("novel", "A new task's prediction error after adapt. The dashed line is the noise.", draw),
        ]

    def _theory(self) -> Facts:
        setting = self._setting
        proof, sharper = (rows / setting.rows_per_task for rows in setting.least_rows(self._power))
        rate, size = number(setting.rate), number(self._tasks / setting.rate)
        bound = (
            f"no method can have this power with under {number(sharper, 2)} tasks (Fano's inequality as in Wang and "
            "Honorio's Theorem 3.4, with a row worth at most a Gaussian channel's capacity; the constant of their "
            f"proof gives {number(proof, 2)})"
        )
        return Facts(
            [("Rate", f"k log(p - k) / rows = {rate} tasks; the plan is C = {size} times that"), ("Lower bound", bound)]
        )
