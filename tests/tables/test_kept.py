import hashlib

import pytest

from unpooled import kept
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


def test_the_least_recently_used_goes_and_a_huge_one_evicts_none(path, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 100)  # a column here counts as 32
    x, y = kept.table(path, only=["x"]), kept.table(path, only=["y"])
    assert kept.table(path, only=["x"]) is x
    kept.table(path)
    (huge := path.with_name("huge.csv")).write_text("x\n" + "1\n" * 10)
    assert kept.table(huge) is not kept.table(huge)
    assert kept.table(path, only=["x"]) is x
    assert kept.table(path, only=["y"]) is not y
