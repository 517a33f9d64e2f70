"""What each party's log says of a job, and whether those accounts fit together."""

import hashlib
import itertools
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from unpooled.errors import AuditError
from unpooled.party.audit.log import Entry

Flows = dict[tuple[str, str, str], tuple[int, int]]  # (direction, peer, kind): (messages, bytes)


class Terms(NamedTuple):
    entry: int
    analyst: str
    silos: list[str]
    spec: bytes | None  # a digest; a coordinator that only relays never sees the spec

    def difference(self, other: "Terms") -> str:
        if self.analyst != other.analyst:
            return "analyst"
        if self.silos != other.silos:
            return "silos"
        return "spec" if self.spec and other.spec and self.spec != other.spec else ""


@dataclass(slots=True)
class Account:
    """One log's word on one job."""

    asked: list[Terms] = field(default_factory=list)  # A refused replay may add other terms.
    accepted: list[Terms] = field(default_factory=list)
    worked: bool = False
    finished: dict[str, tuple[int, Flows]] = field(default_factory=dict)  # by attempt

    def note(self, entry: Entry) -> None:
        event = entry["event"]
        if event in ("submitted", "requested"):
            self.asked.append(_terms(entry))
        elif event == "accepted":
            self.accepted += self.asked[-1:]
        self.worked |= event in ("read", "sending", "finished")
        if event == "finished":
            self.finished[str(entry.get("attempt"))] = entry["entry"], flows(entry["traffic"])


def flows(traffic: list[Entry]) -> Flows:
    found: Flows = {}
    for flow in traffic:
        # Every job repeats these names, so one copy of each saves most of the memory.
        direction, peer, kind = (sys.intern(flow[name]) for name in ("direction", "peer", "kind"))
        found[direction, peer, kind] = int(flow["messages"]), int(flow["bytes"])
    return found


def _terms(entry: Entry) -> Terms:
    silos = entry["silos"] if "silos" in entry else set(entry["parties"]) - {entry["party"]}
    spec = json.dumps(entry["task"], sort_keys=True).encode() if "task" in entry else None
    analyst = str(entry.get("analyst", entry["party"]))
    return Terms(entry["entry"], analyst, sorted(silos), spec and hashlib.sha256(spec).digest())


def compare_accounts(job: str, accounts: Mapping[str, Account]) -> str:
    """`accounts` is by party. Raises on a conflict, or returns a caveat if it did no harm."""
    if conflict := _conflict(job, accounts):
        if any(account.worked for account in accounts.values()):
            raise AuditError(f"{conflict} Ask both parties to explain.")
        return f"{conflict} No data was read or sent for it."
    for (sender, sent), (receiver, received) in itertools.permutations(accounts.items(), 2):
        for attempt in sent.finished.keys() & received.finished.keys():
            _compare_flows(
                job, sender, sent.finished[attempt], receiver, received.finished[attempt]
            )
    return ""


def _conflict(job: str, accounts: Mapping[str, Account]) -> str:
    for (party, account), (other, others) in itertools.product(accounts.items(), repeat=2):
        for terms in account.accepted:
            # A party that accepted is held to that. Any other need only have been asked the same.
            differing = [their for their in others.accepted if terms.difference(their)]
            if not differing and all(map(terms.difference, others.asked)):
                differing = others.asked
            if differing:
                return (
                    f"The logs disagree on the {terms.difference(differing[0])} of job {job}: see "
                    f"entry {terms.entry} of {party} and entry {differing[0].entry} of {other}."
                )
    return ""


def _compare_flows(
    job: str, sender: str, sent: tuple[int, Flows], receiver: str, received: tuple[int, Flows]
) -> None:
    """A party may finish without reading a last message, so more may be sent than received."""
    for (direction, peer, kind), (messages, size) in received[1].items():
        if (direction, peer) == ("received", sender):
            messages_sent, size_sent = sent[1].get(("sent", receiver, kind), (0, 0))
            if messages_sent < messages or size_sent < size:
                raise AuditError(
                    f"The logs disagree on the {kind} messages of job {job}: {sender} says it "
                    f"sent {messages_sent:,} of {size_sent:,} bytes (its entry {sent[0]}), but "
                    f"{receiver} says it received {messages:,} of {size:,} bytes (its entry "
                    f"{received[0]}). Ask both parties to explain."
                )
