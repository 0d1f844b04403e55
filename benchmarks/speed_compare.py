"""compare with its default models, 10 rows a task and 20 predictors: python benchmarks/speed_compare.py [TASKS ...]

The default list leaves SPATS out at these sizes, so its cost is given apart. The script uses the public interface
alone, so it can time another release too.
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
        if table["mse"].isna()["spats"] and tasks <= 100:
            start = time.process_time()
            mr.compare("y ~ .", data, "task", models=["spats"])
            print(f"SPATS would add {time.process_time() - start:.1f} s")
