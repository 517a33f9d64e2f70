"""The standalone tree model, and its exports against the libraries that read them."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from local_trees import Fitted
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from unpooled.errors import DataError, SpecError
from unpooled.learning.losses import means
from unpooled.models.schema import Schema, Variable
from unpooled.models.trees import TreeModel
from unpooled.specs.trees import BoostedTrees

OBJECTIVES = ["binary", "multiclass", "regression", "poisson"]
LEVELS = sorted(f"é{number}" for number in range(40))
NAMES = ["a[0] < b", "a_0_ _ b", 'x:"y", {z}=', "städte", "gap", "stamp"]


def trained(objective, rows=1500, **settings):
    """Awkward names, gaps that tell, zeros at an edge, and values that float32 would merge."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 6))
    x[:, 1] = random.integers(-2, 3, rows)
    x[:, 3] = random.integers(0, 40, rows)
    x[:, 5] = 1_700_000_000 + random.integers(0, 20, rows)
    gaps = random.random((rows, 6)) < 0.1
    signal = x[:, 0] + (x[:, 1] >= 0) + np.sin(x[:, 3]) + x[:, 5] % 20 / 10 - 1.5
    signal += 2 * gaps[:, 4] - 2 * gaps[:, 3] + random.normal(0, 0.3, rows)
    x[gaps] = np.nan
    offset = random.normal(0, 0.3, rows) * (objective == "poisson")
    y = {
        "binary": signal > 0,
        "multiclass": np.digitize(signal, [-0.5, 0.7]),
        "regression": signal,
        "poisson": random.poisson(np.exp(signal / 3 + offset)),
    }[objective]
    weight = random.lognormal(0, 1.5, rows)  # so that some splits are undone
    spec = BoostedTrees(objective, **{"n_estimators": 15, "learning_rate": 0.3} | settings)
    fitted = Fitted(spec, x, y, levels={3: 40}, offset=offset, weight=weight, min_rows=10)
    variables = [Variable(name=name, kind="number") for name in NAMES]
    variables[3] = Variable(name=NAMES[3], kind="category", levels=LEVELS)
    classes = {"binary": ["yes", "no"], "multiclass": ["2", "10", "33"]}.get(objective, [])
    model = TreeModel(
        objective=objective,
        columns=Schema(variables=variables, classes=classes),
        binnings=fitted.binnings,
        offset="exposure" if objective == "poisson" else None,
        start=fitted.model.start,
        trees=fitted.model.trees,
    )
    frame = pd.DataFrame(x, columns=NAMES).assign(exposure=offset, y=y * 1)
    frame[NAMES[3]] = frame[NAMES[3]].map(dict(enumerate(LEVELS)))
    return model, frame.iloc[:, ::-1], fitted.predict(x, offset)


def at_the_edges(model, frame):
    """Also rows on, just under and just over each edge, far outside, and of an unseen level."""
    more, edges = frame.copy(), model.binnings[0].edges
    near = [*edges, *np.nextafter(edges, -np.inf), *np.nextafter(edges, np.inf), 1e300, -1e300]
    more[NAMES[0]] = np.resize(near, len(more))
    more.loc[::7, NAMES[3]] = "unseen"
    return pd.concat([frame, more], ignore_index=True)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_predicts_by_column_name_after_saving(objective, tmp_path):
    model, frame, expected = trained(objective)
    model.save(tmp_path / "model.json")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    loaded = TreeModel.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(frame), expected, rtol=1e-12)
    np.testing.assert_array_equal(loaded.predict(tmp_path / "rows.csv"), model.predict(frame))


@pytest.mark.parametrize(
    ("old", "new"),
    [('"format":1', '"format":2'), ('"columns":[', '"columns":[9'), ('"levels":40', '"levels":4')],
)
def test_a_damaged_file_is_refused(old, new, tmp_path):
    (tmp_path / "model.json").write_text(trained("binary")[0].model_dump_json().replace(old, new))
    with pytest.raises(SpecError, match="damaged"):
        TreeModel.load(tmp_path / "model.json")


def test_a_missing_column_is_named():
    model, frame, _ = trained("binary")
    for predictor in (model, model.to_xgboost(), model.to_lightgbm(), model.to_sklearn()):
        with pytest.raises(DataError, match="no column 'gap'"):
            predictor.predict(frame.drop(columns="gap"))


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("kind", ["whole", "without covers", "without splits"])
def test_exports_predict_and_explain_as_the_model_does(objective, kind):
    model, frame, _ = trained(objective, gamma=1e9 * (kind == "without splits"))
    if kind == "without covers":
        bare = [tree.model_copy(update={"covers": None, "gains": None}) for tree in model.trees]
        model = model.model_copy(update={"trees": bare})
    frame = at_the_edges(model, frame)
    ours, some = model.predict(frame).to_numpy(), frame.iloc[::20]
    for booster, shap in (
        (model.to_xgboost(), {"pred_contribs": True}),
        (model.to_lightgbm(), {"pred_contrib": True}),
    ):
        booster = pickle.loads(pickle.dumps(booster))
        np.testing.assert_allclose(booster.predict(frame), ours, rtol=0, atol=1e-5)
        parts = booster.predict(some, **shap).reshape(len(some), -1, len(NAMES) + 1)
        summed = means(objective, parts.sum(axis=2).T).T.squeeze()
        np.testing.assert_allclose(summed, ours[::20], rtol=0, atol=2e-5)


def test_saved_boosters_need_only_their_own_library(tmp_path):
    model, frame, _ = trained("binary")
    model.to_xgboost().save_model(tmp_path / "model.ubj")
    model.to_lightgbm().save_model(tmp_path / "model.txt")
    frame = frame[NAMES].assign(stamp=np.nan)  # which float32 cannot tell apart
    ours = model.predict(frame)
    frame[NAMES[3]] = pd.Categorical(frame[NAMES[3]], LEVELS)
    light = lightgbm.Booster(model_file=tmp_path / "model.txt")
    np.testing.assert_allclose(light.predict(frame), ours, atol=1e-9)
    assert len(light.dump_model()["tree_info"]) == 15
    plain = xgboost.Booster(model_file=tmp_path / "model.ubj")
    matrix = xgboost.DMatrix(frame.set_axis(plain.feature_names, axis=1), enable_categorical=True)
    np.testing.assert_allclose(plain.predict(matrix), ours, atol=1e-5)


def test_shap_values_and_gains_are_those_of_xgboosts_own_trees():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 9, (2000, 3)), columns=list("abc"))
    y = frame.a * frame.b / 20 - np.sin(frame.c) + random.normal(size=2000) > 1
    settings = {"max_depth": 3, "learning_rate": 0.3, "min_child_weight": 5}
    fitted = Fitted(BoostedTrees("binary", n_estimators=4, **settings), frame.to_numpy(float), y)
    variables = [Variable(name=name, kind="number") for name in frame]
    model = TreeModel(
        objective="binary",
        columns=Schema(variables=variables, classes=["0", "1"]),
        binnings=fitted.binnings,
        start=fitted.model.start,
        trees=fitted.model.trees,
    )
    matrix = xgboost.DMatrix(frame, y)
    theirs = xgboost.train({"objective": "binary:logistic", **settings}, matrix, 4)
    expected = theirs.predict(matrix, pred_contribs=True)
    ours = model.to_xgboost()
    np.testing.assert_allclose(ours.predict(matrix, pred_contribs=True), expected, atol=1e-5)
    light = model.to_lightgbm().predict(model.features(frame[["c", "a", "b"]]), pred_contrib=True)
    np.testing.assert_allclose(light, expected, atol=1e-5)
    gains = pd.Series(theirs.get_score(importance_type="total_gain"))
    assert ours.get_score(importance_type="total_gain") == pytest.approx(dict(gains), rel=1e-4)
    assert dict(model.importance()) == pytest.approx(dict(gains / gains.sum()), rel=1e-4)


def test_the_classifier_works_in_scikit_learns_scorers():
    model, frame, no = trained("binary")
    labels = np.where(frame.y, "no", "yes")  # the model's positive class sorts first
    estimator = clone(pickle.loads(pickle.dumps(model.to_sklearn())))
    assert is_classifier(estimator)
    assert list(estimator.classes_) == ["no", "yes"]
    assert get_scorer("roc_auc")(estimator, frame, labels) == pytest.approx(
        roc_auc_score(frame.y, no)
    )
    assert make_pipeline(estimator).score(frame, labels) == np.mean((no > 0.5) == frame.y)
    array = frame[estimator.feature_names_in_].to_numpy()
    np.testing.assert_array_equal(estimator.predict_proba(array), estimator.predict_proba(frame))
    with pytest.raises(DataError, match="in this order"):
        estimator.predict(array[:, 1:])


def test_number_classes_and_regressors_suit_scikit_learn():
    model, frame, shares = trained("multiclass")
    labels = np.array([2, 10, 33])[frame.y]
    found = get_scorer("neg_log_loss")(model.to_sklearn(), frame, labels)
    assert found == pytest.approx(-log_loss(labels, shares))
    model, frame, expected = trained("poisson")
    np.testing.assert_allclose(model.to_sklearn().predict(frame), expected)
    assert model.to_sklearn().feature_importances_.sum() == pytest.approx(1)


def test_xgboost_matches_plain_levels_by_name():
    model, frame, _ = trained("binary")
    plain = [level.replace("é", "e") for level in LEVELS]
    model.columns.variables[3] = Variable(name=NAMES[3], kind="category", levels=plain)
    frame[NAMES[3]] = pd.Categorical(frame[NAMES[3]].str.replace("é", "e"), plain[::-1])
    booster, frame = model.to_xgboost(), frame[NAMES].assign(stamp=np.nan)
    matrix = xgboost.DMatrix(frame.set_axis(booster.feature_names, axis=1), enable_categorical=True)
    np.testing.assert_allclose(booster.predict(matrix), model.predict(frame), atol=1e-5)
