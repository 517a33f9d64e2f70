"""`unpooled audit`: the compliance officer's commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from unpooled.analyst import progress
from unpooled.analyst.commands import display
from unpooled.errors import AuditError
from unpooled.party import program
from unpooled.party.audit.chain import VerifiedLog
from unpooled.party.audit.export import export as export_logs
from unpooled.party.audit.verify import verify as verify_logs

audit = program.program(
    "Verify and export audit logs.",
    "unpooled audit verify job.run",
    "unpooled audit export bank --out statement.html",
)

Paths = Annotated[
    list[Path], typer.Argument(help="Logs, parties' folders, or a folder that holds those.")
]


@audit.command()
def verify(paths: Paths, as_json: program.AsJson = False) -> None:
    """Check each log's chain, signatures and end, and the logs against each other."""
    try:
        with progress.counting() as tell:
            logs = verify_logs(paths, tell)
    except AuditError as error:
        if not as_json:
            raise
        print(json.dumps({"verified": False, "error": str(error)}, indent=2))
        raise typer.Exit(1) from None
    if as_json:
        print(json.dumps({"verified": True, "logs": list(map(_summary, logs))}, indent=2))
    else:
        _show(logs)


@audit.command()
def export(
    paths: Paths,
    out: Annotated[Path, typer.Option(help="A .csv file for a table, or .html for a statement.")],
    job: Annotated[str | None, typer.Option(help="Only the job whose id begins so.")] = None,
) -> None:
    """Verify the logs, then write them out for a spreadsheet or for a person to read."""
    with progress.counting() as tell:
        logs = export_logs(paths, out, job, tell)
    _show(logs)
    display.say(f"Saved {out}.")


def _summary(log: VerifiedLog) -> dict[str, object]:
    return {
        "party": log.party,
        "path": str(log.path),
        "key": log.key,
        "entries": len(log.digests),
        "digest": log.digests[-1],
        "head_file": log.head_file,
        "countersigned": log.countersigned,
        "caveats": log.caveats,
    }


def _show(logs: list[VerifiedLog]) -> None:
    display.table(
        ["Party", "Entries", "Head file", "Countersigned", "Key begins"],
        [
            [
                log.party,
                *(str(n or "-") for n in (len(log.digests), log.head_file, log.countersigned)),
                log.key[:16],
            ]
            for log in logs
        ],
    )
    display.say("Verified: no fault was found.")
    for log in logs:
        for caveat in log.caveats:
            display.say(f"{log.party}: {caveat}")
