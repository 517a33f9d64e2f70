"""What `unpooled-coordinator doctor` checks beyond what all parties do."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coordinator.store import REVISION, Member, Store
from unpooled.errors import UnreachableError
from unpooled.party import doctor
from unpooled.party.audit.log import MALFORMED
from unpooled.party.certificates import AUTHORITY_KEY_NAME, Credential
from unpooled.party.config import CoordinatorConfig
from unpooled.party.doctor import Faults, Finding
from unpooled.party.enrolment import explained
from unpooled.party.folder import COORDINATOR, Party
from unpooled.wire.rpc import CALL_SECONDS, VERSION

_STATES = {"invited": "invited", "enrolled": "active", "revoked": "revoked"}  # by audit event


def examine(folder: Path) -> Iterator[Finding]:
    return doctor.examine(folder, COORDINATOR, CoordinatorConfig, _own_checks)


def _own_checks(party: Party[CoordinatorConfig]) -> Iterator[Finding]:
    yield from doctor.guarded("authority", _authority(party.folder))
    yield from doctor.guarded("server", _server(party))
    yield from doctor.guarded("database", _database(party))


def _authority(folder: Path) -> Iterator[Finding]:
    try:
        authority = Credential.load(folder / AUTHORITY_KEY_NAME)
    except (OSError, ValueError):
        yield Finding("authority", "failure", f"{AUTHORITY_KEY_NAME} cannot be read. Restore it.")
        return
    end = f"{authority.certificate.not_valid_after_utc:%F}"
    if authority.is_due:
        yield Finding("authority", "warning", f"It ends on {end}. Found a new federation by then.")
    else:
        yield Finding("authority", "ok", f"It holds until {end}.")


def _server(party: Party[CoordinatorConfig]) -> Iterator[Finding]:
    """At the address that the others dial, so that DNS and any forwarding are tried too."""
    address, authority = party.config.coordinator, party.authority()
    credentials = grpc.ssl_channel_credentials(authority, *party.credential().pem())
    options = [("grpc.enable_http_proxy", False), ("grpc.use_local_subchannel_pool", True)]
    with (
        grpc.secure_channel(address, credentials, options) as channel,
        explained(address, authority),
    ):
        try:
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), CALL_SECONDS)
        except grpc.RpcError as error:
            raise UnreachableError("It does not answer.", detail=error.details() or "") from None
    yield Finding("server", "ok", f"It answers at {address}. Members need version {VERSION}.")


def _database(party: Party[CoordinatorConfig]) -> Iterator[Finding]:
    with closing(Store(party.folder, party.config.database, upgrade=False)) as store:
        revision = store.revision()
        members = store.members() if revision == REVISION else {}
    if revision is None:
        yield Finding("database", "ok", "It is empty. The next command makes its tables.")
    elif revision.isdecimal() and int(revision) < int(REVISION):
        yield Finding("database", "warning", "It is from an earlier version: `run` migrates it.")
        return
    elif revision != REVISION:
        yield Finding("database", "failure", "It is from a later version. Upgrade Unpooled.")
        return
    else:
        yield Finding("database", "ok", "It answers, and its tables are this version's.")
    yield from _members(party, members)


def _members(party: Party[CoordinatorConfig], members: dict[str, Member]) -> list[Finding]:
    """An old backup of the database would bring revoked members back. The audit log knows."""
    logged = {}
    if party.audit.path.exists():
        with party.audit.path.open("rb") as lines:
            for line in lines:
                with suppress(*MALFORMED):  # The check of the log reports these.
                    entry = json.loads(line)
                    logged[entry["name"]] = _STATES[entry["event"]]
    faults: Faults = []
    for name, state in logged.items():
        stored = members[name].state if name in members else "unknown"
        if state != stored and (state, stored) != ("revoked", "unknown"):
            cure = "Revoke it again" if state == "revoked" else "Invite it again"
            message = f"{name} is {state} in the audit log, but {stored} in the database."
            faults.append(("failure", f"{message} {cure}, or restore a newer database."))
    active = sum(member.state == "active" for member in members.values())
    return doctor.or_ok("members", faults, f"{active} are active, as the audit log says.")
