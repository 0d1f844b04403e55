"""How many tasks a study needs for fit_meta's default to find the exact support."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from metareg._checks import between, fraction, one_of, positive, runner, whole
from metareg._words import listing
from metareg.errors import LimitError, OptionError
from metareg.families import get_family
from metareg.intercepts import Intercept
from metareg.report.summary import Summary
from metareg.results.members.result import Result
from metareg.studies.pilot import read_pilot
from metareg.studies.plan_summary import describe_plan
from metareg.studies.power import Search, Setting, Study
from metareg.studies.simulate import read_family

_DRAWS = 400
_FAMILY_DRAWS = 200  # a fit of a binary or count response takes over ten times as long


def plan(
    *,
    p: int | None = None,
    k: int | None = None,
    rows_per_task: int | None = None,
    effect: float | None = None,
    noise: float | None = None,
    task_sd: float | None = None,
    intercept_sd: float | None = None,
    family: str | None = None,
    baseline: float | None = None,
    theta: float | None = None,
    intercept: str | None = None,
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
        The change in the response, its log odds or its log mean, for one standard deviation of a true predictor.
    noise, task_sd : float
        The standard deviations of the rows' noise, and of an effect across tasks. Only the Gaussian has ``noise``.
    intercept_sd : float
        The standard deviation of the tasks' levels. Not needed where free task intercepts remove a Gaussian's.
    family, baseline, theta
        As for ``simulate``. A binary or count response needs its ``baseline``, and a negative binomial its ``theta``.
    intercept : {"task", "random", "common"}, optional
        Of the planned analysis, as for ``fit_meta``.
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
    given_too = {"intercept_sd": intercept_sd, "family": family, "baseline": baseline, "theta": theta}
    inputs = {name: v for name, v in (given | given_too | {"intercept": intercept}).items() if v is not None}
    setting, inputs = _read_setting(inputs, None if pilot is None else read_pilot(pilot))
    draws = _DRAWS if setting.gaussian else _FAMILY_DRAWS
    search = Search(setting, fraction("power", power), draws, whole("seed", seed, 0), runner(n_jobs, progress))
    tasks = search.run()
    for share in (0.5, 0.7, 1.5):  # the ends of the curve
        with suppress(LimitError):
            search.simulate(max(1, round(share * tasks)), draws // 10)
    return Plan(
        Study(inputs, pilot is not None, setting, search.power, tasks, search.curve(), search.seed, search.runner)
    )


def _read_setting(given: dict[str, Any], pilot: dict[str, Any] | None) -> tuple[Setting, dict[str, Any]]:
    """The checked setting, and the same as keywords for ``simulate``."""
    inputs = (pilot or {}) | given
    name = get_family(inputs.get("family", "gaussian")).name
    if pilot is not None and name != pilot["family"]:
        raise OptionError(f'The pilot\'s effects are on the scale of family="{pilot["family"]}". Refit it as "{name}".')
    gaussian = name == "gaussian"
    kinds = ("task", "random", "common")
    intercept = Intercept(one_of("intercept", inputs.get("intercept", "task" if gaussian else "random"), kinds))
    needed = ["p", "k", "rows_per_task", "effect", "noise" if gaussian else "baseline", "task_sd"]
    if not (gaussian and intercept.by_task):
        needed.append("intercept_sd")
    if get_family(name).parameter:
        needed.append("theta")
    if lacking := [each for each in needed if each not in inputs]:
        source = "Give them, or a pilot fit." if pilot is None else "The pilot has nothing to take them from."
        raise OptionError(f"plan needs {listing(lacking)}. {source}")
    family, level = read_family(name, inputs.get("baseline"), inputs.get("theta"), inputs.get("noise"))
    checked: dict[str, Any] = {
        "p": whole("p", inputs["p"], 1),
        "k": whole("k", inputs["k"], 1),
        "rows_per_task": whole("rows_per_task (one goes to the task's intercept)", inputs["rows_per_task"], 2),
        "effect": positive("effect", abs(between("effect", inputs["effect"], -math.inf, math.inf))),
    }
    spreads = [each for each in ("noise", "task_sd", "intercept_sd") if each in needed or each in given]
    checked |= {each: between(each, inputs[each], 0, math.inf) for each in spreads}
    sizes: dict[str, Any] = {"noise": 0.0, **checked}
    setting = Setting(**sizes, family=family, level=level, intercept=intercept)
    if setting.k > setting.p:
        raise OptionError(f"k ({setting.k}) counts the true predictors, and cannot exceed p ({setting.p}).")
    if not gaussian:
        checked["family"] = name
    return setting, checked | {each: float(inputs[each]) for each in ("baseline", "theta") if each in inputs}


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """The result of ``plan``."""

    _study: Study

    @property
    def tasks(self) -> int:
        """The number of tasks to collect."""
        return self._study.tasks

    @property
    def inputs(self) -> dict[str, Any]:
        """What was simulated, as keywords for ``simulate``."""
        return dict(self._study.inputs)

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
        return self._study.novel_rows

    def _describe(self, report: bool) -> Summary:
        return describe_plan(self._study, report)
