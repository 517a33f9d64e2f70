"""Any number of 1-of-2 oblivious transfers of random keys, for four bytes and one flight each.

The sender gets two keys for each transfer. The receiver gets the one that it chose, and the sender
does not learn which. Both make the same calls in the same order, one at a time.
"""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Flags, Words
from unpooled.crypto import base_ot, bits, extension
from unpooled.crypto.aes import Aes
from unpooled.wire.link import Link

KEY_BITS = 128
_COLUMNS = KEY_BITS // extension.DEPTH  # a codeword is the choice, in every column
_CACHED_ROWS = 4096


class Keys:
    """One party's keys from a batch of transfers. A key is as many blocks long as is asked for."""

    def __init__(self, aes: Aes, rows: Words, offsets: Sequence[Words], first: int) -> None:
        self._aes, self._rows, self._offsets, self._first = aes, rows, offsets, first

    def block(self, number: int) -> Words:
        """(keys, transfers, 2), with one key at the receiver and two at the sender."""
        out = np.empty((len(self._offsets), *self._rows.shape), np.uint64)
        size = min(_CACHED_ROWS, len(self._rows))
        offsets = [np.tile(offset, (size, 1)) for offset in self._offsets]
        tweaks = np.full((size, 2), number, np.uint64)
        for start in range(0, len(self._rows), _CACHED_ROWS):
            rows = self._rows[start : start + size]
            count = len(rows)
            tweaks[:, 0] = np.arange(self._first + start, self._first + start + size)
            for keys, offset in zip(out, offsets, strict=True):
                keys[start : start + count] = self._aes.hash(rows ^ offset[:count], tweaks[:count])
        return out


class Receiver:
    def __init__(self, link: Link, reverse: "Sender | None" = None) -> None:
        """Transfers in the `reverse` direction, where there are some, spare the curve's work."""
        keys = reverse.offer(KEY_BITS).block(0) if reverse else base_ot.offer(link, KEY_BITS)
        self._extension = extension.Receiver(link, keys)
        self.aes = self._extension.aes
        self._spent = 0

    def choose(self, choices: Flags) -> Keys:
        rows = self._extension.extend(bits.pack(choices.reshape(1, -1)))[: choices.size]
        first, self._spent = self._spent, self._spent + choices.size
        return Keys(self.aes, rows, [np.zeros(2, np.uint64)], first)


class Sender:
    def __init__(self, link: Link, reverse: Receiver | None = None) -> None:
        choices = extension.random_choices(_COLUMNS)
        keys = reverse.choose(choices).block(0)[0] if reverse else base_ot.choose(link, choices)
        self._extension = extension.Sender(link, choices, keys)
        self.aes = self._extension.aes
        self._spent = 0

    def offer(self, count: int) -> Keys:
        rows = self._extension.extend(bits.words_for(count))[:count]
        first, self._spent = self._spent, self._spent + count
        offsets = [np.zeros(2, np.uint64), self._extension.delta]
        return Keys(self.aes, rows, offsets, first)
