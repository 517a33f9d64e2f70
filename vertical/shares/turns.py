"""Threads that take turns, in an order that follows from their calls and never from timing."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any


class Turns:
    """Strand 0 is alone, except while the strands of `share` run."""

    def __init__(self) -> None:
        self._queue: deque[int] = deque()
        self._changed = threading.Condition()

    def share(self, strands: Sequence[Callable[[], Any]]) -> list[Callable[[], Any]]:
        """The same functions, numbered by place. Each needs a thread."""
        if self._queue:
            raise ValueError("strands cannot nest")
        self._queue.extend(range(len(strands)))
        return [partial(self._run, *each) for each in enumerate(strands)]

    @contextmanager
    def of(self, strand: int) -> Iterator[bool]:
        """Waits for the strand's turn, and tells if it is alone."""
        with self._changed:
            self._wait_for(strand)
            alone = len(self._queue) <= 1
        yield alone
        with self._changed:
            self._queue.rotate(-1)
            self._changed.notify_all()

    def _run(self, strand: int, work: Callable[[], Any]) -> Any:
        try:
            result = work()
            with self._changed:
                self._wait_for(strand)  # To leave takes a turn too, unless by a failure.
            return result
        finally:
            with self._changed:
                self._queue.remove(strand)
                self._changed.notify_all()

    def _wait_for(self, strand: int) -> None:
        self._changed.wait_for(lambda: not self._queue or self._queue[0] == strand)
