import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from unpooled.analyst.commands.scoring import _write
from unpooled.models.scorecard import points_frame


def written(scores, folder):
    _write(scores, folder / "scores.csv")
    return (folder / "scores.csv").read_bytes().decode()


def test_floats_come_back_exactly(tmp_path):
    numbers = np.r_[np.random.default_rng(0).normal(size=500) ** 9, 0, 1, 5e-324, 1e308]
    lines = written(pd.Series(numbers, name="score"), tmp_path).splitlines()
    assert [float(score) for _, score in csv.reader(lines[1:])] == numbers.tolist()


def test_text_stays_text_and_unmatched_rows_are_empty(tmp_path, capsys):
    ids = [("--1", "a;=1"), ('"\n=1', "\r@"), ("007", "\t+")]
    index = pd.MultiIndex.from_tuples(ids, names=["=id", "points"])
    values = np.array([[-5, 0, -1], [np.nan] * 3, [600, 1, -1]])
    assert written(points_frame(values, ["@debt", "âge"], index), tmp_path) == (
        '"\'=id","points","points","reason_1","reason_2"\n'
        '"\'--1","a;=1",-5,"\'@debt",\n'
        '"""\n=1","\'\r@",,,\n'
        '"007","\'\t+",600,"âge",\n'
    )
    assert "1 are unmatched" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [object, "category", pd.ArrowDtype(pa.string())])
def test_text_of_any_type_is_defused(tmp_path, dtype):
    scores = pd.Series([0.5], pd.Index(["=1"], dtype=dtype, name="id"), name="score")
    assert written(scores, tmp_path) == '"id","score"\n"\'=1",0.5\n'
