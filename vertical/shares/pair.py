"""The two holders of shares, and the oblivious transfers between them.

Transfers are made ahead of need, on random choices, and turned into the wanted ones by sending
the difference (Beaver, CRYPTO 1995). So both halves of a product cross the wire at the same time,
and a party that must wait fills the wait with transfers.

The two run a flight apart. Whoever is ahead waits a round trip for the answer, and is then behind.
"""

import copy
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from unpooled.arrays import Flags, Octets, Record, Words
from unpooled.crypto import ot
from unpooled.threads import in_background, side_by_side
from unpooled.wire.codec import CHUNK_BYTES
from unpooled.wire.link import Link
from vertical.shares.transfers import WIRE_BYTES, Pads, Stock, Transfers
from vertical.shares.turns import Turns

Share = NDArray[Any]  # unsigned integers, or flags
A = TypeVar("A")
B = TypeVar("B")

_BYTES_A_WAIT = 900_000  # under what 100 Mbit/s carry in 80 ms, so that no later message queues


class Masked(Record):
    """All that arithmetic on shares sends. To its receiver, every bit is uniform."""

    flips: Octets  # packed: where a wanted choice differs from the random one
    values: Octets


class Pair:
    """One party's end, for one thread. Exactly one of the two is `first`."""

    def __init__(self, link: Link, first: bool) -> None:
        self.link, self.first = link, first
        link.chunk_bytes = CHUNK_BYTES // 4  # each flight waits for its last chunk twice
        self.ahead = not first  # it follows from the calls alone
        # Transfers worth having ready each way, or else a share of those used. Alike at both ends.
        self.reserve: int | None = None
        self.when_idle: Callable[[int], None] = lambda blocks: None  # room that transfers left
        lane = link.lane("transfers")
        if first:
            sender = ot.Sender(lane)
            receiver = ot.Receiver(lane, reverse=sender)
        else:
            receiver = ot.Receiver(lane)
            sender = ot.Sender(lane, reverse=receiver)

        def choose(count: int) -> Transfers:
            choices = random_flags(count)
            return [choices, *receiver.choose(choices).block(0)]

        self._chosen = Stock(choose, reads=False)
        self._offered = Stock(lambda count: list(sender.offer(count).block(0)), reads=True)
        self._pads = [(Pads(receiver.aes, at), Pads(sender.aes, at)) for at in range(2)]
        self._turns, self._strand, self._spare = Turns(), 0, 0

    def at_once(self, one: Callable[["Pair"], A], other: Callable[["Pair"], B]) -> tuple[A, B]:
        """Run two strands of calls, each on its own thread and lane, in the flights of the longer.

        They start their calls in turn, so a long wait in one holds up the other. They cannot nest.
        """
        aside = copy.copy(self)
        aside.link, aside._strand = self.link.lane("aside"), 1
        aside.link.chunk_bytes = self.link.chunk_bytes
        aside.ahead = not self.ahead  # Its tables go the other way.
        strands = self._turns.share([partial(one, self), partial(other, aside)])
        first, second = side_by_side(lambda work: work(), strands)
        return first, second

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
        size = width * dtype.itemsize
        octets = octets or size
        (random, key), (key_0, key_1) = self._take(
            len(choices), len(values), octets * (len(choices) - len(values))
        )
        chosen_pads, offered_pads = self._pads[self._strand]
        pad = chosen_pads.stretch([key], width, dtype)[0]
        pad_0, pad_1 = offered_pads.stretch([key_0, key_1], width, dtype)
        masked = np.add(values, pad_0, order="C")
        masked -= pad_1
        flips = choices ^ random
        with self._waiting(_resized(masked.view(np.uint8), octets), flips):
            their_flips, got = self.receive((len(pad), octets), np.uint8, len(values))
        self.ahead = not self.ahead
        chosen = _resized(got, size).view(dtype)
        chosen *= random[:, None]
        chosen += pad  # their pad 0 + random × their values
        chosen *= signs(flips, dtype)[:, None]
        offered = pad_0 * signs(~their_flips, dtype)[:, None]
        offered += np.multiply(values, their_flips[:, None], out=masked)
        return chosen, offered

    @contextmanager
    def choosing(self, choices: Flags, answer: int) -> Iterator[Words]:
        """(choices, 2): of each two keys that the peer offers, the chosen one.

        The block receives the peer's `answer`, of so many bytes.
        """
        (random, keys), _ = self._take(choices.size, 0, answer, (True, not self.ahead))
        with self._waiting(None, choices.ravel() ^ random):
            yield keys
        self.ahead = False

    def offer(self, count: int, answer: int) -> tuple[Words, Words, Flags]:
        """Two keys for each transfer, and whether the second stands for a choice of 0."""
        _, (key_0, key_1) = self._take(0, count, -answer, (self.ahead, True))
        with self._filling():
            flips, _ = self.receive((0,), np.uint8, flips=count)
        self.ahead = True
        return key_0, key_1, flips

    def hash_chosen(self, keys: Words, places: Words, among: int) -> Words:
        """What `hash_offered` gives at these places, one in every run of `among` keys."""
        return self._pads[self._strand][0].hash_some(keys, places, among)

    def hash_offered(self, keys: Words) -> Words:
        return self._pads[self._strand][1].hash(keys)

    def send(self, values: Share | None = None, flips: Flags | None = None) -> None:
        nothing = np.empty(0, np.uint8)
        octets = nothing if values is None else values.ravel().view(np.uint8)
        self.link.send(
            Masked(flips=nothing if flips is None else np.packbits(flips), values=octets)
        )

    def receive(
        self, shape: tuple[int, ...], dtype: DTypeLike, flips: int = 0
    ) -> tuple[Flags, Share]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        message = self.link.recv(Masked, flips=(-(-flips // 8),), values=(size,))
        flags = np.unpackbits(message.flips, count=flips).view(np.bool_)
        return flags, message.values.view(dtype).reshape(shape)

    def _take(
        self, chosen: int, offered: int, surplus: int, waits: tuple[bool, bool] | None = None
    ) -> tuple[Transfers, Transfers]:
        """A call's transfers. Both parties also plan what fills the link while it would idle.

        This party receives `surplus` more bytes than it sends. `waits` says if it, and its peer,
        also wait a round trip.
        """
        mine, theirs = waits or (self.ahead, not self.ahead)
        with self._turns.of(self._strand) as alone:
            self._chosen.order(chosen)
            self._offered.order(offered)
            taken = self._chosen.take(chosen), self._offered.take(offered)
            own_room = max(0, surplus) + (mine and alone) * _BYTES_A_WAIT
            their_room = max(0, -surplus) + (theirs and alone) * _BYTES_A_WAIT
            self._spare = self._chosen.plan_ahead(own_room // WIRE_BYTES, self.reserve)
            self._offered.plan_ahead(their_room // WIRE_BYTES, self.reserve)
            self._offered.start()
        return taken

    @contextmanager
    def _waiting(self, values: Octets | None, flips: Flags) -> Iterator[None]:
        """Send, and fill the wait for the answer."""
        sending = None
        if len(flips) // 8 + (0 if values is None else values.nbytes) < CHUNK_BYTES // 2:
            self.send(values, flips)
        else:  # Two long sends would wait for each other.
            sending = in_background(partial(self.send, values, flips))
        with self._filling():
            yield
        if sending:
            sending.result()

    @contextmanager
    def _filling(self) -> Iterator[None]:
        """No send outlasts its call, or the audit log might miss it."""
        self._chosen.start()
        if self._spare:
            self.when_idle(self._spare)
        yield
        self._chosen.wait()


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
