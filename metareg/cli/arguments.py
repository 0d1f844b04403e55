"""The command line's grammar. A model's option that is not given is left to the function's own default."""

import argparse
from typing import Any

from metareg._version import __version__
from metareg.cli.paper_arguments import add_paper_commands, file_path

MODELS = ("meta", "group", "spats", "mixed")
# Spelt out, since importing their module would make --help wait for NumPy.
FAMILIES = ("gaussian", "binomial", "poisson", "negative_binomial", "gamma")
_METHODS = ("shrink", "similar", "lasso")


def _counts(text: str) -> int | list[int]:
    if not all(part.strip().isdigit() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"write a whole number, or several as in 0,3,10, not {text!r}")
    return [int(part) for part in text.split(",")] if "," in text else int(text)


def _number_or_name(text: str) -> float | int | str:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _term_and_factor(text: str) -> tuple[str, float]:
    term, _, factor = text.rpartition("=")
    if not term.strip() or isinstance(_number_or_name(factor), str):
        raise argparse.ArgumentTypeError(f"write a term and a number, as in age=0.5, not {text!r}")
    return term.strip(), float(factor)


def _add_table(command: argparse.ArgumentParser, what: str) -> None:
    command.add_argument(
        "file", type=file_path, help=f"{what}: CSV or TSV (also .gz), Excel, Parquet, Stata, SPSS, R or .h5ad"
    )
    group = command.add_argument_group("reading the file")
    group.add_argument("--encoding", default="utf-8-sig", help="of a text file, such as cp1252 (default: UTF-8)")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="where the file leaves it in doubt")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook, or a data frame of an .RData file")
    group.add_argument("--na", action="append", metavar="TEXT", help="what marks a missing value; repeatable")


def _add_study(command: argparse.ArgumentParser) -> None:
    command.add_argument("formula", help='such as "y ~ ."')
    _add_table(command, "the data")
    command.add_argument("--task", metavar="COLUMN", help="each row's group, unless the formula has it, as in (1 | g)")
    command.add_argument("--weights", metavar="COLUMN", help="row weights")
    command.add_argument("--layer", metavar="NAME", help="of an .h5ad file, in place of its X")
    command.add_argument("--family", choices=FAMILIES, help="of the response (default: gaussian)")
    command.add_argument(
        "--intercept",
        choices=["task", "random", "common", "none"],
        help="(default: task; random with a bar term or another family)",
    )
    add = command.add_argument
    add("--folds", type=_number_or_name, help="a number of folds, or a column that assigns them")
    add("--noise", help='task: a noise level for each task; or a formula, as "~ sex" (default: common)')
    add("--serial", metavar="COLUMN", help="times, over which a task's errors correlate")
    add("--slopes", choices=["shared", "each", "correlated"], help="how the selected slopes vary (default: shared)")


def _add_outputs(command: argparse.ArgumentParser, save: bool = False) -> None:
    command.add_argument("--report", type=file_path, metavar="FILE", help="write the HTML report")
    if save:
        command.add_argument("--save", type=file_path, metavar="FILE", help="write the fit, for predict and adapt")
        command.add_argument("--no-data", action="store_true", help="keep no rows in the saved fit")
    command.add_argument("--json", action="store_true", help="print JSON in place of the summary")


def _add_running(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    command.add_argument("--n-jobs", type=int, metavar="N", help="threads; -1 for one a core (default: 1)")


def _add_fit(command: argparse.ArgumentParser) -> None:
    _add_study(command)
    add = command.add_argument
    add("--model", choices=MODELS, default="meta", help="mixed has no penalty (default: meta)")
    add("--lam", type=_number_or_name, help="a number, cv or cv1se; for meta also auto (its default) and theory")
    add("--standardize", action=argparse.BooleanOptionalAction, help="penalise at unit SD (default: yes)")
    add("--keep", action="append", metavar="TERM", help="a term that is never penalised; repeatable")
    add("--tol", type=float, help="the largest relative duality gap (default: 1e-6)")
    add("--select", choices=["columns", "terms"], help="terms: a factor or spline enters whole (default: columns)")
    add("--errors", choices=["task", "model"], help="from the tasks' spread, or the likelihood (mixed's default)")
    _add_running(command)
    _add_outputs(command, save=True)
    add("--means", action="append", metavar="FACTOR", help="add its marginal means and their pairs; repeatable")
    add("--stability", action="store_true", help="add selection frequencies to the report")
    add = command.add_argument_group("for --model meta").add_argument
    add("--infer", action="store_true", help="test every predictor, in a way that is valid after selection")
    add("--fdr", type=float, help="the false discovery rate for --infer (default: 0.1)")
    add("--terms", action="append", metavar="TERM", help="test only this term; repeatable")
    add("--l1-ratio", type=float, metavar="SHARE", help="below 1, the elastic net (default: 1)")
    add(
        "--penalty-factor",
        action="append",
        type=_term_and_factor,
        metavar="TERM=FACTOR",
        help="multiplies a term's penalty; repeatable",
    )
    add = command.add_argument_group("for --model mixed").add_argument
    add("--reml", action=argparse.BooleanOptionalAction, help="REML, or else maximum likelihood (default: yes)")
    add = command.add_argument_group("for --model group").add_argument
    add("--penalty", help="l12 (default), l1inf, dirty or shared")
    add("--lam-sparse", type=_number_or_name, metavar="LAM", help="for dirty and shared")
    add = command.add_argument_group("for --model spats").add_argument
    add("--sparsity", type=_number_or_name, help="from 0 to 1, or cv (default)")
    add("--common", action=argparse.BooleanOptionalAction, help="give the tasks a common mean (default: yes)")
    add("--structure", help="of the task covariance (default: sparse)")
    add("--kernel", help="rbf or poly")


def _add_plan(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--p", type=int, help="candidate predictors")
    add("--k", type=int, help="true predictors")
    add("--rows-per-task", type=int, metavar="N")
    add("--effect", type=float, help="the change in the response for one SD of a true predictor")
    add("--noise", type=float, help="the SD of the noise")
    add("--task-sd", type=float, metavar="SD", help="the SD of an effect across tasks")
    add("--intercept-sd", type=float, metavar="SD", help="the SD of the tasks' levels")
    add("--family", choices=FAMILIES, help="of the response (default: gaussian)")
    add("--baseline", type=float, help="the chance or mean count at x = 0 in a typical task")
    add("--theta", type=float, help="the negative binomial's dispersion parameter")
    add("--intercept", choices=["task", "random", "common"], help="of the planned analysis")
    add("--power", type=float, help="the wanted chance of the exact support (default: 0.8)")
    add("--pilot", type=file_path, metavar="MODEL", help="a saved fit that supplies whatever is not given")
    _add_running(command)
    _add_outputs(command)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="metareg", description="Sparse regression for many small related groups.", allow_abbrev=False
    )
    top.add_argument("--version", action="version", version=f"metareg {__version__}")
    commands: Any = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".", allow_abbrev=False)

    _add_outputs(command("demo", "fit a simulated study, and show its truth"))
    _add_fit(command("fit", "fit a model to a table"))

    predict = command("predict", "predict new rows from a saved fit")
    predict.add_argument("model", type=file_path, help="from fit --save or adapt --save")
    _add_table(predict, "the rows to predict")
    where = predict.add_mutually_exclusive_group()
    where.add_argument(
        "--level", choices=["task", "common", "population"], help="the last two ignore the tasks (default: task)"
    )
    where.add_argument(
        "--grouping", action="append", dest="level", metavar="NAME", help="use only its effects; repeatable"
    )
    predict.add_argument("--interval", nargs="?", const="prediction", choices=["prediction", "confidence"])
    predict.add_argument("--confidence", type=float, help="of the interval (default: 0.95)")
    predict.add_argument(
        "--type", choices=["score", "response", "link", "class"], help="score (default) is the same as response"
    )
    predict.add_argument("--output", type=file_path, metavar="FILE", help="write here in place of standard output")
    predict.add_argument("--json", action="store_true", help="give JSON in place of CSV")

    adapt = command("adapt", "fit new tasks from a few of their rows")
    adapt.add_argument("model", type=file_path, help="from fit --save")
    _add_table(adapt, "the rows of one new task, or of many")
    adapt.add_argument("--method", choices=_METHODS, help="(default: shrink)")
    _add_outputs(adapt, save=True)

    compare = command("compare", "score models on held-out data")
    _add_study(compare)
    compare.add_argument("--models", type=lambda text: text.split(","), help="such as pooled,meta,group (default: all)")
    compare.add_argument("--holdout", choices=["rows", "tasks"], help="new rows (default) or new tasks")
    compare.add_argument(
        "--shots",
        type=_counts,
        metavar="N",
        help="rows that a new task is seen through (default: 5); 0,3,10 gives a curve",
    )
    compare.add_argument("--method", choices=_METHODS, help="of adapting to a new task (default: shrink)")
    compare.add_argument("--splits", type=int, metavar="N", help="(default: 5)")
    _add_running(compare)
    _add_outputs(compare)

    add_paper_commands(command)
    _add_plan(command("plan", "say how many tasks a study needs"))
    return top
