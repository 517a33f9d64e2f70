import numpy as np
import pandas as pd
import pytest
from joined_tables import MODEL, THREE, Pooled, fit, people, score, spread

from unpooled.errors import DataError, OverlapError, SpecError
from unpooled.specs.trees import BoostedTrees
from vertical import scored_rows
from vertical.open import scoring

SPEC = BoostedTrees("multiclass", n_estimators=3, max_depth=3, max_bin=8)
UNLABELLED = {**THREE, "bank": ["age"]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("scoring")
    fit(SPEC, spread(people("multiclass"), THREE, home), home)
    return home


@pytest.fixture(scope="module")
def pooled(home):
    return Pooled(SPEC, people("multiclass")[21:], THREE, home)


def score_new(frame, home, folder, layout=UNLABELLED, lacking=0):
    return score(spread(frame, layout, folder, "new", lacking), home, "new")


def test_new_rows_come_in_the_label_holders_order_with_nan_where_unmatched(home, pooled, tmp_path):
    frame = people(rows=90, seed=5)
    scores = score_new(frame, home, tmp_path, lacking=7)
    assert list(scores.index) == list(pd.read_csv(tmp_path / "bank-new.csv").id)
    assert set(scores.index[scores.isna().all(axis=1)]) == {*frame.id[:7], *frame.id[14:21]}
    np.testing.assert_allclose(scores.loc[frame.id[21:]], pooled.predict(frame[21:]))


def test_blocks_of_rows_and_trees_change_nothing(home, pooled, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_TREES", 4)
    monkeypatch.setattr(scoring, "_MOST_PATHS", 4 * 17)
    monkeypatch.setattr(scored_rows, "_MOST_PATHS", 100)
    frame = people(rows=160, seed=6)
    scores = score_new(frame, home, tmp_path)
    np.testing.assert_allclose(scores.loc[frame.id], pooled.predict(frame))


def test_one_row_with_nothing_but_missing_values(home, pooled, tmp_path):
    frame = people(rows=1).assign(age=np.nan, debt=np.nan, late=np.nan, job=None, region=None)
    np.testing.assert_allclose(score_new(frame, home, tmp_path), pooled.predict(frame))


def test_an_unseen_level_is_missing(home, tmp_path):
    frame = people(rows=40, seed=7)
    seen, unseen, missing = (
        score_new(frame.assign(job=job), home, tmp_path) for job in (frame.job, "diver", None)
    )
    assert unseen.equals(missing)
    assert not seen.equals(missing)


def test_a_missing_column_is_named(home, tmp_path):
    with pytest.raises(DataError, match="no column 'job'"):
        score_new(people(), home, tmp_path, {**UNLABELLED, "bureau": ["debt"]})


def test_a_missing_silo_is_named(home, tmp_path):
    with pytest.raises(SpecError, match="needs telco"):
        score_new(people(), home, tmp_path, {"bank": ["age"], "bureau": ["debt", "job"]})


def test_no_id_in_common(home, tmp_path):
    with pytest.raises(OverlapError):
        score_new(people(rows=3), home, tmp_path, lacking=1)


def test_a_piece_of_a_later_version_is_refused(home, tmp_path):
    for silo in THREE:
        piece = (home / silo / "models" / f"{MODEL}.json").read_text()
        (tmp_path / silo / "models").mkdir(parents=True)
        later = piece.replace('"format":1', '"format":2') if silo == "telco" else piece
        (tmp_path / silo / "models" / f"{MODEL}.json").write_text(later)
    with pytest.raises(DataError, match="later version"):
        score_new(people(), tmp_path, tmp_path)
