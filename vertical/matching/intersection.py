"""Private set intersection, after Kolesnikov, Kumaresan, Rosulek and Trieu (ePrint 2016/799).

The label holder learns where each of its ids stands in the partner's list, if anywhere. The
partner learns nothing. The steps are those of docs/protocols/alignment.md.
"""

from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.arrays import Ints, Octets, Record, Words
from unpooled.crypto import bits, extension, ot
from unpooled.crypto.aes import BLOCK_BYTES, Aes
from unpooled.crypto.strings import hash_strings
from unpooled.jit import kernel
from unpooled.threads import in_background, side_by_side
from unpooled.wire.link import Link
from vertical.matching import cuckoo

ABSENT = -1
# Two codewords differ in under 32 columns, and so hide under 128 bits, with a chance of 2⁻⁷³.
CODE_BITS = 192
_CODE_WORDS = CODE_BITS // 64
_FALSE_MATCH_BITS = 40
MESSAGE_TAGS = 1 << 16
_CACHED_TAGS = 3000  # no power of two, or the blocks of a tag would evict each other


class Tags(Record):
    tags: Octets


class Table(NamedTuple):
    """The label holder's ids in their bins. One table serves for all partners."""

    rows: Ints  # (tables, bins), or cuckoo.EMPTY
    hashes: Words  # by row: a codeword, then a word for each table


def hash_ids(ids: pa.Array, key: bytes) -> Words:
    return hash_strings(ids, key, (_CODE_WORDS + cuckoo.TABLES) // 2)


def make_table(ids: pa.Array, key: bytes) -> Table:
    # 2. Give each id one of its three bins.
    hashes, size = hash_ids(ids, key), cuckoo.table_size(len(ids))
    rows = cuckoo.place(cuckoo.candidates(hashes[:, _CODE_WORDS:], size), size)
    return Table(rows, hashes)


def find(link: Link, table: Table, partner_ids: int) -> Ints:
    """For each of the label holder's rows, its position in the partner's list, or ABSENT."""
    seeds = ot.Sender(link).offer(extension.DEPTH * CODE_BITS).block(0)
    receiver = extension.Receiver(link, seeds)
    positions = np.full(len(table.hashes), ABSENT)
    width = tag_bytes(len(positions), partner_ids)
    own_tags: SimpleQueue[Words] = SimpleQueue()

    def ask() -> None:
        # 3. Get the tag of the id in each bin, and of no other.
        for number, rows in enumerate(table.rows):
            batches = range(0, len(rows), extension.BATCH_ROWS)
            own_tags.put(np.concatenate([_own_tags(receiver, table, number, at) for at in batches]))

    def look() -> None:
        # 5. Look for those among the partner's, which it sends only once it has been asked.
        theirs = np.zeros((partner_ids, BLOCK_BYTES), np.uint8)
        for rows in table.rows:
            for first in range(0, partner_ids, MESSAGE_TAGS):
                part = theirs[first : first + MESSAGE_TAGS, :width]
                part.view(f"V{width}")[:] = link.recv(Tags, tags=part.shape).tags.view(f"V{width}")
            own = own_tags.get()
            own &= np.frombuffer((b"\xff" * width).ljust(BLOCK_BYTES, b"\0"), np.uint64)
            slots = np.full(1 << (3 * len(own)).bit_length(), ABSENT, np.int32)
            _match(own, theirs.view(np.uint64), slots, rows[rows != cuckoo.EMPTY], positions)

    side_by_side(lambda work: work(), [ask, look])
    return positions


def answer(link: Link, hashes: Words, label_holder_ids: int) -> None:
    """The partner's side, for the hashes of its ids in the order of its list."""
    choices = extension.random_choices(CODE_BITS)
    sender = extension.Sender(link, choices, ot.Receiver(link).choose(choices).block(0))
    size, width = cuckoo.table_size(label_holder_ids), tag_bytes(label_holder_ids, len(hashes))
    unsent: SimpleQueue[Tags | None] = SimpleQueue()  # the next table's transfers need not wait
    sending = in_background(lambda: list(map(link.send, iter(unsent.get, None))))
    try:
        for number in range(cuckoo.TABLES):
            # 3. Get a key for each bin, which gives the tag of any id there.
            keys = sender.extend(size // 64)
            # 4. Send the tag that each id has in its bin of this table.
            for first in range(0, len(hashes), MESSAGE_TAGS):
                part = hashes[first : first + MESSAGE_TAGS]
                bins = cuckoo.candidates(part[:, _CODE_WORDS + number], size)
                tags = _tags(sender.aes, keys, sender.delta, (number, 0), bins, part)
                unsent.put(Tags(tags=tags.view(np.uint8)[:, :width]))
            del keys  # the largest array here: never hold two
    finally:
        unsent.put(None)
    sending.result()


def tag_bytes(ids: int, other_ids: int) -> int:
    """Each pair of ids is compared once, in the table where the label holder's lies."""
    return -(-(_FALSE_MATCH_BITS + (ids * other_ids).bit_length()) // 8)


def _own_tags(receiver: extension.Receiver, table: Table, number: int, first: int) -> Words:
    """The tags of the filled bins in one batch. An empty bin's codeword is zero."""
    rows = table.rows[number, first : first + extension.BATCH_ROWS]
    bins = np.flatnonzero(rows != cuckoo.EMPTY)
    hashes = table.hashes.take(rows[bins], axis=0)
    codes = np.zeros((len(rows), _CODE_WORDS), np.uint64)
    codes[bins] = hashes[:, :_CODE_WORDS]
    columns = np.empty((CODE_BITS, len(rows) // 64), np.uint64)
    bits.transpose(codes, columns)
    keys = receiver.extend(columns)
    return _tags(receiver.aes, keys, np.zeros_like(keys[0]), (number, first), bins, hashes)


def _tags(
    aes: Aes, keys: Words, delta: Words, start: tuple[int, int], bins: Ints, hashes: Words
) -> Words:
    """Hash key ⊕ (codeword AND Δ), block after block, with the table and the bin as the tweak.

    `keys` and `bins` count from `start`, a table and a bin in it.
    """
    table, first_bin = start
    tags = np.zeros((len(bins), 2), np.uint64)
    for first in range(0, len(bins), _CACHED_TAGS):
        part = slice(first, first + _CACHED_TAGS)
        state = tags[part]
        tweaks = np.full(state.shape, table, np.uint64)
        tweaks[:, 1] = first_bin + bins[part]
        blocks = np.empty((len(delta) // 2, *state.shape), np.uint64)
        _select(keys.take(bins[part], axis=0), delta, hashes[part], blocks)
        for block in blocks:
            state = aes.hash(state ^ block, tweaks)
        tags[part] = state
    return tags


@kernel
def _select(keys: Words, delta: Words, hashes: Words, blocks: Words) -> None:
    for i, key in enumerate(keys):
        for word in range(extension.DEPTH * _CODE_WORDS):
            blocks[word // 2, i, word % 2] = key[word] ^ hashes[i, word % _CODE_WORDS] & delta[word]


@kernel
def _match(own: Words, theirs: Words, slots: NDArray[np.int32], rows: Ints, out: Ints) -> None:
    """A hash join. Tags are random already, so their low bits give the slot."""
    last = len(slots) - 1
    for i in range(len(own)):
        slot = np.int64(own[i, 0]) & last
        while slots[slot] != ABSENT:
            slot = (slot + 1) & last
        slots[slot] = i
    for position in range(len(theirs)):
        slot = np.int64(theirs[position, 0]) & last
        while slots[slot] != ABSENT:
            i = slots[slot]
            if own[i, 0] == theirs[position, 0] and own[i, 1] == theirs[position, 1]:
                out[rows[i]] = position
            slot = (slot + 1) & last
