"""A Summary in 80 columns."""

import itertools
import textwrap
from functools import partial

from metareg._words import clip
from metareg.report.summary import PRINTED_ROWS, Facts, Grid, Summary, Text

WIDTH = 80
_MOST_LINES = 5


def _wrap(text: str, first: str = "", later: str | None = None) -> list[str]:
    indent = " " * len(first) if later is None else later
    plain = "".join(c if c.isprintable() else " " for c in text)
    return textwrap.wrap(plain, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)


def _facts(facts: Facts) -> list[str]:
    width = max(len(label) for label, _ in facts.rows)
    return [line for label, value in facts.rows for line in _wrap(value, f"  {label:<{width}}  ")]


def _fold(name: str, width: int) -> list[str]:
    """A name on as many lines as it needs. Each part of an interaction starts one, if that takes no more."""
    name = clip(name, _MOST_LINES * width)
    if len(name) <= width:
        return [name]
    wrap = partial(textwrap.wrap, width=width, subsequent_indent="  ")
    by_part = [line for part in name.replace(" × ", "\n  × ").splitlines() for line in wrap(part)]
    return min(by_part, wrap(name), key=len)


def _table(table: Grid) -> list[str]:
    rows, rest = table.shown(PRINTED_ROWS)
    cells = [table.header, *rows]
    widths = [max(len(row[j]) for row in cells) for j in range(len(table.header))]
    while sum(widths) + 2 * len(widths) > WIDTH and any(widths[j] > 8 for j in table.left):
        widths[max(table.left, key=widths.__getitem__)] -= 1
    lines = []
    for row in cells:
        pieces = [_fold(cell, widths[j]) if j in table.left else [cell] for j, cell in enumerate(row)]
        for line in itertools.zip_longest(*pieces, fillvalue=""):
            padded = (c.ljust(widths[j]) if j in table.left else c.rjust(widths[j]) for j, c in enumerate(line))
            lines.append("".join("  " + cell for cell in padded).rstrip())
    return lines + _wrap(rest, "  ") + _wrap(table.caption, "  ")


def to_text(summary: Summary) -> str:
    parts = [_wrap(summary.title) + _wrap(summary.call, "Call: "), _wrap(summary.finding)]
    for section in summary.sections:
        lines: list[str] = []
        for before, block in itertools.pairwise([None, *section.blocks] if section.printed else ()):
            if isinstance(block, Text):
                lines += _wrap(block.text, "  ")
            elif isinstance(block, Facts):
                lines += _facts(block)
            elif isinstance(block, Grid):
                lines += [""] * bool(lines and isinstance(before, Grid)) + _table(block)
        if lines:
            parts.append([*_wrap(section.title + ":"), *lines])
    if summary.notes:
        parts.append(["Notes:", *(line for note in summary.notes for line in _wrap(note, "  - "))])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
