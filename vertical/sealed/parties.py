"""Who holds shares, and all that is ever opened.

Silos are numbered: the label holder is 0. It and silo 1 are the pair that holds every share.
Further partners hand their values to the pair, and hold nothing but their own splits.
"""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Flags, Ints, Octets
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link
from vertical.shares import Opening, Pair, Share, open_to, opened, receive_share, reshare

PAIR = 2
Holders = tuple[Flags, Flags]


class Party:
    """Silo number `me`, with a link to each of the `others`, in their order."""

    def __init__(self, me: int, others: Sequence[Link]) -> None:
        self.me, self.silos, self.in_pair = me, len(others) + 1, me < PAIR
        numbered = {place + (place >= me): link for place, link in enumerate(others)}
        self.links = {silo: link for silo, link in numbered.items() if min(silo, me) < PAIR}
        self._holders = [link for silo, link in self.links.items() if silo < PAIR]
        if self.in_pair:
            self.pair = Pair(self._holders[0], first=self.me == 0)

    def hand_over(self, value: Share) -> None:
        """At a further partner."""
        reshare(self.links[0], self.links[1], value)

    def gather(self, own: Share, candidates: Ints) -> Share:
        """(nodes, all candidates): shares of what each silo has, or hands over, for its own."""
        parts = [np.zeros((len(own), count), own.dtype) for count in candidates]
        parts[self.me] = own
        for silo in range(PAIR, self.silos):
            parts[silo] = receive_share(self.links[silo], parts[silo].shape, own.dtype)
        return np.hstack(parts)

    def share_turns(self, owners: Octets, own: Flags) -> Flags:
        """(nodes, rows): shares of each row's turn at each node. `own` has this silo's nodes."""
        turns = np.zeros((len(owners), own.shape[1]), np.bool_)
        turns[owners == self.me] = own
        for silo in range(PAIR, self.silos):
            nodes = np.flatnonzero(owners == silo)
            turns[nodes] = receive_share(self.links[silo], (len(nodes), own.shape[1]), np.bool_)
        return turns

    def holders_of_turns(self, owners: Octets) -> Holders:
        """At which nodes this silo, and the other of the pair, hold a share that is not zero."""
        return owners != 1 - self.me, owners != self.me

    def open_splits(self, winners: Share, candidates: Ints) -> tuple[Octets, Ints]:
        """Each node's owner, to all; and its candidate, to its owner alone.

        `winners` has a share of both for each node. A further partner gives zeros.
        """
        for link in self.links.values() if self.in_pair else ():
            open_to(link, "owners", winners[:, 0])
        owners = opened(self._holders, "owners", winners[:, 0])
        for silo, link in self.links.items() if self.in_pair else ():
            open_to(link, "candidates", winners[owners == silo, 1])
        own = opened(self._holders, "candidates", winners[owners == self.me, 1])
        if (owners >= len(candidates)).any() or (own >= candidates[self.me]).any():
            raise malformed(self._holders[0].peer, Opening, "a split is out of range")
        return owners.astype(np.uint8), own.astype(np.int64)

    def open_scores(self, scores: Share) -> Share:
        """Sums over all trees, to the label holder alone."""
        if self.me == 1:
            open_to(self.links[0], "scores", scores)
        return opened(self._holders, "scores", scores) if self.me == 0 else scores
