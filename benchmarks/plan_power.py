"""Do fresh studies of the size that plan() names reach the power that was asked for? A few minutes."""

import numpy as np

import metareg as mr

DRAWS = 500
CASES = [
    {"p": 100, "k": 5, "rows_per_task": 5, "effect": 1, "noise": 0.1, "task_sd": 0.2},
    {"p": 100, "k": 5, "rows_per_task": 5, "effect": 1, "noise": 1, "task_sd": 0.5},
    {"p": 44, "k": 3, "rows_per_task": 10, "effect": 0.3, "noise": 1, "task_sd": 0.1, "power": 0.9},
    {"p": 500, "k": 2, "rows_per_task": 2, "effect": 1, "noise": 1, "task_sd": 0.3, "power": 0.5},
    {
        "p": 100,
        "k": 5,
        "rows_per_task": 3,
        "effect": 1,
        "noise": 1,
        "task_sd": 0.3,
        "intercept_sd": 0.5,
        "intercept": "random",
    },
    {
        "p": 100,
        "k": 5,
        "rows_per_task": 10,
        "effect": 0.7,
        "task_sd": 0,
        "intercept_sd": 0.7,
        "family": "binomial",
        "baseline": 0.3,
    },
]

if __name__ == "__main__":
    for case in CASES:
        planned = mr.plan(**case)
        studies = (mr.simulate(tasks=planned.tasks, seed=seed, **planned.inputs) for seed in range(DRAWS))
        options = {name: case[name] for name in ("family", "intercept") if name in case}
        power = np.mean(
            [mr.fit_meta("y ~ .", study.data, "task", **options).support == study.support for study in studies]
        )
        print(f"{case}: {planned.tasks} tasks, fresh power {power:.3f}", flush=True)
