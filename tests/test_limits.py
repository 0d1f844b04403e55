"""Refusing what is too large, and stopping when asked. Those run in a process of their own."""

import signal
import subprocess
import sys
import tracemalloc

import pytest

import metareg as mr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")

PAST_LIMITS = """
import resource
import numpy as np, pandas as pd, metareg as mr

rows = np.arange(400_000)
data = pd.DataFrame({"y": np.sin(rows), "x": np.cos(rows), "g": rows % 2_900, "h": rows % 2_897, "task": rows % 7})
wide = mr.simulate(p=5_000, tasks=2).data
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
for call in (
    lambda: mr.fit_meta("y ~ C(g)", data, "task"),
    lambda: mr.fit_group("y ~ C(g):C(h)", data, "task"),
    lambda: mr.fit_meta("y ~ .^3", wide, "task"),
    lambda: mr.fit_meta("y ~ " + "(" * 10_000 + "x", data, "task"),
    lambda: mr.fit_meta("y ~ x" + " + x" * 1_000_000, data, "task"),
    lambda: mr.fit_spats("y ~ x", data, "g"),
    lambda: mr.fit_spats("y ~ x", data, "task", kernel="rbf"),
    lambda: mr.simulate(tasks=10**9),
):
    try:
        call()
    except mr.LimitError:
        continue
    raise SystemExit("was not refused")
"""

INTERRUPTED = """
import signal, threading, time, sys
import metareg as mr

signal.signal(signal.SIGINT, signal.default_int_handler)
mr.{model}("y ~ .", mr.simulate(tasks=6, rows_per_task=10, p=30).data, "task", {options})
data = mr.simulate(tasks=600, rows_per_task=10, p=400, k=100, task_sd=1).data
threading.Timer(1, print, ["busy"], {{"flush": True}}).start()
while True:
    mr.{model}("y ~ .", data, "task", {options})
"""


def test_past_a_limit_nothing_large_is_allocated():
    done = subprocess.run([sys.executable, "-c", PAST_LIMITS], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("model", "options"), [("fit_group", "penalty='dirty'"), ("fit_spats", "n_jobs=2")])
def test_ctrl_c_ends_a_fit_of_many_minutes(model, options):
    code = INTERRUPTED.format(model=model, options=options)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"busy\n"
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.parametrize("options", [{"intercept": "random"}, {"family": "binomial"}])
def test_a_mixed_selection_peaks_under_three_times_the_design(options):
    data = mr.simulate(tasks=3000, rows_per_task=10, p=150, effect=0.4, family=options.get("family", "gaussian")).data
    mr.fit_meta("y ~ .", data[:500], "task", **options)
    tracemalloc.start()
    mr.fit_meta("y ~ .", data, "task", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * data.size
