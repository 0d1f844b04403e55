import os
import subprocess
import sys
from pathlib import Path

import pytest

# Small problems run faster on one BLAS thread, and the test workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


def pytest_sessionstart(session):
    """Compile before xdist's workers start, or each would compile the same kernels. The tests report any failure."""
    if session.config.getoption("numprocesses"):
        subprocess.run([sys.executable, Path(__file__).with_name("warm_up.py")], check=False)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def sketches(monkeypatch):
    """For a test that reads a report's words or compares two reports, and does not look inside a figure."""
    from sketches import sketching_environment

    monkeypatch.setattr("metareg.report.page._environment", sketching_environment)
