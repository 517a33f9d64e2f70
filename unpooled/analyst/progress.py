"""A job's progress and time left: a bar in a terminal, a line in a notebook, else lines to log."""

import datetime
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from unpooled.text import printable
from unpooled.wire.federation_pb2 import Progress, Status

_LOG_SECONDS = 30


@dataclass
class Pace:
    """Timed from a stage's first advance: setting up, or resuming half way, would skew it."""

    stage: str = ""
    began: float = 0
    first: tuple[float, int] | None = None  # when, and how much was done
    latest: tuple[float, int] = (0, 0)

    def words(self, status: Status, now: float) -> str:
        done, total = status.progress.done, status.progress.total
        stage = printable(status.note or status.progress.stage or status.state)
        if stage != self.stage or done < self.latest[1]:
            self.stage, self.began, self.first, self.latest = stage, now, None, (now, done)
        elif done > self.latest[1]:
            self.first, self.latest = self.first or (now, done), (now, done)
        if status.note:
            return stage
        facts = [f"{_clock(now - self.began)} so far"]
        if total > 1 or (done and not total):
            facts.insert(0, f"{done:,} of {total:,}" if total else f"step {done:,}")
        if self.first and self.first[1] < done < total:
            each = (self.latest[0] - self.first[0]) / (done - self.first[1])
            left = each * (total - done) - min(each, now - self.latest[0])
            facts.append(f"about {_clock(left)} left")
        return f"{stage.capitalize()}: {', '.join(facts)}"


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds))).removeprefix("0:")


@contextmanager
def showing() -> Iterator[Callable[[Status], None]]:
    from rich.console import Console  # slow to import, and silos do not need it

    console, pace = Console(stderr=True), Pace()
    outlet = _notebook if console.is_jupyter else _bar if console.is_terminal else _log
    with outlet() as draw:
        yield lambda status: draw(pace.words(status, time.monotonic()), status)


@contextmanager
def counting() -> Iterator[Callable[[str, int, int], None]]:
    """For work that is no job: give it the stage, the steps done, and their total."""
    with showing() as show:
        yield lambda stage, done, total: show(
            Status(progress=Progress(stage=stage, done=done, total=total))
        )


@contextmanager
def _bar() -> Iterator[Callable[[str, Status], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:

        def draw(words: str, status: Status) -> None:
            total = status.progress.total if status.progress.total > 1 else None
            live.update(Group(Text(words), ProgressBar(total, status.progress.done, width=50)))

        yield draw


@contextmanager
def _notebook() -> Iterator[Callable[[str, Status], None]]:
    from IPython.display import display

    line = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda words, _: line.update({"text/plain": words}, raw=True)
    finally:
        line.update({}, raw=True)


@contextmanager
def _log() -> Iterator[Callable[[str, Status], None]]:
    note, logged = "", time.monotonic()

    def draw(words: str, status: Status) -> None:
        nonlocal note, logged
        if status.note != note if status.note else time.monotonic() - logged > _LOG_SECONDS:
            print(words, file=sys.stderr, flush=True)
            logged = time.monotonic()
        note = status.note

    yield draw
