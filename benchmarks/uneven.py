"""Simulated tasks that are as uneven as real ones, for the calibration benchmarks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metareg._types import Floats

DOMINANT = (500, *[10] * 11)
GRADED = tuple(np.geomspace(5, 300, 12).round().astype(int))


@dataclass(frozen=True)
class Setting:
    """y = level + x·(w + Δ) + noise, with ``effects`` first in w. The first ``varying`` slopes have SD ``task_sd``."""

    sizes: tuple[int, ...] = (10,) * 20
    p: int = 50
    effects: tuple[float, ...] = ()
    varying: int = 0
    task_sd: float = 0.0
    level_sd: float = 1.0
    noise: float = 1.0
    scaled: float = 0.0
    """Each task's x and y are multiplied by exp(scaled z)."""
    serial: float = 0.0
    """The correlation of a task's neighbouring rows, in x and in the noise."""
    correlation: float = 0.0
    """Of neighbouring predictors."""
    heavy: bool = False
    """t₃ noise, whose size in a task is exp(z / 2)."""
    between: int = 0
    """Every so many predictors, one is constant within tasks."""
    family: str = "gaussian"


@dataclass(frozen=True)
class Draw:
    data: pd.DataFrame
    coef: pd.Series
    mean: Floats
    """Each row's true linear predictor."""


def autoregressive(values: Floats, correlation: float) -> Floats:
    """Along the first axis, with the variance unchanged."""
    for i in range(1, len(values) if correlation else 0):
        values[i] = correlation * values[i - 1] + np.sqrt(1 - correlation**2) * values[i]
    return values


def draw(setting: Setting, seed: int, X: Floats | None = None) -> Draw:
    """``X`` replaces the simulated predictors."""
    random, n_tasks = np.random.default_rng(seed), len(setting.sizes)
    tasks = np.repeat(np.arange(n_tasks), setting.sizes)
    both = np.concatenate(
        [autoregressive(random.normal(size=(size, setting.p + 1)), setting.serial) for size in setting.sizes]
    )
    noise = both[:, -1]
    X = autoregressive(both[:, :-1].T.copy(), setting.correlation).T if X is None else X
    if setting.between:
        X[:, :: setting.between] = random.normal(size=(n_tasks, setting.p))[tasks, :: setting.between]
    if setting.heavy:
        noise = random.standard_t(3, len(tasks)) / np.sqrt(3) * np.exp(random.normal(size=n_tasks) / 2)[tasks]
    scale = np.exp(setting.scaled * random.normal(size=n_tasks))[tasks]
    X, coef = X * scale[:, None], np.pad(setting.effects, (0, setting.p - len(setting.effects)))
    slopes = coef + setting.task_sd * random.normal(size=(n_tasks, setting.p)) * (
        np.arange(setting.p) < setting.varying
    )
    mean = (X * slopes[tasks]).sum(axis=1) + setting.level_sd * random.normal(size=n_tasks)[tasks] * scale
    if setting.family == "gaussian":
        y = mean + setting.noise * noise * scale
    elif setting.family == "binomial":
        y = random.binomial(1, 1 / (1 + np.exp(-mean)))
    else:
        y = random.poisson(np.exp(mean) * (random.gamma(2, 0.5, len(mean)) if setting.family == "overdispersed" else 1))
    names = [f"x{j + 1}" for j in range(setting.p)]
    return Draw(pd.DataFrame(X, columns=names).assign(y=y, task=tasks), pd.Series(coef, names), mean)
