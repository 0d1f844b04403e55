"""A Summary as HTML: the whole report, or a fragment for a notebook."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from metareg._atomic import PathLike, replacing
from metareg.report.figures import to_svg
from metareg.report.reader import edit_for_reader
from metareg.report.summary import PRINTED_ROWS, REPORTED_ROWS, Block, Chart, Summary


def _panels(blocks: Sequence[Block]) -> list[tuple[list[Block], list[Block]]]:
    """Words and tables, each run of them with the charts that follow it."""
    panels: list[tuple[list[Block], list[Block]]] = [([], [])]
    for block in blocks:
        if isinstance(block, Chart) and not block.reported:
            continue
        if panels[-1][1] and not isinstance(block, Chart):
            panels.append(([], []))
        panels[-1][isinstance(block, Chart)].append(block)
    return panels


@cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("metareg.templates", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {"svg": to_svg, "panels": _panels, "kind": lambda block: type(block).__name__}
    environment.filters.update(filters)
    return environment


def write_page(summary: Summary, path: PathLike | None) -> str:
    """The report, which is also written to ``path`` if there is one."""
    edited, advice = edit_for_reader(summary)
    page = _environment().get_template("report.html").render(summary=edited, advice=advice, most=REPORTED_ROWS)
    if path is not None:
        with replacing(path) as file:
            file.write(page.encode(errors="replace"))
    return page


def to_fragment(summary: Summary) -> str:
    return _environment().get_template("notebook.html").render(summary=summary, most=PRINTED_ROWS)
