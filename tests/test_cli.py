"""The commands, from the arguments to the output and the exit status."""

import io
import json

import pandas as pd
import pytest
from helpers import real_path, small
from numpy.testing import assert_allclose

import metareg as mr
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


def test_the_demo_says_that_it_is_simulated(run, tmp_path):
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
def test_fit_predict_and_adapt_equal_pythons(run, tmp_path, flags, model, options):
    data = pd.read_csv("data.csv")
    fit = model("y ~ .", data, "time", **options)
    assert run("fit", "y ~ .", "data.csv --task time --save fit --report fit.html", flags) == f"{fit}\n"
    assert (tmp_path / "fit.html").read_text("utf-8") == fit.to_html()
    assert_allclose(pd.read_csv(io.StringIO(run("predict fit data.csv"))).fit, fit.fitted)
    terms = json.loads(run("adapt fit new.csv --save novel --no-data --json"))["terms"]
    assert_allclose([term["estimate"] for term in terms], fit.adapt(data[:5]).tidy().estimate)
    run("predict novel new.csv --output out.json --json")
    assert_allclose(pd.read_json("out.json").fit, fit.adapt(data[:5]).predict(data[:5]))


def test_intervals_stability_compare_and_plan(run, tmp_path):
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
