"""What each command does."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

import metareg
from metareg._atomic import replacing
from metareg.cli.arguments import MODEL_OPTIONS
from metareg.design.formula import names_in
from metareg.errors import DataError, FileError, OptionError
from metareg.report.page import write_page
from metareg.results.novel import NovelFit
from metareg.results.predictor import model_of
from metareg.results.result import summary_of
from metareg.storage.tables import Source, read_table, to_csv

_FIT_OPTIONS = ("lam", "intercept", "standardize", "weights", "folds", "keep", "tol", "seed", "n_jobs")
_OUTPUTS = {"report": "HTML", "save": "metareg's own format", "output": "CSV or JSON"}
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".tsv", ".parquet", ".gz", ".pdf", ".docx", ".png")


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    commands = {"demo": _demo, "fit": _fit, "predict": _predict, "adapt": _adapt, "compare": _compare, "plan": _plan}
    commands[arguments.command](arguments)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _check_outputs(arguments: Namespace) -> None:
    """Before any long work, so that none is lost and no input is overwritten."""
    inputs = ["file", "pilot", *(["model"] if arguments.command != "fit" else [])]
    taken = {path.resolve() for path in _given(arguments, inputs).values()}
    for name, path in _given(arguments, _OUTPUTS).items():
        if path.resolve() in taken:
            raise FileError(f"--{name} would overwrite {path}, which this command also uses. Choose another name.")
        if path.suffix.lower() in _NOT_WRITTEN:
            raise FileError(f"--{name} writes {_OUTPUTS[name]}, not {path.suffix}. Choose another name.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise FileError(
                f"Cannot write {path}: " + ("it is a folder." if path.is_dir() else "there is no such folder.")
            )
        taken.add(path.resolve())
    for flag, needs in (("no_data", "save"), ("stability", "report")):
        if getattr(arguments, flag, False) and getattr(arguments, needs) is None:
            raise OptionError(f"--{flag.replace('_', '-')} has no effect without --{needs}.")


def _read(
    arguments: Namespace, expected: Iterable[str], labels: Iterable[str]
) -> tuple[pd.DataFrame, pd.Series | None]:
    options = (arguments.encoding, arguments.decimal, arguments.sheet, arguments.na)
    return read_table(Source(arguments.file, set(expected), set(labels), *options))


def _read_study(arguments: Namespace) -> pd.DataFrame:
    named, factors = names_in(arguments.formula)
    data, row_names = _read(arguments, [arguments.task, *named], [arguments.task, *factors])
    if row_names is not None:
        print("metareg: the first column has no name, and was read as row names.", file=sys.stderr)
    return data


def _read_for(fit: Any, arguments: Namespace) -> tuple[pd.DataFrame, pd.Series | None]:
    schema = model_of(fit).schema
    labels = [name for name in schema.recipe.sources if not schema.recipe.numeric.get(name)]
    return _read(arguments, map(str, schema.columns), [schema.roles.task, *labels])


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Not ``to_json``, which rounds."""
    usable = frame.notna() & ~frame.isin([float("inf"), float("-inf")])
    return frame.astype(object).where(usable, None).to_dict("records")


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, default=str, allow_nan=False)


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
        print(_json(head | extra))
    else:
        print(f"{preface}\n\n{result}".lstrip())
    for name, path in _given(arguments, ("save", "report")).items():
        print(f"metareg: wrote the {'fit' if name == 'save' else name} to {path}", file=sys.stderr)


def _fit_tables(fit: Any) -> dict[str, Any]:
    tables = {"glance": _records(fit.glance())[0], "support": fit.support, "terms": _records(fit.tidy())}
    return tables | ({"relations": _records(fit.relations())} if hasattr(fit, "relations") else {})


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
        arguments.formula, _read_study(arguments), arguments.task, **options
    )
    _show(fit, arguments, **_fit_tables(fit))


def _predict(arguments: Namespace) -> None:
    fit = metareg.load(arguments.model)
    if arguments.level is not None and isinstance(fit, NovelFit):
        raise OptionError("--level is not for an adapted fit, which has one task.")
    data, row_names = _read_for(fit, arguments)
    added = pd.DataFrame(fit.predict(data, **_given(arguments, ("level", "interval", "confidence", "type"))))
    for name in added.columns.intersection(data.columns):
        raise DataError(f"{arguments.file} already has a column {name!r}, which the output needs. Rename it.")
    table = pd.concat([*([] if row_names is None else [row_names.rename("")]), data, added], axis=1)
    text = _json(_records(table)) + "\n" if arguments.json else to_csv(table)
    if arguments.output is None:
        sys.stdout.write(text)
        return
    with replacing(arguments.output) as file:
        file.write(text.encode())


def _adapt(arguments: Namespace) -> None:
    fit = metareg.load(arguments.model)
    if isinstance(fit, NovelFit):
        raise OptionError(f"{arguments.model} is already adapted to one task. Give the file from fit --save.")
    novel = fit.adapt(_read_for(fit, arguments)[0], **_given(arguments, ["method"]))
    _show(novel, arguments, **_fit_tables(novel))


def _compare(arguments: Namespace) -> None:
    options = _given(arguments, ("models", "holdout", "shots", "splits", "weights", "seed", "n_jobs"))
    result = metareg.compare(arguments.formula, _read_study(arguments), arguments.task, **options)
    _show(result, arguments, best=result.best, table=_records(result.table.reset_index()))


def _plan(arguments: Namespace) -> None:
    options = _given(arguments, ("p", "k", "rows_per_task", "effect", "noise", "task_sd", "power", "seed", "n_jobs"))
    result = metareg.plan(pilot=arguments.pilot and metareg.load(arguments.pilot), **options)
    _show(result, arguments, tasks=result.tasks, curve=_records(result.curve))
