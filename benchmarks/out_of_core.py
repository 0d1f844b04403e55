"""Fits to Parquet files 3.5 times the memory of a two-worker cluster, with a worker killed on the way.

    OPENBLAS_NUM_THREADS=1 python benchmarks/out_of_core.py [task] [random] [mixed]

It writes 4 GB to a temporary folder, and needs about 20 GB for the fit in memory that it compares with.
"""

import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client
from timing import ar1_data

import metareg as mr

WORKER_BYTES = 600_000_000
KILL_AFTER = 45  # seconds, by when there are sums to lose
FILES, ROWS, P, TASKS = 260, 40_000, 48, 2_000
FITS = {
    "task": partial(mr.fit_meta, "y ~ .", task="task"),
    "random": partial(mr.fit_meta, "y ~ .", task="task", intercept="random"),
    "mixed": partial(mr.fit_mixed, "y ~ . + (x0 | task)"),
}
MEMBERS = ("coef", "task_coef", "intercepts", "gamma", "linf_radius", "varcorr", "sigma")


def write(folder):
    """Every task spans many files, and one level of the factor is in the last file alone."""
    for at in range(FILES):
        X, _, _ = ar1_data(ROWS, P, seed=at)
        random = np.random.default_rng([1, at])
        tasks = (at * 37 + random.integers(200, size=ROWS)) % TASKS
        slopes = 1 + 0.2 * np.random.default_rng(2).normal(size=(TASKS, 10))
        batch = random.integers(2 + (at == FILES - 1), size=ROWS)
        y = (X[:, :40:4] * slopes[tasks]).sum(axis=1) + tasks % 7 + batch + 0.5 * random.normal(size=ROWS)
        part = (
            pd.DataFrame(X).add_prefix("x").assign(y=y, task=tasks, batch=pd.Categorical(np.array(list("abc"))[batch]))
        )
        part.to_parquet(folder / f"{at:04}.parquet", compression=None, use_dictionary=["batch"])


def on_cluster(work, folder):
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": WORKER_BYTES, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client:
        before = set(client.run(os.getpid).values())
        threading.Timer(KILL_AFTER, os.kill, [min(before), signal.SIGKILL]).start()
        start = time.perf_counter()
        fit = work(dd.read_parquet(folder))
        return fit, time.perf_counter() - start, len(before - set(client.run(os.getpid).values()))


def figures(fit):
    values = [getattr(fit, member) for member in MEMBERS] + [fit.tidy().std_error]
    return np.concatenate([np.ravel(np.asarray(value, dtype=float)) for value in values if value is not None])


def in_memory(model, folder):
    data = pd.read_parquet(folder)
    pa.default_memory_pool().release_unused()
    return figures(FITS[model](data)), data.memory_usage().sum()


def main():
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        for model in sys.argv[1:] or FITS:
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as apart:  # which gives its memory back
                near, size = apart.submit(in_memory, model, name).result()
            far, seconds, lost = on_cluster(FITS[model], name)
            print(
                f"{model}: {size / 1e9:.2f} GB, {size / (2 * WORKER_BYTES):.1f} times both workers' limits; "
                f"{seconds:.0f} s, {lost} workers lost, largest difference {np.abs(figures(far) - near).max():.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
