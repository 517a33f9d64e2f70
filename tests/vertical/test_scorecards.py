import numpy as np
import pandas as pd
import pytest
from joined_tables import MODEL, THREE, only_result, people
from linear_support import Joint, pooled
from sklearn.metrics import get_scorer, roc_auc_score
from support import Transcripts

import unpooled
from unpooled import Scorecard
from unpooled.models.scorecard import points_frame
from unpooled.specs.linear import Reasons
from unpooled.tasks.vertical import ReleaseLinear, ScorePoints

FRAME = people("regression", 800)
FRAME["y"] = 1 * (FRAME.y + np.random.default_rng(1).logistic(size=800) > 1)


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    spec = Scorecard(base_points=500, odds=20, pdo=400, max_bin=4, ridge=0)
    return Joint(spec, FRAME, THREE, tmp_path_factory.mktemp("card"))


def bins_of(card):
    """Each row's line, by column, read from the printed table alone."""
    table, found = card.summary().drop("base points").reset_index(), {}
    for name, labels in table.groupby("column")["bin"]:
        if FRAME[name].dtype.kind in "if":
            assert ("missing" in set(labels)) == FRAME[name].hasnans
            labels = labels[labels != "missing"]
            edges = [float(label[1:].split(",")[0]) for label in labels]
            cut = pd.cut(FRAME[name], [*edges, np.inf], right=False, labels=labels.tolist())
            found[name] = cut.astype(object).fillna("missing")
        else:
            found[name] = FRAME[name]
    return pd.DataFrame(found)


def points_by_bin(card):
    return {name: own.set_index("bin").points for name, own in card.summary().groupby("column")}


def points_of(joint, observe=lambda *_: None, **reasons):
    task = ScorePoints(model=MODEL, dataset="train", spec=Reasons(**reasons))
    found = only_result(joint.run(task, observe=observe))
    return points_frame(found.values, found.names, found.ids).sort_index().reset_index(drop=True)


def test_the_points_are_a_scaled_logistic_fit_on_the_bins(joint):
    card = joint.release()
    bins, table = bins_of(card), points_by_bin(card)
    summed = table["base points"][""] + sum(bins[name].map(table[name]) for name in bins)
    assert card.points(FRAME).points.tolist() == summed.tolist() == points_of(joint).points.tolist()

    terms = pd.get_dummies(bins, drop_first=True)
    truth = pooled("binary", FRAME.y, terms).coef
    bad_odds = np.exp(truth.intercept + terms.astype(float) @ truth[terms.columns])
    assert np.abs(summed - (500 + 400 * np.log2(1 / bad_odds / 20))).max() < 5
    np.testing.assert_allclose(card.predict(FRAME), bad_odds / (1 + bad_odds), atol=0.003)
    np.testing.assert_allclose(joint.scores()[0], card.predict(FRAME), rtol=1e-9)


def test_each_silo_holds_its_own_lines(joint):
    for silo, columns in THREE.items():
        table = unpooled.load(joint.piece(silo)).summary()
        own = {"base points" if name == "y" else name for name in columns}
        assert set(table.index) == own


def test_reasons_are_the_columns_that_lost_most(joint):
    card = joint.release()
    bins, table = bins_of(card), points_by_bin(card)
    lost = pd.DataFrame({name: table[name].max() - bins[name].map(table[name]) for name in bins})
    told = points_of(joint, reasons=2, partner_reasons=True)
    for reasons in (card.points(FRAME, 2), told.replace(r"^\w+: ", "", regex=True)):
        for rank in (1, 2):
            named = reasons[f"reason_{rank}"].items()
            losses = [0 if pd.isna(name) else lost.at[row, name] for row, name in named]
            assert losses == np.sort(lost, axis=1)[:, -rank].tolist()
    assert {"age", "bureau: debt", "telco: late"} <= set(told.reason_1)


@pytest.mark.parametrize("disclosed", [False, True])
def test_a_partners_reasons_leave_it_only_as_a_disclosure(joint, disclosed):
    transcripts = Transcripts()
    found = points_of(joint, transcripts, partner_reasons=disclosed)
    assert any("'debt'" in repr(message) for message in transcripts.received("bank")) == disclosed
    assert (set(found.reason_1.dropna()) == {"age"}) != disclosed
    task = ScorePoints(model=MODEL, dataset="train", spec=Reasons(partner_reasons=disclosed))
    assert ("reasons" in task.disclosures) == disclosed
    assert ReleaseLinear(model=MODEL, to="bank").disclosures == {"release"}


def test_a_released_scorecard_works_in_scikit_learns_scorers(joint):
    card = joint.release()
    estimator = card.to_sklearn()
    expected = roc_auc_score(FRAME.y, card.predict(FRAME))
    assert get_scorer("roc_auc")(estimator, FRAME, FRAME.y) == expected > 0.6
    assert list(estimator.feature_names_in_) == card.names
