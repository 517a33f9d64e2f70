"""The driver's side of rounds that go on without a lost or late silo.

The set-up needs every silo, and is kept in a `journal`. See docs/protocols/runtime.md.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from horizontal.core import Call, SiloLostError, Silos
from horizontal.sums import double_masking
from horizontal.sums.double_masking import Survivors, least_survivors
from horizontal.sums.journal import Entry, Journal
from horizontal.sums.link_queues import LinkQueue, in_time, so_far
from horizontal.sums.secure_sum import Part
from horizontal.worker import ROLL_CALL, Here, Turnout
from unpooled.arrays import Record
from unpooled.errors import ProtocolError, StoppedError
from unpooled.party import going_on
from unpooled.wire.codec import M
from unpooled.wire.link import Link

R = TypeVar("R")
_PATIENCE_SECONDS = 5  # at least, for short answers whose lateness costs a round or a silo


class Roster(Record):
    silos: tuple[str, ...]


@dataclass
class SurvivingSilos(Silos):
    deadline: float
    quorum: float
    _to: dict[str, LinkQueue] = field(default_factory=dict)  # by silo, once the set-up is over
    _from: dict[str, LinkQueue] = field(default_factory=dict)
    _entries: list[Entry] = field(default_factory=list)
    _number: int = 0  # of the latest keys
    _rounds: int = 0
    _small: set[str] = field(default_factory=set)  # by their latest word
    _closing: tuple[str, ...] = ()  # those that answered the roll call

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
        free = tuple(silo for silo in connected if self._from[silo].last.done())
        return free if self._are_enough(free) else connected

    def roll_call(self) -> tuple[str, ...]:
        if not self._closing:
            called = self.present
            self._send(Call(step=ROLL_CALL, arguments=np.empty(0, np.uint8)), called)
            owed = {silo: self._expect(silo, lambda link: link.recv(Here)) for silo in called}
            self._closing = tuple(in_time(owed, self._patience, self._are_enough))
            self._note_missing(called, self._closing)
        return self._closing

    def close(self) -> None:
        super().close()
        sending = {silo: queue.last for silo, queue in self._to.items()}
        wait(sending.values(), self._patience)
        if stuck := tuple(silo for silo, sent in sending.items() if not sent.done()):
            self._set_terms(stuck)
        for sent in sending.values():
            sent.result()

    def release(self) -> None:
        for queue in (*self._to.values(), *self._from.values()):
            queue.close()

    def _connected(self) -> tuple[str, ...]:
        """With too few, the attempt ends and the job waits, rather than skip its rounds."""
        self._begin()
        connected = tuple(silo for silo, queue in self._from.items() if not queue.lost)
        if len(connected) < self.min_silos:
            raise StoppedError(f"Fewer than {self.min_silos} silos are left.")
        return connected

    def _are_enough(self, silos: Iterable[str]) -> bool:
        return len(set(silos) - self._small) >= self.min_silos

    def _note_missing(self, asked: Iterable[str], heard: Iterable[str]) -> None:
        if missing := sorted(set(asked) - set(heard)):
            self._connected()
            self.job.record("left_out", silos=missing, round=self._rounds - 1)

    def _send(self, message: Record, silos: Iterable[str]) -> None:
        for silo in silos:
            self._to[silo].put(lambda link: link.send(message))

    def _expect(self, silo: str, receive: Callable[[Link], R | None]) -> Future[R | None]:
        sent = self._to[silo].last

        def work(link: Link) -> R | None:
            sent.result()  # or a fault in sending would leave this waiting for ever
            return receive(link)

        return self._from[silo].put(work)

    def _tell(self, call: Call) -> Any:
        return self._send(call, self._to) if self._to else super()._tell(call)

    def _add(self, call: Call) -> list[NDArray[Any]]:
        if replayed := self._replay(call):
            return replayed.totals()
        if not self._to:
            totals = super()._add(call)
            self._entries.append(Entry.of_sum(call.step, totals))
            return totals
        # One roster for all attempts: over another, the totals would differ by a silo's own.
        here = self.roll_call()
        if (roster := self.job.restore("roster", Roster)) is None:
            self.job.checkpoint("roster", roster := Roster(silos=here))
        if set(roster.silos) <= set(here):
            totals, survivors = self._add_from(call, roster.silos, True)
            if survivors:
                return totals
        raise SiloLostError("A silo was lost or late while they were summed.")

    def _collect(self, call: Call, kind: type[M]) -> dict[str, M]:
        if replayed := self._replay(call):
            return replayed.records(kind)
        if self._to:
            return self._collect_from(call, self.present, kind)
        answers = super()._collect(call, kind)
        self._entries.append(Entry.of_records(call.step, answers))
        return answers

    def _add_from(
        self, call: Call, among: Sequence[str], whole: bool
    ) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
        roster, least, arrived = self._round(call, among, _part_of, whole)
        small = tuple(silo for silo in arrived if silo in self._small)
        if len(arrived) < least or not self._are_enough(arrived):
            self._send(Survivors(), roster)
            self._note_missing(roster, arrived)
            return [], ()
        survivors = Survivors(silos=tuple(arrived), small=small)
        self._send(survivors, roster)
        receive = partial(double_masking.unmasking_from, survivors=survivors, roster=roster)
        owed = {silo: self._expect(silo, receive) for silo in arrived}
        wait(owed.values(), self._patience)
        self._note_missing(roster, unmaskings := so_far(owed))
        if len(unmaskings) < len(arrived):
            return [], ()
        return double_masking.open_survivors(roster, arrived, unmaskings), survivors.silos

    def _collect_from(self, call: Call, among: Sequence[str], kind: type[M]) -> dict[str, M]:
        roster, _, arrived = self._round(call, among, lambda link: link.recv(kind), False)
        self._send(Survivors(silos=tuple(arrived)), roster)
        self._note_missing(roster, arrived)
        return arrived

    def _round(
        self, call: Call, among: Sequence[str], receive: Callable[[Link], R], whole: bool
    ) -> tuple[tuple[str, ...], int, dict[str, R]]:
        """Its roster, the least number of survivors, and the answers that came in time."""
        roster = tuple(silo for silo in self._connected() if silo in among)
        least = least_survivors(self.min_silos, self.quorum, roster)
        self._number, self.withholding = self._number + 1, 0
        update = {
            "roster": roster,
            "number": self._number,
            "round": None if whole else self._rounds,
        }
        self._rounds += not whole
        if len(roster) < (needed := max(least, whole * len(among))):
            return (), needed, {}
        self._send(call.model_copy(update=update), roster)

        def answer(link: Link) -> tuple[Turnout, R] | None:
            return None if (turnout := link.recv(Turnout)).sits_out else (turnout, receive(link))

        def enough(arrived: dict[str, tuple[Turnout, R]]) -> bool:
            counted = sum(not turnout.small for turnout, _ in arrived.values())
            return len(arrived) >= least and counted >= self.min_silos

        owed = {silo: self._expect(silo, answer) for silo in roster}
        arrived = in_time(owed, self._patience if whole else self.deadline, enough)
        self._small -= arrived.keys()
        self._small |= {silo for silo, (turnout, _) in arrived.items() if turnout.small}
        self.withholding = sum(turnout.withholds for turnout, _ in arrived.values())
        return roster, needed, {silo: given for silo, (_, given) in arrived.items()}

    def _set_terms(self, stuck: tuple[str, ...] = ()) -> None:
        terms = going_on.Terms(min_silos=self.min_silos, patience=self._patience, stuck=stuck)
        going_on.begin(self.job.working, terms)

    def _begin(self) -> None:
        if self._to:
            return
        if not self._replaying:
            kept = Journal(min_rows=self.min_rows, min_silos=self.min_silos, entries=self._entries)
            self.job.checkpoint("set-up", kept)
        self._set_terms()
        self._entries = []
        self._to, self._from = (
            {link.peer: LinkQueue(link) for link in self._links} for _ in range(2)
        )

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
