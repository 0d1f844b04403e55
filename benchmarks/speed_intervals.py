"""Prediction intervals for 24,000 negative binomial rows: python benchmarks/speed_intervals.py [TYPICAL_COUNT ...]

It uses only the public functions, so another release's Python can run it for comparison. The checksum shows whether
the limits are the same. CPU seconds, one thread.
"""

import sys
import zlib

import numpy as np
import pandas as pd
from timing import best_time

import metareg as mr


def seconds(typical: float) -> str:
    rng = np.random.default_rng(0)
    tasks, x = np.repeat(np.arange(2000), 12), rng.standard_normal(24_000)
    mean = typical * np.exp(0.4 * x + 0.6 * rng.standard_normal(2000)[tasks])
    data = pd.DataFrame({"task": tasks, "x": x, "y": rng.poisson(rng.gamma(2.0, mean / 2.0))})
    fit = mr.fit_mixed("y ~ x + (1 | task)", data, family="negative_binomial")
    fit.predict(data[:10], interval="prediction")  # compiles
    time, table = best_time(lambda: fit.predict(data, interval="prediction"), budget=3)
    limits = table[["lower", "upper"]].to_numpy(dtype=np.int64)
    return f"a typical count of {typical:g}: {time:6.3f} s; checksum {zlib.crc32(limits.tobytes()):08x}"


if __name__ == "__main__":
    for count in map(float, sys.argv[1:] or ["5", "100"]):
        print(seconds(count), flush=True)
