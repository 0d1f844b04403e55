"""What each command does."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

import metareg
from metareg._atomic import replacing
from metareg.cli.arguments import MODEL_OPTIONS
from metareg.cli.inputs import measured_columns, read_for, read_study
from metareg.cli.output import FORMATS, check_outputs, emit, json_cells, records, to_csv, to_json
from metareg.errors import DataError, OptionError
from metareg.report.page import write_page
from metareg.results.novel import NovelFit
from metareg.results.predictor import model_of
from metareg.results.result import summary_of

_FIT_OPTIONS = ("lam", "intercept", "standardize", "weights", "folds", "keep", "tol", "seed", "n_jobs")


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    commands = {"demo": _demo, "fit": _fit, "predict": _predict, "adapt": _adapt, "compare": _compare, "plan": _plan}
    commands[arguments.command](arguments)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _check_outputs(arguments: Namespace) -> None:
    inputs = ["file", "pilot", *(["model"] if arguments.command != "fit" else [])]
    check_outputs(_given(arguments, FORMATS), _given(arguments, inputs).values())
    for flag, needs in (("no_data", "save"), ("stability", "report")):
        if getattr(arguments, flag, False) and getattr(arguments, needs) is None:
            raise OptionError(f"--{flag.replace('_', '-')} has no effect without --{needs}.")


def _show(result: Any, arguments: Namespace, preface: str = "", **extra: Any) -> None:
    if getattr(arguments, "save", None) is not None:
        result.save(arguments.save, data=not arguments.no_data)
    if preface and arguments.report is not None:
        summary = summary_of(result, report=True)
        write_page(replace(summary, finding=f"{preface} {summary.finding}"), arguments.report)
    elif arguments.report is not None:
        result.to_html(arguments.report, **({"stability": True} if getattr(arguments, "stability", False) else {}))
    if arguments.json:
        summary = summary_of(result)
        head = {"call": summary.call, "finding": summary.finding, "notes": list(summary.notes)}
        emit(to_json(head | extra))
    else:
        emit(f"{preface}\n\n{result}\n".lstrip())
    for name, path in _given(arguments, ("save", "report")).items():
        print(f"metareg: wrote the {'fit' if name == 'save' else name} to {path}", file=sys.stderr)


def _fit_tables(fit: Any) -> dict[str, Any]:
    tables = {"glance": records(fit.glance())[0], "support": fit.support, "terms": records(fit.tidy())}
    return tables | ({"relations": records(fit.relations())} if hasattr(fit, "relations") else {})


def _demo(arguments: Namespace) -> None:
    study = metareg.simulate(tasks=40, noise=0.5, intercept_sd=1.0)
    fit = metareg.fit_meta("y ~ .", study.data, task="task")
    _show(fit, arguments, str(study), truth=study.coef[study.support].to_dict(), **_fit_tables(fit))


def _fit(arguments: Namespace) -> None:
    for model, names in MODEL_OPTIONS.items():
        for name in _given(arguments, names if model != arguments.model else ()):
            raise OptionError(f"--{name.replace('_', '-')} is for --model {model}.")
    options = _given(arguments, [*_FIT_OPTIONS, *MODEL_OPTIONS[arguments.model]])
    fit = getattr(metareg, f"fit_{arguments.model}")(
        arguments.formula, read_study(arguments), arguments.task, **options
    )
    _show(fit, arguments, **_fit_tables(fit))


def _predict(arguments: Namespace) -> None:
    fit = metareg.load(arguments.model)
    if arguments.level is not None and isinstance(fit, NovelFit):
        raise OptionError("--level is not for an adapted fit, which has one task.")
    contents = read_for(model_of(fit).schema, arguments)
    data = contents.data
    added = pd.DataFrame(fit.predict(data, **_given(arguments, ("level", "interval", "confidence", "type"))))
    for name in added.columns.intersection(data.columns):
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
    if isinstance(fit, NovelFit):
        raise OptionError(f"{arguments.model} is already adapted to one task. Give the file from fit --save.")
    novel = fit.adapt(read_for(model_of(fit).schema, arguments).data, **_given(arguments, ["method"]))
    _show(novel, arguments, **_fit_tables(novel))


def _compare(arguments: Namespace) -> None:
    options = _given(arguments, ("models", "holdout", "shots", "splits", "weights", "seed", "n_jobs"))
    result = metareg.compare(arguments.formula, read_study(arguments), arguments.task, **options)
    _show(result, arguments, best=result.best, table=records(result.table.reset_index()))


def _plan(arguments: Namespace) -> None:
    options = _given(arguments, ("p", "k", "rows_per_task", "effect", "noise", "task_sd", "power", "seed", "n_jobs"))
    result = metareg.plan(pilot=arguments.pilot and metareg.load(arguments.pilot), **options)
    _show(result, arguments, tasks=result.tasks, curve=records(result.curve))
