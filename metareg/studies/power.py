"""The simulations behind ``plan``: the chance of the exact support, and a new task's error."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._runtime import Runner
from metareg._types import Floats
from metareg._words import count
from metareg.design.arrays import Cases, Design, plain_design
from metareg.errors import DataError, LimitError
from metareg.families import FAMILIES, Family
from metareg.intercepts import Intercept
from metareg.models.meta.likelihood import fit_design
from metareg.models.meta.solve import solve
from metareg.models.meta.spec import MetaSpec
from metareg.studies.simulate import draw_study, name_predictors

MAX_CELLS = 10_000_000
_BATCH = 20
_ROUGH_DRAWS = 80
_TEST_ROWS = 500
# A new task has rows enough when this share of the error that its rows could remove is gone.
ENOUGH = 0.8
NEW_ROWS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200)


@dataclass(frozen=True)
class Setting:
    p: int
    k: int
    rows_per_task: int
    effect: float
    noise: float
    task_sd: float
    intercept_sd: float = 0.0
    family: Family = FAMILIES["gaussian"]
    level: float = 0.0
    """A typical task's intercept."""
    intercept: Intercept = Intercept.TASK
    """Of the analysis."""

    @property
    def gaussian(self) -> bool:
        return self.family.linear

    @property
    def spec(self) -> MetaSpec:
        return MetaSpec(family=self.family.name, intercept=self.intercept.value).on_one_thread

    @property
    def row_variance(self) -> float:
        """A row's noise on the link's scale, at the baseline."""
        return self.noise**2 if self.gaussian else float(1 / self.family.information(np.array(self.level)))

    def draw(self, tasks: int, *seeds: int) -> tuple[Design, Floats, Floats]:
        """A study, and its tasks' true slopes (tasks, k) and intercepts."""
        # Hashed, so that a user's own simulations with small seeds are fresh ones.
        seed = int(np.random.SeedSequence([*seeds, tasks, self.rows_per_task]).generate_state(1)[0])
        truth = {name: value for name, value in vars(self).items() if name != "intercept"}
        X, y, task, slopes, levels = draw_study(tasks, seed=seed, **truth)
        return plain_design(X, y, task, name_predictors(self.p), self.intercept, self.family.name), slopes, levels

    @property
    def rate(self) -> float:
        """Wang and Honorio's k log(p - k) / l."""
        return self.k * math.log(max(self.p - self.k, 2)) / self.rows_per_task

    def least_rows(self, power: float) -> tuple[float, float]:
        """Rows below which no method has this power, by Fano's inequality: at the proof's constant, and a sharper one.

        The proof of their Theorem 3.4 bounds a row's information by the divergence between two draws of the
        truth, which here is at most the signal-to-noise ratio. A Gaussian channel's capacity bounds it too.
        """
        if self.noise == 0:
            return 0.0, 0.0
        ratio = self.k * (self.effect**2 + self.task_sd**2) / self.noise**2
        supports = math.lgamma(self.p + 1) - math.lgamma(self.k + 1) - math.lgamma(self.p - self.k + 1)
        needed = max(power * supports - math.log(2), 0)
        return needed / ratio, needed / (math.log1p(ratio) / 2)


@dataclass
class Search:
    """Bisects on the number of tasks, simulating each number until it is clearly on one side of ``power``."""

    setting: Setting
    power: float
    draws: int
    seed: int
    runner: Runner
    tallies: dict[int, list[bool]] = field(default_factory=dict)

    def run(self) -> int:
        setting = self.setting
        # Six times the paper's rate suits strong effects; weak ones need rows in proportion to the noise.
        weakness = (setting.row_variance + setting.k * setting.task_sd**2) / setting.effect**2
        high = max(2, math.ceil(max(3 * setting.rate, 20 * weakness / (setting.rows_per_task - 1))))
        low, doublings = 0, 0
        while not self._reaches(high):
            doublings += bool(np.mean(self.tallies[high]) > 0.5)
            if doublings > 4:
                best = max(np.mean(tally) for tally in self.tallies.values())
                raise LimitError(
                    f"The chance of the exact support levels off near {best:.0%}, even with {count(high, 'task')}: the "
                    f"default rule now and then admits a false predictor. Ask for a power below {self.power:g}."
                )
            low, high = high, 2 * high
        while high - low > max(1, high // 40):
            middle = (low + high) // 2
            low, high = (low, middle) if self._reaches(middle) else (middle, high)
        return high

    def _reaches(self, tasks: int) -> bool:
        error = math.sqrt(self.power * (1 - self.power))
        while True:
            tally = self.simulate(tasks, _BATCH)
            lead = float(np.mean(tally)) - self.power
            if len(tally) >= self.draws or abs(lead) > 2.5 * error / math.sqrt(len(tally)):
                return lead >= 0

    def simulate(self, tasks: int, draws: int) -> list[bool]:
        """Add ``draws`` to the tally at this number of tasks."""
        setting, spec = self.setting, self.setting.spec
        if tasks * setting.rows_per_task * setting.p > MAX_CELLS:
            raise LimitError(
                f"This study needs about {count(tasks, 'task')} or more, and simulating it is past the limit of "
                f"{MAX_CELLS:,} rows times predictors. Plan for fewer predictors or a larger effect."
            )

        def exact(number: int) -> bool:
            design = setting.draw(tasks, self.seed, number)[0]
            try:
                return solve(design, spec).index.tolist() == list(range(setting.k))
            except DataError:  # such as a tiny study in which no row has the outcome
                return False

        tally = self.tallies.setdefault(tasks, [])
        label = f"{count(tasks, 'task')} of {setting.rows_per_task}"
        tally += self.runner.map(exact, range(len(tally), len(tally) + draws), label)
        return tally

    def curve(self) -> pd.DataFrame:
        """With Wilson's 95% limits."""
        from statsmodels.stats.proportion import proportion_confint

        tasks = sorted(self.tallies)
        found, n = np.array([(sum(self.tallies[t]), len(self.tallies[t])) for t in tasks]).T
        lower, upper = proportion_confint(found, n, method="wilson")
        limits = {"lower": np.clip(lower, 0, found / n), "upper": np.clip(upper, found / n, 1)}
        return pd.DataFrame({"tasks": tasks, "power": found / n, **limits, "draws": n})


def new_task_errors(setting: Setting, tasks: int, seed: int, runner: Runner, studies: int = 60) -> pd.DataFrame:
    """By the rows seen, the ``excess`` of a new task's mean deviance after ``adapt`` over that of its true model.

    The support is taken as known.
    """
    known, family = replace(setting, p=setting.k), setting.family
    if setting.gaussian:  # these rows have the predictors' first two moments, which is all that square loss sees
        X = math.sqrt(known.k) * np.vstack([np.eye(known.k), -np.eye(known.k)])
    else:
        X = np.random.default_rng(seed).normal(size=(_TEST_ROWS, known.k))
    cases = Cases(X, pd.RangeIndex(len(X)))

    def errors(number: int) -> list[float] | None:
        design = known.draw(max(tasks, 2), seed, number, 1)[0]
        design = replace(design, schema=replace(design.schema, keep=np.arange(known.k)))
        try:
            fit = fit_design(design, known.spec)
        except DataError:
            return None
        new, (slopes,), (level,) = replace(known, rows_per_task=NEW_ROWS[-1]).draw(1, seed, number, 2)
        models = [fit, *(fit.adapt(new.as_novel(np.arange(rows), design.schema)) for rows in NEW_ROWS)]
        mean = family.inverse(level + X @ slopes)
        return [float(family.deviance(mean, model.link(cases, None)).mean()) for model in models]

    found = [each for each in runner.map(errors, range(studies), "New tasks") if each is not None]
    return pd.DataFrame({"rows": [0, *NEW_ROWS], "excess": np.mean(found, axis=0)})


@dataclass(frozen=True, eq=False)
class Study:
    """The planned size, and the further simulations that are run on first use."""

    inputs: dict[str, Any]
    """The ``setting`` as keywords for ``simulate``."""
    piloted: bool
    setting: Setting
    power: float
    tasks: int
    curve: pd.DataFrame
    seed: int
    runner: Runner

    @lazy
    def trade(self) -> pd.DataFrame:
        own = self.setting.rows_per_task
        needed = {own: self.tasks}
        for rows in {max(2, own // 2), 2 * own, 4 * own} - {own}:
            with suppress(LimitError):
                other = replace(self.setting, rows_per_task=rows)
                needed[rows] = Search(other, self.power, _ROUGH_DRAWS, self.seed, self.runner).run()
        table = pd.DataFrame(sorted(needed.items()), columns=["rows_per_task", "tasks"])
        return table.assign(rows=table["rows_per_task"] * table["tasks"])

    @lazy
    def new_task(self) -> pd.DataFrame:
        return new_task_errors(self.setting, self.tasks, self.seed, self.runner)

    @property
    def novel_rows(self) -> int | None:
        if self.setting.task_sd == self.setting.intercept_sd == 0:
            return 0
        excess = self.new_task["excess"]
        enough = self.new_task["rows"][excess <= (1 - ENOUGH) * excess[0]]
        return int(enough.iloc[0]) if len(enough) else None
