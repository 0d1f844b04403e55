"""How many tasks a study needs for fit_meta's default to find the exact support."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import between, fraction, positive, runner, whole
from metareg._words import count, listing, number
from metareg.errors import LimitError, OptionError
from metareg.models.spec import software
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.results.predictor import model_of
from metareg.results.result import Result
from metareg.results.sparse import SparseFit
from metareg.studies.power import NEW_ROWS, Search, Setting, Study

_DRAWS = 400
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
    """Find by simulation the tasks that ``fit_meta``'s default needs for the exact support.

    Parameters
    ----------
    p, k : int
        The independent candidate predictors, and the true ones among them.
    rows_per_task : int
    effect : float
        The change in the response for one standard deviation of a true predictor.
    noise, task_sd : float
        The standard deviations of the rows' noise, and of an effect across tasks.
    power : float
        The wanted chance of the exact support.
    pilot : fit, optional
        Supplies whichever of the above are not given.
    seed, n_jobs, progress
        As for ``fit_meta``.

    Returns
    -------
    plan

    Examples
    --------
    >>> import metareg as mr
    >>> mr.plan(p=5, k=1, rows_per_task=10, effect=1, noise=0.5, task_sd=0.1).tasks < 5
    True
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
    return Plan(Study(setting, search.power, tasks, search.curve(), search.seed, search.runner), pilot is not None)


def _from_pilot(pilot: Any) -> dict[str, Any]:
    if not isinstance(pilot, SparseFit):
        raise OptionError(f"pilot must be a fit from fit_meta or fit_group, not a {type(pilot).__name__}.")
    fit = model_of(pilot)
    inputs: dict[str, Any] = {
        "p": int(fit.candidates.sum()),
        "rows_per_task": max(2, round(float(np.median(fit.schema.sizes)))),
        "noise": math.sqrt(fit.variation.noise),
    }
    selected = np.isin(fit.common[0], fit.selected)
    if not selected.any():
        return inputs
    size = fit.spread.free[fit.selected]
    return inputs | {
        "k": int(selected.sum()),
        "effect": float(np.abs(fit.refit.estimate[selected] * size).min()),
        "task_sd": float(np.sqrt(np.mean(fit.variation.variances[1:][selected] * size**2))),
    }


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """The result of ``plan``."""

    _study: Study
    _piloted: bool

    @property
    def tasks(self) -> int:
        """The number of tasks to collect."""
        return self._study.tasks

    @property
    def inputs(self) -> dict[str, Any]:
        """What was simulated, as keywords for ``simulate``."""
        return dict(vars(self._study.setting))

    @property
    def curve(self) -> pd.DataFrame:
        """The simulated ``power``, with 95% limits, at each number of ``tasks`` that was tried."""
        return self._study.curve.copy()

    @property
    def trade(self) -> pd.DataFrame:
        """The tasks needed at other sizes of task, more roughly. Simulated on first use."""
        return self._study.trade.copy()

    @property
    def novel_rows(self) -> int | None:
        """The rows with which ``adapt`` removes 80% of a new task's removable error; None if over 200."""
        if self._study.setting.task_sd == 0:
            return 0
        excess = self._study.new_task["mse"] - self._study.setting.noise**2
        enough = self._study.new_task["rows"][excess <= (1 - _ENOUGH) * excess[0]]
        return int(enough.iloc[0]) if len(enough) else None

    def _describe(self, report: bool) -> Summary:
        setting, power, tasks = self._study.setting, self._study.power, self.tasks
        reached = self._study.curve.set_index("tasks").loc[tasks]
        size = count(setting.rows_per_task, "row")
        finding = (
            f"Collect {count(tasks, 'task')} of {size}, {tasks * setting.rows_per_task:,} in all, for a"
            f" chance of {power:.0%} that fit_meta finds exactly the {count(setting.k, 'true predictor')} among"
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
            f" support was found in {power:.0%}. The analysis used {software()}, with seed {self._study.seed}."
        )
        notes = ["The simulated predictors are independent and normal. Correlated ones need more tasks."]
        if self._piloted:
            notes.append(
                "The effect is the pilot's weakest selected one. Selection overstates effects and misses weaker ones, "
                "so also try a smaller effect=."
            )
        if tasks < 8:
            notes.append("So few tasks can find the support, but give wide task-level errors. Aim for eight or more.")
        return Summary("Study plan", f"plan({inputs}, power={power:g})", finding, sections, notes, methods)

    def _power_blocks(self) -> list[Block]:
        curve = self._study.curve
        rows = [
            [f"{row.tasks:,}", *(f"{v:.1%}" for v in (row.power, row.lower, row.upper)), str(row.draws)]
            for row in curve.itertuples()
        ]
        caption = "The chance of the exact support, with 95% limits. The dashed lines mark the plan."
        header = ["Tasks", "Power", "Lower", "Upper", "Studies"]
        return [Grid(header, rows, source="curve", left=()), Chart("power", caption, self._draw_power)]

    def _draw_power(self, axes: Any) -> None:
        curve = self._study.curve
        axes.vlines(curve["tasks"], curve["lower"], curve["upper"], color=charts.BLUE, alpha=0.45, linewidth=2)
        charts.points(curve["tasks"], curve["power"], "Tasks", "Chance of the exact support", self._study.power, axes)
        axes.axvline(self._study.tasks, color=charts.INK, linewidth=0.9, linestyle="--")

    def _trade_blocks(self) -> list[Block]:
        trade = self._study.trade
        rows = [[f"{value:,}" for value in row] for row in trade.to_numpy()]
        draw = partial(charts.points, trade["rows_per_task"], trade["tasks"], "Rows a task", "Tasks needed", None)
        caption = "Other sizes of task are simulated more roughly, to about 10%."
        legend = "Larger tasks lose less to their intercepts; more tasks average out the differences between them."
        return [Grid(["Rows a task", "Tasks", "Rows in all"], rows, caption, left=()), Chart("trade", legend, draw)]

    def _novel_blocks(self) -> list[Block]:
        rows, errors = (
            self.novel_rows,
            self._study.new_task[self._study.new_task["rows"] <= max(30, 2 * (self.novel_rows or NEW_ROWS[-1]))],
        )
        text = "The slopes do not vary, so a new task needs rows only to fix its intercept."
        if rows != 0:
            needed = f"about {count(rows, 'row')}" if rows else f"more than {NEW_ROWS[-1]} rows"
            text = (
                f"With the support known, a new task needs {needed} for adapt to remove {_ENOUGH:.0%} of the error that"
                f" the common model makes beyond the noise. That does not grow with the "
                f"{self.inputs['p']:,} candidates."
            )
        draw = partial(
            charts.points,
            errors["rows"],
            errors["mse"],
            "Rows seen",
            "Mean squared error",
            self._study.setting.noise**2,
        )
        return [
            Text(text),
            Chart("novel", "A new task's prediction error after adapt. The dashed line is the noise.", draw),
        ]

    def _theory(self) -> Facts:
        setting = self._study.setting
        proof, sharper = (rows / setting.rows_per_task for rows in setting.least_rows(self._study.power))
        rate, size = number(setting.rate), number(self._study.tasks / setting.rate)
        bound = (
            f"no method can have this power with under {number(sharper, 2)} tasks (Fano's inequality as in Wang and "
            "Honorio's Theorem 3.4, with a row worth at most a Gaussian channel's capacity; the constant of their "
            f"proof gives {number(proof, 2)})"
        )
        return Facts(
            [("Rate", f"k log(p - k) / rows = {rate} tasks; the plan is C = {size} times that"), ("Lower bound", bound)]
        )
