"""compare with its default models, 10 rows a task and 20 predictors: python benchmarks/speed_compare.py [TASKS ...]

It uses the public interface alone, so run it in an environment with another release to time that one.
"""

import sys
import time

import metareg as mr


def study(tasks: int, p: int):
    return mr.simulate(tasks=tasks, rows_per_task=10, p=p, k=min(p, 5), noise=1, task_sd=0.5).data


if __name__ == "__main__":
    mr.compare("y ~ .", study(4, 3), "task", splits=2)  # loads the kernels
    for tasks in map(int, sys.argv[1:] or [100, 300]):
        data, start = study(tasks, 20), time.process_time()
        table = mr.compare("y ~ .", data, "task").table
        print(f"{tasks} tasks: {time.process_time() - start:.1f} s", table[["mse", "seconds"]].round(3).T, sep="\n")
