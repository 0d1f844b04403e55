"""What the speed benchmarks share: a CPU timer and the simulated data."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from metareg._types import Floats, Ints

Result = TypeVar("Result")


def best_time(work: Callable[[], Result], runs: int = 5, budget: float = 10.0) -> tuple[float, Result]:
    """The least CPU time of ``runs`` calls, in seconds, and the last result.

    It stops early once ``budget`` seconds are spent. Call ``work`` once beforehand if it compiles.
    """
    times: list[float] = []
    while True:
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
        if len(times) >= runs or sum(times) >= budget:
            return min(times), result


def ar1_data(n: int, p: int, rows_per_task: int = 5, seed: int = 0) -> tuple[Floats, Floats, Ints]:
    """X (n, p) in C order, y and each row's task.

    Predictors are AR(1) at 0.5 with unit variance. Ten of them, placed at random, have coefficient 1, from
    which each task deviates with standard deviation 0.2. The noise has standard deviation 0.5.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    support = rng.choice(p, min(10, p), replace=False)
    tasks = np.arange(n) // rows_per_task
    coef = 1 + 0.2 * rng.standard_normal((tasks[-1] + 1, len(support)))
    y = (X[:, support] * coef[tasks]).sum(axis=1) + 0.5 * rng.standard_normal(n)
    return X, y, tasks
