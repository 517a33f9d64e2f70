"""Runs the roles of sealed trees, and looks at what no single party could."""

from functools import cache
from itertools import cycle
from unittest.mock import patch

import numpy as np
import pandas as pd
from joined_tables import MODEL, only_result
from sealed_twin import DECOY_SCORE, Twin, halves, leaves_of
from support import run_task

from unpooled.learning.histograms import run_sums
from unpooled.specs.data import Vertical
from unpooled.tasks.vertical import FitSealedTrees, ScoreSealedTrees
from vertical.private_sums import PrivateKey
from vertical.sealed import training
from vertical.sealed.pieces import SealedPiece

UP = 1 - 1e-7


@cache
def _keys():
    """One for each of the pair, made once: making them is a fifth of a small fit."""
    return cycle([PrivateKey(2048), PrivateKey(2048)])


def fit(spec, sources, home, data=None, **options):
    data = Vertical(**{"id": "id", "label": "y", "disclosure": "sealed", **(data or {})})
    task = FitSealedTrees(data=data, spec=spec)
    with patch("vertical.private_sums.PrivateKey", side_effect=_keys()):
        return only_result(run_task(task, sources, home, **options))


def score(sources, home, dataset="train", **options):
    task = ScoreSealedTrees(model=MODEL, dataset=dataset)
    scores = only_result(run_task(task, sources, home, job_id="1" * 32, **options))
    return pd.DataFrame(scores.values, scores.ids)


def piece_of(silo, home):
    return SealedPiece.model_validate_json((home / silo / "models" / f"{MODEL}.json").read_bytes())


class Overview:
    """Both parties' shares in the latest attempt, and every silo's trees."""

    def __init__(self, monkeypatch):
        self.silos, self.trees, self.words, self.real = {}, {}, {}, {}
        trees, words, live = (
            training.Training.trees,
            training.gradient_words,
            training.live_splits,
        )

        def watch_trees(silo, kept):
            self.silos[silo.party.me], self.trees[silo.party.me] = silo, [*kept]
            if silo.party.in_pair:
                self.words[silo.party.me == 0], self.real[silo.party.me == 0] = [], []
            for tree in trees(silo, kept):
                self.trees[silo.party.me].append(tree)
                yield tree

        def watch_words(pair, *arguments):
            self.words[pair.first].append(words(pair, *arguments))
            return self.words[pair.first][-1]

        def watch_live(pair, counts, real, *arguments):
            self.real[pair.first].append(real)
            return live(pair, counts, real, *arguments)

        monkeypatch.setattr(training.Training, "trees", watch_trees)
        monkeypatch.setattr(training, "gradient_words", watch_words)
        monkeypatch.setattr(training, "live_splits", watch_live)

    def turns(self, number):
        turns = np.zeros((len(self.trees[0][0].owners), len(self.silos[0].candidates.bins)), bool)
        for me, silo in self.silos.items():
            splits = self.trees[me][number].splits
            turns[splits.nodes] = splits.all_turns(silo.candidates.bins)
        return turns

    def leaves(self, number):
        shares = self.trees[0][number].leaves + self.trees[1][number].leaves
        return shares.astype(np.int32).astype(np.int64)

    def check_against_the_twin(self):
        """Every step, from the same start and within its rounding. Gives which nodes are real."""
        lead, reals = self.silos[0], []
        scores = np.zeros((lead.plan.outputs, len(lead.candidates.bins)), np.int64)
        for number in range(len(self.trees[0])):
            output, turns = number % len(scores), self.turns(number)
            leaf = leaves_of(turns)
            if (grown := number - lead.plan.kept) >= 0:
                twin = Twin(lead.spec, lead.targets[output], lead.min_rows, lead.counting)
                words, counted = (self.words[True][grown] + self.words[False][grown]).T
                reals.append(self.real[True][grown] ^ self.real[False][grown])
                self._check_words(twin, words, counted, scores[output], number)
                self._check_splits(twin, words, counted, leaf, turns, reals[-1], number)
                expected = twin.leaves(words, counted, leaf, reals[-1])
                np.testing.assert_allclose(self.leaves(number), expected, rtol=1e-4, atol=40)
            scores[output] += self.leaves(number)[leaf]
        return np.array(reals)

    def _check_words(self, twin, words, counted, scores, number):
        np.testing.assert_array_equal(counted, twin.target.weights(number) > 0)
        ends = np.array([halves(twin.words(scores, number, dither)) for dither in (0.0, UP)])
        found, slack = np.array(halves(words)), 1 + 1e-4 * np.abs(ends).max(axis=0)
        assert (np.abs(ends - found) <= slack).all(axis=1).any(axis=0).all()

    def _check_splits(self, twin, words, counted, leaf, turns, real, number):
        depth, silos = twin.spec.max_depth, [self.silos[me] for me in sorted(self.silos)]
        offered = [silo.candidates for silo in silos]
        right = np.vstack([np.take_along_axis(c.right, c.bins.T[c.columns], 1) for c in offered])
        for level, barred in enumerate(zip(*(s._barred(number) for s in silos), strict=True)):
            at_node = leaf >> depth - level == np.arange(2**level)[:, None]
            inside = words * at_node
            lefts = np.hstack([run_sums(c.bins, c.bin_counts, c.runs, inside) for c in offered])
            ends = [twin.merits(lefts, inside.sum(axis=1), dither) for dither in (0.0, UP)]
            allowed = np.hstack(barred) == 0
            allowed &= np.hstack([twin.enough(c, counted * at_node) for c in offered])
            lows, highs = np.minimum(*ends) * allowed, np.maximum(*ends) * allowed
            for node, (low, high) in enumerate(zip(lows, highs, strict=True), 2**level - 1):
                best = high[(right == turns[node]).all(axis=1)].max() if real[node] else DECOY_SCORE
                assert best > 0
                assert best > low.max() - 200
