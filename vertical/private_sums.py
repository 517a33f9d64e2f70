"""Private sums: shares of the sums of one party's vectors over another party's bins or columns.

Vectors travel under one-time pads, and the pads under Paillier, as in SecureML (Mohassel and Zhang,
2017) and Delphi (Mishra et al., 2020). The steps are those of docs/protocols/private-sums.md.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Ints, Octets, Record, Words
from unpooled.cluster import workers
from unpooled.crypto import ot
from unpooled.crypto.encrypted_bins import EncryptedBins
from unpooled.crypto.encrypted_columns import UNIT_BITS, EncryptedColumns, reach
from unpooled.crypto.paillier import (
    Ciphertexts,
    Encryptor,
    PrivateKey,
    PublicKey,
    Slots,
    random_words,
)
from unpooled.crypto.spread import SpreadBins, SpreadColumns, SpreadEncryptor
from unpooled.errors import DataError, PolicyError
from unpooled.learning.histograms import run_sums
from unpooled.threads import in_background, side_by_side
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link
from vertical.batches import Batches

MAX_ROWS = 1 << 24
MAX_CELLS = 1 << 21
_HIDING_BITS = 44  # by which a mask is longer than all the slots under it
_BLOCK_ROWS, _PACED_ROWS = 4096, 512
_LANE, _CARRY_LANE = "pads", "carries"


class SumsOffer(Record):
    key: PublicKey
    rows: int
    cells: int
    vectors: int


class EncryptedPads(Record):
    """A block of rows of one batch. None ends the lane."""

    pads: Ciphertexts | None


class MaskedSums(Record):
    """One batch's sums, by cell. None ends the lane."""

    sums: Ciphertexts | None


class PaddedVectors(Record):
    words: Words
    carries: Words  # by vector and cell: the second half of an oblivious transfer


class _Table(NamedTuple):
    """The fixed table X, as its holder uses it."""

    rows: int
    cells: int
    sums: Callable[[Words], Words]  # Xᵀv, from (k, rows) to (k, cells)
    encrypted: Callable[[PublicKey], EncryptedBins | EncryptedColumns | SpreadBins | SpreadColumns]
    weights: Ints  # by cell: the total by which X multiplies the pads under encryption
    columns: bool


@contextmanager
def vector_holder(
    links: Sequence[Link],
    *,
    rows: int,
    cells: Sequence[int],
    vectors: int,
    key_bits: int = 2048,
    columns: bool = False,
    paced: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator["VectorHolder"]:
    """The side with up to `vectors` vectors of `rows` words.

    `cells` has each partner's number of bins or, where the partners hold `columns`, of those.
    If `paced`, pads that are not yet awaited leave only at `batches.allow`, and delay no message.
    `progress` is told how many blocks of a batch have left, of how many.
    """
    _check_size(rows, max(cells))
    key = PrivateKey(key_bits)
    lanes = [link.lane(_LANE) for link in links]
    for lane, count in zip(lanes, cells, strict=True):  # 1.
        lane.send(SumsOffer(key=key.public, rows=rows, cells=count, vectors=vectors))
    holder = VectorHolder(links, key, rows, cells, vectors, columns)
    with holder.batches.made_by(partial(holder.send_pads, paced, progress), holder.collect_sums):
        yield holder


def bin_holder(
    link: Link,
    bins: Octets,
    bin_counts: Ints,
    *,
    vectors: int,
    runs: Ints | None = None,
    min_key_bits: int = 2048,
) -> AbstractContextManager["BinHolder"]:
    """The side with `bins`, (rows, columns). Each column's bins are below its `bin_counts`.

    With `runs`, the sums are those of `run_sums`. The peer takes each run for a cell, and cannot
    tell how it is made up.
    """
    _check_size(len(bins), int(bin_counts.sum()))
    if (bins.max(axis=0) >= bin_counts).any():
        raise ValueError("a bin is not below its column's count")
    if runs is None:
        runs = np.arange(bin_counts.sum())[:, None] + np.arange(2)
    sums = partial(run_sums, bins, bin_counts, runs)
    table = _Table(
        len(bins),
        len(runs),
        sums,
        lambda key: (
            SpreadBins(key, bins, bin_counts, runs, _BLOCK_ROWS)
            if workers()
            else EncryptedBins(key, bins, bin_counts, runs)
        ),
        sums(np.ones((1, len(bins)), np.uint64))[0].view(np.int64),
        columns=False,
    )
    return _table_holder(link, table, vectors, min_key_bits)


def column_holder(
    link: Link, columns: Ints, *, vectors: int, min_key_bits: int = 2048
) -> AbstractContextManager["BinHolder"]:
    """The side with `columns`, (columns, rows), of numbers from `encrypted_columns.on_grid`."""
    cells, rows = columns.shape
    _check_size(rows, cells)
    if any(np.linalg.norm(column) > (2 << UNIT_BITS) * math.sqrt(rows) for column in columns):
        raise ValueError("a column is too large for the masks to hide")
    table = _Table(
        rows,
        cells,
        lambda words: np.einsum("kr,cr->kc", words, columns.view(np.uint64)),
        lambda key: (SpreadColumns if workers() else EncryptedColumns)(key, columns),
        columns.sum(axis=1) + reach(rows) * rows,
        columns=True,
    )
    return _table_holder(link, table, vectors, min_key_bits)


@contextmanager
def _table_holder(
    link: Link, table: _Table, vectors: int, min_key_bits: int
) -> Iterator["BinHolder"]:
    key = offered_key(link.lane(_LANE), table.rows, table.cells, vectors, min_key_bits)  # 1.
    holder = BinHolder(link, key, table, vectors)
    with holder.batches.made_by(holder.sum_pads):
        yield holder
        holder.end_lane()


def offered_key(link: Link, rows: int, cells: int, vectors: int, min_key_bits: int) -> PublicKey:
    offer = link.recv(SumsOffer)
    if offer.key.bits < min_key_bits:
        raise PolicyError(
            f"{link.peer} offers a {offer.key.bits}-bit Paillier key, but the policy asks for "
            f"{min_key_bits} bits. Run the job with a longer key."
        )
    if (offer.rows, offer.cells, offer.vectors) != (rows, cells, vectors):
        raise malformed(link.peer, SumsOffer, "its sizes are not this job's")
    return offer.key


class VectorHolder:
    def __init__(
        self,
        links: Sequence[Link],
        key: PrivateKey,
        rows: int,
        cells: Sequence[int],
        vectors: int,
        columns: bool,
    ) -> None:
        self._slots = _slots(key.public.bits, rows, columns)
        self.batches = Batches(vectors, self._slots.count, ahead=not columns)
        self._shift = np.uint64(reach(rows) * columns)  # under encryption, no number is negative
        self._links, self._key, self._rows, self._cells = links, key, rows, cells
        self._lanes = [link.lane(_LANE) for link in links]
        self._sent_pads: SimpleQueue[Words] = SimpleQueue()

    def shares(self, words: Words) -> list[Words]:
        """By partner, this side's (k, cells) share of the sums of `words`, (k, rows)."""
        if words.dtype != np.uint64 or words.shape[1:] != (self._rows,):
            raise ValueError("expected one uint64 for each vector and row")
        shares = [np.empty((len(words), count), np.uint64) for count in self._cells]
        for vectors, (pads, *masked_sums) in self.batches.spend(len(words)):
            padded = words[vectors] - pads  # 5.
            shifted = self._shift * pads.sum(axis=1, keepdims=True)
            for link, share, sums in zip(self._links, shares, masked_sums, strict=True):
                link.send(PaddedVectors(words=padded, carries=sums[:, 1]))
                share[vectors] = sums[:, 0] - shifted
        return shares

    def send_pads(self, paced: bool, progress: Callable[[int, int], None]) -> None:
        step = _PACED_ROWS if paced else _BLOCK_ROWS
        batches, slots = self.batches, self._slots
        key, count = self._key, batches.likely * self._rows
        encryptor = SpreadEncryptor(key.public, count) if workers() else Encryptor(key, count)
        for _ in range(batches.count):
            if not batches.wait_for_room():
                break
            pads = random_words(slots.count, self._rows)
            self._sent_pads.put(pads)
            for start in range(0, self._rows, _BLOCK_ROWS):
                if batches.stopping:
                    break
                block = encryptor.encrypt(slots.pack(pads[:, start : start + _BLOCK_ROWS].T))  # 2.
                for first in range(0, len(block.digits), step):
                    if paced:
                        batches.wait_for_turn()
                    piece = block.model_copy(update={"digits": block.digits[first : first + step]})
                    for lane in self._lanes:
                        lane.send(EncryptedPads(pads=piece))
                progress(start // _BLOCK_ROWS + 1, -(-self._rows // _BLOCK_ROWS))
        if not batches.abandoned:
            for lane in self._lanes:
                lane.send(EncryptedPads(pads=None))

    def collect_sums(self) -> None:
        senders = side_by_side(lambda link: ot.Sender(link.lane(_CARRY_LANE)), self._links)
        live = list(zip(self._lanes, senders, self._cells, strict=True))
        while live:
            replies = [self._receive_sums(*partner) for partner in live]
            sums = [reply for reply in replies if reply is not None]
            if len(sums) < len(self._lanes):  # A partner is done, so no later batch is of use.
                self.batches.stop()
                live = [partner for partner, reply in zip(live, replies, strict=True) if reply]
            elif self._sent_pads.empty():
                raise malformed(self._lanes[0].peer, MaskedSums, "it answers no pads")
            elif not self.batches.stopping:
                self.batches.put([self._sent_pads.get(), *(self._share(*each) for each in sums)])
        self.batches.close()

    def _receive_sums(
        self, lane: Link, sender: ot.Sender, cells: int
    ) -> tuple[Ciphertexts, ot.Keys] | None:
        if (sums := lane.recv(MaskedSums).sums) is None:
            return None
        if sums.shape != (cells,):
            raise malformed(lane.peer, MaskedSums, "it has the wrong number of cells")
        return sums, sender.offer(self._slots.count * cells)

    def _share(self, sums: Ciphertexts, keys: ot.Keys) -> Words:
        """4. (slots, 2, cells): this side's share, and what gives the peer its share of a carry.

        A slot took a carry if the one below has its top bit set in the mask, and clear here.
        """
        slots, masked = self._slots, self._key.decrypt(sums)
        key_0, key_1 = keys.block(0)[..., 0].reshape(2, slots.count, -1)
        carries = key_0 - key_1 + ~slots.bits_below(masked).T
        return np.stack([slots.unpack(masked).T + key_0, carries], axis=1)


class BinHolder:
    def __init__(self, link: Link, key: PublicKey, table: _Table, vectors: int) -> None:
        self._slots = _slots(key.bits, table.rows, table.columns)
        self.batches = Batches(vectors, self._slots.count, ahead=not table.columns)
        self._link, self._key, self._table = link, key, table
        self._lane, self._cells = link.lane(_LANE), table.cells
        self._sending, self._ended = threading.Lock(), False

    def shares(self, count: int) -> Words:
        """This side's (count, cells) share of the sums of the peer's next `count` vectors."""
        share = np.empty((count, self._cells), np.uint64)
        for vectors, (masks, tops) in self.batches.spend(count):
            shapes = {"words": (len(masks), self._table.rows), "carries": masks.shape}
            padded = self._link.recv(PaddedVectors, **shapes)
            share[vectors] = self._table.sums(padded.words) - masks - tops * padded.carries  # 6.
        return share

    def sum_pads(self) -> None:
        batches, slots, rows = self.batches, self._slots, self._table.rows
        # Pads travel only while they are read, so they must not wait for these two.
        receiver = in_background(partial(ot.Receiver, self._link.lane(_CARRY_LANE)))
        blinder = in_background(
            partial(Encryptor, self._key, batches.likely * self._cells, blinding=True)
        )
        sums = self._table.encrypted(self._key)
        # What brings a cell's sum of pads to the middle of a slot's lower half.
        levels = [(1 << slots.bits - 2) - (total << 63) for total in self._table.weights.tolist()]
        summed, pieces = 0, []
        while (block := self._lane.recv(EncryptedPads).pads) is not None:
            batch, start = divmod(summed, rows)
            size = min(_BLOCK_ROWS, rows - start)
            pieces.append(self._key.own(block))
            missing = size - sum(map(len, pieces))
            if batch == batches.count or missing < 0 or not len(block.digits):
                raise malformed(self._link.peer, EncryptedPads, "it has the wrong number of rows")
            if missing:
                continue
            block, pieces = block.model_copy(update={"digits": np.concatenate(pieces)}), []
            summed += size
            if batches.stopping:
                continue
            sums.add(start, block)
            if start + size == rows:  # 3.
                masks = slots.masks(self._cells)
                plain = slots.add_to_each(masks, levels, self._key.modulus)
                added = blinder.result().encrypt(plain)
                chooser = receiver.result()  # If it failed, the peer would never read the reply.
                if self._reply(self._key.add([sums.take_totals(), added])):
                    tops = slots.bits_below(masks).T
                    keys = chooser.choose(tops).block(0)[0, :, 0].reshape(tops.shape)
                    levelled = slots.unpack(masks).T - (self._table.weights.view(np.uint64) << 63)
                    batches.put([levelled + keys, tops.astype(np.uint64)])
        receiver.result()
        batches.close()
        self.end_lane()

    def end_lane(self) -> None:
        self._reply(None)

    def _reply(self, sums: Ciphertexts | None) -> bool:
        with self._sending:
            if due := not self._ended and not self.batches.abandoned:
                self._ended = sums is None
                self._lane.send(MaskedSums(sums=sums))
            return due


def _slots(key_bits: int, rows: int, columns: bool) -> Slots:
    """By Hoeffding, a sum of pads strays 5 × 2⁶⁴ × its weights' norm with a chance under 2⁻⁷¹."""
    norm = math.sqrt(rows) * ((2 << UNIT_BITS) + reach(rows) if columns else 1)
    return Slots(key_bits, 64 + math.ceil(math.log2(5 * norm)) + 2, _HIDING_BITS + 1)


def _check_size(rows: int, cells: int) -> None:
    if not (0 < rows <= MAX_ROWS and 0 < cells <= MAX_CELLS):
        raise DataError(
            f"Private sums take 1 to {MAX_ROWS:,} rows and 1 to {MAX_CELLS:,} bins a partner, "
            f"not {rows:,} and {cells:,}. Change the rows, the columns or max_bin."
        )
