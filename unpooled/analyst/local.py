"""A real federation on one machine: its folders, and the processes that serve them."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

import tomli_w
from filelock import FileLock, Timeout

from unpooled.analyst import progress
from unpooled.errors import DataError, SpecError, StoppedError
from unpooled.files import write_private
from unpooled.party.certificates import LOCAL, Subject, certify, found
from unpooled.party.config import CONFIG_NAME, Config, CoordinatorConfig, Dataset, SiloConfig
from unpooled.party.envelopes import MAX_SILOS
from unpooled.party.folder import COORDINATOR, IDENTITY_NAME
from unpooled.party.identity import Identity
from unpooled.policy import Disclosure, Policy
from unpooled.specs.base import check_names
from unpooled.specs.privacy import Budget
from unpooled.tasks import ALGORITHMS
from unpooled.wire.federation_pb2 import Empty
from unpooled.wire.rpc import Connection

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
Silos: TypeAlias = "Mapping[str, Source | Mapping[str, Source]]"
ANALYST = "analyst"
_HOST = "127.0.0.1"
_START_SECONDS = 120
_STOP_SECONDS = 3


@contextmanager
def provisioned(
    silos: Silos,
    home: str | os.PathLike[str] | None,
    policy: Mapping[str, Any],
    budgets: Mapping[str, Budget],
) -> Iterator[Path]:
    """A folder for each party. Identities, logs and model pieces of an earlier run are kept."""
    check_silos(silos)
    names = list(silos)
    with ExitStack() as cleanup:
        if home is None:
            home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="unpooled-"))
        root = Path(home).expanduser().resolve()
        _claim(root, [*names, ANALYST, COORDINATOR], cleanup)
        datasets = {name: dataset_files(root / name, silos[name], cleanup) for name in names}
        for name in set(budgets).difference(*datasets.values()):
            raise SpecError(f"budgets= names {name!r}, which is no silo's dataset.")
        _configure(root, datasets, policy, budgets)
        yield root


def check_silos(silos: object) -> None:
    if not isinstance(silos, Mapping):
        raise SpecError(
            'Give each silo\'s table by name, as in {"bank": "bank.csv", "shop": frame}. '
            "unpooled.simulation.split(frame, 3) makes that from one table."
        )
    check_names("silo", silos)
    distinct = {name.lower() for name in silos} - {ANALYST, COORDINATOR}
    if not 0 < len(distinct) == len(silos) <= MAX_SILOS:
        raise SpecError(
            f"Give 1 to {MAX_SILOS} silos, with names that differ in more than letter case "
            f"and are neither {ANALYST!r} nor {COORDINATOR!r}."
        )


def _claim(home: Path, parties: list[str], cleanup: ExitStack) -> None:
    marker = home / "local-federation"
    if not marker.exists() and any((home / name / CONFIG_NAME).exists() for name in parties):
        raise SpecError(f"{home} holds a party's folder that is not ours to change. Name another.")
    try:
        write_private(marker, b"Each start rewrites the configs and certificates below.\n")
        cleanup.enter_context(FileLock(home / "running.lock").acquire(timeout=0))
    except Timeout:
        raise SpecError(
            f"A federation already runs in {home}. Close it, or give another `home`."
        ) from None
    except OSError as error:
        raise SpecError(f"{home} cannot be written: {error.strerror}. Name another.") from None


def dataset_files(
    folder: Path, sources: "Source | Mapping[str, Source]", cleanup: ExitStack
) -> dict[str, Path]:
    named = sources if isinstance(sources, Mapping) else {"train": sources}
    check_names("dataset", named)
    paths = {}
    for dataset, source in named.items():
        if isinstance(source, str | os.PathLike):
            paths[dataset] = Path(source).expanduser().resolve()
            if not paths[dataset].exists():
                raise DataError(f"{folder.name}: there is no file {source}. Check the path.")
        else:
            from unpooled.tables import write_parquet  # slow to import, and files do not need it

            folder.mkdir(mode=0o700, exist_ok=True)
            copies = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="frame-", dir=folder))
            paths[dataset] = Path(copies) / f"{dataset}.parquet"
            try:
                write_parquet(source, paths[dataset])
            except DataError as error:
                raise DataError(f"{folder.name}: {error}") from None
    return paths


def _configure(
    home: Path,
    files: dict[str, dict[str, Path]],
    policy: Mapping[str, Any],
    budgets: Mapping[str, Budget],
) -> None:
    names = (*files, ANALYST, COORDINATOR)
    pins = {name: Identity.load_or_create(home / name / IDENTITY_NAME).pin for name in names}
    with socket.create_server((_HOST, 0)) as probe:
        shared = {"coordinator": f"{_HOST}:{probe.getsockname()[1]}", "pins": pins}
        # Left in TIME_WAIT, the port can be bound by the coordinator, but is handed to no one else.
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
    # The caller owns every table, so the silos consent to whatever it asks for.
    consent = {
        "analysts": [ANALYST],
        "partners": list(files),
        "algorithms": ALGORITHMS,
        "disclosures": get_args(Disclosure),
        "otherwise": "refuse",  # no operator is there to ask
    }
    rules = Policy(**{**consent, **policy})
    configs: dict[str, Config] = {COORDINATOR: CoordinatorConfig(name=COORDINATOR, **shared)}
    configs[ANALYST] = Config(name=ANALYST, **shared)
    for silo, paths in files.items():
        datasets = {
            name: Dataset(path=path, columns="all", budget=budgets.get(name))
            for name, path in paths.items()
        }
        configs[silo] = SiloConfig(name=silo, datasets=datasets, policy=rules, **shared)
    authority = found(home / COORDINATOR, COORDINATOR, pins[COORDINATOR])
    for name, config in configs.items():
        if name != COORDINATOR:
            role = "analyst" if name == ANALYST else "silo"
            certify(authority, home / name, Subject(name, role, LOCAL, pins[name]))
        text = tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))
        write_private(home / name / CONFIG_NAME, text.encode())


@contextmanager
def running(home: Path, silos: list[str], connection: Connection) -> Iterator[None]:
    """Start the real programs, and wait until every silo has reached the coordinator."""
    processes: dict[str, subprocess.Popen[bytes]] = {}
    logged = _logged(home)
    try:
        for name in (COORDINATOR, *silos):
            processes[name] = _start("coordinator" if name == COORDINATOR else "silo", home / name)
        with progress.counting() as show:
            for up in _arrivals(home, processes, connection, logged):
                show("starting", up, len(processes))
        yield
    finally:
        for process in reversed(processes.values()):
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_STOP_SECONDS)  # closes its tether
            process.kill()
            process.wait()


def _arrivals(
    home: Path, processes: dict[str, subprocess.Popen[bytes]], connection: Connection, logged: int
) -> Iterator[int]:
    """How many parties are up, again and again until all are."""
    deadline, waiting = time.monotonic() + _START_SECONDS, set(processes)
    while waiting:
        yield len(processes) - len(waiting)
        time.sleep(0.02)
        for name, process in processes.items():
            if process.poll() is not None or (name in waiting and time.monotonic() > deadline):
                lines = (home / name / "log.txt").read_text(errors="replace").splitlines()
                raise StoppedError(f"{name} did not start. Its log ends: {''.join(lines[-1:])}")
        if _logged(home) == logged:  # It is not listening, and gRPC backs off after a failed call.
            continue
        with suppress(StoppedError):
            members = connection.call("ListMembers", Empty()).members
            waiting = set(processes) - {COORDINATOR, *(m.name for m in members if m.connected)}


def _logged(home: Path) -> int:
    """The bytes in the coordinator's log."""
    log = home / COORDINATOR / "log.txt"
    return log.stat().st_size if log.exists() else 0


def _start(program: str, folder: Path) -> subprocess.Popen[bytes]:
    # -P: a user's own vertical.py must not shadow ours. A new session: Ctrl-C is for the caller.
    command = [sys.executable, "-P", "-m", program, "run", str(folder), "--tethered"]
    (folder / "log.txt").touch(mode=0o600)
    with (folder / "log.txt").open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    if sys.platform == "linux":
        # Or on their shared cores, a woken thread pushes out its waker, only to wait for the GIL.
        with suppress(OSError):
            os.sched_setscheduler(process.pid, os.SCHED_BATCH, os.sched_param(0))
    return process
