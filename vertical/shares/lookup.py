"""The entry at a shared index of a table that one party holds. One or two flights.

The holder rotates the table by its share of the index and masks it, and the other picks the
entry at its own share, by a 1-of-N transfer made of log₂ N transfers (Naor and Pinkas, 1999).
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from unpooled.arrays import Flags, Octets, Words
from unpooled.jit import kernel
from vertical.shares.pair import Pair, Share, bits_of, random_share

Tables = Callable[[slice], Share]  # for these rows, a table each (rows, 2^bits), or one for all

_BLOCK_ENTRIES = 1 << 16


def lookup(pair: Pair, index: Share, bits: int, tables: Tables | None, dtype: DTypeLike) -> Share:
    """Shares of table[index mod 2^bits], for each of (rows,) indices.

    Only the first party needs `tables`. Each row costs 2^bits entries of `dtype` on the wire.
    """
    return _lookup(pair, index, bits, tables if pair.first else None, dtype, xor=False)


def lookup_bits(pair: Pair, index: Share, bits: int, table: Octets) -> Flags:
    """(rows, 8): shares of the bits of a public table[index mod 2^bits], the lowest first."""
    tables = None if pair.ahead else lambda _: table
    return bits_of(_lookup(pair, index, bits, tables, np.uint8, xor=True), 8)


def _lookup(
    pair: Pair, index: Share, bits: int, tables: Tables | None, dtype: DTypeLike, xor: bool
) -> Share:
    size = 1 << bits
    index = index.astype(np.uint64) & np.uint64(size - 1)
    table_bytes = len(index) * size * np.dtype(dtype).itemsize
    if tables is None:
        with pair.choosing(bits_of(index, bits), table_bytes) as keys:
            pads = pair.hash_chosen(xor_runs(keys, bits), index, size)[:, 0].astype(dtype)
            for rows in _blocks(len(index), size):
                places = index[rows]
                _, masked = pair.receive((len(places), size), dtype)
                pads[rows] ^= masked[np.arange(len(places)), places]
        return pads

    shares = random_share(index.shape, dtype)
    key_0, key_1, flips = pair.offer(len(index) * bits, table_bytes)
    for rows in _blocks(len(index), size):
        spent = slice(rows.start * bits, rows.stop * bits)
        pads = pair.hash_offered(_entry_keys(key_0[spent], key_1[spent], flips[spent], bits))
        table = np.require(tables(rows), np.uint64, ["C", "W"]).reshape(-1, size)
        if len(table) not in (1, len(index[rows])):
            raise ValueError("expected one table, or one for each row")
        masked = _mask(table, index[rows], shares[rows].astype(np.uint64), pads, xor)
        pair.send(masked.astype(dtype, copy=False))
    return shares


def _blocks(rows: int, size: int) -> Iterator[slice]:
    step = max(1, _BLOCK_ENTRIES // size)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


@kernel
def xor_runs(keys: Words, length: int) -> Words:
    """The XOR of each run of `length` keys."""
    runs = np.empty((len(keys) // length, 2), np.uint64)
    for run in range(len(runs)):
        low = high = np.uint64(0)
        for key in range(run * length, (run + 1) * length):
            low ^= keys[key, 0]
            high ^= keys[key, 1]
        runs[run, 0], runs[run, 1] = low, high
    return runs


@kernel
def _entry_keys(key_0: Words, key_1: Words, flips: Flags, bits: int) -> Words:
    """For each row and entry, the XOR of the keys that the bits of the entry's place choose."""
    keys = np.empty((len(flips) // bits << bits, 2), np.uint64)
    at = np.uint64
    for row in range(len(flips) // bits):
        first = row << bits
        low = high = np.uint64(0)
        for transfer in range(row * bits, (row + 1) * bits):
            zero = key_1 if flips[transfer] else key_0
            low ^= zero[transfer, 0]
            high ^= zero[transfer, 1]
        keys[first, 0], keys[first, 1] = low, high
        for bit in range(bits):
            low = key_0[row * bits + bit, 0] ^ key_1[row * bits + bit, 0]
            high = key_0[row * bits + bit, 1] ^ key_1[row * bits + bit, 1]
            for entry in range(first, first + (1 << bit)):
                keys[at(entry + (1 << bit)), 0] = keys[at(entry), 0] ^ low
                keys[at(entry + (1 << bit)), 1] = keys[at(entry), 1] ^ high
    return keys


@kernel
def _mask(tables: Words, index: Words, shares: Words, pads: Words, xor: bool) -> Words:
    size, at = tables.shape[1], np.uint64
    masked = np.empty((len(index), size), np.uint64)
    for row in range(len(index)):
        table, share = tables[min(row, len(tables) - 1)], shares[row]
        for place in range(size):
            entry = table[(index[row] + at(place)) & at(size - 1)]
            other = entry ^ share if xor else entry - share
            masked[row, at(place)] = other ^ pads[at(row * size + place), 0]
    return masked
