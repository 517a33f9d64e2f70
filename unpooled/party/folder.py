"""A party's folder: config.toml, its keys and certificates, and its audit log."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from cryptography import x509
from nacl.exceptions import CryptoError
from pydantic import ValidationError

from unpooled.arrays import Record
from unpooled.errors import PolicyError, SpecError
from unpooled.party.audit.log import LOG_NAME, AuditLog, Head
from unpooled.party.certificates import AUTHORITY_NAME, TLS_NAME, Credential
from unpooled.party.config import CONFIG_NAME, Config, read_toml
from unpooled.party.identity import SIGNATURE_BYTES, Identity, is_signed, seal
from unpooled.wire.codec import M, decode, encode
from unpooled.wire.federation_pb2 import AuditHead
from unpooled.wire.rpc import Connection

COORDINATOR = "coordinator"
IDENTITY_NAME = "identity.key"
C = TypeVar("C", bound=Config, covariant=True)


@dataclass(frozen=True)
class Party(Generic[C]):
    folder: Path
    config: C
    identity: Identity
    audit: AuditLog

    @property
    def name(self) -> str:
        return self.config.name

    def credential(self) -> Credential:
        return Credential.load(self.folder / TLS_NAME)

    def authority(self) -> bytes:
        """The federation's certificate, as PEM."""
        return (self.folder / AUTHORITY_NAME).read_bytes()

    def connect(self) -> Connection:
        credential = self.credential()
        if credential.time_left.total_seconds() <= 0:
            raise PolicyError(
                f"The certificate of {self.name} has expired. Have the coordinator's operator "
                "revoke and invite it, then `join` again with this folder."
            )
        return Connection(self.config.coordinator, self.authority(), *credential.pem())

    def witness(self, connection: Connection) -> Head:
        """Exchange audit heads with the coordinator."""
        own = AuditHead(json=self.audit.head().model_dump_json().encode())
        return self.countersign(COORDINATOR, connection.call("Witness", own))

    def countersign(self, sender: str, message: AuditHead) -> Head:
        try:
            head = Head.model_validate_json(message.json)
        except ValidationError:
            raise _forged(sender, Head) from None
        self.check_head(sender, head)
        return self.audit.countersign(None, [head])

    def pin(self, party: str) -> str:
        if party == self.name:
            return self.identity.pin
        if party not in self.config.pins:
            raise PolicyError(
                f"{self.name} has not pinned {party[:64]!r}. Get that party's fingerprint from its "
                f"owner, and add it to [pins] in {CONFIG_NAME}."
            )
        return self.config.pins[party]

    def sign(self, job: str, message: Record) -> bytes:
        content = b"".join(encode(message))
        return self.identity.sign(["job", job, self.name], content) + content

    def check(self, job: str, sender: str, signed: bytes, kind: type[M]) -> M:
        signature, content = signed[:SIGNATURE_BYTES], signed[SIGNATURE_BYTES:]
        if not is_signed(self.pin(sender), ["job", job, sender], content, signature):
            raise _forged(sender, kind)
        return decode(iter([content]), kind, sender)[0]

    def check_head(self, sender: str, head: Head) -> None:
        """Before countersigning: a false head would make an honest log look rewritten."""
        if head.party != sender or not head.is_signed_by(self.pin(sender)):
            raise _forged(sender, Head)

    def seal(self, job: str, receiver: str, message: Record) -> bytes:
        """Signed, and readable by the receiver alone: for what the coordinator holds a while."""
        return seal(self.pin(receiver), self.sign(job, message))

    def unseal(self, job: str, sender: str, sealed: bytes, kind: type[M]) -> M:
        try:
            return self.check(job, sender, self.identity.unseal(sealed), kind)
        except CryptoError:
            raise _forged(sender, kind) from None


def open_party(folder: Path, kind: type[C]) -> Party[C]:
    config = read_toml(folder / CONFIG_NAME, kind)
    try:
        if os.geteuid() == 0 and (owner := (folder / IDENTITY_NAME).stat().st_uid):
            raise SpecError(
                f"{folder} belongs to user {owner}, who could not read what root writes there. "
                f"Run this as that user: sudo -u '#{owner}' ..."
            )
        identity = Identity.load(folder / IDENTITY_NAME)
        party = Party(folder, config, identity, AuditLog(folder / LOG_NAME, config.name, identity))
        party.credential()
        x509.load_pem_x509_certificate(party.authority())
    except (OSError, ValueError) as error:
        raise SpecError(f"The keys in {folder} cannot be read ({error}). Restore them.") from None
    return party


def _forged(sender: str, kind: type[Record]) -> PolicyError:
    return PolicyError(
        f"A {kind.__name__} said to be from {sender} does not fit the pinned keys or this job. "
        f"Compare the [pins] in {CONFIG_NAME} with {sender}'s; if they agree, it was tampered with."
    )
