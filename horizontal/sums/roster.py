"""With whom a silo lets its rows be summed."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from unpooled.errors import PolicyError
from unpooled.files import write_private
from unpooled.job import Job
from unpooled.specs.data import Horizontal


def check(job: Job, data: Horizontal) -> None:
    policy = job.policy
    if len(job.silos) < policy.min_silos:
        raise PolicyError(
            f"Its policy allows sums over {policy.min_silos} silos or more, and this job has "
            f"{len(job.silos)}. Add silos, or have its operator lower `min_silos` (of two silos, "
            "each learns the other's sums)."
        )
    if data.aggregation == "paillier" and data.key_bits < policy.min_key_bits:
        raise PolicyError(f"Its policy needs key_bits={policy.min_key_bits} or more.")
    _earlier(job, _path(job, data, "json"), sorted(job.silos), _other_silos(data))


def remember(job: Job, data: Horizontal) -> None:
    """Before the first part leaves. It checks again, since jobs run side by side."""
    _remember(job, _path(job, data, "json"), sorted(job.silos), _other_silos(data))


def remember_part(job: Job, data: Horizontal, has_rows: bool) -> None:
    """A silo whose rows are all dropped or held out has left the roster in all but name."""
    fault = (
        f"This job uses {'some' if has_rows else 'none'} of the rows of its dataset "
        f"{data.dataset!r}, and an earlier one used {'none' if has_rows else 'some'}, so the "
        "difference between their totals can give its part away. Change holdout=, weight= or "
        "missing="
    )
    _remember(job, _path(job, data, "part"), has_rows, fault)


def _other_silos(data: Horizontal) -> str:
    return (
        f"Its dataset {data.dataset!r} has been summed with other silos than this job's, and "
        "the difference between two such totals can give one silo's part away. Use the same "
        "silos as before"
    )


def _remember(job: Job, path: Path, entry: object, fault: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if entry not in (entries := _earlier(job, path, entry, fault)):
            write_private(path, json.dumps([*entries, entry]).encode())


def _earlier(job: Job, path: Path, entry: object, fault: str) -> list[Any]:
    entries: list[Any] = json.loads(path.read_bytes()) if path.exists() else []
    if entries and entry not in entries and "new_roster" not in job.policy.disclosures:
        raise PolicyError(f"{fault}, or have its operator add 'new_roster' to `disclosures`.")
    return entries


def _path(job: Job, data: Horizontal, suffix: str) -> Path:
    return job.models.parent / "rosters" / f"{data.dataset}.{suffix}"
