"""Shares of the products of one silo's vectors with another's columns, where both are known now.

The vectors need no pads, so their slots are only as wide as a product. The steps are those of
"Products of two tables" in docs/protocols/private-sums.md.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Ints, Record, Words
from unpooled.cluster import workers
from unpooled.crypto.encrypted_columns import UNIT_BITS, EncryptedColumns, reach
from unpooled.crypto.paillier import Ciphertexts, Encryptor, PrivateKey, Slots
from unpooled.crypto.spread import SpreadColumns, SpreadEncryptor
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link, send_to_all
from vertical.private_sums import SumsOffer, offered_key

_BLOCK_ROWS = 4096
_SPARE_BITS = 52  # so that a mask is 2⁵¹ times all the slots under it


class EncryptedVectors(Record):
    block: Ciphertexts


class MaskedProducts(Record):
    products: Ciphertexts  # by batch and column


class Layout(NamedTuple):
    """Vectors and columns have a mean of about 0, and a root mean square of up to their unit."""

    rows: int
    vector_bits: int  # of a vector's unit
    digits: int  # of a column's numbers, in base 2⁹, each on the grid
    loose: int = 0  # in each column, the numbers that need not be

    @property
    def unit(self) -> int:
        """The product of a column with itself."""
        return self.rows << self.vector_bits + self.digits * UNIT_BITS

    @property
    def bits(self) -> int:
        """Of a signed product, which is at most `unit` but for rounding. Shares count mod these."""
        return math.ceil(math.log2(1.02 * self.unit)) + 1

    @property
    def vector_reach(self) -> int:
        return reach(self.rows) << self.vector_bits - UNIT_BITS

    def slots(self, key_bits: int) -> Slots:
        return Slots(key_bits, self.bits, _SPARE_BITS)

    def multiplications(self, key_bits: int, vectors: int, columns: int) -> int:
        return -(-vectors // self.slots(key_bits).count) * self.digits * columns * self.rows


def of_vectors(
    links: Sequence[Link], layout: Layout, vectors: Ints, columns: Sequence[int], key_bits: int
) -> list[Words]:
    """By peer, this side's (vectors, columns) share. The two shares may be a few units off."""
    key, slots, rows = PrivateKey(key_bits), layout.slots(key_bits), layout.rows
    for link, count in zip(links, columns, strict=True):  # 1.
        link.send(SumsOffer(key=key.public, rows=rows, cells=count, vectors=len(vectors)))
    batches = np.split(vectors, range(slots.count, len(vectors), slots.count))
    due = len(batches) * rows
    encryptor = SpreadEncryptor(key.public, due) if workers() else Encryptor(key, due)
    for batch in batches:  # 2.
        for block in np.split(batch.T, range(_BLOCK_ROWS, rows, _BLOCK_ROWS)):
            words = np.pad(block, [(0, 0), (0, slots.count - len(batch))]) + layout.vector_reach
            encrypted = encryptor.encrypt(slots.pack(words.view(np.uint64)))
            send_to_all(links, EncryptedVectors(block=encrypted))
    shift = sum(reach(rows) << digit * UNIT_BITS for digit in range(layout.digits))
    shifted, shares = (shift * vectors.sum(axis=1, keepdims=True)).view(np.uint64), []
    for link, count in zip(links, columns, strict=True):  # 4.
        products = link.recv(MaskedProducts).products
        if products.shape != (len(batches) * count,):
            raise malformed(link.peer, MaskedProducts, "it has the wrong number of columns")
        shares.append(_by_vector(slots, key.decrypt(products), count)[: len(vectors)] - shifted)
    return shares


def of_columns(
    link: Link,
    layout: Layout,
    digits: Ints,
    vectors: int,
    min_key_bits: int,
    multiplied: Callable[[int], None],
) -> Words:
    """This side's share. `digits` has all columns' highest digits, then all their next ones."""
    rows, count = layout.rows, len(digits) // layout.digits
    key = offered_key(link, rows, count, vectors, min_key_bits)  # 1.
    sums = (SpreadColumns if workers() else EncryptedColumns)(key, digits, layout.loose)
    slots, totals = layout.slots(key.bits), []
    for _ in range(0, vectors, slots.count):
        for start in range(0, rows, _BLOCK_ROWS):
            block = link.recv(EncryptedVectors).block
            if block.shape != (min(_BLOCK_ROWS, rows - start),):
                raise malformed(link.peer, EncryptedVectors, "it has the wrong number of rows")
            sums.add(start, block, multiplied)
        totals.append(np.split(sums.take_totals().digits, layout.digits))
    total, *lower = (Ciphertexts(key_id=key.id, digits=d) for d in np.concatenate(totals, axis=1))
    for digit in lower:  # 3.
        for _ in range(UNIT_BITS):
            total = key.add([total, total])
        total = key.add([total, digit])
    places = 1 << UNIT_BITS * np.arange(layout.digits)[::-1]
    weights = places @ (digits.sum(axis=1) + reach(rows) * rows).reshape(-1, count)
    # These take the vectors' shift off, and keep the whole plaintext above zero.
    levels = [(1 << slots.bits) - layout.vector_reach * weight for weight in weights.tolist()]
    masks = slots.masks(len(totals) * count)
    plain = slots.add_to_each(masks, levels * len(totals), key.modulus)
    added = Encryptor(key, len(plain), blinding=True).encrypt(plain)
    link.send(MaskedProducts(products=key.add([total, added])))
    return -_by_vector(slots, masks, count)[:vectors]


def _by_vector(slots: Slots, plaintexts: Words, columns: int) -> Words:
    by_batch = slots.unpack(plaintexts).reshape(-1, columns, slots.count)
    return by_batch.transpose(0, 2, 1).reshape(-1, columns)
