"""The twin beside XGBoost on the joined table. test_sealed_trees ties the twin to the protocol."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sealed_twin import holdout_margins
from sklearn.metrics import mean_poisson_deviance, roc_auc_score, root_mean_squared_error
from support import DATA, needs_data

from unpooled.specs.trees import BoostedTrees

pytestmark = needs_data
OBJECTIVES = {
    "binary": "binary:logistic",
    "regression": "reg:squarederror",
    "poisson": "count:poisson",
}


def table(name):
    """The cells as numbers, and each category's number of levels."""
    separator = ";" if name == "bank-full" else ","
    frame = pd.read_csv(DATA / f"{name}.csv.gz", sep=separator, na_values=" ?")
    frame, levels = frame.drop(columns="ID", errors="ignore"), {}
    for j, column in enumerate(frame):
        if frame[column].dtype.kind not in "if":
            codes, words = pd.factorize(frame[column], sort=True)
            frame[column], levels[j] = np.where(codes < 0, np.nan, codes), len(words)
    return frame, levels


def folds(spec, x, y, levels, offset=None, count=5):
    """For each fold, its labels and offsets, the twin's margins and XGBoost's."""
    order = np.random.default_rng(0).permutation(len(y))
    offset = np.zeros(len(y)) if offset is None else offset
    kinds = ["c" if j in levels else "q" for j in range(x.shape[1])]
    settings = spec.model_dump(include={"max_depth", "max_bin", "learning_rate"})
    for held in np.array_split(order, count):
        train = np.setdiff1d(order, held)
        rows = np.r_[train, held]
        ours = holdout_margins(spec, x[rows], y[rows], len(train), levels, offset[rows])
        start = np.log(y[train].sum() / np.exp(offset[train]).sum())
        matrix = xgboost.DMatrix(x[rows], y[rows], feature_types=kinds, enable_categorical=True)
        if spec.objective == "poisson":
            matrix.set_base_margin(start + offset[rows])
        booster = xgboost.train(
            {**settings, "objective": OBJECTIVES[spec.objective], "nthread": 1},
            matrix.slice(np.arange(len(train))),
            spec.n_estimators,
        )
        yield y[held], ours, booster.predict(matrix, output_margin=True)[len(train) :]


def means(measure, results):
    found = np.mean([[measure(y, each) for each in margins] for y, *margins in results], axis=0)
    print("sealed, XGBoost:", found)
    return found


@pytest.mark.parametrize("name", ["credit_default", "adult", "bank-full"])
def test_auc(name):
    frame, levels = table(name)
    cells = frame.to_numpy(float)
    results = folds(BoostedTrees("binary"), cells[:, :-1], cells[:, -1], levels)
    ours, theirs = means(roc_auc_score, results)
    assert ours > theirs - 0.005


def test_a_rare_label():
    frame, levels = table("adult")
    cells = frame.to_numpy(float)
    positive = cells[:, -1] == 1
    cells = cells[~positive | (np.cumsum(positive) <= (~positive).sum() / 199)]
    assert cells[:, -1].mean() == pytest.approx(0.005, abs=1e-4)
    results = folds(BoostedTrees("binary"), cells[:, :-1], cells[:, -1], levels)
    ours, theirs = means(roc_auc_score, results)
    assert ours > theirs - 0.015  # a fold has only 25 positives


def test_a_heavy_tailed_target():
    frame, _ = table("credit_default")
    y = frame.pop("PAY_AMT2").to_numpy(float)
    assert y.max() > 70 * y.std()
    results = folds(BoostedTrees("regression"), frame.to_numpy(float), y, {}, count=3)
    ours, theirs = means(root_mean_squared_error, results)
    assert ours < min(1.05 * theirs, 0.9 * y.std())


def test_counts_with_exposure():
    frame, _ = table("singapore_auto")
    x = frame[["Female", "PC", "NCD", "AgeCat", "VAgeCat"]].to_numpy(float)
    y, offset = frame.Clm_Count.to_numpy(float), frame.LNWEIGHT.to_numpy()
    results = folds(BoostedTrees("poisson"), x, y, {}, offset, count=3)
    ours, theirs = means(lambda y, margins: mean_poisson_deviance(y, np.exp(margins)), results)
    assert ours < 1.01 * theirs
