"""The main job as a new user runs it. For a Python in which metareg has no extras; see .ci/install and .ci/oldest."""

import contextlib
import importlib
import io
import tempfile
from pathlib import Path

import metareg as mr
from metareg.cli import main

EXTRAS = {"t.dta": "stats", "t.sav": "stats", "t.rds": "stats", "t.h5ad": "anndata"}


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        return main(arguments), said.getvalue()


def check_the_main_job():
    data = mr.simulate(tasks=12, rows_per_task=10, p=5, k=2, intercept_sd=1).data
    data.to_csv("t.csv", index=False)
    data.to_parquet("t.parquet")
    data.assign(x5=data.x5.mask(data.index == 0)).to_excel("t.xlsx", index=False)
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        outputs = ("--save", "fit.metareg", "--report", "fit.html")
        status, said = command("fit", "y ~ . - x3 + bs(x3, df=4)", name, "--task", "task", *outputs)
        assert status == 0 and "x1" in said, said
    assert "<svg" in Path("fit.html").read_text("utf-8")
    status, said = command("predict", "fit.metareg", "t.csv", "--interval")
    assert status == 0 and "fit,lower,upper" in said, said
    mixed = mr.fit_mixed("y ~ x1 + (x1 | task)", data)
    binary = mr.fit_meta("y ~ .", data.assign(y=data.y > 0), "task", family="binomial")
    assert "x1" in mr.table(mr.load("fit.metareg"), mixed, binary).to_latex()


def check_that_extras_are_named():
    for name, extra in EXTRAS.items():
        Path(name).touch()
        status, said = command("fit", "y ~ .", name, "--task", "task")
        assert status == 1 and f'pip install "metareg[{extra}]"' in said, said
    try:
        importlib.import_module("metareg.sklearn")
    except ImportError as error:
        assert 'pip install "metareg[sklearn]"' in str(error), error
    else:
        raise AssertionError("scikit-learn is installed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check_the_main_job()
        check_that_extras_are_named()
    print(f"metareg in {Path(mr.__file__).parent} works without extras")
