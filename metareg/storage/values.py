"""Arrays and pandas objects as JSON, with the arrays set aside. docs/saving.md describes the format."""

import datetime
import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg.errors import FileError

# Labels that JSON lacks: each with its type, how it is written and how it is read. Subclasses come first.
_LABELS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "timestamp": (datetime.datetime, lambda v: v.isoformat(), pd.Timestamp),
    "date": (datetime.date, lambda v: v.isoformat(), datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: v.isoformat(), datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: pd.Timedelta(v).value, pd.Timedelta),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


class Malformed(Exception):
    """A check has shown that a file is not as ``save`` writes it. No other failure counts as damage."""


@dataclass
class Record:
    """A part of a saved fit as the file has it, bound to no class."""

    kind: str
    fields: dict[str, Any]


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.number | np.bool_ | np.str_):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"is": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays.append(value)
            return {"is": "array", "value": len(self.arrays) - 1}
        if isinstance(value, dict):
            return {"is": "dict", "value": {name: self.encode(item) for name, item in value.items()}}
        if isinstance(value, Record):
            return {"is": value.kind, "value": {name: self.encode(item) for name, item in value.fields.items()}}
        kind, parts = _parts(value)
        return {"is": kind, "value": self.encode(parts)}


def _parts(value: Any) -> tuple[str, Any]:
    if isinstance(value, tuple):
        return "tuple", list(value)
    if isinstance(value, pd.Index):
        kind, parts = _index_parts(value)
        return kind, [[_label(name) for name in value.names], *parts]
    if isinstance(value, pd.DataFrame):
        return "frame", [value.index, value.columns, [pd.Index(column) for _, column in value.items()]]
    if getattr(value, "format", None) == "csr":
        return "csr", [value.data, value.indices, value.indptr, value.shape]
    for kind, (cls, write, _) in _LABELS.items():
        if isinstance(value, cls):
            return kind, write(value)
    if callable(value):
        raise FileError("A saved fit holds no code, so a fit with your own function cannot be saved. Use pickle.")
    raise FileError(f"A {type(value).__name__} cannot be saved. Use pickle for this fit.")


def _label(value: Any) -> Any:
    """A label of any other type is saved as its text, by which it is matched anyway."""
    if isinstance(value, tuple):
        return tuple(map(_label, value))
    known = (type(None), int, float, str, np.number, np.bool_, *(cls for cls, _, _ in _LABELS.values()))
    return value if isinstance(value, known) else str(value)


def _index_parts(index: Any) -> tuple[str, list[Any]]:
    if isinstance(index, pd.RangeIndex):
        return "range_index", [index.start, index.stop, index.step]
    if isinstance(index, pd.MultiIndex):
        return "multi_index", [index.get_level_values(level) for level in range(index.nlevels)]
    if isinstance(index, pd.CategoricalIndex):
        return "category_index", [index.codes, index.categories, index.ordered]
    if isinstance(index, pd.PeriodIndex):
        return "period_index", [index.asi8, index.freqstr]
    if isinstance(index, pd.IntervalIndex):
        return "interval_index", [index.left, index.right, index.closed]
    if isinstance(index.dtype, pd.DatetimeTZDtype):
        return "zoned_index", [index.tz_convert(None).to_numpy(), _zone(index)]
    if isinstance(index.dtype, np.dtype) and not index.dtype.hasobject:
        return "array_index", [index.to_numpy()]
    codes, labels = pd.factorize(index)
    return "label_index", [codes, [_label(label) for label in labels.tolist()], str(index.dtype)]


def _zone(index: pd.DatetimeIndex) -> str:
    try:
        pd.Timestamp(0, tz=str(index.tz))
    except (KeyError, ValueError):
        raise FileError(f"The time zone {index.tz} has no name to save. Use a named one, with tz_convert.") from None
    return str(index.tz)


def _label_index(codes: np.ndarray, labels: list[Any], dtype: str) -> pd.Index:
    values = pd.Index([*labels, None], dtype=object, tupleize_cols=False)[codes]
    if dtype == "str":  # the default for text, which depends on the version of pandas
        return pd.Index(values.tolist())
    try:
        return values.astype(dtype)
    except (TypeError, NotImplementedError):  # pandas cannot read back the name of every Arrow type
        return values


def _csr(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    matrix = sparse.csr_matrix((data, indices, starts), shape=shape)
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise Malformed(str(error)) from None
    return matrix


_INDEXES: dict[str, Callable[..., pd.Index]] = {
    "range_index": pd.RangeIndex,
    "multi_index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "category_index": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    "period_index": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
    "interval_index": pd.IntervalIndex.from_arrays,
    "zoned_index": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone),
    "array_index": pd.Index,
    "label_index": _label_index,
}


def decode(tree: Any, array: Callable[[int], np.ndarray]) -> Any:
    """Builds only the types named here. Any other kind is a Record."""
    if isinstance(tree, list):
        return [decode(item, array) for item in tree]
    if not isinstance(tree, dict):
        return tree
    kind, value = tree["is"], tree["value"]
    if isinstance(value, dict):
        items = {name: decode(item, array) for name, item in value.items()}
        return items if kind == "dict" else Record(kind, items)
    value = decode(value, array)
    if kind in _INDEXES:
        return _INDEXES[kind](*value[1:]).set_names(value[0])
    if kind == "frame":
        columns = {at: column.array for at, column in enumerate(value[2])}
        return pd.DataFrame(columns, index=value[0]).set_axis(value[1], axis=1)
    if kind in _LABELS:
        return _LABELS[kind][2](value)
    simple: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "tuple": tuple,
        "array": array,
        "csr": lambda p: _csr(*p),
    }
    return simple[kind](value)
