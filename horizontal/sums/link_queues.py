"""Talking to many silos at once, so that a slow or lost one holds up no other."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from unpooled.threads import in_background
from unpooled.wire.link import Link
from unpooled.wire.relay import went_on_without

R = TypeVar("R")


class LinkQueue:
    """One direction of one silo's link, on a thread of its own."""

    def __init__(self, link: Link) -> None:
        self.link, self.lost = link, False
        self.last = Future[Any]()
        self.last.set_result(None)
        self._waiting: SimpleQueue[tuple[Callable[[Link], Any], Future[Any]] | None] = SimpleQueue()
        in_background(self._run)

    def put(self, work: Callable[[Link], R | None]) -> Future[R | None]:
        """None comes back if the silo is lost."""
        self.last = Future()
        self._waiting.put((work, self.last))
        return self.last

    def close(self) -> None:
        self._waiting.put(None)

    def _run(self) -> None:
        fault = None  # kept, since nobody waits for a late answer
        for work, future in iter(self._waiting.get, None):
            answer = None
            try:
                answer = None if self.lost or fault else work(self.link)
            except Exception as error:
                # The end of the whole attempt must not pass for the loss of a silo.
                self.lost = error.args == went_on_without(self.link.peer).args
                fault = None if self.lost else error
            if fault:
                future.set_exception(fault)
            else:
                future.set_result(answer)


def in_time(
    owed: dict[str, Future[R | None]], seconds: float, enough: Callable[[dict[str, R]], bool]
) -> dict[str, R]:
    """While too few have answered, cutting the others off would only lose the round."""
    pending = wait(owed.values(), seconds).not_done
    while pending and not enough(so_far(owed)):
        pending = wait(pending, return_when=FIRST_COMPLETED).not_done
    return so_far(owed)


def so_far(futures: dict[str, Future[R | None]]) -> dict[str, R]:
    answers = {silo: future.result() for silo, future in futures.items() if future.done()}
    return {silo: answer for silo, answer in answers.items() if answer is not None}
