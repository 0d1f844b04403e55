"""Tables whose files say what each column holds: Parquet, Stata, SPSS, R and AnnData."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from metareg._extras import require
from metareg._words import listing
from metareg.cli.readers.source import Contents, Source
from metareg.design.table.frames import with_sorted_levels
from metareg.errors import FileError


def _read_parquet(source: Source) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import parquet

    # Beside a null, pandas would make floats of whole numbers, and merge identifiers above 2**53.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    table = parquet.read_table(source.path)
    frame = with_sorted_levels(table.to_pandas(types_mapper=exact.get), table.schema)
    # Parquet has dictionaries only of text. Other categories come back as plain values, without their order.
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    named = [name for name in frame.index.names if name in source.expected and name not in frame]
    return frame.reset_index(named) if named else frame


def _read_stata_or_spss(source: Source) -> pd.DataFrame:
    pyreadstat = require("pyreadstat")
    read = pyreadstat.read_dta if source.path.suffix.lower() == ".dta" else pyreadstat.read_sav
    frame, about = read(str(source.path))
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels, source)
    return frame.set_axis(frame.index + 1)


def _read_r(source: Source) -> pd.DataFrame:
    rdata = require("rdata")

    def labelled(codes: Any, attributes: Mapping[str, Any]) -> Any:
        if "labels" not in attributes:
            return codes
        labels = {code: name for name, code in attributes["labels"].to_series().items()}
        declared_missing = list(attributes.get("na_values", []))
        low, high = attributes.get("na_range", [np.nan, np.nan])
        column = pd.Series(codes)
        column = column.mask(column.isin(declared_missing) | pd.to_numeric(column, errors="coerce").between(low, high))
        return _labelled(column, labels, source).array

    # Left to rdata, each of these would arrive as plain numbers that mean something else.
    classes = {
        "Date": lambda days, _: pd.to_datetime(days, unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s", utc=True),
        "integer64": lambda bits, _: pd.arrays.IntegerArray(bits.view("i8"), bits.view("i8") == np.iinfo("i8").min),
        "haven_labelled": labelled,
    }
    read = rdata.read_rds if source.path.suffix.lower() == ".rds" else rdata.read_rda
    with warnings.catch_warnings():  # only the command line reads files, on its one thread
        warnings.filterwarnings("ignore", "Missing constructor for R class")
        found = read(source.path, constructor_dict={**rdata.conversion.DEFAULT_CLASS_MAP, **classes})
    objects = found if read is rdata.read_rda else {source.sheet: found}
    frames = {name: value for name, value in objects.items() if isinstance(value, pd.DataFrame)}
    if not frames:
        raise FileError(f"{source.path} holds no data frame. In R, use saveRDS(as.data.frame(x), file).")
    if source.sheet not in frames and (source.sheet is not None or len(frames) > 1):
        raise FileError(f"{source.path} holds the data frames {listing(frames)}. Choose with --sheet.")
    frame = frames[source.sheet or next(iter(frames))].rename(columns=str)
    if pd.api.types.is_string_dtype(frame.index):
        return frame.rename_axis("").reset_index().set_axis(frame.index)
    return frame


def _labelled(codes: pd.Series, labels: Mapping[Any, str], source: Source) -> pd.Series:
    """Categories in the order of their codes; or the numbers, if no labelled one is left after ``--na``."""
    marked = [code for code, label in labels.items() if label in (source.missing or ())]
    codes = _without_marks(codes.mask(codes.isin(marked)), source)
    present = sorted(codes.dropna().unique())
    if not any(code in labels for code in present):
        return codes
    names = {code: labels.get(code, _plain(code)) for code in present}
    times = Counter(names.values())
    names = {code: name if times[name] == 1 else f"{name} ({_plain(code)})" for code, name in names.items()}
    return pd.Series(pd.Categorical(codes.astype(object).map(names), list(names.values())), codes.index)


def _plain(code: Any) -> str:
    return code if isinstance(code, str) else f"{code:.15g}"


def _without_marks(column: pd.Series, source: Source) -> pd.Series:
    if not source.missing or column.dtype.kind in "bmM":
        return column
    numbers = source.missing_numbers()
    if column.dtype.kind == "f":  # -99.9 as a float32 is another number
        return column.mask(column.isin(pd.array(numbers, dtype=column.dtype)))
    if column.dtype.kind in "iu":
        return column.convert_dtypes().mask(column.isin(numbers))
    text = column.astype(str).str.strip()
    return column.mask(text.isin(source.missing) | pd.to_numeric(text, errors="coerce").isin(numbers))


READERS: dict[str, Callable[[Source], pd.DataFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".dta", ".sav", ".zsav"), _read_stata_or_spss),
    **dict.fromkeys((".rds", ".rdata", ".rda"), _read_r),
}


def read_anndata(source: Source) -> Contents:
    """The genes stay as they are stored, until a formula says which are wanted. ``--na`` is for ``obs``."""
    matrix = require("anndata").read_h5ad(source.path)
    obs = matrix.obs
    matrix.obs = obs.apply(_without_marks, source=source)
    return Contents(matrix, obs.set_axis(obs.index.rename("")).reset_index().set_axis(obs.index))


def read_typed(source: Source) -> Contents:
    cells = READERS[source.path.suffix.lower()](source)
    data = cells.drop(columns="", errors="ignore")
    return Contents(data.apply(_without_marks, source=source) if source.missing else data, cells)
