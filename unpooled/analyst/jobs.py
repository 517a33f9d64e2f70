"""One job from the analyst's side: sign it, follow it, and open what comes back."""

import datetime
import itertools
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar, cast

from unpooled.analyst.progress import showing
from unpooled.arrays import Record
from unpooled.errors import (
    Error,
    PolicyError,
    ProtocolError,
    SpecError,
    StoppedError,
    StorageError,
    UnreachableError,
)
from unpooled.files import write_private
from unpooled.party.config import Config
from unpooled.party.envelopes import Outcome, Request
from unpooled.party.folder import COORDINATOR, Party
from unpooled.party.receipt import Receipt, Receipted
from unpooled.party.run import explain
from unpooled.party.working import working_folder
from unpooled.specs.base import suggestion
from unpooled.tasks import AnyTask
from unpooled.tasks.learned import learned
from unpooled.threads import side_by_side
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.codec import M, decode
from unpooled.wire.rpc import Connection
from unpooled.wire.states import AT_REST, State

log = logging.getLogger(__name__)
R = TypeVar("R")
PATIENCE_SECONDS = 20  # for a coordinator that restarts


class Submitted(Record):
    """The analyst's own copy of a job: the coordinator cannot read the spec."""

    format: Literal[1] = 1
    silos: tuple[str, ...]
    task: AnyTask

    @property
    def parties(self) -> tuple[str, ...]:
        return (*self.silos, COORDINATOR) if self.task.driver else self.silos


class JobStatus(Record):
    id: str
    submitted: datetime.datetime
    kind: str  # of its task; empty if it was submitted from another folder
    state: State
    note: str  # what it waits for, or why it stopped
    stage: str
    done: int
    total: int


def _copy_of(analyst: Party[Config], job: str) -> Path:
    return working_folder(analyst.folder, job).with_suffix(".json")


def _submitted(analyst: Party[Config], job: str) -> Submitted:
    try:
        return Submitted.model_validate_json(_copy_of(analyst, job).read_bytes())
    except (OSError, ValueError):
        raise SpecError(
            f"{analyst.folder} has no copy of job {job}. Use the folder that submitted it."
        ) from None


def status_of(analyst: Party[Config], status: pb.Status) -> JobStatus:
    try:
        kind: str = _submitted(analyst, status.job).task.kind
    except SpecError:
        kind = ""
    return JobStatus(
        id=status.job,
        kind=kind,
        submitted=datetime.datetime.fromtimestamp(round(status.submitted), datetime.UTC),
        state=State(status.state),
        note=str(explain(analyst, status)),
        stage=status.progress.stage,
        done=status.progress.done,
        total=status.progress.total,
    )


@dataclass(frozen=True, repr=False)
class JobHandle:
    """A job runs at the coordinator whether or not anyone holds its handle."""

    _analyst: Party[Config]
    _connection: Connection
    id: str

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def status(self) -> JobStatus:
        (status,) = self._connection.call("ListJobs", pb.JobIds(jobs=[self.id])).jobs
        return status_of(self._analyst, status)

    def cancel(self) -> None:
        self._connection.call("Cancel", pb.JobId(job=self.id))
        self._analyst.audit.record("cancelled", self.id)

    def resume(self) -> None:
        """Go on with a paused job, from its last checkpoint."""
        self._connection.call("Resume", pb.JobId(job=self.id))
        self._analyst.audit.record("resumed", self.id)

    def wait(self) -> None:
        """Show progress until the job finishes. If it fails, pauses or is cancelled, raise why."""
        with showing() as show:
            status = self._watch(show)
        if status.state == State.FINISHED:
            return
        error = explain(self._analyst, status)
        if status.state == State.PAUSED:
            error = type(error)(
                f"{error} Job {self.id} is paused: `resume` it when that is mended."
            )
        else:
            self._analyst.audit.record(
                "failed", self.id, kind=type(error).__name__, reason=str(error)
            )
        raise error

    def submitted(self) -> Submitted:
        return _submitted(self._analyst, self.id)

    def record(self, kind: type[M]) -> M:
        """What the finished job's one reporting party sent."""
        audit, submitted = self._analyst.audit, self.submitted()

        def fetch(party: str) -> Outcome | None:
            try:
                return self._patiently(partial(self._fetch, party))
            except StoppedError as error:
                needed = submitted.task.deadline is None or party == COORDINATOR
                if needed or isinstance(error, UnreachableError):
                    raise
                return None

        fetched = zip(submitted.parties, side_by_side(fetch, submitted.parties), strict=True)
        outcomes = {party: outcome for party, outcome in fetched if outcome}
        if lost := sorted(set(submitted.parties) - set(outcomes)):
            audit.record("left_out", self.id, silos=lost)
            log.warning("The job ended without %s, which may lack the model.", ", ".join(lost))
        if len({outcome.attempt for outcome in outcomes.values()}) > 1:
            raise ProtocolError(
                "The results come from different attempts at the job. "
                "Ask the coordinator's operator to look into it."
            )
        audit.countersign(self.id, heads := [outcome.head for outcome in outcomes.values()])
        senders = [party for party, outcome in outcomes.items() if outcome.result.size]
        if len(senders) != 1:
            raise ProtocolError(f"{len(senders)} parties sent a result. Check their versions.")
        result, size = decode(iter([outcomes[senders[0]].result.tobytes()]), kind, senders[0])
        audit.record("received", self.id, sender=senders[0], kind=kind.__name__, bytes=size)
        with suppress(UnreachableError, StorageError):  # The next job's witness covers this one.
            self._analyst.witness(self._connection)
        if isinstance(result, Receipted):
            receipt = Receipt(job=self.id, heads=heads, learned=learned(submitted.task))
            return result.model_copy(update={"receipt": receipt})
        return result

    def _watch(self, show: Callable[[pb.Status], None]) -> pb.Status:
        heard_at = time.monotonic()
        while True:
            try:
                with closing(self._connection.stream("Watch", pb.JobId(job=self.id))) as statuses:
                    for status in statuses:
                        if status.state in AT_REST:
                            return cast(pb.Status, status)
                        heard_at = time.monotonic()
                        show(status)
            except UnreachableError as error:
                show(pb.Status(note="Waiting for the coordinator."))
                self._wait_or_raise(error, heard_at)

    def _patiently(self, call: Callable[[], R]) -> R:
        started = time.monotonic()
        while True:
            try:
                return call()
            except UnreachableError as error:
                self._wait_or_raise(error, started)

    def _wait_or_raise(self, error: Error, heard_at: float) -> None:
        if time.monotonic() - heard_at > PATIENCE_SECONDS:
            raise UnreachableError(
                f"{error} If it had received job {self.id}, that goes on when it is back."
            ) from None
        time.sleep(0.2)

    def _fetch(self, party: str) -> Outcome:
        chunks = self._connection.stream("Fetch", pb.Outcome(job=self.id, party=party))
        sealed = b"".join(chunk.data for chunk in chunks)
        outcome = self._analyst.unseal(self.id, party, sealed, Outcome)
        self._analyst.check_head(party, outcome.head)
        return outcome


def pinned_silos(analyst: Party[Config]) -> list[str]:
    return [name for name in analyst.config.pins if name not in (COORDINATOR, analyst.name)]


def submit(
    analyst: Party[Config], connection: Connection, task: AnyTask, silos: Sequence[str] | None
) -> JobHandle:
    """With no silos named, all that the analyst has pinned."""
    pinned = pinned_silos(analyst)
    if not (silos := silos or pinned):
        raise SpecError("No silo is pinned. Add their fingerprints to [pins] in config.toml.")
    for silo in silos:
        if silo not in pinned:
            hint = suggestion(silo, pinned) or " Add its fingerprint to [pins] in config.toml."
            raise SpecError(f"No silo {silo!r} is pinned.{hint}")
    job = JobHandle(analyst, connection, secrets.token_hex(16))
    submitted = Submitted(silos=tuple(silos), task=task)
    write_private(_copy_of(analyst, job.id), submitted.model_dump_json().encode())
    head = analyst.audit.record("submitted", job.id, silos=silos, task=task.model_dump(mode="json"))
    request = Request(silos=submitted.silos, task=task, head=head)
    sealed = {party: analyst.seal(job.id, party, request) for party in submitted.parties}
    submission, tries = pb.Submission(job=job.id, requests=sealed), itertools.count()

    def hand_over() -> None:
        if next(tries):  # The last try may have arrived, and only its reply been lost.
            with suppress(PolicyError):
                job.status()
                return
        connection.call("Submit", submission)

    with _cancelling_on_interrupt(job):
        job._patiently(hand_over)
    return job


def attend(job: JobHandle) -> JobHandle:
    """Wait for a job that its caller has no handle to, so an interrupt cancels it."""
    with _cancelling_on_interrupt(job):
        job.wait()
    return job


@contextmanager
def _cancelling_on_interrupt(job: JobHandle) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        try:
            job.cancel()
        except PolicyError:
            pass  # It had not arrived.
        except Error as error:
            log.warning("Job %s may still run: `cancel` it later. %s", job.id, error)
        raise
