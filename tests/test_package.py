"""The package as users install it: built from a clean copy, and run outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_command_runs(route, tmp_path):
    if route == "git" and not shutil.which("git"):
        pytest.skip("needs git")
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("metareg", "templates"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":  # by way of an sdist
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        (wanted,) = source.glob("dist/*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add"]):
            run("git", *arguments, cwd=source)
        wanted = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-t", site, wanted, cwd=tmp_path)
    modules = [{path.relative_to(top) for path in top.glob("metareg/**/*.py")} for top in (source, site)]
    assert modules[0] <= modules[1]
    found = run(sys.executable, "-c", "import metareg; print(metareg.__file__)", cwd=tmp_path, PYTHONPATH=str(site))
    assert found.startswith(str(site))
    command = shutil.which("metareg", path=site / "bin")
    assert "demo" in run(command, "--help", cwd=tmp_path, PYTHONPATH=str(site))
    if route == "wheel":  # once is enough for the compiling; .ci/install runs the main job by both routes
        assert "Simulated study" in run(command, "demo", "--report", "demo.html", cwd=tmp_path, PYTHONPATH=str(site))
        assert "<svg" in (tmp_path / "demo.html").read_text("utf-8")


def test_importing_leaves_the_slow_libraries_for_later():
    code = "import sys, metareg; print(*{'statsmodels', 'matplotlib', 'patsy', 'dask', 'jinja2'} & set(sys.modules))"
    assert run(sys.executable, "-c", code, cwd=ROOT).strip() == ""
