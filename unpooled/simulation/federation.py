"""A Federation whose parties are threads of the caller's process."""

import secrets
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from threadpoolctl import threadpool_limits

from unpooled.analyst import local
from unpooled.analyst.federation import Federation
from unpooled.analyst.jobs import JobHandle, Submitted
from unpooled.analyst.models import AnySaved, load
from unpooled.arrays import Record
from unpooled.errors import Error, SpecError
from unpooled.job import Job
from unpooled.models.evaluation import Fitted
from unpooled.models.saved import personal_path
from unpooled.policy import Disclosure, Policy
from unpooled.simulation.faults import Fault, scaling
from unpooled.simulation.threads import run_task
from unpooled.source import Source
from unpooled.specs.base import suggestion
from unpooled.tasks import AnyTask
from unpooled.tasks.horizontal import HorizontalTask
from unpooled.wire.codec import M
from unpooled.wire.rpc import Connection

_NO_EFFECT = (
    "dropout= or scale= had no effect on this fit: it has no rounds that a silo can miss, or no "
    "updates. Both suit strategy=FedAvg()."
)


@dataclass(frozen=True)
class _Finished:
    """What a Federation asks of a JobHandle."""

    id: str
    request: Submitted
    result: Record

    def wait(self) -> None:
        pass

    def submitted(self) -> Submitted:
        return self.request

    def record(self, kind: type[M]) -> M:
        return cast(M, self.result)


class Simulation(Federation):
    """Runs horizontal jobs with the deployed roles and secure sums, without servers or logs."""

    def __init__(
        self,
        silos: "local.Silos",
        faults: Fault | Sequence[Fault] = (),
        *,
        policy: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        local.check_silos(silos)
        self._policy = Policy(**{"disclosures": get_args(Disclosure), **(policy or {})})
        self._faults: dict[str, Fault] = {}
        self._seed = seed
        for fault in [faults] if isinstance(faults, Fault) else faults:
            for silo in _among(fault.silos, list(silos)):
                if self._faults.setdefault(silo, fault) is not fault:
                    raise SpecError(f"Two faults name {silo}. Put all its settings in one.")
        cleanup = ExitStack()
        self._close = weakref.finalize(self, cleanup.close)
        # After one party fails, the others may still be writing.
        home = tempfile.TemporaryDirectory(prefix="unpooled-", ignore_cleanup_errors=True)
        self._home = Path(cleanup.enter_context(home))
        self.folder = self._home / local.ANALYST
        self._sources: dict[str, dict[str, Source]] = {}
        for silo, tables in self._poisoned(silos).items():
            paths = local.dataset_files(self._home / silo, tables, cleanup)
            self._sources[silo] = {name: Source(path, None) for name, path in paths.items()}

    def personal(self, model: Fitted) -> dict[str, AnySaved]:
        """By silo, the personal model that a deployed silo would keep to itself."""
        self._check_open()
        paths = {s: personal_path(self._home / s / "models", model.id) for s in model.silos}
        if not (found := {silo: load(path) for silo, path in paths.items() if path.exists()}):
            raise SpecError("No silo has a personal model of it. Fit with Ditto, or `personalise`.")
        return found

    def _poisoned(self, silos: "local.Silos") -> dict[str, dict[str, Any]]:
        named: dict[str, dict[str, Any]] = {
            silo: dict(given) if isinstance(given, Mapping) else {"train": given}
            for silo, given in silos.items()
        }
        clean: list[Any] = [tables.get("train") for tables in named.values()]
        random = np.random.default_rng(self._seed)
        for silo, fault in self._faults.items():
            if fault.flip or fault.backdoor:
                if not all(hasattr(table, "columns") for table in clean):
                    raise SpecError('flip= and backdoor= need every "train" to be a DataFrame.')
                named[silo]["train"] = fault.poisoned(named[silo]["train"], clean, random)
        return named

    def _pinned(self) -> list[str]:
        return list(self._sources)

    def _submit(self, task: AnyTask, silos: Sequence[str] | None) -> JobHandle:
        self._check_open()
        if not isinstance(task, HorizontalTask):
            raise SpecError("A simulation runs horizontal jobs only. Use Federation.local.")
        names = _among(silos or self._pinned(), self._pinned())
        sources = {silo: self._sources[silo] for silo in names}
        job = secrets.token_hex(16)
        # The roles limit BLAS to one thread, and never lift that.
        with threadpool_limits(1, "blas"), scaling(job, self._faults) as updating:
            results = run_task(task, sources, self._home, job, self._policy, start=self._start)
        (result,) = filter(None, results.values())
        faults = self._faults.values() if isinstance(result, Fitted) else ()
        if any(
            (f.dropout and not task.deadline) or (f.scale != 1 and not updating) for f in faults
        ):
            warnings.warn(_NO_EFFECT, stacklevel=4)
        return cast(JobHandle, _Finished(job, Submitted(silos=tuple(sources), task=task), result))

    def _start(self, role: Callable[..., Any], job: Job, task: HorizontalTask) -> Any:
        if (fault := self._faults.get(job.me)) and fault.dropout:
            key, chance = [self._seed, self._pinned().index(job.me)], fault.dropout
            role = partial(
                role, misses=lambda n: np.random.default_rng([*key, n]).random() < chance
            )
        try:
            return role(job, task)
        except Error as error:
            raise type(error)(f"{job.me}: {error}", detail=error.detail) from error

    def _open(self) -> Connection:
        raise SpecError("A simulation has no coordinator to ask. Use Federation.local for that.")

    def _check_open(self) -> None:
        if not self._close.alive:
            raise SpecError("This simulation is closed. Use it inside its `with` block.")


def _among(names: Sequence[str], known: list[str]) -> Sequence[str]:
    for name in names:
        if name not in known:
            raise SpecError(f"The simulation has no silo {name!r}.{suggestion(name, known)}")
    return names
