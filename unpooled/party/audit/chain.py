"""Checking one audit log by itself: its chain, its signatures and its head file."""

import json
import re
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from unpooled.errors import AuditError
from unpooled.party.audit.accounts import Account
from unpooled.party.audit.log import (
    FORMAT,
    MALFORMED,
    Entry,
    Head,
    HeadFile,
    digest,
    ending,
    is_signed_line,
)

_PAST_ITS_END = re.compile(rb'"previous": "[0-9a-f]*", "signature": "[0-9a-f]{128}"}.', re.DOTALL)
_HEAD_READS = 3
Progress = Callable[[str, int, int], None]  # a stage, how much of it is done, and of how much


class Sighting(NamedTuple):
    """Another party's head, and the entry that countersigned it."""

    head: Head
    entry: int


@dataclass
class VerifiedLog:
    path: Path
    party: str = ""
    key: str = ""
    digests: list[str] = field(default_factory=list)  # of each entry
    offsets: "array[int]" = field(default_factory=lambda: array("Q", [0]))  # where entries meet
    # The numbers of its entries, by job and by event.
    jobs: defaultdict[str | None, list[int]] = field(default_factory=lambda: defaultdict(list))
    events: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    accounts: defaultdict[str, Account] = field(default_factory=lambda: defaultdict(Account))
    pins: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # in turn
    sightings: list[Sighting] = field(default_factory=list)
    head_file: int | None = None  # the entry that its head file vouches for
    countersigned: int = 0  # the last entry that another of the given logs vouches for
    caveats: list[str] = field(default_factory=list)

    def entries(self, numbers: Iterable[int]) -> Iterator[Entry]:
        """Read again, since a long log would not fit in memory."""
        with self.path.open("rb") as file:
            for number in numbers:
                file.seek(self.offsets[number - 1])
                line = file.readline()
                if digest(line) != self.digests[number - 1]:
                    raise AuditError(f"{self.path} changed after it was verified. Verify it again.")
                yield json.loads(line)


def verify_chain(path: Path, needs_head: bool, progress: Progress) -> VerifiedLog:
    """It has no entries if its party is only now making it."""
    log, head_path = VerifiedLog(path), HeadFile.beside(path)
    torn = b""
    # The head file is read first, so that a growing log is never seen behind it.
    heads = _read_head_file(head_path) if head_path.exists() else None
    if path.exists():
        with path.open("rb") as file:
            end, _, torn = ending(file)  # Whole lines never change, but a repair replaces the rest.
            file.seek(0)
            while log.offsets[-1] < end:
                _add(log, file.readline())
                if not len(log.digests) % 1000:
                    progress(f"verifying {log.party}, in kB", log.offsets[-1] // 1000, end // 1000)
    if heads is not None:
        _check_head_file(log, heads)
    elif not log.digests:
        raise _bad(log, "no whole entry is left")
    elif needs_head:
        raise AuditError(
            f"{head_path} is missing, so the end of the log may have been cut. "
            f"Restore it, or name {path} itself to check the entries that are there."
        )
    if torn:
        _check_torn(log, torn)
    return log


def _add(log: VerifiedLog, line: bytes) -> None:
    try:
        entry = json.loads(line)
        if cause := _fault(log, entry, line):
            raise _bad(log, cause)
        _note(log, entry)
    except MALFORMED:
        raise _bad(log, "it is not a well-formed entry") from None
    log.digests.append(digest(line))
    log.offsets.append(log.offsets[-1] + len(line))


def _fault(log: VerifiedLog, entry: Entry, line: bytes) -> str:
    if entry["format"] != FORMAT:
        return "it was changed, or written by a later version"
    if entry["entry"] != len(log.digests) + 1 or type(entry["entry"]) is not int:
        return "entries were removed, added, renumbered or reordered here"
    if not log.digests:
        log.party, log.key = entry["party"], entry["key"]
    if not is_signed_line(log.key, line):
        return "it was changed after it was signed"
    if entry["previous"] != (log.digests[-1] if log.digests else ""):
        return "it does not follow from the entry before it"
    texts = entry["party"], entry["time"], entry["event"], entry.get("job") or ""
    if entry["party"] != log.party or not all(isinstance(text, str) for text in texts):
        return "its party, time, event or job is not well formed"
    return ""


def _note(log: VerifiedLog, entry: Entry) -> None:
    """Keep what other logs will be compared with."""
    number, job = entry["entry"], entry.get("job") or None
    log.jobs[job].append(number)
    log.events[entry["event"]].append(number)
    if job:
        log.accounts[job].note(entry)
    if entry["event"] == "countersigned":
        log.sightings += (Sighting(Head.model_validate(head), number) for head in entry["heads"])
    pins: dict[str, Any] = (entry.get("pins") or {}) if number > 1 else {log.party: log.key}
    for party, pin in pins.items():
        if log.pins[party][-1:] != [str(pin)]:
            log.pins[party].append(str(pin))


def _read_head_file(path: Path) -> list[HeadFile]:
    """Several readings, since one that meets its party's write may be part old and part new."""
    readings = []
    for _ in range(_HEAD_READS):
        readings.append(HeadFile.decode(path.read_bytes()))
        time.sleep(0.001)
    return [head for head in readings if head]


def _check_head_file(log: VerifiedLog, readings: list[HeadFile]) -> None:
    # A log without entries names no key.
    signed = [head for head in readings if not log.digests or head.is_signed_by(log.key)]
    if not signed:
        raise AuditError(
            f"{HeadFile.beside(log.path)} was changed, or belongs to another log. "
            "Ask its party for the log and the head file as they are now."
        )
    head = signed[-1]
    if head.entry > len(log.digests):
        fate = "cut" if log.path.exists() else "deleted"
        raise _bad(log, f"the log was {fate}, for its head file says it reached entry {head.entry}")
    if log.digests and head.entry > 0 and log.digests[head.entry - 1] != head.digest:
        raise AuditError(
            f"{log.path} was rewritten at entry {head.entry} or before: its head file says that "
            "the entry read differently."
        )
    log.head_file = head.entry


def _check_torn(log: VerifiedLog, torn: bytes) -> None:
    """An unfinished write leaves the start of the next entry, and a power cut may add zeros."""
    start = json.dumps({"format": FORMAT, "entry": len(log.digests) + 1}).encode()[:-1] + b", "
    written = torn.partition(b"\0")[0]
    if not start.startswith(written[: len(start)]) or _PAST_ITS_END.search(torn):
        raise _bad(log, "it is neither an entry nor the start of one")
    log.caveats.append(
        "Its last line is unfinished and was left out: it was being written, or a crash or a "
        "full disk cut it short."
    )


def _bad(log: VerifiedLog, cause: str) -> AuditError:
    return AuditError(f"{log.path}: line {len(log.digests) + 1} is the first bad entry: {cause}.")
