"""One job's bounded pipes between parties: the coordinator's relay, and the in-memory network."""

import threading
from collections import deque
from dataclasses import dataclass

from unpooled.errors import PolicyError, ProtocolError, StoppedError

PIPE_BYTES, PIPE_CHUNKS = 4 << 20, 1024  # A pipe that holds either is full.
MAX_LANES = 16  # from one party to another


def ended_early(sender: str, receiver: str) -> ProtocolError:
    return ProtocolError(
        f"{sender} finished while {receiver} still expected a message. "
        "Check that every party runs the same, unmodified version."
    )


def went_on_without(party: str) -> StoppedError:
    return StoppedError(f"The job went on without {party}.")


class _Pipe:
    def __init__(self, lock: threading.Lock) -> None:
        self.chunks: deque[bytes] = deque()
        self.bytes = 0
        self.changed = threading.Condition(lock)


class Relay:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pipes: dict[tuple[str, str], dict[str, _Pipe]] = {}
        self._deaf: set[str] = set()
        self._finished: set[str] = set()
        self._dropped: set[str] = set()
        self._stopped = ""
        self.bytes = 0

    def put(self, sender: str, receiver: str, lane: str, chunk: bytes) -> None:
        with self._lock:
            pipe = self._pipe(sender, receiver, lane)
            while not self._stopped and receiver not in self._deaf and sender not in self._dropped:
                if pipe.bytes < PIPE_BYTES and len(pipe.chunks) < PIPE_CHUNKS:
                    pipe.chunks.append(chunk)
                    pipe.bytes += len(chunk)
                    self.bytes += len(chunk)
                    pipe.changed.notify_all()
                    return
                pipe.changed.wait()
            self._raise_if_over(sender)

    def get(self, sender: str, receiver: str, lane: str) -> bytes:
        with self._lock:
            pipe = self._pipe(sender, receiver, lane)
            while True:
                self._raise_if_over(sender, receiver)
                if pipe.chunks:
                    pipe.bytes -= len(pipe.chunks[0])
                    pipe.changed.notify_all()
                    return pipe.chunks.popleft()
                if sender in self._finished or receiver in self._deaf:
                    raise ended_early(sender, receiver)
                pipe.changed.wait()

    def stop_reading(self, party: str) -> None:
        """What is sent to the party from now on is dropped, so that no sender waits for it."""
        with self._lock:
            self._deaf.add(party)
            self._wake_all()

    def finish(self, party: str) -> None:
        """The party sends and reads no more. What it has sent is still delivered."""
        with self._lock:
            self._deaf.add(party)
            self._finished.add(party)
            self._wake_all()

    def drop(self, party: str) -> None:
        """The job goes on without the party. Whoever waits for it is told so, as is the party."""
        with self._lock:
            self._deaf.add(party)
            self._dropped.add(party)
            self._wake_all()

    def stop(self, reason: str) -> None:
        with self._lock:
            self._stopped = self._stopped or reason
            self._wake_all()
            self._pipes.clear()

    def _raise_if_over(self, *parties: str) -> None:
        if self._stopped:
            raise StoppedError(self._stopped)
        for party in self._dropped.intersection(parties):
            raise went_on_without(party)

    def _pipe(self, sender: str, receiver: str, lane: str) -> _Pipe:
        lanes = self._pipes.setdefault((sender, receiver), {})
        if lane not in lanes:
            if len(lanes) == MAX_LANES:
                raise PolicyError(f"{sender} and {receiver} opened over {MAX_LANES} lanes.")
            lanes[lane] = _Pipe(self._lock)
        return lanes[lane]

    def _wake_all(self) -> None:
        for lanes in self._pipes.values():
            for pipe in lanes.values():
                pipe.changed.notify_all()


@dataclass(frozen=True)
class LocalTransport:
    """The transport of a party in the relay's own process."""

    relay: Relay
    me: str

    def put(self, peer: str, lane: str, chunk: bytes) -> None:
        self.relay.put(self.me, peer, lane, chunk)

    def get(self, peer: str, lane: str) -> bytes:
        return self.relay.get(peer, self.me, lane)
