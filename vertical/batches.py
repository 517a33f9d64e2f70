"""When the pads of private sums are made, sent and spent. This file has no cryptography."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from unpooled.arrays import Words
from unpooled.errors import ProtocolError
from unpooled.threads import in_background, side_by_side


class Batches:
    """Hands out, once each, the slots that background threads prepare.

    A batch is a list of arrays, each with one row for each slot of a ciphertext.
    """

    def __init__(self, vectors: int, slots: int, *, ahead: bool) -> None:
        """Without `ahead`, which suits work that may end at any step, none is made before need."""
        self.count = -(-vectors // slots)
        self.likely = self.count if ahead else min(self.count, 2)
        self.stopping = self.abandoned = False
        self._vectors_left = vectors
        self._room = threading.Semaphore(1 + ahead)  # the batch being spent included
        self._ready: SimpleQueue[list[Words] | BaseException] = SimpleQueue()
        self._unspent: list[Words] = []
        self._turns, self._awaited, self._pace = 0, False, threading.Condition()

    @contextmanager
    def made_by(self, *makers: Callable[[], None]) -> Iterator[None]:
        def work() -> None:
            try:
                side_by_side(lambda maker: maker(), makers)
            except BaseException as error:
                self._ready.put(error)
                raise

        pipeline = in_background(work)
        try:
            yield
        except BaseException:
            # The end of the job releases the makers, and tells the peer why.
            self.abandoned = True
            raise
        finally:
            self.stop()
        pipeline.result()

    def stop(self) -> None:
        self.stopping = True
        self._room.release()
        self.allow(0)

    def allow(self, turns: int) -> None:
        """Let so many calls of `wait_for_turn` return. While a batch is awaited, all do."""
        with self._pace:
            self._turns = turns
            self._pace.notify()

    def wait_for_turn(self) -> None:
        with self._pace:
            self._pace.wait_for(lambda: self._turns > 0 or self._awaited or self.stopping)
            self._turns -= 1

    def wait_for_room(self) -> bool:
        return self._room.acquire() and not self.stopping

    def put(self, batch: list[Words]) -> None:
        self._ready.put(batch)

    def close(self) -> None:
        cause = "The peer ended its private sums while more were due."
        advice = "Check that every party runs the same, unmodified version."
        self._ready.put(ProtocolError(f"{cause} {advice}"))

    def spend(self, count: int) -> Iterator[tuple[slice, list[Words]]]:
        """The next `count` slots, batch by batch, each time with their places among the `count`."""
        if count > self._vectors_left:
            raise ValueError("more vectors than were agreed")
        self._vectors_left -= count
        done = 0
        while done < count:
            if not self._unspent:
                self._awaited = self._ready.empty()
                self.allow(0)
                batch, self._awaited = self._ready.get(), False
                if isinstance(batch, BaseException):
                    self._ready.put(batch)
                    raise batch
                self._unspent = batch
            size = min(count - done, len(self._unspent[0]))
            spent = [array[:size] for array in self._unspent]
            self._unspent = [array[size:] for array in self._unspent if len(array) > size]
            if not self._unspent:
                self._room.release()
            yield slice(done, done + size), spent
            done += size
