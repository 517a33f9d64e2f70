"""Verified audit logs as a spreadsheet, or as a statement for a person to read."""

import codecs
import csv
import datetime
import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unpooled.errors import SpecError
from unpooled.files import writing_private
from unpooled.party.audit import words
from unpooled.party.audit.accounts import flows
from unpooled.party.audit.chain import Progress, VerifiedLog
from unpooled.party.audit.log import MALFORMED, Entry
from unpooled.party.audit.verify import verify
from unpooled.text import printable, spreadsheet_text

_COLUMNS = ("party", "entry", "time", "event", "job", "attempt", "summary", "details", "sha256")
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


def export(
    paths: Iterable[str | Path],
    out: Path,
    job: str | None = None,
    progress: Progress = lambda *_: None,
) -> list[VerifiedLog]:
    """Writes nothing unless the logs verify. `job` is one job's id, or the start of it."""
    write = {".csv": _write_csv, ".html": _write_html}.get(out.suffix.lower())
    if write is None:
        raise SpecError(f"--out must end in .csv or .html, unlike {out}.")
    logs = verify(paths, progress)
    chosen = None if job is None else _find_job(logs, job)
    with writing_private(out) as file:
        write(file, logs, chosen)
    return logs


def _find_job(logs: Sequence[VerifiedLog], start: str) -> str:
    found = {job for log in logs for job in log.accounts if job.startswith(start)}
    if start in found:
        return start
    if len(found) != 1:
        raise SpecError(
            f"{len(found)} jobs in these logs have an id that begins {start!r}. "
            "Export without --job to see them all."
        )
    return found.pop()


def _write_csv(file: BinaryIO, logs: Sequence[VerifiedLog], job: str | None) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    rows = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_ALL)
    rows.writerow(_COLUMNS)
    for log in logs:
        numbers = log.jobs.get(job, []) if job else range(1, len(log.digests) + 1)
        for entry in log.entries(numbers):
            cells = entry | {
                "summary": words.sentence(entry),
                "details": json.dumps(words.facts(entry), ensure_ascii=False),
                "sha256": log.digests[entry["entry"] - 1],
            }
            texts = (printable(str(cells.get(column) or "")) for column in _COLUMNS)
            rows.writerow(map(spreadsheet_text, texts))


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


def _write_html(file: BinaryIO, logs: Sequence[VerifiedLog], job: str | None) -> None:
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
            state = entry.get("state") if event == "ended" else None
            story.outcomes[party] = _OUTCOMES[event] + (f" as {state}" if state else "")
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
