"""What ties a result to the job that gave it."""

from unpooled.arrays import Record
from unpooled.party.audit.log import Head


class Receipt(Record):
    job: str
    heads: list[Head]  # each party's audit log, as it stood when the party finished
    learned: dict[str, str]  # by party, in plain words


class Receipted(Record):
    receipt: Receipt | None = None  # added by the analyst, so the silos' copies have none
