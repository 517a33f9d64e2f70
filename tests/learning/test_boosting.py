"""The grower and the boosting loop, against XGBoost and LightGBM."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from local_trees import Fitted
from sklearn.metrics import roc_auc_score
from support import DATA, needs_data

from unpooled.learning.local import LocalRows
from unpooled.learning.metrics import metrics
from unpooled.learning.packing import unpack
from unpooled.specs.trees import BoostedTrees

XGBOOST = {
    "binary": {"objective": "binary:logistic"},
    "multiclass": {"objective": "multi:softprob", "num_class": 3},
    "regression": {"objective": "reg:squarederror"},
    "poisson": {"objective": "count:poisson"},
}


def table(objective, rows=2000, seed=0, missing=0.1):
    """So few distinct values that every library bins them alike."""
    random = np.random.default_rng(seed)
    x = random.integers(0, 12, (rows, 5)).astype(float)
    signal = x[:, 0] / 6 + np.sin(x[:, 1]) - x[:, 2] * x[:, 3] / 40 + random.normal(0, 0.5, rows)
    x[:, 1:3][random.random((rows, 2)) < missing] = np.nan
    return x, {
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-0.5, 0.7]),
        "regression": signal,
        "poisson": random.poisson(np.exp(signal / 2)),
    }[objective].astype(float)


def error(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.mark.parametrize("objective", XGBOOST)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        # Under any bound on the leaves, XGBoost's choice of split treats reg_alpha otherwise.
        {"reg_lambda": 20.0, "reg_alpha": 2.0, "max_delta_step": 0.0},
        {"gamma": 4.0, "min_child_weight": 40.0},
        {"max_delta_step": 0.4},
        {"monotone": {0: 1, 3: -1, 4: 1}},
    ],
    ids=str,
)
def test_grows_xgboosts_trees(objective, settings):
    x, y = table(objective)
    random, settings = np.random.default_rng(1), {"min_child_weight": 8.0, **settings}
    weight = random.uniform(0.5, 1.5, len(y))
    offset = random.normal(0, 0.2, len(y)) * (objective != "multiclass")
    monotone = settings.pop("monotone", {})
    settings |= {"max_depth": 3, "learning_rate": 0.3}
    spec = BoostedTrees(objective, n_estimators=5, min_child_samples=1, **settings)
    ours = Fitted(spec, x, y, weight=weight, offset=offset, monotone=monotone)
    start = (offset[:, None] + ours.model.start).squeeze()
    data = xgboost.DMatrix(x, y, weight=weight, base_margin=start, nthread=1)
    if monotone:  # all zeros would count as a bound
        settings["monotone_constraints"] = tuple(monotone.get(j, 0) for j in range(5))
    theirs = xgboost.train({**XGBOOST[objective], **settings, "nthread": 1}, data, 5)
    np.testing.assert_allclose(ours.predict(x, offset), theirs.predict(data), atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("objective", XGBOOST)
def test_starts_where_xgboost_does(objective):
    x, y = table(objective)
    weight = 1 + y - y.min()
    ours = Fitted(BoostedTrees(objective, n_estimators=1, gamma=1e9), x, y, weight=weight)
    data = xgboost.DMatrix(x, y, weight=weight, nthread=1)
    theirs = xgboost.train({**XGBOOST[objective], "gamma": 1e9, "nthread": 1}, data, 1)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(data), rtol=1e-4)


def test_scale_pos_weight_is_a_weight_on_positive_rows():
    x, y = table("binary")
    scaled = Fitted(BoostedTrees("binary", n_estimators=5, scale_pos_weight=3), x, y)
    weighted = Fitted(BoostedTrees("binary", n_estimators=5), x, y, weight=1 + 2 * y)
    np.testing.assert_array_equal(scaled.predict(x), weighted.predict(x))


def test_grows_lightgbms_trees_under_a_minimum_of_rows():
    x, y = table("regression", missing=0)
    settings = {"max_depth": 5, "min_child_samples": 45, "reg_lambda": 1.0, "n_estimators": 5}
    theirs = lightgbm.LGBMRegressor(**settings, num_leaves=32, n_jobs=1, verbose=-1).fit(x, y)
    ours = Fitted(BoostedTrees("regression", **settings), x, y)
    np.testing.assert_allclose(ours.predict(x), theirs.booster_.predict(x), atol=1e-6)


def test_many_levels_generalise_no_worse_than_in_xgboost():
    random = np.random.default_rng(0)
    shares = 1 / np.arange(5, 205)
    x = random.choice(200, (12_000, 3), p=shares / shares.sum()).astype(float)
    effects = random.normal(size=200)[x[:, 0].astype(int)]
    y = effects + random.logistic(size=len(x)) > 0
    spec = BoostedTrees("binary", n_estimators=40)
    ours = Fitted(spec, x, y, training=4000, levels=dict.fromkeys(range(3), 200))
    theirs = xgboost_like(spec, x[:4000], y[:4000], categories=range(3))
    assert roc_auc_score(y[4000:], ours.predict(x[4000:])) > (
        roc_auc_score(y[4000:], theirs.predict_proba(x[4000:])[:, 1])
    )


def xgboost_like(spec, x, y, categories):
    return xgboost.XGBClassifier(
        **spec.model_dump(include={"n_estimators", "max_depth", "max_bin", "learning_rate"}),
        feature_types=["c" if j in categories else "q" for j in range(x.shape[1])],
        enable_categorical=True,
        n_jobs=1,
    ).fit(x, y)


@needs_data
@pytest.mark.parametrize(
    ("name", "separator"), [("credit_default", ","), ("adult", ","), ("bank-full", ";")]
)
def test_is_as_accurate_as_xgboost_on_real_tables(name, separator):
    frame = pd.read_csv(DATA / f"{name}.csv.gz", sep=separator, na_values=" ?")
    frame, levels = frame.drop(columns="ID", errors="ignore"), {}
    for j, column in enumerate(frame):
        if frame[column].dtype.kind not in "if":
            codes, words = pd.factorize(frame[column], sort=True)
            frame[column], levels[j] = np.where(codes < 0, np.nan, codes), len(words)
    spec, training, gaps = BoostedTrees("binary"), len(frame) * 4 // 5, []
    for seed in range(5):
        shuffled = frame.sample(frac=1, random_state=seed).to_numpy(float)
        x, y = shuffled[:, :-1], shuffled[:, -1]
        ours = Fitted(spec, x, y, training=training, levels=levels, min_rows=10).predict
        theirs = xgboost_like(spec, x[:training], y[:training], levels).predict_proba
        x, y = x[training:], y[training:]
        gaps.append(roc_auc_score(y, theirs(x)[:, 1]) - roc_auc_score(y, ours(x)))
    assert np.mean(gaps) < 0.003


def test_monotone_columns_are_monotone_for_every_row():
    x, y = table("regression", rows=600)
    weight = np.random.default_rng(0).lognormal(size=600)
    spec = BoostedTrees("regression", n_estimators=30, subsample=0.7, learning_rate=0.5)

    def steps(**monotone):
        model = Fitted(spec, x, y, weight=weight, **monotone)
        return np.diff(
            [model.predict(np.where(np.arange(5) == 1, v, x)) for v in range(12)], axis=0
        )

    assert steps().min() < 0 < steps().max()
    assert steps(monotone={1: 1}).min() == 0 == steps(monotone={1: -1}).max()


def test_the_order_of_rows_changes_nothing():
    x, y = table("binary")
    spec = BoostedTrees("binary", n_estimators=10, subsample=0.5, colsample_bynode=0.5)
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = Fitted(spec, x[order], y[order], keys=order.astype(np.uint64))
    np.testing.assert_allclose(shuffled.predict(x), Fitted(spec, x, y).predict(x), rtol=1e-12)


def test_samples_of_rows_follow_the_seed_and_not_the_labels():
    def samples(y, seed):
        drawn = []

        class Noting(LocalRows):
            def finish_tree(self, number, tree):
                drawn.append(self._words != 0)
                super().finish_tree(number, tree)

        Fitted(BoostedTrees("binary", n_estimators=2, subsample=0.3, seed=seed), x, y, rows=Noting)
        return np.array(drawn)

    x, y = table("binary")
    drawn = samples(y, 0)
    assert drawn.mean() == pytest.approx(0.3, abs=0.03)
    assert drawn.all(axis=0).mean() == pytest.approx(0.09, abs=0.03)
    assert (drawn == samples(y[::-1], 0)).all()
    assert (drawn != samples(y, 1)).any()


def test_each_tree_draws_its_own_columns():
    spec = BoostedTrees("regression", n_estimators=20, colsample_bytree=0.4)
    used = [set(tree.splits.columns) for tree in Fitted(spec, *table("regression")).model.trees]
    assert max(map(len, used)) == 2
    assert set.union(*used) == set(range(5))


def test_holdout_rows_change_nothing():
    x, y = table("regression")
    x[1500:] *= 3
    spec = BoostedTrees("regression", n_estimators=5, max_bin=4)
    held, absent = Fitted(spec, x, y, training=1500), Fitted(spec, x[:1500], y[:1500])
    np.testing.assert_array_equal(held.rows.holdout_means()[0], absent.predict(x[1500:]))


def test_histograms_are_the_sums_over_each_nodes_bins():
    x, y = table("regression", rows=60_000)  # enough for two threads

    class Checked(LocalRows):
        calls = 0

        def start_tree(self, number):
            sums, self.scale = super().start_tree(number)
            return sums, self.scale

        def histograms(self, nodes):
            words = super().histograms(nodes)
            for node, gradients in zip(nodes, unpack(words, self.scale)[0], strict=True):
                cells = self._bins[self._at == node] + self.columns.first_cells
                exact = np.repeat((y.mean() - y)[self._at == node], 5)
                expected = np.bincount(cells.ravel(), exact, self.columns.cells)
                np.testing.assert_allclose(gradients, expected, atol=0.01)
                self.calls += 1
            return words

    spec = BoostedTrees("regression", n_estimators=1, max_depth=3)
    assert Fitted(spec, x, y, rows=Checked).rows.calls == 4


@pytest.mark.parametrize("seed", range(5))
def test_no_leaf_rests_on_too_few_rows_of_any_weight(seed):
    x, y = table("binary", rows=400, seed=seed)
    random = np.random.default_rng(seed)
    weight = random.lognormal(0, 2, 400) * (random.random(400) < 0.8)
    spec = BoostedTrees("binary", n_estimators=20, min_child_samples=1, min_child_weight=0)
    fitted = Fitted(spec, x, y, weight=weight, min_rows=10)
    for tree in fitted.model.trees:
        sizes = np.unique(tree.predict(fitted.bins(x[weight > 0])), return_counts=True)[1]
        assert len(sizes) == len(tree.leaves) > 1
        assert sizes.min() >= 10


def test_a_tempting_tiny_split_does_not_block_the_root():
    x, y = table("regression", rows=4000)
    flag = np.arange(4000) < 3
    x[:, 4], weight = flag, 1 + 19.0 * flag
    spec = BoostedTrees("regression", max_depth=1)
    plain = Fitted(spec, x, y, training=3000)
    tempted = Fitted(spec, x, y + 8 * flag, weight=weight, training=3000)
    stumps = [len(tree.splits.nodes) for tree in tempted.model.trees]
    assert stumps[0] == 0
    assert sum(stumps) >= 85
    assert error(tempted.predict(x[3000:]), y[3000:]) < 1.1 * error(
        plain.predict(x[3000:]), y[3000:]
    )


@pytest.mark.parametrize("factor", [1e-12, 1e15])
def test_the_scale_of_targets_and_weights_changes_nothing(factor):
    x, y = table("regression")
    spec = BoostedTrees("regression", n_estimators=5, max_depth=3, reg_lambda=0, min_child_weight=0)
    scaled = Fitted(spec, x, y * factor, weight=np.full(len(y), factor))
    np.testing.assert_allclose(scaled.predict(x) / factor, Fitted(spec, x, y).predict(x), atol=1e-9)


def test_one_huge_weight_leaves_the_other_rows_learnable():
    x, y = table("regression", rows=4000)
    spec = BoostedTrees("regression", n_estimators=60)
    heavy = Fitted(spec, x, y, weight=np.where(np.arange(4000), 1, 1e8), training=3000)
    plain = Fitted(spec, x, y, training=3000)
    assert error(heavy.predict(x[3000:]), y[3000:]) < 1.1 * error(plain.predict(x[3000:]), y[3000:])


def test_huge_targets_leave_the_small_ones_precise():
    x, y = table("regression", rows=4000)
    x[:, 4] = np.arange(4000) < 20
    spec = BoostedTrees("regression", n_estimators=60, learning_rate=0.5, max_depth=3)
    tailed, plain = (Fitted(spec, x, y + far * x[:, 4], training=3000) for far in (1e9, 0))
    assert error(tailed.predict(x[3000:]), y[3000:]) < 1.1 * error(
        plain.predict(x[3000:]), y[3000:]
    )


@pytest.mark.parametrize(
    ("objective", "metric", "power"),
    [
        ("binary", "log_loss", 1),
        ("multiclass", "log_loss", 1),
        ("regression", "rmse", 2),
        ("poisson", "deviance", 1),
    ],
)
def test_the_holdout_loss_is_scikit_learns(objective, metric, power):
    x, y = table(objective)
    weight = np.random.default_rng(0).random(len(y))
    fitted = Fitted(BoostedTrees(objective, n_estimators=3), x, y, weight=weight, training=1500)
    found = metrics(objective, y[1500:], fitted.rows.holdout_means(), weight[1500:])
    assert fitted.model.history["holdout"][-1] == pytest.approx(found[metric] ** power)


def test_a_holdout_of_one_class_has_no_auc():
    found = metrics("binary", np.ones(4), np.array([[0.2, 0.6, 0.7, 0.9]]), np.ones(4))
    assert (set(found), found["accuracy"]) == ({"log_loss", "brier", "accuracy"}, 0.75)
