"""All that a protocol sees of the network: ordered, private, typed messages to one peer."""

import hashlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from unpooled.arrays import Record
from unpooled.errors import ProtocolError
from unpooled.wire.codec import CHUNK_BYTES, M, chunks, decode, encode, malformed

Shape = tuple[int | None, ...]
TAG_BYTES, _NONCE_BYTES = 16, 12


class Transport(Protocol):
    """Carries one party's chunks in one job. Both calls raise once the job has stopped."""

    def put(self, peer: str, lane: str, chunk: bytes) -> None:
        """Wait while the peer is several chunks behind."""

    def get(self, peer: str, lane: str) -> bytes: ...


class Crossing(NamedTuple):
    """A message about to leave, or just arrived."""

    direction: Literal["sent", "received"]
    peer: str
    lane: str
    message: Record
    size: int


class Links:
    """One party's links in one job. `secrets` holds a fresh shared secret for each peer."""

    def __init__(
        self,
        me: str,
        transport: Transport,
        secrets: Mapping[str, bytes],
        observe: Callable[[Crossing], None],
    ) -> None:
        self.me, self.transport, self.observe = me, transport, observe
        self.parties = frozenset({me, *secrets})  # in this attempt
        self._secrets = secrets
        self._open: dict[tuple[str, str], Link] = {}
        self._lock = threading.Lock()

    def to(self, peer: str, lane: str = "main") -> "Link":
        with self._lock:
            if (peer, lane) not in self._open:
                self._open[peer, lane] = Link(self, peer, lane)
            return self._open[peer, lane]

    @property
    def traffic(self) -> int:
        """The bytes of all messages sent and received so far."""
        with self._lock:
            return sum(link.sent + link.received for link in self._open.values())

    def shared_key(self, peer: str, *purpose: str) -> bytes:
        """32 bytes known to this party and the peer alone, new for every job and purpose."""
        label = json.dumps(purpose).encode()
        return hashlib.blake2b(label, key=self._secrets[peer], digest_size=32).digest()


class Link:
    """One thread may send while another receives. More threads need a lane each.

    `send` waits while the peer is a few megabytes behind, so two parties must not both send
    much before either receives.
    """

    def __init__(self, links: Links, peer: str, lane: str) -> None:
        self.peer, self.sent, self.received = peer, 0, 0
        self.chunk_bytes = CHUNK_BYTES  # smaller ones cost more work, but clear the relay sooner
        self._links, self._lane = links, lane
        self._sealer = AESGCM(links.shared_key(peer, "link", links.me, peer, lane))
        self._opener = AESGCM(links.shared_key(peer, "link", peer, links.me, lane))
        # Counting nonces, as in TLS 1.3: a dropped, repeated or reordered chunk fails to open.
        self._send_nonces, self._recv_nonces = (
            (count.to_bytes(_NONCE_BYTES) for count in itertools.count()) for _ in range(2)
        )

    def lane(self, name: str) -> "Link":
        """Another stream to the same peer, with its own order and back-pressure."""
        return self._links.to(self.peer, f"{self._lane}/{name}")

    def send(self, message: Record) -> None:
        send_to_all([self], message)

    def recv(self, kind: type[M], **shapes: Shape) -> M:
        """The next message. Each keyword gives an array field's shape; None fits any length."""
        message, size = decode(iter(self._next_chunk, b""), kind, self.peer)
        for field, wanted in shapes.items():
            found = getattr(message, field).shape
            if len(found) != len(wanted) or any(
                want not in (None, size) for want, size in zip(wanted, found, strict=True)
            ):
                raise malformed(self.peer, kind, f"{field} has shape {found}, not {wanted}")
        self.received += size
        self._links.observe(Crossing("received", self.peer, self._lane, message, size))
        return message

    def _put(self, message: Record, parts: list[memoryview]) -> None:
        self.sent += (size := sum(map(len, parts)))
        self._links.observe(Crossing("sent", self.peer, self._lane, message, size))
        for chunk in chunks(parts, self.chunk_bytes):
            self._links.transport.put(self.peer, self._lane, self._seal(chunk))

    def _seal(self, chunk: bytes) -> bytes:
        return self._sealer.encrypt(next(self._send_nonces), chunk, None)

    def _next_chunk(self) -> bytes:
        sealed, nonce = self._links.transport.get(self.peer, self._lane), next(self._recv_nonces)
        try:
            return self._opener.decrypt(nonce, sealed, None)
        except InvalidTag as error:
            raise ProtocolError(
                f"A message from {self.peer} was changed, dropped or replayed on its way. "
                "Ask the coordinator's operator to look into it."
            ) from error


def send_to_all(links: Iterable[Link], message: Record) -> None:
    parts = encode(message)
    for link in links:
        link._put(message, parts)
