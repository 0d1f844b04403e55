"""Printing the summary of a Gaussian mixed model: python benchmarks/speed_summary.py

It uses only the public functions, so another release's Python can run it for comparison. Each summary is of a new fit,
as a fit keeps what it has worked out. CPU seconds, one thread.
"""

import time

import numpy as np
import pandas as pd

import metareg as mr

DESIGNS = [
    ("A random intercept", 100_000, 10_000, "1", 0.0),
    ("The same, with a note that a slope varies", 100_000, 10_000, "1", 0.3),
    ("A correlated slope", 100_000, 10_000, "x0", 0.3),
    ("A random intercept", 20_000, 100, "1", 0.0),
    ("A correlated slope", 180, 18, "x0", 0.3),
]


def study(n: int, n_tasks: int, slope_sd: float, p: int = 10) -> pd.DataFrame:
    random = np.random.default_rng(0)
    g, X = np.arange(n) % n_tasks, random.normal(size=(n, p))
    level, slope = random.normal(size=(2, n_tasks))
    y = X.sum(axis=1) + level[g] + slope_sd * slope[g] * X[:, 0] + random.normal(size=n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, g=g).sort_values("g")


def seconds(formula: str, rows: pd.DataFrame) -> tuple[float, float]:
    start = time.process_time()
    fit = mr.fit_mixed(formula, rows)
    fitted = time.process_time()
    str(fit)
    return fitted - start, time.process_time() - fitted


if __name__ == "__main__":
    print("| Model | Rows | Tasks | The fit, ms | Its summary, ms |\n|---|---|---|---|---|")
    for name, n, n_tasks, bar, slope_sd in DESIGNS:
        rows = study(n, n_tasks, slope_sd)
        fit, summary = 1e3 * np.min([seconds(f"y ~ . + ({bar} | g)", rows) for _ in range(6)], axis=0)
        print(f"| {name} | {n:,} | {n_tasks:,} | {fit:.1f} | {summary:.1f} |", flush=True)
