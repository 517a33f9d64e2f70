"""Oblivious transfers on random choices, made ahead of need, and the pads that come of them."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Words
from unpooled.crypto.aes import BLOCK_BYTES, Aes
from unpooled.threads import in_background

Transfers = list[NDArray[Any]]  # each array has a row for each transfer

_FIRST_BLOCK, _BLOCK = 1 << 10, 1 << 16  # transfers made at a time: each block doubles the last
WIRE_BYTES = 4 * _BLOCK  # of a full block
_MOST_AHEAD = 1 << 22
_CACHED_BLOCKS = 1 << 13


class Stock:
    """One direction's transfers, handed out once each. Both parties plan and take alike."""

    def __init__(self, make: Callable[[int], Transfers], *, reads: bool) -> None:
        """If `make` `reads`, it goes on after a failure: the peer may be waiting for room."""
        self._make, self._reads, self._making = make, reads, threading.Lock()
        self._failure: BaseException | None = None
        self._taken = self._planned = self._started = self._made = 0
        self._blocks: SimpleQueue[Transfers | BaseException] = SimpleQueue()
        self._rest = make(0)

    def plan_ahead(self, blocks: int, reserve: int | None) -> int:
        """Plan up to so many blocks for later, and tell how many were not worth making."""
        wanted = self._taken + min(_MOST_AHEAD, self._taken // 4 if reserve is None else reserve)
        worth = min(blocks, max(0, wanted - self._planned) // _BLOCK)
        self._planned += worth * _BLOCK
        return blocks - worth

    def start(self) -> None:
        """Make what is planned, on a thread of its own."""
        if self._planned > max(self._made, self._started):
            self._started = self._planned
            in_background(self._catch_up)

    def wait(self) -> None:
        """Until all that is planned is made."""
        self._catch_up()
        if self._failure:
            raise self._failure

    def order(self, count: int) -> None:
        """The next `take` will want so many."""
        self._taken += count
        self._planned = max(self._planned, self._taken)
        self.start()

    def take(self, count: int) -> Transfers:
        if count <= len(self._rest[0]):
            return self._cut(count)
        taken = [np.empty((count, *array.shape[1:]), array.dtype) for array in self._rest]
        done = 0
        while done < count:
            if not len(self._rest[0]):
                if isinstance(block := self._blocks.get(), BaseException):
                    self._blocks.put(block)  # for the other strand
                    raise block
                self._rest = block
            part = self._cut(count - done)
            for whole, array in zip(taken, part, strict=True):
                whole[done : done + len(array)] = array
            done += len(part[0])
        return taken

    def _cut(self, most: int) -> Transfers:
        part = [array[:most] for array in self._rest]
        self._rest = [array[most:] for array in self._rest]
        return part

    def _catch_up(self) -> None:
        with self._making:
            while self._made < self._planned and (self._reads or not self._failure):
                size = min(self._made + _FIRST_BLOCK, _BLOCK)
                try:
                    block = self._make(size)
                    self._blocks.put(self._failure or block)
                except BaseException as error:
                    self._failure = self._failure or error
                    self._blocks.put(self._failure)
                self._made += size


class Pads:
    """Hashes one direction's keys into pads for one strand, each under a tweak of its own."""

    def __init__(self, aes: Aes, strand: int) -> None:
        # The tweaks' second word sets them apart from other strands', and from the transfers' own.
        self._aes, self._next, self._mark = aes.copy(), 0, ~np.uint64(strand)

    def hash(self, keys: Words) -> Words:
        return self._hash(keys, self._numbers(len(keys)))

    def hash_some(self, keys: Words, places: Words, among: int) -> Words:
        return self._hash(keys, self._numbers(len(keys), among) + places)

    def stretch(self, keys: list[Words], width: int, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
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
        """Overwrites `keys`."""
        tweaks = np.full((min(len(keys), _CACHED_BLOCKS), 2), self._mark)
        for start in range(0, len(keys), _CACHED_BLOCKS):
            part = keys[start : start + _CACHED_BLOCKS]
            tweaks[: len(part), 0] = numbers[start : start + _CACHED_BLOCKS]
            part[:] = self._aes.hash(part, tweaks[: len(part)])
        return keys
