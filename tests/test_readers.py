"""Files as people and spreadsheets write them give the clean table, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from helpers import ROOT, small
from pandas.testing import assert_frame_equal

import metareg as mr
from metareg.cli.readers.source import Source
from metareg.cli.readers.tables import read_table

R_FILES = ROOT / "tests" / "fixtures" / "r"
CLEAN = pd.DataFrame(
    {
        "time": [1, 1, 2, 2],
        "y": [0.5, -1.25, np.nan, 1e-7],
        "Größe": [1, 2, 3, 4],
        "g": ["None", "a, b", "null", "None"],
    }
)


def read(path, **options):
    return read_table(Source(path, {"time", "y"}, {"time"}, **options)).data.reset_index(drop=True)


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


def write(frame, path):
    writers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".xlsx": lambda: frame.to_excel(path, index=False),
        ".parquet": lambda: frame.to_parquet(path),
        ".dta": lambda: frame.to_stata(path, write_index=False),
        ".sav": lambda: pyreadstat.write_sav(frame, str(path)),
    }
    writers[path.suffix]()
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".dta", ".sav"])
@pytest.mark.parametrize("mark", ["-999", "-999.0"])
def test_a_number_may_mark_missing_values(suffix, mark, tmp_path):
    frame = pd.DataFrame({"time": [1, -999, 2], "y": [-999.0, 0.5, -999.5], "g": ["a", "b", "-999"]})
    path = write(frame, tmp_path / f"t{suffix}")
    assert read(path).notna().all(axis=None)
    assert (read(path, missing=[mark]).isna() == np.eye(3, dtype=bool)[[1, 0, 2]]).all(axis=None)


def test_a_mark_matches_in_single_precision_and_with_a_decimal_comma(tmp_path):
    path = write(pd.DataFrame({"y": np.float32([-99.9, 1])}), tmp_path / "t.parquet")
    assert read(path, missing=["-99.9"]).y.isna().tolist() == [True, False]
    (tmp_path / "t.csv").write_text("time;y\n1;-99,90\n1;0,5\n")
    assert read(tmp_path / "t.csv", missing=["-99,9"]).y.isna().tolist() == [True, False]


def test_long_identifiers_in_parquet_stay_apart_beside_a_null(tmp_path):
    import pyarrow as pa
    from pyarrow import parquet

    parquet.write_table(pa.table({"time": [2**60, None, 2**60 + 1]}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").time.dropna().tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_codes_are_a_factor_as_in_python(suffix, tmp_path):
    data = small().assign(site=np.resize(["007", "010", "020"], 24))
    fits = [mr.fit_meta("y ~ .", d, "time") for d in (data, read(write(data, tmp_path / f"t{suffix}")))]
    assert list(fits[0].coef.index) == list(fits[1].coef.index)
    assert len(fits[1].coef) > 4


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("column", ["a", "b", "y"])
def test_a_heading_may_span_lines(separator, column, tmp_path):
    data = small().rename(columns={column: "dose\n(mg)"})
    data.to_csv(tmp_path / "t.csv", sep=separator, index=False)
    table = read_table(Source(tmp_path / "t.csv", {"time"})).data
    assert_frame_equal(table, small().rename(columns={column: "dose (mg)"}).set_axis(range(3, 27)), check_exact=True)


@pytest.mark.parametrize("closing", ['nail"', '"nail', "nail"])
@pytest.mark.parametrize("template", ["{n},0.5,{note}", "{note},{n},0.5"])
def test_stray_quotes_swallow_no_rows(closing, template, tmp_path):
    notes = {4: '"big', 24: closing}
    lines = [template.format(n=n, note=notes.get(n, "fine")) for n in range(2, 40)]
    (tmp_path / "t.csv").write_text("\n".join(["time,y,z", *lines]))
    with pytest.raises(mr.FileError, match=r"quotation mark .* on line 4 "):
        read(tmp_path / "t.csv")


def test_a_quoted_line_break_is_kept_and_lines_are_counted_past_it(tmp_path):
    (tmp_path / "t.csv").write_text('time,y,note\n1,2,"late, and\nwet"\n1,3,5" nail\n')
    table = read_table(Source(tmp_path / "t.csv", {"y"})).data
    assert table.note.to_dict() == {2: "late, and\nwet", 4: '5" nail'}


@pytest.mark.parametrize("form", ["%.17g", "%.20e"])
def test_every_digit_is_read(form, tmp_path):
    data = pd.DataFrame({"time": 1, "y": np.random.default_rng(0).lognormal(0, 20, 500)})
    data.to_csv(tmp_path / "t.csv", index=False, float_format=form)
    assert (read(tmp_path / "t.csv").y == data.y).all()


def test_a_merged_cell_holds_for_its_range(tmp_path):
    book = openpyxl.Workbook()
    for row in [["y by time"], ["time", "y"], ["early", 1], [None, 2], ["late", 3], [None, 4], [None, 5]]:
        book.active.append([None, *row])
    for cells in ("B1:C1", "B3:B4", "B5:B6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").time.fillna("none").tolist() == ["early", "early", "late", "late", "none"]


def test_an_opendocument_sheet_is_read(tmp_path):
    def row(kind, attribute, values):
        cells = (f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}"/>' for value in values)
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    rows = (
        row("string", "string-value", ["time", "y"]) + row("float", "value", [1, 0.5]) + row("float", "value", [2, 3])
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Sheet1">{rows}</table:table>')
    assert read(tmp_path / "t.ods").to_dict("list") == {"time": [1, 2], "y": [0.5, 3]}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_spreadsheet_errors_are_counted(suffix, tmp_path):
    path = write(pd.DataFrame({"time": 1, "y": [1.5, "#DIV/0!", None, "#REF!"]}), tmp_path / f"t{suffix}")
    with pytest.warns(mr.MetaregWarning, match=r"'y' has 2 spreadsheet errors \(#DIV/0! and #REF!\), first on line 3"):
        assert read(path).y.fillna(0).tolist() == [1.5, 0, 0, 0]


@pytest.mark.parametrize("writer", ["dta", "sav"])
def test_stata_and_spss_bring_their_value_labels(writer, tmp_path):
    frame = pd.DataFrame({"time": [3, 1, 2, 1], "y": [30, 99, 41, 52], "size": [2, 1, 2, 1]})
    labels = {"time": {1: "Elm", 2: "Oak", 3: "Oak"}, "y": {99: "Refused"}, "size": {1: "small", 2: "large"}}
    path = tmp_path / f"t.{writer}"
    getattr(pyreadstat, f"write_{writer}")(frame, str(path), variable_value_labels=labels)
    table = read(path)
    assert table.time.tolist() == ["Oak (3)", "Elm", "Oak (2)", "Elm"]
    assert table["size"].cat.categories.tolist() == ["small", "large"]
    assert table.y.tolist() == ["30", "Refused", "41", "52"]
    for mark in ("99", "Refused"):
        assert read(path, missing=[mark]).y.fillna(0).tolist() == [30, 0, 41, 52]


@pytest.mark.parametrize("name", ["tibble.rds", "two.RData"])
def test_r_files_keep_factors_labels_and_dates(name):
    table = read(R_FILES / name, sheet="tibble" if name.endswith("Data") else None)
    assert table.g.cat.categories.tolist() == ["lo", "hi"]
    assert table.answer.tolist()[:3] == ["Yes", "No", "Yes"] and pd.isna(table.answer[3])
    assert table.day[1] == pd.Timestamp("2020-01-02") and table["at"][0] == pd.Timestamp("2020-01-01 10:00Z")
    assert table.s[0] == "Größe" and table.time.isna().tolist() == [False, False, False, True]


def test_r_row_names_are_no_predictor():
    contents = read_table(Source(R_FILES / "two.RData", (), sheet="named"))
    assert list(contents.data) == ["y"] and contents.cells[""].tolist() == ["u", "v"]


@pytest.mark.parametrize(("name", "says"), [("two.RData", "tibble and named.*--sheet"), ("list.rds", "no data frame")])
def test_r_files_without_one_table_say_so(name, says):
    with pytest.raises(mr.FileError, match=says):
        read(R_FILES / name)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".dta", ".sav", ".rds"])
@pytest.mark.filterwarnings("ignore:Unknown file type", "ignore:Wrong extension")
def test_a_damaged_file_is_named(suffix, tmp_path):
    (tmp_path / f"t{suffix}").write_bytes(bytes(range(256)))
    with pytest.raises(mr.FileError, match="Cannot read"):
        read(tmp_path / f"t{suffix}")


@pytest.mark.parametrize("late", ["", "NA", "007", "7,0", " 7", "none", "1e400", "0x10", "12345678901234567", "7,5"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_the_quick_routes_read_as_the_careful_ones(late, separator, tmp_path):
    """A short last row takes the file off Arrow's parser, and an early odd cell takes its column off the plain cast."""
    rows = [separator.join(["1", str(n), "a"]) for n in range(300)]
    odd, head = separator.join(["1", f'"{late}"', "a"]), separator.join(["time", "y", "g"])
    (tmp_path / "quick.csv").write_text("\n".join([head, *rows, "", odd]))
    (tmp_path / "careful.csv").write_text("\n".join([head, odd, *rows, " "]))
    decimal = "," if separator == ";" else "."
    quick, careful = (
        read_table(Source(tmp_path / f"{name}.csv", {"y"}, decimal=decimal)).data for name in ("quick", "careful")
    )
    assert quick.index[-2:].tolist() == [301, 303]
    assert_frame_equal(quick.iloc[np.r_[300, :300]].set_axis(careful.index), careful)


def test_categories_in_parquet_are_as_in_memory(tmp_path):
    import polars as pl

    pd.DataFrame({"y": pd.Categorical([30, 10, 20])}).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").y.cat.categories.tolist() == [10, 20, 30]
    kinds = {"y": pl.Categorical, "time": pl.Enum(list("mza"))}
    pl.DataFrame({"y": list("zma"), "time": list("zma")}, kinds).write_parquet(tmp_path / "t.parquet")
    assert ["".join(c.cat.categories) for _, c in read(tmp_path / "t.parquet").items()] == ["amz", "mza"]


def test_formulas_that_were_never_calculated_are_named_and_a_very_hidden_sheet_is_ignored(tmp_path):
    book = openpyxl.Workbook()
    for row in [["time", "y"], [1, 2], [1, "=A3*2"], [2, None], [2, "=A5*2"]]:
        book.active.append(row)
    book.copy_worksheet(book.active).sheet_state = "veryHidden"
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(mr.MetaregWarning, match="'y' has 2 formulas with no stored value, first on line 3"):
        assert read(tmp_path / "t.xlsx").y.notna().tolist() == [True, False, False, False]
