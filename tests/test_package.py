"""The package as users install it: built from a clean copy, and run outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, small

ONE_KERNEL = "import numpy as np, metareg._moments as m; m._add_at(np.zeros((1, 1)), np.arange(1), np.ones((1, 1)))"
IMPORTABLE = "import importlib.util; print(importlib.util.find_spec('metareg') is not None)"


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments, cwd):
    return run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, cwd=cwd)


def build_wheel(route, source):
    for name in ("metareg", "templates"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "sdist":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    else:
        for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add"]):
            run("git", *arguments, cwd=source)
        pip("wheel", "--no-deps", "--no-build-isolation", "-w", "dist", f"git+{source.as_uri()}", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


@pytest.mark.parametrize("route", ["sdist", "git"])
def test_the_installed_command_runs_and_uninstalls_whole(route, tmp_path):
    if route == "git" and not shutil.which("git"):
        pytest.skip("needs git")
    source, home = tmp_path / "source", tmp_path / "venv"
    venv.create(home, symlinks=os.name != "nt")
    site, scripts = (Path(sysconfig.get_path(kind, "venv", {"base": home})) for kind in ("purelib", "scripts"))
    pip("--python", home, "install", "--no-deps", "--no-compile", build_wheel(route, source), cwd=tmp_path)
    modules = [{path.relative_to(top) for path in top.glob("metareg/**/*.py")} for top in (source, site)]
    assert modules[0] <= modules[1]

    # The new environment holds metareg alone, so the present Python runs it, with the dependencies.
    installed = partial(run, sys.executable, cwd=tmp_path, PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="")
    command = shutil.which("metareg", path=scripts)
    assert installed("-c", "import metareg; print(metareg.__file__)").startswith(str(site))
    assert "demo" in installed(command, "--help")
    if route == "git":  # once is enough for the rest; .ci/install runs the main job by both routes
        return
    # A new path would compile every kernel afresh. Here one is enough, and .ci/run runs the installed demo compiled.
    small().to_csv(tmp_path / "rows.csv", index=False)
    fit = ("fit", "y ~ a + b", "rows.csv", "--task", "time", "--report", "fit.html")
    assert "Call:" in installed(command, *fit, NUMBA_DISABLE_JIT="1")
    assert "<svg" in (tmp_path / "fit.html").read_text("utf-8")
    installed("-c", ONE_KERNEL, NUMBA_CACHE_DIR="", **dict.fromkeys(("XDG_CACHE_HOME", "HOME"), str(tmp_path / "user")))
    assert list(tmp_path.rglob("*.nbc"))

    importable = partial(run, shutil.which("python", path=scripts), "-I", "-c", IMPORTABLE, cwd=tmp_path)
    assert importable().strip() == "True"
    pip("--python", home, "uninstall", "-y", "metareg", cwd=tmp_path)
    assert importable().strip() == "False" and list(site.iterdir()) == []


def test_importing_leaves_the_slow_libraries_for_later():
    code = "import sys, metareg; print(*{'statsmodels', 'matplotlib', 'patsy', 'dask', 'jinja2'} & set(sys.modules))"
    assert run(sys.executable, "-c", code, cwd=ROOT).strip() == ""
