"""Audit entries in plain words."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from unpooled.errors import SpecError
from unpooled.party.audit.log import MALFORMED, Entry
from unpooled.tasks import AnyTask
from unpooled.tasks.learned import DISCLOSURES, WORDS, learned

_FRAME = {"format", "entry", "time", "party", "event", "job", "attempt", "previous", "signature"}

# By event, the sentences to try in turn: the first whose facts the entry has is used.
_SENTENCES = {
    "opened": ["Began this log, under the key {key}."],
    "repaired": ["Removed {bytes} bytes of an entry that a crash or a full disk had cut short."],
    "started": ["Started version {version}."],
    "configured": ["Took up new settings."],
    "connected": ["{silo} connected."],
    "invited": ["Invited {name} as {role}."],
    "enrolled": ["Enrolled {name} as {role}.", "Enrolled in the federation."],
    "revoked": ["Revoked {name} as {role}."],
    "renewed": ["Renewed the certificate of {name} as {role}.", "Renewed its certificate."],
    "submitted": ["Asked {silos} to {task}.", "Took the job from {analyst}, for {parties}."],
    "requested": ["Was asked by {analyst} to {task}. The silos are {silos}."],
    "attempted": ["Began an attempt."],
    "awaiting": ["Waited for its operator: {reasons}"],
    "approved": [
        "Its operator {operator} approved: {reason}",
        "Its operator {operator} approved.",
    ],
    "rejected": [
        "Its operator {operator} rejected the job: {reason}",
        "Its operator {operator} rejected the job.",
    ],
    "accepted": [
        "Accepted, as its {by} allowed, and agreed to disclose {disclosures}.",
        "Accepted, as its {by} allowed.",
    ],
    "refused": ["Refused {analyst}: {reason}", "Refused {caller}: {reason}"],
    "countersigned": ["Countersigned the logs of {heads}."],
    "read": ["Read its dataset {dataset}, whose SHA-256 digest is {sha256}."],
    "charged": [
        "Charged its dataset {dataset} ε = {epsilon} for the job so far. All private jobs on it "
        "have cost ε = {spent}, at δ = {delta}."
    ],
    "sending": ["Began sending {kind} to {to}."],
    "received": ["Received the result from {sender}: {kind}, {bytes} bytes."],
    "left_out": ["Noted that the job went on without {silos}."],
    "finished": ["Finished its part."],
    "failed": ["Failed: {reason}"],
    "interrupted": ["Was interrupted: {reason}", "Was interrupted: {note}", "Was interrupted."],
    "paused": ["Paused the job: {note}", "Paused the job."],
    "ended": ["Closed the job as {state}: {note}", "Closed the job as {state}.", "Closed the job."],
    "resumed": ["Resumed the job."],
    "cancelled": ["Cancelled the job."],
}


def facts(entry: Entry) -> Entry:
    """What the entry says beyond the fields that all have."""
    return {name: value for name, value in entry.items() if name not in _FRAME}


def sentence(entry: Entry) -> str:
    """What its party did. An unknown event, or one of an unknown shape, is simply spelt out."""
    stated = {name: value for name, value in facts(entry).items() if value not in (None, "", [])}
    for words in _SENTENCES.get(entry["event"], []):
        try:
            needed = (name for name in stated if f"{{{name}}}" in words)
            return words.format_map({name: _phrase(name, stated[name]) for name in needed})
        except MALFORMED:
            continue
    listed = "; ".join(f"{name}: {text(value)}" for name, value in stated.items())
    return f"Logged “{entry['event']}”" + (f" with {listed}." if listed else ".")


def purpose(task: Any) -> str:
    try:
        return WORDS[task["kind"]].purpose.format_map(task)
    except MALFORMED:
        return f"run the task {text(task.get('kind') if isinstance(task, dict) else task)}"


def lessons(task: object) -> dict[str, str]:
    """What each party learns from the task. Nothing, if this version does not know it."""
    try:
        return learned(_tasks().validate_json(json.dumps(task)))
    except (SpecError, *MALFORMED):
        return {}


@cache
def _tasks() -> TypeAdapter[AnyTask]:
    return TypeAdapter(AnyTask)  # slow to build


def text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(text, value)) or "none"
    if isinstance(value, str):
        return value
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Nested values by dotted name."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= settings(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = text(value)
    return flat


def _phrase(name: str, value: Any) -> str:
    match name:
        case "task":
            return purpose(value)
        case "heads":
            return ", ".join(f"{head['party']} (to entry {head['entry']})" for head in value)
        case "disclosures":
            return "; ".join(DISCLOSURES.get(disclosure, disclosure) for disclosure in value)
        case "reasons":
            return " ".join(value)
        case "bytes":
            return f"{value:,}"
    return text(value)
