"""Polars, Arrow and AnnData give what pandas gives."""

import datetime

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import metareg as mr
from metareg.design.arrays import new_cases, novel_rows

LEVELS = ["low", "mid", "high"]


def as_polars(d):
    return pl.from_pandas(d).with_columns(pl.col("dose").cast(pl.String).cast(pl.Enum(LEVELS)))


KINDS = {
    "polars": as_polars,
    "lazy": lambda d: as_polars(d).lazy(),
    "arrow": lambda d: pa.Table.from_pandas(d, preserve_index=True),
    "chunks": lambda d: pa.concat_tables([pa.table(d[:4]), pa.table(d[4:])]),
    "batch": lambda d: pa.RecordBatch.from_pandas(d),
}


@pytest.fixture
def mixed(d):
    return d.assign(
        time=[datetime.date(2020, 1, 1 + day) for day in d.time],
        dose=pd.Categorical(LEVELS * 8, LEVELS),
        site=pd.Categorical(["z", "x", "y", "x"] * 6),
        text=pd.Series(["q", "p"] * 12).mask(d.index == 3, None),
        count=pd.Series(np.arange(24) % 5, dtype="Int64").mask(d.index == 7),
        flag=(d.c > 0).astype("boolean").mask(d.index == 9),
    ).rename(columns={"b": "^b.*$", "c": "*"})


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_design_as_from_pandas(build, mixed, kind):
    mixed = mixed if kind != "lazy" else mixed.rename(columns={"*": "c"})
    data = KINDS[kind](mixed)
    ours, theirs = build("y ~ .", data), build("y ~ .", mixed)
    assert list(ours.schema.names) == list(theirs.schema.names) and ours.schema.census == theirs.schema.census
    for part in ("X", "y", "tasks", "index"):
        assert_array_equal(getattr(ours, part), getattr(theirs, part))
    assert_array_equal(new_cases(theirs.schema, data).X, new_cases(ours.schema, mixed).X)
    assert_array_equal(theirs.schema.known_tasks(data), ours.schema.known_tasks(mixed))
    assert_array_equal(novel_rows(theirs.schema, KINDS[kind](mixed[:6]), np.array([0])).y, mixed.y[:6])
    assert list(ours.schema.as_pandas(data, whole=True)) == list(mixed)
    with pytest.raises(mr.DataError, match=r"'tmie'.*'time'"):
        build("y ~ .", data, "tmie")


def test_large_ids_with_a_null_stay_distinct(build, d):
    ids = [None, *(2**60 + task for task in d.time[1:].tolist())]
    data = pl.from_pandas(d).with_columns(time=pl.Series(ids))
    assert build("y ~ .", data).schema.task_labels.tolist() == [2**60 + task for task in (0, 1, 2, 4)]


@pytest.mark.parametrize("dtype", [pl.Object, pl.Int128])
def test_polars_types_that_arrow_lacks(build, d, dtype):
    data = pl.from_pandas(d).with_columns(time=pl.Series([2**70 + task for task in d.time.tolist()], dtype=dtype))
    assert build("y ~ .", data).schema.task_labels.tolist() == [2**70 + task for task in (0, 1, 2, 4)]


def test_a_lazy_frame_computes_only_the_columns_that_are_used(build, d):
    data = pl.from_pandas(d).lazy().with_columns(broken=(pl.col("a") * 1e9).cast(pl.Int8))
    assert list(build("y ~ . - broken", data).schema.names) == ["a", "b", "c"]


def cells(d, matrix=np.asarray):
    genes, obs = d[["y", "a", "b"]], d[["c", "time"]].rename(index="cell{}".format)
    return anndata.AnnData(
        matrix(genes.to_numpy()), obs, pd.DataFrame(index=genes.columns), layers={"twice": matrix(2 * genes.to_numpy())}
    )


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize(("layer", "factor"), [(None, 1), ("twice", 2)])
def test_an_anndata_is_its_genes_and_its_obs(build, d, matrix, layer, factor):
    data = cells(d, matrix)
    design = build("y ~ .", data, layer=layer)
    assert list(design.schema.names) == ["a", "b", "c"] and design.index[3] == "cell3"
    assert_array_equal(np.column_stack([design.y, design.X]), d[["y", "a", "b", "c"]] * [factor, factor, factor, 1])
    assert_array_equal(new_cases(design.schema, data[6:12]).X, design.X[6:12])
    assert_array_equal(build("y ~ .", design.schema.as_pandas(data), layer=layer).X, design.X)


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_matrix])
def test_an_anndata_on_disk(build, d, matrix, tmp_path):
    cells(d, matrix).write_h5ad(tmp_path / "cells.h5ad")
    data = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_array_equal(build("y ~ b + c", data).X, d[["b", "c"]])
    data.file.close()


def test_only_the_genes_that_are_used_become_dense(build):
    n, p = 40_000, 30_000
    X = sparse.csr_matrix((np.arange(n) % 7 + 1.0, (np.arange(n), np.arange(n) % 3)), (n, p))
    obs = pd.DataFrame({"time": np.arange(n) % 4}).rename(index=str)
    data = anndata.AnnData(X, obs, pd.DataFrame(index=[f"g{j}" for j in range(p)]))
    assert build("g0 ~ g1 + g2", data).X.shape == (n, 2)
    with pytest.raises(mr.LimitError, match="40,000 rows by 30,000 columns"):
        build("g0 ~ .", data)


def test_what_is_ambiguous_or_absent_is_named(build, d):
    data = cells(d)
    with pytest.raises(mr.DataError, match=r"no layer 'twise'.*'twice'"):
        build("y ~ .", data, layer="twise")
    with pytest.raises(mr.OptionError, match="AnnData"):
        build("y ~ .", d, layer="twice")
    data.obs["a"] = 1.0
    with pytest.raises(mr.DataError, match="2 columns named 'a'"):
        build("y ~ a", data)
    with pytest.raises(mr.DataError, match="one name"):
        build("y ~ a", pa.table(d).append_column("a", pa.array(d.b)))
