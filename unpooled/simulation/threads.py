"""A task's deployed roles, with every party a thread."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import call
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.party.folder import COORDINATOR
from unpooled.policy import Policy
from unpooled.source import Source
from unpooled.specs.base import suggestion
from unpooled.tasks.base import Task
from unpooled.wire.link import Crossing, Links
from unpooled.wire.memory import run_parties


def run_task(
    task: Task,
    sources: Mapping[str, Mapping[str, Source]],
    home: Path,
    job_id: str = "0" * 32,
    policy: Policy | None = None,
    observe: Callable[[str, Crossing], None] = lambda party, crossing: None,
    start: Callable[..., Any] = call,
) -> dict[str, Any]:
    """Each party's result. `sources` is by silo and dataset, and `start` calls each role."""

    def play(links: Links) -> Any:
        job = Job(
            id=job_id,
            silos=tuple(sources),
            links=links,
            policy=policy or Policy(),
            source=partial(_source, sources.get(links.me, {})),
            datasets={},
            unseal=lambda sealed: sealed,
            progress=lambda *_: None,
            models=home / links.me / "models",
            working=home / links.me / "jobs" / job_id,
        )
        role = task.role if links.me in sources else str(task.driver)
        return start(resolve_name(role), job, task)

    parties = [*sources, COORDINATOR] if task.driver else sources
    return run_parties(dict.fromkeys(parties, play), observe)


def _source(datasets: Mapping[str, Source], name: str) -> Source:
    if name not in datasets:
        raise SpecError(
            f"It has no dataset {name!r}.{suggestion(name, datasets) or ' Name another.'}"
        )
    return datasets[name]
