"""Labels, weights and held-out rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from unpooled.errors import DataError
from unpooled.specs.data import Data, Vertical
from unpooled.tables import held_out, read, read_target


@pytest.mark.parametrize(
    ("cells", "objective", "positive", "classes", "y"),
    [
        (["Yes", "no", " yes"], "binary", None, ["no", "Yes"], [1, 0, 1]),
        (["bad", "good"], "binary", "BAD", ["good", "bad"], [1, 0]),
        (["1.0", "2"], "binary", 1, ["2", "1"], [1, 0]),
        (["True", "False"], "binary", False, ["True", "False"], [0, 1]),
        (["10", "9", "-1"], "multiclass", None, ["-1", "9", "10"], [2, 1, 0]),
        (["None", "mild", "bad"], "multiclass", None, ["bad", "mild", "None"], [2, 1, 0]),
        (["1,5", "-2"], "regression", None, [], [1.5, -2]),
    ],
)
def test_labels(column, cells, objective, positive, classes, y):
    target = read_target(column(cells), Data(label="x", positive=positive), objective)
    assert target.classes == classes
    assert_array_equal(np.array(target[:3]), [y, np.ones(len(y)), np.zeros(len(y))])


@pytest.mark.parametrize(
    ("cells", "objective", "roles", "cause"),
    [
        (["a", "b", ""], "binary", {}, "missing label in 1"),
        (["1", "2", "None"], "multiclass", {}, "missing label in 1"),
        (["1", "?"], "regression", {}, "missing label in 1"),
        (["a", "A"], "binary", {}, "only one class"),
        (["a", "b", "c"], "binary", {}, "3 classes"),
        (["a", "b"], "binary", {"positive": "c"}, "neither class"),
        (np.arange(30) / 7, "multiclass", {}, "like a quantity"),
        (list(range(101)) * 5, "multiclass", {}, "up to 100"),
        (["a", "b"], "regression", {}, "holds text"),
        (["1", "-1"], "poisson", {}, "negative count"),
        (["1", "inf"], "binary", {}, "infinite"),
        (["1", "-1"], "regression", {"label": "row", "weight": "x"}, "negative weight"),
        (["1", ""], "regression", {"label": "row", "weight": "x"}, "missing weight"),
        (["0", "0"], "regression", {"label": "row", "weight": "x"}, "zero in every row"),
        (["0", "-inf"], "regression", {"label": "row", "offset": "x"}, "infinite"),
    ],
)
def test_bad_targets(column, cells, objective, roles, cause):
    with pytest.raises(DataError, match=cause):
        read_target(column(cells), Data(**{"label": "x"} | roles), objective)


def test_only_the_rows_taken_need_a_label(column):
    table = column(["", "b", "a", "c"]).take(np.array([2, 1]))
    target = read_target(table, Data(label="x", weight="row", offset="row"), "binary")
    assert_array_equal(np.array(target[:3]), [[0, 1], [2, 1], [2, 1]])


@pytest.mark.parametrize(
    "data", [Vertical(id="id", holdout=0.2), Data(holdout=0.2, exclude=["id"])]
)
def test_a_share_depends_on_the_seed_and_the_row_alone(tmp_path, data):
    rng = np.random.default_rng(0)
    rows = 20_000
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "x": rng.normal(size=rows).round(4),
            "code": rng.choice(["1", "a", "b", "c", None], rows),
        }
    )
    held, other = (held_out(read(frame, text=["id"]), data, seed) for seed in (0, 1))
    assert held.mean() == pytest.approx(0.2, abs=0.01)
    assert (held & other).mean() == pytest.approx(0.04, abs=0.005)
    # Another silo: other order, other spelling, and only rows in which the codes look like numbers.
    part = frame[~frame["code"].isin(["a", "b", "c"])].iloc[::-1, ::-1].astype(float)
    part.rename(columns=str.upper).to_csv(tmp_path / "part.csv", index=False)
    again = held_out(read(tmp_path / "part.csv", text=["id"]), data, 0)
    assert_array_equal(again, held[part.index])


def test_holdout_by_date(column):
    data = Data(holdout=("x", "2024-02-01"))
    table = column(["2024-01-31 23:59", "2024-02-01", "2025-01-01"])
    assert_array_equal(held_out(table, data, 0), [False, True, True])
    assert not held_out(table, Data(), 0).any()
    for cells, cause in ((["20240131", "20240201"], "dates"), (["2024-01-31", ""], "missing date")):
        with pytest.raises(DataError, match=cause):
            held_out(column(cells), data, 0)
