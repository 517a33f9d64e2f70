"""The `unpooled-coordinator` program."""

import datetime
import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from coordinator.doctor import examine
from coordinator.members import Members, found
from coordinator.server import serve
from coordinator.store import Store
from unpooled.files import write_private
from unpooled.party import program
from unpooled.party.config import CONFIG_NAME, CoordinatorConfig
from unpooled.party.doctor import report
from unpooled.party.folder import open_party
from unpooled.party.program import AsJson, Folder

app = program.program(
    "The server that silos and analysts dial. It relays what it cannot read.",
    "unpooled-coordinator init coordinator unpooled.example.org:7443",
    "unpooled-coordinator run coordinator",
    "unpooled-coordinator invite coordinator silo bank --out bank.token",
)
Name = Annotated[str, typer.Argument(help="The member's name.")]


@app.command(epilog=program.examples("unpooled-coordinator init coordinator example.org:7443"))
def init(
    folder: Folder, address: Annotated[str, typer.Argument(help="The HOST:PORT that others dial.")]
) -> None:
    """Found a federation: make its authority and the coordinator's keys in FOLDER."""
    found(folder, address)
    typer.echo(f"Founded. See {folder / CONFIG_NAME}, then `run` it and `invite` its members.")


@app.command()
def run(folder: Folder, tethered: program.Tethered = False) -> None:
    """Listen on the address in FOLDER/config.toml, until stopped."""
    members = _open(folder)
    with program.serving(members.party, tethered):
        serve(members)


@app.command(epilog=program.examples("unpooled-coordinator invite coordinator analyst ana"))
def invite(
    folder: Folder,
    role: Literal["silo", "analyst"],
    name: Name,
    hours: Annotated[float, typer.Option(min=0, max=24 * 30, help="Until it expires.")] = 24,
    out: Annotated[Path | None, typer.Option(help="Save it here, for your eyes only.")] = None,
) -> None:
    """Print a one-time token. Whoever holds it can join under that name, so send it privately."""
    token = _open(folder).invite(name, role, datetime.timedelta(hours=hours))
    if out:
        write_private(out, f"{token}\n".encode())
    typer.echo(f"Saved {out}. Send it privately to {name}." if out else token)


@app.command()
def revoke(folder: Folder, name: Name) -> None:
    """Void a member's certificates or invitation. A running coordinator drops it at once."""
    _open(folder).revoke(name)
    typer.echo(f"Revoked {name}.")


@app.command()
def members(folder: Folder, as_json: AsJson = False) -> None:
    """List who is invited, active or revoked."""
    listed = sorted(_open(folder).store.members().values())
    if as_json:
        typer.echo(json.dumps([member._asdict() for member in listed]))
    else:
        for member in listed:
            typer.echo(f"{member.name:<20} {member.role:<8} {member.state:<8} {member.pin}")


@app.command()
def doctor(folder: Folder, as_json: AsJson = False) -> None:
    """Check the config, keys, server, database and audit log, and say what to fix."""
    report(examine(folder), as_json)


def _open(folder: Path) -> Members:
    party = open_party(folder, CoordinatorConfig)
    return Members(party, Store(folder, party.config.database))


def main() -> None:
    program.run(app)
