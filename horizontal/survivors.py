"""Jobs whose rounds go on without a lost or late silo. See docs/protocols/runtime.md.

The set-up needs every silo. Its answers go into a journal, which later attempts replay: the same
exact sums over fewer silos would give the missing ones' statistics away.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from horizontal import double_masking
from horizontal.core import Call, Silos, Worker, arrays_of, least_survivors
from horizontal.double_masking import Round, Survivors
from horizontal.secure_sum import Part, add_parts
from unpooled.arrays import Octets, Record
from unpooled.errors import ProtocolError, StoppedError
from unpooled.party import going_on
from unpooled.threads import in_background
from unpooled.wire.codec import M, decode, encode
from unpooled.wire.link import Link

R = TypeVar("R")
_PATIENCE_SECONDS = 5  # at least, for short answers whose lateness costs a round or a silo


class Turnout(Record):
    """A silo's first word in a round. Its part or answer follows, unless it sits out."""

    sits_out: bool
    small: bool  # it has too few rows to count towards min_silos


class Entry(Record):
    step: str | None
    answers: dict[str, Octets]  # by silo; a total is under ""


class Journal(Record):
    min_rows: int
    min_silos: int
    entries: list[Entry]


def serve_round(worker: Worker, driver: Link, call: Call, sits_out: bool) -> None:
    """A silo's side of one round."""
    site, job = worker.site, worker.site.job
    if sits_out:
        driver.send(Turnout(sits_out=True, small=False))
        return
    step, result = worker.run(call)
    small = site.table.rows * (job.policy.min_silos - 1) < job.policy.min_rows
    driver.send(Turnout(sits_out=False, small=small))
    if step.revealed:
        driver.send(result)
        return
    keys = Round(job, call.number, site.roster)
    driver.send(keys.hide(arrays_of(result)))
    if (survivors := driver.recv(Survivors)).silos:
        driver.send(keys.unmask(survivors, site.least, small))
    if left_out := sorted(set(site.roster) - set(survivors.silos) if survivors.silos else ()):
        job.record("left_out", silos=left_out, round=call.round)


class _Line:
    """The talk with one silo, in order and on its own thread, so that it holds up no other."""

    def __init__(self, link: Link) -> None:
        self.link, self.lost = link, False
        self.owed = self.last = Future[Any]()  # its latest answer; the latest work of any kind
        self.last.set_result(None)
        self._queue: SimpleQueue[tuple[Callable[[Link], Any], Future[Any]] | None] = SimpleQueue()
        self._fault: Exception | None = None
        in_background(self._run)

    def send(self, message: Record) -> None:
        self.put(lambda link: link.send(message))

    def ask(self, talk: Callable[[Link], R | None]) -> Future[R | None]:
        """None comes back if the silo is lost."""
        self.owed = self.put(talk)
        return self.owed

    def close(self) -> None:
        self._queue.put(None)

    def put(self, talk: Callable[[Link], Any]) -> Future[Any]:
        self.last = Future()
        self._queue.put((talk, self.last))
        return self.last

    def _run(self) -> None:
        for talk, future in iter(self._queue.get, None):
            answer = None
            try:
                answer = None if self.lost or self._fault else talk(self.link)
            except StoppedError:
                self.lost = True
            except Exception as error:  # kept, since nobody waits for a late answer
                self._fault = error
            if self._fault:
                future.set_exception(self._fault)
            else:
                future.set_result(answer)


@dataclass
class SurvivingSilos(Silos):
    deadline: float
    quorum: float
    _lines: dict[str, _Line] = field(default_factory=dict)  # once the set-up is over
    _entries: list[Entry] = field(default_factory=list)
    _number: int = 0  # of the latest keys
    _rounds: int = 0
    _roster: tuple[str, ...] = ()  # of the exact sums since the last round

    def __post_init__(self) -> None:
        journal = self.job.restore("set-up", Journal)
        self._replaying = journal is not None
        self._patience = max(self.deadline, _PATIENCE_SECONDS)
        if journal:
            self._entries = journal.entries
            self.min_rows = max(self.min_rows, journal.min_rows)
            self.min_silos = max(self.min_silos, journal.min_silos)

    @property
    def present(self) -> tuple[str, ...]:
        connected = self._connected()
        free = tuple(silo for silo in connected if self._lines[silo].owed.done())
        return free if len(free) >= self.min_silos else connected

    def close(self) -> None:
        super().close()
        wait([line.last for line in self._lines.values()], self._patience)

    def release(self) -> None:
        for line in self._lines.values():
            line.close()

    def _connected(self) -> tuple[str, ...]:
        """With too few, the attempt ends and the job waits, rather than skip its rounds."""
        self._begin()
        connected = tuple(silo for silo, line in self._lines.items() if not line.lost)
        if len(connected) < self.min_silos:
            raise StoppedError(f"Fewer than {self.min_silos} silos are left.")
        return connected

    def _note_missing(self, asked: Iterable[str], heard: Iterable[str]) -> None:
        if missing := sorted(set(asked) - set(heard)):
            self._connected()
            self.job.record("left_out", silos=missing, round=self._rounds - 1)

    def _tell(self, call: Call) -> Any:
        if not self._lines:
            return super()._tell(call)
        for line in self._lines.values():
            line.send(call)
        return None

    def _add(self, call: Call) -> list[NDArray[Any]]:
        if replayed := self._replay(call):
            return list(np.load(io.BytesIO(replayed.answers[""].tobytes())).values())
        if not self._lines:
            totals = super()._add(call)
            np.savez(file := io.BytesIO(), *totals)
            self._note(call, {"": file.getvalue()})
            return totals
        # Such sums build on each other, so they keep one roster. A loss starts a new attempt.
        if not self._roster:
            self._roster, self._number = self.present, self._number + 1
        call = call.model_copy(update={"roster": self._roster, "number": self._number})
        lines = [self._lines[silo] for silo in self._roster]
        for line in lines:
            line.send(call)
        for line in lines:
            line.last.result()
        return add_parts([line.link for line in lines])

    def _collect(self, call: Call, kind: type[M]) -> dict[str, M]:
        if replayed := self._replay(call):
            stored = replayed.answers.items()
            return {silo: decode(iter([raw.tobytes()]), kind, silo)[0] for silo, raw in stored}
        if self._lines:
            return self._collect_from(call, self.present, kind)
        answers = super()._collect(call, kind)
        self._note(call, {silo: b"".join(encode(answer)) for silo, answer in answers.items()})
        return answers

    def _add_from(
        self, call: Call, among: Sequence[str]
    ) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
        roster, least, asked = self._round(call, among, _part_of)
        arrived = self._in_time(asked, least)
        parts = {silo: part for silo, (_, part) in arrived.items()}
        small = tuple(silo for silo, (turnout, _) in arrived.items() if turnout.small)
        if len(parts) - len(small) < least:
            parts = {}
        for silo, answer in asked.items():
            if silo not in parts:
                self._lines[silo].put(partial(_dismiss, answer))
        survivors = Survivors(silos=tuple(parts), small=small)
        talk = partial(double_masking.ask, survivors=survivors, roster=roster)
        owed = {silo: self._lines[silo].ask(talk) for silo in parts}
        wait(owed.values(), self._patience)
        unmaskings = _done(owed)
        self._note_missing(asked, unmaskings if parts else arrived)
        if not parts or len(unmaskings) < len(parts):
            return [], ()
        return double_masking.open_survivors(roster, parts, unmaskings), survivors.silos

    def _collect_from(self, call: Call, among: Sequence[str], kind: type[M]) -> dict[str, M]:
        _, least, asked = self._round(call, among, lambda link: link.recv(kind))
        arrived = self._in_time(asked, least)
        self._note_missing(asked, arrived)
        return {silo: answer for silo, (_, answer) in arrived.items()}

    def _round(
        self, call: Call, among: Sequence[str], receive: Callable[[Link], R]
    ) -> tuple[tuple[str, ...], int, dict[str, Future[tuple[Turnout, R] | None]]]:
        """Its roster, the least number of survivors, and each silo's coming answer."""
        roster = tuple(silo for silo in self._connected() if silo in among)
        least = least_survivors(self.min_silos, self.quorum, roster)
        self._roster, self._number, self._rounds = (), self._number + 1, self._rounds + 1
        update = {"roster": roster, "number": self._number, "round": self._rounds - 1}
        call = call.model_copy(update=update)

        def talk(link: Link) -> tuple[Turnout, R] | None:
            link.send(call)
            return None if (turnout := link.recv(Turnout)).sits_out else (turnout, receive(link))

        called = roster if len(roster) >= least else ()
        return roster, least, {silo: self._lines[silo].ask(talk) for silo in called}

    def _in_time(
        self, asked: dict[str, Future[tuple[Turnout, R] | None]], least: int
    ) -> dict[str, tuple[Turnout, R]]:
        """The deadline cuts no one off while too few have answered: that would gain nothing."""
        pending = wait(asked.values(), self.deadline).not_done
        while pending and sum(not turnout.small for turnout, _ in _done(asked).values()) < least:
            pending = wait(pending, return_when=FIRST_COMPLETED).not_done
        return _done(asked)

    def _begin(self) -> None:
        if self._lines:
            return
        if not self._replaying:
            kept = Journal(min_rows=self.min_rows, min_silos=self.min_silos, entries=self._entries)
            self.job.checkpoint("set-up", kept)
        terms = going_on.Terms(min_silos=self.min_silos, patience=self._patience)
        going_on.begin(self.job.working, terms)
        self._lines, self._entries = {link.peer: _Line(link) for link in self._links}, []

    def _note(self, call: Call, answers: dict[str, bytes]) -> None:
        raw = {name: np.frombuffer(answer, np.uint8) for name, answer in answers.items()}
        self._entries.append(Entry(step=call.step, answers=raw))

    def _replay(self, call: Call) -> Entry | None:
        """The silos run the step again for the state that it leaves, and send nothing."""
        if not self._replaying:
            return None
        if not self._entries:
            self._begin()
            return None
        if (entry := self._entries.pop(0)).step != call.step:
            raise ProtocolError(
                "The job's set-up differs from its first attempt's. Submit it again."
            )
        self._tell(call.model_copy(update={"roster": ()}))
        return entry


def _part_of(link: Link) -> Part:
    return link.recv(Part, words=(None,))


def _dismiss(answer: Future[Any], link: Link) -> None:
    """A part that came late, or among too few, keeps its masks for ever."""
    if answer.result() is not None:
        link.send(Survivors())


def _done(futures: dict[str, Future[R | None]]) -> dict[str, R]:
    answers = {silo: future.result() for silo, future in futures.items() if future.done()}
    return {silo: answer for silo, answer in answers.items() if answer is not None}
