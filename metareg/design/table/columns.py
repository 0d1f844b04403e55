"""A fit's own copy of the columns that it uses."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg._words import clip, count, listing, suggestion
from metareg.design.limits import check_size, within_memory
from metareg.design.table.frames import arrow_to_pandas, as_pandas, column_labels
from metareg.design.table.values import Labels, as_labels, holds_plain_numbers, is_arrow_dictionary, is_missing
from metareg.errors import DataError

_FEW = 24  # columns, which pandas hands over quicker one by one than together


def column_at(data: pd.DataFrame, at: int) -> pd.Series:
    label = data.columns[at]  # by which pandas finds a column several times as fast
    return data[label] if isinstance(label, str) and data.columns.is_unique else data.iloc[:, at]


def dtypes_at(data: pd.DataFrame, places: Sequence[int]) -> dict[int, Any]:
    if len(places) <= _FEW:
        return {at: column_at(data, at).dtype for at in places}
    every = data.dtypes.tolist()
    return {at: every[at] for at in places}


def column_names(data: object) -> list[str]:
    """The table's column names as text, which is how formulas and options refer to them."""
    return [str(name) for name in column_labels(data)]


def require_columns(data: Any, known: Sequence[str], wanted: Collection[str], role: str) -> None:
    present = set(known)
    absent = [name for name in wanted if name not in present]
    if not absent:
        return
    hint = suggestion(absent[0], known, taken=wanted)
    if isinstance(data, pd.DataFrame) and absent[0] in map(str, data.index.names):
        hint = " It is in the index: use data.reset_index()."
    raise DataError(f"The data have no column {listing(map(repr, absent), last='or')} ({role}).{hint}")


@dataclass(frozen=True, eq=False)
class Table:
    """``block`` holds the numeric columns ``names`` that enter the model as they are; ``others`` the rest.

    The block is a Fortran-ordered array, or a CSR matrix where sparse columns stay sparse. In the common
    case it serves as the design matrix too, so that the data are copied only once.
    """

    index: pd.Index
    names: tuple[str, ...]
    block: Any
    others: dict[str, pd.Index]
    features: Any = None
    """A CSR matrix of further predictors, passed beside the frame."""

    @lazy
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names)}

    @lazy
    def _labels(self) -> dict[str, Labels]:
        return {}

    def column(self, name: str) -> pd.Index:
        return self.others[name] if name in self.others else pd.Index(self.numbers(name))

    def numbers(self, name: str) -> Floats:
        """A column of the block."""
        values = self.block[:, self._positions[name]]
        return values if isinstance(values, np.ndarray) else values.toarray().ravel()

    def columns(self, names: Sequence[str]) -> Floats:
        """Several of a dense block."""
        return self.block[:, [self._positions[name] for name in names]]

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            self._labels[name] = as_labels(self.column(name), name)
        return self._labels[name]

    def missing(self) -> tuple[Bools, dict[str, int]]:
        """The rows that lack a value, and how many each column lacks."""
        rows = np.zeros(len(self.index), dtype=bool)
        counts = {}
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(np.isnan(np.asarray(self.block.sum(axis=0)).ravel()))
        for name in [*self.others, *(self.names[at] for at in suspects)]:
            values = self.column(name)
            lacking = is_missing(values, name) if holds_plain_numbers(values.dtype) else self.labels(name).codes < 0
            if lacking.any():
                rows |= lacking
                counts[name] = int(lacking.sum())
        return rows, counts

    def take(self, rows: Ints) -> "Table":
        with within_memory(len(rows), len(self.names)):
            block = self.block.T.take(rows, axis=1).T if isinstance(self.block, np.ndarray) else self.block[rows]
        return replace(
            self,
            index=self.index[rows],
            block=block,
            others={name: values[rows] for name, values in self.others.items()},
            features=None if self.features is None else self.features[rows],
        )

    def only(self, used: Ints) -> "Table":
        """The rows ``used``, which ascend. Unlike ``take``, it copies nothing when they are all."""
        return self if len(used) == len(self.index) else self.take(used)

    def frame(self) -> pd.DataFrame:
        """The columns as a frame again, named by text."""
        if isinstance(self.block, np.ndarray):
            plain = pd.DataFrame(self.block, columns=list(self.names), copy=False)
        else:
            plain = pd.DataFrame.sparse.from_spmatrix(self.block, columns=list(self.names)).fillna(0)
        rest = {name: pd.Series(v.array, dtype=v.dtype) for name, v in self.others.items() if name not in plain}
        return pd.concat([plain, pd.DataFrame(rest, index=plain.index)], axis=1).set_axis(self.index)


def copy_table(
    data: Any,
    plain: Sequence[str],
    others: Collection[str],
    *,
    sparse: bool = False,
    features: Any = None,
    layer: str | None = None,
) -> Table:
    """Copy ``plain`` columns with a numeric dtype into the block, and every other wanted one as it is."""
    known = column_names(data)
    wanted = dict.fromkeys([*plain, *others])
    require_columns(data, known, wanted, "the formula uses it")
    if not isinstance(data, pd.DataFrame):
        data = as_pandas(data, wanted, layer)
        known = column_names(data)
    position = {name: at for at, name in enumerate(known)}
    if len(position) < len(known):
        for name, times in Counter(known).items():
            if times > 1 and name in wanted:
                raise DataError(f"The data have {times} columns named {clip(name)!r}. Rename or drop one.")
    dtypes = dtypes_at(data, [position[name] for name in plain])
    numeric = {dtype: holds_plain_numbers(dtype) for dtype in set(dtypes.values())}
    names = [name for name in plain if numeric[dtypes[position[name]]]]
    at = np.array([position[name] for name in names], dtype=int)
    if sparse and any(isinstance(dtypes[j], pd.SparseDtype) for j in at):
        block = _sparse_block(data, at)
    else:
        with within_memory(len(data), len(at)):
            block = _dense_block(data, at, dtypes)
    rest = [*others, *(name for name in plain if not numeric[dtypes[position[name]]])]
    copies = {name: _copy_column(column_at(data, position[name])) for name in rest}
    return Table(data.index.copy(deep=True), tuple(names), block, copies, _copy_features(features, len(data)))


def labels_in(data: Any, name: str) -> Labels:
    return copy_table(data, [], [name]).labels(name)


def _dense_block(data: pd.DataFrame, at: Ints, dtypes: dict[int, Any]) -> Any:
    check_size(len(data), len(at))
    block = np.empty((len(data), len(at)), order="F")
    step = 1 if len(at) <= _FEW else max(1, 1_000_000 // max(1, len(data)))
    for start in range(0, len(at), step):
        chosen = at[start : start + step]
        part = column_at(data, chosen[0]) if step == 1 else data.iloc[:, chosen]
        native = all(isinstance(dtypes[j], np.dtype) for j in chosen)
        values = part.to_numpy(float) if native else part.to_numpy(float, na_value=np.nan)
        block.T[start : start + step] = values.T
    return block


def _sparse_block(data: pd.DataFrame, at: Ints) -> Any:
    from scipy import sparse

    rows, values = [], []
    for _, column in data.iloc[:, at].items():
        array = column.array
        if isinstance(array.dtype, pd.SparseDtype) and array.fill_value == 0:
            rows.append(array.sp_index.to_int_index().indices)
            values.append(array.sp_values)
            continue
        if isinstance(array.dtype, pd.SparseDtype) and array.density < 0.5:
            raise DataError(
                f"Sparse column {clip(column.name)!r} is mostly {array.fill_value}, not 0. If its gaps "
                "mean zero, use data.fillna(0) on the sparse columns, or pass the matrix as features=."
            )
        dense = column.to_numpy(float, na_value=np.nan)
        rows.append(np.flatnonzero(dense))
        values.append(dense[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    parts = (np.concatenate(values).astype(float), np.concatenate(rows), starts)
    return sparse.csc_matrix(parts, shape=(len(data), len(at))).tocsr()


def _copy_column(column: pd.Series) -> pd.Index:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if is_arrow_dictionary(column.dtype):
        import pyarrow as pa

        column = arrow_to_pandas(pa.table({"values": pa.array(column.array)}))["values"]
    if column.dtype == np.float16:  # an Index cannot hold it
        column = column.astype(float)
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    return pd.Index(values.copy(), dtype=column.dtype, copy=False, tupleize_cols=False)


def _copy_features(features: Any, rows: int) -> Any:
    if features is None:
        return None
    from scipy import sparse

    if not sparse.issparse(features) or features.ndim != 2 or features.dtype.kind not in "fiub":
        raise DataError("features must be a SciPy sparse matrix of numbers. Put dense columns in the frame.")
    if features.shape[0] != rows:
        raise DataError(f"features has {count(features.shape[0], 'row')}, but the data have {rows:,}.")
    matrix = sparse.csr_matrix(features, dtype=float, copy=True)
    matrix.sum_duplicates()
    bad = np.flatnonzero(~np.isfinite(matrix.data))
    if len(bad):
        row = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
        raise DataError(f"features holds {matrix.data[bad[0]]} in row {row}, column {matrix.indices[bad[0]]}.")
    return matrix
