"""Simulated studies with a known truth, in the settings of Wang and Honorio."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import between, fraction, one_of, positive, whole
from metareg._types import Floats, Ints
from metareg._words import count, listing
from metareg.design.limits import check_size
from metareg.errors import OptionError
from metareg.families import FAMILIES, Family, get_family

SETTINGS = ("gaussian", "uniform", "mixture", "correlated", "task_correlated", "dependent")
_NOISE, _THETA = 0.1, 2.0  # the defaults
_MOST_COUNT = 1e15  # a double holds whole numbers to 9e15


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """``data`` has the columns ``task``, ``y``, ``x1``, ``x2``, ...; the rest is the truth behind them."""

    data: pd.DataFrame
    coef: pd.Series
    """The mean of the tasks' coefficients in the population."""
    support: list[str]
    _slopes: Floats

    @property
    def task_coef(self) -> pd.DataFrame:
        """Predictors by tasks."""
        full = np.zeros((len(self.coef), len(self._slopes)))
        full[: self._slopes.shape[1]] = self._slopes.T
        return pd.DataFrame(full, self.coef.index, pd.RangeIndex(1, len(self._slopes) + 1, name="task"))

    def __repr__(self) -> str:
        truth = listing([f"{name} = {self.coef[name]:g}" for name in self.support], 8) or "none"
        return (
            f"Simulated study: {count(len(self.data), 'row')} in {count(len(self._slopes), 'task')}, "
            f"{count(len(self.coef), 'predictor')}.\nTrue common coefficients: {truth}."
        )


def simulate(
    *,
    tasks: int = 30,
    rows_per_task: int = 5,
    p: int = 100,
    k: int = 5,
    effect: float = 1.0,
    noise: float = _NOISE,
    task_sd: float = 0.2,
    intercept_sd: float = 0.0,
    correlation: float = 0.0,
    setting: str = "gaussian",
    perturbation: float = 0.05,
    family: str = "gaussian",
    baseline: float | None = None,
    theta: float | None = None,
    seed: int = 0,
) -> Simulation:
    """Draw y = b_t + x·(w + Δ_t) + noise, where the first ``k`` of ``p`` entries of w equal ``effect``.

    In the other families b_t + x·(w + Δ_t) is the log odds or the log of the mean, and y is drawn from the family.

    Parameters
    ----------
    tasks, rows_per_task, p, k : int
    effect : float
    noise, task_sd, intercept_sd : float
        The standard deviations of the noise, of Δ_t on those k entries, and of b_t. Only the Gaussian has ``noise``.
    correlation : float
        Makes neighbouring predictors AR(1).
    setting : str
        - ``"gaussian"`` or ``"uniform"``: the distribution of x, Δ and the noise.
        - ``"mixture"``: each task lacks each effect with probability 1/2, so ``coef`` is half of ``effect``.
        - ``"correlated"``: x has covariance A'A, with A a random rotation plus entries uniform in ±``perturbation``.
        - ``"task_correlated"``: the same, with another A for each task.
        - ``"dependent"``: x has mean Δ_t, and A is a rotation plus ``perturbation`` times Δ_t Δ_t'.
    perturbation : float
    family : {"gaussian", "binomial", "poisson", "negative_binomial", "gamma"}
    baseline : float, optional
        The mean response at x = 0 in a typical task. By default 0, a chance of 1/2, or a count of 1.
    theta : float, optional
        The negative binomial's variance is mean + mean² / theta. By default 2.
    seed : int

    Returns
    -------
    simulation
        Its ``data``, and the truth behind them.

    Examples
    --------
    >>> import metareg as mr
    >>> mr.simulate(tasks=3, rows_per_task=4, p=5, k=2).data.shape
    (12, 7)
    """
    T, size, p, k = (
        whole("tasks", tasks, 1),
        whole("rows_per_task", rows_per_task, 1),
        whole("p", p, 1),
        whole("k", k, 0),
    )
    if k > p:
        raise OptionError(f"k ({k}) counts the true predictors, and cannot exceed p ({p}).")
    one_of("setting", setting, SETTINGS)
    effect, correlation = between("effect", effect, -np.inf, np.inf), between("correlation", correlation, -1, 1)
    spreads = {"noise": noise, "task_sd": task_sd, "intercept_sd": intercept_sd, "perturbation": perturbation}
    noise, task_sd, intercept_sd, perturbation = (between(name, v, 0, np.inf) for name, v in spreads.items())
    check_size(max(T * size, p * (setting in SETTINGS[3:])), p)
    distribution, level = read_family(family, baseline, theta, None if noise == _NOISE else noise)
    shape = (intercept_sd, correlation, setting, perturbation, distribution, level)
    X, y, task, slopes, _ = draw_study(T, size, p, k, effect, noise, task_sd, whole("seed", seed, 0), *shape)
    names = name_predictors(p)
    y = y.astype(np.int64) if distribution.discrete else y
    data = pd.concat([pd.DataFrame({"task": task + 1, "y": y}), pd.DataFrame(X, columns=names, copy=False)], axis=1)
    coef = pd.Series(np.where(np.arange(p) < k, effect / (2 if setting == "mixture" else 1), 0.0), names, name="coef")
    return Simulation(data, coef, names[: k if effect else 0], slopes)


def read_family(name: Any, baseline: Any, theta: Any, noise: float | None) -> tuple[Family, float]:
    """The family with its theta, and the baseline on the link's scale. None stands for an argument not given."""
    family = get_family(name, _THETA if theta is None else positive("theta", theta))
    if theta is not None and family.parameter is None:
        raise OptionError(f'theta belongs to family="negative_binomial", not "{name}".')
    if noise is not None and not family.linear:
        raise OptionError(
            f'noise belongs to family="gaussian": under "{name}" the mean fixes a row\'s variance. For overdispersed '
            'counts, use family="negative_binomial" with theta.'
        )
    if baseline is None:
        return family, 0.0
    if family.linear:
        return family, between("baseline", baseline, -np.inf, np.inf)
    check = fraction if family.has_trials else positive
    return family, float(family.link(np.array(check("baseline", baseline))))


def name_predictors(p: int) -> list[str]:
    return [f"x{j + 1}" for j in range(p)]


def draw_study(
    T: int, rows_per_task: int, p: int, k: int, effect: float, noise: float, task_sd: float, seed: int,
    intercept_sd: float = 0.0, correlation: float = 0.0, setting: str = "gaussian", perturbation: float = 0.0,
    family: Family = FAMILIES["gaussian"], level: float = 0.0,
) -> tuple[Floats, Floats, Ints, Floats, Floats]:  # fmt: skip
    """X, y, each row's task, and the tasks' slopes (T, k) and intercepts, for checked arguments."""
    random, size = np.random.default_rng(seed), rows_per_task

    def draw(*shape: int) -> Floats:
        return random.uniform(-(3**0.5), 3**0.5, shape) if setting == "uniform" else random.normal(size=shape)

    deviations = task_sd * draw(T, k)
    slopes = (effect + deviations) * (random.random((T, k)) < 0.5 if setting == "mixture" else 1)
    X = draw(p, T * size).T
    for j in range(1, p if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    if setting in SETTINGS[3:]:
        _mix(X, deviations, setting, perturbation, random)
    task = np.repeat(np.arange(T), size)
    gaussian = family.linear
    eta = noise * draw(T * size) if gaussian else np.zeros(T * size)
    levels = level + intercept_sd * draw(T)
    eta += levels[task]
    for j in range(k):
        eta += X[:, j] * slopes[task, j]
    if gaussian:
        return X, eta, task, slopes, levels
    mean = family.inverse(eta)
    if family.counts and mean.max() > _MOST_COUNT:
        raise OptionError(
            f"Some mean counts are past {_MOST_COUNT:.0e}. The effects are logs of ratios: make them smaller."
        )
    return X, family.draw(random, mean), task, slopes, levels


def _mix(X: Floats, deviations: Floats, setting: str, perturbation: float, random: np.random.Generator) -> None:
    p = X.shape[1]
    groups = np.split(X, 1 if setting == "correlated" else len(deviations))
    for rows, deviation in zip(groups, deviations, strict=False):
        q, r = np.linalg.qr(random.normal(size=(p, p)))
        rotation = q * np.sign(np.diag(r))
        if setting == "dependent":
            mean = np.pad(deviation, (0, p - len(deviation)))
            rows[:] = rows @ (rotation + perturbation * np.outer(mean, mean)) + mean
        else:
            rows[:] = rows @ (rotation + random.uniform(-perturbation, perturbation, (p, p)))
