"""How a driver tells the scheduler that its job no longer needs every silo."""

from pathlib import Path

from unpooled.arrays import Record
from unpooled.files import write_private

_NAME = "going-on.json"


class Terms(Record):
    min_silos: int
    patience: float  # seconds for a silo's hello, and for its outcome
    stuck: tuple[str, ...] = ()  # silos that do not read the driver's last messages


def begin(working: Path, terms: Terms) -> None:
    write_private(working / _NAME, terms.model_dump_json().encode())


def terms(working: Path) -> Terms | None:
    path = working / _NAME
    return Terms.model_validate_json(path.read_bytes()) if path.exists() else None
