"""Compile the slow kernels into Numba's cache, each once, in two processes.

python tests/warm_up.py

Each job has kernels of its own. The longest go first, but for the Lasso's, which the later jobs load from the cache.
"""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import metareg as mr


def study(**options):
    data = mr.simulate(**{"tasks": 8, "rows_per_task": 12, "p": 6, "k": 2, "intercept_sd": 1} | options).data
    return data.assign(g=np.resize(list("uvw"), len(data)))


def group_norms():
    for data in (study(), study(tasks=200, rows_per_task=3)):
        mr.group_path(data[["x1", "x2", "x3"]], data.y, data.task, [0.01])
    mr.group_path(data[["x1", "x2", "x3"]], data.y, data.task, [0.01], penalty="l1inf")
    mr.fit_group("y ~ .", study(), "task", select="terms", lam=0.05)


def lasso():
    mr.fit_meta("y ~ .", study(), "task").adapt(study(tasks=1), method="lasso")
    mr.fit_meta("y ~ .", study(), "task", select="terms")


def laplace():
    for bars in ("(1 | task)", "(x1 | task)", "(x1 + x2 || task)"):
        mr.fit_mixed(f"y ~ x1 + x2 + {bars}", study(family="poisson"), family="poisson").tidy()


def mixed():
    mr.fit_mixed("y ~ x1 + (x1 | task)", study()).summary()
    mr.fit_mixed("y ~ x1 + (1 | task) + (1 | g)", study(tasks=150)).predict(study(), interval="confidence")


def tests_after_selection():
    mr.fit_meta("y ~ .", study(p=40, correlation=0.5), "task").infer()


def spats():
    for structure in ("sparse", "outlier", "precision"):
        mr.fit_spats("y ~ .", study(), "task", lam=0.1, sparsity=0.3, structure=structure)


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, warnings.simplefilter, ("ignore",)) as pool:
        for job in [pool.submit(job) for job in (group_norms, lasso, mixed, laplace, tests_after_selection, spats)]:
            job.result()
