"""The checks that every party's `doctor` command makes. They write nothing, and claim nothing."""

import datetime
import json
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import typer
from cryptography import x509

from unpooled.errors import Error, SpecError
from unpooled.party.audit.log import HeadFile
from unpooled.party.audit.verify import verify
from unpooled.party.certificates import (
    AUTHORITY_KEY_NAME,
    AUTHORITY_NAME,
    CLOCK_SKEW,
    TLS_NAME,
    Credential,
    Subject,
)
from unpooled.party.config import CONFIG_NAME, Config
from unpooled.party.enrolment import explained
from unpooled.party.folder import COORDINATOR, IDENTITY_NAME, C, Party, open_party
from unpooled.text import printable
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.rpc import VERSION

Level = Literal["ok", "warning", "failure"]
Faults = list[tuple[Level, str]]
Enrolled = Mapping[str, pb.Member]
_PROGRAMS = {"analyst": "unpooled", "silo": "unpooled-silo", COORDINATOR: "unpooled-coordinator"}
_SOON = datetime.timedelta(days=30)
_DRIFT_SECONDS = 60


class Finding(NamedTuple):
    check: str
    level: Level
    message: str


def report(findings: Iterable[Finding], as_json: bool) -> None:
    """Print each finding as it comes, and exit with 1 if any is a failure."""
    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            typer.echo(printable(f"{finding.level:<8} {finding.check}: {finding.message}"))
    healthy = all(finding.level != "failure" for finding in seen)
    if as_json:
        typer.echo(json.dumps({"healthy": healthy, "findings": [f._asdict() for f in seen]}))
    raise typer.Exit(0 if healthy else 1)


def guarded(check: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """An error ends its check, and no other. The operator may read its detail."""
    try:
        yield from findings
    except Error as error:
        yield Finding(check, "failure", f"{error} {error.detail}".strip())
    except OSError as error:
        yield Finding(check, "failure", f"{error}. Check the path, its permissions and the disk.")


def examine(
    folder: Path, role: str, kind: type[C], own_checks: Callable[[Party[C]], Iterable[Finding]]
) -> Iterator[Finding]:
    def findings() -> Iterator[Finding]:
        party = _open(folder, role, kind)
        yield Finding(
            "config", "ok", f'Its line for others is {party.name} = "{party.identity.pin}"'
        )
        yield from guarded("keys", _keys(folder))
        yield from guarded("certificate", _certificates(party))
        yield from own_checks(party)
        yield from guarded("audit", _audit(party))

    return guarded("config", findings())


def membership(
    party: Party[Config], own_checks: Callable[[Enrolled], Iterable[Finding]]
) -> Iterator[Finding]:
    """What a silo or an analyst learns from one call to the coordinator."""

    def findings() -> Iterator[Finding]:
        address, authority = party.config.coordinator, party.authority()
        with party.connect() as connection, explained(address, authority):
            connection.call("ListMembers", pb.Empty())  # connects, so that the next call is quick
            asked = time.time()
            reply = connection.call("ListMembers", pb.Empty())
        clock = _clock(max(asked - reply.time, reply.time - time.time()))
        yield Finding(COORDINATOR, "ok", f"{address} knows this party, and runs {VERSION} too.")
        yield clock
        enrolled = {member.name: member for member in reply.members}
        yield from _pins(party, enrolled)
        yield from own_checks(enrolled)

    return guarded(COORDINATOR, findings())


def examine_analyst(folder: Path) -> Iterator[Finding]:
    def own_checks(analyst: Party[Config]) -> Iterator[Finding]:
        return membership(analyst, lambda enrolled: _silos(analyst, enrolled))

    return examine(folder, "analyst", Config, own_checks)


def or_ok(check: str, faults: Faults, otherwise: str) -> list[Finding]:
    return [Finding(check, *fault) for fault in faults] or [Finding(check, "ok", otherwise)]


def _open(folder: Path, role: str, kind: type[C]) -> Party[C]:
    try:  # First, since another role's config would only look mistyped.
        actual = Subject.of(Credential.load(folder / TLS_NAME).certificate).role
    except (OSError, ValueError, LookupError):
        actual = role  # `open_party` says what is wrong
    if actual != role:
        raise SpecError(f"{folder} is for the program `{_PROGRAMS.get(actual)}`. Use that one.")
    return open_party(folder, kind)


def _keys(folder: Path) -> Iterator[Finding]:
    faults: Faults = []
    if folder.stat().st_mode & 0o022:
        faults.append(("failure", f"Others can replace them: chmod 700 {shlex.quote(str(folder))}"))
    for name in (IDENTITY_NAME, TLS_NAME, AUTHORITY_KEY_NAME, CONFIG_NAME):
        if (path := folder / name).exists() and path.stat().st_mode & 0o077:
            faults.append(
                ("failure", f"Others can open {name}: chmod 600 {shlex.quote(str(path))}")
            )
    yield from or_ok("keys", faults, "Only their owner can read them.")


def _certificates(party: Party[Config]) -> Iterator[Finding]:
    credential = party.credential()
    subject, end = Subject.of(credential.certificate), credential.certificate.not_valid_after_utc
    authority = x509.load_pem_x509_certificate(party.authority())
    faults: Faults = []
    if subject.name != party.name:
        faults.append(("failure", f"It names {subject.name!r}: set that `name` in {CONFIG_NAME}."))
    if subject.pin != party.identity.pin or credential.certificate.issuer != authority.subject:
        files = f"{TLS_NAME}, {IDENTITY_NAME} and {AUTHORITY_NAME}"
        faults.append(("failure", f"{files} do not belong together. Restore them from one backup."))
    if credential.time_left <= datetime.timedelta(0):
        again = "Restart it." if subject.role == COORDINATOR else "Ask for a new token, and `join`."
        faults.append(("failure", f"It expired on {end:%F}. {again}"))
    elif credential.time_left < _SOON:
        command = "silos" if subject.role == "analyst" else "run"
        faults.append(("warning", f"It expires on {end:%F}. The `{command}` command renews it."))
    yield from or_ok("certificate", faults, f"It holds until {end:%F}.")


def _clock(skew: float) -> Finding:
    if skew < _DRIFT_SECONDS:
        return Finding("clock", "ok", "It is within a minute of the coordinator's.")
    level: Level = "warning" if skew < CLOCK_SKEW.total_seconds() else "failure"
    return Finding("clock", level, f"It is {skew:.0f} s off the coordinator's. Run NTP at both.")


def _pins(party: Party[Config], enrolled: Enrolled) -> list[Finding]:
    pins = dict(party.config.pins)
    faults: Faults = []
    if not pins.pop(COORDINATOR, None):
        faults.append(("failure", "[pins] has lost `coordinator`. Ask its operator for the line."))
    if not pins.keys() - {party.name}:
        faults.append(
            ("warning", "Nobody is pinned, so no job can run. Add their lines to [pins].")
        )
    for name, pin in pins.items():
        if name not in enrolled:
            faults.append(("warning", f"{name} has not joined, is revoked or is misspelt."))
        elif enrolled[name].pin != pin:
            # Showing the enrolled key would invite copying it, and so trusting the coordinator.
            advice = f"Ask {name} itself for its line. If that is yours, the coordinator is false."
            faults.append(("failure", f"{name} is enrolled under another key. {advice}"))
    return or_ok("pins", faults, f"They agree with the enrolled keys of {', '.join(pins)}.")


def _silos(analyst: Party[Config], enrolled: Enrolled) -> list[Finding]:
    faults: Faults = []
    for name in sorted((analyst.config.pins.keys() & enrolled.keys()) - {analyst.name}):
        if enrolled[name].role != "silo":
            faults.append(("failure", f"{name} is no silo. Remove it from [pins]."))
        elif not enrolled[name].connected:
            faults.append(("warning", f"{name} is not connected. Its operator must start it."))
    return or_ok("silos", faults, "No pinned silo is away.")


def _audit(party: Party[Config]) -> Iterator[Finding]:
    if not (party.audit.path.exists() or HeadFile.beside(party.audit.path).exists()):
        yield Finding("audit", "warning", "There is no log. If this party has run, restore it.")
        return
    for log in verify([party.folder]):
        if log.key == party.identity.pin:
            yield Finding("audit", "ok", f"Its {len(log.digests):,} entries verify.")
        else:
            yield Finding("audit", "failure", f"{log.path} is not this party's. Move it away.")
