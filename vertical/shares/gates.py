"""Public functions of a few bits from each party. A chain of them takes one flight each.

One party sends the function's table for its own bits, masked, and the other picks the entry at
its bits, by a 1-of-N transfer (Naor and Pinkas, 1999). The sender has drawn its share of the result
itself, so it picks at the next gate without waiting.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from unpooled.arrays import Flags, Ints, Octets, Words
from unpooled.crypto.ot import KEY_BITS
from unpooled.jit import kernel
from vertical.shares.lookup import xor_runs
from vertical.shares.pair import Pair, bits_of, random_share

Function = Callable[[Ints, Ints], Ints | Flags]  # of both parties' numbers, in either order

_MOST_INPUTS = 7  # a table has as many bits as a key


def gate(pair: Pair, function: Function, own: Octets, inputs: int, outputs: int) -> Octets:
    """XOR shares of the function's 1 or 2 bits. Each party's numbers are below 2^inputs."""
    tables, places = _tables(function, inputs, outputs)
    numbers, size, low = own.ravel(), -(-(outputs << inputs) // 8), (1 << outputs) - 1
    if pair.ahead:
        with pair.choosing(bits_of(numbers, inputs), len(numbers) * size) as keys:
            pads = xor_runs(keys, inputs).view(np.uint8)
            _, masked = pair.receive((len(numbers), size), np.uint8)
        rows, at = np.arange(len(numbers)), numbers * np.uint8(outputs)
        octets = pads.take(rows * pads.shape[1] + (at >> 3)) ^ masked.take(rows * size + (at >> 3))
        return np.asarray(octets >> (at & 7) & low).reshape(own.shape)
    shares = random_share(numbers.shape, np.uint8) & np.uint8(low)
    spread = shares * np.uint64((2**64 - 1) // low)  # over every entry
    keys_and_flips = pair.offer(len(numbers) * inputs, len(numbers) * size)
    masked = _mask(tables, numbers, spread, *keys_and_flips, places)
    pair.send(masked.view(np.uint8)[:, :size])
    return shares.reshape(own.shape)


def all_of(pair: Pair, bits: Flags) -> Flags:
    """The AND along the last axis. One flight for up to 7 bits, and two for up to 49."""
    while (count := bits.shape[-1]) > 1:
        gates = -(-count // _MOST_INPUTS)
        inputs = -(-count // gates)
        # A bit that comes twice changes nothing.
        filled = bits[..., np.arange(gates * inputs) % count].reshape(
            *bits.shape[:-1], gates, inputs
        )
        unset = np.packbits(filled ^ pair.first, axis=-1, bitorder="little")[..., 0]
        bits = gate(pair, np.equal, unset, inputs, 1).view(np.bool_)
    return bits[..., 0]


@cache
def _tables(function: Function, inputs: int, outputs: int) -> tuple[Words, Words]:
    """A table for each of the sender's numbers, and for each input the entries that have it set.

    A short table repeats, so that no bit of it shows the sender's share.
    """
    if outputs << inputs > KEY_BITS:
        raise ValueError("a gate's table must fit in a key")
    entry, output = np.divmod(np.arange(KEY_BITS), outputs)
    entry %= 1 << inputs
    values = function(np.arange(1 << inputs)[:, None], entry) >> output
    places = entry >> np.arange(inputs)[:, None]
    tables, masks = (np.packbits(x & 1, axis=1, bitorder="little") for x in (values, places))
    return tables.view(np.uint64), masks.view(np.uint64)


@kernel
def _mask(
    tables: Words,
    numbers: Octets,
    shares: Words,
    key_0: Words,
    key_1: Words,
    flips: Flags,
    places: Words,
) -> Words:
    """An entry's pad is the XOR of its own bits in each of the keys that its place chooses."""
    masked = np.empty((len(numbers), 2), np.uint64)
    for row in range(len(numbers)):
        low, high = tables[numbers[row], 0] ^ shares[row], tables[numbers[row], 1] ^ shares[row]
        for bit in range(len(places)):
            at = np.uint64(row * len(places) + bit)
            flip = np.uint64(0) - np.uint64(flips[at])
            low ^= key_0[at, 0] ^ (key_0[at, 0] ^ key_1[at, 0]) & (places[bit, 0] ^ flip)
            high ^= key_0[at, 1] ^ (key_0[at, 1] ^ key_1[at, 1]) & (places[bit, 1] ^ flip)
        masked[row, 0], masked[row, 1] = low, high
    return masked
