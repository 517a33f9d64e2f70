"""Single steps of sealed trees, at edges that whole fits seldom reach."""

import numpy as np
import pytest
from support import run_pair

from unpooled.learning.local import Labels
from unpooled.specs.trees import BoostedTrees
from vertical.sealed import gradients, splitting
from vertical.shares import Pair, random_share


def on_shares(step, value):
    mask = random_share(value.shape, value.dtype)
    one, other = run_pair(
        lambda link: step(Pair(link, True), value - mask),
        lambda link: step(Pair(link, False), mask),
    )
    return one + other


@pytest.mark.parametrize(
    ("rows", "heaviest", "scale_pos_weight"),
    [(257, 1, 1), (250, 1, 1), (257, 50, 1), (257, 1, 3), (257, 1, 1 / 3)],
)
def test_the_largest_gradients_come_out_whole(rows, heaviest, scale_pos_weight, monkeypatch):
    """With 22 bits, 257 equal rows are the fewest that take the narrow lookup."""
    monkeypatch.setattr(gradients, "SUM_BITS", 22)
    spec, counting = BoostedTrees("binary", scale_pos_weight=scale_pos_weight), heaviest > 1
    y, weight = np.arange(rows) % 2.0, np.where(np.arange(rows) < 20, heaviest, 1.0)
    labels = Labels(y, weight, np.zeros(rows), np.arange(rows, dtype=np.uint64), 2, rows)
    target = gradients.Target(labels, spec, 0, 1, counting)
    wrong = np.where(y, -20, 20) << gradients.fraction_bits(spec)

    def step(pair, scores):
        own = target if pair.first else None
        return gradients.gradient_words(pair, scores, spec, own, 1, counting)

    found = on_shares(step, wrong.astype(np.uint32))[:, 0].view(np.int64) >> 32
    np.testing.assert_allclose(found, (1 - 2 * y) * target.weights(1), rtol=2e-3)


def test_candidates_that_nearly_tie_still_beat_the_decoy(monkeypatch):
    """Were each match rounded afresh, a heat could go round in a circle and have no winner."""
    monkeypatch.setattr(splitting, "_scores", lambda pair, lefts, *_: lefts)
    scores = np.tile(np.uint32([10_000, 10_016, 10_032]), (300, 1))

    def step(pair, scores):
        rules, candidates = splitting.Rules(), np.array([2, 1])
        nodes = splitting.Nodes(scores, scores, scores)
        return splitting.best_splits(pair, scores, nodes, scores, rules, candidates)

    assert (on_shares(step, scores)[:, 2] == 1).all()
