"""Where a silo's heavy work is done: in its own process, or on its Dask cluster.

See docs/cluster.md. The cluster is part of the silo, so pickles pass between them.
"""

import asyncio
import gc
import ipaddress
import pickle
import re
import secrets
import threading
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from unpooled.errors import Error, SpecError, StoppedError, StorageError
from unpooled.threads import in_background, one_blas_thread, side_by_side

S = TypeVar("S")
R = TypeVar("R")

ANSWER_SECONDS = 15.0  # for the scheduler, and for a worker to take on a job
MOST_LOSSES = 3  # then a job pauses, since it may be what kills the workers
FROZEN_SECONDS = 60.0  # with no heartbeat. Dask itself waits five minutes
_WATCH_SECONDS = 5.0
_current: ContextVar["_Cluster | None"] = ContextVar("cluster", default=None)
_losses: Counter[str] = Counter()  # by job


def is_protected(address: str) -> bool:
    """Whether what is sent there is encrypted, or stays on this machine."""
    if not (found := re.fullmatch(r"(tcp|tls)://([\w.-]+|\[[\da-f:]+\]):\d{1,5}", address)):
        return False
    scheme, host = found[1], found[2].strip("[]")
    try:
        return scheme == "tls" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def using(address: str | None, job: str = "") -> Iterator[None]:
    """For one attempt, in this thread and those that it starts. It is dialled once needed."""
    cluster = _Cluster(address, job) if address else None
    token = _current.set(cluster)
    try:
        yield
    finally:
        _current.reset(token)
        if cluster:
            cluster.close()


def workers() -> int:
    """How many the attempt has. Zero where the silo does its own work."""
    cluster = _current.get()
    return len(cluster.workers()) if cluster else 0


class Resident(Generic[S]):
    """An object that is made on one worker, and stays there until this handle or the attempt ends.

    Dask never moves it, writes it to disk or makes it again: its loss interrupts the attempt.
    """

    def __init__(self, worker: int, make: Callable[[], S]) -> None:
        cluster = _current.get()
        assert cluster
        self._cluster, self._worker = cluster, cluster.workers()[worker]
        self._name = f"unpooled-{secrets.token_hex(16)}"
        self._lease = cluster.lease(self._worker, self._name)
        cluster.call(self._worker, self._name, make, moving_in=True)

    def run(self, work: Callable[[S], R]) -> R:
        """One call at a time. `work` is pickled, with all that it refers to."""
        result: R = self._cluster.call(self._worker, self._name, work)
        return result


def settle(makers: Iterable[Callable[[], S]]) -> list[Resident[S]]:
    """One object on each of the first workers."""
    return side_by_side(lambda pair: Resident(*pair), enumerate(makers))


class _Cluster:
    def __init__(self, address: str, job: str) -> None:
        self._address, self._job = address, job
        self._client: Any = None
        self._workers: list[str] = []
        self._lock, self._loss = threading.Lock(), list[Error]()

    def workers(self) -> list[str]:
        with self._lock:
            if not (self._workers or self._loss):
                self._workers = self._dial()
            if self._loss:
                raise self._loss[0]
            return self._workers

    def close(self) -> None:
        with self._lock:
            self._loss.append(StoppedError("The job has ended."))
        if self._client:
            in_background(self._client.close)  # slow if the scheduler is gone

    def lease(self, worker: str, name: str) -> Any:
        """An actor lasts as long as its future, and so no longer than the silo's connection."""

        def take() -> tuple[Any, Any]:
            actor = self._client.submit(_Room, name, key=name, actor=True, workers=[worker])
            return actor, actor.exception(ANSWER_SECONDS)

        actor, fault = self._watch(worker, in_background(take))
        if fault:
            raise _unfit(fault)
        return actor

    def call(
        self, worker: str, name: str, work: Callable[..., Any], moving_in: bool = False
    ) -> Any:
        import cloudpickle

        def ask() -> bytes:
            answers = self._client.run(_answer, name, pickled, moving_in, workers=[worker])
            if answers[worker] is None:
                raise ConnectionError("it has restarted")
            return bytes(answers[worker])

        pickled = cloudpickle.dumps(work)
        result, error = pickle.loads(self._watch(worker, in_background(ask)))
        if error:
            raise error
        return result

    def _dial(self) -> list[str]:
        try:
            from distributed import Client
        except ImportError:
            raise StorageError(
                "Its config names a cluster, but Dask is not installed. "
                "Its operator must install unpooled[dask], or remove `cluster`."
            ) from None
        try:
            # In two steps, so that one that fails to connect is closed too. Left to the garbage
            # collector, it would close on any thread, and hold that up for half a minute.
            self._client = Client.__new__(Client)
            client = self._client
            client.__init__(self._address, timeout=ANSWER_SECONDS, set_as_default=False)
            in_background(partial(client.wait_for_workers, 1, ANSWER_SECONDS)).result(
                ANSWER_SECONDS
            )
            if not (found := self._awake()):
                raise TimeoutError("its workers are frozen")
        except Exception as error:
            raise StorageError(
                "Its cluster does not answer, refuses its certificate or has no workers. "
                "Its operator must mend it, or remove `cluster` from its config.",
                detail=f"{self._address}: {error!r}",
            ) from None
        if exposed := [worker for worker in found if not is_protected(worker)]:
            raise SpecError(
                "Its cluster has workers on the network without TLS, so it is sent nothing. "
                "Its operator must secure it, as docs/cluster.md says.",
                detail=", ".join(exposed),
            )
        try:
            asked = in_background(partial(client.run, version, "unpooled", workers=found))
            if set(versions := asked.result(ANSWER_SECONDS).values()) != {version("unpooled")}:
                raise ImportError(f"the workers have versions {sorted(versions)}")
        except ImportError as error:
            raise _unfit(error) from None
        except Exception as error:  # the scheduler may still list one that has just gone
            raise _count_loss(self._job, repr(error)) from None
        return found

    def _awake(self) -> list[str]:
        def heard(seconds: float, dask_scheduler: Any) -> list[str]:
            known = dask_scheduler.workers.items()
            return [address for address, each in known if time.time() - each.last_seen < seconds]

        ask = self._client.run_on_scheduler
        return sorted(ask(heard, FROZEN_SECONDS, callback_timeout=ANSWER_SECONDS))

    def _watch(self, worker: str, answer: Future[R]) -> R:
        """Work may take any time, for as long as the scheduler hears from its worker."""
        try:
            while not wait([answer], _WATCH_SECONDS).done:
                if self._loss or worker not in self._awake():
                    raise ConnectionError("the scheduler has lost it")
            return answer.result()
        except Exception as error:
            with self._lock:
                if not self._loss:
                    self._loss.append(_count_loss(self._job, f"{worker}: {error!r}"))
            raise self._loss[0] from None


def _count_loss(job: str, detail: str) -> Error:
    _losses[job] += 1
    if _losses[job] % MOST_LOSSES:
        return StoppedError("Its cluster lost a worker, so the job starts over.", detail=detail)
    return StorageError(
        f"Its cluster has lost a worker {MOST_LOSSES} times in this job, perhaps for want of "
        "memory. Its operator must add workers or memory.",
        detail=detail,
    )


def _unfit(cause: object) -> Error:
    return StorageError(
        "Its cluster does not run the silo's version of Unpooled. "
        "Its operator must install it on the scheduler and on each worker.",
        detail=repr(cause),
    )


# What follows runs on the workers.

_rooms = weakref.WeakValueDictionary[str, "_Room"]()


class _Room:
    def __init__(self, name: str) -> None:
        self.tenant: Any = None
        _rooms[name] = self

    def __del__(self) -> None:
        left, self.tenant = weakref.ref(self.tenant) if self.tenant is not None else None, None
        if left and left() is not None:  # a traceback holds it, and an idle worker never collects
            gc.collect()


async def _answer(name: str, pickled: bytes, moving_in: bool) -> bytes | None:
    """None if the worker has restarted. It never raises, since Dask would log the arguments."""
    room = _rooms.get(name)
    if room is None or (room.tenant is None and not moving_in):
        return None
    room.tenant, answer = await asyncio.to_thread(_work, pickled, room.tenant)
    return answer


def _work(pickled: bytes, tenant: Any) -> tuple[Any, bytes]:
    try:
        work = pickle.loads(pickled)
        if tenant is not None:
            return tenant, pickle.dumps((work(tenant), None))
        one_blas_thread()
        return work(), pickle.dumps((None, None))
    except (Error, MemoryError) as error:
        return tenant, pickle.dumps((None, error))
    except Exception:  # it may not pickle. The text goes no further than the silo's log
        return tenant, pickle.dumps((None, RuntimeError(traceback.format_exc())))
