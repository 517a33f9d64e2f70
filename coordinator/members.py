"""The federation's authority: it invites, enrols, renews, revokes and recognises members."""

import base64
import datetime
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from coordinator.store import Member, Store
from unpooled.errors import PolicyError, ProtocolError, SpecError, StorageError
from unpooled.party import certificates
from unpooled.party.certificates import AUTHORITY_KEY_NAME, LOCAL, Credential, Subject
from unpooled.party.config import CoordinatorConfig, host_of
from unpooled.party.enrolment import INVITED, TOKEN_PREFIX, check_unused, write_config
from unpooled.party.folder import COORDINATOR, IDENTITY_NAME, Party
from unpooled.party.identity import Identity, is_pin
from unpooled.specs.base import check_names
from unpooled.wire import federation_pb2 as pb


def found(folder: Path, address: str) -> None:
    """Make a new federation's authority, and its coordinator's folder."""
    check_unused(folder)
    try:
        CoordinatorConfig(name=COORDINATOR, coordinator=address)
    except SpecError as error:
        raise SpecError(f"{address!r}: {str(error).split(': ', 2)[-1]}") from None
    pin = Identity.load_or_create(folder / IDENTITY_NAME).pin
    certificates.found(folder, COORDINATOR, pin)
    write_config(folder, COORDINATOR, address=address)


@dataclass(frozen=True)
class Members:
    party: Party[CoordinatorConfig]
    store: Store

    def invite(self, name: str, role: str, lifetime: datetime.timedelta) -> str:
        """A token. Any earlier one for this name is void."""
        check_names(role, [name])
        members = self.store.members()
        taken = [
            other.name
            for other in members.values()
            if other.state == "active" or (other.state == "invited" and other.name != name)
        ]
        for other in (COORDINATOR, *taken):
            if other.lower() == name.lower():
                raise SpecError(f"The name {other!r} is taken. Choose another, or revoke it first.")
        member = Member(name, role, secrets.token_hex(8), "", "invited")
        authority, key = self._authority(), certificates.new_key()
        self._change("invited", members.get(name), member)
        subject = Subject(name, f"{INVITED} {role}", member.enrolment, "-")
        certificate = certificates.issue(authority, subject, key.public_key(), lifetime)
        invitation = pb.Invitation(
            address=self.party.config.coordinator,
            authority=authority.certificate.public_bytes(Encoding.DER),
            certificate=certificate.public_bytes(Encoding.DER),
            key=key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
            coordinator_pin=self.party.identity.pin,
        )
        text = base64.urlsafe_b64encode(invitation.SerializeToString()).decode()
        return TOKEN_PREFIX + text.rstrip("=")

    def enrol(self, invited: Subject, application: pb.Application) -> pb.Certificate:
        member = self.store.members().get(invited.name)
        if not member or (member.enrolment, member.state) != (invited.enrolment, "invited"):
            raise PolicyError(
                "This token has been used, replaced or revoked. If you did not use it, tell the "
                "coordinator's operator at once; otherwise ask for a new one."
            )
        if not is_pin(application.pin):
            raise ProtocolError("The application holds no valid fingerprint.")
        subject = invited._replace(role=member.role, pin=application.pin)
        certificate = self._issue(subject, application)
        self._change("enrolled", member, member._replace(pin=application.pin, state="active"))
        return certificate

    def renew(self, subject: Subject, application: pb.Application) -> pb.Certificate:
        certificate = self._issue(subject, application)
        self.party.audit.record("renewed", name=subject.name, role=subject.role)
        return certificate

    def revoke(self, name: str) -> None:
        if (member := self.store.members().get(name)) is None:
            raise SpecError(f"{name!r} is no member. `members` lists them.")
        self._change("revoked", member, member._replace(state="revoked"))

    def check(self, subject: Subject) -> None:
        member = Member(*subject, "active")
        members = self.store.members()
        if subject.name not in members and subject.enrolment == LOCAL:
            self.store.change_member(None, member)
            members = self.store.members()
        if subject.name not in members:  # Or a new database would undo every revocation.
            raise PolicyError(
                f"The coordinator's database does not know {subject.name}. "
                "Ask its operator to restore it, or for a new invitation."
            )
        if members[subject.name] != member:
            raise PolicyError(
                f"The certificate of {subject.name} is revoked. "
                "Ask the coordinator's operator for a new invitation."
            )

    def pinned(self) -> Party[CoordinatorConfig]:
        """The coordinator as a party that has pinned every member."""
        pins = {m.name: m.pin for m in self.store.members().values() if m.state == "active"}
        return replace(self.party, config=self.party.config.model_copy(update={"pins": pins}))

    def server_credential(self) -> Credential:
        """Made anew from the config, so it is never old and always names the right host.

        The certificate for health probes is renewed with it.
        """
        subject, key = Subject.of(self.party.credential().certificate), certificates.new_key()
        host = host_of(self.party.config.coordinator)
        authority = self._authority()
        certificates.certify(authority, self.party.folder, subject)
        return Credential(key, certificates.issue(authority, subject, key.public_key(), host=host))

    def _authority(self) -> Credential:
        path = self.party.folder / AUTHORITY_KEY_NAME
        try:
            return Credential.load(path)
        except (OSError, ValueError) as error:
            raise StorageError(
                f"The coordinator's {path.name} cannot be read. Its operator must restore it.",
                detail=str(error),
            ) from None

    def _issue(self, subject: Subject, application: pb.Application) -> pb.Certificate:
        try:
            key = serialization.load_der_public_key(application.public_key)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
            raise ProtocolError("The application holds no P-256 key.")
        certificate = certificates.issue(self._authority(), subject, key)
        return pb.Certificate(der=certificate.public_bytes(Encoding.DER))

    def _change(self, event: str, old: Member | None, new: Member) -> None:
        if not self.store.change_member(old, new):
            raise PolicyError(f"{new.name} was invited, enrolled or revoked just now. Look again.")
        self.party.audit.record(event, name=new.name, role=new.role, pin=new.pin)
