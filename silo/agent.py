"""The silo's life: dial the coordinator, and act on each of its notices on a thread."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

from silo.admission import admit
from silo.seat import RemoteSeat
from unpooled import cluster
from unpooled.errors import AuditError, Error, PolicyError, SpecError, StoppedError, StorageError
from unpooled.files import drop_drafts
from unpooled.party import memory, monitoring, working
from unpooled.party.config import CONFIG_NAME, SiloConfig, read_toml
from unpooled.party.enrolment import renew_if_due
from unpooled.party.folder import Party
from unpooled.party.program import finishing
from unpooled.party.run import Admission, explain, take_part
from unpooled.tasks import TASKS
from unpooled.threads import in_background
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.rpc import VERSION, Connection
from unpooled.wire.states import State

log = logging.getLogger(__name__)
_RETRY_SECONDS, _FAULT_SECONDS = 0.1, 1
_UPKEEP_SECONDS = 30


class Agent:
    def __init__(self, silo: Party[SiloConfig]) -> None:
        self._silo, self._connection = silo, silo.connect()
        self._logged: SiloConfig | None = None
        self._witnessed = 0
        self._jobs = dict[str, Future[None]]()  # the latest work on each
        self._lock = threading.Lock()

    def serve(self) -> None:
        """Runs until the coordinator turns this silo away."""
        for task in TASKS:
            resolve_name(task.role)  # A broken install shows now, not in the middle of a job.
        self._silo.audit.record("started", version=VERSION)
        self._configured()
        drop_drafts(self._silo.folder / "models")
        in_background(self._keep_up)
        complained = False
        while True:
            connection = self._connection
            try:
                for notice in connection.stream("Attend", self._open_jobs()):
                    offer, ended = notice.offer, notice.ended
                    if notice.HasField("offer"):
                        self._in_turn(offer.job, partial(self._run, connection, offer))
                    elif notice.HasField("ended"):
                        self._in_turn(ended.job, partial(self._end, ended))
                    else:
                        complained = False
                        monitoring.CONNECTED.set(1)
                        log.info("connected", extra={"coordinator": connection.address})
            except PolicyError:
                raise
            except Error as error:
                if not complained:
                    log.warning("%s The silo keeps trying.", error, extra={"detail": error.detail})
                complained = True
                if not isinstance(error, StoppedError):
                    time.sleep(_FAULT_SECONDS)
            monitoring.CONNECTED.set(0)
            time.sleep(_RETRY_SECONDS)

    def _open_jobs(self) -> pb.JobIds:
        """Those just offered count too, though they may have no folder yet."""
        offered = [job for job, work in self._jobs.items() if not work.done()]
        jobs = {*filter(working.is_id, offered), *working.open_jobs(self._silo.folder)}
        return pb.JobIds(jobs=jobs)

    def _in_turn(self, job: str, work: Callable[[], None]) -> None:
        """An old attempt may still be inside a kernel. It must not write beside the new one.

        Nor may its tables stay beside the new one's, or outlast the job's end.
        """
        self._jobs = {other: work for other, work in self._jobs.items() if not work.done()}
        earlier = self._jobs.get(job)

        def run() -> None:
            if earlier:
                earlier.exception()  # waits
            with monitoring.logging_errors():
                memory.give_back()
                work()

        self._jobs[job] = in_background(run)

    def _run(self, connection: Connection, offer: pb.Offer) -> None:
        with closing(RemoteSeat(connection, offer.attempt, self._silo.name)) as seat:
            try:
                silo = self._configured()
            except Error as error:
                log.error("%s", error)
                take_part(self._silo, offer, seat, _admit_nothing)
            else:
                with cluster.using(silo.config.cluster, offer.job):
                    take_part(silo, offer, seat, partial(admit, silo, offer, seat))

    def _end(self, status: pb.Status) -> None:
        """The coordinator says it once, so a full disk must not make the silo forget."""
        for tries in itertools.count():
            try:
                self._tidy(status)
                return
            except (AuditError, OSError) as error:
                if not tries:
                    log.error("%s The silo keeps trying.", error, extra={"job": status.job})
                time.sleep(_FAULT_SECONDS)

    def _tidy(self, status: pb.Status) -> None:
        silo = self._silo
        folder = working.working_folder(silo.folder, status.job)
        if not folder.exists():
            return
        with finishing():
            note = "" if status.state == State.FINISHED else str(explain(silo, status))
            silo.audit.record("ended", status.job, state=status.state, note=note)
            if status.state != State.FINISHED:  # A piece of a model that will never be whole.
                (silo.folder / "models" / f"{status.job}.json").unlink(missing_ok=True)
            working.end_job(folder)
            log.info("ended", extra={"job": status.job, "state": status.state, "note": note})
            monitoring.JOBS.labels(State(status.state)).inc()
            self._witness()

    def _configured(self) -> Party[SiloConfig]:
        """The config as it stands now. A change is logged before any job runs under it."""
        with self._lock:
            config = read_toml(self._silo.folder / CONFIG_NAME, SiloConfig)
            if config.name != self._silo.name:
                raise SpecError(f"The name in {CONFIG_NAME} must stay {self._silo.name!r}.")
            if config != self._logged:
                facts = config.model_dump(
                    mode="json", include={"policy", "datasets", "pins", "cluster"}
                )
                self._silo.audit.record("configured", **facts)
                self._silo, self._logged = replace(self._silo, config=config), config
            return self._silo

    def _witness(self) -> None:
        with suppress(StoppedError, StorageError):  # The next upkeep tries again.
            self._witnessed = self._silo.witness(self._connection).entry

    def _keep_up(self) -> None:
        while True:
            with monitoring.logging_errors():
                if renew_if_due(self._silo):
                    # Running jobs resume from their checkpoints. This happens twice a year.
                    old, self._connection = self._connection, self._silo.connect()
                    old.close()
            time.sleep(_UPKEEP_SECONDS)
            with monitoring.logging_errors():
                self._configured()
                if self._silo.audit.head().entry > self._witnessed:
                    self._witness()


def _admit_nothing(*_: object) -> Admission:
    raise StorageError("Its config or audit log is at fault. Its log says how.")
