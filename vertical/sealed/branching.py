"""Step 7: from what the nodes of a level hold to what their children do, left before right."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags
from vertical.sealed.parties import Holders
from vertical.sealed.scoring import select_rows
from vertical.shares import Pair, Share

_FLIGHTS = 12  # fewer than a division takes, whose small messages pass between the blocks


class Branching(NamedTuple):
    """Shares of a level's splits, which only their owners know."""

    goes_left: Flags  # (nodes, rows)
    picks: Flags  # (nodes, candidates): set at the winner
    holders: Holders

    def words(self, pair: Pair, lefts: Share, totals: Share) -> Share:
        """Each child's sum of words, from every candidate's left sum."""
        return siblings(select_rows(pair, self.picks, lefts, self.holders).sum(axis=1), totals)

    def rows(self, pair: Pair, rows: Share) -> Share:
        """(children, rows, 2): each row's word and count."""
        left = select_rows(pair, self.goes_left, rows, self.holders, 8 + self._octets, _FLIGHTS)
        return siblings(left, rows)

    def counts(self, pair: Pair, rows: Share) -> Share:
        """Each child's count alone."""
        counts = rows[..., 1].astype(np.uint32)
        left = select_rows(pair, self.goes_left, counts, self.holders, self._octets)
        return siblings(left.sum(axis=1), counts.sum(axis=1))

    @property
    def _octets(self) -> int:
        return -(-count_bits(self.goes_left.shape[1]) // 8)


def count_bits(rows: int) -> int:
    """Of a count or a difference of two, with its sign. The bits above them hold noise."""
    return rows.bit_length() + 1


def siblings(lefts: Share, parents: Share) -> Share:
    """Each left child's values, then its sibling's."""
    return np.stack([lefts, parents - lefts], axis=1).reshape(-1, *lefts.shape[1:])
