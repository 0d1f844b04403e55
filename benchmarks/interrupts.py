"""How long Ctrl-C can go unheard: the longest stretch of CPU time in a fit during which Python handles no signal.

OPENBLAS_NUM_THREADS=1 python benchmarks/interrupts.py [--seconds 20] [WORK ...]
"""

import argparse
import contextlib
import signal
import sys
import time

import numpy as np

import metareg as mr

LIMIT = 2  # seconds, as the docs promise
SLOPES = "y ~ . + (x1 + x2 | task)"
# For each work: the function, its formula and options, and the tasks, rows a task and predictors.
WORKS = {
    "mixed": ("fit_mixed", SLOPES, {}, (200_000, 10, 10)),
    "mixed-wide": ("fit_mixed", SLOPES, {}, (2_000, 20, 400)),
    "mixed-binomial": ("fit_mixed", SLOPES, {"family": "binomial"}, (100_000, 10, 10)),
    "meta-random": ("fit_meta", "y ~ . + (1 | task)", {}, (200_000, 5, 50)),
    "meta-binomial": ("fit_meta", "y ~ . + (1 | task)", {"family": "binomial"}, (2_000, 10, 1_000)),
    "meta-terms": (
        "fit_meta",
        "y ~ . + (1 | task)",
        {"select": "terms", "l1_ratio": 0.5, "lam": "cv"},
        (400, 10, 4_000),
    ),
    "group-binomial": ("fit_group", "y ~ . + (1 | task)", {"family": "binomial"}, (600, 20, 400)),
    "spats-binomial": ("fit_spats", "y ~ . + (1 | task)", {"family": "binomial"}, (600, 20, 100)),
}


def study(options, tasks, rows, p):
    data = mr.simulate(tasks=tasks, rows_per_task=rows, p=p, k=min(p, 50), effect=0.3, noise=1, intercept_sd=1).data
    return data.assign(y=data.y > 0) if "family" in options else data


def longest_silence(work, seconds):
    """And the CPU seconds that the work ran for, since it is stopped after ``seconds``."""
    heard = [time.process_time()]

    def hear(*_):
        heard.append(time.process_time())
        if heard[-1] - heard[0] > seconds:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGPROF, hear)
    signal.setitimer(signal.ITIMER_PROF, 0.05, 0.05)
    with contextlib.suppress(KeyboardInterrupt):
        work()
    signal.setitimer(signal.ITIMER_PROF, 0)
    heard.append(time.process_time())
    return np.diff(heard).max(), heard[-1] - heard[0]


def measure(name, seconds):
    function, formula, options, size = WORKS[name]

    def fit(data):
        return getattr(mr, function)(formula, data, **options).summary()

    fit(study(options, 10, 20, 4))  # compiles
    data = study(options, *size)
    silence, ran = longest_silence(lambda: fit(data), seconds)
    print(
        f"{name}, {size[0]:,} tasks of {size[1]}, p = {size[2]:,}: {silence:.2f} s at most, in {ran:.0f} s", flush=True
    )
    return silence


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--seconds", type=float, default=20, help="of CPU time, after which a fit is stopped")
    arguments = parser.parse_args()
    sys.exit(int(max(measure(name, arguments.seconds) for name in arguments.works or WORKS) > LIMIT))
