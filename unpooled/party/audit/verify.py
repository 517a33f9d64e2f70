"""Checking audit logs: each against its own chain and key, then against each other."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from unpooled.errors import AuditError
from unpooled.party.audit.accounts import Account, compare_accounts
from unpooled.party.audit.chain import Progress, VerifiedLog, verify_chain
from unpooled.party.audit.log import LOG_NAME, Head, HeadFile
from unpooled.text import printable

Witnessed = list[tuple[Head, VerifiedLog, int]]  # a head, who countersigned it, and in which entry


def verify(paths: Iterable[str | Path], progress: Progress = lambda *_: None) -> list[VerifiedLog]:
    """Each path is a log, a party's folder, or a folder of those. Raises at the first fault."""
    try:
        return _verify([Path(path) for path in paths], progress)
    except AuditError as error:
        raise AuditError(printable(str(error))) from None  # It quotes what others wrote.


def _verify(paths: list[Path], progress: Progress) -> list[VerifiedLog]:
    needs_head: dict[Path, bool] = {}
    for path in paths:
        for file in _logs_at(path):
            needs_head[file] = needs_head.get(file) or path.is_dir()
    # Logs may grow meanwhile. Whatever was countersigned by now is in its own log by now.
    settled = {file: _size(file) for file in needs_head}
    read = [verify_chain(file, needed, progress) for file, needed in needs_head.items()]
    logs = _without_copies([log for log in read if log.digests])
    if not logs:
        raise AuditError("The logs hold no entries yet. Verify them once their parties have run.")
    _check_one_federation(logs)
    witnessed = defaultdict[str, Witnessed](list)
    for log in logs:
        for head, entry in log.sightings:
            if log.offsets[entry] <= settled[log.path] and head.party != log.party:
                witnessed[head.party].append((head, log, entry))
    for log in logs:
        _check_witnessed(log, witnessed[log.party], logs)
        log.caveats += _open_end(log)
    for party in sorted(witnessed.keys() - {log.party for log in logs}):
        _check_absent(party, witnessed[party], paths)
    _compare_jobs(logs)
    return logs


def _logs_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    candidates = [folder / LOG_NAME for folder in (path, *sorted(path.glob("*/")))]
    found = [log for log in candidates if log.exists() or HeadFile.beside(log).exists()]
    if not found:
        raise AuditError(f"{path} holds no audit log. Name an {LOG_NAME}, or a folder with one.")
    return found


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _without_copies(logs: list[VerifiedLog]) -> list[VerifiedLog]:
    """Of several copies of one party's log, the longest. They must agree as far as they go."""
    longest: dict[tuple[str, str], VerifiedLog] = {}
    for log in logs:
        kept = longest.setdefault((log.party, log.key), log)
        for number, (one, other) in enumerate(zip(kept.digests, log.digests, strict=False), 1):
            if one != other:
                raise AuditError(
                    f"{kept.path} and {log.path} differ from entry {number} on, and {log.party} "
                    "signed both: it rewrote its log, or began it again."
                )
        if len(log.digests) > len(kept.digests):
            longest[log.party, log.key] = log
    return list(longest.values())


def _keys_in_turn(log: VerifiedLog, logs: Sequence[VerifiedLog]) -> set[str]:
    """Other keys that partners pinned for its name before or after its own: it enrolled again."""
    turns = (other.pins.get(log.party, []) for other in logs if other.party != log.party)
    return {key for keys in turns if log.key in keys for key in keys} - {log.key}


def _check_one_federation(logs: Sequence[VerifiedLog]) -> None:
    for one, other in itertools.combinations(logs, 2):
        if one.party == other.party:
            names = [] if other.key in _keys_in_turn(one, logs) else [one.party]
        else:
            # One wrong pin is only a mistake, and a log may name no key but its own.
            names = sorted(one.pins.keys() & other.pins.keys())
            agreed = any(set(one.pins[name]) & set(other.pins[name]) for name in names)
            if agreed or min(len(one.pins), len(other.pins)) == 1:
                continue
        if names:
            raise AuditError(
                f"{one.path} and {other.path} are from different federations: they hold different "
                f"keys for {', '.join(names)}. Verify each federation's logs on their own."
            )


def _check_witnessed(log: VerifiedLog, witnessed: Witnessed, logs: Sequence[VerifiedLog]) -> None:
    """A head is evidence against a log only if that log's own key signed it."""
    own: Witnessed = []
    foreign: Witnessed = []
    for sighting in witnessed:
        (own if sighting[0].is_signed_by(log.key) else foreign).append(sighting)
    other_keys = _keys_in_turn(log, logs)
    for head, witness, entry in foreign:
        if any(map(head.is_signed_by, other_keys)):
            continue
        knew_the_key = any(by is witness and earlier <= entry for _, by, earlier in own)
        if knew_the_key or log.key in witness.pins.get(log.party, []):
            raise AuditError(
                f"{witness.path}: line {entry} is the first bad entry: it countersigns a head "
                f"that {log.party} never signed. That is no fault of {log.party}'s log."
            )
        raise AuditError(
            f"Entry {entry} of {witness.path} countersigns a head of {log.party} that the key of "
            f"{log.path} did not sign. The logs are from different federations, or one of the two "
            f"is false. If {log.party}'s pinned key is {log.key}, the fault is not {log.party}'s."
        )
    if foreign:
        log.caveats.append("It also kept a log under another key, which is checked only if given.")
    # Faults first, so that a matching head of the same entry does not vouch for it.
    for head, witness, _ in sorted(own, key=lambda seen: (seen[0].entry, _holds(log, seen[0]))):
        seen = f"{witness.party} countersigned its entry {head.entry}"
        if head.entry > len(log.digests):
            raise AuditError(
                f"{log.path} was cut: it ends at entry {len(log.digests)}, but {seen}. "
                "If this is an old copy, ask for a new one."
            )
        if not _holds(log, head):
            first = log.countersigned + 1
            where = f"one of {first} to {head.entry}" if first < head.entry else head.entry
            raise AuditError(
                f"{log.path} was rewritten with its own key, and the first bad entry is {where}: "
                f"{seen}, which then read differently."
            )
        log.countersigned = head.entry


def _holds(log: VerifiedLog, head: Head) -> bool:
    return 0 < head.entry <= len(log.digests) and log.digests[head.entry - 1] == head.digest


def _open_end(log: VerifiedLog) -> list[str]:
    caveats, last = [], len(log.digests)
    if log.head_file is None:
        caveats.append(
            f"It came without its head file, so entries after {last} may have been cut off. "
            "To rule that out, verify its party's folder."
        )
    if log.countersigned < last:
        caveats.append(
            f"No other log given here vouches for its entries from {log.countersigned + 1} on, so "
            "whoever holds its key could have rewritten or removed them."
        )
    return caveats


def _check_absent(party: str, witnessed: Witnessed, paths: list[Path]) -> None:
    head, witness, entry = witnessed[-1]
    for folder in (folder for path in paths for folder in path.glob("*/")):
        if folder.name == party and not _size(folder / LOG_NAME):
            raise AuditError(
                f"{folder} holds no audit log, but entry {entry} of {witness.path} says that it "
                f"reached entry {head.entry}. The log was deleted, or that entry is false."
            )
    witness.caveats.append(f"It worked with {party}, whose log was not given.")


def _compare_jobs(logs: Sequence[VerifiedLog]) -> None:
    jobs = defaultdict[str, dict[str, Account]](dict)
    for log in logs:
        for job, account in log.accounts.items():
            jobs[job][log.party] = account
    for job, accounts in jobs.items():
        if caveat := compare_accounts(job, accounts):
            next(log for log in logs if job in log.accounts).caveats.append(caveat)
