"""Refused callers go into the audit log, at a rate that a stranger cannot use to fill the disk."""

import logging
import os
import re
import sys
import threading
import time
from collections import defaultdict, deque

from prometheus_client import Counter

from unpooled.party import monitoring
from unpooled.party.audit.log import AuditLog
from unpooled.threads import in_background

log = logging.getLogger(__name__)
_REFUSED = Counter("unpooled_refusals", "Calls and TLS handshakes that were refused.")
_PER_MINUTE = 30  # for each caller; the metric counts the rest


class Refusals:
    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._recent = defaultdict[str, deque[float]](lambda: deque(maxlen=_PER_MINUTE))
        self._lock = threading.Lock()

    def note(self, caller: str, call: str, reason: str) -> None:
        _REFUSED.inc()
        with self._lock:
            now = time.monotonic()
            recent = self._recent[caller]
            if len(recent) == _PER_MINUTE and recent[0] > now - 60:
                return
            recent.append(now)
        log.warning("refused", extra={"caller": caller, "call": call, "reason": reason})
        with monitoring.logging_errors():
            self._audit.record("refused", caller=caller, call=call, reason=reason)

    def watch_handshakes(self, party: str) -> None:
        """gRPC tells Python nothing of a failed handshake, but prints it to standard error."""
        monitoring.log_to(original := os.fdopen(os.dup(2), "w"), party)
        sys.stderr = original
        reader, writer = os.pipe()
        os.dup2(writer, 2)

        def read() -> None:
            with os.fdopen(reader, errors="replace") as lines:
                for line in lines:
                    if found := re.search("Handshake failed.*", line):
                        self.note("unknown", "TLS", found[0])
                    else:
                        log.info("grpc", extra={"line": line.rstrip()})

        in_background(read)
