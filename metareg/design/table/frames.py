"""The kinds of table that a caller may hold, and some of their columns as a pandas DataFrame.

Polars and Arrow tables come through narwhals. An AnnData is its genes, from ``X`` or a layer, and then its ``obs``.
"""

import re
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Ints
from metareg._words import clip, suggestion
from metareg.design.limits import check_size, within_memory
from metareg.errors import DataError, OptionError

# What Arrow calls a pandas index that had no name.
_INDEX_IN_ARROW = re.compile(r"__index_level_[0-9]+__")
# The key in ``attrs`` by which a frame says which layer its genes came from, so that it can be fitted again.
LAYER = "metareg layer"


def _is_a(data: object, package: str, name: str) -> bool:
    """Without importing the package, which whoever holds such an object has done."""
    return package in sys.modules and isinstance(data, getattr(sys.modules[package], name))


def _is_anndata(data: object) -> bool:
    return _is_a(data, "anndata", "AnnData")


def _through_narwhals(data: Any) -> Any:
    kind = type(data)
    if _is_a(data, "dask.array", "Array"):
        raise DataError("The data must be a table with named columns, not a Dask array. Convert it first.")
    if kind.__module__.startswith("dask"):
        raise DataError(
            "A Dask DataFrame can be fitted only by fit_meta and fit_mixed. Call .compute() on it, or on a part of it."
        )
    import narwhals

    if _is_a(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    try:
        return narwhals.from_native(data)
    except narwhals.exceptions.DuplicateError:
        raise DataError("Two of the table's columns have one name. Rename or drop one.") from None
    except TypeError:
        raise DataError(
            f"The data must be a pandas DataFrame, a Polars or Arrow table or an AnnData, not a {kind.__name__}. "
            "Convert it first: pd.read_csv(path), pd.DataFrame(columns), or data.loc[[label]] for one row."
        ) from None


def column_labels(data: Any) -> list[Any]:
    """The names of the table's columns, as it holds them. No row is read."""
    if isinstance(data, pd.DataFrame):
        if isinstance(data.columns, pd.MultiIndex):
            raise DataError("The columns have several levels of names. Give each column one name.")
        return data.columns.tolist()
    if _is_anndata(data):
        return [*data.var_names.tolist(), *data.obs.columns.tolist()]
    return [name for name in _names(_through_narwhals(data)) if not _INDEX_IN_ARROW.fullmatch(name)]


def _is_lazy(table: Any) -> bool:
    return _is_a(table, "narwhals", "LazyFrame")


def _names(table: Any) -> list[str]:
    return table.collect_schema().names() if _is_lazy(table) else table.columns


def check_layer(data: Any, layer: str | None) -> None:
    if layer is None or (isinstance(data, pd.DataFrame) and data.attrs.get(LAYER) == layer):
        return
    if not _is_anndata(data):
        raise OptionError(f"layer= chooses a matrix of an AnnData, and the data are a {type(data).__name__}.")
    if layer not in data.layers:
        hint = suggestion(layer, [name for name in data.layers if name is not None])
        raise DataError(f"The AnnData has no layer {clip(layer)!r}.{hint}")


def as_pandas(data: Any, wanted: Collection[str], layer: str | None = None, *, whole: bool = False) -> pd.DataFrame:
    """A frame with those of the ``wanted`` columns that there are. A pandas frame comes back as it is.

    With ``whole`` it has the other columns too, but for an AnnData's other genes.
    """
    if isinstance(data, pd.DataFrame):
        return data
    wanted = set(wanted)
    if _is_anndata(data):
        return _from_anndata(data, wanted, layer, whole)
    return _from_narwhals(data, [name for name in column_labels(data) if whole or name in wanted])


def _from_narwhals(data: Any, names: list[str]) -> pd.DataFrame:
    table = _through_narwhals(data)
    present = _names(table)
    # With no column at all, a table would lose its number of rows.
    chosen = names or present[:1]
    if _is_lazy(table):
        patterns = any(name == "*" or name.startswith("^") for name in chosen)  # which select() would expand
        table = (table if patterns or chosen == present else table.select(chosen)).collect()
    check_size(len(table), len(names))
    if table.columns != chosen:
        position = {name: at for at, name in enumerate(table.columns)}
        table = table[:, [position[name] for name in chosen]]
    with within_memory(len(table), len(names)):
        frame = (
            _from_polars(table.to_native()) if table.implementation.is_polars() else arrow_to_pandas(table.to_arrow())
        )
    return frame if names else frame[[]]


def _from_polars(table: Any) -> pd.DataFrame:
    kinds = {name: type(dtype).__name__ for name, dtype in zip(table.columns, table.dtypes, strict=True)}
    # Arrow has no such types, and would be handed the objects' addresses.
    own = {name: table[name].to_list() for name, kind in kinds.items() if kind in ("Object", "Int128", "UInt128")}
    frame = arrow_to_pandas((table.with_columns(**dict.fromkeys(own, 0)) if own else table).to_arrow())
    for name, kind in kinds.items():
        if name in own:
            frame[name] = pd.Series(own[name], dtype=object)
        elif kind == "Categorical":
            frame[name] = _sorted_levels(frame[name])
    return frame


def _sorted_levels(column: pd.Series) -> pd.Series:
    """For a Polars Categorical, whose order is that of first sight, which Polars itself ignores."""
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def with_sorted_levels(frame: pd.DataFrame, schema: Any) -> pd.DataFrame:
    """The same ``frame``, in which the columns that its Arrow ``schema`` marks as Polars Categoricals are sorted."""
    for field in schema:
        marked = any(name.startswith(b"_PL_CATEGORICAL") for name in field.metadata or ())
        if marked and isinstance(frame[field.name].dtype, pd.CategoricalDtype):
            frame[field.name] = _sorted_levels(frame[field.name])
    return frame


def arrow_to_pandas(table: Any) -> pd.DataFrame:
    """Arrow's own conversion, but that whole numbers with gaps stay whole, since floats would merge large ids."""
    import pyarrow as pa

    schema, names, types = table.schema, table.schema.names, table.schema.types
    for at, kind in enumerate(types):
        if pa.types.is_dictionary(kind):  # pandas takes neither unsigned codes nor a null among the levels
            table = table.set_column(at, names[at], _plain_dictionary(table.column(at)))
    frame = table.to_pandas(ignore_metadata=True)
    for at, kind in enumerate(types):
        if pa.types.is_integer(kind) and (column := table.column(at)).null_count:
            frame.isetitem(at, pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy()))
    return with_sorted_levels(frame, schema)


def _plain_dictionary(column: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type.value_type
    kind = pa.large_string() if str(kind) == "string_view" else kind
    chunks = [(chunk.dictionary.cast(kind), chunk.indices) for chunk in column.chunks]
    levels = pa.chunked_array([levels for levels, _ in chunks], kind).unique().drop_null()
    codes = pa.chunked_array([pc.index_in(own, levels).take(at) for own, at in chunks], pa.int32())
    return pa.DictionaryArray.from_arrays(codes.combine_chunks(), levels, ordered=column.type.ordered)


def _from_anndata(data: Any, wanted: set[str], layer: str | None, whole: bool) -> pd.DataFrame:
    at = np.flatnonzero(data.var_names.isin(wanted))
    used = [whole or str(name) in wanted for name in data.obs.columns]
    if isinstance(data.obs, pd.DataFrame):
        obs = data.obs.loc[:, used]
    else:  # from read_lazy
        obs = data.obs[data.obs.columns[used].tolist()].to_memory()
    genes = pd.DataFrame(_dense_genes(data, at, layer), columns=data.var_names[at].tolist(), copy=False)
    # By position, as cells' names need not be unique.
    frame = pd.concat([genes, obs.reset_index(drop=True)], axis=1)
    frame.index = data.obs_names.copy()
    if layer is not None:
        frame.attrs[LAYER] = layer
    return frame


def _dense_genes(data: Any, at: Ints, layer: str | None) -> Any:
    if not len(at):
        return np.empty((data.n_obs, 0))
    check_layer(data, layer)
    check_size(data.n_obs, len(at))
    matrix = data.X if layer is None else data.layers[layer]
    if matrix is None:
        raise DataError("The AnnData has no X. Name the matrix to use with layer=.")
    with within_memory(data.n_obs, len(at)):
        columns = matrix[:, at].compute() if _is_a(matrix, "dask.array", "Array") else matrix[:, at]
        return columns.toarray() if hasattr(columns, "toarray") else np.asarray(columns)
