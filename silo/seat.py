"""A silo's place in an attempt, over gRPC. Each lane is a stream with its own back-pressure."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import Message

from unpooled.errors import ProtocolError, StoppedError, StorageError
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.codec import chunks
from unpooled.wire.relay import ended_early
from unpooled.wire.rpc import Connection
from unpooled.wire.states import State

_QUEUED = 2
_RETRY_SECONDS = 0.5


class _Upload:
    """A client stream that is written to, where gRPC wants one that it reads from."""

    def __init__(self, connection: Connection, method: str) -> None:
        self._connection = connection
        self._queue: deque[Message | None] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self.call = connection.upload(method, iter(self._take, None))
        self.call.add_done_callback(self._end)

    def put(self, message: Message | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or len(self._queue) < _QUEUED)
            if not self._ended:
                self._queue.append(message)
                self._changed.notify_all()
                return
        self.wait()
        raise StoppedError("The job has ended.")

    def wait(self) -> None:
        """After a `put` of None, this returns once the coordinator has everything."""
        with self._connection.errors():
            self.call.result()

    def _take(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self._queue)
            self._changed.notify_all()
            return None if self._ended else self._queue.popleft()

    def _end(self, _: object) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()


class RemoteSeat:
    def __init__(self, connection: Connection, attempt: str, me: str) -> None:
        self._connection, self._attempt, self._me = connection, attempt, me
        self._uploads: dict[tuple[str, ...], _Upload] = {}
        self._downloads: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def join(self, hello: bytes) -> Mapping[str, bytes]:
        greeting = pb.Greeting(attempt=self._attempt, signed=hello)
        return dict(self._connection.call("Join", greeting, timeout=None).signed)

    def put(self, peer: str, lane: str, chunk: bytes) -> None:
        pipe = pb.Pipe(attempt=self._attempt, peer=peer, lane=lane)
        self._upload("Send", peer, lane).put(pb.Chunk(pipe=pipe, data=chunk))

    def get(self, peer: str, lane: str) -> bytes:
        with self._lock:
            if (peer, lane) not in self._downloads:
                pipe = pb.Pipe(attempt=self._attempt, peer=peer, lane=lane)
                self._downloads[peer, lane] = self._connection.call("Receive", pipe, timeout=None)
            download: Iterator[pb.Chunk] = self._downloads[peer, lane]
        with self._connection.errors():
            for chunk in download:
                return chunk.data
        raise ended_early(peer, self._me)

    def tell(self, stage: str, done: int, total: int) -> None:
        self._upload("Tell").put(
            pb.Progress(attempt=self._attempt, stage=stage, done=done, total=total)
        )

    def finish(self, outcome: bytes) -> None:
        with self._lock:
            earlier = list(self._uploads.values())
        # Said first, or two silos that each left the other's messages unread would wait for ever.
        last = self._upload("Finish")
        last.put(pb.Chunk(pipe=pb.Pipe(attempt=self._attempt), total=len(outcome)))
        for upload in earlier:
            upload.put(None)
        for chunk in chunks([memoryview(outcome)]):
            last.put(pb.Chunk(data=chunk))
        for upload in earlier:
            upload.wait()
        last.put(None)
        last.wait()

    def stop(self, state: State, reasons: Mapping[str, bytes]) -> None:
        ending = pb.Ending(attempt=self._attempt, state=state, reasons=reasons)
        while True:
            try:
                self._connection.call("Stop", ending)
                return
            except (StorageError, ProtocolError):
                # Its database is down, or it is past a limit. The others wait until it is told.
                time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        """Releases any thread of the role that still waits on a link."""
        with self._lock:
            for call in (*self._downloads.values(), *(up.call for up in self._uploads.values())):
                call.cancel()

    def _upload(self, method: str, *pipe: str) -> _Upload:
        with self._lock:
            if (method, *pipe) not in self._uploads:
                self._uploads[method, *pipe] = _Upload(self._connection, method)
            return self._uploads[method, *pipe]
