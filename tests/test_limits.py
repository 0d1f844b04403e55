"""Refusing what is too large, and stopping when asked. Each runs in a process of its own."""

import signal
import subprocess
import sys

import pytest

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
