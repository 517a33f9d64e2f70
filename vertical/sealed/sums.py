"""Step 2: shares of the sums of shared words over every candidate's left child.

A silo adds up its own shares over its own bins. For all others, each of the pair runs private sums
of its shares with each silo that has candidates.
"""

from contextlib import ExitStack

import numpy as np

from unpooled.arrays import Ints, Words
from unpooled.learning.histograms import run_sums
from unpooled.threads import side_by_side
from unpooled.wire.codec import CHUNK_BYTES
from vertical.private_sums import bin_holder, vector_holder
from vertical.sealed.candidates import Candidates
from vertical.sealed.parties import PAIR, Party


class LeftSums:
    """`counts` has every silo's number of candidates. The private sums end with the `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        party: Party,
        own: Candidates,
        counts: Ints,
        vectors: int,
        key_bits: int,
    ) -> None:
        self._party, self._own, self._counts = party, own, counts
        self._owners = [silo for silo in party.links if counts[silo] and party.in_pair]
        if self._owners:
            lanes = [party.links[silo].lane(f"sums-{party.me}") for silo in self._owners]
            for lane in lanes:
                lane.chunk_bytes = CHUNK_BYTES // 4  # A level waits for the last chunk twice.
            self._vectors = stack.enter_context(
                vector_holder(
                    lanes,
                    rows=len(own.bins),
                    cells=counts[self._owners].tolist(),
                    vectors=vectors,
                    key_bits=key_bits,
                    paced=True,
                )
            )
            party.pair.when_idle = self._vectors.batches.allow
        self._holders = [
            stack.enter_context(
                bin_holder(
                    link.lane(f"sums-{silo}"),
                    own.bins,
                    own.bin_counts,
                    runs=own.runs,
                    vectors=vectors,
                    min_key_bits=key_bits,
                )
            )
            for silo, link in party.links.items()
            if silo < PAIR and len(own.runs)
        ]

    def of(self, words: Words) -> Words:
        """At one of the pair: from (vectors, rows) to (vectors, all silos' candidates)."""
        own = self._own

        def over_own_bins() -> list[Words]:
            return [run_sums(own.bins, own.bin_counts, own.runs, words) + self._take(len(words))]

        def over_the_others() -> list[Words]:
            return self._vectors.shares(words) if self._owners else []

        (mine,), theirs = side_by_side(lambda work: work(), [over_own_bins, over_the_others])
        sums, ends = self._party.gather(mine, self._counts), np.cumsum(self._counts)
        for silo, share in zip(self._owners, theirs, strict=True):
            sums[:, ends[silo] - self._counts[silo] : ends[silo]] += share
        return sums

    def serve(self, vectors: int) -> None:
        """At a further partner: the same call."""
        self._party.hand_over(self._take(vectors))

    def _take(self, vectors: int) -> Words:
        shares = side_by_side(lambda holder: holder.shares(vectors), self._holders)
        return sum(shares, np.zeros((vectors, len(self._own.runs)), np.uint64))
