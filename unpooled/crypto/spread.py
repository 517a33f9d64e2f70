"""Paillier's bulk work, shared among the workers of the silo's cluster.

Each worker runs the one-machine class on its share. A private key is never sent to any.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from operator import methodcaller

import numpy as np

from unpooled.arrays import Ints, Octets, Words
from unpooled.cluster import settle, workers
from unpooled.crypto.encrypted_bins import EncryptedBins
from unpooled.crypto.encrypted_columns import EncryptedColumns
from unpooled.crypto.lanes import LANES
from unpooled.crypto.paillier import Ciphertexts, Encryptor, PublicKey
from unpooled.threads import in_background, side_by_side


class SpreadEncryptor:
    """An Encryptor that cuts each call's plaintexts among the workers."""

    def __init__(self, key: PublicKey, count: int) -> None:
        self._parts = settle([partial(Encryptor, key, count // workers())] * workers())

    def encrypt(self, plaintexts: Words) -> Ciphertexts:
        shares = np.array_split(plaintexts, len(self._parts))
        calls = [methodcaller("encrypt", share) for share in shares]
        return _joined(
            side_by_side(lambda at: self._parts[at].run(calls[at]), range(len(self._parts)))
        )


class SpreadBins:
    """EncryptedBins whose workers take the blocks of rows in turn."""

    def __init__(
        self, key: PublicKey, bins: Octets, bin_counts: Ints, runs: Ints, block_rows: int
    ) -> None:
        self._key, self._block_rows = key, block_rows
        owners = np.arange(len(bins)) // block_rows % workers()
        self._parts = settle(
            partial(EncryptedBins, key, bins[owners == owner], bin_counts, runs)
            for owner in range(owners.max() + 1)
        )
        self._adding: dict[int, Future[None]] = {}

    def add(self, first_row: int, ciphertexts: Ciphertexts) -> None:
        turn, owner = divmod(first_row // self._block_rows, len(self._parts))
        if owner in self._adding:
            self._adding[owner].result()
        call = methodcaller("add", turn * self._block_rows, ciphertexts)
        self._adding[owner] = in_background(partial(self._parts[owner].run, call))

    def take_totals(self) -> Ciphertexts:
        for adding in self._adding.values():
            adding.result()
        return self._key.add(
            side_by_side(lambda part: part.run(EncryptedBins.take_totals), self._parts)
        )


class SpreadColumns:
    """EncryptedColumns of which each worker has some columns."""

    def __init__(self, key: PublicKey, columns: Ints, loose: int = 0) -> None:
        shares = np.array_split(columns, min(workers(), -(-len(columns) // LANES)))
        self._parts = settle(partial(EncryptedColumns, key, share, loose) for share in shares)
        self._count = len(columns)

    def add(
        self, first_row: int, ciphertexts: Ciphertexts, done: Callable[[int], None] = lambda _: None
    ) -> None:
        call = methodcaller("add", first_row, ciphertexts)
        side_by_side(lambda part: part.run(call), self._parts)
        done(self._count * len(ciphertexts.digits))

    def take_totals(self) -> Ciphertexts:
        return _joined(
            side_by_side(lambda part: part.run(EncryptedColumns.take_totals), self._parts)
        )


def _joined(parts: list[Ciphertexts]) -> Ciphertexts:
    return Ciphertexts(key_id=parts[0].key_id, digits=np.concatenate([p.digits for p in parts]))
