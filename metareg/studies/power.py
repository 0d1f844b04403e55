"""The simulations behind ``plan``: the chance of the exact support, and a new task's error."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._runtime import Runner
from metareg._types import Floats
from metareg._words import count
from metareg.design.arrays import Design, plain_design
from metareg.errors import LimitError
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.solve import MetaSpec, solve
from metareg.studies.simulate import draw_study, name_predictors

MAX_CELLS = 10_000_000
_BATCH = 20
_ROUGH_DRAWS = 80
NEW_ROWS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 200)


@dataclass(frozen=True)
class Setting:
    p: int
    k: int
    rows_per_task: int
    effect: float
    noise: float
    task_sd: float

    def draw(self, tasks: int, *seeds: int) -> tuple[Design, Floats]:
        """A study, and its tasks' true slopes (tasks, k)."""
        # Hashed, so that a user's own simulations with small seeds are fresh ones.
        seed = int(np.random.SeedSequence([*seeds, tasks, self.rows_per_task]).generate_state(1)[0])
        X, y, task, slopes = draw_study(tasks, seed=seed, **vars(self))
        return plain_design(X, y, task, name_predictors(self.p)), slopes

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
        weakness = (setting.noise**2 + setting.k * setting.task_sd**2) / setting.effect**2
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
        setting = self.setting
        if tasks * setting.rows_per_task * setting.p > MAX_CELLS:
            raise LimitError(
                f"This study needs about {count(tasks, 'task')} or more, and simulating it is past the limit of "
                f"{MAX_CELLS:,} rows times predictors. Plan for fewer predictors or a larger effect."
            )

        def exact(number: int) -> bool:
            design, _ = setting.draw(tasks, self.seed, number)
            return solve(design, MetaSpec()).index.tolist() == list(range(setting.k))

        tally = self.tallies.setdefault(tasks, [])
        label = f"{count(tasks, 'task')} of {setting.rows_per_task}"
        tally += self.runner.map(exact, range(len(tally), len(tally) + draws), label)
        return tally

    def curve(self) -> pd.DataFrame:
        """With Wilson's 95% limits."""
        tasks = sorted(self.tallies)
        n = np.array([len(self.tallies[t]) for t in tasks])
        power, z = np.array([np.mean(self.tallies[t]) for t in tasks]), 1.96
        middle = (power + z**2 / (2 * n)) / (1 + z**2 / n)
        half = z * np.sqrt(power * (1 - power) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
        limits = {"lower": np.clip(middle - half, 0, power), "upper": np.clip(middle + half, power, 1)}
        return pd.DataFrame({"tasks": tasks, "power": power, **limits, "draws": n})


def new_task_errors(setting: Setting, tasks: int, seed: int, runner: Runner, studies: int = 60) -> pd.DataFrame:
    """The mean squared error of ``adapt`` on a new task against the rows seen, given the right support.

    The predictors are independent with unit variance, so the error follows from the coefficients.
    """
    known = replace(setting, p=setting.k)

    def errors(number: int) -> list[float]:
        design, _ = known.draw(max(tasks, 2), seed, number, 1)
        design = replace(design, schema=replace(design.schema, keep=np.arange(known.k)))
        fit = MetaFitted.of(design, MetaSpec())
        new, (slopes,) = replace(known, rows_per_task=NEW_ROWS[-1]).draw(1, seed, number, 2)
        adapted = [fit.adapt(new.as_novel(np.arange(rows), design.schema)).own for rows in NEW_ROWS]
        models = [(fit.common_intercept, fit.common[1]), *((one.intercept, one.coef) for one in adapted)]
        return [setting.noise**2 + b**2 + float(((w - slopes) ** 2).sum()) for b, w in models]

    mse = np.mean(runner.map(errors, range(studies), "New tasks"), axis=0)
    return pd.DataFrame({"rows": [0, *NEW_ROWS], "mse": mse})


@dataclass(frozen=True, eq=False)
class Study:
    """The planned size, and the further simulations that are run on first use."""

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
