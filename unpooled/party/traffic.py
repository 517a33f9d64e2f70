"""The audit log's view of a job's links."""

import threading
from collections import Counter

from unpooled.party.audit.log import AuditLog
from unpooled.wire.link import Crossing


class Traffic:
    """Logs each kind of message before its first one leaves, and counts them all."""

    def __init__(self, audit: AuditLog, job: str) -> None:
        self._audit, self._job = audit, job
        self._messages = Counter[tuple[str, str, str]]()
        self._bytes = Counter[tuple[str, str, str]]()
        self._lock = threading.Lock()

    def observe(self, crossing: Crossing) -> None:
        kind = type(crossing.message).__name__
        key = crossing.direction, crossing.peer, kind
        with self._lock:
            if crossing.direction == "sent" and key not in self._messages:
                self._audit.record("sending", self._job, to=crossing.peer, kind=kind)
            self._messages[key] += 1
            self._bytes[key] += crossing.size

    def totals(self) -> list[dict[str, object]]:
        with self._lock:
            return [
                dict(zip(("direction", "peer", "kind"), key, strict=True))
                | {"messages": count, "bytes": self._bytes[key]}
                for key, count in sorted(self._messages.items())
            ]
