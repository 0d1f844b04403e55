"""A default fit_group on many tasks of 5 rows, with 50 predictors: python benchmarks/group_many_tasks.py [TASKS ...]

It uses only the public functions, so another release's Python can run it for comparison. CPU seconds, one thread.
"""

import sys

from timing import best_time

import metareg as mr


def seconds(tasks: int) -> str:
    data = mr.simulate(tasks=tasks, rows_per_task=5, p=50, k=5, seed=0).data
    mr.fit_group("y ~ .", data[:1500], "task", lam=0.01)  # compiles
    time, fit = best_time(lambda: mr.fit_group("y ~ .", data, "task", progress=False), runs=1)
    return f"{tasks:6,} tasks: {time:6.2f} s; lam {fit.lam:.3g}, objective {fit.objective:.6g}"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["500", "5000"]):
        print(seconds(count), flush=True)
