"""The operator's say in open jobs. The agent and the commands meet in the job's folder."""

import getpass
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from unpooled.arrays import Record
from unpooled.errors import PolicyError, SpecError
from unpooled.files import write_private
from unpooled.party.config import SiloConfig
from unpooled.party.envelopes import Request
from unpooled.party.folder import Party
from unpooled.party.working import open_jobs, working_folder

log = logging.getLogger(__name__)
_QUESTION, _DECISION = "question.json", "decision.json"
Standing = Literal["allowed", "waiting", "approved", "rejected"]


class Question(Record):
    job: str
    analyst: str
    request: Request
    reasons: list[str]  # what the policy does not allow outright; with none, nobody is asked


class Decision(Record):
    approved: bool
    reason: str


def note(silo: Party[SiloConfig], working: Path, question: Question) -> bool:
    """Put a job before the operator. True if it must wait for a decision."""
    if waits := bool(question.reasons) and decision(working) is None:
        silo.audit.record("awaiting", question.job, reasons=question.reasons)
    write_private(working / _QUESTION, question.model_dump_json().encode())
    if waits:  # only now, so that whoever acts on this line finds the question
        log.warning("awaiting approval", extra={"job": question.job, "analyst": question.analyst})
    return waits


def decision(working: Path) -> Decision | None:
    path = working / _DECISION
    return Decision.model_validate_json(path.read_bytes()) if path.exists() else None


def raise_if_rejected(working: Path) -> None:
    if (verdict := decision(working)) and not verdict.approved:
        raise PolicyError(f"Its operator rejected the job. {verdict.reason}".strip())


def jobs(silo: Party[SiloConfig]) -> list[tuple[Question, Standing]]:
    found: list[tuple[Question, Standing]] = []
    for job in open_jobs(silo.folder):
        working = working_folder(silo.folder, job)
        with suppress(FileNotFoundError):  # It is being refused, or has just ended.
            verdict = decision(working)
            question = Question.model_validate_json((working / _QUESTION).read_bytes())
            if verdict:
                found.append((question, "approved" if verdict.approved else "rejected"))
            else:
                found.append((question, "waiting" if question.reasons else "allowed"))
    return found


def pending(silo: Party[SiloConfig]) -> list[Question]:
    return [question for question, standing in jobs(silo) if standing == "waiting"]


def approve(silo: Party[SiloConfig], job: str, reason: str) -> None:
    """The whole id is needed: an analyst could make another job's id start the same way."""
    if job not in [question.job for question in pending(silo)]:
        raise SpecError(f"No job {job[:40]!r} waits here. `pending` lists those that do.")
    _decide(silo, job, Decision(approved=True, reason=reason))


def reject(silo: Party[SiloConfig], job: str, reason: str) -> None:
    if job not in open_jobs(silo.folder):
        raise SpecError(f"No job {job[:40]!r} is open here. `jobs` lists those that are.")
    _decide(silo, job, Decision(approved=False, reason=reason))


def _decide(silo: Party[SiloConfig], job: str, verdict: Decision) -> None:
    event = "approved" if verdict.approved else "rejected"
    operator = os.environ.get("SUDO_USER") or getpass.getuser()
    silo.audit.record(event, job, operator=operator, reason=verdict.reason)
    write_private(working_folder(silo.folder, job) / _DECISION, verdict.model_dump_json().encode())
