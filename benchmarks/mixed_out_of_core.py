"""fit_mixed on Parquet files four times the memory of a two-worker cluster, with a worker killed on the way.

    OPENBLAS_NUM_THREADS=1 python benchmarks/mixed_out_of_core.py

It writes 4 GB to a temporary folder, and needs about 16 GB for the fit in memory that it compares with.
"""

import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import out_of_core
import pandas as pd
from distributed import Client

import metareg as mr

FORMULA = "y ~ . + (x0 | task)"


def fit_despite_a_kill(folder):
    """One worker dies once there are sums to lose."""
    options = {"threads_per_worker": 1, "memory_limit": out_of_core.WORKER_BYTES, "dashboard_address": None}
    with Client(host="127.0.0.1", n_workers=2, **options) as client, ThreadPoolExecutor(1) as caller:
        first = min(client.run(os.getpid).values())
        running = caller.submit(mr.fit_mixed, FORMULA, dd.read_parquet(folder))
        while not running.done() and not any(
            "merge" in str(key) for keys in client.has_what().values() for key in keys
        ):
            time.sleep(0.5)
        if not running.done():
            os.kill(first, signal.SIGKILL)
        return running.result(), first not in client.run(os.getpid).values()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        out_of_core.write(Path(name))
        far, replaced = fit_despite_a_kill(name)
        data = pd.read_parquet(name)
    size, near = data.memory_usage().sum(), mr.fit_mixed(FORMULA, data)
    print(f"{len(data):,} rows, {size / 1e9:.2f} GB: {size / out_of_core.WORKER_BYTES / 2:.1f} times both limits")
    print(f"A worker was killed: {replaced}. The largest differences from the fit in memory:")
    for member in ("coef", "task_coef", "intercepts", "varcorr", "sigma"):
        print(f"  {member}: {np.max(np.abs(np.asarray(getattr(far, member)) - np.asarray(getattr(near, member)))):.1e}")
    print(f"  standard errors: {np.abs(far.tidy().std_error - near.tidy().std_error).max():.1e}")
