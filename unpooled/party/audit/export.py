"""Verified audit logs as a spreadsheet, or as a statement for a person to read."""

import codecs
import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from unpooled.errors import SpecError
from unpooled.files import writing_private
from unpooled.party.audit import words
from unpooled.party.audit.chain import Progress, VerifiedLog
from unpooled.party.audit.statement import write_statement
from unpooled.party.audit.verify import verify
from unpooled.text import printable, spreadsheet_text

_COLUMNS = ("party", "entry", "time", "event", "job", "attempt", "summary", "details", "sha256")


def export(
    paths: Iterable[str | Path],
    out: Path,
    job: str | None = None,
    progress: Progress = lambda *_: None,
) -> list[VerifiedLog]:
    """Writes nothing unless the logs verify. `job` is one job's id, or the start of it."""
    write = {".csv": _write_csv, ".html": write_statement}.get(out.suffix.lower())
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
