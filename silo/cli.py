"""The `unpooled-silo` program."""

import json
from typing import Annotated

import typer

from silo import approvals
from silo.agent import Agent
from unpooled.party import enrolment, program
from unpooled.party.audit.words import purpose
from unpooled.party.config import CONFIG_NAME, SiloConfig
from unpooled.party.doctor import report
from unpooled.party.folder import Party, open_party
from unpooled.party.program import AsJson, Folder
from unpooled.tasks.horizontal import PrivateTask
from unpooled.tasks.learned import learned
from unpooled.text import printable

app = program.program(
    "An institution's agent: it holds the tables, and only dials out.",
    "unpooled-silo join bank --token bank.token",
    "unpooled-silo doctor bank",
    "unpooled-silo run bank",
)
Job = Annotated[str, typer.Argument(help="The job's id, as `pending` or `jobs` shows it.")]
Reason = Annotated[str, typer.Option(help="For the audit log; the analyst reads a rejection's.")]


@app.command(epilog=program.examples("unpooled-silo join bank --token bank.token"))
def join(folder: Folder, token: program.Token) -> None:
    """Make this silo's keys in FOLDER, and enrol it with a one-time token."""
    silo = enrolment.join(folder, token, "silo", SiloConfig)
    typer.echo(
        f"Joined. Give this line to your partners and analysts, for their [pins]:\n"
        f'{silo.name} = "{silo.identity.pin}"\n'
        f"Then add their lines, your datasets and your policy to {folder / CONFIG_NAME},\n"
        "check them with `doctor`, and start the silo with `run`."
    )


@app.command()
def run(folder: Folder, tethered: program.Tethered = False) -> None:
    """Serve the jobs that the policy in FOLDER/config.toml allows, until stopped."""
    silo = open_party(folder, SiloConfig)
    with program.serving(silo, tethered):
        Agent(silo).serve()


@app.command()
def pending(folder: Folder, as_json: AsJson = False) -> None:
    """Show the jobs that wait for your decision, and what each party would learn."""
    silo = open_party(folder, SiloConfig)
    questions = approvals.pending(silo)
    if as_json:
        rows = [
            {**question.model_dump(mode="json"), "learned": learned(question.request.task)}
            for question in questions
        ]
        typer.echo(json.dumps(rows))
    else:
        typer.echo("\n\n".join(_in_words(silo, one) for one in questions) or "No job waits.")


@app.command()
def jobs(folder: Folder, as_json: AsJson = False) -> None:
    """List the jobs that have not ended: who asked for what, and how each stands with you."""
    rows = [
        {
            "job": question.job,
            "standing": standing,
            "analyst": question.analyst,
            "purpose": purpose(question.request.task.model_dump(mode="json")),
        }
        for question, standing in approvals.jobs(open_party(folder, SiloConfig))
    ]
    lines = [
        printable("{job}  {standing:<8}  {analyst} asks to {purpose}.".format_map(row))
        for row in rows
    ]
    typer.echo(json.dumps(rows) if as_json else "\n".join(lines) or "No job is open.")


@app.command(epilog=program.examples('unpooled-silo approve bank JOB_ID --reason "Ticket 4711"'))
def approve(folder: Folder, job: Job, reason: Reason = "") -> None:
    """Let one waiting job run. The policy's minimums still hold."""
    approvals.approve(open_party(folder, SiloConfig), job, reason)
    typer.echo(f"Approved job {job}.")


@app.command()
def reject(folder: Folder, job: Job, reason: Reason = "") -> None:
    """Stop one job for good, whether it waits, runs or is paused."""
    approvals.reject(open_party(folder, SiloConfig), job, reason)
    typer.echo(f"Rejected job {job}. The silo begins no further message for it.")


@app.command()
def budget(folder: Folder, as_json: AsJson = False) -> None:
    """Show what private jobs have cost each dataset, and what its budget still covers."""
    from silo import budgets  # OpenDP is slow to import

    silo = open_party(folder, SiloConfig)
    balances = [budgets.balance(silo, name) for name in silo.config.datasets]
    if as_json:
        typer.echo(json.dumps([balance.model_dump() for balance in balances]))
    else:
        typer.echo("\n".join(map(str, balances)) or "There is no dataset.")


@app.command()
def doctor(folder: Folder, as_json: AsJson = False) -> None:
    """Check the config, keys, connection, policy, datasets and audit log, and say what to fix."""
    from silo.doctor import examine  # slow to import, since it reads tables

    report(examine(folder), as_json)


def _in_words(silo: Party[SiloConfig], question: approvals.Question) -> str:
    task = question.request.task
    spec = task.model_dump(mode="json", exclude_none=True)
    dataset = silo.config.datasets.get(spec.get("data", spec).get("dataset"))
    lines = [
        f"Job {question.job}, from {question.analyst}, over {', '.join(question.request.silos)}.",
        f"It asks to {purpose(spec)}.",
        f"Its spec: {json.dumps(spec)}",
    ]
    if dataset:
        lines.append(f"The columns that it could use here: {json.dumps(dataset.columns)}")
    if dataset and isinstance(task, PrivateTask):
        from silo import budgets  # OpenDP is slow to import

        lines.append(f"So far, {budgets.balance(silo, task.data.dataset)}")
    lines += [
        "It waits because:",
        *(f"  - {reason}" for reason in question.reasons),
        "Who would learn what:",
        *(f"  - {party}: {fact}" for party, fact in learned(task).items()),
    ]
    # An analyst's text must not pass for ours, or steer the terminal.
    return "\n".join(map(printable, lines))


def main() -> None:
    program.run(app)
