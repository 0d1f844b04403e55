"""fit_meta with random intercepts beside free ones, and its growth in each family. Needs 8 GB.

    OPENBLAS_NUM_THREADS=1 python benchmarks/speed_random.py [tasks] [growth]

A time is from the formula to the coefficients. Memory is the peak beside the caller's frame, over the design's size.
"""

import sys
import tracemalloc

from timing import best_time

import metareg as mr


def study(tasks, rows, p, family="gaussian"):
    effect = 1.0 if family == "gaussian" else 0.4
    setting = {"effect": effect, "intercept_sd": 0.7, "correlation": 0.5, "family": family}
    setting |= {"noise": 0.5} if family == "gaussian" else {}
    return mr.simulate(tasks=tasks, rows_per_task=rows, p=p, task_sd=0.2 * (family == "gaussian"), **setting).data


def fit(data, **options):
    return mr.fit_meta("y ~ .", data, "task", **options).coef


def tasks():
    print("Tasks, rows a task, predictors: seconds with free intercepts, with random ones, and their ratio")
    for size in [(100, 5, 2000), (100, 200, 50), *((10**power, 5, 50) for power in range(2, 7))]:
        data = study(*size)
        free, random = (best_time(lambda k=k, d=data: fit(d, intercept=k), 7, 3)[0] for k in ("task", "random"))
        print(f"  {size!s:22} {free:8.3f} {random:8.3f} {random / free:6.2f}", flush=True)


def growth():
    print("From 1,000 tasks of 10 rows and 50 predictors: time and memory for ten times as much; peak over design")
    for family in ("gaussian", "binomial", "poisson"):
        costs = []
        for size in [(1000, 10, 50), (10_000, 10, 50), (1000, 100, 50), (1000, 10, 500)]:
            data = study(*size, family)
            seconds, _ = best_time(lambda d=data, f=family: fit(d, intercept="random", family=f), 3, 2)
            tracemalloc.start()
            fit(data, intercept="random", family=family)
            costs.append((seconds, tracemalloc.get_traced_memory()[1], data.size * 8))
            tracemalloc.stop()
        for name, (seconds, peak, held) in zip(("tasks", "rows", "predictors"), costs[1:], strict=True):
            ratios = f"{seconds / costs[0][0]:5.1f}x {peak / costs[0][1]:5.1f}x"
            print(f"  {family:9} {name:11} {ratios} {peak / held:5.2f}", flush=True)


if __name__ == "__main__":
    for family in ("gaussian", "binomial", "poisson"):
        fit(study(30, 5, 300, family), intercept="random", family=family)
    for part in sys.argv[1:] or ["tasks", "growth"]:
        {"tasks": tasks, "growth": growth}[part]()
