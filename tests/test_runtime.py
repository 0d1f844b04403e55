"""Living with other code: Numba, its cache, threads and the cores."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
from helpers import ROOT, small

import metareg as mr
from metareg._extras import require
from metareg._runtime import Runner

KERNEL = """
from metareg._jit import kernel

@kernel
def twice(x):
    return 2 * x
"""


def python(code, cwd, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_other_numba_code_compiles_in_silence(capsys):
    mr.fit_meta("y ~ .", small(), "time")
    capsys.readouterr()
    scope = {}
    exec("def one(): return 1", scope)
    scope["one"].__module__ = None
    assert numba.njit(scope["one"])() == 1
    assert capsys.readouterr().err == ""


def test_a_damaged_cache_is_made_again(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)

    def compiles():
        code = "import doubling; assert doubling.twice(21) == 42"
        return "compiling" in python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).stderr

    assert compiles()
    for pattern in ("*.nbi", "*.nbc"):
        (damaged,) = tmp_path.rglob(pattern)
        damaged.write_bytes(b"")
        assert compiles()
    assert not compiles()


def test_the_cache_is_not_beside_the_source(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "doubling.py").write_text(KERNEL)
    home = dict.fromkeys(("XDG_CACHE_HOME", "HOME"), str(tmp_path / "home"))
    code = "import doubling; doubling.twice(21); print(doubling.twice.stats.cache_path)"
    folder = Path(python(code, tmp_path / "site", NUMBA_CACHE_DIR="", **home).stdout.strip())
    assert list(folder.glob("*.nbc")) and not list((tmp_path / "site").rglob("*.nb[ic]"))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_all_cores_means_those_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        threads = Runner(n_jobs=-1).map(lambda _: threading.get_ident(), range(8), "")
    finally:
        os.sched_setaffinity(0, allowed)
    assert set(threads) == {threading.get_ident()}


def test_fits_on_threads_leave_the_warning_filters_alone():
    def work(seed):
        return mr.fit_meta("y ~ .", small(), "time", seed=seed).summary()

    work(0)  # libraries add filters as they are imported
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))
    assert warnings.filters == before


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(ImportError, match=r'needs rdata.*pip install "metareg\[stats\]"'):
        require("rdata")
