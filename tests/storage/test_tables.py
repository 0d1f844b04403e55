"""Files as people and spreadsheets write them give the clean table, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import metareg as mr
from metareg.storage.tables import Source, read_table

CLEAN = pd.DataFrame(
    {
        "time": [1, 1, 2, 2],
        "y": [0.5, -1.25, np.nan, 1e-7],
        "Größe": [1, 2, 3, 4],
        "g": ["None", "a, b", "null", "None"],
    }
)


def read(path, **options):
    return read_table(Source(path, {"time", "y"}, {"time"}, **options))[0].reset_index(drop=True)


def assert_clean(table):
    assert_frame_equal(
        table.astype({"g": object}), CLEAN.astype({"g": object}), check_dtype=False, check_column_type=False
    )


def csv(**options):
    return CLEAN.to_csv(**{"index": False, "lineterminator": "\n"} | options)


TEXTS = {
    "plain": csv(),
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "byte-order mark": "\ufeff" + csv(),
    "Windows line ends": csv(lineterminator="\r\n"),
    "title": "Results by time, 2024\n\n" + csv(),
    "padded title": "time;;;\n;;;\n" + csv(sep=";", decimal=","),
    "empty rows": csv().replace("\n2", "\n\n,,,\n2") + "\n\n",
    "empty column": csv().replace("\n", ",\n"),
    "stray spaces": csv(sep=";").replace(";", " ; ") + "  \n",
    "non-breaking spaces": csv().replace("a, b", "a,\xa0b").replace("time", "time\xa0"),
    "R's write.csv": csv(index=True, na_rep="NA", quoting=2),
    "R's write.table": csv(index=True, index_label=False, sep=" ", na_rep="NA", quoting=2),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_text(kind, tmp_path):
    (tmp_path / "t.csv").write_bytes(TEXTS[kind].encode())
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(TEXTS[kind].encode()))
    assert_clean(read(tmp_path / "t.csv"))
    assert_clean(read(tmp_path / "t.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    (tmp_path / "t.csv").write_bytes(csv().encode(encoding))
    with pytest.raises(mr.FileError, match=f"--encoding {encoding}"):
        read(tmp_path / "t.csv")
    assert_clean(read(tmp_path / "t.csv", encoding=encoding))


def test_workbooks_and_parquet(tmp_path):
    CLEAN.set_index("time").to_parquet(tmp_path / "t.parquet")
    assert_clean(read(tmp_path / "t.parquet"))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "A title"
    assert_clean(read(tmp_path / "t.xlsx"))
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        CLEAN[:2].to_excel(book, sheet_name="Copy", index=False)
    with pytest.raises(mr.FileError, match=r"Data and Copy.*--sheet"):
        read(tmp_path / "t.xlsx")
    assert_clean(read(tmp_path / "t.xlsx", sheet="Data"))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is empty"),
        ("time,y\n", "no rows below its header"),
        ("time\ty\n1\t1,234\n", "--decimal"),
        ("time;y\n1;0,5\n2;1.234,5\n", "1.234,5 on line 3"),
        ("time,y\n1,0,5\n2,1,5\n", "no name, but holds"),
        ("time,y\n1,0.5\n2,1,5\n", "line 3"),
    ],
)
def test_what_is_ambiguous_names_the_cause(text, says, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(mr.FileError, match=says):
        read(tmp_path / "t.csv")


def test_labels_keep_their_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("time,y,region\n1.1,1,NA\n1.10,2,EU\n007,3,EU\n")
    with pytest.warns(mr.MetaregWarning, match='--na ""'):
        assert list(read(tmp_path / "t.csv").time) == ["1.1", "1.10", "007"]
    assert list(read(tmp_path / "t.csv", missing=[""]).region) == ["NA", "EU", "EU"]


def test_long_identifiers_stay_apart_beside_a_blank(tmp_path):
    (tmp_path / "t.csv").write_text("time,y\n10000000000000001,1\n,2\n10000000000000000,3\n")
    assert read(tmp_path / "t.csv").time.dropna().tolist() == ["10000000000000001", "10000000000000000"]
