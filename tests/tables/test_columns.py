"""Ids, numbers, dates and levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from unpooled.errors import DataError
from unpooled.specs.data import Data, Vertical
from unpooled.tables import Feature, feature_names, learn_features, read

NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["007", "7", " a ", "A"], ["007", "7", "a", "A"]),
        (["Jose\u0301", "\u1112\u1161\u11ab"], ["José", "한"]),
        (["12.0", "13", "1.5", "12e34"], ["12", "13", "1.5", "12e34"]),
        (["1.000", "2.000"], ["1", "2"]),
        (["999", "1.000", "1.001"], ["999", "1.000", "1.001"]),
    ],
)
def test_ids_are_normalised(column, cells, ids):
    assert column(cells, text=["X "]).ids("x").to_pylist() == ids


@pytest.mark.parametrize(
    ("cells", "cause", "rows"),
    [
        (["é", "b", "e\u0301"], "duplicate id in 2", "1, 3"),
        (["5", "5.0", "6"], "duplicate id in 2", "1, 2"),
        (["a", "", "NA"], "no id in 2", "2, 3"),
        (["1", "1.23E+15"], "rounded", "2"),
        (["1", "9007199254740992.0"], "rounded", "2"),
    ],
)
def test_bad_ids_are_counted_and_located_in_the_detail(column, cells, cause, rows):
    with pytest.raises(DataError, match=cause) as caught:
        column(cells, text=["x"]).ids("x")
    assert caught.value.detail.endswith(f": {rows}.")


def test_float_ids_match_integers_while_they_are_exact():
    def ids(values):
        return read(pd.DataFrame({"id": values}), text=["id"]).ids("id").to_pylist()

    assert ids([1.0, 2.0**53 - 1]) == ids([1, 2**53 - 1]) == ["1", "9007199254740991"]
    for values in ([1.0, 2.0**53], np.float32([1, 2**24]), [1.0, NAN]):
        with pytest.raises(DataError, match=r"rounded|no id"):
            ids(values)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "NA", "n/a", "NaN", "NULL", "?", "", "None", "-", "#DIV/0!"], [1] + [NAN] * 9),
        (["TRUE", "false", ""], [1, 0, NAN]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1'234.5", "5-", "+1e3"], [1234.5, -5, 1000]),
        (["2024-01-31", "2024-02-01T12:00:00", ""], [45322, 45323.5, NAN]),
        (["31/01/2024", "01/02/2024"], [45322, 45323]),
        (["1/31/2024 6:00 PM", "2/1/2024 6:00 AM"], [45322.75, 45323.25]),
        (["01.02.2024", "02.02.2024"], [45323, 45324]),
        (["31 Jan 2024", "1 Feb 2024"], [45322, 45323]),
    ],
)
def test_numbers(column, cells, numbers):
    assert_array_equal(column(cells).numbers("x"), numbers)


def test_other_columns_settle_a_doubtful_mark(saved):
    assert_array_equal(saved("x;y\n1.234;0,5\n12;1,5\n").numbers("x"), [1234, 12])
    assert_array_equal(saved("x;y\n1.234;0.5\n12;1.5\n").numbers("x"), [1.234, 12])
    assert_array_equal(saved('x,y\n"1,234",0.5\n12,1.5\n').numbers("x"), [1234, 12])
    for content in ("x;y\n1.234;5\n12;1\n", "x\ty\n1,234\t5\n12\t1\n"):
        with pytest.raises(DataError, match="decimals or thousands"):
            saved(content).numbers("x")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "2", "secret"], "'x' looks like numbers, but 1 .*categorical= or exclude="),
        (["secret"] * 200 + list(range(50)), "looks like numbers"),
        (["1.5", "2,5"], "looks like numbers"),
        ([f"${amount}" for amount in range(30)] * 10, "a unit"),
        (["2024-01-31", "2024-02-01", "secret"], "looks like dates"),
        (["01/02/2024", "03/04/2024"], "day first or month first"),
        (["2024-02-30", "2024-02-01"], "invalid"),
        (["1", "-inf"], "infinite"),
        (["1", "1e999"], "infinite"),
        ([f"secret note {row}" for row in range(50)], "id or free text.*exclude="),
        (range(1000, 1300, 2), "id or free text"),
        (np.random.default_rng(0).integers(10**9, 10**10, 50), "id or free text"),
    ],
)
def test_doubtful_features_are_refused(column, cells, cause):
    table = column(cells)
    with pytest.raises(DataError, match=cause) as caught:
        table.values(*learn_features(table, ["x"]))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("rows", [30, 300, 30_000])
def test_measurements_are_not_taken_for_ids(rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(
        {
            "cents": rng.lognormal(14, 1, rows).round(),
            "uniform": rng.integers(0, 10**6, rows),
            "seconds": rng.integers(1_600_000_000, 1_700_000_000, rows),
            "day": pd.date_range("1950-01-01", periods=rows),
            "store_id": rng.integers(0, 5, rows),
        }
    )
    assert [f.levels for f in learn_features(read(frame), list(frame))] == [None] * 5


def test_levels_rest_on_the_rows_given(column):
    table = column(["b"] * 10 + ["A", " a"] * 5 + ["rare"] * 9 + ["?"] * 10 + ["rare"])
    (feature,) = learn_features(table.take(np.arange(39)), ["x"])
    assert feature.levels == ["a", "b"]
    assert_array_equal(table.take(np.array([39, 10, 0, 30])).values(feature), [NAN, 0, 1, NAN])
    assert_array_equal(table.take(np.array([0, 10])).take(np.array([1])).values(feature), [0])


def test_the_commonest_255_levels_are_kept(column):
    table = column([f"k-{code:03}" for code in range(300) for _ in range(10 + (code >= 45))])
    assert learn_features(table, ["x"])[0].levels == [f"k-{code:03}" for code in range(45, 300)]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["None", "mild", "NA"], ["mild", "none"]),
        (["EU", "AS", "NA", ""], ["as", "eu", "na"]),
        (["1", "2.0", "None"], ["1", "2"]),
        (["12345678901234567891", "12345678901234567892"],) * 2,
    ],
)
def test_which_words_are_levels(column, cells, levels):
    assert learn_features(column(cells), ["x"], ["X"], min_rows=1)[0].levels == levels


def test_levels_agree_across_files(column):
    (feature,) = learn_features(column(["1", "2", "Other", "NA"]), ["x"], ["x"], min_rows=1)
    assert_array_equal(column(["2.0", "1.0", "3.0"]).values(feature), [1, 0, NAN])
    assert_array_equal(column([" OTHER", "2,0", "new"]).values(feature), [2, 1, NAN])
    assert_array_equal(read(pd.DataFrame({"X": [2, 1]})).values(feature), [1, 0])
    assert_array_equal(column(["NA", "NA"]).values(Feature(name="x", levels=["eu", "na"])), [1, 1])


def test_scoring_needs_the_column_and_its_type(saved):
    table = saved("income,age\nhigh,3\nlow,4\n")
    with pytest.raises(DataError, match="'income' must hold numbers"):
        table.values(Feature(name="income", levels=None))
    with pytest.raises(DataError, match=r"no column 'aeg'\. Did you mean 'age'"):
        table.values(Feature(name="aeg", levels=None))


def test_feature_names(saved):
    table = saved("Unnamed: 0,Z,ID,Y,w,o,When,skip,a\n" + "1," * 8 + "1\n")
    roles = {"label": "y", "weight": "w", "offset": "o", "exclude": ["skip", "elsewhere"]}
    data = Vertical(id="id", holdout=("when", "2024-01-01"), **roles)
    assert feature_names(table, data) == ["a", "Z"]
    with pytest.raises(DataError, match="Column 2 has values but no name"):
        feature_names(saved("a,,b\n1,2,3\n"), Data())


def test_names_that_differ_only_in_case_need_their_exact_spelling(saved):
    table = saved("ab,AB\n1,2\n")
    assert (table.find(" AB"), table.find("c")) == ("AB", None)
    with pytest.raises(DataError, match="could mean"):
        table.find("Ab")


def test_all_ids_and_notes_are_named_at_once():
    frame = pd.DataFrame({"case_no": range(50), "notes": [f"a note {n}" for n in range(50)]})
    with pytest.raises(DataError, match=r"'case_no' looks like an id.* goes for 'notes'"):
        learn_features(read(frame), list(frame))
