"""How a class is written in a saved fit, whatever it and its fields are called in the code."""

import types
import typing
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from metareg._lazy import Deferred
from metareg._types import Bools, Floats, Ints
from metareg.errors import OptionError
from metareg.storage.values import Malformed, Record

# The stored members of every fitted model.
_EVERY_MODELS = "spread serial known_tasks null_space uneven_noise omitted"
# Looked up whole, since what NumPy makes of these annotations differs from version to version.
_ARRAYS = {Floats: np.floating, Ints: np.integer, Bools: np.bool_}


class Layout:
    """The saved record of a dataclass.

    ``keys`` are the file's, separated by spaces. ``name:p,T`` gives an array's shape: a letter is one size all
    through a fit, or after a dot all through the record, and ``_`` is any. ``members`` are the keys of a fitted
    model's stored members. The code's name for a key is the same, unless ``renamed`` gives another.
    """

    def __init__(self, cls: type, keys: str, members: str = "", **renamed: str) -> None:
        self.cls = cls
        self.shapes, self.member_shapes = _shapes(keys), _shapes(members and f"{members} {_EVERY_MODELS}")
        self.fields = {key: renamed.get(key, key) for key in self.shapes}
        self.members = {key: renamed.get(key, key) for key in self.member_shapes}


def _shapes(keys: str) -> dict[str, str]:
    return {key: shape for key, _, shape in (word.partition(":") for word in keys.split())}


def pack(value: Any, layouts: Mapping[type, tuple[str, Layout]]) -> Any:
    """``value`` with a Record for each object that has a layout."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple | Deferred):
        return tuple(pack(item, layouts) for item in value)
    if type(value) not in layouts:
        return value
    kind, layout = layouts[type(value)]
    fields = {key: pack(getattr(value, name), layouts) for key, name in layout.fields.items()}
    if layout.members:
        key_of = {name: key for key, name in layout.members.items()}
        fields["stored"] = {key_of[name]: pack(item, layouts) for name, item in value.known.items()}
    return Record(kind, fields)


def unpack(value: Any, layouts: Mapping[str, Layout], sizes: dict[str, int]) -> Any:
    """The objects again. Each field's type and shape is checked; ``sizes`` collects what the letters stand for."""
    if isinstance(value, tuple):
        return tuple(unpack(item, layouts, sizes) for item in value)
    if not isinstance(value, Record):
        return value
    if value.kind not in layouts:
        raise Malformed(f"no record is called {value.kind}")
    layout = layouts[value.kind]
    if odd := value.fields.keys() ^ {*layout.fields, *(["stored"] if layout.members else [])}:
        raise Malformed(f"{value.kind} has or lacks {sorted(odd)}")
    arguments = {}
    for key, name in layout.fields.items():
        arguments[name] = _typed(unpack(value.fields[key], layouts, sizes), _hints(layout.cls)[name], key)
        _check_shape(arguments[name], layout.shapes[key], sizes, key)
    for letter in [letter for letter in sizes if letter.startswith(".")]:
        del sizes[letter]
    if layout.members:
        arguments["known"] = {}
        for key, item in _typed(value.fields["stored"], dict[str, Any], "stored").items():
            if key not in layout.members:
                raise Malformed(f"{value.kind} stores no {key}")
            hint = _hints(getattr(layout.cls, layout.members[key]).compute)["return"]
            member = arguments["known"][layout.members[key]] = _typed(unpack(item, layouts, sizes), hint, key)
            _check_shape(member, layout.member_shapes[key], sizes, key)
    try:
        return layout.cls(**arguments)
    except OptionError as error:  # a Spec checks its options
        raise Malformed(str(error)) from None


_hints = cache(typing.get_type_hints)


def _typed(value: Any, hint: Any, key: str) -> Any:
    if isinstance(hint, type) and issubclass(hint, Enum) and value in [each.value for each in hint]:
        return hint(value)
    if not _matches(value, hint):
        raise Malformed(f"{key} is of the wrong type")
    return value


def _matches(value: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_matches(value, part) for part in parts)
    if hint is Any:
        return True
    if hint in _ARRAYS:
        return isinstance(value, np.ndarray) and np.issubdtype(value.dtype, _ARRAYS[hint])
    if not issubclass(type(value), (float, int) if origin is float else origin):
        return False
    if origin is Sequence or (origin is tuple and parts[-1] is ...):
        return all(_matches(item, parts[0]) for item in value)
    return origin not in (dict, Mapping) or all(_matches(item, parts[1]) for item in value.values())


def _check_shape(item: Any, spelling: str, sizes: dict[str, int], key: str) -> None:
    if not spelling or item is None:
        return
    shape, letters = item.shape, spelling.split(",")
    if len(shape) != len(letters) or any(
        letter != "_" and sizes.setdefault(letter, size) != size for letter, size in zip(letters, shape, strict=True)
    ):
        raise Malformed(f"{key} has the wrong shape")
