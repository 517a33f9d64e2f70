"""The signed records that open and close every job."""

from typing import Annotated

from pydantic import Field

from unpooled import errors
from unpooled.arrays import Octets, Record
from unpooled.party.audit.log import Head
from unpooled.specs.base import Name
from unpooled.tasks import AnyTask

MAX_SILOS = 100
MAX_REASON_LENGTH = 2500  # JSON may spend 6 bytes on each
MAX_REASON_BYTES = 16_384  # once sealed


class Request(Record):
    """From the analyst to each party that runs a role."""

    silos: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_SILOS)]
    task: AnyTask
    head: Head


class Hello(Record):
    """From each party to all the others, once it has accepted the job."""

    attempt: str  # which no party takes part in twice, so that an old hello is of no use
    request_digest: str  # so that no two parties run different specs
    public_key: Annotated[bytes, Field(min_length=32, max_length=32)]  # X25519, for this job only
    head: Head


class Outcome(Record):
    """From each party to the analyst."""

    attempt: str
    result: Octets  # the encoded record that the role returned; empty for none
    head: Head


class Reason(Record):
    """From the party that stopped the job."""

    kind: str
    message: str

    def error(self, party: str) -> errors.Error:
        known = [*errors.DataError.__subclasses__(), *errors.Error.__subclasses__()]
        kind = next((kind for kind in known if kind.__name__ == self.kind), errors.Error)
        return kind(f"{party}: {self.message}")
