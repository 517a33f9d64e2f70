import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, needs_data, run_task

from unpooled.errors import DataError, SpecError
from unpooled.specs.data import Vertical
from unpooled.tables import IdKey, read
from unpooled.tables.arrow import texts
from unpooled.tables.ids import JOINT
from unpooled.tasks.vertical import Align


def ids(*rules, **columns):
    key = IdKey(columns=tuple(columns), rules=rules)
    return read(pd.DataFrame(columns), text=columns).ids(key).to_pylist()


@pytest.mark.parametrize(
    ("rules", "one", "other"),
    [
        (["case"], "AB-1", "ab-1"),
        (["case"], "STRASSE É", "straße e\u0301"),
        (["punctuation"], "1915-11-01", "19151101"),
        (["punctuation"], "O’Neil jr.", "ONeiljr"),
        (["zeros"], "007", "7"),
        (["zeros"], "C0070", "C70"),
        (["zeros"], "000", "0"),
        (["zeros", "punctuation", "case"], "c/00-01", "C1"),
    ],
)
def test_a_rule_makes_ids_equal_only_if_asked(rules, one, other):
    assert ids(*rules, id=[one]) == ids(*rules, id=[other])
    assert ids(id=[one]) != ids(id=[other])


def test_only_padding_is_dropped():
    assert ids("zeros", id=["100", "10", "101", "1.05", "1.5"]) == [
        "100",
        "10",
        "101",
        "1.05",
        "1.5",
    ]


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.sets(st.tuples(*[st.text("a\\_" + JOINT, max_size=3)] * 2), min_size=30))
def test_different_rows_never_join_to_one_id(rows):
    joined = IdKey(columns=("a", "b")).join([texts(cells) for cells in zip(*rows, strict=True)])
    assert len(set(joined.to_pylist())) == len(rows)


def test_collisions_are_counted_and_not_quoted():
    with pytest.raises(DataError, match="normalise= makes equal to another in 3 of") as caught:
        ids("case", "zeros", id=["x7", "y", "X7", "x07"])
    assert "x7" not in str(caught.value).lower()
    assert "1, 3, 4" in caught.value.detail


def test_only_the_whole_id_must_be_distinct_and_no_part_missing():
    assert len(ids(name=["Nan", "Nan", "Bo"], born=[1990, 1991, 1990])) == 3
    with pytest.raises(DataError, match=r"'name \+ born' has a duplicate id in 2"):
        ids("case", name=["Al", "Al", "Bo"], born=[1990, 1990, 1990])
    with pytest.raises(DataError, match="'born' has no id in 1"):
        ids(name=["Al", "Bo"], born=[1990, None])
    with pytest.raises(DataError, match="no id in 1"):
        ids("punctuation", id=["a", "***"])


@pytest.mark.parametrize("settings", [{"id": []}, {"id": "id", "normalise": ["spaces"]}])
def test_mistakes_in_the_spec(settings):
    with pytest.raises(SpecError):
        Vertical(**settings)


@needs_data
def test_people_are_linked_by_name_and_birth_as_pandas_links_them(tmp_path):
    key, frames = ["given_name", "surname", "date_of_birth"], {}
    for side in "ab":
        path = DATA / "febrl" / f"dataset4{side}.csv.gz"
        frames[side] = pd.read_csv(path, dtype=str, skipinitialspace=True, keep_default_na=False)
        frames[side] = frames[side][~frames[side][key].isin(["", "na", "nat", "nan"]).any(axis=1)]
    plain = [frame[key].replace(r"\W", "", regex=True) for frame in frames.values()]
    frames["b"] = frames["b"].assign(
        surname=frames["b"].surname.str.upper(),
        date_of_birth=frames["b"].date_of_birth.replace(r"(....)(..)", r"\1-\2-", regex=True),
    )
    for side, frame in frames.items():
        frame.to_csv(tmp_path / f"{side}.csv", index=False)
    task = Align(data=Vertical(id=key, normalise=["case", "punctuation"]))
    sources = {side: {"train": tmp_path / f"{side}.csv"} for side in frames}
    assert run_task(task, sources, tmp_path)["a"].matched == len(pd.merge(*plain)) > 2000
