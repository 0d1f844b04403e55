"""What a study's plan says of itself."""

from functools import partial
from typing import Any

from metareg._words import count, number
from metareg.describe.sections.family import model_name, scale_name
from metareg.intercepts import Intercept
from metareg.models.spec import software, spell_option
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import Worded, advised
from metareg.studies.power import ENOUGH, NEW_ROWS, Setting, Study

_INTERCEPTS = {
    Intercept.TASK: "a free intercept for each task",
    Intercept.RANDOM: "a random intercept",
    Intercept.COMMON: "one intercept",
}


def describe_plan(study: Study, report: bool) -> Summary:
    setting, power, tasks = study.setting, study.power, study.tasks
    reached = study.curve.set_index("tasks").loc[tasks]

    def finding(method: str) -> str:
        return (
            f"Collect {count(tasks, 'task')} of {count(setting.rows_per_task, 'row')},"
            f" {tasks * setting.rows_per_task:,} in all, for a chance of {power:.0%} that {method} finds exactly the"
            f" {count(setting.k, 'true predictor')} among {setting.p:,}. In {reached['draws']:.0f} simulated studies"
            f" of that size it did so in {reached['power']:.0%} (95% limits {reached['lower']:.0%} to"
            f" {reached['upper']:.0%})."
        )

    sections = [Section("Power", _power_blocks(study))]
    if report:
        sections += [
            Section("More tasks or more rows", _trade_blocks(study)),
            Section("A new task", _novel_blocks(study)),
        ]
    sections.append(Section("What theory says", [_theory(study)]))
    worded = Worded(finding("fit_meta"), finding("the analysis"))
    return Summary("Study plan", _call(study), worded, sections, _notes(study), _methods(study))


def _call(study: Study) -> str:
    setting, shown = study.setting, dict(study.inputs)
    if setting.intercept is not (Intercept.TASK if setting.gaussian else Intercept.RANDOM):
        shown["intercept"] = setting.intercept.value
    spelt = [f"{name}={v:.4g}" if isinstance(v, float) else f"{name}={spell_option(v)}" for name, v in shown.items()]
    return f"plan({', '.join(spelt)}, power={study.power:g})"


def _methods(study: Study) -> str:
    setting, family = study.setting, study.setting.family
    scale = "" if setting.gaussian else f" on the {scale_name(family)}"
    if setting.gaussian:
        response = f"The noise had standard deviation {number(setting.noise)}"
    else:
        theta = f" with {family.parameter} {number(family.size)}" if family.size else ""
        noun = "count" if family.counts else "measurement"
        kind = "binary" if family.has_trials else f"a {model_name(family)} {noun}{theta}"
        response = f"The response was {kind}, with mean {number(study.inputs['baseline'])} in a typical task at x = 0"
    if setting.intercept_sd:
        response += f", and the tasks' levels had standard deviation {number(setting.intercept_sd)}"
    varied = f"that varied across tasks with standard deviation {number(setting.task_sd)}"
    return (
        f"We simulated studies with {count(setting.rows_per_task, 'row')} a task and"
        f" {count(setting.p, 'independent normal predictor')}, of which {setting.k:,} had an effect of"
        f" {number(setting.effect)}{scale} {varied if setting.task_sd else 'in every task'}."
        f" {response}. Each was analysed by meta sparse regression with {_INTERCEPTS[setting.intercept]} and the"
        f" extended BIC, and the number of tasks was bisected until the exact support was found in {study.power:.0%}."
        f" The analysis used {software()}, with seed {study.seed}."
    )


def _notes(study: Study) -> list[str]:
    notes = ["The simulated predictors are independent and normal. Correlated ones need more tasks."]
    if study.piloted:
        text = "The effect is the pilot's weakest selected one. Selection overstates effects and misses weaker ones."
        notes.append(advised(text, "Also try a smaller effect=."))
    if study.tasks < 8:
        notes.append("So few tasks can find the support, but give wide task-level errors. Aim for eight or more.")
    return notes


def _power_blocks(study: Study) -> list[Block]:
    curve = study.curve

    def draw(axes: Any) -> None:
        axes.vlines(curve["tasks"], curve["lower"], curve["upper"], color=charts.BLUE, alpha=0.45, linewidth=2)
        charts.points(curve["tasks"], curve["power"], "Tasks", "Chance of the exact support", study.power, axes)
        axes.axvline(study.tasks, color=charts.INK, linewidth=0.9, linestyle="--")

    rows = [
        [f"{row.tasks:,}", *(f"{v:.1%}" for v in (row.power, row.lower, row.upper)), str(row.draws)]
        for row in curve.itertuples()
    ]
    caption = "The chance of the exact support, with 95% limits. The dashed lines mark the plan."
    header = ["Tasks", "Power", "Lower", "Upper", "Studies"]
    return [Grid(header, rows, source="curve", left=()), Chart("power", caption, draw)]


def _trade_blocks(study: Study) -> list[Block]:
    trade = study.trade
    rows = [[f"{value:,}" for value in row] for row in trade.to_numpy()]
    draw = partial(charts.points, trade["rows_per_task"], trade["tasks"], "Rows a task", "Tasks needed", None)
    caption = "Other sizes of task are simulated more roughly, to about 10%."
    legend = "Larger tasks lose less to their intercepts; more tasks average out the differences between them."
    return [Grid(["Rows a task", "Tasks", "Rows in all"], rows, caption, left=()), Chart("trade", legend, draw)]


def _novel_blocks(study: Study) -> list[Block]:
    setting, rows = study.setting, study.novel_rows
    errors = study.new_task[study.new_task["rows"] <= max(30, 2 * (rows or NEW_ROWS[-1]))]
    aim = f"{ENOUGH:.0%} of the error that the common model makes beyond the noise"
    if rows == 0:
        text = "The slopes do not vary, so a new task needs rows only to fix its intercept."
    elif rows is None:
        text = f"Even with the support known, {NEW_ROWS[-1]} rows of a new task do not remove {aim}."
    else:
        text = (
            f"With the support known, about {count(rows, 'row')} of a new task will remove {aim}. That does not grow"
            f" with the {setting.p:,} candidates."
        )
    caption = "A new task's prediction error, once the model is adapted to it."
    caption += " The dashed line is its true model's." if setting.noise else ""
    floor, label = setting.noise**2, "Mean squared error" if setting.gaussian else "Deviance above the true model's"
    draw = partial(charts.points, errors["rows"], errors["excess"] + floor, "Rows seen", label, floor)
    return [Text(text), Chart("novel", caption, draw)]


def _theory(study: Study) -> Facts:
    rate, size = number(study.setting.rate), number(study.tasks / study.setting.rate)
    facts = [("Rate", f"k log(p - k) / rows = {rate} tasks; the plan is C = {size} times that")]
    return Facts([*facts, ("Lower bound", _lower_bound(study.setting, study.power))])


def _lower_bound(setting: Setting, power: float) -> str:
    if not setting.gaussian:
        return "none, as Wang and Honorio's is for normal noise"
    proof, sharper = (rows / setting.rows_per_task for rows in setting.least_rows(power))
    return (
        f"no method can have this power with under {number(sharper, 2)} tasks (Fano's inequality as in Wang and "
        "Honorio's Theorem 3.4, with a row worth at most a Gaussian channel's capacity; the constant of their "
        f"proof gives {number(proof, 2)})"
    )
