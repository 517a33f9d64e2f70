"""Verified logs as one page for a person to read: job by job, and then the rest."""

import datetime
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from unpooled.party.audit import words
from unpooled.party.audit.accounts import flows
from unpooled.party.audit.chain import VerifiedLog
from unpooled.party.audit.log import MALFORMED, Entry

_REFUSALS = ("refused", "rejected")
_OUTCOMES = {
    "finished": "finished",
    "received": "received the result",
    "refused": "refused",
    "rejected": "rejected it",
    "failed": "failed",
    "cancelled": "cancelled",
    "interrupted": "was interrupted",
    "paused": "paused it",
    "awaiting": "is waiting for its operator",
    "ended": "closed it",
    **dict.fromkeys(
        ("submitted", "requested", "approved", "accepted", "attempted", "resumed"),
        "has logged no end",
    ),
}


class Flow(NamedTuple):
    sender: str
    receiver: str
    kind: str
    messages: int | None  # None if the attempt ended before its totals were logged
    size: int | None
    reporter: str


@dataclass
class Story:
    """One job, from all the logs."""

    id: str
    request: Entry | None = None
    steps: list[Entry] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)  # by party
    flows: list[Flow] = field(default_factory=list)


def write_statement(file: BinaryIO, logs: Sequence[VerifiedLog], job: str | None) -> None:
    from unpooled.report.pages import render  # Only this command needs Jinja.

    jobs = [job] if job else _jobs_by_time(logs)
    pieces = render(
        "party/audit/statement.html.j2",
        words=words,
        made=datetime.datetime.now(datetime.UTC).isoformat(),
        logs=logs,
        only=job,
        job_count=len(jobs),
        stories=(_story(logs, job) for job in jobs),
        charges={(e["party"], words.text(e.get("dataset"))): e for e in _events(logs, "charged")},
        changes=_changes(logs),
        refusals=_events(logs, *_REFUSALS),
        others=(e for e in _merged(logs, None) if e["event"] not in ("configured", *_REFUSALS)),
    )
    file.writelines(piece.encode() for piece in pieces)


def _by_time(each_log: Iterable[Iterator[Entry]]) -> Iterator[Entry]:
    """Each log keeps its own order, whatever its clock did."""
    return heapq.merge(*each_log, key=lambda entry: entry["time"])


def _merged(logs: Sequence[VerifiedLog], job: str | None) -> Iterator[Entry]:
    return _by_time(log.entries(log.jobs[job]) for log in logs if job in log.jobs)


def _events(logs: Sequence[VerifiedLog], *events: str) -> Iterator[Entry]:
    return _by_time(log.entries(heapq.merge(*(log.events[e] for e in events))) for log in logs)


def _jobs_by_time(logs: Sequence[VerifiedLog]) -> list[str]:
    firsts = (log.entries([log.jobs[job][0] for job in log.accounts]) for log in logs)
    return list(dict.fromkeys(entry["job"] for entry in _by_time(firsts)))


def _story(logs: Sequence[VerifiedLog], job: str) -> Story:
    story, parties = Story(job), {log.party for log in logs}
    totals = defaultdict[tuple[str, str, str, str], tuple[int, int]](lambda: (0, 0))
    uncounted = defaultdict[str, dict[tuple[str, str], None]](dict)  # by sender, in this attempt
    took_part = set[str]()
    for entry in _merged(logs, job):
        party, event = entry["party"], entry["event"]
        if event == "sending":
            uncounted[party][words.text(entry.get("to")), words.text(entry.get("kind"))] = None
        elif event != "countersigned":
            story.steps.append(entry)
        if "task" in entry and story.request is None:
            story.request = entry
        if event == "accepted":
            story.flows += _uncounted(party, uncounted.pop(party, {}))
        # A refused call or replay does not undo a job that the party had taken on.
        if event in ("accepted", "submitted"):
            took_part.add(party)
        if event in _OUTCOMES and not (event in ("requested", "refused") and party in took_part):
            story.outcomes[party] = _outcome(story.outcomes.get(party, ""), entry)
        with suppress(*MALFORMED):
            for (direction, peer, kind), (messages, size) in flows(entry["traffic"]).items():
                if direction == "sent":
                    uncounted[party].pop((peer, kind), None)
                    key = party, peer, kind, party
                elif peer not in parties:  # The sender's own log would say it otherwise.
                    key = peer, party, kind, party
                else:
                    continue
                totals[key] = totals[key][0] + messages, totals[key][1] + size
    story.flows += (Flow(*key[:3], *total, key[3]) for key, total in totals.items())
    for party, begun in uncounted.items():
        story.flows += _uncounted(party, begun)
    story.flows.sort(key=lambda flow: flow[:3])
    return story


def _outcome(so_far: str, entry: Entry) -> str:
    event, state = entry["event"], entry.get("state")
    # A refusal says more than the failure that follows from it.
    refused = so_far in (_OUTCOMES[refusal] for refusal in _REFUSALS)
    if refused and (event in ("refused", "failed") or state == "failed"):
        return so_far
    return _OUTCOMES[event] + (f" as {state}" if event == "ended" and state else "")


def _uncounted(sender: str, begun: Iterable[tuple[str, str]]) -> list[Flow]:
    return [Flow(sender, receiver, kind, None, None, sender) for receiver, kind in begun]


def _changes(logs: Sequence[VerifiedLog]) -> Iterator[tuple[Entry, list[tuple[str, str, str]]]]:
    """Each entry that sets a party's settings, with the name, old and new value of each change."""
    latest: dict[str, dict[str, str]] = {}
    for entry in _events(logs, "configured"):
        old, new = latest.get(entry["party"], {}), words.settings(words.facts(entry))
        latest[entry["party"]] = new
        changed = (name for name in new | old if old.get(name) != new.get(name))
        yield entry, [(name, old.get(name, "–"), new.get(name, "–")) for name in changed]
