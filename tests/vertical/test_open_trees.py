import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joined_tables import THREE, TWO, Pooled, fit, people, piece_of, score, spread
from sklearn.metrics import roc_auc_score
from support import run_task

from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.policy import Policy
from unpooled.specs.data import Vertical
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.vertical import Align
from vertical.open import training as open_trees

SMALL = BoostedTrees("binary", n_estimators=3, max_depth=3, max_bin=8)


def common(frame, layout):
    return frame[7 * len(layout) :]


def assert_pooled_model(spec, frame, layout, home, data=None):
    sources = spread(frame, layout, home)
    result = fit(spec, sources, home, data)
    joined = common(frame, layout)
    pooled = Pooled(spec, joined, layout, home, data)
    assert all(result.splits[silo] for silo in layout if silo != "bank")
    assert sum(result.splits.values()) == sum(
        len(t.splits.nodes) for t in pooled.fitted.model.trees
    )
    for name, losses in pooled.fitted.model.history.items():
        np.testing.assert_allclose(result.history[name], losses, rtol=1e-9)
    scores = score(sources, home).loc[joined.id]
    np.testing.assert_allclose(scores, pooled.predict(joined), rtol=1e-9, atol=1e-12)
    return result, pooled


@pytest.mark.parametrize("layout", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("objective", ["binary", "multiclass", "regression", "poisson"])
def test_gives_the_model_of_the_joined_table(objective, layout, tmp_path):
    spec = BoostedTrees(objective, n_estimators=3, max_depth=3, max_bin=8, learning_rate=0.5)
    result, _ = assert_pooled_model(spec, people(objective), layout, tmp_path)
    assert result.overlap.rows == dict.fromkeys(layout, 293)
    assert result.training_rows == result.overlap.matched == 300 - 7 * len(layout)
    assert result.metrics == result.metrics_alone == {}


def test_weights_offsets_sampling_constraints_and_undone_splits(tmp_path, monkeypatch):
    frame, random = people("poisson"), np.random.default_rng(1)
    frame["w"], frame["exposure"] = random.lognormal(0, 1.5, 300), random.normal(0, 0.3, 300)
    spec = BoostedTrees(
        "poisson", n_estimators=6, max_depth=4, max_bin=16, subsample=0.8, colsample_bytree=0.8,
        colsample_bynode=0.8, monotone_constraints={"late": -1, "age": 1}, seed=3,
    )  # fmt: skip
    layout = {**TWO, "bank": [*TWO["bank"], "w", "exposure"]}
    data = {"weight": "w", "offset": "exposure", "holdout": 0.2}
    undone, drop = [], open_trees._without_undone
    monkeypatch.setattr(open_trees, "_without_undone", lambda t: undone.extend(t.undone) or drop(t))
    assert_pooled_model(spec, frame, layout, tmp_path, data)
    assert undone


def test_levels_wider_than_one_batch_of_histograms(tmp_path):
    spec = BoostedTrees("regression", n_estimators=1, max_depth=7, max_bin=16, reg_lambda=0)
    _, pooled = assert_pooled_model(spec, people("regression", 1500), TWO, tmp_path)
    assert len(pooled.fitted.model.trees[0].splits.on_level(5).nodes) > 16


def test_early_stopping_and_metrics(tmp_path):
    spec = BoostedTrees(
        "binary", n_estimators=50, max_depth=2, learning_rate=1, early_stopping_rounds=2
    )
    result, pooled = assert_pooled_model(spec, people(), TWO, tmp_path, {"holdout": 0.3})
    assert result.rounds == np.argmin(result.history["holdout"]) + 1
    assert result.rounds + 2 == len(result.history["holdout"]) < 50
    assert len(piece_of("bureau", tmp_path).part.trees) == result.rounds
    assert (result.classes, result.holdout_rows) == (["no", "yes"], len(pooled.holdout))
    truth = pooled.holdout.y == "yes"
    assert result.metrics["auc"] == pytest.approx(
        roc_auc_score(truth, pooled.predict(pooled.holdout))
    )
    assert result.metrics["log_loss"] == pytest.approx(min(result.history["holdout"]))
    alone = Pooled(spec, common(people(), TWO), ["bank"], tmp_path, {"holdout": 0.3})
    assert result.metrics_alone["auc"] == pytest.approx(
        roc_auc_score(truth, alone.predict(alone.holdout))
    )
    assert result.metrics_alone["auc"] < result.metrics["auc"] - 0.1


def test_a_label_holder_with_no_features_and_a_holdout_by_date(tmp_path):
    frame = people().assign(day=pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d"))
    layout = {**TWO, "bank": ["y", "day"]}
    data = {"holdout": ("day", datetime.date(2024, 9, 1))}
    result, _ = assert_pooled_model(SMALL, frame, layout, tmp_path, data)
    assert result.holdout_rows == (frame.day >= "2024-09-01").sum()
    assert (result.columns, result.metrics_alone["auc"]) == ({"bank": 0, "bureau": 3}, 0.5)


def test_the_same_tables_and_seed_give_the_same_model(tmp_path):
    sources = spread(people(), TWO, tmp_path)
    spec = BoostedTrees("binary", n_estimators=3, subsample=0.7, colsample_bytree=0.5)
    first, second = (fit(spec, sources, tmp_path).history["train"] for _ in range(2))
    assert first == pytest.approx(second, rel=1e-12)


@pytest.mark.parametrize(("label", "leader"), [("y", "bank"), (None, "bureau")])
def test_align_is_led_by_the_label_holder_or_the_first_silo(label, leader, tmp_path):
    task = Align(data=Vertical(id="id", label=label))
    results = run_task(task, spread(people(), THREE, tmp_path), tmp_path)
    overlap = results.pop(leader)
    assert (overlap.label_holder, overlap.matched) == (leader, 279)
    assert list(results.values()) == [None, None]


@pytest.mark.parametrize(
    ("data", "settings", "error", "message"),
    [
        ({"label": "z"}, {}, SpecError, "No silo has the label"),
        ({"label": None}, {}, SpecError, "needs a label"),
        ({"id": "age"}, {}, DataError, "no column 'age'|duplicate id"),
        ({"exclude": ["debt", "agee"]}, {}, SpecError, "'agee', but no silo.*mean 'age'"),
        ({"categorical": ["lat"]}, {}, SpecError, "'lat', but no silo.*spelling"),
        ({}, {"monotone_constraints": {"x": 1}}, SpecError, "'x', but no silo"),
        ({}, {"monotone_constraints": {"job": 1}}, SpecError, "no order"),
        ({"weight": "late"}, {}, SpecError, "label holder's table"),
        ({"offset": "late"}, {}, SpecError, "label holder's table"),
        ({"holdout": ("day", "2024-01-01")}, {}, SpecError, "label holder's table"),
        ({"holdout": 0.02}, {}, DataError, "holdout has fewer than 10"),
        ({"holdout": 1e-9}, {}, DataError, "picks none"),
        ({"holdout": 0.985}, {}, DataError, "left to train on"),
        ({"exclude": TWO["bureau"]}, {}, DataError, "no column to learn from"),
        ({}, {"early_stopping_rounds": 3}, SpecError, "give the data a holdout"),
    ],
)
def test_mistakes_are_refused_and_store_nothing(data, settings, error, message, tmp_path):
    with pytest.raises(error, match=message):
        fit(BoostedTrees("binary", **settings), spread(people(), TWO, tmp_path), tmp_path, data)
    assert not list(tmp_path.glob("*/models/*"))


def test_two_silos_with_the_label_are_named(tmp_path):
    sources = spread(people(), {**THREE, "telco": ["y", "late"]}, tmp_path)
    with pytest.raises(SpecError, match="at bank and telco"):
        fit(SMALL, sources, tmp_path)


def test_a_silo_without_the_id_column_fails_before_it_sends_anything(tmp_path):
    sources, senders = spread(people(), TWO, tmp_path), set()
    people()[["debt"]].to_csv(sources["bureau"]["train"], index=False)
    with pytest.raises(DataError, match="no column 'id'"):
        fit(SMALL, sources, tmp_path, observe=lambda party, crossing: senders.add(party))
    assert "bureau" not in senders


def test_a_short_key_is_refused(tmp_path):
    with pytest.raises(PolicyError, match="3072"):
        fit(SMALL, spread(people(), TWO, tmp_path), tmp_path, policy=Policy(min_key_bits=3072))


def test_a_partners_minimum_binds_the_label_holders_leaves(tmp_path, monkeypatch):
    partner = open_trees.partner
    strict = Policy(min_rows=60)
    monkeypatch.setattr(
        open_trees, "partner", lambda job, *rest: partner(replace(job, policy=strict), *rest)
    )
    sources = spread(people(), TWO, tmp_path)
    fit(BoostedTrees("binary", n_estimators=1, min_child_samples=1), sources, tmp_path)
    leaf_sizes = score(sources, tmp_path)[0].value_counts()
    assert len(leaf_sizes) > 1
    assert leaf_sizes.min() >= 60
