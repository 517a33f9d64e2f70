import itertools
import shutil
import threading
import time

import numpy as np
import pytest
from joined_tables import MODEL, THREE, TWO, fit, people, score, spread
from support import Transcripts

from unpooled.policy import Policy
from unpooled.specs.trees import BoostedTrees
from vertical import roles
from vertical.open import resuming
from vertical.open.training import NextTree, Plan
from vertical.private_sums import SumsOffer

DATA = {"holdout": 0.3}
STOPPING = BoostedTrees(
    "binary", n_estimators=50, max_depth=2, learning_rate=1, early_stopping_rounds=3, subsample=0.9
)
SHORT = BoostedTrees("multiclass", n_estimators=4, max_depth=2, max_bin=8)


class CutError(Exception):
    pass


@pytest.fixture(autouse=True)
def every_round(monkeypatch):
    monkeypatch.setattr(resuming, "SECONDS_APART", 0)


@pytest.fixture
def cut(monkeypatch):
    """Run a job until a party's nth message, and wait until every role has ended."""
    running, role = set(), roles.fit_open_trees

    def tracked(job, task):
        running.add(threading.get_ident())
        try:
            return role(job, task)
        finally:
            running.remove(threading.get_ident())

    def run(spec, sources, home, party, nth, kind=object):
        counter = itertools.count(1)

        def observe(who, crossing):
            counts = who == party and crossing.lane == "main" and isinstance(crossing.message, kind)
            if counts and next(counter) == nth:
                raise CutError

        with pytest.raises(CutError):
            fit(spec, sources, home, DATA, observe=observe)
        while running:
            time.sleep(0.01)

    monkeypatch.setattr(roles, "fit_open_trees", tracked)
    return run


def finish(spec, sources, home, **options):
    """The result, the scores, and the round from which it went on."""
    seen = Transcripts()
    result = fit(spec, sources, home, DATA, observe=seen, **options)
    return result, score(sources, home), seen.received("bureau", Plan)[0].rounds


def assert_same(outcome, expected):
    (result, scores, _), (whole, whole_scores, _) = outcome, expected
    assert (result.rounds, result.splits) == (whole.rounds, whole.splits)
    for name, losses in whole.history.items():
        assert result.history[name] == pytest.approx(losses)
    assert result.metrics == pytest.approx(whole.metrics)
    assert result.importance_shares == pytest.approx(whole.importance_shares)
    np.testing.assert_allclose(scores, whole_scores)


def checkpoint(home, silo):
    return home / silo / "jobs" / MODEL / "open-trees.checkpoint"


def test_cuts_at_many_points_keep_the_history_and_early_stopping(cut, tmp_path):
    sources = spread(people(), TWO, tmp_path)
    whole = finish(STOPPING, sources, tmp_path / "whole")
    best, grown = whole[0].rounds, len(whole[0].history["train"])
    assert 1 < best == grown - 3
    # The last cut is at the message that ends training.
    for nth in (1, 2, best + 1, best + 2, grown + 1):
        cut(STOPPING, sources, tmp_path / str(nth), "bureau", nth, NextTree)
        outcome = finish(STOPPING, sources, tmp_path / str(nth))
        assert nth - 2 <= outcome[2] <= nth - 1
        assert_same(outcome, whole)


def test_a_job_that_is_cut_again_and_again(cut, tmp_path):
    sources, random = spread(people("multiclass"), THREE, tmp_path), np.random.default_rng(0)
    spec = SHORT.model_copy(update={"n_estimators": 10})
    for party in [*THREE, *THREE]:
        cut(spec, sources, tmp_path, party, random.integers(5, 90) * (1 + (party == "bank")))
    outcome = finish(spec, sources, tmp_path)
    assert outcome[2] > 0
    assert_same(outcome, finish(spec, sources, tmp_path / "whole"))


@pytest.mark.parametrize("behind", TWO)
def test_one_silo_saved_its_piece_and_the_other_is_far_behind(behind, cut, tmp_path):
    sources = spread(people("multiclass"), TWO, tmp_path)
    cut(SHORT, sources, tmp_path / "early", "bank", 5, NextTree)
    whole = finish(SHORT, sources, tmp_path)
    shutil.copy(checkpoint(tmp_path / "early", behind), checkpoint(tmp_path, behind))
    shutil.rmtree(tmp_path / behind / "models")
    outcome = finish(SHORT, sources, tmp_path)
    assert outcome[2] == 1
    assert_same(outcome, whole)


def test_all_rounds_done_or_a_checkpoint_lost(tmp_path):
    sources = spread(people("multiclass"), TWO, tmp_path)
    whole, again = (finish(SHORT, sources, tmp_path) for _ in range(2))
    checkpoint(tmp_path, "bureau").unlink()
    afresh = finish(SHORT, sources, tmp_path)
    assert (whole[2], again[2], afresh[2]) == (0, 4, 0)
    assert_same(again, whole)
    assert_same(afresh, whole)


@pytest.mark.parametrize(("ahead", "behind"), [list(TWO), list(TWO)[::-1]])
def test_rounds_that_another_silo_lacks_are_forgotten_at_once(ahead, behind, cut, tmp_path):
    sources = spread(people("multiclass"), TWO, tmp_path)
    fit(SHORT, sources, tmp_path, DATA)
    full = checkpoint(tmp_path, behind).read_bytes()
    checkpoint(tmp_path, behind).unlink()
    cut(SHORT, sources, tmp_path, "bureau", 1, NextTree)
    checkpoint(tmp_path, behind).write_bytes(full)
    assert finish(SHORT, sources, tmp_path)[2] == 0


def test_a_policy_that_changed_between_attempts_starts_afresh(tmp_path):
    sources = spread(people("multiclass"), TWO, tmp_path)
    fit(SHORT, sources, tmp_path, DATA)
    assert finish(SHORT, sources, tmp_path, policy=Policy(min_rows=20))[2] == 0


def test_each_attempt_has_its_own_key(tmp_path):
    sources, seen = spread(people("multiclass"), TWO, tmp_path), Transcripts()
    for _ in range(2):
        fit(SHORT, sources, tmp_path, DATA, observe=seen)
    first, second = seen.received("bureau", SumsOffer)
    assert first.key.model_dump_json() != second.key.model_dump_json()


def test_a_short_job_writes_no_checkpoint_for_each_round(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "SECONDS_APART", 3600)
    sources = spread(people("multiclass"), TWO, tmp_path)
    assert [finish(SHORT, sources, tmp_path)[2] for _ in range(2)] == [0, 0]
