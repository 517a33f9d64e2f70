"""Private set intersection for a label holder with very few ids, with no tables to set up.

Each id is tested by itself, after Pinkas, Schneider and Zohner (USENIX Security 2014): a transfer
for each bit of its hash. The steps are those of docs/protocols/alignment.md.
"""

import numpy as np
import pyarrow as pa

from unpooled.arrays import Ints, Octets, Words
from unpooled.crypto import ot
from unpooled.crypto.aes import BLOCK_BYTES, Aes
from unpooled.crypto.strings import hash_strings
from unpooled.wire.link import Link
from vertical.matching import cuckoo
from vertical.matching.intersection import ABSENT, MESSAGE_TAGS, Tags, tag_bytes

MOST_IDS = cuckoo.TABLES  # a partner sends a tag for each, so never more than with the tables
_BITS = 8 * BLOCK_BYTES


def find(link: Link, ids: pa.Array, key: bytes, partner_ids: int) -> Ints:
    """For each id, its position in the partner's list, or ABSENT."""
    transfers, width = ot.Receiver(link), tag_bytes(len(ids), partner_ids)
    positions = np.full(len(ids), ABSENT)
    for row, code in enumerate(_codes(ids, key)):
        # 3. Get the key for each bit of this id's hash, and so its tag alone.
        (keys,) = transfers.choose(np.unpackbits(code, bitorder="little") == 1).block(0)
        (own,) = _tags(transfers.aes, np.bitwise_xor.reduce(keys, keepdims=True), row, width)
        # 5. Look for it among the partner's.
        for first in range(0, partner_ids, MESSAGE_TAGS):
            theirs = link.recv(Tags, tags=(min(MESSAGE_TAGS, partner_ids - first), width)).tags
            for position in np.flatnonzero(theirs.view(f"V{width}") == own.view(f"V{width}")):
                positions[row] = first + position
    return positions


def answer(link: Link, ids: pa.Array, key: bytes, label_holder_ids: int) -> None:
    """The partner's side, for its ids in the order of its list."""
    transfers, width = ot.Sender(link), tag_bytes(label_holder_ids, len(ids))
    codes = _codes(ids, key)
    for row in range(label_holder_ids):
        # 3. Get both keys for each bit.
        by_byte = _sums_by_byte(transfers.offer(_BITS).block(0))
        # 4. Send each id's tag: the hash of the XOR of the keys that its bits pick.
        for first in range(0, len(ids), MESSAGE_TAGS):
            part = codes[first : first + MESSAGE_TAGS]
            picked = np.zeros((len(part), 2), np.uint64)
            for sums, values in zip(by_byte, part.T, strict=True):
                picked ^= sums.take(values, axis=0)
            link.send(Tags(tags=_tags(transfers.aes, picked, row, width)))


def _codes(ids: pa.Array, key: bytes) -> Octets:
    return hash_strings(ids, key, 1).view(np.uint8)


def _sums_by_byte(keys: Words) -> Words:
    """(bytes, 256, 2): the XOR of the eight keys that each value of each byte picks."""
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    places = np.arange(_BITS).reshape(BLOCK_BYTES, 1, 8)
    sums: Words = np.bitwise_xor.reduce(keys[bits, places], axis=2)
    return sums


def _tags(aes: Aes, picked: Words, row: int, width: int) -> Octets:
    # The transfers' own tweaks end in a small block number, never in this.
    tweak = np.array([row, 1 << 63], np.uint64)
    return np.ascontiguousarray(aes.hash(picked, tweak).view(np.uint8)[:, :width])
