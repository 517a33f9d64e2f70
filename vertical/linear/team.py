"""The silos of one job, and the ways in which a sum over the partners reaches the label holder."""

import math
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Floats, Words
from unpooled.crypto.aes import key_stream
from unpooled.errors import DataError
from unpooled.threads import in_background
from unpooled.wire.link import Link, Links
from vertical.shares import Pair, Share, open_to, opened, receive_share, reshare

_FRACTION = 2.0**52


@dataclass
class Team:
    """The label holder comes first in `silos`. It and the next are the pair that holds shares."""

    links: Links
    silos: list[str]
    _totals: int = 0
    _pair: Future[Pair] | None = None

    @property
    def place(self) -> int:
        return self.silos.index(self.links.me)

    @property
    def leads(self) -> bool:
        return self.place == 0

    @property
    def leader(self) -> Link:
        return self.link(0)

    @property
    def partners(self) -> list[Link]:
        return [self.link(place) for place in range(1, len(self.silos))]

    @property
    def pair(self) -> Pair | None:
        """After `pair_up`. None outside the pair."""
        return self._pair.result() if self._pair else None

    def pair_up(self) -> None:
        """The set-up takes several flights, for which nothing else need wait."""
        if self.place < 2:
            self._pair = in_background(lambda: Pair(self.link(1 - self.place), self.leads))

    def link(self, place: int) -> Link:
        return self.links.to(self.silos[place])

    def total(self, what: str, own: Floats) -> Floats:
        """At the label holder, the sum of every silo's numbers. A partner gets its own back.

        Neighbouring partners share masks that cancel, so only the partners' total is opened.
        """
        self._totals += 1
        if self.leads:
            words = opened(self.partners, what, np.zeros((2, *own.shape), np.uint64))
            whole, fraction = words.view(np.int64)
            return np.asarray(own + whole + fraction / _FRACTION)
        if not (np.abs(own) < 2.0**56).all():
            raise DataError(f"Its {what} are too large. Look for wrong values in its table.")
        whole = np.rint(own)
        words = np.stack([whole, np.rint((own - whole) * _FRACTION)]).astype(np.int64)
        masked = words.view(np.uint64)
        if self.place > 1:
            masked -= self._mask(self.place - 1, masked.shape)
        if self.place + 1 < len(self.silos):
            masked += self._mask(self.place + 1, masked.shape)
        open_to(self.leader, what, masked)
        return own

    def shared(self, own: Share) -> Share:
        """At the pair, shares of the sum of every silo's words."""
        if self.place > 1:
            reshare(self.link(0), self.link(1), own)
            return own
        for place in range(2, len(self.silos)):
            own = own + receive_share(self.link(place), own.shape, own.dtype)
        return own

    def _mask(self, place: int, shape: tuple[int, ...]) -> Words:
        stream = key_stream(self.links.shared_key(self.silos[place], "total", str(self._totals)))
        return np.frombuffer(stream.update(bytes(8 * math.prod(shape))), np.uint64).reshape(shape)
