"""Moves every job along. One loop compares the store with who is present, and acts on the gap.

So a restart, a lost silo and a failed write all mend the same way: at the next step.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from prometheus_client import Counter as Total
from prometheus_client import Gauge

from coordinator import deadlines
from coordinator.attempt import Attempt, LocalSeat
from coordinator.members import Members
from coordinator.results import Results
from coordinator.store import StoredJob
from unpooled.errors import PolicyError, ProtocolError, StoppedError, StorageError
from unpooled.party import going_on, memory, monitoring, working
from unpooled.party.folder import COORDINATOR
from unpooled.party.run import Admission, take_part
from unpooled.policy import Policy
from unpooled.source import Source
from unpooled.threads import in_background
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.states import AT_REST, FINAL, State

log = logging.getLogger(__name__)

MAX_RUNNING = 32  # attempts at once; later jobs queue
MAX_SEATS = 512  # parties, over those attempts: each holds several of the server's calls open
MAX_OPEN = 200  # jobs of one analyst that have not ended
MAX_INTERRUPTIONS = 20  # in a row: a silo that dies of a job would otherwise do so for ever
MAX_REJOINS = 10  # interruptions, after which a job no longer starts over for a returning silo
_REVIEW_SECONDS = 0.5  # of deadlines, and of revocations, which another process makes
_GATHER_SECONDS = 2  # for silos to reconnect, before an attempt starts without them
_ALL_JOBS = ""
_FAULT = "The coordinator's disk or database fails. Its operator must mend it."
_RUNNING = Gauge("unpooled_jobs_running", "Attempts under way.")
_RELAYED = Total("unpooled_relayed_bytes", "Bytes relayed in attempts that have ended.")


class Attendance(NamedTuple):
    notices: SimpleQueue[pb.Notice | None]
    enrolment: str


class Scheduler:
    def __init__(self, members: Members) -> None:
        self._members, self._store, self._party = members, members.store, members.party
        self._results = Results(self._party.folder / "results")
        self._silos: dict[str, Attendance] = {}
        self._attempts: dict[str, Attempt] = {}  # by job
        self._driving: set[str] = set()  # jobs in which the coordinator's own role still runs
        self._reached: dict[str, pb.Progress] = {}  # by open job, in its last attempt
        self._missed_since: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}  # jobs whose next state cannot be stored
        self._revoked: set[str] = set()
        self._interruptions = Counter[str]()
        self._stored = 0  # counts changes of state, so that watchers need not poll the store
        self._changed = threading.Condition()
        self._due = threading.Event()
        monitoring.CONNECTED.set_function(lambda: len(self._silos))
        _RUNNING.set_function(lambda: len(self._attempts))

    def run(self) -> None:
        review_at = tidy_at = 0.0
        while True:
            self._due.clear()
            with self._changed, self._noting_faults(_ALL_JOBS):
                if time.monotonic() >= review_at:
                    self._drop_revoked()
                    review_at = time.monotonic() + _REVIEW_SECONDS
                self._step()
                if time.monotonic() >= tidy_at:
                    tidy_at = time.monotonic() + 3600
                    self._results.drop_old()
            self._due.wait(_REVIEW_SECONDS)

    def connected(self) -> list[str]:
        return list(self._silos)

    def arrive(self, silo: str, enrolment: str, its_jobs: list[str]) -> Attendance:
        attendance = Attendance(SimpleQueue(), enrolment)
        attendance.notices.put(pb.Notice())
        with self._changed:
            for job in self._store.jobs(its_jobs):
                if job.state in FINAL:
                    attendance.notices.put(pb.Notice(ended=self.status(job, silo)))
            self._party.audit.record("connected", silo=silo)
            if silo in self._silos:  # It restarted before its old connection timed out.
                self.leave(silo, self._silos[silo])
            self._silos[silo] = attendance
            for attempt in self._attempts.values():
                attempt.wanted_back |= silo in attempt.left_out
        self._due.set()
        return attendance

    def leave(self, silo: str, attendance: Attendance) -> None:
        attendance.notices.put(None)
        with self._changed:
            if self._silos.get(silo) is attendance:
                del self._silos[silo]
                for job, attempt in self._attempts.items():
                    if silo not in attempt.unfinished:
                        continue
                    if not deadlines.go_on_without(attempt, self._terms(job), {silo}):
                        attempt.end(State.INTERRUPTED, f"{silo} lost its connection.", silo)

    def seat(self, silo: str, token: str) -> LocalSeat:
        for attempt in list(self._attempts.values()):
            if attempt.token == token:
                if silo not in attempt.parties:
                    raise PolicyError(f"{silo} has no part in this job.")
                return LocalSeat(attempt, silo)
        raise StoppedError("The job has ended, or was interrupted.")

    def submit(self, job: str, analyst: str, requests: Mapping[str, bytes]) -> None:
        with self._changed:
            if self._store.jobs([job]):
                raise ProtocolError("This job was submitted before. Submit a new one.")
            if sum(other.analyst == analyst for other in self._store.open_jobs()) >= MAX_OPEN:
                raise PolicyError(f"{analyst} has {MAX_OPEN} open jobs. Wait, or cancel some.")
            self._party.audit.record("submitted", job, analyst=analyst, parties=sorted(requests))
            self._store.add_job(job, analyst, requests)
            self._revoked.discard(analyst)  # It may have enrolled since the last review.
        self._due.set()

    def job(self, job_id: str, analyst: str) -> StoredJob:
        for job in self._store.jobs([job_id]):
            if job.analyst == analyst:
                return job
        raise PolicyError(f"{analyst} has no job {job_id[:40]!r} at this coordinator.")

    def cancel(self, job_id: str, analyst: str) -> None:
        with self._changed:
            job = self._current(job_id, analyst)
            if job.state not in FINAL:
                self._settle(job, pb.Ending(state=State.CANCELLED, note=f"{analyst} cancelled it."))

    def resume(self, job_id: str, analyst: str) -> None:
        with self._changed:
            job = self._current(job_id, analyst)
            for key in (job.id, _ALL_JOBS):  # The fault is said to be mended.
                self._failing_since.pop(key, None)
            if job.state in FINAL - {State.FINISHED}:
                raise StoppedError(f"The job is {job.state}, which is final. Submit a new one.")
            if job.state == State.PAUSED:
                self._party.audit.record("resumed", job.id, analyst=analyst)
                self._set_state(job, State.QUEUED, pb.Ending())
        self._due.set()

    def watch(self, job_id: str, analyst: str) -> Iterator[pb.Status]:
        """Each change, and each second anyway, so that a watcher who has gone frees its thread."""
        seen, told, told_at = -1, None, 0.0
        while True:
            with self._changed:
                if seen == self._stored:
                    self._changed.wait(0.1)
                if seen != self._stored:
                    seen, job = self._stored, self.job(job_id, analyst)
                now, status = time.monotonic(), self.status(job, analyst)
                since = min(self._failing_since.get(key, now) for key in (job.id, _ALL_JOBS))
                if job.state not in AT_REST and now - since > self._party.config.grace_seconds:
                    raise StorageError(f"{_FAULT} Then `resume` job {job.id}.")
            if status != told or now > told_at + 1:
                yield status
                told, told_at = status, now
            if job.state in AT_REST:
                return

    def status(self, job: StoredJob, reader: str) -> pb.Status:
        ending, attempt = job.ending, self._attempts.get(job.id)
        status = pb.Status(
            job=job.id,
            state=job.state,
            note=ending.note,
            party=ending.party,
            reason=ending.reasons.get(reader),
            submitted=job.submitted,
            progress=attempt.progress if attempt else self._reached.get(job.id),
        )
        if attempt and (silos := attempt.awaiting_approval):
            status.state, status.note = State.WAITING, f"Awaiting approval at {', '.join(silos)}."
        if job.id in self._failing_since:
            status.note = _FAULT
        return status

    def result(self, job: StoredJob, party: str) -> Path:
        return self._results.find(job, party)

    def _current(self, job_id: str, analyst: str) -> StoredJob:
        """The job, once any end that its attempt has come to is stored."""
        job = self.job(job_id, analyst)
        if (attempt := self._attempts.get(job.id)) and attempt.ending:
            self._settle(job, attempt.ending)
            return self.job(job_id, analyst)
        return job

    def _drop_revoked(self) -> None:
        members = self._store.members()
        for silo, attendance in list(self._silos.items()):
            if (members[silo].state, members[silo].enrolment) != ("active", attendance.enrolment):
                self.leave(silo, attendance)
        self._revoked = {name for name, member in members.items() if member.state != "active"}

    def _step(self) -> None:
        jobs = self._store.open_jobs()
        for job in jobs:
            with self._noting_faults(job.id):  # One job's fault must not hold up the others.
                self._advance(job)
        busy = self._driving | {job.id for job in jobs}
        for ended in set(working.open_jobs(self._party.folder)) - busy:
            working.end_job(working.working_folder(self._party.folder, ended))

    @contextmanager
    def _noting_faults(self, job_id: str) -> Iterator[None]:
        """The next step tries again. Watchers are told of a fault that lasts."""
        with monitoring.logging_errors():
            try:
                yield
            except Exception:
                self._failing_since.setdefault(job_id, time.monotonic())
                raise
            self._failing_since.pop(job_id, None)

    def _advance(self, job: StoredJob) -> None:
        if job.analyst in self._revoked:
            self._settle(job, pb.Ending(state=State.CANCELLED, note="Its analyst was revoked."))
        elif attempt := self._attempts.get(job.id):
            self._review(job.id, attempt)
            if attempt.ending:
                self._settle(job, attempt.ending)
        elif job.state != State.PAUSED:
            self._start(job)

    def _set_state(self, job: StoredJob, state: State, ending: pb.Ending) -> None:
        self._store.set_state(job.id, state, ending)
        self._failing_since.pop(job.id, None)
        self._stored += 1
        self._changed.notify_all()

    def _terms(self, job: str) -> going_on.Terms | None:
        return going_on.terms(working.working_folder(self._party.folder, job))

    def _review(self, job: str, attempt: Attempt) -> None:
        deadlines.pause_if_idle(attempt, self._party.config.stall_seconds)
        driving = COORDINATOR in attempt.unfinished
        if attempt.wanted_back and driving and self._interruptions[job] < MAX_REJOINS:
            attempt.end(State.INTERRUPTED, "A silo is back, and rejoins.")
        deadlines.leave_out_late(attempt, self._terms(job))

    def _waits_for(self, job: StoredJob, silos: set[str]) -> bool:
        if not (absent := ", ".join(sorted(silos - self._silos.keys()))):
            return False
        waited = time.monotonic() - self._missed_since.setdefault(job.id, time.monotonic())
        if (terms := self._terms(job.id)) and len(silos & self._silos.keys()) >= terms.min_silos:
            return waited < _GATHER_SECONDS
        if waited > self._party.config.grace_seconds:
            note = f"{absent} is not connected: its process has ended, or its network failed."
            self._settle(job, pb.Ending(state=State.PAUSED, note=note))
        elif job.ending.note != (note := f"Waiting for {absent} to connect."):
            state = State.QUEUED if job.state == State.QUEUED else State.INTERRUPTED
            self._set_state(job, state, pb.Ending(note=note))
        return True

    def _start(self, job: StoredJob) -> None:
        requests = self._store.requests(job.id)
        if self._waits_for(job, requests.keys() - {COORDINATOR}):
            return
        self._missed_since.pop(job.id, None)
        # Jobs that wait for an operator cost little, and must not hold up the others.
        running = [len(a.parties) for a in self._attempts.values() if not a.awaiting_approval]
        if len(running) >= MAX_RUNNING or sum(running) >= MAX_SEATS or job.id in self._driving:
            return
        self._results.drop(job.id)  # of an attempt that crashed
        attempt = Attempt(requests, self._results.folder / job.id, self._due.set)
        self._party.audit.record("attempted", job.id, attempt=attempt.token)
        self._set_state(job, State.RUNNING, pb.Ending())
        self._attempts[job.id] = attempt
        for party, request in requests.items():
            offer = pb.Offer(
                job=job.id, attempt=attempt.token, analyst=job.analyst, request=request
            )
            if party == COORDINATOR:
                self._driving.add(job.id)
                in_background(partial(self._drive, attempt, offer))
            elif party in self._silos:
                self._silos[party].notices.put(pb.Notice(offer=offer))
            else:
                attempt.leave_out(party)

    def _settle(self, job: StoredJob, ending: pb.Ending) -> None:
        """Stored first: if that fails, the next step tries again."""
        state, attempt = State(ending.state), self._attempts.get(job.id)
        if state == State.INTERRUPTED and self._interruptions[job.id] >= MAX_INTERRUPTIONS:
            state = State.PAUSED
            ending = pb.Ending(note=f"It was interrupted {MAX_INTERRUPTIONS} times. {ending.note}")
        if attempt:
            attempt.end(state, ending.note)
            self._reached[job.id] = attempt.progress
        if state != State.FINISHED:  # first, since that may be what frees the disk
            self._results.drop(job.id)
        relayed = attempt.relay.bytes if attempt else 0
        parties = attempt.parties if attempt else set(self._store.requests(job.id))
        facts = {"state": state, "note": ending.note, "relayed_bytes": relayed}
        if attempt and attempt.left_out:
            silos = sorted(attempt.left_out)
            self._party.audit.record("left_out", job.id, attempt=attempt.token, silos=silos)
        self._party.audit.record("ended" if state in FINAL else state, job.id, **facts)
        self._set_state(job, state, ending)
        log.info(state, extra={"job": job.id, "note": ending.note})
        _RELAYED.inc(relayed)
        self._attempts.pop(job.id, None)
        self._missed_since.pop(job.id, None)
        self._interruptions[job.id] += 1
        if state in AT_REST:
            del self._interruptions[job.id]
        if state in FINAL:
            self._reached.pop(job.id, None)
            monitoring.JOBS.labels(state).inc()
            ended = job._replace(state=state, ending=ending)
            for silo in self._silos.keys() & parties:
                self._silos[silo].notices.put(pb.Notice(ended=self.status(ended, silo)))
        self._due.set()

    def _drive(self, attempt: Attempt, offer: pb.Offer) -> None:
        """The coordinator's own role. It holds no data, so it has nothing to refuse or to read."""

        def source(dataset: str) -> Source:
            raise ProtocolError("The coordinator holds no datasets.")

        grant = Admission("policy", Policy(), source, {})
        try:
            take_part(
                self._members.pinned(), offer, LocalSeat(attempt, COORDINATOR), lambda *_: grant
            )
        finally:
            if COORDINATOR in attempt.unfinished:
                attempt.end(State.INTERRUPTED, "The coordinator's own role broke off.")
            with self._changed:
                self._driving.discard(offer.job)
            self._due.set()
            memory.give_back()
