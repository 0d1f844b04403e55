"""The commands, from the arguments to the output and the exit status."""

import inspect
import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, real_path, small
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import metareg as mr
from metareg import families
from metareg.cli import arguments as grammar
from metareg.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small().to_csv("data.csv", index=False)
    small()[:5].assign(time=9).to_csv("new.csv", index=False)

    def run(*arguments, status=0):
        assert main([word for part in arguments for word in ([part] if "~" in part else part.split())]) == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err and "a bug" not in err
        return err if status else out

    return run


def by_line(data):
    """Rows read from a file are known by their line numbers."""
    return data.set_axis(data.index + 2)


def test_the_demo_says_that_it_is_simulated(run, tmp_path, sketches):
    assert run("demo --report demo.html").startswith("Simulated study")
    assert "True common coefficients: x1 = 1" in (tmp_path / "demo.html").read_text("utf-8")
    result = json.loads(run("demo --json"))
    assert result["support"] == list(result["truth"])


@pytest.mark.parametrize(
    ("flags", "model", "options"),
    [
        ("", mr.fit_meta, {}),
        (
            "--lam cv --folds 3 --keep b --no-standardize",
            mr.fit_meta,
            {"lam": "cv", "folds": 3, "keep": "b", "standardize": False},
        ),
        ("--model group --penalty dirty", mr.fit_group, {"penalty": "dirty"}),
        ("--model spats --sparsity 1 --no-common", mr.fit_spats, {"sparsity": 1, "common": False}),
    ],
)
def test_fit_predict_and_adapt_equal_pythons(run, tmp_path, flags, model, options, sketches):
    data = by_line(small())
    fit = model("y ~ .", data, "time", **options)
    printed = run("fit", "y ~ .", "data.csv --task time --save fit --report fit.html", flags)
    assert (tmp_path / "fit.html").read_text("utf-8") == fit.to_html()
    assert printed == f"{fit}\n"
    assert_allclose(pd.read_csv(io.StringIO(run("predict fit data.csv"))).fit, fit.fitted)
    terms = json.loads(run("adapt fit new.csv --save novel --no-data --json"))["terms"]
    assert_allclose([term["estimate"] for term in terms], fit.adapt(data[:5]).tidy().estimate)
    run("predict novel new.csv --output out.json --json")
    assert_allclose(pd.read_json("out.json").fit, fit.adapt(data[:5]).predict(data[:5]))


def test_intervals_stability_compare_and_plan(run, tmp_path, sketches):
    run("fit", "y ~ .", "data.csv --task time --save fit --report fit.html --stability")
    assert "<h2>Stability" in (tmp_path / "fit.html").read_text("utf-8")
    assert run("predict fit new.csv --level common --interval").startswith("a,b,c,time,y,fit,lower,upper\n")
    compared = json.loads(run("compare", "y ~ .", "data.csv --task time --models mean,meta --json"))
    assert compared["best"] == "meta" and [row["model"] for row in compared["table"]] == ["mean", "meta"]
    assert json.loads(run("plan --pilot fit --power 0.3 --json"))["tasks"] <= 4


def test_predictions_hold_no_spreadsheet_formula(run):
    small().assign(**{"=1+1": "@SUM(A1)"}).to_csv("marked.csv", index=False)
    run("fit", "y ~ .", "data.csv --task time --save fit")
    header, row = run("predict fit marked.csv").splitlines()[:2]
    assert ",'=1+1," in header and ",'@SUM(A1)," in row and "'-" not in row


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["fit", "y ~ .", "absent.csv --task time"], "Cannot read absent.csv"),
        (["fit", "y ~ .", "data.csv --task tme"], "Did you mean 'time'"),
        (["fit", "y ~ +", "data.csv --task time"], "formula"),
        (["fit", "y ~ .", "data.csv --task time --penalty dirty"], "is for --model group"),
        (["fit", "y ~ .", "data.csv --task time --report data.csv"], "would overwrite"),
        (["fit", "y ~ .", "data.csv --task time --save no/where"], "no such folder"),
        (["predict data.csv data.csv"], "not written by fit.save"),
        (["fit", "y ~ .", "data.csv --task time --model mixed --lam 1"], "--lam is for --model meta, group or spats"),
        (["fit", "y ~ .", "data.csv --task time --no-reml"], "--reml is for --model mixed"),
        (["fit", "y ~ .", "data.csv"], "task"),
        (["fit", "y ~ .", "data.csv --task time --layer counts"], "AnnData"),
        (["fit", "y ~ .", "data.csv --task time --fdr 0.2"], "--fdr has no effect without --infer"),
        (["fit", "y ~ .", "data.csv --task time --infer --model group"], "--infer is for --model meta"),
        (["plan --p 10"], "plan needs k"),
    ],
)
def test_a_failure_is_one_message(run, arguments, says):
    assert says in run(*arguments, status=1)


def test_kouno(capsys):
    assert main(["fit", "EGR2 ~ .", str(real_path("kouno")), "--task", "time"]) == 0
    assert "960 rows in 8 tasks" in capsys.readouterr().out


def test_advice_is_in_flags_and_outputs_are_what_their_names_say(run):
    run("fit", "y ~ .", "data.csv --task time --save m")
    assert "metareg adapt and predict from that, or predict with --level common" in run("predict m new.csv", status=1)
    assert "writes CSV or JSON, not .xlsx" in run("predict m data.csv --output p.xlsx", status=1)


def test_three_marked_cells_drop_three_rows(run):
    small().assign(a=lambda d: d.a.mask(d.index < 3, -999)).to_csv("marked.csv", index=False)
    assert json.loads(run("fit", "y ~ .", "marked.csv --task time --na -999 --json"))["glance"]["n_dropped"] == 3


def test_predict_gives_every_cell_back_as_it_was_typed(run, tmp_path):
    small().assign(time=small().time + 1.1).to_csv("data.csv", index=False)
    run("fit", "y ~ a", "data.csv --task time --save fit")
    lines = ["a,time,id,n", "0.50,1.10,007,1", "-1e0,1.10,1.10,2", "+2,2.1,12E3,NA", "3,2.1,9007199254740993,4"]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    assert [line.rpartition(",")[0] for line in run("predict fit rows.csv").splitlines()] == lines
    rows = pd.DataFrame(json.loads(run("predict fit rows.csv --json")), dtype=object)
    assert rows.id.tolist() == ["007", "1.10", "12E3", "9007199254740993"]
    assert rows.a.tolist() == [0.5, -1, 2, 3] and rows.n.tolist() == [1, 2, None, 4]


@pytest.mark.parametrize(
    "output", ["--report new.csv", "--save new.csv", "--report notes", "--save notes", "--report fit", "--save r.html"]
)
def test_no_file_of_another_kind_is_overwritten(run, tmp_path, output):
    for name, text in {"notes": "Mine", "fit": "PK", "r.html": "<!DOCTYPE html>"}.items():
        (tmp_path / name).write_text(text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "another name" in run("fit", "y ~ .", "data.csv --task time", output, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_earlier_outputs_are_replaced_and_the_home_folder_is_found(run, tmp_path, monkeypatch, sketches):
    monkeypatch.setenv("HOME", str(tmp_path))
    for _ in range(2):
        run("fit", "y ~ .", "~/data.csv", "--task time", "--report=~/page", "--save=~/fit")
    mr.load("~/fit").to_html("~/r.html")
    assert (tmp_path / "r.html").read_bytes() == (tmp_path / "page").read_bytes()


def in_new_process(prelude, *arguments, **options):
    code = f"{prelude}\nimport runpy; runpy.run_module('metareg', run_name='__main__')"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-u", "-B", "-c", code, *arguments]
    return subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on a file's size")
def test_output_that_is_cut_short_is_a_failure(run):
    run("fit", "y ~ .", "data.csv --task time --save fit")
    with open("out.csv", "w") as file:
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
        done = in_new_process(limit, "predict", "fit", "data.csv", stdout=file)
    assert done.returncode == 1
    assert done.stderr == "metareg: error: Cannot write to standard output: File too large.\n"


def test_ctrl_c_during_start_up_is_one_line():
    prelude = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, about: event == "import" and about[0] == "numpy" and signal.raise_signal(signal.SIGINT))
"""
    done = in_new_process(prelude, "demo")
    assert (done.returncode, done.stderr) == (130, "metareg: interrupted\n")


def test_new_rows_are_labelled_as_the_fit_knows_them(run, tmp_path):
    data = small().assign(time=["1.1", "1.10"] * 12, g=["2.5", "2.50", "true"] * 8)
    data = data.assign(y=data.y + 5 * (data.time == "1.10") + 3 * (data.g == "2.50"))
    fit = mr.fit_meta("y ~ a + C(g)", data, "time", keep=".")
    fit.save("fit")
    for row in (1, 5):
        data[row : row + 1].to_csv("row.csv", index=False)
        assert json.loads(run("predict fit row.csv --json"))[0]["fit"] == pytest.approx(fit.fitted[row])


def study():
    data = mr.simulate(tasks=12, rows_per_task=12, p=4, k=2, noise=0.5, intercept_sd=1).data
    return data.assign(task=[f"{task:03}" for task in data.task], g=np.resize(["u", "v", "w"], len(data)))


@pytest.mark.parametrize(
    ("formula", "flags", "model", "options"),
    [
        ("y ~ . + (1 | task)", "--errors model", "fit_meta", {"errors": "model"}),
        ("y ~ .", "--task task --intercept random", "fit_meta", {"task": "task", "intercept": "random"}),
        (
            "y ~ . + (1 | task)",
            "--lam 0.1 --select terms --l1-ratio 0.5 --penalty-factor x1=3 --penalty-factor g=0.1",
            "fit_meta",
            {"lam": 0.1, "select": "terms", "l1_ratio": 0.5, "penalty_factor": {"x1": 3, "g": 0.1}},
        ),
        ("I(y > 0) ~ x1 + x2", "--task task --family binomial", "fit_meta", {"task": "task", "family": "binomial"}),
        ("y ~ x1 + x2 + (x1 | task)", "--model mixed --no-reml", "fit_mixed", {"reml": False}),
    ],
)
def test_random_effects_and_families_equal_pythons(run, formula, flags, model, options):
    study().to_csv("study.csv", index=False)
    fit = getattr(mr, model)(formula, study(), **options)
    result = json.loads(run("fit", formula, "study.csv --save fit --json", flags))
    assert_frame_equal(pd.read_json(io.StringIO(json.dumps(result["terms"]))), fit.tidy(), check_dtype=False)
    assert_frame_equal(pd.DataFrame(result["varcorr"]), fit.varcorr, check_index_type=False, check_column_type=False)
    predicted = pd.read_csv(io.StringIO(run("predict fit study.csv --type link")))
    assert_allclose(predicted.fit, fit.predict(study(), type="link"))


def test_infer_is_printed_reported_and_in_json(run, tmp_path, sketches):
    study().to_csv("study.csv", index=False)
    fit = mr.fit_meta("y ~ .", by_line(study()), "task")
    assert run("fit", "y ~ .", "study.csv --task task --infer") == f"{fit}\n\n{fit.infer()}\n"
    flags = "--infer --fdr 0.2 --terms x1 --terms x3 --json --report fit.html"
    found = json.loads(run("fit", "y ~ .", "study.csv --task task", flags))["infer"]
    expected = fit.infer(["x1", "x3"], fdr=0.2)
    assert found["discoveries"] == expected.discoveries == ["x1"]
    assert_allclose([term["q_value"] for term in found["terms"]], expected.tidy().q_value)
    assert (tmp_path / "fit.html").read_text("utf-8") == fit.to_html(infer=expected)


def test_many_new_tasks_are_adapted_and_predicted(run):
    old, new = study()[:108], study()[108:]
    fit = mr.fit_meta("y ~ .", old, "task")
    fit.save("fit")
    new.to_csv("new.csv", index=False)
    result = json.loads(run("adapt fit new.csv --save adapted --json"))
    assert [row["task"] for row in result["glance"]] == ["010", "011", "012"]
    new[-3:].to_csv("last.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict adapted last.csv")))
    assert_allclose(predicted.fit, fit.adapt(new[-12:]).predict(new[-3:]))
    assert "already adapted" in run("adapt adapted new.csv", status=1)


def test_an_h5ad_file_gives_its_genes_and_obs(run):
    import anndata
    from scipy import sparse

    data = study().rename(index="cell{}".format)
    genes = data.filter(like="x")
    cells = anndata.AnnData(genes * 0, obs=data[["task", "y"]].assign(y=data.y.mask(data.index == "cell0", -999)))
    cells.layers["counts"] = sparse.csr_matrix(genes)
    cells.write_h5ad("cells.h5ad")
    run("fit", "y ~ .", "cells.h5ad --task task --layer counts --na -999 --save fit")
    expected = mr.fit_meta("y ~ . - g", data[1:], "task").predict(data)
    predicted = pd.read_csv(io.StringIO(run("predict fit cells.h5ad")), index_col=0)
    assert list(predicted) == ["task", "y", "fit"] and list(predicted.index) == list(data.index)
    assert_allclose(predicted.fit, expected)
    assert json.loads(run("predict fit cells.h5ad --json"))[1][""] == "cell1"


@pytest.mark.parametrize("command", ["compare", "plan"])
def test_every_option_of_a_study_has_a_flag_that_reaches_it(run, monkeypatch, command):
    def record(*given, **options):
        raise mr.OptionError(json.dumps(options))

    values = {"family": "poisson", "intercept": "random", "holdout": "tasks", "layer": "raw", "weights": "a"}
    if command == "compare":
        values |= {"method": "similar", "noise": "task", "serial": "b", "slopes": "each"}
    parameters = inspect.signature(getattr(mr, command)).parameters
    names = set(parameters) - {"formula", "data", "task", "models", "pilot", "progress"}
    options = {name: values.get(name, number) for number, name in enumerate(sorted(names))}
    monkeypatch.setitem(vars(mr), command, record)
    flags = [f"--{name.replace('_', '-')} {value}" for name, value in options.items()]
    table = ["y ~ .", "data.csv --task time"] if command == "compare" else []
    passed = json.loads(run(command, *table, *flags, status=1).removeprefix("metareg: error: "))
    assert {name: passed[name] for name in names} == options


def test_the_flags_offer_every_family():
    assert set(grammar.FAMILIES) == set(families.FAMILIES)


@pytest.fixture
def trial(run):
    data = mr.simulate(tasks=12, rows_per_task=6, p=2, k=1, noise=1, intercept_sd=1).data
    data = data.assign(arm=np.array(["a", "b", "c"])[data.task % 3])
    data.to_csv("trial.csv", index=False)
    run("fit", "y ~ arm * x1 + (1 | task)", "trial.csv --model mixed --save trial")
    return mr.fit_mixed("y ~ arm * x1 + (1 | task)", data)


def test_means_and_trends_are_those_of_python(run, trial, tmp_path, sketches):
    def same(found, expected):
        assert_frame_equal(pd.DataFrame(found["table"]), expected.tidy(), check_dtype=False, rtol=1e-5)

    flags = "--by x1 --at x1=-1,2 --contrasts control --control b --json --table t.tex --figure f.svg --report r.html"
    found, means = json.loads(run("means trial arm", flags)), trial.means("arm", "x1", {"x1": [-1, 2]})
    same(found["means"], means)
    same(found["contrasts"], means.contrasts("control", control="b"))
    assert "tabular" in (tmp_path / "t.tex").read_text() and "<svg" in (tmp_path / "f.svg").read_text()
    assert "Dunnett" in (tmp_path / "r.html").read_text("utf-8")
    found = json.loads(run("trends trial x1 --by arm --weights ends=1,0,-1 --json"))
    same(found["contrasts"], trial.trends("x1", "arm").contrasts({"ends": [1, 0, -1]}))
    found = json.loads(run("fit", "y ~ arm * x1 + (1 | task)", "trial.csv --model mixed --means arm --json"))
    same(found["means"][1], trial.means("arm").contrasts())
    assert "must give numbers" in run("means trial arm --at x1=a", status=1)
    assert "no effect without" in run("means trial arm --adjust holm", status=1)


def test_a_saved_fit_gives_a_table_and_a_figure(run, trial, tmp_path):
    expected = mr.table({"A": trial}, labels={"arm": "Arm"}, stars=True, decimals=2)
    assert run("table trial --name A --label arm=Arm --stars --decimals 2 --table t.md") == f"{expected}\n"
    assert (tmp_path / "t.md").read_text("utf-8") == expected.to_markdown()
    run("plot trial lines --figure lines.png")
    assert (tmp_path / "lines.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in" in run("table trial --table trial.csv", status=1)


def test_a_saved_fit_gives_its_tests_and_variances(run, trial):
    assert [row["statistic"] for row in json.loads(run("anova trial --type 3 --json"))] == pytest.approx(
        trial.anova(type=3).statistic.tolist(), rel=1e-5
    )
    found = pd.DataFrame(json.loads(run("variances trial --bootstrap 39 --seed 1 --json")))
    assert_frame_equal(found, trial.variances(method="bootstrap", draws=39, seed=1), check_dtype=False, rtol=1e-4)
    assert "Residual" in run("variances trial")


def test_the_noise_and_the_groupings_reach_the_fit(run):
    data = mr.simulate(tasks=12, rows_per_task=6, p=2, k=2, noise=1, intercept_sd=1).data.assign(at=np.arange(72) % 6)
    data.assign(site=data.task % 4).to_csv("wide.csv", index=False)
    formula, data = "y ~ x1 + (1 | task) + (1 | site)", pd.read_csv("wide.csv")
    found = json.loads(run("fit", formula, "wide.csv --model mixed --serial at --noise", "~ x2", "--json --save fit"))
    fit = mr.fit_mixed(formula, data, serial="at", noise="~ x2")
    assert [found["glance"]["rho"], found["noise_coef"]["x2"]] == pytest.approx(
        [fit.rho, fit.noise_coef["x2"]], rel=1e-4
    )
    for flag, level in (("--level population", "population"), ("--grouping site", ["site"])):
        predicted = pd.read_csv(io.StringIO(run("predict fit wide.csv --interval confidence", flag)))
        assert_allclose(predicted.upper, fit.predict(data, level=level, interval="confidence").upper, atol=1e-4)
    assert (
        'slopes="each"' in json.loads(run("fit", "y ~ x1 + x2 + (1 | task)", "wide.csv --slopes each --json"))["call"]
    )
