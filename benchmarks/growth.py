"""How the time and memory of fit_meta and its summary grow with rows, tasks and predictors. Needs 8 GB.

    OPENBLAS_NUM_THREADS=1 python benchmarks/growth.py

Memory is the peak of what the fit allocates beside the caller's frame, which tracemalloc sees of NumPy and Numba.
"""

import tracemalloc

import pandas as pd
from timing import ar1_data, best_time

import metareg as mr

# Each size is tasks, rows a task and predictors.
SERIES = {
    "tasks": [(10_000, 5, 50), (100_000, 5, 50), (1_000_000, 5, 50)],
    "rows": [(100, 500, 50), (100, 5_000, 50), (100, 50_000, 50)],
    "predictors": [(100, 5, 1_000), (100, 5, 10_000), (100, 5, 100_000)],
}


def measure(tasks, rows, p):
    X, y, labels = ar1_data(tasks * rows, p, rows)
    data = pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame({"y": y, "task": labels})], axis=1)
    del X

    def work():
        return len(str(mr.fit_meta("y ~ .", data, "task")))

    seconds, _ = best_time(work, 5, budget=30)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, data.size * 8


if __name__ == "__main__":
    measure(20, 5, 300)
    print("Tasks, rows a task, predictors: seconds and MB, each over the line above (target 12); peak over data (3)")
    for name, sizes in SERIES.items():
        print(name)
        before = None
        for size in sizes:
            seconds, peak, held = measure(*size)
            growth = f"{seconds / before[0]:5.1f}x {peak / before[1]:5.1f}x" if before else " " * 13
            print(f"  {size!s:22} {seconds:7.2f} s {peak / 1e6:7.0f} MB  {growth}  {peak / held:.2f}", flush=True)
            before = seconds, peak
