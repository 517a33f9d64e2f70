import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from deployment import until
from joined_tables import THREE, TWO, people, spread
from sealed_runs import Overview, fit, piece_of, score
from sealed_twin import holdout_margins, leaves_of
from sklearn.metrics import roc_auc_score

from unpooled.errors import DataError, PolicyError, SpecError, StoppedError
from unpooled.job import Job
from unpooled.policy import Policy
from unpooled.specs.data import Vertical
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import held_out, read
from unpooled.tasks.vertical import FitSealedTrees
from vertical import scored_rows
from vertical.sealed import gradients, plan, roles, scoring, splitting

SMALL = {"n_estimators": 3, "max_depth": 3, "max_bin": 8, "learning_rate": 0.5}
FOUR = {"bank": ["y"], "bureau": ["debt", "job"], "shop": ["age"], "telco": ["late", "region"]}


@pytest.fixture
def overview(monkeypatch):
    return Overview(monkeypatch)


@pytest.mark.parametrize(
    ("objective", "layout", "bits"),
    [("binary", TWO, 22), ("binary", FOUR, 29), ("regression", THREE, 17), ("poisson", TWO, 29)],
)
def test_every_step_is_the_twins(objective, layout, bits, overview, tmp_path, monkeypatch):
    """With 17 bits, a row has as few units as in a table of a million rows. With 22, they just
    fit the narrow lookup."""
    monkeypatch.setattr(gradients, "SUM_BITS", bits)
    sources = spread(people(objective), layout, tmp_path)
    result = fit(BoostedTrees(objective, **SMALL), sources, tmp_path)
    assert overview.check_against_the_twin()[:, :3].all()
    assert sum(result.splits.values()) == 3 * 7
    assert result.columns == {silo: len(set(names) - {"y"}) for silo, names in layout.items()}


@pytest.mark.parametrize("objective", ["binary", "regression", "poisson"])
def test_weights_offsets_and_sampling(objective, overview, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_TURNS", 500)
    monkeypatch.setattr(splitting, "_MOST_AT_ONCE", 100)
    frame, random = people(objective), np.random.default_rng(1)
    frame["w"] = random.lognormal(0, 1.5, 300) * (random.random(300) < 0.9)
    frame["shift"] = random.normal(0, 1, 300)
    sources = spread(frame, {**THREE, "bank": [*THREE["bank"], "w", "shift"]}, tmp_path)
    spec = BoostedTrees(
        objective, **SMALL, subsample=0.8, colsample_bytree=0.8, colsample_bynode=0.5,
        reg_lambda=3, min_child_weight=2, scale_pos_weight=1 + (objective == "binary"),
    )  # fmt: skip
    fit(spec, sources, tmp_path, {"weight": "w", "offset": "shift"})
    real = overview.check_against_the_twin()
    assert real.any()
    for number in range(3):  # No real split, at any depth, is undone for want of rows.
        counted = overview.silos[0].targets[0].weights(number) > 0
        nodes = leaves_of(overview.turns(number))[counted] + 8
        counts = sum(np.bincount((nodes >> up) - 1, minlength=15) for up in range(3))
        assert (counts[1:].reshape(7, 2)[real[number]] >= 10).all()
    assert 0.6 < np.mean(overview.silos[0].targets[0].weights(0) > 0) < 0.85
    assert np.hstack([[*silo._barred(0)][2] > 0 for silo in overview.silos.values()]).mean() > 0.3


def test_the_twin_grows_the_same_model_around_a_few_heavy_outliers(tmp_path):
    """Cutting off the pocket, or its half in a deeper node, would be undone in every tree."""
    random, rows = np.random.default_rng(0), np.arange(400)
    frame = pd.DataFrame(random.integers(0, 4, (400, 3)), columns=["a", "b", "c"])
    frame = frame.assign(id=[f"p{row:03}" for row in rows], w=random.uniform(0.5, 2, 400), z=0)
    frame["y"] = 3 * frame.a + 2 * frame.b + frame.c + random.normal(0, 0.3, 400)
    held = held_out(read(frame, text=["id"]), Vertical(id="id", holdout=0.2), 0)
    frame = pd.concat([frame[~held], frame[held]], ignore_index=True)
    frame.loc[:11, ["y", "z", "w"]] = 60, 1, 3
    frame.loc[:3, "w"] = 0
    sources = spread(frame, {"bank": ["y", "w", "a"], "bureau": [*"bcz"]}, tmp_path, lacking=0)
    spec = BoostedTrees("regression", **{**SMALL, "max_depth": 2})
    fit(spec, sources, tmp_path, {"weight": "w", "holdout": 0.2})
    found = score(sources, tmp_path)[0][frame.id[(~held).sum() :]]
    x, y = frame[[*"abcz"]].to_numpy(float), frame.y.to_numpy()
    expected = holdout_margins(spec, x, y, (~held).sum(), weight=frame.w.to_numpy())
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert found.nunique() > 4


def test_scores_beyond_the_grid_are_clipped(overview, tmp_path):
    frame = people()
    frame["shift"] = np.random.default_rng(0).choice([-30, 0, 30], 300)
    sources = spread(frame, {**TWO, "bank": [*TWO["bank"], "shift"]}, tmp_path)
    spec = BoostedTrees("binary", n_estimators=2, max_depth=1, reg_lambda=0, min_child_weight=0)
    fit(spec, sources, tmp_path, {"offset": "shift"})
    first = overview.silos[0].targets[0].first_points
    assert first.max() > 0
    assert first.min() < -64
    overview.check_against_the_twin()


def test_classes_are_fitted_one_against_the_rest(overview, tmp_path):
    frame = people("multiclass").set_index("id", drop=False)
    sources = spread(frame, TWO, tmp_path)
    result = fit(BoostedTrees("multiclass", **{**SMALL, "n_estimators": 2}), sources, tmp_path)
    overview.check_against_the_twin()
    chances = score(sources, tmp_path).dropna().set_axis(result.classes, axis=1)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.idxmax(axis=1) == frame.y[chances.index]).mean() > 0.7


def test_scores_are_the_sums_of_the_leaves_and_give_the_holdouts_metrics(
    overview, tmp_path, monkeypatch
):
    monkeypatch.setattr(scored_rows, "_MOST_PATHS", 100)  # so they are scored in parts
    frame = people()
    sources = spread(frame, THREE, tmp_path)
    result = fit(BoostedTrees("binary", **SMALL), sources, tmp_path, {"holdout": 0.3})
    scores = score(sources, tmp_path)[0]
    assert set(scores.index[scores.isna()]) == {*frame.id[:7], *frame.id[14:21]}

    joined = frame[21:]
    held = held_out(read(joined, text=["id"]), Vertical(id="id", holdout=0.3), 0)
    auc = roc_auc_score(joined.y[held], scores[joined.id[held]])
    assert result.metrics["auc"] == pytest.approx(auc)
    assert auc > 0.8 > result.metrics_alone["auc"]
    assert not result.importance_shares
    with pytest.raises(SpecError, match=r"quality\(\)"):
        result.importance()
    meaning = piece_of("bank", tmp_path).meaning
    sums = sum(overview.leaves(n)[leaves_of(overview.turns(n))] for n in range(3))
    expected = 1 / (1 + np.exp(-meaning.start - meaning.step * sums))
    np.testing.assert_allclose(np.sort(scores[joined.id[~held]]), np.sort(expected))


def test_no_leaf_rests_on_fewer_rows_than_the_strictest_policy_allows(overview, tmp_path):
    spec = BoostedTrees("binary", **{**SMALL, "max_depth": 4}, min_child_samples=1)
    fit(spec, spread(people(), TWO, tmp_path), tmp_path, policy=Policy(min_rows=30))
    assert not overview.check_against_the_twin().all()
    for number in range(3):
        leaf, values = leaves_of(overview.turns(number)), overview.leaves(number)
        assert np.bincount(leaf, minlength=16).min() < 30
        assert len(set(values)) > 1
        assert min((values[leaf] == value).sum() for value in values) >= 30


def test_a_few_outliers_do_not_stop_the_trees(tmp_path):
    """The best split of all would cut them off, and be undone in every tree."""
    frame = people("regression").set_index("id", drop=False)
    frame.loc[frame.id[-3:], ["y", "late"]] = 30, 99
    sources = spread(frame, TWO, tmp_path)
    fit(BoostedTrees("regression", **{**SMALL, "max_bin": 32}), sources, tmp_path)
    assert score(sources, tmp_path)[0].nunique() > 8


def test_a_constant_target_and_a_partner_with_nothing_to_offer(tmp_path):
    sources = spread(people().assign(y=7.5, debt=1, job="baker"), THREE, tmp_path)
    result = fit(BoostedTrees("regression", n_estimators=1, max_depth=2), sources, tmp_path)
    assert result.splits["bureau"] == 0
    np.testing.assert_allclose(score(sources, tmp_path).dropna(), 7.5, atol=1e-4)


def test_resumes_where_all_silos_have_the_same_trees(overview, tmp_path, monkeypatch):
    sources, checkpoint = spread(people(), THREE, tmp_path), Job.checkpoint
    spec = BoostedTrees("binary", **{**SMALL, "max_depth": 2})
    saved = {}

    def lose(job, name, state):
        if (job.me, name) == ("telco", "sealed-tree-1"):
            raise StoppedError("cut off")
        checkpoint(job, name, state)
        saved[job.me] = job, state

    monkeypatch.setattr(Job, "checkpoint", lose)
    before = set(threading.enumerate())
    with pytest.raises(StoppedError):
        fit(spec, sources, tmp_path)
    until(lambda: all(t.name.startswith("kernel") for t in set(threading.enumerate()) - before))
    first = overview.leaves(0)
    # Every silo now has a second tree, but one has it from another attempt.
    for silo in THREE:
        job, state = saved[silo]
        attempt = {"attempt": str(silo == "bureau")}
        checkpoint(job, "sealed-tree-1", state.model_copy(update=attempt))
    monkeypatch.setattr(Job, "checkpoint", checkpoint)
    fit(spec, sources, tmp_path)
    assert len(overview.check_against_the_twin()) == 2
    np.testing.assert_array_equal(overview.leaves(0), first)

    scores = score(sources, tmp_path)
    fit(spec, sources, tmp_path)
    assert len(overview.check_against_the_twin()) == 0
    assert score(sources, tmp_path).equals(scores)

    fit(spec, sources, tmp_path, policy=Policy(min_rows=20))  # which may change the bins
    assert len(overview.check_against_the_twin()) == 3


@pytest.mark.parametrize("strict", TWO)
def test_held_out_rows_are_scored_only_by_every_silos_leave(strict, tmp_path, monkeypatch):
    spec, data = BoostedTrees("binary"), {"id": "id", "label": "y"}
    assert "scores" not in FitSealedTrees(data=Vertical(**data), spec=spec).disclosures
    assert "scores" in FitSealedTrees(data=Vertical(**data, holdout=0.3), spec=spec).disclosures
    role, capped = roles.fit, Policy(max_rows_scored=20)
    monkeypatch.setattr(
        roles,
        "fit",
        lambda job, task: role(replace(job, policy=capped) if job.me == strict else job, task),
    )
    monkeypatch.setattr(roles, "LeftSums", lambda *_: pytest.fail("training began"))
    with pytest.raises(PolicyError, match="max_rows_scored"):
        fit(spec, spread(people(), TWO, tmp_path), tmp_path, {"holdout": 0.3})


def test_limits_of_size(tmp_path, monkeypatch):
    sources = spread(people(), TWO, tmp_path)
    with pytest.raises(DataError, match="No column can be split"):
        fit(BoostedTrees("binary", min_child_samples=200), sources, tmp_path)
    monkeypatch.setattr(plan, "MAX_ROW_LEAVES", 1 << 12)
    with pytest.raises(DataError, match="depth 5 take up to 128 rows"):
        fit(BoostedTrees("binary"), sources, tmp_path)


@pytest.mark.parametrize(
    "setting",
    [
        {"early_stopping_rounds": 5},
        {"gamma": 0.1},
        {"reg_alpha": 1},
        {"max_delta_step": 0.5},
        {"monotone_constraints": {"age": 1}},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_honoured_is_refused(setting, tmp_path):
    with pytest.raises(SpecError, match=f'{next(iter(setting))}.*disclosure="open"'):
        fit(BoostedTrees("binary", **setting), {}, tmp_path)
