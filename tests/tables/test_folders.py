import hashlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from unpooled.errors import DataError
from unpooled.source import Source, digest_of
from unpooled.tables import read
from unpooled.tables.sources import shares_of

FRAME = pd.DataFrame(
    {"year": [2023, 2023, 2024, 2024, 2024], "x": [1, 2, 3.5, np.nan, 5], "city": [*"abab", "sum"]}
)


def test_subfolders_give_columns_as_pandas_reads_them(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.crc").write_text("not Parquet")
    table, truth = read(tmp_path), pd.read_parquet(tmp_path)
    assert table.names == list(truth)
    assert_array_equal(table.numbers("year"), truth.year.astype(int))
    assert_array_equal(table.numbers("x"), truth.x)
    assert read(Source(tmp_path, ("city",))).names == ["city"]
    later, earlier = (read(tmp_path, share=share) for share in shares_of(tmp_path, 3))
    assert (list(earlier.numbers("year")), later.rows) == ([2023, 2023], 3)


def test_files_may_differ_in_order_width_and_index(tmp_path):
    FRAME[:2].astype({"x": "int32", "city": "category"}).to_parquet(tmp_path / "a")
    FRAME.iloc[[3, 2, 4], ::-1].to_parquet(tmp_path / "b")
    FRAME[:0].astype(str).to_parquet(tmp_path / "c")
    table = read(tmp_path)
    assert table.names == list(FRAME)
    assert_array_equal(table.numbers("x"), [1, 2, np.nan, 3.5, 5])
    assert table.levels("city")[0] == ["a", "b", "sum"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: FRAME.drop(columns="x").to_parquet(folder / "b"), "one of the columns"),
        (lambda folder: FRAME.assign(x="secret").to_parquet(folder / "b"), "type differs"),
        (lambda folder: FRAME.to_csv(folder / "b"), "not Parquet"),
        (lambda folder: (folder / "b").write_text("PAR1secret"), "damaged"),
        (lambda folder: (folder / "_delta_log").mkdir(), "Delta"),
        (lambda folder: (folder / "a").unlink(), "no rows"),
    ],
)
def test_refusals(tmp_path, spoil, cause):
    FRAME.to_parquet(tmp_path / "a")
    spoil(tmp_path)
    with pytest.raises(DataError, match=cause) as caught:
        read(tmp_path)
    assert "secret" not in str(caught.value)
    assert str(tmp_path) not in str(caught.value)


def test_a_folders_digest_is_that_of_its_sha256sum_listing(tmp_path):
    (tmp_path / "y=1").mkdir()
    for name in ("y=1/b", "a", "_SUCCESS"):
        (tmp_path / name).write_text("abc")
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180-2
    listing = f"{abc}  a\n{abc}  y=1/b\n"
    assert digest_of(tmp_path) == hashlib.sha256(listing.encode()).hexdigest()
    (tmp_path / "y=1/b").write_text("abcd")
    assert digest_of(tmp_path) != hashlib.sha256(listing.encode()).hexdigest()
