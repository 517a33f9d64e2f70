"""Private set intersection, after Kolesnikov, Kumaresan, Rosulek and Trieu (ePrint 2016/799).

The label holder learns where each of its ids stands in the partner's list, if anywhere. The
partner learns nothing. The steps are those of docs/protocols/alignment.md.
"""

import itertools
import math
import secrets
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unpooled.arrays import Ints, Octets, Record, Words
from unpooled.crypto import bits, extension, ot
from unpooled.crypto.aes import BLOCK_BYTES, Aes
from unpooled.crypto.shuffle import secret_order
from unpooled.crypto.strings import hash_strings
from unpooled.errors import DataError
from unpooled.jit import kernel
from unpooled.threads import side_by_side
from unpooled.wire.link import Link
from vertical.matching import cuckoo

ABSENT = -1
# Two codewords differ in under 32 columns, and so hide under 128 bits, with a chance of 2⁻⁷³.
CODE_BITS = 192
_CODE_WORDS = CODE_BITS // 64
_FALSE_MATCH_BITS = 40
GROUP_IDS = 1 << 17  # of the label holder's; smaller groups need more dummies, larger ones wait
MESSAGE_TAGS = 1 << 16
_CACHED_TAGS = 3000  # no power of two, or the blocks of a tag would evict each other


class Tags(Record):
    tags: Octets


class Tables(NamedTuple):
    """The label holder's ids in their bins. They serve for all partners."""

    rows: Ints  # (groups, tables, bins), or cuckoo.EMPTY
    hashes: Words  # by row: a codeword, then a word for each table


class Listing(NamedTuple):
    """A partner's list: group after group, each filled up with dummies and shuffled."""

    rows: Ints  # (groups, room); a dummy's is past the last row
    hashes: Words  # (groups, room, words)


def hash_ids(ids: pa.Array, key: bytes) -> Words:
    return hash_strings(ids, key, (_CODE_WORDS + cuckoo.TABLES) // 2)


def group_count(label_holder_ids: int) -> int:
    return -(-label_holder_ids // GROUP_IDS)


def room(ids: int, groups: int) -> int:
    """No group gets more, but for a chance of 2⁻⁵⁰ each (Bernstein's inequality)."""
    return min(ids, math.ceil(ids / groups + 8.4 * math.sqrt(ids / groups) + 24))


def make_tables(ids: pa.Array, key: bytes) -> Tables:
    # 2. Give each id one of its three bins in its group.
    hashes, groups = hash_ids(ids, key), group_count(len(ids))
    size, group = cuckoo.table_size(room(len(ids), groups)), _group_of(hashes, groups)
    rows = np.empty((groups, cuckoo.TABLES, size), np.int64)
    members = np.split(group.argsort(kind="stable"), np.bincount(group, minlength=groups).cumsum())
    for tables, own in zip(rows, members, strict=False):
        bins = cuckoo.candidates(hashes.take(own, axis=0)[:, _CODE_WORDS:], size)
        np.append(own, cuckoo.EMPTY).take(cuckoo.place(bins, size), out=tables, mode="wrap")
    return Tables(rows, hashes)


def make_listing(ids: pa.Array, key: bytes, groups: int) -> Listing:
    # 2. The label holder has the key, so a group's true size would tell it of the other ids.
    hashes, places = hash_ids(ids, key), room(len(ids), groups)
    group = _group_of(hashes, groups)
    if (spare := places - np.bincount(group, minlength=groups)).min() < 0:
        raise DataError(cuckoo.NO_FIT)
    group = np.append(group, np.arange(groups, dtype=group.dtype).repeat(spare))
    rows = secret_order(len(group))
    rows = rows[group[rows].argsort(kind="stable")]
    hashes = hashes.take(rows, axis=0, mode="clip")
    noise = secrets.token_bytes(8 * hashes.shape[1] * spare.sum())
    hashes[rows >= len(ids)] = np.frombuffer(noise, np.uint64).reshape(-1, hashes.shape[1])
    return Listing(rows.reshape(groups, places), hashes.reshape(groups, places, hashes.shape[1]))


def find(link: Link, making: Future[Tables], partner_ids: int) -> Ints:
    """For each of the label holder's rows, its position in the partner's list, or ABSENT."""
    seeds = ot.Sender(link).offer(extension.DEPTH * CODE_BITS).block(0)
    receiver = extension.Receiver(link, seeds)
    (rows, hashes), own_tags = making.result(), SimpleQueue[Words]()
    positions, places = np.full(len(hashes), ABSENT), room(partner_ids, len(rows))
    width, tables = tag_bytes(len(hashes), places), rows.reshape(-1, rows.shape[2])

    def ask() -> None:
        # 3. Get the tag of the id in each bin, and of no other.
        for number, table in enumerate(tables):
            own_tags.put(_own_tags(receiver, number, table, hashes))

    def look() -> None:
        # 5. Look for those among the partner's, which it sends only once it has been asked.
        theirs = np.zeros((places, BLOCK_BYTES), np.uint8)
        for number, table in enumerate(tables):
            for first in range(0, places, MESSAGE_TAGS):
                part = theirs[first : first + MESSAGE_TAGS, :width]
                part.view(f"V{width}")[:] = link.recv(Tags, tags=part.shape).tags.view(f"V{width}")
            own, start = own_tags.get(), number // cuckoo.TABLES * places
            own &= np.frombuffer((b"\xff" * width).ljust(BLOCK_BYTES, b"\0"), np.uint64)
            slots = np.full(1 << (3 * len(own)).bit_length(), ABSENT, np.int32)
            _match(
                own, theirs.view(np.uint64), start, slots, table[table != cuckoo.EMPTY], positions
            )

    side_by_side(lambda work: work(), [ask, look])
    return positions


def answer(link: Link, making: Future[Listing], label_holder_ids: int) -> None:
    """The partner's side."""
    choices = extension.random_choices(CODE_BITS)
    sender = extension.Sender(link, choices, ot.Receiver(link).choose(choices).block(0))
    groups = making.result().hashes
    size = cuckoo.table_size(room(label_holder_ids, len(groups)))
    width = tag_bytes(label_holder_ids, groups.shape[1])
    for number, (hashes, table) in enumerate(itertools.product(groups, range(cuckoo.TABLES))):
        # 3. Get a key for each bin, which gives the tag of any id there.
        keys = sender.extend(size // 64)
        # 4. Send the tag that each of the group's ids has in its bin of this table.
        for first in range(0, len(hashes), MESSAGE_TAGS):
            part = hashes[first : first + MESSAGE_TAGS]
            bins = cuckoo.candidates(part[:, _CODE_WORDS + table], size)
            tags = _tags(sender.aes, keys, sender.delta, number, bins, part)
            link.send(Tags(tags=tags.view(np.uint8)[:, :width]))


def tag_bytes(ids: int, tags: int) -> int:
    """Each of the label holder's ids is compared with so many tags, in the table where it lies."""
    return -(-(_FALSE_MATCH_BITS + (ids * tags).bit_length()) // 8)


def _group_of(hashes: Words, groups: int) -> NDArray[np.uint16]:
    """From a word's top half. Its remainder, which picks a bin, stays as good as uniform."""
    return ((hashes[:, -1] >> np.uint64(32)) * np.uint64(groups) >> np.uint64(32)).astype(np.uint16)


def _own_tags(receiver: extension.Receiver, number: int, table: Ints, by_row: Words) -> Words:
    """The tags of one table's filled bins. An empty bin's codeword is zero."""
    bins = np.flatnonzero(table != cuckoo.EMPTY)
    hashes = by_row.take(table[bins], axis=0)
    codes = np.zeros((len(table), _CODE_WORDS), np.uint64)
    codes[bins] = hashes[:, :_CODE_WORDS]
    columns = np.empty((CODE_BITS, len(table) // 64), np.uint64)
    bits.transpose(codes, columns)
    keys = receiver.extend(columns)
    return _tags(receiver.aes, keys, np.zeros_like(keys[0]), number, bins, hashes)


def _tags(aes: Aes, keys: Words, delta: Words, table: int, bins: Ints, hashes: Words) -> Words:
    """Hash key ⊕ (codeword AND Δ), block after block, with the table and the bin as the tweak.

    Tables are numbered through all groups.
    """
    tags = np.zeros((len(bins), 2), np.uint64)
    for first in range(0, len(bins), _CACHED_TAGS):
        part = slice(first, first + _CACHED_TAGS)
        state = tags[part]
        tweaks = np.full(state.shape, table, np.uint64)
        tweaks[:, 1] = bins[part]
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
def _match(
    own: Words, theirs: Words, start: int, slots: NDArray[np.int32], rows: Ints, out: Ints
) -> None:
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
                out[rows[i]] = start + position
            slot = (slot + 1) & last
