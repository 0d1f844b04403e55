"""What ten times the tasks cost under each model of dependence or noise: python benchmarks/growth_options.py

There are 1,000 and then 10,000 tasks of 10 rows, with 10 predictors. Time is CPU time on one thread, from the formula
to the coefficients. Memory is the peak beside the caller's frame.
"""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import best_time

import metareg as mr

FIXED = " + ".join(f"x{j}" for j in range(10))
NESTED, CROSSED = "(1 | task) + (1 | school)", "(1 | task) + (1 | item)"
MODELS = {
    "fit_mixed, nested": (mr.fit_mixed, "y", NESTED, {}),
    "fit_mixed, crossed with 200 items": (mr.fit_mixed, "y", CROSSED, {}),
    "The same, binomial": (mr.fit_mixed, "yes", CROSSED, {"family": "binomial"}),
    "fit_mixed, gamma": (mr.fit_mixed, "amount", "(1 | task)", {"family": "gamma"}),
    "fit_mixed, a noise formula": (mr.fit_mixed, "y", "(1 | task)", {"noise": "~ x0"}),
    "fit_mixed, serial": (mr.fit_mixed, "y", "(1 | task)", {"serial": "day"}),
    "fit_meta, nested": (mr.fit_meta, "y", NESTED, {}),
    "fit_meta, crossed": (mr.fit_meta, "y", CROSSED, {}),
    "fit_meta, noise by task": (mr.fit_meta, "y", "(1 | task)", {"noise": "task"}),
}


def study(n_tasks):
    random, n = np.random.default_rng(0), 10 * n_tasks
    task, item, X = np.arange(n) // 10, random.integers(200, size=n), random.normal(size=(n, 10))
    levels = sum(random.normal(0, 0.5, codes.max() + 1)[codes] for codes in (task, task // 20, item))
    link = 0.5 * X[:, :3].sum(axis=1) + levels
    rows = pd.DataFrame(X).add_prefix("x").assign(task=task, school=task // 20, item=item, day=np.arange(n) % 10)
    return rows.assign(
        y=link + random.normal(size=n) * np.exp(random.normal(0, 0.5, n_tasks))[task],
        yes=link + random.logistic(size=n) > 0,
        amount=np.exp(link) * random.gamma(3, size=n),
    )


def cost(work):
    work()
    seconds, _ = best_time(work, 3, 2)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 1e6])


def fit(function, formula, rows, options):
    return function(formula, rows, **options).coef


if __name__ == "__main__":
    print("| Fit | Seconds at 100,000 rows | Time, over a tenth of them | Memory |\n|---|---|---|---|")
    studies = study(1_000), study(10_000)
    with threadpool_limits(1):
        for name, (function, response, bars, options) in MODELS.items():
            formula = f"{response} ~ {FIXED} + {bars}"
            small, large = (cost(partial(fit, function, formula, rows, options)) for rows in studies)
            print(f"| {name} | {large[0]:.2f} | {large[0] / small[0]:.1f} | {large[1] / small[1]:.1f} |", flush=True)
