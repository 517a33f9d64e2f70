"""Estimates against the traffic of real jobs, and what an estimate's own job gives away."""

import json

import numpy as np
import pytest
from deployment import command, entries_of
from horizontal_support import run, spread
from mixed_tables import mixed
from support import Transcripts
from warm import forked_servers

import unpooled as up
from horizontal.sums.secure_sum import Part
from unpooled.analyst import estimating
from unpooled.analyst.fitting import task_for
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.models.sizes import Size, Sizes, Speeds

pytestmark = pytest.mark.filterwarnings("ignore:It has not converged")
FRAME = mixed("binary", 3000).assign(
    **{f"x{j}": np.random.default_rng(1 + j).normal(size=3000) for j in range(8)}
)
ROWS, LINEAR = up.Horizontal(label="y"), up.LinearModel("binary")
PRIVACY = up.Privacy(
    50,
    levels={name: sorted(set(FRAME[name].dropna())) for name in ("y", "ward")},
    bounds=dict.fromkeys(FRAME.select_dtypes("number"), (-5, 5)),
)


def entries(federation, party, event):
    return entries_of(federation.folder.parent / party, event)


def check_traffic(federation, spec, data, told=None, **options):
    estimate = federation.estimate(spec, data, **options, **told or {})
    federation.fit(spec, data, **options)
    relayed = entries(federation, "coordinator", "ended")[-1]["relayed_bytes"]
    assert 0.5 < estimate.bytes / relayed < 2, spec
    return estimate


def test_vertical_traffic_is_within_a_factor_of_two():
    frame = FRAME.assign(id=[f"p{row}" for row in FRAME.index])
    bank = ["y", "age", "x0"]
    silos = {"bureau": frame.drop(columns=bank), "bank": frame[["id", *bank]][:2048]}
    trees = up.BoostedTrees("binary", n_estimators=2, max_depth=3, max_bin=8)
    sealed = up.Vertical(id="id", label="y")
    with forked_servers(), up.Federation.local(silos) as federation:
        check_traffic(federation, trees, up.Vertical(id="id", label="y", disclosure="open"))
        check_traffic(federation, trees, sealed)
        whole = check_traffic(federation, LINEAR, sealed)
        assert "assumes 2,048 rows in common: all of the smallest" in str(whole)
        assert federation.estimate(LINEAR, sealed, rows=200).bytes < whole.bytes / 2
        with pytest.raises(DataError, match="lack the label"):
            federation.estimate(LINEAR, up.Vertical(id="id", label="why"))


def test_horizontal_traffic_is_within_a_factor_of_two_and_a_budget_is_not_read(tmp_path):
    silos = {silo: {"train": rows, "dear": rows} for silo, rows in spread(FRAME).items()}
    dear, told = up.Horizontal("dear", label="y"), {"rows": 3000, "columns": FRAME.shape[1] - 1}
    budgets = {"dear": up.Budget(100)}
    with forked_servers(), up.Federation.local(silos, budgets=budgets) as federation:
        with pytest.raises(SpecError, match="would not be private"):
            federation.estimate(LINEAR, dear, privacy=PRIVACY)
        with pytest.raises(PolicyError, match="privacy budget"):
            federation.estimate(LINEAR, dear)
        federation.estimate(LINEAR, dear, privacy=PRIVACY, **told)
        assert not any(entries(federation, silo, "read") for silo in silos)

        trees = up.BoostedTrees("binary", n_estimators=10)
        check_traffic(federation, trees, dear, told, privacy=PRIVACY)
        check_traffic(federation, trees, ROWS)
        check_traffic(federation, up.RandomForest("binary", n_estimators=3), ROWS)
        check_traffic(federation, up.NeuralNetwork("binary"), ROWS, strategy=up.FedAvg(rounds=5))
        expected = check_traffic(federation, LINEAR, ROWS)

        job = tmp_path / "job.toml"
        tables = "horizontal.label = 'y'\nlinear_model.objective = 'binary'"
        job.write_text(f"connect = '{federation.folder}'\n{tables}")
        printed = command("analyst", "estimate", job, "--json").text
        assert json.loads(printed)["bytes"] == expected.bytes


def test_no_silo_learns_anothers_size_and_a_roster_is_kept(tmp_path):
    task = estimating.sizing(task_for(LINEAR, ROWS), None, None)
    silos = {"a": FRAME[:1000], "b": FRAME[1000:1500], "c": FRAME[1500:1750]}
    found = run(task, silos, tmp_path, observe=(seen := Transcripts()))
    assert [table.rows for table in found.tables] == [1024 + 512 + 256]
    assert [report.tables for report in seen.received("a", Sizes)] == [[], []]
    assert [part.words.min() > 2**20 for part in seen.received("a", Part)] == [True, True]
    with pytest.raises(PolicyError, match="new_roster"):
        run(task, silos | {"d": FRAME[1750:]}, tmp_path)
    with pytest.raises(PolicyError, match="3 silos or more"):
        run(task, {"a": FRAME, "b": FRAME})


@pytest.mark.parametrize(
    ("slow", "limit"),
    [
        ({"multiplying": 1}, "computing"),
        ({"bytes_per_second": 1e5}, "moving bytes"),
        ({"round_trip": 1}, "round trips"),
    ],
)
def test_the_slowest_silo_sets_the_pace(slow, limit):
    task = task_for(up.BoostedTrees("binary"), up.Vertical(id="id", label="y"))
    quick = Speeds(4, 2e-4, 1e-4, 1e-3, 1e9)

    def estimate(other):
        sizes = Sizes(tables=[Size(10_000, 10, 330, 10, 1)] * 2, speeds=[quick, other], reading=0)
        return estimating.estimate(task, sizes, None, None)

    slowed = estimate(quick._replace(**slow))
    assert slowed.limited_by == limit
    assert slowed.seconds > 10 * estimate(quick).seconds


@pytest.mark.parametrize("told", [(0, None), ("many", None), (None, 5), (10, -1)])
def test_sizes_that_make_no_sense_are_refused(told):
    with pytest.raises(SpecError, match="columns="):
        estimating.sizing(task_for(LINEAR, ROWS), *told)
