"""How often fit_group's summary says "The tasks share ...": python benchmarks/calibration_group.py [DRAWS]

On noise it must do so in at most 8% of draws, however the noise is shaped. The last design has real effects.
"""

import sys

import numpy as np
import pandas as pd

import metareg as mr

MOST_FALSE = 0.08
P = 20
# Each design's rows by task, and the options of its fit.
DESIGNS = {
    "Normal noise, 8 tasks of 30 rows": ([30] * 8, {}),
    "t3 noise, each task scaled by exp(0.7 z), 5 to 150 rows": ([5, 8, 12, 20, 40, 150], {}),
    "AR(1) at 0.8 in x and in the noise": ([30] * 8, {}),
    "Normal noise, dirty model at a given penalty": ([30] * 8, {"penalty": "dirty", "lam": 0.1, "lam_sparse": 0.04}),
    "A binary response, 8 to 150 rows, unlike levels": ([8, 12, 20, 40, 80, 150], {"family": "binomial"}),
    "Real: two slopes of size 0.5 and random sign": ([30] * 8, {}),
}


def draw(design: str, seed: int) -> pd.DataFrame:
    rng, sizes = np.random.default_rng(seed), DESIGNS[design][0]
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    values = rng.normal(size=(len(tasks), P + 1))
    if design.startswith("t3"):
        values = rng.standard_t(3, size=values.shape) * np.exp(0.7 * rng.normal(size=len(sizes)))[tasks, None]
    if design.startswith("AR"):
        for row in np.flatnonzero(np.diff(tasks) == 0):
            values[row + 1] = 0.8 * values[row] + 0.6 * values[row + 1]
    if design.startswith("A binary"):
        values[:, 0] = values[:, 0] + rng.normal(-0.5, 0.7, len(sizes))[tasks] > 0
    if design.startswith("Real"):
        values[:, 0] += (values[:, 1:3] * rng.choice([-0.5, 0.5], size=(len(sizes), 2))[tasks]).sum(axis=1)
    return pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(P))]).assign(task=tasks)


def rate(design: str, draws: int) -> float:
    fits = (mr.fit_group("y ~ .", draw(design, seed), "task", **DESIGNS[design][1]) for seed in range(draws))
    return float(np.mean(["The tasks share" in " ".join(str(fit).split()) for fit in fits]))


def rates(draws: int = 200) -> dict[str, float]:
    return {design: rate(design, draws) for design in DESIGNS}


if __name__ == "__main__":
    missed = False
    for name in DESIGNS:
        share = rate(name, int(sys.argv[1]) if len(sys.argv) > 1 else 200)
        missed |= share > MOST_FALSE and not name.startswith("Real")
        print(f"{share:6.1%}  {name}", flush=True)
    sys.exit(int(missed))
