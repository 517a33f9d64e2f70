"""One party's part in one job, from the analyst's request to its last audit entry."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey

from unpooled.arrays import Record
from unpooled.errors import (
    AuditError,
    Error,
    OverlapError,
    PolicyError,
    ProtocolError,
    StoppedError,
    StorageError,
    UnreachableError,
)
from unpooled.job import Job
from unpooled.party.audit.log import Head
from unpooled.party.config import Config
from unpooled.party.envelopes import MAX_REASON_LENGTH, Hello, Outcome, Reason, Request
from unpooled.party.folder import COORDINATOR, Party
from unpooled.party.traffic import Traffic
from unpooled.party.working import begin_attempt, working_folder
from unpooled.policy import Policy
from unpooled.source import Source
from unpooled.wire.codec import encode
from unpooled.wire.federation_pb2 import Offer, Status
from unpooled.wire.link import Crossing, Links, Transport
from unpooled.wire.states import State

log = logging.getLogger(__name__)
_STATES = {  # any other error is final
    StoppedError: State.INTERRUPTED,
    UnreachableError: State.INTERRUPTED,
    StorageError: State.PAUSED,
    AuditError: State.PAUSED,
}


class Seat(Transport, Protocol):
    """A party's place in one attempt at a job."""

    def join(self, hello: bytes) -> Mapping[str, bytes]:
        """Wait for every party's signed hello."""

    def tell(self, stage: str, done: int, total: int) -> None: ...

    def finish(self, outcome: bytes) -> None: ...

    def stop(self, state: State, reasons: Mapping[str, bytes]) -> None:
        """End the attempt, unless it has ended."""


class Admission(NamedTuple):
    """What a party grants to a request that it accepts."""

    by: str
    policy: Policy
    source: Callable[[str], Source]
    datasets: Mapping[str, str]
    charge: Callable[[float], None] = lambda share: None
    confirm: Callable[[], None] = lambda: None  # raises if the grant has been taken back


def take_part(
    party: Party[Config], offer: Offer, seat: Seat, admit: Callable[[Request, Path], Admission]
) -> None:
    """Run one attempt to its end. Whatever goes wrong is logged and told, not raised."""
    job, analyst, attempt, audit = offer.job, offer.analyst, offer.attempt, party.audit
    traffic, partners, accepted = Traffic(audit, job), list[str](), False
    try:
        working = working_folder(party.folder, job)
        request = party.unseal(job, analyst, offer.request, Request)
        party.check_head(analyst, request.head)
        task, silos = request.task, request.silos
        if analyst in (COORDINATOR, *silos) or COORDINATOR in silos:
            raise PolicyError("The request gives one party two roles. Have an analyst submit it.")
        spec = task.model_dump(mode="json")
        audit.record("requested", job, attempt=attempt, analyst=analyst, silos=silos, task=spec)
        digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
        begin_attempt(working, digest, attempt)
        grant = admit(request, working)
        partners = [silo for silo in silos if silo != party.name]
        disclosures = sorted(task.disclosures)
        head = audit.record("accepted", job, attempt=attempt, by=grant.by, disclosures=disclosures)
        secrets = _meet(party, offer, request, digest, seat, head)
        accepted = True

        def observe(crossing: Crossing) -> None:
            if crossing.direction == "sent":
                grant.confirm()
            traffic.observe(crossing)

        def tell(stage: str, done: int, total: int) -> None:
            grant.confirm()
            seat.tell(stage, done, total)

        context = Job(
            id=job,
            silos=silos,
            links=Links(party.name, seat, secrets, observe),
            policy=grant.policy,
            source=grant.source,
            datasets=grant.datasets,
            charge=grant.charge,
            progress=tell,
            unseal=party.identity.unseal,
            models=party.folder / "models",
            working=working,
            record=partial(audit.record, job=job, attempt=attempt),
        )
        role = task.driver if party.name == COORDINATOR else task.role
        result: Record | None = resolve_name(str(role))(context, task)
        grant.confirm()
        encoded = b""
        if result is not None:
            encoded = b"".join(encode(result))
            traffic.observe(Crossing("sent", analyst, "outcome", result, len(encoded)))
        head = audit.record("finished", job, attempt=attempt, traffic=traffic.totals())
        outcome = Outcome(attempt=attempt, result=np.frombuffer(encoded, np.uint8), head=head)
        seat.finish(party.seal(job, analyst, outcome))
        log.info("finished", extra={"job": job})
    except Exception as raised:
        _give_up(party, offer, seat, _ours(raised, job), traffic, partners, accepted)


def _give_up(
    party: Party[Config],
    offer: Offer,
    seat: Seat,
    error: Error,
    traffic: Traffic,
    partners: list[str],
    accepted: bool,
) -> None:
    """Log why the attempt ends here, and tell those who may know."""
    job, analyst, audit = offer.job, offer.analyst, party.audit
    state = _STATES.get(type(error), State.FAILED)
    facts = {"attempt": offer.attempt, "kind": type(error).__name__, "reason": str(error)}
    log.error(state, extra={"job": job, **facts, "detail": error.detail})
    with suppress(AuditError):  # It is in the log above, and the analyst must still be told.
        if isinstance(error, PolicyError) and not accepted:
            audit.record("refused", job, analyst=analyst, **facts)
        else:
            event = "failed" if state == State.FAILED else "interrupted"
            audit.record(event, job, **facts, traffic=traffic.totals())
    reason = Reason(kind=type(error).__name__, message=str(error)[:MAX_REASON_LENGTH])
    readers = {analyst, *(partners if isinstance(error, OverlapError) else [])}
    reasons = {}
    for reader in {party.name, *readers}:
        with suppress(PolicyError, CryptoError):  # It is not pinned, or its pin is no key.
            reasons[reader] = party.seal(job, reader, reason)
    with suppress(Error):  # The coordinator sees a lost connection by itself.
        seat.stop(state, reasons)


def _meet(
    party: Party[Config], offer: Offer, request: Request, digest: str, seat: Seat, head: Head
) -> dict[str, bytes]:
    """Agree a fresh secret with each peer, by X25519 keys that their pinned keys signed."""
    job, key = offer.job, PrivateKey.generate()
    public = key.public_key.encode()
    own = Hello(attempt=offer.attempt, request_digest=digest, public_key=public, head=head)
    signed = seat.join(party.sign(job, own))
    peers = {*request.silos, *([COORDINATOR] if request.task.driver else [])} - {party.name}
    if request.task.deadline is not None and (absent := peers - {COORDINATOR, *signed}):
        party.audit.record("left_out", job, attempt=offer.attempt, silos=sorted(absent))
        peers -= absent
    secrets, heads = {}, [request.head]
    for peer in sorted(peers):
        hello = party.check(job, peer, signed.get(peer, b""), Hello)
        if hello.request_digest != digest:
            raise ProtocolError(f"{peer} was sent a different spec for this job. Submit it again.")
        if hello.attempt != offer.attempt:
            raise ProtocolError(
                f"The key of {peer} was replayed from another attempt. "
                "Ask the coordinator's operator to look into it."
            )
        party.check_head(peer, hello.head)
        if party.name < peer:
            secrets[peer], _ = sodium.crypto_kx_client_session_keys(
                public, key.encode(), hello.public_key
            )
        else:
            _, secrets[peer] = sodium.crypto_kx_server_session_keys(
                public, key.encode(), hello.public_key
            )
        heads.append(hello.head)
    party.audit.countersign(job, heads)
    return secrets


def _ours(error: Exception, job: str) -> Error:
    if isinstance(error, Error):
        return error
    log.error("unexpected error", exc_info=error, extra={"job": job})
    if isinstance(error, OSError) and error.errno:
        return StorageError(
            f"Its disk fails: {os.strerror(error.errno)}. Its operator must mend it."
        )
    # A library's message may quote a cell, so only the type leaves.
    return Error(f"An unexpected {type(error).__name__}. Its operator's log has the details.")


def explain(party: Party[Config], status: Status) -> Error:
    """Why a job ended or paused, as far as this party may know."""
    if not status.reason:
        return StoppedError(status.note)
    try:
        return party.unseal(status.job, status.party, status.reason, Reason).error(status.party)
    except Error as error:  # The job has ended all the same.
        return type(error)(f"{status.note} {error}")
