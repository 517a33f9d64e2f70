"""Trees over rows held apart, against pooled training here, in XGBoost and in scikit-learn."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xgboost
from horizontal_support import drive, run, spread
from mixed_tables import OBJECTIVES, mixed
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.tree import DecisionTreeRegressor
from support import DATA, Transcripts, needs_data

import unpooled
from horizontal import tree_rows, trees
from horizontal.columns import schema
from horizontal.core import Call
from horizontal.fitted import Piece
from horizontal.sums import secure_sum
from horizontal.sums.secure_sum import Part
from unpooled import BoostedTrees, DecisionTree, Horizontal, RandomForest
from unpooled.errors import DataError, ProtocolError, SpecError, StoppedError
from unpooled.learning import grower
from unpooled.learning.alone import XGBOOST_OBJECTIVES
from unpooled.learning.binning import Binning, Columns
from unpooled.learning.tree import Splits
from unpooled.models.trees import bin_table
from unpooled.policy import Policy
from unpooled.tasks.horizontal import FitTrees


def fit(spec, tables, home=None, options=None, **data):
    tables = spread(tables) if isinstance(tables, pd.DataFrame) else tables
    task = FitTrees(spec=spec, data=Horizontal(**{"label": "y"} | data))
    return run(task, tables, home, **options or {})


def grown(model):
    """Every bit of what training found."""
    return model.model_dump_json(include={"start", "trees", "binnings", "history"})


def leaf_of(model, tree, frame):
    bins = bin_table(model.columns.read(frame), model.columns, model.binnings)
    return tree.model_copy(update={"values": tree.leaves}).predict(bins)


def whole_numbers(objective, rows=2000):
    """So few distinct values that every library bins them alike."""
    frame = mixed(objective, rows)
    return frame.drop(columns="ward").assign(
        age=(frame.age * 2).round().clip(-3, 3), dose=frame.dose.round().clip(-1, 1)
    )


@pytest.mark.parametrize(
    ("objective", "coarse"), [*((o, False) for o in OBJECTIVES), ("binary", True)]
)
def test_the_spread_and_order_of_rows_change_no_bit(objective, coarse, monkeypatch):
    if coarse:
        monkeypatch.setattr(tree_rows, "_MANY_CELLS", 0)
    frame = mixed(objective, 900, extras=True)
    frame = pd.concat([frame, frame.iloc[:40], *[frame.iloc[:1]] * 60])  # identical rows too
    spec = BoostedTrees(objective, n_estimators=4, subsample=0.7, colsample_bynode=0.7)
    data = {"weight": "w", "holdout": 0.2, "offset": None if objective == "multiclass" else "o"}
    first = fit(spec, spread(frame, 3, seed=4), **data)
    by_age = np.array_split(np.argsort(frame.age.to_numpy()), 5)
    skewed = {f"s{n}": frame.iloc[rows, :: 1 - 2 * (n % 2)] for n, rows in enumerate(by_age)}
    monkeypatch.setattr(tree_rows, "_ROWS_PER_SHARD", 50)  # nor do threads,
    monkeypatch.setattr(tree_rows, "_WORDS_PER_SUM", 200)  # nor how histograms are batched
    assert grown(fit(spec, skewed, **data)) == grown(first)
    assert all(len(tree.leaves) > 4 for tree in first.trees)


@pytest.mark.parametrize("objective", ["binary", "regression"])
def test_many_bins_take_fewer_words_and_cost_no_accuracy(objective, monkeypatch):
    frame, found = mixed(objective, 3000), []
    if objective == "regression":
        frame["y"] *= np.random.default_rng(0).lognormal(0, 1, len(frame))
    spec = BoostedTrees(objective, n_estimators=8, max_bin=256)
    for many in (0, np.inf):
        monkeypatch.setattr(tree_rows, "_MANY_CELLS", many)
        model = fit(spec, frame, holdout=0.3, options={"observe": (seen := Transcripts())})
        parts = [part for part in seen.received("coordinator", Part) if len(part.layout) == 2]
        levels = [part for part in parts if part.layout[0][1][1:] == (2, 5)]
        found.append((model.history["holdout"], sum(len(part.words) for part in levels)))
    (coarse, few), (fine, words) = found
    np.testing.assert_allclose(coarse, fine, rtol=0.005 if objective == "binary" else 0)
    assert few < 0.8 * words


def test_a_histogram_that_overflows_its_lanes_is_summed_again(monkeypatch):
    frame, spec = mixed("binary", 600), BoostedTrees("binary", n_estimators=2)
    roomy = fit(spec, frame, options={"observe": (once := Transcripts())})
    monkeypatch.setattr(tree_rows, "lanes_below", lambda *_: (8, 8))
    assert grown(fit(spec, frame, options={"observe": (twice := Transcripts())})) == grown(roomy)
    assert len(twice.received("coordinator", Part)) > len(once.received("coordinator", Part))


def test_a_later_root_comes_narrow_and_in_no_sum_of_its_own(monkeypatch):
    monkeypatch.setattr(tree_rows, "_MANY_CELLS", 0)
    spec = BoostedTrees("binary", n_estimators=6, max_bin=256, learning_rate=0.01)
    fit(spec, mixed("binary", 3000), options={"observe": (seen := Transcripts())})
    shapes = [[shape for _, shape in part.layout] for part in seen.received("coordinator", Part)]
    whole = [each[1][0] for each in shapes if len(each) == 2 and each[0] == (5,)]
    narrow = [each[3][0] for each in shapes if len(each) == 4 and each[2] == (5,)]
    assert (len(whole), len(narrow)) == (3, 3 * 5)
    assert max(narrow) < 0.6 * whole[0]


def test_roots_seldom_overflow_though_no_level_below_them_is_summed(monkeypatch):
    monkeypatch.setattr(tree_rows, "_MANY_CELLS", 0)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3000)})
    frame["y"] = frame.x + random.normal(0, 0.1, 3000) > 1.6
    spec = BoostedTrees("binary", n_estimators=30, max_depth=1, max_bin=256, learning_rate=0.001)
    fit(spec, frame, options={"observe": (seen := Transcripts())})
    assert sum(str(call.step).endswith("_start_tree") for call in seen.received("s0", Call)) <= 5


def test_coarse_trees_are_the_same_from_a_checkpoint_past_a_new_dither(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_rows, "_MANY_CELLS", 0)
    monkeypatch.setattr(trees, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("unpooled.learning.shard._NEW_DITHERS", 100)
    frame, begun = mixed("binary", 3000), itertools.count()
    spec = BoostedTrees("binary", n_estimators=20, max_depth=2, learning_rate=0.01)
    whole, tables = fit(spec, frame), spread(frame, 4, seed=1)

    def watch(party, crossing):
        step = str(getattr(crossing.message, "step", ""))
        if party == "s0" and step.endswith("_and_start") and next(begun) == 10:
            raise StoppedError("restarted")

    with pytest.raises(StoppedError):
        fit(spec, tables, tmp_path, {"observe": watch})
    assert grown(fit(spec, tables, tmp_path, {"observe": watch})) == grown(whole)
    assert next(begun) < 25  # so it did not start afresh


def test_heavy_cells_are_checked_against_the_columns_in_use():
    def driver(silos):
        agreed, spec = schema.agree_schema(silos, "binary"), BoostedTrees("binary")
        for edges in ([-1.0, 0, 1], [0.0]):
            binnings = [Binning(edges=np.array(edges))]
            rows = tree_rows.SiloRows(
                silos, agreed, binnings, Columns.of(binnings, [0]), spec, True
            )
            silos.sum(tree_rows._start_tree, 0, rows._fitting(0))
            if len(edges) > 1:
                silos.broadcast(tree_rows._mark_heavy, np.zeros(binnings[0].bin_count, np.bool_))
        silos.sum(
            tree_rows._split, Splits.of([]), np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
        )

    tables = spread(mixed("binary", 300)[["age", "y"]])
    with pytest.raises(ProtocolError, match="do not suit its columns"):
        drive(trees.ALGORITHM, driver, tables, Horizontal(label="y"))


def test_a_wide_forest_sums_only_sampled_columns_and_grows_the_same_trees(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(1500, 60))
    frame = mixed("binary", 1500).assign(**{f"x{j}": column for j, column in enumerate(noise.T)})
    monkeypatch.setattr(tree_rows, "_WORDS_PER_SUM", 10_000)  # several sums for a level

    def forest():
        spec = RandomForest("binary", n_estimators=3, max_depth=6)
        model = fit(spec, frame, options={"observe": (seen := Transcripts())})
        return grown(model), sum(len(part.words) for part in seen.received("coordinator", Part))

    sampled, few = forest()
    monkeypatch.setattr(grower, "samples_few", lambda *_: False)
    whole, words = forest()
    assert sampled == whole
    assert few < 0.7 * words


def test_a_tree_takes_a_round_for_each_level_and_one_more():
    def rounds(trees):
        spec = BoostedTrees("binary", n_estimators=trees, max_depth=2, learning_rate=1e-4)
        fit(spec, mixed("binary", 300), options={"observe": (seen := Transcripts())})
        return len(seen.received("coordinator", Part)) / 3

    assert rounds(4) - rounds(1) == 3 * 3


def test_three_classes_under_paillier_equal_masks_and_survive_a_file(tmp_path):
    frame = mixed("multiclass", 400)
    spec = BoostedTrees("multiclass", n_estimators=2, max_depth=2, max_bin=8)
    seen = Transcripts()
    encrypted = fit(spec, frame, aggregation="paillier", options={"observe": seen})
    assert grown(encrypted) == grown(fit(spec, spread(frame, 4, seed=1)))
    kinds = {type(message).__name__ for message in seen.received("coordinator")}
    assert kinds == {"PublicKey", "EncryptedPart"}
    encrypted.save(tmp_path / "model.json")
    shares = unpooled.load(tmp_path / "model.json").predict(frame)
    pd.testing.assert_frame_equal(shares, encrypted.predict(frame), check_exact=True)
    assert list(shares) == ["high", "low", "mid"]
    assert roc_auc_score(frame.y == "high", shares.high) > 0.7


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_grows_pooled_xgboosts_trees(objective):
    frame, random = whole_numbers(objective), np.random.default_rng(0)
    features = frame.drop(columns="y")
    frame["w"] = random.uniform(0.5, 1.5, len(frame))
    frame["o"] = random.normal(0, 0.2, len(frame)) * (objective != "multiclass")
    settings = {"max_depth": 3, "learning_rate": 0.3, "min_child_weight": 25}
    settings |= {"monotone_constraints": {"visits": 1}}
    settings |= {"scale_pos_weight": 2.0} if objective == "binary" else {}
    offset = {"exclude": ["o"]} if objective == "multiclass" else {"offset": "o"}
    ours = fit(BoostedTrees(objective, n_estimators=4, **settings), frame, weight="w", **offset)
    y = frame.y.map(ours.classes.index) if ours.classes else frame.y
    base = (frame.o.to_numpy()[:, None] + ours.start).squeeze()
    matrix = xgboost.DMatrix(features, y, weight=frame.w, base_margin=base, nthread=1)
    settings |= {"objective": XGBOOST_OBJECTIVES[objective], "nthread": 1}
    settings |= {"num_class": 3} if objective == "multiclass" else {}
    theirs = xgboost.train(settings, matrix, 4).predict(matrix)
    np.testing.assert_allclose(ours.predict(frame), theirs, atol=2e-5)


@needs_data
@pytest.mark.parametrize("name", ["credit_default", "adult"])
def test_is_as_accurate_as_pooled_xgboost(name):
    frame = pd.read_csv(DATA / f"{name}.csv.gz", skipinitialspace=True, na_values="?")
    frame = frame.drop(columns="ID", errors="ignore")
    x, y = frame.iloc[:, :-1], pd.factorize(frame.iloc[:, -1], sort=True)[0]
    x = x.astype(dict.fromkeys(x.select_dtypes("str"), "category"))
    spec, gaps = BoostedTrees("binary"), []
    settings = spec.model_dump(include={"n_estimators", "max_depth", "max_bin", "learning_rate"})
    for seed in range(5):
        test = np.random.default_rng(seed).random(len(x)) < 0.2
        ours = fit(spec, spread(x.assign(y=y)[~test], seed=seed)).predict(x[test])
        pooled = xgboost.XGBClassifier(**settings, enable_categorical=True, n_jobs=1)
        theirs = pooled.fit(x[~test], y[~test]).predict_proba(x[test])[:, 1]
        gaps.append(roc_auc_score(y[test], theirs) - roc_auc_score(y[test], ours))
    assert np.mean(gaps) < 0.003


def test_a_single_tree_is_scikit_learns():
    settings = {"max_depth": 3, "min_samples_leaf": 10}
    frame = whole_numbers("regression").fillna(0)
    x = frame.drop(columns="y")
    theirs = DecisionTreeRegressor(**settings).fit(x, frame.y).predict(x)
    ours = fit(DecisionTree("regression", **settings), frame).predict(x)
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_leaf_holds_its_rows_share_and_one_average_row():
    frame = mixed("binary", 1000)
    model, yes = fit(DecisionTree("binary"), frame), frame.y == "yes"
    leaves = yes.groupby(leaf_of(model, model.trees[0], frame))
    assert len(leaves) > 15
    smoothed = (leaves.transform("sum") + yes.mean()) / (leaves.transform("size") + 1)
    np.testing.assert_allclose(model.predict(frame), smoothed)


def test_a_single_tree_gives_rates_and_class_shares():
    frame = mixed("poisson", 3000, extras=True)[["visits", "o", "y"]]
    frame["visits"] = frame.visits > 2
    rates = frame.groupby("visits").y.transform("sum") / (
        np.exp(frame.o).groupby(frame.visits).transform("sum")
    )
    found = fit(DecisionTree("poisson"), frame, offset="o").predict(frame)
    np.testing.assert_allclose(found, rates * np.exp(frame.o), rtol=1e-3)
    frame["y"] = mixed("multiclass", 3000).y
    shares = pd.get_dummies(frame.y).groupby(frame.visits).transform("mean")
    found = fit(DecisionTree("multiclass"), frame.drop(columns="o")).predict(frame)
    np.testing.assert_allclose(found, shares, atol=1e-3)


@pytest.mark.parametrize("objective", ["binary", "multiclass"])
def test_a_forest_is_as_good_as_scikit_learns_and_exports(objective):
    frame = mixed(objective, 5000).drop(columns="ward")
    train, test, x = frame[:2000], frame[2000:], frame.drop(columns="y")
    model = fit(RandomForest(objective, n_estimators=25), train)
    theirs = RandomForestClassifier(25, max_depth=8, min_samples_leaf=10, random_state=0)
    theirs = theirs.fit(x[:2000], train.y).predict_proba(x[2000:])
    ours = model.predict(test)
    assert log_loss(test.y, ours) < 1.03 * log_loss(test.y, theirs)
    for booster in (model.to_xgboost(), model.to_lightgbm()):
        np.testing.assert_allclose(booster.predict(test), ours, atol=1e-5)


def test_xgboost_needs_no_help_with_values_that_round_onto_an_edge():
    frame = mixed("regression", 1000)[["age", "y"]]
    model = fit(BoostedTrees("regression", n_estimators=20), frame)
    edges = model.binnings[0].edges
    near = [edges * (1 + step * 2.0**-25) for step in range(-4, 5)]
    rows = pd.DataFrame({"age": np.concatenate([*near, np.nextafter(edges, -np.inf)])})
    found = model.to_xgboost().predict(xgboost.DMatrix(rows))
    np.testing.assert_allclose(found, model.predict(rows), atol=1e-5)


def test_identical_rows_are_not_sampled_all_together():
    """Four distinct rows. Were each taken whole or not at all, leaves would often be pure."""
    counts = {(0, 0): 900, (0, 1): 100, (1, 0): 400, (1, 1): 600}
    frame = pd.DataFrame([row for row, n in counts.items() for _ in range(n)], columns=["x", "y"])
    model = fit(RandomForest("binary", n_estimators=5, subsample=0.3), frame)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"x": [0, 1]})), [0.1, 0.6], atol=0.002)


def test_sampling_takes_its_share_of_distinct_rows():
    spec = RandomForest("regression", n_estimators=10, max_depth=1, subsample=0.3)
    taken = [tree.covers.sum() for tree in fit(spec, mixed("regression", 2000)).trees]
    assert np.mean(taken) == pytest.approx(600, rel=0.05)
    assert np.std(taken) > 5


@pytest.mark.parametrize("kind", [BoostedTrees, RandomForest])
def test_no_leaf_rests_on_fewer_rows_than_a_policy_asks(kind):
    frame = mixed("binary", 600)
    frame["w"] = np.random.default_rng(0).lognormal(0, 2, 600) * (np.arange(600) % 5 > 0)
    spec = kind("binary", n_estimators=8, min_child_samples=1)
    model = fit(spec, frame, weight="w", options={"policy": Policy(min_rows=25)})
    for tree in model.trees:
        sizes = np.unique(leaf_of(model, tree, frame[frame.w > 0]), return_counts=True)[1]
        assert len(sizes) == len(tree.leaves)
        assert sizes.min() >= 25
    assert sum(len(tree.leaves) for tree in model.trees) > 24


def test_early_stopping_keeps_the_best_round():
    spec = BoostedTrees("binary", learning_rate=0.8, early_stopping_rounds=3)
    model = fit(spec, mixed("binary", 1000), holdout=0.3)
    losses = model.history["holdout"]
    assert model.rounds == np.argmin(losses) + 1 == len(losses) - 3
    assert model.metrics["log_loss"] == pytest.approx(min(losses))
    assert model.rows + model.on_holdout.rows == 1000


@pytest.mark.parametrize(
    "spec",
    [
        BoostedTrees("multiclass", n_estimators=6, subsample=0.8, early_stopping_rounds=5),
        RandomForest("multiclass", n_estimators=6, max_depth=4),
    ],
)
def test_goes_on_after_restarts_to_the_identical_model(spec, tmp_path, monkeypatch):
    frame = mixed("multiclass", 700)
    frame["w"] = np.random.default_rng(0).lognormal(0, 1.5, 700)  # so that splits are undone
    data = {"weight": "w", "holdout": 0.2}
    whole = fit(spec, frame, **data)
    monkeypatch.setattr(trees, "CHECKPOINT_SECONDS", 0)

    def attempt(dies, after):
        begun = itertools.count(1)

        def watch(party, crossing):
            call = crossing.message
            starts = isinstance(call, Call) and str(call.step).endswith(
                ("_start_tree", "_and_start")
            )
            seen_by = party if party != "coordinator" else crossing.peer == "s0" and party
            if starts and seen_by == dies and next(begun) > after:
                raise StoppedError("restarted")

        return fit(spec, frame, tmp_path, {"observe": watch}, **data)

    for party in ("s1", "coordinator"):
        with pytest.raises(StoppedError):
            attempt(party, after=7)  # two rounds and a part
    assert grown(attempt("s0", after=6)) == grown(whole)


@pytest.mark.parametrize(("held", "words"), [([3, 3, 3], "fewer than 10"), ([50, 50, 0], "Only 2")])
def test_a_holdout_that_would_tell_of_few_rows_or_silos_gets_no_metrics(held, words):
    tables = {
        f"s{seed}": mixed("binary", 200, seed).assign(
            day=pd.to_datetime(np.where(np.arange(200) < rows, "2025-01-01", "2020-01-01"))
        )
        for seed, rows in enumerate(held)
    }
    model = fit(BoostedTrees("binary", n_estimators=2), tables, holdout=("day", "2024-01-01"))
    assert (model.metrics, list(model.history)) == ({}, ["train"])
    assert words in model.withheld


def test_every_silo_keeps_the_model(tmp_path):
    model = fit(DecisionTree("binary"), mixed("binary", 300), tmp_path)
    copies = [Piece.model_validate_json(p.read_bytes()) for p in tmp_path.glob("*/models/*.json")]
    assert [grown(copy.trees) for copy in copies] == [grown(model)] * 3


@pytest.mark.parametrize("protected", [True, False])
def test_no_silos_own_histogram_reaches_the_coordinator(protected, monkeypatch):
    own, narrow = [], tree_rows.narrow

    def noting(*given):
        own.append(narrow(*given))
        return own[-1].copy()

    monkeypatch.setattr(tree_rows, "narrow", noting)
    if not protected:
        monkeypatch.setattr(
            secure_sum.Masks, "_mask", lambda _, plain, masked, *__: np.copyto(masked, plain)
        )
    seen = Transcripts()
    fit(BoostedTrees("binary", n_estimators=2), mixed("binary", 600), options={"observe": seen})
    cells = np.unique(np.concatenate([each.ravel() for each in own]))
    parts = seen.received("coordinator", Part)
    arrived = np.isin(cells[cells != 0], np.concatenate([part.words for part in parts]))
    assert len(arrived) > 1000
    assert arrived.mean() == (0 if protected else 1)
    kinds = {type(message).__name__ for message in seen.received("coordinator")}
    assert kinds <= {"Part", "Minimums", "ColumnTags", "ColumnNames"}


def test_silos_may_lack_a_class_a_columns_values_or_training_rows():
    frame = mixed("binary", 800)
    tables = {
        "a": frame[:300].assign(w=1),
        "b": frame[300:].query("y == 'no'").assign(w=1, dose=np.nan, ward=None),
        "c": frame[300:].query("y == 'yes'").assign(w=1),
        "d": frame[:20].assign(w=0),
    }
    spec = BoostedTrees("binary", n_estimators=3, subsample=0.9)
    pooled, consent = pd.concat(tables.values()), {"policy": Policy(disclosures=["site_terms"])}
    assert grown(fit(spec, tables, options=consent, weight="w")) == grown(
        fit(spec, pooled, weight="w")
    )


@pytest.mark.parametrize("factor", [1e-12, 1e25])
def test_the_scale_of_the_label_changes_nothing(factor):
    frame = mixed("regression", 500)
    spec = BoostedTrees("regression", n_estimators=3, max_depth=2)
    scaled = fit(spec, frame.assign(y=frame.y * factor)).predict(frame) / factor
    np.testing.assert_allclose(scaled, fit(spec, frame).predict(frame), atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "data", "error", "words"),
    [
        (BoostedTrees("binary", early_stopping_rounds=2), {}, SpecError, "holdout"),
        (DecisionTree("binary", monotone_constraints={"aeg": 1}), {}, SpecError, "mean 'age'"),
        (DecisionTree("binary", monotone_constraints={"Ward": 1}), {}, SpecError, "no order"),
        (RandomForest("binary"), {"offset": "age"}, SpecError, "no offset"),
        (BoostedTrees("binary", early_stopping_rounds=2), {"holdout": 0.02}, DataError, "test on"),
        (DecisionTree("poisson"), {"label": "none"}, DataError, "zero in every row"),
        (DecisionTree("poisson"), {"label": "visits", "offset": "big"}, DataError, "logarithm"),
        (
            DecisionTree("binary"),
            {"exclude": ["age", "dose", "visits", "ward", "big", "none"]},
            DataError,
            "[Nn]o column",
        ),
    ],
)
def test_what_cannot_be_done_is_named(spec, data, error, words):
    with pytest.raises(error, match=words):
        fit(spec, mixed("binary", 300).assign(big=1000.0, none=0), **data)


def test_histograms_beyond_memory_are_refused(monkeypatch):
    monkeypatch.setattr(trees, "MAX_LEVEL_CELLS", 100)
    with pytest.raises(SpecError, match="Lower max_depth"):
        fit(DecisionTree("binary"), mixed("binary", 300))
