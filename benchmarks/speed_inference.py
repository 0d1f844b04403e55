"""The time of what follows a fit: all tests, many new tasks, and the summary of a factor with many levels.

OPENBLAS_NUM_THREADS=1 python benchmarks/speed_inference.py [tests] [adapt] [200 500 1000 2000]

The levels also run on the first release, for a comparison.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from timing import best_time

import metareg as mr


def all_tests() -> None:
    designs = {
        "independent": {},
        "AR(1) at 0.7": {"correlation": 0.7},
        "10 tasks of 100 rows": {"tasks": 10, "rows_per_task": 100},
        "one shared factor, correlation 0.5": {},
    }
    for name, options in designs.items():
        data = mr.simulate(**{"tasks": 200, "p": 1000, "k": 8, "effect": 0.4, "noise": 1.0} | options).data
        if "factor" in name:
            genes = data.columns.drop(["y", "task"])
            data[genes] = data[genes].add(np.random.default_rng(0).normal(size=len(data)), axis=0)
        fitting, fit = best_time(partial(mr.fit_meta, "y ~ .", data, "task"), 3)
        testing, _ = best_time(fit.infer, 2)
        print(f"n = p = 1,000, {name}: fit {fitting:.3f} s, infer {testing:.2f} s, {testing / fitting:.1f} times")


def many_tasks() -> None:
    data = mr.simulate(tasks=600, p=20, intercept_sd=1).data
    training, new = data[data.task <= 100], data[data.task > 100]
    each = [rows for _, rows in new.groupby("task")]
    for intercept, method in [("task", "shrink"), ("task", "lasso"), ("random", "shrink")]:
        fit = mr.fit_meta("y ~ .", training, "task", intercept=intercept)

        def predict(rows: pd.DataFrame, fit=fit, method=method) -> pd.Series:
            return fit.adapt(rows, method).predict(rows)

        at_once, together = best_time(partial(predict, new), 3)
        loop, apart = best_time(lambda predict=predict: pd.concat(map(predict, each)), 1)
        print(
            f"500 new tasks, {intercept}, {method}: {at_once:.3f} s, the loop {loop:.2f} s, {loop / at_once:.0f} "
            f"times; they differ by {(together - apart).abs().max():.0e}"
        )


def many_levels(levels: int) -> tuple[float, float]:
    """Ten rows a level, dealt at random to 50 tasks. Gives the time of the fit, and of its summary."""
    random, n = np.random.default_rng(0), 10 * levels
    level, task, x = random.permutation(n) % levels, random.integers(50, size=n), random.normal(size=n)
    y = 3 * random.normal(size=levels)[level] + x + random.normal(size=50)[task] + 0.5 * random.normal(size=n)
    data = pd.DataFrame({"task": task, "g": pd.Categorical(level), "x": x, "y": y})
    fitting, fit = best_time(partial(mr.fit_meta, "y ~ x + g", data, "task"), 1)
    return fitting, best_time(fit.summary, 1)[0]


def main() -> None:
    for part in sys.argv[1:] or ["tests", "adapt", "200", "500", "1000", "2000"]:
        if part.isdigit():
            many_levels(250)  # loads the kernels
            print("{} levels: fit {:.2f} s, summary {:.2f} s".format(part, *many_levels(int(part))), flush=True)
        else:
            {"tests": all_tests, "adapt": many_tasks}[part]()


if __name__ == "__main__":
    main()
