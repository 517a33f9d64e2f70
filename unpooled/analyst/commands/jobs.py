"""The commands with which an analyst joins a federation, and looks after jobs."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from unpooled.analyst.commands import display
from unpooled.analyst.federation import Federation
from unpooled.arrays import Record
from unpooled.errors import Error, UnreachableError
from unpooled.party import enrolment, program
from unpooled.party.config import CONFIG_NAME, Config
from unpooled.party.doctor import examine_analyst, report
from unpooled.party.program import AsJson, Folder
from unpooled.text import printable

app = typer.Typer()
PANEL = "Work in a deployed federation"
JobId = Annotated[str, typer.Argument(metavar="JOB_ID", help="As `jobs` shows it.")]


@app.command(rich_help_panel=PANEL, epilog=program.examples("unpooled join ana --token ana.token"))
def join(folder: Folder, token: program.Token) -> None:
    """Make an analyst's keys in FOLDER, and enrol with a one-time token."""
    analyst = enrolment.join(folder, token, "analyst", Config)
    typer.echo(
        "Joined. Give this line to each silo's operator, for their [pins]:\n"
        f'{analyst.name} = "{analyst.identity.pin}"\n'
        f"Then add their lines to {folder / CONFIG_NAME}."
    )


@app.command(rich_help_panel=PANEL)
def doctor(folder: Folder, as_json: AsJson = False) -> None:
    """Check the config, keys, connection, pins and audit log, and say what to fix."""
    report(examine_analyst(folder), as_json)


@app.command(rich_help_panel=PANEL)
def silos(folder: Folder, as_json: AsJson = False) -> None:
    """List the federation's silos."""
    with Federation.connect(folder) as federation:
        _show(federation.silos(), as_json)


@app.command(rich_help_panel=PANEL)
def datasets(folder: Folder, silo: str, as_json: AsJson = False) -> None:
    """List a silo's datasets."""
    with Federation.connect(folder) as federation:
        described = federation.datasets(silo)
    if as_json:
        typer.echo(json.dumps(described))
    else:
        rows = [list(row) for row in described.items()]
        display.table(["dataset", "description"], rows)


@app.command(rich_help_panel=PANEL)
def jobs(folder: Folder, as_json: AsJson = False) -> None:
    """List your latest jobs."""
    with Federation.connect(folder) as federation:
        _show(federation.jobs(), as_json)


@app.command(rich_help_panel=PANEL)
def watch(folder: Folder, job: JobId, as_json: AsJson = False) -> None:
    """Follow a job until it ends or pauses. Ctrl-C leaves it running."""
    with Federation.connect(folder) as federation:
        handle = federation.job(job)
        try:
            handle.wait()
        except Error as error:
            if as_json and not isinstance(error, UnreachableError):
                _show(handle.status(), as_json)
            raise
        _show(handle.status(), as_json)


@app.command(rich_help_panel=PANEL)
def cancel(folder: Folder, job: JobId, as_json: AsJson = False) -> None:
    """End a job at every party."""
    with Federation.connect(folder) as federation:
        handle = federation.job(job)
        handle.cancel()
        _show(handle.status(), as_json)


@app.command(rich_help_panel=PANEL)
def resume(folder: Folder, job: JobId, as_json: AsJson = False) -> None:
    """Go on with a paused job, from its last checkpoint."""
    with Federation.connect(folder) as federation:
        handle = federation.job(job)
        handle.resume()
        _show(handle.status(), as_json)


def _show(shown: Record | Sequence[Record], as_json: bool) -> None:
    records = [shown] if isinstance(shown, Record) else shown
    rows = [record.model_dump(mode="json") for record in records]
    if as_json:
        typer.echo(json.dumps(rows[0] if isinstance(shown, Record) else rows))
    else:  # Lines, not a table, which would cut ids short in a narrow terminal.
        typer.echo("\n".join(map(_line, rows)) or "None.")


def _line(row: dict[str, object]) -> str:
    """Without what is empty. Only a job that runs has progress to tell."""
    told = {key: value for key, value in row.items() if value or isinstance(value, bool)}
    return printable("  ".join(f"{key}={value}" for key, value in told.items()))
