"""How often fit_meta's default rule finds the exact support with random intercepts, and in each family.

python benchmarks/recovery_mixed.py [DRAWS]
"""

import sys
from functools import partial

import numpy as np

import metareg as mr


def simulated(fitted_as=None, **setting):
    def draw(seed):
        study = mr.simulate(seed=seed, **setting)
        return study.data, study.support, fitted_as or setting.get("family", "gaussian")

    return draw


def task_level_predictors(tasks, level_sd, seed):
    """Two of the five true predictors, and 18 useless ones, are constant within tasks."""
    study, random = (
        mr.simulate(tasks=tasks, intercept_sd=level_sd, noise=0.5, seed=seed),
        np.random.default_rng([seed, 1]),
    )
    data = study.data
    for name in ["x1", "x2", *(f"x{j}" for j in range(83, 101))]:
        slopes = study.task_coef.loc[name, data.task].to_numpy()
        constant = random.normal(size=tasks)[data.task - 1]
        data = data.assign(y=data.y + study.coef[name] * constant - slopes * data[name], **{name: constant})
    return data, study.support, "gaussian"


def uneven_noise(seed):
    """No signal, in tasks of 2 to 30 rows with t3 noise whose size differs by task."""
    data, random = mr.simulate(tasks=30, rows_per_task=30, k=0, seed=seed).data, np.random.default_rng([seed, 1])
    data = data[data.index % 30 < np.geomspace(2, 30, 30)[data.task - 1]]
    levels, sizes = random.normal(size=(2, 30))[:, data.task - 1]
    return data.assign(y=levels + np.exp(0.7 * sizes) * random.standard_t(3, len(data))), [], "gaussian"


LEVELS = {"tasks": 60, "intercept_sd": 0.7, "task_sd": 0}
BINARY = {**LEVELS, "family": "binomial", "rows_per_task": 10}
OVERDISPERSED = {**LEVELS, "family": "negative_binomial", "k": 0}
# C = n / (k log(p - k)) is 1.98 at 9 tasks of 5 rows, 3.07 at 14 and 5.93 at 27.
ROWS = {
    "The paper's setting, C = 2": simulated(tasks=9),
    "The paper's setting, C = 3": simulated(tasks=14),
    "The paper's setting, C = 6": simulated(tasks=27),
    "Task-level predictors; 60 tasks, level SD 1": partial(task_level_predictors, 60, 1),
    "Task-level predictors; 40 tasks, level SD 1": partial(task_level_predictors, 40, 1),
    "Task-level predictors; 27 tasks, level SD 0.5": partial(task_level_predictors, 27, 0.5),
    "No signal": simulated(tasks=27, k=0, intercept_sd=1),
    "No signal, unequal tasks and heavy tails": uneven_noise,
    "Binary, effects 0.7": simulated(**BINARY, effect=0.7),
    "Binary, no signal": simulated(**BINARY, k=0),
    "Poisson, effects 0.35": simulated(**LEVELS, family="poisson", effect=0.35),
    "Overdispersed noise, as negative binomial": simulated(**OVERDISPERSED),
    "Overdispersed noise, as Poisson": simulated("poisson", **OVERDISPERSED),
    "Overdispersed noise of mean 10, as Poisson": simulated("poisson", **OVERDISPERSED, baseline=10),
}

if __name__ == "__main__":
    print(f"{'':<46} exact  misses  extras")
    for label, draw in ROWS.items():
        outcomes = []
        for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 200):
            data, truth, family = draw(seed)
            found = set(mr.fit_meta("y ~ . + (1 | task)", data, family=family).support)
            outcomes.append([found == set(truth), bool(set(truth) - found), bool(found - set(truth))])
        print(f"{label:<46}", *(f"{share:6.3f}" for share in np.mean(outcomes, axis=0)), flush=True)
