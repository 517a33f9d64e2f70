"""Parties' sealed outcomes, kept as JOB/ATTEMPT/PARTY until the analyst has had time to fetch."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from coordinator.store import StoredJob
from unpooled.errors import StoppedError
from unpooled.wire.states import State

KEPT_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class Results:
    folder: Path

    def find(self, job: StoredJob, party: str) -> Path:
        """`party` is the caller's text, so it is compared with the names and never joined."""
        if job.state == State.FINISHED:
            for path in (self.folder / job.id / job.ending.attempt).glob("*"):
                if path.name == party:
                    return path
        raise StoppedError("The job has no result here: it has not finished, or did so long ago.")

    def drop(self, job: str) -> None:
        shutil.rmtree(self.folder / job, ignore_errors=True)

    def drop_old(self) -> None:
        for folder in self.folder.glob("*"):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(folder)
