"""What each command does."""

import inspect
import sys
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

import metareg
from metareg._atomic import replacing
from metareg._words import listing
from metareg.cli import paper
from metareg.cli.arguments import MODELS
from metareg.cli.demo import demo
from metareg.cli.inputs import given, measured_columns, read_for, read_study
from metareg.cli.output import FORMATS, check_outputs, emit, in_words, json_cells, records, to_csv, to_json
from metareg.errors import DataError, OptionError
from metareg.report.page import write_page
from metareg.results.members.predictor import model_of
from metareg.results.members.result import summary_of
from metareg.results.new_task import AdaptedFit, NovelFits

_FIT_OPTIONS = (
    *("family", "layer", "weights", "errors", "noise", "lam", "intercept", "standardize", "folds", "keep", "select"),
    *("tol", "seed", "n_jobs", "l1_ratio", "penalty_factor", "reml", "penalty", "lam_sparse", "sparsity", "common"),
    *("structure", "kernel", "serial", "slopes"),
)
_COMPARE_OPTIONS = (
    *("models", "family", "layer", "intercept", "holdout", "shots", "method", "splits", "folds", "weights", "noise"),
    *("serial", "slopes", "seed", "n_jobs"),
)
_PLAN_OPTIONS = (
    *("p", "k", "rows_per_task", "effect", "noise", "task_sd", "intercept_sd", "family", "baseline", "theta"),
    *("intercept", "power", "seed", "n_jobs"),
)
_NEEDS = {"no_data": "save", "stability": "report", "fdr": "infer", "terms": "infer"}


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    _check_companions(arguments)
    commands = {"demo": _demo, "fit": _fit, "predict": _predict, "adapt": _adapt, "compare": _compare, "plan": _plan}
    commands |= {"means": paper.estimates, "trends": paper.estimates, "table": paper.table, "plot": paper.plot}
    commands |= {"anova": paper.anova, "variances": paper.variances}
    commands[arguments.command](arguments)


def _check_outputs(arguments: Namespace) -> None:
    inputs = ["file", "pilot", *(["model"] if arguments.command != "fit" else [])]
    check_outputs(given(arguments, FORMATS), [*given(arguments, inputs).values(), *getattr(arguments, "fits", ())])


def _check_companions(arguments: Namespace) -> None:
    present = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    for name, needs in _NEEDS.items():
        if name in present and needs not in present:
            raise OptionError(f"{_flag(name)} has no effect without {_flag(needs)}.")


def _show(result: Any, arguments: Namespace, preface: str = "", inference: Any = None, **extra: Any) -> None:
    means = [result.means(term) for term in getattr(arguments, "means", None) or ()]
    means = [part for each in means for part in ([each, each.contrasts()] if len(each.tidy()) > 1 else [each])]
    if getattr(arguments, "save", None) is not None:
        result.save(arguments.save, data=not arguments.no_data)
    if preface and arguments.report is not None:
        summary = summary_of(result, report=True)
        write_page(replace(summary, finding=f"{preface} {summary.finding}"), arguments.report)
    elif arguments.report is not None:
        sections = {"stability": getattr(arguments, "stability", False), "infer": inference, "means": means}
        result.to_html(arguments.report, **{name: wanted for name, wanted in sections.items() if wanted})
    if arguments.json:
        if inference is not None:
            tests = {"discoveries": inference.discoveries, "terms": records(inference.tidy())}
            extra["infer"] = in_words(inference) | tests
        if means:
            extra["means"] = list(map(paper.estimates_json, means))
        emit(to_json(in_words(result) | extra))
    else:
        emit("\n\n".join(str(part) for part in (preface, result, inference, *means) if part) + "\n")
    for name, path in given(arguments, ("save", "report")).items():
        print(f"metareg: wrote the {'fit' if name == 'save' else name} to {path}", file=sys.stderr)


def _fit_tables(fit: Any) -> dict[str, Any]:
    glance = records(fit.glance())
    tables = {
        "glance": glance if isinstance(fit, NovelFits) else glance[0],
        "support": fit.support,
        "terms": records(fit.tidy()),
    }
    if hasattr(fit, "relations"):
        tables["relations"] = records(fit.relations())
    if getattr(fit, "varcorr", None) is not None:
        tables["varcorr"] = fit.varcorr.rename(index=str, columns=str).to_dict()
    if getattr(fit, "noise_coef", None) is not None:
        tables["noise_coef"] = fit.noise_coef.rename(index=str).to_dict()
    return tables


def _demo(arguments: Namespace) -> None:
    study, fit = demo()
    _show(fit, arguments, str(study), truth=study.coef[study.support].to_dict(), **_fit_tables(fit))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _takes(model: str, option: str) -> bool:
    return option in inspect.signature(getattr(metareg, f"fit_{model}")).parameters


def _fit(arguments: Namespace) -> None:
    options = given(arguments, _FIT_OPTIONS)
    for name in options:
        if not _takes(arguments.model, name):
            models = listing([model for model in MODELS if _takes(model, name)], last="or")
            raise OptionError(f"{_flag(name)} is for --model {models}.")
    if arguments.infer and arguments.model != "meta":
        raise OptionError("--infer is for --model meta. The tests of --model mixed need none: it selects nothing.")
    if arguments.means and arguments.model not in ("meta", "mixed"):
        raise OptionError("--means is for --model meta or mixed.")
    if "penalty_factor" in options:
        options["penalty_factor"] = dict(options["penalty_factor"])
    function = getattr(metareg, f"fit_{arguments.model}")
    fit = function(arguments.formula, read_study(arguments), arguments.task, **options)
    inference = fit.infer(**given(arguments, ("terms", "fdr"))) if arguments.infer else None
    _show(fit, arguments, inference=inference, **_fit_tables(fit))


def _predict(arguments: Namespace) -> None:
    fit = metareg.load(arguments.model)
    if arguments.level is not None and isinstance(fit, AdaptedFit):
        raise OptionError("--level is not for an adapted fit, which predicts for its own tasks alone.")
    contents = read_for(model_of(fit).schema, arguments)
    added = pd.DataFrame(fit.predict(contents.data, **given(arguments, ("level", "interval", "confidence", "type"))))
    for name in added.columns.intersection(contents.cells.columns):
        raise DataError(f"{arguments.file} already has a column {name!r}, which the output needs. Rename it.")
    if arguments.json:
        measured = measured_columns(model_of(fit).schema)
        text = to_json(records(pd.concat([json_cells(contents, measured), added], axis=1)))
    else:
        text = to_csv(pd.concat([contents.cells, added], axis=1))
    if arguments.output is None:
        emit(text, "utf-8")
        return
    with replacing(arguments.output) as file:
        file.write(text.encode())


def _adapt(arguments: Namespace) -> None:
    fit = metareg.load(arguments.model)
    if isinstance(fit, AdaptedFit):
        raise OptionError(f"{arguments.model} is already adapted. Give the file from fit --save.")
    novel = fit.adapt(read_for(model_of(fit).schema, arguments).data, **given(arguments, ["method"]))
    _show(novel, arguments, **_fit_tables(novel))


def _compare(arguments: Namespace) -> None:
    options = given(arguments, _COMPARE_OPTIONS)
    result = metareg.compare(arguments.formula, read_study(arguments), arguments.task, **options)
    _show(result, arguments, best=result.best, table=records(result.table.reset_index()))


def _plan(arguments: Namespace) -> None:
    options = given(arguments, _PLAN_OPTIONS)
    result = metareg.plan(pilot=arguments.pilot and metareg.load(arguments.pilot), **options)
    _show(result, arguments, tasks=result.tasks, curve=records(result.curve))
