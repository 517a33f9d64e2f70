import joined_tables
import numpy as np
import pandas as pd
import pytest
import sealed_runs
import xgboost
from joined_tables import MODEL, THREE, TWO, people, spread
from support import Transcripts, run_task

import unpooled
from unpooled.errors import DataError
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.vertical import ReleaseTrees

RUNS = {"open": joined_tables, "sealed": sealed_runs}


def release(disclosure, sources, home, to="bank", **options):
    task = ReleaseTrees(model=MODEL, disclosure=disclosure, to=to)
    assert task.disclosures == {"release"}
    return run_task(task, sources, home, job_id="2" * 32, **options)[to]


@pytest.mark.parametrize("disclosure", RUNS)
@pytest.mark.parametrize(
    ("objective", "layout", "to"), [("poisson", THREE, "telco"), ("multiclass", TWO, "bank")]
)
def test_the_joined_model_scores_as_its_pieces_do(disclosure, objective, layout, to, tmp_path):
    frame, random = people(objective), np.random.default_rng(0)
    frame["late"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.late, "D")
    frame["shift"] = random.normal(0, 0.3, 300)
    layout = {**layout, "bank": [*layout["bank"], "shift"]}
    sources, runs = spread(frame, layout, tmp_path), RUNS[disclosure]
    spec = BoostedTrees(objective, n_estimators=2, max_depth=3, max_bin=8, min_child_samples=40)
    runs.fit(spec, sources, tmp_path, {"offset": "shift"} if objective == "poisson" else {})

    new = frame.assign(age=frame.age.mask(random.random(300) < 0.2)).replace("nurse", "judge")
    scores = runs.score(spread(new, layout, tmp_path, "new", lacking=0), tmp_path, "new")
    expected = scores.loc[new.id].to_numpy().squeeze()
    model = release(disclosure, sources, tmp_path, to)
    kept = unpooled.load(tmp_path / to / "models" / f"{MODEL}.released.json")
    for whole in (model, kept):
        np.testing.assert_allclose(whole.predict(new), expected, rtol=1e-9)
    assert all(1 < len(tree.leaves) == len(tree.splits.nodes) + 1 < 8 for tree in model.trees)

    booster = model.to_xgboost()
    plain = xgboost.Booster(model_file=booster.save_raw())
    for found in (plain.predict(booster.dmatrix(new)), model.to_lightgbm().predict(new)):
        if model.one_vs_rest:
            found = found / found.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_no_piece_goes_to_a_silo_that_has_none_itself(tmp_path):
    sources, seen = spread(people(), TWO, tmp_path), Transcripts()
    sealed_runs.fit(BoostedTrees("binary", n_estimators=1, max_depth=1), sources, tmp_path)
    with pytest.raises(DataError, match="holds no piece"):
        release("sealed", {**sources, "telco": {}}, tmp_path, "telco", observe=seen)
    assert not seen
