"""The grammar of the commands that take a saved fit on to a paper."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

_SAVED = "from fit --save"


def file_path(text: str) -> Path:
    """A shell leaves the ~ of --report=~/r.html as it is."""
    return Path(os.path.expanduser(text))


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name.strip() or not value.strip():
        raise argparse.ArgumentTypeError(f"write a name, = and a value, not {text!r}")
    return name.strip(), value.strip()


def _weights(text: str) -> tuple[str, list[float]]:
    name, values = _assignment(text)
    try:
        return name, [float(value) for value in values.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write a name and numbers, as in ends=1,0,-1, not {text!r}") from None


def _add_digits(command: argparse.ArgumentParser) -> None:
    command.add_argument("--digits", type=int, metavar="N", help="significant digits in the table (default: 3)")
    command.add_argument("--decimals", type=int, metavar="N", help="a fixed number of decimals in their place")


def _add_grid(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--by", action="append", metavar="COLUMN", help="a result for each of its levels; repeatable")
    add("--at", action="append", type=_assignment, metavar="COLUMN=VALUES", help="as in age=8,14; repeatable")
    add("--level", type=float, help="the confidence of the limits (default: 0.95)")
    add = command.add_argument_group("contrasts").add_argument
    add("--contrasts", nargs="?", const="pairwise", choices=["pairwise", "control", "consecutive"])
    add("--weights", action="append", type=_weights, metavar="NAME=WEIGHTS", help="as in ends=1,0,-1; repeatable")
    add("--control", metavar="LEVEL", help="for --contrasts control (default: the first)")
    add("--across", action="store_true", default=None, help="adjust all the groups of --by as one family")
    add("--adjust", help="tukey, dunnett, mvt, holm, bonferroni, sidak, fdr or none (default: by the kind)")
    add = command.add_argument_group("output: of the contrasts, if there are any").add_argument
    add("--report", type=file_path, metavar="FILE", help="write the fit's HTML report with these in it")
    add("--table", type=file_path, metavar="FILE", help="write a table: .tex, .md, .html or .txt")
    add("--figure", type=file_path, metavar="FILE", help="write the plot: .png, .pdf or .svg")
    add("--json", action="store_true", help="print JSON in place of the summary")
    _add_digits(command)


def _add_bootstrap(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--bootstrap", type=int, dest="draws", metavar="N", help="for a mixed model: by N refits to simulated responses"
    )
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--n-jobs", type=int, metavar="N", help="threads; -1 for one a core (default: 1)")
    add("--json", action="store_true", help="print JSON in place of the table")


def add_paper_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    means = command("means", "give a saved fit's marginal means, and their contrasts")
    means.add_argument("model", type=file_path, help=_SAVED)
    means.add_argument("term", help="a predictor, or several as in a:b")
    means.add_argument("--type", choices=["score", "link"], help="score is on the response's scale (default)")
    _add_grid(means)

    trends = command("trends", "give a saved fit's slopes along a number, and their contrasts")
    trends.add_argument("model", type=file_path, help=_SAVED)
    trends.add_argument("term", metavar="variable", help="a column of numbers")
    _add_grid(trends)

    anova = command("anova", "test a saved mixed model's terms, or nested ones against each other")
    anova.add_argument("fits", nargs="+", type=file_path, metavar="model", help=_SAVED)
    anova.add_argument("--type", type=int, choices=[2, 3], help="of the tests of one model's terms (default: 2)")
    _add_bootstrap(anova)

    variances = command("variances", "give a saved fit's SDs and correlations, with limits")
    variances.add_argument("model", type=file_path, help=_SAVED)
    variances.add_argument("--level", type=float, help="the confidence of the limits (default: 0.95)")
    _add_bootstrap(variances)

    table = command("table", "set saved fits side by side")
    add = table.add_argument
    add("fits", nargs="+", type=file_path, metavar="model", help=_SAVED)
    add("--name", action="append", dest="names", metavar="TEXT", help="a column's heading; one for each fit")
    add("--label", action="append", type=_assignment, metavar="TERM=TEXT", help="words for a term; repeatable")
    add("--level", type=float, help="the confidence of the limits (default: 0.95)")
    add("--limits", action=argparse.BooleanOptionalAction, help="(default: yes)")
    add("--std-errors", action="store_true")
    add("--p-values", action="store_true")
    add("--stars", action="store_true", help="mark p-values under 0.05, 0.01 and 0.001")
    add("--exponentiate", action="store_true", help="odds ratios and rate ratios")
    _add_digits(table)
    add("--table", type=file_path, metavar="FILE", help="write it too: .tex, .md, .html or .txt")

    plot = command("plot", "draw one of a saved fit's charts")
    plot.add_argument("model", type=file_path, help=_SAVED)
    plot.add_argument("kind", nargs="?", help="such as coef or lines; a wrong one lists them all")
    plot.add_argument("--figure", type=file_path, required=True, metavar="FILE", help=".png, .pdf or .svg")
