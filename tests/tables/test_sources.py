"""Files as people save them give the clean file's result, or a message with the cause."""

import csv
import datetime
import gzip
import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import DATA, needs_data

from unpooled.errors import DataError
from unpooled.specs.data import Data
from unpooled.tables import Feature, feature_names, learn_features, read, write_parquet

CLEAN = "id,income,city\n007,1234.5,Zürich\n7,,Köln\nA9,-0.25,Zürich\n"
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands point": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands space": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "thousands comma": CLEAN.replace("1234.5", '"1,234.5"'),
    "accountants' minus": CLEAN.replace("-0.25", "(0.25)"),
    "typographic minus": CLEAN.replace("-", "−"),
    "question mark": CLEAN.replace(",,", ", ?,"),
    "None": CLEAN.replace(",,", ",None,"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Customers\n\n" + CLEAN,
    "padded title": "Customers,,\r\n,,\r\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": "\n" + CLEAN.replace("\n7", "\n\n  \n,,\n7") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",Zürich", ', "Zürich"').replace("city", ' "city"'),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "saved index": "".join(
        f"{row},{line}\n" for row, line in zip(["", 0, 1, 2], CLEAN.splitlines(), strict=True)
    ),
}


def assert_clean(table):
    assert table.ids("id").to_pylist() == ["007", "7", "A9"]
    income, city = learn_features(table, feature_names(table, Data(exclude=["id"])), min_rows=1)[
        ::-1
    ]
    assert city.levels == ["köln", "zürich"]
    assert_array_equal(table.values(city), [1, 0, 1])
    assert_array_equal(table.values(income), [1234.5, np.nan, -0.25])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(saved, form):
    assert_clean(saved(FORMS[form], text=["id"]))
    assert saved(FORMS[form], text=["id"], only=["id"]).ids("id").to_pylist() == ["007", "7", "A9"]


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Customers"], [], ["id", "income", "city"], ["007", 1234.5, "Zürich"]]
    for row in [*rows, [7, "#N/A", "Köln"], [], ["A9", -0.25, "Zürich"]]:
        book.active.append(row)
    spare = book.create_sheet()
    book.save(tmp_path / "book.xlsx")
    assert_clean(read(tmp_path / "book.xlsx", text=["id"]))
    spare.append(["more"])
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(DataError, match="2 sheets"):
        read(tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        ("1,2\n3,4\n", "needs a header"),
        ("x\n1,5\n2,5\n", "needs a header"),
        (CLEAN.encode("utf-16-le"), "Save it as UTF-8"),
        ("a,b\n1,2\nsecret,2,3\n4,5\n", "3 cells where the header has 2"),
        ("a,b,c\n1,2,3\nsecret,2\n4,5,6\n", "2 cells where the header has 3"),
        ("secret,b,secret \n1,2,3\n", "Columns 1 and 3 have the same name"),
        ('a,b\n1,x\n2,"secret\n3,y\n', "never closed"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "totals"),
        (("a,b\n" + "1,Москва\n" * 30).encode("cp1251"), "Save it as UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged"),
        (b"PAR1secret", "damaged"),
        (b"PK\x03\x04secret", "damaged"),
        (",".join(["a"] * 20_001) + "\n" + "1," * 20_000 + "1\n", "limit is 20,000"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_refusals_give_the_cause_and_no_cell_or_folder(saved, tmp_path, content, cause):
    with pytest.raises(DataError, match=cause) as caught:
        saved(content)
    assert str(caught.value).startswith("table.csv")
    assert "secret" not in str(caught.value)
    assert str(tmp_path) not in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(DataError, match=r"^gone\.csv cannot be read\. No such file[^/]*$"):
        read(tmp_path / "gone.csv")


def test_what_comes_late_in_a_long_file_counts(saved):
    rows = "".join(f"{row},01,1.5,a\n" for row in range(200_000))
    content = f"id,code,x,word\n{rows},,,\n,B2,NA,café\n".encode("cp1252")
    table = saved(content)
    assert table.rows == saved(content, only=["id"]).rows == 200_001
    assert table.levels("code")[0] == ["1", "b2"]
    assert table.levels("word")[0] == ["a", "café"]
    assert_array_equal(table.numbers("x")[-2:], [1.5, np.nan])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("ab,;\"'\n\t|é ", max_size=8), min_size=2, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_quoting_as_the_csv_module_writes_it(tmp_path_factory, cells, separator, quoting):
    ids = [f"{row}<{cell}>" for row, cell in enumerate(cells)]
    text = io.StringIO()
    rows = [["x", "id"], *enumerate(ids)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(text.getvalue().encode())
    assert read(path, text=["id"]).ids("id").to_pylist() == ids


def test_a_frame_and_its_parquet_file_agree(tmp_path):
    frame = pd.DataFrame(
        {
            "mixed": [1, "2.5", None],
            "category": pd.Categorical([1, None, 3]),
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "maybe": [True, None, False],
            "day": [datetime.date(1900, 3, 1), None, datetime.date(2024, 1, 31)],
            "moment": pd.to_datetime(["2024-01-31 12:00", None, "2024-01-31 00:00"]),
            "zoned": pd.to_datetime(["2024-01-31 13:00+01:00", None, None]),
            "wait": pd.to_timedelta(["36h", None, "0h"]),
            "money": [Decimal("1.50"), None, Decimal(2)],
            "sparse": pd.arrays.SparseArray([0, 0, 1.5]),
            "empty": [None] * 3,
            5: np.float32([0.5, np.nan, 2]),
            "band": pd.cut([1, 5, 9], [0, 6, 10]),
        },
        index=pd.Index([2**60 + 1, 2**60 + 2, 3], name="id"),
    )
    nan = np.nan
    expected = {
        "mixed": [1, 2.5, nan],
        "category": [1, nan, 3],
        "nullable": [1, nan, 3],
        "flag": [1, 0, 1],
        "maybe": [1, nan, 0],
        "day": [61, nan, 45322],
        "moment": [45322.5, nan, 45322],
        "zoned": [45322.5, nan, nan],
        "wait": [1.5, nan, 0],
        "money": [1.5, nan, 2],
        "sparse": [0, 0, 1.5],
        "empty": [nan] * 3,
        "5": [0.5, nan, 2],
    }
    write_parquet(frame, tmp_path / "frame")
    for source in (frame, tmp_path / "frame"):
        table = read(source, text=["id"])
        assert table.ids("id").to_pylist() == [str(2**60 + 1), str(2**60 + 2), "3"]
        for name, values in expected.items():
            assert_array_equal(table.numbers(name), values, name)
        assert_array_equal(table.values(Feature(name="band", levels=["(0, 6]"])), [0, 0, nan])


def test_parquet_from_pandas_keeps_an_evenly_spaced_id_index(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b"])}, pd.RangeIndex(5, 7, name="id"))
    frame.to_parquet(tmp_path / "t.parquet")
    table = read(tmp_path / "t.parquet", text=["id"])
    assert table.ids("id").to_pylist() == ["5", "6"]
    assert table.levels("x")[0] == ["a", "b"]


@pytest.mark.parametrize("source", [pd.DataFrame(), pd.DataFrame({"x": []}), [1, 2]])
def test_no_table(source):
    with pytest.raises(DataError, match=r"no rows|not list"):
        read(source)


def test_a_process_reads_csv_without_pandas_and_exits_after_a_refusal(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN, "utf-8")
    (tmp_path / "ragged.csv").write_bytes("a,café\n1,2\n3\n".encode("cp1252") + b"1,2\n" * 2**22)
    script = """
import sys
from unpooled.tables import learn_features, read
table = read("clean.csv", text=["id"])
table.ids("id"), [table.values(f) for f in learn_features(table, ["income", "city"])]
print("pandas" in sys.modules)
read("ragged.csv")
"""
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (run.stdout, run.returncode) == ("False\n", 1)
    assert "1 cells where the header has 2" in run.stderr


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.rglob("*.csv*")), ids=lambda path: path.name)
def test_public_tables_read_as_pandas_reads_them_when_told_how(path):
    separator = ";" if "bank" in path.name else ","
    frame = pd.read_csv(path, sep=separator, skipinitialspace=True, na_values="?")
    table = read(path)
    assert (table.names, table.rows) == (list(frame), len(frame))
    if "febrl" in path.parts:
        assert table.ids("rec_id").to_pylist() == list(frame["rec_id"])
        return
    for feature in learn_features(table, feature_names(table, Data(exclude=["ID"])), min_rows=1):
        cells = frame[feature.name]
        if feature.levels is not None:
            cells = cells.str.lower().astype("category").cat.codes.replace(-1, np.nan)
        np.testing.assert_allclose(table.values(feature), cells, rtol=1e-12)
