"""A table for a paper, as text, Markdown, HTML or LaTeX. Each format escapes the words that it is given."""

import html
import itertools
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from metareg._words import number
from metareg.report.text import WIDTH

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    # A row that starts with [ or * would be read as an argument of the \\ before it.
    **{mark: f"{{{mark}}}" for mark in "[]*-'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "×": r"$\times$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


@dataclass(frozen=True)
class NumberStyle:
    """So many significant ``digits``, or else so many ``decimals``. NaN is left blank."""

    digits: int = 3
    decimals: int | None = None

    def figure(self, value: float) -> str:
        if math.isnan(value):
            return ""
        if self.decimals is None or not abs(value) < 1e15:
            return number(value, self.digits).replace(",", "")  # a comma parts the limits
        return f"{value:z.{self.decimals}f}"

    def limits(self, lower: float, upper: float) -> str:
        return "" if math.isnan(lower) else f"[{self.figure(lower)}, {self.figure(upper)}]"

    def p_value(self, p: float) -> str:
        """To three decimals, as journals ask."""
        return "" if math.isnan(p) else "<0.001" if p < 0.001 else ">0.999" if p > 0.999 else f"{p:.3f}"


@dataclass(frozen=True)
class Figure:
    """A cell of numbers, which no user wrote."""

    value: str
    below: tuple[str, ...] = ()
    """Such as its error and its limits, each on a line of its own."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.value, *self.below]))


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Figure | str]
    key: str | None = None
    """Its name for programs, if that is not the label."""


@dataclass(frozen=True)
class PaperTable:
    header: Sequence[str]
    parts: Sequence[Sequence[Row]]
    """A rule is drawn between parts."""
    notes: Sequence[str]


Lines = list[list[str]]


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _lay_out(
    table: PaperTable, words: Callable[[str], str], numbers: Callable[[str], str] = str
) -> tuple[list[str], list[Lines], list[str]]:
    """The header, each part's lines and the notes, escaped. Errors and limits go on lines below their estimates."""

    def lines(row: Row) -> Lines:
        values = [numbers(cell.value) if isinstance(cell, Figure) else words(_plain(cell)) for cell in row.cells]
        below = [cell.below if isinstance(cell, Figure) else () for cell in row.cells]
        rest = [["", *map(numbers, line)] for line in itertools.zip_longest(*below, fillvalue="") if any(line)]
        return [[words(_plain(row.label)), *values], *rest]

    header = ["", *(words(_plain(name)) for name in table.header)]
    parts = [[line for row in part for line in lines(row)] for part in table.parts if part]
    return header, parts, [words(_plain(note)) for note in table.notes]


def _width(text: str) -> int:
    """In a terminal, where Chinese characters take two columns and combining accents none."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 0 if unicodedata.combining(c) else 1 for c in text)


def _align(lines: Lines) -> Lines:
    widths = [max(3, *map(_width, column)) for column in zip(*lines, strict=True)]
    gaps = [[" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)] for line in lines]
    return [
        [line[0] + gap[0], *(space + cell for space, cell in zip(gap[1:], line[1:], strict=True))]
        for line, gap in zip(lines, gaps, strict=True)
    ]


def to_text(table: PaperTable) -> str:
    header, parts, notes = _lay_out(table, str)
    aligned = iter("  ".join(line) for line in _align([header, *(line for part in parts for line in part)]))
    lines = [next(aligned)]
    rule = "-" * _width(lines[0])
    for part in parts:
        lines += [rule, *(next(aligned).rstrip() for _ in part)]
    return "\n".join([*lines, rule, *(line for note in notes for line in textwrap.wrap(note, WIDTH))])


def to_markdown(table: PaperTable) -> str:
    header, parts, notes = _lay_out(
        table,
        lambda text: re.sub(r"([\\`*_{}\[\]<>|#&~$^@])", r"\\\1", text),
        lambda text: re.sub(r"([*<>])", r"\\\1", text),
    )
    header, *body = _align([header, *(line for part in parts for line in part)])
    rule = [":".ljust(len(header[0]), "-"), *(":".rjust(_width(name), "-") for name in header[1:])]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body))
    return "\n\n".join([grid, *notes]) + "\n"


def to_html(table: PaperTable) -> str:
    """Styled inline, so that it looks the same in a page, in a notebook and pasted into a word processor."""
    header, parts, notes = _lay_out(table, html.escape, lambda text: re.sub(r"(?<!e)-", "&minus;", html.escape(text)))
    padding = "padding:0.1em 0.7em"

    def line(cells: list[str], tag: str = "td") -> str:
        label = f'<th scope="row" style="{padding};text-align:left;font-weight:normal">{cells[0]}</th>'
        style = f"{padding};text-align:center;white-space:nowrap"
        return f"<tr>{label}" + "".join(f'<{tag} style="{style}">{cell}</{tag}>' for cell in cells[1:]) + "</tr>"

    # The classes keep a notebook from reading $x$ as mathematics.
    start = '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse;border-top:2px solid">'
    lines = [start, f"<thead>{line(header, 'th')}</thead>"]
    for part in parts:
        lines += ['<tbody style="border-top:1px solid">', *map(line, part), "</tbody>"]
    foot = f'<td colspan="{len(header)}" style="{padding};text-align:left;font-size:smaller">{"<br>".join(notes)}</td>'
    lines += [f'<tfoot style="border-top:2px solid"><tr>{foot}</tr></tfoot>', "</table>"]
    # Character references read alike in any encoding, which a fragment cannot declare.
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode() + "\n"


def to_latex(table: PaperTable) -> str:
    def numbers(text: str) -> str:
        text = re.sub(r"e([-+]\d+)", lambda match: rf"\times 10^{{{int(match[1])}}}", text)
        text = re.sub(r"\*+", lambda match: f"^{{{match[0]}}}", text)
        text = re.sub(r"(10\^\{-?\d+\})\^", r"{\1}^", text)  # a second superscript needs a group
        return "$" + text.replace("inf", r"\infty").replace(",", "{,}").replace(" ", r"\ ") + "$" if text else ""

    header, parts, notes = _lay_out(table, lambda text: text.translate(str.maketrans(_LATEX)), numbers)
    lines = [rf"\begin{{tabular}}{{l{'c' * len(table.header)}}}", r"\toprule", " & ".join(header) + r" \\"]
    for part in parts:
        lines += [r"\midrule", *(" & ".join(line) + r" \\" for line in part)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines += ["", rf"{{\footnotesize {' '.join(notes)}\par}}"]
    return "\n".join(lines) + "\n"
