"""What each party sees of sealed trees."""

import copy
import tempfile
from collections import Counter
from pathlib import Path

import joined_tables
import numpy as np
import pandas as pd
from joined_tables import THREE, TWO, people, spread
from sealed_runs import fit, piece_of, score
from support import Transcripts, run_pair

import vertical.sealed
from unpooled.specs.trees import BoostedTrees
from vertical.open import training as open_trees
from vertical.private_sums import BinHolder, VectorHolder
from vertical.sealed.splitting import Nodes, Rules, best_splits
from vertical.sealed.sums import LeftSums
from vertical.shares import Opening, Pair
from vertical.shares.pair import Masked

# Sizes, names and the alignment, which the other protocols' tests cover.
SETTING_UP = {"Claim", "KnownNames", "LabelHolderIds", "PartnerIds", "Tags", "RowsToUse", "Holdout"}
SETTING_UP |= {"Minimum", "Terms", "SealedPlan", "SumsOffer"}
TRANSFERS = {"CurvePoints", "SeedTrees", "Corrections"}
CIPHERTEXTS = {"EncryptedPads", "MaskedSums"}
NOISE = {"Masked", "FreshShare", "PaddedVectors"}


def opened(seen):
    """How many numbers each party was sent shares of, by name and sender."""
    counts = Counter()
    for party, crossings in seen.items():
        for crossing in crossings:
            if crossing.direction == "received" and isinstance(crossing.message, Opening):
                counts[party, crossing.message.what, crossing.peer] += len(crossing.message.share)
    return {key: size // 4 for key, size in counts.items() if size}


def fixed_job(home, seed):
    """Whatever the seed, the tables have the same sizes and the nodes have the same owners."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(0, 2, (200, 4)), columns=[*"abcd"])
    chance = np.where(frame.b, 1 - 0.3 * frame.c, 0.3 * frame.a)
    frame["y"] = (random.random(200) < chance) ^ (seed % 2 == 1)
    frame["id"], frame["w"] = [f"p{n:03}" for n in range(200)], random.uniform(1, 1.2, 200)
    layout = {"bureau": ["b", "d"], "bank": ["y", "w", "a"], "telco": ["c"]}
    sources, seen = spread(frame, layout, home), Transcripts()
    spec = BoostedTrees("binary", n_estimators=2, max_depth=2, learning_rate=0.01)
    result = fit(spec, sources, home, {"holdout": 0.2, "weight": "w"}, observe=seen)
    assert result.splits == dict.fromkeys(layout, 2)
    return sources, result, seen


def traffic(seen):
    """Messages and their bytes, by sender, receiver and kind."""
    found = {}
    for party, crossings in seen.items():
        for crossing in crossings:
            kind = type(crossing.message).__name__
            if crossing.direction == "received":
                count, total = found.get(key := (crossing.peer, party, kind), (0, 0))
                found[key] = count + 1, total + crossing.size
    return found


def pinned(job):
    table = pd.read_csv(Path(__file__).with_name("sealed_traffic.csv")).query(f"job == '{job}'")
    return {tuple(row[1:4]): tuple(row[4:]) for row in table.itertuples(index=False)}


def test_other_tables_of_the_same_sizes_make_the_same_traffic(tmp_path):
    assert traffic(fixed_job(tmp_path, seed=1)[2]) == pinned("fit")


def test_a_leaked_histogram_shows_in_the_traffic(tmp_path, monkeypatch):
    """Shares look like noise, so only counting them can tell that one too many was sent."""
    of = LeftSums.of

    def leaky(sums, words):
        share, pair = of(sums, words), copy.copy(sums._party.pair)
        pair.link = pair.link.lane("leak")  # The pair's own lane is busy with the division.
        pair.receive(share.shape, np.uint64) if pair.first else pair.send(share)
        return share

    monkeypatch.setattr(LeftSums, "of", leaky)
    changed = traffic(fixed_job(tmp_path, seed=0)[2]).items() ^ pinned("fit").items()
    assert {key for key, _ in changed} == {("bureau", "bank", "Masked")}


def test_these_values_are_opened_and_all_else_is_noise(tmp_path):
    sources, result, seen = fixed_job(tmp_path, seed=0)
    assert traffic(seen) == pinned("fit")
    routes = [("bank", "bureau"), ("bureau", "bank"), ("telco", "bank"), ("telco", "bureau")]
    assert opened(seen) == {
        **{(to, "owners", sender): 2 * 3 for to, sender in routes},
        **{(to, "candidates", sender): result.splits[to] for to, sender in routes},
        ("bank", "scores", "bureau"): result.holdout_rows,
    }
    scoring = Transcripts()
    score(sources, tmp_path, observe=scoring)
    assert opened(scoring) == {("bank", "scores", "bureau"): result.overlap.matched}
    assert traffic(scoring) == pinned("score")

    messages = [m for each in (seen, scoring) for party in THREE for m in each.received(party)]
    kinds = {type(message).__name__ for message in messages}
    assert kinds <= {"Opening", *SETTING_UP, *TRANSFERS, *CIPHERTEXTS, *NOISE}
    for message in messages:
        for _, array in message if type(message).__name__ in NOISE else ():
            bits = np.unpackbits(array.ravel().view(np.uint8))[:-8]
            assert abs(bits.sum() - bits.size / 2) <= 3.5 * np.sqrt(bits.size)  # 7 deviations

    assert all(not len(tree.leaves) for tree in piece_of("telco", tmp_path).trees)
    for silo in ("bank", "bureau"):
        shares = np.concatenate([tree.leaves for tree in piece_of(silo, tmp_path).trees])
        assert np.abs(shares.astype(np.int32)).mean() > 2**27


def test_one_file_does_all_the_opening():
    files = Path(vertical.sealed.__file__).parent.glob("*.py")
    assert [file.name for file in files if "open_to" in file.read_text()] == ["parties.py"]


def test_where_no_split_is_valid_any_candidate_may_win():
    nodes, candidates = 300, np.array([2, 0, 3])

    def role(first):
        nothing = np.zeros((nodes, 5), np.uint64)
        none = np.zeros((nodes, 30), bool)
        zeros = Nodes(np.zeros((nodes, 1), np.uint32), none[:, 5:], none)
        arguments = nothing, zeros, nothing.astype(np.uint32), Rules(first), candidates
        return lambda link: best_splits(Pair(link, first), *arguments)

    winners = Counter(map(tuple, sum(run_pair(role(True), role(False))).tolist()))
    assert set(winners) == {(0, 0, 0), (0, 1, 0), (2, 0, 0), (2, 1, 0), (2, 2, 0)}
    assert min(winners.values()) > 20


class Study:
    """A label holder that solves for the partner's table, from vectors and their sums."""

    SPEC = BoostedTrees("binary", n_estimators=30, max_depth=3, max_bin=8)

    def __init__(self, monkeypatch, folder):
        self.sources = spread(people(rows=60), {**TWO, "bureau": ["debt", "late"]}, folder)
        self.vectors, self.own_shares, self.partners_shares = [], [], []
        vector_shares, bin_shares = VectorHolder.shares, BinHolder.shares

        def watch_vectors(holder, words):
            shares = vector_shares(holder, words)
            if holder._links[0].peer == "bureau":
                self.vectors.append(words.copy())
                self.own_shares.append(shares[0])
            return shares

        def watch_bins(holder, count):
            share = bin_shares(holder, count)
            if holder._link.peer == "bank":
                self.truth = holder._table.sums(np.eye(holder._table.rows, dtype=np.uint64))
                self.partners_shares.append(share)
            return share

        monkeypatch.setattr(VectorHolder, "shares", watch_vectors)
        monkeypatch.setattr(BinHolder, "shares", watch_bins)

    def rebuilt(self, sums, vectors=None):
        """Of the true (row, bin) marks the share found, less the share of false ones made.

        That is 0 for any way of guessing. Sums are exact mod 2⁶⁴, so their lowest bits are linear
        equations mod 2, and the parity of a gradient or a hessian is as good as random.
        """
        vectors, sums = np.vstack(vectors or self.vectors), np.vstack(sums)
        system, rows = np.hstack([vectors, sums]) & 1 == 1, vectors.shape[1]
        guess, free = np.zeros(self.truth.shape, bool), list(range(len(system)))
        pivots = {}
        for row in range(rows):
            if (pivot := next((at for at in free if system[at, row]), None)) is not None:
                free.remove(pivots.setdefault(row, pivot))
                system[system[:, row] & (np.arange(len(system)) != pivot)] ^= system[pivot]
        for row, pivot in pivots.items():
            guess[row] = system[pivot, rows:]
        return guess[self.truth == 1].mean() - guess[self.truth == 0].mean()


def test_the_label_holder_rebuilds_a_partners_bins_from_open_trees(monkeypatch, tmp_path):
    study, seen = Study(monkeypatch, tmp_path), Transcripts()
    joined_tables.fit(study.SPEC, study.sources, tmp_path, observe=seen)
    received = [message.sums for message in seen.received("bank", open_trees.HistogramShare)]
    assert study.rebuilt(np.vstack(study.own_shares) + np.vstack(received)) > 0.9


def test_it_does_no_better_than_guessing_from_sealed_trees(monkeypatch, tmp_path):
    """It tries what it was sent next as the share that it lacks, and is even told the gradients."""
    study, seen, of = Study(monkeypatch, tmp_path), Transcripts(), LeftSums.of
    calls = {True: [], False: []}

    def watch(sums, words):
        mark, share = len(seen["bank"]), of(sums, words)
        calls[sums._party.pair.first].append((mark, words, share))
        return share

    monkeypatch.setattr(LeftSums, "of", watch)
    fit(study.SPEC, study.sources, tmp_path, observe=seen)
    (marks, words, own), (_, other_words, lacking) = (zip(*calls[x], strict=True) for x in calls)
    gradients, cells = [np.vstack(words) + np.vstack(other_words)], study.truth.shape[1]

    def best_guess(received):
        """From shares of the whole histograms, or of the private sums over the partner's bins."""
        found = []
        for shares, vectors in (own, gradients), (study.own_shares, None):
            tries = [
                [share, *(share + a[: share.nbytes].view(np.uint64).reshape(share.shape)
                          for a in arrays if len(a) >= share.nbytes)][:6]
                for share, arrays in zip(shares, received, strict=True)
            ]  # fmt: skip
            found += [
                study.rebuilt(np.vstack(sums)[:, -cells:], vectors)
                for sums in zip(*tries, strict=True)
            ]
        return max(np.abs(found))

    received = [
        [
            crossing.message.values
            for crossing in seen["bank"][mark : mark + 200]
            if crossing.direction == "received" and isinstance(crossing.message, Masked)
        ]
        for mark in marks
    ]
    assert best_guess(received) < 0.35
    # The partner's shares, which it is never sent, are all that it lacks.
    for shares in lacking, study.partners_shares:
        leaked = [
            [s.ravel().view(np.uint8), *rest] for s, rest in zip(shares, received, strict=True)
        ]
        assert best_guess(leaked) > 0.9


if __name__ == "__main__":
    # After a change that is meant to alter the traffic, run this file with PYTHONPATH=tests, and
    # account for every line of the table that changes.
    with tempfile.TemporaryDirectory() as folder:
        (tables, _, fitting), scoring = fixed_job(Path(folder), seed=0), Transcripts()
        score(tables, Path(folder), observe=scoring)
    lines = [
        (job, *route, *sizes)
        for job, transcripts in (("fit", fitting), ("score", scoring))
        for route, sizes in sorted(traffic(transcripts).items())
    ]
    header = ["job", "sender", "receiver", "kind", "messages", "bytes"]
    pd.DataFrame(lines, columns=header).to_csv(
        Path(__file__).with_name("sealed_traffic.csv"), index=False
    )
