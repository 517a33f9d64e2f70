"""The two holders of shares, and the oblivious transfers between them.

Transfers are made ahead of need, on random choices, and turned into the wanted ones by sending
the difference (Beaver, CRYPTO 1995). So both halves of a product cross the wire at the same time,
and a party that must wait for a round trip fills the wait with transfers.

The two run a flight apart. Whoever is ahead waits a round trip for the answer, and is then behind.
"""

import math
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from unpooled.arrays import Flags, Octets, Record, Words
from unpooled.crypto import ot
from unpooled.crypto.aes import BLOCK_BYTES, Aes
from unpooled.threads import in_background, side_by_side
from unpooled.wire.codec import CHUNK_BYTES
from unpooled.wire.link import Link

Share = NDArray[Any]  # unsigned integers, or flags

_FIRST_BLOCK, _BLOCK = 1 << 10, 1 << 16  # transfers made at a time: each block doubles the last
_BLOCKS_A_WAIT = 3  # under what 100 Mbit/s carry in 80 ms, so that no later message queues
_MOST_AHEAD = 1 << 22
_CACHED_BLOCKS = 1 << 13


class Masked(Record):
    """All that arithmetic on shares sends. To its receiver, every bit is uniform."""

    flips: Octets  # packed: where a wanted choice differs from the random one
    values: Octets
    blocks: int  # of transfers that the sender has made so far


class Pair:
    """One party's end, for one thread. Exactly one of the two is `first`."""

    def __init__(self, link: Link, first: bool) -> None:
        self.link, self.first = link, first
        link.chunk_bytes = CHUNK_BYTES // 4  # each flight waits for its last chunk twice
        self.when_idle: Callable[[], None] = lambda: None  # the link is free for a round trip
        self.ahead, self._their_blocks = not first, 0  # `ahead` follows from the calls alone
        lane = link.lane("transfers")
        if first:
            sender = ot.Sender(lane)
            receiver = ot.Receiver(lane, reverse=sender)
        else:
            receiver = ot.Receiver(lane)
            sender = ot.Sender(lane, reverse=receiver)

        def choose(count: int) -> list[Share]:
            choices = random_flags(count)
            return [choices, *receiver.choose(choices).block(0)]

        self._chosen = _Stock(choose)
        self._offered = _Stock(lambda count: list(sender.offer(count).block(0)))
        self._chosen_pads, self._offered_pads = _Pads(receiver.aes), _Pads(sender.aes)

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.uint64) -> Share:
        """A share of whole numbers or flags that the first party knows."""
        share = np.asarray(value).astype(dtype)
        return share if self.first else np.zeros_like(share)

    def cross(self, choices: Flags, values: Share, octets: int = 0) -> tuple[Share, Share]:
        """Shares of own choice × peer's values, and of peer's choice × own values. One flight.

        `choices` is (n,) and `values` is (m, k). The peer has m choices, and values (n, k).
        With `octets`, only so many bytes of each row of values travel, and come out right.
        """
        width, dtype = values.shape[1], values.dtype
        (random, key), (key_0, key_1) = self._transfers(len(choices), len(values))
        pad = self._chosen_pads.stretch([key], width, dtype)[0]
        pad_0, pad_1 = self._offered_pads.stretch([key_0, key_1], width, dtype)
        masked = np.add(values, pad_0, order="C")
        masked -= pad_1
        flips = choices ^ random
        size = width * dtype.itemsize
        sent = _resized(masked.view(np.uint8), octets or size)
        their_flips, got = self._exchange(flips, sent, len(values), (len(pad), octets or size))
        chosen = _resized(got, size).view(dtype)
        chosen *= random[:, None]
        chosen += pad  # their pad 0 + random × their values
        chosen *= signs(flips, dtype)[:, None]
        offered = pad_0 * signs(~their_flips, dtype)[:, None]
        offered += np.multiply(values, their_flips[:, None], out=masked)
        return chosen, offered

    def choose(self, choices: Flags) -> Words:
        """(choices, 2): of each two keys that the peer offers, the chosen one."""
        random, keys = self._chosen.take(choices.size)
        self.send(flips=choices.ravel() ^ random)
        self._fill_wait()
        self.ahead = False
        return keys

    def offer(self, count: int) -> tuple[Words, Words, Flags]:
        """Two keys for each transfer, and whether the second stands for a choice of 0."""
        key_0, key_1 = self._offered.take(count)
        if self.ahead:
            self._fill_wait()
        self.ahead = True
        return key_0, key_1, self.receive((0,), np.uint8, flips=count)[0]

    def hash_chosen(self, keys: Words, places: Words, among: int) -> Words:
        """What `hash_offered` gives at these places, one in every run of `among` keys."""
        return self._chosen_pads.hash_some(keys, places, among)

    def hash_offered(self, keys: Words) -> Words:
        return self._offered_pads.hash(keys)

    def send(self, values: Share | None = None, flips: Flags | None = None) -> None:
        self.link.send(self._masked(values, flips))

    def receive(
        self, shape: tuple[int, ...], dtype: DTypeLike, flips: int = 0
    ) -> tuple[Flags, Share]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        message = self.link.recv(Masked, flips=(-(-flips // 8),), values=(size,))
        self._their_blocks = message.blocks
        flags = np.unpackbits(message.flips, count=flips).view(np.bool_)
        return flags, message.values.view(dtype).reshape(shape)

    def _exchange(
        self, flips: Flags, values: Octets, their_flips: int, their_shape: tuple[int, ...]
    ) -> tuple[Flags, Share]:
        message, sending = self._masked(values, flips), None
        if values.nbytes + len(flips) < CHUNK_BYTES // 2:
            self.link.send(message)
        else:  # Two long sends would wait for each other.
            sending = in_background(lambda: self.link.send(message))
        if self.ahead:
            self._fill_wait()
        self.ahead = not self.ahead
        received = self.receive(their_shape, np.uint8, their_flips)
        if sending:
            sending.result()
        return received

    def _fill_wait(self) -> None:
        chosen, offered = self._chosen, self._offered
        short = min(_MOST_AHEAD, chosen.taken // 4) - chosen.held
        for _ in range(min(_BLOCKS_A_WAIT, short // _BLOCK)):
            chosen.add_block()
        if short < 2 * _BLOCK:
            self.when_idle()
        while offered.blocks < self._their_blocks and offered.held <= _MOST_AHEAD:
            offered.add_block()

    def _masked(self, values: Share | None, flips: Flags | None) -> Masked:
        nothing = np.empty(0, np.uint8)
        return Masked(
            flips=nothing if flips is None else np.packbits(flips),
            values=nothing if values is None else values.ravel().view(np.uint8),
            blocks=self._chosen.blocks,
        )

    def _transfers(self, chosen: int, offered: int) -> list[list[Share]]:
        wanted = [(self._chosen, chosen), (self._offered, offered)]
        if all(count > stock.held for stock, count in wanted):
            return side_by_side(lambda want: want[0].take(want[1]), wanted)
        return [stock.take(count) for stock, count in wanted]


class _Stock:
    """Hands out random transfers, once each, in the order in which both parties make them."""

    def __init__(self, make: Callable[[int], list[Share]]) -> None:
        self.blocks = self.held = self.taken = 0
        self._make, self._size = make, _FIRST_BLOCK
        self._spare = deque([make(0)])

    def add_block(self) -> None:
        self._spare.append(self._make(self._size))
        self.blocks, self.held = self.blocks + 1, self.held + self._size
        self._size = min(2 * self._size, _BLOCK)

    def take(self, count: int) -> list[Share]:
        self.taken += count
        if count <= len(self._spare[0][0]):
            return self._cut(count)
        taken = [np.empty((count, *array.shape[1:]), array.dtype) for array in self._spare[0]]
        done = 0
        while done < count:
            if not self.held:
                self.add_block()
            if not len(self._spare[0][0]):
                self._spare.popleft()
            part = self._cut(count - done)
            for whole, array in zip(taken, part, strict=True):
                whole[done : done + len(array)] = array
            done += len(part[0])
        return taken

    def _cut(self, most: int) -> list[Share]:
        part = [array[:most] for array in self._spare[0]]
        self._spare[0] = [array[most:] for array in self._spare[0]]
        self.held -= len(part[0])
        return part


class _Pads:
    """Hashes one direction's keys into pads, each under a tweak of its own."""

    def __init__(self, aes: Aes) -> None:
        self._aes, self._next = aes, 0

    def hash(self, keys: Words) -> Words:
        return self._hash(keys, self._numbers(len(keys)))

    def hash_some(self, keys: Words, places: Words, among: int) -> Words:
        return self._hash(keys, self._numbers(len(keys), among) + places)

    def stretch(self, keys: list[Words], width: int, dtype: np.dtype[Any]) -> list[Share]:
        """For each array of n keys, (n, width) pads."""
        count, blocks = len(keys[0]), -(-width * dtype.itemsize // BLOCK_BYTES)
        if blocks > 1:
            numbers = self._numbers(count * blocks)
            keys = [self._hash(side.repeat(blocks, axis=0), numbers) for side in keys]
        return [side.reshape(count, 2 * blocks).view(dtype)[:, :width] for side in keys]

    def _numbers(self, count: int, step: int = 1) -> Words:
        first, self._next = self._next, self._next + count * step
        return np.arange(first, self._next, step, dtype=np.uint64)

    def _hash(self, keys: Words, numbers: Words) -> Words:
        """Overwrites `keys`. The tweaks' second word sets them apart from the transfers' own."""
        tweaks = np.full((min(len(keys), _CACHED_BLOCKS), 2), ~np.uint64(0))
        for start in range(0, len(keys), _CACHED_BLOCKS):
            part = keys[start : start + _CACHED_BLOCKS]
            tweaks[: len(part), 0] = numbers[start : start + _CACHED_BLOCKS]
            part[:] = self._aes.hash(part, tweaks[: len(part)])
        return keys


def _resized(rows: Octets, size: int) -> Octets:
    """Each row cut to `size` bytes, or filled up with zeros."""
    if size == rows.shape[1]:
        return rows
    out, kept = np.zeros((len(rows), size), np.uint8), min(size, rows.shape[1])
    out[:, :kept].view(f"V{kept}")[:] = rows[:, :kept].view(f"V{kept}")
    return out


def signs(flags: Flags, dtype: DTypeLike) -> Share:
    """−1 where a flag is set, and 1 elsewhere."""
    return (1 - 2 * flags.view(np.int8)).astype(dtype)


def bits_of(numbers: Share, count: int) -> Flags:
    """The `count` lowest bits, along a new last axis."""
    octets = np.ascontiguousarray(numbers)[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=count, bitorder="little").view(np.bool_)


def random_flags(*shape: int) -> Flags:
    count = math.prod(shape)
    octets = random_share((-(-count // 8),), np.uint8)
    return np.unpackbits(octets, count=count).view(np.bool_).reshape(shape)


def random_share(shape: tuple[int, ...], dtype: DTypeLike) -> Share:
    octets = bytearray(secrets.token_bytes(math.prod(shape) * np.dtype(dtype).itemsize))
    return np.frombuffer(octets, dtype).reshape(shape)
