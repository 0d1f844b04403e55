"""A model as a saved document, and back. docs/saving.md describes the format."""

from typing import Any

from metareg._atomic import PathLike
from metareg.models.fitted import Model
from metareg.models.spec import Call
from metareg.storage.archive import read_archive, write_archive
from metareg.storage.layout import pack, unpack
from metareg.storage.migrations import migrate
from metareg.storage.records import (
    design,
    every_model,
    group,
    known_tasks,
    meta,
    mixed,
    new_task,
    random_effects,
    selection,
    spats,
)
from metareg.storage.values import Malformed

# Everything that a file may hold.
_MODULES = (design, every_model, known_tasks, selection, new_task, random_effects, meta, group, spats, mixed)
LAYOUTS = {kind: layout for module in _MODULES for kind, layout in module.LAYOUTS.items()}


def write_model(call: Call, model: Model, path: PathLike) -> None:
    by_class = {layout.cls: (kind, layout) for kind, layout in LAYOUTS.items()}
    write_archive(pack((call, model), by_class), path)


def read_model(path: PathLike) -> tuple[Call, Model]:
    return read_archive(path, _build)


def _build(saved: Any, version: int) -> tuple[Call, Model]:
    call, model = unpack(migrate(saved, version, _MODULES), LAYOUTS, {})
    if not (isinstance(call, Call) and isinstance(model, Model)):
        raise Malformed("it holds no fit")
    return call, model
