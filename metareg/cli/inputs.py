"""The table that a command names, read in the light of its formula or of a saved fit."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from metareg.cli.readers.source import Contents, Source
from metareg.cli.readers.tables import read_table
from metareg.cli.readers.typed_tables import READERS
from metareg.design.formula.terms import names_in
from metareg.design.schema import Schema
from metareg.design.table.values import key


def given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _read(arguments: Namespace, expected: Iterable[str], labels: Iterable[str], texts: Iterable[str] = ()) -> Contents:
    options = (arguments.encoding, arguments.decimal, arguments.sheet, arguments.na)
    return read_table(Source(arguments.file, set(expected), set(labels), set(texts), *options))


def read_study(arguments: Namespace) -> Any:
    named, factors = names_in(arguments.formula)
    if "~" in (noise := getattr(arguments, "noise", None) or ""):
        named, factors = named | names_in(noise)[0], factors | names_in(noise)[1]
    task = [] if arguments.task is None else [arguments.task]
    contents = _read(arguments, [*task, *named], [*task, *factors])
    if "" in contents.cells and arguments.file.suffix.lower() not in (".h5ad", *READERS):
        print("metareg: the first column has no name, and was read as row names.", file=sys.stderr)
    return contents.data


def read_for(schema: Schema, arguments: Namespace) -> Contents:
    """New rows, with labels read as the fit knows them: its task 1.10 is not its task 1.1."""
    levels: dict[str, tuple[str, ...]] = {}
    for each in sorted(schema.groupings, key=lambda each: -len(each.columns)):
        spelt = [key(label).split(":", len(each.columns) - 1) for label in each.labels]
        levels |= dict(zip(each.columns, zip(*spelt, strict=True), strict=True))
    groups = list(levels)
    for variable in schema.recipe.variables:
        if variable.levels is not None:
            levels |= dict.fromkeys(names_in(variable.text)[0], variable.levels)
    measured = measured_columns(schema)
    labels = [name for name in (*groups, *schema.recipe.sources) if name not in measured]
    texts = [name for name in labels if not _are_values(levels.get(name, ()))]
    return _read(arguments, map(str, schema.columns), labels, texts)


def measured_columns(schema: Schema) -> set[str]:
    """Those that the fit takes as numbers."""
    return {*schema.recipe.plain, *(name for name, numeric in schema.recipe.numeric.items() if numeric)}


def _are_values(levels: Sequence[str]) -> bool:
    """Whether levels are spelt just as numbers or truth values would be."""
    try:
        return set(levels) <= {"True", "False"} or all(key(float(level)) == level for level in levels)
    except ValueError:
        return False
