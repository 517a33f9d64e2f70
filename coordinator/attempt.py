"""One attempt at a job: its parties' hellos, their relay, and how it ended."""

import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from unpooled.errors import PolicyError, ProtocolError, StoppedError
from unpooled.files import writing_private
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.relay import Relay, went_on_without
from unpooled.wire.states import AWAITING_APPROVAL, State

_NOTES = {
    State.FAILED: "{} stopped the job. Its operator's log says why.",
    State.PAUSED: "{} cannot go on until its operator mends a fault. Its log says which.",
    State.INTERRUPTED: "{} lost its connection.",
}


class Attempt:
    def __init__(self, parties: Iterable[str], results: Path, on_end: Callable[[], None]) -> None:
        self.token, self.parties = secrets.token_hex(16), frozenset(parties)
        self.relay, self.progress = Relay(), pb.Progress()
        self.ending: pb.Ending | None = None
        self.active_at = time.monotonic()
        self.unfinished = set(self.parties)
        self.left_out: set[str] = set()  # silos that the job goes on without
        self.wanted_back = False  # by one of those
        self._met = False
        self._results, self._on_end = results, on_end
        self._hellos: dict[str, bytes] = {}
        self._asking: set[str] = set()
        self._finishing: set[str] = set()
        self._changed = threading.Condition()

    @property
    def awaiting_approval(self) -> list[str]:
        with self._changed:
            return sorted(self._asking - self._hellos.keys())

    @property
    def unheard(self) -> set[str]:
        with self._changed:
            return self.unfinished - self._hellos.keys()

    def join(self, party: str, hello: bytes) -> Mapping[str, bytes]:
        with self._changed:
            self.wanted_back |= party in self.left_out
            self._raise_if_ended(party)
            self._hellos.setdefault(party, hello)
            self.active_at = time.monotonic()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.ending or not self.unheard)
            self._raise_if_ended(party)
            self._met = True
            return self._hellos

    def leave_out(self, silo: str) -> None:
        with self._changed:
            if silo in self.unfinished and not self.ending:
                self.left_out.add(silo)
                if not self._met:  # All must be given the same hellos.
                    self._hellos.pop(silo, None)
                self._asking.discard(silo)
                self.relay.drop(silo)
                self._strike(silo)

    def tell(self, party: str, progress: pb.Progress) -> None:
        with self._changed:
            self._raise_if_ended(party)
            if progress.stage == AWAITING_APPROVAL:
                self._asking.add(party)
            else:
                self.progress, self.active_at = progress, time.monotonic()

    def finish(self, party: str, outcome: Iterable[bytes]) -> None:
        """Until its outcome is whole, a party may still be handing over its last messages."""
        with self._changed:
            self._raise_if_ended(party)
            if party in self._finishing:
                raise ProtocolError(f"{party} has sent its result already.")
            self._finishing.add(party)
        self.relay.stop_reading(party)
        try:
            with writing_private(self._results / self.token / party) as file:
                for part in outcome:
                    self.active_at = time.monotonic()
                    file.write(part)
        except OSError as error:
            self.end(State.PAUSED, f"The coordinator's disk fails: {error.strerror}.")
        self.relay.finish(party)
        with self._changed:
            if self.ending and self.ending.state != State.FINISHED:
                shutil.rmtree(self._results / self.token, ignore_errors=True)
            self._raise_if_ended(party)
            self._strike(party)

    def end(
        self, state: State, note: str, party: str = "", reasons: Mapping[str, bytes] = {}
    ) -> None:
        """The first end stays."""
        with self._changed:
            if self.ending is None:
                self.ending = pb.Ending(
                    attempt=self.token, state=state, note=note, party=party, reasons=reasons
                )
                self.relay.stop(note or "The job has finished.")
                self._changed.notify_all()
                self._on_end()

    def _strike(self, party: str) -> None:
        self.unfinished.discard(party)
        self._changed.notify_all()
        if not self.unfinished:
            self.end(State.FINISHED, "")

    def _raise_if_ended(self, party: str) -> None:
        if party in self.left_out:
            raise went_on_without(party)
        if self.ending:
            raise StoppedError(self.ending.note)


@dataclass(frozen=True)
class LocalSeat:
    """What one party may do in an attempt. The gRPC service and the coordinator's role use it."""

    attempt: Attempt
    me: str

    def join(self, hello: bytes) -> Mapping[str, bytes]:
        return self.attempt.join(self.me, hello)

    def put(self, peer: str, lane: str, chunk: bytes) -> None:
        self.attempt.relay.put(self.me, self._member(peer), lane, chunk)
        self.attempt.active_at = time.monotonic()

    def get(self, peer: str, lane: str) -> bytes:
        return self.attempt.relay.get(self._member(peer), self.me, lane)

    def tell(self, stage: str, done: int, total: int) -> None:
        self.attempt.tell(self.me, pb.Progress(stage=stage[:80], done=done, total=total))

    def finish(self, outcome: bytes) -> None:
        self.attempt.finish(self.me, [outcome])

    def stop(self, state: State, reasons: Mapping[str, bytes]) -> None:
        if state not in _NOTES:
            raise PolicyError("A silo may only fail, pause or interrupt a job.")
        told = {} if state == State.INTERRUPTED else reasons
        if self.me not in self.attempt.left_out:
            self.attempt.end(state, _NOTES[state].format(self.me), self.me, told)

    def _member(self, peer: str) -> str:
        if peer not in self.attempt.parties or peer == self.me:
            raise PolicyError(f"{peer[:64]!r} has no part in this job.")
        return peer
