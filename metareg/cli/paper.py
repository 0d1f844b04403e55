"""The commands that take a saved fit on to a paper: its means, tests, tables and figures."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import metareg
from metareg._atomic import replacing
from metareg._words import clip, number
from metareg.cli.inputs import given
from metareg.cli.output import emit, in_words, records, to_json
from metareg.errors import OptionError
from metareg.models.means.grid import Variables
from metareg.results.members.predictor import model_of
from metareg.results.mixed import MixedFit
from metareg.results.new_task import AdaptedFit

_WRITERS = {".tex": "to_latex", ".md": "to_markdown", ".html": "to_html", ".htm": "to_html", ".txt": "to_text"}
_DPI = 300  # what journals ask of a picture


def estimates_json(estimates: Any) -> dict[str, Any]:
    return in_words(estimates) | {"table": records(estimates.tidy())}


def estimates(arguments: Namespace) -> None:
    """``means`` and ``trends``."""
    fit, options = metareg.load(arguments.model), given(arguments, ("by", "type", "level"))
    if isinstance(fit, AdaptedFit):
        raise OptionError(f"{arguments.model} is an adapted fit. Give the file from fit --save.")
    if arguments.contrasts and arguments.weights:
        raise OptionError("Give either --contrasts or --weights.")
    kind, settings = (
        arguments.contrasts or dict(arguments.weights or ()),
        given(arguments, ("adjust", "control", "across")),
    )
    if settings and not kind:
        raise OptionError(f"--{next(iter(settings))} has no effect without --contrasts.")
    found = {arguments.command: getattr(fit, arguments.command)(arguments.term, at=_at(fit, arguments), **options)}
    if kind:
        found["contrasts"] = found[arguments.command].contrasts(kind, **settings)
    last = list(found.values())[-1]
    if arguments.table is not None:
        _write_table(last.table(**given(arguments, ("digits", "decimals"))), arguments.table)
    if arguments.figure is not None:
        _write_figure(last, None, arguments.figure)
    if arguments.report is not None:
        fit.to_html(arguments.report, means=list(found.values()))
        _say("report", arguments.report)
    if arguments.json:
        emit(to_json({name: estimates_json(each) for name, each in found.items()}))
    else:
        emit("\n\n".join(map(str, found.values())) + "\n")


def _at(fit: Any, arguments: Namespace) -> dict[str, list[Any]] | None:
    """A level stays text, so that 1.10 is not taken for 1.1."""
    at: dict[str, list[Any]] = {}
    for spelt, text in arguments.at or ():
        variables, values = Variables.of(model_of(fit)), [value.strip() for value in text.split(",")]
        for name in variables.named("--at", spelt):
            try:
                at.setdefault(name, []).extend(map(float, values) if variables.is_number(name) else values)
            except ValueError:
                raise OptionError(f"--at must give numbers for {clip(name)}, not {clip(text)!r}.") from None
    return at or None


def anova(arguments: Namespace) -> None:
    fits = [metareg.load(path) for path in arguments.fits]
    if not isinstance(fits[0], MixedFit):
        raise OptionError("anova is for fits of --model mixed. For --model meta, use fit --infer.")
    first: Any = fits[0]
    _show_frame(first.anova(*fits[1:], **given(arguments, ["type"]), **_bootstrap(arguments)), arguments)


def variances(arguments: Namespace) -> None:
    fit, options = metareg.load(arguments.model), _bootstrap(arguments)
    if getattr(fit, "varcorr", None) is None:
        raise OptionError(f"{arguments.model} has no random part. Put a bar term, such as (1 | g), in the formula.")
    if options and not isinstance(fit, MixedFit):
        raise OptionError("--bootstrap is for fits of --model mixed, as it would not allow for a selection.")
    _show_frame(fit.variances(**given(arguments, ["level"]), **options), arguments)


def _bootstrap(arguments: Namespace) -> dict[str, Any]:
    options = given(arguments, ("draws", "seed", "n_jobs"))
    if options and "draws" not in options:
        raise OptionError("--seed and --n-jobs have no effect without --bootstrap.")
    return options and options | {"method": "bootstrap"}


def _show_frame(frame: Any, arguments: Namespace) -> None:
    text = frame.to_string(index=False, na_rep="", float_format=lambda value: number(value, 4)) + "\n"
    emit(to_json(records(frame)) if arguments.json else text)


def table(arguments: Namespace) -> None:
    names = ("names", "level", "limits", "std_errors", "p_values", "stars", "exponentiate", "digits", "decimals")
    fits = [metareg.load(path) for path in arguments.fits]
    found = metareg.table(fits, labels=dict(arguments.label or ()), **given(arguments, names))
    if arguments.table is not None:
        _write_table(found, arguments.table)
    emit(f"{found}\n")


def plot(arguments: Namespace) -> None:
    _write_figure(metareg.load(arguments.model), arguments.kind, arguments.figure)


def _write_table(found: Any, path: Path) -> None:
    getattr(found, _WRITERS[path.suffix.lower()])(path)
    _say("table", path)


def _write_figure(result: Any, kind: str | None, path: Path) -> None:
    from matplotlib import pyplot

    figure = result.plot(kind)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=_DPI)
    pyplot.close(figure)
    _say("figure", path)


def _say(what: str, path: Path) -> None:
    print(f"metareg: wrote the {what} to {path}", file=sys.stderr)
