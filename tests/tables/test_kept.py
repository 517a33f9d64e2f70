import hashlib

import pandas as pd
import pytest

from unpooled import kept, source
from unpooled.errors import DataError
from unpooled.source import Source, digest_of
from unpooled.tables import read
from unpooled.threads import side_by_side


@pytest.fixture
def path(tmp_path):
    kept.clear()
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n")
    return tmp_path / "a.csv"


def test_jobs_share_one_table_and_one_hashing(path, monkeypatch):
    digest_of(path)
    monkeypatch.delattr(hashlib, "file_digest")
    first, *others = side_by_side(kept.table, [path] * 8)
    assert all(other is first for other in others)


def test_a_changed_file_is_read_again_and_its_old_table_freed(path):
    kept.table(path), kept.table(path, only=["x"])
    path.write_text("x,y\n5,60\n")
    assert list(kept.table(path).numbers("y")) == [60]
    assert len(kept._entries) == 1


def test_a_new_export_of_the_same_rows_is_not_read_but_hidden_columns_stay_hidden(path):
    (again := path.with_name("b.csv")).write_bytes(path.read_bytes())
    assert kept.table(again) is kept.table(path)
    assert kept.table(Source(again, ("x",))).names == ["x"]


def test_only_the_bytes_that_were_logged_are_served(path, monkeypatch):
    logged = Source(path, None, digest_of(path))
    path.write_text("x,y\n5,60\n")
    kept.table(path)
    with pytest.raises(DataError, match="changed while"):
        kept.table(logged)
    kept.clear()
    monkeypatch.setattr(kept, "read", lambda s, **_: path.write_text("x\n700\n") and read(s))
    with pytest.raises(DataError, match="changed while"):
        kept.table(path)
    assert not kept._entries


@pytest.mark.parametrize("in_folder", [False, True])
def test_half_of_a_file_that_was_being_written_again_is_not_kept(in_folder, tmp_path, monkeypatch):
    path, frame = tmp_path / "a.parquet", pd.DataFrame({"x": [1, 2, 3]})
    frame.to_parquet(path)

    def during_an_export(asked, **_):
        frame[:1].to_parquet(path)
        half = read(asked)
        frame.to_parquet(path)
        return half

    kept.clear()
    monkeypatch.setattr(kept, "read", during_an_export)
    with pytest.raises(DataError, match="changed while"):
        kept.table(tmp_path if in_folder else path)
    assert not kept._entries


def test_changes_in_quick_succession_show_on_a_coarse_clock(path, monkeypatch):
    monkeypatch.setattr(source, "version_of", lambda file: file.stat().st_ctime_ns // 4_000_000)
    for number in range(5):
        path.write_text(f"x\n{number}\n")
        assert digest_of(path) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_whole_table_serves_a_job_that_wants_some_of_its_columns(path):
    whole = kept.table(path, text=["x"])
    assert kept.table(path, text=["x"], only=["x"]) is whole
    assert kept.table(Source(path, ("x",)), text=["x"], only=["x"]).names == ["x"]


def test_what_jobs_work_out_counts_towards_the_limit(path, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 50)
    table = kept.table(path)
    table.numbers("x")
    assert table.size() == 32
    table.levels("x")
    kept.table(path)
    assert not kept._entries


def test_the_least_recently_used_goes_and_a_huge_one_evicts_none(path, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 50)  # a column here takes 16
    x, y = kept.table(path, only=["x"]), kept.table(path, only=["y"])
    assert kept.table(path, only=["x"]) is x
    kept.table(path, only=["x", "y"])
    (huge := path.with_name("huge.csv")).write_text("x\n" + "1\n" * 10)
    assert kept.table(huge) is not kept.table(huge)
    assert kept.table(path, only=["x"]) is x
    assert kept.table(path, only=["y"]) is not y
