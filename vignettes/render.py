"""Run the Python blocks of a vignette, and write their output and figures in below them.

    python vignettes/render.py vignettes/*.md

A block prints, or ends in a plot. The gene-expression vignette needs kouno.csv in the folder METAREG_DATA names.
"""

import ast
import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?(?:\n!\[([^\n]*)\]\([^\n]*\)\n)?", re.DOTALL)


def render(page: Path, figures: Path, inputs: list[Path]) -> str:
    """The page with fresh output. Its code runs in an empty folder that holds copies of ``inputs``."""
    names: dict[str, object] = {}
    drawn = []

    def run(block: re.Match[str]) -> str:
        *statements, last = ast.parse(block[2]).body
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            has_value = isinstance(last, ast.Expr)
            exec(compile(ast.Module(statements + [last] * (not has_value), []), page.name, "exec"), names)
            value = eval(compile(ast.Expression(last.value), page.name, "eval"), names) if has_value else None
        lines = "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())
        text = block[1] + (f"\n```text\n{lines}```\n" if lines else "")
        if hasattr(value, "savefig"):
            drawn.append(f"{page.stem}-{len(drawn) + 1}.png")
            value.savefig(figures / drawn[-1], dpi=110)
            text += f"\n![{block[4] or 'Figure'}](figures/{drawn[-1]})\n"
        return text

    source = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in inputs:
            shutil.copy(path, folder)
        return BLOCK.sub(run, source)


if __name__ == "__main__":
    data = list(Path(os.environ.get("METAREG_DATA", ".")).resolve().glob("kouno.csv"))
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        page.write_text(render(page, page.parent / "figures", data), "utf-8")
